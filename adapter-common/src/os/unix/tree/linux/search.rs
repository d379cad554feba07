//! The search for the processes that have started since some moment.
//!
//! A search looks only at the pids that were handed out since then, if it can tell which those are (see
//! `pid_order`), and otherwise at all of `/proc`. Processes start while it runs, so it makes further
//! passes over the newest pids, within limits. If a process forks and exits meanwhile, a later pass
//! thus finds its child. A system that does not tell its newest pid gets a single pass.
//!
//! The cost grows with the activity of the whole machine. So only one search runs at a time, and all
//! the runs that ask meanwhile share the next one.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, RawPid};
use unwedge_core::run::internal::Process;

use super::limits::MarkLimits;
use super::pid_order::{self, PidWindow, Position};
use super::{procfs, snapshot};
use crate::os::sys;
use crate::sync::lock;

/// Up to this many pids are probed one by one. Past that, listing `/proc` is taken to be quicker. The
/// number is a rough guess, as the real threshold depends on how many processes there are.
const MAX_PROBED_PIDS: RawPid = 1 << 15;

/// The most passes of one search, a generous guess. Without a limit, a search would never end on a
/// machine that forks faster than a pass takes.
const MAX_PASSES: usize = 64;

/// The longest that the passes after the first take together, also a guess. Looking up a process waits
/// for its `exec`, so they are slow in a storm of forks, which goes on until the scan can stop it.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(100);

/// Which processes a run is looking for.
#[derive(Clone, Copy)]
pub(super) struct Query {
    /// They got their pids after this position, if it is known.
    pub(super) after: Option<Position>,
    /// They started no earlier than this time.
    pub(super) min_start_ticks: u64,
}

/// A process that a search has found, with the limits from which each run can tell if it is marked.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub(super) process: Process,
    pub(super) limits: MarkLimits,
}

/// The result of a search for one or more queries.
pub(super) struct SearchResult {
    found: BTreeMap<RawPid, Found>,
    pid_max: Option<RawPid>,
    /// The position up to which all pids are covered, if the search is complete and the system tells.
    pub(super) end: Option<Position>,
    /// Whether the search caught up with the newest process, as far as the system tells. It has not if
    /// it ran out of passes or time, or could not list `/proc`.
    pub(super) is_complete: bool,
    /// Whether the search probed each pid, and so has also found the processes that `/proc` hides.
    pub(super) probed_each_pid: bool,
}

impl SearchResult {
    /// The processes that match `query`, which must be one of those that the search was made for.
    ///
    /// A process is left out only if it is known not to match. One too many is harmless, as a scan
    /// checks each for a link to its run.
    pub(super) fn matching(&self, query: Query) -> Vec<Found> {
        let window = PidWindow::between(query.after, self.end, self.pid_max);
        let mut matches = Vec::new();
        for (&pid, found) in &self.found {
            let is_too_old = found.process.started.is_some_and(|at| at < query.min_start_ticks);
            let is_outside_window = window.as_ref().is_some_and(|window| !window.contains(pid));
            if !is_too_old && !is_outside_window {
                matches.push(*found);
            }
        }
        matches
    }
}

/// The threads that want a search.
struct Queue {
    /// The queries for the next search.
    queries: Vec<Query>,
    /// Where to send the result of the next search: one sender for each query.
    reply_to: Vec<mpsc::Sender<Arc<SearchResult>>>,
    is_searching: bool,
}

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { queries: Vec::new(), reply_to: Vec::new(), is_searching: false });

/// Notified when a search has ended.
static SEARCH_ENDED: Condvar = Condvar::new();

/// Returns the result of a search that covers `query`, and that began after this function did.
pub(super) fn shared_search(query: Query) -> Arc<SearchResult> {
    // A keeper has one thread, and so nobody to share with. It also must not lock `QUEUE`: it may be a
    // `fork` that was made while another thread of the host held that lock.
    if sys::is_keeper() {
        return Arc::new(search(&[query]));
    }

    let (sender, receiver) = mpsc::channel();
    let mut queue = lock(&QUEUE);
    queue.queries.push(query);
    queue.reply_to.push(sender);
    while queue.is_searching {
        queue = SEARCH_ENDED.wait(queue).unwrap_or_else(PoisonError::into_inner);
        if let Ok(result) = receiver.try_recv() {
            return result;
        }
    }

    // No other thread has taken this query, so this thread searches for all who wait.
    queue.is_searching = true;
    let queries = std::mem::take(&mut queue.queries);
    let reply_to = std::mem::take(&mut queue.reply_to);
    drop(queue);

    let result = Arc::new(search(&queries));
    for sender in reply_to {
        sender.send(Arc::clone(&result)).expect("each thread waits above until it has a result");
    }
    lock(&QUEUE).is_searching = false;
    SEARCH_ENDED.notify_all();
    result
}

/// Finds the processes that match any of the queries, and perhaps others.
fn search(queries: &[Query]) -> SearchResult {
    let min_start_ticks = queries.iter().map(|query| query.min_start_ticks).min().unwrap_or(0);
    let mut end = Position::now();
    let pid_max = pid_order::pid_max();
    let mut window = widest_window(queries, end, pid_max);

    let mut found = BTreeMap::new();
    let mut is_complete = false;
    let mut probed_each_pid = true;
    let mut deadline = None;
    'passes: for _ in 0..MAX_PASSES {
        let pids: Box<dyn Iterator<Item = Pid>> = match &window {
            // Each process is looked up before the next pid is probed. If it has gone by then, its forks
            // are complete, and so the probes that follow find its children.
            Some(window) if window.len() <= MAX_PROBED_PIDS => Box::new(window.probe()),
            _ => {
                probed_each_pid = false;
                let Ok(pids) = list_pids(window.as_ref()) else { break };
                Box::new(pids.into_iter())
            }
        };
        for pid in pids {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break 'passes;
            }
            if let Some(process) = snapshot::look_up(pid, min_start_ticks) {
                found.insert(pid.as_raw_pid(), Found { process, limits: MarkLimits::of(pid) });
            }
        }

        let Some(new_end) = position_if_moved(end) else {
            is_complete = true;
            break;
        };
        window = PidWindow::between(end, Some(new_end), pid_max);
        end = Some(new_end);
        deadline.get_or_insert(Instant::now() + CATCH_UP_TIMEOUT);
    }

    let end = if is_complete { end } else { None };
    SearchResult { found, pid_max, end, is_complete, probed_each_pid }
}

/// The window of pids that covers all the queries, or `None` if any pid could match one of them.
fn widest_window(
    queries: &[Query],
    end: Option<Position>,
    pid_max: Option<RawPid>,
) -> Option<PidWindow> {
    let mut windows = Vec::new();
    for query in queries {
        windows.push(PidWindow::between(query.after, end, pid_max)?);
    }
    // All the windows have the same end, so the longest contains the others.
    windows.into_iter().max_by_key(PidWindow::len)
}

/// The pids that `/proc` lists: those within a window, or all of them.
fn list_pids(window: Option<&PidWindow>) -> io::Result<Vec<Pid>> {
    let mut pids = procfs::all_pids()?;
    if let Some(window) = window {
        pids.retain(|pid| window.contains(pid.as_raw_pid()));
    }
    Ok(pids)
}

/// The present position, if any pid is known to have been handed out since `previous`.
fn position_if_moved(previous: Option<Position>) -> Option<Position> {
    let last_pid = pid_order::last_pid()?;
    let previous = previous?;
    if last_pid == previous.last_pid {
        return None;
    }
    // A new count of forks is slow to read, so the count from the start of the search is kept. The
    // comment of `pid_order` explains the margin that allows for this.
    Some(Position { last_pid, ..previous })
}
