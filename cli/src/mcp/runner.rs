//! One call of a user's tool: its arguments checked, a permit taken, and its handler run.

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use unwedge_tokio::{Command, Settings, show_duration};

use crate::shared::flags::Limits;
use crate::shared::message::{Answer, describe_failure};
use crate::tools::{Definition, Handler};

/// Clients give up at 60 s, and the report needs the grace and the linger on top.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(50);

#[derive(Debug)]
pub struct Runner {
    limits: Limits,
    concurrency: NonZeroU16,
    /// `--block`: how long the client is known to wait.
    block: Duration,
    settings: Settings,
    session_id: String,
    permits: Semaphore,
}

impl Runner {
    pub fn new(
        limits: Limits,
        concurrency: NonZeroU16,
        block: Duration,
        settings: Settings,
        session_id: &str,
    ) -> Self {
        let permits = Semaphore::new(concurrency.get().into());
        Self { limits, concurrency, block, settings, session_id: session_id.into(), permits }
    }

    /// A cancel stops the handler as a timeout would, so this future must not just be dropped.
    pub async fn call(
        &self,
        tool: Arc<Definition>,
        arguments: Value,
        arrived: Instant,
        cancel: &CancellationToken,
    ) -> Answer {
        let command = self.command(&tool)?;
        let limit = command.get_timeout();
        // Time before the start shortens the run only as far as the client's timeout demands.
        let left = || limit.max(self.block).saturating_sub(arrived.elapsed());
        let admitted = async {
            let input = checked(tool.clone(), arguments, left()).await?;
            Ok::<_, String>((input, self.permit(left()).await?))
        };
        let (input, _permit) = cancel.run_until_cancelled(admitted).await.ok_or("Cancelled.")??;
        let delay = Some(arrived.elapsed()).filter(|delay| delay.as_secs() > 0 && left() < limit);
        let command = command.timeout(if delay.is_some() { left() } else { limit });
        let (command, _file) = feed(command, input)
            .map_err(|error| format!("cannot write the arguments to a temporary file: {error}"))?;
        let report = command.run_until(cancel.cancelled()).await;
        let report = report.map_err(|error| format!("{}: {error}", tool.name))?;
        if report.success() {
            return Ok(report.stdout().text().trim().into());
        }
        let subject = match delay {
            Some(delay) => format!("{} queued for {}, then", tool.name, show_duration(delay)),
            None => tool.name.clone(),
        };
        Err(describe_failure(&subject, &report))
    }

    async fn permit(&self, limit: Duration) -> Result<SemaphorePermit<'_>, String> {
        timeout(limit, self.permits.acquire()).await.ok().and_then(Result::ok).ok_or_else(|| {
            format!(
                "Not started: timed out in the queue, as only {} tools run at once. Call it again.",
                self.concurrency
            )
        })
    }

    /// The tool's own limits beat the flags, which beat the variables.
    fn command(&self, tool: &Definition) -> Result<Command, String> {
        let command = tool.handler.command().map_err(|error| format!("{}: {error}", tool.name))?;
        let command = (tool.env.iter().fold(command, Command::pass_env))
            .timeout(DEFAULT_TIMEOUT)
            .settings(&self.settings)
            .env("UNWEDGE_SESSION", &self.session_id);
        let timeout = tool.timeout.or(self.limits.timeout);
        let max_output = tool.max_output.or(self.limits.max_output);
        let command = Limits { timeout, max_output, ..self.limits }.apply(command);
        Ok(tool.cwd.iter().fold(command, Command::current_dir))
    }
}

/// The arguments as JSON, if they fit. A schema can be slow, so it is kept off the server's thread.
async fn checked(tool: Arc<Definition>, arguments: Value, limit: Duration) -> Answer {
    let check = tokio::task::spawn_blocking(move || match tool.schema.check(&arguments) {
        Ok(()) => Ok(arguments.to_string()),
        Err(error) => Err(format!("Invalid arguments for {}: {error}", tool.name)),
    });
    let verdict = timeout(limit, check).await.ok().and_then(Result::ok);
    verdict.ok_or("Not started: checking the arguments against input_schema did not finish.")?
}

/// Hands over the arguments. The file, if one is needed, is deleted when it is dropped.
fn feed(command: Command, input: String) -> io::Result<(Command, Option<NamedTempFile>)> {
    let command = command.env_remove("TOOL_INPUT").env_remove("TOOL_INPUT_FILE");
    if "TOOL_INPUT=".len() + input.len() < Handler::MAX_WORD {
        return Ok((command.env("TOOL_INPUT", &input).stdin(input), None));
    }
    let mut file = tempfile::Builder::new().prefix("unwedge-input-").suffix(".json").tempfile()?;
    file.write_all(input.as_bytes())?;
    Ok((command.env("TOOL_INPUT_FILE", file.path()).stdin(input), Some(file)))
}
