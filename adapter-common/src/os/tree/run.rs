//! [`Tree`]: the processes of one run, from the child's start until the run finishes.
//!
//! A `Tree` is polled on the runtime, but a scan of the process table can block. So the `Tree` passes
//! each request through a [`Handoff`] to a [`TreeDriver`] on a thread of its own. That thread starts
//! with the first request, or at once if the run has a memory limit. A short run that leaves nothing
//! behind makes no request, and so costs only a few system calls.
//!
//! The run's [`Reach`] says whether its daemons, which have detached fully, are signalled and waited for
//! with its other processes. The run's supervisor chooses it from the [`Detached`] setting, once at the
//! start and again at the child's exit.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::internal::{Circumstances, Pipe, Signal, TreeCommand, TreeReport};
use unwedge_core::run::{Detached, Reach};

use super::driver::{SIGKILL_TIMEOUT, TreeDriver};
use super::handoff::{Handoff, TreeRequest};
use super::native::keeper::{self, Registration};
use super::native::pids::{from_core, to_core};
use super::native::{Child, ExitWatch, Origin};
use super::record::RunRecord;
use super::{ChildStreams, KeptProcesses, Program, SystemKind, TreeHandle, TreeStatus, signal_of};
use crate::clock::real_now;
use crate::os::threads;
use crate::process::SpawnError;
use crate::runtime::Io;

/// How long [`Tree::close`] waits for the tree's driver to finish a turn, which is about one scan.
///
/// A turn normally takes milliseconds, so this is a generous guess at when the driver is stuck. It
/// counts for each turn anew. `EXIT_TIMEOUT` in `os/threads.rs` is to outlast one such wait.
const TURN_TIMEOUT: Duration = Duration::from_secs(5);

/// The settings of a tree, whether its child is started or adopted.
#[derive(Clone, Copy)]
pub(crate) struct TreeOptions {
    pub(crate) system: SystemKind,
    /// What becomes of daemons.
    pub(crate) detached: Detached,
    /// The most bytes that all the processes may hold together.
    pub(crate) max_memory: Option<u64>,
    /// Whether *jobs*, the leftovers that outlive the run, are still ended when the host ends.
    pub(crate) jobs_end_with_host: bool,
}

impl TreeOptions {
    /// Checks that this system supports the settings, and starts the host's keeper if it has none.
    ///
    /// Do this before making the run's pipes. A new keeper would hold copies of them for a moment, and a
    /// run whose child exits in that moment would seem to have left a process behind.
    pub(crate) fn prepare(self) -> io::Result<()> {
        let needs_listing = self.max_memory.is_some() || self.detached == Detached::Kill;
        if needs_listing && !self.system.get().lists_processes() {
            let message = "a memory limit, and ending detached processes, need to list processes, which this \
                 system does not allow";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        keeper::ensure_running()
    }

    /// The record of a new run, with a new mark and no child yet.
    fn new_record(self, origin: Origin, outputs: OutputIds, reach: Reach) -> RunRecord {
        RunRecord {
            system: self.system,
            origin,
            pipes: outputs.pipes,
            has_terminal: outputs.is_terminal,
            reach,
            exit_spares_daemons: self.detached == Detached::Auto,
            child_is_reaped: false,
            pipe_ids_are_free: false,
        }
    }
}

/// Identifies a run's stdout and stderr. A process that still writes to them has not detached.
#[derive(Clone, Copy, Default)]
pub(crate) struct OutputIds {
    pub(crate) pipes: [Option<Pipe>; 2],
    /// Whether the output is a terminal, whose Unix session the child leads.
    pub(crate) is_terminal: bool,
}

/// What is known of a tree once its run has finished.
pub(crate) struct TreeOutcome {
    /// How the child ended. It is `None` if the child is still alive, or its status was lost.
    pub(crate) status: Option<ExitStatus>,
    /// What was running, what was ended and what is left.
    pub(crate) report: TreeReport,
    /// The processes that were left running on purpose, if there are any.
    pub(crate) kept: Option<KeptProcesses>,
    /// A handle on the leftovers, if the keeper still ends them with the host.
    pub(crate) jobs: Option<TreeHandle>,
}

/// Which thread runs the tree's driver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DriverThread {
    /// None does, as the driver has had nothing to do yet.
    NotStarted,
    /// A thread of its own, so that a slow `/proc` holds up no runtime and no other run.
    Dedicated,
    /// Whichever thread polls the tree, as no new thread could be started. A fork bomb can cause that.
    Caller,
}

/// What has been asked of the tree's driver. The first three stages come in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    NoRequests,
    /// There have been requests, but none for SIGKILL.
    Requested,
    KillRequested,
    /// The child exited before any request, and is known to have left no process behind. The driver
    /// is never needed.
    LeftNothing,
}

/// The processes of one run. `I` is the runtime's way to wait for a descriptor.
///
/// # Invariants
///
/// - While `registration` exists, the keeper has been sent the latest `record`, so that it can end the
///   run if the host dies. [`Self::start`] registers the run even before the child exists.
/// - The driver has a thread, its own or the caller's, from the first request on.
pub(crate) struct Tree<I> {
    child: Arc<Child>,
    /// Tells when the child exits. It is `None` once that exit has been handled.
    exit_watch: Option<ExitWatch<I>>,
    /// When the child was started. It is `None` for an adopted child, which carries no mark.
    launched_at: Option<Instant>,
    record: RunRecord,
    /// Makes the keeper end the run if the host dies. It is `None` once that is no longer wanted.
    registration: Option<Registration>,
    /// See [`TreeOptions::jobs_end_with_host`].
    jobs_end_with_host: bool,
    /// Whether the registration is to outlast the run, for the sake of its leftovers.
    stays_registered: bool,
    handoff: Arc<Handoff<TreeDriver>>,
    driver_thread: DriverThread,
    stage: Stage,
}

impl<I: Io> Tree<I> {
    /// Starts a program inside a new tree.
    pub(crate) fn start(
        options: TreeOptions,
        reach: Reach,
        outputs: OutputIds,
        program: Program,
        streams: ChildStreams,
    ) -> Result<Self, SpawnError> {
        let name = program.name().to_owned();
        let spawn_error = |cause| SpawnError::Other { program: name.clone(), cause };

        let record = options.new_record(Origin::now(options.system), outputs, reach);
        let launched_at = real_now();
        // The keeper is told first, so that the host's death cannot miss the child at any moment.
        let registration = Registration::new(record).map_err(spawn_error)?;

        let child = program.launch(streams, record.origin.mark, options.system)?;
        Self::with_child(child, options, record, registration, Some(launched_at))
            .map_err(spawn_error)
    }

    /// Makes a tree around a child that is already running.
    ///
    /// If that fails, or if `outputs` is an error from the caller's own preparations, the child is
    /// killed.
    #[cfg(unix)]
    pub(crate) fn adopt(
        options: TreeOptions,
        reach: Reach,
        outputs: io::Result<OutputIds>,
        handle: Box<dyn crate::runtime::ForeignChild>,
        name: &std::path::Path,
    ) -> Result<Self, SpawnError> {
        let spawn_error = |cause| SpawnError::Other { program: name.into(), cause };
        let child = Child::adopt(handle, options.system.get());
        let kill_and_fail = |cause| {
            child.signal_without_a_scan(Signal::Kill);
            Err(spawn_error(cause))
        };

        let outputs = match outputs {
            Ok(outputs) => outputs,
            Err(cause) => return kill_and_fail(cause),
        };
        let origin = Origin::of_running(child.pid(), options.system);
        let record = options.new_record(origin, outputs, reach);
        let registration = match Registration::new(record) {
            Ok(registration) => registration,
            Err(cause) => return kill_and_fail(cause),
        };
        Self::with_child(child, options, record, registration, None).map_err(spawn_error)
    }

    /// Builds the tree of a child that is running. If that fails, the tree is killed.
    fn with_child(
        child: Child,
        options: TreeOptions,
        mut record: RunRecord,
        registration: Registration,
        launched_at: Option<Instant>,
    ) -> io::Result<Self> {
        let child = Arc::new(child);
        record.origin.set_child(child.pid(), options.system);
        registration.update(record);

        let mut driver = TreeDriver::for_child(Arc::clone(&child), record);
        if let Some(bytes) = options.max_memory {
            driver.limit_memory(bytes);
        }
        let mut tree = Self {
            child,
            exit_watch: None,
            launched_at,
            record,
            registration: Some(registration),
            jobs_end_with_host: options.jobs_end_with_host,
            stays_registered: false,
            handoff: Arc::new(Handoff::new(driver)),
            driver_thread: DriverThread::NotStarted,
            stage: Stage::NoRequests,
        };

        match tree.child.watch_exit() {
            Ok(exit_watch) => tree.exit_watch = Some(exit_watch),
            Err(error) => {
                tree.abort();
                tree.close();
                return Err(error);
            }
        }
        // Memory is measured from the start, without any request.
        if options.max_memory.is_some() {
            tree.ensure_driver_thread();
        }
        Ok(tree)
    }

    /// The child's pid.
    pub(crate) fn id(&self) -> u32 {
        to_core(self.child.pid()).0
    }

    /// A handle through which other code can find the run's processes.
    pub(crate) fn handle(&self) -> TreeHandle {
        TreeHandle::new(self.record)
    }

    /// Ready once the runtime has heard that the child has exited. The child is then reaped.
    pub(crate) fn poll_exit(&self, cx: &mut Context<'_>) -> Poll<()> {
        match &self.exit_watch {
            Some(exit_watch) => exit_watch.poll(cx, &self.child),
            None => Poll::Ready(()),
        }
    }

    /// Asks the system directly whether the child has exited, and reaps it if so.
    pub(crate) fn has_exited(&self) -> bool {
        self.child.try_reap()
    }

    /// Whether the child has died of SIGHUP.
    pub(crate) fn child_was_hung_up(&self) -> bool {
        // Its number is the same on every Unix.
        const SIGHUP: i32 = 1;
        self.child.status().and_then(signal_of) == Some(SIGHUP)
    }

    /// Notes that the child has exited, and watches the tree until it is empty.
    ///
    /// From now on, the tree consists of the processes within `reach`. `outputs_are_held` says whether
    /// any process still has the run's stdout or stderr open.
    pub(crate) fn handle_exit(&mut self, reach: Reach, outputs_are_held: bool) {
        self.exit_watch = None;
        self.record.reach = reach;
        // `reach` already allows for the exit, so the keeper has no change left to make.
        self.record.exit_spares_daemons = false;
        self.record.child_is_reaped = true;

        if self.stage == Stage::NoRequests && !outputs_are_held && !self.may_have_leftovers() {
            self.stage = Stage::LeftNothing;
            self.registration = None;
            return;
        }
        self.update_keeper();
        self.watch_until_empty();
    }

    /// Lets the leftovers outlive the run. They outlive the host too, unless
    /// [`TreeOptions::jobs_end_with_host`] is set.
    pub(crate) fn keep_leftovers(&mut self) {
        if self.jobs_end_with_host {
            self.stays_registered = true;
        } else {
            self.registration = None;
        }
    }

    /// Checks again at once whether the tree is empty, and goes on checking until it is.
    pub(crate) fn watch_until_empty(&mut self) {
        self.request(TreeRequest::Watch);
    }

    /// Has the report say what the processes are waiting for now. It must come before the command that
    /// stops them.
    pub(crate) fn diagnose(&mut self, circumstances: Circumstances) {
        // If no thread can be started, the diagnosis would block the runtime, and let a fork bomb grow.
        self.ensure_driver_thread();
        if self.driver_thread == DriverThread::Dedicated {
            self.request(TreeRequest::Diagnose(circumstances));
        }
    }

    /// Begins a command for all the processes. The status is busy until it has been carried out.
    pub(crate) fn begin(&mut self, command: TreeCommand) {
        // From here on, the child's exit is our doing. The keeper must not take it for an exit by itself,
        // after which it would spare the run's daemons.
        if command.ends_processes() && self.record.exit_spares_daemons {
            self.record.exit_spares_daemons = false;
            self.update_keeper();
        }
        self.request(TreeRequest::Command(command));
    }

    /// Ends a pause.
    pub(crate) fn resume(&mut self) {
        self.request(TreeRequest::Resume);
    }

    /// Sends SIGINT to the child's process group, or to the child alone if it leads none.
    pub(crate) fn interrupt(&self) {
        self.child.interrupt();
    }

    /// Kills all the processes with no grace.
    ///
    /// The driver sends SIGKILL only after its scans. So that the child's group does no more work until
    /// then, it gets SIGSTOP before this returns.
    pub(crate) fn abort(&mut self) {
        self.child.signal_without_a_scan(Signal::Stop);
        self.begin(TreeCommand::Kill);
    }

    /// Returns the tree's status, and has the async task woken when that changes.
    ///
    /// If the driver has no thread of its own, it advances only during this method. The instant that
    /// is returned then says when to poll again.
    pub(crate) fn poll_status(&self, cx: &mut Context<'_>) -> (TreeStatus, Option<Instant>) {
        if self.stage == Stage::LeftNothing {
            return (TreeStatus { empty: true, ..TreeStatus::default() }, None);
        }
        let poll_again_at = self.run_driver_if_it_has_no_thread();
        (self.handoff.poll_status(cx.waker()), poll_again_at)
    }

    /// Whether [`Self::close`] would return without blocking.
    pub(crate) fn closes_at_once(&self) -> bool {
        self.stage == Stage::LeftNothing
    }

    /// Lets go of the tree, and tells what became of it.
    ///
    /// This blocks until earlier requests are carried out, killed processes have died, and the
    /// processes that are left have been listed. Each of those waits has a timeout.
    pub(crate) fn close(mut self) -> TreeOutcome {
        let driver_is_stuck = !self.closes_at_once() && !self.list_what_is_left();

        let mut report = self.handoff.close();
        report.is_incomplete = driver_is_stuck;
        if driver_is_stuck && self.stage == Stage::KillRequested {
            report = self.kill_without_the_driver(report);
            // The host may end before the driver wakes, or so much later that the child's pid is reused.
            self.record.origin.child = None;
            self.update_keeper();
            if let Some(registration) = self.registration.take() {
                self.leave_to_keeper(registration);
            }
        }
        self.child.close();

        let kept = KeptProcesses::new(self.record, std::mem::take(&mut report.known));
        let mut jobs = None;
        if self.stays_registered
            && let Some(registration) = self.registration.take()
        {
            self.leave_to_keeper(registration);
            jobs = Some(self.handle());
        }
        TreeOutcome { status: self.child.status(), report, kept, jobs }
    }

    /// Keeps the run registered after its finish, so that what is left of it ends with the host.
    fn leave_to_keeper(&mut self, registration: Registration) {
        // The run is about to close its pipes, and so free their ids.
        if self.record.system.get().reuses_pipe_ids() {
            self.record.pipe_ids_are_free = true;
            registration.update(self.record);
        }
        registration.persist();
    }

    /// Blocks until the driver has carried out the earlier requests, and has then named the processes
    /// that are left running. Returns `false` if it is stuck.
    fn list_what_is_left(&mut self) -> bool {
        if !self.block_until_idle() {
            return false;
        }
        if self.stage == Stage::KillRequested {
            // Those that outlast this wait are reported as survivors.
            self.block_until(SIGKILL_TIMEOUT, |status| status.empty);
        }
        self.begin(TreeCommand::List);
        self.block_until_idle()
    }

    /// Kills at least the child's group, and corrects the report's survivors.
    ///
    /// This is for when the driver is blocked in `/proc`, or gets no processor time. If it wakes later,
    /// it still carries out its requests.
    fn kill_without_the_driver(&self, mut report: TreeReport) -> TreeReport {
        if self.child.signal_without_a_scan(Signal::Kill) {
            report.escalated = true;
        }
        // No scan will tell when the killed processes have died, so they get a time that is enough for most.
        std::thread::sleep(Duration::from_millis(100));

        let system = self.record.system.get();
        for pid in std::mem::take(&mut report.survivors) {
            let is_child = pid.0 == self.id();
            let is_alive = if is_child {
                !self.child.try_reap()
            } else {
                from_core(pid).is_some_and(|pid| system.is_alive(pid))
            };
            if is_alive {
                report.survivors.push(pid);
            } else if !is_child {
                // `ended` counts only the processes besides the child.
                report.ended += 1;
            }
        }
        report
    }

    /// A quick check after the child's exit. `false` means that no process of the run is left.
    fn may_have_leftovers(&self) -> bool {
        if self.child.group_has_members() {
            return true;
        }
        // An adopted child has no mark, so its daemons could not be found anyway.
        let Some(launched_at) = self.launched_at else { return false };
        let run_age = real_now().duration_since(launched_at);
        self.record.system.get().may_have_marked(self.record.origin, run_age)
    }

    fn update_keeper(&self) {
        if let Some(registration) = &self.registration {
            registration.update(self.record);
        }
    }

    /// Passes a request to the driver, unless the tree is known to be empty for good.
    fn request(&mut self, request: TreeRequest) {
        if self.stage == Stage::LeftNothing {
            return;
        }
        if request == TreeRequest::Command(TreeCommand::Kill) {
            self.stage = Stage::KillRequested;
        } else if self.stage == Stage::NoRequests {
            self.stage = Stage::Requested;
        }
        self.handoff.request(request, self.record.reach);
        self.ensure_driver_thread();
    }

    fn ensure_driver_thread(&mut self) {
        if self.driver_thread != DriverThread::NotStarted {
            return;
        }
        let handoff = Arc::clone(&self.handoff);
        self.driver_thread = match threads::spawn("unwedge-tree", move || handoff.run_worker()) {
            Ok(()) => DriverThread::Dedicated,
            Err(error) => {
                tracing::debug!(%error, "a run's processes are scanned on the runtime's own thread");
                DriverThread::Caller
            }
        };
    }

    /// Gives the driver a turn here if it has no thread, and then returns when its next turn is due.
    fn run_driver_if_it_has_no_thread(&self) -> Option<Instant> {
        match self.driver_thread {
            DriverThread::Caller => self.handoff.run_one_turn(),
            DriverThread::NotStarted | DriverThread::Dedicated => None,
        }
    }

    /// Blocks until the driver has carried out all requests, and returns `false` if it is stuck.
    ///
    /// A driver that is only slow is waited for, as the tracker gives each request a deadline.
    fn block_until_idle(&self) -> bool {
        let mut timeout = TURN_TIMEOUT;
        while !self.block_until(timeout, |status| !status.busy) {
            let Some(last_turn) = self.handoff.last_turn() else { return false };
            timeout = (last_turn + TURN_TIMEOUT).duration_since(real_now());
            if timeout.is_zero() {
                return false;
            }
        }
        true
    }

    /// Blocks until the status meets a condition, and returns whether it did before the timeout.
    fn block_until(&self, timeout: Duration, condition: fn(TreeStatus) -> bool) -> bool {
        debug_assert!(
            self.stage == Stage::NoRequests || self.driver_thread != DriverThread::NotStarted,
            "nothing would carry out the requests"
        );

        let deadline = real_now() + timeout;
        loop {
            let next_turn = self.run_driver_if_it_has_no_thread().unwrap_or(deadline);
            if self.handoff.block_until(next_turn.min(deadline), condition) {
                return true;
            }
            if real_now() >= deadline {
                return false;
            }
        }
    }
}
