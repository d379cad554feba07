//! Splits a stream into lines, and outlines those that cannot be read.

use crate::prelude::*;

#[derive(Debug)]
pub(super) enum Line {
    /// With its line feed.
    Whole(Vec<u8>),
    /// Only the [`Outline`] of one that is over the limit.
    TooLong(String),
}

#[derive(Debug)]
pub(super) struct Lines {
    limit: usize,
    start: Vec<u8>,
    /// Takes the place of `start` past the limit.
    outline: Option<Outline>,
}

impl Lines {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, start: Vec::new(), outline: None }
    }

    /// Takes `input` up to the end of a line, or all of it.
    pub(super) fn next(&mut self, input: &mut &[u8]) -> Option<Line> {
        let end = memchr::memchr(b'\n', input);
        let part = input.split_off(..end.map_or(input.len(), |at| at + 1))?;
        if self.outline.is_none() && self.start.len() + end.unwrap_or(part.len()) > self.limit {
            self.outline.insert(Outline::default()).push(&mem::take(&mut self.start));
        }
        match &mut self.outline {
            Some(outline) => outline.push(part),
            None => self.start.extend_from_slice(part),
        }
        end.map(|_| match self.outline.take() {
            Some(outline) => Line::TooLong(outline.finish()),
            None => Line::Whole(mem::take(&mut self.start)),
        })
    }

    /// What ends an unfinished line, at the end of the stream.
    pub(super) fn ending(&self) -> &'static [u8] {
        if self.start.is_empty() && self.outline.is_none() { b"" } else { b"\n" }
    }
}

/// A line with the members of its messages emptied, as in `{"result":{},"id":7}`. That tells whose
/// request it is or answers, in bounded memory and whatever is wrong further in.
#[derive(Debug, Default)]
pub(super) struct Outline {
    kept: Vec<u8>,
    depth: usize,
    is_batch: bool,
    /// For the brackets that are open in `kept`.
    closers: Vec<u8>,
    string: Option<InString>,
}

#[derive(Debug)]
struct InString {
    /// Where in `kept` its content starts.
    start: usize,
    is_escaped: bool,
}

impl Outline {
    const MAX_SIZE: usize = 4 << 20;
    /// A longer string is emptied.
    const MAX_STRING: usize = 1 << 10;

    pub(super) fn of(line: &[u8]) -> String {
        let mut outline = Self::default();
        outline.push(line);
        outline.finish()
    }

    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.kept.len() >= Self::MAX_SIZE {
                return;
            }
            let before = self.depth;
            match (&mut self.string, byte) {
                (Some(InString { start, is_escaped: false }), b'"') => {
                    if self.kept.len() - *start > Self::MAX_STRING {
                        self.kept.truncate(*start);
                    }
                    self.string = None;
                }
                (Some(string), _) => {
                    string.is_escaped = byte == b'\\' && !string.is_escaped;
                    if self.kept.len() - string.start > Self::MAX_STRING {
                        continue;
                    }
                }
                (None, b'"') => {
                    let start = self.kept.len() + usize::from(self.keeps(before));
                    self.string = Some(InString { start, is_escaped: false });
                }
                (None, b'[' | b'{') => {
                    self.is_batch |= before == 0 && byte == b'[';
                    self.depth += 1;
                    let closer = if byte == b'[' { b']' } else { b'}' };
                    self.closers.extend(self.keeps(before).then_some(closer));
                }
                (None, b']' | b'}') => {
                    self.depth = before.saturating_sub(1);
                    self.closers.truncate(self.depth);
                }
                (None, _) if byte.is_ascii_whitespace() => continue,
                (None, _) => {}
            }
            if self.keeps(before.min(self.depth)) {
                self.kept.push(byte);
            }
        }
    }

    fn keeps(&self, depth: usize) -> bool {
        depth <= 1 + usize::from(self.is_batch)
    }

    /// Closes what a line that was cut off has left open.
    fn finish(mut self) -> String {
        if let Some(string) = self.string.take().filter(|_| self.keeps(self.depth)) {
            self.kept.truncate(string.start);
            self.kept.push(b'"');
        }
        self.kept.extend(self.closers.iter().rev());
        String::from_utf8_lossy(&self.kept).into()
    }
}
