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
    overwritten: u64,
}

impl Output {
    pub(super) fn new(kept: Vec<u8>, cut: usize, total: u64) -> Self {
        let cut = if total > kept.len() as u64 { cut } else { kept.len() };
        Self { kept, cut, whole: total, total, overwritten: 0 }
    }

    pub(super) fn cleaned_from(self, total: u64, overwritten: u64) -> Self {
        Self { total, overwritten, ..self }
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

    /// Whether any bytes were left out because of the cap.
    pub fn is_truncated(&self) -> bool {
        self.omitted() > 0
    }

    /// How many bytes of printed text were lost in cleaning, because they were overwritten or erased.
    pub fn overwritten(&self) -> u64 {
        self.overwritten
    }

    /// The kept bytes, with a line such as `[truncated: 4 of 8 bytes omitted]` at the cut, and one
    /// such as `[overwritten: 3 bytes omitted]` at the end if cleaning lost any text.
    pub fn bytes_with_notice(&self) -> Cow<'_, [u8]> {
        if !self.is_truncated() && self.overwritten == 0 {
            return Cow::Borrowed(&self.kept);
        }
        let mut bytes = self.head().to_vec();
        if self.is_truncated() {
            let notice = format!("[truncated: {} of {} bytes omitted]", self.omitted(), self.whole);
            push_line(&mut bytes, &notice);
        }
        bytes.extend_from_slice(self.tail());
        // It comes last, since the head may have been printed before the count was known.
        if self.overwritten > 0 {
            push_line(&mut bytes, &format!("[overwritten: {} bytes omitted]", self.overwritten));
        }
        Cow::Owned(bytes)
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

fn push_line(bytes: &mut Vec<u8>, line: &str) {
    if !bytes.is_empty() && !bytes.ends_with(b"\n") {
        bytes.push(b'\n');
    }
    bytes.extend_from_slice(line.as_bytes());
    bytes.push(b'\n');
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("text", &self.text()).field("total", &self.total).finish()
    }
}
