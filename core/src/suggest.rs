//! Suggestions for a mistyped name, by edit distance.

use alloc::vec::Vec;

/// The name that `typed` is most likely a slip for, if any is near.
pub fn closest_name<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // The cut bounds the work for each name.
    let letters =
        |text: &str| -> Vec<char> { text.chars().take(64).flat_map(char::to_lowercase).collect() };
    let typed = letters(typed);
    let near = names.filter_map(|name| {
        let candidate = letters(name);
        let slips = edit_distance(&typed, &candidate);
        let longer = typed.len().max(candidate.len());
        let begun = !typed.is_empty() && candidate.starts_with(&typed);
        (begun || slips <= longer.div_ceil(2).min(longer.saturating_sub(1)))
            .then_some((slips, name))
    });
    near.min().map(|(_, name)| name)
}

/// How many letters must be added, dropped or changed.
pub fn edit_distance(left: &[char], right: &[char]) -> usize {
    let mut row: Vec<usize> = (0..=right.len()).collect();
    for (i, a) in left.iter().enumerate() {
        let mut diagonal = core::mem::replace(&mut row[0], i + 1);
        for (j, b) in right.iter().enumerate() {
            let best = (diagonal + usize::from(a != b)).min(row[j] + 1).min(row[j + 1] + 1);
            diagonal = core::mem::replace(&mut row[j + 1], best);
        }
    }
    row[right.len()]
}
