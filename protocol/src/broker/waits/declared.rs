//! Admits the waits that have no message: declared waits, and waits for any of several sessions.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use unwedge_core::{Peer, SessionId, WaitId};

use super::Waits;
use super::index::DECLARED_WAIT_WEIGHT;
use super::open_asks::OpenAsk;
use crate::broker::identity::Connected;
use crate::broker::key::Key;
use crate::broker::refusals::{ask_ended, disconnected};
use crate::broker::roster::{Roster, Target};
use crate::frame::{Checked, Code, DeclareAny, DeclareWait, Malformed, WirePeer, encode};
use crate::{Now, limits};

/// The most bytes that the members of a wait for any may take in the answer. A `graph` frame lists
/// their ids too, and counts on no item being over a quarter of a frame (`router/views.rs`).
const MAX_MEMBERS_BYTES: usize = limits::FRAME / 4;
/// How many of a request's members are passed to the ledger. This is one over the ledger's limit,
/// so that the ledger still refuses a request with too many, without being given them all.
const MEMBERS_CONSIDERED: usize = limits::MEMBERS + 1;

/// The end of a declared wait that is not the session that declares it.
#[derive(Clone, Copy)]
pub(crate) enum OtherEnd<'a> {
    /// The declaring session waits for the session with this name or id.
    Target(&'a str),
    /// The session with this name or id waits for the declaring session.
    Waiter(&'a str),
    /// The call with this id waits for the declaring session.
    Call(&'a str),
}

impl<'a> OtherEnd<'a> {
    pub(crate) fn of(wait: &'a DeclareWait) -> Result<Self, Malformed> {
        match (&wait.to, &wait.from, &wait.call) {
            (Some(to), None, None) => Ok(Self::Target(to)),
            (None, Some(from), None) => Ok(Self::Waiter(from)),
            (None, None, Some(call)) => Ok(Self::Call(call)),
            _ => Err(Malformed("to, from or call")),
        }
    }

    /// Whether this end is the one that waits, and the declaring session is its target.
    pub(crate) fn waits_for_declarer(self) -> bool {
        matches!(self, Self::Waiter(_) | Self::Call(_))
    }
}

/// Finds the sessions that a request for a wait names.
struct Lookup<'a> {
    roster: &'a Roster,
    now_ms: u64,
    requester: Connected<'a>,
    /// Whether the request names sessions only by their whole ids.
    exact: bool,
}

impl<'a> Lookup<'a> {
    /// The session that a name or an id stands for, which must be connected.
    fn find(&self, query: &str) -> Checked<Target<'a>> {
        let target = if self.exact {
            self.roster.resolve_exact(&self.requester.identity.scope, query, None)?
        } else {
            self.roster.resolve(self.now_ms, self.requester.identity, query)?
        };
        if self.roster.connected(target.id).is_none() {
            return Err(disconnected());
        }
        Ok(target)
    }

    /// As [`Self::find`], for a member of a wait for any. A refusal names that member.
    fn find_member(&self, query: &str) -> Checked<SessionId> {
        match self.find(query) {
            Ok(target) => Ok(target.id),
            Err(mut refusal) => {
                refusal.target = Some(limits::truncate_to_bytes(query, limits::ID).into());
                Err(refusal)
            }
        }
    }
}

impl Waits {
    /// Admits a declared wait, and returns the session at its other end.
    pub(crate) fn declare(
        &mut self,
        now: Now,
        roster: &Roster,
        session: Connected,
        request: &DeclareWait,
        other_end: OtherEnd,
    ) -> Checked<Peer> {
        let key = Key::new(session.id, &request.wait_id);
        let actor = self.actor_for(&key, request.task.as_deref())?;

        let lookup =
            Lookup { roster, now_ms: now.unix_ms, requester: session, exact: request.exact };
        // A task can wait for a session, but no other session can wait for a task. So `actor` is
        // used only where the declaring side is the waiter.
        let (from, to, peer) = match other_end {
            OtherEnd::Target(query) => {
                let awaited = lookup.find(query)?;
                (actor, awaited.id, awaited.identity.peer())
            }
            OtherEnd::Waiter(query) => {
                let waiter = lookup.find(query)?;
                (waiter.id, session.id, waiter.identity.peer())
            }
            OtherEnd::Call(call_id) => {
                let call = self.tasks.find_call(&session.identity.scope, call_id)?;
                let caller = roster.peer(self.ledger.session_of(call)).ok_or_else(disconnected)?;
                (call, session.id, caller)
            }
        };

        self.check_new_wait(&key)?;
        let result = self.ledger.declare(now.instant, from, to, key.clone());
        let wait = result.map_err(|refusal| self.refuse(roster, refusal))?;
        self.index.insert(key, wait, DECLARED_WAIT_WEIGHT);
        Ok(peer)
    }

    /// Admits a wait for any, and returns its members. They are the targets of the request's
    /// `asks`, or if it has none, the sessions in its `to`.
    pub(crate) fn declare_any(
        &mut self,
        now: Now,
        roster: &Roster,
        session: Connected,
        request: &DeclareAny,
    ) -> Checked<Vec<WirePeer>> {
        let mut asks: Vec<WaitId> = Vec::new();
        let mut members: Vec<SessionId> = Vec::new();
        for ask_id in &request.asks {
            let ask = self.asks.get(&Key::new(session.id, ask_id));
            let Some(&OpenAsk { target, wait: Some(wait), .. }) = ask else {
                return Err(ask_ended());
            };
            if asks.len() < MEMBERS_CONSIDERED {
                asks.push(wait);
                members.push(target);
            }
        }

        let key = Key::new(session.id, &request.wait_id);
        let actor = self.actor_for(&key, request.task.as_deref())?;
        if asks.is_empty() {
            let lookup =
                Lookup { roster, now_ms: now.unix_ms, requester: session, exact: request.exact };
            for query in request.to.iter().take(MEMBERS_CONSIDERED) {
                members.push(lookup.find_member(query)?);
            }
        }
        let peers = distinct_peers(roster, &members)?;

        self.check_new_wait(&key)?;
        let result = if asks.is_empty() {
            self.ledger.declare_any(now.instant, actor, &members, key.clone())
        } else {
            self.ledger.block_any(now.instant, actor, &asks, key.clone())
        };
        let wait = result.map_err(|refusal| self.refuse(roster, refusal))?;
        self.index.insert(key, wait, members.len());
        Ok(peers)
    }
}

/// The members of a wait for any as the answer lists them, each once, if they fit in it.
fn distinct_peers(roster: &Roster, members: &[SessionId]) -> Checked<Vec<WirePeer>> {
    let mut seen = BTreeSet::new();
    let mut peers = Vec::new();
    for &member in members {
        let is_new = seen.insert(member);
        if is_new && let Some(peer) = roster.peer(member) {
            peers.push(WirePeer::from(&peer));
        }
    }

    if encode(&peers).len() > MAX_MEMBERS_BYTES {
        return Err(
            Code::ETooLarge.with_reason("The sessions' ids and names do not fit in a frame")
        );
    }
    Ok(peers)
}
