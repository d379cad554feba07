//! The flags that name a program and set its run policy, for `run` and `serve`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use unwedge_cli_common::limits::RunLimits;
use unwedge_tokio::{Background, Command, Detached, Keep, Settings, TerminalSize, parse_size};

use crate::shared::flags::{self, Limits};

#[derive(Clone, Debug, clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    limits: Limits,
    /// Also send SIGTERM after this long without output
    #[arg(long, value_name = "TIME", value_parser = flags::timeout, allow_hyphen_values = true)]
    idle_timeout: Option<Duration>,
    /// What becomes of leftover processes after the linger
    #[arg(long, value_name = "FATE", default_value = "kill", ignore_case = true)]
    background: Fate,
    /// What becomes of daemons that have detached fully: `auto` ends them only with a run that is
    /// stopped. A shared broker is always kept
    #[arg(long, value_name = "FATE", default_value = "auto", ignore_case = true)]
    detached: DaemonFate,
    /// Kill all its processes once they together hold more memory than this
    #[arg(long, value_name = "SIZE", value_parser = flags::memory, allow_hyphen_values = true)]
    max_memory: Option<u64>,
    /// Which part to keep of a longer stream
    #[arg(long, value_name = "PART", default_value = "ends", ignore_case = true)]
    keep: KeepFlag,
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
    #[arg(value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(OsString, Option<OsString>)>,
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

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Fate {
    Kill,
    Keep,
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
enum KeepFlag {
    Ends,
    Head,
    Tail,
}

/// Parses a variable's name, and its value unless our own is to be passed on.
fn variable(text: OsString) -> Result<(OsString, Option<OsString>), &'static str> {
    let parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
    let mut parts = parts.map(|part| OsStr::from_bytes(part).to_owned());
    let name = parts.next().filter(|name| !name.is_empty());
    Ok((name.ok_or("the name is missing; try RUST_LOG or RUST_LOG=debug")?, parts.next()))
}

/// The command for a program and its arguments.
pub fn command_of(words: &[OsString]) -> Command {
    let mut words = words.iter();
    Command::new(words.next().cloned().unwrap_or_default()).args(words)
}

impl RunFlags {
    /// A fresh command, with these flags on top of `settings`.
    pub fn command(&self, settings: &Settings) -> Command {
        let mut command = command_of(&self.words)
            .settings(settings)
            .keep(match self.keep {
                KeepFlag::Ends => Keep::Ends,
                KeepFlag::Head => Keep::Head,
                KeepFlag::Tail => Keep::Tail,
            })
            .background(match self.background {
                Fate::Kill => Background::Kill,
                Fate::Keep => Background::Keep,
            })
            .detached(self.detached.into());
        command = self.max_memory.into_iter().fold(command, Command::max_memory);
        command = RunLimits::from(self.limits).apply(command);
        command = self.idle_timeout.into_iter().fold(command, Command::idle_timeout);
        command = self.spill.iter().fold(command, Command::spill);
        command = self.spill_limit.into_iter().fold(command, Command::spill_limit);
        command = self.cwd.iter().fold(command, Command::current_dir);
        if self.merge {
            command = command.merge();
        }
        if self.pty {
            // Nobody will type, so its input is at its end.
            command = command.pty(TerminalSize::default()).stdin([]);
        }
        if self.clean {
            command = command.clean();
        }
        if self.inherit_env {
            command = command.inherit_env();
        }
        if self.non_interactive {
            command = command.non_interactive();
        }
        self.env.iter().fold(command, |command, (name, value)| match value {
            Some(value) => command.env(name, value),
            None => command.pass_env(name),
        })
    }
}
