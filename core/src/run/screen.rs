//! `Screen`: the last lines of a stream, which its writer may still rewrite.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;

/// How far up a writer can go to rewrite a line.
const ROWS: usize = 64;
/// A longer line goes on in the next row, and is joined again in the text.
const COLUMNS: usize = 4096;
/// The most blanks that one escape can make.
const MAX_BLANKS: usize = 256;

#[derive(Clone, Debug, Default)]
struct Line {
    cells: Vec<char>,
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
}

impl Screen {
    pub(super) fn new() -> Self {
        let (lines, (shown, settled)) = ([Line::default()].into(), Default::default());
        Self { lines, row: 0, column: 0, raised: 0, reach: 0, shown, settled }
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
        let text = String::from_iter(&self.lines[0].cells);
        if !self.has_shown(&text) {
            self.settle(&text);
            self.shown = text;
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
            let text = String::from_iter(line.cells);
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

    fn put(&mut self, cell: char) {
        if self.column >= COLUMNS {
            self.lines[self.row].is_wrapped = true;
            self.new_line();
        }
        let line = &mut self.lines[self.row];
        match line.cells.get_mut(self.column) {
            Some(old) => (*old, line.is_rewritten) = (cell, true),
            None => {
                self.column = self.column.min(line.cells.len() + MAX_BLANKS);
                line.cells.resize(self.column, ' ');
                line.cells.push(cell);
            }
        }
        self.column += 1;
    }

    pub(super) fn new_line(&mut self) {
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
        let line = &mut self.lines[self.row];
        match line.cells.get_mut(from..from.saturating_add(count).saturating_add(1)) {
            Some([cells @ .., _]) => cells.fill(' '),
            _ => {
                line.cells.truncate(from);
                line.is_wrapped = false;
            }
        }
    }
}

impl vte::Perform for Screen {
    fn print(&mut self, cell: char) {
        if !cell.is_control() {
            self.put(cell);
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.column = 0,
            b'\t' => self.put('\t'),
            b'\x08' => self.go_to(self.column.saturating_sub(1)),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &vte::Params, intermediates: &[u8], _: bool, action: char) {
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
            ('J', 0) => {
                self.erase(column, usize::MAX);
                self.lines.truncate(self.row + 1);
            }
            ('J', 2) => {
                self.leave();
                self.settle_above(self.row);
                self.column = 0;
            }
            ('K', 0) => self.erase(column, usize::MAX),
            ('K', 1) => self.erase(0, column + 1),
            ('K', 2) => self.erase(0, usize::MAX),
            ('X', _) => self.erase(column, count),
            ('P' | '@', _) => {
                let cells = &mut self.lines[self.row].cells;
                let (from, count) = (column.min(cells.len()), count.min(MAX_BLANKS));
                let (gone, blanks) = if action == 'P' { (mode.max(1), 0) } else { (0, count) };
                cells.splice(from..cells.len().min(from + gone), core::iter::repeat_n(' ', blanks));
                cells.truncate(COLUMNS);
            }
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        if let ([], b'M') = (intermediates, byte) {
            self.up(1);
        }
    }
}
