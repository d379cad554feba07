//! Text for a terminal: styles, tables, and escapes for control characters.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;
use unwedge_tokio::Inert;

/// Whether `stream` is a terminal that understands escape sequences.
pub fn takes_escapes(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn takes_styles(stream: impl IsTerminal) -> bool {
    takes_escapes(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

/// `text` in this style, if stdout takes styles.
pub fn styled(style: Style, text: impl Display) -> String {
    static ENABLED: LazyLock<bool> = LazyLock::new(|| takes_styles(io::stdout()));
    if *ENABLED { format!("{style}{text}{style:#}") } else { text.to_string() }
}

/// Text with its lines and tabs, and every other control character escaped.
pub fn inert_lines(text: &str) -> String {
    let line = |line: &str| {
        line.split('\t').map(|part| Inert(part).to_string()).collect::<Vec<_>>().join("\t")
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// Rows in aligned columns. A very long cell pushes only its own row aside.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].width()).filter(|&width| width <= 48).max().unwrap_or(0)
    });
    // `format!` would pad by characters, of which some take two columns and some none.
    let pad = |(cell, width): (&String, usize)| {
        cell.clone() + &" ".repeat(width.saturating_sub(cell.width()) + 2)
    };
    let line = |row: &[String; N]| {
        format!("{}\n", row.iter().zip(widths).map(pad).collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
