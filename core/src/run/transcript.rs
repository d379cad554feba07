//! `Transcript`: what is kept of both of a run's streams, and the order in which it came.
//!
//! Each stream's bytes take this path:
//!
//! ```text
//! push ──> Cleaner (only for clean text) ──> Capture ──> read by any number of Cursors
//!                                       └──> each Search that is waiting
//! ```
//!
//! The two captures are separate, so the order is kept beside them. A *turn* is a stretch of output
//! from one stream. Whenever a turn ends because the other stream writes, the transcript records
//! the length of both streams. Looking up an offset in that list gives the number of its turn, and
//! a reader takes the unread bytes with the lowest number first.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use super::cleaner::Cleaner;
use super::code_page::CodePage;
use super::screen::Settle;
use super::search::{Search, SearchId};
use super::stream::{Offsets, PerStream};
use super::{Capture, Output, Piece, Stream, utf8};

/// The most turns that are remembered. At 16 bytes each they take 512 KiB, half of the default cap.
const MAX_TURNS: usize = 1 << 15;

/// The turns that are forgotten when there are too many: the middle quarter, since by default the
/// cap also keeps the two ends. A reader still gets their bytes, but one stream after the other.
const FORGOTTEN_TURNS: Range<usize> = MAX_TURNS * 3 / 8..MAX_TURNS * 5 / 8;

/// What a transcript keeps of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Its bytes.
    Raw,
    /// The text that a screen would end up showing.
    Clean,
}

/// What is kept of both of a run's streams, and the order in which it came.
///
/// # Invariants
///
/// - The ends of the turns never decrease in either stream, and lie within what was captured.
/// - Each search that has not found its text has searched or missed every captured byte.
/// - Clean text is captured as soon as it settles.
#[derive(Debug)]
pub struct Transcript {
    captures: PerStream<Capture>,
    /// `None` if the raw bytes are kept.
    cleaners: Option<Box<PerStream<Cleaner>>>,
    /// The stream whose cleaner was written to last.
    last_written: Stream,
    /// The stream that was captured last, whose turn is still open.
    current_turn: Stream,
    /// The length of both streams at the end of each earlier turn.
    turn_ends: Vec<Offsets>,
    searches: BTreeMap<SearchId, Search>,
    next_search_id: u64,
    code_page: Option<CodePage>,
}

/// The next piece of one stream, with the number of the turn in which it was written.
struct PieceInTurn {
    turn: usize,
    piece: Piece,
}

impl Transcript {
    /// A transcript that keeps each stream in a copy of `capture`, which must be empty.
    pub fn new(capture: Capture, form: Form) -> Self {
        let cleaners = match form {
            Form::Raw => None,
            Form::Clean => Some(Box::new(PerStream::from_fn(|_| Cleaner::new()))),
        };
        Self {
            captures: PerStream { stdout: capture.clone(), stderr: capture },
            cleaners,
            last_written: Stream::Stdout,
            current_turn: Stream::Stdout,
            turn_ends: Vec::new(),
            searches: BTreeMap::new(),
            next_search_id: 0,
            code_page: None,
        }
    }

    /// Sets how the lines that are not UTF-8 become text. Raw bytes are still kept as they are.
    #[must_use]
    pub fn with_code_page(mut self, code_page: Option<CodePage>) -> Self {
        if let Some(cleaners) = &mut self.cleaners {
            cleaners.stdout.code_page = code_page;
            cleaners.stderr.code_page = code_page;
        }
        Self { code_page, ..self }
    }

    pub(super) fn code_page(&self) -> Option<CodePage> {
        self.code_page
    }

    /// The stream whose bytes have come last.
    pub(super) fn latest_stream(&self) -> Stream {
        if self.cleaners.is_some() { self.last_written } else { self.current_turn }
    }

    /// Takes a stream's next bytes.
    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        if self.cleaners.is_none() {
            self.capture(stream, bytes);
            return;
        }

        if stream != self.last_written {
            // The other stream's finished lines were written first, so they are captured first.
            self.with_cleaner(self.last_written, |cleaner| cleaner.settle(Settle::FinishedLines));
            self.last_written = stream;
        }
        let awaited_texts = self.awaited_texts(stream);
        self.with_cleaner(stream, |cleaner| cleaner.push(bytes, awaited_texts));
        self.search_unsettled_text(stream);
    }

    /// As [`Capture::skippable`], but zero if a cleaner or a search must see every byte.
    pub fn skippable(&self, stream: Stream, ready: usize) -> usize {
        if self.cleaners.is_some() || self.is_searched(stream) {
            return 0;
        }
        self.captures[stream].skippable(ready)
    }

    /// As [`Capture::skip`]. The driver discards the bytes between [`Self::skippable`] and this, without
    /// holding its lock on the transcript. A search that has begun meanwhile misses them, just as it
    /// misses anything else that the cap had dropped before it began.
    pub fn skip(&mut self, stream: Stream, count: usize) {
        self.give_turn_to(stream);
        self.captures[stream].skip(count);
        for search in self.searches.values_mut() {
            search.miss(stream, count as u64);
        }
    }

    /// How many bytes a search could not see, because the cap had dropped them.
    pub fn missed_by(&self, search: SearchId) -> u64 {
        self.search(search).missed()
    }

    /// Forgets a search, whether or not it has found its text.
    pub fn end_search(&mut self, search: SearchId) {
        let ended = self.searches.remove(&search);
        debug_assert!(ended.is_some(), "a search ends only once");
    }

    /// Notes that both streams have ended.
    pub fn close(&mut self) {
        for stream in self.streams_by_last_write() {
            self.with_cleaner(stream, Cleaner::close);
            self.captures[stream].close();
        }
    }

    /// Whether a stream has passed the cap.
    pub fn is_truncated(&self, stream: Stream) -> bool {
        self.captures[stream].is_truncated()
    }

    /// A copy of what is kept of a stream so far. It includes clean text that has not settled.
    pub fn output(&self, stream: Stream) -> Output {
        let Some(cleaners) = &self.cleaners else {
            return self.captures[stream].output().with_code_page(self.code_page);
        };
        let cleaner = &cleaners[stream];
        let mut capture = self.captures[stream].clone();
        capture.push(cleaner.unsettled_text().as_bytes());
        capture.output().cleaned_from(cleaner.raw_len(), cleaner.overwritten())
    }

    /// Panics unless the invariants of the transcript and of its parts hold. This is for tests.
    pub fn assert_invariants(&self) {
        let totals = self.totals();
        for stream in Stream::BOTH {
            self.captures[stream].assert_invariants();
            if let Some(cleaners) = &self.cleaners {
                cleaners[stream].assert_invariants();
            }
            let ends = self.turn_ends.iter().map(|ends| ends[stream]);
            assert!(ends.chain([totals[stream]]).is_sorted(), "the turns are out of order");
        }
        assert!(self.turn_ends.len() <= MAX_TURNS, "too many turns are remembered");
        for search in self.searches.values() {
            assert!(search.is_found() || search.offsets() == totals, "a search has fallen behind");
        }
    }

    /// Makes some of the clean text final, so that it can be read. Raw bytes are final at once.
    pub(super) fn settle(&mut self, extent: Settle) {
        for stream in self.streams_by_last_write() {
            self.with_cleaner(stream, |cleaner| cleaner.settle(extent));
        }
    }

    /// Both streams, ending with the one whose cleaner was written to last.
    pub(super) fn streams_by_last_write(&self) -> [Stream; 2] {
        [self.last_written.other(), self.last_written]
    }

    /// The clean text that is not yet final.
    pub(super) fn unsettled_text(&self, stream: Stream) -> String {
        match &self.cleaners {
            Some(cleaners) => cleaners[stream].unsettled_text(),
            None => String::new(),
        }
    }

    /// Takes over a search that has caught up with what was captured.
    pub(super) fn add_search(&mut self, search: Search) -> SearchId {
        debug_assert!(search.is_found() || search.offsets() == self.totals());
        let id = SearchId(self.next_search_id);
        self.next_search_id += 1;
        self.searches.insert(id, search);

        for stream in Stream::BOTH {
            self.search_unsettled_text(stream);
        }
        id
    }

    pub(super) fn search(&self, id: SearchId) -> &Search {
        self.searches.get(&id).expect("a search is not used after its end")
    }

    /// As [`Capture::last_bytes`].
    pub(super) fn last_bytes(&self, stream: Stream, count: u64) -> Vec<u8> {
        self.captures[stream].last_bytes(count)
    }

    /// The most that a stream's head can hold, which is the same for both.
    pub(super) fn head_cap(&self) -> u64 {
        self.captures.stdout.head_cap()
    }

    /// How many bytes of each stream have been captured, kept or not.
    pub(super) fn totals(&self) -> Offsets {
        Offsets::from_fn(|stream| self.captures[stream].total())
    }

    pub(super) fn head_ends(&self) -> Offsets {
        Offsets::from_fn(|stream| self.captures[stream].head_end())
    }

    /// The piece that was written first, of those that lie between these offsets.
    pub(super) fn earliest_piece(&self, from: Offsets, to: Offsets) -> Option<(Stream, Piece)> {
        let stdout = self.first_piece(Stream::Stdout, from.stdout..to.stdout);
        let stderr = self.first_piece(Stream::Stderr, from.stderr..to.stderr);
        match (stdout, stderr) {
            (Some(stdout), Some(stderr)) if stderr.turn < stdout.turn => {
                Some((Stream::Stderr, stderr.piece))
            }
            (Some(stdout), _) => Some((Stream::Stdout, stdout.piece)),
            (None, Some(stderr)) => Some((Stream::Stderr, stderr.piece)),
            (None, None) => None,
        }
    }

    /// The first piece within a range of one stream. Its bytes go no further than one turn does.
    fn first_piece(&self, stream: Stream, range: Range<u64>) -> Option<PieceInTurn> {
        if range.is_empty() {
            return None;
        }
        // A turn may hold only part of a character, which cannot be read. The character then counts
        // as written in the turn that completes it. At worst, each of its bytes had its own turn.
        let mut end = range.start;
        for _ in 0..utf8::MAX_CHAR_LEN {
            let turn = self.turn_ends.partition_point(|ends| ends[stream] <= end);
            end = match self.turn_ends.get(turn) {
                Some(ends) => ends[stream].min(range.end),
                None => range.end,
            };
            if let Some(piece) = self.captures[stream].read_range(range.start..end) {
                return Some(PieceInTurn { turn, piece });
            }
        }
        None
    }

    fn is_searched(&self, stream: Stream) -> bool {
        self.searches.values().any(|search| search.wants(stream))
    }

    /// The texts that searches are still waiting for on this stream.
    fn awaited_texts(&self, stream: Stream) -> Vec<Vec<char>> {
        let waiting = self.searches.values().filter(|search| search.wants(stream));
        waiting.map(|search| search.text().chars().collect()).collect()
    }

    /// Lets the searches see clean text that is not yet final, such as a prompt. An unfinished line
    /// is settled only if it has an awaited text. If it always were, the output would keep every
    /// state of a progress bar.
    fn search_unsettled_text(&mut self, stream: Stream) {
        if self.cleaners.is_none() || !self.is_searched(stream) {
            return;
        }
        self.settle(Settle::FinishedLines);
        let unsettled = self.unsettled_text(stream);
        let is_completed =
            |search: &Search| search.would_complete_text(stream, unsettled.as_bytes());
        if self.searches.values().any(is_completed) {
            self.settle(Settle::Everything);
        }
    }

    /// Runs `operation` on a stream's cleaner, if it has one, and captures the text that settles.
    fn with_cleaner(&mut self, stream: Stream, operation: impl FnOnce(&mut Cleaner)) {
        let Some(cleaners) = &mut self.cleaners else { return };
        operation(&mut cleaners[stream]);
        let settled = cleaners[stream].take_settled();
        self.capture(stream, settled.as_bytes());
    }

    /// Adds final bytes to a stream's capture, and shows them to the searches.
    fn capture(&mut self, stream: Stream, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        self.give_turn_to(stream);
        self.captures[stream].push(bytes);
        for search in self.searches.values_mut() {
            search.scan(stream, bytes);
        }
    }

    /// Ends the current turn, unless it already belongs to `stream`.
    fn give_turn_to(&mut self, stream: Stream) {
        if stream == self.current_turn {
            return;
        }
        if self.turn_ends.len() == MAX_TURNS {
            self.turn_ends.drain(FORGOTTEN_TURNS);
        }
        self.turn_ends.push(self.totals());
        self.current_turn = stream;
    }
}
