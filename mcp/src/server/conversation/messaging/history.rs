//! Remembers what an agent has sent and read, and so can give each new message its context.

use std::collections::VecDeque;
use std::time::Instant;

use unwedge_cli_common::clip;
use unwedge_cli_common::message::{full_text, is_wanted};
use unwedge_tokio::{Inert, Message, MessageId, Session, Taken, Undelivered};

use super::received_asks::{ReceivedAsk, ReceivedAsks};
use super::reply_loops::ReplyLoops;
use super::unread::UnreadText;
use super::wording;

/// How many of the agent's own messages are remembered. It only bounds the memory, and is a
/// generous guess.
const MAX_SENT: usize = 1024;
/// How many characters of each message are remembered: about a line, by which the model can
/// recognise it.
const EXCERPT_LENGTH: usize = 80;

/// The recent messages of one conversation.
#[derive(Debug)]
pub struct History {
    /// The agent's own messages and asks, the oldest first.
    sent: VecDeque<SentMessage>,
    pub received_asks: ReceivedAsks,
    pub reply_loops: ReplyLoops,
}

#[derive(Debug)]
struct SentMessage {
    id: MessageId,
    /// The start of its text, which tells the model what a later answer or bounce is about.
    excerpt: String,
}

impl History {
    pub fn new(session_id: &str) -> Self {
        Self {
            sent: VecDeque::new(),
            received_asks: ReceivedAsks::new(session_id),
            reply_loops: ReplyLoops::default(),
        }
    }

    /// Records a message or an ask of the agent's. `to` is the name or id that the model gave.
    pub fn record_sent(&mut self, id: MessageId, to: &str, text: &str) {
        self.reply_loops.record_sent(to);
        if self.sent.len() == MAX_SENT {
            self.sent.pop_front();
        }
        self.sent.push_back(SentMessage { id, excerpt: clip(text, EXCERPT_LENGTH) });
    }

    /// Records that the agent has answered `ask`.
    pub fn record_reply(&mut self, ask: &ReceivedAsk) {
        self.reply_loops.record_sent(ask.message.from().id());
        self.received_asks.remove(&ask.ask_id);
    }

    /// Records a message for the agent, and returns it as text for the model. If it is an ask, the
    /// `reply` tool can answer it from now on.
    pub fn record_received(&mut self, session: &Session, message: Message) -> UnreadText {
        self.reply_loops.record_received(Instant::now(), message.from());

        let title = self.title(&message);
        let body = full_text(&message);
        let wake_summary =
            if message.should_wake() { Some(wording::wake_summary(&message)) } else { None };
        if !message.expects_reply() {
            return UnreadText::new(format!("{title}:\n"), body, wake_summary);
        }

        let deadline = if is_wanted(session, &message) { message.deadline() } else { None };
        let advice = wording::reply_advice(deadline);
        let ask_id = self.received_asks.add(session, message);
        UnreadText::new(format!("{title} (ask_id {ask_id}; {advice}):\n"), body, wake_summary)
    }

    /// As [`Self::record_received`], for a message from the session's inbox. It is acknowledged
    /// only once the client has all of its text.
    pub fn record_unacknowledged(&mut self, session: &Session, message: Taken) -> UnreadText {
        let text = self.record_received(session, Message::clone(&message));
        text.acknowledging(message)
    }

    /// Tells the model that mail of the agent's was undeliverable.
    pub fn describe_bounce(&self, bounce: &Undelivered) -> UnreadText {
        let message = self.quote("message", bounce.id());
        let reason = Inert(bounce.reason());
        let body = format!("{} has not handled {message}, as {reason}.", bounce.to());
        UnreadText::new(String::new(), body, Some("news of a message that you sent".into()))
    }

    /// Names an ask of the agent's, as in `your ask "Is it safe?"`.
    pub fn quote_ask(&self, id: &MessageId) -> String {
        self.quote("ask", id)
    }

    fn quote(&self, noun: &str, id: &MessageId) -> String {
        match self.sent.iter().rfind(|sent| sent.id == *id) {
            Some(sent) => format!("your {noun} {:?}", sent.excerpt),
            None => "an earlier message".into(),
        }
    }

    /// Says what kind of message this is, from whom, and what it answers.
    fn title(&self, message: &Message) -> String {
        let sender = wording::sender(message);
        match message.reply_to().map(|id| self.quote_ask(id)) {
            Some(ask) if message.is_failure() => format!("{sender} failed to answer {ask}"),
            Some(ask) if message.is_late() => format!("Late answer from {sender} to {ask}"),
            Some(ask) => format!("Answer from {sender} to {ask}"),
            None if message.expects_reply() => format!("Ask from {sender}"),
            None => format!("Message from {sender}"),
        }
    }
}
