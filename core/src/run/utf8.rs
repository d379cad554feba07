//! Cutting bytes that may be UTF-8 without splitting a character.

use alloc::string::String;

/// The most bytes that a cut can leave of a character.
pub(super) const STUB: usize = 3;

/// `bytes` without an unfinished character at the end.
pub(super) fn trim_end(bytes: &[u8]) -> &[u8] {
    let unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    let start = (bytes.len().saturating_sub(STUB)..bytes.len()).find(unfinished);
    &bytes[..start.unwrap_or(bytes.len())]
}

/// How many of the first bytes are the rest of a character that began before them.
pub(super) fn stub_len<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> usize {
    bytes.into_iter().take(STUB).take_while(|byte| matches!(byte, 0x80..=0xBF)).count()
}

/// Text with U+FFFD in place of each NUL and of what is not UTF-8.
pub(super) fn safe_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "\u{FFFD}")
}
