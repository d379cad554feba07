//! The loop of `unwedge serve`, which runs a program, the *handler*, for one message at a time.
//!
//! For an ask, the handler's stdout is the reply, and the handler is stopped once nobody waits for
//! that reply. For a plain message, the handler's stdout is printed. The `decide` module says what
//! each way for a handler to end means, and this one does the I/O.
//!
//! # Invariants
//!
//! - A plain message is acknowledged only after its handler has exited by itself, and its output, or
//!   the warning of its failure, has been passed on. Until then the broker keeps the message, so it
//!   comes again if we are stopped or killed.
//! - A plain message is handled with `Server::plain_message_in_progress` locked, and a stop waits
//!   for that lock before the session leaves. So the broker first hears what has become of the
//!   message. It would otherwise count our stop as one of the message's failed attempts.

mod decide;

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use unwedge_tokio::{
    Call, Command, ConnectError, Outcome, Peer, Report, Running, Session, Settings, SpawnError,
    Taken,
};

use self::decide::{Decider, Decision};
use crate::connect::try_begin_call;
use crate::message::{full_text, is_wanted, reply_to_fit};
use crate::signals::JobControl;
use crate::{agent, clip, escape_controls};

/// How long after a signal has killed the handler our own stop signal may still come. When a whole
/// service is stopped, its processes are signalled one after another. The value is a guess.
const SIGNAL_SKEW: Duration = Duration::from_millis(250);

/// Once we are told to stop, how long the reader of stdout gets to take a handler's output. It is a
/// guess, kept short so that a stalled reader hardly delays the stop.
const FINAL_OUTPUT_TIMEOUT: Duration = Duration::from_millis(250);

/// The most characters in `UNWEDGE_FROM`. Without a limit, a sender with a huge name could make the
/// environment too large to start the handler with. Linux allows 128 KiB for one variable, and this
/// many characters take 64 KiB at most.
const MAX_SENDER_CHARS: usize = 16 << 10;

/// Writes a handler's output. It may block, so it is called on another thread.
pub type Print = fn(&[u8]) -> io::Result<()>;

/// Why serving has ended without our being told to stop.
#[derive(Debug)]
pub enum ServeError {
    /// Another connection has registered with the session's id.
    Replaced,
    /// A plain message could not be handled, and no later one could be either. They all stay queued.
    CannotHandle {
        /// The sender of that message.
        from: Peer,
        /// What went wrong.
        cause: HandlerError,
    },
}

/// Why no plain message can be handled.
#[derive(Debug)]
pub enum HandlerError {
    /// The handler could not be started.
    Spawn(SpawnError),
    /// The handler's command is `env` or a shell, and that could not start the real program.
    Launcher {
        /// The command's exit code: 126 or 127.
        code: u8,
        /// A description of the run, with what it printed.
        failure: String,
    },
    /// The handler's output could not be printed.
    Print(io::Error),
}

/// Joins the broker as a session that [`run`] can serve.
pub async fn connect(settings: &Settings, name: &str) -> Result<Session, ConnectError> {
    crate::connect::answerer(settings, name, agent::SERVE_MODEL).await
}

/// Serves messages until `stop` completes, and then closes `session`.
///
/// `handler` builds the command for each run.
pub async fn run(
    session: &Session,
    handler: &dyn Fn() -> Command,
    print: Print,
    jobs: &JobControl,
    stop: impl Future,
) -> Result<(), ServeError> {
    let server = Server {
        session,
        handler,
        print,
        jobs,
        stopping: CancellationToken::new(),
        plain_message_in_progress: Mutex::new(()),
    };

    let mut serving = pin!(server.serve());
    tokio::select! {
        result = &mut serving => {
            session.close().await;
            // Without a stop or an error, the loop ends only if the broker has closed the session.
            result?;
            return Err(ServeError::Replaced);
        }
        _ = stop => {}
    }

    // The loop must keep running meanwhile, to stop the handler and to put back its message.
    let ((), result) = tokio::join!(server.stop(), serving);

    let unread = session.unread();
    if unread > 0 {
        tracing::warn!("stopping with {unread} unread; those that the broker keeps come again");
    }
    result
}

struct Server<'a> {
    session: &'a Session,
    handler: &'a dyn Fn() -> Command,
    print: Print,
    jobs: &'a JobControl,
    /// Cancelled once we are told to stop.
    stopping: CancellationToken,
    /// Locked from the start of a plain message until the broker is told what has become of it.
    plain_message_in_progress: Mutex<()>,
}

impl Server<'_> {
    async fn serve(&self) -> Result<(), ServeError> {
        let mut decider = Decider::default();
        while let Some(message) = self.next_message().await {
            if message.expects_reply() {
                self.answer_ask(&message, &mut decider).await;
                message.ack();
            } else {
                let _in_progress = self.plain_message_in_progress.lock().await;
                let from = message.from().clone();
                if let Err(cause) = self.handle_plain(message, &mut decider).await {
                    return Err(ServeError::CannotHandle { from, cause });
                }
            }
        }
        Ok(())
    }

    /// Has [`serve`](Self::serve) end, and leaves the broker.
    async fn stop(&self) {
        self.stopping.cancel();

        // Taking the lock only serves to wait for the end of a plain message.
        drop(self.plain_message_in_progress.lock().await);

        // An ask in progress needs no such wait. Leaving wakes its asker at once, and the ask is
        // then unwanted, which stops its handler.
        self.session.close().await;
    }

    /// Completes once we are told to stop, or the session is closed.
    async fn stopped(&self) {
        self.stopping.run_until_cancelled(self.session.closed()).await;
    }

    /// The next message, or `None` once we are told to stop or the session is closed.
    async fn next_message(&self) -> Option<Taken> {
        let message = self.stopping.run_until_cancelled(self.session.take()).await.flatten()?;

        // A closed session still gives its unread messages, but can no longer acknowledge them.
        if self.session.is_closed() {
            return None;
        }
        Some(message)
    }

    async fn answer_ask(&self, ask: &Taken, decider: &mut Decider) {
        if !is_wanted(self.session, ask) {
            return;
        }

        let answer = match self.run_handler(ask, self.session.unwanted(ask)).await {
            // The ask became unwanted while the handler ran, so nobody is left to reply to.
            Ok(report) if report.outcome() == Outcome::Cancelled => return,
            Ok(report) => decider.answer(&report),
            Err(error) => Err(error.to_string()),
        };

        if let Err(error) = reply_to_fit(self.session, ask, &answer).await {
            tracing::warn!("cannot reply to {}: {error}", ask.from());
        }
    }

    async fn handle_plain(
        &self,
        message: Taken,
        decider: &mut Decider,
    ) -> Result<(), HandlerError> {
        debug_assert!(self.plain_message_in_progress.try_lock().is_err(), "a stop would not wait");

        let report = match self.run_handler(&message, self.stopped()).await {
            Ok(report) => report,
            Err(error) => {
                message.put_back();
                return Err(HandlerError::Spawn(error));
            }
        };

        if self.was_cut_short_by_our_stop(&report).await {
            tracing::warn!("stopped in the middle of a message from {}", message.from());
            message.put_back();
            return Ok(());
        }

        match decider.decide(&report) {
            Decision::Print { output } => {
                debug_assert!(report.success(), "the handler has not succeeded");
                return self.print_and_acknowledge(message, output).await;
            }
            Decision::Acknowledge { failure } => {
                debug_assert_eq!(report.outcome(), Outcome::Exited, "the handler was killed");
                warn_of_failure(&message, &failure);
                message.ack();
            }
            Decision::DeadLetter { failure } => {
                warn_of_failure(&message, &failure);
                message.set_aside();
            }
            Decision::StopServing { code, failure } => {
                // The exit code may have come from the real handler, because of this very message.
                // Dropping the message requeues it too, but unlike `put_back` uses up one of its
                // attempts. So in the end it becomes a dead letter, and stops no later `serve`.
                drop(message);
                return Err(HandlerError::Launcher { code, failure });
            }
        }
        Ok(())
    }

    /// Whether the handler has ended because we are being stopped: either we have cancelled it, or
    /// the signal that stops us has reached it first.
    async fn was_cut_short_by_our_stop(&self, report: &Report) -> bool {
        if report.outcome() == Outcome::Cancelled {
            return true;
        }
        if report.signal().is_none() {
            return false;
        }
        timeout(SIGNAL_SKEW, self.stopped()).await.is_ok()
    }

    /// Waits for the reader of stdout however slow it is, unless we are stopped.
    async fn print_and_acknowledge(
        &self,
        message: Taken,
        output: String,
    ) -> Result<(), HandlerError> {
        let print = self.print;
        let printing =
            async { tokio::task::spawn_blocking(move || print(output.as_bytes())).await? };
        let out_of_time = async {
            self.stopped().await;
            sleep(FINAL_OUTPUT_TIMEOUT).await;
        };

        tokio::select! {
            printed = printing => match printed {
                Ok(()) => message.ack(),
                Err(error) => {
                    message.put_back();
                    return Err(HandlerError::Print(error));
                }
            },
            () = out_of_time => {
                tracing::warn!("stopped while stdout is not read, so its message stays");
                message.put_back();
            }
        }
        Ok(())
    }

    /// Runs the handler for `message`, and cancels the run if `cancel` completes first.
    async fn run_handler(
        &self,
        message: &Taken,
        cancel: impl Future,
    ) -> Result<Report, SpawnError> {
        // Through this call, commands that the handler starts declare that we wait for them. Their
        // waits end with the call, when this function returns.
        let call = try_begin_call(self.session);
        let running = self.spawn_handler(message, call.as_ref())?;
        let report = running.cancel_on(cancel).await;

        // The user should learn of processes that the handler has left running. The description of a
        // failed run names them, but after a success only the handler's own output is passed on.
        if report.success() && !report.kept().is_empty() {
            tracing::warn!("the handler {report:#}");
        }
        Ok(report)
    }

    fn spawn_handler(
        &self,
        message: &Taken,
        call: Option<&Call>,
    ) -> Result<Rc<Running>, SpawnError> {
        let mut command = (self.handler)()
            .stdin(full_text(message))
            .env("UNWEDGE_FROM", clip(&message.from().to_string(), MAX_SENDER_CHARS))
            .env("UNWEDGE_ATTEMPT", message.attempt().to_string())
            .env("UNWEDGE_SESSION", self.session.me().id());
        if let Some(call) = call {
            command = command.envs(call.vars());
        }
        Ok(self.jobs.follow(command.spawn()?))
    }
}

fn warn_of_failure(message: &Taken, failure: &str) {
    tracing::warn!("a message from {}: {}", message.from(), escape_controls(failure));
}
