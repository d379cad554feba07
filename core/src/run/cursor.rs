//! `Cursor`: a reader's place in a transcript, and the ways to read on from it.

use alloc::format;
use alloc::string::String;
use core::fmt;

use super::screen::Screen;
use super::search::{Match, Search, SearchId};
use super::transcript::{Offsets, STREAMS, Stream, Transcript};
use super::{Piece, utf8};

/// Any character fits in this.
const SMALLEST_READ: usize = utf8::STUB + 1;
const UNBOUNDED: Offsets = [u64::MAX; 2];

/// A part of a run's output as text, with both streams in the order in which they were read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excerpt {
    text: String,
    missed: u64,
}

impl Excerpt {
    /// The text, with a line at each place where some was missed, and U+FFFD for each NUL and for what
    /// is not UTF-8.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// How many bytes fell to the cap before they were read.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    fn push(&mut self, piece: &Piece) {
        match piece {
            Piece::Bytes(bytes) => self.text += &utf8::safe_text(bytes),
            Piece::Missed(count) => {
                let start =
                    if self.text.is_empty() || self.text.ends_with('\n') { "" } else { "\n" };
                self.text += &format!("{start}[truncated: {count} bytes omitted]\n");
                self.missed += count;
            }
        }
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A reader's place in a transcript.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    offsets: Offsets,
    head_only: bool,
}

impl Cursor {
    /// One that stops at the end of each stream's head.
    pub fn head_only(self) -> Self {
        Self { head_only: true, ..self }
    }

    /// The next piece, if there is one yet. Of clean text, it gives only finished lines.
    pub fn next(&mut self, transcript: &mut Transcript) -> Option<(Stream, Piece)> {
        transcript.settle(Screen::settle_lines);
        self.take(transcript, UNBOUNDED, usize::MAX)
    }

    /// Whether a read of so many bytes would be full.
    pub fn has(&self, transcript: &mut Transcript, count: usize) -> bool {
        transcript.settle(Screen::settle_lines);
        let ends = self.ends(transcript);
        ends.iter().sum::<u64>().saturating_sub(self.offsets.iter().sum())
            >= count.max(SMALLEST_READ) as u64
    }

    /// Reads what is unread, up to so many bytes.
    pub fn read(&mut self, transcript: &mut Transcript, most: usize) -> Excerpt {
        if !self.has(transcript, most) {
            transcript.settle(Screen::settle_all);
        }
        let (mut excerpt, mut room) = (Excerpt::default(), most.max(SMALLEST_READ));
        while let Some((_, piece)) = self.take(transcript, UNBOUNDED, room) {
            if let Piece::Bytes(bytes) = &piece {
                room -= bytes.len();
            }
            excerpt.push(&piece);
        }
        excerpt
    }

    /// Begins to search for a text from here: in what is kept, and then in each byte that comes,
    /// until [`Transcript::end_search`]. The cursor must not move meanwhile.
    pub fn search(self, transcript: &mut Transcript, text: &str) -> SearchId {
        let limit = if self.head_only { transcript.head_cap() } else { u64::MAX };
        let mut search = Search::new(text, self.offsets, limit);
        let mut ahead = Self { head_only: false, ..self };
        while search.found.is_none()
            && let Some((stream, piece)) = ahead.next(transcript)
        {
            match piece {
                Piece::Bytes(bytes) => search.scan(stream, &bytes),
                Piece::Missed(count) => search.miss(stream, count),
            }
        }
        // A cursor stops before an unfinished character, which may be part of the text.
        for stream in STREAMS {
            if search.found.is_none() {
                let behind = transcript.totals()[stream as usize] - search.offset(stream);
                let rest = transcript.last(stream, behind);
                search.miss(stream, behind - rest.len() as u64);
                search.scan(stream, &rest);
            }
        }
        transcript.add_search(search)
    }

    /// Reads up to the end of a search's text, if that has come. The excerpt ends with the text even
    /// if that has fallen to the cap.
    pub fn read_until(&mut self, transcript: &Transcript, search: SearchId) -> Option<Excerpt> {
        let search = transcript.search(search);
        let Match { stream, ends } = search.found?;
        let text = search.text.as_bytes();
        let at = stream as usize;
        let start = ends[at] - text.len() as u64;
        debug_assert!(self.offsets[at] <= start, "the cursor has moved during its search");

        let mut excerpt = Excerpt::default();
        let mut to = ends;
        while self.offsets[at] < ends[at] {
            let mut ahead = *self;
            let Some((_, piece)) = ahead.take(transcript, to, usize::MAX) else { break };
            let gap_hides_text = matches!(piece, Piece::Missed(_)) && ahead.offsets[at] > start;
            if gap_hides_text && ahead.offsets[at] != self.offsets[at] {
                // Only the other stream has more to give before the text.
                to[at] = self.offsets[at];
            } else {
                excerpt.push(&piece);
                *self = ahead;
            }
        }

        // What the transcript no longer has of the text comes from the search.
        if self.offsets[at] < start {
            excerpt.push(&Piece::Missed(start - self.offsets[at]));
            self.offsets[at] = start;
        }
        let already_read = (self.offsets[at] - start) as usize;
        excerpt.push(&Piece::Bytes(text[already_read..].to_vec()));
        self.offsets[at] = ends[at];
        Some(excerpt)
    }

    fn ends(&self, transcript: &Transcript) -> Offsets {
        if self.head_only { transcript.head_ends() } else { transcript.totals() }
    }

    fn take(
        &mut self,
        transcript: &Transcript,
        to: Offsets,
        room: usize,
    ) -> Option<(Stream, Piece)> {
        let (ends, most) = (self.ends(transcript), room.saturating_add(utf8::STUB + 1) as u64);
        let to = [0, 1].map(|at| to[at].min(ends[at]).min(self.offsets[at].saturating_add(most)));
        let (stream, mut piece) = transcript.piece(self.offsets, to)?;
        let len = match &mut piece {
            Piece::Bytes(bytes) => {
                if bytes.len() > room {
                    bytes.truncate(utf8::trim_end(&bytes[..room]).len());
                }
                bytes.len() as u64
            }
            Piece::Missed(count) => *count,
        };
        self.offsets[stream as usize] += len;
        (len > 0).then_some((stream, piece))
    }
}
