//! The `wait` tool: returns what is unread, or blocks until something arrives.

use std::time::Duration;

use rmcp::model::RequestId;
use serde::Deserialize;
use tokio::time::{Instant, sleep_until, timeout};
use unwedge_cli_common::connect;
use unwedge_cli_common::message::Answer;
use unwedge_tokio::{AskError, Session, show_duration};

use super::unread::UnreadText;
use super::{LeftUnread, Messaging, overview, wording};
use crate::budget::{Budget, weight};
use crate::server::conversation::status::StatusItem;

/// How long a `wait` that has found nothing gives the broker to list the other sessions. This comes
/// on top of `--block`, so it is short.
const OVERVIEW_TIMEOUT: Duration = Duration::from_millis(500);
/// An estimate of the [`weight`] of the heading that is put before a message, such as `Ask from bob
/// (ask_id 3fa2-1; …):`. If it is too low, a message may leave the inbox and then not fit into the
/// result. That message waits in the unread queue for the next result.
const HEADING_WEIGHT: usize = 150;
const MORE_TO_READ: &str = "\n\n[unwedge] There is more to read: call `wait` again.";

/// The arguments of the `wait` tool.
#[derive(Debug, Deserialize)]
pub struct WaitParams {
    /// Shortens the time for which the tool blocks.
    seconds: Option<f64>,
}

impl Messaging {
    /// The `wait` tool, for the tool call `request`.
    ///
    /// A newer `wait` ends this one, since a client may abandon a tool call without cancelling it,
    /// and the messages in that tool call's result would be lost.
    pub async fn wait(
        &self,
        params: WaitParams,
        request: &RequestId,
        budget: Option<Budget>,
    ) -> Answer {
        let duration = match params.seconds.map(Duration::try_from_secs_f64) {
            Some(Ok(requested)) => requested.min(self.block),
            // The schema refuses a negative number, so an error means one that is far too large.
            Some(Err(_)) | None => self.block,
        };

        // The signal ends an older `wait`. This one subscribes afterwards, so as not to end itself.
        self.wait_started.send_replace(());
        let mut newer_wait = self.wait_started.subscribe();
        tokio::select! {
            biased;
            Ok(()) = newer_wait.changed() => {
                Ok("A newer `wait` took over, and gets the messages.".into())
            }
            answer = self.listen(duration, request, budget) => answer,
        }
    }

    async fn listen(
        &self,
        duration: Duration,
        request: &RequestId,
        budget: Option<Budget>,
    ) -> Answer {
        let start = Instant::now();
        let session = self.link.session(start + self.block).await?;
        let mut unread_added = self.unread_added.subscribe();
        // A `wait` that returns at once never shows in the status.
        let mut listening_status = None;

        loop {
            if let Some(text) = self.read_available(&session, request, budget) {
                return Ok(text);
            }
            if start.elapsed() >= duration {
                break;
            }
            if listening_status.is_none() {
                listening_status = Some(self.status.show(StatusItem::Listening));
            }
            tokio::select! {
                biased;
                Ok(()) = unread_added.changed() => {}
                message = session.take() => {
                    let Some(message) = message else {
                        return Err(wording::error_with_advice(&AskError::Closed));
                    };
                    let text = self.history.lock().record_unacknowledged(&session, message);
                    self.push_unread(text);
                }
                () = sleep_until(start + duration) => {}
            }
        }

        let explanation = self.explain_silence(&session).await;
        // Something may have arrived while the broker was asked for that explanation.
        if let Some(text) = self.read_available(&session, request, budget) {
            return Ok(text);
        }
        // Even a `wait` that has found nothing counts as a read, so the agent may be woken again.
        self.announce_read();
        let next_step = match self.history.lock().received_asks.list_open() {
            Some(asks) => format!("Still waiting for your `reply`:{asks}"),
            None => "Call `wait` again to keep listening.".into(),
        };
        Ok(format!("No messages within {}. {next_step}{explanation}", show_duration(duration)))
    }

    /// Fills a result with what is unread now, or returns `None` if nothing is.
    ///
    /// The caller must return the text with no await in between: if its future were dropped there,
    /// the model would not get the messages.
    fn read_available(
        &self,
        session: &Session,
        request: &RequestId,
        budget: Option<Budget>,
    ) -> Option<String> {
        self.history.lock().received_asks.mark_ended(session);
        let next_in_inbox = |room| self.take_from_inbox(session, room);
        let result = self.unread.lock().fill_wait_result(request, budget, next_in_inbox)?;
        self.announce_read();

        // `ToolCall::lay_out` adds a count of the unread messages as a separate block, but some
        // clients drop a block that follows a large one. So a model is also told in the text
        // itself, unless that already ends by asking it to fetch the next part.
        if budget.is_some() && !result.has_next_part && self.unread_count() > 0 {
            return Some(result.text + MORE_TO_READ);
        }
        Some(result.text)
    }

    /// The next message in the session's inbox, unless it is likely to weigh more than `room`.
    fn take_from_inbox(&self, session: &Session, room: usize) -> Option<UnreadText> {
        let message = session.try_take()?;
        if weight(message.text()) + HEADING_WEIGHT > room {
            message.put_back();
            return None;
        }
        Some(self.history.lock().record_unacknowledged(session, message))
    }

    /// Tells the conversation's `WakeTask` that the agent has read, so that it may be woken again.
    fn announce_read(&self) {
        let left = if self.unread_count() > 0 { LeftUnread::More } else { LeftUnread::Nothing };
        self.reads.send_replace(left);
    }

    /// Lines that say why nothing may have come. They are optional, so there are none if the
    /// broker is slow or gone.
    async fn explain_silence(&self, session: &Session) -> String {
        match timeout(OVERVIEW_TIMEOUT, connect::overview(session)).await {
            Ok(Ok((sessions, graph))) => {
                overview::explain_silence(self.link.id(), &sessions, &graph)
            }
            Ok(Err(_)) | Err(_) => String::new(),
        }
    }
}
