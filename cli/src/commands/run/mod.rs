//! `unwedge run`: one program under the run policy.

mod show;
mod stdin;

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use serde_json::json;
use unwedge_adapter::internal::ancestry::parent_id;
use unwedge_cli_common::departure;
use unwedge_cli_common::signals::{JobControl, Signal, StopSignals};
use unwedge_tokio::{Command, Outcome, Report, Running, Settings};

use super::program::RunFlags;
use crate::exit::{self, Failure};
use crate::output;

/// The exit code once our stdout has lost its reader. Without us in between, SIGPIPE would have
/// ended the program.
const READER_GONE: u8 = exit::of_signal(Signal::PIPE);

/// After a cancelled run has ended, how long the reader of stdout gets to take the last output. It
/// is a guess: ample for a reader that works, and a short delay if the reader has stalled.
const FINAL_OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

const AFTER_HELP: &str = "\
Exit codes:
  the program's own; 128+N for signal N; 124 timed out; 125 unwedge failed or was misused;
  126 cannot execute; 127 not found; 137 over --max-memory

Examples:
  unwedge run --timeout 5m -- cargo test
  unwedge run --json --max-output 64k --keep tail -- npm install
  unwedge run --idle-timeout 30s --non-interactive --env SSH_AUTH_SOCK -- git pull
  unwedge run --pty --clean -- npm test
  unwedge run --detached kill --max-memory 2GiB -- make test
  unwedge run --background keep -- bash -c 'npm run dev &'";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
#[command(override_usage = "unwedge run [OPTIONS] -- <PROGRAM> [ARG]...")]
pub struct RunArgs {
    #[command(flatten)]
    flags: RunFlags,
    /// Feed the program this file, or unwedge's own stdin for - [default: nothing]
    #[arg(long, value_name = "FILE|-")]
    stdin: Option<PathBuf>,
    /// Print one JSON object with the outcome and the output
    #[arg(long)]
    json: bool,
}

pub async fn run(args: RunArgs, settings: &Settings) -> Result<(), Failure> {
    let ran = JobControl::during(async |jobs| start_and_show(&args, settings, jobs).await);
    // The outer error is `JobControl`'s own. The inner result is the command's.
    ran.await.map_err(|error| Failure::new(exit::RUN_FAILED, error))?
}

async fn start_and_show(
    args: &RunArgs,
    settings: &Settings,
    jobs: &JobControl,
) -> Result<(), Failure> {
    // Read first, as we get another parent process once the caller has died.
    let caller = parent_id();
    let mut stop = StopSignals::listen().map_err(|error| {
        args.report_not_started(exit::RUN_FAILED, format_args!("cannot catch signals: {error}"))
    })?;

    let command = args.command(settings)?;
    let timeout = command.get_timeout();
    let running = match command.spawn() {
        Ok(running) => jobs.follow(running),
        Err(error) => return Err(args.report_not_started(exit::not_started(&error), error)),
    };

    let show = async {
        if args.json {
            show::as_json(&running).await
        } else {
            show::as_text(&running, timeout).await
        }
    };
    let cancel = async {
        tokio::select! {
            signal = stop.recv() => exit::of_signal(signal),
            () = args.output_unwanted(caller) => READER_GONE,
        }
    };
    supervise(&running, show, cancel).await
}

/// Waits until `show` has printed the run's output. If `cancel` completes first, it cancels the run,
/// and its result is the exit code for that.
async fn supervise(
    running: &Running,
    show: impl Future<Output = io::Result<()>>,
    cancel: impl Future<Output = u8>,
) -> Result<(), Failure> {
    let mut show = pin!(show);
    let cancel_code = tokio::select! {
        // If the run is still going now, `show` has failed because stdout takes no more.
        shown = &mut show => return finish(running, shown, READER_GONE).await,
        code = cancel => code,
    };

    // The program may print while it is being stopped, so `show` goes on meanwhile.
    let out_of_time = async {
        running.cancel().await;
        tokio::time::sleep(FINAL_OUTPUT_TIMEOUT).await;
    };
    tokio::select! {
        shown = show => finish(running, shown, cancel_code).await,
        () = out_of_time => Err(Failure::quiet(cancel_code)),
    }
}

/// Cancels the run unless it has ended, and chooses the exit code.
async fn finish(running: &Running, shown: io::Result<()>, cancel_code: u8) -> Result<(), Failure> {
    let report = running.cancel().await;

    // A reader that has left, as `head` does, is no failure of ours.
    if let Err(error) = shown
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        let cause = format!("cannot write to stdout: {error}");
        return Err(Failure::new(exit::RUN_FAILED, cause));
    }
    exit::with_code(exit::of_run(&report, cancel_code))
}

impl RunArgs {
    fn command(&self, settings: &Settings) -> Result<Command, Failure> {
        let command = self.flags.command(settings);
        let Some(path) = &self.stdin else { return Ok(command) };

        match stdin::open(path) {
            Ok(source) => Ok(command.stdin_from(source)),
            Err(error) => {
                let cause = format!("cannot read --stdin {path:?}: {error}");
                Err(self.report_not_started(exit::RUN_FAILED, cause))
            }
        }
    }

    /// Completes once the run is of no use to the process `caller`, which has started us.
    async fn output_unwanted(&self, caller: u32) {
        departure::stdout_closed().await;

        // With `| head -1`, the shell still wants the program to finish, so a closed stdout is not
        // enough: the caller must have died too. But JSON comes only at the end, so a reader that
        // leaves before it has given up on the whole run.
        if !self.json {
            departure::parent_exited(caller).await;
        }
    }

    /// The failure for a program that has not started. With `--json`, this also prints an object that
    /// has all the keys of a report.
    fn report_not_started(&self, code: u8, cause: impl Display) -> Failure {
        if self.json {
            // An empty report supplies the keys. No `Outcome` means "not started", so that is
            // replaced.
            let mut object = json!(Report::new(Outcome::Exited));
            object["outcome"] = json!("spawn_failed");
            object["error"] = json!(cause.to_string());
            output::print_best_effort(format!("{object}\n"));
        }
        Failure::new(code, cause)
    }
}
