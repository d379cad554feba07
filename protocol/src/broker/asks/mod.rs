//! The ledger, with the asks in it and the right to answer each. Its other waits are in [`Waits`],
//! its tasks in [`Tasks`], and the slots of those who have lost their connection in [`Kept`].
//!
//! An ask's edge goes the moment that either side leaves, but it can be answered until its deadline.

mod slots;

use unwedge_core::{EdgeKind, Ended, Ending, Ledger, LedgerEvent, WaitId};

use super::kept::{Kept, Slot};
use super::key::{Key, id_reused};
use super::leases::Leases;
use super::long_waits::{At, LongWaits};
use super::refusals::{check_room, explain};
use super::roster::Roster;
use super::tasks::Tasks;
use super::waits::{Admission, Waits};
use crate::frame::{
    AskEnding, BeginTask, BrokerFrame, Checked, Code, DeclareAny, DeclareWait, Dialect, Lenient,
    Profile, Refusal, WirePeer,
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
    /// This claim has its slot, and has not been told.
    Granted(WaitId),
    /// This claim has ended.
    ClaimEnded(WaitId),
    /// A slot is no longer kept for this session.
    SlotFreed(SessionId),
}

/// An ask to admit.
pub(super) struct NewAsk<'a> {
    pub(super) key: &'a Key,
    /// The asker's task that makes it.
    pub(super) task: Option<&'a str>,
    pub(super) target: SessionId,
    /// Whether the target will say when it reads it.
    pub(super) expects_receipt: bool,
    pub(super) timeout: Duration,
    pub(super) blocking: &'a Blocking,
    /// The ask that it answers, whose edge ends in the same step.
    pub(super) answers: Option<&'a Key>,
    pub(super) file: Option<String>,
    /// The asker's profile, if the target is to get a `message_control` when the asker gives up.
    pub(super) cancel_from: Option<Profile>,
}

/// Whether a new ask blocks its asker.
pub(super) enum Blocking {
    Yes,
    /// It is released from the start, and ends this wait for any when it ends.
    No(Option<Key>),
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
    /// Whether its target has read it, if that one tells.
    read: Option<bool>,
    file: Option<String>,
    cancel_from: Option<Profile>,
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
    /// By their asker, and the id that it gave them.
    own: Map<SessionId, BTreeMap<Arc<str>, OpenAsk>>,
    waits: Waits,
    tasks: Tasks,
    leases: Leases,
    kept: Kept,
    /// Of the open asks that have lost their edge.
    deadlines: BTreeSet<(Instant, Key)>,
    notices: Notices,
    long_waits: LongWaits,
    events: VecDeque<AskEvent>,
    counters: Counters,
}

impl Asks {
    /// The id for a new session.
    pub(super) fn join(&mut self) -> SessionId {
        self.ledger.join()
    }

    pub(super) fn ledger(&self) -> &Ledger<Key> {
        &self.ledger
    }

    /// For `status`.
    pub(super) fn counters(&self, now: Instant) -> impl Iterator<Item = (&'static str, usize)> {
        let Counters { open, asks, replies, refused, expired } = self.counters;
        let for_a_task = |to| self.ledger.session_of(to) != to;
        let edges = self.ledger.waits().filter(|(_, wait)| !for_a_task(wait.to())).count();
        let waits = edges + self.ledger.any_waits().len();
        let names = ["waits", "open_asks", "asks", "replies", "deadlocks_refused", "asks_expired"];
        let counters = names.into_iter().zip([waits, open, asks, replies, refused, expired]);
        let awaits_reclaims = self.ledger.is_paused() || self.kept.expects_a_holder(now);
        counters.chain(self.tasks.counters()).chain([
            ("pools", self.ledger.pools().len()),
            ("kept_slots", self.kept.len()),
            ("awaiting_reclaims", awaits_reclaims.into()),
        ])
    }

    pub(super) fn poll_event(&mut self) -> Option<AskEvent> {
        self.events.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let edgeless = self.deadlines.first().map(|&(due, _)| due);
        let grace = self.notices.next_deadline().map(|(due, _)| due);
        [edgeless, grace, self.ledger.poll_timeout(), self.kept.poll_timeout()]
            .into_iter()
            .flatten()
            .min()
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

    /// Whether an open ask has been read, if that is known.
    pub(super) fn is_read(&self, ask: &Key) -> Option<bool> {
        self.get(ask)?.read
    }

    pub(super) fn set_read(&mut self, ask: &Key, read: bool) {
        self.get_mut(ask).into_iter().for_each(|open| open.read = Some(read));
    }

    pub(super) fn ask(&mut self, now: Instant, roster: &Roster, new: NewAsk) -> Checked<()> {
        let NewAsk {
            key,
            task,
            target,
            expects_receipt,
            timeout,
            blocking,
            answers,
            file,
            cancel_from,
        } = new;
        check_room(
            "asks",
            self.own.get(&key.session).map_or(0, BTreeMap::len),
            self.counters.open,
        )?;
        let (me, tag) = (self.tasks.actor(key.session, task)?, key.clone());
        let admitted = match (blocking, answers.and_then(|answered| self.get(answered)?.wait)) {
            (Blocking::No(_), _) => self.ledger.ask_released(now, me, target, timeout, tag),
            (Blocking::Yes, Some(edge)) => self.ledger.reply_and_ask(now, me, edge, timeout, tag),
            (Blocking::Yes, None) => self.ledger.ask(now, me, target, timeout, tag),
        };
        let wait =
            self.noted(admitted.map_err(|refusal| explain(refusal, &self.ledger, roster)))?;
        // An earlier ask may have ended that wait already.
        if let Blocking::No(Some(any)) = blocking {
            self.waits.get(any).map(|any| self.ledger.attach(now, me, wait, any));
        }
        let read = expects_receipt.then_some(false);
        let open =
            OpenAsk { target, due: now + timeout, wait: Some(wait), read, file, cancel_from };
        match self.own.entry(key.session).or_default().insert(key.id.clone(), open) {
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
        let Some((wait, open)) = self.get_mut(ask).and_then(|open| Some((open.wait.take()?, open)))
        else {
            return;
        };
        open.due = open.due.min(now + limits::ABSENCE);
        let due = open.due;
        self.deadlines.insert((due, ask.clone()));
        self.cancel(now, wait);
    }

    /// Removes an ask's edge, and keeps the ask.
    pub(super) fn release(&mut self, now: Instant, ask: &Key) {
        if let Some(wait) = self.get(ask).and_then(|open| open.wait)
            && let Some(asker) = self.ledger.waiter(wait)
        {
            let _ = self.ledger.release(now, asker, wait);
        }
    }

    /// Gives a released ask its edge again, and returns its target.
    pub(super) fn block(&mut self, now: Instant, roster: &Roster, ask: &Key) -> Checked<Peer> {
        let (wait, target) = self.edge(ask)?;
        let blocked = self.ledger.block(now, self.ledger.waiter(wait).ok_or_else(ask_ended)?, wait);
        self.noted(blocked.map_err(|refusal| explain(refusal, &self.ledger, roster)))?;
        roster.peer(target).ok_or_else(ask_ended)
    }

    /// Admits a declared wait between `by` and another session, and returns that one.
    pub(super) fn declare(
        &mut self,
        now: Now,
        roster: &Roster,
        by: Connected,
        wait: &DeclareWait,
    ) -> Checked<Peer> {
        let actor = self.actor(by, &wait.wait_id, wait.task.as_deref())?;
        let call =
            wait.call.as_ref().map(|id| self.tasks.find_call(&by.who.scope, id)).transpose()?;
        let on = Admission { now, by, actor, roster, ledger: &mut self.ledger };
        let declared = self.waits.declare(on, wait, call);
        self.noted(declared)
    }

    /// Admits a wait for any, and returns the sessions that it has named.
    pub(super) fn declare_any(
        &mut self,
        now: Now,
        roster: &Roster,
        by: Connected,
        wait: &DeclareAny,
    ) -> Checked<Vec<WirePeer>> {
        let asks = wait.asks.iter().map(|id| self.edge(&Key::new(by.id, id)));
        let asks = asks.collect::<Checked<Vec<_>>>()?;
        let actor = self.actor(by, &wait.wait_id, wait.task.as_deref())?;
        let on = Admission { now, by, actor, roster, ledger: &mut self.ledger };
        let declared = self.waits.declare_any(on, wait, &asks);
        self.noted(declared)
    }

    /// Who makes a request that is to have this `id`: the session, or its `task`.
    fn actor(&self, by: Connected, id: &str, task: Option<&str>) -> Checked<SessionId> {
        if self.tasks.has(&Key::new(by.id, id)) {
            return Err(id_reused());
        }
        self.tasks.actor(by.id, task)
    }

    pub(super) fn begin_task(
        &mut self,
        now: Now,
        roster: &Roster,
        by: Connected,
        task: BeginTask,
    ) -> Checked<()> {
        if self.waits.get(&Key::new(by.id, &task.wait_id)).is_some() {
            return Err(id_reused());
        }
        let actor = self.tasks.actor(by.id, task.task.as_deref())?;
        self.tasks.begin(Admission { now, by, actor, roster, ledger: &mut self.ledger }, task)
    }

    /// Ends a task or a wait that is no ask, or gives a slot back.
    pub(super) fn end_wait(&mut self, now: Instant, key: &Key) {
        if let Some(wait) = self.waits.remove(key) {
            self.cancel(now, wait);
        } else if let Some(Slot { stand_in, .. }) = self.kept.remove(key) {
            self.ledger.leave(now, stand_in);
        }
        self.tasks.end(now, &mut self.ledger, key);
    }

    /// Logs the long waits that are open as the broker stops.
    pub(super) fn stop(&mut self, now: Instant, roster: &Roster) {
        let at = At(now, roster);
        let waits = self.ledger.waits().filter_map(|(_, wait)| {
            at.wait(wait, [wait.from(), wait.to()].map(|end| self.ledger.session_of(end)), None)
        });
        let any = self.ledger.any_waits().filter_map(|(_, wait)| at.any(wait, None));
        let claims = self.long_waits.stop(at, &self.ledger);
        self.events.extend(waits.chain(any).chain(claims).map(AskEvent::Note));
    }

    /// Notes that a session has a connection again. Another process knows nothing of the asks that
    /// have waited for it.
    pub(super) fn connect(&mut self, now: Now, roster: &Roster, session: Connected) {
        if self.notices.is_another_process(session) {
            self.ledger.disconnect(now.instant, session.id, |_| false);
            self.take_endings(now, roster);
        }
        self.notices.end_grace(session.id);
    }

    /// Ends the edges of a session's connection, and those on the session that are not to outlast it.
    /// Unless it has said goodbye, it may still be at work, and its slots are kept.
    pub(super) fn disconnect(&mut self, now: Now, roster: &Roster, of: Connected, how: Leaving) {
        let (held, others): (Vec<_>, Vec<_>) = (self.waits.remove_all(of.id).into_iter())
            .partition(|&wait| self.ledger.claim(wait).is_some_and(|claim| claim.is_held()));
        for wait in others {
            if let Some(lease) = self.leases.get(wait) {
                self.kept.look_at(now.instant, lease);
            }
            self.cancel(now.instant, wait);
        }
        for claim in held {
            match how {
                Leaving::Unregistered => self.cancel(now.instant, claim),
                Leaving::Dropped | Leaving::Replaced => self.keep_slot(now.instant, claim),
            }
        }
        self.tasks.remove_all(of.id);

        // pi comes back from a broken connection, and still knows what it was asked. Its askers wait on.
        let (may_answer, mut spared) = (how == Leaving::Dropped && !of.who.is_ours(), false);
        self.ledger.disconnect(now.instant, of.id, |wait| {
            if wait.kind() == EdgeKind::Wait {
                return how == Leaving::Replaced;
            }
            let stock = roster.identity(wait.from()).is_some_and(|asker| !asker.is_ours());
            spared |= may_answer && stock;
            may_answer && stock
        });
        self.notices.begin_grace(now.instant, of);
        self.take_endings(now, roster);
        if !spared {
            self.notices.end_grace(of.id);
        }
    }

    /// Whether asks still wait for a session that has left, or a slot is kept for it.
    pub(super) fn needs(&self, absent: SessionId) -> bool {
        self.notices.is_in_grace(absent) || self.kept.has_any_of(absent)
    }

    /// Removes a session that has no edge left. It can never get its answers.
    pub(super) fn forget(&mut self, now: Instant, roster: &Roster, session: SessionId) {
        let asks = self.own.get(&session).into_iter().flat_map(|own| own.keys().cloned());
        for id in Vec::from_iter(asks) {
            self.withdraw(now, roster, &Key { session, id });
        }
        self.own.remove(&session);
        self.ledger.leave(now, session);
    }

    /// Passes on the waits that the ledger has ended.
    pub(super) fn take_endings(&mut self, now: Now, roster: &Roster) {
        while let Some(ended) = self.ledger.poll_ended() {
            let ends = [ended.wait().from(), ended.wait().to()];
            let line = At(now.instant, roster).wait(ended.wait(), ends, Some(ended.ending()));
            self.events.extend(line.map(AskEvent::Note));
            // Whoever caused these has dealt with them.
            if !matches!(ended.ending(), Ending::Replied | Ending::Cancelled) {
                self.ended(now, roster, &ended);
            }
        }
        while let Some(event) = self.ledger.poll_event() {
            let line = self.long_waits.of_event(At(now.instant, roster), &self.ledger, &event);
            self.events.extend(line.map(AskEvent::Note));
            self.pass_on(roster, event);
        }
    }

    fn pass_on(&mut self, roster: &Roster, event: LedgerEvent<Key>) -> Option<()> {
        match event {
            LedgerEvent::Granted(claim) => {
                self.events.push_back(AskEvent::Granted(claim));
                None
            }
            LedgerEvent::ClaimEnded(id, ending, claim) => {
                self.events.push_back(AskEvent::ClaimEnded(id));
                let (key, pool) = (claim.tag(), claim.pool());
                self.waits.remove_ended(key, id);
                let why = match (ending, self.ledger.size_of(pool)) {
                    (Ending::OtherSize, Some(slots)) => Code::EInvalidPool.because(format!(
                        "{pool} has been reclaimed with a size of {slots}, not {}",
                        pool.slots()
                    )),
                    (Ending::TimedOut | Ending::OtherSize, _) => {
                        Code::ENoSlot.because("no slot came in time")
                    }
                    // Its own connection has ended it.
                    _ => return None,
                };
                self.tell(roster, key.session, BrokerFrame::verdict(&key.id, Err(why)))
            }
            LedgerEvent::AnyEnded(_, _, wait, Some(member)) => {
                self.wait_ended(roster, wait.tag(), member)
            }
            LedgerEvent::AnyEnded(id, _, wait, None) => {
                self.waits.remove_ended(wait.tag(), id);
                None
            }
        }
    }

    fn wait_ended(&mut self, roster: &Roster, key: &Key, other: SessionId) -> Option<()> {
        self.waits.remove(key)?;
        let (wait_id, peer) = (key.id.to_string(), (&roster.peer(other)?).into());
        self.tell(roster, key.session, BrokerFrame::WaitEnded { wait_id, peer })
    }

    fn ended(&mut self, now: Now, roster: &Roster, ended: &Ended<Key>) -> Option<()> {
        let (wait, key, ending) = (ended.wait(), ended.wait().tag(), ended.ending());
        let other = if wait.to() == key.session { wait.from() } else { wait.to() };
        if wait.kind() == EdgeKind::Wait {
            return self.wait_ended(roster, key, other);
        }
        let peer = roster.peer(other)?;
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
        let open = self.own.get_mut(&ask.session)?.remove(&ask.id)?;
        if open.wait.is_none() {
            self.deadlines.remove(&(open.due, ask.clone()));
        }
        self.counters.open -= 1;
        self.events.push_back(AskEvent::Closed(ask.clone(), open.file));
        Some((open.target, open.wait))
    }

    fn cancel(&mut self, now: Instant, wait: WaitId) {
        if let Some(waiter) = self.ledger.waiter(wait) {
            let _ = self.ledger.cancel(now, waiter, wait);
        }
    }

    fn get(&self, ask: &Key) -> Option<&OpenAsk> {
        self.own.get(&ask.session)?.get(&ask.id)
    }

    fn get_mut(&mut self, ask: &Key) -> Option<&mut OpenAsk> {
        self.own.get_mut(&ask.session)?.get_mut(&ask.id)
    }

    /// An ask's entry in the ledger, and its target.
    fn edge(&self, ask: &Key) -> Checked<(WaitId, SessionId)> {
        self.get(ask).and_then(|open| Some((open.wait?, open.target))).ok_or_else(ask_ended)
    }

    /// Counts and logs a refusal for deadlock.
    fn noted<T>(&mut self, admitted: Checked<T>) -> Checked<T> {
        if let Some(refusal) = admitted.as_ref().err().filter(|it| it.code == Code::EMutualAsk) {
            let note = format!("wait refused: it would deadlock: {}", refusal.to_cycle());
            self.counters.refused += 1;
            self.events.push_back(AskEvent::Note(note));
        }
        admitted
    }
}

fn ask_ended() -> Box<Refusal> {
    Code::EAskEnded.because("The ask has ended")
}
