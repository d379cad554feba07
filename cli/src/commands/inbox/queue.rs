//! [`Queue`]: decides which ask a line answers.
//!
//! A line is for the ask that was *current* when the person began to type it. If that ask has ended since,
//! the line answers nothing: a "yes" to one question must never reach another.
//!
//! The person may also have set out to answer an ask just before it was dropped. So a line that they begin
//! before they can have seen the drop answers nothing either.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How long a person needs to take in a change on the screen. It is a generous guess.
const REACTION_TIME: Duration = Duration::from_secs(1);

/// A line that takes less from its first key to its last has come from a program, which needs no such time.
const MIN_TYPING_TIME: Duration = Duration::from_millis(50);

/// The number by which an ask is shown. The first is 1.
pub(super) type Number = u64;

/// A line that is being typed.
#[derive(Debug)]
struct Draft {
    /// The ask that was current when it was begun.
    ask: Option<Number>,
    begun_at: Instant,
}

/// The latest drop of an ask that was current.
#[derive(Debug)]
enum LastDrop {
    Never,
    NotYetShown,
    ShownAt(Instant),
}

/// The open asks. The one at the front is current.
#[derive(Debug)]
pub(super) struct Queue<Ask> {
    asks: VecDeque<(Number, Ask)>,
    last_number: Number,
    draft: Option<Draft>,
    last_drop: LastDrop,
}

impl<Ask> Queue<Ask> {
    pub(super) fn new() -> Self {
        Self { asks: VecDeque::new(), last_number: 0, draft: None, last_drop: LastDrop::Never }
    }

    pub(super) fn push(&mut self, ask: Ask) -> Number {
        self.last_number += 1;
        self.asks.push_back((self.last_number, ask));
        self.last_number
    }

    pub(super) fn current(&self) -> Option<&(Number, Ask)> {
        self.asks.front()
    }

    pub(super) fn len(&self) -> usize {
        self.asks.len()
    }

    /// Takes out an ask whose asker no longer waits.
    pub(super) fn drop_ask(&mut self, number: Number) -> Option<Ask> {
        let index = self.asks.iter().position(|(other, _)| *other == number)?;
        if index == 0 {
            self.last_drop = LastDrop::NotYetShown;
        }
        self.asks.remove(index).map(|(_, ask)| ask)
    }

    /// Notes that the screen is up to date.
    pub(super) fn note_shown(&mut self, now: Instant) {
        if matches!(self.last_drop, LastDrop::NotYetShown) {
            self.last_drop = LastDrop::ShownAt(now);
        }
    }

    pub(super) fn has_draft(&self) -> bool {
        self.draft.is_some()
    }

    pub(super) fn note_draft(&mut self, now: Instant, is_empty: bool) {
        if is_empty {
            self.draft = None;
        } else if self.draft.is_none() {
            self.draft =
                Some(Draft { ask: self.current().map(|&(number, _)| number), begun_at: now });
        }
    }

    /// Ends the draft, and takes out the ask that it answers.
    pub(super) fn answer(&mut self, now: Instant) -> Option<(Number, Ask)> {
        self.note_draft(now, false);
        let draft = self.draft.take()?;
        let is_too_soon =
            matches!(self.last_drop, LastDrop::ShownAt(at) if draft.begun_at < at + REACTION_TIME);
        if is_too_soon && now - draft.begun_at >= MIN_TYPING_TIME {
            return None;
        }
        if draft.ask != Some(self.current()?.0) {
            return None;
        }
        self.asks.pop_front()
    }

    /// Drops the draft, and moves the current ask to the back.
    pub(super) fn skip(&mut self) {
        self.draft = None;
        if let Some(current) = self.asks.pop_front() {
            self.asks.push_back(current);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn queue_of_three() -> Queue<&'static str> {
        let mut queue = Queue::new();
        for ask in ["a", "b", "c"] {
            queue.push(ask);
        }
        queue
    }

    #[test]
    fn lines_answer_the_asks_in_order_but_for_one_that_is_skipped() {
        let (mut queue, now) = (queue_of_three(), Instant::now());
        assert_eq!(queue.answer(now), Some((1, "a")));
        queue.skip();
        assert_eq!(queue.answer(now), Some((3, "c")));
        assert_eq!(queue.answer(now), Some((2, "b")));
        assert_eq!(queue.answer(now), None);
    }

    #[test]
    fn a_draft_answers_no_ask_but_the_one_that_it_was_begun_for() {
        let (mut queue, now) = (Queue::new(), Instant::now());
        queue.note_draft(now, false);
        queue.push("a");
        queue.push("b");
        assert_eq!(queue.answer(now), None);

        queue.note_draft(now, false);
        queue.drop_ask(1);
        queue.note_draft(now, false);
        assert_eq!(queue.answer(now), None);
        assert_eq!(queue.answer(now), Some((2, "b")));
    }

    #[test]
    fn a_person_gets_time_to_see_a_drop_from_when_it_is_shown() {
        let (mut queue, start) = (queue_of_three(), Instant::now());
        queue.note_draft(start, false);
        queue.drop_ask(1);
        // They erase a typo, which shows the drop, and type on.
        let shown = start + 5 * SECOND;
        queue.note_draft(shown, true);
        queue.note_shown(shown);
        queue.note_draft(shown + SECOND / 2, false);
        assert_eq!(queue.answer(shown + 3 * SECOND), None);

        queue.drop_ask(3);
        queue.note_shown(shown + 4 * SECOND);
        queue.note_draft(shown + 4 * SECOND, false);
        assert_eq!(queue.answer(shown + 5 * SECOND), Some((2, "b")));
    }
}
