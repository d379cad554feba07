//! `unwedge serve`: a session that runs a program for each message.

use unwedge_cli_common::serve::{self, HandlerError, ServeError};
use unwedge_cli_common::signals::{JobControl, StopSignals};
use unwedge_cli_common::{connect, escape_controls};
use unwedge_tokio::{Inert, Settings};

use super::program::RunFlags;
use crate::exit::{self, Failure};
use crate::flags;
use crate::output::{self, stderr};

const AFTER_HELP: &str = "\
The program gets the message on stdin, and UNWEDGE_FROM, UNWEDGE_ATTEMPT, UNWEDGE_SESSION,
UNWEDGE_CALL, and UNWEDGE_DIR or UNWEDGE_SOCKET. For an ask, its stdout is the reply, and a failed
run is a failed reply. A plain message stays with the broker until the program has exited and its
stdout is printed. If the program is killed instead, the message becomes a dead letter and its
sender is told.

Examples:
  unwedge serve --as shout -- tr a-z A-Z
  unwedge serve --as reviewer --timeout 5m --env ANTHROPIC_API_KEY -- claude -p";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
#[command(override_usage = "unwedge serve --as <NAME> [OPTIONS] -- <PROGRAM> [ARG]...")]
pub struct ServeArgs {
    /// The session's name
    #[arg(long = "as", value_name = "NAME", value_parser = flags::name)]
    name: String,
    #[command(flatten)]
    flags: RunFlags,
}

pub async fn run(args: ServeArgs, settings: &Settings) -> Result<(), Failure> {
    let served = JobControl::during(async |jobs| join_and_serve(&args, settings, jobs).await);
    // The outer error is `JobControl`'s own. The inner result is the command's.
    served.await.map_err(Failure::other)?
}

async fn join_and_serve(
    args: &ServeArgs,
    settings: &Settings,
    jobs: &JobControl,
) -> Result<(), Failure> {
    let mut stop = StopSignals::listen().map_err(Failure::other)?;
    let settings = connect::pinned(settings)?;

    let session = tokio::select! {
        session = serve::connect(&settings, &args.name) => session?,
        _ = stop.recv() => return Ok(()),
    };
    stderr::inform(format_args!("serving as {} (id {})", Inert(&args.name), session.me().id()));

    let handler = || args.flags.command(&settings);
    match serve::run(&session, &handler, output::write_stdout, jobs, stop.recv()).await {
        Ok(()) => Ok(()),
        Err(ServeError::Replaced) => {
            Err(Failure::new(exit::LOST, "another connection took this session's id"))
        }
        Err(ServeError::CannotHandle { from, cause }) => {
            let note =
                format!("Stopping, so that the message from {from} and any others stay queued.");
            Err(handler_failure(cause).with_note(note))
        }
    }
}

fn handler_failure(error: HandlerError) -> Failure {
    match error {
        HandlerError::Spawn(error) => Failure::new(exit::not_started(&error), error),
        HandlerError::Launcher { code, failure } => Failure::new(code, escape_controls(&failure)),
        HandlerError::Print(error) => {
            Failure::other(format_args!("cannot write to stdout: {error}"))
        }
    }
}
