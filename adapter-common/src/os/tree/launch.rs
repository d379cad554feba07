//! Starting the child: its path, its environment and its process group.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::Pid;

use super::mark::Mark;
use super::system::System;
use crate::os::sys;
use crate::process::SpawnError;
use crate::process::environment::{Environment, Inherit, Vars};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The child's ends of its standard streams.
pub(crate) struct Ends {
    pub(crate) stdin: Stdin,
    pub(crate) outputs: [OwnedFd; 2],
    /// Whether the outputs are a terminal, which is to be its controlling one.
    pub(crate) is_terminal: bool,
}

pub(crate) enum Stdin {
    Ours(OwnedFd),
    Given(Stdio),
}

pub(crate) struct Program {
    name: PathBuf,
    pub(crate) command: Command,
    pub(crate) environment: Environment,
    /// Whether it gets our own streams and terminal.
    pub(crate) attached: bool,
    /// The variable in which it gets the inode of its stdin.
    pub(crate) stdin_variable: Option<&'static str>,
    /// `command` may hold what cannot be read back, so it must not be rebuilt.
    prepared: bool,
}

impl Program {
    pub(crate) fn named(name: &OsStr) -> Self {
        Self { prepared: false, ..Self::prepared(Command::new(name)) }
    }

    pub(crate) fn prepared(command: Command) -> Self {
        let (name, environment) = (command.get_program().into(), Environment::default());
        Self { name, command, environment, attached: false, stdin_variable: None, prepared: true }
    }

    pub(crate) fn add_arg(&mut self, arg: &OsStr) {
        // std keeps a placeholder for an argument with a NUL, and refuses it only in `spawn`.
        self.prepared |= arg.as_encoded_bytes().contains(&0);
        self.command.arg(arg);
    }

    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    /// Starts the program with the run's mark, as the leader of a new group unless it shares our
    /// terminal, and closes our copies of its streams. It also gives a pidfd, if it has got one.
    pub(crate) fn launch(
        mut self,
        streams: Ends,
        mark: Mark,
        system: &'static dyn System,
    ) -> Result<(Pid, Option<OwnedFd>), SpawnError> {
        if let (Some(variable), Stdin::Ours(stdin)) = (self.stdin_variable, &streams.stdin) {
            let stat =
                rustix::fs::fstat(stdin).map_err(|cause| self.explain(cause.into(), None))?;
            self.command.env(variable, stat.st_ino.to_string());
        }
        let limit = system.limit_for(mark);
        let mut vars = self.environment.vars(&self.command, streams.is_terminal);
        self.environment.add_mark(&mut vars, mark, limit.is_some());
        let search =
            vars.get(OsStr::new("PATH")).cloned().unwrap_or_else(|| std::env::var_os("PATH"));
        let file = self.find(search.as_deref().unwrap_or(DEFAULT_PATH.as_ref()));
        let has_terminal = sys::open_terminal().is_ok();
        match &file {
            _ if self.prepared => {}
            None => return Err(self.explain(Errno::NOENT.into(), None)),
            Some(file) => {
                #[cfg(target_os = "linux")]
                if let Some(spawn) = self.without_fork(file, &vars, &streams, has_terminal) {
                    let spawn = sys::Spawn { limit, wants_pidfd: system.has_pidfds(), ..spawn };
                    return spawn.start().map_err(|cause| self.explain(cause, Some(file)));
                }
                self.command = self.resolved(file);
            }
        }
        self.set_up(vars, streams, has_terminal);
        if let Some(limit) = limit {
            sys::set_limit_in_child(&mut self.command, limit);
        }
        self.spawn_with_std(system).map_err(|cause| self.explain(cause, file.as_deref()))
    }

    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn spawn_with_std(&mut self, system: &dyn System) -> io::Result<(Pid, Option<OwnedFd>)> {
        // The kernel would reap a quick child before we could open its pidfd.
        #[cfg(target_os = "linux")]
        if system.has_pidfds() && sys::is_ignored(rustix::process::Signal::CHILD) {
            let pidfd = sys::PidfdFromChild::ask(&mut self.command)?;
            let child = self.command.spawn()?;
            return Ok((Pid::from_child(&child), pidfd.receive()));
        }
        Ok((Pid::from_child(&self.command.spawn()?), None))
    }

    /// How to start it with no `fork`, unless it needs what only std can read, or our own streams.
    #[cfg(target_os = "linux")]
    fn without_fork<'a>(
        &'a self,
        file: &'a Path,
        vars: &Vars,
        Ends { stdin, outputs: [stdout, stderr], is_terminal }: &'a Ends,
        has_terminal: bool,
    ) -> Option<sys::Spawn<'a>> {
        use std::os::fd::AsFd;

        let Stdin::Ours(stdin) = stdin else { return None };
        if self.attached {
            return None;
        }
        let inherited = (self.environment.inherit == Inherit::All).then(std::env::vars_os);
        let inherited =
            inherited.into_iter().flatten().filter(|(name, _)| !vars.contains_key(name));
        let set = vars.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        Some(sys::Spawn {
            file,
            args: [self.name().as_ref()].into_iter().chain(self.command.get_args()).collect(),
            vars: inherited.chain(set).collect(),
            folder: self.command.get_current_dir(),
            streams: [stdin, stdout, stderr].map(AsFd::as_fd),
            leads: match (is_terminal, has_terminal) {
                (true, _) => sys::Leads::Terminal,
                (false, true) => sys::Leads::Session,
                (false, false) => sys::Leads::Group,
            },
            limit: None,
            wants_pidfd: false,
        })
    }

    /// Readies `command` for std to start it.
    fn set_up(&mut self, vars: Vars, streams: Ends, has_terminal: bool) {
        let command = &mut self.command;
        if self.environment.inherit != Inherit::All {
            command.env_clear();
        }
        for (name, value) in vars {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // A session sheds our terminal. And a new group would make the `setsid` in a hook of the
        // caller's fail.
        match (self.attached, self.prepared || has_terminal) {
            _ if streams.is_terminal => sys::take_terminal(command),
            // Only our own group may use the terminal as we do.
            (true, true) => {}
            (false, true) => sys::isolate(command),
            (_, false) => _ = command.process_group(0),
        }
        if self.attached {
            // It stands in for us, so the signals that we were started to ignore stay ignored.
            return;
        }
        sys::reset_signals(command);
        let Ends { stdin, outputs: [stdout, stderr], .. } = streams;
        command.stdout(stdout).stderr(stderr).stdin(match stdin {
            Stdin::Ours(stdin) => stdin.into(),
            Stdin::Given(stdin) => stdin,
        });
    }

    /// The command for the file that was found, so that every way to start it runs the same one.
    fn resolved(&self, file: &Path) -> Command {
        let mut command = Command::new(file);
        command.arg0(self.name()).args(self.command.get_args());
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        command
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
