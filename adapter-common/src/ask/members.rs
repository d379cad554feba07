//! A hub's sessions, by id and by name.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use unwedge_core::session::{Address, AskError, IdMap, SessionState, Wakes};
use unwedge_core::{Peer, SessionId, WaitId, closest_name};

use super::link::fresh_token;

/// How many of those who have left are remembered, for the error of asking one.
const DEPARTED: usize = 4096;

/// What an open request has in the ledger.
#[derive(Clone, Copy, Debug)]
pub(super) enum Entry {
    Wait(WaitId),
    Task(SessionId),
}

#[derive(Debug, Default)]
pub(super) struct Members {
    /// By their ids' places. One outlasts its session's leaving, until nothing can look at its state.
    all: Vec<Option<Member>>,
    /// The ids and the lower-cased names of those who have not left.
    names: IdMap<String, SessionId>,
    /// The last to leave, oldest first.
    departed: VecDeque<Arc<Peer>>,
}

#[derive(Debug)]
pub(super) struct Member {
    id: SessionId,
    pub(super) peer: Arc<Peer>,
    pub(super) address: Address,
    pub(super) status: Option<String>,
    pub(super) session: SessionState<Entry>,
}

impl Members {
    /// Calls for an `id` only if the name is free.
    pub(super) fn join(
        &mut self,
        peer: &Arc<Peer>,
        name: &str,
        id: impl FnOnce() -> SessionId,
    ) -> Result<SessionId, JoinError> {
        if self.names.contains_key(&name.to_lowercase()) {
            return Err(JoinError::NameTaken { name: name.into() });
        }
        let (id, address, session) = (id(), Address(fresh_token().0), SessionState::default());
        self.names.extend([(name.to_lowercase(), id), (peer.id().into(), id)]);
        self.all.resize_with(self.all.len().max(id.place() + 1), || None);
        self.all[id.place()] =
            Some(Member { id, peer: peer.clone(), address, status: None, session });
        Ok(id)
    }

    /// Frees a session's name, and ends its requests.
    pub(super) fn close(&mut self, id: SessionId, wakes: &mut Wakes) {
        let peer = self[id].peer.clone();
        // If it has left before, its name may be another's by now.
        if self.names.remove(peer.id()).is_some() {
            self.names.remove(&peer.name().unwrap_or_default().to_lowercase());
            if self.departed.len() == DEPARTED {
                self.departed.pop_front();
            }
            self.departed.push_back(peer);
        }
        self[id].session.close(wakes);
    }

    pub(super) fn remove(&mut self, id: SessionId) -> Option<Member> {
        self.all.get_mut(id.place())?.take()
    }

    /// One that has not left.
    pub(super) fn present(&mut self, id: SessionId) -> Option<&mut Member> {
        self.get_mut(id).filter(|member| !member.session.is_closed())
    }

    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Member> {
        self.all.get_mut(id.place())?.as_mut().filter(|member| member.id == id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.all.iter().flatten()
    }

    /// Those who have not left, oldest first.
    pub(super) fn listed(&self) -> Vec<&Member> {
        let mut listed = Vec::from_iter(self.iter().filter(|member| !member.session.is_closed()));
        listed.sort_unstable_by_key(|member| member.id);
        listed
    }

    #[inline]
    pub(super) fn find(&self, name: &str) -> Result<SessionId, AskError> {
        self.names.get(name).map_or_else(|| self.find_loosely(name), |id| Ok(*id))
    }

    fn find_loosely(&self, name: &str) -> Result<SessionId, AskError> {
        let lowered = name.trim().to_lowercase();
        if let Some(&id) = self.names.get(&lowered) {
            return Ok(id);
        }
        let is_it = |peer: &Arc<Peer>| {
            peer.id() == lowered || peer.name().is_some_and(|own| own.to_lowercase() == lowered)
        };
        if self.departed.iter().rev().any(is_it) {
            return Err(AskError::not_found(name.into(), None, true));
        }
        let names = self.listed().into_iter().filter_map(|member| member.peer.name());
        Err(AskError::not_found(name.into(), closest_name(name, names).map(Into::into), false))
    }
}

const OUTLIVES: &str = "a member outlives its link and its waits";

impl Index<SessionId> for Members {
    type Output = Member;

    #[inline]
    fn index(&self, id: SessionId) -> &Member {
        self.all[id.place()].as_ref().expect(OUTLIVES)
    }
}

impl IndexMut<SessionId> for Members {
    #[inline]
    fn index_mut(&mut self, id: SessionId) -> &mut Member {
        self.all[id.place()].as_mut().expect(OUTLIVES)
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
