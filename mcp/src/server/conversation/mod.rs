//! The server's sessions on the broker.
//!
//! A *conversation* is one window of the MCP client: one agent, with a session, unread messages
//! and waits of its own. Most clients start a server for each window, so most servers have a
//! single conversation. Codex shares one server among all of its windows in a folder.
//!
//! | Module | Owns |
//! | --- | --- |
//! | [`registry`] | All conversations of the server. The pure [`roster`] decides which ones exist. |
//! | [`link`], [`name`] | The connection to the broker, and the name under which it registers |
//! | [`messaging`] | The tools `sessions`, `ask`, `send`, `reply` and `wait`, and all that is unread |
//! | [`wake`] | When an idle agent is woken, and how |
//! | [`status`] | The status that other sessions see |
//! | [`parents`] | The waits between the agent, its parent session and its shell commands |

mod link;
mod messaging;
mod name;
mod parents;
mod registry;
mod roster;
mod status;
mod wake;

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::RequestId;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use self::link::BrokerAccess;
use self::messaging::{CancelMeaning, Messaging};
pub use self::messaging::{UnreadText, room_in_result};
use self::name::{DefaultName, Name};
pub use self::registry::Conversations;
use self::status::Status;
pub use self::status::StatusItem;
use self::wake::WakeTask;
use super::caller::{Caller, CallerWatch};
use super::options::{Options, ParentCall};

/// How long the choice of a default name waits for the client's first request, in which the client
/// names its program. Clients send that request at once.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// One agent's session, with all that the server keeps for that agent.
#[derive(Debug)]
pub struct Conversation {
    pub link: Arc<BrokerAccess>,
    pub messaging: Arc<Messaging>,
    pub status: Status,
    /// Tracks the agent's tool calls, its released asks, and its tools in the background.
    pub work: TaskTracker,
    /// `None` until the client has sent a request.
    caller: watch::Sender<Option<Caller>>,
    /// Stops the async task that runs [`Self::run`].
    stop_running: CancellationToken,
}

impl Conversation {
    /// Creates a conversation, and starts the async task that connects it to the broker.
    /// Its session has the server's name, followed by `name_suffix`.
    fn open(options: Arc<Options>, name_suffix: &str, parent: ParentCall) -> Arc<Self> {
        let link =
            Arc::new(BrokerAccess::new(options.settings.clone(), Uuid::new_v4().to_string()));
        let status = Status::default();
        let work = TaskTracker::new();
        let messaging = Messaging::new(link.clone(), status.clone(), work.clone(), options.block);
        let conversation = Arc::new(Self {
            link,
            messaging: Arc::new(messaging),
            status,
            work,
            caller: watch::Sender::new(None),
            stop_running: CancellationToken::new(),
        });

        let this = conversation.clone();
        let name_suffix = name_suffix.to_owned();
        tokio::spawn(async move {
            this.stop_running.run_until_cancelled(this.run(&options, name_suffix, parent)).await;
        });
        conversation
    }

    /// Connects, and then does the work that goes on between tool calls, such as waking the agent.
    async fn run(&self, options: &Options, name_suffix: String, parent: ParentCall) {
        let parent_call = match parent {
            ParentCall::Inherited => parents::inherited_call_id(&options.settings).await,
            ParentCall::None => None,
        };
        let name = match &options.name {
            Some(name) => Name::Given(format!("{name}{name_suffix}")),
            None => {
                let client = self.client_program().await;
                Name::Default(DefaultName { client, suffix: name_suffix })
            }
        };
        // `connected` also holds the parent's wait for this session, so it must live as long as the
        // work below.
        let connected = self.link.connect(&name, options.ask_timeout, parent_call).await;

        let session = &connected.session;
        let wake_task =
            WakeTask::new(options, session, &self.messaging, &self.status, self.watch_caller());
        tokio::join!(
            self.messaging.collect_bounces(session),
            self.status.publish(session),
            parents::keep_shell_call_open(session, &self.status, self.watch_caller()),
            wake_task.run(),
        );
    }

    fn watch_caller(&self) -> CallerWatch {
        CallerWatch::new(self.caller.subscribe())
    }

    /// The name of the client's program, or an empty string if the client is slow to give it.
    async fn client_program(&self) -> String {
        match timeout(FIRST_REQUEST_TIMEOUT, self.watch_caller().current()).await {
            Ok(caller) => caller.program,
            Err(_elapsed) => String::new(),
        }
    }

    /// Records who is calling. Once a request has given the id of a Codex window (its `threadId`),
    /// later requests change nothing. Otherwise one without an id, such as `tools/list`, would erase
    /// the id that is needed to wake that window.
    pub fn identify(&self, caller: &Caller) {
        self.caller.send_if_modified(|recorded| {
            let is_new = match recorded {
                Some(recorded) => recorded.thread.is_none() && recorded != caller,
                None => true,
            };
            if is_new {
                *recorded = Some(caller.clone());
            }
            is_new
        });
    }

    /// Handles the client's cancel of `request`, which may belong to another conversation.
    pub fn handle_cancel(&self, request: &RequestId) {
        let meaning = match &*self.caller.borrow() {
            Some(caller) if caller.client().cancels_after_result() => CancelMeaning::ResultWasRead,
            _ => CancelMeaning::ResultIsDropped,
        };
        self.messaging.handle_cancel(request, meaning);
    }

    /// Whether the agent has work under way or owes an answer, so that its session must stay.
    fn is_busy(&self) -> bool {
        !self.work.is_empty() || self.messaging.owes_an_answer()
    }

    /// Leaves the broker, and waits for the conversation's work to end.
    async fn leave(self: Arc<Self>) {
        self.stop_running.cancel();
        self.work.close();
        tokio::join!(self.link.close(), self.work.wait());
    }
}
