//! The `unwedge` command: a module for each subcommand, on the library's public API.

mod args;
mod exit;
mod log;
mod run;
mod signals;

use std::process::ExitCode;

use args::{Cli, Subcommand};
use exit::Failure;

fn main() -> ExitCode {
    let cli = match Cli::from_env() {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    log::to_stderr();
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return Failure::new(exit::ERROR, error).report(),
    };
    let code = runtime.block_on(dispatch(cli)).unwrap_or_else(Failure::report);
    // A thread that is blocked on stdin or stdout must not hold up the exit.
    runtime.shutdown_background();
    code
}

async fn dispatch(cli: Cli) -> Result<ExitCode, Failure> {
    let settings = cli.place.settings();
    match cli.command {
        Subcommand::Run(args) => run::run(*args, &settings).await,
        Subcommand::Completions { shell } => args::completions(shell),
    }
}
