//! `Shell`, whose folder, variables and functions last from one command to the next.
//!
//! The core's `ShellState` explains how. This module has the files through which bash gets the state and
//! gives it back, and the jobs that commands leave running.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use unwedge_core::run::internal::{Item, ShellState};
use unwedge_core::run::{Background, Limits};

use super::{Command, Outcome, Report};
use crate::os::tree::{Jobs, PrivateFolder, Program};
use crate::runtime::Runtime;
use crate::sync::lock;

/// The most bytes in a dump of a shell's state. It bounds what a command can make its host hold.
const MAX_STATE_BYTES: u64 = 16 << 20;

/// A bash whose folder, variables and functions last from one command to the next.
///
/// Each command is a run of its own, with its own timeout, cap, exit code and report. So no command can
/// leave the shell unusable: after a timeout, a cancel or a fatal signal, the shell is as it was before
/// that command.
#[doc = example!(start)]
/// let shell = Shell::new();
/// shell.command("cd /usr; greet() { echo \"hello from $PWD\"; }").run().await?;
///
/// let stuck = shell.command("sleep 60").timeout(Duration::from_millis(100));
/// assert_eq!(stuck.run().await?.outcome(), Outcome::TimedOut);
///
/// let report = shell.command("greet").run().await?;
/// assert_eq!(report.stdout().text(), "hello from /usr\n");
/// shell.close().await;
#[doc = example!(end)]
///
/// # What lasts
///
/// - The folder and the stack of `pushd`, variables with their attributes, functions, aliases, `shopt` and
///   `umask` last, up to 16 MiB in all. So `source .venv/bin/activate` works.
/// - Options of `set`, traps, `ulimit`, open descriptors and `$?` hold only for one command. So a `set -e`
///   cannot end later ones.
/// - `exit` ends only the command.
/// - A command changes nothing if it replaces bash with `exec`, exits inside a function, or exits early
///   after setting its own `EXIT` trap. Its report says so, as does [`Report::shell_was_updated`].
/// - If the shell's folder is gone, the next command fails without being run, and the shell goes back to
///   its first folder.
/// - Commands may run at once. Each starts from the state at that moment, and its changes count when it ends.
///
/// # Background jobs
///
/// What a command starts with `&` goes on, and is named in its report's [`kept`](Report::kept). Later
/// commands know it by its pid, and not as `%1` or `$!`. What it prints after its command's
/// [linger](Command::linger) is dropped, so send that to a file.
///
/// The jobs end when the shell is [closed](Self::close) or dropped, or when this process dies. A daemon that
/// has detached fully lives on, unless its command has [`Detached::Kill`](crate::Detached::Kill).
pub struct Shell<R> {
    shared: Arc<Shared>,
    configure: Box<dyn Fn(Command<R>) -> Command<R> + Send + Sync>,
}

/// What a shell shares with its commands, which may outlive it.
#[derive(Default)]
struct Shared {
    state: Mutex<ShellState>,
    jobs: Jobs,
}

impl<R: Runtime> Shell<R> {
    /// A shell whose commands have the defaults of any [`Command`]. It starts no process yet.
    pub fn new() -> Self {
        Self::with(|command| command)
    }

    /// A shell that passes each of its commands through `configure` first.
    ///
    /// The folder and the variables that are set here are those with which the shell starts. Its commands
    /// can change them.
    #[doc = example!(start)]
    /// let shell = Shell::with(|command| command.current_dir("/usr").non_interactive().clean());
    /// shell.command("cd bin").run().await?;
    /// assert_eq!(shell.command("pwd").run().await?.stdout().text(), "/usr/bin\n");
    #[doc = example!(end)]
    pub fn with(configure: impl Fn(Command<R>) -> Command<R> + Send + Sync + 'static) -> Self {
        Self { shared: Arc::default(), configure: Box::new(configure) }
    }

    /// A command that runs `script` in this shell, and can be set up and started like any other.
    ///
    /// A folder or a variable that you set on it holds only for this command, in place of the shell's.
    /// Arguments that you add become `$1`, `$2` and so on.
    pub fn command(&self, script: impl AsRef<OsStr>) -> Command<R> {
        let command = Command::new("bash").background(Background::Keep).end_jobs_with_host();
        let mut command = (self.configure)(command);
        command.shell = Some(Box::new(ShellCommand {
            shell: Arc::clone(&self.shared),
            script: script.as_ref().into(),
            overridden: Vec::new(),
        }));
        command
    }

    /// Ends the background jobs with SIGTERM, and with SIGKILL after the default grace of 2 s. Dropping the
    /// shell gives them no grace.
    ///
    /// A command that is still running goes on, and any jobs that it leaves are ended at once.
    pub async fn close(self) {
        self.shared.jobs.end(Limits::default().grace()).await;
    }
}

impl<R: Runtime> Default for Shell<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R> Drop for Shell<R> {
    fn drop(&mut self) {
        drop(self.shared.jobs.end(Duration::ZERO));
    }
}

/// Leaves out the state, which may hold secrets.
impl<R> fmt::Debug for Shell<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shell").finish_non_exhaustive()
    }
}

/// The part of a [`Command`] that makes it a shell's.
pub(super) struct ShellCommand {
    shell: Arc<Shared>,
    script: OsString,
    /// What the caller has set for this command alone, in place of the shell's own.
    overridden: Vec<Item>,
}

impl ShellCommand {
    pub(super) fn override_folder(&mut self) {
        self.overridden.push(Item::Folder);
    }

    pub(super) fn override_variable(&mut self, name: &OsStr) {
        self.overridden.push(Item::Variable(name.to_string_lossy().into()));
    }

    /// Writes the shell's present state to a private folder, and has `program` run the script in it.
    pub(super) fn prepare(self, program: &mut Program) -> io::Result<ShellRun> {
        let script = self.script.as_encoded_bytes();
        if script.contains(&0) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the script has a NUL byte"));
        }
        let start_script = lock(&self.shell.state).start_script(script, &self.overridden);

        let folder = PrivateFolder::new_in(&program.environment.temp_dir(), "unwedge-shell-")?;
        fs::write(folder.path().join(ShellState::START_FILE), start_script)?;

        // The argument after the script is `$0`.
        let arguments = ["-c", ShellState::MAIN, "bash"].map(OsStr::new);
        program.prepend_args(&[&arguments[..], &[folder.path().as_os_str()]].concat());
        Ok(ShellRun { shell: self.shell, folder })
    }
}

/// A shell's command that has started. Dropping this deletes its files.
pub(super) struct ShellRun {
    shell: Arc<Shared>,
    folder: PrivateFolder,
}

impl ShellRun {
    /// Gives the command's jobs and changes to its shell, and returns whether the changes have counted.
    /// It blocks on the disk.
    pub(super) fn finish(self, report: &Report) -> bool {
        if let Some(jobs) = report.jobs() {
            self.shell.jobs.add(jobs);
        }
        // A signal can catch bash anywhere, such as between the two halves of a change.
        if report.outcome() != Outcome::Exited {
            return false;
        }
        match (self.read(ShellState::BEFORE_FILE), self.read(ShellState::AFTER_FILE)) {
            (Ok(before), Ok(after)) => lock(&self.shell.state).apply(&before, &after).is_ok(),
            (Err(error), _) | (_, Err(error)) => {
                tracing::debug!(%error, "a command has left no dump of its shell's state");
                false
            }
        }
    }

    /// A dump that passes the limit is cut, and so lacks its end.
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut dump = Vec::new();
        File::open(self.folder.path().join(name))?.take(MAX_STATE_BYTES).read_to_end(&mut dump)?;
        Ok(dump)
    }
}
