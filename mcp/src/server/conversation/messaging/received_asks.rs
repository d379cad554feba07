//! The asks that an agent has read and not yet answered.
//!
//! Each gets a short `ask_id`, by which the model can name it in `reply`. An ask stays here after
//! its sender has stopped waiting, since a late answer is still delivered.

use std::collections::VecDeque;
use std::time::Duration;

use unwedge_cli_common::clip;
use unwedge_cli_common::connect::is_named;
use unwedge_cli_common::message::is_wanted;
use unwedge_tokio::{Message, Session};

use super::wording;

/// How many asks are remembered. It only bounds the memory, and is a generous guess.
const MAX_ASKS: usize = 1024;
/// How many asks a list for the model shows, and how many characters of each. Together they keep a
/// list to about half of the default budget of a result.
const MAX_LISTED: usize = 20;
const EXCERPT_LENGTH: usize = 200;
/// How many characters of the session's id each `ask_id` starts with. The id is a random UUID, so
/// two runs of the server share these by a chance of 1 in 65,536.
const ID_PREFIX_LENGTH: usize = 4;
/// The shortest start of a session's id that counts as naming that session. It is the first group
/// of a UUID, which a name is most unlikely to match by chance.
const MIN_ABBREVIATED_ID: usize = 8;
/// An agent that has made no tool call for this long is taken to be idle. An agent that is busy
/// with other tools looks the same, which is why each ask gets only one reminder. The length is a
/// guess.
const IDLE_AFTER: Duration = Duration::from_secs(30);
const NO_ASKS: &str =
    "There is no ask to reply to. Call `wait` to read asks, or `send` for a message of your own.";

#[derive(Debug)]
pub struct ReceivedAsks {
    /// Starts each `ask_id`, so that an id which the model remembers from before the server's
    /// restart does not name a new ask.
    id_prefix: String,
    /// The number in the latest `ask_id`.
    latest_number: u64,
    /// The oldest first.
    asks: VecDeque<ReceivedAsk>,
}

#[derive(Clone, Debug)]
pub struct ReceivedAsk {
    pub ask_id: String,
    pub message: Message,
    /// Whether its sender had stopped waiting by the agent's latest `wait`. This is not kept
    /// current. If it were, a `reply` with no `ask_id` that the model writes for this ask could go
    /// to another one, just because this one has timed out meanwhile (see [`ReceivedAsks::find`]).
    has_ended: bool,
    was_reminded: bool,
}

impl ReceivedAsks {
    pub fn new(session_id: &str) -> Self {
        let id_prefix = session_id.chars().take(ID_PREFIX_LENGTH).collect();
        Self { id_prefix, latest_number: 0, asks: VecDeque::new() }
    }

    /// Adds an ask, and returns its `ask_id`.
    pub fn add(&mut self, session: &Session, message: Message) -> String {
        if self.asks.len() == MAX_ASKS {
            // Forget the oldest ask that has ended, or the oldest of all if every sender still
            // waits.
            let oldest_ended = self.asks.iter().position(|ask| ask.has_ended);
            self.asks.remove(oldest_ended.unwrap_or(0));
        }

        self.latest_number += 1;
        let ask_id = format!("{}-{}", self.id_prefix, self.latest_number);
        self.asks.push_back(ReceivedAsk {
            ask_id: ask_id.clone(),
            has_ended: !is_wanted(session, &message),
            message,
            was_reminded: false,
        });
        ask_id
    }

    pub fn remove(&mut self, ask_id: &str) {
        self.asks.retain(|ask| ask.ask_id != ask_id);
    }

    /// The one ask that a `reply` with these arguments can mean. Open asks are preferred to those
    /// that have ended. The error is for the model.
    pub fn find(&self, ask_id: Option<&str>, asker: Option<&str>) -> Result<ReceivedAsk, String> {
        if self.asks.is_empty() {
            return Err(NO_ASKS.into());
        }

        let mut candidates: Vec<&ReceivedAsk> = (self.asks.iter())
            .filter(|ask| ask_id.is_none_or(|ask_id| ask.ask_id == ask_id))
            .filter(|ask| asker.is_none_or(|asker| ask.matches_target(asker)))
            .collect();
        if candidates.iter().any(|ask| !ask.has_ended) {
            candidates.retain(|ask| !ask.has_ended);
        }

        match candidates[..] {
            [only] => Ok(only.clone()),
            [] => {
                let all: Vec<_> = self.asks.iter().collect();
                Err(format!("No such ask. You can reply to:{}", list(&all)))
            }
            _ => Err(format!("Several asks match, so give an ask_id:{}", list(&candidates))),
        }
    }

    /// Whether the sender of any ask still waits.
    pub fn is_any_wanted(&self, session: &Session) -> bool {
        self.asks.iter().any(|ask| is_wanted(session, &ask.message))
    }

    /// Records which asks' senders have stopped waiting.
    pub fn mark_ended(&mut self, session: &Session) {
        for ask in &mut self.asks {
            ask.has_ended = !is_wanted(session, &ask.message);
        }
    }

    /// Lists for the model the asks that are not [marked as ended](Self::mark_ended), if any.
    pub fn list_open(&self) -> Option<String> {
        let open: Vec<_> = self.asks.iter().filter(|ask| !ask.has_ended).collect();
        if open.is_empty() { None } else { Some(list(&open)) }
    }

    /// How long the agent may stay idle before it is reminded, or `None` if no ask needs a
    /// reminder. The delay is at most half of the time that the most urgent ask has left, so that
    /// the agent can still answer.
    pub fn reminder_delay(&self, session: &Session) -> Option<Duration> {
        let asks = self.asks.iter().filter(|ask| ask.needs_reminder(session));
        let least_time_left = asks.map(|ask| ask.message.remaining_less(Duration::ZERO)).min()?;
        Some(IDLE_AFTER.min(least_time_left / 2))
    }

    /// The summary of the oldest ask that needs a reminder. All asks then count as reminded
    /// of, since an agent that has several should not be woken for each.
    pub fn take_reminder(&mut self, session: &Session) -> Option<String> {
        let oldest = self.asks.iter().find(|ask| ask.needs_reminder(session));
        let summary = oldest.map(ReceivedAsk::wake_summary);
        for ask in &mut self.asks {
            ask.was_reminded = true;
        }
        summary
    }
}

impl ReceivedAsk {
    /// Whether the `to` argument of a `reply` fits this ask. Models also put the `ask_id` there.
    fn matches_target(&self, to: &str) -> bool {
        let asker = self.message.from();
        let is_abbreviated_id = to.len() >= MIN_ABBREVIATED_ID && asker.id().starts_with(to);
        is_named(asker, to) || asker.id() == to || is_abbreviated_id || self.ask_id == to
    }

    fn needs_reminder(&self, session: &Session) -> bool {
        !self.was_reminded && is_wanted(session, &self.message)
    }

    fn wake_summary(&self) -> String {
        format!("{} (ask_id {})", wording::wake_summary(&self.message), self.ask_id)
    }
}

/// A line for each of the newest asks, each with a line feed before it.
fn list(asks: &[&ReceivedAsk]) -> String {
    let mut lines = String::new();
    for ask in &asks[asks.len().saturating_sub(MAX_LISTED)..] {
        let sender = wording::sender(&ask.message);
        let excerpt = clip(ask.message.text(), EXCERPT_LENGTH);
        lines += &format!("\n- ask_id {} from {sender}: {excerpt:?}", ask.ask_id);
    }
    lines
}
