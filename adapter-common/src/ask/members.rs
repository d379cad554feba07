//! A hub's sessions, by id and by name.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use unwedge_core::{Peer, SessionId, WaitId, closest_name};

use super::error::{AskError, JoinError};
use super::id_map::IdMap;
use super::link::Token;
use super::message::{Address, Clock};
use super::session_state::{SessionState, Wakes};

#[derive(Debug, Default)]
pub(super) struct Members {
    /// By their ids' places. One outlasts its session's leaving, until nothing can look at its state.
    all: Vec<Option<Member>>,
    /// The ids and the lower-cased names of those who have not left.
    names: IdMap<String, SessionId>,
}

#[derive(Debug)]
pub(super) struct Member {
    id: SessionId,
    pub(super) peer: Arc<Peer>,
    pub(super) address: Address,
    pub(super) clock: Clock,
    pub(super) status: Option<String>,
    pub(super) session: SessionState<WaitId>,
}

impl Members {
    /// Calls for an `id` only if the name is free.
    pub(super) fn join(
        &mut self,
        peer: &Arc<Peer>,
        name: &str,
        clock: Clock,
        id: impl FnOnce() -> SessionId,
    ) -> Result<SessionId, JoinError> {
        if self.names.contains_key(&name.to_lowercase()) {
            return Err(JoinError::NameTaken { name: name.into() });
        }
        let (id, address, session) = (id(), Address(Token::fresh().0), SessionState::new());
        self.names.extend([(name.to_lowercase(), id), (peer.id().into(), id)]);
        self.all.resize_with(self.all.len().max(id.place() + 1), || None);
        self.all[id.place()] =
            Some(Member { id, peer: peer.clone(), address, clock, status: None, session });
        Ok(id)
    }

    /// Frees a session's name, and ends its requests.
    pub(super) fn close(&mut self, id: SessionId, wakes: &mut Wakes) {
        let peer = self[id].peer.clone();
        // If it has left before, its name may be another's by now.
        if self.names.remove(peer.id()).is_some() {
            self.names.remove(&peer.name().unwrap_or_default().to_lowercase());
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
        self.names.get(&name.trim().to_lowercase()).copied().ok_or_else(|| {
            let names = self.listed().into_iter().filter_map(|member| member.peer.name());
            let suggestion = closest_name(name, names).map(Into::into);
            AskError::NotFound { name: name.into(), suggestion }
        })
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
