//! The search for the processes that have started since some moment.
//!
//! A search looks at every process of the machine. So only one runs at a time, and all the runs that ask
//! meanwhile share the next one.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use rustix::process::Pid;
use unwedge_core::run::internal::{Process, ProcessState};

use super::tag::Tags;
use super::{Invocation, TIME_TO_EXEC, UniqueIds, reader};
use crate::os::sys;
use crate::os::tree::Mark;
use crate::os::unix::tree::pids::to_core;
use crate::sync::lock;

/// The most times that one search lists the processes, a generous guess. Without a limit, it would never end
/// on a machine that forks faster than that.
const MAX_PASSES: usize = 64;

/// A process, with the signs from which each run can tell whether it is marked.
pub(super) struct Found {
    pub(super) pid: Pid,
    pub(super) process: Process,
    pub(super) ids: Option<UniqueIds>,
    pub(super) tags: Tags,
    /// Variables are slow to read, and are not needed of a process that has a run's other signs.
    marks: OnceLock<Option<OsString>>,
}

impl Found {
    /// The process with this pid, unless it is known to have started before `min_start`.
    pub(super) fn at(pid: Pid, min_start: u64) -> Option<Self> {
        let started = reader::usage(pid).map(|usage| usage.started);
        if started.is_some_and(|started| started < min_start) {
            return None;
        }
        // The tags come first, as a process that is about to exit loses them first.
        let tags = if started.is_some() { Tags::of(pid) } else { Tags::default() };
        let session = sys::session_of(pid);
        let entry = reader::entry(pid)?;
        let mut process = Process {
            started,
            parent: entry.parent.map(to_core),
            group: entry.group.map(to_core),
            session: session.map(to_core),
            state: entry.state,
            is_keeper: tags.show_a_keeper(),
            ..Process::unknown(to_core(pid))
        };

        // No more is told of another user's process, or of a zombie.
        if let Some(started) = started
            && entry.state != ProcessState::Zombie
        {
            let age = reader::ticks_to_time(reader::now().saturating_sub(started));
            process.is_starting =
                age < TIME_TO_EXEC && !process.is_keeper && reader::is_running(pid);
            process.outputs =
                [libc::STDOUT_FILENO, libc::STDERR_FILENO].map(|fd| reader::pipe_at(pid, fd));
        }
        Some(Self { pid, process, ids: reader::unique_ids(pid), tags, marks: OnceLock::new() })
    }

    pub(super) fn has_in_its_variables(&self, mark: Mark) -> bool {
        if self.process.started.is_none() || !self.process.is_alive() {
            return false;
        }
        let read = || Invocation::of(self.pid).variable(Mark::VARIABLE).cloned();
        self.marks.get_or_init(read).as_ref().is_some_and(|marks| mark.is_listed_in(marks))
    }
}

#[derive(Default)]
pub(super) struct SearchResult {
    /// Parents come first, so that they pass the mark on, and so that a freeze stops them first.
    pub(super) found: Vec<Found>,
    /// Whether the system has given a list.
    pub(super) has_list: bool,
    /// Whether the search has caught up with the newest process.
    pub(super) is_complete: bool,
}

/// The next search, for which runs are waiting.
#[derive(Default)]
struct Batch {
    min_start: u64,
    result: Arc<OnceLock<Arc<SearchResult>>>,
}

struct Queue {
    is_searching: bool,
    next: Option<Batch>,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { is_searching: false, next: None });
static SEARCH_ENDED: Condvar = Condvar::new();

/// The result of a search that begins after this call. It may include processes from before `min_start`.
pub(super) fn started_since(min_start: u64) -> Arc<SearchResult> {
    // A keeper may be a `fork` of the host, from a moment at which another thread had the lock.
    if sys::is_keeper() {
        return Arc::new(search(min_start));
    }

    let mut queue = lock(&QUEUE);
    let batch = queue.next.get_or_insert_with(|| Batch { min_start, ..Batch::default() });
    batch.min_start = batch.min_start.min(min_start);
    let ours = Arc::clone(&batch.result);

    let must_wait = |queue: &mut Queue| queue.is_searching && ours.get().is_none();
    queue = SEARCH_ENDED.wait_while(queue, must_wait).unwrap_or_else(PoisonError::into_inner);
    if let Some(result) = ours.get() {
        return Arc::clone(result);
    }

    // Our batch is still the next, unless its search has panicked.
    let batch = queue.next.take().unwrap_or(Batch { min_start, result: ours });
    queue.is_searching = true;
    drop(queue);
    let _turn = Turn;
    Arc::clone(batch.result.get_or_init(|| Arc::new(search(batch.min_start.min(min_start)))))
}

/// Wakes the waiting runs when a search ends, in any way.
struct Turn;

impl Drop for Turn {
    fn drop(&mut self) {
        lock(&QUEUE).is_searching = false;
        SEARCH_ENDED.notify_all();
    }
}

/// If a process forks and exits during one pass, a later pass finds its child.
fn search(min_start: u64) -> SearchResult {
    let mut result = SearchResult::default();
    let mut seen = BTreeSet::new();
    for _ in 0..MAX_PASSES {
        let Ok(mut pids) = reader::all_pids() else { break };
        result.has_list = true;
        pids.retain(|pid| seen.insert(pid.as_raw_pid()));
        if pids.is_empty() {
            result.is_complete = true;
            break;
        }
        // Newer processes mostly have higher pids, and may be gone soonest.
        pids.sort_by_key(|pid| std::cmp::Reverse(pid.as_raw_pid()));
        result.found.extend(pids.into_iter().filter_map(|pid| Found::at(pid, min_start)));
    }
    result.found.sort_by_key(|found| (found.process.started, found.process.pid));
    result
}
