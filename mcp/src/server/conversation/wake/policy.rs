//! Decides when an agent may be woken. It has no clock and no I/O.
//!
//! - One wake-up is enough until the agent has read. So a wake-up *disarms* the policy, and a read
//!   arms it again.
//! - A wake-up that fails is tried again, after a pause that doubles each time.
//! - Two agents can wake each other for ever, so at most [`MAX_WAKE_UPS`] are sent in any
//!   [`WINDOW`], reminders included. A request for a further wake-up *suspends* the policy, until
//!   the agent has read by itself and the window has room.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::server::conversation::messaging::LeftUnread;

/// Twenty wake-ups in ten minutes is a guess at a pace that real work seldom keeps up.
pub const MAX_WAKE_UPS: usize = 20;
pub const WINDOW: Duration = Duration::from_secs(600);
/// The time that an agent gets to call `wait` again by itself, after a result has told it that more
/// is unread. It is a generous guess at one step of a model.
const READ_ON_PAUSE: Duration = Duration::from_secs(30);
/// The pause after the first wake-up that fails. A failed wake-up counts towards [`MAX_WAKE_UPS`]
/// too, and at this pace retries alone do not exceed that.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(30);
/// How often that pause is doubled at most, which makes it 64 minutes.
const MAX_DOUBLINGS: u32 = 7;

/// The wake-ups of one agent.
///
/// # Invariants
///
/// - `recent` is in order of time, and has at most [`MAX_WAKE_UPS`] entries.
/// - While the policy is suspended, `recent` is full.
#[derive(Debug)]
pub struct WakePolicy {
    /// From when something unread is a reason for a wake-up. `None` until the agent reads.
    armed_from: Option<Instant>,
    /// When the latest wake-ups and reminders were sent. Some may have left the window by now.
    recent: VecDeque<Instant>,
    /// How many wake-ups have failed since the agent last read, up to [`MAX_DOUBLINGS`].
    failures: u32,
    is_suspended: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Wake,
    /// There have been too many wake-ups, so none is to be sent.
    Suspend,
}

impl WakePolicy {
    pub fn new(now: Instant) -> Self {
        Self { armed_from: Some(now), recent: VecDeque::new(), failures: 0, is_suspended: false }
    }

    /// From when something unread is a reason to call [`Self::request_wake_up`].
    pub fn armed_from(&self) -> Option<Instant> {
        self.armed_from
    }

    /// When the window has room again, if the latest wake-up or reminder has filled it. That time
    /// may have passed already.
    pub fn window_full_until(&self) -> Option<Instant> {
        if self.recent.len() < MAX_WAKE_UPS {
            return None;
        }
        Some(*self.recent.front()? + WINDOW)
    }

    /// Decides on a wake-up for something unread. Either way, the policy is disarmed.
    pub fn request_wake_up(&mut self, now: Instant) -> Decision {
        self.armed_from = None;
        self.count_if_room(now)
    }

    /// Counts a reminder, which the caller must hold back until [`Self::window_full_until`]. An
    /// agent answers a reminder with `reply` and need not read, so this does not disarm the policy.
    pub fn count_reminder(&mut self, now: Instant) {
        let decision = self.count_if_room(now);
        debug_assert_eq!(decision, Decision::Wake, "the window has no room for a reminder");
    }

    fn count_if_room(&mut self, now: Instant) -> Decision {
        self.recent.retain(|&sent| now.duration_since(sent) < WINDOW);
        self.is_suspended = self.recent.len() >= MAX_WAKE_UPS;
        if self.is_suspended {
            return Decision::Suspend;
        }
        self.recent.push_back(now);
        Decision::Wake
    }

    /// Arms the policy for a retry, as the latest wake-up has not reached the agent.
    pub fn wake_up_failed(&mut self, now: Instant) {
        self.armed_from = Some(now + FIRST_RETRY_PAUSE * 2_u32.pow(self.failures));
        self.failures = (self.failures + 1).min(MAX_DOUBLINGS);
    }

    /// Arms the policy, as the agent has read.
    pub fn agent_has_read(&mut self, now: Instant, left: LeftUnread) {
        let mut armed_from = match left {
            LeftUnread::Nothing => now,
            LeftUnread::More => now + READ_ON_PAUSE,
        };
        // Arming a suspended policy before the window has room would only suspend it again.
        if self.is_suspended
            && let Some(full_until) = self.window_full_until()
        {
            armed_from = armed_from.max(full_until);
        }
        self.armed_from = Some(armed_from);
        self.failures = 0;
    }

    #[cfg(test)]
    fn assert_invariants(&self) {
        assert!(self.recent.iter().is_sorted());
        assert!(self.recent.len() <= MAX_WAKE_UPS);
        assert!(!self.is_suspended || self.recent.len() == MAX_WAKE_UPS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_in_window(sent: &[Instant], now: Instant) -> usize {
        sent.iter().filter(|&&time| now - time < WINDOW).count()
    }

    /// Something is always unread. The agent reads, and wake-ups fail, at random.
    #[test]
    fn it_wakes_once_for_each_read_and_never_too_often() {
        let mut suspensions = 0;
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut now = Instant::now();
            let mut policy = WakePolicy::new(now);
            let mut sent = Vec::new();
            let mut should_be_armed = true;
            let pace = rng.u64(2..60);

            for _ in 0..300 {
                policy.assert_invariants();
                now += Duration::from_secs(rng.u64(..pace));
                if rng.bool() {
                    let left =
                        if rng.u8(..4) == 0 { LeftUnread::More } else { LeftUnread::Nothing };
                    policy.agent_has_read(now, left);
                    let room = sent.iter().rev().nth(MAX_WAKE_UPS - 1).map(|&time| time + WINDOW);
                    assert!(policy.armed_from() <= room.max(Some(now + READ_ON_PAUSE)));
                    should_be_armed = true;
                }
                if rng.u8(..8) == 0 && policy.window_full_until().is_none_or(|until| until <= now) {
                    assert!(count_in_window(&sent, now) < MAX_WAKE_UPS);
                    policy.count_reminder(now);
                    sent.push(now);
                }
                assert_eq!(policy.armed_from().is_some(), should_be_armed);
                if policy.armed_from().is_none_or(|from| from > now) {
                    continue;
                }

                let decision = policy.request_wake_up(now);
                assert_eq!(decision == Decision::Wake, count_in_window(&sent, now) < MAX_WAKE_UPS);
                match decision {
                    Decision::Wake => sent.push(now),
                    Decision::Suspend => suspensions += 1,
                }
                let has_failed = decision == Decision::Wake && rng.u8(..8) == 0;
                if has_failed {
                    policy.wake_up_failed(now);
                }
                should_be_armed = has_failed;
            }
        }
        assert!(suspensions > 100);
    }

    #[test]
    fn a_wake_up_that_keeps_failing_is_tried_less_and_less_often() {
        let mut now = Instant::now();
        let mut policy = WakePolicy::new(now);
        for seconds in [30, 60, 120, 240, 480, 960, 1920, 3840, 3840, 3840] {
            assert_eq!(policy.request_wake_up(now), Decision::Wake);
            policy.wake_up_failed(now);
            now += Duration::from_secs(seconds);
            assert_eq!(policy.armed_from(), Some(now));
        }
    }
}
