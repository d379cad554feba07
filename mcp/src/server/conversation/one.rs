//! One conversation: its session, and the tasks that keep that up to date.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::RequestId;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use unwedge_tokio::Session;
use uuid::Uuid;

use super::asks::Asks;
use super::link::BrokerLink;
use super::name::{DefaultName, Name};
use super::parent;
use super::status::Status;
use super::unread::Cancel;
use super::waking::Waking;
use crate::agent::{self, CLAUDE_SOCKET, CODEX_THREAD};
use crate::client::ClientKind;
use crate::server::Options;
use crate::server::caller::Caller;

/// How long a default name waits for the client to give its own.
const FIRST_REQUEST: Duration = Duration::from_secs(2);

/// Whether the call in which the server was started counts as waiting for a conversation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParentCall {
    Inherited,
    None,
}

#[derive(Debug)]
pub struct Conversation {
    pub link: Arc<BrokerLink>,
    pub asks: Arc<Asks>,
    pub status: Status,
    /// Its calls, released asks and background tools.
    pub work: TaskTracker,
    caller: watch::Sender<Option<Caller>>,
    left: CancellationToken,
}

impl Conversation {
    /// Its name is the server's, with this `ending`.
    pub fn open(options: Arc<Options>, ending: &str, parent: ParentCall) -> Arc<Self> {
        let link = Arc::new(BrokerLink::new(options.settings.clone(), Uuid::new_v4().to_string()));
        let (status, work, caller, left): (Status, TaskTracker, _, _) = Default::default();
        let asks = Arc::new(Asks::new(link.clone(), status.clone(), work.clone(), options.block));
        let opened = Arc::new(Self { link, asks, status, work, caller, left });
        let this = opened.clone();
        let ending = ending.to_owned();
        tokio::spawn(async move {
            this.left.run_until_cancelled(this.run(&options, ending, parent)).await
        });
        opened
    }

    async fn run(&self, options: &Options, ending: String, parent: ParentCall) {
        let Options { settings, ask_timeout, wake, limits, .. } = options;
        let call = if parent == ParentCall::Inherited {
            parent::call(settings.clone()).await
        } else {
            None
        };
        let name = match &options.name {
            Some(name) => Name::Given(format!("{name}{ending}")),
            None => Name::Default(DefaultName { client: self.clients_program().await, ending }),
        };
        let (session, _parents_wait) = self.link.connect(&name, *ask_timeout, call).await;
        let waking = Waking {
            flags: wake,
            settings,
            limits: *limits,
            asks: &self.asks,
            status: &self.status,
        };
        tokio::join!(
            self.asks.note_undelivered(&session),
            self.status.publish(&session),
            self.stand_for_its_shell(&session),
            waking.run(&session, self.caller.subscribe()),
        );
    }

    /// A client names itself in its first request, which it sends at once. Without one, this is empty.
    async fn clients_program(&self) -> String {
        let mut caller = self.caller.subscribe();
        match timeout(FIRST_REQUEST, caller.wait_for(Option::is_some)).await {
            Ok(Ok(known)) => known.as_ref().expect("that was waited for").program.clone(),
            _ => String::new(),
        }
    }

    /// Keeps open the call by which commands in the agent's shell find it.
    async fn stand_for_its_shell(&self, session: &Session) -> Option<()> {
        let id = |caller: &Option<Caller>| {
            let caller = caller.as_ref()?;
            match caller.client() {
                ClientKind::Claude => {
                    Some(agent::shell_call(CLAUDE_SOCKET, &agent::variable(CLAUDE_SOCKET)?))
                }
                ClientKind::Codex => Some(agent::shell_call(CODEX_THREAD, caller.thread.as_ref()?)),
                _ => None,
            }
        };
        let id =
            id(&*self.caller.subscribe().wait_for(|caller| id(caller).is_some()).await.ok()?)?;
        loop {
            self.status.until_listening(false).await;
            match session.begin_call_as(&id) {
                // An agent that listens is not blocked, so those commands are in the background.
                Ok(_call) => self.status.until_listening(true).await,
                // The broker is away, or is one without calls.
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    /// Notes who is calling. A thread is not forgotten when a later request names none.
    pub fn identify(&self, caller: &Caller) {
        self.caller.send_if_modified(|known| {
            let is_news = known.as_ref().is_none_or(|it| it.thread.is_none() && it != caller);
            if is_news {
                *known = Some(caller.clone());
            }
            is_news
        });
    }

    pub fn cancelled(&self, request: &RequestId) {
        let has_read =
            self.caller.borrow().as_ref().is_some_and(|it| it.client().cancels_what_it_has_read());
        self.asks.cancelled(
            request,
            if has_read { Cancel::FollowsTheResult } else { Cancel::DropsTheResult },
        );
    }

    pub fn is_busy(&self) -> bool {
        !self.work.is_empty() || self.asks.owes_an_answer()
    }

    /// Leaves the broker, and waits for its work to end.
    pub async fn leave(self: Arc<Self>) {
        self.left.cancel();
        self.work.close();
        tokio::join!(self.link.close(), self.work.wait());
    }
}
