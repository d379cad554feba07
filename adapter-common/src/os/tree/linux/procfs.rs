//! Reading one process from `/proc`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open};
use rustix::time::{ClockId, clock_gettime};
use unwedge_core::run::internal::{Pipe, Process, State};

use crate::os::tree::system::{KEEPER_NAME, opaque, to_core};

/// The most of a command line that is read.
const MAX_ARGUMENTS: usize = 4096;

/// Whether `/proc` is there, and shows our pid namespace.
pub(super) fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|to| to.to_str().and_then(parse_pid) == Some(getpid()))
}

/// Whether this kernel lists each thread's children.
pub(super) fn lists_children() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// The time on the clock of a process's start time.
pub(super) fn ticks_now() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    let rate = rustix::param::clock_ticks_per_second();
    now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000
}

/// The fields of a `stat` file that we use.
pub(crate) struct Stat {
    is_keeper: bool,
    state: u8,
    pub(super) parent: Option<Pid>,
    group: Option<Pid>,
    session: Option<Pid>,
    flags: u64,
    /// How many pages it has touched for the first time, or copied on a write.
    pub(super) minor_faults: u64,
    /// Its processor time, with that of the children that it has reaped.
    pub(super) cpu_ticks: u64,
    pub(crate) threads: u64,
    pub(super) started: u64,
    pub(crate) resident_pages: u64,
    is_thread: bool,
    /// Where its arguments are in its memory, if we may know.
    arguments: Range<u64>,
}

impl Stat {
    /// `None` if the process is gone or hidden, or we are out of descriptors.
    pub(crate) fn of(pid: Pid) -> Option<Self> {
        Self::read(&format!("/proc/{pid}/stat"))
    }

    fn read(path: &str) -> Option<Self> {
        let mut line = [0; 1024];
        let len = File::open(path).and_then(|mut file| file.read(&mut line)).ok()?;
        // The name before the last parenthesis can hold any bytes.
        let open = line[..len].iter().position(|byte| *byte == b'(')?;
        let close = line[..len].iter().rposition(|byte| *byte == b')')?;
        let name = line.get(open + 1..close)?;
        let rest = &line[close + 1..len];
        let fields = Vec::from_iter(str::from_utf8(rest).ok()?.split_ascii_whitespace());
        // They are numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3).copied();
        let number = |number| field(number)?.parse::<u64>().ok();
        Some(Self {
            is_keeper: name == KEEPER_NAME.to_bytes(),
            state: field(3)?.bytes().next()?,
            parent: parse_pid(field(4)?),
            group: parse_pid(field(5)?),
            session: parse_pid(field(6)?),
            flags: number(9)?,
            minor_faults: number(10)?,
            cpu_ticks: (14..=17).filter_map(number).sum(),
            threads: number(20)?,
            started: number(22)?,
            resident_pages: number(24)?,
            arguments: number(48).unwrap_or(0)..number(49).unwrap_or(0),
            is_thread: field(38) == Some("-1"),
        })
    }

    /// Whether it has not called `exec` since it was forked.
    fn is_fork(&self) -> bool {
        const PF_FORKNOEXEC: u64 = 0x40;
        self.flags & PF_FORKNOEXEC != 0
    }

    fn is_starting(&self) -> bool {
        let age = ticks_now().saturating_sub(self.started);
        b"RD".contains(&self.state) && age <= rustix::param::clock_ticks_per_second() / 2
    }

    /// The state letters of its threads.
    fn thread_states(&self, pid: Pid) -> Vec<u8> {
        if self.threads <= 1 {
            return vec![self.state];
        }
        let stats =
            threads(pid).filter_map(|id| Self::read(&format!("/proc/{pid}/task/{id}/stat")));
        stats.map(|stat| stat.state).collect()
    }

    fn state(&self, pid: Pid) -> State {
        match self.state {
            b'R' | b'S' => return State::Running,
            // A process whose main thread has ended looks like a zombie while the others run.
            b'Z' | b'X' if self.threads <= 1 => return State::Zombie,
            _ => {}
        }
        let mut states = self.thread_states(pid);
        states.retain(|state| !b"TtZX".contains(state));
        let lends_memory = || children(pid).into_iter().any(is_vforked);
        match states[..] {
            [] => State::Stopped,
            _ if states.iter().all(|state| *state == b'D') && lends_memory() => State::Unknown,
            _ => State::Running,
        }
    }
}

/// The process with this id, unless it started before `since`. One that `/proc` does not show is
/// known only by its group.
pub(super) fn look_up(pid: Pid, since: u64) -> Option<Process> {
    let Some(stat) = Stat::of(pid) else { return look_up_hidden(pid) };
    if stat.is_thread || stat.started < since {
        return None;
    }
    Some(Process {
        pid: to_core(pid),
        started: Some(stat.started),
        parent: stat.parent.map(to_core),
        group: stat.group.map(to_core),
        session: stat.session.map(to_core),
        state: stat.state(pid),
        outputs: [1, 2].map(|fd| pipe_at(Path::new(&format!("/proc/{pid}/fd/{fd}")))),
        // That depends on the run that asks.
        is_marked: false,
        is_starting: stat.is_starting(),
        is_keeper: stat.is_keeper,
    })
}

pub(super) fn look_up_hidden(pid: Pid) -> Option<Process> {
    let process = opaque(pid)?;
    let has_ended = match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(fd) => poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1),
        // It is gone, or only a thread.
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return None,
        Err(_) => false,
    };
    Some(Process { state: if has_ended { State::Zombie } else { State::Unknown }, ..process })
}

pub(super) fn children(pid: Pid) -> Vec<Pid> {
    let lists =
        threads(pid).flat_map(|id| fs::read_to_string(format!("/proc/{pid}/task/{id}/children")));
    lists.flat_map(|list| Vec::from_iter(list.split(' ').filter_map(parse_pid))).collect()
}

/// Whether a process runs in its parent's memory, while that waits in `vfork`. The copy that `fork`
/// makes has fewer pages, and a parent that is not blocked.
pub(super) fn is_vforked(pid: Pid) -> bool {
    let lender = |child: Stat| {
        let parent = Stat::of(child.parent?)?;
        let same =
            parent.resident_pages.abs_diff(child.resident_pages) <= child.resident_pages / 16;
        Some(same && parent.thread_states(child.parent?).contains(&b'D'))
    };
    Stat::of(pid).filter(Stat::is_fork).and_then(lender).unwrap_or(false)
}

/// Whether a process has not called `exec` since it was forked.
pub(super) fn is_fork(pid: Pid) -> bool {
    let Some(stat) = Stat::of(pid) else { return false };
    // gVisor has no flags. There, a fork is known by having its parent's arguments.
    let is_like = |parent| arguments(parent) == arguments(pid);
    stat.is_fork() || (stat.flags == 0 && stat.parent.is_some_and(is_like))
}

/// The first of a process's arguments, with its program first.
pub(super) fn arguments(pid: Pid) -> Vec<String> {
    let mut bytes = Vec::new();
    let file = File::open(format!("/proc/{pid}/cmdline"));
    if file.and_then(|file| file.take(MAX_ARGUMENTS as u64).read_to_end(&mut bytes)).is_err() {
        return Vec::new();
    }
    let mut text = String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned();
    if text.is_empty() {
        return Vec::new();
    }
    // The start of a secret can look harmless, so an argument that was cut must not look whole.
    if bytes.len() == MAX_ARGUMENTS && text.contains('\0') {
        text.push('…');
    }
    text.split('\0').map(String::from).collect()
}

/// The short name that the kernel has for a process.
pub(super) fn name(pid: Pid) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(&name).trim_end().into())
}

/// A variable that a process was started with.
pub(super) fn variable(pid: Pid, name: &str) -> Option<OsString> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = environment
        .split(|byte| *byte == 0)
        .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(OsStr::from_bytes(value).into())
}

/// Whether a process's main thread is known to live, and not to block a signal.
pub(super) fn main_thread_takes(pid: Pid, signal: Signal) -> bool {
    let Ok(status) = fs::read(format!("/proc/{pid}/status")) else { return false };
    let status = String::from_utf8_lossy(&status);
    let has_ended = field(&status, "State:").is_none_or(|state| state.starts_with(['Z', 'X']));
    let blocked = field(&status, "SigBlk:").and_then(|mask| u128::from_str_radix(mask, 16).ok());
    !has_ended && blocked.is_some_and(|mask| mask & 1 << (signal.as_raw() - 1) == 0)
}

/// Gives this process the keeper's name, also in place of its arguments, so that whoever kills its host
/// by name misses it. Nothing may read those arguments later.
pub(crate) fn take_the_keepers_name() -> io::Result<()> {
    rustix::thread::set_name(KEEPER_NAME)?;
    let Range { start, end } = Stat::of(getpid()).ok_or(io::ErrorKind::NotFound)?.arguments;
    let room = end.saturating_sub(start) as usize;
    let mut title = KEEPER_NAME.to_bytes().to_vec();
    // Unless the last byte is NUL, the kernel shows the variables as well.
    title.truncate(room.saturating_sub(1));
    title.resize(room, 0);
    File::options().write(true).open("/proc/self/mem")?.write_all_at(&title, start)
}

/// Whether an address of ours lies in the file that `/proc/self/exe` runs, and not in a library.
pub(crate) fn is_in_executable(address: usize) -> bool {
    let (Ok(maps), Ok(executable)) = (fs::read("/proc/self/maps"), fs::read_link("/proc/self/exe"))
    else {
        return false;
    };
    let has_address = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        Some(range.contains(&address))
    };
    let suffix = format!(" {}", executable.display());
    let maps = String::from_utf8_lossy(&maps);
    maps.lines().any(|line| line.ends_with(&suffix) && has_address(line) == Some(true))
}

/// The value on the line with this name, in a file such as `status`.
pub(super) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

pub(crate) fn parent_of(pid: Pid) -> Option<Pid> {
    Stat::of(pid)?.parent
}

/// The ids that name the entries of a folder.
pub(super) fn listed(folder: &str) -> std::io::Result<impl Iterator<Item = Pid> + use<>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| parse_pid(entry.file_name().to_str()?)))
}

pub(crate) fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|raw| *raw > 0).and_then(Pid::from_raw)
}

pub(super) fn threads(pid: Pid) -> impl Iterator<Item = Pid> {
    listed(&format!("/proc/{pid}/task")).into_iter().flatten()
}

fn pipe_at(link: &Path) -> Option<Pipe> {
    let target = fs::read_link(link).ok()?;
    if target.starts_with("/dev/pts") {
        return link.metadata().ok().map(|it| Pipe::Terminal(it.dev(), it.ino()));
    }
    target.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?.parse().ok().map(Pipe::Unnamed)
}
