//! The scan of Linux's `/proc` for a run's processes. It reads only their `stat`, and where their
//! stdout and stderr lead.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Mutex;

use rustix::io::Errno;
use rustix::process::{Pid, RawPid, getpid};

use super::system::{Criteria, Process};
use crate::sync::lock;
use crate::sys;

static REGISTERED: Mutex<BTreeSet<RawPid>> = Mutex::new(BTreeSet::new());

/// Registers a group as one run's. Every other run's scan passes over its members at the cost of
/// one cheap call, which is what keeps hundreds of timeouts at once on time.
pub(super) struct RegisteredGroup(RawPid);

impl RegisteredGroup {
    pub(super) fn new(group: Pid) -> Self {
        lock(&REGISTERED).insert(group.as_raw_pid());
        Self(group.as_raw_pid())
    }
}

impl Drop for RegisteredGroup {
    fn drop(&mut self) {
        lock(&REGISTERED).remove(&self.0);
    }
}

struct Stat {
    process: Process,
    parent: Option<Pid>,
    dead: bool,
}

impl Stat {
    /// `None` if the process is gone or hidden from us. A lack of resources must not pass for that.
    fn read(pid: Pid) -> io::Result<Option<Self>> {
        let mut line = [0; 1024];
        match File::open(format!("/proc/{pid}/stat")).and_then(|mut file| file.read(&mut line)) {
            Ok(len) => Ok(Self::parse(pid, &line[..len])),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => Err(error),
                _ => Ok(None),
            },
        }
    }

    fn parse(pid: Pid, line: &[u8]) -> Option<Self> {
        // The name before the last parenthesis can hold any bytes.
        let rest = line.rsplit(|byte| *byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(rest).ok()?.split_ascii_whitespace().take(20).collect();
        let [state, parent, group, .., threads, _, started] = fields[..] else { return None };
        Some(Self {
            process: Process { pid, started: started.parse().ok()?, group: parse_pid(group) },
            parent: parse_pid(parent),
            // A process whose main thread has ended looks like a zombie while the others run.
            dead: matches!(state, "Z" | "X") && matches!(threads, "0" | "1"),
        })
    }
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|raw| *raw > 0).and_then(Pid::from_raw)
}

/// The process as it is now, if it still lives.
pub(super) fn look_up(process: &Process) -> io::Result<Option<Process>> {
    let alive = Stat::read(process.pid)?.filter(|stat| !stat.dead).map(|stat| stat.process);
    Ok(alive.filter(|now| now.started == process.started))
}

pub(super) fn scan(criteria: &Criteria<'_>) -> io::Result<Vec<Process>> {
    let recent = started_during(criteria)?;
    let link =
        |pipe| rustix::fs::fstat(pipe).map(|found| format!("pipe:[{}]", found.st_ino).into());
    let pipes = criteria.pipes.iter().map(link).collect::<Result<Vec<PathBuf>, _>>()?;
    let matches = |Process { pid, started, group }: Process| {
        (criteria.unreaped && pid == criteria.leader)
            || (criteria.grouped && group == Some(criteria.leader))
            || criteria.known.iter().any(|known| (known.pid, known.started) == (pid, started))
            || (writes_to(pid, &pipes) && is_orphan(pid, &recent))
    };
    let roots: HashSet<_> =
        recent.keys().copied().filter(|pid| matches(recent[pid].process)).collect();
    let ours = |stat: &&Stat| ancestry(stat.process.pid, &recent).any(|pid| roots.contains(&pid));
    Ok(recent.values().filter(|stat| !stat.dead).filter(ours).map(|stat| stat.process).collect())
}

/// The processes that started during the run, apart from those in the groups of other runs.
fn started_during(criteria: &Criteria<'_>) -> io::Result<HashMap<Pid, Stat>> {
    if fs::read_link("/proc/self")?.to_str().and_then(parse_pid) != Some(getpid()) {
        return Err(io::Error::other("it shows another pid namespace"));
    }
    let mut others = lock(&REGISTERED).clone();
    others.remove(&criteria.leader.as_raw_pid());
    let mut recent = HashMap::new();
    for entry in fs::read_dir("/proc")? {
        let Some(pid) = entry?.file_name().to_str().and_then(parse_pid) else { continue };
        // A run's processes all have a group. Kernel threads, for one, have none.
        if sys::group_of(pid).is_none_or(|group| others.contains(&group.as_raw_pid())) {
            continue;
        }
        let stat = Stat::read(pid)?.filter(|stat| stat.process.started >= criteria.since);
        recent.extend(stat.map(|stat| (pid, stat)));
    }
    // The clock is coarse, so a host that has only just started would pass for recent.
    for ancestor in host_ancestry().take_while(|pid| recent.contains_key(pid)).collect::<Vec<_>>() {
        recent.remove(&ancestor);
    }
    Ok(recent)
}

fn writes_to(pid: Pid, pipes: &[PathBuf]) -> bool {
    let is_ours =
        |fd| fs::read_link(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|to| pipes.contains(&to));
    !pipes.is_empty() && [1, 2].into_iter().any(is_ours)
}

/// Only the host or an ancestor of it can adopt the run's orphans. A process that descends from any
/// other older one is the work of a server that was handed our pipe, and is not ours to end.
fn is_orphan(pid: Pid, recent: &HashMap<Pid, Stat>) -> bool {
    let older = ancestry(pid, recent).last();
    older.is_some_and(|older| older.is_init() || host_ancestry().any(|pid| pid == older))
}

/// `pid` and its ancestors, up to the first that is not recent.
fn ancestry(pid: Pid, recent: &HashMap<Pid, Stat>) -> impl Iterator<Item = Pid> {
    // The table is not read in one instant, so a reused pid could make a loop.
    std::iter::successors(Some(pid), |pid| recent.get(pid)?.parent).take(recent.len() + 1)
}

fn host_ancestry() -> impl Iterator<Item = Pid> {
    std::iter::successors(Some(getpid()), |&pid| parent_of(pid))
}

pub(crate) fn parent_of(pid: Pid) -> Option<Pid> {
    Stat::read(pid).ok()??.parent
}
