//! Declared waits. Either end may declare one, and it belongs to the connection that did.

use super::Router;
use super::asks::check_room;
use super::dispatch::{Caller, Offence, bounded};
use super::failure::{Failure, peer_json, verdict_frame};
use super::history::Key;
use crate::wire::{Json, Malformed, Object, Value};
use crate::{Ended, SessionId, WaitId};

impl Router {
    pub(super) fn declare_wait(&mut self, by: Caller, frame: &Object<'_>) -> Result<(), Offence> {
        let id = frame.need("waitId", Value::string)?;
        bounded("waitId", &id)?;
        let declared =
            match (frame.maybe("to", Value::string)?, frame.maybe("from", Value::string)?) {
                (Some(to), None) => self.declare(by.key(&id), &to, |me, other| (me, other)),
                (None, Some(from)) => self.declare(by.key(&id), &from, |me, other| (other, me)),
                _ => return Err(Malformed("to or from").into()),
            };
        let answer = match declared {
            Ok(other) => self.wait_frame("wait_declared", &id, other),
            Err(failure) => verdict_frame(&id, &Err(failure)),
        };
        self.say(by.conn, &answer);
        Ok(())
    }

    /// Returns the other session. `direct` puts the two in the edge's order.
    fn declare(
        &mut self,
        key: Key,
        other: &str,
        direct: fn(SessionId, SessionId) -> (SessionId, SessionId),
    ) -> Result<SessionId, Failure> {
        let other = self.resolve(key.member, other)?;
        let (Some(stay), Some(_)) = (self.roster.stay(key.member), self.roster.stay(other)) else {
            return Err(Failure::Disconnected);
        };
        if stay.waits.contains_key(&key.id) {
            return Err(Failure::IdReuse);
        }
        check_room(stay.waits.len(), self.ledger.waits().len())?;
        let (from, to) = direct(key.member, other);
        let wait = self
            .ledger
            .declare(self.now.instant, from, to, key.clone())
            .map_err(|why| self.explain(why))?;
        if to == key.member {
            self.lend_name(from, to);
        }
        if let Some(stay) = self.roster.stay_mut(key.member) {
            stay.waits.insert(key.id, wait);
        }
        Ok(other)
    }

    pub(super) fn end_wait(&mut self, by: Caller, id: &str) {
        if let Some(wait) = self.roster.stay_mut(by.member).and_then(|stay| stay.waits.remove(id)) {
            self.cancel_wait(wait);
        }
    }

    /// Takes an ask or a declared wait out of the ledger, if it is still there.
    pub(super) fn cancel_wait(&mut self, wait: WaitId) {
        if let Some(waiter) = self.ledger.get(wait).map(|wait| wait.from()) {
            let _ = self.ledger.cancel(self.now.instant, waiter, wait);
        }
    }

    /// The other session has left.
    pub(super) fn declared_wait_ended(&mut self, ended: &Ended<Key>) {
        let (wait, Key { member, id }) = (ended.wait(), ended.wait().tag());
        let Some(stay) = self.roster.stay_mut(*member) else { return };
        stay.waits.remove(id);
        let (conn, other) =
            (stay.conn, if wait.from() == *member { wait.to() } else { wait.from() });
        self.notify(conn, &self.wait_frame("wait_ended", id, other));
    }

    /// Whether `child` is a one-shot client that has declared `parent` to be waiting for it.
    pub(super) fn speaks_for(&self, child: SessionId, parent: SessionId) -> bool {
        let stay = self.roster.stay(child).filter(|_| self.roster[child].identity().one_shot);
        let mut waits = stay.into_iter().flat_map(|stay| stay.waits.values());
        waits.any(|&wait| {
            self.ledger.get(wait).is_some_and(|wait| (wait.from(), wait.to()) == (parent, child))
        })
    }

    fn wait_frame(&self, kind: &'static str, id: &str, other: SessionId) -> alloc::string::String {
        let peer = peer_json(&self.roster[other].identity().peer());
        Json::frame(kind).string("waitId", id).raw("peer", &peer).finish()
    }
}
