//! Tells a server that is frozen from one that is only slow.
//!
//! A slow server must be left alone, since a restart loses its state. So a request that goes without a
//! response only starts a *probe*: the server gets one ping, and its CPU time is measured at intervals.
//!
//! - Work on any request, shown by a response or by progress, ends the probe.
//! - Any other response, such as the ping's, ends it too, unless the server has *missed* several
//!   requests in a row. A server can go on responding to pings after its workers have hung.
//! - Output and real use of the CPU are *signs of life*. A server that does one thing at a time can
//!   give no others. Each sign spares the server for one `--timeout`, but only until the request that
//!   started the probe has reached `--max-time`.
//! - From the second measurement on, a server that is not spared is found [`Unresponsive`].
//!
//! A cancel, or a full queue to the server, also starts a probe, with a delayed ping. The server may
//! then have missed no request, and `machine/health.rs` does not stop it while requests are open.

use core::fmt;
use core::time::Duration;

use unwedge_core::Instant;

use super::clock::{Clock, ServerTime};
use super::config::Limits;

/// After this many missed requests in a row, a response to a ping no longer ends a probe. It is a
/// guess at how many can no longer be put down to a few slow tool calls.
const MAX_MISSES: u32 = 3;
/// The interval between measurements is `--timeout`, clamped to these bounds. They are guesses: the
/// server needs time to respond to the ping, but a frozen one should be replaced soon.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_secs(10);
/// A server is busy if it uses at least 1/20 of a core. The timers of an idle runtime use far less.
const BUSY_DIVISOR: u32 = 20;
/// Output that comes this soon after we wrote to the server may only be a log of that input, and is no
/// sign of life. If a quarter of `--timeout` is shorter, that applies instead, so that a short
/// timeout still leaves time in which output counts. Both sizes are guesses.
const MAX_ECHO_DELAY: Duration = Duration::from_secs(1);

/// The evidence on one server, from its first response on.
#[derive(Debug, Default)]
pub(super) struct Liveness {
    probe: Option<Probe>,
    /// How many requests in a row have timed out, here or at the client.
    misses: u32,
    /// When `misses` was last increased.
    last_miss: Instant,
    /// When we last wrote to the server.
    last_input: Option<Instant>,
    /// When the server last wrote output that was no echo, or was found busy.
    last_sign_of_life: Option<ServerTime>,
}

#[derive(Debug)]
struct Probe {
    stage: ProbeStage,
    /// From this time on, signs of life no longer spare the server.
    max_time_deadline: Instant,
    last_sample: Option<CpuSample>,
}

#[derive(Clone, Copy, Debug)]
enum ProbeStage {
    /// The ping and the first measurement are due at this time.
    PingAt(ServerTime),
    /// The driver is measuring.
    Measuring,
    /// The next measurement is due at this time.
    MeasureAt(ServerTime),
}

#[derive(Clone, Copy, Debug)]
struct CpuSample {
    taken: Instant,
    /// The total for all of the server's processes. `None` if the system does not report it.
    cpu_time: Option<Duration>,
}

impl CpuSample {
    /// Whether the server was busy between `earlier` and this sample. An unknown CPU time is no sign
    /// of work, or a frozen server would be spared wherever the system does not report it.
    fn is_busy_since(self, earlier: Self) -> bool {
        let Some(before) = earlier.cpu_time else { return false };
        let Some(after) = self.cpu_time else { return false };
        let elapsed = self.taken.duration_since(earlier.taken);
        after.saturating_sub(before) >= elapsed / BUSY_DIVISOR
    }
}

/// What a probe needs done when its deadline comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProbeStep {
    PingAndMeasure,
    Measure,
}

/// The finding that a server must be stopped. It displays as the start of a sentence.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unresponsive {
    misses: u32,
    shows_life: bool,
}

impl Liveness {
    /// The server has responded to a request other than a ping, or has reported progress on one.
    pub(super) fn record_work(&mut self) {
        self.misses = 0;
        self.probe = None;
    }

    /// The server has sent some response, perhaps only to a ping.
    pub(super) fn record_response(&mut self) {
        if self.misses < MAX_MISSES {
            self.probe = None;
        }
    }

    /// We have written to the server.
    pub(super) fn record_input(&mut self, now: Instant) {
        self.last_input = Some(now);
    }

    /// The server has written to its stdout or its stderr.
    pub(super) fn record_output(&mut self, clock: Clock, limits: &Limits) {
        let echo_delay = MAX_ECHO_DELAY.min(limits.timeout / 4);
        let may_be_echo = self.last_input.is_some_and(|input| clock.real < input + echo_delay);
        if !may_be_echo {
            self.last_sign_of_life = Some(clock.server);
        }
    }

    /// A request has timed out. Requests that were open together count as one miss, since they may
    /// share one cause.
    pub(super) fn record_miss(&mut self, now: Instant, request_arrived: Instant) {
        // A request that arrived before the last miss was open together with the one that missed.
        if request_arrived >= self.last_miss {
            self.misses = self.misses.saturating_add(1);
            self.last_miss = now;
        }
    }

    /// Starts a probe on account of a request, with the ping due at `ping_at`. If a probe is already
    /// under way, this can only bring its ping forward.
    pub(super) fn start_probe(
        &mut self,
        ping_at: ServerTime,
        request_arrived: Instant,
        limits: &Limits,
    ) {
        let Some(probe) = &mut self.probe else {
            self.probe = Some(Probe {
                stage: ProbeStage::PingAt(ping_at),
                max_time_deadline: request_arrived + limits.max_time,
                last_sample: None,
            });
            return;
        };
        if let ProbeStage::PingAt(scheduled) = probe.stage {
            probe.stage = ProbeStage::PingAt(ping_at.min(scheduled));
        }
    }

    /// When to call [`take_due_step`](Self::take_due_step).
    pub(super) fn next_deadline(&self) -> Option<ServerTime> {
        match self.probe.as_ref()?.stage {
            ProbeStage::PingAt(due) | ProbeStage::MeasureAt(due) => Some(due),
            ProbeStage::Measuring => None,
        }
    }

    /// Returns the probe's next step. The probe then waits for [`record_sample`](Self::record_sample).
    pub(super) fn take_due_step(&mut self) -> Option<ProbeStep> {
        let probe = self.probe.as_mut()?;
        let step = match probe.stage {
            ProbeStage::PingAt(_) => ProbeStep::PingAndMeasure,
            ProbeStage::MeasureAt(_) => ProbeStep::Measure,
            ProbeStage::Measuring => return None,
        };
        probe.stage = ProbeStage::Measuring;
        Some(step)
    }

    /// Records a measurement, schedules the next, and returns a finding if the server is unresponsive.
    pub(super) fn record_sample(
        &mut self,
        clock: Clock,
        cpu_time: Option<Duration>,
        limits: &Limits,
    ) -> Option<Unresponsive> {
        // The probe that asked for this measurement may have ended meanwhile.
        let probe = self.probe.as_mut()?;
        if !matches!(probe.stage, ProbeStage::Measuring) {
            return None;
        }
        let interval = limits.timeout.clamp(MIN_INTERVAL, MAX_INTERVAL);
        probe.stage = ProbeStage::MeasureAt(clock.server + interval);

        let sample = CpuSample { taken: clock.real, cpu_time };
        let Some(previous) = probe.last_sample.replace(sample) else {
            // The first sample is only a baseline. If the system reports no CPU time, the server may
            // well be busy, so it is spared for one more timeout.
            if cpu_time.is_none() {
                self.last_sign_of_life = Some(clock.server);
            }
            return None;
        };
        if sample.is_busy_since(previous) {
            self.last_sign_of_life = Some(clock.server);
        }

        let shows_life =
            self.last_sign_of_life.is_some_and(|sign| clock.server < sign + limits.timeout);
        if shows_life && clock.real < probe.max_time_deadline {
            return None;
        }
        Some(Unresponsive { misses: self.misses, shows_life })
    }
}

impl Unresponsive {
    /// Whether the server has missed a request since it last did any work.
    pub(super) fn has_missed_requests(self) -> bool {
        self.misses > 0
    }
}

impl fmt::Display for Unresponsive {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.shows_life {
            out.write_str("The server was still busy past --max-time: ")?;
        } else {
            out.write_str("The server was frozen: ")?;
        }
        if self.misses >= MAX_MISSES {
            write!(out, "it left {} calls in a row unanswered", self.misses)?;
        } else {
            out.write_str("it answered no ping")?;
        }
        if !self.shows_life {
            out.write_str(", showed no sign of work")?;
        }
        Ok(())
    }
}
