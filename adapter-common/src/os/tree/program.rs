//! [`Program`]: what a run is to start. This module finds the program's file, and explains why it
//! cannot be started. The `launch` module starts it.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::process::SpawnError;
use crate::process::environment::{Environment, Vars};

/// Where programs are looked for if there is no `PATH`: the usual folders of the system's programs.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A program with its arguments, variables and working folder.
pub(crate) struct Program {
    /// The program as the caller has named it: a path, or a name to look for in `PATH`.
    name: PathBuf,
    /// Holds the arguments, the working folder, and the variables that the caller has set.
    pub(crate) command: Command,
    /// Which other variables the child gets.
    pub(crate) environment: Environment,
    /// Whether the child stands in for the host, as the program of `unwedge lock` does: it gets the
    /// host's own standard streams and terminal. This has nothing to do with `Reach::Attached`.
    pub(crate) inherits_stdio: bool,
    /// The name of a variable in which the child gets the inode of its stdin.
    ///
    /// The MCP server uses this so that `rg` in a tool can recognise the pipe with the tool's arguments,
    /// and not search that pipe: see `mcp/src/tools/search_shims.rs`.
    pub(crate) stdin_variable: Option<&'static str>,
    /// Whether `command` may hold settings that std does not let us read back, such as hooks or a
    /// user. Only std can start such a command, and only as it is.
    pub(super) is_opaque: bool,
}

impl Program {
    /// A program by its name or path.
    pub(crate) fn named(name: &OsStr) -> Self {
        Self { is_opaque: false, ..Self::prepared(Command::new(name)) }
    }

    /// A command that the caller has set up.
    pub(crate) fn prepared(command: Command) -> Self {
        Self {
            name: command.get_program().into(),
            command,
            environment: Environment::default(),
            inherits_stdio: false,
            stdin_variable: None,
            is_opaque: true,
        }
    }

    pub(crate) fn add_arg(&mut self, arg: &OsStr) {
        // For an argument with a NUL, std stores a placeholder and fails only in `spawn`. A command
        // that was rebuilt from its arguments would run with the placeholder instead.
        if arg.as_encoded_bytes().contains(&0) {
            self.is_opaque = true;
        }
        self.command.arg(arg);
    }

    /// Puts arguments before those that the program has. All else that std lets us read back stays.
    pub(crate) fn prepend_args(&mut self, args: &[&OsStr]) {
        let mut command = Command::new(self.command.get_program());
        command.args(args).args(self.command.get_args());
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        self.command = command;
    }

    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    /// Finds the program's file, in the `PATH` of a child with these variables. A relative result is
    /// relative to the child's working folder.
    ///
    /// If no file of that name is executable, it returns one that is not, so that the error will be
    /// about that file's permissions.
    pub(super) fn find_file(&self, vars: &Vars) -> Option<PathBuf> {
        if self.name.as_os_str().as_encoded_bytes().contains(&b'/') {
            return Some(self.name.clone());
        }

        let path_variable = match vars.get(OsStr::new("PATH")) {
            Some(value_for_child) => value_for_child.clone(),
            None => std::env::var_os("PATH"),
        };
        let search_path = path_variable.as_deref().unwrap_or(OsStr::new(DEFAULT_PATH));

        let mut first_unusable = None;
        for folder in std::env::split_paths(search_path) {
            // An empty entry means the working folder. Starting from `.` gives even that path a slash,
            // so that nothing looks for it in `PATH` again.
            let file = Path::new(".").join(folder).join(&self.name);
            let file_for_host = self.path_for_host(&file);
            if !file_for_host.is_file() {
                continue;
            }
            if access(&file_for_host, Access::EXEC_OK).is_ok() {
                return Some(file);
            }
            if first_unusable.is_none() {
                first_unusable = Some(file);
            }
        }
        first_unusable
    }

    /// Turns a failure to start into an error that names the real cause. `file` is the result of
    /// [`Self::find_file`].
    ///
    /// The system gives the same few errors for the working folder, the program and its interpreter,
    /// so this looks at each.
    pub(super) fn explain_failure(&self, cause: io::Error, file: Option<&Path>) -> SpawnError {
        if let Some(folder) = self.command.get_current_dir()
            && let Err(cause) = check_can_enter(folder)
        {
            return SpawnError::Folder { path: folder.into(), cause };
        }

        let program = self.name.clone();
        let file = file.map(|file| self.path_for_host(file));
        let file_exists = file.as_deref().is_some_and(Path::exists);
        let is_folder = file.as_deref().is_some_and(Path::is_dir);

        let explanation = match Errno::from_io_error(&cause) {
            Some(Errno::NOENT | Errno::NOTDIR) if !file_exists => {
                return SpawnError::NotFound { program };
            }
            Some(Errno::NOENT) => {
                "its interpreter is missing; check its #! line, also for a Windows line end"
            }
            Some(Errno::ACCESS) if is_folder => "it is a directory",
            Some(Errno::NOEXEC) => "it is no program for this system, and has no #! line",
            Some(Errno::ACCESS | Errno::TXTBSY | Errno::LOOP | Errno::TOOBIG) => {
                return SpawnError::NotExecutable { program, cause };
            }
            _ => return SpawnError::Other { program, cause },
        };
        SpawnError::NotExecutable { program, cause: io::Error::new(cause.kind(), explanation) }
    }

    /// The path by which the host reaches a file that is relative to the child's working folder.
    fn path_for_host(&self, file: &Path) -> PathBuf {
        match self.command.get_current_dir() {
            Some(folder) => folder.join(file),
            None => file.into(),
        }
    }
}

/// Fails with the error that `chdir` would give for this folder.
fn check_can_enter(folder: &Path) -> io::Result<()> {
    // Adding `/.` makes the check fail for a file. An empty path must stay empty, and so fail too.
    let inside = if folder.as_os_str().is_empty() { folder.into() } else { folder.join(".") };
    Ok(access(inside, Access::EXEC_OK)?)
}
