//! Cutting bytes that may be UTF-8 without splitting a character.

/// The length of the longest character, in bytes.
pub(super) const MAX_CHAR_LEN: usize = 4;

/// The most bytes of a character that can lie on one side of a cut through it.
const MAX_FRAGMENT_LEN: usize = MAX_CHAR_LEN - 1;

/// Returns `bytes` without the unfinished character at their end, if there is one.
pub(super) fn trim_end(bytes: &[u8]) -> &[u8] {
    let earliest_start = bytes.len().saturating_sub(MAX_FRAGMENT_LEN);
    for start in earliest_start..bytes.len() {
        if is_unfinished_char(&bytes[start..]) {
            return &bytes[..start];
        }
    }
    bytes
}

/// Whether `bytes` are the start of one character, which more bytes could complete.
fn is_unfinished_char(bytes: &[u8]) -> bool {
    match str::from_utf8(bytes) {
        Ok(_) => false,
        // An error has no length if the input ended too early, as opposed to being invalid.
        Err(error) => error.valid_up_to() == 0 && error.error_len().is_none(),
    }
}

/// Counts the bytes at the start that are the rest of a character which began before them.
pub(super) fn leading_fragment_len<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> usize {
    let is_continuation = |byte: &&u8| matches!(byte, 0x80..=0xBF);
    bytes.into_iter().take(MAX_FRAGMENT_LEN).take_while(is_continuation).count()
}
