//! `Cursor`: a reader's place in a transcript, and the ways to read on from it.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::screen::Screen;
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

/// A search for a text, which goes on as more comes. It moves no cursor until it succeeds.
#[derive(Debug)]
pub struct Search<'a> {
    text: &'a [u8],
    ahead: Cursor,
    /// For each stream, the last bytes that were searched, in which the text may have begun.
    overlaps: [Vec<u8>; 2],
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

    /// Begins to search for a text from here.
    pub fn search(self, text: &str) -> Search<'_> {
        Search { text: text.as_bytes(), ahead: self, overlaps: Default::default() }
    }

    /// Reads up to the end of the text, if that has come.
    pub fn read_until(
        &mut self,
        transcript: &mut Transcript,
        search: &mut Search<'_>,
    ) -> Option<Excerpt> {
        let mut excerpt = Excerpt::default();
        if search.text.is_empty() {
            return Some(excerpt);
        }
        let (stream, end) = search.find(transcript)?;
        let mut to = UNBOUNDED;
        to[stream as usize] = end;
        while self.offsets[stream as usize] < end
            && let Some((_, piece)) = self.take(transcript, to, usize::MAX)
        {
            excerpt.push(&piece);
        }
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

impl Search<'_> {
    /// The stream that has the text, and where in it that ends.
    fn find(&mut self, transcript: &mut Transcript) -> Option<(Stream, u64)> {
        if let Some(found) = self.find_settled(transcript) {
            return Some(found);
        }
        // A prompt has no line end. Settling at each look would keep every state of a progress bar.
        let has_it = |stream: Stream| {
            let unsettled = transcript.unsettled(stream);
            self.end_in(&[&self.overlaps[stream as usize], unsettled.as_bytes()].concat()).is_some()
        };
        STREAMS.into_iter().any(has_it).then(|| transcript.settle(Screen::settle_all))?;
        self.find_settled(transcript)
    }

    fn find_settled(&mut self, transcript: &mut Transcript) -> Option<(Stream, u64)> {
        while let Some((stream, piece)) = self.ahead.next(transcript) {
            let mut seen = core::mem::take(&mut self.overlaps[stream as usize]);
            let Piece::Bytes(bytes) = piece else { continue };
            seen.extend(bytes);
            if let Some(end) = self.end_in(&seen) {
                let after = (seen.len() - end) as u64;
                return Some((stream, self.ahead.offsets[stream as usize] - after));
            }
            self.overlaps[stream as usize] =
                seen[seen.len().saturating_sub(self.text.len())..].into();
        }
        None
    }

    fn end_in(&self, bytes: &[u8]) -> Option<usize> {
        Some(bytes.windows(self.text.len()).position(|it| it == self.text)? + self.text.len())
    }
}
