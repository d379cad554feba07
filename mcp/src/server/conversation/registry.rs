//! All conversations of one server: opens and closes them as the [`Roster`] decides.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Conversation;
use super::roster::{MAX_CONVERSATIONS, Roster, RosterFull};
use crate::server::caller::Caller;
use crate::server::options::{Options, ParentCall};

/// The bounds on the time between two checks for idle conversations. The lower one keeps a tiny
/// `--forget-after` from causing a busy loop, and the upper one bounds how late a conversation
/// leaves.
const MIN_EXPIRY_PERIOD: Duration = Duration::from_millis(10);
const MAX_EXPIRY_PERIOD: Duration = Duration::from_secs(60);
/// How many times longer an idle conversation stays if the server holds unread text for it. The
/// broker keeps mail for a session that has left, but answers and tools' results would be lost.
/// With a `--forget-after` of an hour this makes a day, which is how long the broker keeps mail.
const UNREAD_TIMEOUT_FACTOR: u32 = 24;

/// The server's conversations.
#[derive(Debug)]
pub struct Conversations {
    options: Arc<Options>,
    roster: Mutex<Roster<Arc<Conversation>>>,
}

impl Conversations {
    /// Opens the first conversation, so that its agent can be asked before it has called a tool.
    pub fn start(options: Arc<Options>) -> Arc<Self> {
        let first = Conversation::open(options.clone(), "", options.parent);
        let roster = Mutex::new(Roster::new(first, Instant::now()));
        let conversations = Arc::new(Self { options, roster });
        tokio::spawn(conversations.clone().keep_expiring());
        conversations
    }

    /// Periodically closes the conversations that have been idle for `--forget-after`.
    async fn keep_expiring(self: Arc<Self>) {
        let forget_after = self.options.forget_after;
        // A conversation then leaves about a tenth late at most.
        let period = (forget_after / 10).clamp(MIN_EXPIRY_PERIOD, MAX_EXPIRY_PERIOD);
        let idle_timeout = |conversation: &Arc<Conversation>| {
            if conversation.messaging.has_queued_text() {
                forget_after.saturating_mul(UNREAD_TIMEOUT_FACTOR)
            } else {
                forget_after
            }
        };

        loop {
            sleep(period).await;
            let expired = self.roster.lock().expire(Instant::now(), is_busy, idle_timeout);
            for conversation in expired {
                tokio::spawn(conversation.leave());
            }
        }
    }

    /// The caller's conversation, which is opened if it is new. The error is for the model.
    pub fn find_or_open(&self, caller: &Caller) -> Result<Arc<Conversation>, String> {
        let thread = caller.thread.as_deref();
        // Only the conversation from start-up inherits the server's parent. Nothing shows that the
        // parent waits for a later window too, and in doubt no wait is declared (see `parents`).
        let open =
            |suffix: &str| Conversation::open(self.options.clone(), suffix, ParentCall::None);
        let found = self.roster.lock().find_or_open(Instant::now(), thread, is_busy, open);
        let found = found.map_err(|RosterFull| {
            format!(
                "This server has {MAX_CONVERSATIONS} other conversations at work. Try again later."
            )
        })?;

        if let Some(evicted) = found.evicted {
            tokio::spawn(evicted.leave());
        }
        found.conversation.identify(caller);
        Ok(found.conversation)
    }

    /// Waits until the oldest conversation has made its first attempt to connect to the broker, but
    /// only until that conversation is `max_age` old.
    pub async fn wait_for_first_attempt(&self, max_age: Duration) {
        let oldest = self.roster.lock().iter().next().cloned();
        if let Some(oldest) = oldest {
            oldest.link.wait_for_first_attempt(max_age).await;
        }
    }

    /// Calls `visit` with each conversation, under the roster's lock.
    pub fn visit_all(&self, visit: impl Fn(&Conversation)) {
        for conversation in self.roster.lock().iter() {
            visit(conversation);
        }
    }

    /// Has every conversation leave the broker, and waits for their work to end.
    pub async fn leave_all(&self) {
        let mut leaving = JoinSet::new();
        for conversation in self.roster.lock().iter() {
            leaving.spawn(conversation.clone().leave());
        }
        leaving.join_all().await;
    }
}

fn is_busy(conversation: &Arc<Conversation>) -> bool {
    conversation.is_busy()
}
