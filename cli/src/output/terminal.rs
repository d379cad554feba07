//! Text for a terminal: escape sequences, styles and tables.

use std::fmt::Display;
use std::io;
use std::sync::LazyLock;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;
use unwedge_cli_common::terminal::{Stream, enable_escapes};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();

pub const ERASE_LINE: &str = "\r\x1b[K";
pub const WRAPPING_OFF: &str = "\x1b[?7l";
pub const WRAPPING_ON: &str = "\x1b[?7h";

/// A wider cell is cut, except in the last column. So one long name or status neither stretches the
/// table, nor pushes its own row aside. The value is a matter of taste.
const MAX_COLUMN_WIDTH: usize = 48;
const COLUMN_GAP: usize = 2;

/// Whether `stream` is a terminal that understands escape sequences.
pub fn supports_escapes(stream: impl Stream) -> bool {
    stream.is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
        && enable_escapes(stream)
}

/// Whether `stream` understands escape sequences, and `NO_COLOR` does not turn styles off.
pub fn supports_styles(stream: impl Stream) -> bool {
    supports_escapes(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// The columns and rows of the terminal on stdout, if it tells them.
pub fn size() -> Option<(usize, usize)> {
    let (columns, rows) = terminal_size::terminal_size_of(io::stdout())?;
    Some((columns.0.into(), rows.0.into()))
}

/// `text` in this style, if stdout supports styles.
pub fn styled(style: Style, text: impl Display) -> String {
    static ENABLED: LazyLock<bool> = LazyLock::new(|| supports_styles(io::stdout()));
    if *ENABLED { format!("{style}{text}{style:#}") } else { text.to_string() }
}

/// A line for each row, with the cells in aligned columns.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let mut rows = rows.to_vec();
    let mut widths = [0; N];
    for row in &mut rows {
        for (cell, width) in row.iter_mut().zip(&mut widths).take(N - 1) {
            fit_to_column(cell);
            *width = cell.width().max(*width);
        }
    }

    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            // `format!` would pad by characters, of which some take two columns and some none.
            let padding = width.saturating_sub(cell.width()) + COLUMN_GAP;
            line += cell;
            line += &" ".repeat(padding);
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}

/// Cuts a cell that is too wide, and ends it with `…`.
fn fit_to_column(cell: &mut String) {
    if cell.width() <= MAX_COLUMN_WIDTH {
        return;
    }
    // This first cut bounds the work of the loop, and allows for characters that have no width.
    *cell = cell.chars().take(4 * MAX_COLUMN_WIDTH).collect();
    while cell.width() >= MAX_COLUMN_WIDTH {
        cell.pop();
    }
    cell.push('…');
}
