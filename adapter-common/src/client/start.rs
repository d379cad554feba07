//! Starting a broker, and learning from its log why it did not come up.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use super::error::ConnectError;
use crate::os::sys;
use crate::place::private_file;
use crate::process::SHARED_BROKER;

pub(super) fn start_broker(
    (program, args): &(OsString, Vec<OsString>),
    folder: &Path,
    log: &Log,
) -> io::Result<()> {
    // It leaves our folder, so that it keeps no file system busy.
    let relative = program.as_encoded_bytes().contains(&b'/');
    let mut command =
        Command::new(if relative { std::path::absolute(program)?.into() } else { program.clone() });
    command.args(args).current_dir("/").env("UNWEDGE_DIR", folder).env_remove("UNWEDGE_SOCKET");
    // That timeout is for our asks. As the broker's, it would cut short those of every pi session.
    command.env_remove("UNWEDGE_ASK_TIMEOUT");
    command.env(SHARED_BROKER, "1");
    let log = private_file().append(true).open(&log.path).map_or(Stdio::null(), Stdio::from);
    sys::daemonize(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log));
    // Only the go-between is waited for, and a host that ignores SIGCHLD has no need to.
    command.spawn().map(|mut go_between| _ = go_between.wait())
}

/// A broker's stderr, from the moment that we started it.
#[derive(Debug)]
pub(super) struct Log {
    path: PathBuf,
    old_bytes: usize,
}

impl Log {
    pub(super) fn in_folder(folder: &Path) -> Self {
        let path = folder.join(crate::place::LOG_FILE);
        Self { old_bytes: fs::metadata(&path).map_or(0, |meta| meta.len() as usize), path }
    }

    /// The last whole line that has been added.
    pub(super) fn news(&self) -> Option<String> {
        let text = fs::read(&self.path).ok()?;
        let added = String::from_utf8_lossy(text.get(self.old_bytes..)?.strip_suffix(b"\n")?);
        added.lines().next_back().map(Into::into)
    }

    /// The failure, if the command has said that it gives up.
    pub(super) fn fatal(&self) -> Option<ConnectError> {
        Some(self.failure(self.news()?.strip_prefix("unwedge: ")?))
    }

    pub(super) fn failure(&self, words: &str) -> ConnectError {
        ConnectError::NotStarted { reason: format!("{words} (from {})", self.path.display()) }
    }
}
