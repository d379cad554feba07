//! Internal: what the commands of `unwedge` and its MCP crate share.
//!
//! Depend on `unwedge-tokio` or `unwedge-smol` instead. Anything here may change in any release.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]
#![allow(missing_docs, reason = "it has no users but our own two crates")]

pub mod ancestors;
pub mod connect;
pub mod departure;
pub mod disk;
pub mod limits;
pub mod message;
pub mod view;

/// The start of `text`, for quoting what may be of any size.
pub fn clip(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
