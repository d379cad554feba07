//! One run of a user's tool.
//!
//! 1. The arguments are checked against the tool's schema.
//! 2. The run waits for its turn under `--concurrency`.
//! 3. The tool's process is launched, and runs until it ends or is stopped.
//! 4. Its report becomes a result. If that is too long for a model, it loses its middle, and names
//!    a file with the output.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::disk;
use unwedge_tokio::{Report, show_duration};

use super::launch::{CANCELLED, Launched, TempFiles, launch};
use super::result::{FinishedRun, ToolResult};
use super::saved_output::save_output;
use super::{Invocation, Runner, failure_heading};
use crate::budget::weight;
use crate::server::conversation::{StatusItem, room_in_result};
use crate::tools::Definition;

/// The least time that launching a tool is allowed, however short the tool's timeout, and the most
/// that a result waits for the tool's files to be deleted. It is a guess at what a working disk
/// never needs.
const DISK_TIMEOUT: Duration = Duration::from_secs(2);
/// A tool shows in the session's status only after this long, or the status would flicker.
const SHOW_IN_STATUS_AFTER: Duration = Duration::from_secs(1);
/// A shorter delay before the start never shortens a tool's timeout. Every tool call has some
/// delay, and a few milliseconds are not worth a changed timeout and a remark in the result.
const NOTABLE_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct ToolRun {
    pub runner: Arc<Runner>,
    pub invocation: Invocation,
    /// The tool's `UNWEDGE_CALL`.
    pub call_id: Option<String>,
    /// Cancelling this stops the tool.
    pub stop: CancellationToken,
}

/// A tool whose process is running.
struct Started<'a> {
    launched: Launched,
    /// The delay before the start, if that was taken off the tool's timeout.
    lost_time: Option<Duration>,
    turn: SemaphorePermit<'a>,
}

impl ToolRun {
    pub fn tool(&self) -> &Definition {
        &self.invocation.served.tool
    }

    /// Goes through all steps of the run.
    pub async fn complete(self: Arc<Self>) -> ToolResult {
        tokio::select! {
            result = self.run() => result.unwrap_or_else(ToolResult::failure),
            never = self.show_in_status() => match never {},
        }
    }

    async fn show_in_status(&self) -> Infallible {
        sleep(SHOW_IN_STATUS_AFTER).await;
        let status = &self.invocation.conversation.status;
        let _shown = status.show(StatusItem::Running(self.tool().name.clone()));
        pending().await
    }

    /// An error means that the tool has not started.
    async fn run(self: &Arc<Self>) -> Result<ToolResult, String> {
        let Some(started) = self.stop.run_until_cancelled(self.start()).await else {
            return Err(CANCELLED.into());
        };
        let Started { launched: Launched { running, mut files }, lost_time, turn } = started?;

        let report = running.cancel_on(self.stop.cancelled()).await;
        // These are the processes that a tool with `background = "keep"` has left running.
        if let Some(jobs) = report.jobs() {
            self.runner.kept_jobs.add(jobs);
        }

        let result = self.make_result(&report, lost_time, &mut files).await;
        if !files.is_empty() {
            // If the disk is slow, the files are still deleted, after the result has gone out.
            disk::within(DISK_TIMEOUT, move || drop(files)).await;
        }
        drop(turn);
        Ok(result)
    }

    async fn start(self: &Arc<Self>) -> Result<Started<'_>, String> {
        self.check_arguments().await?;
        let turn = self.wait_for_turn().await?;

        // A model's tool call moves to the background when its time is up, but a program's blocks
        // until the tool ends. So for a program, the delay before the start and the run together
        // must fit into the tool call's time, as `time_left` counts it.
        let mut run_timeout = self.runner.timeout_for(self.tool());
        let mut lost_time = None;
        let delay = self.invocation.arrived.elapsed();
        let is_for_program = self.invocation.budget.is_none();
        if is_for_program && delay >= NOTABLE_DELAY && self.time_left() < run_timeout {
            run_timeout = self.time_left();
            lost_time = Some(delay);
        }

        let launched = self.launch_on_thread(run_timeout).await?;
        Ok(Started { launched, lost_time, turn })
    }

    /// What is left of the tool call's time, which is the tool's timeout or `--block`, if longer.
    fn time_left(&self) -> Duration {
        let total = self.runner.timeout_for(self.tool()).max(self.runner.options.block);
        total.saturating_sub(self.invocation.arrived.elapsed())
    }

    async fn check_arguments(&self) -> Result<(), String> {
        let tool = self.tool();
        match timeout(self.time_left(), tool.schema.check(&self.invocation.arguments)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => Err(format!("Invalid arguments for {}: {error}", tool.name)),
            Err(_elapsed) => {
                Err("Not started: checking the arguments against input_schema did not finish."
                    .into())
            }
        }
    }

    async fn wait_for_turn(&self) -> Result<SemaphorePermit<'_>, String> {
        match timeout(self.time_left(), self.runner.turns.acquire()).await {
            Ok(Ok(turn)) => Ok(turn),
            // Nothing closes the semaphore, so only the timeout leads here.
            Ok(Err(_)) | Err(_) => Err(format!(
                "Not started: timed out in the queue, as only {} tools run at once. Call it again.",
                self.runner.options.concurrency
            )),
        }
    }

    async fn launch_on_thread(self: &Arc<Self>, run_timeout: Duration) -> Result<Launched, String> {
        // The thread cannot be stopped. If a disk holds it up until this future has timed out or
        // been dropped, the token tells it not to start the tool after all.
        let abandoned = self.stop.child_token();
        let _abandon_on_drop = abandoned.clone().drop_guard();

        let this = self.clone();
        let launching = move || launch(&this, run_timeout, &abandoned);
        match disk::within(run_timeout.max(DISK_TIMEOUT), launching).await {
            Some(launched) => launched,
            None => Err(format!(
                "{} timed out before it had started: a disk does not answer.",
                self.tool().name
            )),
        }
    }

    async fn make_result(
        &self,
        report: &Report,
        lost_time: Option<Duration>,
        files: &mut TempFiles,
    ) -> ToolResult {
        let name = &self.tool().name;
        // A failure may be due to the shortened timeout, so its text then begins with the delay, as
        // in "build queued for 20s, then timed out".
        let subject = match lost_time {
            Some(delay) if !report.success() => {
                format!("{name} queued for {}, then", show_duration(delay))
            }
            _ => name.clone(),
        };
        let run = FinishedRun::new(&self.invocation.served, subject, report, &self.runner.secrets);

        let whole = run.whole_result();
        let Some(budget) = self.invocation.budget else { return whole };
        // If the tool has moved to the background, its result comes through `wait`, below a
        // heading, and should then not have to be split. The subtraction is safe: the least
        // `Budget` leaves over 600 bytes of room, and the heading is one short line with a name of
        // at most 100.
        let room = room_in_result(Some(budget)) - weight(&failure_heading(name));
        if weight(&whole.joined()) <= room {
            return whole;
        }

        let saved = save_output(&self.runner, &run, files).await;
        run.cut_result(room, &saved)
    }
}
