//! Splits a stream into lines, in bounded memory.

use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use super::Outline;

/// One line of a stream.
#[derive(Debug)]
pub enum Line {
    /// A line within the limit, including its line feed.
    Whole(Vec<u8>),
    /// The [`Outline`] of a line that is over the limit. The line itself was not stored.
    TooLong(String),
}

/// Collects the pieces in which a stream is read, and returns each line as it is completed.
///
/// ```
/// use unwedge_mcp::rpc::{Line, Lines};
///
/// let mut lines = Lines::new(1024);
/// let mut input = &b"one\ntw"[..];
/// assert!(matches!(lines.next(&mut input), Some(Line::Whole(line)) if line == b"one\n"));
/// assert!(lines.next(&mut input).is_none());
/// assert!(matches!(lines.next(&mut &b"o\n"[..]), Some(Line::Whole(line)) if line == b"two\n"));
/// ```
#[derive(Debug)]
pub struct Lines {
    /// The most bytes in a line, not counting its line feed.
    limit: usize,
    /// The current line so far, while it is within the limit.
    buffer: Vec<u8>,
    /// Replaces `buffer` once the current line is over the limit.
    outline: Option<Outline>,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self { limit, buffer: Vec::new(), outline: None }
    }

    /// Advances `input` past its first line feed, and returns the line that ends there. If `input`
    /// has no line feed, all of it is buffered and the result is `None`.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Line> {
        let Some(line_feed) = memchr::memchr(b'\n', input) else {
            self.switch_to_outline_if_too_long(input.len());
            self.append(mem::take(input));
            return None;
        };

        let (end_of_line, rest) = input.split_at(line_feed + 1);
        *input = rest;
        // The line feed does not count towards the limit.
        self.switch_to_outline_if_too_long(end_of_line.len() - 1);
        self.append(end_of_line);

        match self.outline.take() {
            Some(outline) => Some(Line::TooLong(outline.finish())),
            None => Some(Line::Whole(mem::take(&mut self.buffer))),
        }
    }

    /// The bytes to pass to [`next`](Self::next) at the end of the stream: a line feed if the last
    /// line lacks one, and otherwise none.
    pub fn ending(&self) -> &'static [u8] {
        if self.buffer.is_empty() && self.outline.is_none() { b"" } else { b"\n" }
    }

    /// Switches from the buffer to an outline, if `additional` bytes would exceed the limit.
    fn switch_to_outline_if_too_long(&mut self, additional: usize) {
        if self.outline.is_none() && self.buffer.len() + additional > self.limit {
            let mut outline = Outline::default();
            outline.push(&mem::take(&mut self.buffer));
            self.outline = Some(outline);
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        match &mut self.outline {
            Some(outline) => outline.push(bytes),
            None => self.buffer.extend_from_slice(bytes),
        }
    }
}
