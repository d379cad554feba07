//! A child's standard streams on Windows: named pipes, and no terminal.

pub(crate) mod pipe;
pub(crate) mod terminal;

use unwedge_core::run::internal::{CodePage, decode};

use super::sys::console;

/// What programs here print, besides UTF-8.
pub(crate) const CODE_PAGE: Option<CodePage> = Some(CodePage(console::decode));

/// Internal: the text in a program's output.
pub fn console_text(bytes: &[u8]) -> String {
    decode(bytes, CODE_PAGE).into()
}
