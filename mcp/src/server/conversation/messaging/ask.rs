//! The `ask` tool.
//!
//! An ask may stay open far longer than a client waits for a tool call. So the tool blocks only for
//! `--block`. After that the ask is released, and its outcome comes through `wait`. If the tool
//! call is cancelled before that, dropping its future withdraws the ask.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::RequestId;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use unwedge_cli_common::limits;
use unwedge_cli_common::message::Answer;
use unwedge_tokio::{Ask, AskError, Inert, Session, show_duration};

use super::unread::{Heading, UnreadText};
use super::{LeftUnread, Messaging, wording};
use crate::budget::Budget;
use crate::json::as_text;

/// The arguments of the `ask` tool.
#[derive(Debug, Deserialize)]
pub struct AskParams {
    to: String,
    message: String,
    /// A number of seconds, or a string such as `"30m"`.
    timeout: Option<Value>,
}

impl Messaging {
    /// The `ask` tool, for the tool call `request`.
    pub async fn ask(
        self: &Arc<Self>,
        AskParams { to, message, timeout }: AskParams,
        request: &RequestId,
        budget: Option<Budget>,
    ) -> Answer {
        let timeout = timeout.as_ref().map(parse_timeout).transpose()?;
        let block_until = Instant::now() + self.block;
        let session = self.link.session(block_until).await?;

        let mut ask = session.ask(&to, &message);
        if let Some(timeout) = timeout {
            ask = ask.timeout(timeout);
        }
        self.history.lock().record_sent(ask.id(), &to, &message);

        match timeout_at(block_until, &mut ask).await {
            Ok(Ok(reply)) => {
                // A reply that asks back needs its heading, which has the `ask_id`.
                let heading = if reply.expects_reply() { Heading::Show } else { Heading::Omit };
                let text = self.history.lock().record_received(&session, reply);
                Ok(self.return_outcome(request, budget, text, heading))
            }
            // The target has answered with a failure, whose text may be as long as any reply's.
            Ok(Err(error @ AskError::Failed { .. })) => {
                let text = self.describe_no_answer(&ask, &Inert(&to), &error);
                Err(self.return_outcome(request, budget, text, Heading::Omit))
            }
            Ok(Err(error)) => Err(wording::error_with_advice(&error)),
            Err(_elapsed) => Ok(self.continue_in_background(session, ask, &to)),
        }
    }

    /// As much of an ask's outcome as fits into one result. The rest comes through `wait`.
    fn return_outcome(
        &self,
        request: &RequestId,
        budget: Option<Budget>,
        outcome: UnreadText,
        heading: Heading,
    ) -> String {
        let result = self.unread.lock().fill_ask_result(request, budget, outcome, heading);
        // The rest of the outcome is unread now, and the result says so. Telling the `WakeTask`
        // gives the agent time to call `wait` by itself, before it is woken for that rest.
        if result.has_next_part {
            self.reads.send_replace(LeftUnread::More);
            self.unread_added.send_replace(());
        }
        result.text
    }

    /// Leaves `ask` open, has its outcome queued for `wait`, and returns what to tell the model.
    fn continue_in_background(
        self: &Arc<Self>,
        session: Session,
        mut ask: Ask,
        to: &str,
    ) -> String {
        // The agent is about to go on, so the ask must stop counting as a wait. That also lets the
        // target ask back.
        ask.release();

        let target = Inert(to).to_string();
        let text = format!(
            "No answer from {target} within {}. The ask is still open, and the answer will \
             come through `wait`. Do not ask again: call `wait`, now or after other work.",
            show_duration(self.block)
        );

        let this = self.clone();
        self.work.spawn(async move {
            let outcome = match (&mut ask).await {
                Ok(reply) => this.history.lock().record_received(&session, reply),
                Err(error) => this.describe_no_answer(&ask, &target, &error),
            };
            this.push_unread(outcome);
        });
        text
    }

    fn describe_no_answer(&self, ask: &Ask, target: &dyn Display, error: &AskError) -> UnreadText {
        let question = self.history.lock().quote_ask(&ask.id());
        UnreadText::new(
            format!("No answer from {target} to {question}: "),
            wording::error_with_advice(error),
            Some("the end of an ask of yours".into()),
        )
    }
}

fn parse_timeout(timeout: &Value) -> Result<Duration, String> {
    limits::parse_timeout(&as_text(timeout))
        .map_err(|reason| format!("Invalid arguments for ask: timeout: {reason}"))
}
