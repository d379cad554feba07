//! Tells whose request a line is or answers, when that line cannot be read.
//!
//! No JSON parser will do. The line may be broken or cut off anywhere, and one string in it may be
//! larger than all that we will hold.

use super::Batch;
use crate::prelude::*;

/// A line with the members of its messages emptied, as in `{"result":{},"id":7}`. That tells whose
/// request it is or answers, in bounded memory and whatever is wrong further in.
#[derive(Debug, Default)]
pub struct Outline {
    kept: Vec<u8>,
    depth: usize,
    is_batch: bool,
    /// For the brackets that are open in `kept`.
    closers: Vec<u8>,
    string: Option<InString>,
    /// Where in `kept` the last member but one ends.
    last_comma: Option<usize>,
}

#[derive(Debug)]
struct InString {
    /// Where in `kept` its content starts.
    start: usize,
    is_escaped: bool,
}

impl Outline {
    const MAX_SIZE: usize = 4 << 20;
    /// A longer string is emptied.
    const MAX_STRING: usize = 1 << 10;

    pub fn of(line: &[u8]) -> String {
        let mut outline = Self::default();
        outline.push(line);
        outline.finish()
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.kept.len() >= Self::MAX_SIZE {
                return;
            }
            let before = self.depth;
            match (&mut self.string, byte) {
                (Some(InString { start, is_escaped: false }), b'"') => {
                    if self.kept.len() - *start > Self::MAX_STRING {
                        self.kept.truncate(*start);
                    }
                    self.string = None;
                }
                (Some(string), _) => {
                    string.is_escaped = byte == b'\\' && !string.is_escaped;
                    if self.kept.len() - string.start > Self::MAX_STRING {
                        continue;
                    }
                }
                (None, b'"') => {
                    let start = self.kept.len() + usize::from(self.keeps(before));
                    self.string = Some(InString { start, is_escaped: false });
                }
                (None, b'[' | b'{') => {
                    self.is_batch |= before == 0 && byte == b'[';
                    self.depth += 1;
                    let closer = if byte == b'[' { b']' } else { b'}' };
                    if self.keeps(before) {
                        self.closers.push(closer);
                    }
                }
                (None, b']' | b'}') => {
                    self.depth = before.saturating_sub(1);
                    self.closers.truncate(self.depth);
                }
                (None, b',') if before == 1 => self.last_comma = Some(self.kept.len()),
                (None, _) if byte.is_ascii_whitespace() => continue,
                (None, _) => {}
            }
            if self.keeps(before.min(self.depth)) {
                self.kept.push(byte);
            }
        }
    }

    fn keeps(&self, depth: usize) -> bool {
        depth <= 1 + usize::from(self.is_batch)
    }

    /// Closes what a line that was cut off has left open.
    pub(super) fn finish(mut self) -> String {
        if let Some(string) = self.string.take().filter(|_| self.keeps(self.depth)) {
            self.kept.truncate(string.start);
            self.kept.push(b'"');
        }
        self.kept.extend(self.closers.iter().rev());
        // Half a member cannot be closed, so that goes.
        if let (Some(comma), Some(&closer)) = (self.last_comma, self.closers.first())
            && Batch::parse(&String::from_utf8_lossy(&self.kept)).is_none()
        {
            self.kept.truncate(comma);
            self.kept.push(closer);
        }
        String::from_utf8_lossy(&self.kept).into()
    }
}
