//! A command line on Windows, where a program gets one text and splits that into arguments itself.
//!
//! These are the rules of the C runtime, which nearly all programs follow. `cmd` and its batch files do not.

use alloc::string::String;
use alloc::vec::Vec;
use core::iter::repeat_n;

const QUOTE: u16 = b'"' as u16;
const BACKSLASH: u16 = b'\\' as u16;
const SPACE: u16 = b' ' as u16;
const TAB: u16 = b'\t' as u16;

/// Adds an argument to a line. Both are in UTF-16.
pub fn append(line: &mut Vec<u16>, argument: &[u16]) {
    if !line.is_empty() {
        line.push(SPACE);
    }
    let is_special = |unit: &u16| matches!(*unit, SPACE | TAB | QUOTE);
    if !argument.is_empty() && !argument.iter().any(is_special) {
        line.extend(argument);
        return;
    }

    // Backslashes are doubled only where a quote follows them.
    line.push(QUOTE);
    let mut backslashes = 0;
    for &unit in argument {
        if unit == QUOTE {
            line.extend(repeat_n(BACKSLASH, backslashes + 1));
        }
        backslashes = if unit == BACKSLASH { backslashes + 1 } else { 0 };
        line.push(unit);
    }
    line.extend(repeat_n(BACKSLASH, backslashes));
    line.push(QUOTE);
}

/// The arguments in a line, with the program first.
pub fn split(line: &str) -> Vec<String> {
    let mut arguments = Vec::new();
    let mut current: Option<String> = None;
    let mut is_quoted = false;
    let mut backslashes = 0;
    for character in line.chars() {
        if matches!(character, ' ' | '\t') && !is_quoted {
            arguments.extend(current.take());
        } else if character == '"' {
            let argument = current.get_or_insert_default();
            argument.truncate(argument.len() - usize::div_ceil(backslashes, 2));
            if backslashes % 2 == 1 {
                argument.push('"');
            } else {
                is_quoted = !is_quoted;
            }
        } else {
            current.get_or_insert_default().push(character);
        }
        backslashes = if character == '\\' { backslashes + 1 } else { 0 };
    }
    arguments.extend(current);
    arguments
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn join(arguments: &[impl AsRef<str>]) -> String {
        let mut line = Vec::new();
        for argument in arguments {
            append(&mut line, &argument.as_ref().encode_utf16().collect::<Vec<_>>());
        }
        String::from_utf16(&line).unwrap()
    }

    #[test]
    fn only_what_needs_it_is_quoted() {
        let line = join(&[r"C:\a\b.exe", "", r"C:\My Files\", r#"say \"hi""#, "a&b"]);
        assert_eq!(line, r#"C:\a\b.exe "" "C:\My Files\\" "say \\\"hi\"" a&b"#);
    }

    proptest! {
        #[test]
        fn any_arguments_come_back(arguments in prop::collection::vec(r#"[a é\t"\\]{0,6}"#, 1..5)) {
            prop_assert_eq!(split(&join(&arguments)), arguments);
        }
    }
}
