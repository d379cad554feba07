//! Starting the child: its path, its environment and its process group.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::SpawnError;
use crate::sys;

const ALLOWED: [&str; 4] = ["PATH", "HOME", "LANG", "TERM"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(super) struct Program {
    pub(super) command: Command,
    pub(super) inherit_env: bool,
    /// Whether it gets our own streams and terminal.
    pub(super) attached: bool,
    /// `command` may hold what cannot be read back, so it must not be rebuilt.
    prepared: bool,
}

impl Program {
    pub(super) fn named(name: &OsStr) -> Self {
        Self { command: Command::new(name), inherit_env: false, attached: false, prepared: false }
    }

    pub(super) fn prepared(command: Command) -> Self {
        Self { command, inherit_env: false, attached: false, prepared: true }
    }

    pub(super) fn add_arg(&mut self, arg: &OsStr) {
        // std keeps a placeholder for an argument with a NUL, and refuses it only in `spawn`.
        self.prepared |= arg.as_encoded_bytes().contains(&0);
        self.command.arg(arg);
    }

    pub(super) fn name(&self) -> &Path {
        self.command.get_program().as_ref()
    }

    /// Starts the program as the leader of a new group, unless it shares our terminal, and closes our
    /// copies of its streams.
    pub(super) fn launch(mut self, streams: [Stdio; 3]) -> Result<Child, SpawnError> {
        let vars = self.vars();
        let search =
            vars.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| std::env::var_os("PATH"));
        let file = self.find(search.as_deref().unwrap_or(DEFAULT_PATH.as_ref()));
        let mut resolved;
        let command = match &file {
            _ if self.prepared => &mut self.command,
            Some(file) => {
                resolved = self.resolved(file);
                &mut resolved
            }
            None => return Err(self.explain(Errno::NOENT.into(), None)),
        };
        if !self.inherit_env {
            command.env_clear();
        }
        for (name, value) in vars {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // A hook makes std fork, so we pay for one only to shed a terminal, or where a new group
        // would make the `setsid` in a hook of the caller's fail.
        match (self.attached, self.prepared || sys::open_terminal().is_ok()) {
            // Only our own group may use the terminal as we do.
            (true, true) => {}
            (false, true) => sys::isolate(command),
            (_, false) => _ = command.process_group(0),
        }
        if self.attached {
            sys::die_with_parent(command);
        }
        let [stdin, stdout, stderr] =
            streams.map(|it| if self.attached { Stdio::inherit() } else { it });
        let started = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn();
        started.map_err(|cause| self.explain(cause, file.as_deref()))
    }

    /// Given a bare name and a changed environment, std forks, which is slow in a large host.
    fn resolved(&self, file: &Path) -> Command {
        let mut command = Command::new(file);
        command.arg0(self.name()).args(self.command.get_args());
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        command
    }

    /// The variables to set, or with `None` to withhold.
    fn vars(&self) -> BTreeMap<OsString, Option<OsString>> {
        let allowed = ALLOWED.iter().filter(|_| !self.inherit_env);
        let allowed = allowed.map(|name| (name.into(), std::env::var_os(name)));
        let chosen = self.command.get_envs().map(|(name, to)| (name.into(), to.map(Into::into)));
        allowed.chain(chosen).collect()
    }

    /// The file that the program's name stands for, as seen from the child's folder. Failing an
    /// executable one, any file of that name, so that the error is about its permissions.
    fn find(&self, search: &OsStr) -> Option<PathBuf> {
        if self.name().as_os_str().as_encoded_bytes().contains(&b'/') {
            return Some(self.name().into());
        }
        // The dot keeps a slash in the path where an entry is empty.
        let files = std::env::split_paths(search)
            .map(|folder| Path::new(".").join(folder).join(self.name()))
            .filter(|file| self.seen_from_here(file).is_file());
        let mut unusable = None;
        for file in files {
            if access(self.seen_from_here(&file), Access::EXEC_OK).is_ok() {
                return Some(file);
            }
            unusable.get_or_insert(file);
        }
        unusable
    }

    fn seen_from_here(&self, file: &Path) -> PathBuf {
        self.command.get_current_dir().map_or_else(|| file.into(), |folder| folder.join(file))
    }

    /// The system gives the same few errors for the folder, the program and its interpreter.
    fn explain(&self, cause: io::Error, file: Option<&Path>) -> SpawnError {
        if let Some(folder) = self.command.get_current_dir() {
            let inside =
                if folder.as_os_str().is_empty() { folder.into() } else { folder.join(".") };
            if let Err(cause) = access(inside, Access::EXEC_OK) {
                return SpawnError::Folder { path: folder.into(), cause: cause.into() };
            }
        }
        let program = self.name().to_owned();
        let file = file.map(|file| self.seen_from_here(file)).filter(|file| file.exists());
        let because = |why| io::Error::new(cause.kind(), why);
        let cause = match (Errno::from_io_error(&cause), file) {
            (Some(Errno::NOENT | Errno::NOTDIR), None) => return SpawnError::NotFound { program },
            (Some(Errno::NOENT), Some(_)) => because(
                "its interpreter is missing; check its #! line, also for a Windows line end",
            ),
            (Some(Errno::ACCESS), Some(file)) if file.is_dir() => because("it is a directory"),
            (Some(Errno::NOEXEC), _) => {
                because("it is no program for this system, and has no #! line")
            }
            (Some(Errno::ACCESS | Errno::TXTBSY | Errno::LOOP | Errno::TOOBIG), _) => cause,
            _ => return SpawnError::Other { program, cause },
        };
        SpawnError::NotExecutable { program, cause }
    }
}
