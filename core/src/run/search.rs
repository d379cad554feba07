//! `Search`: the state of one wait for a text to appear in a run's output.
//!
//! A search lives in the transcript, which shows it new bytes before the cap can drop them. So
//! the text is found however late the reader wakes. The text may be split between two writes, so
//! the search remembers the last bytes of each stream, up to the text's length, and searches those
//! again together with the next ones.

use alloc::string::String;
use alloc::vec::Vec;

use super::Stream;
use super::stream::{Offsets, PerStream};

/// Identifies a search in a transcript.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SearchId(pub(super) u64);

/// Where a text first appeared.
#[derive(Clone, Copy, Debug)]
pub(super) struct Match {
    pub(super) stream: Stream,
    /// The offset of the text's first byte in `stream`.
    pub(super) start: u64,
    /// The length of each stream when the text's last byte came.
    pub(super) ends: Offsets,
}

#[derive(Debug)]
pub(super) struct Search {
    text: String,
    found: Option<Match>,
    /// How many bytes went by that could not be searched.
    missed: u64,
    /// How much of each stream has been searched or missed.
    offsets: Offsets,
    /// The offset in either stream at which the search stops. Later bytes count as missed. This is
    /// the size of the head for a reader of only the head, and otherwise `u64::MAX`.
    limit: u64,
    /// The last bytes of each stream that were searched, in which the text may have begun.
    overlaps: PerStream<Vec<u8>>,
}

impl Search {
    /// A search from `offsets` up to `limit`. An empty text is found at once.
    pub(super) fn new(text: &str, offsets: Offsets, limit: u64) -> Self {
        let found = if text.is_empty() {
            Some(Match { stream: Stream::Stdout, start: offsets.stdout, ends: offsets })
        } else {
            None
        };
        Self { text: text.into(), found, missed: 0, offsets, limit, overlaps: PerStream::default() }
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn found(&self) -> Option<Match> {
        self.found
    }

    pub(super) fn is_found(&self) -> bool {
        self.found.is_some()
    }

    pub(super) fn missed(&self) -> u64 {
        self.missed
    }

    pub(super) fn offsets(&self) -> Offsets {
        self.offsets
    }

    /// Whether the search needs to see the stream's next bytes.
    pub(super) fn wants(&self, stream: Stream) -> bool {
        !self.is_found() && self.offsets[stream] < self.limit
    }

    /// Searches the stream's next bytes.
    pub(super) fn scan(&mut self, stream: Stream, bytes: &[u8]) {
        if self.is_found() {
            return;
        }
        let room = self.limit.saturating_sub(self.offsets[stream]);
        let (within_limit, past_limit) = bytes.split_at(room.min(bytes.len() as u64) as usize);

        let overlap = &self.overlaps[stream];
        let window = [overlap, within_limit].concat();
        if let Some(end_in_window) = end_of_first_match(&self.text, &window) {
            self.offsets[stream] += (end_in_window - overlap.len()) as u64;
            let start = self.offsets[stream] - self.text.len() as u64;
            self.found = Some(Match { stream, start, ends: self.offsets });
            return;
        }

        let overlap_start = window.len().saturating_sub(self.text.len());
        self.overlaps[stream] = window[overlap_start..].to_vec();
        self.offsets[stream] += within_limit.len() as u64;
        self.miss(stream, past_limit.len() as u64);
    }

    /// Passes over the stream's next `count` bytes, which cannot be searched.
    pub(super) fn miss(&mut self, stream: Stream, count: u64) {
        if count == 0 {
            return;
        }
        self.offsets[stream] += count;
        self.missed += count;
        // Bytes from the two sides of a gap must not be joined into a match.
        self.overlaps[stream].clear();
    }

    /// Whether these bytes would complete the text if they came next. The transcript asks this of
    /// clean text that has not settled, to decide whether to settle it.
    ///
    /// This is false once the search has reached its `limit`. Until then it looks at all of `bytes`,
    /// even those past the limit, where [`Self::scan`] finds nothing. If the text is among those, the
    /// transcript settles them, and `scan` counts them as missed. The reader's error then says that
    /// output was missed because of the cap, and does not claim that the text never appeared.
    pub(super) fn would_complete_text(&self, stream: Stream, bytes: &[u8]) -> bool {
        if !self.wants(stream) {
            return false;
        }
        let window = [&self.overlaps[stream], bytes].concat();
        end_of_first_match(&self.text, &window).is_some()
    }
}

/// The index in `bytes` just past the first occurrence of `text`.
fn end_of_first_match(text: &str, bytes: &[u8]) -> Option<usize> {
    let text = text.as_bytes();
    debug_assert!(!text.is_empty(), "an empty text is found before any byte is searched");
    // Checking the first byte alone avoids a `memcmp` at most positions.
    let is_match = |window: &[u8]| window[0] == text[0] && window == text;
    let start = bytes.windows(text.len()).position(is_match)?;
    Some(start + text.len())
}
