//! The `unwedge` command. This crate parses arguments, prints, and chooses exit codes.
//!
//! | Module | Job |
//! | --- | --- |
//! | `commands` | The command line, with a module for each subcommand |
//! | `flags` | Flags and value parsers that several subcommands share |
//! | `output` | Writing to stdout and stderr |
//! | `exit` | Exit codes, and the message and JSON for each error |
//!
//! What a command decides is in `unwedge-cli-common`, `unwedge-mcp` and `unwedge-bridge`.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]

mod commands;
mod exit;
mod flags;
mod output;

use std::io;
use std::process::ExitCode;

use tokio::runtime::Builder;
use unwedge_cli_common::report::CANNOT_EXECUTE;

use crate::commands::Cli;
use crate::exit::Failure;
use crate::output::stderr;

fn main() -> ExitCode {
    let code = match run() {
        Ok(()) => 0,
        Err(failure) => failure.report(),
    };
    stderr::flush();
    // On Windows, only returning runs the library's exit hooks, and only `exit` takes a code above 255.
    match u8::try_from(code) {
        Ok(code) => ExitCode::from(code),
        Err(_) => std::process::exit(code),
    }
}

fn run() -> Result<(), Failure> {
    // The MCP server puts links to this executable in a tool's `PATH`, under the names of search
    // programs such as `rg`. If we were started through such a link, this replaces our process
    // with the real program, and returns an error only if that fails. Otherwise it returns `None`.
    if let Some(error) = unwedge_mcp::tools::exec_search_program() {
        return Err(Failure::new(CANNOT_EXECUTE, error));
    }

    Cli::from_env()?.run()
}

/// Runs a command's work on a new runtime.
fn block_on<T, E: From<io::Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that is blocked on stdin or stdout must not hold up the exit.
    runtime.shutdown_background();
    result
}
