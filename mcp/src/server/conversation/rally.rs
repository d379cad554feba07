//! Notices when our agent and another keep answering each other. It has no clock and no I/O.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use unwedge_cli_common::connect::is_named;
use unwedge_tokio::Peer;

/// So many rounds within the [`WINDOW`] are a rally.
const MANY: usize = 10;
const WINDOW: Duration = Duration::from_secs(300);
/// The most targets and rounds that are remembered.
const REMEMBERED: usize = 1024;

/// A *round* is a message of ours to a session, and then one from it.
#[derive(Debug, Default)]
pub struct Rallies {
    /// Whom we have written to since their last message, each by the name or id that the model gave.
    unanswered: VecDeque<String>,
    /// The oldest first.
    rounds: VecDeque<(Instant, Peer)>,
    /// The session with which the latest message was exchanged, until a result has told of it.
    latest: Option<Peer>,
}

impl Rallies {
    pub fn sent(&mut self, to: &str) {
        if self.unanswered.len() == REMEMBERED {
            self.unanswered.pop_front();
        }
        self.unanswered.push_back(to.into());
        let mut peers = self.rounds.iter().rev().map(|(_, peer)| peer);
        self.latest = peers.find(|peer| addresses(to, peer)).cloned();
    }

    pub fn received(&mut self, now: Instant, from: &Peer) {
        let before = self.unanswered.len();
        self.unanswered.retain(|to| !addresses(to, from));
        if self.unanswered.len() == before {
            return;
        }
        if self.rounds.len() == REMEMBERED {
            self.rounds.pop_front();
        }
        self.rounds.push_back((now, from.clone()));
        self.latest = Some(from.clone());
    }

    /// A line for the result that has sent or brought the latest message, if that is part of a rally.
    pub fn remark(&mut self, now: Instant) -> Option<String> {
        let peer = self.latest.take()?;
        self.rounds.retain(|(at, _)| now.duration_since(*at) < WINDOW);
        let count = self.rounds.iter().filter(|(_, with)| with.id() == peer.id()).count();
        if count < MANY {
            return None;
        }
        Some(format!(
            "[unwedge] You and {peer} have passed messages back and forth {count} times in the last {} \
             minutes. If that gets no work done, stop: only an ask needs an answer.",
            WINDOW.as_secs() / 60
        ))
    }
}

fn addresses(to: &str, peer: &Peer) -> bool {
    let to = to.trim();
    is_named(peer, to) || (!to.is_empty() && peer.id().starts_with(to))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(name: &str) -> Peer {
        Peer::new(format!("id-{name}"), Some(name.into()), false)
    }

    /// The number of the first round that gets a remark.
    fn first_remark(pace: Duration, to: &str) -> Option<u32> {
        let (mut rallies, start) = (Rallies::default(), Instant::now());
        (1..100).find(|&round| {
            rallies.sent(to);
            rallies.received(start + pace * round, &peer("bob"));
            rallies.remark(start + pace * round).is_some()
        })
    }

    #[test]
    fn only_many_quick_rounds_with_one_session_are_a_rally() {
        let quick = Duration::from_secs(30);
        assert_eq!(first_remark(quick, "Bob"), Some(10));
        assert_eq!(first_remark(quick, "id-bo"), Some(10));
        assert_eq!(first_remark(Duration::from_secs(34), "bob"), None);
        assert_eq!(first_remark(quick, "ann"), None, "bob only reports");
    }
}
