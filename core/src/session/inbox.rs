//! A session's unread messages, and the attempts to handle each.

use alloc::collections::VecDeque;
use alloc::sync::Arc;

use super::Body;
use crate::MAX_ATTEMPTS;

/// The most unread messages that a session holds.
pub const MAX_UNREAD: usize = 65_536;
/// The most bytes of them.
pub const MAX_UNREAD_BYTES: usize = 64 << 20;

/// A message, with its place in the order of an inbox.
#[derive(Clone, Debug)]
pub struct Unread {
    pub place: u64,
    /// How often it has been taken before, and not acknowledged.
    pub attempts: u32,
    pub message: Arc<Body>,
}

/// How a message leaves the inbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taking {
    ForGood,
    /// Until a [`LoanEnd`].
    OnLoan,
}

/// What a user has done with a message that was on loan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoanEnd {
    Handled,
    /// Nothing, so this was no attempt.
    PutBack,
    /// It has tried in vain.
    Failed,
    /// It has tried in vain, and another attempt would be no use.
    Rejected,
}

impl LoanEnd {
    /// For the sender, if this has led to [`Progress::Rejected`].
    pub fn reason_to_give_up(self) -> &'static str {
        match self {
            Self::Rejected => "its receiver has set it aside",
            _ => "it was taken too often and never acknowledged",
        }
    }
}

/// How far a session has got with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has begun this many times to handle it.
    Attempts(u32),
    Handled,
    /// It has given up.
    Rejected,
}

impl Unread {
    /// How far it has got once it is taken. A loan counts as an attempt from its start, since the
    /// process may die of it.
    pub fn progress(&self, how: Taking) -> Progress {
        match how {
            Taking::ForGood => Progress::Handled,
            Taking::OnLoan => Progress::Attempts(self.attempts + 1),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Inbox {
    messages: VecDeque<Unread>,
    bytes: usize,
    /// How many messages have come.
    arrivals: u64,
}

impl Inbox {
    #[inline]
    pub(super) fn push(&mut self, message: Arc<Body>, attempts: u32) {
        self.bytes += weight(&message);
        self.arrivals += 1;
        self.messages.push_back(Unread { place: self.arrivals, attempts, message });
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Unread> {
        let unread = self.messages.pop_front()?;
        self.bytes -= weight(&unread.message);
        Some(unread)
    }

    pub(super) fn take(&mut self, mut wanted: impl FnMut(&Body) -> bool) -> Option<Unread> {
        let index = self.messages.iter().position(|unread| wanted(&unread.message))?;
        let unread = self.messages.remove(index)?;
        self.bytes -= weight(&unread.message);
        Some(unread)
    }

    /// A message that is to come again goes back to its place.
    pub(super) fn end_loan(&mut self, unread: Unread, end: LoanEnd) -> Progress {
        let attempts = match end {
            LoanEnd::Handled => return Progress::Handled,
            LoanEnd::Rejected => return Progress::Rejected,
            LoanEnd::Failed if unread.attempts + 1 >= MAX_ATTEMPTS => return Progress::Rejected,
            LoanEnd::Failed => unread.attempts + 1,
            LoanEnd::PutBack => unread.attempts,
        };
        self.bytes += weight(&unread.message);
        let index = self.messages.partition_point(|other| other.place < unread.place);
        self.messages.insert(index, Unread { attempts, ..unread });
        Progress::Attempts(attempts)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Unread> {
        self.messages.iter()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.messages.len() >= MAX_UNREAD || self.bytes >= MAX_UNREAD_BYTES
    }
}

#[inline]
fn weight(message: &Body) -> usize {
    message.text.len() + message.attachments.iter().map(|it| it.content().len()).sum::<usize>()
}
