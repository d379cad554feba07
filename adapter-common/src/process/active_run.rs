//! `ActiveRun`: the event loop of a run that has started and not yet finished.
//!
//! The supervisor makes every decision. Each [poll](ActiveRun::poll) does the I/O around it:
//!
//! 1. It tells the supervisor what has happened: the child's exit, output, the end of the streams,
//!    an empty process tree or too much memory.
//! 2. It passes the supervisor's signals on to the process tree.
//! 3. It arms a timer for the next deadline.
//!
//! When the supervisor says so, the run is [finished](ActiveRun::finish), which makes the report.

use std::task::{Context, Poll};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::run::internal::{Circumstances, Tense, TreeCommand, find_prompt};
use unwedge_core::run::{Action, Cause, Limits, Stream, Supervisor};

use super::Report;
use super::run_clock::RunClock;
use super::shared_output::SharedOutput;
use super::shell::ShellRun;
use super::streams::{Activity, Streams};
use super::timer::Timer;
use crate::clock::real_now;
use crate::os::threads;
use crate::os::tree::{Tree, TreeHandle, TreeOptions};
use crate::runtime::Runtime;

/// The bounds on how long the report waits for the spill file to be written. Both are guesses: a
/// healthy disk needs far less than the first, and one that needs more than the second is stuck.
const MIN_SPILL_WAIT: Duration = Duration::from_secs(1);
const MAX_SPILL_WAIT: Duration = Duration::from_secs(10);

/// What a run takes from its command, whether it starts its child or adopts it.
pub(super) struct Setup {
    pub(super) limits: Limits,
    pub(super) tree_options: TreeOptions,
    pub(super) output: SharedOutput,
    pub(super) shell: Option<ShellRun>,
}

/// A run that has started and not yet finished. Its times are on its own [`RunClock`], unless they
/// are said to be real.
///
/// # Invariants
///
/// - The supervisor is told of the child's exit at most once, and likewise of the streams' end.
/// - A run is not paused when it finishes, so no process that lives on is left suspended.
pub(super) struct ActiveRun<R: Runtime> {
    supervisor: Supervisor,
    tree: Tree<R::Io>,
    streams: Streams<R>,
    output: SharedOutput,
    shell: Option<ShellRun>,
    clock: RunClock,
    timer: Timer,
    limits: Limits,
    max_memory: Option<u64>,
    /// When the child started. The run's clock still showed the real time then.
    started: Instant,
    /// When the child last printed, or else when it started.
    last_output: Instant,
    /// For how long the child had printed nothing when it was first signalled, if it was.
    silent_for: Option<Duration>,
    child_has_exited: bool,
    streams_are_closed: bool,
    /// Whether the tree has been told to send SIGTERM, and was not yet seen to have done so.
    is_sending_sigterm: bool,
}

impl<R: Runtime> ActiveRun<R> {
    pub(super) fn new(
        setup: Setup,
        started: Instant,
        supervisor: Supervisor,
        tree: Tree<R::Io>,
        streams: Streams<R>,
    ) -> Self {
        Self {
            supervisor,
            tree,
            streams,
            output: setup.output,
            shell: setup.shell,
            clock: RunClock::default(),
            timer: Timer::default(),
            limits: setup.limits,
            max_memory: setup.tree_options.max_memory,
            started,
            last_output: started,
            silent_for: None,
            child_has_exited: false,
            streams_are_closed: false,
            is_sending_sigterm: false,
        }
    }

    /// The child's pid.
    pub(super) fn id(&self) -> u32 {
        self.tree.id()
    }

    pub(super) fn output(&self) -> &SharedOutput {
        &self.output
    }

    pub(super) fn streams(&mut self) -> &mut Streams<R> {
        &mut self.streams
    }

    pub(super) fn tree_handle(&self) -> TreeHandle {
        self.tree.handle()
    }

    /// What a diagnosis needs to know besides the state of the processes.
    pub(super) fn circumstances(&self, tense: Tense) -> Circumstances {
        // A child whose pipes the caller has taken speaks a protocol, and prints no prompts.
        let serves_stdin = self.streams.reader.has_piped_stdout();
        let prompt = if serves_stdin {
            None
        } else {
            self.output.with_transcript(|output| find_prompt(output))
        };
        Circumstances { prompt, serves_stdin, tense }
    }

    /// Does what Ctrl-C does.
    pub(super) fn interrupt(&mut self) {
        match self.streams.terminal() {
            Some(terminal) => self.streams.press_ctrl_c(terminal),
            None => self.tree.interrupt(),
        }
    }

    /// Stops the run as a timeout would.
    pub(super) fn cancel(&mut self) {
        // The grace is counted on the run's clock, so it would never end during a pause.
        self.resume();
        let now = self.clock.now();
        self.check_child_directly(now);
        self.supervisor.handle_cancel(now);
    }

    /// Pauses the run's clock, and begins to suspend its processes with SIGSTOP.
    pub(super) fn pause(&mut self) {
        // A piped stdout records the real time of its last output. That must be converted before the
        // pause: `RunClock::to_run_time` would later subtract this pause from it too.
        self.check_child_directly(self.clock.now());
        if self.clock.is_paused() {
            return;
        }
        self.clock.pause();

        // Leftovers that `Background::Keep` keeps are not suspended. They outlive this process, so if
        // it died during the pause, nobody would ever send them SIGCONT.
        if !self.supervisor.keeps_leftovers() {
            self.tree.begin(TreeCommand::Pause);
            self.output.begin_pausing();
        }
    }

    /// Ends a pause, if there is one.
    pub(super) fn resume(&mut self) {
        if self.clock.is_paused() {
            // A hangup during the pause must be seen as one.
            self.check_child_directly(self.clock.now());
            self.clock.resume();
            self.tree.resume();
        }
    }

    /// Advances the run. Once this is ready, the caller must [finish](Self::finish) it.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.clock.now();
        if self.is_sending_sigterm {
            self.supervisor.handle_late_sigterm(now);
        }
        if self.supervisor.poll_timeout().is_some_and(|due| due <= now) {
            self.check_child_directly(now);
        }
        if !self.child_has_exited && self.tree.poll_exit(cx).is_ready() {
            self.handle_exit(now);
        }
        self.poll_output(cx, now);
        let input_due = self.streams.poll_input(cx);
        let mut tree_due = self.poll_tree(cx, now);
        self.supervisor.handle_timeout(now);

        while let Some(action) = self.supervisor.poll_action() {
            match action {
                Action::Terminate => self.send_signal(TreeCommand::Terminate, "SIGTERM", now),
                Action::Kill => self.send_signal(TreeCommand::Kill, "SIGKILL", now),
                Action::Finish => return Poll::Ready(()),
                _ => unreachable!("the core is pinned to this version, which has no other action"),
            }
            // The signal may have emptied the tree, or changed when it must be polled.
            tree_due = self.poll_tree(cx, now);
        }

        let supervisor_due =
            self.supervisor.poll_timeout().and_then(|due| self.clock.to_real_time(due));
        if let Some(due) = [supervisor_due, tree_due, input_due].into_iter().flatten().min() {
            self.timer.wake_by(cx, due);
        }
        Poll::Pending
    }

    /// Asks the system itself whether the child has exited or printed. This must precede any
    /// decision to stop it: the runtime knows only what its reactor last saw, and this process may
    /// have been stalled since then.
    fn check_child_directly(&mut self, now: Instant) {
        if self.child_has_exited {
            return;
        }
        if self.tree.has_exited() {
            self.handle_exit(now);
        } else if self.streams.reader.has_unread_output() {
            self.handle_output(now);
        } else {
            self.check_piped_stdout(now);
        }
    }

    /// Takes note of the latest output on a stdout that the caller reads, and the driver does not.
    fn check_piped_stdout(&mut self, now: Instant) {
        if let Some(real_time) = self.streams.reader.take_last_piped_output() {
            // The output can be later than `now`, which the caller read a moment ago. The supervisor
            // must not be given a time after `now`, or its time would then run backwards.
            self.handle_output(self.clock.to_run_time(real_time).min(now));
        }
    }

    fn handle_output(&mut self, written_at: Instant) {
        // Output on a piped stdout is noted late, and so can be older than what stderr last gave.
        self.last_output = self.last_output.max(written_at);
        self.supervisor.handle_output(self.last_output);
    }

    fn handle_exit(&mut self, now: Instant) {
        debug_assert!(!self.child_has_exited, "a child exits only once");
        self.child_has_exited = true;
        self.streams.handle_exit();
        if self.clock.is_paused() && self.tree.child_was_hung_up() {
            self.supervisor.handle_hangup_in_pause(now);
        } else {
            self.supervisor.handle_exit(now);
        }

        if self.supervisor.keeps_leftovers() {
            // As in `pause`, leftovers that are kept must not stay suspended. Only the processes are
            // continued: the run's clock stays paused until the caller resumes it.
            if self.clock.is_paused() {
                self.tree.resume();
            }
            self.tree.keep_leftovers();
        }
        self.tree.handle_exit(self.supervisor.reach(), self.streams.reader.has_writers());
    }

    /// Drains the output pipes, and tells the supervisor what came of that.
    fn poll_output(&mut self, cx: &mut Context<'_>, now: Instant) {
        // A leftover, such as `tee`, may be blocked only because the caller is slow to read its piped
        // stdout. Ending it would lose output, so the supervisor extends the linger.
        if self.child_has_exited && self.streams.reader.is_waiting_for_caller() {
            self.supervisor.handle_backpressure(now);
        }

        if self.streams.reader.poll(cx) == Activity::Output {
            self.handle_output(now);
            self.output.wake_watchers();
        }
        // This check takes a system call, and only an idle timeout needs its result in every poll.
        if self.limits.idle_timeout().is_some() {
            self.check_piped_stdout(now);
        }

        if !self.streams_are_closed && self.streams.reader.is_closed() {
            self.streams_are_closed = true;
            self.supervisor.handle_closed(now);
            if self.child_has_exited {
                // The last writer has probably just exited, so the tree may now be empty.
                self.tree.watch_until_empty();
            }
        }
    }

    /// Tells the supervisor how the process tree stands. Returns the real time at which the tree
    /// must be polled again, if it cannot wake the driver by itself.
    fn poll_tree(&mut self, cx: &mut Context<'_>, now: Instant) -> Option<Instant> {
        let (status, due) = self.tree.poll_status(cx);
        if status.over_memory {
            self.supervisor.handle_memory_exceeded(now);
        }
        if status.empty {
            self.supervisor.handle_gone(now);
        }
        // A tree that is not busy has carried out all its commands, including a pause.
        if !status.busy {
            self.output.end_pausing();
            self.is_sending_sigterm = false;
        }
        due
    }

    fn send_signal(&mut self, signal: TreeCommand, signal_name: &str, now: Instant) {
        // The silence and the diagnosis are taken at the first signal, and only if that stops the child
        // itself, as opposed to its leftovers. SIGKILL must not be delayed, as it is for a run that grows.
        if !self.child_has_exited && self.silent_for.is_none() {
            self.check_piped_stdout(now);
            self.silent_for = Some(now.duration_since(self.last_output));
            if signal == TreeCommand::Terminate {
                self.tree.diagnose(self.circumstances(Tense::Past));
            }
        }
        tracing::info!(pid = self.tree.id(), "sending {signal_name} to a run");
        self.is_sending_sigterm = signal == TreeCommand::Terminate;
        self.tree.begin(signal);
    }

    /// Kills the run's processes with no grace, and finishes it. This needs no runtime, because it
    /// is also what happens when the runtime shuts down.
    pub(super) fn abort(mut self) {
        self.resume();
        // The supervisor is given the run's start as the time, at which no later deadline is due. So
        // a run that is dropped is reported as cancelled, even if its timeout has passed unnoticed.
        self.check_child_directly(self.started);
        self.supervisor.handle_cancel(self.started);

        if !self.supervisor.keeps_leftovers() {
            tracing::info!(pid = self.tree.id(), "sending SIGKILL to a run");
            self.tree.abort();
        }
        self.finish();
    }

    /// Cleans up and publishes the report. Waiting for processes to die or for the disk
    /// would block the runtime's thread, so in those cases another thread does this.
    pub(super) fn finish(mut self) {
        self.resume();
        let uses_disk = self.streams.reader.has_spill_file() || self.shell.is_some();
        if self.tree.closes_at_once() && !uses_disk {
            self.close_and_publish();
        } else {
            threads::spawn_and_await_at_exit(|| self.close_and_publish());
        }
    }

    fn close_and_publish(mut self) {
        debug_assert!(!self.clock.is_paused(), "a run is resumed before it finishes");
        let now = self.clock.now();
        self.check_piped_stdout(now);
        let silent_for = self.silent_for.unwrap_or(now.duration_since(self.last_output));
        let pid = self.tree.id();
        let tree_outcome = self.tree.close();

        // The input is closed only now that the child has exited or was sent SIGKILL. A child that
        // could still run would take an input that was cut short for a complete one.
        self.streams.close_input();
        let mut reader = self.streams.reader;
        reader.read_remaining();
        if self.supervisor.keeps_leftovers() {
            reader.discard_later_output();
        }

        debug_assert!(self.supervisor.cause().is_some(), "a run finishes only for a cause");
        let cause = self.supervisor.cause().unwrap_or(Cause::Cancel);
        let deadline = self.started + self.limits.timeout();
        let time_left = deadline.duration_since(self.clock.now());
        let spill = reader.close(spill_wait(cause, time_left));

        let report = Report::of_ending(cause, tree_outcome.status, tree_outcome.report);
        if !report.survivors.is_empty() {
            tracing::info!(pid, survivors = ?report.survivors, "processes of a run outlasted SIGKILL");
        }
        let mut report = Report {
            limits: Some(self.limits),
            max_memory: self.max_memory,
            duration: real_now().duration_since(self.started),
            stdout: self.output.snapshot(Stream::Stdout).into(),
            stderr: self.output.snapshot(Stream::Stderr).into(),
            spill,
            kept_tree: tree_outcome.kept,
            jobs: tree_outcome.jobs,
            silent_for,
            ..report
        };
        if let Some(shell) = self.shell {
            report.shell_was_updated = Some(shell.finish(&report));
        }
        self.output.publish(report);
    }
}

/// How long the report may wait for the spill file. A child that has exited by itself leaves the
/// rest of its timeout for that, whereas a run that was stopped should end soon.
fn spill_wait(cause: Cause, time_left: Duration) -> Duration {
    if cause == Cause::Exit {
        time_left.clamp(MIN_SPILL_WAIT, MAX_SPILL_WAIT)
    } else {
        MIN_SPILL_WAIT
    }
}
