//! `unwedge run`: one program under the run policy.

mod json;
mod show;
mod stdin;

use std::fmt::Display;
use std::io;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use unwedge_cli_common::departure;
use unwedge_tokio::{Running, Settings};

use super::program::RunFlags;
use crate::shared::exit::{self, Failure};
use crate::shared::signals::{JobControl, StopSignals};

/// As if SIGPIPE had ended the program, which it would have without us in between.
const READER_GONE: u8 = 128 + 13;
/// Once we are told to stop, how long our reader gets to take the last output.
const FINAL_OUTPUT: Duration = Duration::from_secs(1);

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
    let jobs = JobControl::default();
    tokio::select! {
        never = jobs.listen().map_err(|error| Failure::new(exit::RUN_FAILED, error))? => match never {},
        ran = supervise(args, settings, &jobs) => ran,
    }
}

async fn supervise(args: RunArgs, settings: &Settings, jobs: &JobControl) -> Result<(), Failure> {
    let caller = parent_id();
    let (running, timeout, mut stop) = args.start(settings)?;
    let running = jobs.follow(running);
    let mut show = pin!(async {
        if args.json {
            show::as_json(&running).await
        } else {
            show::as_text(&running, timeout).await
        }
    });
    let (shown, cancel_code) = tokio::select! {
        shown = &mut show => (shown, READER_GONE),
        code = reason_to_stop(&mut stop, args.json, caller) => {
            let deadline = async {
                running.cancel().await;
                tokio::time::sleep(FINAL_OUTPUT).await;
            };
            tokio::select! {
                shown = &mut show => (shown, code),
                () = deadline => return Err(Failure::quiet(code)),
            }
        }
    };
    // The run is still going only if its output could not be written.
    let report = running.cancel().await;
    match shown {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(exit::RUN_FAILED, format_args!("cannot write to stdout: {error}")))
        }
        _ => match exit::of_run(&report, cancel_code) {
            0 => Ok(()),
            code => Err(Failure::quiet(code)),
        },
    }
}

/// Waits for a signal, or until nobody will read the report, and gives the exit code for that.
async fn reason_to_stop(stop: &mut StopSignals, is_json: bool, caller: u32) -> u8 {
    let unwanted = async {
        departure::of_the_reader().await;
        // A live caller may want the work and only the start of its output, as with `| head -1`.
        if !is_json {
            departure::of(caller).await;
        }
    };
    tokio::select! {
        code = stop.next() => code,
        () = unwanted => READER_GONE,
    }
}

impl RunArgs {
    fn start(&self, settings: &Settings) -> Result<(Running, Duration, StopSignals), Failure> {
        let failed =
            |what: &str, error| self.not_started(exit::RUN_FAILED, format!("{what}: {error}"));
        let stop = StopSignals::listen().map_err(|error| failed("cannot catch signals", error))?;
        let mut command = self.flags.command(settings);
        if let Some(path) = &self.stdin {
            let unreadable = |error| failed(&format!("cannot read --stdin {path:?}"), error);
            command = command.stdin_from(stdin::open(path).map_err(unreadable)?);
        }
        let timeout = command.get_timeout();
        let running =
            command.spawn().map_err(|error| self.not_started(exit::not_started(&error), error))?;
        Ok((running, timeout, stop))
    }

    fn not_started(&self, code: u8, cause: impl Display) -> Failure {
        if self.json {
            // The failure to start is the one to report.
            let _ = exit::print_json(&json::spawn_failed(&cause));
        }
        Failure::new(code, cause)
    }
}
