//! The driver of one run: it passes events to the supervisor, and carries out its actions.

use std::fs::File;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::internal::Order;
use unwedge_core::run::{Action, Capture, Cause, Limits, Supervisor};

use super::child::Child;
use super::command::Input;
use super::container::Container;
use super::launch::{Stdin, Streams};
use super::output::{SharedOutput, Stream};
use super::pipes::{InputWriter, OutputReader};
use super::spill::SpillFile;
use super::sweeper::{Request, Sweeper};
use super::threads;
use super::timer::Timer;
use super::{Command, Report, SpawnError};
use crate::clock::real_now;
use crate::runtime::Runtime;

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
        let limits = command.limits.with_timeout(command.get_timeout());
        let Command { program, system, max_memory, .. } = command;
        max_memory.map_or(Ok(()), |_| system.require_listing()).map_err(other)?;
        Timer::start_thread().map_err(other)?;

        let output = SharedOutput::new(Capture::new(command.max_output, command.keep));
        let (mut reader, outputs) =
            OutputReader::new(command.stderr_to, output.clone(), system).map_err(other)?;
        let (writer, stdin) = match command.input {
            Input::From(source) => Ok((None, Stdin::Given(source))),
            Input::Bytes(bytes) if bytes.is_empty() => {
                File::open("/dev/null").map(|null| (None, Stdin::Ours(null.into())))
            }
            Input::Bytes(bytes) => {
                InputWriter::new(bytes).map(|(writer, stdin)| (Some(writer), Stdin::Ours(stdin)))
            }
        }
        .map_err(other)?;
        let spill = command.spill.map(|path| SpillFile::open(path, command.spill_limit));
        let spill = spill.transpose()?;

        let (outset, started) = (system.outset(), real_now());
        let child = Arc::new(program.launch(Streams { stdin, outputs }, system)?);
        spill.into_iter().for_each(|file| reader.spill_to(file));
        let sweeper = Sweeper::new(child.clone(), outset(child.pid()), reader.ids(), max_memory);
        let mut container = Container::new(child.clone(), sweeper);
        max_memory.inspect(|_| container.start_sweeper());
        let (id, watch) = (child.pid().as_raw_pid().unsigned_abs(), child.watch());
        let run = Run {
            supervisor: Supervisor::new(started, limits),
            clock: RunClock::Running { behind: Duration::ZERO },
            watch: watch.as_ref().ok().cloned(),
            has_exited: false,
            watches_leftovers: false,
            timer: Timer::default(),
            output: output.clone(),
            limits,
            max_memory,
            started,
            child,
            container,
            writer,
            reader,
        };
        let driver = Self { id, output, run: Some(run) };
        watch.map_err(other)?;
        tracing::debug!(pid = id, program = ?name, "started a run");
        Ok(driver)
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
            && let RunClock::Running { .. } = run.clock
        {
            run.clock = RunClock::Paused { at: run.clock.now() };
            run.container.request(Request::Order(Order::Pause));
            self.output.set_pausing(true);
        }
    }

    pub(super) fn resume(&mut self) {
        if let Some(run) = &mut self.run
            && let RunClock::Paused { at } = run.clock
        {
            run.clock = RunClock::Running { behind: real_now().duration_since(at) };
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

/// The real clock, less the time for which the run was paused.
#[derive(Clone, Copy)]
enum RunClock {
    Running { behind: Duration },
    Paused { at: Instant },
}

impl RunClock {
    fn now(self) -> Instant {
        match self {
            Self::Running { behind } => {
                Instant::ZERO + real_now().duration_since(Instant::ZERO + behind)
            }
            Self::Paused { at } => at,
        }
    }

    /// When it will show `time`, on the real clock.
    fn when(self, time: Instant) -> Option<Instant> {
        match self {
            Self::Running { behind } => Some(time + behind),
            Self::Paused { .. } => None,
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
    writer: Option<InputWriter<R>>,
    reader: OutputReader<R>,
    output: SharedOutput,
}

impl<R: Runtime> Run<R> {
    /// Ready when the supervisor finishes it.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.clock.now();
        self.observe_child(cx, now);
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
        if let Some(due) = due.into_iter().chain(sweep).min() {
            self.timer.wake_by(cx, due);
        }
        Poll::Pending
    }

    fn observe_child(&mut self, cx: &mut Context<'_>, now: Instant) {
        if self.watch.take_if(|watch| self.child.poll_exit(cx, &**watch).is_ready()).is_some() {
            self.has_exited = true;
            self.supervisor.handle_exit(now);
        }
        self.writer.take_if(|writer| writer.poll(cx).is_ready());
        if !self.reader.is_closed() {
            if self.reader.poll(cx) {
                self.supervisor.handle_output(now);
                self.output.wake_watchers();
            }
            if self.reader.is_closed() {
                self.supervisor.handle_closed(now);
                self.watches_leftovers = false;
            }
        }
    }

    /// Tells when the container needs another poll, if it cannot wake us.
    fn observe_processes(&mut self, cx: &mut Context<'_>, now: Instant) -> Option<Instant> {
        let is_over = self.supervisor.poll_timeout().is_none();
        if self.has_exited && !is_over && !std::mem::replace(&mut self.watches_leftovers, true) {
            match self.container.has_no_leads() {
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
        let hands_over = self.supervisor.keeps_leftovers() && !self.reader.is_closed();
        if self.container.is_idle() && !hands_over && !self.reader.spills() {
            return self.publish();
        }
        threads::finish_aside(|| self.publish());
    }

    fn publish(self) {
        let Self { supervisor, limits, started, child, mut reader, output, .. } = self;
        let account = self.container.close();
        // Not before: the child must not take a cut input for a whole one.
        drop((self.writer, self.watch));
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
