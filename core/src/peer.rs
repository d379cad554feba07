//! A session's identity, with its display.

use alloc::string::String;
use core::fmt::{self, Display, Write};

/// A session's identity. It displays as its name or else its id, with control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Peer {
    id: String,
    name: Option<String>,
    #[cfg_attr(feature = "serde", serde(rename = "oneShot", default))]
    one_shot: bool,
}

impl Peer {
    /// A session with this id and name, such as one to put in an error in your own tests.
    pub fn new(id: impl Into<String>, name: impl Into<String>) -> Self {
        let one_shot = false;
        Self::from_parts(id.into(), Some(name.into()), one_shot)
    }

    /// Internal: for the hub and the broker, whose sessions may be unnamed or one-shot clients. A
    /// blank name counts as none.
    #[doc(hidden)]
    pub fn from_parts(id: String, name: Option<String>, one_shot: bool) -> Self {
        Self { id, name: name.filter(|name| !name.trim().is_empty()), one_shot }
    }

    /// Its id, which always addresses this very session.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its name, which on a broker may be shared or change.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether it is unlisted, and its name only a label: a one-shot client such as `unwedge ask`, or
    /// a background task in a graph.
    pub fn is_one_shot(&self) -> bool {
        self.one_shot
    }
}

impl Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Inert(self.name().unwrap_or(&self.id)).fmt(out)
    }
}

/// Another session's text, made safe to print: it displays on one line, with control characters
/// escaped, so that it cannot drive a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Inert<'a>(pub &'a str);

impl Display for Inert<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.0.chars() {
            if character.is_control() || breaks_or_reorders_lines(character) {
                character.escape_default().fmt(out)?;
            } else {
                out.write_char(character)?;
            }
        }
        Ok(())
    }
}

/// Unicode's line and paragraph separators, and its controls that embed, override or isolate a
/// direction of text.
fn breaks_or_reorders_lines(character: char) -> bool {
    matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
