//! Tells a server that is stuck from one that is only slow.
//!
//! A server is in *doubt* once it has left a call unanswered. It then gets one ping, and its processor
//! time is measured at intervals.
//!
//! - Serving any call ends the doubt. So does any other answer, such as the ping's, unless it has
//!   missed several calls in a row: a server's pings can go on after its workers have hung.
//! - Output and real use of the processor are *signs of life*. A server that does one thing at a time
//!   can give no others. Each spares it for a timeout, but not past the missed call's most time.
//! - A server that is still in doubt after an interval, and is not spared, is stuck. But if the call
//!   was only cancelled, not missed, the server stays while it has other calls open.

use super::Limits;
use super::clock::{Clock, ServerTime};
use crate::prelude::*;

/// After so many missed calls in a row, an answer to a ping counts for nothing.
const MAX_MISSES: u32 = 3;
/// The interval is the timeout, but within these.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// Real use is at least one part in so many of a core. An idle runtime's timers take far less.
const BUSY: u32 = 20;
/// Output that follows our input within this, or a quarter of the timeout, may be only a log of it.
const ECHO: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Liveness {
    doubt: Option<Doubt>,
    misses: u32,
    last_miss: Instant,
    last_input: Option<Instant>,
    last_sign: Option<ServerTime>,
}

#[derive(Debug)]
struct Doubt {
    step: Step,
    /// From then on, signs of life count for nothing.
    spared_until: Instant,
    /// The last measurement.
    sample: Option<Sample>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    PingAt(ServerTime),
    MeasureAt(ServerTime),
    Measuring,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    taken: Instant,
    cpu_time: Option<Duration>,
}

/// What is to be done now. Each also asks for a measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Probe {
    Ping,
    MeasureOnly,
}

impl Liveness {
    pub(super) fn served(&mut self) {
        self.misses = 0;
        self.doubt = None;
    }

    pub(super) fn answered(&mut self) {
        if self.misses < MAX_MISSES {
            self.doubt = None;
        }
    }

    pub(super) fn got_input(&mut self, now: Clock) {
        self.last_input = Some(now.real);
    }

    pub(super) fn printed(&mut self, now: Clock, limits: &Limits) {
        let echo = ECHO.min(limits.timeout / 4);
        if self.last_input.is_none_or(|input| now.real >= input + echo) {
            self.last_sign = Some(now.server);
        }
    }

    /// Calls that were open together are one miss, as they may share one cause.
    pub(super) fn missed(&mut self, now: Clock, arrived: Instant) {
        if arrived >= self.last_miss {
            self.misses = self.misses.saturating_add(1);
            self.last_miss = now.real;
        }
    }

    /// Begins a doubt about a call that came at `arrived`. It is pinged at `ping`, or sooner.
    pub(super) fn doubt(&mut self, ping: ServerTime, arrived: Instant, limits: &Limits) {
        match &mut self.doubt {
            Some(Doubt { step: Step::PingAt(due), .. }) => *due = ping.min(*due),
            Some(_) => {}
            None => {
                let spared_until = arrived + limits.max_time;
                self.doubt = Some(Doubt { step: Step::PingAt(ping), spared_until, sample: None });
            }
        }
    }

    pub(super) fn next_due(&self) -> Option<ServerTime> {
        match self.doubt.as_ref()?.step {
            Step::PingAt(due) | Step::MeasureAt(due) => Some(due),
            Step::Measuring => None,
        }
    }

    /// Takes the step that [is due](Self::next_due).
    pub(super) fn probe(&mut self) -> Probe {
        let doubt = self.doubt.as_mut().expect("nothing is due without a doubt");
        match mem::replace(&mut doubt.step, Step::Measuring) {
            Step::PingAt(_) => Probe::Ping,
            Step::MeasureAt(_) | Step::Measuring => Probe::MeasureOnly,
        }
    }

    /// Takes a measurement. If the server is stuck, it says how, as the start of a sentence.
    pub(super) fn measured(
        &mut self,
        now: Clock,
        cpu_time: Option<Duration>,
        has_calls: bool,
        limits: &Limits,
    ) -> Option<String> {
        let doubt = self.doubt.as_mut().filter(|doubt| matches!(doubt.step, Step::Measuring))?;
        let interval = limits.timeout.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        doubt.step = Step::MeasureAt(now.server + interval);
        let Some(last) = doubt.sample.replace(Sample { taken: now.real, cpu_time }) else {
            // Where the system does not tell, it gets the benefit of the doubt, once.
            if cpu_time.is_none() {
                self.last_sign = Some(now.server);
            }
            return None;
        };
        if let (Some(before), Some(after)) = (last.cpu_time, cpu_time)
            && after.saturating_sub(before) >= now.real.duration_since(last.taken) / BUSY
        {
            self.last_sign = Some(now.server);
        }
        // If it has missed none, a call was only cancelled. The next one gets its own time.
        if self.misses == 0 && has_calls {
            return None;
        }
        let shows_life = self.last_sign.is_some_and(|sign| now.server < sign + limits.timeout);
        if shows_life && now.real < doubt.spared_until {
            return None;
        }
        let fault = if self.misses >= MAX_MISSES {
            format!("it left {} calls in a row unanswered", self.misses)
        } else {
            "it answered no ping".into()
        };
        Some(if shows_life {
            format!("The server was still busy past --max-time: {fault}")
        } else {
            format!("The server was frozen: {fault}, showed no sign of work")
        })
    }
}
