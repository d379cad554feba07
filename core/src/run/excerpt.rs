//! `Excerpt`, the text that one read of a running child's output gives.

use alloc::format;
use alloc::string::String;
use core::fmt;

use super::code_page::{CodePage, safe_text};
use super::output::line_break_after;
use super::{Piece, utf8};

/// A part of a run's output as text, with both streams in the order in which they were read. It
/// displays as its [text](Self::text).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excerpt {
    text: String,
    missed: u64,
}

impl Excerpt {
    /// The text, with U+FFFD in place of each NUL and of what is not UTF-8. Wherever output was
    /// [missed](Self::missed), it has a line such as `[truncated: 4 bytes omitted]`.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// How many bytes were dropped because of the cap before they could be read.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    pub(super) fn push(&mut self, piece: &Piece, code_page: Option<CodePage>) {
        match piece {
            Piece::Bytes(bytes) => self.push_bytes(bytes, code_page),
            Piece::Missed(count) => self.push_gap(*count),
        }
    }

    pub(super) fn push_bytes(&mut self, bytes: &[u8], code_page: Option<CodePage>) {
        self.text += &safe_text(bytes, code_page);
    }

    /// Adds the truncation line for `count` missed bytes.
    pub(super) fn push_gap(&mut self, count: u64) {
        let line_break = line_break_after(self.text.as_bytes());
        self.text += &format!("{line_break}[truncated: {count} bytes omitted]\n");
        self.missed += count;
    }

    /// The end of the text: as many whole characters as fit in `max_bytes`.
    pub(super) fn last_text(&self, max_bytes: usize) -> &str {
        let cut = self.text.len().saturating_sub(max_bytes);
        let start = cut + utf8::leading_fragment_len(&self.text.as_bytes()[cut..]);
        &self.text[start..]
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
