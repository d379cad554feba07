//! Writing for people: colour, tables, and other sessions' text kept as text.

use std::io::{self, IsTerminal};

use unwedge_tokio::Inert;

/// Whether `stream` is a terminal that understands escape sequences.
pub fn is_smart(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Emphasis on stdout, where it is welcome.
#[derive(Clone, Copy, Debug)]
pub struct Style(bool);

impl Style {
    pub fn for_stdout() -> Self {
        Self(
            is_smart(io::stdout())
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        )
    }

    pub fn bold(self, text: &str) -> String {
        self.wrap(1, text)
    }

    pub fn dim(self, text: &str) -> String {
        self.wrap(2, text)
    }

    fn wrap(self, code: u8, text: &str) -> String {
        if self.0 { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }
}

/// Text with its lines and tabs, and every other control character escaped.
pub fn inert_lines(text: &str) -> String {
    let line = |line: &str| {
        line.split('\t').map(|part| Inert(part).to_string()).collect::<Vec<_>>().join("\t")
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// The start of an id: enough to tell sessions apart, and to address one.
pub fn short_id(id: &str) -> String {
    Inert(&id.chars().take(8).collect::<String>()).to_string()
}

/// Rows in aligned columns. A very long cell pushes only its own row aside.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).filter(|&width| width <= 48).max()
    };
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// The start of `text`, for quoting what may be of any size.
pub fn clip(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
