//! The extension bus: namespaces, their owners, their messages and their state.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::connection::error_frame;
use super::disk::After;
use super::dispatch::Caller;
use super::records::{self, RecordError, State};
use super::roster::clip;
use super::{ConnId, Job, Map, Router, limits};
use crate::SessionId;
use crate::wire::{Json, Malformed, Object, Value};

const MAX_NAMESPACES: usize = 32;
const MAX_MESSAGE: usize = 16 << 10;
const MAX_STATE: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(super) struct Capability {
    namespace: String,
    eligible: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Namespace {
    /// In the order of their registering.
    members: BTreeMap<u64, Seat>,
    owner: Option<Owner>,
}

#[derive(Clone, Copy, Debug)]
struct Seat {
    member: SessionId,
    conn: ConnId,
    eligible: bool,
}

#[derive(Clone, Debug)]
struct Owner {
    id: String,
    conn: ConnId,
    epoch: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct States {
    saved: Map<String, State>,
    /// Keys with a commit on its way to the disk.
    saving: BTreeSet<String>,
}

/// A state that is on its way to the disk.
#[derive(Clone, Debug)]
pub(super) struct Commit {
    scope: String,
    namespace: String,
    state: State,
}

pub(super) fn capabilities(list: Value<'_>) -> Result<Vec<Capability>, Malformed> {
    let list =
        list.array().filter(|list| list.len() <= MAX_NAMESPACES).ok_or(Malformed("extensions"))?;
    let parse = |item: Value<'_>| {
        let item = item.object().ok_or(Malformed("extensions"))?;
        let namespace = item.need("namespace", namespace)?.into_owned();
        Ok(Capability { namespace, eligible: item.need("ownerEligible", Value::boolean)? })
    };
    list.into_iter().map(parse).collect()
}

fn namespace(value: Value<'_>) -> Option<Cow<'_, str>> {
    let plain = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    value.string().filter(|name| match name.as_bytes() {
        [first, rest @ ..] => {
            plain(first) && rest.len() < 64 && rest.iter().all(|b| plain(b) || b"._/-".contains(b))
        }
        [] => false,
    })
}

impl Router {
    /// Takes back the file `name` of the state folder, or its backup.
    pub fn restore_state(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let (key, state) = records::read_state(name, contents)?;
        self.states.saved.insert(key, state);
        Ok(())
    }

    pub(super) fn update_extensions(
        &mut self,
        by: Caller,
        frame: &Object<'_>,
    ) -> Result<(), Malformed> {
        self.set_extensions(by.member, &capabilities(frame.need("extensions", Some)?)?);
        Ok(())
    }

    /// Makes a connected session a member of exactly these namespaces.
    pub(super) fn set_extensions(&mut self, member: SessionId, list: &[Capability]) {
        let Some(stay) = self.roster.stay_mut(member) else { return };
        let mut names: Vec<String> = Vec::new();
        for Capability { namespace, .. } in list {
            names.extend((!names.contains(namespace)).then(|| namespace.clone()));
        }
        let (conn, order, former) =
            (stay.conn, stay.order, core::mem::replace(&mut stay.namespaces, names.clone()));
        for name in former.iter().filter(|name| !names.contains(name)) {
            self.reseat(member, name, |members| _ = members.remove(&order));
        }
        for name in &names {
            let eligible = list.iter().any(|wanted| wanted.namespace == *name && wanted.eligible);
            let owner = self.reseat(member, name, |members| {
                _ = members.insert(order, Seat { member, conn, eligible })
            });
            self.say(conn, &owner);
            let key = records::state_key(&self.roster[member].identity().scope, name);
            if let Some(state) = self.states.saved.get(&key) {
                self.say(conn, &state_frame(name, state));
            }
        }
    }

    /// Changes a namespace's members, and tells the others if its owner has changed. Returns the
    /// frame that names the owner.
    fn reseat(
        &mut self,
        mover: SessionId,
        name: &str,
        change: impl FnOnce(&mut BTreeMap<u64, Seat>),
    ) -> String {
        let mut space = self.roster.scope_of_mut(mover).namespaces.remove(name).unwrap_or_default();
        change(&mut space.members);
        let first = space.members.values().find(|seat| seat.eligible).copied();
        let changed = first.map(|seat| seat.conn) != space.owner.as_ref().map(|owner| owner.conn);
        if changed {
            space.owner = first.map(|Seat { member, conn, .. }| Owner {
                id: self.roster[member].identity().id.clone(),
                conn,
                epoch: self.new_uuid(),
            });
        }
        let frame = space.frame("extension_owner", name).finish();
        for seat in space.members.values().filter(|seat| changed && seat.member != mover) {
            self.notify(seat.conn, &frame);
        }
        if !space.members.is_empty() {
            self.roster.scope_of_mut(mover).namespaces.insert(name.into(), space);
        }
        frame
    }

    pub(super) fn publish(&mut self, by: Caller, frame: &Object<'_>) {
        match self.check_publish(by, frame) {
            Ok((audience, message)) => {
                audience.into_iter().for_each(|conn| self.notify(conn, &message))
            }
            Err(error) => self.say(by.conn, &error_frame(error).finish()),
        }
    }

    fn check_publish(
        &self,
        by: Caller,
        frame: &Object<'_>,
    ) -> Result<(Vec<ConnId>, String), &'static str> {
        let name = self.named_space(by, frame)?;
        let to_owner = match frame.string("audience").as_deref() {
            Some("owner") => true,
            Some("capable") => false,
            _ => return Err("Invalid audience"),
        };
        let payload = payload(frame, MAX_MESSAGE)
            .ok_or("Invalid extension payload or payload exceeds 16 KiB limit")?;
        let space = self.joined_space(by, &name)?;
        if frame.flag("ownerOnly") {
            let owner = space.owner()?;
            owner.check(
                by,
                &frame.string("ownerEpoch").ok_or("ownerEpoch required for owner-only messages")?,
            )?;
        }
        let audience = match to_owner {
            true => Vec::from([space.owner()?.conn]),
            false => space.members.values().map(|seat| seat.conn).collect(),
        };
        let message = space
            .frame("extension_message", &name)
            .string("fromSessionId", &self.roster[by.member].identity().id);
        Ok((audience, message.raw("payload", &payload).finish()))
    }

    pub(super) fn commit(&mut self, by: Caller, frame: &Object<'_>) {
        let scope = self.roster[by.member].identity().scope.clone();
        let namespace =
            String::from(clip(&frame.string("namespace").unwrap_or_default(), limits::ID));
        let key = records::state_key(&scope, &namespace);
        let state = match self.check_commit(by, frame, &key) {
            Ok(state) => state,
            Err(reason) => return self.say_result(by.conn, &scope, &namespace, Some(reason)),
        };
        // The backup is written from memory, so a bad file can never take a good one's place.
        let path = records::state_path(&key);
        let backup =
            self.states.saved.get(&key).map(|old| (format!("{path}.bak"), old.record(&key)));
        let job = Job::Save(backup.into_iter().chain([(path, state.record(&key))]).collect());
        self.states.saving.insert(key);
        self.wait_for_job(
            by.conn,
            job,
            After::Committed(Box::new(Commit { scope, namespace, state })),
        );
    }

    fn check_commit(
        &self,
        by: Caller,
        frame: &Object<'_>,
        key: &str,
    ) -> Result<State, &'static str> {
        let name = self.named_space(by, frame)?;
        let epoch = frame.string("ownerEpoch").ok_or("Invalid ownerEpoch")?;
        let expected = frame
            .get("expectedRevision")
            .and_then(Value::integer)
            .ok_or("Invalid expectedRevision")?;
        let payload = payload(frame, MAX_STATE)
            .ok_or("Invalid extension state or payload exceeds 64 KiB limit")?;
        self.joined_space(by, &name)?.owner()?.check(by, &epoch)?;
        let States { saved, saving } = &self.states;
        if saving.contains(key) || saved.get(key).map_or(0, |state| state.revision) != expected {
            return Err("Revision mismatch");
        }
        if !saved.contains_key(key) && saved.len() + saving.len() >= limits::STATES {
            return Err("Too many namespaces have state: see extension_states in `unwedge status`");
        }
        Ok(State { revision: expected + 1, updated_ms: self.now.unix_ms, payload })
    }

    pub(super) fn committed(&mut self, conn: ConnId, commit: Commit, saved: Result<(), String>) {
        let Commit { scope, namespace, state } = commit;
        let key = records::state_key(&scope, &namespace);
        self.states.saving.remove(&key);
        if let Err(error) = saved {
            return self.say_result(
                conn,
                &scope,
                &namespace,
                Some(&format!("Failed to persist extension state: {error}")),
            );
        }
        let frame = state_frame(&namespace, &state);
        self.states.saved.insert(key, state);
        self.say_result(conn, &scope, &namespace, None);
        let space = self.roster.scope(&scope).and_then(|scope| scope.namespaces.get(&namespace));
        let members =
            space.into_iter().flat_map(|space| space.members.values().map(|seat| seat.conn));
        members.collect::<Vec<_>>().into_iter().for_each(|conn| self.notify(conn, &frame));
    }

    fn say_result(&mut self, conn: ConnId, scope: &str, namespace: &str, failure: Option<&str>) {
        let state = self.states.saved.get(&records::state_key(scope, namespace));
        let result = Json::frame("extension_state_result")
            .string("namespace", namespace)
            .boolean("committed", failure.is_none())
            .number("revision", state.map_or(0, |state| state.revision))
            .maybe("reason", failure, Json::string);
        self.say(conn, &result.finish());
    }

    fn named_space<'a>(
        &self,
        by: Caller,
        frame: &Object<'a>,
    ) -> Result<Cow<'a, str>, &'static str> {
        if self.roster.stay(by.member).is_none_or(|stay| stay.namespaces.is_empty()) {
            return Err("Session has not advertised extension capability");
        }
        frame.get("namespace").and_then(namespace).ok_or("Invalid namespace")
    }

    fn joined_space(&self, by: Caller, name: &str) -> Result<&Namespace, &'static str> {
        let joined = self
            .roster
            .stay(by.member)
            .is_some_and(|stay| stay.namespaces.iter().any(|own| own == name));
        let space = self.roster.scope_of(by.member).namespaces.get(name).filter(|_| joined);
        space.ok_or("Sender does not have capability for this namespace")
    }
}

impl Namespace {
    fn owner(&self) -> Result<&Owner, &'static str> {
        self.owner.as_ref().ok_or("No owner for this namespace")
    }

    fn frame(&self, kind: &'static str, name: &str) -> Json {
        let (frame, owner) = (Json::frame(kind).string("namespace", name), self.owner.as_ref());
        frame.maybe("ownerId", owner.map(|owner| &*owner.id), Json::string).maybe(
            "ownerEpoch",
            owner.map(|owner| &*owner.epoch),
            Json::string,
        )
    }
}

impl Owner {
    fn check(&self, by: Caller, epoch: &str) -> Result<(), &'static str> {
        if self.conn == by.conn && self.epoch == epoch {
            Ok(())
        } else {
            Err("Owner validation failed")
        }
    }
}

fn payload(frame: &Object<'_>, limit: usize) -> Option<String> {
    frame.get("payload").map(Value::compact).filter(|payload| payload.len() <= limit)
}

fn state_frame(name: &str, state: &State) -> String {
    let frame =
        Json::frame("extension_state").string("namespace", name).number("revision", state.revision);
    frame.raw("payload", &state.payload).finish()
}
