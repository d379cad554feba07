//! `Screen`: the last lines of a stream, which its writer may still rewrite.
//!
//! Text on the screen *settles* when it is appended to the final text, which is never changed
//! again. A line settles when it scrolls off the top, or when a reader wants it. No timer settles
//! text, because the result would then depend on the speed of the machine.
//!
//! A reader may want the last line before it is finished, as with a prompt. That line then stays on
//! the screen, and the screen remembers how much of it has settled. If the line only grows, the rest
//! follows later. If it is rewritten, the new version settles as a line of its own.
//!
//! No text is lost in silence: apart from spaces that only pad or erase, each character that reaches
//! the screen either settles or is counted as overwritten. So an edit that replaces or removes cells
//! takes two steps first:
//!
//! 1. [`Screen::save_awaited_text`] settles everything if the edit would destroy a text that a
//!    search is waiting for.
//! 2. [`Screen::count_as_overwritten`] counts what is destroyed.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use core::{iter, mem};

/// The height of the screen, which limits how far up a writer can go to rewrite a line. It is a
/// guess at the tallest progress display.
const ROWS: usize = 64;
/// The width of the screen. It bounds the screen's memory, and is far more than a real terminal has.
/// A longer line goes on in the next row, and is joined again in the text.
const COLUMNS: usize = 4096;
/// The most blanks that one escape can make, so that a few bytes cannot become a flood of spaces.
/// It is about the width of a very wide terminal.
const MAX_BLANKS: usize = 256;

/// How much of a screen to settle.
#[derive(Clone, Copy, Debug)]
pub(super) enum Settle {
    /// The finished lines above the cursor, except for a display that is being redrawn.
    FinishedLines,
    /// All of it as it stands, including an unfinished last line.
    Everything,
}

/// One character on the screen.
#[derive(Clone, Copy, Debug)]
struct Cell {
    character: char,
    /// Whether overwriting the cell would lose text: it is not padding, and has not settled.
    is_unsettled_text: bool,
}

const BLANK: Cell = Cell { character: ' ', is_unsettled_text: false };

/// One row of the screen.
#[derive(Clone, Debug, Default)]
struct Line {
    cells: Vec<Cell>,
    /// Whether it was written over. Spaces at its end may then only be there to hide older text.
    is_rewritten: bool,
    /// Whether it reached the screen's width, and goes on in the next row.
    is_wrapped: bool,
}

/// The lines that may still be rewritten, and a cursor in them.
///
/// # Invariants
///
/// - There are between one and [`ROWS`] lines, and the cursor is on one of them.
/// - No line has more than [`COLUMNS`] cells. The cursor may be past the end of its line.
#[derive(Clone, Debug)]
pub(super) struct Screen {
    lines: VecDeque<Line>,
    /// The cursor's index in `lines`.
    row: usize,
    column: usize,
    /// How many rows the writer has moved the cursor up, and not yet down again.
    rows_moved_up: usize,
    /// How many of the last lines are a display that the writer redraws, such as a list of progress
    /// bars. This is the farthest that the cursor has moved up since a line was last added.
    display_height: usize,
    /// What has already settled of the first line, because it was read before it was finished.
    settled_prefix: String,
    /// Text that has settled, and has not been taken yet.
    settled: String,
    /// How many bytes of printed text were replaced or erased before they settled.
    overwritten: u64,
    /// The texts that searches are waiting for.
    awaited_texts: Vec<Vec<char>>,
}

/// Settling text.
impl Screen {
    pub(super) fn new() -> Self {
        Self {
            lines: VecDeque::from([Line::default()]),
            row: 0,
            column: 0,
            rows_moved_up: 0,
            display_height: 0,
            settled_prefix: String::new(),
            settled: String::new(),
            overwritten: 0,
            awaited_texts: Vec::new(),
        }
    }

    pub(super) fn overwritten(&self) -> u64 {
        self.overwritten
    }

    /// Sets the texts that must settle before they are overwritten.
    pub(super) fn set_awaited_texts(&mut self, texts: Vec<Vec<char>>) {
        self.awaited_texts = texts;
    }

    /// Takes the text that has settled since it was last taken.
    pub(super) fn take_settled(&mut self) -> String {
        mem::take(&mut self.settled)
    }

    /// The text that settling everything would give.
    pub(super) fn unsettled_text(&self) -> String {
        // `settled` starts out empty: `Transcript::with_cleaner` takes it after each change.
        let mut copy = self.clone();
        copy.settle(Settle::Everything);
        copy.settled
    }

    pub(super) fn settle(&mut self, extent: Settle) {
        match extent {
            Settle::FinishedLines => {
                // The last line is never finished. The `display_height` lines above it stay too, as
                // the writer will probably go up to redraw them, and so do any from the cursor down.
                let lines_above_display = self.last_row().saturating_sub(self.display_height);
                self.scroll_off(lines_above_display.min(self.row));
            }
            Settle::Everything => {
                self.scroll_off(self.last_row());
                self.settle_unfinished_line();
            }
        }
    }

    /// Panics unless the type's invariants hold, and all settled text has been taken.
    pub(super) fn assert_invariants(&self) {
        assert!((1..=ROWS).contains(&self.lines.len()), "the screen has the wrong height");
        assert!(self.row < self.lines.len(), "the cursor is below the screen");
        assert!(self.lines.iter().all(|line| line.cells.len() <= COLUMNS), "a line is too wide");
        assert!(self.settled.is_empty(), "settled text was left on the screen");
    }

    fn last_row(&self) -> usize {
        self.lines.len() - 1
    }

    /// Settles the first `count` lines and removes them. A cursor that was on one of them ends up
    /// on the first line that remains.
    fn scroll_off(&mut self, count: usize) {
        debug_assert!(count < self.lines.len(), "the last line always stays");
        for _ in 0..count {
            let Some(line) = self.lines.pop_front() else { break };
            let text = text_of(&line.cells);
            if line.is_rewritten && !line.is_wrapped {
                self.settle_first_line(text.trim_end_matches(' '));
            } else {
                self.settle_first_line(&text);
            }
            if !line.is_wrapped {
                self.settled.push('\n');
            }
            self.settled_prefix.clear();
        }
        self.row = self.row.saturating_sub(count);
    }

    /// Settles the only line as it stands, but leaves it on the screen.
    fn settle_unfinished_line(&mut self) {
        let text = text_of(&self.lines[0].cells);
        if !self.adds_nothing(&text) {
            self.settle_first_line(&text);
            self.settled_prefix = text;
        }
        for cell in &mut self.lines[0].cells {
            cell.is_unsettled_text = false;
        }
    }

    /// Settles whatever is new in `text`, which is the first line's.
    fn settle_first_line(&mut self, text: &str) {
        if let Some(rest) = text.strip_prefix(&self.settled_prefix) {
            self.settled.push_str(rest);
        } else if !self.adds_nothing(text) {
            // The line was rewritten after a part of it had settled, so it comes again in full.
            self.settled.push('\n');
            self.settled.push_str(text);
        }
    }

    /// Whether the first line's `text` need not settle, because it was erased and is empty, or is what
    /// has already settled less some spaces at the end, as `$` is after `$ `.
    fn adds_nothing(&self, text: &str) -> bool {
        match self.settled_prefix.strip_prefix(text) {
            Some(rest) => text.is_empty() || rest.trim().is_empty(),
            None => false,
        }
    }
}

/// Moving the cursor.
impl Screen {
    pub(super) fn column(&self) -> usize {
        self.column
    }

    pub(super) fn new_line(&mut self) {
        self.move_down(1);
        self.column = 0;
    }

    /// Moves down, adding lines at the bottom and scrolling others off the top as needed.
    pub(super) fn move_down(&mut self, rows: usize) {
        // A writer that goes further down than it came up has left its display behind.
        let moves_below_display = rows > self.rows_moved_up;
        if moves_below_display {
            self.display_height = 0;
        }
        self.rows_moved_up = self.rows_moved_up.saturating_sub(rows);

        // As with `MAX_BLANKS`, a few bytes must not become a flood of empty lines.
        self.row += rows.min(ROWS);
        if self.row >= self.lines.len() {
            self.lines.resize_with(self.row + 1, Line::default);
        }
        self.scroll_off(self.lines.len().saturating_sub(ROWS));
    }

    /// Moves up, but no further than the first line that has not settled. The whole distance still
    /// counts towards `display_height`, so that those lines are held back for the next redraw.
    pub(super) fn move_up(&mut self, rows: usize) {
        self.rows_moved_up = ROWS.min(self.rows_moved_up + rows);
        self.display_height = self.display_height.max(self.rows_moved_up);
        self.row = self.row.saturating_sub(rows);
    }

    pub(super) fn move_left(&mut self, columns: usize) {
        self.move_to_column(self.column.saturating_sub(columns));
    }

    pub(super) fn move_right(&mut self, columns: usize) {
        self.move_to_column(self.column + columns);
    }

    /// Moves within the cursor's line, but no further than its end or column [`MAX_BLANKS`],
    /// whichever is later.
    pub(super) fn move_to_column(&mut self, column: usize) {
        let farthest = self.lines[self.row].cells.len().max(MAX_BLANKS);
        self.column = column.min(farthest);
    }

    /// Moves to an empty line below all that is written.
    pub(super) fn move_below_text(&mut self) {
        self.row = self.last_row();
        if !self.lines[self.row].cells.is_empty() {
            self.move_down(1);
        }
    }
}

/// Editing.
impl Screen {
    /// Writes a character at the cursor, and moves the cursor past it.
    pub(super) fn write(&mut self, character: char) {
        if self.column >= COLUMNS {
            self.lines[self.row].is_wrapped = true;
            self.new_line();
        }
        if let Some(old) = self.lines[self.row].cells.get(self.column)
            && old.character != character
        {
            self.save_awaited_text(self.row, self.column..self.column + 1);
        }

        // Saving a text can move the cursor to another line, so its line is looked up again.
        if self.column < self.lines[self.row].cells.len() {
            self.replace_cell(character);
        } else {
            self.append_cell(character);
        }
        self.column += 1;
    }

    fn replace_cell(&mut self, character: char) {
        if self.lines[self.row].cells[self.column].character != character {
            self.count_as_overwritten(self.row, self.column..self.column + 1);
            // A space that is written over text only erases it, and is not text itself.
            let cell = Cell { character, is_unsettled_text: character != ' ' };
            self.lines[self.row].cells[self.column] = cell;
        }
        self.lines[self.row].is_rewritten = true;
    }

    /// Extends the cursor's line with blanks up to the cursor, and then with `character`.
    fn append_cell(&mut self, character: char) {
        let cells = &mut self.lines[self.row].cells;
        // The cursor can be far past the line's end, if it has moved up or down from a longer line.
        self.column = self.column.min(cells.len() + MAX_BLANKS);
        cells.resize(self.column, BLANK);

        // A space after text may separate data. Any other space is only padding.
        let follows_text = cells.last().is_some_and(|cell| cell.is_unsettled_text);
        cells.push(Cell { character, is_unsettled_text: character != ' ' || follows_text });
    }

    /// Blanks these columns of the cursor's line, or removes them if they reach its end.
    pub(super) fn erase(&mut self, columns: Range<usize>) {
        self.save_awaited_text(self.row, columns.clone());
        self.count_as_overwritten(self.row, columns.clone());

        let line = &mut self.lines[self.row];
        if columns.end < line.cells.len() {
            line.cells[columns].fill(BLANK);
        } else {
            line.cells.truncate(columns.start);
            line.is_wrapped = false;
        }
    }

    /// Erases the rest of the cursor's line, and removes the lines below it.
    pub(super) fn erase_to_bottom(&mut self) {
        // `save_awaited_text` can remove lines, so the height is checked again in each round.
        let mut row = self.row + 1;
        while row < self.lines.len() {
            self.save_awaited_text(row, 0..COLUMNS);
            row += 1;
        }

        self.erase(self.column..usize::MAX);
        while self.last_row() > self.row {
            self.count_as_overwritten(self.last_row(), 0..COLUMNS);
            self.lines.pop_back();
        }
    }

    /// Starts afresh on an empty screen. What the screen held is settled, not lost.
    pub(super) fn clear(&mut self) {
        self.move_below_text();
        self.scroll_off(self.row);
        self.column = 0;
    }

    /// Removes `count` cells at the cursor, and moves the rest of the line to the left.
    pub(super) fn delete(&mut self, count: usize) {
        let columns = self.column..self.column + count;
        self.save_awaited_text(self.row, columns.clone());
        self.count_as_overwritten(self.row, columns.clone());

        let cells = &mut self.lines[self.row].cells;
        cells.drain(clamp(columns, cells.len()));
    }

    /// Inserts `count` blanks at the cursor, which may push cells off the right edge of the screen.
    pub(super) fn insert_blanks(&mut self, count: usize) {
        self.save_awaited_text(self.row, self.column..COLUMNS);

        let cells = &mut self.lines[self.row].cells;
        let index = self.column.min(cells.len());
        cells.splice(index..index, iter::repeat_n(BLANK, count.min(MAX_BLANKS)));

        self.count_as_overwritten(self.row, COLUMNS..usize::MAX);
        self.lines[self.row].cells.truncate(COLUMNS);
    }

    /// Settles everything if a change to these cells would destroy an awaited text. Only the last
    /// line then remains, with the cursor on it.
    fn save_awaited_text(&mut self, row: usize, columns: Range<usize>) {
        let is_at_risk = |text: &Vec<char>| self.has_unsettled_match(text, row, &columns);
        if let Some(index) = self.awaited_texts.iter().position(is_at_risk) {
            // A search ends at the first occurrence of its text, so later ones need no saving.
            self.awaited_texts.swap_remove(index);
            self.settle(Settle::Everything);
        }
    }

    /// Whether an occurrence of `text` that has not settled lies at least partly in these cells.
    fn has_unsettled_match(&self, text: &[char], row: usize, columns: &Range<usize>) -> bool {
        let cells = &self.lines[row].cells;
        // The earliest occurrence that touches the columns has only its last character in them.
        let earliest_start = (columns.start + 1).saturating_sub(text.len());
        for start in earliest_start..columns.end.min(cells.len()) {
            let end = start + text.len();
            let Some(candidate) = cells.get(start..end) else { break };
            if !candidate.iter().map(|cell| &cell.character).eq(text) {
                continue;
            }
            // An occurrence within `settled_prefix` needs no saving, as readers have it already. This
            // matters when a shell redraws its line, prompt included, as the user types: a search for
            // the next prompt must not take the redrawn one for a new one.
            let has_settled = row == 0 && self.settled_prefix.starts_with(&text_of(&cells[..end]));
            if !has_settled {
                return true;
            }
        }
        false
    }

    /// Counts the text in these cells, which are about to be replaced or removed.
    fn count_as_overwritten(&mut self, row: usize, columns: Range<usize>) {
        let cells = &self.lines[row].cells;
        for cell in &cells[clamp(columns, cells.len())] {
            if cell.is_unsettled_text {
                self.overwritten += cell.character.len_utf8() as u64;
            }
        }
    }
}

fn text_of(cells: &[Cell]) -> String {
    cells.iter().map(|cell| cell.character).collect()
}

/// The part of `columns` that exists in a line of `len` cells.
fn clamp(columns: Range<usize>, len: usize) -> Range<usize> {
    columns.start.min(len)..columns.end.min(len)
}
