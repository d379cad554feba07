//! Asks and declared waits: their edges in the ledger, and the right to answer an ask.
//!
//! An ask's edge goes the moment that either side leaves, but it can be answered until its deadline.
//! A declared wait belongs to the connection that declared it, which may be at either end.

use unwedge_core::{Cycle, EdgeKind, Ended, Ending, Graph, Ledger, Wait, WaitId};

use super::history::{Key, id_reused};
use super::roster::{Roster, disconnected};
use crate::frame::{
    AskEnding, BrokerFrame, Checked, Code, DeclareWait, Dialect, Lenient, Profile, Refusal,
};
use crate::pi::Notices;
use crate::prelude::*;
use crate::session::Connected;
use crate::{ConnId, Now, limits};

/// What follows from a change.
#[derive(Clone, Debug)]
pub(super) enum AskEvent {
    /// A frame for a connection.
    Tell(ConnId, String),
    /// A line for the log.
    Note(String),
    /// This stock target is to take the ask with this id off its list.
    Cancel(SessionId, Arc<str>, Profile),
    /// A reply to this ask is late from now on. With pi's file for it.
    Closed(Key, Option<String>),
}

/// An ask to admit.
pub(super) struct NewAsk<'a> {
    pub(super) key: &'a Key,
    pub(super) target: SessionId,
    pub(super) timeout: Duration,
    /// The ask that it answers, whose edge ends in the same step.
    pub(super) answers: Option<&'a Key>,
    pub(super) file: Option<String>,
    /// The asker's profile, if the target is to get a `message_control` when the asker gives up.
    pub(super) cancel_from: Option<Profile>,
}

/// How a session's connection has ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Leaving {
    Unregistered,
    Dropped,
    Replaced,
}

/// An ask that may still be answered.
#[derive(Clone, Debug)]
struct OpenAsk {
    target: SessionId,
    due: Instant,
    /// Its entry in the ledger, until either side leaves.
    wait: Option<WaitId>,
    file: Option<String>,
    cancel_from: Option<Profile>,
}

/// What one session has open, by the ids that it gave them.
#[derive(Clone, Debug, Default)]
struct Own {
    asks: BTreeMap<Arc<str>, OpenAsk>,
    waits: BTreeMap<Arc<str>, WaitId>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counters {
    open: usize,
    asks: usize,
    replies: usize,
    refused: usize,
    expired: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Asks {
    ledger: Ledger<Key>,
    own: Map<SessionId, Own>,
    /// Of the open asks that have lost their edge.
    deadlines: BTreeSet<(Instant, Key)>,
    notices: Notices,
    events: VecDeque<AskEvent>,
    counters: Counters,
}

impl Asks {
    /// The id for a new session.
    pub(super) fn join(&mut self) -> SessionId {
        self.ledger.join()
    }

    pub(super) fn waits(&self) -> impl ExactSizeIterator<Item = &Wait<Key>> {
        self.ledger.waits().map(|(_, wait)| wait)
    }

    /// For `status`.
    pub(super) fn counters(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let Counters { open, asks, replies, refused, expired } = self.counters;
        let names = ["waits", "open_asks", "asks", "replies", "deadlocks_refused", "asks_expired"];
        names.into_iter().zip([self.waits().len(), open, asks, replies, refused, expired])
    }

    pub(super) fn poll_event(&mut self) -> Option<AskEvent> {
        self.events.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let edgeless = self.deadlines.first().map(|&(due, _)| due);
        let grace = self.notices.next_deadline().map(|(due, _)| due);
        [edgeless, grace, self.ledger.poll_timeout()].into_iter().flatten().min()
    }

    pub(super) fn handle_timeout(&mut self, now: Now, roster: &Roster) {
        self.ledger.handle_timeout(now.instant);
        while let Some((_, left)) = self.notices.next_deadline().filter(|it| now.instant >= it.0) {
            self.ledger.disconnect(now.instant, left, |_| false);
            self.take_endings(now, roster);
            self.notices.end_grace(left);
        }
        self.take_endings(now, roster);
        while self.deadlines.first().is_some_and(|&(due, _)| now.instant >= due) {
            if let Some((_, ask)) = self.deadlines.pop_first() {
                self.cancel_at_target(&ask);
                self.close(&ask);
            }
        }
    }

    /// Whether an ask's asker is still waiting for the answer.
    pub(super) fn is_awaited(&self, ask: &Key) -> bool {
        self.get(ask).is_some_and(|open| open.wait.is_some())
    }

    pub(super) fn ask(&mut self, now: Instant, roster: &Roster, new: NewAsk) -> Checked<()> {
        let NewAsk { key, target, timeout, answers, file, cancel_from } = new;
        check_room(self.own.get(&key.session).map_or(0, |own| own.asks.len()), self.counters.open)?;
        let admitted = match answers.and_then(|answered| self.get(answered)?.wait) {
            Some(edge) => self.ledger.reply_and_ask(now, key.session, edge, timeout, key.clone()),
            None => self.ledger.ask(now, key.session, target, timeout, key.clone()),
        };
        let wait = Some(admitted.map_err(|refusal| self.explain(refusal, roster))?);
        let open = OpenAsk { target, due: now + timeout, wait, file, cancel_from };
        match self.own.entry(key.session).or_default().asks.insert(key.id.clone(), open) {
            // It was not confirmed, and has been sent again.
            Some(edgeless) => _ = self.deadlines.remove(&(edgeless.due, key.clone())),
            None => self.counters.open += 1,
        }
        self.counters.asks += 1;
        Ok(())
    }

    /// Notes a reply, which closes its ask unless it is late.
    pub(super) fn reply(&mut self, now: Instant, ask: &Key) {
        self.counters.replies += 1;
        if let Some((target, Some(wait))) = self.close(ask) {
            // It has ended already if the reply asks in return.
            let _ = self.ledger.reply(now, target, wait);
        }
    }

    /// Ends an ask that nobody waits for any more, and lets its target stop working on it.
    pub(super) fn withdraw(&mut self, now: Instant, roster: &Roster, ask: &Key) {
        self.cancel_at_target(ask);
        self.retract(now, roster, ask);
    }

    /// As [`Self::withdraw`], for a caller that sends the `message_control` itself.
    pub(super) fn retract(&mut self, now: Instant, roster: &Roster, ask: &Key) {
        let Some((target, wait)) = self.close(ask) else { return };
        wait.into_iter().for_each(|wait| self.cancel(now, wait));
        if let Some(asker) = roster.identity(ask.session) {
            let (from_id, message_id) = (asker.id.clone(), ask.id.to_string());
            self.tell(roster, target, BrokerFrame::AskWithdrawn { from_id, message_id });
        }
    }

    fn cancel_at_target(&mut self, ask: &Key) {
        let from = self.get(ask).and_then(|open| Some((open.target, open.cancel_from.clone()?)));
        self.events.extend(from.map(|(to, from)| AskEvent::Cancel(to, ask.id.clone(), from)));
    }

    /// Takes an ask out of the ledger, and keeps the right to answer it until its deadline.
    pub(super) fn detach(&mut self, now: Instant, ask: &Key) {
        let open = self.own.get_mut(&ask.session).and_then(|own| own.asks.get_mut(&ask.id));
        let Some((wait, open)) = open.and_then(|open| Some((open.wait.take()?, open))) else {
            return;
        };
        open.due = open.due.min(now + limits::ABSENCE);
        self.deadlines.insert((open.due, ask.clone()));
        self.cancel(now, wait);
    }

    /// Removes an ask's edge, and keeps the ask.
    pub(super) fn release(&mut self, now: Instant, ask: &Key) {
        if let Some(wait) = self.get(ask).and_then(|open| open.wait) {
            let _ = self.ledger.release(now, ask.session, wait);
        }
    }

    /// Admits a declared wait between `by` and another session, and returns that one.
    pub(super) fn declare(
        &mut self,
        now: Now,
        roster: &Roster,
        by: Connected,
        wait: &DeclareWait,
    ) -> Checked<Peer> {
        let name = wait.to.as_deref().or(wait.from.as_deref()).unwrap_or_default();
        let (other, who) = match wait.exact {
            true => roster.exactly(&by.who.scope, name, None)?,
            false => roster.resolve(now.unix_ms, by.who, name)?,
        };
        roster.connected(other).ok_or_else(disconnected)?;
        let key = Key::new(by.id, &wait.wait_id);
        let waits = &self.own.entry(by.id).or_default().waits;
        if waits.contains_key(&key.id) {
            return Err(id_reused());
        }
        check_room(waits.len(), self.ledger.waits().len())?;
        let (from, to) = if wait.to.is_some() { (by.id, other) } else { (other, by.id) };
        let admitted = self.ledger.declare(now.instant, from, to, key.clone());
        let edge = admitted.map_err(|refusal| self.explain(refusal, roster))?;
        self.own.entry(by.id).or_default().waits.insert(key.id, edge);
        Ok(who.peer())
    }

    pub(super) fn end_wait(&mut self, now: Instant, key: &Key) {
        if let Some(wait) = self.own.get_mut(&key.session).and_then(|it| it.waits.remove(&key.id)) {
            self.cancel(now, wait);
        }
    }

    /// Notes that a session has a connection again.
    pub(super) fn connect(&mut self, session: SessionId) {
        self.notices.end_grace(session);
    }

    /// Ends the edges of a session's connection, and those on the session that are not to outlast it.
    pub(super) fn disconnect(&mut self, now: Now, roster: &Roster, of: Connected, how: Leaving) {
        let declared = self.own.get_mut(&of.id).map(|own| mem::take(&mut own.waits));
        declared.into_iter().flatten().for_each(|(_, wait)| self.cancel(now.instant, wait));
        // A stock asker waits on for a session that may return.
        let (may_return, mut spared) = (how == Leaving::Dropped && !of.who.one_shot, false);
        self.ledger.disconnect(now.instant, of.id, |wait| {
            let stock = roster.identity(wait.from()).is_some_and(|asker| !asker.is_ours());
            let spare = may_return && stock && wait.deadline().is_some();
            spared |= spare;
            spare || how == Leaving::Replaced
        });
        self.notices.begin_grace(now.instant, of);
        self.take_endings(now, roster);
        if !spared {
            self.notices.end_grace(of.id);
        }
    }

    /// Whether asks still wait for a session that has left.
    pub(super) fn is_in_grace(&self, session: SessionId) -> bool {
        self.notices.is_in_grace(session)
    }

    /// Removes a session that has no edge left. It can never get its answers.
    pub(super) fn forget(&mut self, now: Instant, roster: &Roster, session: SessionId) {
        let asks = self.own.get(&session).into_iter().flat_map(|own| own.asks.keys().cloned());
        for id in Vec::from_iter(asks) {
            self.withdraw(now, roster, &Key { session, id });
        }
        self.own.remove(&session);
        self.ledger.leave(now, session);
    }

    /// Passes on the waits that the ledger has ended.
    pub(super) fn take_endings(&mut self, now: Now, roster: &Roster) {
        while let Some(ended) = self.ledger.poll_ended() {
            // Whoever caused these has dealt with them.
            if !matches!(ended.ending(), Ending::Replied | Ending::Cancelled) {
                self.ended(now, roster, &ended);
            }
        }
    }

    fn ended(&mut self, now: Now, roster: &Roster, ended: &Ended<Key>) -> Option<()> {
        let (wait, key, ending) = (ended.wait(), ended.wait().tag(), ended.ending());
        let other = if wait.to() == key.session { wait.from() } else { wait.to() };
        let (own, peer) = (self.own.get_mut(&key.session)?, roster.peer(other)?);
        if wait.deadline().is_none() {
            own.waits.remove(&key.id);
            let (wait_id, peer) = (key.id.to_string(), (&peer).into());
            return self.tell(roster, key.session, BrokerFrame::WaitEnded { wait_id, peer });
        }
        let message_id = key.id.to_string();
        let frame = |why, peer| BrokerFrame::AskEnded { message_id, reason: Lenient(why), peer };
        if ending == Ending::TimedOut {
            self.counters.expired += 1;
            // A stock asker has its own timer.
            self.tell(roster, key.session, frame(Some(AskEnding::TimedOut), None));
            self.withdraw(now.instant, roster, key);
            let note = format!("ask expired: {} → {peer}", roster.peer(key.session)?);
            self.events.push_back(AskEvent::Note(note));
            return None;
        }
        self.get(key)?;
        self.detach(now.instant, key);
        let asker = roster.connected(key.session).filter(|_| ending == Ending::TargetLeft)?;
        let frame = match asker.who.dialect {
            Dialect::Stock => self.notices.notice(now.unix_ms, other, &key.id)?,
            Dialect::Unwedge => frame(Some(AskEnding::TargetLeft), Some((&peer).into())).encode(),
        };
        self.events.push_back(AskEvent::Tell(asker.conn, frame));
        None
    }

    /// Sends one of our own frames to a session, if it is there and takes them.
    fn tell(&mut self, roster: &Roster, session: SessionId, frame: BrokerFrame) -> Option<()> {
        let hearer = roster.connected(session).filter(|it| it.who.is_ours())?;
        self.events.push_back(AskEvent::Tell(hearer.conn, frame.encode()));
        Some(())
    }

    /// Ends the right to answer, and returns the ask's target and edge.
    fn close(&mut self, ask: &Key) -> Option<(SessionId, Option<WaitId>)> {
        let open = self.own.get_mut(&ask.session)?.asks.remove(&ask.id)?;
        if open.wait.is_none() {
            self.deadlines.remove(&(open.due, ask.clone()));
        }
        self.counters.open -= 1;
        self.events.push_back(AskEvent::Closed(ask.clone(), open.file));
        Some((open.target, open.wait))
    }

    fn cancel(&mut self, now: Instant, wait: WaitId) {
        if let Some(waiter) = self.ledger.get(wait).map(Wait::from) {
            let _ = self.ledger.cancel(now, waiter, wait);
        }
    }

    fn get(&self, ask: &Key) -> Option<&OpenAsk> {
        self.own.get(&ask.session)?.asks.get(&ask.id)
    }

    fn explain(&mut self, refusal: unwedge_core::Refusal, roster: &Roster) -> Box<Refusal> {
        let unwedge_core::Refusal::Deadlock { cycle: ids, .. } = refusal else {
            return Code::ETargetBusy.because(refusal);
        };
        // The first link is the refused wait, which is no edge.
        let kind = |index: usize| {
            let link = [ids[index], ids[(index + 1) % ids.len()]];
            let declared = link.iter().filter_map(|end| self.own.get(end));
            let mut waits = declared.flat_map(|own| own.waits.values());
            let links = |&id| self.ledger.get(id).is_some_and(|it| [it.from(), it.to()] == link);
            if index > 0 && waits.any(links) { EdgeKind::Wait } else { EdgeKind::Ask }
        };
        let cycle = Graph::fold_cycle(ids.iter().filter_map(|&id| roster.peer(id)).collect(), kind);
        // No real cycle is this long; the cut keeps the refusal within a frame.
        let mut room = limits::FRAME / 16;
        let peers = cycle.sessions().iter().take_while(|peer| {
            room = room.saturating_sub(peer.id().len() + peer.name().map_or(0, str::len) + 4);
            room > 0
        });
        let cycle = Cycle::new(peers.cloned().collect());
        let mut refusal = Code::EMutualAsk.because(cycle.refusal());
        refusal.cycle = Some(cycle.sessions().iter().map(Into::into).collect());
        self.counters.refused += 1;
        self.events.push_back(AskEvent::Note(format!("wait refused: it would deadlock: {cycle}")));
        refusal
    }
}

/// Whether a session with `own` waits of one kind may have another, among `all`.
fn check_room(own: usize, all: usize) -> Checked<()> {
    let (limit, whose) = match (own >= limits::WAITS, all >= limits::ALL_WAITS) {
        (true, _) => (limits::WAITS, "a session"),
        (_, true) => (limits::ALL_WAITS, "the broker"),
        _ => return Ok(()),
    };
    let reason = format!("Too many pending asks: the limit for {whose} is {limit}");
    Err(Code::ETargetBusy.because(reason))
}
