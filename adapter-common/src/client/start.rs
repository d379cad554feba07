//! Starting a broker, and learning from its log why it did not come up.
//!
//! The broker is detached, so its client gets no exit code. Its log is the only way to hear from it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use unwedge_core::Instant;

use super::error::ConnectError;
use crate::os::ipc;
use crate::place::{LOG_FILE, Place};
use crate::process::SHARED_BROKER;

/// How the `unwedge` command starts the line in which it reports the error that it exits with.
const FATAL_PREFIX: &str = "unwedge: ";

/// How long to wait for a broker that we have started before starting another. Ours may have
/// exited because it found the folder taken, by a broker that was itself about to exit. This is far
/// longer than a start takes, and still allows several within a client's 10 s to connect.
const RESTART_INTERVAL: Duration = Duration::from_secs(2);

/// Starts brokers in one folder, for a client that finds none there.
#[derive(Debug)]
pub(super) struct BrokerStarter {
    command: BrokerCommand,
    folder: PathBuf,
    /// The log since the first start. `None` if there has been no start since the last reset.
    log: Option<BrokerLog>,
    /// No broker is started before this.
    next_start: Instant,
}

impl BrokerStarter {
    pub(super) fn new(command: BrokerCommand, folder: &Path) -> Self {
        Self { command, folder: folder.into(), log: None, next_start: Instant::ZERO }
    }

    /// Starts a broker at `place`, unless the last start was within [`RESTART_INTERVAL`]. It fails
    /// if a broker that it started earlier has logged a fatal error.
    pub(super) fn ensure_started(
        &mut self,
        now: Instant,
        place: &Place,
    ) -> Result<(), ConnectError> {
        if let Some(log) = &self.log {
            log.check()?;
        }
        if now < self.next_start {
            return Ok(());
        }

        place.prepare()?;
        let log = match &self.log {
            Some(log) => log,
            None => self.log.insert(BrokerLog::in_folder(&self.folder)),
        };
        self.next_start = now + RESTART_INTERVAL;
        self.command.start(&self.folder, log)
    }

    /// The log of the broker that the client is waiting for, if it has started one.
    pub(super) fn log(&self) -> Option<&BrokerLog> {
        self.log.as_ref()
    }

    /// Forgets the brokers that it has started.
    pub(super) fn reset(&mut self) {
        self.log = None;
        self.next_start = Instant::ZERO;
    }
}

/// The command that starts a broker.
#[derive(Debug)]
pub(super) struct BrokerCommand {
    pub(super) program: OsString,
    pub(super) args: Vec<OsString>,
}

impl BrokerCommand {
    /// Starts a detached broker for `folder`, and does not wait for it to listen.
    fn start(&self, folder: &Path, log: &BrokerLog) -> Result<(), ConnectError> {
        self.spawn(folder, log).map_err(|error| {
            let reason = format!("{}: {error}", self.program.display());
            ConnectError::not_started(reason, Some(error))
        })
    }

    fn spawn(&self, folder: &Path, log: &BrokerLog) -> io::Result<()> {
        let mut command = Command::new(self.resolve_program()?);
        command.args(&self.args);

        command.env("UNWEDGE_DIR", folder).env_remove("UNWEDGE_SOCKET");
        // This variable was set for this client's asks. A broker would take it as the timeout for
        // all asks that name none, and so would cut short the asks of every pi session.
        command.env_remove("UNWEDGE_ASK_TIMEOUT");
        // If this process is part of a run, that run must not end the broker as a leftover.
        command.env(SHARED_BROKER, "1");

        ipc::spawn_detached(command, log.as_stderr()?)
    }

    /// The broker starts in another working folder, so a relative path is made absolute first. A
    /// bare name stays as it is, to be looked up in `PATH`.
    fn resolve_program(&self) -> io::Result<PathBuf> {
        let is_path = self.program.to_string_lossy().contains(std::path::is_separator);
        if is_path { std::path::absolute(&self.program) } else { Ok(self.program.clone().into()) }
    }
}

/// The stderr of the brokers that this client starts, which it reads back to learn why they failed.
#[derive(Debug)]
pub(super) struct BrokerLog {
    path: PathBuf,
    /// `None` if the log cannot be opened. The brokers then start without a stderr.
    opened: Option<OpenLog>,
}

/// The log is read through the same open file that the brokers write to, and not by its path. Any
/// other broker, such as one that is exiting, renames a full log to `broker.log.1`.
#[derive(Debug)]
struct OpenLog {
    file: File,
    /// The file's length when it was opened. The bytes before that are from earlier brokers.
    start: u64,
}

impl OpenLog {
    fn open(path: &Path) -> io::Result<Self> {
        let file = ipc::private_file().read(true).append(true).open(path)?;
        let start = file.metadata()?.len();
        Ok(Self { file, start })
    }
}

impl BrokerLog {
    fn in_folder(folder: &Path) -> Self {
        let path = folder.join(LOG_FILE);
        match OpenLog::open(&path) {
            Ok(opened) => Self { path, opened: Some(opened) },
            Err(error) => {
                tracing::debug!("cannot open {}: {error}", path.display());
                Self { path, opened: None }
            }
        }
    }

    /// The stderr for one new broker.
    fn as_stderr(&self) -> io::Result<Option<File>> {
        self.opened.as_ref().map(|log| log.file.try_clone()).transpose()
    }

    /// The last line that has been added since the log was opened, unless it is still being
    /// written.
    pub(super) fn last_line(&self) -> Option<String> {
        let log = self.opened.as_ref()?;
        let added = match ipc::read_from_offset(&log.file, log.start) {
            Ok(added) => added,
            Err(error) => {
                tracing::debug!("cannot read {}: {error}", self.path.display());
                return None;
            }
        };
        let whole_lines = added.strip_suffix(b"\n")?;
        String::from_utf8_lossy(whole_lines).lines().next_back().map(String::from)
    }

    /// Fails if the broker has logged an error that it exits with.
    fn check(&self) -> Result<(), ConnectError> {
        if let Some(line) = self.last_line()
            && let Some(reason) = line.strip_prefix(FATAL_PREFIX)
        {
            return Err(self.not_started(reason));
        }
        Ok(())
    }

    /// The error for a broker that did not come up, which points the user to this log.
    pub(super) fn not_started(&self, reason: &str) -> ConnectError {
        ConnectError::not_started(format!("{reason} (from {})", self.path.display()), None)
    }
}
