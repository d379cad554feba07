//! `Terminal`: our side of a child's pseudo-terminal.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, open};
use rustix::process::{Signal, getpid, kill_process_group};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Winsize, tcgetattr, tcgetpgrp,
    tcsetattr, tcsetwinsize,
};
use unwedge_core::Instant;

use crate::clock::real_now;
use crate::sys;

/// The size of a child's terminal. The default is 24 rows of 80 columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

impl Default for TerminalSize {
    fn default() -> Self {
        Self { rows: 24, columns: 80 }
    }
}

pub(in crate::process) struct Terminal {
    master: OwnedFd,
    /// When to type the end of input again, and how long to wait after that.
    next_end: Instant,
    interval: Duration,
}

impl Terminal {
    const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
    const LONGEST_INTERVAL: Duration = Duration::from_millis(500);

    /// Also gives the child's side.
    pub(super) fn open(size: TerminalSize) -> io::Result<(Self, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let master = open(c"/dev/ptmx", flags, Mode::empty())?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let theirs = open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        let mut modes = tcgetattr(&theirs)?;
        // A Ctrl-S in the input would stop the output for good.
        modes.input_modes = (modes.input_modes | InputModes::IUTF8) - InputModes::IXON;
        tcsetattr(&theirs, OptionalActions::Now, &modes)?;
        let terminal = Self { master, next_end: Instant::ZERO, interval: Self::SHORTEST_INTERVAL };
        terminal.resize(size);
        Ok((terminal, theirs))
    }

    /// Another descriptor for it. Making one non-blocking does so for all.
    pub(super) fn duplicate(&self) -> io::Result<OwnedFd> {
        self.master.try_clone()
    }

    pub(in crate::process) fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = tcsetwinsize(&self.master, size);
    }

    /// Does what Ctrl-C does. The signal is sent directly, as the key would wait behind unread input.
    pub(in crate::process) fn interrupt(&self) {
        let signals =
            tcgetattr(&self.master).is_ok_and(|it| it.local_modes.contains(LocalModes::ISIG));
        let is_theirs = |group: &_| Some(*group) != sys::group_of(getpid());
        let group =
            tcgetpgrp(&self.master).ok().filter(|it| signals && !it.is_init()).filter(is_theirs);
        if group.is_none_or(|group| kill_process_group(group, Signal::INT).is_err()) {
            self.press(SpecialCodeIndex::VINTR);
        }
    }

    /// Types Ctrl-D if that is due, and tells when it is again. A terminal cannot be half closed, and
    /// each Ctrl-D ends only one read.
    pub(super) fn end_input(&mut self) -> Instant {
        let now = real_now();
        if now >= self.next_end {
            self.press(SpecialCodeIndex::VEOF);
            self.next_end = now + self.interval;
            self.interval = Self::LONGEST_INTERVAL.min(self.interval * 2);
        }
        self.next_end
    }

    fn press(&self, key: SpecialCodeIndex) {
        if let Ok(modes) = tcgetattr(&self.master) {
            let _ = rustix::io::write(&self.master, &[modes.special_codes[key]]);
        }
    }
}
