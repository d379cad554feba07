//! A hub's sessions, by id and by name.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use unwedge_core::session::{AskError, IdMap, MemberId, SessionState, Wakes};
use unwedge_core::{Peer, SessionId, WaitId, closest_name};

use crate::ask::token::unordered_token;

/// How many departed sessions are remembered, so that an ask to one can say that it has left.
/// The number is a generous guess. An ask to an older one only gets a less helpful error.
const MAX_DEPARTED: usize = 4096;

/// What an open request has in the ledger.
#[derive(Clone, Copy, Debug)]
pub(super) enum LedgerEntry {
    /// An ask, a declared wait, a wait for any or a claim.
    Wait(WaitId),
    Task(SessionId),
}

/// One session of a hub.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) id: SessionId,
    /// Unlike `id`, this is unique among the sessions of all hubs in the process.
    pub(super) member_id: MemberId,
    pub(super) peer: Arc<Peer>,
    pub(super) status: Option<String>,
    /// It is closed once the session has left.
    pub(super) session: SessionState<LedgerEntry>,
}

/// The sessions of a hub. One is *present* until it leaves, and stays a member until it is removed.
///
/// # Invariants
/// - Each member is stored at the slab index of its id.
/// - `names` has two keys for each present member, and no others.
#[derive(Debug, Default)]
pub(super) struct Members {
    by_index: Vec<Option<Member>>,
    /// The id string and the lower-cased name of each present member.
    names: IdMap<String, SessionId>,
    /// The latest sessions to leave, oldest first.
    departed: VecDeque<Arc<Peer>>,
}

impl Members {
    pub(super) fn is_name_taken(&self, name: &str) -> bool {
        self.names.contains_key(&name.to_lowercase())
    }

    /// Adds a session, whose `name` must be free.
    pub(super) fn insert(&mut self, id: SessionId, peer: Arc<Peer>, name: &str) {
        self.names.insert(name.to_lowercase(), id);
        self.names.insert(peer.id().into(), id);

        let index = id.index();
        if self.by_index.len() <= index {
            self.by_index.resize_with(index + 1, || None);
        }
        debug_assert!(self.by_index[index].is_none(), "the ledger has reused a member's index");
        self.by_index[index] = Some(Member {
            id,
            member_id: MemberId(unordered_token().0),
            peer,
            status: None,
            session: SessionState::default(),
        });
    }

    /// Frees a session's name, and fails its requests.
    pub(super) fn close(&mut self, id: SessionId, wakes: &mut Wakes) {
        // If the session has left before, another may have taken its name since.
        if self.is_present(id) {
            let peer = self[id].peer.clone();
            self.names.remove(peer.id());
            if let Some(name) = peer.name() {
                self.names.remove(&name.to_lowercase());
            }

            if self.departed.len() == MAX_DEPARTED {
                self.departed.pop_front();
            }
            self.departed.push_back(peer);
        }
        self[id].session.close(wakes);
    }

    /// Removes a session that has left.
    pub(super) fn remove(&mut self, id: SessionId) -> Option<Member> {
        debug_assert!(!self.is_present(id), "a session is removed before it has left");
        self.by_index.get_mut(id.index())?.take()
    }

    /// Looks up an id that may be stale, such as that of a message's sender.
    pub(super) fn get(&self, id: SessionId) -> Option<&Member> {
        let member = self.by_index.get(id.index())?.as_ref()?;
        if member.id == id { Some(member) } else { None }
    }

    pub(super) fn is_present(&self, id: SessionId) -> bool {
        self.get(id).is_some_and(|member| !member.session.is_closed())
    }

    /// All members, including those that have left.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_index.iter().flatten()
    }

    /// The members that have not left, oldest first.
    pub(super) fn present(&self) -> Vec<&Member> {
        let mut present: Vec<_> =
            self.iter().filter(|member| !member.session.is_closed()).collect();
        present.sort_unstable_by_key(|member| member.id);
        present
    }

    /// The present session with this name or id, in any letter case.
    #[inline]
    pub(super) fn find(&self, name: &str) -> Result<SessionId, AskError> {
        // Most names are given in lower case already, and then need no allocation.
        match self.names.get(name) {
            Some(&id) => Ok(id),
            None => self.find_ignoring_case(name),
        }
    }

    /// The slow path of [`find`](Self::find), which also works out the error.
    fn find_ignoring_case(&self, name: &str) -> Result<SessionId, AskError> {
        let key = name.trim().to_lowercase();
        if let Some(&id) = self.names.get(&key) {
            return Ok(id);
        }

        let has_left = self.departed.iter().rev().any(|peer| {
            peer.id() == key || peer.name().is_some_and(|name| name.to_lowercase() == key)
        });
        if has_left {
            return Err(AskError::has_left(name));
        }

        let names = self.present().into_iter().filter_map(|member| member.peer.name());
        let suggestion = closest_name(name, names).map(String::from);
        Err(AskError::not_found(name, suggestion))
    }

    #[cfg(test)]
    pub(super) fn assert_invariants(&self) {
        for (index, entry) in self.by_index.iter().enumerate() {
            if let Some(member) = entry {
                assert_eq!(member.id.index(), index, "a member is stored at the wrong index");
                member.session.assert_invariants();
            }
        }

        let present = self.present();
        assert_eq!(self.names.len(), 2 * present.len(), "a name is missing or stale");
        for member in present {
            assert_eq!(self.find(member.peer.id()), Ok(member.id));
            assert_eq!(self.find(member.peer.name().unwrap_or_default()), Ok(member.id));
        }
    }
}

/// Why indexing cannot fail for the id of a link, or for an id that the ledger has just given.
const STILL_A_MEMBER: &str = "a session is removed only after its link and its waits have ended";

impl Index<SessionId> for Members {
    type Output = Member;

    #[inline]
    fn index(&self, id: SessionId) -> &Member {
        self.by_index[id.index()].as_ref().expect(STILL_A_MEMBER)
    }
}

impl IndexMut<SessionId> for Members {
    #[inline]
    fn index_mut(&mut self, id: SessionId) -> &mut Member {
        self.by_index[id.index()].as_mut().expect(STILL_A_MEMBER)
    }
}

/// Why a session could not join a hub.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// The name is empty, or only white space.
    #[error("a session's name cannot be blank")]
    BlankName,
    /// Another session has the name, in some letter case.
    #[error("the name {name:?} is taken")]
    #[non_exhaustive]
    NameTaken {
        /// The name.
        name: String,
    },
    /// The hub has been closed.
    #[error("the hub is closed")]
    Closed,
}

impl JoinError {
    /// Makes a [`NameTaken`](Self::NameTaken), as for your own tests.
    pub fn name_taken(name: impl Into<String>) -> Self {
        Self::NameTaken { name: name.into() }
    }
}
