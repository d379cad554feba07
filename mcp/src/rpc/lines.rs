//! Splits a stream into lines, in bounded memory.

use super::Outline;
use crate::prelude::*;

#[derive(Debug)]
pub enum Line {
    /// With its line feed.
    Whole(Vec<u8>),
    /// Only the [`Outline`] of one that is over the limit.
    TooLong(String),
}

#[derive(Debug)]
pub struct Lines {
    limit: usize,
    start: Vec<u8>,
    /// Takes the place of `start` past the limit.
    outline: Option<Outline>,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { limit, start: Vec::new(), outline: None }
    }

    /// Takes `input` up to the end of a line, or all of it.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Line> {
        let end = memchr::memchr(b'\n', input);
        let part = input.split_off(..end.map_or(input.len(), |at| at + 1))?;
        if self.outline.is_none() && self.start.len() + end.unwrap_or(part.len()) > self.limit {
            self.outline.insert(Outline::default()).push(&mem::take(&mut self.start));
        }
        match &mut self.outline {
            Some(outline) => outline.push(part),
            None => self.start.extend_from_slice(part),
        }
        if end.is_some() { Some(self.take_line()) } else { None }
    }

    fn take_line(&mut self) -> Line {
        match self.outline.take() {
            Some(outline) => Line::TooLong(outline.finish()),
            None => Line::Whole(mem::take(&mut self.start)),
        }
    }

    /// What ends an unfinished line, at the end of the stream.
    pub fn ending(&self) -> &'static [u8] {
        if self.start.is_empty() && self.outline.is_none() { b"" } else { b"\n" }
    }
}
