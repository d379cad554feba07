//! `Report`, the result of a run.

use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::run::internal::TreeReport;
use unwedge_core::run::{Capture, Cause, Diagnosis, Keep, Limits, Output, ProcessInfo};

use super::Spill;
use crate::os::tree::{KeptProcesses, TreeHandle, signal_of};

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Outcome {
    /// The child exited by itself: see [`Report::code`].
    Exited,
    /// A signal that we did not send ended the child: see [`Report::signal`].
    Signaled,
    /// It was stopped at the timeout, whatever it then exited with.
    TimedOut,
    /// It was stopped after printing nothing for the idle timeout.
    IdleTimedOut,
    /// It was stopped because the caller cancelled it, or because its runtime shut down.
    Cancelled,
    /// It was killed because its processes together passed the memory limit.
    MemoryExceeded,
}

/// How a run ended, with its output. It displays as one line, such as `timed out after 5s`.
///
/// With `{:#}`, the line also has the [diagnosis](Self::diagnosis), and names what was
/// [kept](Self::kept). With the `serde` feature, it serialises as the object that
/// `unwedge run --json` prints.
#[doc = example!(start)]
/// let report = Command::shell("echo no such target >&2; exit 2").run().await?;
/// assert_eq!(report.to_string(), "exited with code 2");
/// assert_eq!(report.stderr().to_string(), "no such target\n");
#[doc = example!(end)]
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) outcome: Outcome,
    pub(super) code: Option<i32>,
    pub(super) signal: Option<i32>,
    /// The run's limits. `None` if no child was started, as in a report that a test has built.
    pub(super) limits: Option<Limits>,
    pub(super) max_memory: Option<u64>,
    pub(super) escalated: bool,
    pub(super) duration: Duration,
    // Each waiter gets a clone of the report, so the outputs are shared and not copied.
    pub(super) stdout: Arc<Output>,
    pub(super) stderr: Arc<Output>,
    /// Its processes are those that were running.
    pub(super) diagnosis: Diagnosis,
    pub(super) descendants_ended: usize,
    pub(super) survivors: Vec<u32>,
    pub(super) kept: Vec<ProcessInfo>,
    pub(super) is_incomplete: bool,
    /// What [`Self::end_kept`] needs to find the kept processes again.
    pub(super) kept_tree: Option<KeptProcesses>,
    pub(super) jobs: Option<TreeHandle>,
    pub(super) silent_for: Duration,
    pub(super) shell_was_updated: Option<bool>,
    pub(super) spill: Option<Spill>,
}

impl Report {
    /// A report of how the child and the other processes ended, with no output or times yet.
    pub(super) fn of_ending(
        cause: Cause,
        status: Option<ExitStatus>,
        processes: TreeReport,
    ) -> Self {
        let code = status.and_then(|status| status.code());
        let signal = status.and_then(signal_of);
        let outcome = match cause {
            Cause::Exit if signal.is_some() => Outcome::Signaled,
            Cause::Exit => Outcome::Exited,
            Cause::Timeout => Outcome::TimedOut,
            Cause::Idle => Outcome::IdleTimedOut,
            Cause::Memory => Outcome::MemoryExceeded,
            Cause::Cancel => Outcome::Cancelled,
            _ => unreachable!("the core is pinned to this version, which has no other cause"),
        };
        Self {
            code,
            signal,
            escalated: processes.escalated,
            diagnosis: processes.diagnosis.with_processes(processes.running),
            descendants_ended: processes.ended,
            survivors: processes.survivors.into_iter().map(|pid| pid.0).collect(),
            kept: processes.kept,
            is_incomplete: processes.is_incomplete,
            ..Self::new(outcome)
        }
    }

    /// How the run ended.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether the child exited by itself with code 0.
    pub fn success(&self) -> bool {
        self.outcome() == Outcome::Exited && self.code() == Some(0)
    }

    /// The child's exit code, also after a timeout or a cancel. `None` if a signal ended it, or if it
    /// survived. It is also `None` if other code in this process has reaped the child, except from
    /// Linux 6.15, which keeps the status for us.
    pub fn code(&self) -> Option<i32> {
        self.code
    }

    /// The signal that ended the child, whoever sent it.
    pub fn signal(&self) -> Option<i32> {
        self.signal
    }

    /// Whether SIGKILL had to be sent, to the child or to a descendant.
    pub fn escalated(&self) -> bool {
        self.escalated
    }

    /// The time from the start to the end of the clean-up.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// For how long it had printed nothing when it had to be stopped, or else when it finished. With
    /// [`spawn_piped`](super::Command::spawn_piped), output on stdout counts from when you read it, and a
    /// child whose output is still unread is not silent.
    pub fn silent_for(&self) -> Duration {
        self.silent_for
    }

    /// For a command of a [`Shell`](super::Shell), whether the shell has taken over what the command did to
    /// its folder, variables and functions. `None` for any other command.
    pub fn shell_was_updated(&self) -> Option<bool> {
        self.shell_was_updated
    }

    /// Internal: for `unwedge mcp`. A handle on the leftovers that are to
    /// [end with this process](super::Command::end_jobs_with_host).
    #[doc(hidden)]
    pub fn jobs(&self) -> Option<TreeHandle> {
        self.jobs
    }

    /// What was kept of stdout, and of stderr too if the two were merged.
    pub fn stdout(&self) -> &Output {
        &self.stdout
    }

    /// What was kept of stderr.
    pub fn stderr(&self) -> &Output {
        &self.stderr
    }

    /// What was alive when the run had to be stopped: at most 32 processes, first those that held up the
    /// others, and then those without children. With no list of processes, only the child is known.
    pub fn running(&self) -> &[ProcessInfo] {
        self.diagnosis.processes()
    }

    /// What those processes were waiting for, if a timeout or a cancel stopped the child. When a pipeline
    /// such as `make | tail` hangs, it has often printed nothing, and this is the only clue.
    pub fn diagnosis(&self) -> &Diagnosis {
        &self.diagnosis
    }

    /// How many processes besides the child were ended.
    pub fn descendants_ended(&self) -> usize {
        self.descendants_ended
    }

    /// The pids that outlasted SIGKILL, such as those of another user's processes.
    pub fn survivors(&self) -> &[u32] {
        &self.survivors
    }

    /// What was left running on purpose: daemons, a shared broker, and leftovers under
    /// [`Background::Keep`](crate::Background::Keep). [`end_kept`](Self::end_kept) ends them.
    pub fn kept(&self) -> &[ProcessInfo] {
        &self.kept
    }

    /// Whether the run finished while a scan of its processes was stuck, as when `/proc` blocks.
    /// Processes may then be alive that neither [`survivors`](Self::survivors) nor [`kept`](Self::kept)
    /// names. Those that were to be ended are killed when the scan returns, or when this process ends.
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    /// What went into the spill file, if there was one.
    pub fn spill(&self) -> Option<&Spill> {
        self.spill.as_ref()
    }
}

/// Reports for the tests of code that takes one.
impl Report {
    /// A report with this outcome, no status and no output.
    #[doc = example!(start)]
    /// let report = Report::new(Outcome::Exited).with_code(1).with_stderr("no such file\n");
    /// assert!(!report.success());
    /// assert_eq!(report.to_string(), "exited with code 1");
    #[doc = example!(end)]
    pub fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            code: None,
            signal: None,
            limits: None,
            max_memory: None,
            escalated: false,
            duration: Duration::ZERO,
            stdout: Arc::default(),
            stderr: Arc::default(),
            diagnosis: Diagnosis::default(),
            descendants_ended: 0,
            survivors: Vec::new(),
            kept: Vec::new(),
            is_incomplete: false,
            kept_tree: None,
            jobs: None,
            silent_for: Duration::ZERO,
            shell_was_updated: None,
            spill: None,
        }
    }

    /// Sets the child's exit code.
    #[must_use]
    pub fn with_code(self, code: i32) -> Self {
        Self { code: Some(code), signal: None, ..self }
    }

    /// Sets the signal that ended the child.
    #[must_use]
    pub fn with_signal(self, signal: i32) -> Self {
        Self { code: None, signal: Some(signal), ..self }
    }

    /// Sets whether SIGKILL was needed.
    #[must_use]
    pub fn with_escalated(self, escalated: bool) -> Self {
        Self { escalated, ..self }
    }

    /// Sets how long the run took.
    #[must_use]
    pub fn with_duration(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    /// Sets for how long it had printed nothing.
    #[must_use]
    pub fn with_silent_for(self, silent_for: Duration) -> Self {
        Self { silent_for, ..self }
    }

    /// Sets what was written to stdout. It is cut as by the default cap.
    #[must_use]
    pub fn with_stdout(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { stdout: captured(bytes.as_ref()), ..self }
    }

    /// Sets what was written to stderr. It is cut as by the default cap.
    #[must_use]
    pub fn with_stderr(self, bytes: impl AsRef<[u8]>) -> Self {
        Self { stderr: captured(bytes.as_ref()), ..self }
    }

    /// Sets what was alive when the run had to be stopped.
    #[must_use]
    pub fn with_running(self, running: impl IntoIterator<Item = ProcessInfo>) -> Self {
        Self {
            diagnosis: Diagnosis::default().with_processes(running.into_iter().collect()),
            ..self
        }
    }

    /// Sets what was left running. [`end_kept`](Self::end_kept) then signals nothing.
    #[must_use]
    pub fn with_kept(self, kept: impl IntoIterator<Item = ProcessInfo>) -> Self {
        Self { kept: kept.into_iter().collect(), kept_tree: None, ..self }
    }

    /// Sets how many processes besides the child were ended.
    #[must_use]
    pub fn with_descendants_ended(self, count: usize) -> Self {
        Self { descendants_ended: count, ..self }
    }

    /// Sets the pids that outlasted SIGKILL.
    #[must_use]
    pub fn with_survivors(self, pids: impl IntoIterator<Item = u32>) -> Self {
        Self { survivors: pids.into_iter().collect(), ..self }
    }

    /// Sets whether processes may be alive that the report does not name.
    #[must_use]
    pub fn with_incomplete(self, is_incomplete: bool) -> Self {
        Self { is_incomplete, ..self }
    }
}

/// What a run with the default cap would keep of these bytes.
fn captured(bytes: &[u8]) -> Arc<Output> {
    let mut capture = Capture::new(Capture::DEFAULT_CAP, Keep::default());
    capture.push(bytes);
    capture.output().into()
}
