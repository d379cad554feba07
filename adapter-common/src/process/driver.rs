//! The driver of one run: it passes events to the supervisor, and carries out its actions.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::internal::{Order, Transcript};
use unwedge_core::run::{Action, Capture, Cause, Limits, Stream, Supervisor};

use super::output::SharedOutput;
use super::run_clock::RunClock;
use super::spill::SpillFile;
use super::streams::Streams;
use super::timer::Timer;
use super::{Command, Report, SpawnError};
use crate::clock::real_now;
use crate::os::threads;
use crate::os::tree::{Ending, Plan, Tree, TreeHandle};
use crate::runtime::{ForeignChild, Runtime};

/// How long the report waits for the spill file: what a child that exited has left of its timeout,
/// but between these two.
const SHORTEST_FLUSH: Duration = Duration::from_secs(1);
const LONGEST_FLUSH: Duration = Duration::from_secs(10);

/// One run, until it finishes. Its report then comes through its output. Dropping it before that
/// kills its processes.
pub(super) struct RunDriver<R: Runtime> {
    id: u32,
    output: SharedOutput,
    run: Option<Run<R>>,
}

impl<R: Runtime> RunDriver<R> {
    pub(super) fn start(command: Command<R>) -> Result<Self, SpawnError> {
        let name = command.program.name().to_owned();
        let other = |cause| SpawnError::Other { program: name.clone(), cause };
        let setup = Setup::of(&command);
        setup.prepare().map_err(other)?;
        let system = setup.plan.system.get();
        let (mut streams, ends) =
            Streams::open(command.wiring, setup.output.clone(), system).map_err(other)?;
        let spill = command.spill.map(|path| SpillFile::open(path, command.spill_limit));
        let spill = spill.transpose()?;

        let started = real_now();
        let supervisor = Supervisor::new(started, setup.limits);
        let tree =
            Tree::start(setup.plan, supervisor.reach(), streams.outputs, command.program, ends)?;
        tracing::debug!(pid = tree.id(), program = ?name, "started a run");
        if let Some(file) = spill {
            streams.reader.spill_to(file);
        }
        Ok(Self::new(setup, started, supervisor, tree, streams))
    }

    /// Takes the limits from `options`, whose program is not started.
    pub(super) fn adopt(
        options: Command<R>,
        mut handle: Box<dyn ForeignChild>,
    ) -> Result<Self, SpawnError> {
        let setup = Setup::of(&options);
        let mut streams = Streams::new(setup.output.clone(), setup.plan.system.get());
        let outputs = setup.prepare().and_then(|()| streams.adopt(handle.take_outputs()));
        let started = real_now();
        let supervisor = Supervisor::new(started, setup.limits);
        let name = options.program.name();
        let tree = Tree::adopt(setup.plan, supervisor.reach(), outputs, handle, name)?;
        Ok(Self::new(setup, started, supervisor, tree, streams))
    }

    fn new(
        Setup { limits, plan, output }: Setup,
        started: Instant,
        supervisor: Supervisor,
        tree: Tree<R::Io>,
        streams: Streams<R>,
    ) -> Self {
        let id = tree.id();
        let run = Run {
            supervisor,
            limits,
            max_memory: plan.max_memory,
            started,
            clock: RunClock::default(),
            timer: Timer::default(),
            tree,
            has_exited: false,
            streams,
            has_closed: false,
            last_output: started,
            silent_for: None,
            output: output.clone(),
        };
        Self { id, output, run: Some(run) }
    }

    /// Drives the run in this task, and cancels it if `cancel` completes first.
    pub(super) async fn drive(mut self, mut cancel: Pin<&mut impl Future>) -> Report {
        let mut cancelled = false;
        let drive = |cx: &mut Context<'_>| {
            let finished = self.poll(cx);
            if finished.is_pending() && !cancelled && cancel.as_mut().poll(cx).is_ready() {
                cancelled = true;
                self.cancel();
                cx.waker().wake_by_ref();
            }
            finished
        };
        poll_fn(drive).await;
        self.output.report().await
    }

    /// `None` once the run has finished.
    pub(super) fn streams(&mut self) -> Option<&mut Streams<R>> {
        self.run.as_mut().map(|run| &mut run.streams)
    }

    pub(super) fn interrupt(&mut self) {
        if let Some(run) = &self.run
            && !run.streams.interrupt()
        {
            run.tree.interrupt();
        }
    }

    /// `None` once the run has finished.
    pub(super) fn tree(&self) -> Option<TreeHandle> {
        self.run.as_ref().map(|run| run.tree.handle())
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    pub(super) fn output(&self) -> &SharedOutput {
        &self.output
    }

    pub(super) fn cancel(&mut self) {
        self.resume();
        if let Some(run) = &mut self.run {
            let now = run.clock.now();
            run.catch_up(now);
            run.supervisor.handle_cancel(now);
        }
    }

    /// Stops the run's processes and its clock. Its output tells when they have stopped.
    pub(super) fn pause(&mut self) {
        let Some(run) = &mut self.run else { return };
        run.catch_up(run.clock.now());
        // Leftovers that are kept outlive the host, which could then leave them stopped for ever.
        if run.clock.pause() && !run.supervisor.keeps_leftovers() {
            run.tree.order(Order::Pause);
            self.output.set_pausing(true);
        }
    }

    pub(super) fn resume(&mut self) {
        if let Some(run) = &mut self.run
            && run.clock.resume()
        {
            run.tree.resume();
        }
    }

    /// Ready once there is nothing more to drive.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(run) = &mut self.run {
            std::task::ready!(run.poll(cx));
        }
        // Leftovers that are kept must not stay stopped.
        self.resume();
        if let Some(run) = self.run.take() {
            run.finish();
        }
        Poll::Ready(())
    }
}

impl<R: Runtime> Drop for RunDriver<R> {
    /// It needs no runtime, as that may be shutting down.
    fn drop(&mut self) {
        self.resume();
        let Some(mut run) = self.run.take() else { return };
        run.catch_up(run.started);
        run.supervisor.handle_cancel(run.started);
        if !run.supervisor.keeps_leftovers() {
            tracing::info!(pid = self.id, "sending SIGKILL to a run");
            run.tree.abort();
        }
        run.finish();
    }
}

/// What a run takes from its command, however its child was started.
struct Setup {
    limits: Limits,
    plan: Plan,
    output: SharedOutput,
}

impl Setup {
    fn of<R: Runtime>(command: &Command<R>) -> Self {
        let capture = Capture::new(command.max_output, command.keep);
        let detached = command.limits.detached();
        Self {
            limits: command.limits.with_timeout(command.get_timeout()),
            plan: Plan {
                system: command.system,
                detached,
                max_memory: command.max_memory,
                jobs_end_with_host: command.jobs_end_with_host,
            },
            output: SharedOutput::new(Transcript::new(capture, command.form)),
        }
    }

    /// Fails unless these limits can be kept.
    fn prepare(&self) -> io::Result<()> {
        // The keeper first, since that is quickest to start in a host with no threads.
        self.plan.prepare()?;
        Timer::start_thread()
    }
}

struct Run<R: Runtime> {
    supervisor: Supervisor,
    limits: Limits,
    max_memory: Option<u64>,
    started: Instant,
    clock: RunClock,
    timer: Timer,
    tree: Tree<R::Io>,
    has_exited: bool,
    streams: Streams<R>,
    has_closed: bool,
    last_output: Instant,
    /// As of the moment at which the child had to be stopped.
    silent_for: Option<Duration>,
    output: SharedOutput,
}

impl<R: Runtime> Run<R> {
    /// Ready when the supervisor finishes it.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.clock.now();
        if self.supervisor.poll_timeout().is_some_and(|due| now >= due) {
            self.catch_up(now);
        }
        if !self.has_exited && self.tree.poll_exit(cx).is_ready() {
            self.handle_exit(now);
        }
        self.observe_output(cx, now);
        let input = self.streams.poll_input(cx);
        let mut sweep = self.observe_tree(cx, now);
        self.supervisor.handle_timeout(now);
        while let Some(action) = self.supervisor.poll_action() {
            let (order, name) = match action {
                Action::Terminate => (Order::Terminate, "SIGTERM"),
                Action::Kill => (Order::Kill, "SIGKILL"),
                Action::Finish => return Poll::Ready(()),
                _ => unreachable!("the core is pinned to this version"),
            };
            if !self.has_exited && self.silent_for.is_none() {
                self.silent_for = Some(now.duration_since(self.last_output));
            }
            tracing::info!(pid = self.tree.id(), "sending {name} to a run");
            self.tree.order(order);
            sweep = self.observe_tree(cx, now);
        }
        let due = self.supervisor.poll_timeout().and_then(|due| self.clock.when(due));
        if let Some(due) = [due, sweep, input].into_iter().flatten().min() {
            self.timer.wake_by(cx, due);
        }
        Poll::Pending
    }

    /// Looks at the child and its pipes directly, before anything is decided about them. What a
    /// runtime knows of them is only as new as its last turn, and the host may have stalled since.
    fn catch_up(&mut self, now: Instant) {
        if self.has_exited {
            return;
        }
        if self.tree.has_exited() {
            self.handle_exit(now);
        } else if self.streams.reader.has_unread() {
            self.handle_output(now);
        }
    }

    fn handle_output(&mut self, at: Instant) {
        self.last_output = self.last_output.max(at);
        self.supervisor.handle_output(at);
    }

    fn handle_exit(&mut self, now: Instant) {
        self.has_exited = true;
        self.streams.handle_exit();
        self.supervisor.handle_exit(now);
        if self.supervisor.keeps_leftovers() {
            if self.clock.is_paused() {
                self.tree.resume();
            }
            self.tree.disown();
        }
        self.tree.handle_exit(self.supervisor.reach(), self.streams.reader.has_writers());
    }

    fn observe_output(&mut self, cx: &mut Context<'_>, now: Instant) {
        let reader = &mut self.streams.reader;
        if self.has_exited && reader.is_backed_up() {
            self.supervisor.handle_backpressure(now);
        }
        let lent_output = self.limits.idle_timeout().and_then(|_| reader.last_lent_output());
        if reader.poll(cx) {
            self.handle_output(now);
            self.output.wake_watchers();
        } else if let Some(at) = lent_output {
            self.handle_output(self.clock.at(at).min(now));
        }
        if self.streams.reader.is_closed() && !self.has_closed {
            self.has_closed = true;
            self.supervisor.handle_closed(now);
            if self.has_exited {
                self.tree.look();
            }
        }
    }

    /// Tells when the tree needs another poll, if it cannot wake us.
    fn observe_tree(&mut self, cx: &mut Context<'_>, now: Instant) -> Option<Instant> {
        let (status, due) = self.tree.poll(cx);
        if status.over_memory {
            self.supervisor.handle_memory_exceeded(now);
        }
        if status.empty {
            self.supervisor.handle_gone(now);
        }
        if !status.busy {
            self.output.set_pausing(false);
        }
        due
    }

    /// Publishes the report, from another thread if anything may block.
    fn finish(self) {
        if self.tree.closes_at_once() && !self.streams.reader.spills() {
            return self.publish();
        }
        threads::finish_aside(|| self.publish());
    }

    fn publish(self) {
        let Self { supervisor, limits, started, tree, streams, output, .. } = self;
        let pid = tree.id();
        let Ending { status, account, kept, jobs } = tree.close();
        // Not before: the child must not take a cut input for a whole one.
        streams.close_input();
        let mut reader = streams.reader;
        reader.read_held();
        if supervisor.keeps_leftovers() {
            reader.hand_over();
        }
        let cause = supervisor.cause().unwrap_or(Cause::Cancel);
        let left = (started + limits.timeout()).duration_since(self.clock.now());
        let left = if cause == Cause::Exit { left } else { Duration::ZERO };
        let spill = reader.close(left.clamp(SHORTEST_FLUSH, LONGEST_FLUSH));
        if !account.survivors.is_empty() {
            let survivors: Vec<u32> = account.survivors.iter().map(|pid| pid.0).collect();
            tracing::info!(pid, ?survivors, "processes of a run outlasted SIGKILL");
        }
        output.publish(Report {
            limits: Some(limits),
            max_memory: self.max_memory,
            duration: real_now().duration_since(started),
            stdout: output.snapshot(Stream::Stdout).into(),
            stderr: output.snapshot(Stream::Stderr).into(),
            spill,
            kept_tree: kept,
            jobs,
            silent_for: self.silent_for,
            ..Report::of(cause, status, account)
        });
    }
}
