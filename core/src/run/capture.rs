//! `Capture`, the bounded buffer for one output stream.
//!
//! The cap is divided between a *head* and a *tail*. The stream's first bytes fill the head, and
//! stay there. All later bytes pass through the tail, which keeps only the latest of them. Once the
//! tail has dropped a byte, the stream is *truncated*, and a *gap* lies between the two:
//!
//! ```text
//! offset 0      head.len()              tail_start()       total
//!        | head |       gap (dropped)       |     tail     |
//! ```
//!
//! The buffers are cut at exact byte counts. A character that is split by either edge of the gap
//! is left out only when the bytes are read, so the result does not depend on how they were pushed.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use super::{Output, utf8};

/// Which part of a stream is kept when it passes its cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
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
    /// This many bytes were dropped before the reader came for them.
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
///
/// # Invariants
///
/// - The head and the tail each stay within their share of the cap.
/// - No byte gets past the head until the head is full.
/// - The total counts at least the bytes that are kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Capture {
    /// The stream's first bytes.
    head: Vec<u8>,
    head_cap: usize,
    /// The latest of the bytes after the head.
    tail: VecDeque<u8>,
    tail_cap: usize,
    /// The length of the stream so far, including the bytes that were dropped.
    total: u64,
    /// Whether the stream has ended.
    is_closed: bool,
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
        Self {
            head: Vec::new(),
            head_cap: cap - tail_cap,
            tail: VecDeque::new(),
            tail_cap,
            total: 0,
            is_closed: false,
        }
    }

    /// Takes the stream's next bytes.
    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;

        let head_room = self.head_cap - self.head.len();
        let (for_head, rest) = bytes.split_at(bytes.len().min(head_room));
        self.head.extend_from_slice(for_head);

        let for_tail = &rest[rest.len().saturating_sub(self.tail_cap)..];
        let overflow = (self.tail.len() + for_tail.len()).saturating_sub(self.tail_cap);
        self.tail.drain(..overflow);
        self.tail.extend(for_tail);
    }

    /// How many of the next `ready` bytes would be dropped as soon as all were pushed. The driver
    /// need not read those: it can discard them, and call [`Self::skip`].
    pub fn skippable(&self, ready: usize) -> usize {
        if self.head.len() < self.head_cap {
            return 0;
        }
        ready.saturating_sub(self.tail_cap)
    }

    /// Counts bytes that were discarded unread, no more than [`Self::skippable`] allowed.
    pub fn skip(&mut self, count: usize) {
        if count == 0 {
            return;
        }
        debug_assert_eq!(self.head.len(), self.head_cap, "bytes of the head were skipped");
        self.total += count as u64;
        // The tail must be the very end of the stream, and its bytes came before the skipped ones.
        // `skippable` leaves a tail's worth of bytes unread, which will fill it again.
        self.tail.clear();
    }

    /// Notes that the stream has ended, so a reader need not wait for the rest of a character.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Whether the stream has passed the cap.
    pub fn is_truncated(&self) -> bool {
        self.tail_start() > self.head.len() as u64
    }

    /// A copy of what is kept so far.
    pub fn output(&self) -> Output {
        if !self.is_truncated() {
            return Output::complete(self.copy(0..self.total));
        }
        let tail_start = self.tail_start() + utf8::leading_fragment_len(&self.tail) as u64;
        let tail = self.tail_within(&(tail_start..self.total));
        Output::truncated(utf8::trim_end(&self.head), tail, self.total)
    }

    /// What follows the first `offset` bytes of the stream, if anything does yet. The reader adds
    /// the piece's length to its offset.
    pub fn read(&self, offset: u64) -> Option<Piece> {
        self.read_range(offset..u64::MAX)
    }

    /// As [`Self::read`], but gives only bytes that will start [`Self::output`] whatever follows.
    pub fn read_head(&self, offset: u64) -> Option<Piece> {
        if offset >= self.head_end() {
            return None;
        }
        self.read_range(offset..self.head_end())
    }

    /// As [`Self::read`] from the start of `range`, but gives no bytes past its end. A gap is
    /// reported in full, even if the range ends within it.
    pub(super) fn read_range(&self, mut range: Range<u64>) -> Option<Piece> {
        if self.is_truncated() && range.start < self.tail_start() {
            if range.start >= self.head_end() {
                return self.rest_of_gap(range.start);
            }
            range.end = range.end.min(self.head_end());
        }

        let mut bytes = self.copy(range.clone());
        let end = range.start + bytes.len() as u64;
        // An unfinished last character is left for a later read, which may have the rest of it. In
        // two cases the bytes are given as they are, or the reader could never get past them:
        // - At the end of a closed stream, no rest will come.
        // - `head_end` is already before any unfinished character. What still looks like one there is
        //   invalid UTF-8.
        let is_final_cut = end == self.head_end() || (self.is_closed && end == self.total);
        if !is_final_cut {
            bytes.truncate(utf8::trim_end(&bytes).len());
        }

        if bytes.is_empty() { None } else { Some(Piece::Bytes(bytes)) }
    }

    /// The stream's last bytes: at most `count`, and none from before the gap. Unlike
    /// [`Self::read`], this may split a character.
    pub(super) fn last_bytes(&self, count: u64) -> Vec<u8> {
        let mut start = self.total.saturating_sub(count);
        if self.is_truncated() {
            start = start.max(self.tail_start());
        }
        self.copy(start..self.total)
    }

    pub(super) fn head_cap(&self) -> u64 {
        self.head_cap as u64
    }

    pub(super) fn total(&self) -> u64 {
        self.total
    }

    /// The offset at which the head ends, not counting an unfinished last character.
    pub(super) fn head_end(&self) -> u64 {
        utf8::trim_end(&self.head).len() as u64
    }

    /// Internal: for tests. Panics unless the type's invariants hold.
    #[doc(hidden)]
    pub fn assert_invariants(&self) {
        assert!(self.head.len() <= self.head_cap, "the head has passed its cap");
        assert!(self.tail.len() <= self.tail_cap, "the tail has passed its cap");
        let is_all_in_head = self.total == self.head.len() as u64;
        assert!(is_all_in_head || self.head.len() == self.head_cap, "the head was passed over");
        assert!((self.head.len() + self.tail.len()) as u64 <= self.total, "bytes were not counted");
    }

    /// The offset of the tail's first byte.
    fn tail_start(&self) -> u64 {
        self.total - self.tail.len() as u64
    }

    /// Counts the bytes from `offset` to the tail's first whole character. Returns `None` while
    /// that character has yet to come, because the count could still grow.
    fn rest_of_gap(&self, offset: u64) -> Option<Piece> {
        let fragment_len = utf8::leading_fragment_len(&self.tail);
        let has_whole_char = fragment_len < self.tail.len();
        // With no tail, as under `Keep::Head`, no character will ever come. The gap so far is then
        // reported at once, and again each time that it has grown.
        let may_get_whole_char = !self.is_closed && self.tail_cap > 0;
        if !has_whole_char && may_get_whole_char {
            return None;
        }
        let gap_end = self.tail_start() + fragment_len as u64;
        Some(Piece::Missed(gap_end - offset))
    }

    /// Copies the kept bytes within a range of offsets, which must not span the gap.
    fn copy(&self, range: Range<u64>) -> Vec<u8> {
        let head = slice_within(&self.head, 0, &range);
        let [older, newer] = self.tail_within(&range);
        [head, older, newer].concat()
    }

    /// The tail's bytes within a range of offsets, as the two halves of its ring buffer.
    fn tail_within(&self, range: &Range<u64>) -> [&[u8]; 2] {
        let (older, newer) = self.tail.as_slices();
        let older_start = self.tail_start();
        let newer_start = older_start + older.len() as u64;
        [slice_within(older, older_start, range), slice_within(newer, newer_start, range)]
    }
}

/// The part of `bytes` that lies within `range`, given that they begin at the offset `start`.
fn slice_within<'a>(bytes: &'a [u8], start: u64, range: &Range<u64>) -> &'a [u8] {
    let index_of = |offset: u64| offset.saturating_sub(start).min(bytes.len() as u64) as usize;
    let from = index_of(range.start);
    let to = index_of(range.end).max(from);
    &bytes[from..to]
}
