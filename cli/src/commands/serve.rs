//! `unwedge serve`: a session that runs a program for each message.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::connect;
use unwedge_cli_common::message::{
    Answer, describe_failure, is_wanted, printed, reply_to_fit, transcript,
};
use unwedge_tokio::{Call, Inert, Outcome, Report, Running, Session, Settings, SpawnError, Taken};

use super::program::RunFlags;
use crate::shared::exit::{self, Failure};
use crate::shared::signals::{JobControl, StopSignals};
use crate::shared::{flags, terminal};

/// How long after a handler's death by a signal the same signal may still reach us, as when a whole
/// service is stopped.
const SAME_STOP: Duration = Duration::from_millis(250);

const AFTER_HELP: &str = "\
The program gets the message on stdin, and UNWEDGE_FROM, UNWEDGE_ATTEMPT, UNWEDGE_SESSION,
UNWEDGE_CALL, and UNWEDGE_DIR or UNWEDGE_SOCKET. For an ask, its stdout is the reply, and a failed
run is a failed reply. A plain message stays with the broker until the program has exited and its
stdout is printed. If the program is killed instead, the message is set aside and its sender is told.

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

pub async fn run(args: ServeArgs, settings: &Settings) -> Result<(), Failure> {
    let jobs = JobControl::default();
    tokio::select! {
        never = jobs.listen().map_err(Failure::other)? => match never {},
        served = serve(args, settings, &jobs) => served,
    }
}

async fn serve(
    ServeArgs { name, flags }: ServeArgs,
    settings: &Settings,
    jobs: &JobControl,
) -> Result<(), Failure> {
    let mut stop = StopSignals::listen().map_err(Failure::other)?;
    let settings = connect::pinned(settings)?;
    // It never asks, so it has no use for the variable or for a warning about it.
    let builder = connect::session(&settings)
        .name(&name)
        .model(unwedge_mcp::agent::SERVE)
        .read_receipts()
        .ask_timeout(Duration::ZERO);
    let session = tokio::select! {
        session = builder.connect() => session?,
        _ = stop.next() => return Ok(()),
    };
    exit::notice(format_args!("serving as {} (id {})", Inert(&name), session.me().id()));
    let (stopping, unsettled) = (CancellationToken::new(), Mutex::new(()));
    let (session, stopping, unsettled) = (&session, &stopping, &unsettled);
    let mut responder =
        Responder { session, flags, settings, jobs, stopping, unsettled, has_run: false };
    let mut serving = std::pin::pin!(responder.serve());
    tokio::select! {
        failure = &mut serving => {
            session.close().await;
            return failure.and(Err(Failure::new(exit::LOST, "another connection took this session's id")));
        }
        _ = stop.next() => stopping.cancel(),
    }
    // Leaving wakes the askers at once, and makes the server cancel the handler of an ask.
    let leave = async {
        drop(unsettled.lock().await);
        session.close().await;
    };
    let served = tokio::join!(leave, serving).1;
    if let unread @ 1.. = session.unread() {
        tracing::warn!("stopping with {unread} unread; those that the broker keeps come again");
    }
    served
}

struct Responder<'a> {
    session: &'a Session,
    flags: RunFlags,
    settings: Settings,
    jobs: &'a JobControl,
    stopping: &'a CancellationToken,
    /// Held during a plain message, as the broker must hear of its fate before the session leaves.
    unsettled: &'a Mutex<()>,
    /// Whether the handler has ever got as far as to run.
    has_run: bool,
}

impl Responder<'_> {
    async fn serve(&mut self) -> Result<(), Failure> {
        while let Some(Some(message)) = self.stopping.run_until_cancelled(self.session.take()).await
            && !self.session.is_closed()
        {
            if message.expects_reply() {
                self.answer(&message).await;
                message.ack();
            } else {
                self.handle(message).await?;
            }
        }
        Ok(())
    }

    async fn answer(&mut self, ask: &Taken) {
        if !is_wanted(self.session, ask) {
            return;
        }
        let call = self.session.begin_call().ok();
        let answer = match self.spawn(ask, call.as_ref()) {
            Ok(running) => match running.cancel_on(self.session.unwanted(ask)).await {
                report if report.outcome() == Outcome::Cancelled => return,
                report => {
                    self.has_run |= launch_failure(&report).is_none();
                    output(&report)
                }
            },
            Err(error) => Err(error.to_string()),
        };
        drop(call);
        if let Err(error) = reply_to_fit(self.session, ask, &answer).await {
            tracing::warn!("cannot reply to {}: {error}", ask.from());
        }
    }

    /// Handles a plain message. It fails only if the handler cannot be started, or stdout be written.
    async fn handle(&mut self, message: Taken) -> Result<(), Failure> {
        let (_unsettled, from) = (self.unsettled.lock().await, message.from().clone());
        let stays =
            format!("Stopping, so that the message from {from} and any others stay queued.");
        let call = self.session.begin_call().ok();
        let running = match self.spawn(&message, call.as_ref()) {
            Ok(running) => running,
            Err(error) => {
                message.put_back();
                return Err(Failure::new(exit::not_started(&error), error).with_note(stays));
            }
        };
        let stopped = || self.stopping.run_until_cancelled(self.session.closed());
        let report = running.cancel_on(stopped()).await;
        drop(call);
        if report.outcome() == Outcome::Cancelled
            || (report.signal().is_some() && timeout(SAME_STOP, stopped()).await.is_ok())
        {
            tracing::warn!("stopped in the middle of a message from {from}");
            message.put_back();
            return Ok(());
        }
        let not_launched = launch_failure(&report).filter(|_| !self.has_run);
        match (output(&report).map_err(|why| terminal::inert_lines(&why)), not_launched) {
            // This one counts as an attempt, since the message may be the cause.
            (Err(why), Some(code)) => return Err(Failure::new(code, why).with_note(stays)),
            (Err(why), None) => tracing::warn!("a message from {from}: {why}"),
            (Ok(output), _) => match print(output, stopped()).await {
                Some(Ok(())) => {}
                Some(Err(failure)) => {
                    message.put_back();
                    return Err(failure.with_note(stays));
                }
                None => {
                    tracing::warn!("stopped while stdout is not read, so its message stays");
                    message.put_back();
                    return Ok(());
                }
            },
        }
        self.has_run = true;
        // Another attempt would most likely end in the same way.
        if report.outcome() == Outcome::Exited {
            message.ack()
        } else {
            message.set_aside()
        }
        Ok(())
    }

    fn spawn(&self, message: &Taken, call: Option<&Call>) -> Result<Rc<Running>, SpawnError> {
        // A sender must not be able to make the environment too large to start with.
        let from = unwedge_cli_common::clip(&message.from().to_string(), 16 << 10);
        (self.flags.command(&self.settings).stdin(transcript(message)))
            .env("UNWEDGE_FROM", from)
            .env("UNWEDGE_ATTEMPT", message.attempt().to_string())
            .env("UNWEDGE_SESSION", self.session.me().id())
            .envs(call.into_iter().flat_map(Call::vars))
            .spawn()
            .map(|running| self.jobs.follow(running))
    }
}

/// Shows what the handler printed for a plain message, however slow our reader is. `None` if we are
/// `stopped` first.
async fn print(output: String, stopped: impl Future) -> Option<Result<(), Failure>> {
    let write = exit::off_thread(move || {
        let written = exit::write_stdout(output.as_bytes());
        written.map_err(|why| Failure::other(format_args!("cannot write to stdout: {why}")))
    });
    let given_up = async {
        stopped.await;
        sleep(SAME_STOP).await;
    };
    tokio::select! {
        written = write => Some(written),
        () = given_up => None,
    }
}

/// The code with which `env` or a shell has said that it cannot start the real program.
fn launch_failure(report: &Report) -> Option<u8> {
    let code = u8::try_from(report.code()?).ok()?;
    let is_launchers = [exit::CANNOT_EXECUTE, exit::NOT_FOUND].contains(&code);
    (is_launchers && report.stdout().text().is_empty()).then_some(code)
}

/// The handler's output, or the reason for its failure.
fn output(report: &Report) -> Answer {
    let failure = || describe_failure("the handler", report, &printed(report));
    let limit = |flag| format!("{}\nThat limit is `serve {flag}`, not the sender's.", failure());
    match report.outcome() {
        _ if report.success() => {
            // A failure names them anyway, but a reply has room only for the output.
            if !report.kept().is_empty() {
                tracing::warn!("the handler {report:#}");
            }
            Ok(report.stdout().text())
        }
        Outcome::TimedOut => Err(limit("--timeout")),
        Outcome::IdleTimedOut => Err(limit("--idle-timeout")),
        Outcome::MemoryExceeded => Err(limit("--max-memory")),
        _ => Err(failure()),
    }
}
