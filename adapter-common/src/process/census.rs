//! Finds a run's processes in Linux's `/proc`. It reads only their `stat`, and where their stdout
//! and stderr lead.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use rustix::process::{Pid, RawPid, getpid};

use super::system::{Marks, Member};
use crate::sys;

/// Marks a group as one run's. Every other run's census passes over its members at the cost of one
/// cheap call, which is what keeps hundreds of timeouts at once on time.
pub(super) struct Claim(RawPid);

impl Claim {
    pub(super) fn new(group: Pid) -> Self {
        Self::all().insert(group.as_raw_pid());
        Self(group.as_raw_pid())
    }

    fn all() -> MutexGuard<'static, BTreeSet<RawPid>> {
        static GROUPS: Mutex<BTreeSet<RawPid>> = Mutex::new(BTreeSet::new());
        GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        Self::all().remove(&self.0);
    }
}

struct Stat {
    member: Member,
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
            member: Member { pid, started: started.parse().ok()?, group: parse_pid(group) },
            parent: parse_pid(parent),
            // A process whose main thread has ended looks like a zombie while the others run.
            dead: matches!(state, "Z" | "X") && matches!(threads, "0" | "1"),
        })
    }
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|raw| *raw > 0).and_then(Pid::from_raw)
}

/// The member as it is now, if it still lives.
pub(super) fn look_up(member: &Member) -> io::Result<Option<Member>> {
    let alive = Stat::read(member.pid)?.filter(|stat| !stat.dead).map(|stat| stat.member);
    Ok(alive.filter(|now| now.started == member.started))
}

pub(super) fn take(marks: &Marks<'_>) -> io::Result<Vec<Member>> {
    let young = started_during(marks)?;
    let pipes = marks
        .pipes
        .iter()
        .map(|pipe| Ok(PathBuf::from(format!("pipe:[{}]", rustix::fs::fstat(pipe)?.st_ino))));
    let pipes = pipes.collect::<io::Result<Vec<_>>>()?;
    let marked = |Member { pid, started, group }: Member| {
        (marks.unreaped && pid == marks.leader)
            || (marks.grouped && group == Some(marks.leader))
            || marks.known.iter().any(|known| (known.pid, known.started) == (pid, started))
            || (writes_to(pid, &pipes) && is_orphan(pid, &young))
    };
    let roots: HashSet<_> = young.keys().copied().filter(|pid| marked(young[pid].member)).collect();
    let ours = |stat: &&Stat| lineage(stat.member.pid, &young).any(|pid| roots.contains(&pid));
    Ok(young.values().filter(|stat| !stat.dead).filter(ours).map(|stat| stat.member).collect())
}

/// The processes that started during the run, apart from those in the groups of other runs.
fn started_during(marks: &Marks<'_>) -> io::Result<HashMap<Pid, Stat>> {
    if fs::read_link("/proc/self")?.to_str().and_then(parse_pid) != Some(getpid()) {
        return Err(io::Error::other("it shows another pid namespace"));
    }
    let mut others = Claim::all().clone();
    others.remove(&marks.leader.as_raw_pid());
    let mut young = HashMap::new();
    for entry in fs::read_dir("/proc")? {
        let Some(pid) = entry?.file_name().to_str().and_then(parse_pid) else { continue };
        // A run's processes all have a group. Kernel threads, for one, have none.
        if sys::group_of(pid).is_none_or(|group| others.contains(&group.as_raw_pid())) {
            continue;
        }
        let stat = Stat::read(pid)?.filter(|stat| stat.member.started >= marks.since);
        young.extend(stat.map(|stat| (pid, stat)));
    }
    // The clock is coarse, so a host that has only just started would pass for young.
    for elder in host_lineage().take_while(|pid| young.contains_key(pid)).collect::<Vec<_>>() {
        young.remove(&elder);
    }
    Ok(young)
}

fn writes_to(pid: Pid, pipes: &[PathBuf]) -> bool {
    let is_ours =
        |fd| fs::read_link(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|to| pipes.contains(&to));
    !pipes.is_empty() && [1, 2].into_iter().any(is_ours)
}

/// Only the host or an ancestor of it can adopt the run's orphans. A process with any other elder
/// is the work of a server that was handed our pipe, and is not ours to end.
fn is_orphan(pid: Pid, young: &HashMap<Pid, Stat>) -> bool {
    let elder = lineage(pid, young).last();
    elder.is_some_and(|elder| elder.is_init() || host_lineage().any(|pid| pid == elder))
}

/// `pid` and its ancestors, up to the first that is not young.
fn lineage(pid: Pid, young: &HashMap<Pid, Stat>) -> impl Iterator<Item = Pid> {
    // The table is not read in one instant, so a reused pid could make a loop.
    std::iter::successors(Some(pid), |pid| young.get(pid)?.parent).take(young.len() + 1)
}

fn host_lineage() -> impl Iterator<Item = Pid> {
    std::iter::successors(Some(getpid()), |pid| Stat::read(*pid).ok()??.parent)
}
