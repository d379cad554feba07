//! `Terminal`: our side of a child's pseudo-terminal.
//!
//! What we write to our side, the child receives as typed keys, and what the child prints, we read.
//! A terminal is in one of two modes, which the child chooses. Normally the kernel edits lines and
//! acts on Ctrl-C and Ctrl-D. A program such as an editor instead reads *raw* keys, and gets those
//! two as plain bytes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, open};
use rustix::process::{Signal, getpid, kill_process_group};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios, Winsize,
    tcflush, tcgetattr, tcgetpgrp, tcsetattr, tcsetwinsize,
};
use unwedge_core::Instant;
use unwedge_core::run::internal::{Pipe, TypedLine};

use crate::clock::real_now;
use crate::os::stdio::{TerminalSize, pipe};
use crate::os::sys;

/// The first pause between one Ctrl-D and the next. It is short, so that early prompts fail quickly.
const FIRST_EOF_INTERVAL: Duration = Duration::from_millis(10);

/// The pause doubles up to this, so that a long run is woken only twice a second.
const MAX_EOF_INTERVAL: Duration = Duration::from_millis(500);

/// How often in a row Ctrl-D is typed for a program that reads raw keys. A pager or an editor
/// prints something for each key, so with no limit it would never reach its idle timeout. The
/// number is a guess.
const MAX_RAW_EOFS: usize = 3;

/// The most bytes of a line that are typed before the program is handed them. The kernel drops what passes
/// 4,095 bytes on Linux, and about 1,020 on macOS, where that includes the line's end.
const MAX_LINE_BYTES: usize =
    if cfg!(all(target_os = "linux", not(feature = "like-macos"))) { 4000 } else { 1000 };

/// A child's pseudo-terminal.
pub(crate) struct Terminal {
    our_side: OwnedFd,
    /// A copy of the child's side, held while the child lives. Without it, our side would reach its
    /// end if the child closed all its streams, although the child can still open `/dev/tty`.
    child_side: Option<OwnedFd>,
    /// When Ctrl-D is next due, once the input has ended.
    next_eof: Instant,
    /// The pause after that Ctrl-D.
    eof_interval: Duration,
    /// How often in a row Ctrl-D was due while the program read raw keys.
    raw_eofs: usize,
}

impl Terminal {
    /// Opens a new terminal, and returns it together with the child's side.
    pub(crate) fn open(size: TerminalSize) -> io::Result<(Self, OwnedFd)> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let our_side = open(c"/dev/ptmx", flags, Mode::empty())?;
        grantpt(&our_side)?;
        unlockpt(&our_side)?;
        let child_side = open(ptsname(&our_side, Vec::new())?, flags, Mode::empty())?;

        let mut modes = tcgetattr(&child_side)?;
        // This makes a typed backspace erase a whole UTF-8 character, and not just its last byte.
        modes.input_modes.insert(InputModes::IUTF8);
        // With flow control (`IXON`), a Ctrl-S in the input would stop all output until a Ctrl-Q.
        modes.input_modes.remove(InputModes::IXON);
        tcsetattr(&child_side, OptionalActions::Now, &modes)?;

        let terminal = Self {
            our_side,
            child_side: Some(child_side.try_clone()?),
            next_eof: Instant::ZERO,
            eof_interval: FIRST_EOF_INTERVAL,
            raw_eofs: 0,
        };
        terminal.resize(size);
        #[cfg(target_os = "linux")]
        terminal.require_control_keys(&child_side, &modes)?;
        Ok((terminal, child_side))
    }

    /// Types Ctrl-D, and fails unless that ends a read on the child's side. On a system where it
    /// does not, Ctrl-C and `/dev/tty` are missing too, and every prompt would hang. Old versions of
    /// gVisor, a sandbox that imitates Linux, are such a system.
    #[cfg(target_os = "linux")]
    fn require_control_keys(&self, child_side: &OwnedFd, modes: &Termios) -> io::Result<()> {
        self.type_key(modes.special_codes[SpecialCodeIndex::VEOF]);
        rustix::io::ioctl_fionbio(child_side, true)?;
        let read = rustix::io::read(child_side, &mut [0]);
        rustix::io::ioctl_fionbio(child_side, false)?;
        if read == Ok(0) {
            return Ok(());
        }
        let message = "this system's terminals lack Ctrl-D and job control, as in an old gVisor";
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }

    /// Another descriptor for our side. Making one of them non-blocking does so for all.
    pub(crate) fn duplicate(&self) -> io::Result<OwnedFd> {
        self.our_side.try_clone()
    }

    /// A [duplicate](Self::duplicate), and the means to type text on it.
    pub(crate) fn typist(&self) -> io::Result<(OwnedFd, Typist)> {
        Ok((self.duplicate()?, Typist(TypedLine::new(MAX_LINE_BYTES))))
    }

    /// The identity of the child's side.
    pub(crate) fn id(&self) -> Option<Pipe> {
        pipe::id(self.child_side.as_ref()?.as_fd())
    }

    pub(crate) fn resize(&self, size: TerminalSize) {
        let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        if let Err(error) = tcsetwinsize(&self.our_side, size) {
            tracing::debug!(%error, "cannot resize a child's terminal");
        }
    }

    /// Closes our copy of the child's side, so that the output ends when its last writer does.
    pub(crate) fn close_child_side(&mut self) {
        self.child_side = None;
    }

    /// The byte that Ctrl-C sends, if the program reads that byte in place of getting SIGINT.
    pub(crate) fn raw_interrupt_key(&self) -> Option<u8> {
        let modes = self.modes()?;
        // `ISIG` is set while the kernel turns Ctrl-C into SIGINT.
        if modes.local_modes.contains(LocalModes::ISIG) {
            return None;
        }
        Some(modes.special_codes[SpecialCodeIndex::VINTR])
    }

    /// Does what the kernel does on Ctrl-C: discards unread input, and sends SIGINT to the
    /// foreground job. Just typing the key would not do, as it is lost if the input is full.
    pub(crate) fn interrupt(&self) {
        if let Some(child_side) = &self.child_side
            && let Err(error) = tcflush(child_side, QueueSelector::IFlush)
        {
            tracing::debug!(%error, "cannot discard the input of a child's terminal");
        }
        if self.signal_foreground_job() {
            return;
        }
        // The signal fails for the processes of another user, as under `sudo`. The key reaches them.
        if let Some(modes) = self.modes() {
            self.type_key(modes.special_codes[SpecialCodeIndex::VINTR]);
        }
    }

    /// Sends SIGINT to the terminal's foreground group, and returns whether that worked.
    fn signal_foreground_job(&self) -> bool {
        let Ok(group) = tcgetpgrp(&self.our_side) else { return false };
        // Signalling group 1 is `kill(-1, …)`, which means every process that we may signal.
        // Signalling our own group would interrupt this process.
        let is_unsafe_target = group.is_init() || Some(group) == sys::group_of(getpid());
        if is_unsafe_target {
            return false;
        }
        kill_process_group(group, Signal::INT).is_ok()
    }

    /// Types Ctrl-D if that is due, and returns when it is due again.
    ///
    /// This stands in for closing the child's stdin. A terminal cannot be closed in one direction
    /// only, and each Ctrl-D ends only one read, so it has to be typed again and again.
    pub(crate) fn repeat_eof(&mut self) -> Instant {
        let now = real_now();
        if now >= self.next_eof {
            self.type_eof();
            self.next_eof = now + self.eof_interval;
            self.eof_interval = MAX_EOF_INTERVAL.min(self.eof_interval * 2);
        }
        self.next_eof
    }

    fn type_eof(&mut self) {
        let Some(modes) = self.modes() else { return };
        // `ICANON` is set while the kernel edits lines, and clear while the program reads raw keys.
        if modes.local_modes.contains(LocalModes::ICANON) {
            self.raw_eofs = 0;
        } else {
            self.raw_eofs += 1;
        }
        if self.raw_eofs <= MAX_RAW_EOFS {
            self.type_key(modes.special_codes[SpecialCodeIndex::VEOF]);
        }
    }

    /// Types one key. It is lost if the terminal's input is full.
    pub(crate) fn type_key(&self, key: u8) {
        if let Err(error) = rustix::io::write(&self.our_side, &[key]) {
            tracing::debug!(%error, key, "cannot type on a child's terminal");
        }
    }

    /// The settings that the child has chosen. Reading them fails only once the terminal has hung up,
    /// and then there is nobody to type a key for.
    fn modes(&self) -> Option<Termios> {
        tcgetattr(&self.our_side).ok()
    }
}

/// Types text, and keeps the kernel from cutting a long line.
pub(crate) struct Typist(TypedLine);

impl Typist {
    /// Writes once, and returns how many of the bytes were taken.
    pub(crate) fn write(&mut self, our_side: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
        let modes = match tcgetattr(our_side) {
            Ok(modes) if modes.local_modes.contains(LocalModes::ICANON) => modes,
            _ => {
                self.0.clear();
                return pipe::write(our_side, bytes);
            }
        };

        if self.0.room_for(bytes) == 0 && !bytes.is_empty() {
            // After some text, Ctrl-D only hands that to the program. The line goes on.
            pipe::write(our_side, &[modes.special_codes[SpecialCodeIndex::VEOF]])?;
            self.0.clear();
        }
        let count = pipe::write(our_side, &bytes[..self.0.room_for(bytes)])?;
        self.0.handle_typed(&bytes[..count]);
        Ok(count)
    }
}
