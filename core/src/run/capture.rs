//! `Capture`, the bounded buffer for one output stream.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::{Output, utf8};

/// Which part of a stream is kept when it passes its cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Keep {
    /// The start and the end, half of the cap each.
    #[default]
    Ends,
    /// The start.
    Head,
    /// The end.
    Tail,
}

/// What comes next for a reader that follows a [`Capture`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Piece {
    /// These bytes, which split no character.
    Bytes(Vec<u8>),
    /// So many bytes that are no longer kept.
    Missed(u64),
}

/// Keeps at most a cap's worth of a stream, and counts all of it.
///
/// ```
/// use unwedge_core::run::{Capture, Keep};
///
/// let mut capture = Capture::new(4, Keep::Ends);
/// capture.push(b"abcdefgh");
/// assert_eq!(capture.output().text(), "ab\n[truncated: 4 of 8 bytes omitted]\ngh");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Capture {
    head: Vec<u8>,
    head_cap: usize,
    /// The latest of the bytes after the head.
    tail: VecDeque<u8>,
    tail_cap: usize,
    total: u64,
    closed: bool,
}

impl Capture {
    /// The cap unless another is chosen: 1 MiB.
    pub const DEFAULT_CAP: usize = 1 << 20;

    /// An empty capture. It allocates only as bytes come.
    pub fn new(cap: usize, keep: Keep) -> Self {
        let tail_cap = match keep {
            Keep::Ends => cap / 2,
            Keep::Head => 0,
            Keep::Tail => cap,
        };
        let (head, tail) = (Vec::new(), VecDeque::new());
        Self { head, head_cap: cap - tail_cap, tail, tail_cap, total: 0, closed: false }
    }

    /// Takes the stream's next bytes.
    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_cap - self.head.len()));
        self.head.extend_from_slice(head);
        let tail = &rest[rest.len().saturating_sub(self.tail_cap)..];
        self.tail.drain(..(self.tail.len() + tail.len()).saturating_sub(self.tail_cap));
        self.tail.extend(tail);
    }

    /// How many of the next `ready` bytes would be dropped as soon as all were pushed. The driver
    /// need not read those: it can discard them, and call [`Self::skip`].
    pub fn skippable(&self, ready: usize) -> usize {
        if self.head.len() < self.head_cap { 0 } else { ready.saturating_sub(self.tail_cap) }
    }

    /// Counts bytes that were discarded unread, no more than [`Self::skippable`] allowed.
    pub fn skip(&mut self, count: usize) {
        if count > 0 {
            self.total += count as u64;
            self.tail.clear();
        }
    }

    /// Notes that nothing follows, so a reader need not wait for the rest of a character.
    pub fn close(&mut self) {
        self.closed = true;
    }

    /// Whether the stream has passed the cap.
    pub fn is_truncated(&self) -> bool {
        self.tail_start() > self.head.len() as u64
    }

    /// A copy of what is kept so far.
    pub fn output(&self) -> Output {
        let (head, stub) = match self.is_truncated() {
            true => (utf8::trim_end(&self.head), utf8::stub_len(&self.tail)),
            false => (&self.head[..], 0),
        };
        Output::new(self.join(head, stub, usize::MAX), head.len(), self.total)
    }

    /// What follows the first `offset` bytes of the stream, if anything does yet. The reader adds
    /// the piece's length to its offset.
    pub fn read(&self, offset: u64) -> Option<Piece> {
        self.read_before(offset, u64::MAX)
    }

    /// As [`Self::read`], but only bytes that will start [`Self::output`] whatever follows.
    pub fn read_head(&self, offset: u64) -> Option<Piece> {
        self.read_before(offset, self.head_len()).filter(|_| offset < self.head_len())
    }

    /// As [`Self::read`], but with no bytes from `end` on.
    pub(super) fn read_before(&self, offset: u64, end: u64) -> Option<Piece> {
        let join = |head, skip, end: u64| {
            self.join(head, skip, end.saturating_sub(offset).try_into().unwrap_or(usize::MAX))
        };
        let mut bytes = match offset.checked_sub(self.tail_start()) {
            Some(skip) => join(&[], usize::try_from(skip).ok()?, end),
            None if !self.is_truncated() => join(&self.head[offset as usize..], 0, end),
            None if offset >= self.head_len() => return self.gap(offset),
            None => join(&self.head[offset as usize..], 0, end.min(self.head_len())),
        };
        let stop = offset + bytes.len() as u64;
        if stop != self.head_len() && !(self.closed && stop == self.total) {
            bytes.truncate(utf8::trim_end(&bytes).len());
        }
        (!bytes.is_empty()).then_some(Piece::Bytes(bytes))
    }

    /// The stream's last bytes: at most `count`, and none from before the cut. Unlike [`Self::read`],
    /// it may split a character.
    pub(super) fn last(&self, count: u64) -> Vec<u8> {
        let head = if self.is_truncated() { &[] } else { &self.head[..] };
        let kept = (head.len() + self.tail.len()) as u64;
        let older = kept.saturating_sub(count) as usize;
        head.iter().chain(&self.tail).skip(older).copied().collect()
    }

    pub(super) fn head_cap(&self) -> u64 {
        self.head_cap as u64
    }

    pub(super) fn total(&self) -> u64 {
        self.total
    }

    /// The length of the head, without a character that it has only the start of.
    pub(super) fn head_len(&self) -> u64 {
        utf8::trim_end(&self.head).len() as u64
    }

    /// The bytes from `offset` to the tail's first whole character, once it is known where that is.
    fn gap(&self, offset: u64) -> Option<Piece> {
        let stub = utf8::stub_len(&self.tail);
        let known = self.closed || self.tail_cap == 0 || stub < self.tail.len();
        known.then(|| Piece::Missed(self.tail_start() + stub as u64 - offset))
    }

    fn tail_start(&self) -> u64 {
        self.total - self.tail.len() as u64
    }

    /// `head`, then the tail without its first `skip` bytes: in all, no more than `most`.
    fn join(&self, head: &[u8], skip: usize, mut most: usize) -> Vec<u8> {
        let (older, newer) = self.tail.as_slices();
        let newer = newer.get(skip.saturating_sub(older.len())..).unwrap_or_default();
        let parts = [head, older.get(skip..).unwrap_or_default(), newer].map(|part| {
            let len = part.len().min(most);
            most -= len;
            &part[..len]
        });
        parts.concat()
    }
}
