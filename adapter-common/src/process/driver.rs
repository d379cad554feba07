//! The driver of one run: it passes events to the supervisor, and carries out its actions.

use std::process::Stdio;
use std::task::{Context, Poll};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::{Action, Capture, Cause, Limits, Supervisor};

use super::command::Input;
use super::output::{SharedOutput, Stream};
use super::pipes::{InputWriter, OutputReader};
use super::spill::SpillFile;
use super::tree::Tree;
use super::{Command, Report, SpawnError};
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

/// Nothing announces that a group has emptied, so after the child's exit we check at growing
/// intervals between these two.
const FIRST_CHECK: Duration = Duration::from_millis(1);
const SLOWEST_CHECK: Duration = Duration::from_millis(50);

/// One run. Dropping it before its report kills its processes.
pub(super) struct RunDriver<R: Runtime> {
    supervisor: Supervisor,
    limits: Limits,
    started: Instant,
    tree: Tree<R>,
    writer: Option<InputWriter<R>>,
    reader: OutputReader<R>,
    output: SharedOutput,
    alarm: Alarm<R>,
    next_check: Instant,
    check_interval: Duration,
    reported: bool,
}

impl<R: Runtime> RunDriver<R> {
    pub(super) fn start(command: Command<R>) -> Result<Self, SpawnError> {
        let Command { program, limits, system, .. } = command;
        let name = program.name().to_owned();
        let other = |cause| SpawnError::Other { program: name.clone(), cause };

        let output = SharedOutput::new(Capture::new(command.max_output, command.keep));
        let (mut reader, [stdout, stderr]) =
            OutputReader::new(command.stderr_to, output.clone(), system).map_err(other)?;
        let (writer, stdin) = match command.input {
            Input::From(source) => (None, source),
            Input::Bytes(bytes) if bytes.is_empty() => (None, Stdio::null()),
            Input::Bytes(bytes) => InputWriter::new(bytes)
                .map(|(writer, stdin)| (Some(writer), stdin))
                .map_err(other)?,
        };
        let spill = command.spill.map(|path| SpillFile::open(path, command.spill_limit));
        let spill = spill.transpose()?;

        let (since, started) = (system.clock(), clock::now::<R>());
        let tree = Tree::new(program.launch([stdin, stdout, stderr])?, since, system);
        *reader.spill() = spill.map(SpillFile::begin);
        let mut driver = Self {
            supervisor: Supervisor::new(started, limits),
            limits,
            started,
            tree,
            writer,
            reader,
            output,
            alarm: Alarm::new(),
            next_check: started,
            check_interval: FIRST_CHECK,
            reported: false,
        };
        driver.tree.watch().map_err(other)?;
        tracing::debug!(pid = driver.id(), program = ?name, "started a run");
        Ok(driver)
    }

    pub(super) fn id(&self) -> u32 {
        self.tree.id()
    }

    pub(super) fn output(&self) -> &SharedOutput {
        &self.output
    }

    pub(super) fn cancel(&mut self) {
        self.supervisor.handle_cancel(clock::now::<R>());
    }

    /// Not to be polled again after it gave the report.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Report> {
        let now = clock::now::<R>();
        self.observe(cx, now);
        self.supervisor.handle_timeout(now);
        while let Some(action) = self.supervisor.poll_action() {
            match action {
                Action::Terminate => self.tree.terminate(&self.reader.open_pipes()),
                Action::Kill => self.tree.kill(&self.reader.open_pipes()),
                _ => return Poll::Ready(self.report()),
            }
            self.check_soon(now);
        }
        if let Some(due) = self.supervisor.poll_timeout() {
            let due = if self.tree.has_exited() { due.min(self.next_check) } else { due };
            self.alarm.wake_by(cx, now, due);
        }
        Poll::Pending
    }

    fn observe(&mut self, cx: &mut Context<'_>, now: Instant) {
        if !self.tree.has_exited() && self.tree.poll_exit(cx).is_ready() {
            self.supervisor.handle_exit(now);
            self.check_soon(now);
        }
        self.writer.take_if(|writer| writer.poll(cx).is_ready());
        if !self.reader.is_closed() {
            if self.reader.poll(cx) {
                self.supervisor.handle_output(now);
                self.output.wake_watchers();
            }
            if self.reader.is_closed() {
                self.supervisor.handle_closed(now);
                self.check_soon(now);
            }
        }
        // A check just before a deadline saves a signal to processes that have already gone.
        let check = self.supervisor.poll_timeout().map(|due| due.min(self.next_check));
        if self.tree.has_exited() && check.is_some_and(|check| now >= check) {
            self.next_check = now + self.check_interval;
            self.check_interval = SLOWEST_CHECK.min(self.check_interval * 2);
            if !self.supervisor.awaits_gone() {
                self.tree.probe_group();
            } else if self.tree.is_gone(&self.reader.open_pipes()) {
                self.supervisor.handle_gone(now);
            }
        }
    }

    fn check_soon(&mut self, now: Instant) {
        (self.next_check, self.check_interval) = (now, FIRST_CHECK);
    }

    /// Kills the run with no grace and no runtime, unless it has already been reported.
    pub(super) fn abort(&mut self) -> Option<Report> {
        (!self.reported).then(|| {
            self.supervisor.handle_cancel(self.started);
            if !self.supervisor.keeps_leftovers() {
                self.tree.kill(&self.reader.open_pipes());
            }
            self.report()
        })
    }

    fn report(&mut self) -> Report {
        self.reported = true;
        if self.tree.was_killed() {
            self.tree.block_until_gone(&self.reader.open_pipes());
        }
        self.reader.read_held();
        if self.supervisor.keeps_leftovers() {
            self.reader.hand_over();
        }
        let (ended, survivors) = self.tree.ended_and_survivors();
        if !survivors.is_empty() {
            tracing::info!(pid = self.id(), ?survivors, "processes of a run outlasted SIGKILL");
        }
        Report {
            cause: self.supervisor.cause().unwrap_or(Cause::Cancel),
            status: self.tree.status(),
            limits: self.limits,
            escalated: self.tree.was_killed(),
            duration: clock::now::<R>().duration_since(self.started),
            stdout: self.output.snapshot(Stream::Stdout).into(),
            stderr: self.output.snapshot(Stream::Stderr).into(),
            ended,
            survivors,
            spill: self.reader.spill().take().map(|file| file.summary),
        }
    }
}

impl<R: Runtime> Drop for RunDriver<R> {
    fn drop(&mut self) {
        self.abort();
    }
}
