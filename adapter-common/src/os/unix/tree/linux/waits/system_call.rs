//! A thread's activity, from the system call in which it is blocked.
//!
//! `/proc/PID/task/TID/syscall` has the call's number and arguments, and `/proc/PID/mem` has what those
//! point to. Both need the right to trace the process, though they do not attach to it. Under Yama's
//! default on Ubuntu, a user has that right only for the descendants of the process that asks.

use std::fs::File;
use std::mem::size_of;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use libc::{c_int, c_long, c_ulong};
use rustix::time::ClockId;
use unwedge_core::run::internal::Pid;
use unwedge_core::run::internal::snapshot::{Activity, Direction, Timeout};

use super::descriptors::{MAX_WATCHED, Watch};
use super::locks::LockRequest;
use super::open_files::OpenFile;
use super::{Inspector, ThreadId, read_clock, wait_channel};

/// The system call in which a thread is blocked.
pub(super) struct SystemCall {
    thread: ThreadId,
    number: c_long,
    arguments: [u64; 6],
}

impl SystemCall {
    /// Returns `None` if the thread is in no system call, or if we may not know.
    pub(super) fn of(thread: ThreadId) -> Option<Self> {
        // The line is the number, and then in hexadecimal six arguments, the stack pointer and the
        // program counter.
        let line = thread.read("syscall")?;
        let mut fields = line.split_ascii_whitespace();
        let number = fields.next()?.parse().ok()?;
        let mut next_word = || u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok();
        let mut arguments = [0; 6];
        for argument in &mut arguments {
            *argument = next_word()?;
        }

        // A 32-bit program on a 64-bit kernel has other numbers for its system calls, and other layouts
        // for their data. It shows itself by the address of its stack.
        let is_64_bit = next_word()? > u64::from(u32::MAX);
        if is_64_bit && cfg!(target_pointer_width = "64") {
            Some(Self { thread, number, arguments })
        } else {
            None
        }
    }

    /// Returns `None` for a system call that this module does not know, or whose data cannot be read.
    pub(super) fn activity(&self, inspector: &mut Inspector) -> Option<(Activity, Timeout)> {
        let process = self.thread.process;
        let mut transfer = |direction| {
            let descriptor = inspector.describe(process, Watch::new(self.int(0), direction));
            // A socket can have a timeout of its own, which nothing shows.
            let is_pipe = OpenFile::of(process, self.int(0)).is_some_and(|file| file.is_pipe());
            (
                Activity::Transfer(descriptor),
                if is_pipe { Timeout::Never } else { Timeout::Unknown },
            )
        };

        let found = match self.number {
            libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => {
                transfer(Direction::Read)
            }
            libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg => {
                transfer(Direction::Write)
            }
            libc::SYS_accept4 => transfer(Direction::Read),
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            libc::SYS_accept => transfer(Direction::Read),
            libc::SYS_connect => transfer(Direction::Write),

            libc::SYS_ppoll => (self.poll(inspector)?, self.timeout_by_pointer(2)),
            libc::SYS_pselect6 => (self.select(inspector)?, self.timeout_by_pointer(4)),
            libc::SYS_epoll_pwait => (self.epoll(inspector)?, self.timeout_in_millis(3)),
            libc::SYS_epoll_pwait2 => (self.epoll(inspector)?, self.timeout_by_pointer(3)),

            libc::SYS_nanosleep => (Activity::Sleep(self.timespec(0)), Timeout::Set),
            libc::SYS_clock_nanosleep => (Activity::Sleep(self.time_to_sleep()), Timeout::Set),
            libc::SYS_restart_syscall if wait_channel::is_restarted_sleep(self.thread) => {
                (Activity::Sleep(None), Timeout::Set)
            }
            libc::SYS_futex => (Activity::Parked, self.timeout_by_pointer(3)),

            libc::SYS_wait4 => (Activity::Child(self.pid(0)), Timeout::Never),
            libc::SYS_waitid => {
                let is_for_one_pid = self.arguments[0] == u64::from(libc::P_PID);
                (Activity::Child(if is_for_one_pid { self.pid(1) } else { None }), Timeout::Never)
            }

            libc::SYS_flock => self.lock(inspector, LockRequest::WholeFile(self.int(0))),
            libc::SYS_fcntl if [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&self.int(1)) => {
                self.lock(inspector, LockRequest::Range(self.int(0)))
            }
            libc::SYS_openat => self.open_fifo(1)?,
            _ => self.legacy_activity(inspector)?,
        };
        Some(found)
    }

    /// The older forms of some system calls, which newer architectures do not have.
    #[cfg(target_arch = "x86_64")]
    fn legacy_activity(&self, inspector: &mut Inspector) -> Option<(Activity, Timeout)> {
        match self.number {
            libc::SYS_poll => Some((self.poll(inspector)?, self.timeout_in_millis(2))),
            libc::SYS_select => Some((self.select(inspector)?, self.timeout_by_pointer(4))),
            libc::SYS_epoll_wait => Some((self.epoll(inspector)?, self.timeout_in_millis(3))),
            libc::SYS_open => self.open_fifo(0),
            _ => None,
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn legacy_activity(&self, _inspector: &mut Inspector) -> Option<(Activity, Timeout)> {
        None
    }

    /// For `poll(list, length, …)`.
    fn poll(&self, inspector: &mut Inspector) -> Option<Activity> {
        let length = usize::try_from(self.arguments[1]).ok()?;
        if length > MAX_WATCHED {
            return None;
        }
        let list = self.memory(self.arguments[0], length * size_of::<libc::pollfd>())?;

        let mut watches = Vec::new();
        for entry in list.chunks_exact(size_of::<libc::pollfd>()) {
            let fd = RawFd::from_ne_bytes(*entry.first_chunk()?);
            let events = i16::from_ne_bytes(*entry[size_of::<RawFd>()..].first_chunk()?);
            // An entry with a negative descriptor is unused. One with neither event waits only for a
            // hang-up, as `tail -f` does on its stdout.
            if fd >= 0 && events & libc::POLLOUT != 0 {
                watches.push(Watch::new(fd, Direction::Write));
            } else if fd >= 0 && events & libc::POLLIN != 0 {
                watches.push(Watch::new(fd, Direction::Read));
            }
        }
        Some(Activity::Poll(inspector.describe_all(self.thread.process, &watches)?))
    }

    /// For `select(limit, read_set, write_set, …)`. Each set is null, or has a bit for each descriptor
    /// below the limit.
    fn select(&self, inspector: &mut Inspector) -> Option<Activity> {
        const WORD_BITS: usize = c_ulong::BITS as usize;

        let limit = usize::try_from(self.int(0)).ok()?.min(libc::FD_SETSIZE);
        let mut watches = Vec::new();
        for (argument, direction) in [(1, Direction::Read), (2, Direction::Write)] {
            let address = self.arguments[argument];
            if address == 0 {
                continue;
            }
            let set = self.memory(address, limit.div_ceil(WORD_BITS) * size_of::<c_ulong>())?;
            for fd in 0..limit {
                let word = set[fd / WORD_BITS * size_of::<c_ulong>()..].first_chunk()?;
                if c_ulong::from_ne_bytes(*word) >> (fd % WORD_BITS) & 1 == 1 {
                    watches.push(Watch::new(RawFd::try_from(fd).ok()?, direction));
                }
            }
        }
        Some(Activity::Poll(inspector.describe_all(self.thread.process, &watches)?))
    }

    fn epoll(&self, inspector: &mut Inspector) -> Option<Activity> {
        let watches = Watch::all_in_epoll(self.thread.process, self.int(0))?;
        Some(Activity::EventLoop(inspector.describe_all(self.thread.process, &watches)?))
    }

    fn lock(&self, inspector: &mut Inspector, request: LockRequest) -> (Activity, Timeout) {
        let Inspector { locks, open_files, .. } = inspector;
        (Activity::Lock(locks.awaited(self.thread.process, request, open_files)), Timeout::Never)
    }

    /// For an `open` whose argument at `index` is the path. Devices and remote files can block it too.
    fn open_fifo(&self, index: usize) -> Option<(Activity, Timeout)> {
        if !wait_channel::is_opening_fifo(self.thread) {
            return None;
        }
        Some((Activity::OpenFifo(self.path(index)), Timeout::Never))
    }

    /// For `clock_nanosleep(clock, flags, time, …)`, whose time is either a length or an instant.
    fn time_to_sleep(&self) -> Option<Duration> {
        let time = self.timespec(2)?;
        if self.int(1) & libc::TIMER_ABSTIME == 0 {
            return Some(time);
        }
        let clock = match self.int(0) {
            libc::CLOCK_MONOTONIC => ClockId::Monotonic,
            libc::CLOCK_REALTIME => ClockId::Realtime,
            _ => return None,
        };
        Some(time.saturating_sub(read_clock(clock)))
    }

    /// An argument of type `int`, which is the low half of its register.
    fn int(&self, index: usize) -> c_int {
        self.arguments[index] as c_int
    }

    /// An argument that names one process. Zero and negative numbers name groups.
    fn pid(&self, index: usize) -> Option<Pid> {
        match u32::try_from(self.int(index)) {
            Ok(0) | Err(_) => None,
            Ok(pid) => Some(Pid(pid)),
        }
    }

    fn timeout_in_millis(&self, index: usize) -> Timeout {
        if self.int(index) < 0 { Timeout::Never } else { Timeout::Set }
    }

    fn timeout_by_pointer(&self, index: usize) -> Timeout {
        if self.arguments[index] == 0 { Timeout::Never } else { Timeout::Set }
    }

    /// The whole seconds of the `timespec` to which an argument points.
    fn timespec(&self, index: usize) -> Option<Duration> {
        let seconds = self.memory(self.arguments[index], size_of::<u64>())?;
        Some(Duration::from_secs(u64::from_ne_bytes(*seconds.first_chunk()?)))
    }

    /// The path to which an argument points.
    fn path(&self, index: usize) -> Option<String> {
        // The read is short if the path lies near the end of a mapping.
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        let count = self.open_memory()?.read_at(&mut bytes, self.arguments[index]).ok()?;
        let length = bytes[..count].iter().position(|&byte| byte == 0)?;
        Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }

    fn memory(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.open_memory()?.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    fn open_memory(&self) -> Option<File> {
        File::open(format!("/proc/{}/mem", self.thread.process)).ok()
    }
}
