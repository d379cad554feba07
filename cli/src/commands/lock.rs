//! `unwedge lock`: one program, run while this command holds a slot.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use unwedge_adapter::internal::raise_uncaught;
use unwedge_cli_common::connect;
use unwedge_tokio::{
    AskError, Background, Call, Outcome, Permit, Pool, Report, Running, Session, Settings,
};

use super::one_shot::parents::ParentFlags;
use super::one_shot::{self, Arrived, OneShot, progress};
use super::program::command_of;
use crate::shared::exit::{self, Failure};
use crate::shared::signals::{INTERRUPTED, StopSignals, keys_signal_us};
use crate::shared::{flags, log, terminal};

/// From SIGTERM to SIGKILL, once the slot is lost. Within half a second the broker may pass it on.
const LOST_GRACE: Duration = Duration::from_millis(400);

/// The exit code of a program that Ctrl-\ has ended.
const QUIT: u8 = 128 + Signal::QUIT.as_raw() as u8;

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
    #[arg(long, value_name = "TIME", value_parser = flags::timeout, allow_hyphen_values = true)]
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

pub async fn run(args: LockArgs, settings: &Settings) -> Result<(), Failure> {
    let mut client = OneShot::default();
    let code = args.hold(settings, &mut client).await;
    client.close().await;
    // A shell goes on with its script after a Ctrl-C that its command has not died of.
    if matches!(code, Ok(INTERRUPTED)) && keys_signal_us() {
        log::flush(Duration::ZERO);
        raise_uncaught(Signal::INT);
    }
    match code {
        Ok(0) => Ok(()),
        Ok(code) => Err(Failure::quiet(code)),
        Err(failure) => Err(failure.beside_a_program()),
    }
}

impl LockArgs {
    /// Waits for the slot, runs the program, and returns its exit code.
    async fn hold(&self, settings: &Settings, client: &mut OneShot) -> Result<u8, Failure> {
        let settings = connect::pinned(settings)?;
        let mut stop = StopSignals::listen().map_err(Failure::other)?;
        let (arrived, mut permit) = tokio::select! {
            acquired = self.acquire(&settings, client) => acquired?,
            code = stop.next() => return Ok(code),
        };
        let call = arrived.session.begin_call().ok();
        let running = self.start(&settings, arrived.session, &permit, call.as_ref())?;
        // Ctrl-\ is for the program too.
        let _quit = keys_signal_us().then(|| signal(SignalKind::quit()));
        let (report, code) = tokio::select! {
            biased;
            ended = supervise(&running, &mut stop) => ended,
            why = permit.lost() => {
                // Dropping it kills whatever is left.
                let _ = tokio::time::timeout(LOST_GRACE, running.cancel()).await;
                let why = terminal::inert_lines(&why.to_string());
                return Err(Failure::new(exit::LOST, format_args!("the program was stopped: {why}")));
            }
        };
        // A program that was killed has not chosen to leave anything in the background, and what it
        // has started may be in the middle of its work.
        if report.outcome() == Outcome::Signaled && !report.kept().is_empty() {
            exit::notice(format_args!("the slot is held until what is left has ended: {report:#}"));
            // Those processes have the lease, so the broker keeps the slot unless we give it back.
            std::mem::forget((permit, arrived));
            client.abandon();
        }
        Ok(code)
    }

    async fn acquire<'a>(
        &self,
        settings: &Settings,
        client: &'a mut OneShot,
    ) -> Result<(Arrived<'a>, Permit), Failure> {
        let (started, timeout) = (Instant::now(), one_shot::timeout(self.timeout, settings));
        // With a parent, it takes that one's name.
        let own = self.parent.names_none(settings).then(|| format!("pid {}", std::process::id()));
        let label = self.label.as_deref().or(own.as_deref());
        let arrived = client.arrive(settings, label, &self.parent, (started, timeout)).await?;
        let pool = Pool::new(&self.name, self.slots as usize);
        let acquire = arrived.session.acquire(&pool).timeout(arrived.left);
        match progress::while_waiting(&pool.to_string(), arrived.left, acquire).await {
            Ok(permit) => Ok((arrived, permit)),
            Err(AskError::TimedOut { .. }) => {
                let hint = "; `unwedge graph` shows who holds it";
                Err(one_shot::timed_out(&format!("no slot of {pool}"), timeout, hint))
            }
            Err(error @ AskError::Unsupported) => {
                Err(Failure::from(error)
                    .with_note("This broker is pi-intercom's, and has no pools."))
            }
            Err(error) => Err(arrived.parents.explain(error)),
        }
    }

    fn start(
        &self,
        settings: &Settings,
        holder: &Session,
        permit: &Permit,
        call: Option<&Call>,
    ) -> Result<Running, Failure> {
        // As under `flock`, the program's processes inherit the lock. If we are killed, the slot stays
        // held until they are gone.
        let lease = permit.lease();
        if let Some(lease) = &lease {
            fcntl_setfd(lease, FdFlags::empty()).map_err(Failure::other)?;
        }
        let program = command_of(&self.words);
        (program.attached().inherit_env().place(settings))
            .env("UNWEDGE_SESSION", holder.me().id())
            .envs(call.into_iter().flat_map(Call::vars))
            .no_timeout()
            .background(Background::Keep)
            .spawn()
            .map_err(|error| Failure::new(exit::not_started(&error), error))
    }
}

/// Waits for the program to end, and stops it if we are told to stop. Gives our exit code too.
async fn supervise(running: &Running, stop: &mut StopSignals) -> (Report, u8) {
    let (report, cancel_code) = loop {
        tokio::select! {
            report = running.wait() => break (report, exit::RUN_FAILED),
            // The program has had that Ctrl-C too, and may want to go on.
            code = stop.next() => if code != INTERRUPTED || !keys_signal_us() {
                break (running.cancel().await, code);
            },
        }
    };
    let code = exit::of_run(&report, cancel_code);
    // The terminal has reached only one group, but the key was meant for all that it has started.
    if [INTERRUPTED, QUIT].contains(&code) && keys_signal_us() {
        return (report.end_kept().await, code);
    }
    (report, code)
}
