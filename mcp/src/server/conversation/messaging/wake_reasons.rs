//! Waits for a reason to wake an idle agent: something unread, or an ask that it has not answered.

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use unwedge_tokio::Session;

use super::{LeftUnread, Messaging, wording};

/// Counts a tool call as in progress, until it is dropped.
#[derive(Debug)]
pub struct ToolCallGuard {
    active_tool_calls: watch::Sender<usize>,
}

impl Drop for ToolCallGuard {
    fn drop(&mut self) {
        self.active_tool_calls.send_modify(|count| *count -= 1);
    }
}

impl Messaging {
    /// Marks the agent as not idle, until the guard is dropped.
    pub fn begin_tool_call(&self) -> ToolCallGuard {
        self.active_tool_calls.send_modify(|count| *count += 1);
        ToolCallGuard { active_tool_calls: self.active_tool_calls.clone() }
    }

    /// A receiver that changes each time that the agent reads.
    pub fn watch_reads(&self) -> watch::Receiver<LeftUnread> {
        self.reads.subscribe()
    }

    /// Waits until something that should wake the agent is unread, with no `wait` in progress to
    /// return it. Gives its summary for a wake-up line, or `None` if the session has closed.
    pub async fn next_unread(&self, session: &Session) -> Option<String> {
        loop {
            let summary = tokio::select! {
                summary = self.next_queued_summary() => summary,
                message = session.peek_waking() => wording::wake_summary(&message?),
            };
            // Each `wait` holds a receiver of `wait_started` for as long as it blocks. So `closed`,
            // which completes when no receiver is left, means that it has ended.
            let is_wait_in_progress = self.wait_started.receiver_count() > 0;
            if !is_wait_in_progress {
                return Some(summary);
            }
            // That `wait` will probably return it, so look again once it has ended.
            self.wait_started.closed().await;
        }
    }

    /// Waits until the unread queue has a text that should wake the agent.
    async fn next_queued_summary(&self) -> String {
        let mut unread_added = self.unread_added.subscribe();
        loop {
            if let Some(summary) = self.unread.lock().first_wake_summary() {
                return summary;
            }
            unread_added.changed().await.expect("`self` holds the sender");
        }
    }

    /// Waits until the agent has gone idle with an ask that it has read and not answered. Gives
    /// that ask's summary for a wake-up line, at most once for each ask.
    pub async fn next_unanswered(&self, session: &Session) -> String {
        let mut tool_calls = self.active_tool_calls.subscribe();
        loop {
            tool_calls.wait_for(|count| *count == 0).await.expect("`self` holds the sender");

            let delay = self.history.lock().received_asks.reminder_delay(session);
            let Some(delay) = delay else {
                // No reminder is owed, and only a tool call can make the agent read another ask.
                tool_calls.changed().await.expect("`self` holds the sender");
                continue;
            };

            let stayed_idle =
                timeout_at(Instant::now() + delay, tool_calls.changed()).await.is_err();
            if stayed_idle
                && let Some(summary) = self.history.lock().received_asks.take_reminder(session)
            {
                return summary;
            }
        }
    }
}
