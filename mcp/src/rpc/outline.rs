//! Finds the id and method of a message that cannot be parsed, so that its request can be failed.
//!
//! No JSON parser will do for this. The line may be broken or cut off anywhere, and one string in it
//! may be larger than all the memory that we allow. So [`Outline`] scans byte by byte, tracking only
//! strings and the depth of brackets, and copies only the top level of each message:
//!
//! ```text
//! {"result":{"text":"…",NaN},"id":7}   becomes   {"result":{},"id":7}
//! {"id":7,"method":"tools/call","par   becomes   {"id":7,"method":"tools/call"}
//! ```
//!
//! The outline is valid JSON, unless the top level itself is broken.

use alloc::string::String;
use alloc::vec::Vec;

use super::Batch;

/// Input is ignored once the outline has this many bytes. That bounds memory, and leaves 256 bytes for
/// each message of the largest batch.
const MAX_SIZE: usize = 4 << 20;
/// A string with more bytes than this is copied as an empty string. It is a generous guess at the
/// length of an id or a method.
const MAX_STRING: usize = 1 << 10;

/// Builds a copy of a line in which each object or array inside a message is empty.
#[derive(Debug, Default)]
pub struct Outline {
    output: Vec<u8>,
    /// How many brackets are open in the input.
    depth: usize,
    /// Whether the line is an array, so that its messages are one level deeper.
    is_batch: bool,
    /// The closing bracket for each bracket that is open in `output`, the outermost first.
    closers: Vec<u8>,
    /// `Some` while the input is inside a string.
    string: Option<OpenString>,
    /// The offset in `output` of the last comma inside the outermost brackets.
    last_comma: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
struct OpenString {
    /// The offset in the output just after the opening quote.
    start: usize,
    /// Whether the next byte is escaped by a backslash.
    is_escaped: bool,
}

impl Outline {
    /// The outline of a whole line.
    pub fn of(line: &[u8]) -> String {
        let mut outline = Self::default();
        outline.push(line);
        outline.finish()
    }

    /// Scans the next piece of the line.
    pub(super) fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.output.len() >= MAX_SIZE {
                return;
            }
            match self.string {
                Some(string) => self.scan_inside_string(string, byte),
                None => self.scan_outside_string(byte),
            }
        }
    }

    fn scan_inside_string(&mut self, string: OpenString, byte: u8) {
        // Of a nested string nothing is copied, so only one at the top level can be too long.
        let is_too_long = self.output.len() - string.start > MAX_STRING;

        if byte == b'"' && !string.is_escaped {
            if is_too_long {
                self.output.truncate(string.start);
            }
            self.copy(byte);
            self.string = None;
            return;
        }

        let is_escaped = byte == b'\\' && !string.is_escaped;
        self.string = Some(OpenString { is_escaped, ..string });
        if !is_too_long {
            self.copy(byte);
        }
    }

    fn scan_outside_string(&mut self, byte: u8) {
        match byte {
            b'"' => {
                self.copy(byte);
                self.string = Some(OpenString { start: self.output.len(), is_escaped: false });
            }
            b'[' => {
                if self.depth == 0 {
                    self.is_batch = true;
                }
                self.open_bracket(b'[', b']');
            }
            b'{' => self.open_bracket(b'{', b'}'),
            b']' | b'}' => {
                // A broken line may close more brackets than it has opened.
                self.depth = self.depth.saturating_sub(1);
                // This pops a closer only if the opening bracket was copied. The brackets that were
                // not copied are deeper than all of `closers`.
                self.closers.truncate(self.depth);
                self.copy(byte);
            }
            b',' if self.depth == 1 => {
                self.last_comma = Some(self.output.len());
                self.copy(byte);
            }
            _ if byte.is_ascii_whitespace() => {}
            _ => self.copy(byte),
        }
    }

    fn open_bracket(&mut self, opener: u8, closer: u8) {
        if self.is_at_top_level() {
            self.output.push(opener);
            self.closers.push(closer);
        }
        self.depth += 1;
    }

    /// Copies a byte to the output, unless it is nested inside a member of a message.
    fn copy(&mut self, byte: u8) {
        if self.is_at_top_level() {
            self.output.push(byte);
        }
    }

    /// Whether the scan is among a message's own members, or outside any message.
    fn is_at_top_level(&self) -> bool {
        let depth_of_members = if self.is_batch { 2 } else { 1 };
        self.depth <= depth_of_members
    }

    /// Returns the outline. If the line was cut off, its open string and brackets are closed.
    pub(super) fn finish(mut self) -> String {
        if let Some(string) = self.string
            && self.is_at_top_level()
        {
            self.output.truncate(string.start);
            self.output.push(b'"');
        }
        self.output.extend(self.closers.iter().rev());

        // A cut before a member's value, as in `{"id":7,"params":`, still leaves invalid JSON. So drop
        // what follows the last comma: that member or, in a batch, its whole message.
        if let Some(last_comma) = self.last_comma
            && let Some(&outermost_closer) = self.closers.first()
            && Batch::parse(&String::from_utf8_lossy(&self.output)).is_none()
        {
            self.output.truncate(last_comma);
            self.output.push(outermost_closer);
        }
        String::from_utf8_lossy(&self.output).into_owned()
    }
}
