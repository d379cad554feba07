//! Finds the session that a sender means by a name or an id.
//!
//! The first of these that matches any session decides, and is refused as ambiguous if it matches
//! several:
//!
//! 1. a whole id, of any session;
//! 2. a name in any letter case, among connected sessions;
//! 3. the start of an id, among connected sessions;
//! 4. a name, and then the start of an id, among disconnected sessions.
//!
//! A one-shot client is found only by its whole id.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Bound;

use unwedge_core::{SessionId, closest_name};
use uuid::Uuid;

use super::{Roster, Scope, Session};
use crate::broker::identity::{Identity, name_key};
use crate::broker::refusals::not_found;
use crate::frame::{Checked, Code, Refusal, WirePeer};
use crate::limits::{self, is_expired, truncate_to_bytes};

/// The most sessions that the refusal of an ambiguous target names: a guess at how many a user can
/// choose from.
const MAX_CANDIDATES: usize = 16;
/// The fewest characters that an unwedge client can mean as the start of a UUID. Otherwise a
/// message for a disconnected session named `a` would go to a stranger, as one random id in sixteen
/// starts with that. With four characters it is one in 65,536.
const MIN_UUID_PREFIX: usize = 4;

/// A session that a name or an id has led to. It may be disconnected.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) id: SessionId,
    pub(crate) identity: &'a Identity,
}

/// Which sessions a search by name or by the start of an id looks at.
#[derive(Clone, Copy, PartialEq)]
enum Among {
    Connected,
    Disconnected,
}

/// One search for a target.
struct Search<'a, 'q> {
    roster: &'a Roster,
    scope: &'a Scope,
    now_ms: u64,
    sender: &'q Identity,
    /// The name, id or start of an id that the sender has given.
    query: &'q str,
}

/// A session that matches a search.
#[derive(Clone, Copy)]
struct Match<'a> {
    id: SessionId,
    session: &'a Session,
}

impl Roster {
    /// The session in the sender's scope that `query` stands for, by the rules at the top of this
    /// file.
    pub(crate) fn resolve(
        &self,
        now_ms: u64,
        sender: &Identity,
        query: &str,
    ) -> Checked<Target<'_>> {
        let scope = self.scopes.get(&sender.scope).ok_or_else(not_found)?;
        let search = Search { roster: self, scope, now_ms, sender, query };
        if let Some(found) = search.by_whole_id() {
            return Ok(found.target());
        }

        let name = name_key(query);
        for among in [Among::Connected, Among::Disconnected] {
            let mut matches = search.by_name(&name, among);
            if matches.is_empty() {
                matches = search.by_id_prefix(among);
            }
            match matches[..] {
                [] => {}
                [only] => return Ok(only.target()),
                _ => return Err(ambiguous(query, among, &matches)),
            }
        }

        let names =
            self.listed(&sender.scope).filter_map(|session| session.identity.name.as_deref());
        let mut refusal = not_found();
        refusal.suggestion = closest_name(query, names).map(String::from);
        Err(refusal)
    }

    /// The connected session with this name or whole id. Unlike [`Self::resolve`], this is for a query that
    /// was merely inherited, which must not match a stranger by the start of its id.
    pub(crate) fn resolve_whole(
        &self,
        now_ms: u64,
        sender: &Identity,
        query: &str,
    ) -> Checked<SessionId> {
        let Target { id, identity } = self.resolve(now_ms, sender, query)?;
        let has_name =
            identity.name.as_deref().is_some_and(|name| name_key(name) == name_key(query));
        let is_match = identity.id == query || has_name;
        if is_match && self.connected(id).is_some() { Ok(id) } else { Err(not_found()) }
    }

    /// The connected session with exactly this id. If an `epoch` is given, the session must not
    /// have registered again since that one.
    pub(crate) fn resolve_exact(
        &self,
        scope: &str,
        id: &str,
        epoch: Option<&str>,
    ) -> Checked<Target<'_>> {
        let id = self.find_by_id(scope, id).ok_or_else(not_found)?;
        let Some(Session { identity, presence: Some(presence), .. }) = self.sessions.get(&id)
        else {
            return Err(not_found());
        };
        if epoch.is_some_and(|epoch| epoch != presence.epoch) {
            return Err(Code::ETargetRebound.with_reason("Target endpoint changed before delivery"));
        }
        Ok(Target { id, identity })
    }
}

impl<'a> Search<'a, '_> {
    fn by_whole_id(&self) -> Option<Match<'a>> {
        self.unexpired(*self.scope.by_id.get(self.query)?)
    }

    /// `name` is the query in lower case.
    fn by_name(&self, name: &str, among: Among) -> Vec<Match<'a>> {
        let named = self.scope.sessions_named(name);
        let matches: Vec<_> = named.iter().filter_map(|&id| self.candidate(id, among)).collect();
        if among == Among::Disconnected
            && let Some(latest) = latest_of_one_command(&matches)
        {
            return Vec::from([latest]);
        }
        matches
    }

    fn by_id_prefix(&self, among: Among) -> Vec<Match<'a>> {
        let mut matches = Vec::new();
        if self.query.is_empty() {
            return matches;
        }

        let skips_uuids = self.query.len() < MIN_UUID_PREFIX && self.sender.is_unwedge_client();
        let from_query = (Bound::Included(self.query), Bound::Unbounded);
        for (text_id, &id) in self.scope.by_id.range::<str, _>(from_query) {
            if !text_id.starts_with(self.query) || matches.len() == MAX_CANDIDATES {
                break;
            }
            if skips_uuids && Uuid::try_parse(text_id).is_ok() {
                continue;
            }
            if let Some(found) = self.candidate(id, among) {
                matches.push(found);
            }
        }
        matches
    }

    /// A session, if it is `among` those searched and can be found by other than its whole id.
    fn candidate(&self, id: SessionId, among: Among) -> Option<Match<'a>> {
        let found = self.unexpired(id)?;
        let is_among = match among {
            Among::Connected => found.session.presence.is_some(),
            Among::Disconnected => found.session.presence.is_none(),
        };
        if is_among && !found.session.identity.one_shot { Some(found) } else { None }
    }

    /// A session, unless it left too long ago. The router forgets such sessions only from time to
    /// time.
    fn unexpired(&self, id: SessionId) -> Option<Match<'a>> {
        let session = self.roster.sessions.get(&id)?;
        if session.presence.is_none() && is_expired(self.now_ms, session.left_ms) {
            return None;
        }
        Some(Match { id, session })
    }
}

impl<'a> Match<'a> {
    fn target(self) -> Target<'a> {
        Target { id: self.id, identity: &self.session.identity }
    }
}

/// The last of these disconnected sessions to leave, if all are unwedge clients with one name and
/// folder.
///
/// A command such as `unwedge serve` takes a new id at each start. Without this rule, its name
/// would be ambiguous once it had run twice.
fn latest_of_one_command<'a>(matches: &[Match<'a>]) -> Option<Match<'a>> {
    let latest = *matches.iter().max_by_key(|found| (found.session.left_ms, found.id))?;
    let is_same_command = |found: &Match| {
        let identity = &found.session.identity;
        identity.is_unwedge_client() && identity.has_same_name_and_folder(&latest.session.identity)
    };
    if matches.iter().all(is_same_command) { Some(latest) } else { None }
}

fn ambiguous(query: &str, among: Among, matches: &[Match]) -> Box<Refusal> {
    let query = truncate_to_bytes(query, limits::ID);
    let sessions = match among {
        Among::Connected => format!("sessions named \"{query}\" are connected"),
        Among::Disconnected => format!("disconnected sessions named \"{query}\" take mail"),
    };
    let reason = format!("Multiple {sessions}. Use the session ID instead.");

    let mut refusal = Code::EAmbiguousTarget.with_reason(reason);
    for found in matches.iter().take(MAX_CANDIDATES) {
        refusal.candidates.push(WirePeer::from(&found.session.identity.peer()));
    }
    refusal
}
