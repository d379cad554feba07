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
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use unwedge_adapter::internal::real_now;
use unwedge_cli_common::signals::StopSignals;
use unwedge_cli_common::view::show_roughly;
use unwedge_cli_common::{activity, departure, disk};
use unwedge_core::Instant;
use unwedge_core::run::internal::{StallAction, StallWatch};
use unwedge_tokio::{Background, Command, Report, Running, Settings};

use super::front::{Front, Instruction};
use super::jobs::Leftovers;
use super::relay::{Relays, Sink, sleep_until};
use super::{SUPERVISED_FOR, ShellArgs, agent_identity};
use crate::exit;
use crate::output::streams_are_one_file;

/// How long output may still come after the command's exit, as from the `tee` in `exec > >(tee log)`.
const LINGER: Duration = Duration::from_millis(250);

/// A client may signal a command's processes one by one. So after a signal has ended the command, ours may
/// take this long to follow. The value is a guess.
const SIGNAL_SKEW: Duration = Duration::from_millis(250);

/// Once we are to stop, how long each of a diagnosis and the last output may hold that up.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// How the client's wait for the command ends, unless it is interrupted.
enum Ending {
    Exited(Box<Report>),
    /// The command goes on as a job, for this reason.
    HandedBack(String),
}

/// Runs the command, and then its jobs. It fails only if the command has not started.
pub(super) async fn run(
    args: &ShellArgs,
    settings: &Settings,
    front: &Front,
    caller: u32,
) -> io::Result<()> {
    let mut stop = StopSignals::listen()?;
    let stderr = Sink::new(io::stderr().as_fd().try_clone_to_owned()?);
    let stdout = if streams_are_one_file() {
        Rc::clone(&stderr)
    } else {
        Sink::new(io::stdout().as_fd().try_clone_to_owned()?)
    };
    let (mut relays, running) = start(args, [&stdout, &stderr])?;
    drop(stdout);

    let shell =
        Supervised { args, settings, running: &running, stderr: &stderr, started: real_now() };
    let interruption = async {
        tokio::select! {
            signal = stop.recv() => signal,
            () = front.died() => Signal::KILL,
            () = departure::process_ended(caller) => Signal::HUP,
        }
    };
    let leftovers = match shell.supervise(&mut relays, interruption).await {
        Ok(Ending::Exited(report)) => Leftovers::of_exited(&report, relays).await,
        Ok(Ending::HandedBack(reason)) => Leftovers::of_handed_back(running, &reason, relays),
        Err(signal) => {
            front.tell(Instruction::Exit(exit::of_signal(signal)));
            return Ok(());
        }
    };

    let agent_is_done = async {
        tokio::select! {
            _ = stop.recv() => {}
            () = departure::process_ended(caller) => {}
        }
    };
    leftovers.look_after(front, stderr, agent_is_done).await;
    Ok(())
}

fn start(args: &ShellArgs, sinks: [&Rc<Sink>; 2]) -> io::Result<(Relays, Running)> {
    let (relays, outputs) = Relays::open(sinks, args.max_output)?;
    let running = Command::new(&args.shell)
        .args(&args.words)
        .streams(io::stdin().as_fd().try_clone_to_owned()?, outputs)
        .agent_shell_env()
        .env(SUPERVISED_FOR, agent_identity())
        .no_timeout()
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
    /// Copies the command's output until the client is to go on. If `interruption` completes first, this
    /// ends all of the command's processes, and returns that signal.
    async fn supervise(
        &self,
        relays: &mut Relays,
        interruption: impl Future<Output = Signal>,
    ) -> Result<Ending, Signal> {
        let last_output = relays.last_output();
        // Either side cancels this: the copying once the streams have ended, and the wait once it is over.
        let output_is_over = CancellationToken::new();
        let mut copying = pin!(async {
            relays.copy(&output_is_over).await;
            output_is_over.cancel();
        });
        let waiting = async {
            let ending = self.wait(&last_output, &output_is_over).await;
            output_is_over.cancel();
            ending
        };

        let mut is_copied = false;
        let signal = tokio::select! {
            biased;
            signal = interruption => signal,
            ((), ending) = async {
                tokio::join!(async { copying.as_mut().await; is_copied = true; }, waiting)
            } => return Ok(ending),
        };

        // The command may print while it is being stopped, so the copying goes on meanwhile.
        let mut stopping = pin!(self.stop(signal));
        tokio::select! {
            () = &mut copying, if !is_copied => stopping.await,
            () = &mut stopping => {
                output_is_over.cancel();
                if !is_copied && timeout(STOP_TIMEOUT, copying).await.is_err() {
                    tracing::debug!("nobody reads the command's last output");
                }
            }
        }
        Err(signal)
    }

    async fn wait(
        &self,
        last_output: &Cell<Instant>,
        output_is_over: &CancellationToken,
    ) -> Ending {
        let report = tokio::select! {
            biased;
            report = self.running.wait() => report,
            reason = self.watch_for_stalls(last_output) => return Ending::HandedBack(reason),
            never = activity::show_shell_command(self.settings, self.running) => match never {},
        };

        // A shell gives such a code if a signal has ended it, or the program that it was running.
        let was_signalled = exit::of_run(&report, 0) > 128;
        if was_signalled && !report.kept().is_empty() {
            sleep(SIGNAL_SKEW).await;
        }
        if timeout(LINGER, output_is_over.cancelled()).await.is_err() {
            tracing::debug!("a job holds the command's output");
        }
        Ending::Exited(Box::new(report))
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
        disk::within(STOP_TIMEOUT, move || tree.cpu_time()).await?
    }

    /// Says what the command is waiting for, and ends all that it has started.
    async fn stop(&self, signal: Signal) {
        // The line comes first, as a client may follow its signal with SIGKILL before the grace is over.
        let explain = async {
            let age = show_roughly(real_now().duration_since(self.started));
            let mut line = format!("stopped by signal {} after {age}", signal.as_raw());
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
