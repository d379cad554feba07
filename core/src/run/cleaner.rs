//! `Cleaner`, which turns a stream into the text that a screen would end up showing.
//!
//! The bytes pass through three stages. The `vte` parser splits them into characters, controls and
//! escapes. The [`Interpreter`] turns those into edits, and its [`Screen`](super::screen::Screen)
//! holds the lines that are edited.

use alloc::string::String;
use alloc::vec::Vec;
use core::{fmt, mem};

use super::code_page::{self, CodePage};
use super::controls::Interpreter;
use super::screen::Settle;

/// The control CAN, which makes the parser abandon an escape that it is in the middle of.
const CANCEL: &[u8] = b"\x18";

/// Cleans one stream.
pub(super) struct Cleaner {
    parser: vte::Parser,
    interpreter: Interpreter,
    /// The first bytes of a character whose rest has not come yet. They are held back, because the
    /// parser loses what follows a character that is split between two of its inputs.
    unfinished_char: Vec<u8>,
    /// How many bytes have been pushed.
    raw_len: u64,
    pub(super) code_page: Option<CodePage>,
}

impl Cleaner {
    pub(super) fn new() -> Self {
        Self {
            parser: vte::Parser::new(),
            interpreter: Interpreter::new(),
            unfinished_char: Vec::new(),
            raw_len: 0,
            code_page: None,
        }
    }

    /// Takes the stream's next bytes. If they would overwrite one of `awaited_texts`, that text
    /// settles first.
    pub(super) fn push(&mut self, bytes: &[u8], awaited_texts: Vec<Vec<char>>) {
        self.raw_len += bytes.len() as u64;
        self.interpreter.screen.set_awaited_texts(awaited_texts);

        let bytes = [&self.unfinished_char, bytes].concat();
        let whole_len = code_page::trim_end(&bytes, self.code_page).len();
        let (whole_chars, unfinished_char) = bytes.split_at(whole_len);
        self.unfinished_char = unfinished_char.to_vec();
        self.parse(whole_chars);
    }

    /// Notes that the stream has ended, which makes all of its text final.
    pub(super) fn close(&mut self) {
        let unfinished_char = mem::take(&mut self.unfinished_char);
        self.parse(&unfinished_char);
        self.settle(Settle::Everything);
    }

    /// Makes some of the text final.
    pub(super) fn settle(&mut self, extent: Settle) {
        self.interpreter.screen.settle(extent);
    }

    /// Takes the text that has become final since it was last taken.
    pub(super) fn take_settled(&mut self) -> String {
        self.interpreter.screen.take_settled()
    }

    /// The text that may still be rewritten.
    pub(super) fn unsettled_text(&self) -> String {
        self.interpreter.screen.unsettled_text()
    }

    pub(super) fn raw_len(&self) -> u64 {
        self.raw_len
    }

    /// How many bytes of printed text were replaced or erased before they settled.
    pub(super) fn overwritten(&self) -> u64 {
        self.interpreter.screen.overwritten()
    }

    pub(super) fn assert_invariants(&self) {
        self.interpreter.screen.assert_invariants();
    }

    /// Line ends are handled here and not by the parser, so that an escape which is never finished
    /// hides only the rest of its line.
    fn parse(&mut self, bytes: &[u8]) {
        for (index, line) in code_page::decode(bytes, self.code_page).split('\n').enumerate() {
            let follows_line_end = index > 0;
            if follows_line_end {
                self.parser.advance(&mut Discard, CANCEL);
                self.interpreter.line_feed();
            }
            self.parser.advance(&mut self.interpreter, line.as_bytes());
        }
    }
}

/// Ignores all that the parser reports. It receives [`CANCEL`], which the child did not write.
struct Discard;

impl vte::Perform for Discard {}

impl fmt::Debug for Cleaner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cleaner").finish_non_exhaustive()
    }
}
