//! `Tree`: all the processes of one run. The driver knows them only through this interface: start a
//! child inside it, signal it, tell when it is empty, and list what is left.
//!
//! On Unix there is one way to find them, and one to end them. Each carries the run's [`Mark`]; a
//! [`Sweeper`] lists, freezes and signals them; and if the host dies, its [`keeper`] runs that same
//! sweeper. A system supplies only its process table, as a `View`.

mod child;
mod handle;
mod handoff;
mod keeper;
mod kept;
pub(crate) mod launch;
#[cfg(target_os = "linux")]
pub(crate) mod linux;
pub(crate) mod mark;
mod reaping;
mod sweeper;
pub(crate) mod system;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::{Signal, getpid};
use unwedge_core::Instant;
use unwedge_core::run::internal::{Account, Order, Pipe};
use unwedge_core::run::{Detached, Reach};

use self::child::Child;
pub use self::handle::TreeHandle;
pub(crate) use self::handoff::Status;
use self::handoff::{Handoff, Request};
use self::keeper::{Record, Registration};
pub(crate) use self::kept::Kept;
use self::launch::{Ends, Program};
use self::mark::Mark;
pub use self::reaping::reap_orphans;
pub(crate) use self::reaping::starting;
use self::sweeper::{Leader, Sweeper};
use self::system::{Origin, Start, SystemKind, from_core, to_core};
use super::threads;
use crate::clock::real_now;
use crate::os::sys;
use crate::process::SpawnError;
use crate::runtime::{ForeignChild, Interest, Io};

/// At the finish, how long orders may take to be carried out, and killed processes get to die.
const TIME_TO_OBEY: Duration = Duration::from_secs(5);
const TIME_TO_DIE: Duration = Duration::from_millis(100);

/// What a tree is to be, however its child is started.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) system: SystemKind,
    pub(crate) detached: Detached,
    pub(crate) max_memory: Option<u64>,
    /// Whether the leftovers that are kept end with the host.
    pub(crate) jobs_end_with_host: bool,
}

impl Plan {
    /// Fails unless this system can carry it out. It must come before the run's pipes are made, of
    /// which a new keeper would have copies for a moment.
    pub(crate) fn prepare(self) -> io::Result<()> {
        if self.max_memory.is_some() || self.detached == Detached::Kill {
            self.system.get().require_listing()?;
        }
        keeper::prepare()
    }

    fn record(self, start: Start, outputs: Outputs, reach: Reach) -> Record {
        let session = sys::session_of(getpid());
        let origin = Origin { start, mark: Mark::random(), session, child: None };
        Record {
            system: self.system,
            origin,
            pipes: outputs.pipes,
            has_terminal: outputs.is_terminal,
            reach,
            exit_spares_daemons: self.detached == Detached::Auto,
            is_reaped: false,
        }
    }
}

/// A run's stdout and stderr. Whoever holds them has not detached.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outputs {
    pub(crate) pipes: [Option<Pipe>; 2],
    pub(crate) is_terminal: bool,
}

/// How a tree has ended.
pub(crate) struct Ending {
    pub(crate) status: Option<ExitStatus>,
    pub(crate) account: Account,
    pub(crate) kept: Option<Kept>,
    /// The way to the leftovers that the keeper still watches.
    pub(crate) jobs: Option<TreeHandle>,
}

/// Who gives the sweeper its turns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turns {
    NotNeeded,
    /// So that `/proc` holds up no runtime and no other run.
    OwnThread,
    /// The caller does, as there is no thread to be had. A fork bomb does that.
    Caller,
}

/// How far a tree has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Untouched,
    /// The sweeper has been asked for something.
    Swept,
    Killed,
    /// The child has exited, and is known to have left nothing. The sweeper is not needed.
    LeftNothing,
}

pub(crate) struct Tree<I> {
    child: Arc<Child>,
    /// Readable once the child has exited. `None` after that was seen.
    exit: Option<I>,
    /// `None` if the child was adopted, and so carries no mark.
    marked_at: Option<Instant>,
    record: Record,
    registration: Option<Registration>,
    jobs_end_with_host: bool,
    /// Whether the registration is to outlast the run.
    has_jobs: bool,
    handoff: Arc<Handoff<Sweeper>>,
    turns: Turns,
    stage: Stage,
}

impl<I: Io> Tree<I> {
    /// Starts a program inside a new tree.
    pub(crate) fn start(
        plan: Plan,
        reach: Reach,
        outputs: Outputs,
        program: Program,
        ends: Ends,
    ) -> Result<Self, SpawnError> {
        let name = program.name().to_owned();
        let other = |cause| SpawnError::Other { program: name.clone(), cause };
        let system = plan.system.get();
        let record = plan.record(system.now(), outputs, reach);
        let marked_at = real_now();
        // Before the child exists, so that there is no moment in which the host's death would miss it.
        let registration = Registration::new(record).map_err(other)?;
        let child = starting(|| {
            let (pid, pidfd) = program.launch(ends, record.origin.mark, system)?;
            Ok(Child::new(pid, pidfd, system))
        })?;
        Self::around(child, plan, record, registration, Some(marked_at)).map_err(other)
    }

    /// Makes a tree around a child that runs already. If that fails, the child is killed.
    pub(crate) fn adopt(
        plan: Plan,
        reach: Reach,
        outputs: io::Result<Outputs>,
        handle: Box<dyn ForeignChild>,
        name: &Path,
    ) -> Result<Self, SpawnError> {
        let other = |cause| SpawnError::Other { program: name.into(), cause };
        let system = plan.system.get();
        let child = Child::adopt(handle, system);
        let registered = outputs.and_then(|outputs| {
            let record = plan.record(system.start_of(child.pid()), outputs, reach);
            Ok((record, Registration::new(record)?))
        });
        match registered {
            Ok((record, registration)) => {
                Self::around(child, plan, record, registration, None).map_err(other)
            }
            Err(cause) => {
                child.signal_job(Signal::KILL);
                Err(other(cause))
            }
        }
    }

    fn around(
        child: Child,
        plan: Plan,
        mut record: Record,
        registration: Registration,
        marked_at: Option<Instant>,
    ) -> io::Result<Self> {
        let child = Arc::new(child);
        record.origin.child = Some(child.pid());
        registration.update(record);
        let leader = Leader::Child(Arc::clone(&child));
        let roots = record.roots(record.origin.child);
        let mut sweeper =
            Sweeper::new(plan.system.get(), record.origin, leader, roots, record.reach);
        if let Some(bytes) = plan.max_memory {
            sweeper.limit_memory(bytes);
        }
        let mut tree = Self {
            child,
            exit: None,
            marked_at,
            record,
            registration: Some(registration),
            jobs_end_with_host: plan.jobs_end_with_host,
            has_jobs: false,
            handoff: Arc::new(Handoff::new(sweeper)),
            turns: Turns::NotNeeded,
            stage: Stage::Untouched,
        };
        match tree.child.watch() {
            Ok(exit) => tree.exit = Some(exit),
            Err(error) => {
                tree.abort();
                tree.close();
                return Err(error);
            }
        }
        if plan.max_memory.is_some() {
            tree.start_sweeper();
        }
        Ok(tree)
    }

    /// The child's pid.
    pub(crate) fn id(&self) -> u32 {
        to_core(self.child.pid()).0
    }

    /// Ready once the child has exited, as far as the runtime has heard.
    pub(crate) fn poll_exit(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(exit) = &self.exit else { return Poll::Ready(()) };
        let reaped = |_: BorrowedFd<'_>| {
            if self.child.reap() { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
        };
        match exit.poll_io(cx, Interest::Read, reaped) {
            Poll::Ready(Ok(())) => Poll::Ready(()),
            // A reactor fails only as it shuts down, and then the run is about to be dropped.
            Poll::Ready(Err(_)) | Poll::Pending => Poll::Pending,
        }
    }

    /// Asks the system itself whether the child has exited.
    pub(crate) fn has_exited(&self) -> bool {
        self.child.reap()
    }

    /// The child has exited, and the tree is from now on what lies within `reach`. It is watched
    /// until it is empty.
    pub(crate) fn handle_exit(&mut self, reach: Reach, outputs_are_held: bool) {
        self.exit = None;
        self.record.reach = reach;
        self.record.exit_spares_daemons = false;
        self.record.is_reaped = true;
        if self.stage == Stage::Untouched && !outputs_are_held && !self.may_have_left_any() {
            self.stage = Stage::LeftNothing;
            self.registration = None;
            return;
        }
        self.tell_the_keeper();
        self.look();
    }

    fn tell_the_keeper(&self) {
        if let Some(registration) = &self.registration {
            registration.update(self.record);
        }
    }

    /// After a short run that has left nothing, these few calls are all that the tree costs.
    fn may_have_left_any(&self) -> bool {
        let system = self.record.system.get();
        let is_marked =
            |at| system.may_have_marked(self.record.origin, real_now().duration_since(at));
        self.child.signal_group(None) || self.marked_at.is_some_and(is_marked)
    }

    /// Lets what is left outlive the run, and the host too unless the plan says otherwise.
    pub(crate) fn disown(&mut self) {
        if self.jobs_end_with_host {
            self.has_jobs = true;
        } else {
            self.registration = None;
        }
    }

    pub(crate) fn handle(&self) -> TreeHandle {
        TreeHandle(self.record)
    }

    /// Looks again now whether it is empty.
    pub(crate) fn look(&mut self) {
        self.request(Request::Watch);
    }

    pub(crate) fn order(&mut self, order: Order) {
        if self.record.exit_spares_daemons && matches!(order, Order::Terminate | Order::Kill) {
            self.record.exit_spares_daemons = false;
            self.tell_the_keeper();
        }
        self.request(Request::Order(order));
    }

    /// Ends a pause.
    pub(crate) fn resume(&mut self) {
        self.request(Request::Resume);
    }

    /// Sends SIGINT to the child's group.
    pub(crate) fn interrupt(&self) {
        self.child.signal_job(Signal::INT);
    }

    /// Kills all with no grace. The child's group stops at once, before this returns.
    pub(crate) fn abort(&mut self) {
        self.child.signal_job(Signal::STOP);
        self.order(Order::Kill);
    }

    /// How it stands, and when to poll again if nothing will wake the caller.
    pub(crate) fn poll(&self, cx: &mut Context<'_>) -> (Status, Option<Instant>) {
        if self.stage == Stage::LeftNothing {
            return (Status { empty: true, ..Status::default() }, None);
        }
        let due = self.take_turn();
        (self.handoff.poll(cx.waker()), due)
    }

    /// Whether [`Self::close`] would not block.
    pub(crate) fn closes_at_once(&self) -> bool {
        self.stage == Stage::LeftNothing
    }

    /// Lets go of the tree. It blocks for the moment that its orders take, that killed processes
    /// need to die, and that it takes to list the rest.
    pub(crate) fn close(mut self) -> Ending {
        let is_killed = self.stage == Stage::Killed;
        let mut has_obeyed = true;
        if !self.closes_at_once() {
            has_obeyed = self.wait(TIME_TO_OBEY, |status| !status.busy);
            if has_obeyed {
                if is_killed {
                    self.wait(TIME_TO_DIE, |status| status.empty);
                }
                self.order(Order::List);
                self.wait(TIME_TO_OBEY, |status| !status.busy);
            }
        }
        let mut account = self.handoff.close();
        if is_killed && !has_obeyed {
            self.kill_without_the_sweeper(&mut account);
        }
        self.child.release();
        let kept = Kept::of(&self.record, std::mem::take(&mut account.known));
        let mut jobs = None;
        if self.has_jobs
            && let Some(registration) = self.registration.take()
        {
            registration.leave();
            jobs = Some(self.handle());
        }
        Ending { status: self.child.status(), account, kept, jobs }
    }

    /// For when that is stuck in `/proc`, or starved. It still carries out its orders if it wakes.
    fn kill_without_the_sweeper(&self, account: &mut Account) {
        account.escalated |= self.child.signal_job(Signal::KILL);
        std::thread::sleep(TIME_TO_DIE);
        for pid in std::mem::take(&mut account.survivors) {
            if from_core(pid).is_some_and(|pid| self.child.is_alive(pid)) {
                account.survivors.push(pid);
            } else if pid.0 != self.id() {
                account.ended += 1;
            }
        }
    }

    fn request(&mut self, request: Request) {
        if self.stage == Stage::LeftNothing {
            return;
        }
        let kills = request == Request::Order(Order::Kill);
        self.stage = self.stage.max(if kills { Stage::Killed } else { Stage::Swept });
        self.handoff.request(request, self.record.reach);
        self.start_sweeper();
    }

    fn start_sweeper(&mut self) {
        if self.turns == Turns::NotNeeded {
            let handoff = Arc::clone(&self.handoff);
            self.turns = match threads::spawn("unwedge-sweep", move || handoff.work()) {
                Ok(()) => Turns::OwnThread,
                Err(_) => Turns::Caller,
            };
        }
    }

    fn take_turn(&self) -> Option<Instant> {
        if self.turns == Turns::Caller { self.handoff.turn() } else { None }
    }

    /// Blocks until `is_done` holds, and tells whether it did in time.
    fn wait(&self, patience: Duration, is_done: fn(Status) -> bool) -> bool {
        let until = real_now() + patience;
        loop {
            let next_turn = self.take_turn().unwrap_or(until);
            if self.handoff.wait(next_turn.min(until), is_done) {
                return true;
            }
            if real_now() >= until {
                return false;
            }
        }
    }
}
