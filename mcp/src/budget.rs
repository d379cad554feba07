//! Measures and cuts text for a result of limited size.
//!
//! Text is weighed as JSON, since that is how some clients show it to their model.

use unwedge_tokio::parse_size;

/// The most that one result may hold.
#[derive(Clone, Copy, Debug)]
pub struct Budget(usize);

impl Budget {
    const LEAST: u64 = 1000;
    /// For the count of unread messages, and what a client puts around the blocks.
    const RESERVED: usize = 250;

    pub fn parse(text: &str) -> Result<Self, String> {
        match parse_size(text).map_err(|error| error.to_string())? {
            ..Self::LEAST => Err(format!("it must be at least {} bytes; try 10kB", Self::LEAST)),
            size => Ok(Self(size.try_into().unwrap_or(usize::MAX))),
        }
    }

    /// The weight that a result's own text may have.
    pub fn room(self) -> usize {
        self.0 - Self::RESERVED
    }
}

fn char_weight(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ..' ' => 6,
        _ => c.len_utf8(),
    }
}

pub fn weight(text: &str) -> usize {
    text.chars().map(char_weight).sum()
}

/// How many bytes of these characters fit.
fn fitting(chars: impl Iterator<Item = char>, room: usize) -> usize {
    let fit = |left: &mut usize, c: char| {
        *left = left.checked_sub(char_weight(c))?;
        Some(c.len_utf8())
    };
    chars.scan(room, fit).sum()
}

/// The longest start that fits, less a broken line or word if that is a small loss.
pub fn head(text: &str, room: usize) -> &str {
    let most = &text[..fitting(text.chars(), room)];
    let whole = |mark| most.rfind(mark).filter(|&at| at >= most.len() / 4 * 3);
    match whole('\n').or_else(|| whole(' ')) {
        Some(at) if most.len() < text.len() => &most[..=at],
        _ => most,
    }
}

/// The longest end that fits, less a broken line if that is a small loss.
fn tail(text: &str, room: usize) -> &str {
    let most = &text[text.len() - fitting(text.chars().rev(), room)..];
    most.find('\n').filter(|&at| at <= most.len() / 4).map_or(most, |at| &most[at + 1..])
}

/// Both ends of a text that is too heavy, with a line for the `notice` between them.
pub fn keep_ends(text: &str, room: usize, notice: &str) -> String {
    let half = room.saturating_sub(weight(notice) + weight("\n\n")) / 2;
    let head = head(text, half);
    let tail = tail(&text[head.len()..], half);
    format!("{}\n{notice}\n{tail}", head.strip_suffix('\n').unwrap_or(head))
}

/// The room for each of two texts. What one does not need of its half goes to the other.
pub fn share(room: usize, [first, second]: [usize; 2]) -> [usize; 2] {
    let first = first.min((room / 2).max(room.saturating_sub(second)));
    [first, room - first]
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
            let (text, room) = (random_text(&mut rng, 600), rng.usize(60..400));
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
