//! Tells the supervisor what a run's processes do, and does what it says.

use std::process::Stdio;
use std::task::{Context, Poll};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::{Action, Capture, Cause, Limits, Supervisor};

use super::command::Input;
use super::live::{Live, Stream};
use super::pipes::{Drain, Feed};
use super::spill::SpillFile;
use super::tree::Tree;
use super::{Command, Report, SpawnError};
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

/// Nothing announces that a group has emptied, so after the child's exit we look at growing
/// intervals between these two.
const FIRST_LOOK: Duration = Duration::from_millis(1);
const SLOWEST_LOOK: Duration = Duration::from_millis(50);

/// One run. Dropping it before its report kills its processes.
pub(super) struct Driver<R: Runtime> {
    supervisor: Supervisor,
    limits: Limits,
    started: Instant,
    tree: Tree<R>,
    feed: Option<Feed<R>>,
    drain: Drain<R>,
    live: Live,
    alarm: Alarm<R>,
    next_look: Instant,
    look_interval: Duration,
    reported: bool,
}

impl<R: Runtime> Driver<R> {
    pub(super) fn start(command: Command<R>) -> Result<Self, SpawnError> {
        let Command { program, limits, system, .. } = command;
        let name = program.name().to_owned();
        let other = |cause| SpawnError::Other { program: name.clone(), cause };

        let live = Live::new(Capture::new(command.max_output, command.keep));
        let (mut drain, [stdout, stderr]) =
            Drain::new(command.merge, live.clone(), system).map_err(other)?;
        let (feed, stdin) = match command.input {
            Input::From(source) => (None, source),
            Input::Bytes(bytes) if bytes.is_empty() => (None, Stdio::null()),
            Input::Bytes(bytes) => {
                Feed::new(bytes).map(|(feed, stdin)| (Some(feed), stdin)).map_err(other)?
            }
        };
        let spill = command.spill.map(|path| SpillFile::open(path, command.spill_limit));
        let spill = spill.transpose()?;

        let (since, started) = (system.clock(), clock::now::<R>());
        let tree = Tree::new(program.launch([stdin, stdout, stderr])?, since, system);
        *drain.spill() = spill.map(SpillFile::begin);
        let mut driver = Self {
            supervisor: Supervisor::new(started, limits),
            limits,
            started,
            tree,
            feed,
            drain,
            live,
            alarm: Alarm::new(),
            next_look: started,
            look_interval: FIRST_LOOK,
            reported: false,
        };
        driver.tree.watch().map_err(other)?;
        tracing::debug!(pid = driver.id(), program = ?name, "started a run");
        Ok(driver)
    }

    pub(super) fn id(&self) -> u32 {
        self.tree.id()
    }

    pub(super) fn live(&self) -> &Live {
        &self.live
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
                Action::Terminate => self.tree.terminate(&self.drain.open_pipes()),
                Action::Kill => self.tree.kill(&self.drain.open_pipes()),
                _ => return Poll::Ready(self.report()),
            }
            self.look_soon(now);
        }
        if let Some(due) = self.supervisor.poll_timeout() {
            let due = if self.tree.has_exited() { due.min(self.next_look) } else { due };
            self.alarm.wake_by(cx, now, due);
        }
        Poll::Pending
    }

    fn observe(&mut self, cx: &mut Context<'_>, now: Instant) {
        if !self.tree.has_exited() && self.tree.poll_exit(cx).is_ready() {
            self.supervisor.handle_exit(now);
            self.look_soon(now);
        }
        self.feed.take_if(|feed| feed.poll(cx).is_ready());
        if !self.drain.is_closed() {
            if self.drain.poll(cx) {
                self.supervisor.handle_output(now);
                self.live.wake_watchers();
            }
            if self.drain.is_closed() {
                self.supervisor.handle_closed(now);
                self.look_soon(now);
            }
        }
        // A look just before a deadline saves a signal to processes that have already gone.
        let look = self.supervisor.poll_timeout().map(|due| due.min(self.next_look));
        if self.tree.has_exited() && look.is_some_and(|look| now >= look) {
            self.next_look = now + self.look_interval;
            self.look_interval = SLOWEST_LOOK.min(self.look_interval * 2);
            if !self.supervisor.awaits_gone() {
                self.tree.probe_group();
            } else if self.tree.is_gone(&self.drain.open_pipes()) {
                self.supervisor.handle_gone(now);
            }
        }
    }

    fn look_soon(&mut self, now: Instant) {
        (self.next_look, self.look_interval) = (now, FIRST_LOOK);
    }

    /// Kills the run with no grace and no runtime, unless it has already been reported.
    pub(super) fn abort(&mut self) -> Option<Report> {
        (!self.reported).then(|| {
            self.supervisor.handle_cancel(self.started);
            if !self.supervisor.keeps_leftovers() {
                self.tree.kill(&self.drain.open_pipes());
            }
            self.report()
        })
    }

    fn report(&mut self) -> Report {
        self.reported = true;
        if self.tree.was_killed() {
            self.tree.settle(&self.drain.open_pipes());
        }
        self.drain.read_held();
        if self.supervisor.keeps_leftovers() {
            self.drain.hand_over();
        }
        let (ended, survivors) = self.tree.toll();
        if !survivors.is_empty() {
            tracing::info!(pid = self.id(), ?survivors, "processes of a run outlasted SIGKILL");
        }
        Report {
            cause: self.supervisor.cause().unwrap_or(Cause::Cancel),
            status: self.tree.status(),
            limits: self.limits,
            escalated: self.tree.was_killed(),
            duration: clock::now::<R>().duration_since(self.started),
            stdout: self.live.output(Stream::Stdout).into(),
            stderr: self.live.output(Stream::Stderr).into(),
            ended,
            survivors,
            spill: self.drain.spill().take().map(|file| file.account),
        }
    }
}

impl<R: Runtime> Drop for Driver<R> {
    fn drop(&mut self) {
        self.abort();
    }
}
