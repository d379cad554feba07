//! `Screen`: the last lines of a stream, which its writer may still rewrite.
//!
//! Each printed character either settles, and so is in the final text, or is counted as overwritten.
//! So whatever replaces or removes cells calls `Screen::lose` on them first. Before that, it
//! calls `Screen::rescue`, so that a text which a search waits for settles and is not lost.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

/// How far up a writer can go to rewrite a line.
const ROWS: usize = 64;
/// A longer line goes on in the next row, and is joined again in the text.
const COLUMNS: usize = 4096;
/// The most blanks that one escape can make.
const MAX_BLANKS: usize = 256;

#[derive(Clone, Copy, Debug)]
struct Cell {
    character: char,
    /// Whether it is printed text of which there is no other copy: not padding, and not yet settled.
    is_only_copy: bool,
}

const BLANK: Cell = Cell { character: ' ', is_only_copy: false };

fn text_of(cells: &[Cell]) -> String {
    cells.iter().map(|cell| cell.character).collect()
}

/// A character that stands for a control, and does nothing to a terminal.
fn picture_of(control: char) -> char {
    const CONTROL_PICTURES: u32 = 0x2400;
    match control {
        '\0'..='\x1f' => char::from_u32(CONTROL_PICTURES + u32::from(control))
            .expect("Unicode has a picture for each C0 control"),
        '\x7f' => '␡',
        '\u{85}' => '␤',
        _ => char::REPLACEMENT_CHARACTER,
    }
}

/// What came just before. BEL, SO and SI are mostly meant for the terminal, but can also separate
/// fields, so they are shown only with text on both sides.
#[derive(Clone, Copy, Debug, Default)]
enum Previous {
    #[default]
    Other,
    Text,
    /// Text, and then one of those three.
    HeldControl(char),
}

#[derive(Clone, Debug, Default)]
struct Line {
    cells: Vec<Cell>,
    /// Whether spaces at its end may only be there to hide older text.
    is_rewritten: bool,
    is_wrapped: bool,
}

/// The lines that have not settled, and a cursor in them. Text that has settled is final.
#[derive(Clone, Debug)]
pub(super) struct Screen {
    /// There is always one.
    lines: VecDeque<Line>,
    row: usize,
    column: usize,
    /// How far the cursor has gone up and not yet come down.
    raised: usize,
    /// The height of what is being redrawn, until a line is added below it.
    reach: usize,
    /// What had to settle of the first line before it was finished.
    shown: String,
    settled: String,
    previous: Previous,
    /// How many bytes of printed text were replaced or erased before they settled.
    overwritten: u64,
    /// The texts that searches wait for.
    awaited: Vec<Vec<char>>,
}

impl Screen {
    pub(super) fn new() -> Self {
        Self {
            lines: [Line::default()].into(),
            row: 0,
            column: 0,
            raised: 0,
            reach: 0,
            shown: String::new(),
            settled: String::new(),
            previous: Previous::Other,
            overwritten: 0,
            awaited: Vec::new(),
        }
    }

    pub(super) fn overwritten(&self) -> u64 {
        self.overwritten
    }

    /// Sets the texts that must settle before they are overwritten.
    pub(super) fn protect(&mut self, awaited: Vec<Vec<char>>) {
        self.awaited = awaited;
    }

    pub(super) fn take_settled(&mut self) -> String {
        core::mem::take(&mut self.settled)
    }

    /// Settles the finished lines above what is being redrawn.
    pub(super) fn settle_lines(&mut self) {
        self.settle_above((self.lines.len() - 1).saturating_sub(self.reach).min(self.row));
    }

    /// Settles all, as it stands. If the last line is then rewritten, it comes again as a new one.
    pub(super) fn settle_all(&mut self) {
        self.settle_above(self.lines.len() - 1);
        let text = text_of(&self.lines[0].cells);
        if !self.has_shown(&text) {
            self.settle(&text);
            self.shown = text;
        }
        for cell in &mut self.lines[0].cells {
            cell.is_only_copy = false;
        }
    }

    /// What [`Self::settle_all`] would add.
    pub(super) fn unsettled(&self) -> String {
        let mut copy = self.clone();
        copy.settle_all();
        copy.settled
    }

    fn settle_above(&mut self, row: usize) {
        for _ in 0..row {
            let Some(line) = self.lines.pop_front() else { break };
            let text = text_of(&line.cells);
            let hides = line.is_rewritten && !line.is_wrapped;
            self.settle(if hides { text.trim_end_matches(' ') } else { &text });
            self.settled.extend((!line.is_wrapped).then_some('\n'));
            self.shown.clear();
        }
        self.row = self.row.saturating_sub(row);
    }

    /// Adds what is new in the first line.
    fn settle(&mut self, text: &str) {
        match text.strip_prefix(&self.shown) {
            Some(rest) => self.settled.push_str(rest),
            None if self.has_shown(text) => {}
            None => self.settled.extend(["\n", text]),
        }
    }

    fn has_shown(&self, text: &str) -> bool {
        self.shown.strip_prefix(text).is_some_and(|rest| text.is_empty() || rest.trim().is_empty())
    }

    /// Goes below all that is written.
    fn leave(&mut self) {
        self.row = self.lines.len() - 1;
        self.down((!self.lines[self.row].cells.is_empty()).into());
    }

    /// Settles all if a change to these cells would destroy an awaited text. The cursor is then on
    /// the last line, as after any read.
    fn rescue(&mut self, row: usize, columns: Range<usize>) {
        let at_risk = self.awaited.iter().position(|text| self.has_new(text, row, &columns));
        if let Some(index) = at_risk {
            // A search needs only the first occurrence.
            self.awaited.swap_remove(index);
            self.settle_all();
        }
    }

    /// Whether a text that has not been read lies at least partly in these cells.
    fn has_new(&self, text: &[char], row: usize, columns: &Range<usize>) -> bool {
        let cells = &self.lines[row].cells;
        let first_start = (columns.start + 1).saturating_sub(text.len());
        for start in first_start..columns.end.min(cells.len()) {
            let end = start + text.len();
            let Some(place) = cells.get(start..end) else { break };
            if !place.iter().zip(text).all(|(cell, character)| cell.character == *character) {
                continue;
            }
            // A line editor draws its prompt again and again, which is no new prompt.
            let was_read = row == 0 && self.shown.starts_with(&text_of(&cells[..end]));
            if !was_read {
                return true;
            }
        }
        false
    }

    /// Counts the text in these cells, which are about to be replaced or removed.
    fn lose(&mut self, row: usize, columns: Range<usize>) {
        let cells = &self.lines[row].cells;
        let end = columns.end.min(cells.len());
        let start = columns.start.min(end);
        for cell in &cells[start..end] {
            if cell.is_only_copy {
                self.overwritten += cell.character.len_utf8() as u64;
            }
        }
    }

    fn put(&mut self, character: char) {
        if self.column >= COLUMNS {
            self.lines[self.row].is_wrapped = true;
            self.new_line();
        }
        if let Some(old) = self.lines[self.row].cells.get(self.column)
            && old.character != character
        {
            self.rescue(self.row, self.column..self.column + 1);
        }
        if self.column < self.lines[self.row].cells.len() {
            self.replace(character);
        } else {
            self.append(character);
        }
        self.column += 1;
    }

    fn replace(&mut self, character: char) {
        if self.lines[self.row].cells[self.column].character != character {
            self.lose(self.row, self.column..self.column + 1);
            // A space that is written over text only erases it.
            let cell = Cell { character, is_only_copy: character != ' ' };
            self.lines[self.row].cells[self.column] = cell;
        }
        self.lines[self.row].is_rewritten = true;
    }

    fn append(&mut self, character: char) {
        let cells = &mut self.lines[self.row].cells;
        self.column = self.column.min(cells.len() + MAX_BLANKS);
        cells.resize(self.column, BLANK);
        // A space after text may separate data. Any other only pads or erases.
        let follows_text = cells.last().is_some_and(|cell| cell.is_only_copy);
        cells.push(Cell { character, is_only_copy: character != ' ' || follows_text });
    }

    /// Puts a character of text, after the control that separates it from the one before.
    fn put_text(&mut self, character: char) {
        if let Previous::HeldControl(control) = self.previous {
            self.put(picture_of(control));
        }
        self.put(character);
        self.previous = Previous::Text;
    }

    fn hold(&mut self, control: char) {
        match self.previous {
            Previous::Other => return,
            Previous::Text => {}
            // Two in a row may enclose an empty field.
            Previous::HeldControl(earlier) => self.put(picture_of(earlier)),
        }
        self.previous = Previous::HeldControl(control);
    }

    pub(super) fn new_line(&mut self) {
        self.previous = Previous::Other;
        self.down(1);
        self.column = 0;
    }

    fn down(&mut self, rows: usize) {
        self.reach = if rows > self.raised { 0 } else { self.reach };
        self.raised = self.raised.saturating_sub(rows);
        self.row += rows.min(ROWS);
        self.lines.resize_with(self.lines.len().max(self.row + 1), Line::default);
        self.settle_above(self.lines.len().saturating_sub(ROWS));
    }

    fn up(&mut self, rows: usize) {
        self.raised = ROWS.min(self.raised + rows);
        self.reach = self.reach.max(self.raised);
        self.row = self.row.saturating_sub(rows);
    }

    fn go_to(&mut self, column: usize) {
        self.column = column.min(self.lines[self.row].cells.len().max(MAX_BLANKS));
    }

    /// Blanks cells, and drops them if they end the line.
    fn erase(&mut self, from: usize, count: usize) {
        let to = from.saturating_add(count);
        self.rescue(self.row, from..to);
        self.lose(self.row, from..to);
        let line = &mut self.lines[self.row];
        if to < line.cells.len() {
            line.cells[from..to].fill(BLANK);
        } else {
            line.cells.truncate(from);
            line.is_wrapped = false;
        }
    }

    fn erase_to_bottom(&mut self) {
        // A rescue leaves only one line, which ends this loop.
        let mut row = self.row + 1;
        while row < self.lines.len() {
            self.rescue(row, 0..COLUMNS);
            row += 1;
        }
        self.erase(self.column, usize::MAX);
        while self.lines.len() - 1 > self.row {
            self.lose(self.lines.len() - 1, 0..COLUMNS);
            self.lines.pop_back();
        }
    }

    /// Removes cells at the cursor, and closes the gap.
    fn delete(&mut self, count: usize) {
        self.rescue(self.row, self.column..self.column + count);
        self.lose(self.row, self.column..self.column + count);
        let cells = &mut self.lines[self.row].cells;
        let to = cells.len().min(self.column + count);
        cells.drain(self.column.min(to)..to);
    }

    /// Opens a gap at the cursor, which may push cells off the end of the row.
    fn insert_blanks(&mut self, count: usize) {
        self.rescue(self.row, self.column..COLUMNS);
        let cells = &mut self.lines[self.row].cells;
        let at = self.column.min(cells.len());
        cells.splice(at..at, core::iter::repeat_n(BLANK, count.min(MAX_BLANKS)));
        self.lose(self.row, COLUMNS..usize::MAX);
        self.lines[self.row].cells.truncate(COLUMNS);
    }
}

impl vte::Perform for Screen {
    fn print(&mut self, character: char) {
        if character.is_control() {
            self.put_text(picture_of(character));
        } else {
            self.put_text(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => {
                self.previous = Previous::Other;
                self.column = 0;
            }
            b'\x08' => {
                self.previous = Previous::Other;
                self.go_to(self.column.saturating_sub(1));
            }
            b'\t' => self.put_text('\t'),
            b'\x07' | b'\x0e' | b'\x0f' => self.hold(byte.into()),
            _ => self.put_text(picture_of(byte.into())),
        }
    }

    fn csi_dispatch(&mut self, params: &vte::Params, intermediates: &[u8], _: bool, action: char) {
        self.previous = Previous::Other;
        let mut params = params.iter().map(|param| param.first().map_or(0, |it| usize::from(*it)));
        let (mode, column) = (params.next().unwrap_or(0), self.column);
        let count = mode.max(1);
        if !intermediates.is_empty() {
            return;
        }
        if let 'E' | 'F' = action {
            self.column = 0;
        }
        match (action, mode) {
            ('A' | 'F', _) => self.up(count),
            ('B' | 'E', _) => self.down(count),
            ('C', _) => self.go_to(column + count),
            ('D', _) => self.go_to(column.saturating_sub(count)),
            ('G', _) => self.go_to(count - 1),
            // The top of the screen is not known, and what a cleared screen held must not be lost.
            ('H' | 'f', _) => {
                self.leave();
                self.go_to(params.next().unwrap_or(0).saturating_sub(1));
            }
            ('J', 0) => self.erase_to_bottom(),
            ('J', 2) => {
                self.leave();
                self.settle_above(self.row);
                self.column = 0;
            }
            ('K', 0) => self.erase(column, usize::MAX),
            ('K', 1) => self.erase(0, column + 1),
            ('K', 2) => self.erase(0, usize::MAX),
            ('X', _) => self.erase(column, count),
            ('P', _) => self.delete(count),
            ('@', _) => self.insert_blanks(count),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        /// The last bytes of the other short escapes that terminals know, such as for the keypad.
        const WITHOUT_TEXT: &[u8] = b"6789<=>FHNOVWZ\\cglmno|}~";

        self.previous = Previous::Other;
        if !intermediates.is_empty() || WITHOUT_TEXT.contains(&byte) {
            return;
        }
        match byte {
            b'D' => self.down(1),
            b'E' => self.new_line(),
            b'M' => self.up(1),
            // No terminal was meant, so both bytes are data.
            _ => {
                self.put_text(picture_of('\x1b'));
                self.put_text(byte.into());
            }
        }
    }
}
