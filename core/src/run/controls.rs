//! `Interpreter`: what each control character and escape sequence does to a [`Screen`].
//!
//! The common ones that move the cursor or edit text have an effect. Other known escapes, such as
//! colours, are dropped. Any other control may be a separator in data, so it is shown as a visible
//! character: dropping it would join two fields unnoticed.

use super::screen::Screen;

const BELL: u8 = 0x07;
const BACKSPACE: u8 = 0x08;
const SHIFT_OUT: u8 = 0x0e;
const SHIFT_IN: u8 = 0x0f;
const ESCAPE: char = '\x1b';

/// The last bytes of the two-byte escapes that terminals know and that we drop, such as those that
/// set up the keypad, or that save and restore the cursor's position.
const IGNORED_ESCAPES: &[u8] = b"6789<=>FHNOVWZ\\cglmno|}~";

/// The parameter of an erasing escape: from the cursor to the end of the line or the screen.
const ERASE_TO_END: usize = 0;
/// From the start of the line up to and including the cursor.
const ERASE_TO_START: usize = 1;
/// The whole line or screen.
const ERASE_ALL: usize = 2;

/// What came just before the next character.
///
/// BEL rings a terminal's bell, and SO and SI (shift out and in) switch its character set. They are
/// mostly meant for the terminal, but can also separate fields in data. So they are shown only with
/// text on both sides, and are held back until the second side is known.
#[derive(Clone, Copy, Debug)]
enum Previous {
    /// Nothing, a line end, a move of the cursor or an escape.
    NoText,
    Text,
    /// Text, followed by this BEL, SO or SI.
    HeldControl(char),
}

/// Applies what the parser finds to a screen.
pub(super) struct Interpreter {
    pub(super) screen: Screen,
    previous: Previous,
}

impl Interpreter {
    pub(super) fn new() -> Self {
        Self { screen: Screen::new(), previous: Previous::NoText }
    }

    /// Handles `\n`, which also returns to the first column.
    pub(super) fn line_feed(&mut self) {
        self.previous = Previous::NoText;
        self.screen.new_line();
    }

    /// Writes a character of text, after the control that was held back before it, if any.
    fn write_text(&mut self, character: char) {
        if let Previous::HeldControl(control) = self.previous {
            self.screen.write(picture_of(control));
        }
        self.screen.write(character);
        self.previous = Previous::Text;
    }

    /// Handles BEL, SO or SI, as described at [`Previous`].
    fn hold_control(&mut self, control: char) {
        match self.previous {
            Previous::NoText => return,
            Previous::Text => {}
            // Two such controls in a row may enclose an empty field, so the first is shown.
            Previous::HeldControl(earlier) => self.screen.write(picture_of(earlier)),
        }
        self.previous = Previous::HeldControl(control);
    }
}

impl vte::Perform for Interpreter {
    fn print(&mut self, character: char) {
        // The parser gives most controls to `execute`, but DEL comes here.
        if character.is_control() {
            self.write_text(picture_of(character));
        } else {
            self.write_text(character);
        }
    }

    /// Handles a control character.
    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => {
                self.previous = Previous::NoText;
                self.screen.move_to_column(0);
            }
            BACKSPACE => {
                self.previous = Previous::NoText;
                self.screen.move_left(1);
            }
            b'\t' => self.write_text('\t'),
            BELL | SHIFT_OUT | SHIFT_IN => self.hold_control(byte.into()),
            _ => self.write_text(picture_of(byte.into())),
        }
    }

    /// Handles an escape of the form `ESC [ parameters action`, which ECMA-48 defines. For example,
    /// `ESC [ 2 A` moves the cursor up two rows.
    fn csi_dispatch(
        &mut self,
        params: &vte::Params,
        intermediates: &[u8],
        _has_too_many_params: bool,
        action: char,
    ) {
        self.previous = Previous::NoText;
        // *Intermediates* are punctuation that gives an action another meaning, such as the `?` in
        // `ESC [ ? 25 l`, which hides the cursor. We follow no such escape, so it is dropped.
        if !intermediates.is_empty() {
            return;
        }

        let first = parameter(params, 0);
        // Where the parameter is a count or a position, zero stands for the default of one.
        let count = first.max(1);
        let screen = &mut self.screen;
        match action {
            'A' => screen.move_up(count),
            'B' => screen.move_down(count),
            'C' => screen.move_right(count),
            'D' => screen.move_left(count),
            'E' => {
                screen.move_to_column(0);
                screen.move_down(count);
            }
            'F' => {
                screen.move_to_column(0);
                screen.move_up(count);
            }
            // An escape counts columns from one, and the screen from zero.
            'G' => screen.move_to_column(count - 1),
            // A jump to a row and a column. We do not know which line is the screen's top row, so
            // this begins a new line, where it can overwrite nothing.
            'H' | 'f' => {
                screen.move_below_text();
                screen.move_to_column(parameter(params, 1).saturating_sub(1));
            }
            'J' if first == ERASE_TO_END => screen.erase_to_bottom(),
            'J' if first == ERASE_ALL => screen.clear(),
            'K' if first == ERASE_TO_END => screen.erase(screen.column()..usize::MAX),
            'K' if first == ERASE_TO_START => screen.erase(0..screen.column() + 1),
            'K' if first == ERASE_ALL => screen.erase(0..usize::MAX),
            'X' => screen.erase(screen.column()..screen.column() + count),
            'P' => screen.delete(count),
            '@' => screen.insert_blanks(count),
            // The rest, such as `m` for colours, are dropped and leave the text as it is.
            _ => {}
        }
    }

    /// Handles an escape of the form `ESC byte`.
    fn esc_dispatch(&mut self, intermediates: &[u8], _has_too_many_intermediates: bool, byte: u8) {
        self.previous = Previous::NoText;
        if !intermediates.is_empty() || IGNORED_ESCAPES.contains(&byte) {
            return;
        }
        match byte {
            b'D' => self.screen.move_down(1),
            b'E' => self.screen.new_line(),
            b'M' => self.screen.move_up(1),
            // No terminal knows this escape, so both of its bytes are data.
            _ => {
                self.write_text(picture_of(ESCAPE));
                self.write_text(byte.into());
            }
        }
    }
}

/// An escape's parameter at `index`, or zero if it was left out.
fn parameter(params: &vte::Params, index: usize) -> usize {
    // A parameter can have several parts, separated by colons. Only colours use the later ones.
    match params.iter().nth(index) {
        Some([value, ..]) => usize::from(*value),
        _ => 0,
    }
}

/// A visible character that stands for a control, such as `␀` for NUL.
fn picture_of(control: char) -> char {
    /// The start of the Unicode block that has pictures of the controls 0x00 to 0x1f ("C0").
    const CONTROL_PICTURES: u32 = 0x2400;
    const DELETE: char = '\x7f';
    const NEXT_LINE: char = '\u{85}';

    match control {
        '\0'..='\x1f' => char::from_u32(CONTROL_PICTURES + u32::from(control))
            .expect("Unicode has a picture for each C0 control"),
        DELETE => '␡',
        NEXT_LINE => '␤',
        _ => char::REPLACEMENT_CHARACTER,
    }
}
