//! The driver of one run: it passes events to the supervisor, and carries out its actions.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::Signal;
use unwedge_core::Instant;
use unwedge_core::run::internal::{Order, Roots, Transcript};
use unwedge_core::run::{Action, Capture, Cause, Limits, Stream, Supervisor};

use super::child::Child;
use super::container::Container;
use super::output::SharedOutput;
use super::run_clock::RunClock;
use super::spill::SpillFile;
use super::streams::Streams;
use super::sweeper::{Request, Sweeper};
use super::system::{View, to_core};
use super::threads;
use super::timer::Timer;
use super::{Command, Report, SpawnError};
use crate::clock::real_now;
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
        let (name, setup) = (command.program.name().to_owned(), Setup::of(&command));
        let other = |cause| SpawnError::Other { program: name.clone(), cause };
        let Command { program, wiring, system, .. } = command;
        setup.prepare(system).map_err(other)?;
        let (mut streams, ends) =
            Streams::open(wiring, setup.output.clone(), system).map_err(other)?;
        let spill = command.spill.map(|path| SpillFile::open(path, command.spill_limit));
        let spill = spill.transpose()?;

        let (outset, started) = (system.outset(), real_now());
        let child = program.launch(ends, system)?;
        tracing::debug!(pid = child.pid().as_raw_pid(), program = ?name, "started a run");
        spill.into_iter().for_each(|file| streams.reader.spill_to(file));
        let view = outset(child.pid());
        Self::supervise(setup, started, child, view, streams).map_err(other)
    }

    /// Takes the limits from `options`, whose program is not started.
    pub(super) fn adopt(
        options: Command<R>,
        mut handle: Box<dyn ForeignChild>,
    ) -> Result<Self, SpawnError> {
        let (setup, system) = (Setup::of(&options), options.system);
        let [stdout, stderr] = handle.take_outputs().map(Option::transpose);
        let child = Child::adopt(handle, system);
        let streams = || {
            setup.prepare(system)?;
            Streams::adopt([stdout?, stderr?], setup.output.clone(), system)
        };
        let streams = streams().inspect_err(|_| _ = child.signal_job(Signal::KILL));
        let view = system.view_of(child.pid());
        streams
            .and_then(|streams| Self::supervise(setup, real_now(), child, view, streams))
            .map_err(|cause| SpawnError::Other { program: options.program.name().into(), cause })
    }

    fn supervise(
        Setup { limits, max_memory, output }: Setup,
        started: Instant,
        child: Child,
        view: Box<dyn View>,
        streams: Streams<R>,
    ) -> io::Result<Self> {
        let child = Arc::new(child);
        let (group, subreaper) = (to_core(child.pid()), child.subreaper().map(to_core));
        let session = streams.terminal().map(|_| group);
        let roots = Roots { group, session, subreaper, pipes: streams.ids.clone() };
        let sweeper = Sweeper::new(child.clone(), view, roots, max_memory);
        let mut container = Container::new(child.clone(), sweeper);
        max_memory.inspect(|_| container.start_sweeper());
        let (id, watch) = (child.pid().as_raw_pid().unsigned_abs(), child.watch());
        let run = Run {
            supervisor: Supervisor::new(started, limits),
            clock: RunClock::default(),
            watch: watch.as_ref().ok().cloned(),
            has_exited: false,
            has_closed: false,
            watches_leftovers: false,
            timer: Timer::default(),
            output: output.clone(),
            limits,
            max_memory,
            started,
            child,
            container,
            streams,
        };
        let driver = Self { id, output, run: Some(run) };
        watch.map(|_| driver)
    }

    /// Drives the run in this task, and cancels it if `cancel` completes first.
    pub(super) async fn drive(mut self, mut cancel: Pin<&mut impl Future>) -> Report {
        let mut cancelled = false;
        let drive = |cx: &mut Context<'_>| {
            // The driver first, so that a child that has exited keeps its outcome.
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
            run.child.signal_job(Signal::INT);
        }
    }

    pub(super) fn id(&self) -> u32 {
        self.id
    }

    pub(super) fn output(&self) -> &SharedOutput {
        &self.output
    }

    pub(super) fn cancel(&mut self) {
        self.resume();
        self.run.iter_mut().for_each(|run| run.supervisor.handle_cancel(run.clock.now()));
    }

    /// Stops the run's processes and its clock. Its output tells when they have stopped.
    pub(super) fn pause(&mut self) {
        if let Some(run) = &mut self.run
            && run.clock.pause()
        {
            run.container.request(Request::Order(Order::Pause));
            self.output.set_pausing(true);
        }
    }

    pub(super) fn resume(&mut self) {
        if let Some(run) = &mut self.run
            && run.clock.resume()
        {
            run.container.request(Request::Resume);
        }
    }

    /// Ready once there is nothing more to drive.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.run.as_mut().is_some_and(|run| run.poll(cx).is_ready()) {
            // Leftovers that are kept must not stay stopped.
            self.resume();
            self.run.take().into_iter().for_each(Run::finish);
        }
        if self.run.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl<R: Runtime> Drop for RunDriver<R> {
    /// It needs no runtime, as that may be shutting down.
    fn drop(&mut self) {
        self.resume();
        let Some(mut run) = self.run.take() else { return };
        run.supervisor.handle_cancel(run.started);
        if !run.supervisor.keeps_leftovers() {
            tracing::info!(pid = self.id, "sending SIGKILL to a run");
            run.container.abort();
        }
        run.finish();
    }
}

/// What a run takes from its command, however its child was started.
struct Setup {
    limits: Limits,
    max_memory: Option<u64>,
    output: SharedOutput,
}

impl Setup {
    /// Fails unless these limits can be kept.
    fn prepare(&self, system: &dyn super::system::System) -> io::Result<()> {
        self.max_memory.map_or(Ok(()), |_| system.require_listing())?;
        Timer::start_thread()
    }

    fn of<R: Runtime>(command: &Command<R>) -> Self {
        let capture = Capture::new(command.max_output, command.keep);
        Self {
            limits: command.limits.with_timeout(command.get_timeout()),
            max_memory: command.max_memory,
            output: SharedOutput::new(Transcript::new(capture, command.form)),
        }
    }
}

struct Run<R: Runtime> {
    supervisor: Supervisor,
    limits: Limits,
    max_memory: Option<u64>,
    started: Instant,
    clock: RunClock,
    timer: Timer,
    child: Arc<Child>,
    watch: Option<Arc<R::Io>>,
    has_exited: bool,
    container: Container,
    watches_leftovers: bool,
    streams: Streams<R>,
    has_closed: bool,
    output: SharedOutput,
}

impl<R: Runtime> Run<R> {
    /// Ready when the supervisor finishes it.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.clock.now();
        self.observe_child(cx, now);
        let input = self.streams.poll_input(cx);
        let mut sweep = self.observe_processes(cx, now);
        self.supervisor.handle_timeout(now);
        while let Some(action) = self.supervisor.poll_action() {
            let (order, name) = match action {
                Action::Terminate => (Order::Terminate, "SIGTERM"),
                Action::Kill => (Order::Kill, "SIGKILL"),
                Action::Finish => return Poll::Ready(()),
                _ => unreachable!("the core is pinned to this version"),
            };
            tracing::info!(pid = self.child.pid().as_raw_pid(), "sending {name} to a run");
            self.container.request(Request::Order(order));
            sweep = self.observe_processes(cx, now);
        }
        let due = self.supervisor.poll_timeout().and_then(|due| self.clock.when(due));
        if let Some(due) = due.into_iter().chain(sweep).chain(input).min() {
            self.timer.wake_by(cx, due);
        }
        Poll::Pending
    }

    fn observe_child(&mut self, cx: &mut Context<'_>, now: Instant) {
        if self.watch.take_if(|watch| self.child.poll_exit(cx, &**watch).is_ready()).is_some() {
            self.has_exited = true;
            self.streams.handle_exit();
            self.supervisor.handle_exit(now);
        }
        let reader = &mut self.streams.reader;
        if self.has_exited && reader.is_backed_up() {
            self.supervisor.handle_backpressure(now);
        }
        if let Some(at) = self.limits.idle_timeout().and_then(|_| reader.last_lent_output()) {
            self.supervisor.handle_output(self.clock.at(at).min(now));
        }
        if reader.poll(cx) {
            self.supervisor.handle_output(now);
            self.output.wake_watchers();
        }
        if reader.is_closed() && !std::mem::replace(&mut self.has_closed, true) {
            self.supervisor.handle_closed(now);
            self.watches_leftovers = false;
        }
    }

    /// Tells when the container needs another poll, if it cannot wake us.
    fn observe_processes(&mut self, cx: &mut Context<'_>, now: Instant) -> Option<Instant> {
        let is_over = self.supervisor.poll_timeout().is_none();
        if self.has_exited && !is_over && !std::mem::replace(&mut self.watches_leftovers, true) {
            // The supervisor does not hear of the end of a stdout that was lent.
            let is_held = self.has_closed && self.streams.reader.has_writers();
            match !is_held && self.streams.terminal().is_none() && self.container.has_no_leads() {
                true => self.supervisor.handle_gone(now),
                false => self.container.request(Request::Watch),
            }
        }
        let status = self.container.poll(cx);
        if status.over_memory {
            self.supervisor.handle_memory_exceeded(now);
        }
        if status.empty {
            self.supervisor.handle_gone(now);
        }
        if !status.busy {
            self.output.set_pausing(false);
        }
        status.due
    }

    /// Publishes the report, from another thread if anything may block.
    fn finish(self) {
        let hands_over = self.supervisor.keeps_leftovers() && self.streams.reader.has_writers();
        if self.container.is_idle() && !hands_over && !self.streams.reader.spills() {
            return self.publish();
        }
        threads::finish_aside(|| self.publish());
    }

    fn publish(self) {
        let Self { supervisor, limits, started, child, streams, output, .. } = self;
        let account = self.container.close();
        // Not before: the child must not take a cut input for a whole one.
        streams.close_input();
        drop(self.watch);
        let mut reader = streams.reader;
        reader.read_held();
        if supervisor.keeps_leftovers() {
            reader.hand_over();
        }
        let cause = supervisor.cause().unwrap_or(Cause::Cancel);
        let left = (started + limits.timeout()).duration_since(self.clock.now());
        let left = if cause == Cause::Exit { left } else { Duration::ZERO };
        let spill = reader.close(left.clamp(SHORTEST_FLUSH, LONGEST_FLUSH));
        let survivors = Vec::from_iter(account.survivors.iter().map(|pid| pid.0));
        if !survivors.is_empty() {
            let pid = child.pid().as_raw_pid();
            tracing::info!(pid, ?survivors, "processes of a run outlasted SIGKILL");
        }
        output.publish(Report {
            limits: Some(limits),
            max_memory: self.max_memory,
            escalated: account.escalated,
            duration: real_now().duration_since(started),
            stdout: output.snapshot(Stream::Stdout).into(),
            stderr: output.snapshot(Stream::Stderr).into(),
            running: account.running,
            ended: account.ended,
            survivors,
            spill,
            ..Report::of(cause, child.status())
        });
    }
}
