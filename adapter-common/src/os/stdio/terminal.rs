//! `Terminal`: our side of a child's pseudo-terminal.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, open};
use rustix::process::{Pid, Signal, getpid, kill_process_group};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Winsize, tcflush,
    tcgetattr, tcgetpgrp, tcsetattr, tcsetwinsize,
};
use unwedge_core::Instant;

use crate::clock::real_now;
use crate::os::sys;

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

pub(crate) struct Terminal {
    master: OwnedFd,
    /// Held while the child lives, which may close all its streams and then open `/dev/tty`.
    theirs: Option<OwnedFd>,
    /// How often in a row the end of input was typed for a program that reads raw keys.
    raw_ends: usize,
    /// When to type the end of input again, and how long to wait after that.
    next_end: Instant,
    interval: Duration,
}

impl Terminal {
    const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
    const LONGEST_INTERVAL: Duration = Duration::from_millis(500);
    /// A pager or an editor answers each key, and would never be idle.
    const MAX_RAW_ENDS: usize = 3;

    /// Also gives the child's side.
    pub(crate) fn open(size: TerminalSize) -> io::Result<(Self, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let master = open(c"/dev/ptmx", flags, Mode::empty())?;
        grantpt(&master)?;
        unlockpt(&master)?;
        let theirs = open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
        let mut modes = tcgetattr(&theirs)?;
        // A Ctrl-S in the input would stop the output for good.
        modes.input_modes = (modes.input_modes | InputModes::IUTF8) - InputModes::IXON;
        tcsetattr(&theirs, OptionalActions::Now, &modes)?;
        let terminal = Self {
            master,
            theirs: Some(theirs.try_clone()?),
            raw_ends: 0,
            next_end: Instant::ZERO,
            interval: Self::SHORTEST_INTERVAL,
        };
        terminal.resize(size);
        #[cfg(target_os = "linux")]
        terminal.require_control_keys(&theirs, modes.special_codes[SpecialCodeIndex::VEOF])?;
        Ok((terminal, theirs))
    }

    /// Fails unless Ctrl-D ends a read. Where it does not, Ctrl-C and `/dev/tty` are missing too, and
    /// every prompt would hang until the timeout.
    #[cfg(target_os = "linux")]
    fn require_control_keys(&self, theirs: &OwnedFd, end_of_input: u8) -> io::Result<()> {
        self.press(end_of_input);
        rustix::io::ioctl_fionbio(theirs, true)?;
        let read = rustix::io::read(theirs, &mut [0]);
        rustix::io::ioctl_fionbio(theirs, false)?;
        if read == Ok(0) {
            return Ok(());
        }
        let why = "this system's terminals lack Ctrl-D and job control, as in an old gVisor";
        Err(io::Error::new(io::ErrorKind::Unsupported, why))
    }

    /// Another descriptor for it. Making one non-blocking does so for all.
    pub(crate) fn duplicate(&self) -> io::Result<OwnedFd> {
        self.master.try_clone()
    }

    pub(crate) fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = tcsetwinsize(&self.master, size);
    }

    /// Lets the output end, once all others have closed it too.
    pub(crate) fn let_go(&mut self) {
        self.theirs = None;
    }

    /// The key for Ctrl-C, if the program reads that in place of getting a signal.
    pub(crate) fn raw_interrupt(&self) -> Option<u8> {
        let modes = tcgetattr(&self.master).ok();
        let modes = modes.filter(|modes| !modes.local_modes.contains(LocalModes::ISIG))?;
        Some(modes.special_codes[SpecialCodeIndex::VINTR])
    }

    /// Discards unread input and signals the foreground job. The key would wait behind that input.
    pub(crate) fn interrupt(&self) {
        let _ = self.theirs.as_ref().map(|theirs| tcflush(theirs, QueueSelector::IFlush));
        let is_theirs = |group: &Pid| !group.is_init() && Some(*group) != sys::group_of(getpid());
        let group = tcgetpgrp(&self.master).ok().filter(is_theirs);
        // The key also reaches the processes of another user.
        if group.is_none_or(|group| kill_process_group(group, Signal::INT).is_err())
            && let Ok(modes) = tcgetattr(&self.master)
        {
            self.press(modes.special_codes[SpecialCodeIndex::VINTR]);
        }
    }

    /// Types Ctrl-D if that is due, and tells when it is again. A terminal cannot be half closed, and
    /// each Ctrl-D ends only one read.
    pub(crate) fn end_input(&mut self) -> Instant {
        let now = real_now();
        if now >= self.next_end {
            if let Ok(modes) = tcgetattr(&self.master) {
                let is_raw = !modes.local_modes.contains(LocalModes::ICANON);
                self.raw_ends = if is_raw { self.raw_ends + 1 } else { 0 };
                if self.raw_ends <= Self::MAX_RAW_ENDS {
                    self.press(modes.special_codes[SpecialCodeIndex::VEOF]);
                }
            }
            self.next_end = now + self.interval;
            self.interval = Self::LONGEST_INTERVAL.min(self.interval * 2);
        }
        self.next_end
    }

    pub(crate) fn press(&self, key: u8) {
        let _ = rustix::io::write(&self.master, &[key]);
    }
}
