//! Detects a reply loop: the agent and another session keep answering each other, as with "thanks"
//! and "you're welcome". It has no clock and no I/O.
//!
//! A *round* is a message from the agent to a session, followed by a message from that session.
//! [`LOOP_ROUNDS`] rounds with one session within the [`WINDOW`] make a loop. Nothing is refused:
//! the model only gets a warning with each further message.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use unwedge_cli_common::connect::is_named;
use unwedge_tokio::Peer;

/// Ten rounds in five minutes is a guess at a pace that real work seldom keeps up.
const LOOP_ROUNDS: usize = 10;
const WINDOW: Duration = Duration::from_secs(300);
/// How many unanswered messages, and how many rounds, are remembered. It only bounds the memory,
/// and is a generous guess.
const MAX_REMEMBERED: usize = 1024;
/// The shortest start of a UUID that the broker takes as an address. A shorter target, such as `a`,
/// is most likely a name, and one UUID in sixteen starts with that letter by chance.
const MIN_ABBREVIATED_ID: usize = 4;

#[derive(Debug, Default)]
pub struct ReplyLoops {
    /// The target of each of the agent's messages to which no message has come back yet. It is the
    /// name or id as the model gave it.
    unanswered: VecDeque<String>,
    /// The oldest first.
    rounds: VecDeque<Round>,
    /// The peer that [`Self::take_warning`] is to check, and then clears: the one whose message has
    /// just ended a round, or to whom the agent has just written after an earlier round.
    latest_peer: Option<Peer>,
}

#[derive(Debug)]
struct Round {
    ended: Instant,
    peer: Peer,
}

impl ReplyLoops {
    pub fn record_sent(&mut self, to: &str) {
        if self.unanswered.len() == MAX_REMEMBERED {
            self.unanswered.pop_front();
        }
        self.unanswered.push_back(to.into());

        let latest_round = self.rounds.iter().rfind(|round| is_address_of(to, &round.peer));
        self.latest_peer = latest_round.map(|round| round.peer.clone());
    }

    pub fn record_received(&mut self, now: Instant, from: &Peer) {
        let unanswered_before = self.unanswered.len();
        self.unanswered.retain(|to| !is_address_of(to, from));
        let ends_a_round = self.unanswered.len() < unanswered_before;
        if !ends_a_round {
            return;
        }

        if self.rounds.len() == MAX_REMEMBERED {
            self.rounds.pop_front();
        }
        self.rounds.push_back(Round { ended: now, peer: from.clone() });
        self.latest_peer = Some(from.clone());
    }

    /// A warning for the model if the latest message was part of a loop, once for each message.
    pub fn take_warning(&mut self, now: Instant) -> Option<String> {
        let peer = self.latest_peer.take()?;
        self.rounds.retain(|round| now.duration_since(round.ended) < WINDOW);
        let count = self.rounds.iter().filter(|round| round.peer.id() == peer.id()).count();
        if count < LOOP_ROUNDS {
            return None;
        }
        Some(format!(
            "[unwedge] You and {peer} have passed messages back and forth {count} times in the last {} \
             minutes. If that gets no work done, stop: only an ask needs an answer.",
            WINDOW.as_secs() / 60
        ))
    }
}

/// Whether `to` is the name of `peer`, its id, or the start of that. Only the broker knows whom `to`
/// really stood for, but a wrong guess here only adds or omits a warning.
fn is_address_of(to: &str, peer: &Peer) -> bool {
    let to = to.trim();
    let is_abbreviated_id = to.len() >= MIN_ABBREVIATED_ID && peer.id().starts_with(to);
    is_named(peer, to) || peer.id() == to || is_abbreviated_id
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the first round that gets a warning, if the agent writes to `to` and bob
    /// writes to the agent at this pace.
    fn first_warning(pace: Duration, to: &str) -> Option<u32> {
        let bob = Peer::from_parts("id-bob".to_owned(), Some("bob".into()), false);
        let mut loops = ReplyLoops::default();
        let start = Instant::now();
        for round in 1..100 {
            let now = start + pace * round;
            loops.record_sent(to);
            loops.record_received(now, &bob);
            if loops.take_warning(now).is_some() {
                return Some(round);
            }
        }
        None
    }

    #[test]
    fn only_many_quick_rounds_with_one_session_are_a_reply_loop() {
        let quick = Duration::from_secs(30);
        assert_eq!(first_warning(quick, "Bob"), Some(10));
        assert_eq!(first_warning(quick, "id-bo"), Some(10));
        assert_eq!(first_warning(Duration::from_secs(34), "bob"), None);
        assert_eq!(first_warning(quick, "ann"), None, "bob only reports");
        assert_eq!(first_warning(quick, "i"), None, "a name that bob's id starts with by chance");
    }
}
