//! The `unwedge` command: a module for each subcommand, on the library's public API.

mod args;
mod ask;
mod broker;
mod connect;
mod exit;
mod graph;
mod json;
mod list;
mod log;
mod mcp;
mod message;
mod run;
mod serve;
mod signals;
mod status;
mod terminal;
mod tools;

use std::process::ExitCode;

use args::{Cli, Subcommand};
use exit::Failure;

fn main() -> ExitCode {
    let cli = match Cli::from_env() {
        Ok(cli) => cli,
        Err(code) => return code,
    };
    // The broker has a log of its own.
    if !matches!(cli.command, Subcommand::Broker(_)) {
        log::to_stderr();
    }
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
        Subcommand::Ask(args) => ask::ask(args, &settings).await,
        Subcommand::Send(args) => ask::send(args, &settings).await,
        Subcommand::Serve(args) => serve::run(*args, &settings).await,
        Subcommand::List(args) => list::run(args, &settings).await,
        Subcommand::Graph(args) => graph::run(args, &settings).await,
        Subcommand::Status(args) => status::run(args, &settings).await,
        Subcommand::Mcp(args) => mcp::run(args, &settings).await,
        Subcommand::Tools(command) => tools::run(command),
        Subcommand::Broker(args) => broker::run(args, &settings).await,
        Subcommand::Completions { shell } => args::completions(shell),
    }
}
