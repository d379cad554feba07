//! The built-in tools for asks and messages. Each may be dropped at any await, and loses nothing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout_at};
use unwedge_tokio::{Ask, AskError, Delivery, Inert, Session, SessionInfo, show_duration};

use super::inbox::{Inbox, Note};
use super::link::BrokerLink;
use crate::shared::connect::overview;
use crate::shared::message::{Answer, is_wanted, reply_to_fit, transcript};
use crate::shared::view::{ShortIds, View};

/// A `wait` takes no further message once its result is this long. Clients cut long results.
const BATCH_BYTES: usize = 16 << 10;

#[derive(Debug, Deserialize)]
pub struct MessageParams {
    to: String,
    message: String,
}

#[derive(Debug, Deserialize)]
pub struct ReplyParams {
    message: String,
    ask_id: Option<String>,
    to: Option<String>,
    #[serde(default)]
    failed: bool,
}

#[derive(Debug, Deserialize)]
pub struct WaitParams {
    seconds: Option<f64>,
}

#[derive(Debug)]
pub struct Asks {
    link: Arc<BrokerLink>,
    block: Duration,
    inbox: Mutex<Inbox>,
    noted: Notify,
    /// Each `wait` announces itself here, which ends the one before.
    listener: watch::Sender<()>,
}

impl Asks {
    pub fn start(link: Arc<BrokerLink>, block: Duration) -> Arc<Self> {
        let asks = Arc::new(Self {
            inbox: Mutex::new(Inbox::new(link.id())),
            link,
            // Further off, an `Instant` could overflow.
            block: block.min(Duration::from_secs(u32::MAX.into())),
            noted: Notify::new(),
            listener: watch::Sender::new(()),
        });
        tokio::spawn(asks.clone().note_undelivered());
        asks
    }

    async fn note_undelivered(self: Arc<Self>) -> Option<()> {
        let session = self.link.when_connected().await?;
        loop {
            let news = session.undelivered().await?;
            self.inbox.lock().note_undelivered(&news);
            self.noted.notify_one();
        }
    }

    pub async fn sessions(&self) -> Answer {
        let (mut sessions, graph) = self.with_session(overview).await?;
        sessions.sort_by_key(|info| info.peer().id() != self.link.id());
        let (view, ids) = (View::of(&graph), ShortIds::of(sessions.iter().map(SessionInfo::peer)));
        let line = |info: &SessionInfo| {
            let peer = info.peer();
            let you = if peer.id() == self.link.id() { " (you)" } else { "" };
            let facts = [("", info.model()), ("in ", info.cwd()), ("", info.status())];
            let facts = facts.into_iter().filter_map(|(label, fact)| {
                fact.filter(|fact| !fact.is_empty()).map(|fact| format!(", {label}{}", Inert(fact)))
            });
            let waits = (view.waits_of(peer.id()))
                .map(|wait| format!(", waiting for {} ({})", view.label(wait.to), wait.summary()));
            let others = view.other_waits_of(peer.id()).map(|what| format!(", waiting for {what}"));
            let details: String = facts.chain(waits).chain(others).collect();
            format!("- {peer}{you}: id {}{details}", ids.get(peer.id()))
        };
        let alone = (sessions.len() < 2).then(|| "No other session is connected.".into());
        Ok(sessions.iter().map(line).chain(alone).collect::<Vec<_>>().join("\n"))
    }

    pub async fn send(&self, MessageParams { to, message }: MessageParams) -> Answer {
        let send = async |session: &Session| {
            let sending = session.send(&to, &message);
            self.inbox.lock().sent(sending.id(), &message);
            sending.await
        };
        let delivery = self.with_session(send).await?;
        Ok(delivered(delivery, &Inert(&to)))
    }

    pub async fn ask(self: &Arc<Self>, params: MessageParams, request: &RequestId) -> Answer {
        let (MessageParams { to, message }, due) = (params, Instant::now() + self.block);
        let session = self.link.session(due).await?;
        let mut ask = session.ask(&to, &message);
        self.inbox.lock().sent(ask.id(), &message);
        let Ok(outcome) = timeout_at(due, &mut ask).await else {
            // The client may have given up unheard, so nobody can be said to be blocked any more.
            ask.release();
            let (waited, name) = (show_duration(self.block), Inert(&to).to_string());
            tokio::spawn(self.clone().follow(session, ask, name.clone()));
            return Ok(format!(
                "No answer from {name} within {waited}. The ask is still open, and the answer will \
                 come through `wait`. Do not ask again: call `wait`, now or after other work."
            ));
        };
        let mut inbox = self.inbox.lock();
        let (answer, note) = match outcome {
            Ok(reply) => {
                let bare = (!reply.expects_reply()).then(|| transcript(&reply));
                let note = inbox.read(&session, reply);
                (Ok(bare.unwrap_or_else(|| note.clone())), note)
            }
            Err(error @ AskError::Failed { .. }) => {
                (Err(error.to_string()), unanswered(&inbox, &ask, &Inert(&to), &error))
            }
            Err(error) => return Err(advice(&error)),
        };
        inbox.remember_result(request, vec![note.into()]);
        answer
    }

    /// Keeps the end of a released ask for `wait`.
    async fn follow(self: Arc<Self>, session: Session, mut ask: Ask, to: String) {
        let outcome = (&mut ask).await;
        let mut inbox = self.inbox.lock();
        let note = match outcome {
            Ok(reply) => inbox.read(&session, reply),
            Err(error) => unanswered(&inbox, &ask, &to, &error),
        };
        inbox.notes.push_back(note.into());
        self.noted.notify_one();
    }

    pub async fn reply(&self, ReplyParams { message, ask_id, to, failed }: ReplyParams) -> Answer {
        let given = |field: Option<String>| field.filter(|text| !text.trim().is_empty());
        let entry =
            self.inbox.lock().reply_target(given(ask_id).as_deref(), given(to).as_deref())?;
        let answer = if failed { Err(message) } else { Ok(message) };
        let reply = async |session: &Session| {
            Ok((is_wanted(session, &entry.ask), reply_to_fit(session, &entry.ask, &answer).await?))
        };
        let (in_time, delivery) = self.with_session(reply).await?;
        self.inbox.lock().mark_answered(&entry.id);
        let late = if in_time { "" } else { " The ask had ended, so the answer is marked late." };
        Ok(delivered(delivery, entry.ask.from()) + late)
    }

    pub async fn wait(&self, WaitParams { seconds }: WaitParams, request: &RequestId) -> Answer {
        let asked = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let (span, start) = (asked.unwrap_or(self.block).min(self.block), Instant::now());
        self.listener.send_replace(());
        let mut successor = self.listener.subscribe();
        let listen = async {
            let session = self.link.session(start + self.block).await?;
            let mut items = Vec::new();
            let reminder = loop {
                let reminder = self.inbox.lock().review(&session);
                // No await comes between taking a message and returning it.
                self.take_ready(&session, &mut items);
                if !items.is_empty() || start.elapsed() >= span {
                    break reminder;
                }
                tokio::select! {
                    biased;
                    () = self.noted.notified() => {}
                    message = session.take() => {
                        let message = message.ok_or_else(|| advice(&AskError::Closed))?;
                        let mut inbox = self.inbox.lock();
                        let note = inbox.take(&session, message);
                        inbox.notes.push_back(note);
                    }
                    () = sleep_until(start + span) => {}
                }
            };
            if items.is_empty() {
                let next = reminder.unwrap_or("Call `wait` again to keep listening.".into());
                return Ok(format!("No messages within {}. {next}", show_duration(span)));
            }
            let text = Vec::from_iter(items.iter().map(|note| &*note.text)).join("\n\n");
            self.inbox.lock().remember_result(request, items);
            Ok(text)
        };
        tokio::select! {
            biased;
            _ = successor.changed() => Ok("A newer `wait` took over, and gets the messages.".into()),
            answer = listen => answer,
        }
    }

    fn take_ready(&self, session: &Session, items: &mut Vec<Note>) {
        let (mut inbox, mut bytes) = (self.inbox.lock(), 0);
        while bytes < BATCH_BYTES
            && let Some(item) =
                inbox.notes.pop_front().or_else(|| Some(inbox.take(session, session.try_take()?)))
        {
            bytes += item.text.len();
            items.push(item);
        }
    }

    /// The result of `request` is with the client.
    pub fn result_written(&self, request: &RequestId) {
        self.inbox.lock().result_written(request);
    }

    /// The client has cancelled `request`, so it ignores the result if one is on its way.
    pub fn cancelled(&self, request: &RequestId) {
        self.inbox.lock().restore_unread(request);
        self.noted.notify_one();
    }

    /// A line about unread messages, if there are any.
    pub fn hint(&self) -> Option<String> {
        let notes = self.inbox.lock().notes.len();
        match notes + self.link.connected().map_or(0, |session| session.unread()) {
            0 => None,
            1 => Some("[unwedge] You have 1 unread message: call `wait` to read it.".into()),
            count => Some(format!("[unwedge] You have {count} unread messages: call `wait`.")),
        }
    }

    /// A request that a working broker answers at once.
    async fn with_session<T>(
        &self,
        request: impl AsyncFnOnce(&Session) -> Result<T, AskError>,
    ) -> Result<T, String> {
        // A short `--block` is no reason to hurry the broker.
        let due = Instant::now() + self.block.max(Duration::from_secs(10));
        let session = self.link.session(due).await?;
        let outcome = timeout_at(due, request(&session)).await;
        outcome.map_err(|_| self.link.does_not_answer())?.map_err(|error| advice(&error))
    }
}

fn delivered(delivery: Delivery, to: &dyn std::fmt::Display) -> String {
    if delivery != Delivery::Queued {
        return format!("Delivered to {to}.");
    }
    format!("The message is queued: {to} is not connected, and gets it if back in 24 hours.")
}

fn unanswered(inbox: &Inbox, ask: &Ask, to: &dyn std::fmt::Display, error: &AskError) -> String {
    format!("No answer from {to} to {}: {}", inbox.our_ask(&ask.id()), advice(error))
}

/// The error, and what a model should do about it.
fn advice(error: &AskError) -> String {
    let next = match error {
        AskError::Deadlock { cycle, .. } if cycle.sessions().len() > 1 => {
            "Nothing was sent. Call `wait` to read what you were asked, answer it with `reply`, and \
             only then ask again. If no ask is there, finish your work, or use `send`."
        }
        AskError::NotFound { .. } | AskError::Ambiguous { .. } | AskError::PeerLeft { .. } => {
            "Call `sessions` to see who is connected."
        }
        AskError::TimedOut { .. } => "Go on without it. A late answer would come through `wait`.",
        AskError::BrokerLost => "The server reconnects by itself; try again in a moment.",
        AskError::TooLarge { .. } => "Write it to a file, and send the path.",
        _ => return error.to_string(),
    };
    format!("{error}\n{next}")
}
