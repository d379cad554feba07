//! The scan for the processes that have started since some moment, which runs share.
//!
//! Pids are handed out in turn. So until they have come full circle, those processes are exactly the
//! ones between two pids, and no older one need be looked at.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, RawPid, getpid};
use rustix::time::{ClockId, clock_gettime};
use unwedge_core::run::internal::Process;

use super::procfs;
use crate::sync::lock;
use crate::sys;

/// Up to this many pids are tried one by one. Past that, listing `/proc` is quicker.
const MAX_TRIED: RawPid = 1 << 15;
/// How often a scan goes on to the processes that have started while it ran.
const MAX_PASSES: usize = 64;

/// The moment before a run's child starts.
#[derive(Clone, Copy)]
pub(super) struct Start {
    /// On the clock of a process's start time.
    pub(super) ticks: u64,
    forks: Option<u64>,
}

impl Start {
    pub(super) fn now() -> Self {
        // An earlier count is as safe, and `/proc/stat` is slow on a large machine.
        static COUNTED: Mutex<Option<(Instant, Option<u64>)>> = Mutex::new(None);
        let mut counted = lock(&COUNTED);
        counted.take_if(|(at, _)| at.elapsed() > Duration::from_secs(1));
        let forks = counted.get_or_insert_with(|| (Instant::now(), forks())).1;
        let now = clock_gettime(ClockId::Boottime);
        let rate = rustix::param::clock_ticks_per_second();
        Self { ticks: now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000, forks }
    }

    /// That of a child that started some time ago. If it is gone, ours is early enough.
    pub(super) fn of(child: Pid) -> Self {
        let stat = procfs::Stat::of(child).or_else(|| procfs::Stat::of(getpid()));
        Self { ticks: stat.map_or(0, |stat| stat.started), forks: None }
    }

    /// The mark that is just before the child.
    pub(super) fn mark(self, child: Pid) -> Option<Mark> {
        Some(Mark { last_pid: child.as_raw_pid() - 1, forks: self.forks? })
    }
}

/// A place in the order in which pids are handed out.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    last_pid: RawPid,
    /// At most the number of forks on this machine until then.
    forks: u64,
}

pub(super) struct Scan {
    processes: Vec<Process>,
    pid_max: Option<RawPid>,
    /// Where it ended, if the system tells.
    pub(super) end: Option<Mark>,
    pub(super) complete: bool,
}

impl Scan {
    /// The processes that one of its requests asked for.
    pub(super) fn since(&self, from: Option<Mark>, ticks: u64) -> Vec<Process> {
        let window = Window::between(from, self.end, self.pid_max);
        let is_wanted = |process: &&Process| {
            process.started.is_none_or(|at| at >= ticks)
                && window.as_ref().is_none_or(|window| window.contains(process.pid.0 as RawPid))
        };
        self.processes.iter().filter(is_wanted).copied().collect()
    }
}

struct Request {
    from: Option<Mark>,
    ticks: u64,
    reply: mpsc::Sender<Arc<Scan>>,
}

struct Queue {
    waiting: Vec<Request>,
    is_scanning: bool,
}

/// Scans for the processes that started after a mark and no earlier than `ticks`. Those who ask while
/// a scan runs all get the next one.
pub(super) fn shared(from: Option<Mark>, ticks: u64) -> Arc<Scan> {
    static QUEUE: Mutex<Queue> = Mutex::new(Queue { waiting: Vec::new(), is_scanning: false });
    static SCANNED: Condvar = Condvar::new();
    let (reply, result) = mpsc::channel();
    let mut queue = lock(&QUEUE);
    queue.waiting.push(Request { from, ticks, reply });
    while queue.is_scanning {
        queue = SCANNED.wait(queue).unwrap_or_else(PoisonError::into_inner);
        if let Ok(scan) = result.try_recv() {
            return scan;
        }
    }
    queue.is_scanning = true;
    let requests = std::mem::take(&mut queue.waiting);
    drop(queue);
    let scan = Arc::new(scan(&requests));
    requests.iter().for_each(|request| _ = request.reply.send(scan.clone()));
    lock(&QUEUE).is_scanning = false;
    SCANNED.notify_all();
    scan
}

fn scan(requests: &[Request]) -> Scan {
    let since = requests.iter().map(|request| request.ticks).min().unwrap_or(0);
    let (mut end, pid_max) = (mark(), number("/proc/sys/kernel/pid_max"));
    let window = |from, to| Window::between(from, to, pid_max);
    let windows: Option<Vec<_>> =
        requests.iter().map(|request| window(request.from, end)).collect();
    let mut next = windows.and_then(|windows| windows.into_iter().max_by_key(Window::len));
    let mut found = BTreeMap::new();
    // A process that forks and exits is never missed: its child comes later in the order.
    for _ in 0..MAX_PASSES {
        let Some(pids) = pids_in(next) else { break };
        found.extend(
            pids.into_iter()
                .filter_map(|pid| Some((pid.as_raw_pid(), procfs::look_up(pid, since)?))),
        );
        let Some((from, last_pid)) =
            end.zip(last_pid()).filter(|(from, last)| from.last_pid != *last)
        else {
            return Scan { processes: found.into_values().collect(), pid_max, end, complete: true };
        };
        end = Some(Mark { last_pid, ..from });
        next = window(Some(from), end);
    }
    Scan { processes: found.into_values().collect(), pid_max, end: None, complete: false }
}

/// The pids that are in use in a window, or with `None` all, in the order of their handing out.
fn pids_in(window: Option<Window>) -> Option<Vec<Pid>> {
    let Some(Window(ranges)) = window else { return Some(procfs::listed("/proc").ok()?.collect()) };
    let mut pids = Vec::new();
    for range in ranges {
        if range.end() - range.start() < MAX_TRIED {
            // Kernel threads have no group. This call also finds what `hidepid` hides.
            pids.extend(
                range.filter_map(Pid::from_raw).filter(|&pid| sys::group_of(pid).is_some()),
            );
        } else {
            pids.extend(
                procfs::listed("/proc").ok()?.filter(|pid| range.contains(&pid.as_raw_pid())),
            );
        }
    }
    Some(pids)
}

/// The pids that were handed out between two marks. They wrap around at `pid_max`.
struct Window(Vec<RangeInclusive<RawPid>>);

impl Window {
    /// `None` if that is not known, or so many were handed out that they may have come full circle.
    fn between(from: Option<Mark>, to: Option<Mark>, pid_max: Option<RawPid>) -> Option<Self> {
        let (from, to, pid_max) = (from?, to?, pid_max?);
        let forks = to.forks.checked_sub(from.forks)?;
        (forks < u64::from(pid_max.unsigned_abs() / 2)).then(|| {
            match from.last_pid <= to.last_pid {
                true => Self(vec![from.last_pid + 1..=to.last_pid]),
                false => Self(vec![from.last_pid + 1..=pid_max, 1..=to.last_pid]),
            }
        })
    }

    fn contains(&self, pid: RawPid) -> bool {
        self.0.iter().any(|range| range.contains(&pid))
    }

    fn len(&self) -> RawPid {
        self.0.iter().map(|range| range.end() + 1 - range.start()).sum()
    }
}

fn mark() -> Option<Mark> {
    let forks = forks()?;
    Some(Mark { last_pid: last_pid()?, forks })
}

fn last_pid() -> Option<RawPid> {
    number("/proc/sys/kernel/ns_last_pid")
}

/// The forks since boot. Some sandboxes always say 0.
fn forks() -> Option<u64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    stat.lines()
        .find_map(|line| line.strip_prefix("processes ")?.parse().ok())
        .filter(|&count| count > 0)
}

fn number(path: &str) -> Option<RawPid> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
