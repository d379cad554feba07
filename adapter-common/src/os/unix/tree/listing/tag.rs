//! A *tag*: an open file whose offset is a run's mark.
//!
//! macOS does not show a process's resource limits, and hides the variables of its own programs, such as
//! `sh` and `sleep`. But it shows each open file's offset. Shells pass a descriptor on, and so does `env -i`.
//! Python and Node close it in their children, but pass the variables on.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::{OwnedFd, RawFd};

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::Pid;

use super::reader;
use crate::os::tree::Mark;

/// Any regular file that everyone can read would do.
const FILE: &str = "/bin/sh";

/// Scripts name low numbers for their own files, and the usual limit on macOS is 256.
const LOWEST_DESCRIPTOR: RawFd = 100;

/// All tags lie between this offset and its double: far past any real file's end, and within the 16 TiB that
/// file systems allow.
const FIRST_OFFSET: u64 = 1 << 42;

/// The offset that shows a keeper, whose name is not to be trusted: any process can take any title.
const KEEPER_OFFSET: u64 = FIRST_OFFSET;

fn offset_of(mark: Mark) -> u64 {
    let random_bits = mark.bits() >> Mark::SPARE_BITS.count_ones();
    FIRST_OFFSET + random_bits % FIRST_OFFSET
}

/// It is `None` if no descriptor is free. The run's other signs must then do.
pub(super) fn open_for(mark: Mark) -> Option<OwnedFd> {
    open(offset_of(mark))
}

pub(super) fn show_as_keeper() {
    if let Some(tag) = open(KEEPER_OFFSET)
        && fcntl_setfd(&tag, FdFlags::empty()).is_ok()
    {
        // The tag stays open until this process exits.
        std::mem::forget(tag);
    }
}

fn open(offset: u64) -> Option<OwnedFd> {
    let mut file = File::open(FILE).ok()?;
    file.seek(SeekFrom::Start(offset)).ok()?;
    fcntl_dupfd_cloexec(file, LOWEST_DESCRIPTOR).ok()
}

/// The offsets of a process's open files that may be tags.
#[derive(Default)]
pub(super) struct Tags(Vec<u64>);

impl Tags {
    /// A tag that is closed on `exec` does not count. Any new child of the host has a copy of that for a moment.
    pub(super) fn of(pid: Pid) -> Self {
        Self(reader::inherited_file_offsets(pid, LOWEST_DESCRIPTOR))
    }

    pub(super) fn have(&self, mark: Mark) -> bool {
        self.0.contains(&offset_of(mark))
    }

    pub(super) fn show_a_run(&self) -> bool {
        self.0.iter().any(|offset| (KEEPER_OFFSET + 1..FIRST_OFFSET * 2).contains(offset))
    }

    pub(super) fn show_a_keeper(&self) -> bool {
        self.0.contains(&KEEPER_OFFSET)
    }
}
