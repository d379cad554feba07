//! `Transcript`: what is kept of both of a run's streams, and the order in which it came.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::cleaner::Cleaner;
use super::screen::Screen;
use super::search::{Search, SearchId};
use super::{Capture, Output, Piece, utf8};

/// One of a child's output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stream {
    /// Standard output, and standard error too if the two are merged or are a terminal.
    Stdout,
    /// Standard error.
    Stderr,
}

pub(super) const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// What a transcript keeps of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Its bytes.
    Raw,
    /// The text that a screen would end up showing.
    Clean,
}

/// A place in each stream.
pub(super) type Offsets = [u64; 2];

/// What is kept of both of a run's streams, and the order in which it came.
#[derive(Debug)]
pub struct Transcript {
    captures: [Capture; 2],
    /// Each with the number of bytes that it was given.
    cleaners: Option<Box<[(Cleaner, u64); 2]>>,
    /// The stream that was written last, and the one that was captured last.
    written: Stream,
    captured: Stream,
    /// Where both stood each time that the other one was captured. Without an entry, the bytes around
    /// it only lose their order.
    switches: Vec<Offsets>,
    /// Each has seen or missed all that was captured, unless it has found its text.
    searches: BTreeMap<SearchId, Search>,
    searches_begun: u64,
}

impl Transcript {
    /// Past this many switches, those in the middle are forgotten.
    const MAX_SWITCHES: usize = 1 << 15;

    /// One that keeps each stream as `capture` would.
    pub fn new(capture: Capture, form: Form) -> Self {
        let cleaners = (form == Form::Clean).then(|| STREAMS.map(|_| (Cleaner::new(), 0)).into());
        let (captures, first) = ([capture.clone(), capture], Stream::Stdout);
        Self {
            captures,
            cleaners,
            written: first,
            captured: first,
            switches: Vec::new(),
            searches: BTreeMap::new(),
            searches_begun: 0,
        }
    }

    /// Takes a stream's next bytes.
    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        if self.cleaners.is_none() {
            return self.capture(stream, bytes);
        }
        let before = core::mem::replace(&mut self.written, stream);
        if before != stream {
            self.clean(before, |(cleaner, _)| cleaner.screen.settle_lines());
        }
        let awaited = self.awaited_texts(stream);
        self.clean(stream, |(cleaner, total)| {
            *total += bytes.len() as u64;
            cleaner.screen.protect(awaited);
            cleaner.push(bytes);
        });
        self.search_unsettled(stream);
    }

    /// As [`Capture::skippable`], but none while a search waits.
    pub fn skippable(&self, stream: Stream, ready: usize) -> usize {
        if self.cleaners.is_some() || self.is_searched(stream) {
            return 0;
        }
        self.captures[stream as usize].skippable(ready)
    }

    /// As [`Capture::skip`]. A search that has begun since [`Self::skippable`] misses these bytes,
    /// which were written before it.
    pub fn skip(&mut self, stream: Stream, count: usize) {
        self.switch_to(stream);
        self.captures[stream as usize].skip(count);
        for search in self.searches.values_mut() {
            search.miss(stream, count as u64);
        }
    }

    /// How many bytes a search could not see, since the cap had taken them.
    pub fn missed_by(&self, search: SearchId) -> u64 {
        self.search(search).missed
    }

    /// Forgets a search, whether or not it has found its text.
    pub fn end_search(&mut self, search: SearchId) {
        let ended = self.searches.remove(&search);
        debug_assert!(ended.is_some(), "a search ends only once");
    }

    /// Notes that nothing follows.
    pub fn close(&mut self) {
        self.clean_both(Cleaner::close);
        self.captures.iter_mut().for_each(Capture::close);
    }

    /// Whether a stream has passed the cap.
    pub fn is_truncated(&self, stream: Stream) -> bool {
        self.captures[stream as usize].is_truncated()
    }

    /// A copy of what is kept of a stream so far.
    pub fn output(&self, stream: Stream) -> Output {
        let capture = &self.captures[stream as usize];
        let Some(cleaners) = &self.cleaners else { return capture.output() };
        let mut capture = capture.clone();
        capture.push(self.unsettled(stream).as_bytes());
        let (cleaner, written) = &cleaners[stream as usize];
        capture.output().cleaned_from(*written, cleaner.screen.overwritten())
    }

    /// Makes some of the clean text final, so that it can be read.
    pub(super) fn settle(&mut self, how: fn(&mut Screen)) {
        self.clean_both(|cleaner| how(&mut cleaner.screen));
    }

    /// The clean text that is not yet final.
    fn unsettled(&self, stream: Stream) -> String {
        let cleaners = self.cleaners.as_ref();
        cleaners.map(|both| both[stream as usize].0.screen.unsettled()).unwrap_or_default()
    }

    /// Takes over a search that has caught up with what was captured.
    pub(super) fn add_search(&mut self, search: Search) -> SearchId {
        let has_caught_up = STREAMS.map(|stream| search.offset(stream)) == self.totals();
        debug_assert!(has_caught_up || search.found.is_some());
        self.searches_begun += 1;
        let id = SearchId(self.searches_begun);
        self.searches.insert(id, search);
        for stream in STREAMS {
            self.search_unsettled(stream);
        }
        id
    }

    pub(super) fn search(&self, id: SearchId) -> &Search {
        self.searches.get(&id).expect("a search is not used after its end")
    }

    /// As [`Capture::last`].
    pub(super) fn last(&self, stream: Stream, count: u64) -> Vec<u8> {
        self.captures[stream as usize].last(count)
    }

    /// The most that the head of either stream can hold.
    pub(super) fn head_cap(&self) -> u64 {
        self.captures[0].head_cap()
    }

    pub(super) fn totals(&self) -> Offsets {
        self.captures.each_ref().map(Capture::total)
    }

    pub(super) fn head_ends(&self) -> Offsets {
        self.captures.each_ref().map(Capture::head_len)
    }

    /// The earliest piece that lies between these offsets.
    pub(super) fn piece(&self, from: Offsets, to: Offsets) -> Option<(Stream, Piece)> {
        let first = |stream: Stream| {
            let (offset, to) = (from[stream as usize], to[stream as usize]);
            let mut end = offset;
            // A character that came in several parts has its place at the last of them.
            for _ in 0..=utf8::STUB {
                let turn = self.switches.partition_point(|at| at[stream as usize] <= end);
                end = self.switches.get(turn).map_or(to, |at| at[stream as usize].min(to));
                if let Some(piece) = self.captures[stream as usize].read_before(offset, end) {
                    return Some((turn, stream, piece));
                }
            }
            None
        };
        let open = STREAMS.into_iter().filter(|it| from[*it as usize] < to[*it as usize]);
        open.filter_map(first).min_by_key(|(turn, ..)| *turn).map(|(_, stream, it)| (stream, it))
    }

    fn is_searched(&self, stream: Stream) -> bool {
        self.searches.values().any(|search| search.wants(stream))
    }

    fn awaited_texts(&self, stream: Stream) -> Vec<Vec<char>> {
        let mut texts = Vec::new();
        for search in self.searches.values() {
            if search.wants(stream) {
                texts.push(search.text.chars().collect());
            }
        }
        texts
    }

    /// Lets the searches see clean text that is not yet final, such as a prompt. An unfinished line
    /// settles only if it has an awaited text, or else every state of a progress bar would be kept.
    fn search_unsettled(&mut self, stream: Stream) {
        if self.cleaners.is_none() || !self.is_searched(stream) {
            return;
        }
        self.settle(Screen::settle_lines);
        let unsettled = self.unsettled(stream);
        if self.searches.values().any(|search| search.would_find(stream, unsettled.as_bytes())) {
            self.settle(Screen::settle_all);
        }
    }

    fn clean_both(&mut self, change: impl Fn(&mut Cleaner)) {
        let older = STREAMS[1 - self.written as usize];
        [older, self.written].into_iter().for_each(|it| self.clean(it, |both| change(&mut both.0)));
    }

    fn clean(&mut self, stream: Stream, change: impl FnOnce(&mut (Cleaner, u64))) {
        let Some(cleaners) = &mut self.cleaners else { return };
        let entry = &mut cleaners[stream as usize];
        change(entry);
        let text = entry.0.screen.take_settled();
        self.capture(stream, text.as_bytes());
    }

    fn capture(&mut self, stream: Stream, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.switch_to(stream);
            self.captures[stream as usize].push(bytes);
            for search in self.searches.values_mut() {
                search.scan(stream, bytes);
            }
        }
    }

    fn switch_to(&mut self, stream: Stream) {
        if core::mem::replace(&mut self.captured, stream) != stream {
            if self.switches.len() == Self::MAX_SWITCHES {
                self.switches.drain(Self::MAX_SWITCHES * 3 / 8..Self::MAX_SWITCHES * 5 / 8);
            }
            self.switches.push(self.totals());
        }
    }
}
