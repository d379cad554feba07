//! [`Queue`]: decides which ask a line answers.
//!
//! A line is for the ask that was *current* when the person began to type it. If that ask has ended since,
//! the line answers nothing: a "yes" to one question must never reach another.

use std::collections::VecDeque;

/// The number by which an ask is shown. The first is 1.
pub(super) type Number = u64;

#[derive(Debug, Default, PartialEq)]
enum Draft {
    #[default]
    Empty,
    /// It was begun while this ask, or none, was current.
    For(Option<Number>),
}

/// The open asks. The one at the front is current.
#[derive(Debug)]
pub(super) struct Queue<Ask> {
    asks: VecDeque<(Number, Ask)>,
    last_number: Number,
    draft: Draft,
}

impl<Ask> Queue<Ask> {
    pub(super) fn new() -> Self {
        Self { asks: VecDeque::new(), last_number: 0, draft: Draft::Empty }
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

    pub(super) fn remove(&mut self, number: Number) -> Option<Ask> {
        let index = self.asks.iter().position(|(other, _)| *other == number)?;
        self.asks.remove(index).map(|(_, ask)| ask)
    }

    pub(super) fn has_draft(&self) -> bool {
        self.draft != Draft::Empty
    }

    pub(super) fn note_draft(&mut self, is_empty: bool) {
        if is_empty {
            self.draft = Draft::Empty;
        } else if self.draft == Draft::Empty {
            self.draft = Draft::For(self.current().map(|&(number, _)| number));
        }
    }

    /// Ends the draft, and takes out the ask that it answers.
    pub(super) fn answer(&mut self) -> Option<(Number, Ask)> {
        self.note_draft(false);
        let Draft::For(Some(number)) = std::mem::take(&mut self.draft) else { return None };
        Some((number, self.remove(number)?))
    }

    /// Drops the draft, and moves the current ask to the back.
    pub(super) fn skip(&mut self) {
        self.draft = Draft::Empty;
        if let Some(current) = self.asks.pop_front() {
            self.asks.push_back(current);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_answer_the_asks_in_order_but_for_one_that_is_skipped() {
        let mut queue = Queue::new();
        for ask in ["a", "b", "c"] {
            queue.push(ask);
        }
        assert_eq!(queue.answer(), Some((1, "a")));
        queue.skip();
        assert_eq!(queue.answer(), Some((3, "c")));
        assert_eq!(queue.answer(), Some((2, "b")));
        assert_eq!(queue.answer(), None);
    }

    #[test]
    fn a_draft_answers_no_ask_but_the_one_that_it_was_begun_for() {
        let mut queue = Queue::new();
        queue.note_draft(false);
        let first = queue.push("a");
        queue.push("b");
        assert_eq!(queue.answer(), None);

        queue.note_draft(false);
        queue.remove(first);
        queue.note_draft(false);
        assert_eq!(queue.answer(), None);

        queue.note_draft(false);
        assert_eq!(queue.answer(), Some((2, "b")));
    }

    #[test]
    fn a_draft_that_is_erased_is_begun_anew() {
        let mut queue = Queue::new();
        queue.note_draft(false);
        queue.push("a");
        queue.note_draft(true);
        queue.note_draft(false);
        assert_eq!(queue.answer(), Some((1, "a")));
    }
}
