//! `unwedge ask` and `unwedge send`: one message from a one-shot client.

use std::io::{self, IsTerminal, Read};
use std::time::{Duration, Instant};

use serde_json::json;
use unwedge_cli_common::message::transcript;
use unwedge_tokio::{AskError, Delivery, Inert, Message, Settings};

use super::one_shot::parents::{self, Inferred, ParentFlags, ParentWaits};
use super::one_shot::{self, Arrived, OneShot, progress};
use crate::shared::exit::{self, Failure};
use crate::shared::signals::StopSignals;
use crate::shared::{flags, json, terminal};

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
    #[arg(long, value_name = "TIME", value_parser = flags::timeout, allow_hyphen_values = true)]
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

/// Whether an argument starts as a list or a diff does. Otherwise a mistyped flag stays an error.
fn has_dashed_text() -> bool {
    std::env::args_os().any(|word| {
        let mut bytes = word.as_encoded_bytes().iter().skip_while(|&&byte| byte == b'-');
        word.as_encoded_bytes().starts_with(b"-")
            && bytes.next().is_some_and(u8::is_ascii_whitespace)
    })
}

pub async fn ask(args: AskArgs, settings: &Settings) -> Result<(), Failure> {
    let (started, timeout) = (Instant::now(), one_shot::timeout(args.timeout, settings));
    let message = &args.message;
    let ask = async |text, client: &mut OneShot| {
        message.ask(text, settings, (started, timeout), client).await
    };
    message.run(timeout, ask).await
}

pub async fn send(args: SendArgs, settings: &Settings) -> Result<(), Failure> {
    let send = async |text, client: &mut OneShot| args.send(text, settings, client).await;
    // Nobody waits for it, and its text may be the output of a long job.
    args.message.run(Duration::MAX, send).await
}

impl SendArgs {
    async fn send(
        &self,
        text: String,
        settings: &Settings,
        client: &mut OneShot,
    ) -> Result<Success, Failure> {
        let MessageArgs { to, label, parent, .. } = &self.message;
        let mut session = client.connect(settings, label.as_deref()).await?;
        // It takes its parent's name as a label, since a send holds nobody up.
        let inherited = parent.inherited(settings).sessions;
        if label.is_none()
            && !inherited.is_empty()
            && let Some(name) = parents::name_of(session, &inherited).await?
        {
            session = client.connect(settings, Some(&name)).await?;
        }
        let _parents = ParentWaits::declare(session, parent, &Inferred::default()).await?;
        let sending = session.send(to, text);
        let sending = if self.durable { sending.durable() } else { sending };
        match if self.no_wake { sending.no_wake() } else { sending }.await {
            Err(error @ AskError::Unsupported) => Err(Failure::from(error)
                .with_note("This broker is pi-intercom's, and cannot keep a --durable message.")),
            sent => Ok(Success::Sent(sent?)),
        }
    }
}

enum Success {
    Replied(Message),
    Sent(Delivery),
}

impl MessageArgs {
    /// Gives `exchange` the text, if that comes within the `timeout`, and a place for its session.
    async fn run(
        &self,
        timeout: Duration,
        exchange: impl AsyncFnOnce(String, &mut OneShot) -> Result<Success, Failure>,
    ) -> Result<(), Failure> {
        let mut stop = StopSignals::listen().map_err(Failure::other)?;
        let mut client = OneShot::default();
        let result = tokio::select! {
            result = async { exchange(self.text(timeout).await?, &mut client).await } => result,
            code = stop.next() => Err(Failure::new(code, "cancelled by a signal").with("outcome", "cancelled")),
        };
        client.close().await;
        let args = self.clone();
        tokio::select! {
            ended = exit::off_thread(move || args.report(result)) => ended,
            code = stop.next() => Err(Failure::quiet(code)),
        }
    }

    async fn ask(
        &self,
        text: String,
        settings: &Settings,
        (started, timeout): (Instant, Duration),
        client: &mut OneShot,
    ) -> Result<Success, Failure> {
        let Arrived { session, parents, left } = client
            .arrive(settings, self.label.as_deref(), &self.parent, (started, timeout))
            .await?;
        let ask = session.ask(&self.to, text).timeout(left);
        match progress::while_waiting(&self.to, left, ask).await {
            Ok(reply) => Ok(Success::Replied(reply)),
            Err(AskError::TimedOut { .. }) => Err(one_shot::timed_out("no reply", timeout, "")),
            Err(error) => Err(parents.explain(error)),
        }
    }

    fn report(&self, result: Result<Success, Failure>) -> Result<(), Failure> {
        match result {
            Err(failure) => {
                if self.json {
                    // The first failure is the one to report.
                    let _ = exit::print_json(failure.json());
                }
                Err(failure)
            }
            Ok(Success::Replied(reply)) if self.json => {
                let (from, text) = (json::peer(reply.from()), transcript(&reply));
                exit::print_json(&json!({"outcome": "replied", "from": from, "text": text}))
            }
            Ok(Success::Replied(reply)) => {
                let text = transcript(&reply);
                let text =
                    if io::stdout().is_terminal() { terminal::inert_lines(&text) } else { text };
                let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
                exit::print(text + end)
            }
            Ok(Success::Sent(delivery)) if self.json => {
                let outcome = if delivery == Delivery::Queued { "queued" } else { "delivered" };
                exit::print_json(&json!({"outcome": outcome}))
            }
            Ok(Success::Sent(Delivery::Queued)) => exit::print(format!(
                "queued: {} is not connected, and gets it if back within 24 hours\n",
                Inert(&self.to)
            )),
            Ok(Success::Sent(_)) => Ok(()),
        }
    }

    async fn text(&self, timeout: Duration) -> Result<String, Failure> {
        if let Some(text) = self.text.as_ref().filter(|text| *text != "-") {
            return Ok(text.clone());
        }
        if io::stdin().is_terminal() {
            exit::notice("reading the message from the terminal; end it with Ctrl-D");
        }
        let read = exit::off_thread(|| read_stdin().map_err(Failure::other));
        tokio::time::timeout(timeout, read).await.unwrap_or_else(|_| {
            let hint =
                "; with no text among its arguments, the command reads the message from there";
            Err(one_shot::timed_out("stdin did not end", timeout, hint))
        })
    }
}

fn read_stdin() -> Result<String, String> {
    const LIMIT: usize = 1 << 20;
    let mut bytes = Vec::new();
    let read = io::stdin().take(LIMIT as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| format!("cannot read stdin: {error}"))?;
    if bytes.len() > LIMIT {
        let why = "the message is too large: the limit is 1 MiB; send a file's path instead";
        return Err(why.into());
    }
    String::from_utf8(bytes).map_err(|error| {
        let at = error.utf8_error().valid_up_to();
        format!("stdin is not UTF-8 text (at byte {at}); convert it with iconv, or send a path")
    })
}
