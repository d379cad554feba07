//! Supervises one server after another: when to start one, when to stop it, and when to give up.
//!
//! ```text
//!            the backoff is over
//! Backoff ----------------------> Running ---> Finished
//!    ^                               |         (too many failures, or the guard is shutting down)
//!    +-------------------------------+
//!             the server ends
//! ```
//!
//! A shutdown during `Backoff` leads straight to `Finished`. A server is *ready* from its first
//! response on. If `initialize` is replayed to it, only the acceptance of that counts.
//!
//! A running server has at most one deadline, which depends on its state:
//!
//! | State | Deadline | Then |
//! | --- | --- | --- |
//! | It has had no request | none | |
//! | It has not yet responded | half of `--startup-timeout`, or 15 s if that is less | Ping it |
//! | It has still not responded | `--startup-timeout` | Stop it |
//! | It has responded | that of its [`Liveness`] probe, if one is under way | Ping or measure it |
//! | It is expected to exit | `--grace` | Stop it |
//! | It is being stopped | none | |

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use core::fmt;
use core::time::Duration;

use unwedge_core::{Instant, show_duration};

use super::Action;
use super::clock::{Clock, ServerTime};
use super::config::Limits;
use super::liveness::{Liveness, ProbeStep};

/// The delay before each restart in a row. After one more failure, the guard gives up. The first
/// restart is immediate, so that a single crash costs little. The other delays are a guess.
const BACKOFF: [Duration; 5] = [
    Duration::ZERO,
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
];
/// A server that has run this long resets the backoff, as does one that returns a tool result.
/// It is a guess at how long shows that the server does not simply fail as it starts.
const STABLE_UPTIME: Duration = Duration::from_secs(60);
/// A starting server is pinged after half of `--startup-timeout`, but no later than this. Its
/// response makes it ready, and `--timeout` only runs from then on, unless
/// [`Limits::timeout_includes_startup`] is set. The time is a guess.
const MAX_STARTUP_PING_DELAY: Duration = Duration::from_secs(15);

#[derive(Debug)]
enum Phase {
    /// No server is running, and the next is to start at this time.
    Backoff {
        until: Instant,
    },
    Running(Server),
    /// No server is running, and none will be started. Requests are refused with this reason.
    Finished {
        reason: String,
    },
}

#[derive(Debug)]
struct Server {
    started: Instant,
    readiness: Readiness,
    /// `None` while the server is meant to keep running.
    termination: Option<Termination>,
    is_stdin_open: bool,
    liveness: Liveness,
}

#[derive(Clone, Copy, Debug)]
enum Readiness {
    /// The server has had no request, so it cannot be late.
    AwaitingRequest,
    /// The server has had a request since this time, and has not yet sent any response.
    Starting { since: ServerTime, was_pinged: bool },
    /// The server sent its first response at this time.
    Ready { since: ServerTime },
}

/// How a server is being ended. `cause` is the sentence for the client if we have to stop the server.
#[derive(Debug)]
enum Termination {
    /// The server should exit by itself, and is stopped if it still runs at the deadline.
    Expected { deadline: Instant, cause: String },
    /// The driver has been told to stop the server.
    Forced { cause: String },
}

/// Why the server is to be pinged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PingReason {
    /// The server has not yet responded, perhaps only because its first request is a slow one.
    Startup,
    /// A [`Liveness`] probe has begun.
    Probe,
}

/// How a server has ended, and what follows.
#[derive(Debug)]
pub(super) struct ServerExit {
    /// A sentence for the client.
    pub(super) cause: String,
    /// Whether the server had become ready.
    pub(super) was_ready: bool,
    pub(super) next_step: NextStep,
}

/// What the guard does after a server has ended. It displays as a sentence for the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NextStep {
    RestartAfter(Duration),
    /// Keep running, but refuse each request.
    GiveUp,
    Exit,
}

/// # Invariants
/// - Once the guard is shutting down, no server is waiting to start, and a running one has a
///   [`Termination`].
/// - The stdin of a server that is being stopped is closed.
#[derive(Debug)]
pub(super) struct Lifecycle {
    phase: Phase,
    /// How many servers have ended since the backoff was last reset.
    failures_in_a_row: usize,
    /// Whether the guard is to exit once no server is running.
    is_shutting_down: bool,
    actions: VecDeque<Action>,
}

impl Lifecycle {
    /// The first server is due to start at `now`.
    pub(super) fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Backoff { until: now },
            failures_in_a_row: 0,
            is_shutting_down: false,
            actions: VecDeque::new(),
        }
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn server(&self) -> Option<&Server> {
        match &self.phase {
            Phase::Running(server) => Some(server),
            Phase::Backoff { .. } | Phase::Finished { .. } => None,
        }
    }

    fn server_mut(&mut self) -> Option<&mut Server> {
        match &mut self.phase {
            Phase::Running(server) => Some(server),
            Phase::Backoff { .. } | Phase::Finished { .. } => None,
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.server().is_some()
    }

    /// Whether a server is running, and we have not closed its stdin.
    pub(super) fn accepts_input(&self) -> bool {
        self.server().is_some_and(|server| server.is_stdin_open)
    }

    pub(super) fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    /// When the running server sent its first response. `None` if there is no such server.
    pub(super) fn ready_since(&self) -> Option<ServerTime> {
        match self.server()?.readiness {
            Readiness::Ready { since } => Some(since),
            Readiness::AwaitingRequest | Readiness::Starting { .. } => None,
        }
    }

    /// The reason with which to refuse requests, once no further server will be started.
    pub(super) fn refusal(&self) -> Option<&str> {
        match &self.phase {
            Phase::Finished { reason } => Some(reason),
            Phase::Backoff { .. } | Phase::Running(_) => None,
        }
    }

    /// The liveness of the running server, if that is ready and is meant to keep running. A server in
    /// any other state is never probed.
    pub(super) fn liveness_mut(&mut self) -> Option<&mut Liveness> {
        let server = self.server_mut()?;
        let is_ready = matches!(server.readiness, Readiness::Ready { .. });
        if is_ready && server.termination.is_none() { Some(&mut server.liveness) } else { None }
    }

    pub(super) fn is_start_due(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Backoff { until } if until <= now)
    }

    /// Has the driver start a server. That must [be due](Self::is_start_due).
    pub(super) fn start_server(&mut self, now: Instant) {
        debug_assert!(self.is_start_due(now));
        self.phase = Phase::Running(Server {
            started: now,
            readiness: Readiness::AwaitingRequest,
            termination: None,
            is_stdin_open: true,
            liveness: Liveness::default(),
        });
        self.actions.push_back(Action::Start);
    }

    /// A request waits for the server. The first starts the server's `--startup-timeout`.
    pub(super) fn record_request(&mut self, now: ServerTime) {
        if let Some(server) = self.server_mut()
            && matches!(server.readiness, Readiness::AwaitingRequest)
        {
            server.readiness = Readiness::Starting { since: now, was_pinged: false };
        }
    }

    /// The server has sent a response. The first makes it ready.
    pub(super) fn record_response(&mut self, now: ServerTime) {
        let Some(server) = self.server_mut() else { return };
        if !matches!(server.readiness, Readiness::Ready { .. }) {
            server.readiness = Readiness::Ready { since: now };
        }
        server.liveness.record_response();
    }

    pub(super) fn reset_backoff(&mut self) {
        self.failures_in_a_row = 0;
    }

    pub(super) fn close_stdin(&mut self) {
        if let Some(server) = self.server_mut()
            && server.is_stdin_open
        {
            server.is_stdin_open = false;
            self.actions.push_back(Action::CloseInput);
        }
    }

    /// The server has closed its stdout, so it can no longer respond. It gets time to exit by itself,
    /// since it is most likely exiting already, and its exit status will explain more than we could.
    pub(super) fn stdout_closed(&mut self, now: Instant, limits: &Limits) {
        let cause = "The server closed its stdout, and was stopped.".into();
        self.expect_exit(now + limits.grace, cause);
        self.close_stdin();
    }

    /// Gives the server until `deadline` to exit by itself, unless it is being ended already.
    fn expect_exit(&mut self, deadline: Instant, cause: String) {
        if let Some(server) = self.server_mut()
            && server.termination.is_none()
        {
            server.termination = Some(Termination::Expected { deadline, cause });
        }
    }

    /// Has the driver stop the server, unless it is doing so already. `cause` is a sentence.
    pub(super) fn stop_server(&mut self, cause: String) {
        self.close_stdin();
        if let Some(server) = self.server_mut()
            && !matches!(server.termination, Some(Termination::Forced { .. }))
        {
            server.termination = Some(Termination::Forced { cause });
            self.actions.push_back(Action::Stop);
        }
    }

    /// Has the guard exit once the server has ended, or at once if none is running.
    pub(super) fn shut_down(&mut self, now: Instant, limits: &Limits) {
        if self.is_shutting_down {
            return;
        }
        self.is_shutting_down = true;

        if self.is_running() {
            let grace = show_duration(limits.grace);
            let cause =
                format!("The server was stopped {grace} after the client closed its input.");
            self.expect_exit(now + limits.grace, cause);
        } else {
            let reason = "The guard is exiting, and no server is running.".into();
            self.phase = Phase::Finished { reason };
            self.actions.push_back(Action::Exit);
        }
    }

    /// Decides what follows the end of the server. Returns `None` if no server was running.
    ///
    /// `status` says how it ended, such as "exited with code 1". If no further server is started,
    /// `stderr_excerpt` becomes part of the [refusal](Self::refusal).
    pub(super) fn server_ended(
        &mut self,
        now: Instant,
        status: &str,
        diagnosis: &str,
        stderr_excerpt: &str,
    ) -> Option<ServerExit> {
        let server = self.server()?;
        let cause = match &server.termination {
            Some(Termination::Forced { cause }) => format!("{cause}{diagnosis}"),
            Some(Termination::Expected { .. }) | None => format!("The server has ended: {status}."),
        };
        let was_ready = matches!(server.readiness, Readiness::Ready { .. });

        // A server that was sent a request and never responded is not stable, however long it ran.
        let hung_in_start = matches!(server.readiness, Readiness::Starting { .. });
        if !hung_in_start && now.duration_since(server.started) >= STABLE_UPTIME {
            self.reset_backoff();
        }
        let next_step = self.choose_next_step();
        self.failures_in_a_row += 1;

        self.phase = match next_step {
            NextStep::RestartAfter(delay) => Phase::Backoff { until: now + delay },
            NextStep::GiveUp | NextStep::Exit => {
                Phase::Finished { reason: format!("{cause} {next_step}{stderr_excerpt}") }
            }
        };
        if next_step == NextStep::Exit {
            self.actions.push_back(Action::Exit);
        }
        Some(ServerExit { cause, was_ready, next_step })
    }

    fn choose_next_step(&self) -> NextStep {
        if self.is_shutting_down {
            return NextStep::Exit;
        }
        match BACKOFF.get(self.failures_in_a_row) {
            Some(&delay) => NextStep::RestartAfter(delay),
            None => NextStep::GiveUp,
        }
    }

    /// When the next server is to start, or the running one reaches its deadline.
    pub(super) fn next_deadline(&self, clock: Clock, limits: &Limits) -> Option<Instant> {
        match &self.phase {
            Phase::Backoff { until } => Some(*until),
            Phase::Running(server) => server.deadline(clock, limits),
            Phase::Finished { .. } => None,
        }
    }

    /// Acts on the running server's deadline, if that has come. If the caller is to ping the server,
    /// this returns the reason.
    pub(super) fn handle_deadline(&mut self, clock: Clock, limits: &Limits) -> Option<PingReason> {
        let server = self.server_mut()?;
        if server.deadline(clock, limits)? > clock.real {
            return None;
        }

        if let Some(Termination::Expected { cause, .. }) = &server.termination {
            let cause = cause.clone();
            self.stop_server(cause);
            return None;
        }
        match server.readiness {
            // Such a server has no deadline, so the check above has returned.
            Readiness::AwaitingRequest => None,
            Readiness::Starting { since, was_pinged: false } => {
                server.readiness = Readiness::Starting { since, was_pinged: true };
                Some(PingReason::Startup)
            }
            Readiness::Starting { was_pinged: true, .. } => {
                let timeout = show_duration(limits.startup_timeout);
                self.stop_server(format!(
                    "The server did not start: it gave no answer within {timeout} \
                     (--startup-timeout), and was stopped."
                ));
                None
            }
            Readiness::Ready { .. } => {
                let step = server.liveness.take_due_step()?;
                self.actions.push_back(Action::Measure);
                match step {
                    ProbeStep::PingAndMeasure => Some(PingReason::Probe),
                    ProbeStep::Measure => None,
                }
            }
        }
    }

    pub(super) fn assert_invariants(&self) {
        match &self.phase {
            Phase::Backoff { .. } => assert!(!self.is_shutting_down),
            Phase::Running(server) => match server.termination {
                None => assert!(!self.is_shutting_down),
                Some(Termination::Expected { .. }) => {}
                Some(Termination::Forced { .. }) => assert!(!server.is_stdin_open),
            },
            Phase::Finished { .. } => {}
        }
    }
}

impl Server {
    /// The deadline from the table in the module's comment.
    fn deadline(&self, clock: Clock, limits: &Limits) -> Option<Instant> {
        match self.termination {
            Some(Termination::Expected { deadline, .. }) => return Some(deadline),
            Some(Termination::Forced { .. }) => return None,
            None => {}
        }
        let deadline = match self.readiness {
            Readiness::AwaitingRequest => return None,
            Readiness::Starting { since, was_pinged: false } => {
                since + MAX_STARTUP_PING_DELAY.min(limits.startup_timeout / 2)
            }
            Readiness::Starting { since, was_pinged: true } => since + limits.startup_timeout,
            Readiness::Ready { .. } => self.liveness.next_deadline()?,
        };
        clock.real_deadline(deadline)
    }
}

impl fmt::Display for NextStep {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::RestartAfter(Duration::ZERO) => write!(out, "It is being restarted."),
            Self::RestartAfter(delay) => {
                write!(out, "It will be restarted in {}.", show_duration(delay))
            }
            Self::GiveUp => write!(
                out,
                "It has failed {} times in a row, so the guard has given up on it. \
                 Reconnect to try again.",
                BACKOFF.len() + 1
            ),
            Self::Exit => write!(out, "The guard is exiting."),
        }
    }
}
