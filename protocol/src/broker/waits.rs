//! The waits that are no asks: declared waits, waits for any, and claims on slots.
//!
//! Each belongs to the connection that made it, under an id of that connection's choosing.
//! Either end may declare a wait.

use unwedge_core::{Ledger, Pool, WaitId};

use super::key::{Key, id_reused};
use super::refusals::{check_room, explain};
use super::roster::{Roster, disconnected};
use crate::frame::{Acquire, Checked, Code, DeclareAny, DeclareWait, Refusal, WirePeer, encode};
use crate::prelude::*;
use crate::session::Connected;
use crate::{Now, limits};

/// Who asks for a wait, and what it is admitted against.
pub(super) struct Admission<'a> {
    pub(super) now: Now,
    pub(super) by: Connected<'a>,
    /// That session, or the task of it that is to wait.
    pub(super) actor: SessionId,
    pub(super) roster: &'a Roster,
    pub(super) ledger: &'a mut Ledger<Key>,
}

#[derive(Clone, Copy, Debug)]
struct OwnWait {
    id: WaitId,
    /// What it adds to [`Waits::load`].
    load: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Waits {
    /// Only sessions that have some.
    own: Map<SessionId, BTreeMap<Arc<str>, OwnWait>>,
    /// The claims, and the members of waits for any. Each counts as an ask against the limit.
    load: usize,
}

impl Waits {
    pub(super) fn get(&self, key: &Key) -> Option<WaitId> {
        Some(self.own.get(&key.session)?.get(&key.id)?.id)
    }

    /// Admits a declared wait, which may be that of a `call`, and returns the other session.
    pub(super) fn declare(
        &mut self,
        on: Admission,
        wait: &DeclareWait,
        call: Option<SessionId>,
    ) -> Checked<Peer> {
        let name = wait.to.as_deref().or(wait.from.as_deref()).unwrap_or_default();
        let (other, peer) = match call {
            Some(call) => {
                (call, on.roster.peer(on.ledger.session_of(call)).ok_or_else(disconnected)?)
            }
            None => on.find(name, wait.exact)?,
        };
        // Nobody waits for a task but its parent.
        let (from, to) = if wait.to.is_some() { (on.actor, other) } else { (other, on.by.id) };
        self.admit(on, &wait.wait_id, 0, |ledger, now, key| ledger.declare(now, from, to, key))?;
        Ok(peer)
    }

    /// Admits a wait for any of some sessions, or else of these `asks`' targets, and returns its
    /// members.
    pub(super) fn declare_any(
        &mut self,
        on: Admission,
        wait: &DeclareAny,
        asks: &[(WaitId, SessionId)],
    ) -> Checked<Vec<WirePeer>> {
        let find = |name: &String| {
            let target = Some(limits::clip(name, limits::ID).into());
            let found = on.find(name, wait.exact).map(|(id, _)| id);
            found.map_err(|refusal| Box::new(Refusal { target, ..*refusal }))
        };
        // One more than the ledger takes is enough for it to refuse.
        let named = wait.to.iter().take(limits::MEMBERS + 1).map(find);
        let (asks, targets): (Vec<_>, Vec<_>) =
            asks.iter().take(limits::MEMBERS + 1).copied().unzip();
        let to = if asks.is_empty() { named.collect::<Checked<_>>()? } else { targets };
        let mut seen = BTreeSet::new();
        let members = to.iter().filter(|&id| seen.insert(id)).filter_map(|&id| on.roster.peer(id));
        let peers = Vec::from_iter(members.map(|peer| WirePeer::from(&peer)));
        if encode(&peers).len() > limits::FRAME / 4 {
            return Err(
                Code::ETooLarge.because("The sessions' ids and names do not fit in a frame")
            );
        }
        let me = on.actor;
        self.admit(on, &wait.wait_id, to.len(), |ledger, now, key| match &asks[..] {
            [] => ledger.declare_any(now, me, &to, key),
            asks => ledger.block_any(now, me, asks, key),
        })?;
        Ok(peers)
    }

    /// Admits a claim. If its slot has been `kept` for it, it gets that back.
    pub(super) fn acquire(
        &mut self,
        on: Admission,
        claim: &Acquire,
        kept: Option<WaitId>,
    ) -> Checked<WaitId> {
        let slots = claim.slots.try_into().unwrap_or(usize::MAX);
        let (me, pool) = (on.actor, Pool::new(&claim.pool, slots).in_scope(&on.by.who.scope));
        if kept.and_then(|kept| on.ledger.claim(kept)).is_some_and(|kept| *kept.pool() != pool) {
            return Err(id_reused());
        }
        self.admit(on, &claim.wait_id, 1, |ledger, now, key| match (kept, claim.timeout_ms) {
            (Some(kept), _) => ledger.hand_over(now, kept, me).map(|()| kept),
            _ if claim.reclaim => ledger.reclaim(now, me, &pool, key),
            (_, Some(millis)) => ledger.acquire(now, me, &pool, Duration::from_millis(millis), key),
            (_, None) => ledger.try_acquire(now, me, &pool, key),
        })
    }

    /// Forgets a wait, which its caller ends or the ledger has ended.
    pub(super) fn remove(&mut self, key: &Key) -> Option<WaitId> {
        let own = self.own.get_mut(&key.session)?;
        let entry = own.remove(&key.id)?;
        if own.is_empty() {
            self.own.remove(&key.session);
        }
        self.load -= entry.load;
        Some(entry.id)
    }

    /// Forgets a wait that the ledger has ended, unless its key is another's by now.
    pub(super) fn remove_ended(&mut self, key: &Key, id: WaitId) {
        if self.get(key) == Some(id) {
            self.remove(key);
        }
    }

    /// Forgets all that a session has made, likewise.
    pub(super) fn remove_all(&mut self, session: SessionId) -> Vec<WaitId> {
        let own = self.own.remove(&session).unwrap_or_default();
        self.load -= own.values().map(|entry| entry.load).sum::<usize>();
        own.values().map(|entry| entry.id).collect()
    }

    fn admit(
        &mut self,
        Admission { now, by, roster, ledger, .. }: Admission,
        wait_id: &str,
        load: usize,
        admit: impl FnOnce(&mut Ledger<Key>, Instant, Key) -> Result<WaitId, unwedge_core::Refusal>,
    ) -> Checked<WaitId> {
        let key = Key::new(by.id, wait_id);
        if self.get(&key).is_some() {
            return Err(id_reused());
        }
        check_room(
            "waits and slots",
            self.own.get(&by.id).map_or(0, BTreeMap::len),
            ledger.waits().len() + self.load,
        )?;
        let id =
            admit(ledger, now.instant, key.clone()).map_err(|why| explain(why, ledger, roster))?;
        self.own.entry(by.id).or_default().insert(key.id, OwnWait { id, load });
        self.load += load;
        Ok(id)
    }
}

impl Admission<'_> {
    /// The connected session that `name` stands for, or that has `exactly` this id.
    fn find(&self, name: &str, exactly: bool) -> Checked<(SessionId, Peer)> {
        let (id, who) = match exactly {
            true => self.roster.exactly(&self.by.who.scope, name, None)?,
            false => self.roster.resolve(self.now.unix_ms, self.by.who, name)?,
        };
        self.roster.connected(id).map(|_| (id, who.peer())).ok_or_else(disconnected)
    }
}
