//! The scan for the processes that have started since some moment, which runs share.
//!
//! Pids are handed out in turn. So until they have come full circle, those processes are exactly the
//! ones between two pids, and no older one need be looked at.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, RawPid};
use unwedge_core::run::internal::Process;

use super::limits::Limits;
use super::procfs;
use crate::os::sys;
use crate::os::tree::system::{Origin, Start};
use crate::sync::lock;

/// Up to this many pids are tried one by one. Past that, listing `/proc` is quicker.
const MAX_TRIED: RawPid = 1 << 15;
/// How often a scan goes on to the processes that have started while it ran.
const MAX_PASSES: usize = 64;

/// The moment before a run's child starts.
pub(super) fn start_now() -> Start {
    // An earlier count is as safe, and `/proc/stat` is slow on a large machine.
    static COUNTED: Mutex<Option<(Instant, Option<u64>)>> = Mutex::new(None);
    let mut counted = lock(&COUNTED);
    counted.take_if(|(at, _)| at.elapsed() > Duration::from_secs(1));
    let (_, forks) = *counted.get_or_insert_with(|| (Instant::now(), forks()));
    Start { ticks: procfs::ticks_now(), forks }
}

/// Whether none of the live processes and threads that have started since a child did, `age` ago, is a
/// suspect. Also false unless they are so few that a handful of calls finds them all.
pub(super) fn none_since(child: Pid, age: Duration, is_suspect: impl Fn(Pid) -> bool) -> bool {
    const MAX_PIDS: RawPid = 64;
    /// No machine goes through all its pids in this time.
    const MAX_AGE: Duration = Duration::from_millis(50);
    if age > MAX_AGE {
        return false;
    }
    let mut tried = child.as_raw_pid();
    // One that forks and exits meanwhile moves the last pid on.
    while let Some(last) = last_pid() {
        if last == tried {
            return true;
        }
        let are_few = tried < last && last - child.as_raw_pid() <= MAX_PIDS;
        if !are_few || in_use(tried + 1..=last).any(&is_suspect) {
            break;
        }
        tried = last;
    }
    false
}

/// A place in the order in which pids are handed out.
#[derive(Clone, Copy)]
pub(super) struct Position {
    last_pid: RawPid,
    /// At most the number of forks on this machine until then.
    forks: u64,
}

impl Position {
    /// The one that is just before a run's child.
    pub(super) fn before(origin: Origin) -> Option<Self> {
        Some(Self { last_pid: origin.child?.as_raw_pid() - 1, forks: origin.start.forks? })
    }
}

pub(super) struct Scan {
    processes: Vec<(Process, Limits)>,
    pid_max: Option<RawPid>,
    /// Where it ended, if the system tells.
    pub(super) end: Option<Position>,
    pub(super) complete: bool,
    /// Whether it had no need to list `/proc`, and so has also found what that hides.
    pub(super) tried_each_pid: bool,
}

impl Scan {
    /// The processes that one of its requests asked for.
    pub(super) fn since(&self, from: Option<Position>, ticks: u64) -> Vec<(Process, Limits)> {
        let window = Window::between(from, self.end, self.pid_max);
        let is_wanted = |(process, _): &&(Process, Limits)| {
            process.started.is_none_or(|at| at >= ticks)
                && window.as_ref().is_none_or(|window| window.contains(process.pid.0 as RawPid))
        };
        self.processes.iter().filter(is_wanted).copied().collect()
    }
}

struct Request {
    from: Option<Position>,
    ticks: u64,
    reply: mpsc::Sender<Arc<Scan>>,
}

struct Queue {
    waiting: Vec<Request>,
    is_scanning: bool,
}

/// Scans for the processes that started after a position and no earlier than `ticks`. Those who ask while
/// a scan runs all get the next one.
pub(super) fn shared(from: Option<Position>, ticks: u64) -> Arc<Scan> {
    static QUEUE: Mutex<Queue> = Mutex::new(Queue { waiting: Vec::new(), is_scanning: false });
    static SCANNED: Condvar = Condvar::new();
    let (reply, result) = mpsc::channel();
    // A keeper has one thread, and may be a `fork` that was made while another held the lock.
    if sys::is_keeper() {
        return Arc::new(scan(&[Request { from, ticks, reply }]));
    }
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
    let (mut end, pid_max) = (position(), number("/proc/sys/kernel/pid_max"));
    let window = |from, to| Window::between(from, to, pid_max);
    let windows: Option<Vec<_>> =
        requests.iter().map(|request| window(request.from, end)).collect();
    let mut next = windows.and_then(|windows| windows.into_iter().max_by_key(Window::len));
    let mut found = BTreeMap::new();
    let mut complete = false;
    let mut tried_each_pid = true;
    // A process that forks and exits is never missed: its child comes later in the order.
    for _ in 0..MAX_PASSES {
        tried_each_pid &= next.as_ref().is_some_and(Window::is_small);
        let Some(pids) = pids_in(next) else { break };
        for pid in pids {
            if let Some(process) = procfs::look_up(pid, since) {
                found.insert(pid.as_raw_pid(), (process, Limits::of(pid)));
            }
        }
        match (end, last_pid()) {
            (Some(from), Some(last_pid)) if from.last_pid != last_pid => {
                end = Some(Position { last_pid, ..from });
                next = window(Some(from), end);
            }
            _ => {
                complete = true;
                break;
            }
        }
    }
    let end = end.filter(|_| complete);
    Scan { processes: found.into_values().collect(), pid_max, end, complete, tried_each_pid }
}

/// The pids that are in use in a window, or with `None` all.
fn pids_in(window: Option<Window>) -> Option<Vec<Pid>> {
    match window {
        Some(window) if window.is_small() => Some(window.0.into_iter().flat_map(in_use).collect()),
        Some(window) => {
            let all = procfs::listed("/proc").ok()?;
            Some(all.filter(|pid| window.contains(pid.as_raw_pid())).collect())
        }
        None => Some(procfs::listed("/proc").ok()?.collect()),
    }
}

fn in_use(pids: RangeInclusive<RawPid>) -> impl Iterator<Item = Pid> {
    // This call also finds what `hidepid` hides.
    pids.filter_map(Pid::from_raw).filter(|&pid| sys::exists(pid))
}

/// The pids that were handed out between two positions. They wrap around at `pid_max`.
struct Window(Vec<RangeInclusive<RawPid>>);

impl Window {
    /// `None` if that is not known, or so many were handed out that they may have come full circle.
    fn between(
        from: Option<Position>,
        to: Option<Position>,
        pid_max: Option<RawPid>,
    ) -> Option<Self> {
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

    fn is_small(&self) -> bool {
        self.len() <= MAX_TRIED
    }

    fn len(&self) -> RawPid {
        self.0.iter().map(|range| range.end() + 1 - range.start()).sum()
    }
}

fn position() -> Option<Position> {
    let forks = forks()?;
    Some(Position { last_pid: last_pid()?, forks })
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
