//! The ledger: the graph of waits between sessions, kept free of cycles.

mod search;
mod types;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

pub use types::{Ended, Ending, MAX_WAITS, Refusal, SessionId, Wait, WaitId};

use self::search::{Adjacency, Node};
use crate::Instant;

/// The asks and declared waits among a set of sessions, kept free of cycles.
///
/// A wait is refused for deadlock exactly when its edge would close a cycle, and each admitted wait
/// comes out of [`poll_ended`](Self::poll_ended) exactly once, with the tag `T` that it was given.
///
/// ```
/// use core::time::Duration;
/// use unwedge_core::{Instant, Ledger, Refusal};
///
/// let (mut ledger, now, minute) = (Ledger::new(), Instant::ZERO, Duration::from_secs(60));
/// let (a, b) = (ledger.join(), ledger.join());
/// let ask = ledger.ask(now, a, b, minute, ())?;
///
/// let refusal = ledger.ask(now, b, a, minute, ()).unwrap_err();
/// assert!(matches!(refusal, Refusal::Deadlock { cycle, .. } if cycle == [b, a]));
///
/// ledger.reply(now, b, ask)?;
/// ledger.ask(now, b, a, minute, ())?;
/// # Ok::<(), Refusal>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ledger<T = ()> {
    sessions: BTreeMap<SessionId, Node>,
    waits: BTreeMap<WaitId, Wait<T>>,
    deadlines: BTreeSet<(Instant, WaitId)>,
    ended: VecDeque<Ended<T>>,
    next_session: u64,
    next_wait: u64,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Ledger<T> {
    /// A ledger with no sessions.
    pub const fn new() -> Self {
        Self {
            sessions: BTreeMap::new(),
            waits: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            ended: VecDeque::new(),
            next_session: 0,
            next_wait: 0,
        }
    }

    /// Adds a session.
    pub fn join(&mut self) -> SessionId {
        let id = SessionId(self.next_session);
        self.next_session += 1;
        self.sessions.insert(id, Node::default());
        id
    }

    /// Removes a session, and ends its waits in both directions.
    pub fn leave(&mut self, now: Instant, session: SessionId) {
        self.disconnect(now, session, |_| false);
        self.sessions.remove(&session);
    }

    /// Notes that a session lost its connection but may come back. Its own waits end. Those on it
    /// end too, unless `spare` keeps them.
    pub fn disconnect(
        &mut self,
        now: Instant,
        session: SessionId,
        mut spare: impl FnMut(&Wait<T>) -> bool,
    ) {
        self.handle_timeout(now);
        let Some(node) = self.sessions.get(&session) else { return };
        let own = node.outbound.iter().map(|&id| (id, Ending::WaiterLeft));
        let others = node.inbound.iter().filter(|id| !spare(&self.waits[id]));
        let doomed: Vec<_> = own.chain(others.map(|&id| (id, Ending::TargetLeft))).collect();
        for (id, ending) in doomed {
            self.end(id, ending);
        }
    }

    /// Blocks `from` on `to` until a reply, or for `timeout` at most.
    pub fn ask(
        &mut self,
        now: Instant,
        from: SessionId,
        to: SessionId,
        timeout: Duration,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        self.admit(Wait::new(from, to, now, Some(now + timeout), tag), None)
    }

    /// Blocks `from` on `to` with no deadline and no reply, as a parent is blocked on its child.
    pub fn declare(
        &mut self,
        now: Instant,
        from: SessionId,
        to: SessionId,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        self.admit(Wait::new(from, to, now, None, tag), None)
    }

    /// Ends an ask with its target's reply.
    pub fn reply(&mut self, now: Instant, by: SessionId, ask: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.answerable(by, ask)?;
        self.end(ask, Ending::Replied);
        Ok(())
    }

    /// Replies to an ask and asks its asker in return, or does neither.
    pub fn reply_and_ask(
        &mut self,
        now: Instant,
        by: SessionId,
        ask: WaitId,
        timeout: Duration,
        tag: T,
    ) -> Result<WaitId, Refusal> {
        self.handle_timeout(now);
        let asker = self.answerable(by, ask)?;
        let id = self.admit(Wait::new(by, asker, now, Some(now + timeout), tag), Some(ask))?;
        self.end(ask, Ending::Replied);
        Ok(id)
    }

    /// Ends an ask or a declared wait, at its waiter's wish.
    pub fn cancel(&mut self, now: Instant, by: SessionId, wait: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        self.owned(by, wait)?;
        self.end(wait, Ending::Cancelled);
        Ok(())
    }

    /// Removes an ask's edge, since its asker is no longer blocked. The ask itself stays open.
    pub fn release(&mut self, now: Instant, by: SessionId, ask: WaitId) -> Result<(), Refusal> {
        self.handle_timeout(now);
        let wait = self.owned(by, ask)?;
        wait.deadline.ok_or(Refusal::NotAnAsk)?;
        wait.blocking = false;
        Ok(())
    }

    /// Ends the asks whose deadline has come.
    pub fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(due, _)| now >= *due) {
            self.end(id, Ending::TimedOut);
        }
    }

    /// The earliest deadline.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(due, _)| due)
    }

    /// The next wait that has ended.
    pub fn poll_ended(&mut self) -> Option<Ended<T>> {
        self.ended.pop_front()
    }

    /// An open wait.
    pub fn get(&self, wait: WaitId) -> Option<&Wait<T>> {
        self.waits.get(&wait)
    }

    /// The open waits, oldest first. The blocking ones are the edges of the graph.
    pub fn waits(&self) -> impl ExactSizeIterator<Item = (WaitId, &Wait<T>)> {
        self.waits.iter().map(|(&id, wait)| (id, wait))
    }

    /// The sessions, oldest first.
    pub fn sessions(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.sessions.keys().copied()
    }

    /// The asker, if `by` may answer `ask`.
    fn answerable(&self, by: SessionId, ask: WaitId) -> Result<SessionId, Refusal> {
        let wait = self.waits.get(&ask).ok_or(Refusal::NotOpen)?;
        if wait.to != by {
            return Err(Refusal::WrongSession);
        }
        wait.deadline.map(|_| wait.from).ok_or(Refusal::NotAnAsk)
    }

    fn owned(&mut self, by: SessionId, wait: WaitId) -> Result<&mut Wait<T>, Refusal> {
        let wait = self.waits.get_mut(&wait).ok_or(Refusal::NotOpen)?;
        if wait.from == by { Ok(wait) } else { Err(Refusal::WrongSession) }
    }

    /// The one way in. `answered` is an edge that ends in the same step.
    fn admit(&mut self, wait: Wait<T>, answered: Option<WaitId>) -> Result<WaitId, Refusal> {
        let (Some(from), true) =
            (self.sessions.get(&wait.from), self.sessions.contains_key(&wait.to))
        else {
            return Err(Refusal::UnknownSession);
        };
        let graph = Adjacency { sessions: &self.sessions, waits: &self.waits };
        if let Some(cycle) = search::cycle(&graph, wait.from, wait.to, answered) {
            return Err(Refusal::Deadlock { cycle });
        }
        if from.outbound.len() >= MAX_WAITS {
            return Err(Refusal::TooManyWaits);
        }
        let id = WaitId(self.next_wait);
        self.next_wait += 1;
        self.node(wait.from).outbound.insert(id);
        self.node(wait.to).inbound.insert(id);
        if let Some(due) = wait.deadline {
            self.deadlines.insert((due, id));
        }
        self.waits.insert(id, wait);
        Ok(id)
    }

    /// The one way out.
    fn end(&mut self, id: WaitId, ending: Ending) {
        let Some(wait) = self.waits.remove(&id) else { return };
        self.node(wait.from).outbound.remove(&id);
        self.node(wait.to).inbound.remove(&id);
        if let Some(due) = wait.deadline {
            self.deadlines.remove(&(due, id));
        }
        self.ended.push_back(Ended { id, ending, wait });
    }

    fn node(&mut self, session: SessionId) -> &mut Node {
        self.sessions.get_mut(&session).expect("a session outlives its waits")
    }
}
