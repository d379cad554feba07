//! [`Mark`]: a random number that a run's processes inherit, so that daemons can be found.
//!
//! A mark is passed on in two ways. An environment variable works on every system. But `env -i` drops
//! it, setting a process's title overwrites it, and a server such as `tmux` can copy it to an unrelated
//! process. So on Linux the mark is also the value of a resource limit, which is the better evidence:
//! see `linux/limits.rs`. On macOS an open file does that job: see `listing/tag.rs`. Windows needs
//! neither, and a mark there only names the run's job object.
//!
//! | Bits | Hold |
//! | --- | --- |
//! | 63 to 61 | `001`, which tells a mark from a limit that someone has set on purpose |
//! | 60 to 12 | The random number |
//! | 11 to 0 | Zero. In a resource limit, these bits record that the process was sent SIGTERM. |

#![cfg_attr(not(any(target_os = "linux", target_os = "macos")), allow(dead_code))]

use std::ffi::{OsStr, OsString};

use uuid::Uuid;

/// The three top bits, and the value that they have in every mark.
const PREFIX_MASK: u64 = 0b111 << 61;
const PREFIX: u64 = 0b001 << 61;

/// The number by which a run's processes are recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(u64);

impl Mark {
    /// The environment variable with the marks of all the runs that a process is in. They are in
    /// hexadecimal and separated by commas, the outermost run first.
    pub(crate) const VARIABLE: &str = "UNWEDGE_MARKS";

    /// The low bits, which are zero in a mark and are ignored when one is read.
    pub(crate) const SPARE_BITS: u64 = 0xFFF;

    pub(crate) fn random() -> Self {
        // Each half of a UUID has a few fixed bits, but not in the same positions. So all the bits of
        // their exclusive or are random.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let random_bits = (high ^ low) & !PREFIX_MASK & !Self::SPARE_BITS;
        Self(PREFIX | random_bits)
    }

    /// The mark in a number, or `None` if the number does not have the form of a mark.
    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        if bits & PREFIX_MASK == PREFIX { Some(Self(bits & !Self::SPARE_BITS)) } else { None }
    }

    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    /// The value of [`Self::VARIABLE`] for this run's child: the host's marks, and then this one.
    pub(crate) fn variable(self) -> OsString {
        let mut value = std::env::var_os(Self::VARIABLE).unwrap_or_default();
        if !value.is_empty() {
            value.push(",");
        }
        value.push(self.to_hex());
        value
    }

    /// Whether a value of [`Self::VARIABLE`] lists this mark.
    pub(crate) fn is_listed_in(self, value: &OsStr) -> bool {
        let hex = self.to_hex();
        value.as_encoded_bytes().split(|byte| *byte == b',').any(|listed| listed == hex.as_bytes())
    }

    fn to_hex(self) -> String {
        format!("{:x}", self.0)
    }
}
