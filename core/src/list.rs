//! Lists in messages that must fit on a line.

use alloc::string::String;
use alloc::vec::Vec;

/// The most items of a list that a message names.
pub const MAX_SHOWN: usize = 3;

/// Joins the first [`MAX_SHOWN`] items, as in `a, b, c and more`.
pub fn show_first_few(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let first: Vec<String> = items.by_ref().take(MAX_SHOWN).collect();
    let more = if items.next().is_some() { " and more" } else { "" };
    first.join(", ") + more
}
