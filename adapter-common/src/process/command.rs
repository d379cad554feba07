//! `Command`, the builder that holds the options of a run.

use std::ffi::OsStr;
use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::time::{Duration, Instant};

use unwedge_core::run::internal::Form;
use unwedge_core::run::{Background, Capture, Detached, Keep, Limits};

use super::TerminalSize;
use super::environment::{HostVars, Inherit, Preset};
use super::shell::ShellCommand;
use super::streams::{StdinSource, StdioConfig};
use crate::os::tree::{Program, SystemKind};
use crate::runtime::Runtime;
use crate::settings::Settings;

/// The size at which a spill file stops growing, unless another is chosen: 1 GiB. That is meant
/// to hold any real log, while a child that prints for ever does not fill the disk.
const DEFAULT_SPILL_LIMIT: u64 = 1 << 30;

/// A process to run, which will end within timeout + grace + linger and in bounded memory.
///
/// The child gets a process group of its own, no terminal, no blocked or ignored signals, an empty
/// stdin, and of our environment only the path, home, user, terminal, locale, time zone and temporary
/// folder. [`run`](Self::run) or [`spawn`](Self::spawn) starts it. Its limits follow the real clock,
/// even if tokio's is paused.
///
/// By default, a run that is stopped takes all that it started with it, even its daemons.
/// The same happens if this process dies. For that, the first run on Unix starts a small helper
/// process, `run/keeper`. On Windows a run is a job object, and Ctrl-Break stands for SIGTERM.
///
/// When a run is sent SIGTERM or SIGKILL, there is a `tracing` event at the `INFO` level.
#[doc = example!(start)]
/// let command = Command::shell("echo working; sleep 60").timeout(Duration::from_secs(1));
/// let report = command.run().await?;
/// assert_eq!(report.outcome(), Outcome::TimedOut);
/// assert_eq!(report.stdout().text(), "working\n");
#[doc = example!(end)]
///
/// # Costs
///
/// - Starting the child, with opening its spill file, blocks the runtime's thread. All else that
///   can block has threads: one that keeps time, one that watches the keeper, and one or two for a
///   run that spills, has a memory limit, is being stopped, or is searched for daemons at its end.
/// - On Linux the child starts without `fork`, so a large host pays nothing more. `Command::from`
///   and `stdin_from` do fork.
/// - The search for a run's processes looks at each process that has started on the machine since
///   the run did, in a scan that runs share. Without `/proc/sys/kernel/ns_last_pid`, or once pids
///   may have wrapped around, it reads every process's start time.
/// - Before a timeout or a cancel stops a run, it is [diagnosed](crate::Report::diagnosis). That is part
///   of the grace, and takes a few milliseconds, or about 20 if a process is at work.
/// - Before a run is signalled, its processes are *frozen* with SIGSTOP, so that none can start
///   another unseen. That is part of the grace, and waits up to 250 ms for a process that is stuck in
///   the kernel.
/// - The report can come later than timeout + grace + linger. It waits up to 5 s for SIGKILL to be
///   sent, 100 ms for it to work, 100 ms for a new daemon to get its name, and 1 s for a spill file.
/// - A run holds four file descriptors, and up to two more for each of an open stdin and a
///   terminal. The child's exit is seen by a pidfd from Linux 5.3, and otherwise takes a thread.
/// - On Linux, the pipe of a stream that passes its cap grows to 1 MiB until the run ends. That
///   counts against the user's quota of pipe memory, by default 64 MiB, past which new pipes are
///   small.
#[must_use = "a command does nothing until it is run or spawned"]
pub struct Command<R> {
    pub(super) program: Program,
    /// The grace, the linger, and what becomes of leftovers and daemons. The timeout in here is only
    /// the default, for when neither `timeout` nor `deadline` is set.
    limits: Limits,
    /// The timeout that the caller has set. `Duration::MAX` stands for no limit.
    timeout: Option<Duration>,
    deadline: Option<Instant>,
    idle_timeout: Option<Duration>,
    pub(super) max_memory: Option<u64>,
    /// The cap on each stream.
    pub(super) max_output: usize,
    pub(super) keep: Keep,
    /// Whether raw bytes or clean text are kept.
    pub(super) form: Form,
    pub(super) stdio: StdioConfig,
    pub(super) spill_path: Option<PathBuf>,
    pub(super) spill_limit: u64,
    /// Whether the run uses what is special to this system. See [`Self::portable`].
    pub(super) system: SystemKind,
    /// See [`Self::end_jobs_with_host`].
    pub(super) jobs_end_with_host: bool,
    /// Set if this is a command of a [`Shell`](super::Shell).
    pub(super) shell: Option<Box<ShellCommand>>,
    runtime: PhantomData<R>,
}

impl<R: Runtime> Command<R> {
    /// A command for `program`. A name without a slash is looked up in the child's `PATH`. On Windows it
    /// may lack an ending from `PATHEXT`, and may be a batch file, whose arguments stay text.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::with_defaults(Program::named(program.as_ref()))
    }

    /// A command for `bash -c script`. On Windows, that is the bash of Git for Windows.
    pub fn shell(script: impl AsRef<OsStr>) -> Self {
        Self::with_defaults(Program::bash(script.as_ref()))
    }

    fn with_defaults(program: Program) -> Self {
        Self {
            program,
            limits: Limits::default(),
            timeout: None,
            deadline: None,
            idle_timeout: None,
            max_memory: None,
            jobs_end_with_host: false,
            max_output: Capture::DEFAULT_CAP,
            keep: Keep::default(),
            form: Form::Raw,
            stdio: StdioConfig::default(),
            spill_path: None,
            spill_limit: DEFAULT_SPILL_LIMIT,
            system: SystemKind::Native,
            shell: None,
            runtime: PhantomData,
        }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        for arg in args {
            self.program.add_arg(arg.as_ref());
        }
        self
    }

    /// Sets the child's working folder. A relative program is then relative to it.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        if let Some(shell) = &mut self.shell {
            shell.override_folder();
        }
        self.program.command.current_dir(folder);
        self
    }

    /// Sets a variable for the child.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        if let Some(shell) = &mut self.shell {
            shell.override_variable(name.as_ref());
        }
        self.program.command.env(name, value);
        self
    }

    /// Sets variables for the child.
    pub fn envs(
        mut self,
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        for (name, value) in vars {
            self = self.env(name, value);
        }
        self
    }

    /// Passes one of our variables on to the child, if it is set.
    pub fn pass_env(self, name: impl AsRef<OsStr>) -> Self {
        match self.program.environment.host_var(name.as_ref()) {
            Some(value) => self.env(name, value),
            None => self,
        }
    }

    /// Withholds a variable that the child would otherwise get.
    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        if let Some(shell) = &mut self.shell {
            shell.override_variable(name.as_ref());
        }
        self.program.command.env_remove(name);
        self
    }

    /// Passes on our whole environment, secrets included, in place of the default allowlist.
    pub fn inherit_env(mut self) -> Self {
        self.program.environment.inherit = Inherit::All;
        self
    }

    /// Passes on none of our environment. The child gets exactly what is set for it, before or after
    /// this, or on the `std::process::Command` that this one was made from.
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
    ///
    /// | Turns off | Variables |
    /// | --- | --- |
    /// | Buffering | `PYTHONUNBUFFERED`, `GFORTRAN_UNBUFFERED_PRECONNECTED`, `NSUnbufferedIO` |
    /// | Pagers | `PAGER`, `MANPAGER`, and those of git, gh, jj, systemd, psql, bat, delta and aws |
    /// | Editors | `EDITOR`, `VISUAL`, and those of gh, jj, hg, svn, cvs, p4, kubectl, sudo and systemd fail. git's accept a prepared message, or a rebase's plan, as it stands. |
    /// | Colour | `TERM=dumb`, `NO_COLOR=1`, `CLICOLOR=0` |
    /// | Prompts | Those of git and its credential manager, ssh, apt, pip, gh, aws, terraform, composer, corepack, Angular and CPAN |
    ///
    /// With [`inherit_env`](Self::inherit_env), any other `*_EDITOR` becomes `false` and any `*_PAGER`
    /// becomes `cat`. Any `*ASKPASS`, forced colour and variables that name our terminal, such as
    /// `GPG_TTY`, are withheld.
    ///
    /// No variable makes a C program flush each line. Only a [terminal](Self::pty) does.
    pub fn non_interactive(mut self) -> Self {
        self.program.environment.preset = Some(Preset::Full);
        self
    }

    /// Takes the timeout and the cap from `settings` where it has them, and sets the variables that
    /// give the child the same broker, scope and parent session. Options set later override these.
    pub fn settings(mut self, settings: &Settings) -> Self {
        if let Some(timeout) = settings.run_timeout() {
            self.timeout = Some(timeout);
        }
        if let Some(max_output) = settings.max_output() {
            self.max_output = max_output;
        }
        self.pass_settings(settings)
    }

    /// Internal: for `unwedge lock`, whose program has no timeout and no cap. Sets only the variables
    /// of [`settings`](Self::settings).
    #[doc(hidden)]
    pub fn pass_settings(mut self, settings: &Settings) -> Self {
        for (name, value) in settings.child_vars() {
            self = match value {
                Some(value) => self.env(name, value),
                None => self.env_remove(name),
            };
        }
        self
    }

    /// Feeds these bytes to the child's stdin, and then closes it. The child need not read them.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdio.stdin = Some(StdinSource::Bytes(bytes.into()));
        self
    }

    /// Gives the child this file or pipe as its stdin.
    ///
    /// The child is then started with `fork`, which takes tens of milliseconds for each gigabyte of
    /// this process.
    pub fn stdin_from(mut self, source: impl Into<Stdio>) -> Self {
        self.stdio.stdin = Some(StdinSource::File(source.into()));
        self
    }

    /// Keeps the stdin of a child that is [spawned](Self::spawn) open, for
    /// [`Running::write`](crate::Running::write). Any [`stdin`](Self::stdin) bytes come first.
    pub fn open_stdin(mut self) -> Self {
        self.stdio.stdin_stays_open = true;
        self
    }

    /// Gives the child a terminal of its own, whose output is the run's stdout.
    ///
    /// Unless the child is given other input, the terminal is its stdin too. You can type on it if the
    /// child is [spawned](Self::spawn), whereas a child that is [run](Self::run) finds its input at an
    /// end. The child leads a Unix session. Every process in that session belongs to the run,
    /// including a shell's background jobs. `TERM` is ours, or `xterm` if we have none.
    ///
    /// - Lines end in `\r\n`, and what is typed is echoed. [`clean`](Self::clean) turns the line ends
    ///   into `\n`.
    /// - Input from [`stdin`](Self::stdin) or a file is not typed: it is the child's stdin, as it is
    ///   without a terminal.
    /// - A terminal's input cannot be closed while its output stays open. So when nobody can type,
    ///   Ctrl-D is typed again and again, and most prompts fail at once. A program that reads *raw*
    ///   keys one by one, as an editor does, gets Ctrl-D only three times in a row. Each Ctrl-D that
    ///   was still unread when the program switched to raw keys reaches it as a NUL byte.
    /// - A typed line of any length arrives whole. Unless the program reads raw keys, a long one comes
    ///   in pieces of 4,000 bytes, or 1,000 on macOS, and a backspace cannot erase an earlier piece.
    /// - When the child exits, the kernel sends SIGHUP to its foreground job. A leftover that is to
    ///   be kept needs `nohup`. On macOS, it also loses the terminal.
    /// - No query is answered, such as one for the cursor's position.
    #[doc = example!(start)]
    /// let size = TerminalSize { rows: 50, columns: 132 };
    /// let report = Command::new("stty").arg("size").pty(size).run().await?;
    /// assert_eq!(report.stdout().text(), "50 132\r\n");
    #[doc = example!(end)]
    pub fn pty(mut self, size: TerminalSize) -> Self {
        self.stdio.terminal = Some(size);
        self
    }

    /// Sets the time from the start to SIGTERM, or with `None` lifts that limit. The default is 60 s,
    /// or none for [`spawn_piped`](Self::spawn_piped).
    #[doc = example!(start)]
    /// let configured: Option<Duration> = None;
    /// assert_eq!(Command::new("make").timeout(configured).get_timeout(), Duration::MAX);
    #[doc = example!(end)]
    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: Some(timeout.into().unwrap_or(Duration::MAX)), ..self }
    }

    /// Lets the child run for as long as it likes, as a server must. The other limits still hold.
    pub fn no_timeout(self) -> Self {
        self.timeout(None)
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

    /// The time that the child would have if it started now. With no limit, this is `Duration::MAX`.
    pub fn get_timeout(&self) -> Duration {
        let Some(deadline) = self.deadline else {
            return self.timeout.unwrap_or(self.limits.timeout());
        };
        let until_deadline = deadline.saturating_duration_since(Instant::now());
        until_deadline.min(self.timeout.unwrap_or(Duration::MAX))
    }

    /// The limits of a run that starts now.
    pub(super) fn limits_from_now(&self) -> Limits {
        let limits = self.limits.with_timeout(self.get_timeout());
        match self.idle_timeout {
            Some(idle_timeout) => limits.with_idle_timeout(idle_timeout),
            None => limits,
        }
    }

    pub(super) fn get_grace(&self) -> Duration {
        self.limits.grace()
    }

    /// Also stops the child once it has printed nothing on either stream for this long. With `None`,
    /// the default, there is no such limit.
    pub fn idle_timeout(self, silence: impl Into<Option<Duration>>) -> Self {
        Self { idle_timeout: silence.into(), ..self }
    }

    /// Sets the time from SIGTERM to SIGKILL. The default is 2 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self { limits: self.limits.with_grace(grace), ..self }
    }

    /// Sets how long the run waits for *leftovers*: processes that are still there after the child's
    /// exit, or after SIGKILL. The default is 500 ms.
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
    /// It counts anonymous, shared and swapped pages, and a page that several processes share only
    /// once. A memfd or a deleted file in `/dev/shm` counts while it is open, and other files in
    /// `tmpfs` while they are mapped. The kernel's own memory does not count. On macOS it counts the
    /// physical footprint instead, and on Windows committed private bytes.
    ///
    /// Memory is measured every 100 ms, and every 10 ms near the limit; less often if that would take
    /// over a fifth of a core. A run overshoots by what it allocates in that time. This needs no
    /// cgroup. For a hard limit, use a cgroup.
    pub fn max_memory(self, bytes: u64) -> Self {
        Self { max_memory: Some(bytes), ..self }
    }

    /// Sets how many bytes are kept of each stream. The default is 1 MiB. The rest is drained and
    /// counted, so the cap never blocks the child.
    pub fn max_output(self, bytes: usize) -> Self {
        Self { max_output: bytes, ..self }
    }

    /// Sets which part of a stream is kept when it passes the cap. The default is both ends.
    pub fn keep(self, keep: Keep) -> Self {
        Self { keep, ..self }
    }

    /// Sends stderr into stdout's pipe, which keeps the true order of the two.
    pub fn merge(mut self) -> Self {
        self.stdio.merges_stderr = true;
        self
    }

    /// Keeps text as a screen would end up showing it, in place of the raw bytes: no escapes, and only
    /// the last state of a line that was rewritten. The cap then applies to that text, so a
    /// progress bar cannot push out the errors. A last line counts the text that was overwritten.
    ///
    /// - It follows `\r`, backspace, erasing, and moves of the cursor within the last 64 lines. A jump
    ///   to a position on the screen begins a new line, and clearing the screen loses nothing. Each
    ///   character is one cell.
    /// - Lines that end in `\r` alone overwrite each other, so read such data without this.
    /// - Tabs and line ends stay. Other controls become their Unicode pictures, such as `␀` and `␟`,
    ///   or U+FFFD if they have none. So does an ESC before a character that makes no known escape.
    ///   BEL, SO and SI are shown only between two characters of text.
    /// - An escape that is never finished hides only the rest of its line, which is not counted.
    /// - A line can no longer be rewritten once a [`Chunks`](crate::Chunks) has read it, or once the
    ///   other stream has written after it. Lines are held back from such a reader only after the
    ///   child has moved the cursor up to redraw them. So with a live reader, a progress display of
    ///   several lines leaves an old copy of itself behind when it starts, and each time it moves down.
    #[doc = example!(start)]
    /// let build = Command::shell(r"printf '10%%\r100%%\n\033[31mFAIL\033[0m\n'");
    /// let report = build.clean().run().await?;
    /// assert_eq!(report.stdout().text(), "100%\nFAIL\n[overwritten: 1 bytes omitted]\n");
    #[doc = example!(end)]
    pub fn clean(self) -> Self {
        Self { form: Form::Clean, ..self }
    }

    /// Also writes the raw bytes of both streams in full to a file, in the order in which they were
    /// read. Only this user can read the file, and what it held is replaced once the child starts.
    ///
    /// A link, FIFO or device is refused. If the file reaches its [limit](Self::spill_limit) or the
    /// disk fills, the run goes on, and [`Report::spill`](crate::Report::spill) says so.
    pub fn spill(self, path: impl Into<PathBuf>) -> Self {
        Self { spill_path: Some(path.into()), ..self }
    }

    /// Sets the size at which the spill file stops growing. The default is 1 GiB.
    pub fn spill_limit(self, bytes: u64) -> Self {
        Self { spill_limit: bytes, ..self }
    }

    /// Internal: for `unwedge lock`, whose program must behave as if it had been started directly.
    /// The child inherits our stdin, stdout and stderr. If we have a terminal, the child also stays in
    /// our process group, so that it can read that terminal and gets its Ctrl-C.
    #[doc(hidden)]
    pub fn inherit_stdio(mut self) -> Self {
        self.program.inherits_stdio = true;
        self
    }

    /// Internal: for `unwedge shell`, which copies the output itself, for longer than the run lasts. The child
    /// gets this stdin, and these pipes as its stdout and stderr. The report then has no output.
    #[doc(hidden)]
    #[cfg(unix)]
    pub fn streams(mut self, stdin: crate::os::Handle, outputs: [crate::os::Handle; 2]) -> Self {
        use crate::os::tree::{ChildStreams, Stdin};

        let stdin = Stdin::Descriptor(stdin);
        self.stdio.supplied = Some(ChildStreams { stdin, outputs, is_terminal: false });
        self
    }

    /// Internal: for `unwedge shell`. Passes on our whole environment, with the part of the
    /// [`non_interactive`](Self::non_interactive) preset that makes no working command fail.
    #[doc(hidden)]
    pub fn agent_shell_env(mut self) -> Self {
        self.program.environment.preset = Some(Preset::AgentShell);
        self.inherit_env()
    }

    /// Internal: for `unwedge bridge`, which runs programs for another process. What the child would get
    /// from our environment, it gets from this one.
    #[doc(hidden)]
    pub fn host_env(mut self, vars: HostVars) -> Self {
        self.program.environment.host = Some(vars);
        self
    }

    /// Internal: for `unwedge mcp`, whose tools may leave *jobs* running until the server ends. The
    /// leftovers that [`Background::Keep`] keeps are then still ended when this process dies. The
    /// caller must add [`Report::jobs`](super::Report::jobs) to its `Jobs`.
    #[doc(hidden)]
    pub fn end_jobs_with_host(self) -> Self {
        Self { jobs_end_with_host: true, ..self }
    }

    /// Internal: for `mcp/src/tools/search_shims.rs`. Gives the child the inode of its stdin in this
    /// variable.
    ///
    /// `unwedge mcp` pipes a tool's arguments to its stdin, and `rg` with no path searches a piped
    /// stdin in place of the folder. By the inode, a wrapper around `rg` tells that pipe from one that
    /// is meant to be searched, as in `git log | rg fix`.
    #[doc(hidden)]
    pub fn stdin_inode_variable(mut self, variable: &'static str) -> Self {
        self.program.stdin_variable = Some(variable);
        self
    }

    /// Internal: for tests. Uses only what every Unix has, so that the code for other systems can be
    /// tested on Linux.
    #[doc(hidden)]
    #[cfg(unix)]
    pub fn portable(self) -> Self {
        Self { system: SystemKind::Portable, ..self }
    }
}

/// Takes a command that is already set up, for instance by a sandbox. Its program, arguments,
/// folder, user, `pre_exec` hooks and the variables that it sets all stay. Its standard streams are
/// replaced, and the rest of its environment is the allowlist, or with [`Command::exact_env`] empty.
///
/// Such a command is started with `fork`, which takes tens of milliseconds for each gigabyte of this
/// process.
impl<R: Runtime> From<process::Command> for Command<R> {
    fn from(command: process::Command) -> Self {
        Self::with_defaults(Program::prepared(command))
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
