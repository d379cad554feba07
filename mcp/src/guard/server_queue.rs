//! The lines that wait for the server. One that has not been written can still be taken back, and one
//! that a server has not begun to read goes to the next.

use super::Limits;
use crate::prelude::*;
use crate::rpc::{Batch, Message, Pass};

/// A line's place in the queue. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LineNumber(u64);

#[derive(Debug)]
pub(super) struct ServerQueue {
    limits: Limits,
    /// What goes first, and only to this server: the rest of a line that was begun, and a handshake.
    ahead: VecDeque<u8>,
    queue: BTreeMap<LineNumber, Vec<u8>>,
    queued_bytes: usize,
    /// The first of the lines that have not been begun.
    unsent: LineNumber,
    next: LineNumber,
    /// The latest lines that were begun, each with how much had been written before it.
    recent: VecDeque<(u64, LineNumber, Vec<u8>)>,
    written: u64,
}

impl ServerQueue {
    pub(super) fn new(limits: Limits) -> Self {
        let (ahead, queue, queued_bytes, unsent, next, recent, written) = Default::default();
        Self { limits, ahead, queue, queued_bytes, unsent, next, recent, written }
    }

    pub(super) fn next_number(&self) -> LineNumber {
        self.next
    }

    pub(super) fn is_sent(&self, line: LineNumber) -> bool {
        line < self.unsent
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ahead.is_empty() && self.queue.is_empty()
    }

    /// Well before the limit on open requests, so that a client that writes fast is held up and not
    /// refused.
    pub(super) fn is_full(&self) -> bool {
        self.queued_bytes + self.ahead.len() > self.limits.max_line
            || self.queue.len() > self.limits.max_open / 4
    }

    pub(super) fn push(&mut self, line: Vec<u8>) {
        self.queued_bytes += line.len();
        self.queue.insert(self.next, line);
        self.next.0 += 1;
    }

    pub(super) fn push_message(&mut self, message: String) {
        self.push((message + "\n").into());
    }

    pub(super) fn push_ahead(&mut self, message: &str) {
        self.ahead.extend([message.as_bytes(), b"\n"].concat());
    }

    /// The next bytes that go ahead of the queue.
    pub(super) fn ahead(&self) -> Option<&[u8]> {
        Some(self.ahead.as_slices().0).filter(|bytes| !bytes.is_empty())
    }

    pub(super) fn front(&self) -> Option<&[u8]> {
        self.ahead().or_else(|| self.queue.values().next().map(Vec::as_slice))
    }

    /// Drops some of the [front](Self::front).
    pub(super) fn advance(&mut self, count: usize) {
        if self.ahead.is_empty()
            && count > 0
            && let Some((number, line)) = self.queue.pop_first()
        {
            self.queued_bytes -= line.len();
            (self.ahead, self.unsent) = (line[count..].to_vec().into(), LineNumber(number.0 + 1));
            self.recent.push_back((self.written, number, line));
        } else {
            self.ahead.drain(..count);
        }
        self.written += count as u64;
        // Any that is further back has left the pipe.
        let oldest = self.written.saturating_sub(self.limits.pipe_size());
        self.recent.drain(..self.recent.iter().take_while(|(start, ..)| *start < oldest).count());
    }

    /// Leaves only the messages of a line that are `wanted`, and tells whether it was still queued.
    pub(super) fn retain(
        &mut self,
        number: LineNumber,
        wanted: impl Fn(&Message<'_>) -> bool,
    ) -> bool {
        let Some(line) = self.queue.remove(&number) else { return false };
        self.queued_bytes -= line.len();
        let decide = |it: &Message<'_>| if wanted(it) { Pass::AsWritten } else { Pass::Dropped };
        let pass = Batch::parse(&String::from_utf8_lossy(&line)).map(|batch| batch.filter(decide));
        if let Some(line) = pass.unwrap_or(Pass::AsWritten).apply(line) {
            self.queued_bytes += line.len();
            self.queue.insert(number, line);
        }
        true
    }

    /// Queues again the lines that lie wholly in the last `unread` bytes of a server's pipe.
    pub(super) fn server_ended(&mut self, unread: u64) {
        let read = self.written.saturating_sub(unread);
        for (_, number, line) in self.recent.drain(..).filter(|(start, ..)| *start >= read) {
            self.queued_bytes += line.len();
            self.queue.insert(number, line);
            self.unsent = self.unsent.min(number);
        }
        self.ahead = VecDeque::new();
    }

    /// Leaves only the messages that are `wanted`.
    pub(super) fn retain_all(&mut self, wanted: impl Fn(&Message<'_>) -> bool) {
        for number in Vec::from_iter(self.queue.keys().copied()) {
            self.retain(number, &wanted);
        }
    }
}
