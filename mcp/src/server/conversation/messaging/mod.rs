//! The built-in tools through which an agent talks to other sessions.
//!
//! MCP lets a server reach a model only in the result of a tool call. So whatever arrives for the
//! agent stays unread until the agent calls `wait`: messages in the session's own inbox, and all
//! else in the [`UnreadQueue`].
//!
//! A client may cancel a tool call at any time, so each tool's future may be dropped at any await,
//! and loses no message if it is.
//!
//! | Module | Has |
//! | --- | --- |
//! | this one | The shared state, and the tools `sessions`, `send` and `reply` |
//! | [`ask`], [`wait`] | The two tools that block |
//! | [`unread`] | What the model has yet to read, and its division among results |
//! | [`history`] | What was sent and received, with the [`received_asks`] and the [`reply_loops`] |
//! | [`wake_reasons`] | The waits for something that should wake an idle agent |
//! | [`wording`], [`overview`] | The text that the model reads |

mod ask;
mod history;
mod overview;
mod received_asks;
mod reply_loops;
mod unread;
mod wait;
mod wake_reasons;
mod wording;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;
use unwedge_cli_common::connect;
use unwedge_cli_common::message::{Answer, is_wanted, reply_to_fit};
use unwedge_tokio::{AskError, Inert, Session};

use self::history::History;
use self::unread::UnreadQueue;
pub use self::unread::{CancelMeaning, UnreadText, room_in_result};
use super::link::BrokerAccess;
use super::status::Status;

/// The least time that the broker gets to answer a request, however short `--block` is. It is a
/// generous guess, so that a busy machine does not look like a broker that hangs.
const MIN_BROKER_TIMEOUT: Duration = Duration::from_secs(10);

/// The arguments of the `send` tool.
#[derive(Debug, Deserialize)]
pub struct SendParams {
    to: String,
    message: String,
}

/// The arguments of the `reply` tool.
#[derive(Debug, Deserialize)]
pub struct ReplyParams {
    message: String,
    ask_id: Option<String>,
    to: Option<String>,
    #[serde(default)]
    failed: bool,
}

/// What was still unread after the agent had read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeftUnread {
    Nothing,
    /// There is more, and the result has told the agent so.
    More,
}

/// The messaging tools of one conversation.
#[derive(Debug)]
pub struct Messaging {
    link: Arc<BrokerAccess>,
    status: Status,
    /// The conversation's work, to which each released ask is added.
    work: TaskTracker,
    /// How long `ask` and `wait` block.
    block: Duration,
    /// Whoever needs both this lock and that of `history` takes this one first.
    unread: Mutex<UnreadQueue>,
    history: Mutex<History>,
    /// Signalled when `unread` may have gained a text.
    unread_added: watch::Sender<()>,
    /// Signalled by each new `wait`, which ends the previous one. Only a `wait` in progress
    /// subscribes, so the count of receivers tells whether there is one.
    wait_started: watch::Sender<()>,
    /// Signalled each time that the agent reads.
    reads: watch::Sender<LeftUnread>,
    /// How many of the agent's tool calls are in progress.
    active_tool_calls: watch::Sender<usize>,
}

impl Messaging {
    pub fn new(
        link: Arc<BrokerAccess>,
        status: Status,
        work: TaskTracker,
        block: Duration,
    ) -> Self {
        Self {
            history: Mutex::new(History::new(link.id())),
            link,
            status,
            work,
            block,
            unread: Mutex::default(),
            unread_added: watch::Sender::new(()),
            wait_started: watch::Sender::new(()),
            reads: watch::Sender::new(LeftUnread::Nothing),
            active_tool_calls: watch::Sender::new(0),
        }
    }

    /// The `sessions` tool.
    pub async fn sessions(&self) -> Answer {
        let (sessions, graph) = self.request_from_broker(connect::overview).await?;
        Ok(overview::list_sessions(self.link.id(), sessions, &graph))
    }

    /// The `send` tool.
    pub async fn send(&self, SendParams { to, message }: SendParams) -> Answer {
        let send = async |session: &Session| {
            let sending = session.send(&to, &message);
            self.history.lock().record_sent(sending.id(), &to, &message);
            sending.await
        };
        let delivery = self.request_from_broker(send).await?;
        Ok(wording::delivery_status(delivery, &Inert(&to)))
    }

    /// The `reply` tool.
    pub async fn reply(&self, params: ReplyParams) -> Answer {
        let ask_id = non_blank(params.ask_id.as_deref());
        let asker = non_blank(params.to.as_deref());
        let ask = self.history.lock().received_asks.find(ask_id, asker)?;

        let answer = if params.failed { Err(params.message) } else { Ok(params.message) };
        let reply = async |session: &Session| {
            let is_in_time = is_wanted(session, &ask.message);
            let delivery = reply_to_fit(session, &ask.message, &answer).await?;
            let mut text = wording::delivery_status(delivery, ask.message.from());
            if !is_in_time {
                text += " The ask had ended, so the answer is marked late.";
            }
            Ok(text)
        };
        let text = self.request_from_broker(reply).await?;
        self.history.lock().record_reply(&ask);
        Ok(text)
    }

    /// Makes a request that a working broker answers at once. The error is for the model.
    async fn request_from_broker<T>(
        &self,
        request: impl AsyncFnOnce(&Session) -> Result<T, AskError>,
    ) -> Result<T, String> {
        let deadline = Instant::now() + self.block.max(MIN_BROKER_TIMEOUT);
        let session = self.link.session(deadline).await?;
        match timeout_at(deadline, request(&session)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => Err(wording::error_with_advice(&error)),
            Err(_elapsed) => Err(self.link.describe_timeout()),
        }
    }

    /// Queues a text for the agent's next `wait`.
    pub fn push_unread(&self, text: UnreadText) {
        self.unread.lock().push(text);
        self.unread_added.send_replace(());
    }

    /// Queues each bounce of the agent's mail for `wait`, until the session closes.
    pub async fn collect_bounces(&self, session: &Session) {
        while let Some(bounce) = session.undelivered().await {
            let text = self.history.lock().describe_bounce(&bounce);
            self.push_unread(text);
        }
    }

    /// Records that the result of `request` has been handed to the transport.
    pub fn result_sent(&self, request: &RequestId) {
        self.unread.lock().result_sent(Instant::now().into_std(), request);
    }

    /// Acknowledges the messages in the result of `request`, which has been written to the client.
    pub fn result_written(&self, request: &RequestId) {
        self.unread.lock().result_written(request);
    }

    /// Requeues the texts in the result of `request`, if the client's cancel has lost them.
    pub fn handle_cancel(&self, request: &RequestId, meaning: CancelMeaning) {
        self.unread.lock().handle_cancel(Instant::now().into_std(), request, meaning);
        self.unread_added.send_replace(());
    }

    /// Whether the server holds unread text, apart from the messages in the session's inbox.
    pub fn has_queued_text(&self) -> bool {
        self.unread.lock().count() > 0
    }

    /// Whether the agent has read an ask whose sender still waits.
    pub fn owes_an_answer(&self) -> bool {
        let Some(session) = self.link.connected() else { return false };
        self.history.lock().received_asks.is_any_wanted(&session)
    }

    /// The line that tells the model how many messages are unread, if any are.
    pub fn unread_count_line(&self) -> Option<String> {
        match self.unread_count() {
            0 => None,
            1 => Some("[unwedge] You have 1 unread message: call `wait` to read it.".into()),
            count => Some(format!("[unwedge] You have {count} unread messages: call `wait`.")),
        }
    }

    /// A warning for the model, if the latest message was part of a reply loop.
    pub fn take_reply_loop_warning(&self) -> Option<String> {
        self.history.lock().reply_loops.take_warning(Instant::now().into_std())
    }

    fn unread_count(&self) -> usize {
        let in_inbox = self.link.connected().map_or(0, |session| session.unread());
        self.unread.lock().count() + in_inbox
    }
}

/// Trims an optional argument. Models often send a blank string for one that they mean to omit.
fn non_blank(argument: Option<&str>) -> Option<&str> {
    match argument?.trim() {
        "" => None,
        trimmed => Some(trimmed),
    }
}
