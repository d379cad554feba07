//! Text in the code page of a Windows console.
//!
//! `cmd` and the system's other programs print that, whereas git, Node and cargo print UTF-8, often into the
//! same pipe. So the code page applies only to the lines that are not UTF-8.

use alloc::borrow::Cow;
use alloc::string::String;

use super::utf8;

/// The most bytes that are held back for the rest of a character.
const MAX_HELD_BYTES: usize = 1024;

/// In each code page with characters of two bytes, both of those are at least this.
const LOWEST_PARTIAL_BYTE: u8 = 0x40;

/// The system's function that decodes a code page.
#[derive(Clone, Copy, Debug)]
pub struct CodePage(pub fn(&[u8]) -> String);

/// Converts bytes to text. Without a code page, U+FFFD stands for whatever is not UTF-8.
pub fn decode(bytes: &[u8], code_page: Option<CodePage>) -> Cow<'_, str> {
    let Some(CodePage(decode_line)) = code_page else { return String::from_utf8_lossy(bytes) };
    let mut text = String::new();
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        match str::from_utf8(line) {
            Ok(line) => text += line,
            Err(_) => text += &decode_line(line),
        }
    }
    text.into()
}

/// As [`decode`], with U+FFFD in place of each NUL.
pub(super) fn safe_text(bytes: &[u8], code_page: Option<CodePage>) -> String {
    decode(bytes, code_page).replace('\0', "\u{FFFD}")
}

/// Returns `bytes` without an end that may be an unfinished character.
pub(super) fn trim_end(bytes: &[u8], code_page: Option<CodePage>) -> &[u8] {
    let whole_utf8 = utf8::trim_end(bytes);
    if code_page.is_none() {
        return whole_utf8;
    }
    let last_line = whole_utf8.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    if str::from_utf8(last_line).is_ok() {
        return whole_utf8;
    }
    let unsure = bytes.iter().rev().take_while(|&&byte| byte >= LOWEST_PARTIAL_BYTE).count();
    if unsure > MAX_HELD_BYTES { bytes } else { &bytes[..bytes.len() - unsure] }
}

#[cfg(test)]
mod tests {
    use super::super::transcript::{Form, Transcript};
    use super::super::{Capture, Keep, Stream};
    use super::*;

    /// Knows the `ü` of code page 850, and the `ソ` of 932, whose second byte is a backslash.
    fn decode_line(mut bytes: &[u8]) -> String {
        let mut text = String::new();
        loop {
            let (character, rest) = match bytes {
                [] => return text,
                [0x81, rest @ ..] => ('ü', rest),
                [0x83, 0x5C, rest @ ..] => ('ソ', rest),
                [ascii @ ..=0x7F, rest @ ..] => (char::from(*ascii), rest),
                [_, rest @ ..] => ('?', rest),
            };
            text.push(character);
            bytes = rest;
        }
    }

    #[test]
    fn each_line_has_its_own_encoding_wherever_the_reads_end() {
        let bytes = [b"gr\x81n \x83\x5C\x83\x5C.\n", "grün ✓\n".as_bytes(), b"\x81"].concat();
        for form in [Form::Raw, Form::Clean] {
            for cut in 0..bytes.len() {
                let mut transcript = Transcript::new(Capture::new(100, Keep::Ends), form)
                    .with_code_page(Some(CodePage(decode_line)));
                transcript.push(Stream::Stdout, &bytes[..cut]);
                transcript.push(Stream::Stdout, &bytes[cut..]);
                transcript.close();

                let output = transcript.output(Stream::Stdout);
                assert_eq!(output.text(), "grün ソソ.\ngrün ✓\nü", "{form:?}, cut at {cut}");
                assert!(form == Form::Clean || output.bytes() == bytes);
            }
        }
    }
}
