//! The flags that name a program and set its run policy, for `run` and `serve`. `guard` and `lock`
//! use a few of the pieces.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap_lex::OsStrExt;
use unwedge_cli_common::limits::{RunLimits, parse_memory, parse_timeout};
use unwedge_tokio::{Background, Command, Detached, Keep, Settings, TerminalSize, parse_size};

use crate::flags::Limits;

#[derive(Clone, Debug, clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    limits: Limits,
    /// Also send SIGTERM after this long without output
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, allow_hyphen_values = true)]
    idle_timeout: Option<Duration>,
    /// What becomes of leftover processes after the linger
    #[arg(long, value_name = "FATE", default_value = "kill", ignore_case = true)]
    background: LeftoverFate,
    /// What becomes of daemons that have detached fully: `auto` ends them only with a run that is
    /// stopped. A shared broker is always kept
    #[arg(long, value_name = "FATE", default_value = "auto", ignore_case = true)]
    detached: DaemonFate,
    /// Kill all its processes once they together hold more memory than this
    #[arg(long, value_name = "SIZE", value_parser = parse_memory, allow_hyphen_values = true)]
    max_memory: Option<u64>,
    /// Which part to keep of a longer stream
    #[arg(long, value_name = "PART", default_value = "ends", ignore_case = true)]
    keep: KeptPart,
    /// Merge stderr into stdout, in true order
    #[arg(long)]
    merge: bool,
    /// Give it a terminal of its own, whose output is stdout
    #[arg(long)]
    pty: bool,
    /// Keep text as a screen would end up showing it: no escapes, no old states of a progress bar
    #[arg(long)]
    clean: bool,
    /// Also write the full output to this private file
    #[arg(long, value_name = "FILE")]
    spill: Option<PathBuf>,
    /// Stop writing the spill file at this size [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "spill")]
    spill_limit: Option<u64>,
    /// Pass on or set a variable, besides the basic ones such as PATH and the locale (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(parse_variable))]
    env: Vec<Variable>,
    /// Pass on the whole environment, secrets included
    #[arg(long)]
    inherit_env: bool,
    /// Turn off editors, pagers, prompts, colour and Python's buffering
    #[arg(long)]
    non_interactive: bool,
    /// Run in this folder
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

// The next three enums mirror the library's, which do not implement clap's `ValueEnum`.

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LeftoverFate {
    Kill,
    Keep,
}

impl From<LeftoverFate> for Background {
    fn from(fate: LeftoverFate) -> Self {
        match fate {
            LeftoverFate::Kill => Self::Kill,
            LeftoverFate::Keep => Self::Keep,
        }
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum DaemonFate {
    Auto,
    Kill,
    Keep,
}

impl From<DaemonFate> for Detached {
    fn from(fate: DaemonFate) -> Self {
        match fate {
            DaemonFate::Auto => Self::Auto,
            DaemonFate::Kill => Self::Kill,
            DaemonFate::Keep => Self::Keep,
        }
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum KeptPart {
    Ends,
    Head,
    Tail,
}

impl From<KeptPart> for Keep {
    fn from(part: KeptPart) -> Self {
        match part {
            KeptPart::Ends => Self::Ends,
            KeptPart::Head => Self::Head,
            KeptPart::Tail => Self::Tail,
        }
    }
}

/// The value of one `--env` flag.
#[derive(Clone, Debug)]
struct Variable {
    name: OsString,
    /// `None` passes on the value from our own environment.
    value: Option<OsString>,
}

/// Parses `NAME` or `NAME=VALUE`.
fn parse_variable(text: OsString) -> Result<Variable, &'static str> {
    let variable = match text.split_once("=") {
        Some((name, value)) => Variable { name: name.into(), value: Some(value.into()) },
        None => Variable { name: text, value: None },
    };

    if variable.name.is_empty() {
        return Err("the name is missing; try RUST_LOG or RUST_LOG=debug");
    }
    Ok(variable)
}

/// The command for a program and its arguments, which clap has collected in `words`.
pub fn command_of(words: &[OsString]) -> Command {
    let (program, arguments) = words.split_first().expect("clap requires the program");
    Command::new(program).args(arguments)
}

impl RunFlags {
    /// A new command, with these flags on top of `settings`.
    pub fn command(&self, settings: &Settings) -> Command {
        let command = command_of(&self.words).settings(settings);
        let command = self.apply_limits(command);
        let command = self.apply_output(command);
        self.apply_environment(command)
    }

    fn apply_limits(&self, mut command: Command) -> Command {
        command = RunLimits::from(self.limits).apply(command);
        if let Some(timeout) = self.idle_timeout {
            command = command.idle_timeout(timeout);
        }
        if let Some(bytes) = self.max_memory {
            command = command.max_memory(bytes);
        }
        command.background(self.background.into()).detached(self.detached.into())
    }

    fn apply_output(&self, mut command: Command) -> Command {
        command = command.keep(self.keep.into());
        if let Some(path) = &self.spill {
            command = command.spill(path);
        }
        if let Some(bytes) = self.spill_limit {
            command = command.spill_limit(bytes);
        }
        if self.merge {
            command = command.merge();
        }
        if self.pty {
            // Nobody will type on that terminal, so the program must see the end of its input.
            command = command.pty(TerminalSize::default()).stdin([]);
        }
        if self.clean {
            command = command.clean();
        }
        command
    }

    fn apply_environment(&self, mut command: Command) -> Command {
        if let Some(folder) = &self.cwd {
            command = command.current_dir(folder);
        }
        if self.inherit_env {
            command = command.inherit_env();
        }
        if self.non_interactive {
            command = command.non_interactive();
        }
        for Variable { name, value } in &self.env {
            command = match value {
                Some(value) => command.env(name, value),
                None => command.pass_env(name),
            };
        }
        command
    }
}
