//! The `unwedge` command, built on the library's public API.
//!
//! Each folder imports only those after it: `commands`, `mcp`, `tools`, `shared`.

mod commands;
mod mcp;
mod shared;
mod tools;

use std::process::ExitCode;

use commands::{Cli, Subcommand};
use shared::exit::Failure;
use shared::log;

fn main() -> ExitCode {
    let cli = match Cli::from_env() {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    log::install(match cli.command {
        Subcommand::Broker(_) => log::Mode::Broker,
        _ => log::Mode::Command,
    });
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return Failure::other(error).report(),
    };
    let code = runtime.block_on(cli.run()).map_or_else(Failure::report, |()| ExitCode::SUCCESS);
    // A thread that is blocked on stdin or stdout must not hold up the exit.
    runtime.shutdown_background();
    code
}
