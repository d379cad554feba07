//! The life of the server: when to start one, when to ping it, and when to end it.

use unwedge_core::show_duration;

use super::clock::{Clock, ServerTime};
use super::{Action, Limits};
use crate::prelude::*;

/// The wait before each restart in a row. After the last, we give up.
const BACKOFF: [u64; 5] = [0, 500, 1000, 2000, 4000];
/// A server that lasts this long breaks the row, as does one that returns a tool's result.
const SETTLED: Duration = Duration::from_secs(60);
/// A server is frozen when it has ignored this many pings, for a timeout each.
const PINGS: u32 = 3;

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
        doubt: Option<Doubt>,
    },
}

/// The server has left a call unanswered, and has shown no life since.
#[derive(Clone, Copy, Debug)]
struct Doubt {
    next: ServerTime,
    pings: u32,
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
    limits: Limits,
    phase: Phase,
    restarts: usize,
    is_leaving: bool,
    actions: VecDeque<Action>,
}

impl Health {
    pub(super) fn new(now: Instant, limits: Limits) -> Self {
        let (phase, actions) = (Phase::Waiting { until: now }, VecDeque::new());
        Self { limits, phase, restarts: 0, is_leaving: false, actions }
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
        if let Stage::Ready { since, .. } = self.server()?.stage { Some(since) } else { None }
    }

    /// Why calls are refused, if they are.
    pub(super) fn refusal(&self) -> Option<&str> {
        if let Phase::Over(why) = &self.phase { Some(why) } else { None }
    }

    /// Starts a server if that is due, and tells whether it did.
    pub(super) fn start_if_due(&mut self, now: Instant) -> bool {
        let is_due = matches!(self.phase, Phase::Waiting { until } if until <= now);
        if is_due {
            let server =
                Server { started: now, stage: Stage::Unasked, ending: None, has_input: true };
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

    pub(super) fn showed_life(&mut self, now: Clock) {
        let since = self.ready_since().unwrap_or(now.server);
        self.server_mut().into_iter().for_each(|it| it.stage = Stage::Ready { since, doubt: None });
    }

    pub(super) fn returned_a_result(&mut self) {
        self.restarts = 0;
    }

    /// Unless it shows life within `patience`, it is pinged.
    pub(super) fn doubt(&mut self, now: Clock, patience: Duration) {
        if let Some(Server { stage: Stage::Ready { doubt, .. }, .. }) = self.server_mut() {
            let doubt = doubt.get_or_insert(Doubt { next: now.server + patience, pings: 0 });
            if doubt.pings == 0 {
                doubt.next = doubt.next.min(now.server + patience);
            }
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
        self.server_mut().map(|it| it.ending.get_or_insert(Ending::Expected { until, cause }));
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
        self.actions.extend((next == Next::Exit).then_some(Action::Exit));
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
            (None, Stage::Starting { asked, is_pinged }) => {
                now.when(asked + self.limits.startup_timeout / if is_pinged { 1 } else { 2 })
            }
            (None, Stage::Ready { doubt, .. }) => now.when(doubt?.next),
        }
    }

    /// Does the next thing that is due to a running server.
    pub(super) fn handle_timeout(&mut self, now: Clock) -> Option<Ping> {
        self.next_due(now).filter(|due| *due <= now.real)?;
        let Limits { timeout, startup_timeout, .. } = self.limits;
        let server = self.server_mut()?;
        let cause = match (&server.ending, &mut server.stage) {
            (Some(Ending::Expected { cause, .. }), _) => cause.clone(),
            (_, Stage::Starting { is_pinged: is_pinged @ false, .. }) => {
                *is_pinged = true;
                return Some(Ping::Startup);
            }
            (_, Stage::Ready { doubt: Some(doubt), .. }) if doubt.pings < PINGS => {
                *doubt = Doubt { next: now.server + timeout, pings: doubt.pings + 1 };
                return Some(Ping::Doubt);
            }
            (_, Stage::Ready { .. }) => format!(
                "The server was frozen: it answered no ping for {}, and was stopped.",
                show_duration(timeout.saturating_mul(PINGS))
            ),
            (_, Stage::Unasked | Stage::Starting { .. }) => format!(
                "The server did not start: it gave no answer within {} (--startup-timeout), and was stopped.",
                show_duration(startup_timeout)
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
