//! Starts a tool's process. Each step can block on a disk, down to the `exec`, so all of this runs
//! on a thread.
//!
//! A tool gets its arguments as JSON on stdin and in `TOOL_INPUT`, and never in a command line. If
//! they are too large for a variable, `TOOL_INPUT_FILE` names a private file with them instead.

use std::io::{self, Write};
use std::time::Duration;

use tempfile::{NamedTempFile, TempPath};
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::agent::CLAUDE_TOKEN;
use unwedge_cli_common::limits::RunLimits;
use unwedge_tokio::{Command, Running, TerminalSize};

use super::tool_run::ToolRun;
use crate::spills::MAX_FILE_BYTES;
use crate::tools::{Handler, SearchShims, Stdin};

/// The result of a tool that was stopped before it had started.
pub const CANCELLED: &str = "Cancelled.";

/// A tool's process, and its files.
#[derive(Debug)]
pub struct Launched {
    pub running: Running,
    pub files: TempFiles,
}

/// The files of one run. Dropping this deletes them, which can block on the disk.
#[derive(Debug)]
pub struct TempFiles {
    /// Holds the arguments, if they are too large for a variable.
    arguments: Option<NamedTempFile>,
    /// Takes all of the output, in case the result has to be cut.
    pub spill: Option<TempPath>,
}

impl TempFiles {
    pub fn is_empty(&self) -> bool {
        self.arguments.is_none() && self.spill.is_none()
    }
}

/// Starts the tool of `run`, unless `abandoned` is cancelled by the time that its files are ready.
/// The error is for the model.
pub fn launch(
    run: &ToolRun,
    timeout: Duration,
    abandoned: &CancellationToken,
) -> Result<Launched, String> {
    let tool = run.tool();
    let mut command = tool.handler.command().map_err(|error| format!("{}: {error}", tool.name))?;
    let arguments_file = save_if_large(run.invocation.arguments.text())
        .map_err(|error| format!("cannot write the arguments to a temporary file: {error}"))?;
    let files = TempFiles { arguments: arguments_file, spill: create_spill_file(run) };
    if abandoned.is_cancelled() {
        return Err(CANCELLED.into());
    }

    command = set_output(command, run, &files);
    command = set_environment(command, run);
    // `set_limits` applies `--timeout`. The `timeout` for this run comes after that, to override
    // it.
    command = set_limits(command, run).timeout(timeout);
    command = pass_arguments(command, run, &files);

    let running = command.spawn().map_err(|error| format!("{}: {error}", tool.name))?;
    // A tool that reads its stdin finds the end right after the arguments, and so does not hang.
    running.close_stdin();
    Ok(Launched { running, files })
}

/// Writes the arguments to a file, if they are too large for a variable.
fn save_if_large(arguments: &str) -> io::Result<Option<NamedTempFile>> {
    if "TOOL_INPUT=".len() + arguments.len() < Handler::MAX_EXEC_STRING {
        return Ok(None);
    }
    let mut file = tempfile::Builder::new().prefix("unwedge-input-").suffix(".json").tempfile()?;
    file.write_all(arguments.as_bytes())?;
    Ok(Some(file))
}

fn create_spill_file(run: &ToolRun) -> Option<TempPath> {
    let is_for_program = run.invocation.budget.is_none();
    if is_for_program {
        // Its result is not cut to a budget, and so names no file.
        return None;
    }
    match run.runner.spills.create() {
        Ok(file) => Some(file),
        // The tool still runs, and a result that is cut says that there is no file.
        Err(error) => {
            tracing::debug!("cannot create a spill file: {error}");
            None
        }
    }
}

fn set_output(mut command: Command, run: &ToolRun, files: &TempFiles) -> Command {
    let is_for_model = run.invocation.budget.is_some();
    if is_for_model {
        command = command.non_interactive().clean();
    }
    if run.tool().pty {
        command = command.pty(TerminalSize::default());
    }
    if let Some(spill) = &files.spill {
        command = command.spill(spill.to_path_buf()).spill_limit(MAX_FILE_BYTES);
    }
    command
}

/// Sets the working folder and the variables.
fn set_environment(mut command: Command, run: &ToolRun) -> Command {
    let tool = run.tool();
    if let Some(cwd) = &tool.cwd {
        command = command.current_dir(cwd);
    }
    for name in &tool.env {
        command = command.pass_env(name);
    }

    // These come last, so that a tool's `env` cannot override them. `CLAUDE_TOKEN` is the secret
    // for sending messages to Claude Code, which no tool may get. The rest tells an `unwedge`
    // command in the tool which broker to use, and who waits for it.
    command = command
        .env_remove(CLAUDE_TOKEN)
        .settings(&run.runner.options.settings)
        .env("UNWEDGE_SESSION", run.invocation.conversation.link.id());
    match &run.call_id {
        Some(id) => command.env("UNWEDGE_CALL", id),
        None => command.env_remove("UNWEDGE_CALL"),
    }
}

/// Sets the limits, and what becomes of the processes that the tool leaves running.
fn set_limits(mut command: Command, run: &ToolRun) -> Command {
    let tool = run.tool();
    let defaults = run.runner.options.limits;
    let limits = RunLimits { max_output: tool.max_output.or(defaults.max_output), ..defaults };

    command = command.background(tool.background).end_jobs_with_host().detached(tool.detached);
    command = limits.apply(command);
    if let Some(bytes) = tool.max_memory {
        command = command.max_memory(bytes);
    }
    command
}

fn pass_arguments(mut command: Command, run: &ToolRun, files: &TempFiles) -> Command {
    let arguments = run.invocation.arguments.text();
    command = match &files.arguments {
        Some(file) => command.env_remove("TOOL_INPUT").env("TOOL_INPUT_FILE", file.path()),
        None => command.env_remove("TOOL_INPUT_FILE").env("TOOL_INPUT", arguments),
    };

    match run.tool().stdin {
        Some(Stdin::None) => command,
        Some(Stdin::Arguments) => command.stdin(arguments),
        // The tool's author may not know that stdin holds the arguments, and may run `rg`, which
        // would search them. `tools::search_shims` prevents that.
        None => add_search_shims(command, run).stdin(arguments),
    }
}

fn add_search_shims(command: Command, run: &ToolRun) -> Command {
    match SearchShims::install(&run.runner.spills) {
        Ok(Some(shims)) => shims.apply(command),
        Ok(None) => command,
        // Most tools run none of those programs, so this is no reason to fail.
        Err(error) => {
            tracing::warn!("rg, ag or ack may search a tool's arguments: {error}");
            command
        }
    }
}
