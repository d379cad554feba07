//! The conversations of one server.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;
use uuid::Uuid;

use super::one::{Conversation, Options, ParentCall};
use super::roster::{Full, MAX_CONVERSATIONS, Roster};
use crate::mcp::client::Caller;

#[derive(Debug)]
pub struct Conversations {
    options: Arc<Options>,
    roster: Mutex<Roster<Arc<Conversation>>>,
}

impl Conversations {
    /// Opens the first, so that it can be asked before it has called.
    pub fn start(
        options: Options,
        name: Option<String>,
        parent: ParentCall,
        forget_after: Duration,
    ) -> Arc<Self> {
        let (options, id) = (Arc::new(options), Uuid::new_v4().to_string());
        let name = name.unwrap_or_else(|| {
            let folder = std::env::current_dir().unwrap_or_default();
            let folder = folder.file_name().map_or("mcp".into(), |name| name.to_string_lossy());
            format!("{folder}-{}", &id[..4])
        });
        let first = Conversation::open(options.clone(), id, name.clone(), parent);
        let all =
            Arc::new(Self { options, roster: Roster::new(name, first, Instant::now()).into() });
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
        let open = |name: &str| {
            Conversation::open(
                self.options.clone(),
                Uuid::new_v4().to_string(),
                name.into(),
                ParentCall::None,
            )
        };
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
        self.roster.lock().all().for_each(|it| tell(it));
    }

    pub async fn leave(&self) {
        let leaving =
            JoinSet::from_iter(self.roster.lock().all().cloned().map(Conversation::leave));
        leaving.join_all().await;
    }
}
