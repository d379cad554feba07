//! Messages in words for the model, and the asks that it has read and not answered.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use unwedge_cli_common::clip;
use unwedge_cli_common::connect::is_named;
use unwedge_cli_common::message::{is_wanted, transcript};
use unwedge_tokio::{Inert, Message, MessageId, Session, Taken, Undelivered, show_duration};

use super::rally::Rallies;
use super::unread::Note;

/// How many asks are remembered, in each direction.
const REMEMBERED: usize = 1024;
/// An agent that has made no call for this long is taken for idle. One that works elsewhere looks the
/// same, which is why it is reminded only once.
const IDLE: Duration = Duration::from_secs(30);
const NO_ASKS: &str =
    "There is no ask to reply to. Call `wait` to read asks, or `send` for a message of your own.";

#[derive(Debug, Default)]
pub struct Inbox {
    /// Starts each `ask_id`, so that one from before a restart matches nothing.
    prefix: String,
    asks_read: u64,
    received: VecDeque<ReceivedAsk>,
    /// The start of each of our own messages, to say what later news is about.
    questions: VecDeque<(MessageId, String)>,
    pub rallies: Rallies,
}

#[derive(Clone, Debug)]
pub struct ReceivedAsk {
    pub id: String,
    pub ask: Message,
    /// It had ended by the last `wait`, so a bare `reply` is not meant for it if another is open.
    stale: bool,
    is_reminded: bool,
}

impl Inbox {
    pub fn new(session_id: &str) -> Self {
        Self { prefix: session_id.chars().take(4).collect(), ..Self::default() }
    }

    pub fn sent(&mut self, id: MessageId, to: &str, question: &str) {
        self.rallies.sent(to);
        if self.questions.len() == REMEMBERED {
            self.questions.pop_front();
        }
        self.questions.push_back((id, clip(question, 80)));
    }

    /// Such as `your ask "Is it safe?"`.
    pub fn our_ask(&self, id: &MessageId) -> String {
        self.our("ask", id)
    }

    fn our(&self, kind: &str, id: &MessageId) -> String {
        let known = self.questions.iter().rfind(|(sent, _)| sent == id);
        known.map_or("an earlier message".into(), |(_, start)| format!("your {kind} {start:?}"))
    }

    pub fn undelivered(&self, news: &Undelivered) -> Note {
        let (message, to, why) = (self.our("message", news.id()), news.to(), Inert(news.reason()));
        let text = format!("{to} has not handled {message}, as {why}.");
        Note::new(String::new(), text, Some("news of a message that you sent".into()))
    }

    /// As [`Self::read`], for a message that the broker keeps until the client has it.
    pub fn take(&mut self, session: &Session, taken: Taken) -> Note {
        let mut note = self.read(session, taken.clone());
        note.taken = Some(taken);
        note
    }

    /// A message in words. If it is an ask, it can be answered from now on.
    pub fn read(&mut self, session: &Session, message: Message) -> Note {
        self.rallies.received(Instant::now(), message.from());
        let cause = message.should_wake().then(|| cause(&message));
        let (from, text) = (sender(&message), transcript(&message));
        let head = match message.reply_to().map(|id| self.our_ask(id)) {
            Some(ask) if message.is_failure() => format!("{from} failed to answer {ask}"),
            Some(ask) if message.is_late() => format!("Late answer from {from} to {ask}"),
            Some(ask) => format!("Answer from {from} to {ask}"),
            None if message.expects_reply() => format!("Ask from {from}"),
            None => format!("Message from {from}"),
        };
        if !message.expects_reply() {
            return Note::new(format!("{head}:\n"), text, cause);
        }
        self.asks_read += 1;
        let id = format!("{}-{}", self.prefix, self.asks_read);
        let stale = !is_wanted(session, &message);
        let advice = match message.deadline().filter(|_| !stale) {
            Some(due) => {
                let left = due.saturating_duration_since(Instant::now()).as_secs_f64().ceil();
                let left = Duration::try_from_secs_f64(left).unwrap_or(Duration::MAX);
                format!("answer with `reply` within {}", show_duration(left))
            }
            None => "the asker has stopped waiting, and a `reply` would arrive late".into(),
        };
        if self.received.len() == REMEMBERED {
            self.received.remove(self.received.iter().position(|entry| entry.stale).unwrap_or(0));
        }
        self.received.push_back(ReceivedAsk {
            id: id.clone(),
            ask: message,
            stale,
            is_reminded: false,
        });
        Note::new(format!("{head} (ask_id {id}; {advice}):\n"), text, cause)
    }

    /// Notes which asks have ended, and lists those that still wait for an answer.
    pub fn review(&mut self, session: &Session) -> Option<String> {
        for entry in &mut self.received {
            entry.stale = !is_wanted(session, &entry.ask);
        }
        let open: Vec<_> = self.received.iter().filter(|entry| !entry.stale).collect();
        (!open.is_empty()).then(|| format!("Still waiting for your `reply`:{}", list(&open)))
    }

    /// When to remind an agent that makes no more calls of the asks that it has read. That leaves it at
    /// least half of their time.
    pub fn reminder_due(&self, session: &Session, now: Instant) -> Option<Instant> {
        let open = self.received.iter().filter(|it| !it.is_reminded && is_wanted(session, &it.ask));
        let left = open.map(|entry| entry.ask.remaining_less(Duration::ZERO)).min()?;
        Some(now + IDLE.min(left / 2))
    }

    /// Names the oldest open ask that it has not been reminded of, and counts that for all.
    pub fn remind(&mut self, session: &Session) -> Option<String> {
        let mut oldest = None;
        for entry in &mut self.received {
            if !entry.is_reminded && is_wanted(session, &entry.ask) {
                oldest
                    .get_or_insert_with(|| format!("{} (ask_id {})", cause(&entry.ask), entry.id));
            }
            entry.is_reminded = true;
        }
        oldest
    }

    pub fn has_wanted(&self, session: &Session) -> bool {
        self.received.iter().any(|entry| is_wanted(session, &entry.ask))
    }

    /// The one ask that a `reply` can mean.
    pub fn reply_target(&self, id: Option<&str>, to: Option<&str>) -> Result<ReceivedAsk, String> {
        let is_from = |entry: &ReceivedAsk, to: &str| {
            let (peer, to) = (entry.ask.from(), to.trim());
            is_named(peer, to)
                || entry.id == to
                || (to.len() >= 8 && peer.id().starts_with(to))
                || peer.id() == to
        };
        let mut meant: Vec<_> = (self.received.iter())
            .filter(|entry| id.is_none_or(|id| id.trim() == entry.id))
            .filter(|entry| to.is_none_or(|to| is_from(entry, to)))
            .collect();
        if meant.iter().any(|entry| !entry.stale) {
            meant.retain(|entry| !entry.stale);
        }
        let all = Vec::from_iter(&self.received);
        match &*meant {
            [entry] => Ok((*entry).clone()),
            [] if all.is_empty() => Err(NO_ASKS.into()),
            [] => Err(format!("No such ask. You can reply to:{}", list(&all))),
            several => Err(format!("Several asks are open, so give an ask_id:{}", list(several))),
        }
    }

    pub fn mark_answered(&mut self, answered: &ReceivedAsk) {
        self.rallies.sent(answered.ask.from().id());
        self.received.retain(|entry| entry.id != answered.id);
    }
}

/// A one-shot client's name is only a label, so the model should not try to write back to it.
fn sender(message: &Message) -> String {
    match message.from() {
        peer if !peer.is_one_shot() => peer.to_string(),
        peer if peer.name().is_some() => format!("{peer} (a command, not a session)"),
        _ => "a command".into(),
    }
}

/// How a doorbell's notice names a message. It may be typed into a terminal, or pass for the user's words.
pub fn cause(message: &Message) -> String {
    let kind = match message.reply_to() {
        Some(_) => "an answer",
        None if message.expects_reply() => "an ask",
        None => "a message",
    };
    let inert = |c: char| if c.is_alphanumeric() || "-_. ".contains(c) { c } else { '_' };
    match message.from().name() {
        Some(name) => {
            format!("{kind} from \"{}\"", name.chars().take(40).map(inert).collect::<String>())
        }
        None => kind.into(),
    }
}

/// The newest few.
fn list(asks: &[&ReceivedAsk]) -> String {
    let line = |ReceivedAsk { id, ask, .. }: &&ReceivedAsk| {
        format!("\n- ask_id {id} from {}: {:?}", sender(ask), clip(ask.text(), 200))
    };
    asks[asks.len().saturating_sub(20)..].iter().map(line).collect()
}
