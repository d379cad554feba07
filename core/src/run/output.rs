//! `Output`, the kept bytes of a stream and their text.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::code_page::{CodePage, safe_text};

/// What was kept of one output stream. It displays as its [text](Self::text).
///
/// A stream that has passed its cap is *truncated*: only its start, the [head](Self::head), and its
/// end, the [tail](Self::tail), are kept. Neither cut splits a UTF-8 character.
///
/// ```
/// use unwedge_core::run::{Capture, Keep};
///
/// let mut capture = Capture::new(4, Keep::Ends);
/// capture.push(b"abcdefgh");
/// let output = capture.output();
/// assert_eq!(output.to_string(), "ab\n[truncated: 4 of 8 bytes omitted]\ngh");
/// assert_eq!(output.bytes(), b"ab\n[truncated: 4 of 8 bytes omitted]\ngh");
/// assert_eq!([output.head(), output.tail()], [b"ab", b"gh"]);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Output {
    /// The head, followed by the truncation line and the tail if the stream is truncated.
    bytes: Vec<u8>,
    /// Where in `bytes` the head ends.
    head_end: usize,
    /// Where in `bytes` the tail begins.
    tail_start: usize,
    total: u64,
    overwritten: u64,
    /// The text of `bytes`, if that has taken a code page.
    decoded: Option<String>,
}

impl Output {
    /// The output of a stream that has stayed within its cap.
    pub(super) fn complete(bytes: Vec<u8>) -> Self {
        let len = bytes.len();
        Self {
            bytes,
            head_end: len,
            tail_start: len,
            total: len as u64,
            overwritten: 0,
            decoded: None,
        }
    }

    /// The output of a stream of `total` bytes that has passed its cap. The tail is in two parts.
    pub(super) fn truncated(head: &[u8], [older, newer]: [&[u8]; 2], total: u64) -> Self {
        let omitted = total - (head.len() + older.len() + newer.len()) as u64;
        let line_break = line_break_after(head);
        let line = format!("{line_break}[truncated: {omitted} of {total} bytes omitted]\n");
        Self {
            bytes: [head, line.as_bytes(), older, newer].concat(),
            head_end: head.len(),
            tail_start: head.len() + line.len(),
            total,
            overwritten: 0,
            decoded: None,
        }
    }

    /// Records that this is the clean text of `total` raw bytes, of which cleaning lost
    /// `overwritten` bytes of printed text.
    pub(super) fn cleaned_from(self, total: u64, overwritten: u64) -> Self {
        Self { total, overwritten, ..self }
    }

    pub(super) fn with_code_page(self, code_page: Option<CodePage>) -> Self {
        if code_page.is_none() || str::from_utf8(&self.bytes).is_ok() {
            return self;
        }
        Self { decoded: Some(safe_text(&self.bytes, code_page)), ..self }
    }

    /// The kept bytes as they were written or cleaned, whether or not they are UTF-8.
    ///
    /// If the stream is [truncated](Self::is_truncated), a line such as
    /// `[truncated: 4 of 8 bytes omitted]` stands between the head and the tail, so that the two
    /// cannot be taken for the whole. [`head`](Self::head) and [`tail`](Self::tail) have nothing
    /// added.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The exact bytes before the cut, or all of them if there was none.
    pub fn head(&self) -> &[u8] {
        &self.bytes[..self.head_end]
    }

    /// The exact bytes after the cut, or none if there was no cut.
    pub fn tail(&self) -> &[u8] {
        &self.bytes[self.tail_start..]
    }

    /// How many bytes were written, kept or not. For clean text, this counts the raw bytes.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Whether any bytes were left out because of the cap.
    pub fn is_truncated(&self) -> bool {
        self.head_end < self.tail_start
    }

    /// How many bytes of printed text were lost in cleaning, because they were overwritten or
    /// erased. Colours, `\r\n`, padding with spaces and rewriting a character with itself do not
    /// count.
    pub fn overwritten(&self) -> u64 {
        self.overwritten
    }

    /// Text that is safe to hand to a model: [`Self::bytes`], with U+FFFD in place of each NUL and
    /// of what is not UTF-8. If cleaning lost any text, a last line such as
    /// `[overwritten: 3 bytes omitted]` says so.
    ///
    /// On Windows, a line that is not UTF-8 is read in the console's code page.
    pub fn text(&self) -> String {
        let mut text = self.decoded.clone().unwrap_or_else(|| safe_text(&self.bytes, None));
        // This line comes last because `unwedge run` prints the head while the child still runs,
        // before the count is known.
        if self.overwritten > 0 {
            let line_break = line_break_after(&self.bytes);
            text += &format!("{line_break}[overwritten: {} bytes omitted]\n", self.overwritten);
        }
        text
    }
}

/// What must follow `bytes` so that the next text begins on a line of its own.
pub(super) fn line_break_after(bytes: &[u8]) -> &'static str {
    if bytes.is_empty() || bytes.ends_with(b"\n") { "" } else { "\n" }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text())
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("text", &self.text()).field("total", &self.total).finish()
    }
}
