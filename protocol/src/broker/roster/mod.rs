//! The sessions that the broker knows, connected or not.
//!
//! A disconnected session is remembered, so that it can be sent mail. The router forgets it later,
//! so any look-up by [`SessionId`] can fail, and every part that holds such an id must expect that.
//!
//! `registration.rs` checks a `register` frame, and `resolve.rs` finds the session that a name or
//! an id stands for.

mod registration;
mod resolve;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use unwedge_core::{Instant, Peer, SessionId};

pub(crate) use self::registration::Registration;
pub(crate) use self::resolve::Target;
use super::identity::{Confirmation, Connected, Identity};
use crate::frame::Profile;
use crate::hash::Map;
use crate::{ConnId, Now, limits};

/// If a `presence` frame changes nothing but the time of the session's last activity, others are
/// told at most this often. That spares them a frame for each sign of life.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(1);

/// How many times any session has disconnected. It serves as a clock: see
/// [`Roster::has_stayed_since`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DepartureCount(u64);

#[derive(Clone, Debug)]
struct Session {
    identity: Identity,
    /// Present while it is connected.
    presence: Option<Presence>,
    /// When it disconnected, on the wall clock. It has no meaning while the session is connected.
    left_ms: u64,
    /// The departure count just after it last disconnected from this broker, or zero.
    last_departure: DepartureCount,
}

/// What a session has only while it is connected.
#[derive(Clone, Debug)]
struct Presence {
    conn: ConnId,
    profile: Profile,
    /// Tells this registration from the session's other ones.
    epoch: String,
    confirms: Confirmation,
    /// Its position in lists, which it keeps when a new connection replaces its old one.
    order: u64,
    /// When others were last told of its profile.
    announced_at: Instant,
}

/// The indexes of the sessions in one scope.
#[derive(Clone, Debug, Default)]
struct Scope {
    /// Sorted, so that the start of an id can be looked up.
    by_id: BTreeMap<String, SessionId>,
    /// By name in lower case. One-shot clients are left out.
    by_name: Map<String, Vec<SessionId>>,
    /// The *listed* sessions, which are connected and not one-shot, by [`Presence::order`].
    listed: BTreeMap<u64, SessionId>,
    /// The connections of the listed sessions that are pi clients. See [`Roster::watchers_of`].
    watchers: BTreeSet<ConnId>,
    /// The sum of the listed sessions' [`listed_size`].
    listed_bytes: usize,
}

/// The payload of `sessions.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRoster {
    pub(crate) sessions: Vec<StoredSession>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredSession {
    pub(crate) left_at: u64,
    pub(crate) session: Identity,
}

/// The known sessions, under the ids that they have in the ledger.
///
/// # Invariants
///
/// - `scopes` and `disconnected` index exactly what is in `sessions`. To keep that so, a session's
///   indexed fields change only between [`Self::take`] and [`Self::insert`].
/// - No scope is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Roster {
    sessions: Map<SessionId, Session>,
    scopes: Map<String, Scope>,
    /// By [`Session::left_ms`].
    disconnected: BTreeSet<(u64, SessionId)>,
    /// How many registrations there have been, which gives each its [`Presence::order`].
    registration_count: u64,
    departure_count: DepartureCount,
}

/// Looking sessions up.
impl Roster {
    pub(crate) fn identity(&self, id: SessionId) -> Option<&Identity> {
        self.sessions.get(&id).map(|session| &session.identity)
    }

    pub(crate) fn peer(&self, id: SessionId) -> Option<Peer> {
        self.identity(id).map(Identity::peer)
    }

    pub(crate) fn is_one_shot(&self, id: SessionId) -> bool {
        self.identity(id).is_some_and(|identity| identity.one_shot)
    }

    pub(crate) fn connected(&self, id: SessionId) -> Option<Connected<'_>> {
        let session = self.sessions.get(&id)?;
        let presence = session.presence.as_ref()?;
        Some(Connected {
            id,
            identity: &session.identity,
            conn: presence.conn,
            profile: &presence.profile,
            confirms: presence.confirms,
            order: presence.order,
        })
    }

    /// The known session with this identity's scope and id.
    pub(crate) fn find(&self, identity: &Identity) -> Option<SessionId> {
        self.find_by_id(&identity.scope, &identity.id)
    }

    fn find_by_id(&self, scope: &str, id: &str) -> Option<SessionId> {
        self.scopes.get(scope)?.by_id.get(id).copied()
    }

    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.sessions.keys().copied()
    }

    pub(crate) fn connected_count(&self) -> usize {
        self.sessions.len() - self.disconnected.len()
    }

    pub(crate) fn disconnected_count(&self) -> usize {
        self.disconnected.len()
    }

    /// The disconnected sessions, each after the time at which it left, longest gone first.
    pub(crate) fn disconnected(&self) -> impl Iterator<Item = (u64, SessionId)> {
        self.disconnected.iter().copied()
    }

    /// The sessions that a scope's lists show, oldest first.
    pub(crate) fn listed(&self, scope: &str) -> impl Iterator<Item = Connected<'_>> {
        static NOBODY: BTreeMap<u64, SessionId> = BTreeMap::new();
        let listed = self.scopes.get(scope).map_or(&NOBODY, |scope| &scope.listed);
        listed.values().filter_map(|&id| self.connected(id))
    }

    /// The connections that are told when `session` joins, changes or leaves: those of the other pi
    /// clients in its scope. Unwedge clients ask for the list when they want it.
    pub(crate) fn watchers_of(&self, session: Connected) -> impl Iterator<Item = ConnId> {
        static NOBODY: BTreeSet<ConnId> = BTreeSet::new();
        let watchers = match self.scopes.get(&session.identity.scope) {
            Some(scope) if !session.identity.one_shot => &scope.watchers,
            _ => &NOBODY,
        };
        watchers.iter().copied().filter(move |&conn| conn != session.conn)
    }

    pub(crate) fn departure_count(&self) -> DepartureCount {
        self.departure_count
    }

    /// Whether a session has not disconnected since [`Self::departure_count`] returned `since`.
    pub(crate) fn has_stayed_since(&self, id: SessionId, since: DepartureCount) -> bool {
        self.sessions.get(&id).is_some_and(|session| session.last_departure <= since)
    }

    /// The other sessions in a session's scope that have its name and folder, connected or not.
    pub(crate) fn with_same_name_and_folder(&self, id: SessionId) -> Vec<SessionId> {
        let Some(identity) = self.identity(id) else { return Vec::new() };
        let Some(name) = identity.name_key() else { return Vec::new() };
        let Some(scope) = self.scopes.get(&identity.scope) else { return Vec::new() };

        let mut found = Vec::new();
        for &other in scope.sessions_named(&name) {
            if other != id
                && self
                    .identity(other)
                    .is_some_and(|other| other.has_same_name_and_folder(identity))
            {
                found.push(other);
            }
        }
        found
    }

    /// The session to which a disconnected session's mail is forwarded: the connected session with
    /// the same name and folder, if there is exactly one.
    pub(crate) fn forwarding_target(&self, id: SessionId) -> Option<Connected<'_>> {
        let candidates = self.with_same_name_and_folder(id);
        let mut connected = candidates.into_iter().filter_map(|id| self.connected(id));
        match (connected.next(), connected.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }

    /// Checks that there is room for a session with this profile, in place of any profile that it
    /// has now. The error is the reason for the client.
    pub(crate) fn check_room(&self, identity: &Identity, profile: &Profile) -> Result<(), String> {
        let current = self.find(identity).and_then(|id| self.connected(id));
        if current.is_none() && self.connected_count() >= limits::SESSIONS {
            return Err(format!("Too many sessions: the limit is {}", limits::SESSIONS));
        }

        // The list of the scope's sessions must still fit in a frame.
        let old_size = match current {
            Some(current) if !current.identity.one_shot => listed_size(current.profile),
            _ => 0,
        };
        let others = match self.scopes.get(&identity.scope) {
            Some(scope) if !identity.one_shot => scope.listed_bytes - old_size,
            _ => 0,
        };
        let size = listed_size(profile);
        // Large profiles get only half of the room, so that a few cannot keep all others out. A
        // profile that does not grow is let through however full the scope is.
        let is_large = size > limits::LARGE_SESSION;
        let budget = if is_large { limits::SCOPE_BYTES / 2 } else { limits::SCOPE_BYTES };
        if size > old_size && others + size > budget {
            return Err(format!(
                "No room for a session of {size} bytes: this scope's sessions take {others} of a \
                 limit of {budget}"
            ));
        }
        Ok(())
    }

    /// The sessions that can be sent mail after a restart. Connected ones count as leaving
    /// `now_ms`.
    pub(crate) fn to_stored(&self, now_ms: u64) -> StoredRoster {
        let mut sessions = Vec::new();
        for session in self.sessions.values() {
            if !session.identity.one_shot {
                let left_at = if session.presence.is_some() { now_ms } else { session.left_ms };
                sessions.push(StoredSession { left_at, session: session.identity.clone() });
            }
        }
        sessions.sort_by(|a, b| (a.left_at, &a.session.id).cmp(&(b.left_at, &b.session.id)));
        StoredRoster { sessions }
    }
}

/// Changing sessions.
impl Roster {
    /// Notes a session that an earlier broker knew as disconnected since `left_ms`, unless
    /// something newer is known of it. After a crash, the files of mail are newer than the list of
    /// sessions.
    pub(crate) fn restore(&mut self, id: SessionId, identity: &Identity, left_ms: u64) {
        if let Some(known) = self.sessions.get(&id)
            && (known.presence.is_some() || known.left_ms > left_ms)
        {
            return;
        }
        self.take(id);
        let session = Session {
            identity: identity.clone(),
            presence: None,
            left_ms,
            last_departure: DepartureCount::default(),
        };
        self.insert(id, session);
    }

    /// Gives a session a connection, in place of any that it has.
    pub(crate) fn connect(
        &mut self,
        now: Now,
        id: SessionId,
        conn: ConnId,
        registration: Registration,
    ) {
        self.registration_count += 1;
        let mut order = self.registration_count;
        let mut last_departure = DepartureCount::default();
        // Replacing a connection is no departure, and keeps the session's position in lists.
        if let Some(old) = self.take(id) {
            last_departure = old.last_departure;
            if let Some(old_presence) = old.presence {
                order = old_presence.order;
            }
        }

        let Registration { identity, profile, epoch, confirms, .. } = registration;
        let presence =
            Presence { conn, profile, epoch, confirms, order, announced_at: now.instant };
        let session =
            Session { identity, presence: Some(presence), left_ms: now.unix_ms, last_departure };
        self.insert(id, session);
    }

    /// Replaces a connected session's profile, and with it the session's name.
    pub(crate) fn set_profile(&mut self, id: SessionId, profile: Profile) {
        let Some(mut session) = self.take(id) else { return };
        session.identity = session.identity.with_name_from(&profile);
        if let Some(presence) = &mut session.presence {
            presence.profile = profile;
        }
        self.insert(id, session);
    }

    /// Whether others should be told of a session's profile even if it has not changed.
    pub(crate) fn is_announcement_due(&self, now: Instant, id: SessionId) -> bool {
        let presence = self.sessions.get(&id).and_then(|session| session.presence.as_ref());
        presence.is_some_and(|presence| now >= presence.announced_at + ANNOUNCE_INTERVAL)
    }

    /// Notes that others have been told of a session's profile.
    pub(crate) fn mark_announced(&mut self, now: Instant, id: SessionId) {
        if let Some(Session { presence: Some(presence), .. }) = self.sessions.get_mut(&id) {
            presence.announced_at = now;
        }
    }

    pub(crate) fn disconnect(&mut self, now_ms: u64, id: SessionId) {
        let Some(mut session) = self.take(id) else { return };
        self.departure_count.0 += 1;
        session.presence = None;
        session.left_ms = now_ms;
        session.last_departure = self.departure_count;
        self.insert(id, session);
    }

    pub(crate) fn forget(&mut self, id: SessionId) {
        self.take(id);
    }

    /// Adds a session, and its entries in the indexes.
    fn insert(&mut self, id: SessionId, session: Session) {
        self.scopes.entry_ref(&session.identity.scope).or_default().insert(id, &session);
        if session.presence.is_none() {
            self.disconnected.insert((session.left_ms, id));
        }
        self.sessions.insert(id, session);
    }

    /// Removes a session, and its entries in the indexes.
    fn take(&mut self, id: SessionId) -> Option<Session> {
        let session = self.sessions.remove(&id)?;
        self.disconnected.remove(&(session.left_ms, id));

        let scope_name = &session.identity.scope;
        if let Some(scope) = self.scopes.get_mut(scope_name) {
            scope.remove(id, &session);
            if scope.by_id.is_empty() {
                self.scopes.remove(scope_name);
            }
        }
        Some(session)
    }

    /// Builds the indexes anew, and compares them. Emptied scopes are left to the simulator's check
    /// that nothing remains once everyone has left.
    pub(crate) fn assert_invariants(&self) {
        let mut rebuilt = Self::default();
        for (&id, session) in &self.sessions {
            rebuilt.insert(id, session.clone());
        }

        assert_eq!(self.disconnected, rebuilt.disconnected);
        for (name, expected) in &rebuilt.scopes {
            let scope = &self.scopes[name];
            assert_eq!(scope.by_id, expected.by_id);
            assert_eq!(scope.listed, expected.listed);
            assert_eq!(scope.watchers, expected.watchers);
            assert_eq!(scope.listed_bytes, expected.listed_bytes);
            assert_eq!(scope.by_name.len(), expected.by_name.len());
            for (name, ids) in &expected.by_name {
                let indexed = BTreeSet::from_iter(scope.sessions_named(name));
                assert_eq!(indexed, BTreeSet::from_iter(ids));
            }
        }
    }
}

impl Scope {
    /// The sessions with this name, which must be in lower case.
    fn sessions_named(&self, name: &str) -> &[SessionId] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    fn insert(&mut self, id: SessionId, session: &Session) {
        let identity = &session.identity;
        self.by_id.insert(identity.id.clone(), id);
        if let Some(name) = identity.name_key() {
            self.by_name.entry(name).or_default().push(id);
        }

        if let Some(presence) = &session.presence
            && !identity.one_shot
        {
            self.listed.insert(presence.order, id);
            self.listed_bytes += listed_size(&presence.profile);
            if !identity.is_unwedge_client() {
                self.watchers.insert(presence.conn);
            }
        }
    }

    fn remove(&mut self, id: SessionId, session: &Session) {
        let identity = &session.identity;
        self.by_id.remove(&identity.id);
        if let Some(name) = identity.name_key()
            && let Some(ids) = self.by_name.get_mut(&name)
        {
            ids.retain(|&other| other != id);
            if ids.is_empty() {
                self.by_name.remove(&name);
            }
        }

        if let Some(presence) = &session.presence
            && !identity.one_shot
        {
            self.listed.remove(&presence.order);
            self.listed_bytes -= listed_size(&presence.profile);
            self.watchers.remove(&presence.conn);
        }
    }
}

/// The bytes that a session takes in a `sessions` frame, with the comma after it.
fn listed_size(profile: &Profile) -> usize {
    profile.size() + 1
}
