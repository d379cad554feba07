//! [`Program`]: what a run is to start. Each system's `lookup` finds its file, and its `launch` starts it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::native::lookup;
use crate::os::Handle;
use crate::os::stdio::pipe;
use crate::process::SpawnError;
use crate::process::environment::{Environment, Inherit, Vars};

/// The child's ends of its standard streams.
pub(crate) struct ChildStreams {
    pub(crate) stdin: Stdin,
    /// Its stdout and its stderr.
    pub(crate) outputs: [Handle; 2],
    /// Whether the outputs are a terminal, which is to be the child's controlling terminal.
    pub(crate) is_terminal: bool,
}

/// The child's stdin.
pub(crate) enum Stdin {
    /// A descriptor that the run has opened.
    Descriptor(Handle),
    /// What the caller has supplied. Only std can get at its descriptor.
    Supplied(Stdio),
}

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
    /// The name of a variable in which the child gets the identity of its stdin.
    ///
    /// The MCP server uses this so that `rg` in a tool can recognise the pipe with the tool's arguments,
    /// and not search that pipe: see `mcp/src/tools/search_shims.rs`.
    pub(crate) stdin_variable: Option<&'static str>,
    /// Whether `command` may hold settings that std does not let us read back, such as hooks or a
    /// user. Only std can start such a command, and only as it is.
    pub(crate) is_opaque: bool,
}

impl Program {
    /// A program by its name or path.
    pub(crate) fn named(name: &OsStr) -> Self {
        Self { is_opaque: false, ..Self::prepared(Command::new(name)) }
    }

    pub(crate) fn bash(script: &OsStr) -> Self {
        lookup::bash(script)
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

    /// The `PATH` of a child with these variables, or another of its variables by which programs are found.
    pub(crate) fn search_variable(vars: &Vars, name: &str) -> Option<OsString> {
        match vars.get(&name.into()) {
            Some(value_for_child) => value_for_child.clone(),
            None => std::env::var_os(name),
        }
    }

    /// Sets [`Self::stdin_variable`], if there is one. A stdin that the caller has supplied has no
    /// descriptor that we can examine, so the variable then stays unset.
    pub(crate) fn set_stdin_variable(&mut self, stdin: &Stdin) -> io::Result<()> {
        if let Some(variable) = self.stdin_variable
            && let Stdin::Descriptor(stdin) = stdin
        {
            self.command.env(variable, pipe::identity(stdin)?);
        }
        Ok(())
    }

    /// All the variables of a child that gets `vars`.
    #[cfg(any(target_os = "linux", windows))]
    pub(crate) fn all_vars(&self, vars: &Vars) -> Vec<(OsString, OsString)> {
        let mut all = Vec::new();
        if self.environment.inherit == Inherit::All {
            for (name, value) in std::env::vars_os() {
                let name = crate::process::environment::VarName(name);
                if !vars.contains_key(&name) {
                    all.push((name.0, value));
                }
            }
        }
        for (name, value) in vars {
            if let Some(value) = value {
                all.push((name.0.clone(), value.clone()));
            }
        }
        all
    }

    /// Makes the command name the very file that was found, so that std looks for no other.
    pub(crate) fn replace_file(&mut self, file: &Path) {
        let mut command = Command::new(file);
        command.args(self.command.get_args());
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        self.command = command;
    }

    pub(crate) fn set_vars(&mut self, vars: Vars) {
        if self.environment.inherit != Inherit::All {
            self.command.env_clear();
        }
        for (name, value) in vars {
            match value {
                Some(value) => self.command.env(name.0, value),
                None => self.command.env_remove(name.0),
            };
        }
    }

    pub(crate) fn set_streams(&mut self, streams: ChildStreams) {
        let stdin = match streams.stdin {
            Stdin::Descriptor(descriptor) => Stdio::from(descriptor),
            Stdin::Supplied(stdio) => stdio,
        };
        let [stdout, stderr] = streams.outputs;
        self.command.stdin(stdin).stdout(stdout).stderr(stderr);
    }

    /// Turns a failure to start into an error that names the real cause. `file` is the result of
    /// [`lookup::find_file`].
    ///
    /// The system gives the same few errors for the working folder, the program and its interpreter,
    /// so this looks at each.
    pub(crate) fn explain_failure(&self, cause: io::Error, file: Option<&Path>) -> SpawnError {
        if let Some(folder) = self.command.get_current_dir()
            && let Err(cause) = lookup::check_can_enter(folder)
        {
            return SpawnError::Folder { path: folder.into(), cause };
        }

        let program = self.name.clone();
        let file = file.map(|file| self.path_for_host(file));
        lookup::blame_file(program, file.as_deref(), cause)
    }

    /// The path by which the host reaches a file that is relative to the child's working folder.
    pub(crate) fn path_for_host(&self, file: &Path) -> PathBuf {
        match self.command.get_current_dir() {
            Some(folder) => folder.join(file),
            None => file.into(),
        }
    }
}
