//! Measures and truncates text for a result of limited size.
//!
//! Some clients show a result to their model as JSON. So a text is measured by its *weight*: its
//! length in bytes once it is escaped as a JSON string. *Room* is a weight that a text may have.

use unwedge_tokio::parse_size;

/// The most bytes that one result may hold: the value of `--result-budget`.
#[derive(Clone, Copy, Debug)]
pub struct Budget(usize);

impl Budget {
    /// A guess at the least that leaves some text beside [`Self::RESERVED`] and a truncation line.
    const MIN: u64 = 1000;
    /// The part of a budget that the text may not use. It is a guess at enough for the count of unread
    /// messages that `unwedge mcp` adds to a result, and for what a client puts around the text.
    const RESERVED: usize = 250;

    /// Parses a size such as `10kB`, which must be at least 1000 bytes. The error is for the user.
    pub fn parse(text: &str) -> Result<Self, String> {
        let size = parse_size(text).map_err(|error| error.to_string())?;
        if size < Self::MIN {
            return Err(format!("it must be at least {} bytes; try 10kB", Self::MIN));
        }
        Ok(Self(size.try_into().unwrap_or(usize::MAX)))
    }

    /// The weight that the text of a result may have.
    pub fn room(self) -> usize {
        // `parse` accepts no budget below `MIN`, which is more than `RESERVED`.
        self.0 - Self::RESERVED
    }
}

/// The length of `text` in bytes once it is escaped as a JSON string, without the quotes. A backspace
/// or a form feed counts as the six bytes of `\u0008`, although an encoder may write the shorter `\b`
/// or `\f`.
pub fn weight(text: &str) -> usize {
    text.chars().map(char_weight).sum()
}

fn char_weight(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' => r"\n".len(),
        '\0'..='\x1f' => r"\u001f".len(),
        _ => character.len_utf8(),
    }
}

/// Takes characters for as long as their weight fits in `room`, and returns their length in UTF-8.
fn length_that_fits(characters: impl Iterator<Item = char>, room: usize) -> usize {
    let mut total_weight = 0;
    let mut length = 0;
    for character in characters {
        total_weight += char_weight(character);
        if total_weight > room {
            break;
        }
        length += character.len_utf8();
    }
    length
}

/// The longest start of `text` that fits in `room`. If the text has to be cut, the cut is moved back
/// to the end of a line, or else of a word, provided that this loses at most a quarter.
pub fn head(text: &str, room: usize) -> &str {
    let longest = &text[..length_that_fits(text.chars(), room)];
    if longest.len() == text.len() {
        return text;
    }

    let last_quarter = longest.len() / 4 * 3;
    for separator in ['\n', ' '] {
        if let Some(offset) = longest.rfind(separator)
            && offset >= last_quarter
        {
            return &longest[..=offset];
        }
    }
    longest
}

/// The longest end of `text` that fits in `room`. The cut is moved forward to the start of a line,
/// provided that this loses at most a quarter.
fn tail(text: &str, room: usize) -> &str {
    let longest = &text[text.len() - length_that_fits(text.chars().rev(), room)..];
    match longest.find('\n') {
        Some(line_feed) if line_feed <= longest.len() / 4 => &longest[line_feed + 1..],
        _ => longest,
    }
}

/// Shortens a text that does not fit in `room` to its two ends, with `truncation_line` between them.
/// That line is never cut, so the result fits only if `room` has space for it and two line feeds.
pub fn keep_ends(text: &str, room: usize, truncation_line: &str) -> String {
    let room_for_each = room.saturating_sub(weight(truncation_line) + weight("\n\n")) / 2;
    let head = head(text, room_for_each);
    let tail = tail(&text[head.len()..], room_for_each);

    let head = head.strip_suffix('\n').unwrap_or(head);
    format!("{head}\n{truncation_line}\n{tail}")
}

/// Divides `room` between two texts with the given weights. Each gets half, plus whatever the other
/// does not need of its own half.
pub fn share(room: usize, [first_weight, second_weight]: [usize; 2]) -> [usize; 2] {
    let left_by_second = room.saturating_sub(second_weight);
    let available_to_first = left_by_second.max(room / 2);
    let first_room = first_weight.min(available_to_first);
    [first_room, room - first_room]
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn random_text(rng: &mut fastrand::Rng, most: usize) -> String {
        let all = ['a', 'b', ' ', '\n', '"', '\u{1}', 'é', '😀'];
        let some = &all[rng.usize(..all.len())..];
        let some = &some[..rng.usize(1..=some.len())];
        (0..rng.usize(..most)).map(|_| some[rng.usize(..some.len())]).collect()
    }

    #[test]
    fn what_is_kept_fits_as_json_and_comes_from_both_ends() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text = random_text(&mut rng, 600);
            let room = rng.usize(60..400);
            assert_eq!(weight(&text) + 2, serde_json::to_string(&text).unwrap().len());
            if weight(&text) <= room {
                assert_eq!(head(&text, room), text);
                continue;
            }
            let kept = keep_ends(&text, room, "[cut]");
            let (start, end) = kept.split_once("\n[cut]\n").unwrap();
            assert!((room / 3..=room).contains(&weight(&kept)), "{kept:?} in {room}");
            assert!(text.starts_with(start) && text.ends_with(end) && !end.is_empty());
        }
    }

    #[test]
    fn a_short_stream_is_whole_and_leaves_its_room_to_the_other() {
        assert_eq!(share(100, [10, 500]), [10, 90]);
        assert_eq!(share(100, [500, 10]), [90, 10]);
        assert_eq!(share(100, [500, 500]), [50, 50]);
    }
}
