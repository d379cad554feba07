//! Makes text from other programs safe to show.

use unwedge_tokio::Inert;

/// The first `max_chars` characters of `text`, followed by `…` if it is longer.
pub fn clip(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Escapes every control character but line breaks and tabs, so that `text` cannot send commands to
/// a terminal. `\r\n` becomes `\n`, and a final line break is dropped.
pub fn escape_controls(text: &str) -> String {
    let lines: Vec<String> = text.lines().map(escape_line).collect();
    lines.join("\n")
}

fn escape_line(line: &str) -> String {
    let parts: Vec<String> = line.split('\t').map(|part| Inert(part).to_string()).collect();
    parts.join("\t")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_counts_characters() {
        assert_eq!(clip("€uro", 4), "€uro");
        assert_eq!(clip("€uro", 2), "€u…");
    }

    #[test]
    fn only_line_breaks_and_tabs_stay_unescaped() {
        assert_eq!(escape_controls("a\tb\nc\n"), "a\tb\nc");
        assert!(!escape_controls("\x1b[2J").contains('\x1b'));
    }
}
