//! Suggestions for a mistyped name, by edit distance.

use alloc::vec::Vec;

/// Only so many characters of a name are compared, which bounds the work for each name. A name that
/// someone types by hand is far shorter.
const MAX_COMPARED: usize = 64;

/// The name that `typed` is most likely a slip for, if any is near. Letter case is ignored.
///
/// A name is near if it begins with `typed`, or if about half of the letters are right.
pub fn closest_name<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = lowercase_letters(typed);
    let mut near = Vec::new();
    for name in names {
        let candidate = lowercase_letters(name);
        let distance = edit_distance(&typed, &candidate);

        // At least one letter must be right, or any two names of one letter would be near.
        let longer = typed.len().max(candidate.len());
        let max_distance = longer.div_ceil(2).min(longer.saturating_sub(1));
        let is_prefix = !typed.is_empty() && candidate.starts_with(&typed);
        if is_prefix || distance <= max_distance {
            near.push((distance, name));
        }
    }
    let (_, closest) = near.into_iter().min()?;
    Some(closest)
}

fn lowercase_letters(text: &str) -> Vec<char> {
    text.chars().take(MAX_COMPARED).flat_map(char::to_lowercase).collect()
}

/// The Levenshtein distance: how many letters must be added, dropped or changed.
pub fn edit_distance(left: &[char], right: &[char]) -> usize {
    // One row of the usual table. After `i` rounds, `row[j]` is the distance between the first `i`
    // letters of `left` and the first `j` of `right`.
    let mut row: Vec<usize> = (0..=right.len()).collect();
    for (i, left_letter) in left.iter().enumerate() {
        let mut diagonal = row[0];
        row[0] = i + 1;
        for (j, right_letter) in right.iter().enumerate() {
            let by_changing = diagonal + usize::from(left_letter != right_letter);
            let by_adding = row[j] + 1;
            let by_dropping = row[j + 1] + 1;
            diagonal = row[j + 1];
            row[j + 1] = by_changing.min(by_adding).min(by_dropping);
        }
    }
    row[right.len()]
}
