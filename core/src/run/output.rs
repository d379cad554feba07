//! `Output`, the kept bytes of a stream and their text.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::utf8;

/// What was kept of one output stream.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Output {
    kept: Vec<u8>,
    /// Where in `kept` the omitted bytes were.
    cut: usize,
    /// The length of what was cut from, which cleaning makes less than what was written.
    whole: u64,
    total: u64,
}

impl Output {
    pub(super) fn new(kept: Vec<u8>, cut: usize, total: u64) -> Self {
        let cut = if total > kept.len() as u64 { cut } else { kept.len() };
        Self { kept, cut, whole: total, total }
    }

    pub(super) fn cleaned_from(self, total: u64) -> Self {
        Self { total, ..self }
    }

    /// The kept bytes as they were written or cleaned: the head, then the tail, with no notice.
    pub fn bytes(&self) -> &[u8] {
        &self.kept
    }

    /// The bytes before the cut, or all of them if there was none.
    pub fn head(&self) -> &[u8] {
        &self.kept[..self.cut]
    }

    /// The bytes after the cut.
    pub fn tail(&self) -> &[u8] {
        &self.kept[self.cut..]
    }

    /// How many bytes were written, kept or not.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Whether any bytes were left out.
    pub fn is_truncated(&self) -> bool {
        self.omitted() > 0
    }

    /// The kept bytes, with a line such as `[truncated: 4 of 8 bytes omitted]` at the cut.
    pub fn bytes_with_notice(&self) -> Cow<'_, [u8]> {
        if !self.is_truncated() {
            return Cow::Borrowed(&self.kept);
        }
        let start = if matches!(self.head().last(), None | Some(b'\n')) { "" } else { "\n" };
        let (omitted, total) = (self.omitted(), self.whole);
        let notice = format!("{start}[truncated: {omitted} of {total} bytes omitted]\n");
        Cow::Owned([self.head(), notice.as_bytes(), self.tail()].concat())
    }

    /// Text that is safe to hand to a model: [`Self::bytes_with_notice`], with U+FFFD in place of
    /// each NUL and of what is not UTF-8.
    pub fn text(&self) -> String {
        utf8::safe_text(&self.bytes_with_notice())
    }

    fn omitted(&self) -> u64 {
        self.whole - self.kept.len() as u64
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("text", &self.text()).field("total", &self.total).finish()
    }
}
