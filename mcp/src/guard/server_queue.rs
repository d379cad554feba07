//! The lines that wait to be written to the server.
//!
//! A line counts as *sent* once its first byte is written. Until then, a request that times out or is
//! cancelled can still be removed from it.
//!
//! The queue outlives each server. A line that was sent may still be in the pipe when the server ends,
//! so the latest sent lines are retained. The driver reports how many bytes were left in the pipe, and
//! each retained line that lies wholly within those is queued again for the next server. A line of
//! which the server has read even one byte is not.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;

use super::config::Limits;
use crate::rpc::{Batch, Forward, Message};

/// Numbers the lines in the order in which they were first queued. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LineNumber(u64);

#[derive(Debug)]
struct SentLine {
    number: LineNumber,
    /// How many bytes had been written before the line's first.
    offset: u64,
    bytes: Vec<u8>,
}

/// # Invariants
/// - `unsent_bytes` is the total length of the lines in `unsent`.
/// - Each line in `unsent` has a number from `first_unsent` on, and below `next_number`.
/// - `recently_sent` is in order, and each of its lines has a number below `first_unsent`.
#[derive(Debug)]
pub(super) struct ServerQueue {
    /// Bytes that are written before any unsent line, and only to the running server: the rest of a
    /// partly written line, the messages of a replayed handshake, and responses during that replay.
    priority: VecDeque<u8>,
    unsent: BTreeMap<LineNumber, Vec<u8>>,
    unsent_bytes: usize,
    /// Each line with a lower number was sent, or was removed.
    first_unsent: LineNumber,
    next_number: LineNumber,
    /// The sent lines that may still be wholly in the pipe.
    recently_sent: VecDeque<SentLine>,
    /// The bytes written so far, to all servers together.
    total_written: u64,

    /// With more bytes or more lines than these, the queue is [full](Self::is_full).
    max_bytes: usize,
    max_lines: usize,
    /// A sent line is retained until this many bytes have been written from its start on. Outside
    /// tests it is 256 KiB, four times what a pipe usually holds. If a pipe holds even more, an older
    /// line counts as read, so that its request fails when the server ends.
    retained_bytes: u64,
}

impl ServerQueue {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            priority: VecDeque::new(),
            unsent: BTreeMap::new(),
            unsent_bytes: 0,
            first_unsent: LineNumber(0),
            next_number: LineNumber(0),
            recently_sent: VecDeque::new(),
            total_written: 0,
            max_bytes: limits.max_line,
            // A quarter, so that with one request in each line the queue fills well before the limit
            // on open requests. A client that writes fast is then slowed down, and not refused.
            max_lines: limits.max_open / 4,
            retained_bytes: limits.max_line as u64 / 256,
        }
    }

    /// The number that the next line to be [pushed](Self::push) will get.
    pub(super) fn next_number(&self) -> LineNumber {
        self.next_number
    }

    /// Whether the line's first byte has been written to a server's pipe.
    /// [`requeue_unread`](Self::requeue_unread) makes this false again for a line that the server had
    /// not begun to read. For a line that was removed from the queue, the result means nothing.
    pub(super) fn is_sent(&self, line: LineNumber) -> bool {
        line < self.first_unsent
    }

    pub(super) fn is_queued(&self, line: LineNumber) -> bool {
        self.unsent.contains_key(&line)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.priority.is_empty() && self.unsent.is_empty()
    }

    /// Whether the client should not be read until the server has read more.
    pub(super) fn is_full(&self) -> bool {
        self.unsent_bytes + self.priority.len() > self.max_bytes
            || self.unsent.len() > self.max_lines
    }

    /// Queues a line, which must end with a line feed.
    pub(super) fn push(&mut self, line: Vec<u8>) {
        self.insert_unsent(self.next_number, line);
        self.next_number.0 += 1;
    }

    /// Queues a message on a line of its own.
    pub(super) fn push_message(&mut self, message: String) {
        self.push((message + "\n").into_bytes());
    }

    /// Queues a message ahead of all unsent lines, for the running server only.
    pub(super) fn push_priority(&mut self, message: &str) {
        self.priority.extend(message.as_bytes());
        self.priority.push_back(b'\n');
    }

    fn insert_unsent(&mut self, number: LineNumber, line: Vec<u8>) {
        self.unsent_bytes += line.len();
        self.unsent.insert(number, line);
    }

    /// The next bytes to write.
    pub(super) fn peek(&self) -> Option<&[u8]> {
        if !self.priority.is_empty() {
            return self.peek_priority();
        }
        let (_, first_line) = self.unsent.first_key_value()?;
        Some(first_line)
    }

    /// The next bytes to write while the unsent lines have to wait.
    pub(super) fn peek_priority(&self) -> Option<&[u8]> {
        let (front, _) = self.priority.as_slices();
        if front.is_empty() { None } else { Some(front) }
    }

    /// Records that the first `count` bytes of [`peek`](Self::peek) have been written. That also
    /// covers [`peek_priority`](Self::peek_priority), whose bytes `peek` returns first.
    pub(super) fn advance(&mut self, count: usize) {
        if count == 0 {
            return;
        }
        if !self.priority.is_empty() {
            self.priority.drain(..count);
        } else if let Some((number, bytes)) = self.unsent.pop_first() {
            self.unsent_bytes -= bytes.len();
            self.first_unsent = LineNumber(number.0 + 1);
            // The rest of the line is of use only to the server that has got its start.
            self.priority = bytes[count..].to_vec().into();
            self.recently_sent.push_back(SentLine { number, offset: self.total_written, bytes });
        }
        self.total_written += count as u64;

        let retained_from = self.total_written.saturating_sub(self.retained_bytes);
        while self.recently_sent.front().is_some_and(|line| line.offset < retained_from) {
            self.recently_sent.pop_front();
        }
    }

    /// Keeps only those messages of an unsent line for which `keep` is true. A line that is left with
    /// none is removed. A line that is no JSON holds no open request, and stays for the server to
    /// reject.
    pub(super) fn retain_in_line(
        &mut self,
        number: LineNumber,
        keep: impl Fn(&Message<'_>) -> bool,
    ) {
        let Some(line) = self.unsent.remove(&number) else { return };
        self.unsent_bytes -= line.len();

        let decide = |message: &Message<'_>| {
            if keep(message) { Forward::Unchanged } else { Forward::Dropped }
        };
        let forward = match Batch::parse(&String::from_utf8_lossy(&line)) {
            Some(batch) => batch.combine(batch.messages.iter().map(decide).collect()),
            None => Forward::Unchanged,
        };
        if let Some(line) = forward.apply(line) {
            self.insert_unsent(number, line);
        }
    }

    /// Applies [`retain_in_line`](Self::retain_in_line) to every unsent line.
    pub(super) fn retain(&mut self, keep: impl Fn(&Message<'_>) -> bool) {
        let numbers: Vec<LineNumber> = self.unsent.keys().copied().collect();
        for number in numbers {
            self.retain_in_line(number, &keep);
        }
    }

    /// Handles the end of a server that left `unread_bytes` in its pipe: queues again each line that
    /// it had not begun to read, and discards what was meant for that server only.
    ///
    /// Until the next write, [`is_sent`](Self::is_sent) then tells whether a server may have read any
    /// of a line. `machine/restart.rs` relies on that to decide which requests fail.
    pub(super) fn requeue_unread(&mut self, unread_bytes: u64) {
        let total_read = self.total_written.saturating_sub(unread_bytes);
        while let Some(line) = self.recently_sent.pop_front() {
            if line.offset >= total_read {
                self.first_unsent = self.first_unsent.min(line.number);
                self.insert_unsent(line.number, line.bytes);
            }
        }
        self.priority = VecDeque::new();
    }

    pub(super) fn assert_invariants(&self) {
        assert_eq!(self.unsent_bytes, self.unsent.values().map(Vec::len).sum::<usize>());
        let unsent_numbers = self.first_unsent..self.next_number;
        assert!(self.unsent.keys().all(|number| unsent_numbers.contains(number)));
        assert!(self.recently_sent.iter().is_sorted_by_key(|line| line.number));
        assert!(self.recently_sent.iter().all(|line| self.is_sent(line.number)));
    }
}
