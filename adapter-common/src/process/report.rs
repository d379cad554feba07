//! `Report`, the result of a run.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::run::internal::Account;
use unwedge_core::run::{Capture, Cause, Keep, Limits, Output, ProcessInfo};
use unwedge_core::{Inert, show_duration};

use super::Spill;
use crate::os::tree::{Kept, TreeHandle};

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
    /// It was stopped at the caller's wish, or because its runtime shut down.
    Cancelled,
    /// It was killed because its processes together passed the memory limit.
    MemoryExceeded,
}

/// The account of a run. It displays as one line, such as `timed out after 5s`.
///
/// With `{:#}`, the line also names what was [running](Self::running) and what was
/// [kept](Self::kept). With the `serde` feature, it serialises as the object that
/// `unwedge run --json` prints.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) outcome: Outcome,
    pub(super) code: Option<i32>,
    pub(super) signal: Option<i32>,
    /// `None` if there was no run.
    pub(super) limits: Option<Limits>,
    pub(super) max_memory: Option<u64>,
    pub(super) escalated: bool,
    pub(super) duration: Duration,
    pub(super) stdout: Arc<Output>,
    pub(super) stderr: Arc<Output>,
    pub(super) running: Vec<ProcessInfo>,
    pub(super) ended: usize,
    pub(super) survivors: Vec<u32>,
    pub(super) kept: Vec<ProcessInfo>,
    /// The way to those.
    pub(super) kept_tree: Option<Kept>,
    pub(super) jobs: Option<TreeHandle>,
    pub(super) silent_for: Option<Duration>,
    pub(super) spill: Option<Spill>,
}

impl Report {
    pub(super) fn of(cause: Cause, status: Option<ExitStatus>, account: Account) -> Self {
        let (code, signal) = status.map_or((None, None), |status| (status.code(), status.signal()));
        let outcome = match cause {
            Cause::Exit if signal.is_some() => Outcome::Signaled,
            Cause::Exit => Outcome::Exited,
            Cause::Timeout => Outcome::TimedOut,
            Cause::Idle => Outcome::IdleTimedOut,
            Cause::Memory => Outcome::MemoryExceeded,
            Cause::Cancel => Outcome::Cancelled,
            _ => unreachable!("the core is pinned to this version"),
        };
        Self {
            code,
            signal,
            escalated: account.escalated,
            running: account.running,
            ended: account.ended,
            survivors: account.survivors.into_iter().map(|pid| pid.0).collect(),
            kept: account.kept,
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

    /// The child's exit code, also after a timeout or a cancel. `None` if a signal ended it, if it
    /// survived, or if something else in this process reaped it on a system other than Linux 6.15 or
    /// later.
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

    /// For how long it had printed nothing when it had to be stopped. `None` if the child ended by
    /// itself. What you read through [`spawn_piped`](super::Command::spawn_piped) counts only with an
    /// idle timeout.
    pub fn silent_for(&self) -> Option<Duration> {
        self.silent_for
    }

    /// Internal: the leftovers that are to [end with the host](super::Command::end_jobs_with_host).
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

    /// What was alive when the run had to be stopped, the innermost first, and at most 32. Without
    /// Linux's `/proc`, only the child is known.
    pub fn running(&self) -> &[ProcessInfo] {
        &self.running
    }

    /// How many processes besides the child were ended. They are counted only on Linux.
    pub fn descendants_ended(&self) -> usize {
        self.ended
    }

    /// The pids that outlasted SIGKILL, such as those of another user's processes.
    pub fn survivors(&self) -> &[u32] {
        &self.survivors
    }

    /// What was left running on purpose: daemons, a shared broker, and leftovers under
    /// [`Background::Keep`](crate::Background::Keep). [`end_kept`](Self::end_kept) ends them. They
    /// are known only on Linux.
    pub fn kept(&self) -> &[ProcessInfo] {
        &self.kept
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
    /// assert_eq!((report.success(), &*report.to_string()), (false, "exited with code 1"));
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
            running: Vec::new(),
            ended: 0,
            survivors: Vec::new(),
            kept: Vec::new(),
            kept_tree: None,
            jobs: None,
            silent_for: None,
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
        Self { running: running.into_iter().collect(), ..self }
    }

    /// Sets what was left running. [`end_kept`](Self::end_kept) then signals nothing.
    #[must_use]
    pub fn with_kept(self, kept: impl IntoIterator<Item = ProcessInfo>) -> Self {
        Self { kept: kept.into_iter().collect(), kept_tree: None, ..self }
    }

    /// Sets how many processes besides the child were ended.
    #[must_use]
    pub fn with_descendants_ended(self, ended: usize) -> Self {
        Self { ended, ..self }
    }

    /// Sets the pids that outlasted SIGKILL.
    #[must_use]
    pub fn with_survivors(self, pids: impl IntoIterator<Item = u32>) -> Self {
        Self { survivors: pids.into_iter().collect(), ..self }
    }
}

fn captured(bytes: &[u8]) -> Arc<Output> {
    let mut capture = Capture::new(Capture::DEFAULT_CAP, Keep::default());
    capture.push(bytes);
    capture.output().into()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = |of: fn(Limits) -> Option<Duration>| {
            show_duration(self.limits.and_then(of).unwrap_or(self.duration))
        };
        match (self.outcome, self.code, self.signal) {
            (Outcome::TimedOut, ..) => {
                write!(f, "timed out after {}", limit(|it| Some(it.timeout())))
            }
            (Outcome::IdleTimedOut, ..) => {
                write!(f, "timed out after {} without output", limit(|it| it.idle_timeout()))
            }
            (Outcome::Cancelled, ..) => write!(f, "cancelled after {}", limit(|_| None)),
            (Outcome::MemoryExceeded, ..) => match self.max_memory {
                Some(limit) => write!(f, "exceeded its memory limit of {}", show_size(limit)),
                None => write!(f, "exceeded its memory limit"),
            },
            (_, Some(code), _) => write!(f, "exited with code {code}"),
            (_, _, Some(signal)) => write!(f, "killed by signal {signal}"),
            _ => write!(f, "exited with an unknown status"),
        }?;
        match (self.outcome, self.ended) {
            (Outcome::Exited | Outcome::Signaled, 1) => write!(f, "; ended 1 leftover process")?,
            (Outcome::Exited | Outcome::Signaled, count @ 2..) => {
                write!(f, "; ended {count} leftover processes")?;
            }
            _ => {}
        }
        if self.escalated && self.outcome != Outcome::MemoryExceeded {
            write!(f, "; SIGKILL was needed")?;
        }
        if !self.survivors.is_empty() {
            write!(f, "; could not end the pids {:?}", self.survivors)?;
        }
        if f.alternate() {
            write_list(f, "; it was running ", self.culprits())?;
            let name = |kept: &ProcessInfo| format!("{} ({})", kept.pid(), kept.command());
            return write_list(f, "; left running: ", self.kept.iter().map(name).collect());
        }
        match self.kept.len() {
            0 => Ok(()),
            1 => write!(f, "; left 1 process running"),
            count => write!(f, "; left {count} processes running"),
        }
    }
}

impl Report {
    /// The commands that the run may have been held up by. A shell with children is only waiting for
    /// them, but any other parent may be busy itself: `sleep 9 & tail -f log` makes `tail` the parent.
    fn culprits(&self) -> Vec<String> {
        const SHELLS: [&str; 7] = ["ash", "bash", "dash", "fish", "ksh", "sh", "zsh"];
        let mut commands = Vec::new();
        for process in &self.running {
            let command = process.command().to_owned();
            let program = command.split(' ').next().unwrap_or_default();
            let is_shell = SHELLS.contains(&program.rsplit(['/', '-']).next().unwrap_or_default());
            if (process.is_innermost() || !is_shell) && !commands.contains(&command) {
                commands.push(command);
            }
        }
        commands
    }
}

/// Writes the first few of these after a lead, if there are any.
fn write_list(f: &mut fmt::Formatter<'_>, lead: &str, items: Vec<String>) -> fmt::Result {
    const MAX_NAMED: usize = 3;
    for (index, item) in items.iter().take(MAX_NAMED).enumerate() {
        write!(f, "{}{}", if index == 0 { lead } else { ", " }, Inert(item))?;
    }
    if items.len() > MAX_NAMED {
        write!(f, " and more")?;
    }
    Ok(())
}

/// A size in the largest unit that it is a whole number of.
fn show_size(bytes: u64) -> String {
    let units = [
        ("GiB", 1 << 30),
        ("GB", 1_000_000_000),
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10),
    ];
    let whole = units.into_iter().find(|(_, unit)| bytes >= *unit && bytes.is_multiple_of(*unit));
    whole.map_or_else(|| format!("{bytes} bytes"), |(name, unit)| format!("{}{name}", bytes / unit))
}
