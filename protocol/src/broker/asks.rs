//! Asks and declared waits: their edges in the ledger, and the right to answer an ask.
//!
//! An ask's edge goes the moment that either side leaves, but it can be answered until its deadline.
//! A declared wait belongs to the connection that declared it, which may be at either end.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use unwedge_core::{
    Cycle, EdgeKind, Ended, Ending, Graph, Instant, Ledger, SessionId, Wait, WaitId,
};

use super::history::Key;
use super::roster::Roster;
use crate::frame::{Code, Refusal};
use crate::limits;
use crate::types::Map;

/// What has happened, for those concerned to hear.
#[derive(Clone, Debug)]
pub(super) enum AskEvent {
    Refused(Cycle),
    TimedOut {
        ask: Key,
        target: SessionId,
    },
    TargetLeft {
        ask: Key,
        target: SessionId,
    },
    /// Nobody waits for the answer, so its target can stop working on it.
    Withdrawn {
        ask: Key,
        target: SessionId,
    },
    /// A reply from now on is late. `file` is what it was opened with.
    Closed {
        ask: Key,
        file: Option<String>,
    },
    /// The other end of a declared wait has left.
    WaitEnded {
        wait: Key,
        other: SessionId,
    },
}

/// An ask that may still be answered.
#[derive(Clone, Debug)]
struct OpenAsk {
    target: SessionId,
    due: Instant,
    /// Its entry in the ledger, until either side leaves.
    wait: Option<WaitId>,
    file: Option<String>,
}

/// What one session has open, by the ids that it gave them.
#[derive(Clone, Debug, Default)]
struct Own {
    asks: BTreeMap<Arc<str>, OpenAsk>,
    waits: BTreeMap<Arc<str>, WaitId>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counters {
    pub(super) open: usize,
    pub(super) asks: usize,
    pub(super) replies: usize,
    pub(super) refused: usize,
    pub(super) expired: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Asks {
    ledger: Ledger<Key>,
    own: Map<SessionId, Own>,
    /// Of the open asks that have lost their edge.
    deadlines: BTreeSet<(Instant, Key)>,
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

    pub(super) fn counters(&self) -> Counters {
        self.counters
    }

    pub(super) fn poll_event(&mut self, now: Instant) -> Option<AskEvent> {
        while let Some(ended) = self.ledger.poll_ended() {
            self.ended(now, &ended);
        }
        self.events.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let edgeless = self.deadlines.first().map(|&(due, _)| due);
        edgeless.into_iter().chain(self.ledger.poll_timeout()).min()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.ledger.handle_timeout(now);
        while self.deadlines.first().is_some_and(|&(due, _)| now >= due) {
            self.deadlines.pop_first().and_then(|(_, ask)| self.close(&ask));
        }
    }

    /// If `by` may still answer `ask` in time, whether its asker is waiting for that.
    pub(super) fn is_awaited(&self, ask: &Key, by: SessionId) -> Option<bool> {
        self.get(ask).filter(|open| open.target == by).map(|open| open.wait.is_some())
    }

    /// Admits an ask. The edge of the one that it `answers` ends in the same step.
    pub(super) fn ask(
        &mut self,
        (now, roster): (Instant, &Roster),
        (ask, answers): (&Key, Option<&Key>),
        (target, timeout): (SessionId, Duration),
        file: Option<String>,
    ) -> Result<(), Box<Refusal>> {
        check_room(self.own.get(&ask.session).map_or(0, |own| own.asks.len()), self.counters.open)?;
        let admitted = match answers.and_then(|answered| self.get(answered)?.wait) {
            Some(edge) => self.ledger.reply_and_ask(now, ask.session, edge, timeout, ask.clone()),
            None => self.ledger.ask(now, ask.session, target, timeout, ask.clone()),
        };
        let wait = Some(admitted.map_err(|refusal| self.explain(refusal, roster))?);
        let open = OpenAsk { target, due: now + timeout, wait, file };
        self.own.entry(ask.session).or_default().asks.insert(ask.id.clone(), open);
        self.counters.open += 1;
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

    /// Ends an ask that its asker no longer wants.
    pub(super) fn withdraw(&mut self, now: Instant, ask: &Key) {
        let Some((target, wait)) = self.close(ask) else { return };
        wait.into_iter().for_each(|wait| self.cancel(now, wait));
        self.events.push_back(AskEvent::Withdrawn { ask: ask.clone(), target });
    }

    /// Removes an ask's edge, and keeps the ask.
    pub(super) fn release(&mut self, now: Instant, ask: &Key) {
        if let Some(wait) = self.get(ask).and_then(|open| open.wait) {
            let _ = self.ledger.release(now, ask.session, wait);
        }
    }

    pub(super) fn declare(
        &mut self,
        (now, roster): (Instant, &Roster),
        key: Key,
        (from, to): (SessionId, SessionId),
    ) -> Result<(), Box<Refusal>> {
        let waits = &self.own.entry(key.session).or_default().waits;
        if waits.contains_key(&key.id) {
            return Err(Code::EMessageIdReuse.because("The wait's id is in use"));
        }
        check_room(waits.len(), self.ledger.waits().len())?;
        let admitted = self.ledger.declare(now, from, to, key.clone());
        let wait = admitted.map_err(|refusal| self.explain(refusal, roster))?;
        self.own.entry(key.session).or_default().waits.insert(key.id, wait);
        Ok(())
    }

    pub(super) fn end_wait(&mut self, now: Instant, key: &Key) {
        if let Some(wait) = self.own.get_mut(&key.session).and_then(|it| it.waits.remove(&key.id)) {
            self.cancel(now, wait);
        }
    }

    /// Ends the edges of a session's connection, and those on the session that `spare` does not keep.
    pub(super) fn disconnect(
        &mut self,
        now: Instant,
        session: SessionId,
        spare: impl FnMut(&Wait<Key>) -> bool,
    ) {
        let declared = self.own.get_mut(&session).map(|own| core::mem::take(&mut own.waits));
        declared.into_iter().flatten().for_each(|(_, wait)| self.cancel(now, wait));
        self.ledger.disconnect(now, session, spare);
    }

    /// Removes a session that has no edge left. It can never get its answers.
    pub(super) fn forget(&mut self, now: Instant, session: SessionId) {
        let asks = self.own.get(&session).into_iter().flat_map(|own| own.asks.keys().cloned());
        for id in asks.collect::<Vec<_>>() {
            self.withdraw(now, &Key { session, id });
        }
        self.own.remove(&session);
        self.ledger.leave(now, session);
    }

    fn ended(&mut self, now: Instant, ended: &Ended<Key>) {
        let (wait, key, target) = (ended.wait(), ended.wait().tag(), ended.wait().to());
        let Some(own) = self.own.get_mut(&key.session) else { return };
        match ended.ending() {
            // Whoever caused these has dealt with them.
            Ending::Replied | Ending::Cancelled => {}
            _ if wait.deadline().is_none() => {
                own.waits.remove(&key.id);
                let other = if target == key.session { wait.from() } else { target };
                self.events.push_back(AskEvent::WaitEnded { wait: key.clone(), other });
            }
            Ending::TimedOut => {
                self.counters.expired += 1;
                self.events.push_back(AskEvent::TimedOut { ask: key.clone(), target });
                self.withdraw(now, key);
            }
            ending => {
                if let Some(open) = own.asks.get_mut(&key.id) {
                    (open.wait, open.due) = (None, open.due.min(now + limits::ABSENCE));
                    self.deadlines.insert((open.due, key.clone()));
                }
                if ending == Ending::TargetLeft {
                    self.events.push_back(AskEvent::TargetLeft { ask: key.clone(), target });
                }
            }
        }
    }

    /// Ends the right to answer, and returns the ask's target and edge.
    fn close(&mut self, ask: &Key) -> Option<(SessionId, Option<WaitId>)> {
        let open = self.own.get_mut(&ask.session)?.asks.remove(&ask.id)?;
        if open.wait.is_none() {
            self.deadlines.remove(&(open.due, ask.clone()));
        }
        self.counters.open -= 1;
        self.events.push_back(AskEvent::Closed { ask: ask.clone(), file: open.file });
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
        self.events.push_back(AskEvent::Refused(cycle));
        refusal
    }
}

/// Whether a session with `own` waits of one kind may have another, among `all`.
fn check_room(own: usize, all: usize) -> Result<(), Box<Refusal>> {
    let (limit, whose) = match (own >= limits::WAITS, all >= limits::ALL_WAITS) {
        (true, _) => (limits::WAITS, "a session"),
        (_, true) => (limits::ALL_WAITS, "the broker"),
        _ => return Ok(()),
    };
    let reason = format!("Too many pending asks: the limit for {whose} is {limit}");
    Err(Code::ETargetBusy.because(reason))
}
