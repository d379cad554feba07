//! `unwedge ask` and `unwedge send`: one message from a one-shot client.

mod parents;
mod progress;

use std::io::{self, IsTerminal, Read};
use std::time::{Duration, Instant};

use serde_json::json;
use unwedge_tokio::{
    AskError, DEFAULT_ASK_TIMEOUT, Delivery, Inert, Message, Session, Settings, show_duration,
};

use self::parents::{ParentFlags, Parents};
use crate::shared::exit::{self, Failure};
use crate::shared::message::transcript;
use crate::shared::signals::StopSignals;
use crate::shared::{connect, flags, json, terminal};

/// What connecting and leaving may each add to the timeout.
const SLACK: Duration = Duration::from_millis(250);

const ASK_HELP: &str = "\
Exit codes:
  0 replied; 1 the reply is a failure, or another error; 2 usage; 3 refused, as it would deadlock;
  4 no such session, or several; 5 the peer left or the broker was lost; 124 timed out

Examples:
  unwedge ask reviewer 'Is the migration safe?'
  git diff | unwedge ask --timeout 2m --json reviewer";

pub const SEND_HELP: &str = "Example:\n  unwedge send --as ci planner 'The build is green'";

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
pub struct MessageArgs {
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

pub async fn run(args: AskArgs, settings: &Settings) -> Result<(), Failure> {
    let timeout = args.timeout.or_else(|| settings.ask_timeout()).unwrap_or(DEFAULT_ASK_TIMEOUT);
    args.message.run(settings, Some(timeout)).await
}

enum Success {
    Replied(Message),
    Sent(Delivery),
}

impl MessageArgs {
    /// With a timeout this is an ask, and without one a send.
    pub async fn run(self, settings: &Settings, timeout: Option<Duration>) -> Result<(), Failure> {
        // Before signals are caught, since reading may block.
        let text = self.text().map_err(Failure::other);
        let mut stop = StopSignals::listen().map_err(Failure::other)?;
        let mut session = None;
        let result = tokio::select! {
            result = self.exchange(text, settings, timeout, &mut session) => result,
            code = stop.next() => Err(Failure::new(code, "cancelled by a signal").with("outcome", "cancelled")),
        };
        if let Some(session) = session {
            // Our edges should be gone when the caller goes on, but a frozen broker must not hold us.
            let _ = tokio::time::timeout(SLACK, session.close()).await;
        }
        tokio::select! {
            ended = exit::off_thread(move || self.report(result)) => ended,
            code = stop.next() => Err(Failure::quiet(code)),
        }
    }

    async fn exchange(
        &self,
        text: Result<String, Failure>,
        settings: &Settings,
        timeout: Option<Duration>,
        session: &mut Option<Session>,
    ) -> Result<Success, Failure> {
        let (text, started) = (text?, Instant::now());
        let arrive = async {
            // The variable has been read already, or does not apply, and is not to warn again.
            let builder = connect::session(settings).one_shot().ask_timeout(Duration::ZERO);
            let builder = self.label.iter().fold(builder, |builder, label| builder.name(label));
            let session: &Session = session.insert(builder.connect().await?);
            let implied = timeout.is_some().then(|| (self.label.as_deref(), settings.parent()));
            Ok::<_, Failure>((session, Parents::declare(session, &self.parent, implied).await?))
        };
        let Some(timeout) = timeout else {
            let (session, _parents) = arrive.await?;
            return Ok(Success::Sent(session.send(&self.to, text).await?));
        };
        let timed_out = |what| {
            let cause = format!("timed out: {what} within {}", show_duration(timeout));
            Failure::new(exit::TIMED_OUT, cause).with("outcome", "timed_out")
        };
        let arrived = tokio::time::timeout(timeout, arrive).await;
        let (session, parents) = arrived.map_err(|_| timed_out("the broker did not answer"))??;
        let left = timeout.saturating_sub(started.elapsed().saturating_sub(SLACK));
        let ask = session.ask(&self.to, text).timeout(left);
        match progress::while_waiting(&self.to, left, ask).await {
            Ok(reply) => Ok(Success::Replied(reply)),
            Err(AskError::TimedOut { .. }) => Err(timed_out("no reply")),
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

    fn text(&self) -> Result<String, String> {
        const LIMIT: usize = 1 << 20;
        if let Some(text) = self.text.as_ref().filter(|text| *text != "-") {
            return Ok(text.clone());
        }
        if io::stdin().is_terminal() {
            exit::notice("reading the message from the terminal; end it with Ctrl-D");
        }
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
}
