//! The `unwedge` command: its arguments, its output and its exit codes.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]

mod commands;
mod shared;

use std::process::ExitCode;
use std::time::Duration;

use commands::{Cli, Subcommand};
use shared::exit::{self, Failure};
use shared::log;
use tokio::runtime::Builder;

fn main() -> ExitCode {
    let code = run().map_or_else(Failure::report, |()| ExitCode::SUCCESS);
    log::flush(Duration::ZERO);
    code
}

fn run() -> Result<(), Failure> {
    if let Some(error) = unwedge_mcp::tools::become_a_searcher() {
        return Err(Failure::new(exit::CANNOT_EXECUTE, error));
    }
    let cli = Cli::from_env()?;
    log::install(match cli.command {
        Subcommand::Broker(_) => log::Mode::Broker,
        _ => log::Mode::Command,
    });
    let runtime = Builder::new_current_thread().enable_all().build().map_err(Failure::other)?;
    let ended = runtime.block_on(cli.run());
    // A thread that is blocked on stdin or stdout must not hold up the exit.
    runtime.shutdown_background();
    ended
}
