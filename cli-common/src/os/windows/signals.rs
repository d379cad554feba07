//! The console's events that ask a command to stop.

use std::io;
use std::rc::Rc;

use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};
use unwedge_adapter::internal::console;
use unwedge_tokio::Running;

/// The exit code of a program that has no handler for Ctrl-C or Ctrl-Break.
const STATUS_CONTROL_C_EXIT: i32 = 0xC000_013A_u32.cast_signed();

/// The number of a Unix signal, so that our exit codes are the same on every system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(i32);

impl Signal {
    /// The console is closing.
    pub const HUP: Self = Self(1);
    /// Ctrl-C.
    pub const INT: Self = Self(2);
    /// A process was ended with no grace.
    pub const KILL: Self = Self(9);
    /// A pipe has lost its reader.
    pub const PIPE: Self = Self(13);
    /// Ctrl-Break, which is how a run is asked to stop.
    pub const TERM: Self = Self(15);

    /// The number.
    pub const fn as_raw(self) -> i32 {
        self.0
    }
}

/// Nothing here tells a shell's background job.
pub(crate) fn started_ignoring_int_and_quit() -> bool {
    false
}

/// Receives Ctrl-C, Ctrl-Break and the closing of the console.
#[derive(Debug)]
pub struct StopSignals {
    interrupts: CtrlC,
    breaks: CtrlBreak,
    closings: CtrlClose,
}

impl StopSignals {
    /// Catches those from now on.
    pub fn listen() -> io::Result<Self> {
        Ok(Self { interrupts: ctrl_c()?, breaks: ctrl_break()?, closings: ctrl_close()? })
    }

    /// Waits for the next one. Cancel-safe.
    pub async fn recv(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupts.recv() => Signal::INT,
            _ = self.breaks.recv() => Signal::TERM,
            _ = self.closings.recv() => Signal::HUP,
        }
    }
}

/// A console has no Ctrl-Z to pass on.
#[derive(Debug)]
pub struct JobControl;

impl JobControl {
    /// Runs `work`.
    pub async fn during<T>(work: impl AsyncFnOnce(&Self) -> T) -> io::Result<T> {
        Ok(work(&Self).await)
    }

    /// Shares `running`.
    pub fn follow(&self, running: Running) -> Rc<Running> {
        Rc::new(running)
    }
}

/// Whether `stream` is a terminal that we may draw on. A console has no background jobs.
pub fn is_foreground(stream: impl io::IsTerminal) -> bool {
    stream.is_terminal()
}

/// Whether keys such as Ctrl-C reach this process.
pub fn receives_terminal_keys() -> bool {
    !console::pids().is_empty()
}

/// A shell here gets Ctrl-C itself, and needs no sign from us.
pub fn die_of_ctrl_c() {}

/// Ctrl-Break is the other key, and [`StopSignals`] catches that.
pub(crate) fn survive_quit_key() -> io::Result<()> {
    Ok(())
}

/// Whether a program with this exit code has ended as one does on Ctrl-C.
pub(crate) fn is_status_of_a_key(status: i32) -> bool {
    status == STATUS_CONTROL_C_EXIT || status == crate::report::signal_status(Signal::INT.as_raw())
}
