//! `Search`: the state of one wait for a text.
//!
//! A search lives in the transcript, which shows it each byte before the cap applies. So it does not
//! matter how late its reader wakes. It holds no more than its text, and as much again for each
//! stream.

use alloc::string::String;
use alloc::vec::Vec;

use super::transcript::{Offsets, Stream};

/// Names a search in a transcript.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SearchId(pub(super) u64);

/// Where a text first appeared.
#[derive(Clone, Copy, Debug)]
pub(super) struct Match {
    pub(super) stream: Stream,
    /// Where both streams stood when its last byte came.
    pub(super) ends: Offsets,
}

#[derive(Debug)]
pub(super) struct Search {
    pub(super) text: String,
    pub(super) found: Option<Match>,
    /// How many bytes went by that it could not search.
    pub(super) missed: u64,
    /// How far it has come in each stream.
    offsets: Offsets,
    /// The offset in each stream at which its reader stops.
    limit: u64,
    /// For each stream, the last bytes that were searched, in which the text may have begun.
    overlaps: [Vec<u8>; 2],
}

impl Search {
    pub(super) fn new(text: &str, offsets: Offsets, limit: u64) -> Self {
        let mut found = None;
        if text.is_empty() {
            found = Some(Match { stream: Stream::Stdout, ends: offsets });
        }
        Self { text: text.into(), found, missed: 0, offsets, limit, overlaps: Default::default() }
    }

    pub(super) fn offset(&self, stream: Stream) -> u64 {
        self.offsets[stream as usize]
    }

    /// Whether it needs to see the stream's next bytes.
    pub(super) fn wants(&self, stream: Stream) -> bool {
        self.found.is_none() && self.offset(stream) < self.limit
    }

    /// Searches the stream's next bytes.
    pub(super) fn scan(&mut self, stream: Stream, bytes: &[u8]) {
        if self.found.is_some() {
            return;
        }
        let room = self.limit.saturating_sub(self.offset(stream));
        let (wanted, beyond) = bytes.split_at(room.min(bytes.len() as u64) as usize);
        let overlap = &mut self.overlaps[stream as usize];
        let window = [overlap, wanted].concat();
        if let Some(end) = end_of(&self.text, &window) {
            self.offsets[stream as usize] += (end - overlap.len()) as u64;
            self.found = Some(Match { stream, ends: self.offsets });
            return;
        }
        *overlap = window[window.len().saturating_sub(self.text.len())..].to_vec();
        self.offsets[stream as usize] += wanted.len() as u64;
        self.miss(stream, beyond.len() as u64);
    }

    /// Passes over bytes that it cannot see.
    pub(super) fn miss(&mut self, stream: Stream, count: u64) {
        if count > 0 {
            self.offsets[stream as usize] += count;
            self.missed += count;
            // What lies on the two sides of a gap must not make up the text.
            self.overlaps[stream as usize].clear();
        }
    }

    /// Whether it would find its text if these bytes came next.
    pub(super) fn would_find(&self, stream: Stream, bytes: &[u8]) -> bool {
        if !self.wants(stream) {
            return false;
        }
        let window = [&self.overlaps[stream as usize], bytes].concat();
        end_of(&self.text, &window).is_some()
    }
}

/// Where the first occurrence of a text ends.
fn end_of(text: &str, bytes: &[u8]) -> Option<usize> {
    let text = text.as_bytes();
    debug_assert!(!text.is_empty(), "an empty text is found before any byte is searched");
    // Comparing the first byte alone spares a call at most places.
    let start = bytes.windows(text.len()).position(|place| place[0] == text[0] && place == text)?;
    Some(start + text.len())
}
