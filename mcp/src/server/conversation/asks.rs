//! The built-in tools for asks and messages. Each may be dropped at any await, and loses nothing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::task::TaskTracker;
use unwedge_cli_common::connect;
use unwedge_cli_common::limits;
use unwedge_cli_common::message::{Answer, is_wanted, reply_to_fit};
use unwedge_tokio::{Ask, AskError, Delivery, Inert, Session, show_duration};

use super::bell::Remainder;
use super::inbox::{self, Inbox};
use super::link::BrokerLink;
use super::overview;
use super::status::{Fact, Status};
use super::unread::{Cancel, MORE, Note, Unread};
use crate::budget::{Budget, weight};
use crate::json::as_text;

/// How long an empty `wait` looks for an explanation.
const LOOK_AROUND: Duration = Duration::from_millis(500);
/// About the weight of the line that starts a message.
const HEAD: usize = 150;

#[derive(Debug, Deserialize)]
pub struct AskParams {
    to: String,
    message: String,
    timeout: Option<Value>,
}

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
    status: Status,
    work: TaskTracker,
    block: Duration,
    inbox: Mutex<Inbox>,
    /// Its receivers wake when there is a new note.
    unread: watch::Sender<Unread>,
    /// Each `wait` announces itself here, which ends the one before. So it has a receiver while there is one.
    listener: watch::Sender<()>,
    /// What the agent left unread when it last read.
    pub reads: watch::Sender<Remainder>,
    /// How many of the agent's calls are under way.
    calls: watch::Sender<usize>,
}

/// A call counts as under way until this is dropped.
#[derive(Debug)]
pub struct Calling(watch::Sender<usize>);

impl Drop for Calling {
    fn drop(&mut self) {
        self.0.send_modify(|calls| *calls -= 1);
    }
}

impl Asks {
    pub fn new(link: Arc<BrokerLink>, status: Status, work: TaskTracker, block: Duration) -> Self {
        Self {
            inbox: Inbox::new(link.id()).into(),
            link,
            status,
            work,
            block,
            unread: watch::Sender::default(),
            listener: watch::Sender::default(),
            reads: watch::Sender::default(),
            calls: watch::Sender::default(),
        }
    }

    pub fn begin_call(&self) -> Calling {
        self.calls.send_modify(|calls| *calls += 1);
        Calling(self.calls.clone())
    }

    /// Waits until the agent has gone idle with an ask that it has read, and names that. Each ask is
    /// named at most once.
    pub async fn forgotten(&self, session: &Session) -> String {
        let mut calls = self.calls.subscribe();
        loop {
            calls.wait_for(|calls| *calls == 0).await.expect("we hold the sender");
            let due = self.inbox.lock().reminder_due(session, Instant::now().into_std());
            // Only a call can read another ask.
            let next_call = calls.changed();
            let Some(due) = due else {
                next_call.await.expect("we hold the sender");
                continue;
            };
            if timeout_at(due.into(), next_call).await.is_err()
                && let Some(ask) = self.inbox.lock().remind(session)
            {
                return ask;
            }
        }
    }

    /// A line about the latest message, if it was one of very many with one session.
    pub fn rally(&self) -> Option<String> {
        self.inbox.lock().rallies.remark(Instant::now().into_std())
    }

    /// Keeps something for `wait`.
    pub fn note(&self, note: Note) {
        self.unread.send_modify(|unread| unread.push(note));
    }

    pub async fn note_undelivered(&self, session: &Session) {
        while let Some(news) = session.undelivered().await {
            self.note(self.inbox.lock().undelivered(&news));
        }
    }

    /// Waits until something should wake the agent and no `wait` is there to take it, and names that.
    pub async fn unheard(&self, session: &Session) -> Option<String> {
        let mut notes = self.unread.subscribe();
        loop {
            let noted = async { notes.wait_for(|it| it.cause().is_some()).await.ok()?.cause() };
            let cause = tokio::select! {
                cause = noted => cause?,
                message = session.peek_waking() => inbox::cause(&message?),
            };
            if self.listener.receiver_count() == 0 {
                return Some(cause);
            }
            self.listener.closed().await;
        }
    }

    pub async fn sessions(&self) -> Answer {
        let (sessions, graph) = self.with_session(connect::overview).await?;
        Ok(overview::sessions(self.link.id(), sessions, &graph))
    }

    pub async fn send(&self, MessageParams { to, message }: MessageParams) -> Answer {
        let send = async |session: &Session| {
            let sending = session.send(&to, &message);
            self.inbox.lock().sent(sending.id(), &to, &message);
            sending.await
        };
        let delivery = self.with_session(send).await?;
        Ok(delivered(delivery, &Inert(&to)))
    }

    pub async fn ask(
        self: &Arc<Self>,
        AskParams { to, message, timeout }: AskParams,
        request: &RequestId,
        budget: Option<Budget>,
    ) -> Answer {
        let timeout = timeout.map(|given| limits::parse_timeout(&as_text(&given))).transpose();
        let timeout =
            timeout.map_err(|why| format!("Invalid arguments for ask: timeout: {why}"))?;
        let due = Instant::now() + self.block;
        let session = self.link.session(due).await?;
        let mut ask = timeout.into_iter().fold(session.ask(&to, &message), Ask::timeout);
        self.inbox.lock().sent(ask.id(), &to, &message);
        let Ok(outcome) = timeout_at(due, &mut ask).await else {
            // The client may have given up unheard, so nobody can be said to be blocked any more.
            ask.release();
            let (waited, name) = (show_duration(self.block), Inert(&to).to_string());
            self.work.spawn(self.clone().follow(session, ask, name.clone()));
            return Ok(format!(
                "No answer from {name} within {waited}. The ask is still open, and the answer will \
                 come through `wait`. Do not ask again: call `wait`, now or after other work."
            ));
        };
        let mut inbox = self.inbox.lock();
        let (verdict, bare, note): (fn(String) -> Answer, _, _) = match outcome {
            Ok(reply) => (Ok, !reply.expects_reply(), inbox.read(&session, reply)),
            Err(error @ AskError::Failed { .. }) => {
                (Err, true, unanswered(&inbox, &ask, &Inert(&to), &error))
            }
            Err(error) => return Err(advice(&error)),
        };
        let (text, goes_on) = self.with_unread(|unread| unread.answer(request, budget, note, bare));
        if goes_on {
            self.reads.send_replace(Remainder::More);
        }
        verdict(text)
    }

    /// Keeps the end of a released ask for `wait`.
    async fn follow(self: Arc<Self>, session: Session, mut ask: Ask, to: String) {
        let outcome = (&mut ask).await;
        let mut inbox = self.inbox.lock();
        self.note(match outcome {
            Ok(reply) => inbox.read(&session, reply),
            Err(error) => unanswered(&inbox, &ask, &to, &error),
        });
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
        self.inbox.lock().mark_answered(&entry);
        let late = if in_time { "" } else { " The ask had ended, so the answer is marked late." };
        Ok(delivered(delivery, entry.ask.from()) + late)
    }

    pub async fn wait(
        &self,
        WaitParams { seconds }: WaitParams,
        request: &RequestId,
        budget: Option<Budget>,
    ) -> Answer {
        let asked = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        self.listener.send_replace(());
        let mut successor = self.listener.subscribe();
        tokio::select! {
            biased;
            _ = successor.changed() => Ok("A newer `wait` took over, and gets the messages.".into()),
            answer = self.listen(asked.unwrap_or(self.block).min(self.block), request, budget) => answer,
        }
    }

    async fn listen(&self, span: Duration, request: &RequestId, budget: Option<Budget>) -> Answer {
        let start = Instant::now();
        let session = self.link.session(start + self.block).await?;
        let (mut notes, mut listening, mut silence) = (self.unread.subscribe(), None, None);
        loop {
            let reminder = self.inbox.lock().review(&session);
            // No await comes between taking a message and returning it.
            let taken = self.take_ready(&session, request, budget);
            let empty = |why: String| {
                let next = reminder.unwrap_or("Call `wait` again to keep listening.".into());
                format!("No messages within {}. {next}{why}", show_duration(span))
            };
            if let Some(text) = taken.or_else(|| silence.take().map(empty)) {
                self.reads.send_replace(if self.count() > 0 {
                    Remainder::More
                } else {
                    Remainder::Nothing
                });
                return Ok(text);
            }
            if start.elapsed() >= span {
                let seen = timeout(LOOK_AROUND, connect::overview(&session))
                    .await
                    .ok()
                    .and_then(Result::ok);
                let why = seen.map(|(all, graph)| overview::silence(self.link.id(), &all, &graph));
                silence = Some(why.unwrap_or_default());
                continue;
            }
            listening.get_or_insert_with(|| self.status.show(Fact::Listening));
            tokio::select! {
                biased;
                _ = notes.changed() => {}
                message = session.take() => {
                    let message = message.ok_or_else(|| advice(&AskError::Closed))?;
                    self.note(self.inbox.lock().take(&session, message));
                }
                () = sleep_until(start + span) => {}
            }
        }
    }

    fn take_ready(
        &self,
        session: &Session,
        request: &RequestId,
        budget: Option<Budget>,
    ) -> Option<String> {
        let arrived = |room: usize| {
            let message = session.try_take()?;
            if weight(message.text()) + HEAD > room {
                message.put_back();
                return None;
            }
            Some(self.inbox.lock().take(session, message))
        };
        let (text, goes_on) = self.with_unread(|unread| unread.take(request, budget, arrived))?;
        // Some clients lose a second block after a large first one.
        Some(if budget.is_some() && !goes_on && self.count() > 0 { text + MORE } else { text })
    }

    /// A change that wakes nobody.
    fn with_unread<T: Default>(&self, change: impl FnOnce(&mut Unread) -> T) -> T {
        let mut result = T::default();
        self.unread.send_if_modified(|unread| {
            result = change(unread);
            false
        });
        result
    }

    /// The result of `request` is on its way.
    pub fn result_sent(&self, request: &RequestId) {
        self.with_unread(|unread| unread.sent(Instant::now().into_std(), request));
    }

    /// The result of `request` is with the client.
    pub fn result_written(&self, request: &RequestId) {
        self.with_unread(|unread| unread.written(request));
    }

    pub fn cancelled(&self, request: &RequestId, cancel: Cancel) {
        self.unread
            .send_modify(|unread| unread.cancelled(Instant::now().into_std(), request, cancel));
    }

    pub fn has_notes(&self) -> bool {
        self.unread.borrow().count() > 0
    }

    /// Whether it has read an ask whose sender still waits.
    pub fn owes_an_answer(&self) -> bool {
        self.link.connected().is_some_and(|session| self.inbox.lock().has_wanted(&session))
    }

    fn count(&self) -> usize {
        self.unread.borrow().count() + self.link.connected().map_or(0, |session| session.unread())
    }

    /// A line about unread messages, if there are any.
    pub fn hint(&self) -> Option<String> {
        match self.count() {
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

fn unanswered(inbox: &Inbox, ask: &Ask, to: &dyn std::fmt::Display, error: &AskError) -> Note {
    let head = format!("No answer from {to} to {}: ", inbox.our_ask(&ask.id()));
    Note::new(head, advice(error), Some("the end of an ask of yours".into()))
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
