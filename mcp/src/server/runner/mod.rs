//! Runs the user's tools.
//!
//! | Module | Has |
//! | --- | --- |
//! | this one | What all runs share, and the move of a slow tool to the background |
//! | [`tool_run`] | The steps of one run, from checking its arguments to deleting its files |
//! | [`launch`] | The start of the tool's process, with its arguments, variables and limits |
//! | [`result`] | The run's report, in words for the model |
//! | [`saved_output`] | The file with the output that did not fit into the result |

mod launch;
mod result;
mod saved_output;
mod tool_run;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use unwedge_adapter::internal::Jobs;
use unwedge_tokio::{Call, show_duration};

pub use self::result::ToolResult;
use self::tool_run::ToolRun;
use super::conversation::{Conversation, UnreadText};
use super::options::Options;
use crate::budget::Budget;
use crate::secrets::Secrets;
use crate::spills::Spills;
use crate::tools::{Arguments, Definition, Served};

/// A tool's timeout, if nothing sets another. Some clients give up on a tool call at 60 s, and
/// stopping the tool takes its grace and its linger on top of the timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(50);
/// If a tool's timeout is within `--block`, its tool call blocks for this much longer. The report
/// of a timeout then comes as the tool call's result, and not through `wait`. The length is an
/// estimate of the time that stopping a tool takes.
const TIME_FOR_REPORT: Duration = Duration::from_secs(4);

/// What the runs of all tools share.
#[derive(Debug)]
pub struct Runner {
    options: Arc<Options>,
    /// The secret values in the server's environment, which are masked in a tool's stderr.
    secrets: Secrets,
    /// Limits how many tools run at once.
    turns: Semaphore,
    pub spills: Arc<Spills>,
    /// What tools with `background = "keep"` have left running. It ends with the server.
    pub kept_jobs: Jobs,
    /// Cancelling this stops every tool, those in the background too.
    pub stop: CancellationToken,
}

/// A tool call for one of the user's tools.
#[derive(Debug)]
pub struct Invocation {
    pub served: Served,
    pub arguments: Arguments,
    /// When the tool call arrived, which is when the client's own timeout began.
    pub arrived: Instant,
    pub conversation: Arc<Conversation>,
    /// `None` if the result is for a program.
    pub budget: Option<Budget>,
}

impl Runner {
    pub fn new(options: Arc<Options>) -> Self {
        Self {
            turns: Semaphore::new(options.concurrency.get().into()),
            options,
            secrets: Secrets::of_this_process(&[]),
            spills: Arc::default(),
            kept_jobs: Jobs::default(),
            stop: CancellationToken::new(),
        }
    }

    /// Runs a tool, and returns its result. If the result is for a model and the tool outlasts
    /// `--block`, this returns early, and the real result comes through `wait`.
    ///
    /// `cancel` stops the tool as a timeout would, with SIGTERM first. So the caller should cancel
    /// and await this future, rather than drop it.
    pub async fn run(
        self: &Arc<Self>,
        invocation: Invocation,
        cancel: &CancellationToken,
    ) -> ToolResult {
        let block = self.block_for(&invocation.served.tool);
        let background_at = invocation.arrived + block;
        let is_for_model = invocation.budget.is_some();

        // While this `Call` is open, the agent counts as waiting for the asks and locks of the
        // tool's processes. It ends when this function returns, even if the tool goes on.
        let call = begin_call(&invocation.conversation);
        let run = Arc::new(ToolRun {
            runner: self.clone(),
            invocation,
            call_id: call.as_ref().map(|call| call.id().into()),
            stop: self.stop.child_token(),
        });

        let mut result = Box::pin(run.clone().complete());
        tokio::select! {
            biased;
            () = cancel.cancelled() => {
                // The agent has stopped waiting for the tool, though stopping the tool may take a
                // while.
                drop(call);
                run.stop.cancel();
                result.await
            }
            result = &mut result => result,
            () = sleep_until(background_at), if is_for_model => {
                continue_in_background(&run.invocation, result, block)
            }
        }
    }

    /// A tool's own timeout beats the flag, which beats the environment.
    fn timeout_for(&self, tool: &Definition) -> Duration {
        tool.timeout
            .or(self.options.limits.timeout)
            .or(self.options.settings.run_timeout())
            .unwrap_or(DEFAULT_TIMEOUT)
    }

    /// How long a tool may hold up a model.
    fn block_for(&self, tool: &Definition) -> Duration {
        let block = self.options.block;
        if self.timeout_for(tool) <= block { block + TIME_FOR_REPORT } else { block }
    }
}

/// `None` if the broker is away or has no `Call`s. The tool runs all the same.
fn begin_call(conversation: &Conversation) -> Option<Call> {
    conversation.link.connected()?.begin_call().ok()
}

/// Has a tool's `result` queued for `wait`, and returns what to tell the model meanwhile.
fn continue_in_background(
    invocation: &Invocation,
    result: impl Future<Output = ToolResult> + Send + 'static,
    waited: Duration,
) -> ToolResult {
    let name = invocation.served.tool.name.clone();
    let still_running = format!(
        "{name} is still running after {}, and its result will come through `wait`. Do not \
         call it again: call `wait`, now or after other work.",
        show_duration(waited)
    );

    let messaging = invocation.conversation.messaging.clone();
    invocation.conversation.work.spawn(async move {
        let result = result.await;
        let heading = if result.is_error { failure_heading(&name) } else { success_heading(&name) };
        let wake_summary = format!("the result of the tool {name}");
        messaging.push_unread(UnreadText::new(heading, result.joined(), Some(wake_summary)));
    });
    ToolResult::success(still_running)
}

/// The line before a successful result that comes through `wait`.
fn success_heading(tool: &str) -> String {
    format!("The tool {tool} has finished:\n")
}

/// The line before a failed result that comes through `wait`. It must be at least as long as
/// [`success_heading`], since `ToolRun::make_result` leaves room for this one in either case.
fn failure_heading(tool: &str) -> String {
    format!("The tool {tool} has failed. Its result:\n")
}
