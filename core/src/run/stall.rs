//! [`StallWatch`]: decides when to say why a command with no time limit has gone quiet, and when to stop
//! waiting for it.
//!
//! A command is *quiet* while it neither prints nor works. Both are sampled, since a diagnosis costs far
//! more, and is taken only once the command has been quiet for long enough.

use alloc::string::{String, ToString};
use core::time::Duration;

use super::{Diagnosis, WaitKind};
use crate::Instant;

/// Samples come ten times in the shorter of the two limits, within these bounds.
const MIN_INTERVAL: Duration = Duration::from_millis(50);
const MAX_INTERVAL: Duration = Duration::from_secs(5);

/// A command works if it has used a twentieth of a core since the last sample. An idle event loop, or a
/// script that polls once a second, uses far less.
const WORK_DIVISOR: u32 = 20;
/// Processor time comes in ticks of up to 10 ms, so a single one may stand for next to nothing.
const MIN_WORK: Duration = Duration::from_millis(20);

/// What to do about a quiet command. Each variant has the time for which it has been quiet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StallAction {
    /// Say what it is waiting for.
    Explain(Duration),
    /// Stop waiting for it, as it cannot end by itself.
    HandBack(Duration),
}

/// Watches one command.
///
/// At each [`poll_timeout`](Self::poll_timeout), call [`handle_sample`](Self::handle_sample). If that asks
/// for a diagnosis, give one to [`handle_diagnosis`](Self::handle_diagnosis).
#[derive(Clone, Debug)]
pub struct StallWatch {
    explain_after: Duration,
    hand_back_after: Duration,
    quiet_since: Instant,
    sampled_at: Instant,
    /// The command's processor time at that sample.
    cpu_time: Duration,
    /// Whether the present quiet spell has been dealt with.
    is_explained: bool,
    /// A server that prints a line now and then must not get the same explanation after each.
    last_explanation: String,
}

impl StallWatch {
    /// Watches a command that starts at `now`. `Duration::MAX` turns a limit off.
    pub fn new(now: Instant, explain_after: Duration, hand_back_after: Duration) -> Self {
        Self {
            explain_after,
            hand_back_after,
            quiet_since: now,
            sampled_at: now,
            cpu_time: Duration::ZERO,
            is_explained: false,
            last_explanation: String::new(),
        }
    }

    /// When the next sample is due.
    pub fn poll_timeout(&self) -> Instant {
        let shorter_limit = self.explain_after.min(self.hand_back_after);
        self.sampled_at + (shorter_limit / 10).clamp(MIN_INTERVAL, MAX_INTERVAL)
    }

    /// Takes the time of the command's last output, and all the processor time that it has used. Returns
    /// whether a diagnosis is needed.
    pub fn handle_sample(
        &mut self,
        now: Instant,
        last_output: Instant,
        cpu_time: Duration,
    ) -> bool {
        let threshold = (now.duration_since(self.sampled_at) / WORK_DIVISOR).max(MIN_WORK);
        if cpu_time.saturating_sub(self.cpu_time) >= threshold {
            self.end_quiet_spell(now);
        } else if last_output > self.quiet_since {
            self.end_quiet_spell(last_output);
        }
        self.sampled_at = now;
        self.cpu_time = cpu_time;

        self.owes_explanation() || self.quiet_for() >= self.hand_back_after
    }

    /// Takes the diagnosis that [`Self::handle_sample`] has asked for.
    pub fn handle_diagnosis(&mut self, diagnosis: &Diagnosis) -> Option<StallAction> {
        // On a busy machine, work can use too little processor time to show in a sample.
        let mut kinds = diagnosis.processes().iter().map(|process| process.waiting_for().kind());
        if kinds.any(|kind| kind == WaitKind::Cpu) {
            self.end_quiet_spell(self.sampled_at);
            return None;
        }

        if self.quiet_for() >= self.hand_back_after && diagnosis.cannot_end_by_itself() {
            return Some(StallAction::HandBack(self.quiet_for()));
        }
        if !self.owes_explanation() {
            return None;
        }

        self.is_explained = true;
        let explanation = diagnosis.to_string();
        if explanation.is_empty() || explanation == self.last_explanation {
            return None;
        }
        self.last_explanation = explanation;
        Some(StallAction::Explain(self.quiet_for()))
    }

    fn end_quiet_spell(&mut self, at: Instant) {
        self.quiet_since = at;
        self.is_explained = false;
    }

    fn quiet_for(&self) -> Duration {
        self.sampled_at.duration_since(self.quiet_since)
    }

    fn owes_explanation(&self) -> bool {
        !self.is_explained && self.quiet_for() >= self.explain_after
    }
}
