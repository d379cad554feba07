//! The life of the server: when to start one, when to ping it, and when to end it.

use unwedge_core::show_duration;

use super::clock::{Clock, ServerTime};
use super::liveness::{Liveness, Probe};
use super::{Action, Limits};
use crate::prelude::*;

/// The wait before each restart in a row. After the last, we give up.
const BACKOFF: [u64; 5] = [0, 500, 1000, 2000, 4000];
/// A server that lasts this long breaks the row, as does one that returns a tool's result.
const SETTLED: Duration = Duration::from_secs(60);
/// A first request that is no handshake may just be slow, so a ping follows it after half of the
/// time for the start, or after this.
const FIRST_PING: Duration = Duration::from_secs(15);

#[derive(Debug)]
enum Phase {
    Waiting {
        until: Instant,
    },
    Running(Server),
    /// No other server will be started, for this reason.
    Over(String),
}

#[derive(Debug)]
struct Server {
    started: Instant,
    stage: Stage,
    ending: Option<Ending>,
    has_input: bool,
    liveness: Liveness,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// It cannot be late before it has been asked.
    Unasked,
    Starting {
        asked: ServerTime,
        is_pinged: bool,
    },
    Ready {
        since: ServerTime,
    },
}

/// Each with what to tell if the server has to be stopped.
#[derive(Debug)]
enum Ending {
    Expected { until: Instant, cause: String },
    Forced { cause: String },
}

/// Why a ping is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ping {
    /// The first answer may be late only because the first call is slow.
    Startup,
    Doubt,
}

/// The end of a server.
#[derive(Debug)]
pub(super) struct Death {
    /// A sentence.
    pub(super) cause: String,
    pub(super) had_answered: bool,
    pub(super) next: Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Restart(Duration),
    GiveUp,
    Exit,
}

#[derive(Debug)]
pub(super) struct Health {
    pub(super) limits: Limits,
    phase: Phase,
    restarts: usize,
    is_leaving: bool,
    actions: VecDeque<Action>,
}

impl Health {
    pub(super) fn new(now: Instant, limits: Limits) -> Self {
        let phase = Phase::Waiting { until: now };
        Self { limits, phase, restarts: 0, is_leaving: false, actions: VecDeque::new() }
    }

    pub(super) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn server(&self) -> Option<&Server> {
        if let Phase::Running(server) = &self.phase { Some(server) } else { None }
    }

    fn server_mut(&mut self) -> Option<&mut Server> {
        if let Phase::Running(server) = &mut self.phase { Some(server) } else { None }
    }

    pub(super) fn takes_input(&self) -> bool {
        self.server().is_some_and(|server| server.has_input)
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub(super) fn ready_since(&self) -> Option<ServerTime> {
        if let Stage::Ready { since } = self.server()?.stage { Some(since) } else { None }
    }

    /// Why calls are refused, if they are.
    pub(super) fn refusal(&self) -> Option<&str> {
        if let Phase::Over(why) = &self.phase { Some(why) } else { None }
    }

    /// Starts a server if that is due, and tells whether it did.
    pub(super) fn start_if_due(&mut self, now: Instant) -> bool {
        let is_due = matches!(self.phase, Phase::Waiting { until } if until <= now);
        if is_due {
            let server = Server {
                started: now,
                stage: Stage::Unasked,
                ending: None,
                has_input: true,
                liveness: Liveness::default(),
            };
            self.phase = Phase::Running(server);
            self.actions.push_back(Action::Start);
        }
        is_due
    }

    pub(super) fn asked(&mut self, now: Clock) {
        if let Some(Server { stage: stage @ Stage::Unasked, .. }) = self.server_mut() {
            *stage = Stage::Starting { asked: now.server, is_pinged: false };
        }
    }

    pub(super) fn answered(&mut self, now: Clock) {
        let since = self.ready_since().unwrap_or(now.server);
        if let Some(server) = self.server_mut() {
            server.stage = Stage::Ready { since };
            server.liveness.answered();
        }
    }

    pub(super) fn returned_a_result(&mut self) {
        self.restarts = 0;
    }

    /// Only a server that has started can be in doubt.
    fn liveness(&mut self) -> Option<(&mut Liveness, &Limits)> {
        match &mut self.phase {
            Phase::Running(Server {
                stage: Stage::Ready { .. }, liveness, ending: None, ..
            }) => Some((liveness, &self.limits)),
            _ => None,
        }
    }

    pub(super) fn served(&mut self) {
        if let Some((liveness, _)) = self.liveness() {
            liveness.served();
        }
    }

    pub(super) fn got_input(&mut self, now: Clock) {
        if let Some((liveness, _)) = self.liveness() {
            liveness.got_input(now);
        }
    }

    pub(super) fn printed(&mut self, now: Clock) {
        if let Some((liveness, limits)) = self.liveness() {
            liveness.printed(now, limits);
        }
    }

    pub(super) fn missed(&mut self, now: Clock, arrived: Instant) {
        if let Some((liveness, _)) = self.liveness() {
            liveness.missed(now, arrived);
        }
    }

    pub(super) fn doubt(&mut self, ping: ServerTime, arrived: Instant) {
        if let Some((liveness, limits)) = self.liveness() {
            liveness.doubt(ping, arrived, limits);
        }
    }

    pub(super) fn measured(&mut self, now: Clock, cpu_time: Option<Duration>, has_calls: bool) {
        if let Some((liveness, limits)) = self.liveness()
            && let Some(how) = liveness.measured(now, cpu_time, has_calls, limits)
        {
            self.stop(format!("{how}, and was stopped."));
        }
    }

    pub(super) fn close_input(&mut self) {
        if self.server_mut().is_some_and(|server| mem::take(&mut server.has_input)) {
            self.actions.push_back(Action::CloseInput);
        }
    }

    /// Mostly it is about to exit, and its status will tell more.
    pub(super) fn stdout_closed(&mut self, now: Instant) {
        self.expect_end(now, "The server closed its stdout, and was stopped.".into());
        self.close_input();
    }

    fn expect_end(&mut self, now: Instant, cause: String) {
        let until = now + self.limits.grace;
        if let Some(server) = self.server_mut() {
            server.ending.get_or_insert(Ending::Expected { until, cause });
        }
    }

    pub(super) fn stop(&mut self, cause: String) {
        self.close_input();
        if let Some(server) = self.server_mut()
            && !matches!(server.ending, Some(Ending::Forced { .. }))
        {
            server.ending = Some(Ending::Forced { cause });
            self.actions.push_back(Action::Stop);
        }
    }

    /// The guard is to exit, once the server has.
    pub(super) fn leave(&mut self, now: Instant) {
        let was_leaving = mem::replace(&mut self.is_leaving, true);
        if self.server().is_some() {
            let grace = show_duration(self.limits.grace);
            let cause =
                format!("The server was stopped {grace} after the client closed its input.");
            self.expect_end(now, cause);
        } else if !was_leaving {
            self.phase = Phase::Over("The guard is exiting, and no server is running.".into());
            self.actions.push_back(Action::Exit);
        }
    }

    /// `how` is the account of its run. If we give up, calls are refused with `postscript`.
    pub(super) fn ended(&mut self, now: Instant, how: &str, postscript: &str) -> Option<Death> {
        let server = self.server()?;
        let cause = match &server.ending {
            Some(Ending::Forced { cause }) => cause.clone(),
            _ => format!("The server has ended: {how}."),
        };
        let had_answered = self.ready_since().is_some();
        let has_hung = matches!(server.stage, Stage::Starting { .. });
        if !has_hung && now.duration_since(server.started) >= SETTLED {
            self.restarts = 0;
        }
        let next = match BACKOFF.get(self.restarts) {
            _ if self.is_leaving => Next::Exit,
            Some(&millis) => Next::Restart(Duration::from_millis(millis)),
            None => Next::GiveUp,
        };
        self.restarts += 1;
        self.phase = match next {
            Next::Restart(pause) => Phase::Waiting { until: now + pause },
            Next::GiveUp | Next::Exit => Phase::Over(format!("{cause} {next}{postscript}")),
        };
        if next == Next::Exit {
            self.actions.push_back(Action::Exit);
        }
        Some(Death { cause, had_answered, next })
    }

    pub(super) fn next_due(&self, now: Clock) -> Option<Instant> {
        let server = match &self.phase {
            Phase::Waiting { until } => return Some(*until),
            Phase::Running(server) => server,
            Phase::Over(_) => return None,
        };
        match (&server.ending, server.stage) {
            (Some(Ending::Expected { until, .. }), _) => Some(*until),
            (Some(Ending::Forced { .. }), _) | (None, Stage::Unasked) => None,
            (None, Stage::Starting { asked, is_pinged: false }) => {
                now.when(asked + FIRST_PING.min(self.limits.startup_timeout / 2))
            }
            (None, Stage::Starting { asked, is_pinged: true }) => {
                now.when(asked + self.limits.startup_timeout)
            }
            (None, Stage::Ready { .. }) => now.when(server.liveness.next_due()?),
        }
    }

    /// Does the next thing that is due to a running server.
    pub(super) fn handle_timeout(&mut self, now: Clock) -> Option<Ping> {
        self.next_due(now).filter(|due| *due <= now.real)?;
        let startup_timeout = show_duration(self.limits.startup_timeout);
        let server = self.server_mut()?;
        let cause = match (&server.ending, &mut server.stage) {
            (Some(Ending::Expected { cause, .. }), _) => cause.clone(),
            (_, Stage::Starting { is_pinged: is_pinged @ false, .. }) => {
                *is_pinged = true;
                return Some(Ping::Startup);
            }
            (_, Stage::Ready { .. }) => {
                let probe = server.liveness.probe();
                self.actions.push_back(Action::Measure);
                return (probe == Probe::Ping).then_some(Ping::Doubt);
            }
            (_, Stage::Unasked | Stage::Starting { .. }) => format!(
                "The server did not start: it gave no answer within {startup_timeout} (--startup-timeout), and was stopped."
            ),
        };
        self.stop(cause);
        None
    }
}

impl core::fmt::Display for Next {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match *self {
            Self::Restart(Duration::ZERO) => write!(out, "It is being restarted."),
            Self::Restart(pause) => {
                write!(out, "It will be restarted in {}.", show_duration(pause))
            }
            Self::GiveUp => write!(
                out,
                "It has failed {} times in a row, so the guard has given up on it. Reconnect to try again.",
                BACKOFF.len() + 1
            ),
            Self::Exit => write!(out, "The guard is exiting."),
        }
    }
}
