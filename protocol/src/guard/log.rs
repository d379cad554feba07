//! What goes to our stderr, and the end of the server's, which goes into our answers.

use unwedge_core::run::{Capture, Keep};

use crate::prelude::*;

const TAIL: usize = 2000;

#[derive(Debug)]
pub(super) struct Log {
    unwritten: Vec<u8>,
    tail: Capture,
    is_within_a_line: bool,
}

impl Log {
    pub(super) fn new() -> Self {
        Self {
            unwritten: Vec::new(),
            tail: Capture::new(TAIL, Keep::Tail),
            is_within_a_line: false,
        }
    }

    /// Takes the server's stderr.
    pub(super) fn relay(&mut self, bytes: &[u8]) {
        self.tail.push(bytes);
        self.write(bytes);
    }

    /// Takes a line of its stdout that is no message. An answer that a crash has cut off must not push
    /// the cause out of the tail.
    pub(super) fn stray(&mut self, line: &[u8]) {
        let (start, rest) = line.split_at(line.len().min(TAIL / 5));
        self.tail.push(start);
        self.tail.push(if rest.is_empty() { b"" } else { b"...\n" });
        self.write(line);
    }

    fn write(&mut self, bytes: &[u8]) {
        self.unwritten.extend_from_slice(bytes);
        self.is_within_a_line = bytes.last().map_or(self.is_within_a_line, |last| *last != b'\n');
    }

    pub(super) fn warn(&mut self, text: &str) {
        let start = if mem::take(&mut self.is_within_a_line) { "\n" } else { "" };
        self.unwritten.extend(format!("{start}unwedge: {text}\n").into_bytes());
    }

    /// The end of the server's stderr, to follow a sentence.
    pub(super) fn postscript(&self) -> String {
        match self.tail.output().text().trim() {
            "" => String::new(),
            text => format!("\n\nThe end of its stderr:\n{text}"),
        }
    }

    pub(super) fn server_ended(&mut self) {
        self.tail = Capture::new(TAIL, Keep::Tail);
    }

    pub(super) fn take(&mut self) -> Option<Vec<u8>> {
        (!self.unwritten.is_empty()).then(|| mem::take(&mut self.unwritten))
    }
}
