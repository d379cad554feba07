//! `unwedge lock`: one program, run while this command holds a slot.

use std::ffi::OsString;
use std::time::Duration;

use unwedge_cli_common::limits::parse_timeout;
use unwedge_cli_common::lock::{self, Ended, HeldSlot, LockError};
use unwedge_cli_common::one_shot::{Deadline, OneShot};
use unwedge_cli_common::signals::{Signal, StopSignals, die_of_ctrl_c, receives_terminal_keys};
use unwedge_cli_common::{connect, escape_controls};
use unwedge_core::run::internal::show_command;
use unwedge_tokio::{AskError, Pool, Settings};

use super::one_shot::{ParentFlags, join_failure, wait_failure};
use super::program::command_of;
use crate::exit::{self, Failure};
use crate::flags;
use crate::output::{progress, stderr};

const AFTER_HELP: &str = "\
The program inherits the streams, terminal and environment, and has no time limit. An `unwedge ask`
or `unwedge lock` inside it counts as this holder waiting. It is stopped if the slot is lost.

Exit codes:
  the program's own; 3 refused, as it would deadlock; 5 the broker or the slot was lost;
  124 no slot in time; 125 unwedge failed or was misused; 126 cannot execute; 127 not found

Examples:
  unwedge lock git -- git commit -am 'Fix the parser'
  unwedge lock builds --slots 2 --timeout 30m -- cargo build";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(override_usage = "unwedge lock [OPTIONS] <NAME> -- <PROGRAM> [ARG]...")]
pub struct LockArgs {
    /// The pool's name. It exists while anyone holds or waits for it
    #[arg(value_parser = flags::name)]
    name: String,
    /// How many may hold it at one time. All who use it must agree
    #[arg(long, value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    slots: u32,
    /// How long to wait for the slot [default: 10m] [env: UNWEDGE_ASK_TIMEOUT, PI_INTERCOM_ASK_TIMEOUT_MS]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    /// The holder's label. A connected session with this name is also its parent
    #[arg(long = "as", value_name = "NAME", value_parser = flags::name)]
    label: Option<String>,
    #[command(flatten)]
    parent: ParentFlags,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl LockArgs {
    /// clap takes the first word after `--` for the name if there is none before, so that
    /// `lock -- sudo make` would run `make`. Only a name that looks like a flag belongs there.
    fn lacks_name(&self) -> bool {
        let after_dashes = std::env::args_os().skip_while(|word| word != "--").skip(1);
        after_dashes.count() > self.words.len() && !self.name.starts_with('-')
    }
}

pub async fn run(args: LockArgs, settings: &Settings) -> Result<(), Failure> {
    if args.lacks_name() {
        let cause = "the lock needs a name: unwedge lock <NAME> -- <PROGRAM> [ARG]...";
        return Err(Failure::new(exit::RUN_FAILED, cause));
    }
    let code = join_and_run(&args, settings).await.map_err(Failure::with_lock_codes)?;

    if code == i32::from(exit::of_signal(Signal::INT)) && receives_terminal_keys() {
        stderr::flush();
        die_of_ctrl_c();
    }
    exit::with_code(code)
}

/// Returns the exit code, after leaving the broker.
async fn join_and_run(args: &LockArgs, settings: &Settings) -> Result<i32, Failure> {
    let settings = connect::pinned(settings)?;
    let mut client = OneShot::new(settings.clone(), args.label.clone(), args.parent.choice())
        .with_pid_as_default_label();

    let result = acquire_and_run(args, &mut client, &settings).await;
    client.close().await;
    result
}

async fn acquire_and_run(
    args: &LockArgs,
    client: &mut OneShot,
    settings: &Settings,
) -> Result<i32, Failure> {
    let mut stop = StopSignals::listen().map_err(Failure::other)?;
    let slot = tokio::select! {
        slot = acquire(args, client, settings) => slot?,
        signal = stop.recv() => return Ok(exit::of_signal(signal).into()),
    };

    let program = command_of(&args.words).pass_settings(settings);
    let words: Vec<String> = args.words.iter().map(|word| word.to_string_lossy().into()).collect();
    let Ended { report, stop_signal, slot_stays_held } =
        lock::run_holding(slot, client, program, &show_command(&words), &mut stop)
            .await
            .map_err(program_failure)?;

    if slot_stays_held {
        stderr::inform(format_args!("the slot is held until what is left has ended: {report:#}"));
    }
    // `of_run` uses this only if the run was cancelled, which a stop signal does.
    let cancel_code = match stop_signal {
        Some(signal) => exit::of_signal(signal),
        None => exit::RUN_FAILED,
    };
    Ok(exit::of_run(&report, cancel_code))
}

async fn acquire(
    args: &LockArgs,
    client: &mut OneShot,
    settings: &Settings,
) -> Result<HeldSlot, Failure> {
    let deadline = Deadline::start(args.timeout, settings);
    let timeout = deadline.timeout();

    let holder = client.join_to_wait(deadline).await;
    let holder = holder.map_err(|error| join_failure(error, timeout, settings))?;

    let pool = Pool::new(&args.name, args.slots as usize);
    let time_left = deadline.left_to_wait();
    let claim = holder.session.acquire(&pool).timeout(time_left);
    match progress::while_waiting(&pool.to_string(), time_left, claim).await {
        Ok(permit) => Ok(HeldSlot { permit, holder, pool }),
        Err(AskError::TimedOut { .. }) => {
            let advice = "; `unwedge graph` shows who holds it";
            Err(Failure::timed_out(&format!("no slot of {pool}"), timeout, advice))
        }
        Err(error @ AskError::Unsupported) => {
            Err(Failure::from(error).with_note("This broker is pi-intercom's, and has no pools."))
        }
        Err(error) => Err(wait_failure(error, &holder.parents)),
    }
}

fn program_failure(error: LockError) -> Failure {
    match error {
        LockError::Lease(error) => Failure::other(error),
        LockError::Spawn(error) => Failure::new(exit::not_started(&error), error),
        LockError::SlotLost(reason) => {
            let reason = escape_controls(&reason.to_string());
            Failure::new(exit::LOST, format_args!("the program was stopped: {reason}"))
        }
    }
}
