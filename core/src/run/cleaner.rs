//! `Cleaner`, which turns a stream into the text that a screen would end up showing.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::screen::Screen;
use super::utf8;

pub(super) struct Cleaner {
    parser: vte::Parser,
    /// The start of a character. The parser loses what follows one that is split.
    unfinished: Vec<u8>,
    pub(super) screen: Screen,
}

impl Cleaner {
    pub(super) fn new() -> Self {
        Self { parser: vte::Parser::new(), unfinished: Vec::new(), screen: Screen::new() }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let bytes = [&self.unfinished, bytes].concat();
        let (whole, unfinished) = bytes.split_at(utf8::trim_end(&bytes).len());
        self.unfinished = unfinished.into();
        self.parse(whole);
    }

    /// Settles all, as nothing follows.
    pub(super) fn close(&mut self) {
        let unfinished = core::mem::take(&mut self.unfinished);
        self.parse(&unfinished);
        self.screen.settle_all();
    }

    fn parse(&mut self, bytes: &[u8]) {
        for (number, line) in String::from_utf8_lossy(bytes).split('\n').enumerate() {
            if number > 0 {
                // CAN ends any escape, so one that is never finished hides only the rest of its line.
                self.parser.advance(&mut Unseen, b"\x18");
                self.screen.new_line();
            }
            self.parser.advance(&mut self.screen, line.as_bytes());
        }
    }
}

/// Takes the screen's place for a control that the child did not write.
struct Unseen;

impl vte::Perform for Unseen {}

impl fmt::Debug for Cleaner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cleaner").finish_non_exhaustive()
    }
}
