//! The guard's stderr, and the excerpts of the server's stderr that explain a failure.
//!
//! Three things go to the guard's stderr: the server's stderr, the lines on the server's stdout that
//! are no messages, and the guard's own warnings. That output is not masked, as it goes to the
//! client's log. The latest of the first two is also retained, so that a failure can quote it. Secrets
//! are masked in such an excerpt, because a model reads it.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use unwedge_core::Instant;
use unwedge_core::run::internal::{Form, Transcript};
use unwedge_core::run::{Capture, Keep, Stream};

use crate::secrets::Secrets;

/// The most bytes in an excerpt: a guess at enough for a stack trace, without crowding the context of
/// the model that reads it.
const MAX_EXCERPT: usize = 2000;
/// How many of the latest bytes are retained, at least. It is far more than an excerpt, so that a
/// secret is masked as a whole before the excerpt's cut can split it.
const RETAINED: usize = 16 << 10;
/// How many characters of a stray line on stdout are retained. Such a line may be a long response that
/// a crash has cut off, and must not push the cause of the crash out of the excerpt. So it gets only
/// a small share.
const MAX_STRAY_LINE: usize = MAX_EXCERPT / 5;

/// The bytes of one read from the server.
#[derive(Debug)]
struct Chunk {
    arrived: Instant,
    bytes: Vec<u8>,
}

/// # Invariants
/// - `recent_bytes` is the total length of the chunks in `recent`.
/// - Without its oldest chunk, `recent` holds fewer than [`RETAINED`] bytes.
#[derive(Debug)]
pub(super) struct StderrLog {
    /// What the driver has yet to write to our stderr.
    unwritten: Vec<u8>,
    /// Whether the output so far ends without a line feed.
    is_mid_line: bool,
    secrets: Secrets,
    /// The latest output of the running server, the oldest first.
    recent: VecDeque<Chunk>,
    recent_bytes: usize,
}

impl StderrLog {
    pub(super) fn new(secrets: Secrets) -> Self {
        Self {
            unwritten: Vec::new(),
            is_mid_line: false,
            secrets,
            recent: VecDeque::new(),
            recent_bytes: 0,
        }
    }

    /// Passes on bytes from the server's stderr.
    pub(super) fn push_server_stderr(&mut self, now: Instant, bytes: &[u8]) {
        let end = &bytes[bytes.len().saturating_sub(RETAINED)..];
        self.retain(now, end);
        self.write(bytes);
    }

    /// Passes on a line from the server's stdout that is not forwarded to the client.
    pub(super) fn push_stray_line(&mut self, now: Instant, line: &[u8]) {
        // Mask first, since the cut below could split a secret so that it is no longer recognised.
        let start = &line[..line.len().min(RETAINED)];
        let mut shortened = self.secrets.mask(&String::from_utf8_lossy(start));
        if let Some((cut, _)) = shortened.char_indices().nth(MAX_STRAY_LINE) {
            shortened.replace_range(cut.., "...\n");
        }
        self.retain(now, shortened.as_bytes());
        self.write(line);
    }

    /// Writes a warning of the guard's, on a line of its own.
    pub(super) fn warn(&mut self, text: &str) {
        if self.is_mid_line {
            self.write(b"\n");
        }
        self.write(format!("unwedge: {text}\n").as_bytes());
    }

    /// Takes the bytes that are to be written to our stderr, if there are any.
    pub(super) fn take_unwritten(&mut self) -> Option<Vec<u8>> {
        if self.unwritten.is_empty() { None } else { Some(mem::take(&mut self.unwritten)) }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.unwritten.extend_from_slice(bytes);
        if let Some(&last) = bytes.last() {
            self.is_mid_line = last != b'\n';
        }
    }

    /// Stores bytes for later excerpts, and drops the chunks that are no longer needed.
    fn retain(&mut self, now: Instant, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        self.recent.push_back(Chunk { arrived: now, bytes: bytes.into() });
        self.recent_bytes += bytes.len();

        while let Some(oldest) = self.recent.front()
            && self.recent_bytes - oldest.bytes.len() >= RETAINED
        {
            self.recent_bytes -= oldest.bytes.len();
            self.recent.pop_front();
        }
    }

    /// Forgets the output of a server that has ended, so that it is not quoted for the next.
    pub(super) fn clear_recent(&mut self) {
        self.recent.clear();
        self.recent_bytes = 0;
    }

    /// The end of what the server has written from `since` on, masked, as a paragraph to append to
    /// the reason for a failure. It is empty if the server has written nothing.
    pub(super) fn excerpt(&self, since: Instant) -> String {
        let text = self.secrets.mask(&clean_text(&self.lines_since(since)));

        let mut start = text.len().saturating_sub(MAX_EXCERPT);
        while !text.is_char_boundary(start) {
            start += 1;
        }
        match text[start..].trim() {
            "" => String::new(),
            excerpt => format!("\n\nThe end of its stderr:\n{excerpt}"),
        }
    }

    /// The retained output from `since` on. It is extended back to the start of a line, because a
    /// secret is recognised by what precedes it in its line.
    fn lines_since(&self, since: Instant) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.recent_bytes);
        let mut first_new_byte = 0;
        for chunk in &self.recent {
            bytes.extend_from_slice(&chunk.bytes);
            if chunk.arrived < since {
                first_new_byte = bytes.len();
            }
        }
        if first_new_byte == bytes.len() {
            return Vec::new();
        }

        let start = start_of_line(&bytes, first_new_byte);
        bytes.split_off(start)
    }

    pub(super) fn assert_invariants(&self) {
        let total: usize = self.recent.iter().map(|chunk| chunk.bytes.len()).sum();
        assert_eq!(self.recent_bytes, total);
        if let Some(oldest) = self.recent.front() {
            assert!(total - oldest.bytes.len() < RETAINED);
        }
    }
}

/// Where in the `retained` output to start quoting the line that includes the byte at `offset`.
fn start_of_line(retained: &[u8], offset: usize) -> usize {
    if let Some(line_feed) = memchr::memrchr(b'\n', &retained[..offset]) {
        return line_feed + 1;
    }
    // `StderrLog` drops no output until it holds `RETAINED` bytes. With fewer, the first line still
    // has its start.
    if retained.len() < RETAINED {
        return 0;
    }

    // The start of the first line may be lost, so a secret in what remains might not be recognised.
    // So skip that line. If it is very long, skip only half of `RETAINED`, which is a guess at more
    // than a secret's length.
    let safe_distance = RETAINED / 2;
    match memchr::memchr(b'\n', &retained[..safe_distance]) {
        Some(line_feed) => line_feed + 1,
        None => safe_distance,
    }
}

/// Output as a terminal would show it: without escape sequences, or lines that were overwritten.
fn clean_text(output: &[u8]) -> String {
    // The retained output is under `2 * RETAINED` bytes: its oldest chunk has at most `RETAINED`, and
    // the others have fewer together. Twice that capacity leaves a wide margin, so that the transcript
    // need not cut it.
    let mut transcript = Transcript::new(Capture::new(4 * RETAINED, Keep::Head), Form::Clean);
    transcript.push(Stream::Stderr, output);
    transcript.close();
    String::from_utf8_lossy(transcript.output(Stream::Stderr).head()).into_owned()
}
