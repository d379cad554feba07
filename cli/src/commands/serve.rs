//! `unwedge serve`: a session that runs a program for each message.

use std::time::Duration;

use tokio::task::JoinHandle;
use unwedge_tokio::{Inert, Message, Session, Settings};

use super::program::RunFlags;
use crate::shared::exit::{self, Failure};
use crate::shared::message::{Answer, describe_failure, is_wanted, reply_to_fit, transcript};
use crate::shared::signals::StopSignals;
use crate::shared::{connect, flags, terminal};

const AFTER_HELP: &str = "\
The program gets the message on stdin, and UNWEDGE_FROM, UNWEDGE_SESSION and the broker's place in
its environment. For an ask, its stdout is the reply, and a failed run is a failed reply.

Examples:
  unwedge serve --as shout -- tr a-z A-Z
  unwedge serve --as reviewer --timeout 5m --env ANTHROPIC_API_KEY -- claude -p";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
#[command(override_usage = "unwedge serve --as <NAME> [OPTIONS] -- <PROGRAM> [ARG]...")]
pub struct ServeArgs {
    /// The session's name
    #[arg(long = "as", value_name = "NAME", value_parser = flags::name)]
    name: String,
    #[command(flatten)]
    flags: RunFlags,
}

pub async fn run(ServeArgs { name, flags }: ServeArgs, settings: &Settings) -> Result<(), Failure> {
    let mut stop = StopSignals::listen_as_server().map_err(Failure::other)?;
    let settings = connect::pinned(settings)?;
    // It never asks, so it has no use for the variable or for a warning about it.
    let builder =
        connect::session(&settings).name(&name).model("unwedge serve").ask_timeout(Duration::ZERO);
    let session = tokio::select! {
        session = builder.connect() => session?,
        _ = stop.next() => return Ok(()),
    };
    exit::notice(format_args!("serving as {} (id {})", Inert(&name), session.me().id()));
    let mut responder = Responder { session: session.clone(), flags, settings, printing: None };
    let mut serving = std::pin::pin!(responder.serve());
    tokio::select! {
        () = &mut serving => return Err(Failure::new(exit::LOST, "another connection took this session's id")),
        _ = stop.next() => {}
    }
    // Leaving wakes the askers at once, and makes the server cancel its handler.
    tokio::join!(session.close(), serving);
    Ok(())
}

struct Responder {
    session: Session,
    flags: RunFlags,
    settings: Settings,
    /// The last write to stdout.
    printing: Option<JoinHandle<()>>,
}

impl Responder {
    async fn serve(&mut self) {
        while let Some(message) = self.session.recv().await {
            if self.session.is_closed() {
                return tracing::warn!(
                    "stopping with {} unread; those that were queued as mail stay queued",
                    1 + self.session.unread()
                );
            }
            self.handle(&message).await;
        }
    }

    async fn handle(&mut self, message: &Message) {
        let Some(answer) = self.run_handler(message).await else { return };
        let from = message.from();
        match answer {
            answer if message.expects_reply() => {
                if let Err(error) = reply_to_fit(&self.session, message, &answer).await {
                    tracing::warn!("cannot reply to {from}: {error}");
                }
            }
            Ok(output) => self.print(output).await,
            Err(why) => tracing::warn!("a message from {from}: {}", terminal::inert_lines(&why)),
        }
    }

    /// The handler's output or the reason for its failure; `None` if it is no longer wanted.
    async fn run_handler(&self, message: &Message) -> Option<Answer> {
        if message.expects_reply() && !is_wanted(&self.session, message) {
            return None;
        }
        // For an ask, that includes its deadline.
        let unwanted = async {
            if message.expects_reply() {
                self.session.unwanted(message).await
            } else {
                self.session.closed().await
            }
        };
        let command = (self.flags.command(&self.settings).stdin(transcript(message)))
            .env("UNWEDGE_FROM", message.from().to_string())
            .env("UNWEDGE_SESSION", self.session.me().id());
        let running = match command.spawn() {
            Ok(running) => running,
            Err(error) => return Some(Err(error.to_string())),
        };
        tokio::select! {
            biased;
            report = running.wait() => Some(match report.success() {
                true => Ok(report.stdout().text()),
                false => Err(describe_failure("the handler", &report)),
            }),
            () = unwanted => {
                running.cancel().await;
                if !message.expects_reply() {
                    tracing::warn!("stopped in the middle of a message from {}", message.from());
                }
                None
            }
        }
    }

    /// Shows what the handler printed for a plain message. A stalled reader costs only that output.
    async fn print(&mut self, output: String) {
        if self.printing.as_ref().is_some_and(|write| !write.is_finished()) {
            return tracing::warn!("stdout is not being read; dropping {} bytes", output.len());
        }
        let write = self.printing.insert(tokio::task::spawn_blocking(|| _ = exit::print(output)));
        let _ = tokio::time::timeout(Duration::from_secs(5), write).await;
    }
}
