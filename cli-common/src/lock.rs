//! Runs a program while `unwedge lock` holds a slot.
//!
//! The slot must not pass on while the program's work may still be going on:
//!
//! | What happens | The program | The slot |
//! | --- | --- | --- |
//! | The program exits | What it has left in the background is left alone | is freed |
//! | We get a stop signal | is stopped, with all that it has started | is freed after that |
//! | Ctrl-C or Ctrl-\ on its terminal | gets that signal too, and may go on. If it ends by it, all that it has started is stopped. | is freed after that |
//! | Another signal kills the program | What it has started is left alone | is held until that is gone |
//! | We are killed | is killed by our keeper | is held until its processes are gone |
//! | The slot is lost | is stopped, with a short grace | |
//!
//! The slot can outlast this process because of its *lease*: a file in the broker's folder that we
//! keep locked. The program's processes inherit that descriptor, as they would under `flock`, and
//! the broker does not free the slot while the file is locked. A holder that has no lease, such as
//! one on another machine, cannot keep its slot after its own end.

use std::io;
use std::time::Duration;

use unwedge_adapter::internal::make_inheritable;
use unwedge_tokio::{
    AskError, Background, Call, Command, Outcome, Permit, Pool, Report, Running, Session,
    SpawnError,
};

use crate::one_shot::{Joined, OneShot};
use crate::report::shell_status;
use crate::signals::{self, Signal, StopSignals, receives_terminal_keys};
use crate::{activity, connect};

/// The grace once the slot is lost. The broker may pass the slot on half a second after
/// [`Permit::lost`] completes, so this leaves 100 ms for SIGKILL to act.
const GRACE_AFTER_LOSS: Duration = Duration::from_millis(400);

/// A slot that a one-shot client has been granted.
#[derive(Debug)]
pub struct HeldSlot {
    /// The grant. Dropping it frees the slot.
    pub permit: Permit,
    /// The client that holds the slot.
    pub holder: Joined,
    /// The slot's pool.
    pub pool: Pool,
}

/// How the program has ended.
#[derive(Debug)]
pub struct Ended {
    /// The report of the program's run.
    pub report: Report,
    /// The stop signal on which we cancelled the run, if we did.
    pub stop_signal: Option<Signal>,
    /// Whether the slot stays held after our exit, until the processes in `report.kept()` are gone.
    pub slot_stays_held: bool,
}

/// Why the program did not run to its end.
#[derive(Debug)]
pub enum LockError {
    /// The lease's descriptor could not be made inheritable.
    Lease(io::Error),
    /// The program could not be started.
    Spawn(SpawnError),
    /// The slot was lost, so the program has been stopped.
    SlotLost(AskError),
}

/// Runs `program` with our own streams and environment, and with no timeout. The graph has it
/// `shown_as` that text.
///
/// `slot` is the one that `client` has acquired. It is freed on return, unless
/// [`Ended::slot_stays_held`] says otherwise.
pub async fn run_holding(
    mut slot: HeldSlot,
    client: &mut OneShot,
    program: Command,
    shown_as: &str,
    stop: &mut StopSignals,
) -> Result<Ended, LockError> {
    // Through this call, an agent that the program starts can declare that we wait for it.
    let call = connect::try_begin_call(&slot.holder.session);
    let running = spawn(program, &slot.holder.session, &slot.permit, call.as_ref())?;

    // Ctrl-\ reaches us as well as the program. We must outlive it, to hold the slot.
    if receives_terminal_keys()
        && let Err(error) = signals::survive_quit_key()
    {
        tracing::debug!("cannot catch SIGQUIT: {error}");
    }

    let ended = tokio::select! {
        // If the program has ended by the time that the slot is lost, its result counts.
        biased;
        ended = supervise(&running, stop) => ended,
        reason = slot.permit.lost() => {
            stop_quickly(running).await;
            return Err(LockError::SlotLost(reason));
        }
        never = activity::show_slot_holder(&slot.holder.session, slot.pool.name(), shown_as) => match never {},
    };

    if ended.slot_stays_held {
        // Dropping the permit or leaving the broker would free the slot. If our connection just ends
        // with this process, the broker goes by the lease, which the leftovers have inherited.
        std::mem::forget(slot);
        client.leak_connection();
    }
    Ok(ended)
}

fn spawn(
    program: Command,
    holder: &Session,
    permit: &Permit,
    call: Option<&Call>,
) -> Result<Running, LockError> {
    // This copy of the descriptor must stay open until the program has inherited it.
    let lease = permit.lease();
    if let Some(lease) = &lease {
        make_inheritable(lease).map_err(LockError::Lease)?;
    }

    let mut command = program
        .inherit_stdio()
        .inherit_env()
        .no_timeout()
        .background(Background::Keep)
        .env("UNWEDGE_SESSION", holder.me().id());
    if let Some(call) = call {
        command = command.envs(call.vars());
    }
    command.spawn().map_err(LockError::Spawn)
}

/// Waits for the program to end, and then deals with what it has left running.
async fn supervise(running: &Running, stop: &mut StopSignals) -> Ended {
    let mut stop_signal = None;
    let report = tokio::select! {
        report = running.wait() => report,
        signal = signal_other_than_ctrl_c(stop) => {
            stop_signal = Some(signal);
            running.cancel().await
        }
    };

    // On Ctrl-C or Ctrl-\, a terminal signals only its foreground process group. The user meant to
    // stop the program's processes in other groups too.
    if looks_interrupted_from_keyboard(&report) && receives_terminal_keys() {
        report.end_kept().await;
        return Ended { report, stop_signal, slot_stays_held: false };
    }

    let slot_stays_held = may_have_left_work_going(&report);
    Ended { report, stop_signal, slot_stays_held }
}

/// Waits for a stop signal, but skips Ctrl-C: the program gets that too, and may want to go on.
async fn signal_other_than_ctrl_c(stop: &mut StopSignals) -> Signal {
    loop {
        let signal = stop.recv().await;
        let is_ctrl_c = signal == Signal::INT && receives_terminal_keys();
        if !is_ctrl_c {
            return signal;
        }
    }
}

/// Sends the program's processes SIGTERM. Dropping `running` then kills any that are still there.
async fn stop_quickly(running: Running) {
    if tokio::time::timeout(GRACE_AFTER_LOSS, running.cancel()).await.is_err() {
        tracing::debug!("the program has outlasted its grace after the loss of the slot");
    }
}

/// Whether the program has ended as one does on Ctrl-C or Ctrl-\: by that key's signal, or with the
/// exit code that stands for it.
fn looks_interrupted_from_keyboard(report: &Report) -> bool {
    // We have stopped this run ourselves, whatever status the program then chose.
    if report.outcome() == Outcome::Cancelled {
        return false;
    }
    shell_status(report).is_some_and(signals::is_status_of_a_key)
}

/// Whether the program's leftovers may be in the middle of the work that the slot protects. A program
/// that exits has chosen what to leave in the background, but one that was killed has not.
fn may_have_left_work_going(report: &Report) -> bool {
    report.outcome() == Outcome::Signaled && !report.kept().is_empty()
}

#[cfg(test)]
mod tests {
    use unwedge_tokio::ProcessInfo;

    use super::*;

    fn exited(code: i32) -> Report {
        Report::new(Outcome::Exited).with_code(code)
    }

    fn killed_by(signal: Signal) -> Report {
        Report::new(Outcome::Signaled).with_signal(signal.as_raw())
    }

    #[test]
    fn a_key_shows_as_its_signal_or_as_the_matching_code() {
        assert!(looks_interrupted_from_keyboard(&killed_by(Signal::INT)));
        #[cfg(unix)]
        assert!(looks_interrupted_from_keyboard(&killed_by(Signal::QUIT)));
        assert!(looks_interrupted_from_keyboard(&exited(130)));
        assert!(!looks_interrupted_from_keyboard(&killed_by(Signal::KILL)));
        assert!(!looks_interrupted_from_keyboard(&exited(2)));
        assert!(!looks_interrupted_from_keyboard(&Report::new(Outcome::Cancelled).with_code(130)));
    }

    #[test]
    fn only_the_leftovers_of_a_killed_program_keep_the_slot() {
        let leftovers = || [ProcessInfo::new(7, "make")];
        assert!(may_have_left_work_going(&killed_by(Signal::KILL).with_kept(leftovers())));
        assert!(!may_have_left_work_going(&killed_by(Signal::KILL)));
        assert!(!may_have_left_work_going(&exited(1).with_kept(leftovers())));
    }
}
