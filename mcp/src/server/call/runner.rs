//! One call of a user's tool: its arguments checked, a permit taken, and its handler run.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use unwedge_cli_common::disk;
use unwedge_cli_common::limits::RunLimits;
use unwedge_tokio::{Call, Command, Spill, TerminalSize, show_duration};

use super::jobs::Jobs;
use super::launch::launch;
use super::result::{Finished, ToolResult};
use crate::agent::CLAUDE_TOKEN;
use crate::budget::{Budget, weight};
use crate::secrets::Secrets;
use crate::server::Options;
use crate::server::conversation::{Conversation, Fact, Note, room_for_notes};
use crate::spills::Spills;
use crate::tools::{Arguments, Definition, Served};

/// Clients give up at 60 s, and the report needs the grace and the linger on top.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(50);
/// The time past `--block` for the report of a tool whose timeout is within it.
const WIND_UP: Duration = Duration::from_secs(4);
/// The least time for starting a handler, and the most for deleting its files.
const DISK_TIME: Duration = Duration::from_secs(2);
/// A quicker tool would only make the status flicker.
const SHOWN_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Runner {
    options: Arc<Options>,
    secrets: Secrets,
    permits: Semaphore,
    pub spills: Arc<Spills>,
    pub jobs: Jobs,
    /// Stops every tool, those in the background too.
    pub stop: CancellationToken,
}

/// What is called, and by whom.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub served: Served,
    pub arguments: Arguments,
    pub arrived: Instant,
    pub conversation: Arc<Conversation>,
    /// `None` for a program.
    pub budget: Option<Budget>,
}

impl Runner {
    pub fn new(options: Arc<Options>) -> Self {
        Self {
            permits: Semaphore::new(options.concurrency.get().into()),
            options,
            secrets: Secrets::of_this_process(&[]),
            spills: Arc::default(),
            jobs: Jobs::default(),
            stop: CancellationToken::new(),
        }
    }

    /// A cancel stops the handler as a timeout would, so this future must not just be dropped.
    pub async fn call(
        self: &Arc<Self>,
        invocation: Invocation,
        cancel: &CancellationToken,
    ) -> ToolResult {
        let Invocation { served: Served { tool, .. }, arrived, conversation, budget, .. } =
            invocation.clone();
        // While this lasts, the tool's processes count as this session waiting.
        let call = conversation.link.connected().and_then(|session| session.begin_call().ok());
        let stop = self.stop.child_token();
        let mut job = Box::pin(self.clone().job(
            invocation,
            call.as_ref().map(Call::id).map(Into::into),
            stop.clone(),
        ));
        let wind_up =
            if self.timeout(&tool) <= self.options.block { WIND_UP } else { Duration::ZERO };
        tokio::select! {
            biased;
            () = cancel.cancelled() => {
                drop(call);
                stop.cancel();
                return job.await;
            }
            result = &mut job => return result,
            () = sleep_until(arrived + self.options.block + wind_up), if budget.is_some() => {}
        }
        let (name, asks) = (tool.name.clone(), conversation.asks.clone());
        conversation.work.spawn(async move {
            let result = job.await;
            let cause = format!("the result of the tool {name}");
            asks.note(Note::new(head(&name, result.answer.is_ok()), result.text(), Some(cause)));
        });
        let (name, waited) = (&tool.name, show_duration(self.options.block + wind_up));
        Ok(format!(
            "{name} is still running after {waited}, and its result will come through `wait`. Do not \
             call it again: call `wait`, now or after other work."
        ))
        .into()
    }

    async fn job(
        self: Arc<Self>,
        invocation: Invocation,
        call: Option<String>,
        stop: CancellationToken,
    ) -> ToolResult {
        let Invocation { served: Served { tool, .. }, conversation, .. } = invocation.clone();
        let shown = async {
            tokio::time::sleep(SHOWN_AFTER).await;
            let _shown = conversation.status.show(Fact::Running(tool.name.clone()));
            std::future::pending().await
        };
        tokio::select! {
            result = self.run(invocation, call, &stop) => result.unwrap_or_else(|why| Err(why).into()),
            never = shown => never,
        }
    }

    async fn run(
        self: &Arc<Self>,
        invocation: Invocation,
        call: Option<String>,
        stop: &CancellationToken,
    ) -> Result<ToolResult, String> {
        let Invocation { served, arguments, arrived, budget, .. } = invocation.clone();
        let tool = &served.tool;
        let limit = self.timeout(tool);
        let left = || limit.max(self.options.block).saturating_sub(arrived.elapsed());
        let started = async {
            let checked = timeout(left(), tool.schema.check(&arguments)).await;
            let checked = checked.map_err(
                |_| "Not started: checking the arguments against input_schema did not finish.",
            )?;
            checked.map_err(|error| format!("Invalid arguments for {}: {error}", tool.name))?;
            let permit = self.permit(left()).await?;
            // Time before the start shortens the run only as far as the client's timeout demands.
            let is_short = budget.is_none() && left() < limit;
            let delay = Some(arrived.elapsed()).filter(|delay| delay.as_secs() > 0 && is_short);
            let limit = if delay.is_some() { left() } else { limit };
            // This tells the thread when nobody waits for it any more.
            let given_up = stop.child_token();
            let (this, _waiting) = (self.clone(), given_up.clone().drop_guard());
            let launched = disk::within(limit.max(DISK_TIME), move || {
                launch(
                    &invocation.served.tool,
                    &invocation.arguments,
                    &this.spills,
                    budget.is_some(),
                    |command| {
                        if given_up.is_cancelled() {
                            return Err("Cancelled.".into());
                        }
                        Ok(this.configure(command, &invocation, call).timeout(limit))
                    },
                )
            });
            let stuck = || {
                format!("{} timed out before it had started: a disk does not answer.", tool.name)
            };
            Ok::<_, String>((launched.await.ok_or_else(stuck)??, delay, permit))
        };
        let ((running, mut files), delay, _permit) =
            stop.run_until_cancelled(started).await.ok_or("Cancelled.")??;
        let report = running.cancel_on(stop.cancelled()).await;
        if let Some(jobs) = report.jobs() {
            self.jobs.add(jobs, self.stop.clone());
        }
        let subject = match delay.filter(|_| !report.success()) {
            Some(delay) => format!("{} queued for {}, then", tool.name, show_duration(delay)),
            None => tool.name.clone(),
        };
        // It also fits into one `wait`.
        let room = budget.map(|_| room_for_notes(budget) - weight(&head(&tool.name, false)));
        let finished = Finished { served: &served, subject: &subject, report: &report };
        let (result, is_cut) = finished.result(&self.secrets, room);
        if files.is_any() {
            let (spills, size) = (self.spills.clone(), report.spill().map_or(0, Spill::written));
            let tidy = move || {
                if is_cut && let Some(file) = files.spill.take() {
                    spills.keep(file, size);
                }
                drop(files);
            };
            disk::within(DISK_TIME, tidy).await;
        }
        Ok(result)
    }

    async fn permit(&self, limit: Duration) -> Result<SemaphorePermit<'_>, String> {
        timeout(limit, self.permits.acquire()).await.ok().and_then(Result::ok).ok_or_else(|| {
            format!(
                "Not started: timed out in the queue, as only {} tools run at once. Call it again.",
                self.options.concurrency
            )
        })
    }

    /// The tool's own limits beat the flags, which beat the variables.
    fn timeout(&self, tool: &Definition) -> Duration {
        tool.timeout
            .or(self.options.limits.timeout)
            .or(self.options.settings.run_timeout())
            .unwrap_or(DEFAULT_TIMEOUT)
    }

    fn configure(
        &self,
        mut command: Command,
        invocation: &Invocation,
        call: Option<String>,
    ) -> Command {
        let Invocation { served: Served { tool, .. }, conversation, budget, .. } = invocation;
        if budget.is_some() {
            command = command.non_interactive().clean();
        }
        if tool.pty {
            command = command.pty(TerminalSize::default());
        }
        let command = (tool.env.iter().fold(command, Command::pass_env))
            .env_remove(CLAUDE_TOKEN)
            .settings(&self.options.settings)
            .env("UNWEDGE_SESSION", conversation.link.id())
            .env_remove("UNWEDGE_CALL")
            .envs(call.map(|id| ("UNWEDGE_CALL", id)))
            .background(tool.background)
            .end_jobs_with_host()
            .detached(tool.detached);
        let max_output = tool.max_output.or(self.options.limits.max_output);
        let command = RunLimits { max_output, ..self.options.limits }.apply(command);
        let command = tool.max_memory.into_iter().fold(command, Command::max_memory);
        tool.cwd.iter().fold(command, Command::current_dir)
    }
}

/// The line before a result that comes through `wait`.
fn head(tool: &str, is_success: bool) -> String {
    format!("The tool {tool} has {}:\n", if is_success { "finished" } else { "failed. Its result" })
}
