//! `Cursor`: one reader's position in a transcript, and the ways to read on from there.
//!
//! A cursor is only a pair of offsets. It buffers nothing and the transcript does not know of it, so
//! a slow reader never holds up the child. If the bytes at a cursor have been dropped by the time it
//! reads, it gets a count of what it missed.

use alloc::string::String;

use super::screen::Settle;
use super::search::{Match, Search, SearchId};
use super::stream::Offsets;
use super::transcript::Transcript;
use super::{Excerpt, Piece, Stream, utf8};

/// Offsets that no stream reaches, for a read that may go on to the end of both.
const NO_END: Offsets = Offsets { stdout: u64::MAX, stderr: u64::MAX };

/// A reader's position in a transcript. The default is at the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// How much of each stream has been read or missed.
    offsets: Offsets,
    /// Whether it stops at the end of each stream's head.
    head_only: bool,
}

impl Cursor {
    /// Makes the cursor stop at the end of each stream's head.
    pub fn head_only(self) -> Self {
        Self { head_only: true, ..self }
    }

    /// The next piece, if there is one yet. Of clean text, it gives only finished lines.
    pub fn next(&mut self, transcript: &mut Transcript) -> Option<(Stream, Piece)> {
        transcript.settle(Settle::FinishedLines);
        self.advance(transcript, NO_END, usize::MAX)
    }

    /// Whether enough is unread to fill a [read](Self::read) of `max_bytes`.
    pub fn can_fill(&self, transcript: &mut Transcript, max_bytes: usize) -> bool {
        transcript.settle(Settle::FinishedLines);
        let ends = self.readable_ends(transcript);
        let readable = ends.stdout + ends.stderr;
        let unread = readable.saturating_sub(self.offsets.stdout + self.offsets.stderr);
        unread >= max_bytes.max(utf8::MAX_CHAR_LEN) as u64
    }

    /// Reads what is unread, up to `max_bytes`. That is raised to the length of the longest UTF-8
    /// character, or a read might never get past one. Of clean text, it also gives an unfinished line
    /// if the finished ones do not fill the read.
    pub fn read(&mut self, transcript: &mut Transcript, max_bytes: usize) -> Excerpt {
        if !self.can_fill(transcript, max_bytes) {
            transcript.settle(Settle::Everything);
        }
        self.read_settled(transcript, max_bytes.max(utf8::MAX_CHAR_LEN))
    }

    /// The last `max_bytes` of the unread text, including an unfinished line of clean text. Unlike
    /// a read, this neither moves the cursor nor makes that line final.
    pub fn peek_latest(&self, transcript: &Transcript, max_bytes: usize) -> String {
        let mut scratch = *self;
        let mut unread = scratch.read_settled(transcript, usize::MAX);
        if !self.head_only {
            for stream in transcript.streams_by_last_write() {
                unread.push_bytes(
                    transcript.unsettled_text(stream).as_bytes(),
                    transcript.code_page(),
                );
            }
        }
        unread.last_text(max_bytes).into()
    }

    /// Begins to search for a text from here: in what is kept, and then in each byte that comes,
    /// until [`Transcript::end_search`]. The cursor must not move meanwhile.
    pub fn search(self, transcript: &mut Transcript, text: &str) -> SearchId {
        let limit = if self.head_only { transcript.head_cap() } else { u64::MAX };
        let mut search = Search::new(text, self.offsets, limit);

        // `Transcript::add_search` needs a search that has searched or missed every byte so far. So
        // even for a `head_only` cursor, this goes through all of them. `limit` makes the search count
        // those past the head as missed.
        let mut scratch = Self { head_only: false, ..self };
        while !search.is_found()
            && let Some((stream, piece)) = scratch.next(transcript)
        {
            match piece {
                Piece::Bytes(bytes) => search.scan(stream, &bytes),
                Piece::Missed(count) => search.miss(stream, count),
            }
        }

        // If a stream ends in the middle of a UTF-8 character, `next` has held those last bytes back.
        // They may be part of the text, so the search gets them here.
        for stream in Stream::BOTH {
            if !search.is_found() {
                let unseen = transcript.totals()[stream] - search.offsets()[stream];
                let still_kept = transcript.last_bytes(stream, unseen);
                search.miss(stream, unseen - still_kept.len() as u64);
                search.scan(stream, &still_kept);
            }
        }
        transcript.add_search(search)
    }

    /// Reads up to the end of a search's text, or returns `None` if the text has not come yet. The
    /// excerpt ends with the text even if the transcript has since dropped it because of the cap.
    pub fn read_until(&mut self, transcript: &Transcript, search: SearchId) -> Option<Excerpt> {
        let search = transcript.search(search);
        let found = search.found()?;
        let stream = found.stream;
        debug_assert!(self.offsets[stream] <= found.start, "the cursor moved during its search");

        let mut excerpt = self.read_kept_until(transcript, found);

        // If the cap has dropped some of the text, the cursor has stopped short of its end. Any bytes
        // before the text then count as missed, and the rest of the text comes from the search's own
        // copy. Otherwise all of the text is already read, and nothing is added.
        if self.offsets[stream] < found.start {
            excerpt.push_gap(found.start - self.offsets[stream]);
            self.offsets[stream] = found.start;
        }
        let already_read = (self.offsets[stream] - found.start) as usize;
        excerpt.push_bytes(&search.text().as_bytes()[already_read..], None);
        self.offsets[stream] = found.ends[stream];
        Some(excerpt)
    }

    /// Reads up to the end of a match. If a gap covers part of the match, the match's stream is
    /// read only up to that gap.
    fn read_kept_until(&mut self, transcript: &Transcript, found: Match) -> Excerpt {
        let mut excerpt = Excerpt::default();
        let mut ends = found.ends;
        while self.offsets[found.stream] < found.ends[found.stream] {
            let mut moved = *self;
            let Some((stream, piece)) = moved.advance(transcript, ends, usize::MAX) else { break };

            let is_gap_over_match = stream == found.stream
                && matches!(piece, Piece::Missed(_))
                && moved.offsets[stream] > found.start;
            if is_gap_over_match {
                // Stay before the gap. The other stream may still have bytes from before the match.
                ends[stream] = self.offsets[stream];
            } else {
                excerpt.push(&piece, transcript.code_page());
                *self = moved;
            }
        }
        excerpt
    }

    /// Reads up to `max_bytes` of what is final: raw bytes, or clean text that has settled.
    fn read_settled(&mut self, transcript: &Transcript, max_bytes: usize) -> Excerpt {
        let mut excerpt = Excerpt::default();
        let mut room = max_bytes;
        while let Some((_, piece)) = self.advance(transcript, NO_END, room) {
            if let Piece::Bytes(bytes) = &piece {
                room -= bytes.len();
            }
            excerpt.push(&piece, transcript.code_page());
        }
        excerpt
    }

    /// How far this cursor could read in each stream now.
    fn readable_ends(&self, transcript: &Transcript) -> Offsets {
        if self.head_only { transcript.head_ends() } else { transcript.totals() }
    }

    /// Moves past the earliest unread piece that lies before `ends`, and returns it. A piece of
    /// bytes is cut to `max_bytes`.
    fn advance(
        &mut self,
        transcript: &Transcript,
        ends: Offsets,
        max_bytes: usize,
    ) -> Option<(Stream, Piece)> {
        // Ask for one character more than fits. Otherwise a stream whose next character is too long
        // would seem to have nothing, and later bytes of the other stream would overtake it.
        let lookahead = max_bytes.saturating_add(utf8::MAX_CHAR_LEN) as u64;
        let readable = self.readable_ends(transcript);
        let ends = Offsets::from_fn(|stream| {
            ends[stream].min(readable[stream]).min(self.offsets[stream].saturating_add(lookahead))
        });

        let (stream, mut piece) = transcript.earliest_piece(self.offsets, ends)?;
        if let Piece::Bytes(bytes) = &mut piece
            && bytes.len() > max_bytes
        {
            bytes.truncate(utf8::trim_end(&bytes[..max_bytes]).len());
        }

        let len = match &piece {
            Piece::Bytes(bytes) => bytes.len() as u64,
            Piece::Missed(count) => *count,
        };
        // The next character is longer than `max_bytes`.
        if len == 0 {
            return None;
        }
        self.offsets[stream] += len;
        Some((stream, piece))
    }
}
