//! `Command`, the builder that holds the options of a run.

use std::ffi::OsStr;
use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use unwedge_core::run::internal::Form;
use unwedge_core::run::{Background, Capture, Detached, Keep, Limits, Stream};

use super::environment::Inherit;
use super::streams::{Source, TerminalSize, Wiring};
use crate::os::tree::launch::Program;
use crate::os::tree::system::SystemKind;
use crate::runtime::Runtime;
use crate::settings::Settings;

/// A process to run, which will end within timeout + grace + linger and in bounded memory.
///
/// The child gets a process group of its own, no terminal, no blocked or ignored signals, an empty
/// stdin, and of our environment only the path, home, user, terminal, locale, time zone and temporary
/// folder. [`run`](Self::run) or [`spawn`](Self::spawn) starts it. Its limits follow the real clock,
/// even if tokio's is paused.
///
/// A run that is stopped takes all that it started with it, daemons included. So does this process's
/// death, for which the first run starts one small child of ours, `run/keeper`.
#[doc = example!(start)]
/// let command = Command::shell("echo working; sleep 60").timeout(Duration::from_secs(1));
/// let report = command.run().await?;
/// assert_eq!(report.outcome(), Outcome::TimedOut);
/// assert_eq!(report.stdout().text(), "working\n");
#[doc = example!(end)]
#[must_use = "a command does nothing until it is run or spawned"]
pub struct Command<R> {
    pub(super) program: Program,
    /// Its timeout is the default, which the next two replace.
    pub(super) limits: Limits,
    timeout: Option<Duration>,
    deadline: Option<Instant>,
    pub(super) max_memory: Option<u64>,
    pub(super) max_output: usize,
    pub(super) keep: Keep,
    pub(super) form: Form,
    pub(super) wiring: Wiring,
    pub(super) spill: Option<PathBuf>,
    pub(super) spill_limit: u64,
    pub(super) system: SystemKind,
    pub(super) jobs_end_with_host: bool,
    runtime: PhantomData<R>,
}

impl<R: Runtime> Command<R> {
    /// A command for `program`. A name without a slash is looked up in the child's `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::of(Program::named(program.as_ref()))
    }

    /// A command for `bash -c script`.
    pub fn shell(script: impl AsRef<OsStr>) -> Self {
        // Without `--`, a script that begins with `-` or `+` would be taken for options.
        Self::new("bash").args(["-c", "--"]).arg(script)
    }

    fn of(program: Program) -> Self {
        Self {
            program,
            limits: Limits::default(),
            timeout: None,
            deadline: None,
            max_memory: None,
            jobs_end_with_host: false,
            max_output: Capture::DEFAULT_CAP,
            keep: Keep::default(),
            form: Form::Raw,
            wiring: Wiring {
                source: None,
                stays_open: false,
                stderr_to: Stream::Stderr,
                terminal: None,
            },
            spill: None,
            spill_limit: 1 << 30,
            system: SystemKind::Native,
            runtime: PhantomData,
        }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().for_each(|arg| self.program.add_arg(arg.as_ref()));
        self
    }

    /// Sets the child's working folder. A relative program is then relative to it.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.program.command.current_dir(folder);
        self
    }

    /// Sets a variable for the child.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.program.command.env(name, value);
        self
    }

    /// Sets variables for the child.
    pub fn envs(
        mut self,
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.program.command.envs(vars);
        self
    }

    /// Passes one of our variables on to the child, if it is set.
    pub fn pass_env(self, name: impl AsRef<OsStr>) -> Self {
        match std::env::var_os(&name) {
            Some(value) => self.env(name, value),
            None => self,
        }
    }

    /// Withholds a variable that the child would otherwise get.
    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.program.command.env_remove(name);
        self
    }

    /// Passes on our whole environment, secrets included.
    pub fn inherit_env(mut self) -> Self {
        self.program.environment.inherit = Inherit::All;
        self
    }

    /// Passes on none of our environment. The child gets exactly what is set for it, before or after
    /// this call, or on the `std::process::Command` that this one was made from.
    #[doc = example!(start)]
    /// let report = Command::new("env").envs([("A", "1"), ("B", "2")]).exact_env().run().await?;
    /// assert_eq!(report.stdout().text(), "A=1\nB=2\n");
    #[doc = example!(end)]
    pub fn exact_env(mut self) -> Self {
        self.program.environment.inherit = Inherit::Nothing;
        self
    }

    /// Sets the variables that turn off the editors, pagers, prompts, colour and output buffering of
    /// common tools, and passes on `CI` if we have it. What you set or withhold yourself wins, in any
    /// order.
    pub fn non_interactive(mut self) -> Self {
        self.program.environment.non_interactive = true;
        self
    }

    /// Takes the timeout and the cap from `settings` where it has them, and leads the child to the
    /// same broker, scope and parent session. Later calls override it.
    pub fn settings(self, settings: &Settings) -> Self {
        let timeout = settings.run_timeout().or(self.timeout);
        let cap = settings.max_output().unwrap_or(self.max_output);
        Self { timeout, ..self }.place(settings).max_output(cap)
    }

    /// Internal: the part of [`settings`](Self::settings) that leads the child to the same broker.
    #[doc(hidden)]
    pub fn place(self, settings: &Settings) -> Self {
        settings.child_vars().into_iter().fold(self, |command, (name, value)| match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        })
    }

    /// Feeds these bytes to the child's stdin, and then closes it. The child need not read them.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.wiring.source = Some(Source::Bytes(bytes.into()));
        self
    }

    /// Gives the child this file or pipe as its stdin.
    pub fn stdin_from(mut self, source: impl Into<Stdio>) -> Self {
        self.wiring.source = Some(Source::From(source.into()));
        self
    }

    /// Keeps the stdin of a child that is [spawned](Self::spawn) open, for
    /// [`Running::write`](crate::Running::write). Any [`stdin`](Self::stdin) bytes come first.
    pub fn open_stdin(mut self) -> Self {
        self.wiring.stays_open = true;
        self
    }

    /// Gives the child a terminal of its own, whose output is the run's stdout.
    ///
    /// Unless the child is given other input, that is its stdin too: open if it is
    /// [spawned](Self::spawn), and at its end if it is [run](Self::run).
    #[doc = example!(start)]
    /// let size = TerminalSize { rows: 50, columns: 132 };
    /// let report = Command::new("stty").arg("size").pty(size).run().await?;
    /// assert_eq!(report.stdout().text(), "50 132\r\n");
    #[doc = example!(end)]
    pub fn pty(mut self, size: TerminalSize) -> Self {
        self.wiring.terminal = Some(size);
        self
    }

    /// Sets the time from the start to SIGTERM. The default is 60 s, or none for
    /// [`spawn_piped`](Self::spawn_piped).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Lets the child run for as long as it likes, as a server must. The other limits still hold.
    pub fn no_timeout(self) -> Self {
        self.timeout(Duration::MAX)
    }

    /// Lifts the default timeout, and keeps one that was set.
    pub(super) fn no_default_timeout(self) -> Self {
        Self { limits: self.limits.with_timeout(Duration::MAX), ..self }
    }

    /// Times the run out at this instant, in place of the default timeout. With a timeout too, the
    /// earlier of the two counts.
    #[doc = example!(start)]
    /// let deadline = Instant::now() + Duration::from_millis(200);
    /// let report = Command::shell("sleep 60").deadline(deadline).run().await?;
    /// assert_eq!(report.outcome(), Outcome::TimedOut);
    #[doc = example!(end)]
    pub fn deadline(self, deadline: impl Into<Instant>) -> Self {
        Self { deadline: Some(deadline.into()), ..self }
    }

    /// The time that the child would have if it started now.
    pub fn get_timeout(&self) -> Duration {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.timeout.into_iter().chain(left).min().unwrap_or(self.limits.timeout())
    }

    /// Also stops the child once it has printed nothing for this long.
    pub fn idle_timeout(self, silence: Duration) -> Self {
        Self { limits: self.limits.with_idle_timeout(silence), ..self }
    }

    /// Sets the time from SIGTERM to SIGKILL. The default is 2 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self { limits: self.limits.with_grace(grace), ..self }
    }

    /// Sets how long leftovers may go on after the child has exited. The default is 500 ms.
    pub fn linger(self, linger: Duration) -> Self {
        Self { limits: self.limits.with_linger(linger), ..self }
    }

    /// Sets what becomes of leftovers after the linger. By default they are ended.
    pub fn background(self, background: Background) -> Self {
        Self { limits: self.limits.with_background(background), ..self }
    }

    /// Sets what becomes of daemons that have detached fully. By default they end with a run that is
    /// stopped, and live on if the child exits by itself.
    pub fn detached(self, detached: Detached) -> Self {
        Self { limits: self.limits.with_detached(detached), ..self }
    }

    /// Kills the run once its processes together hold more than this many bytes, not counting files
    /// on a disk. The outcome is then [`MemoryExceeded`](crate::Outcome::MemoryExceeded).
    ///
    /// Memory is measured every 10 to 100 ms, so a run can overshoot by what it allocates in that
    /// time. This needs Linux, and no cgroup.
    pub fn max_memory(self, bytes: u64) -> Self {
        Self { max_memory: Some(bytes), ..self }
    }

    /// Sets how many bytes are kept of each stream. The default is 1 MiB. The rest is drained and
    /// counted, so the child never blocks.
    pub fn max_output(self, bytes: usize) -> Self {
        Self { max_output: bytes, ..self }
    }

    /// Sets which part of a stream is kept when it passes the cap. The default is both ends.
    pub fn keep(self, keep: Keep) -> Self {
        Self { keep, ..self }
    }

    /// Sends stderr into stdout's pipe, which keeps the true order of the two.
    pub fn merge(mut self) -> Self {
        self.wiring.stderr_to = Stream::Stdout;
        self
    }

    /// Keeps text as a screen would end up showing it, in place of the raw bytes: no escapes, and only
    /// the last state of a line that was rewritten. The cap then applies to that text.
    #[doc = example!(start)]
    /// let build = Command::shell(r"printf '10%%\r100%%\n\033[31mFAIL\033[0m\n'");
    /// let report = build.clean().run().await?;
    /// assert_eq!(report.stdout().text(), "100%\nFAIL\n[overwritten: 1 bytes omitted]\n");
    #[doc = example!(end)]
    pub fn clean(self) -> Self {
        Self { form: Form::Clean, ..self }
    }

    /// Also writes both streams in full to a file that only this user can read, replacing what it
    /// held.
    pub fn spill(self, path: impl Into<PathBuf>) -> Self {
        Self { spill: Some(path.into()), ..self }
    }

    /// Sets the size at which the spill file stops growing. The default is 1 GiB.
    pub fn spill_limit(self, bytes: u64) -> Self {
        Self { spill_limit: bytes, ..self }
    }

    /// Internal: gives the child our own streams, and our terminal and group if we have a terminal.
    #[doc(hidden)]
    pub fn attached(mut self) -> Self {
        self.program.attached = true;
        self
    }

    /// Internal: what [`Background::Keep`] keeps still ends with this process. The caller must look
    /// after [`Report::jobs`](super::Report::jobs).
    #[doc(hidden)]
    pub fn end_jobs_with_host(self) -> Self {
        Self { jobs_end_with_host: true, ..self }
    }

    /// Internal: gives the child the inode of its stdin in this variable.
    #[doc(hidden)]
    pub fn name_stdin_in(mut self, variable: &'static str) -> Self {
        self.program.stdin_variable = Some(variable);
        self
    }

    /// Internal: uses only what every Unix has, so that the fallback can be tested on Linux.
    #[doc(hidden)]
    pub fn portable(self) -> Self {
        Self { system: SystemKind::Portable, ..self }
    }
}

/// Takes a command that is already set up, for instance by a sandbox. Its program, arguments,
/// folder, user, `pre_exec` hooks and the variables that it sets all stay. Its standard streams are
/// replaced, and the rest of its environment is the allowlist, or with [`Command::exact_env`] empty.
impl<R: Runtime> From<process::Command> for Command<R> {
    fn from(command: process::Command) -> Self {
        Self::of(Program::prepared(command))
    }
}

/// Leaves out arguments, variables and input, which may hold secrets.
impl<R> fmt::Debug for Command<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("program", &self.program.name())
            .field("timeout", &self.timeout)
            .field("deadline", &self.deadline)
            .field("max_output", &self.max_output)
            .finish_non_exhaustive()
    }
}
