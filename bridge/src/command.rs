//! The options of a run, and the `Command` or `Shell` that they make.

use serde::Deserialize;
use unwedge_cli_common::limits::RunLimits;
use unwedge_tokio::{Background, Command, Detached, Keep, Shell, TerminalSize};

use crate::error::{Error, Result};
use crate::host::Host;
use crate::request::{Bytes, Timeout};

/// The options that a shell starts with, and that its commands can change.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Surroundings {
    cwd: Option<Bytes>,
    /// A value of `None` withholds the variable.
    env: Vec<(Bytes, Option<Bytes>)>,
}

/// Each is the method of `Command` with the same name.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    #[serde(flatten)]
    surroundings: Surroundings,
    inherit_env: bool,
    non_interactive: bool,
    stdin: Option<Bytes>,
    open_stdin: bool,
    pty: bool,

    timeout: Timeout,
    idle_timeout: Timeout,
    grace: Timeout,
    linger: Timeout,
    max_memory: Option<u64>,
    background: Option<Background>,
    detached: Option<Detached>,

    max_output: Option<u64>,
    keep: Option<Keep>,
    merge: bool,
    clean: bool,
    spill: Option<Bytes>,
    spill_limit: Option<u64>,
}

/// The command for a program and its arguments, as if the host started it. It is left to
/// [`RunOptions::apply`] to set a folder that the options name.
pub fn of_words(words: Vec<Bytes>, options: &RunOptions, host: &Host) -> Result<Command> {
    let mut words = words.into_iter().map(Bytes::into_os_string);
    let Some(program) = words.next() else {
        return Err(Error::Invalid("the command is empty: it needs a program".into()));
    };
    let mut command = as_host(Command::new(program).args(words), host);
    if options.surroundings.cwd.is_none() {
        command = command.current_dir(host.resolve(None)?);
    }
    Ok(command)
}

/// A shell that starts with the folder and the environment that the host has now.
pub fn shell(surroundings: Surroundings, host: Host) -> Result<Shell> {
    surroundings.check_names()?;
    let folder = host.resolve(surroundings.cwd.clone())?;
    Ok(Shell::with(move |command| {
        surroundings.set_vars(as_host(command, &host).current_dir(&folder))
    }))
}

fn as_host(command: Command, host: &Host) -> Command {
    command.host_env(host.vars.clone()).pass_settings(&host.settings)
}

impl Surroundings {
    fn check_names(&self) -> Result<()> {
        for (Bytes(name), _) in &self.env {
            if name.is_empty() || name.contains(&b'=') {
                let name = String::from_utf8_lossy(name);
                return Err(Error::Invalid(format!("{name:?} cannot be a variable's name")));
            }
        }
        Ok(())
    }

    fn set_vars(&self, mut command: Command) -> Command {
        for (name, value) in self.env.iter().cloned() {
            command = match value {
                Some(value) => command.env(name.into_os_string(), value.into_os_string()),
                None => command.env_remove(name.into_os_string()),
            };
        }
        command
    }
}

impl RunOptions {
    pub fn apply(self, command: Command, host: &Host) -> Result<Command> {
        let command = self.apply_limits(command);
        let command = self.apply_output(command, host)?;
        self.apply_input(command, host)
    }

    fn apply_input(self, mut command: Command, host: &Host) -> Result<Command> {
        self.surroundings.check_names()?;
        command = self.surroundings.set_vars(command);
        if self.surroundings.cwd.is_some() {
            command = command.current_dir(host.resolve(self.surroundings.cwd)?);
        }
        if self.inherit_env {
            command = command.inherit_env();
        }
        if self.non_interactive {
            command = command.non_interactive();
        }
        if let Some(Bytes(bytes)) = self.stdin {
            command = command.stdin(bytes);
        }
        if self.open_stdin {
            command = command.open_stdin();
        }
        if self.pty {
            command = command.pty(TerminalSize::default());
        }
        Ok(command)
    }

    fn apply_limits(&self, mut command: Command) -> Command {
        let limits = RunLimits {
            timeout: self.timeout.get(),
            grace: self.grace.get(),
            linger: self.linger.get(),
            max_output: self.max_output,
        };
        command = limits.apply(command);
        if let Some(bytes) = self.max_memory {
            command = command.max_memory(bytes);
        }
        if let Some(background) = self.background {
            command = command.background(background);
        }
        if let Some(detached) = self.detached {
            command = command.detached(detached);
        }
        command.idle_timeout(self.idle_timeout.get())
    }

    fn apply_output(&self, mut command: Command, host: &Host) -> Result<Command> {
        if let Some(keep) = self.keep {
            command = command.keep(keep);
        }
        if self.merge {
            command = command.merge();
        }
        if self.clean {
            command = command.clean();
        }
        if self.spill.is_some() {
            command = command.spill(host.resolve(self.spill.clone())?);
        }
        if let Some(bytes) = self.spill_limit {
            command = command.spill_limit(bytes);
        }
        Ok(command)
    }
}
