//! The conversations of one server.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::one::{Conversation, ParentCall};
use super::roster::{Full, MAX_CONVERSATIONS, Roster};
use crate::server::Options;
use crate::server::caller::Caller;

#[derive(Debug)]
pub struct Conversations {
    options: Arc<Options>,
    roster: Mutex<Roster<Arc<Conversation>>>,
}

impl Conversations {
    /// Opens the first, so that it can be asked before it has called.
    pub fn start(options: Arc<Options>) -> Arc<Self> {
        let first = Conversation::open(options.clone(), "", options.parent);
        let forget_after = options.forget_after;
        let all = Arc::new(Self { options, roster: Roster::new(first, Instant::now()).into() });
        tokio::spawn(all.clone().forget(forget_after));
        all
    }

    async fn forget(self: Arc<Self>, idle: Duration) {
        loop {
            tokio::time::sleep(
                (idle / 10).clamp(Duration::from_millis(10), Duration::from_secs(60)),
            )
            .await;
            // The broker keeps messages for one that has left, but not answers or the results of tools.
            let patience = |it: &Arc<Conversation>| {
                idle.saturating_mul(if it.asks.has_notes() { 24 } else { 1 })
            };
            for gone in self.roster.lock().expire(Instant::now(), |it| it.is_busy(), patience) {
                tokio::spawn(gone.leave());
            }
        }
    }

    /// The caller's conversation, which is opened if it is new.
    pub fn enter(&self, caller: &Caller) -> Result<Arc<Conversation>, String> {
        let open =
            |ending: &str| Conversation::open(self.options.clone(), ending, ParentCall::None);
        let entered = self.roster.lock().enter(
            Instant::now(),
            caller.thread.as_deref(),
            |it| it.is_busy(),
            open,
        );
        let (conversation, displaced) = entered.map_err(|Full| {
            format!(
                "This server has {MAX_CONVERSATIONS} other conversations at work. Try again later."
            )
        })?;
        if let Some(displaced) = displaced {
            tokio::spawn(displaced.leave());
        }
        conversation.identify(caller);
        Ok(conversation)
    }

    /// Waits for the oldest one's first attempt to connect, but only while that is younger than `age`.
    pub async fn first_attempt(&self, age: Duration) {
        let oldest = self.roster.lock().all().next().cloned();
        if let Some(oldest) = oldest {
            oldest.link.first_attempt(age).await;
        }
    }

    pub fn each(&self, tell: impl Fn(&Conversation)) {
        for conversation in self.roster.lock().all() {
            tell(conversation);
        }
    }

    pub async fn leave(&self) {
        let leaving =
            JoinSet::from_iter(self.roster.lock().all().cloned().map(Conversation::leave));
        leaving.join_all().await;
    }
}
