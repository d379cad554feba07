//! Reading one process from `/proc`.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};
use unwedge_core::run::internal::{Pipe, Process, State};

use crate::process::system::{opaque, to_core};

/// The mode of a run's output pipes. The sticky bit means nothing else on a pipe.
pub(super) const RUN_PIPE_MODE: Mode = Mode::RUSR.union(Mode::WUSR).union(Mode::SVTX);

/// Whether `/proc` is there, and shows our pid namespace.
pub(super) fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|to| to.to_str().and_then(parse_pid) == Some(getpid()))
}

/// Whether this kernel lists each thread's children.
pub(super) static LISTS_CHILDREN: LazyLock<bool> =
    LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

/// The fields of a `stat` file that we use.
pub(super) struct Stat {
    state: u8,
    pub(super) parent: Option<Pid>,
    group: Option<Pid>,
    session: Option<Pid>,
    /// Whether it has not called `exec` since it was forked.
    is_copy: bool,
    threads: u64,
    pub(super) started: u64,
    resident_pages: u64,
    is_thread: bool,
}

impl Stat {
    /// `None` if the process is gone or hidden, or we are out of descriptors.
    pub(super) fn of(pid: Pid) -> Option<Self> {
        Self::read(&format!("/proc/{pid}/stat"))
    }

    fn read(path: &str) -> Option<Self> {
        const PF_FORKNOEXEC: u64 = 0x40;
        let mut line = [0; 1024];
        let len = File::open(path).and_then(|mut file| file.read(&mut line)).ok()?;
        // The name before the last parenthesis can hold any bytes.
        let rest = line[..len].rsplit(|byte| *byte == b')').next()?;
        let fields = Vec::from_iter(str::from_utf8(rest).ok()?.split_ascii_whitespace());
        // They are numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3).copied();
        let number = |number| field(number)?.parse::<u64>().ok();
        Some(Self {
            state: field(3)?.bytes().next()?,
            parent: parse_pid(field(4)?),
            group: parse_pid(field(5)?),
            session: parse_pid(field(6)?),
            is_copy: number(9)? & PF_FORKNOEXEC != 0,
            threads: number(20)?,
            started: number(22)?,
            resident_pages: number(24)?,
            is_thread: field(38) == Some("-1"),
        })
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
    (!stat.is_thread && stat.started >= since).then(|| Process {
        pid: to_core(pid),
        started: Some(stat.started),
        parent: stat.parent.map(to_core),
        group: stat.group.map(to_core),
        session: stat.session.map(to_core),
        state: stat.state(pid),
        outputs: [1, 2].map(|fd| pipe_at(Path::new(&format!("/proc/{pid}/fd/{fd}")))),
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
    Stat::of(pid).filter(|stat| stat.is_copy).and_then(lender).unwrap_or(false)
}

/// The output pipes of runs, of which a process holds the reading end.
pub(super) fn supervised_pipes(pid: Pid) -> Vec<Pipe> {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let is_read = |fd: &fs::DirEntry| fd.metadata().is_ok_and(|link| link.mode() & 0o700 == 0o500);
    let is_marked = |path: &Path| {
        path.metadata().is_ok_and(|pipe| Mode::from_raw_mode(pipe.mode()) == RUN_PIPE_MODE)
    };
    // The link is read first, since looking at a file can hang with its disk.
    open.filter(is_read)
        .filter_map(|fd| pipe_at(&fd.path()).filter(|_| is_marked(&fd.path())))
        .collect()
}

/// The start of a process's arguments, or else its name.
pub(super) fn command(pid: Pid) -> Option<String> {
    ["cmdline", "comm"].into_iter().find_map(|file| {
        let mut bytes = Vec::new();
        File::open(format!("/proc/{pid}/{file}")).ok()?.take(1024).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes).replace('\0', " ");
        Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
    })
}

pub(crate) fn parent_of(pid: Pid) -> Option<Pid> {
    Stat::of(pid)?.parent
}

/// The ids that name the entries of a folder.
pub(super) fn listed(folder: &str) -> std::io::Result<impl Iterator<Item = Pid> + use<>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| parse_pid(entry.file_name().to_str()?)))
}

pub(super) fn parse_pid(text: &str) -> Option<Pid> {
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

/// Passes each word of a file to `take`, until that breaks. Words end with `end`, and a long one is
/// cut. It does not allocate.
pub(super) fn each_word<T>(
    path: std::fmt::Arguments<'_>,
    end: u8,
    mut take: impl FnMut(&[u8]) -> ControlFlow<T>,
) -> Option<T> {
    let (mut name, mut block, mut word, mut len) = ([0; 64], [0; 4096], [0; 1024], 0);
    (&mut name[..]).write_fmt(path).ok()?;
    let name = CStr::from_bytes_until_nul(&name).ok()?;
    let file = open(name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    while let Ok(count @ 1..) = rustix::io::read(&file, &mut block) {
        for &byte in &block[..count] {
            if byte != end {
                word.get_mut(len).into_iter().for_each(|place| (*place, len) = (byte, len + 1));
            } else if let ControlFlow::Break(found) = take(&word[..std::mem::take(&mut len)]) {
                return Some(found);
            }
        }
    }
    None
}
