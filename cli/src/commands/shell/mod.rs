//! `unwedge shell`: stands in for the shell of an agent's built-in tool.
//!
//! The client takes its child's exit for the end of the command. But a command's background jobs need
//! someone who outlives it, to take their output and to end them with the agent. So there are two processes:
//!
//! | Process | Module | Does |
//! | --- | --- | --- |
//! | The *front* is the client's child | [`front`] | Passes signals on, and exits when the worker says so |
//! | The *worker* is a fork of the front | [`worker`], [`relay`], [`sink`] | Runs the real shell, and copies its output |
//! | | [`jobs`] | Then stays for as long as the command's jobs need it |
//!
//! The worker stays a descendant of the client while the command runs, as `unwedge ask` finds its parent
//! by its ancestors. If anything fails before the command has started, the front becomes the real shell.

mod front;
mod jobs;
mod relay;
mod sink;
mod worker;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::time::Duration;

use unwedge_adapter::internal::{fork_into_new_session, replace_command_line};
use unwedge_cli_common::agent;
use unwedge_cli_common::agent::SUPERVISED_FOR;
use unwedge_cli_common::report::{CANNOT_EXECUTE, NOT_FOUND};
use unwedge_tokio::{Settings, parse_size};

use self::front::{Front, Instruction};
use crate::exit::{self, Failure};
use crate::flags::timeout_or_none;

const AFTER_HELP: &str = "\
`unwedge setup CLIENT --write` makes this a client's shell. The command has the caller's stdin,
folder, exit code and environment, with editors and pagers turned off. It has no time limit. If
this process is signalled or its caller dies, all that the command has started ends. Background
jobs go on until the caller ends. With a terminal, or with no -c, this is just the real shell.

Examples:
  unwedge shell -- -c 'cargo test'
  unwedge shell --shell /bin/zsh --hand-back 30s -- -c 'npm run dev'";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
#[command(override_usage = "unwedge shell [OPTIONS] [-- <SHELL_ARG>...]")]
pub struct ShellArgs {
    /// The real shell
    #[arg(long, value_name = "PATH", default_value = "bash")]
    shell: PathBuf,
    /// Past this much of a stream, pass on only its latest lines, now and then
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    max_output: u64,
    /// Say what the command is waiting for after this long without output or work, or never for `none`
    #[arg(long, value_name = "TIME", default_value = "30s")]
    #[arg(value_parser = timeout_or_none, allow_hyphen_values = true)]
    explain_after: Duration,
    /// After this long without output or work, exit with 124 if the command only listens, waits for
    /// input or is deadlocked. It goes on as a job
    #[arg(long, value_name = "TIME", default_value = "none")]
    #[arg(value_parser = timeout_or_none, allow_hyphen_values = true)]
    hand_back: Duration,
    /// The real shell's arguments
    #[arg(last = true, value_name = "SHELL_ARG")]
    words: Vec<OsString>,
}

/// This forks, so no thread or runtime may have been started.
pub fn run(args: &ShellArgs, settings: &Settings) -> Result<(), Failure> {
    let has_terminal =
        io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    if !has_terminal && has_command(&args.words) && !is_supervised_already() {
        match fork_and_supervise(args, settings) {
            Ok(Instruction::Exit(code) | Instruction::ExitWithoutMe(code)) => {
                return exit::with_code(code);
            }
            // The command has not started, and may well work without us.
            Ok(Instruction::BecomeTheShell) | Err(_) => {}
        }
    }

    let error = std::process::Command::new(&args.shell).args(&args.words).exec();
    let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE };
    Err(Failure::new(code, format_args!("cannot start the shell {:?}: {error}", args.shell)))
}

/// Returns in the front, and also in the worker, whose own exit code is of no interest.
fn fork_and_supervise(args: &ShellArgs, settings: &Settings) -> io::Result<Instruction> {
    // Otherwise `pgrep -f vite` would find us, by the very command that holds those words.
    if let Err(error) = replace_command_line(b"unwedge shell") {
        tracing::debug!("our command line stays as it is: {error}");
    }

    let caller = parent_id();
    let (front_end, worker_end) = UnixStream::pair()?;
    match fork_into_new_session()? {
        Some(worker) => {
            drop(worker_end);
            Ok(front::serve(worker, front_end))
        }
        None => {
            drop(front_end);
            let front = Front::new(worker_end);
            if crate::block_on(worker::run(args, settings, &front, caller)).is_err() {
                front.tell(Instruction::BecomeTheShell);
            }
            Ok(Instruction::Exit(0))
        }
    }
}

/// The value of [`SUPERVISED_FOR`]. It is empty if no agent is known.
fn agent_identity() -> String {
    let values: Vec<String> = agent::identifying_variables().map(|(_, value)| value).collect();
    values.join(" ")
}

fn is_supervised_already() -> bool {
    agent::variable(SUPERVISED_FOR).is_some_and(|identity| identity == agent_identity())
}

/// Whether a shell's arguments have `-c`, alone or as in `-lc`, among the options before the first operand.
fn has_command(words: &[OsString]) -> bool {
    let mut words = words.iter().map(|word| word.as_encoded_bytes());
    while let Some(word) = words.next() {
        match word {
            b"-" | b"--" => return false,
            [b'-', b'-', ..] if !matches!(word, b"--rcfile" | b"--init-file") => {}
            [b'-', letters @ ..] if !letters.starts_with(b"-") && letters.contains(&b'c') => {
                return true;
            }
            // The next word is this option's value, as in `-o pipefail`.
            b"--rcfile" | b"--init-file" | [b'-' | b'+', .., b'o' | b'O'] => {
                words.next();
            }
            [b'-' | b'+', ..] => {}
            _ => return false,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_option_before_the_operands_makes_a_command() {
        let has = |line: &str| has_command(&Vec::from_iter(line.split(' ').map(OsString::from)));
        for line in
            ["-c ls", "-c -l ls", "-lc ls", "--norc -o pipefail -c ls", "--rcfile x +e -c ls"]
        {
            assert!(has(line), "{line}");
        }
        for line in ["-l", "--norc", "script -c", "-- -c", "--rcfile -c", "-o -c"] {
            assert!(!has(line), "{line}");
        }
    }
}
