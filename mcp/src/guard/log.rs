//! What goes to our stderr, and the latest of the server's, which goes into our answers.

use unwedge_core::run::internal::{Form, Transcript};
use unwedge_core::run::{Capture, Keep, Stream};

use crate::prelude::*;
use crate::secrets::Secrets;

/// The most that is quoted.
const QUOTED: usize = 2000;
/// The least that is kept. It is far more, so that secrets are masked before they are cut.
const KEPT: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Log {
    unwritten: Vec<u8>,
    is_within_a_line: bool,
    secrets: Secrets,
    /// The latest pieces of the server's stderr, each with its time.
    tail: VecDeque<(Instant, Vec<u8>)>,
    /// The bytes in `tail`.
    kept: usize,
}

impl Log {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self {
            unwritten: Vec::new(),
            is_within_a_line: false,
            secrets,
            tail: VecDeque::new(),
            kept: 0,
        }
    }

    /// Takes the server's stderr.
    pub(super) fn relay(&mut self, now: Instant, bytes: &[u8]) {
        self.keep(now, &bytes[bytes.len().saturating_sub(KEPT)..]);
        self.write(bytes);
    }

    /// Takes a line of its stdout that is no message. An answer that a crash has cut off must not push
    /// the cause out of the tail.
    pub(super) fn stray(&mut self, now: Instant, line: &[u8]) {
        let mut start = self.secrets.mask(&String::from_utf8_lossy(&line[..line.len().min(KEPT)]));
        if let Some((end, _)) = start.char_indices().nth(QUOTED / 5) {
            start.replace_range(end.., "...\n");
        }
        self.keep(now, start.as_bytes());
        self.write(line);
    }

    fn keep(&mut self, now: Instant, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        self.tail.push_back((now, bytes.into()));
        self.kept += bytes.len();
        while let Some((_, oldest)) = self.tail.front()
            && self.kept - oldest.len() >= KEPT
        {
            self.kept -= oldest.len();
            self.tail.pop_front();
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.unwritten.extend_from_slice(bytes);
        if let Some(last) = bytes.last() {
            self.is_within_a_line = *last != b'\n';
        }
    }

    pub(super) fn warn(&mut self, text: &str) {
        let start = if mem::take(&mut self.is_within_a_line) { "\n" } else { "" };
        self.unwritten.extend(format!("{start}unwedge: {text}\n").into_bytes());
    }

    /// The last lines that the server has written since then, to follow a sentence.
    pub(super) fn postscript(&self, since: Instant) -> String {
        let mut screen = Transcript::new(Capture::new(4 * KEPT, Keep::Head), Form::Clean);
        screen.push(Stream::Stderr, &self.lines_since(since));
        screen.close();
        let text =
            self.secrets.mask(&String::from_utf8_lossy(screen.output(Stream::Stderr).bytes()));
        let mut start = text.len().saturating_sub(QUOTED);
        while !text.is_char_boundary(start) {
            start += 1;
        }
        match text[start..].trim() {
            "" => String::new(),
            text => format!("\n\nThe end of its stderr:\n{text}"),
        }
    }

    /// A secret is known by what comes before it in its line, so this begins with the start of one.
    fn lines_since(&self, since: Instant) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.kept);
        let mut old = 0;
        for (time, piece) in &self.tail {
            bytes.extend_from_slice(piece);
            if *time < since {
                old = bytes.len();
            }
        }
        let start = match memchr::memrchr(b'\n', &bytes[..old]) {
            _ if old == bytes.len() => old,
            Some(end) => end + 1,
            None if self.kept < KEPT => 0,
            // The start of this line is lost. Only its last half is far enough from the cut.
            None => memchr::memchr(b'\n', &bytes[..KEPT / 2]).map_or(KEPT / 2, |end| end + 1),
        };
        bytes.split_off(start)
    }

    pub(super) fn server_ended(&mut self) {
        self.tail.clear();
        self.kept = 0;
    }

    pub(super) fn take(&mut self) -> Option<Vec<u8>> {
        if self.unwritten.is_empty() { None } else { Some(mem::take(&mut self.unwritten)) }
    }
}
