//! Decides when to wake an agent. It has no clock and no I/O.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Two agents can wake each other for ever, so this many rings in a [`WINDOW`] are the last.
pub const MAX_RINGS: usize = 20;
pub const WINDOW: Duration = Duration::from_secs(600);
/// The time that an agent gets to read on by itself, and the first pause after a ring has failed.
const PAUSE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Bell {
    /// From when it may ring. `None` until the agent reads.
    armed: Option<Instant>,
    rings: VecDeque<Instant>,
    /// The rings that have failed since the agent last read.
    failures: u32,
    is_stopped: bool,
}

/// What the agent has left unread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Remainder {
    #[default]
    Nothing,
    /// Its result has told it so.
    More,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Ring,
    /// There were too many. It stays silent until the agent has read by itself, and the window has room.
    Stop,
}

impl Bell {
    pub fn new(now: Instant) -> Self {
        Self { armed: Some(now), rings: VecDeque::new(), failures: 0, is_stopped: false }
    }

    /// From when something unread is a reason to [`press`](Self::press).
    pub fn armed(&self) -> Option<Instant> {
        self.armed
    }

    pub fn press(&mut self, now: Instant) -> Verdict {
        self.armed = None;
        self.rings.retain(|&rung| now.duration_since(rung) < WINDOW);
        self.is_stopped = self.rings.len() == MAX_RINGS;
        if self.is_stopped {
            return Verdict::Stop;
        }
        self.rings.push_back(now);
        Verdict::Ring
    }

    /// From when the window has room for another ring, if it was full at the last.
    pub fn next_room(&self) -> Option<Instant> {
        self.rings.front().filter(|_| self.rings.len() == MAX_RINGS).map(|&oldest| oldest + WINDOW)
    }

    /// Counts a ring about an ask that was read, for which there [is room](Self::next_room). The agent
    /// need not read after that, so the bell stays as it was armed.
    pub fn remind(&mut self, now: Instant) {
        self.rings.retain(|&rung| now.duration_since(rung) < WINDOW);
        assert!(self.rings.len() < MAX_RINGS, "a reminder is over the budget");
        self.is_stopped = false;
        self.rings.push_back(now);
    }

    /// The last ring has not reached the agent.
    pub fn failed(&mut self, now: Instant) {
        self.armed = Some(now + PAUSE * 2_u32.pow(self.failures));
        self.failures = (self.failures + 1).min(7);
    }

    /// The agent has read.
    pub fn read(&mut self, now: Instant, left: Remainder) {
        let room = self.rings.front().filter(|_| self.is_stopped).map(|&oldest| oldest + WINDOW);
        self.armed = room.max(Some(if left == Remainder::More { now + PAUSE } else { now }));
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Something is always unread, and the agent reads and rings fail at random.
    #[test]
    fn it_rings_once_for_each_read_and_never_too_often() {
        let mut stops = 0;
        for seed in 0..500 {
            let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let (mut bell, mut rings, mut is_owed) = (Bell::new(now), Vec::new(), true);
            let pace = rng.u64(2..60);
            for _ in 0..300 {
                now += Duration::from_secs(rng.u64(..pace));
                if rng.bool() {
                    bell.read(
                        now,
                        if rng.u8(..4) == 0 { Remainder::More } else { Remainder::Nothing },
                    );
                    let room = rings.iter().rev().nth(MAX_RINGS - 1).map(|&rung| rung + WINDOW);
                    assert!(bell.armed() <= room.max(Some(now + PAUSE)));
                    is_owed = true;
                }
                if rng.u8(..8) == 0 && bell.next_room().is_none_or(|room| room <= now) {
                    assert!(rings.iter().filter(|&&rung| now - rung < WINDOW).count() < MAX_RINGS);
                    bell.remind(now);
                    rings.push(now);
                }
                assert_eq!(bell.armed().is_some(), is_owed);
                if bell.armed().is_none_or(|from| from > now) {
                    continue;
                }
                let recent = rings.iter().filter(|&&rung| now - rung < WINDOW).count();
                let verdict = bell.press(now);
                assert_eq!(verdict == Verdict::Ring, recent < MAX_RINGS);
                rings.extend((verdict == Verdict::Ring).then_some(now));
                stops += usize::from(verdict == Verdict::Stop);
                is_owed = verdict == Verdict::Ring && rng.u8(..8) == 0;
                if is_owed {
                    bell.failed(now);
                }
            }
        }
        assert!(stops > 100);
    }

    #[test]
    fn a_bell_that_keeps_failing_is_tried_less_and_less_often() {
        let mut now = Instant::now();
        let mut bell = Bell::new(now);
        let pauses = [(); 10].map(|()| {
            assert_eq!(bell.press(now), Verdict::Ring);
            bell.failed(now);
            let last = std::mem::replace(&mut now, bell.armed().unwrap());
            (now - last).as_secs()
        });
        assert_eq!(pauses, [30, 60, 120, 240, 480, 960, 1920, 3840, 3840, 3840]);
    }
}
