//! Takes the core's [`Snapshot`] of what processes are waiting for, from `/proc`.
//!
//! It needs no privileges, attaches to no process and sends no signal.
//!
//! | Module | Finds |
//! | --- | --- |
//! | this one | Which processes to look at, and how far each thread has come between two looks |
//! | [`system_call`] | A thread's activity, from the system call in which it is blocked |
//! | [`wait_channel`] | The same with less detail, where the system call is hidden |
//! | [`descriptors`] | What a descriptor refers to |
//! | [`open_files`] | Who has a given pipe or file open |
//! | [`locks`] | Who holds the lock that a process waits for |
//! | [`sockets`], [`sock_diag`] | The addresses and peers of sockets |

mod descriptors;
mod locks;
mod open_files;
mod sock_diag;
mod sockets;
mod system_call;
mod wait_channel;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};
use std::{mem, thread};

use rustix::process::{Pid, getpid};
use rustix::time::{ClockId, clock_gettime};
use unwedge_core::run::internal::snapshot::{
    Activity, CpuUse, Descriptor, Observed, Progress, Role, Snapshot, Thread, Timeout,
};
use unwedge_core::run::internal::{self as core, Process, show_process};

use self::locks::Locks;
use self::open_files::OpenFiles;
use self::sockets::Sockets;
use self::system_call::SystemCall;
use super::procfs;
use super::stat::{Stat, ThreadState};
use crate::os::tree::Effort;
use crate::os::unix::tree::pids::{from_core, to_core};

/// The least time between the two looks at a thread that was running. It is more than one of the ticks in
/// which a kernel counts processor time, and well within the 50 ms by which a stop may be delayed.
const CONFIRMATION_TIME: Duration = Duration::from_millis(15);

/// On a busy machine, a thread that is ready may not be let run in that time, and nothing then tells work
/// from a brief wake-up. The second look waits for its turn up to this long after the first, in steps.
const MAX_CONFIRMATION_TIME: Duration = Duration::from_millis(35);
const CONFIRMATION_STEP: Duration = Duration::from_millis(2);

/// The most processes outside the tree that are looked at. The chain to a culprit is rarely a tenth as long.
const MAX_OUTSIDERS: usize = 64;

/// The most bytes that are read of any file. A table of 7,000 sockets or 20,000 locks fits.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Looks at `members`, and at the processes that they wait for.
pub(super) fn observe(members: &[Process], effort: Effort) -> Snapshot {
    let pids = members.iter().filter_map(|member| from_core(member.pid));
    let run_members = if effort.searches_everyone { Vec::new() } else { pids.collect() };
    let budget = Budget::new(effort.cpu_time);
    let mut survey = Survey {
        inspector: Inspector {
            open_files: OpenFiles::new(run_members, budget),
            sockets: Sockets::default(),
            locks: Locks::default(),
        },
        budget,
        reads_system_calls: effort.reads_system_calls,
        snapshot: Snapshot::default(),
        listed: members.iter().map(|member| member.pid).collect(),
        first_looks: BTreeMap::new(),
    };

    // Those that are running come first, so that the time before their second look passes meanwhile. In a
    // large tree, finding them must leave most of the budget for the looks.
    let sort_budget = Budget::new(effort.cpu_time / 4);
    let mut members = members.to_vec();
    members.sort_by_cached_key(|member| sort_budget.is_spent() || !is_running(member.pid));
    for member in members {
        survey.add(member.pid, member.parent, Role::Member);
    }
    survey.add_outsiders();
    survey.look_again();
    survey.add_writers_of_stdin();
    survey.snapshot
}

/// A limit on this thread's processor time.
///
/// It bounds the work, and not the time on the clock: a machine that is too busy to run this thread would
/// be just as slow to stop the run, and cutting the snapshot short would gain nothing.
#[derive(Clone, Copy)]
struct Budget {
    ends_at: Duration,
}

impl Budget {
    fn new(cpu_time: Duration) -> Self {
        Self { ends_at: read_clock(ClockId::ThreadCPUTime) + cpu_time }
    }

    fn is_spent(self) -> bool {
        read_clock(ClockId::ThreadCPUTime) >= self.ends_at
    }
}

/// The tables that are read at most once for a whole snapshot.
struct Inspector {
    open_files: OpenFiles,
    sockets: Sockets,
    locks: Locks,
}

/// A snapshot in the making.
struct Survey {
    inspector: Inspector,
    budget: Budget,
    reads_system_calls: bool,
    snapshot: Snapshot,
    /// The pids that are in the snapshot, or are about to be.
    listed: BTreeSet<core::Pid>,
    /// For each process in the snapshot, one for each of its threads, in their order.
    first_looks: BTreeMap<core::Pid, Vec<FirstLook>>,
}

/// What the second look at a thread is compared with.
struct FirstLook {
    thread: ThreadId,
    taken_at: Instant,
    cpu_time: Option<Duration>,
    /// The thread's state, if that says nothing until a second look agrees.
    fleeting_state: Option<ThreadState>,
}

#[derive(Clone, Copy)]
struct ThreadId {
    process: Pid,
    id: Pid,
}

impl Survey {
    /// Lists a process, and takes the first look at its threads.
    fn add(&mut self, core_pid: core::Pid, parent: Option<core::Pid>, role: Role) {
        let mut process = Observed::new(core_pid, parent, show_process(core_pid, &[]), role);
        if !self.budget.is_spent()
            && let Some(pid) = from_core(core_pid)
        {
            process.command = show_process(core_pid, &procfs::arguments_or_name(pid));
            if role != Role::Observer
                && let Some(stat) = Stat::of(pid)
            {
                let ids = if stat.threads == 1 { vec![pid] } else { procfs::threads(pid) };
                process.cpu = Some(cpu_use(&stat));
                process.threads = self.look_at_threads(pid, ids);
            }
        }
        self.snapshot.processes.push(process);
    }

    /// Returns all of a process's threads, or none if the budget runs out among them.
    fn look_at_threads(&mut self, process: Pid, ids: Vec<Pid>) -> Vec<Thread> {
        let mut threads = Vec::new();
        let mut first_looks = Vec::new();
        for id in ids {
            if self.budget.is_spent() {
                return Vec::new();
            }
            let thread = ThreadId { process, id };
            let taken_at = Instant::now();
            let cpu_time = thread.cpu_time();
            if let Some((activity, timeout)) = self.activity_of(thread) {
                let fleeting_state = fleeting_state(&activity);
                first_looks.push(FirstLook { thread, taken_at, cpu_time, fleeting_state });
                let progress = Progress::default();
                threads.push(Thread { is_main: thread.is_main(), activity, timeout, progress });
            }
        }
        self.first_looks.insert(to_core(process), first_looks);
        threads
    }

    /// Returns `None` if the thread has ended.
    fn activity_of(&mut self, thread: ThreadId) -> Option<(Activity, Timeout)> {
        let activity = match thread.state()? {
            ThreadState::Sleeping => return Some(self.activity_of_sleeper(thread)),
            ThreadState::Uninterruptible => wait_channel::uninterruptible_activity(thread),
            ThreadState::Running => Activity::Running,
            ThreadState::Stopped => Activity::Stopped,
            ThreadState::Other => Activity::Unknown,
            ThreadState::Ended => return None,
        };
        Some((activity, Timeout::Unknown))
    }

    fn activity_of_sleeper(&mut self, thread: ThreadId) -> (Activity, Timeout) {
        if self.reads_system_calls
            && let Some(call) = SystemCall::of(thread)
            && let Some(found) = call.activity(&mut self.inspector)
        {
            return found;
        }
        match wait_channel::activity(thread, &mut self.inspector) {
            // It has woken since its state was read.
            (Activity::Unknown, timeout) if thread.state() == Some(ThreadState::Running) => {
                (Activity::Running, timeout)
            }
            found => found,
        }
    }

    /// Adds each process that a listed one waits for, with its descendants.
    fn add_outsiders(&mut self) {
        let mut queue: VecDeque<core::Pid> =
            self.snapshot.processes.iter().flat_map(awaited_by).collect();
        let mut count = 0;
        while let Some(core_pid) = queue.pop_front() {
            if self.listed.contains(&core_pid) {
                continue;
            }
            let Some(pid) = from_core(core_pid) else { continue };
            let Some(stat) = Stat::of(pid) else { continue };
            if stat.is_keeper || stat.has_ended() {
                continue;
            }
            if count == MAX_OUTSIDERS {
                self.snapshot.is_partial = true;
                return;
            }

            count += 1;
            self.listed.insert(core_pid);
            self.add(core_pid, stat.parent.map(to_core), role_of_stranger(pid));
            if pid != getpid() {
                queue.extend(self.snapshot.processes.last().into_iter().flat_map(awaited_by));
                queue.extend(procfs::children(pid).into_iter().map(to_core));
            }
        }
    }

    /// Lists the processes that feed a stdin, only so that they can be named. Nobody follows a wait for
    /// input, since it usually leads to the very harness that is asking.
    fn add_writers_of_stdin(&mut self) {
        let mut writers: Vec<core::Pid> = Vec::new();
        for thread in self.snapshot.processes.iter().flat_map(|process| &process.threads) {
            for descriptor in thread.activity.descriptors() {
                if let Descriptor::Pipe(end) = descriptor {
                    writers.extend(&end.peers);
                }
            }
        }
        writers.retain(|&pid| self.listed.insert(pid));

        for core_pid in writers.into_iter().take(MAX_OUTSIDERS) {
            let Some(pid) = from_core(core_pid) else { continue };
            let command = show_process(core_pid, &procfs::arguments_or_name(pid));
            self.snapshot.processes.push(Observed::new(
                core_pid,
                None,
                command,
                role_of_stranger(pid),
            ));
        }
    }

    /// Fills in each thread's progress.
    fn look_again(&mut self) {
        let mut processes = mem::take(&mut self.snapshot.processes);
        let first_looks = mem::take(&mut self.first_looks);
        for first in first_looks.values().flatten() {
            first.wait_until_telling();
        }

        for process in &mut processes {
            let Some(looks) = first_looks.get(&process.pid) else { continue };
            for (thread, first) in process.threads.iter_mut().zip(looks) {
                thread.progress = first.progress();
            }
            self.retry_if_caught_awake(&mut process.threads, looks);
        }
        self.snapshot.processes = processes;
    }

    /// Many programs wake now and then during a wait. If a process was caught just then, and all its threads
    /// are asleep again, this finds out anew what they are doing.
    fn retry_if_caught_awake(&mut self, threads: &mut [Thread], looks: &[FirstLook]) {
        let was_awake = |thread: &Thread| {
            let has_run = thread.progress.cpu_time != Some(Duration::ZERO);
            has_run && matches!(thread.activity, Activity::Running | Activity::Unknown)
        };
        let is_asleep = |look: &FirstLook| look.thread.state() == Some(ThreadState::Sleeping);
        if !threads.iter().any(was_awake) || self.budget.is_spent() || !looks.iter().all(is_asleep)
        {
            return;
        }
        // A thread that has been started since the first look may be the one that matters.
        if procfs::threads(looks[0].thread.process).len() != looks.len() {
            return;
        }
        for (thread, look) in threads.iter_mut().zip(looks) {
            (thread.activity, thread.timeout) = self.activity_of_sleeper(look.thread);
        }
    }
}

impl FirstLook {
    /// Waits until a second look would tell something. For a thread that was asleep, that is at once.
    fn wait_until_telling(&self) {
        let Some(state) = self.fleeting_state else { return };
        thread::sleep(CONFIRMATION_TIME.saturating_sub(self.taken_at.elapsed()));
        while state == ThreadState::Running
            && self.taken_at.elapsed() < MAX_CONFIRMATION_TIME
            && self.cpu_time_since().is_some_and(|time| time < Progress::MIN_WORK)
            && self.thread.state() == Some(state)
        {
            thread::sleep(CONFIRMATION_STEP);
        }
    }

    /// Takes the second look.
    fn progress(&self) -> Progress {
        // The state is read first. A thread that is asleep then, and has still not run, was never woken.
        let earlier_state = self.fleeting_state.unwrap_or(ThreadState::Sleeping);
        let is_still_at_it = self.thread.state() == Some(earlier_state);
        Progress {
            interval: self.taken_at.elapsed(),
            cpu_time: self.cpu_time_since(),
            is_still_at_it,
        }
    }

    fn cpu_time_since(&self) -> Option<Duration> {
        self.thread.cpu_time()?.checked_sub(self.cpu_time?)
    }
}

fn fleeting_state(activity: &Activity) -> Option<ThreadState> {
    match activity {
        Activity::Running => Some(ThreadState::Running),
        Activity::Uninterruptible => Some(ThreadState::Uninterruptible),
        _ => None,
    }
}

fn is_running(pid: core::Pid) -> bool {
    from_core(pid).and_then(Stat::of).is_some_and(|stat| stat.state == ThreadState::Running)
}

fn role_of_stranger(pid: Pid) -> Role {
    if pid == getpid() { Role::Observer } else { Role::Outsider }
}

/// The processes that a process's threads name in their waits, except for the writers of its stdin.
fn awaited_by(process: &Observed) -> Vec<core::Pid> {
    let mut pids = Vec::new();
    for thread in &process.threads {
        match &thread.activity {
            Activity::Lock(lock) => pids.extend(lock.holder),
            Activity::Child(child) => pids.extend(child),
            _ => {}
        }
        for descriptor in thread.activity.descriptors() {
            if let Descriptor::Pipe(end) = descriptor
                && !end.reads_stdin()
            {
                pids.extend(&end.peers);
            }
        }
    }
    pids
}

fn cpu_use(stat: &Stat) -> CpuUse {
    let age = procfs::ticks_now().saturating_sub(stat.started);
    CpuUse { used: procfs::ticks_to_time(stat.own_cpu_ticks), age: procfs::ticks_to_time(age) }
}

impl ThreadId {
    fn is_main(self) -> bool {
        self.id == self.process
    }

    /// The content of one of the thread's files in `/proc`.
    fn read(self, name: &str) -> Option<String> {
        read_text(&format!("/proc/{}/task/{}/{name}", self.process, self.id))
    }

    fn state(self) -> Option<ThreadState> {
        Some(Stat::of_thread(self.process, self.id)?.state)
    }

    /// The time for which the thread has run. Unlike the ticks in `stat`, it grows at each wake-up.
    fn cpu_time(self) -> Option<Duration> {
        let nanoseconds = self.read("schedstat")?.split(' ').next()?.parse().ok()?;
        // A kernel that keeps no such count says 0.
        if nanoseconds == 0 { None } else { Some(Duration::from_nanos(nanoseconds)) }
    }
}

/// The first [`MAX_FILE_BYTES`] of a file.
fn read_text(path: &str) -> Option<String> {
    /// Room for most of these files, so that each takes a single read and one more for its end.
    const USUAL_SIZE: usize = 512;

    let mut bytes = Vec::with_capacity(USUAL_SIZE);
    File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn read_clock(clock: ClockId) -> Duration {
    // Only a real-time clock that is set before 1970 is negative.
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}
