//! A run's processes: the child, its group, and the descendants that left the group.

use std::collections::HashSet;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus};
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::system::{CrashGuard, Criteria, Process, System};
use crate::runtime::{Interest, Io, Runtime};
use crate::sys;

/// How long a thread may be held up for killed processes to die, when it cannot await them.
const MAX_BLOCK: Duration = Duration::from_millis(100);

/// The output pipes that are still open, by which orphans are known.
type Pipes<'a> = &'a [BorrowedFd<'a>];

/// Tells of the child's exit by becoming readable.
enum ExitWatch<R: Runtime> {
    Pidfd(R::Io),
    Thread(R::Io),
}

pub(super) struct Tree<R: Runtime> {
    system: &'static dyn System,
    leader: Pid,
    since: u64,
    /// `None` once it is reaped.
    child: Option<Child>,
    status: Option<ExitStatus>,
    watch: Option<ExitWatch<R>>,
    /// `None` once the group was seen empty: its number may then be another's.
    group: Option<Option<CrashGuard>>,
    /// Those that were alive at the last check.
    alive: Vec<Process>,
    /// The processes other than the child that were alive at or after the first signal.
    signalled: HashSet<Pid>,
    /// The last of SIGTERM and SIGKILL that was sent.
    sent: Option<Signal>,
}

impl<R: Runtime> Tree<R> {
    /// Takes charge of a child that started no earlier than `since`, on the system's clock.
    pub(super) fn new(child: Child, since: u64, system: &'static dyn System) -> Self {
        let leader = Pid::from_child(&child);
        Self {
            system,
            leader,
            since,
            child: Some(child),
            status: None,
            watch: None,
            group: Some(system.crash_guard(leader)),
            alive: Vec::new(),
            signalled: HashSet::new(),
            sent: None,
        }
    }

    /// Arranges for [`Self::poll_exit`] to be woken.
    pub(super) fn watch(&mut self) -> io::Result<()> {
        let leader = self.leader;
        self.watch = Some(match self.system.pidfd(leader).map(R::Io::new) {
            Some(Ok(pidfd)) => ExitWatch::Pidfd(pidfd),
            _ => {
                let (ours, theirs) = UnixStream::pair()?;
                in_background(move || {
                    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
                    let _ = retry_on_intr(|| waitid(WaitId::Pid(leader), options));
                    let _ = theirs.shutdown(Shutdown::Both);
                })?;
                ExitWatch::Thread(R::Io::new(ours.into())?)
            }
        });
        Ok(())
    }

    pub(super) fn id(&self) -> u32 {
        self.leader.as_raw_pid().unsigned_abs()
    }

    pub(super) fn has_exited(&self) -> bool {
        self.child.is_none()
    }

    pub(super) fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub(super) fn was_killed(&self) -> bool {
        self.sent == Some(Signal::KILL)
    }

    /// Ready once the child has exited, and is reaped.
    pub(super) fn poll_exit(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(ExitWatch::Pidfd(io) | ExitWatch::Thread(io)) = &self.watch else {
            return Poll::Pending;
        };
        let reaped = |_: BorrowedFd<'_>| match reap(&mut self.child, &mut self.status) {
            true => Ok(()),
            false => Err(io::ErrorKind::WouldBlock.into()),
        };
        match io.poll_io(cx, Interest::Read, reaped) {
            Poll::Ready(Ok(())) => Poll::Ready(()),
            // A reactor fails only as it shuts down, and then the run is about to be dropped.
            Poll::Ready(Err(_)) | Poll::Pending => Poll::Pending,
        }
    }

    /// Notes whether the group still has members. Without a pidfd for it, asking often after the
    /// child is reaped is what keeps a signal from reaching a later group of the same number.
    pub(super) fn probe_group(&mut self) {
        if self.has_exited() {
            self.signal_group(None);
        }
    }

    /// Whether every process has ended. After a clean exit this costs one system call.
    pub(super) fn is_gone(&mut self, pipes: Pipes<'_>) -> bool {
        if !reap(&mut self.child, &mut self.status) {
            return false;
        }
        self.probe_group();
        self.refresh_alive();
        if !self.alive.is_empty() {
            return false;
        }
        if self.group.is_none() && pipes.is_empty() {
            return true;
        }
        // The group may hold only zombies, and a dying process may have started another.
        if !self.scan(pipes) {
            return self.group.is_none();
        }
        if self.was_killed() {
            self.signal_all(Signal::KILL);
        }
        self.alive.is_empty()
    }

    pub(super) fn terminate(&mut self, pipes: Pipes<'_>) {
        self.stop(Signal::TERM, "SIGTERM", pipes);
        // A stopped process would not act on it.
        self.signal_all(Signal::CONT);
    }

    pub(super) fn kill(&mut self, pipes: Pipes<'_>) {
        self.stop(Signal::KILL, "SIGKILL", pipes);
    }

    /// Blocks for the moment that killed processes need to die.
    pub(super) fn block_until_gone(&mut self, pipes: Pipes<'_>) {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
        while !self.is_gone(pipes) && start.elapsed() + pause < MAX_BLOCK {
            thread::sleep(pause);
            pause = (pause * 2).min(MAX_BLOCK / 20);
        }
    }

    /// How many processes besides the child were ended, and which of all have survived.
    pub(super) fn ended_and_survivors(&mut self) -> (usize, Vec<u32>) {
        if self.sent.is_none() {
            return (0, Vec::new());
        }
        self.refresh_alive();
        let mut alive: HashSet<_> = self.alive.iter().map(|process| process.pid).collect();
        alive.extend(self.child.as_ref().map(Pid::from_child));
        let mut pids: Vec<_> = alive.iter().map(|pid| pid.as_raw_pid().unsigned_abs()).collect();
        pids.sort_unstable();
        (self.signalled.difference(&alive).count(), pids)
    }

    /// Notes the processes before signalling: once a parent dies, nothing leads to its children.
    fn stop(&mut self, signal: Signal, name: &str, pipes: Pipes<'_>) {
        self.sent = Some(signal);
        self.probe_group();
        self.scan(pipes);
        tracing::info!(pid = self.id(), processes = self.alive.len(), "sending {name} to a run");
        self.signal_all(signal);
    }

    fn scan(&mut self, pipes: Pipes<'_>) -> bool {
        let criteria = Criteria {
            leader: self.leader,
            since: self.since,
            unreaped: !self.has_exited(),
            grouped: self.group.is_some(),
            known: &self.alive,
            pipes,
        };
        let Some(alive) = self.system.scan(&criteria) else { return false };
        if self.sent.is_some() {
            let others = alive.iter().map(|process| process.pid).filter(|pid| *pid != self.leader);
            self.signalled.extend(others);
        }
        self.alive = alive;
        true
    }

    fn refresh_alive(&mut self) {
        let alive = self.alive.iter().filter_map(|process| self.system.refresh(process));
        // Until the first signal, a daemon is free to detach.
        let bound = |process: &Process| self.sent.is_some() || process.group == Some(self.leader);
        self.alive = alive.filter(bound).collect();
    }

    /// Signals each process once, since some take a second SIGTERM as a call to skip their clean-up.
    fn signal_all(&mut self, signal: Signal) {
        self.signal_group(Some(signal));
        let has_left = |pid| sys::group_of(pid) != Some(self.leader);
        if !self.has_exited() && has_left(self.leader) {
            let _ = kill_process(self.leader, signal);
        }
        let others = self.alive.iter().filter(|process| process.pid != self.leader);
        for process in others.filter(|process| has_left(process.pid)) {
            self.system.signal(process, signal);
        }
    }

    fn signal_group(&mut self, signal: Option<Signal>) {
        if self.group.is_none() {
            return;
        }
        let pidfd = match &self.watch {
            Some(ExitWatch::Pidfd(pidfd)) => Some(pidfd.as_fd()),
            _ => None,
        };
        let empty = self.system.signal_group(self.leader, pidfd, signal) == Err(Errno::SRCH);
        if empty && self.has_exited() {
            self.group = None;
        }
    }
}

impl<R: Runtime> Drop for Tree<R> {
    /// A child that outlasted SIGKILL is reaped whenever it does end, with no runtime needed.
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = in_background(move || drop(child.wait()));
        }
    }
}

/// Whether the child has ended. Its status is lost if the host ignores SIGCHLD or reaps at large.
fn reap(child: &mut Option<Child>, status: &mut Option<ExitStatus>) -> bool {
    if let Some(ended) = child.as_mut().and_then(|child| child.try_wait().transpose()) {
        (*child, *status) = (None, ended.ok());
    }
    child.is_none()
}

fn in_background(wait: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("unwedge-wait".into()).spawn(wait).map(drop)
}
