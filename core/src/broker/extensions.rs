//! The extension bus: namespaces, their owners and their messages.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use super::connection::error_frame;
use super::dispatch::Caller;
use super::{ConnId, Router};
use crate::SessionId;
use crate::wire::{Json, Malformed, Object, Value};

const MAX_NAMESPACES: usize = 32;
const MAX_MESSAGE: usize = 16 << 10;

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
            self.show_state(Caller { conn, member }, name);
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
            false => space.conns().collect(),
        };
        let message = space
            .frame("extension_message", &name)
            .string("fromSessionId", &self.roster[by.member].identity().id);
        Ok((audience, message.raw("payload", &payload).finish()))
    }

    pub(super) fn named_space<'a>(
        &self,
        by: Caller,
        frame: &Object<'a>,
    ) -> Result<Cow<'a, str>, &'static str> {
        if self.roster.stay(by.member).is_none_or(|stay| stay.namespaces.is_empty()) {
            return Err("Session has not advertised extension capability");
        }
        frame.get("namespace").and_then(namespace).ok_or("Invalid namespace")
    }

    /// Whether the caller owns a namespace, under this epoch.
    pub(super) fn check_owner(
        &self,
        by: Caller,
        name: &str,
        epoch: &str,
    ) -> Result<(), &'static str> {
        self.joined_space(by, name)?.owner()?.check(by, epoch)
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
    pub(super) fn conns(&self) -> impl Iterator<Item = ConnId> {
        self.members.values().map(|seat| seat.conn)
    }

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

pub(super) fn payload(frame: &Object<'_>, limit: usize) -> Option<String> {
    frame.get("payload").map(Value::compact).filter(|payload| payload.len() <= limit)
}
