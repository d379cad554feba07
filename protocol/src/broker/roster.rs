//! The sessions that the broker knows, connected or not, and how a sender's words find one.
//!
//! Any session may have been forgotten, so every look-up can fail, and none panics.

use core::ops::Bound;

use unwedge_core::closest_name;
use uuid::Uuid;

use super::registration::Registration;
use crate::frame::{Checked, Code, Profile, Refusal};
use crate::limits::{self, clip, is_expired};
use crate::prelude::*;
use crate::session::{Confirms, Connected, Identity, address};
use crate::{ConnId, Now};

/// How many sessions the refusal of an ambiguous target names.
const CANDIDATES: usize = 16;

#[derive(Clone, Debug)]
struct Session {
    identity: Identity,
    presence: Option<Presence>,
    /// When it last left, on the wall clock and among all departures.
    left_ms: u64,
    left: Departures,
}

/// What a session has while it is connected.
#[derive(Clone, Debug)]
struct Presence {
    conn: ConnId,
    profile: Profile,
    epoch: String,
    confirms: Confirms,
    /// Its place in lists, which a replacing connection keeps.
    order: u64,
    announced: Instant,
}

/// A count of the times that any session has left, which dates an event against them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Departures(u64);

#[derive(Clone, Debug, Default)]
struct Scope {
    ids: BTreeMap<String, SessionId>,
    names: Map<String, Vec<SessionId>>,
    /// Connected and not one-shot, oldest first.
    listed: BTreeMap<u64, SessionId>,
    /// The stock clients among those, which are told of every coming and going.
    watchers: BTreeSet<ConnId>,
    /// What the listed sessions take in a `sessions` frame, with their commas.
    bytes: usize,
}

/// The payload of `sessions.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) sessions: Vec<StoredSession>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredSession {
    pub(super) left_at: u64,
    pub(super) session: Identity,
}

/// A session's id here is also its id in the ledger.
#[derive(Clone, Debug, Default)]
pub(super) struct Roster {
    sessions: Map<SessionId, Session>,
    scopes: Map<String, Scope>,
    /// By when they left.
    absent: BTreeSet<(u64, SessionId)>,
    arrivals: u64,
    departures: Departures,
}

/// Looking sessions up.
impl Roster {
    pub(super) fn identity(&self, id: SessionId) -> Option<&Identity> {
        self.sessions.get(&id).map(|session| &session.identity)
    }

    pub(super) fn peer(&self, id: SessionId) -> Option<Peer> {
        self.identity(id).map(Identity::peer)
    }

    pub(super) fn connected(&self, id: SessionId) -> Option<Connected<'_>> {
        let Session { identity: who, presence, .. } = self.sessions.get(&id)?;
        let &Presence { conn, ref profile, confirms, order, .. } = presence.as_ref()?;
        Some(Connected { id, who, conn, profile, confirms, order })
    }

    pub(super) fn find(&self, who: &Identity) -> Option<SessionId> {
        self.scopes.get(&who.scope)?.ids.get(&who.id).copied()
    }

    /// Whether this id is that of a session that is not one-shot, connected or not.
    pub(super) fn is_lasting(&self, scope: &str, id: &str) -> bool {
        let session = self.scopes.get(scope).and_then(|scope| scope.ids.get(id));
        session.and_then(|&id| self.identity(id)).is_some_and(|who| !who.one_shot)
    }

    /// How many sessions are connected, and how many are not.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.sessions.len() - self.absent.len(), self.absent.len())
    }

    /// Those who have left, and when, longest gone first.
    pub(super) fn absent(&self) -> impl Iterator<Item = (u64, SessionId)> {
        self.absent.iter().copied()
    }

    /// The sessions that a scope's lists show, oldest first.
    pub(super) fn listed(&self, scope: &str) -> impl Iterator<Item = Connected<'_>> {
        let listed = self.scopes.get(scope).into_iter().flat_map(|scope| scope.listed.values());
        listed.filter_map(|&id| self.connected(id))
    }

    /// The stock clients that are told about a session. Ours ask when they want to know.
    pub(super) fn watchers(&self, of: Connected) -> impl Iterator<Item = ConnId> {
        let scope = self.scopes.get(&of.who.scope).filter(|_| !of.who.one_shot);
        let watchers = scope.into_iter().flat_map(|scope| &scope.watchers).copied();
        watchers.filter(move |&conn| conn != of.conn)
    }

    pub(super) fn departures(&self) -> Departures {
        self.departures
    }

    pub(super) fn has_stayed(&self, id: SessionId, since: Departures) -> bool {
        self.sessions.get(&id).is_some_and(|session| session.left <= since)
    }

    /// The others in its scope with a session's name and folder, connected or not.
    pub(super) fn namesakes(&self, id: SessionId) -> Vec<SessionId> {
        let Some(who) = self.identity(id) else { return Vec::new() };
        let named = who.address().and_then(|name| self.scopes.get(&who.scope)?.names.get(&name));
        let others = named.into_iter().flatten().copied().filter(|&other| other != id);
        others.filter(|&other| self.identity(other).is_some_and(|it| it.is_namesake(who))).collect()
    }

    /// The one connected session that has another's name and folder, and so takes its mail.
    pub(super) fn successor(&self, id: SessionId) -> Option<Connected<'_>> {
        let mut connected = self.namesakes(id).into_iter().filter_map(|id| self.connected(id));
        connected.next().filter(|_| connected.next().is_none())
    }

    /// By exact id; then by name and by the start of an id among the connected; then the same among
    /// those who have left. A one-shot client is found by its exact id alone.
    pub(super) fn resolve(&self, now_ms: u64, sender: &Identity, to: &str) -> Checked<Found<'_>> {
        let scope = self.scopes.get(&sender.scope).ok_or_else(not_found)?;
        let known = |id: &SessionId| {
            let session = self.sessions.get(id)?;
            let is_known = session.presence.is_some() || !is_expired(now_ms, session.left_ms);
            is_known.then_some((*id, session))
        };
        if let Some((id, session)) = scope.ids.get(to).and_then(known) {
            return Ok((id, &session.identity));
        }
        let named = scope.names.get(&address(to)).into_iter().flatten().filter_map(known);
        // A name such as `a` starts one random id in sixteen, which our clients never mean.
        let by_chance = |id: &str| to.len() < 4 && sender.is_ours() && Uuid::try_parse(id).is_ok();
        for connected in [true, false] {
            let fits = |(_, session): &(SessionId, &Session)| {
                session.presence.is_some() == connected && !session.identity.one_shot
            };
            let mut matches: Vec<_> = named.clone().filter(fits).collect();
            if !connected {
                keep_latest_run(&mut matches);
            }
            if matches.is_empty() && !to.is_empty() {
                let ids = scope.ids.range::<str, _>((Bound::Included(to), Bound::Unbounded));
                let ids = ids.take_while(|it| it.0.starts_with(to)).filter(|it| !by_chance(it.0));
                matches.extend(ids.filter_map(|(_, id)| known(id)).filter(fits).take(CANDIDATES));
            }
            let to = clip(to, limits::ID);
            let several = match matches[..] {
                [] => continue,
                [(id, session)] => return Ok((id, &session.identity)),
                _ if connected => format!("sessions named \"{to}\" are connected"),
                _ => format!("disconnected sessions named \"{to}\" take mail"),
            };
            let reason = format!("Multiple {several}. Use the session ID instead.");
            let candidates = matches.iter().take(CANDIDATES);
            let candidates = candidates.map(|(_, it)| (&it.identity.peer()).into()).collect();
            return Err(Box::new(Refusal {
                candidates,
                ..*Code::EAmbiguousTarget.because(reason)
            }));
        }
        let names = self.listed(&sender.scope).filter_map(|session| session.who.name.as_deref());
        let suggestion = closest_name(to, names).map(Into::into);
        Err(Box::new(Refusal { suggestion, ..*not_found() }))
    }

    /// The connected session with exactly this id, and this epoch if one is given.
    pub(super) fn exactly(&self, scope: &str, id: &str, epoch: Option<&str>) -> Checked<Found<'_>> {
        let id = self.scopes.get(scope).and_then(|it| it.ids.get(id)).ok_or_else(not_found)?;
        let Session { identity, presence, .. } = self.sessions.get(id).ok_or_else(not_found)?;
        let current = &presence.as_ref().ok_or_else(not_found)?.epoch;
        match epoch.is_none_or(|epoch| epoch == current) {
            true => Ok((*id, identity)),
            false => Err(Code::ETargetRebound.because("Target endpoint changed before delivery")),
        }
    }

    /// Whether there is room for a session with this profile, in place of any that it has.
    pub(super) fn check_room(&self, who: &Identity, profile: &Profile) -> Result<(), String> {
        let old = self.find(who).and_then(|id| self.connected(id));
        if old.is_none() && self.counts().0 >= limits::SESSIONS {
            return Err(format!("Too many sessions: the limit is {}", limits::SESSIONS));
        }
        // The scope's list must still fit in a frame.
        let before = old.filter(|old| !old.who.one_shot).map_or(0, |old| old.profile.size() + 1);
        let scope = self.scopes.get(&who.scope).filter(|_| !who.one_shot);
        let (others, size) = (scope.map_or(0, |scope| scope.bytes - before), profile.size() + 1);
        let budget = limits::SCOPE_BYTES / if size > limits::LARGE_SESSION { 2 } else { 1 };
        match size <= before || others + size <= budget {
            true => Ok(()),
            false => Err(format!(
                "No room for a session of {size} bytes: this scope's sessions take {others} of a limit of {budget}"
            )),
        }
    }

    /// All who can be sent mail after a restart.
    pub(super) fn stored(&self, now_ms: u64) -> Stored {
        let lasting = self.sessions.values().filter(|session| !session.identity.one_shot);
        let mut sessions = Vec::from_iter(lasting.map(|session| StoredSession {
            left_at: if session.presence.is_some() { now_ms } else { session.left_ms },
            session: session.identity.clone(),
        }));
        sessions.sort_by_key(|stored| (stored.left_at, stored.session.id.clone()));
        Stored { sessions }
    }
}

/// Changing them. Each change takes the session out of the indexes, and puts it back.
impl Roster {
    /// Notes a session as absent since `left_ms`, unless something later is known of it. After a
    /// crash, mail is newer than the list of sessions.
    pub(super) fn remember(&mut self, id: SessionId, identity: &Identity, left_ms: u64) {
        if self.sessions.get(&id).is_none_or(|it| it.presence.is_none() && it.left_ms <= left_ms) {
            self.remove(id);
            let (identity, left) = (identity.clone(), Departures::default());
            self.insert(id, Session { identity, presence: None, left_ms, left });
        }
    }

    /// Gives a session a connection, in place of any that it has.
    pub(super) fn connect(&mut self, now: Now, id: SessionId, conn: ConnId, with: Registration) {
        let Registration { identity, profile, epoch, confirms, .. } = with;
        let old = self.remove(id);
        let left = old.as_ref().map(|old| old.left).unwrap_or_default();
        self.arrivals += 1;
        let order = old.and_then(|old| old.presence).map_or(self.arrivals, |old| old.order);
        let presence =
            Some(Presence { conn, profile, epoch, confirms, order, announced: now.instant });
        self.insert(id, Session { identity, presence, left_ms: now.unix_ms, left });
    }

    /// Replaces a connected session's profile, and with it its name.
    pub(super) fn set_profile(&mut self, id: SessionId, profile: Profile) {
        let Some(mut session) = self.remove(id) else { return };
        session.identity = session.identity.named_as(&profile);
        session.presence = session.presence.map(|presence| Presence { profile, ..presence });
        self.insert(id, session);
    }

    /// Whether to tell others of a `presence`: always for a change, else once a second at most.
    pub(super) fn is_news(&mut self, now: Instant, id: SessionId, changed: bool) -> bool {
        let presence = self.sessions.get_mut(&id).and_then(|session| session.presence.as_mut());
        let due = presence.filter(|it| changed || now >= it.announced + Duration::from_secs(1));
        due.map(|presence| presence.announced = now).is_some()
    }

    pub(super) fn disconnect(&mut self, left_ms: u64, id: SessionId) {
        let Some(Session { identity, .. }) = self.remove(id) else { return };
        self.departures.0 += 1;
        self.insert(id, Session { identity, presence: None, left_ms, left: self.departures });
    }

    pub(super) fn forget(&mut self, id: SessionId) {
        self.remove(id);
    }

    fn insert(&mut self, id: SessionId, session: Session) {
        let who = &session.identity;
        let scope = self.scopes.entry_ref(&who.scope).or_default();
        scope.ids.insert(who.id.clone(), id);
        if let Some(name) = who.address() {
            scope.names.entry(name).or_default().push(id);
        }
        match &session.presence {
            None => _ = self.absent.insert((session.left_ms, id)),
            Some(_) if who.one_shot => {}
            Some(Presence { conn, profile, order, .. }) => {
                scope.listed.insert(*order, id);
                scope.watchers.extend((!who.is_ours()).then_some(conn));
                scope.bytes += profile.size() + 1;
            }
        }
        self.sessions.insert(id, session);
    }

    fn remove(&mut self, id: SessionId) -> Option<Session> {
        let session = self.sessions.remove(&id)?;
        let (who, scope) = (&session.identity, self.scopes.get_mut(&session.identity.scope)?);
        scope.ids.remove(&who.id);
        if let Some((name, mut ids)) = who.address().and_then(|it| scope.names.remove_entry(&it)) {
            ids.retain(|&other| other != id);
            scope.names.extend((!ids.is_empty()).then_some((name, ids)));
        }
        self.absent.remove(&(session.left_ms, id));
        if let Some(it) = &session.presence
            && scope.listed.remove(&it.order).is_some()
        {
            scope.watchers.remove(&it.conn);
            scope.bytes -= it.profile.size() + 1;
        }
        if scope.ids.is_empty() {
            self.scopes.remove(&who.scope);
        }
        Some(session)
    }
}

/// A session that an address has led to.
pub(super) type Found<'a> = (SessionId, &'a Identity);

pub(super) fn disconnected() -> Box<Refusal> {
    let reason = "Target session is not currently connected; blocking asks are not queued";
    Code::ETargetDisconnected.because(reason)
}

pub(super) fn not_found() -> Box<Refusal> {
    Code::ETargetNotFound.because("Session not found")
}

/// Keeps only the last to leave, if these absent sessions are all runs of one of our commands, which
/// take a new id at each start. Otherwise a name would be ambiguous once its `serve` had run twice.
fn keep_latest_run(absent: &mut Vec<(SessionId, &Session)>) {
    let Some(&latest) = absent.iter().max_by_key(|(id, it)| (it.left_ms, *id)) else { return };
    let same = |who: &Identity| who.is_ours() && who.is_namesake(&latest.1.identity);
    if absent.iter().all(|(_, session)| same(&session.identity)) {
        *absent = Vec::from([latest]);
    }
}
