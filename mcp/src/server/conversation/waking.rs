//! Rings a conversation's doorbell when its [`Bell`] says so.

use std::future::pending;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use unwedge_cli_common::limits::RunLimits;
use unwedge_tokio::{Session, Settings, show_duration};

use super::asks::Asks;
use super::bell::{Bell, MAX_RINGS, Verdict, WINDOW};
use super::doorbell::{NoDoorbell, Wake};
use super::status::{Fact, Status};
use crate::server::caller::Caller;

#[derive(Debug)]
pub struct Waking<'a> {
    pub flags: &'a Wake,
    pub settings: &'a Settings,
    pub limits: RunLimits,
    pub asks: &'a Asks,
    pub status: &'a Status,
}

impl Waking<'_> {
    /// Ends only if there is nothing to ring, or with the session.
    pub async fn run(
        self,
        session: &Session,
        mut caller: watch::Receiver<Option<Caller>>,
    ) -> Option<()> {
        let (mut bell, mut reads) = (Bell::new(Instant::now()), self.asks.reads.subscribe());
        let show = |words: String| self.status.show(Fact::Wake(words));
        let (mut stopped, mut _failed) = (None, None);
        loop {
            let known = caller.wait_for(Option::is_some).await.ok()?.clone()?;
            let doorbell = match self.flags.doorbell(&known)? {
                Ok(doorbell) => doorbell,
                Err(why) => {
                    if why != NoDoorbell::NotYet {
                        tracing::warn!("--wake has no effect: this client {why}");
                    }
                    let _shown = show(why.to_string());
                    caller.changed().await.ok()?;
                    continue;
                }
            };
            let due = async {
                let Some(from) = bell.armed() else { return pending().await };
                sleep_until(from).await;
                stopped.take();
                self.asks.unheard(session).await
            };
            let forgotten = async {
                if let Some(room) = bell.next_room() {
                    sleep_until(room).await;
                }
                self.asks.forgotten(session).await
            };
            let unread = tokio::select! {
                biased;
                _ = reads.changed() => {
                    bell.read(Instant::now(), *reads.borrow_and_update());
                    continue;
                }
                _ = caller.changed() => continue,
                unread = due => unread?,
                ask = forgotten => {
                    bell.remind(Instant::now());
                    let news = format!(
                        "{ask} still waits for your answer. Call its reply tool, mcp__unwedge__reply."
                    );
                    if let Err(why) = doorbell.ring(&news, self.settings, self.limits).await {
                        tracing::warn!("cannot remind {}: {why}", session.me());
                    }
                    continue;
                }
            };
            if bell.press(Instant::now()) == Verdict::Stop {
                let why = format!(
                    "doorbell stopped after {MAX_RINGS} rings in {}",
                    show_duration(WINDOW)
                );
                stopped = Some(show(format!("{why}, so it will not wake")));
                tracing::warn!(
                    "{why}: {} will not wake until it has called `wait` by itself",
                    session.me()
                );
                continue;
            }
            _failed = None;
            // Without a tool's full name, Claude uses its own messaging.
            let news =
                format!("{unread} is unread. Call its wait tool, mcp__unwedge__wait, to read it.");
            if let Err(why) = doorbell.ring(&news, self.settings, self.limits).await {
                tracing::warn!("cannot wake {}: {why}", session.me());
                _failed = Some(show("doorbell failed at its last ring, so it may not wake".into()));
                bell.failed(Instant::now());
            }
        }
    }
}
