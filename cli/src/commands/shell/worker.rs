//! The worker, while the client waits for the command.
//!
//! | What happens | What follows |
//! | --- | --- |
//! | The command exits | The front exits with its code. Its jobs go on, and its daemons are left alone. |
//! | It is quiet for long | A line says what it waits for. With `--hand-back`, it may become a job itself. |
//! | We are signalled, or the front or its caller dies | A line says what it waits for, and all that it has started ends. |

use std::cell::Cell;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use unwedge_adapter::internal::real_now;
use unwedge_cli_common::agent::SUPERVISED_FOR;
use unwedge_cli_common::signals::StopSignals;
use unwedge_cli_common::view::show_roughly;
use unwedge_cli_common::{activity, departure, disk};
use unwedge_core::Instant;
use unwedge_core::run::internal::{StallAction, StallWatch};
use unwedge_tokio::{Background, Command, Report, Running, Settings, WaitKind};

use super::front::{Front, Instruction};
use super::jobs::Leftovers;
use super::relay::{Relays, sleep_until};
use super::sink::Sink;
use super::{ShellArgs, agent_identity};
use crate::exit;

/// Output may still come after the command's exit, as from the `tee` in `exec > >(tee log)`. We wait for it
/// a period at a time, for as long as the leftovers print or work, but for no more than so many periods.
const LINGER_PERIOD: Duration = Duration::from_millis(250);
const MAX_LINGER_PERIODS: usize = 8;

/// A client may signal a command's processes one by one. So after a signal has ended the command, ours may
/// take this long to follow. The value is a guess.
const SIGNAL_SKEW: Duration = Duration::from_millis(250);

/// Once we are to stop, how long each of a diagnosis, the command's grace and its last output may take.
/// Claude Code kills us and our keeper 1.5 s after its SIGTERM, so the first two must be over by then.
const STOP_TIMEOUT: Duration = Duration::from_millis(600);

/// How long a reading of the command's processor time may take. It can hang with a disk.
const SAMPLE_TIMEOUT: Duration = Duration::from_millis(600);

/// How the client's wait for the command ends.
enum Ending {
    Exited(Box<Report>),
    /// The command goes on as a job, for this reason.
    HandedBack(String),
    /// By this signal, or else by the death of the front or of its caller.
    Interrupted(Option<Signal>),
}

/// Runs the command, and then its jobs. It fails only if the command has not started.
pub(super) async fn run(
    args: &ShellArgs,
    settings: &Settings,
    front: &Front,
    caller: u32,
) -> io::Result<()> {
    let mut stop = StopSignals::listen()?;
    let (mut relays, running) = start(args)?;
    let stderr = relays.stderr();
    let shell =
        Supervised { args, settings, running: &running, stderr: &stderr, started: real_now() };

    let ending = tokio::select! {
        biased;
        signal = stop.recv() => Ending::Interrupted(Some(signal)),
        () = front.died() => Ending::Interrupted(None),
        () = departure::process_ended(caller) => Ending::Interrupted(None),
        ending = shell.wait(&mut relays) => ending,
    };
    let leftovers = match ending {
        Ending::Exited(report) => Leftovers::of_exited(&report, relays).await,
        Ending::HandedBack(reason) => Leftovers::of_handed_back(running, &reason, relays),
        Ending::Interrupted(signal) => {
            relays.copy_during(shell.stop(signal)).await;
            if timeout(STOP_TIMEOUT, relays.flush()).await.is_err() {
                tracing::debug!("nobody reads the command's last output");
            }
            front.tell(Instruction::Exit(exit::of_signal(signal.unwrap_or(Signal::HUP))));
            return Ok(());
        }
    };

    let agent_is_done = async {
        tokio::select! {
            _ = stop.recv() => {}
            () = departure::process_ended(caller) => {}
        }
    };
    leftovers.look_after(front, agent_is_done).await;
    Ok(())
}

fn start(args: &ShellArgs) -> io::Result<(Relays, Running)> {
    let (relays, outputs) = Relays::open(args.max_output)?;
    let running = Command::new(&args.shell)
        .args(&args.words)
        .streams(io::stdin().as_fd().try_clone_to_owned()?, outputs)
        .agent_shell_env()
        .env(SUPERVISED_FOR, agent_identity())
        .no_timeout()
        .grace(STOP_TIMEOUT)
        .background(Background::Keep)
        .end_jobs_with_host()
        .spawn()
        .map_err(io::Error::other)?;
    Ok((relays, running))
}

/// A command that has started.
struct Supervised<'a> {
    args: &'a ShellArgs,
    settings: &'a Settings,
    running: &'a Running,
    stderr: &'a Sink,
    started: Instant,
}

impl Supervised<'_> {
    /// Copies the command's output until the client is to go on.
    async fn wait(&self, relays: &mut Relays) -> Ending {
        let last_output = relays.last_output();
        let waiting = async {
            tokio::select! {
                biased;
                report = self.running.wait() => Ending::Exited(Box::new(report)),
                reason = self.watch_for_stalls(&last_output) => Ending::HandedBack(reason),
                never = activity::show_shell_command(self.settings, self.running) => match never {},
            }
        };
        let ending = relays.copy_during(waiting).await;

        if let Ending::Exited(report) = &ending {
            // A shell gives such a code if a signal has ended it, or the program that it was running.
            let was_signalled = exit::of_run(report, 0) > 128;
            if was_signalled && !report.kept().is_empty() {
                sleep(SIGNAL_SKEW).await;
            }
            tokio::select! {
                biased;
                () = relays.copy() => {}
                () = linger(report, &last_output) => {}
            }
        }
        relays.flush().await;
        ending
    }

    /// Explains each long silence. It returns only to hand the command back, with the reason.
    async fn watch_for_stalls(&self, last_output: &Cell<Instant>) -> String {
        let mut watch = StallWatch::new(self.started, self.args.explain_after, self.args.hand_back);
        loop {
            sleep_until(Some(watch.poll_timeout())).await;
            let cpu_time = self.cpu_time().await.unwrap_or_default();
            if !watch.handle_sample(real_now(), last_output.get(), cpu_time) {
                continue;
            }

            let diagnosis = self.running.why().await;
            let describe =
                |quiet| format!("no output or work for {}; {diagnosis}", show_roughly(quiet));
            match watch.handle_diagnosis(&diagnosis) {
                Some(StallAction::Explain(quiet)) => self.stderr.say(&describe(quiet)).await,
                Some(StallAction::HandBack(quiet)) => return describe(quiet),
                None => {}
            }
        }
    }

    /// `None` if the system does not tell.
    async fn cpu_time(&self) -> Option<Duration> {
        let tree = self.running.tree()?;
        disk::within(SAMPLE_TIMEOUT, move || tree.cpu_time()).await?
    }

    /// Says what the command is waiting for, and ends all that it has started.
    async fn stop(&self, signal: Option<Signal>) {
        // The line comes first, as a client may follow its signal with SIGKILL before the grace is over.
        let explain = async {
            let age = show_roughly(real_now().duration_since(self.started));
            let cause = signal.map(|signal| format!(" by signal {}", signal.as_raw()));
            let mut line = format!("stopped{} after {age}", cause.unwrap_or_default());
            let diagnosis = self.running.why_before_a_stop().await;
            if !diagnosis.processes().is_empty() {
                line += &format!("; {diagnosis}");
            }
            self.stderr.say(&line).await;
        };
        if timeout(STOP_TIMEOUT, explain).await.is_err() {
            tracing::debug!("the command is stopped without an explanation");
        }

        // If the command had exited already, the cancel has left its jobs and daemons running.
        self.running.cancel().await.end_kept().await;
    }
}

/// Completes once it is no longer worth waiting for the output of what a command has left running.
async fn linger(report: &Report, last_output: &Cell<Instant>) {
    for _ in 0..MAX_LINGER_PERIODS {
        let output_before = last_output.get();
        sleep(LINGER_PERIOD).await;
        if last_output.get() != output_before {
            continue;
        }
        let Some(jobs) = report.jobs() else { return };
        if !jobs.why().await.processes().iter().any(|job| job.waiting_for().kind() == WaitKind::Cpu)
        {
            return;
        }
    }
}
