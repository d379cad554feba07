//! The worker, once the client has its result: it looks after what the command has left running.
//!
//! A *job* is a leftover that has not detached as a daemon. Jobs end with the agent. Until then, what they
//! print goes to a private file, which outlasts them for a while.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use tokio::time::sleep;
use unwedge_adapter::internal::{Jobs, PrivateFolder, ancestry};
use unwedge_core::run::Limits;
use unwedge_tokio::{Inert, ProcessInfo, Report, Running};

use super::front::{Front, Instruction};
use super::relay::Relays;
use crate::exit;

/// How often we check whether the jobs have ended by themselves. Nobody waits for that news.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How long the jobs' output is kept after their end. The agent may yet want to read why they have ended.
const LOG_LIFETIME: Duration = Duration::from_secs(3600);

/// What a command has left behind, which may be nothing.
pub(super) struct Leftovers {
    exit_code: u8,
    /// What the agent is told about them.
    message: Option<String>,
    jobs: Jobs,
    /// The command itself, if it was handed back.
    running: Option<Running>,
    relays: Relays,
}

impl Leftovers {
    pub(super) async fn of_exited(report: &Report, relays: Relays) -> Self {
        let jobs = Jobs::default();
        let mut message = None;
        // The report's own list has the daemons too, and is from before the linger.
        if let Some(tree) = report.jobs() {
            let mut processes = tree.why().await.processes().to_vec();
            // The linger ends when a filter closes its pipe, which is just before that has gone.
            processes.retain(|process| !ancestry::is_exiting(process.pid()));
            if !processes.is_empty() {
                let names = ProcessInfo::show_list(&processes);
                message = Some(format!("left running until the agent ends: {names}"));
                jobs.add(tree);
            }
        }
        Self {
            exit_code: exit::of_run(report, exit::RUN_FAILED)
                .try_into()
                .unwrap_or(exit::RUN_FAILED),
            message,
            jobs,
            running: None,
            relays,
        }
    }

    pub(super) fn of_handed_back(running: Running, reason: &str, relays: Relays) -> Self {
        let pid = running.id();
        let message = format!(
            "{reason}. The command goes on as pid {pid} until the agent ends, or until `kill -- -{pid}`"
        );
        Self {
            exit_code: exit::TIMED_OUT,
            message: Some(message),
            jobs: Jobs::default(),
            running: Some(running),
            relays,
        }
    }

    /// Lets the front exit. It then returns once the agent is done, or nothing is left that it could want.
    pub(super) async fn look_after(mut self, front: &Front, agent_is_done: impl Future) {
        // The command's own write has succeeded, so it cannot have told of this.
        if let Some(error) = self.relays.write_error() {
            self.relays.stderr().say(&format!("cannot write the command's output: {error}")).await;
            self.exit_code = self.exit_code.max(exit::ERROR);
        }
        if self.message.is_none() && !self.relays.are_open() {
            front.tell(Instruction::Exit(self.exit_code));
            return;
        }

        let has_output = self.relays.are_open() || self.running.is_some();
        let log = if has_output { self.create_log() } else { None };
        let tell_and_serve = async {
            if let Some(message) = &self.message {
                self.relays.stderr().say(message).await;
            }
            if let Err(error) = self.let_go_of_client(log.as_ref()) {
                tracing::debug!("the client may wait for the jobs: {error}");
            }
            front.tell(Instruction::ExitWithoutMe(self.exit_code));

            self.serve().await;
            if log.as_ref().is_some_and(Log::has_content) {
                sleep(LOG_LIFETIME).await;
            }
        };
        tokio::select! {
            () = tell_and_serve => {}
            _ = agent_is_done => front.tell(Instruction::Exit(self.exit_code)),
        }
        self.end().await;
    }

    /// Adds to the message where further output goes. If there can be no file, as on a full disk, the jobs
    /// still go on.
    fn create_log(&mut self) -> Option<Log> {
        let log = Log::create();
        if let Some(message) = &mut self.message {
            *message += &match &log {
                Ok(log) => {
                    format!(". Further output goes to {}", Inert(&log.path().to_string_lossy()))
                }
                Err(error) => format!(". Further output is dropped: {}", Inert(&error.to_string())),
            };
        }
        log.ok()
    }

    /// Closes our copies of the client's streams, as it may be waiting for that, and leaves its folder.
    fn let_go_of_client(&mut self, log: Option<&Log>) -> io::Result<()> {
        let null = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&null)?;
        dup2_stdout(&null)?;
        dup2_stderr(&null)?;
        self.relays.redirect(log.map_or(&null, |log| &log.file).try_clone()?.into());
        std::env::set_current_dir("/")
    }

    /// Copies the jobs' output, until they have all ended.
    async fn serve(&mut self) {
        if let Some(running) = &self.running {
            let report = self.relays.copy_during(running.wait()).await;
            if let Some(tree) = report.jobs() {
                self.jobs.add(tree);
            }
            self.relays.flush().await;
            self.relays.stderr().say(&format!("the command has ended: {report}")).await;
        }

        self.relays.copy().await;
        while !self.jobs.is_empty() {
            sleep(CHECK_INTERVAL).await;
        }
    }

    /// Ends the jobs. They may print while they clean up, so their output is still taken.
    async fn end(mut self) {
        if let Some(tree) = self.running.as_ref().and_then(Running::tree) {
            self.jobs.add(tree.without_daemons());
        }
        self.relays.copy_during(self.jobs.end(Limits::default().grace())).await;
        // Dropping a run that has yet to see its child's exit would kill its daemons.
        if let Some(running) = &self.running {
            running.wait_for(Limits::default().linger()).await;
        }
    }
}

/// The file for the jobs' output. Dropping this deletes it.
struct Log {
    folder: PrivateFolder,
    file: File,
}

impl Log {
    const NAME: &str = "output";

    fn create() -> io::Result<Self> {
        let folder = PrivateFolder::new("unwedge-job-")?;
        let file =
            File::options().create_new(true).append(true).open(folder.path().join(Self::NAME))?;
        Ok(Self { folder, file })
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join(Self::NAME)
    }

    fn has_content(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.len() > 0)
    }
}
