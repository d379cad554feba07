//! The sessions that the broker knows, connected or not, by scope.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use super::extensions::Namespace;
use super::{ConnId, Map, limits};
use crate::wire::Profile;
use crate::{Instant, Peer, SessionId, WaitId};

/// Who a session is, as far as addressing and mail care. It is stored on disk in this form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Identity {
    /// Empty for no scope.
    pub(super) scope: String,
    pub(super) id: String,
    pub(super) name: Option<String>,
    pub(super) generated_name: bool,
    /// Its working folder, resolved.
    pub(super) folder: String,
    /// Whether it has opted in to our additions.
    pub(super) unwedge: bool,
    pub(super) one_shot: bool,
}

impl Identity {
    pub(super) fn peer(&self) -> Peer {
        Peer::new(self.id.clone(), self.name.clone(), self.one_shot)
    }

    /// The name by which it can be addressed, folded.
    fn address(&self) -> Option<String> {
        self.name.as_deref().filter(|name| !self.one_shot && !name.is_empty()).map(fold)
    }

    /// Whether `other` counts as this session under a new id: the same chosen name and folder.
    pub(super) fn is_namesake(&self, other: &Self) -> bool {
        !self.generated_name
            && !other.generated_name
            && self.folder == other.folder
            && self.address().is_some_and(|name| Some(name) == other.address())
    }
}

pub(super) fn fold(name: &str) -> String {
    clip(name, limits::ID).to_lowercase()
}

pub(super) fn clip(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rev().find(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    identity: Identity,
    pub(super) stay: Option<Stay>,
    /// Its last profile and the end of its grace, while stock askers may need a notice from it.
    pub(super) parting: Option<(Profile, Instant)>,
    /// When it last left, on the wall clock and in the router's sequence.
    pub(super) left_ms: u64,
    pub(super) left_tick: u64,
    /// How many of its asks may still be answered.
    pub(super) open_asks: usize,
}

impl Member {
    pub(super) fn identity(&self) -> &Identity {
        &self.identity
    }
}

/// What a session has while it is connected.
#[derive(Clone, Debug)]
pub(super) struct Stay {
    pub(super) conn: ConnId,
    pub(super) profile: Profile,
    pub(super) epoch: String,
    /// Its place in lists and in line for namespaces, which a replacing connection keeps.
    pub(super) order: u64,
    pub(super) announced: Instant,
    /// Bytes of messages that one of our clients has been sent and has not yet read.
    pub(super) unread: usize,
    pub(super) waits: BTreeMap<Arc<str>, WaitId>,
    pub(super) namespaces: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scope {
    pub(super) ids: BTreeMap<String, SessionId>,
    pub(super) names: Map<String, Vec<SessionId>>,
    /// Connected and not one-shot, oldest first.
    pub(super) listed: BTreeMap<u64, SessionId>,
    /// The stock clients among those, which are told of every coming and going.
    pub(super) watchers: BTreeSet<ConnId>,
    /// What the listed sessions take in a `sessions` frame.
    pub(super) bytes: usize,
    pub(super) namespaces: BTreeMap<String, Namespace>,
}

/// A member's id is also its id in the ledger.
#[derive(Clone, Debug, Default)]
pub(super) struct Roster {
    members: Map<SessionId, Member>,
    scopes: Map<String, Scope>,
    /// By when they left.
    absent: BTreeSet<(u64, SessionId)>,
}

impl Index<SessionId> for Roster {
    type Output = Member;

    fn index(&self, id: SessionId) -> &Member {
        &self.members[&id]
    }
}

impl IndexMut<SessionId> for Roster {
    fn index_mut(&mut self, id: SessionId) -> &mut Member {
        self.get_mut(id).expect("a member outlives its connection, its edges and its mail")
    }
}

impl Roster {
    pub(super) fn get(&self, id: SessionId) -> Option<&Member> {
        self.members.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Member> {
        self.members.get_mut(&id)
    }

    pub(super) fn stay(&self, id: SessionId) -> Option<&Stay> {
        self.get(id)?.stay.as_ref()
    }

    pub(super) fn stay_mut(&mut self, id: SessionId) -> Option<&mut Stay> {
        self.get_mut(id)?.stay.as_mut()
    }

    /// A connected member's profile.
    pub(super) fn profile(&self, id: SessionId) -> &str {
        self.stay(id).expect("the member is connected").profile.json()
    }

    /// The connection of a member that runs one of our clients.
    pub(super) fn our_conn(&self, id: SessionId) -> Option<ConnId> {
        self.get(id).filter(|member| member.identity.unwedge)?.stay.as_ref().map(|stay| stay.conn)
    }

    pub(super) fn find(&self, scope: &str, id: &str) -> Option<SessionId> {
        self.scopes.get(scope)?.ids.get(id).copied()
    }

    pub(super) fn scope(&self, name: &str) -> Option<&Scope> {
        self.scopes.get(name)
    }

    pub(super) fn scope_of(&self, id: SessionId) -> &Scope {
        &self.scopes[&self[id].identity.scope]
    }

    pub(super) fn scope_of_mut(&mut self, id: SessionId) -> &mut Scope {
        self.scopes
            .get_mut(&self.members[&id].identity.scope)
            .expect("a scope outlives its members")
    }

    pub(super) fn connected(&self) -> usize {
        self.members.len() - self.absent.len()
    }

    /// Those who have left, longest gone first.
    pub(super) fn absent(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.absent.iter().map(|&(_, id)| id)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    /// The others in its scope with a member's name and folder, connected or not.
    pub(super) fn namesakes(&self, id: SessionId) -> impl Iterator<Item = SessionId> {
        let identity = &self[id].identity;
        let named = identity.address().and_then(|name| self.scope_of(id).names.get(&name));
        let named = named.into_iter().flatten().copied();
        named.filter(move |&other| other != id && identity.is_namesake(&self[other].identity))
    }

    /// Adds a member, as absent.
    pub(super) fn insert(&mut self, id: SessionId, identity: Identity, left_ms: u64) {
        self.scopes.entry_ref(&identity.scope).or_default().ids.insert(identity.id.clone(), id);
        let member =
            Member { identity, stay: None, parting: None, left_ms, left_tick: 0, open_asks: 0 };
        self.members.insert(id, member);
        self.absent.insert((left_ms, id));
        self.index_name(id);
    }

    /// Forgets an absent member.
    pub(super) fn remove(&mut self, id: SessionId) {
        self.unindex_name(id);
        let Some(Member { identity, left_ms, .. }) = self.members.remove(&id) else { return };
        self.absent.remove(&(left_ms, id));
        if let Some(scope) = self.scopes.get_mut(&identity.scope) {
            scope.ids.remove(&identity.id);
            if scope.ids.is_empty() {
                self.scopes.remove(&identity.scope);
            }
        }
    }

    /// Changes anything but a member's scope and id.
    pub(super) fn amend(&mut self, id: SessionId, change: impl FnOnce(&mut Identity)) {
        self.unindex_name(id);
        change(&mut self[id].identity);
        self.index_name(id);
    }

    /// Takes what a record says of an absent member, unless something later is known. After a
    /// crash, mail is newer than the list of sessions.
    pub(super) fn recall(&mut self, id: SessionId, identity: &Identity, at_ms: u64) {
        let left_ms = self[id].left_ms;
        if left_ms <= at_ms && self.absent.remove(&(left_ms, id)) {
            self.absent.insert((at_ms, id));
            self[id].left_ms = at_ms;
            self.amend(id, |known| known.clone_from(identity));
        }
    }

    pub(super) fn attach(&mut self, id: SessionId, stay: Stay) {
        self.absent.remove(&(self[id].left_ms, id));
        let Identity { one_shot, unwedge, .. } = self[id].identity;
        if !one_shot {
            let scope = self.scope_of_mut(id);
            scope.listed.insert(stay.order, id);
            scope.watchers.extend((!unwedge).then_some(stay.conn));
            scope.bytes += listed_size(&stay.profile);
        }
        self[id].stay = Some(stay);
    }

    pub(super) fn detach(&mut self, id: SessionId, now_ms: u64) -> Option<Stay> {
        let stay = self[id].stay.take()?;
        self[id].left_ms = now_ms;
        self.absent.insert((now_ms, id));
        let scope = self.scope_of_mut(id);
        if scope.listed.remove(&stay.order).is_some() {
            scope.watchers.remove(&stay.conn);
            scope.bytes -= listed_size(&stay.profile);
        }
        Some(stay)
    }

    fn index_name(&mut self, id: SessionId) {
        if let Some(name) = self[id].identity.address() {
            self.scope_of_mut(id).names.entry(name).or_default().push(id);
        }
    }

    fn unindex_name(&mut self, id: SessionId) {
        let Some(name) = self[id].identity.address() else { return };
        let names = &mut self.scope_of_mut(id).names;
        if let Some(holders) = names.get_mut(&name) {
            holders.retain(|&holder| holder != id);
            if holders.is_empty() {
                names.remove(&name);
            }
        }
    }
}

/// With its comma.
pub(super) fn listed_size(profile: &Profile) -> usize {
    profile.json().len() + 1
}
