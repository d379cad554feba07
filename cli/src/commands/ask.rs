//! `unwedge ask` and `unwedge send`: one message from a one-shot client.

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use serde_json::json;
use unwedge_cli_common::escape_controls;
use unwedge_cli_common::limits::parse_timeout;
use unwedge_cli_common::message::{MAX_MESSAGE_BYTES, full_text};
use unwedge_cli_common::one_shot::{Deadline, OneShot};
use unwedge_cli_common::signals::StopSignals;
use unwedge_tokio::{AskError, Delivery, Inert, Message, Settings};

use super::one_shot::{ParentFlags, join_failure, wait_failure};
use crate::exit::{self, Failure};
use crate::flags;
use crate::output::{self, json, progress, stderr};

/// A `send` has no timeout: no session is blocked on it, and its stdin may be the output of a long
/// job.
const SEND_TIMEOUT: Duration = Duration::MAX;

const ASK_HELP: &str = "\
Exit codes:
  0 replied; 1 the reply is a failure, or another error; 2 usage; 3 refused, as it would deadlock;
  4 no such session, or several; 5 the peer left or the broker was lost; 124 timed out

Examples:
  unwedge ask reviewer 'Is the migration safe?'
  git diff | unwedge ask --timeout 2m --json reviewer";

const SEND_HELP: &str = "\
Exit codes:
  0 delivered or queued; 1 another error; 2 usage; 4 no such session, or several;
  5 the broker was lost

Examples:
  unwedge send --as ci planner 'The build is green'
  unwedge send worker 'Migrate the orders table'";

#[derive(Debug, clap::Args)]
#[command(after_help = ASK_HELP)]
pub struct AskArgs {
    #[command(flatten)]
    message: MessageArgs,
    /// How long to wait for the reply [default: 10m] [env: UNWEDGE_ASK_TIMEOUT, PI_INTERCOM_ASK_TIMEOUT_MS]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, allow_hyphen_values = true)]
    timeout: Option<Duration>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = SEND_HELP)]
pub struct SendArgs {
    #[command(flatten)]
    message: MessageArgs,
    /// Fail on pi-intercom's broker, which unlike ours does not put every message on disk first
    #[arg(long)]
    durable: bool,
    /// Do not wake an idle agent for it
    #[arg(long)]
    no_wake: bool,
}

#[derive(Clone, Debug, clap::Args)]
struct MessageArgs {
    /// A session's name, its id, or the start of its id
    to: String,
    /// The message; without it, or with -, stdin
    #[arg(allow_negative_numbers = true, allow_hyphen_values = has_dashed_text())]
    text: Option<String>,
    /// The sender's label. For an ask, a connected session with this name is also its parent
    #[arg(long = "as", value_name = "NAME", value_parser = flags::name)]
    label: Option<String>,
    #[command(flatten)]
    parent: ParentFlags,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

/// Whether an argument starts with dashes and then white space, as a Markdown list or a diff does.
/// Only then is clap told to accept a text that starts with a dash, other than a negative number.
/// Otherwise a mistyped flag such as `--jsno` would be sent as the message.
fn has_dashed_text() -> bool {
    std::env::args_os().any(|word| {
        let bytes = word.as_encoded_bytes();
        let dashes = bytes.iter().take_while(|&&byte| byte == b'-').count();
        dashes > 0 && bytes.get(dashes).is_some_and(u8::is_ascii_whitespace)
    })
}

/// How an exchange has succeeded.
enum Success {
    Replied(Message),
    Sent(Delivery),
}

pub async fn ask(args: AskArgs, settings: &Settings) -> Result<(), Failure> {
    let deadline = Deadline::start(args.timeout, settings);
    let exchange =
        async |client: &mut OneShot| ask_and_wait(&args.message, deadline, client, settings).await;
    run_exchange(&args.message, settings, exchange).await
}

pub async fn send(args: SendArgs, settings: &Settings) -> Result<(), Failure> {
    let exchange = async |client: &mut OneShot| send_message(&args, client, settings).await;
    run_exchange(&args.message, settings, exchange).await
}

/// Runs `exchange` until it ends or a signal cancels it, leaves the broker, and prints the result.
async fn run_exchange(
    args: &MessageArgs,
    settings: &Settings,
    exchange: impl AsyncFnOnce(&mut OneShot) -> Result<Success, Failure>,
) -> Result<(), Failure> {
    let mut stop = StopSignals::listen().map_err(Failure::other)?;
    let mut client = OneShot::new(settings.clone(), args.label.clone(), args.parent.choice());

    let result = tokio::select! {
        result = exchange(&mut client) => result,
        signal = stop.recv() => {
            let failure = Failure::new(exit::of_signal(signal), "cancelled by a signal");
            Err(failure.with_outcome("cancelled"))
        }
    };
    client.close().await;

    // The reader of stdout may stall, so a thread prints, and a signal can still end the command.
    let args = args.clone();
    let print =
        move || if args.json { print_as_json(result) } else { print_as_text(result?, &args.to) };
    tokio::select! {
        printed = output::off_thread(print) => printed,
        signal = stop.recv() => Err(Failure::quiet(exit::of_signal(signal))),
    }
}

async fn ask_and_wait(
    args: &MessageArgs,
    deadline: Deadline,
    client: &mut OneShot,
    settings: &Settings,
) -> Result<Success, Failure> {
    let timeout = deadline.timeout();
    let text = message_text(args, timeout).await?;

    let joined = client.join_to_wait(deadline).await;
    let joined = joined.map_err(|error| join_failure(error, timeout, settings))?;

    let time_left = deadline.left_to_wait();
    let ask = joined.session.ask(&args.to, text).timeout(time_left);
    match progress::while_waiting(&args.to, time_left, ask).await {
        Ok(reply) => Ok(Success::Replied(reply)),
        Err(AskError::TimedOut { .. }) => Err(Failure::timed_out("no reply", timeout, "")),
        Err(error) => Err(wait_failure(error, &joined.parents)),
    }
}

async fn send_message(
    args: &SendArgs,
    client: &mut OneShot,
    settings: &Settings,
) -> Result<Success, Failure> {
    let text = message_text(&args.message, SEND_TIMEOUT).await?;

    let joined = client.join_to_send().await;
    let joined = joined.map_err(|error| join_failure(error, SEND_TIMEOUT, settings))?;

    let mut sending = joined.session.send(&args.message.to, text);
    if args.durable {
        sending = sending.durable();
    }
    if args.no_wake {
        sending = sending.no_wake();
    }

    match sending.await {
        Ok(delivery) => Ok(Success::Sent(delivery)),
        Err(error @ AskError::Unsupported) => Err(Failure::from(error)
            .with_note("This broker is pi-intercom's, and cannot keep a --durable message.")),
        Err(error) => Err(error.into()),
    }
}

/// The text from the arguments, or else all of stdin, which must end within `timeout`.
async fn message_text(args: &MessageArgs, timeout: Duration) -> Result<String, Failure> {
    if let Some(text) = &args.text
        && text != "-"
    {
        return Ok(text.clone());
    }

    if io::stdin().is_terminal() {
        stderr::inform("reading the message from the terminal; end it with Ctrl-D");
    }
    match tokio::time::timeout(timeout, output::off_thread(read_stdin)).await {
        Ok(text) => text,
        Err(_elapsed) => {
            let advice =
                "; with no text among its arguments, the command reads the message from there";
            Err(Failure::timed_out("stdin did not end", timeout, advice))
        }
    }
}

fn read_stdin() -> Result<String, Failure> {
    // One byte past the limit is enough to tell that the text is too large.
    let mut bytes = Vec::new();
    if let Err(error) = io::stdin().take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes) {
        return Err(Failure::other(format_args!("cannot read stdin: {error}")));
    }
    if bytes.len() > MAX_MESSAGE_BYTES {
        return Err(Failure::other(
            "the message is too large: the limit is 1 MiB; send a file's path instead",
        ));
    }

    String::from_utf8(bytes).map_err(|error| {
        let offset = error.utf8_error().valid_up_to();
        Failure::other(format_args!(
            "stdin is not UTF-8 text (at byte {offset}); convert it with iconv, or send a path"
        ))
    })
}

fn print_as_json(result: Result<Success, Failure>) -> Result<(), Failure> {
    let object = match result {
        Ok(Success::Replied(reply)) => json!({
            "outcome": "replied",
            "from": json::peer(reply.from()),
            "text": full_text(&reply),
        }),
        Ok(Success::Sent(Delivery::Queued)) => json!({"outcome": "queued"}),
        Ok(Success::Sent(_)) => json!({"outcome": "delivered"}),
        Err(failure) => {
            output::print_best_effort(format!("{}\n", failure.json()));
            return Err(failure);
        }
    };
    output::print_json(&object)
}

fn print_as_text(success: Success, to: &str) -> Result<(), Failure> {
    match success {
        Success::Replied(reply) => {
            let mut text = full_text(&reply);
            // Another session's text must not drive the terminal. A pipe gets the text unescaped.
            if io::stdout().is_terminal() {
                text = escape_controls(&text);
            }
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            output::print(text)
        }
        Success::Sent(Delivery::Queued) => output::print(format!(
            "queued: {} is not connected, and gets it if back within 24 hours\n",
            Inert(to)
        )),
        Success::Sent(_) => Ok(()),
    }
}
