//! [`Stat`]: the `stat` file of a process or a thread, as proc(5) describes it.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use rustix::process::{Pid, Signal};

use super::keeper_name::KEEPER_NAME;
use super::procfs::{mask_has, parse_pid};

/// The most bytes of a `stat` file that are read. A real one has about 300.
const MAX_LEN: usize = 1024;

/// The kernel's flag for a process that has not called `exec` since it was forked.
const PF_FORKNOEXEC: u64 = 0x40;

/// The flag of a thread that has begun to exit.
const PF_EXITING: u64 = 0x4;

/// The numbers that proc(5) gives to the fields.
mod field {
    pub(super) const STATE: usize = 3;
    pub(super) const PARENT: usize = 4;
    pub(super) const GROUP: usize = 5;
    pub(super) const SESSION: usize = 6;
    pub(super) const FOREGROUND_GROUP: usize = 8;
    pub(super) const FLAGS: usize = 9;
    pub(super) const MINOR_FAULTS: usize = 10;
    /// The user and system time of the process, and of the children that it has reaped.
    pub(super) const CPU_TIMES: [usize; 4] = [14, 15, 16, 17];
    pub(super) const OWN_CPU_TIMES: [usize; 2] = [14, 15];
    pub(super) const THREADS: usize = 20;
    pub(super) const START_TIME: usize = 22;
    pub(super) const RESIDENT_PAGES: usize = 24;
    pub(super) const IGNORED_SIGNALS: usize = 33;
    pub(super) const EXIT_SIGNAL: usize = 38;
    pub(super) const ARGUMENTS_START: usize = 48;
    pub(super) const ARGUMENTS_END: usize = 49;
}

/// The state of one thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ThreadState {
    Running,
    Sleeping,
    /// Asleep in the kernel where no signal wakes it, as when it waits for a disk or in `vfork`.
    Uninterruptible,
    /// Stopped by a signal or by a debugger.
    Stopped,
    Ended,
    Other,
}

impl ThreadState {
    fn parse(field: &str) -> Self {
        match field {
            "R" => Self::Running,
            "S" => Self::Sleeping,
            "D" => Self::Uninterruptible,
            "T" | "t" => Self::Stopped,
            "Z" | "X" => Self::Ended,
            _ => Self::Other,
        }
    }
}

/// The fields of a `stat` file that we use. An id is `None` if it lies outside our pid namespace.
pub(crate) struct Stat {
    /// Whether the process has the keeper's name.
    pub(super) is_keeper: bool,
    /// In the file of a process, this is the state of its main thread.
    pub(super) state: ThreadState,
    pub(crate) parent: Option<Pid>,
    pub(crate) group: Option<Pid>,
    pub(crate) session: Option<Pid>,
    /// Whether its group is the foreground group of its terminal.
    pub(crate) is_in_foreground: bool,
    /// The kernel's `PF_*` flags. In the gVisor sandbox they are always 0.
    pub(super) flags: u64,
    /// How many pages it has touched for the first time, or copied on a write.
    pub(super) minor_faults: u64,
    /// Its processor time, with that of the children that it has reaped.
    pub(super) cpu_ticks: u64,
    /// Its processor time without theirs.
    pub(super) own_cpu_ticks: u64,
    pub(crate) threads: u64,
    /// Its start time, in clock ticks since boot.
    pub(super) started: u64,
    pub(crate) resident_pages: u64,
    /// The mask of the signals that it ignores.
    ignored_signals: u64,
    /// Whether the id is that of a thread other than a process's main thread.
    pub(super) is_secondary_thread: bool,
    /// Where its arguments are in its memory. The range is empty if we may not know.
    pub(super) argument_addresses: Range<u64>,
}

impl Stat {
    /// Returns `None` if the process is gone or hidden, or if we are out of descriptors.
    pub(crate) fn of(pid: Pid) -> Option<Self> {
        Self::read(&format!("/proc/{pid}/stat"))
    }

    pub(super) fn of_thread(pid: Pid, thread: Pid) -> Option<Self> {
        Self::read(&format!("/proc/{pid}/task/{thread}/stat"))
    }

    /// Whether the kernel says that the process has not called `exec` since it was forked.
    pub(crate) fn has_fork_flag(&self) -> bool {
        self.flags & PF_FORKNOEXEC != 0
    }

    /// Whether its last thread has begun to exit.
    pub(crate) fn is_exiting(&self) -> bool {
        self.flags & PF_EXITING != 0 && self.threads <= 1
    }

    /// Whether the whole process has ended. Other threads may go on after the main thread's end.
    pub(super) fn has_ended(&self) -> bool {
        self.state == ThreadState::Ended && self.threads <= 1
    }

    pub(crate) fn ignores(&self, signal: Signal) -> bool {
        mask_has(self.ignored_signals.into(), signal)
    }

    fn read(path: &str) -> Option<Self> {
        let mut buffer = [0; MAX_LEN];
        let len = File::open(path).ok()?.read(&mut buffer).ok()?;
        Self::parse(&buffer[..len])
    }

    /// Parses a line of the form `PID (NAME) STATE PARENT …`.
    fn parse(line: &[u8]) -> Option<Self> {
        // The name can hold any bytes, even parentheses, so it ends at the last one in the line.
        let open = line.iter().position(|byte| *byte == b'(')?;
        let close = line.iter().rposition(|byte| *byte == b')')?;
        let name = line.get(open + 1..close)?;
        let after_name = str::from_utf8(&line[close + 1..]).ok()?;

        let fields: Vec<&str> = after_name.split_ascii_whitespace().collect();
        // `fields` begins with the state, which is the first field after the name.
        let text = |field: usize| fields.get(field - field::STATE).copied();
        let number = |field: usize| text(field)?.parse::<u64>().ok();

        // Old kernels lack the last fields, so those have defaults.
        let arguments_start = number(field::ARGUMENTS_START).unwrap_or(0);
        let arguments_end = number(field::ARGUMENTS_END).unwrap_or(0);
        Some(Self {
            is_keeper: name == KEEPER_NAME.to_bytes(),
            state: ThreadState::parse(text(field::STATE)?),
            parent: parse_pid(text(field::PARENT)?),
            group: parse_pid(text(field::GROUP)?),
            session: parse_pid(text(field::SESSION)?),
            is_in_foreground: text(field::FOREGROUND_GROUP) == text(field::GROUP),
            flags: number(field::FLAGS)?,
            minor_faults: number(field::MINOR_FAULTS)?,
            cpu_ticks: field::CPU_TIMES.into_iter().filter_map(number).sum(),
            own_cpu_ticks: field::OWN_CPU_TIMES.into_iter().filter_map(number).sum(),
            threads: number(field::THREADS)?,
            started: number(field::START_TIME)?,
            resident_pages: number(field::RESIDENT_PAGES)?,
            ignored_signals: number(field::IGNORED_SIGNALS).unwrap_or(0),
            // This field is the signal that the parent gets at the exit, usually SIGCHLD. The exit of a
            // secondary thread sends none, which the kernel shows as -1.
            is_secondary_thread: text(field::EXIT_SIGNAL) == Some("-1"),
            argument_addresses: arguments_start..arguments_end,
        })
    }
}
