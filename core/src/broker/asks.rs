//! Asks: their edges in the ledger, the right to answer them, and who hears when they end.
//!
//! The edge goes the moment that either side leaves. The right to answer stays until the deadline.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::failure::{Failure, peer_json};
use super::history::{Hold, Key};
use super::send::{Outgoing, message_frame};
use super::{Event, Job, Note, Router, Timer, limits, records};
use crate::wire::Json;
use crate::{Cycle, Ended, Ending, Instant, Refusal, SessionId, WaitId};

/// Starts the id of a message that the broker wrote.
pub(super) const NOTICE_ID: &str = "broker-notice-";

/// An ask that may still be answered.
#[derive(Clone, Debug)]
pub(super) struct OpenAsk {
    target: SessionId,
    due: Instant,
    /// Its entry in the ledger, until either side leaves.
    wait: Option<WaitId>,
    /// pi's file for it.
    file: Option<String>,
}

/// A `replyTo` that has proved valid.
#[derive(Clone, Debug)]
pub(super) struct Answer {
    ask: Key,
    pub(super) late: bool,
    /// Present if the asker still waits.
    pub(super) wait: Option<WaitId>,
}

impl Router {
    pub(super) fn check_reply(
        &mut self,
        by: SessionId,
        asker: SessionId,
        id: &str,
    ) -> Result<Answer, Failure> {
        let ask = Key { member: asker, id: id.into() };
        let sent = self
            .history
            .get(self.now.instant, &ask)
            .filter(|sent| sent.is_ask && sent.to == Some(by));
        Ok(match &sent.ok_or(Failure::ReplyTarget)?.hold {
            Hold::Ask(open) => Answer { ask, late: false, wait: open.wait },
            _ => Answer { ask, late: true, wait: None },
        })
    }

    /// Admits a message's ask, if it is one. This is the last check of a send, and its first change.
    pub(super) fn open_ask(
        &mut self,
        outgoing: &Outgoing<'_>,
        target: SessionId,
    ) -> Result<Option<Hold>, Failure> {
        let (Some(timeout), asker, key) =
            (outgoing.timeout, outgoing.by.member, outgoing.key.clone())
        else {
            return Ok(None);
        };
        check_room(self.roster[asker].open_asks, self.counters.open_asks)?;
        let now = self.now.instant;
        let admitted = match outgoing.answers.as_ref().and_then(|answer| answer.wait) {
            Some(answered) => self.ledger.reply_and_ask(now, asker, answered, timeout, key),
            None => self.ledger.ask(now, asker, target, timeout, key),
        };
        let wait = admitted.map_err(|refusal| self.explain(refusal))?;
        self.roster[asker].open_asks += 1;
        self.counters.open_asks += 1;
        self.counters.asks += 1;
        let file = self.config.pi.then(|| {
            let parties = [asker, target].map(|member| self.roster[member].identity());
            let (path, contents) =
                records::pending_ask(parties, outgoing.message, self.now.unix_ms, timeout);
            self.start_job(Job::WriteHint { path: path.clone(), contents });
            path
        });
        Ok(Some(Hold::Ask(Box::new(OpenAsk {
            target,
            due: now + timeout,
            wait: Some(wait),
            file,
        }))))
    }

    pub(super) fn explain(&mut self, refusal: Refusal) -> Failure {
        let Refusal::Deadlock { mut cycle } = refusal else {
            return Failure::Busy(format!("{refusal}"));
        };
        // A one-shot client that its parent waits for is only that parent's voice.
        let waiters = cycle.iter().cycle().skip(cycle.len() - 1);
        let voices: Vec<_> =
            cycle.iter().zip(waiters).map(|(&id, &waiter)| self.speaks_for(id, waiter)).collect();
        let lead = usize::from(voices[0]);
        if voices.contains(&false) {
            let mut voices = voices.into_iter();
            cycle.retain(|_| voices.next() != Some(true));
            cycle.rotate_right(lead);
        }
        // No real cycle is this long; the cut keeps the refusal within a frame.
        let mut room = limits::FRAME / 16;
        let peers = cycle.iter().map(|&id| self.roster[id].identity().peer()).take_while(|peer| {
            room = room.saturating_sub(peer.id().len() + peer.name().map_or(0, str::len) + 4);
            room > 0
        });
        let cycle = Cycle::new(peers.collect());
        self.counters.deadlocks_refused += 1;
        self.events.push_back(Event::Note(Note::Deadlock(cycle.clone())));
        Failure::Deadlock(cycle)
    }

    pub(super) fn accept_reply(&mut self, by: SessionId, answer: &Answer) {
        if let Some(wait) = answer.wait {
            // It has ended already if the reply asks in return.
            let _ = self.ledger.reply(self.now.instant, by, wait);
        }
        self.counters.replies += 1;
        self.close_ask(&answer.ask);
    }

    /// Ends an ask at its asker's wish.
    pub(super) fn cancel_ask(&mut self, ask: &Key) {
        let Some(&mut OpenAsk { wait, target, .. }) = self.open(ask) else { return };
        if let Some(wait) = wait {
            self.cancel_wait(wait);
        }
        self.withdraw_from(target, ask);
    }

    pub(super) fn release_ask(&mut self, ask: &Key) {
        if let Some(wait) = self.open(ask).and_then(|open| open.wait) {
            let _ = self.ledger.release(self.now.instant, ask.member, wait);
        }
    }

    /// Ends the right to answer. A reply from now on is late.
    pub(super) fn close_ask(&mut self, ask: &Key) {
        if self.open(ask).is_none() {
            return;
        }
        let Some(Hold::Ask(open)) = self.history.finish(self.now.instant, ask) else { return };
        if open.wait.is_none() {
            self.timers.remove(&(open.due, Timer::Answer(ask.clone())));
        }
        if let Some(asker) = self.roster.get_mut(ask.member) {
            asker.open_asks -= 1;
        }
        self.counters.open_asks -= 1;
        if let Some(path) = open.file {
            self.start_job(Job::RemoveHint { path });
        }
    }

    pub(super) fn pass_on_endings(&mut self) {
        while let Some(ended) = self.ledger.poll_ended() {
            match ended.ending() {
                // Whoever caused these has dealt with them.
                Ending::Replied | Ending::Cancelled => {}
                _ if ended.wait().deadline().is_none() => self.declared_wait_ended(&ended),
                _ => self.ask_ended(&ended),
            }
        }
    }

    fn ask_ended(&mut self, ended: &Ended<Key>) {
        let (ask, asker, target) = (ended.wait().tag(), ended.wait().from(), ended.wait().to());
        let [asker_peer, target_peer] = [asker, target].map(|id| self.roster[id].identity().peer());
        let frame = Json::frame("ask_ended").string("messageId", &ask.id);
        match (ended.ending(), self.roster.our_conn(asker)) {
            (Ending::TimedOut, ours) => {
                // A stock asker has its own timer.
                if let Some(conn) = ours {
                    self.notify(conn, &frame.string("reason", "timed_out").finish());
                }
                self.counters.asks_expired += 1;
                self.events.push_back(Event::Note(Note::Expired(asker_peer, target_peer)));
                return self.withdraw_from(target, ask);
            }
            (Ending::TargetLeft, Some(conn)) => {
                self.notify(
                    conn,
                    &frame
                        .string("reason", "target_left")
                        .raw("peer", &peer_json(&target_peer))
                        .finish(),
                );
            }
            (Ending::TargetLeft, None) => self.wake_stock_asker(ask, target),
            // With no mailbox, it can never get the answer.
            _ if asker_peer.is_one_shot() => return self.withdraw_from(target, ask),
            _ => {}
        }
        let latest = self.now.instant + limits::ABSENCE;
        if let Some(open) = self.open(ask) {
            (open.wait, open.due) = (None, open.due.min(latest));
            let due = open.due;
            self.timers.insert((due, Timer::Answer(ask.clone())));
        }
    }

    /// A stock client wakes only for a reply from its target, so the broker writes one in its name.
    fn wake_stock_asker(&mut self, ask: &Key, target: SessionId) {
        let (id, now_ms) = (format!("{NOTICE_ID}{}", self.new_uuid()), self.now.unix_ms);
        let (Some(asker), Some((profile, _))) =
            (self.roster.stay(ask.member), &self.roster[target].parting)
        else {
            return;
        };
        let who = self.roster[target].identity().peer();
        let text = format!(
            "[broker notice] NOT an answer or approval: {who} left before it answered. \
             If it comes back and replies, that will arrive as a new message."
        );
        let message = |out: Json| {
            out.string("id", &id)
                .number("timestamp", now_ms)
                .string("replyTo", &ask.id)
                .nest("content", |out| out.string("text", &text))
                .number("brokerReceivedAt", now_ms)
                .number("brokerDeliveredAt", now_ms)
        };
        let (conn, frame) =
            (asker.conn, message_frame(profile.json(), false).nest("message", message).finish());
        self.notify(conn, &frame);
    }

    /// Closes an ask that nobody waits for any more, and lets its target stop working on it.
    fn withdraw_from(&mut self, target: SessionId, ask: &Key) {
        self.close_ask(ask);
        if let Some(conn) = self.roster.our_conn(target) {
            let frame = Json::frame("ask_withdrawn")
                .string("fromId", &self.roster[ask.member].identity().id);
            self.notify(conn, &frame.string("messageId", &ask.id).finish());
        }
    }

    fn open(&mut self, ask: &Key) -> Option<&mut OpenAsk> {
        match &mut self.history.get(self.now.instant, ask)?.hold {
            Hold::Ask(open) => Some(open),
            _ => None,
        }
    }
}

/// Whether a session with `own` waits of one kind may have another, among `all`.
pub(super) fn check_room(own: usize, all: usize) -> Result<(), Failure> {
    let (limit, whose) = match (own >= limits::WAITS, all >= limits::ALL_WAITS) {
        (true, _) => (limits::WAITS, "a session"),
        (_, true) => (limits::ALL_WAITS, "the broker"),
        _ => return Ok(()),
    };
    Err(Failure::Busy(format!("Too many pending asks: the limit for {whose} is {limit}")))
}
