//! `Mark`: a random number that every process of a run inherits, so that a daemon can be found.
//!
//! It travels in two ways. A variable works on every system, but `env -i` drops it, a process's title
//! overwrites it, and a stranger can be given a copy. So on Linux it is also the soft value of a
//! resource limit that limits nothing at that size, and that comes first: see `linux/limits.rs`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(u64);

impl Mark {
    /// It lists the marks of all the runs that a process is in, the outermost first.
    pub(crate) const VARIABLE: &str = "UNWEDGE_MARKS";

    /// The three top bits of every mark, which tell it from a limit that someone has meant.
    const PREFIX: u64 = 1 << 61;

    /// The lowest bits are no part of a mark, so that whoever carries it has room for a note.
    pub(crate) const NOTE: u64 = 0xFFF;

    pub(crate) fn random() -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self(Self::PREFIX | ((high ^ low) >> 3 & !Self::NOTE))
    }

    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        if bits >> 61 == Self::PREFIX >> 61 { Some(Self(bits & !Self::NOTE)) } else { None }
    }

    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    /// The value of [`Self::VARIABLE`] for this run's child.
    pub(crate) fn variable(self) -> OsString {
        let mut value = std::env::var_os(Self::VARIABLE).unwrap_or_default();
        if !value.is_empty() {
            value.push(",");
        }
        value.push(self.text());
        value
    }

    /// Whether a value of [`Self::VARIABLE`] has this mark.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(crate) fn is_in(self, value: &OsStr) -> bool {
        let text = self.text();
        value.as_bytes().split(|byte| *byte == b',').any(|listed| listed == text.as_bytes())
    }

    fn text(self) -> String {
        format!("{:x}", self.0)
    }
}
