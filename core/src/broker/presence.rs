//! Coming, changing and going.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::addressing::tidy_folder;
use super::connection::{Phase, error_frame};
use super::dispatch::{Caller, Offence, bounded};
use super::extensions::{Capability, capabilities};
use super::roster::{Identity, Stay, clip, listed_size};
use super::{ConnId, Router, Timer, limits};
use crate::SessionId;
use crate::wire::{FEATURE, Json, Malformed, Object, Profile, Value};

/// A `register` that has proved valid.
#[derive(Clone, Debug)]
pub(super) struct Registration {
    identity: Identity,
    profile: Profile,
    epoch: String,
    extensions: Vec<Capability>,
}

impl Router {
    pub(super) fn register(&mut self, conn: ConnId, frame: &Object<'_>) -> Result<(), Offence> {
        let features = frame.get("features").and_then(Value::array).unwrap_or_default();
        let unwedge = features.iter().any(|feature| feature.string().as_deref() == Some(FEATURE));
        let one_shot = unwedge && frame.flag("oneShot");
        if let Some(conn) = self.conns.get_mut(conn) {
            conn.ours = unwedge;
        }
        let session = frame.need("session", Value::object)?;
        let id = match frame.maybe("sessionId", Value::string)? {
            Some(id) if id.trim().is_empty() => return Err(Malformed("sessionId").into()),
            // A passing client must never take over a session, or its mailbox.
            Some(id) if !one_shot => id.into_owned(),
            _ => self.new_uuid(),
        };
        let scope = String::from(frame.maybe("scopeId", Value::string)?.unwrap_or_default().trim());
        bounded("sessionId", &id).and(bounded("scopeId", &scope))?;
        let epoch = self.new_uuid();
        let mut profile = Profile::new(&session, &id, &epoch)?;
        if let Some(label) = frame.maybe("label", Value::string)?.filter(|_| one_shot) {
            profile = labelled(&profile, &label, self.now.unix_ms);
        }
        let folder = tidy_folder(&session.need("cwd", Value::string)?);
        let (name, generated_name) = name_in(&profile);
        let identity =
            Identity { scope, id, name, generated_name, folder: folder.clone(), unwedge, one_shot };
        let extensions =
            session.get("extensions").map(capabilities).transpose()?.unwrap_or_default();
        self.enter(
            conn,
            Phase::Joining(Box::new(Registration {
                identity,
                profile,
                epoch: epoch.clone(),
                extensions,
            })),
        );
        if one_shot || !self.resolve_folder(conn, folder, epoch) {
            self.join(conn, None);
        }
        Ok(())
    }

    pub(super) fn is_joining(&mut self, conn: ConnId, epoch: &str) -> bool {
        self.conns.get_mut(conn).is_some_and(
            |conn| matches!(&conn.phase, Phase::Joining(joining) if joining.epoch == epoch),
        )
    }

    /// Completes a registration, with its folder's real path if that was found.
    pub(super) fn join(&mut self, conn: ConnId, real_folder: Option<String>) {
        let Some(Phase::Joining(joining)) = self.conns.get_mut(conn).map(|conn| conn.phase.clone())
        else {
            return;
        };
        let Registration { mut identity, profile, epoch, extensions } = *joining;
        identity.folder = real_folder.unwrap_or(identity.folder);
        let known = self.roster.find(&identity.scope, &identity.id);
        let replaced = known.filter(|&known| self.roster.stay(known).is_some());
        let room = match replaced.is_some() || self.roster.connected() < limits::SESSIONS {
            true => self.check_budget(&identity, replaced, &profile),
            false => Err(format!("Too many sessions: the limit is {}", limits::SESSIONS)),
        };
        if let Err(reason) = room {
            return self.expel(conn, &Offence::Limit(reason));
        }
        // A replacing connection keeps its place, in lists and in its namespaces.
        let former = replaced.and_then(|member| self.displace(member));
        let (order, namespaces) =
            former.map_or_else(|| (self.tick(), Vec::new()), |stay| (stay.order, stay.namespaces));
        let member = self.enrol(&identity, self.now.unix_ms);
        let namesakes = self.roster.namesakes(member).collect();
        self.roster.amend(member, |known| *known = identity);
        self.cancel_grace(member);
        let joined = Json::frame("session_joined").raw("session", profile.json()).finish();
        let (announced, waits) = (self.now.instant, BTreeMap::new());
        let stay = Stay { conn, profile, epoch, order, announced, unread: 0, waits, namespaces };
        self.roster.attach(member, stay);
        self.enter(conn, Phase::Registered(member));
        self.watch_idleness();

        let features =
            ["extension-bus-v1", "exact-send-v1", FEATURE].map(|name| Json::encode(&name));
        let registered =
            Json::frame("registered").string("sessionId", &self.roster[member].identity().id);
        self.say(conn, &registered.array("features", features).finish());
        self.announce(member, &joined, Urgency::Essential);
        // Under another name than before, it may have left a former namesake as the only heir.
        self.forward_mail(namesakes);
        self.collect_mail(member);
        self.set_extensions(member, &extensions);
    }

    /// The member with this identity's scope and id, added as absent if it is new.
    pub(super) fn enrol(&mut self, identity: &Identity, left_ms: u64) -> SessionId {
        self.roster.find(&identity.scope, &identity.id).unwrap_or_else(|| {
            let member = self.ledger.join();
            self.roster.insert(member, identity.clone(), left_ms);
            member
        })
    }

    /// Ends a session's connection in favour of a new one.
    fn displace(&mut self, member: SessionId) -> Option<Stay> {
        let stay = self.detach(member)?;
        self.enter(stay.conn, Phase::Unregistered);
        self.expel(stay.conn, &Offence::Replaced);
        self.ledger.disconnect(self.now.instant, member, |_| true);
        self.pass_on_endings();
        Some(stay)
    }

    /// Whether a scope's list would still fit in a frame, with `profile` in place of `old`'s.
    fn check_budget(
        &self,
        who: &Identity,
        old: Option<SessionId>,
        profile: &Profile,
    ) -> Result<(), String> {
        let listed = old.filter(|&old| !self.roster[old].identity().one_shot);
        let before = listed
            .and_then(|old| self.roster.stay(old))
            .map_or(0, |stay| listed_size(&stay.profile));
        let others = if who.one_shot {
            0
        } else {
            self.roster.scope(&who.scope).map_or(0, |scope| scope.bytes) - before
        };
        let size = listed_size(profile);
        let budget = if size > limits::LARGE_SESSION {
            limits::SCOPE_BYTES / 2
        } else {
            limits::SCOPE_BYTES
        };
        match size <= before || others + size <= budget {
            true => Ok(()),
            false => Err(format!(
                "No room for a session of {size} bytes: this scope's sessions take {others} of a limit of {budget}"
            )),
        }
    }

    pub(super) fn presence(&mut self, by: Caller, frame: &Object<'_>) -> Result<(), Malformed> {
        let Some(stay) = self.roster.stay(by.member) else { return Ok(()) };
        let (profile, changed) = stay.profile.updated(frame, self.now.unix_ms)?;
        let due = changed || self.now.instant >= stay.announced + Duration::from_secs(1);
        if let Err(reason) =
            self.check_budget(self.roster[by.member].identity(), Some(by.member), &profile)
        {
            self.say(by.conn, &error_frame(&reason).finish());
            return Ok(());
        }
        let update = Json::frame("presence_update").raw("session", profile.json()).finish();
        self.set_profile(by.member, profile);
        if let Some(stay) = self.roster.stay_mut(by.member).filter(|_| due) {
            stay.announced = self.now.instant;
            self.announce(by.member, &update, Urgency::Passing);
        }
        Ok(())
    }

    /// Gives a nameless one-shot client the name of the session that it works for.
    pub(super) fn lend_name(&mut self, parent: SessionId, child: SessionId) {
        let (who, name) = (self.roster[child].identity(), &self.roster[parent].identity().name);
        if let (true, None, Some(name), Some(stay)) =
            (who.one_shot, &who.name, name, self.roster.stay(child))
        {
            self.set_profile(child, labelled(&stay.profile, name, self.now.unix_ms));
        }
    }

    fn set_profile(&mut self, member: SessionId, profile: Profile) {
        let (name, generated_name) = name_in(&profile);
        if let Some(stay) = self.roster.detach(member, self.now.unix_ms) {
            self.roster.attach(member, Stay { profile, ..stay });
        }
        let old = self.roster[member].identity();
        if (&old.name, old.generated_name) != (&name, generated_name) {
            let former: Vec<_> = self.roster.namesakes(member).collect();
            self.roster
                .amend(member, |who| (who.name, who.generated_name) = (name, generated_name));
            self.forward_mail(former);
            self.collect_mail(member);
        }
    }

    pub(super) fn unregister(&mut self, by: Caller) {
        self.await_registration(by.conn);
        self.leave(by.member, true);
    }

    pub(super) fn leave(&mut self, member: SessionId, for_good: bool) {
        self.set_extensions(member, &[]);
        let Some(stay) = self.detach(member) else { return };
        self.roster[member].left_tick = self.tick();
        let who = self.roster[member].identity();
        let left = Json::frame("session_left").string("sessionId", &who.id).finish();
        let may_return = !for_good && !who.one_shot;
        self.announce(member, &left, Urgency::Essential);
        self.watch_idleness();

        // pi reconnects after a second and still remembers the ask, so a stock asker waits on.
        let (roster, mut spared) = (&self.roster, false);
        self.ledger.disconnect(self.now.instant, member, |wait| {
            let spare =
                may_return && wait.deadline().is_some() && !roster[wait.from()].identity().unwedge;
            spared |= spare;
            spare
        });
        self.roster[member].parting =
            Some((stay.profile, self.set_timer(limits::RECONNECT_GRACE, Timer::Grace(member))));
        self.pass_on_endings();
        if !spared {
            self.cancel_grace(member);
        }
        self.forward_mail(self.roster.namesakes(member).chain([member]).collect());
        if self.roster[member].identity().one_shot {
            self.forget(member);
        }
        self.forget_the_longest_gone();
    }

    /// Undoes what belongs to a connection rather than to its session.
    fn detach(&mut self, member: SessionId) -> Option<Stay> {
        let stay = self.roster.detach(member, self.now.unix_ms)?;
        stay.waits.values().for_each(|&wait| self.cancel_wait(wait));
        self.post.take_back(member);
        Some(stay)
    }

    pub(super) fn end_grace(&mut self, member: SessionId) {
        self.ledger.disconnect(self.now.instant, member, |_| false);
        self.pass_on_endings();
        self.cancel_grace(member);
    }

    fn cancel_grace(&mut self, member: SessionId) {
        if let Some((_, due)) = self.roster[member].parting.take() {
            self.timers.remove(&(due, Timer::Grace(member)));
        }
    }

    /// Forgets those who left too long ago, and more while there are too many.
    pub(super) fn forget_the_longest_gone(&mut self) {
        let excess =
            self.roster.absent().len().saturating_sub(limits::ABSENT + self.post.mailboxes());
        let forgettable = self.roster.absent().filter(|&id| self.is_forgettable(id)).enumerate();
        let doomed =
            forgettable.take_while(|&(count, id)| count < excess || !self.is_addressable(id));
        for (_, member) in doomed.collect::<Vec<_>>() {
            self.forget(member);
        }
    }

    pub(super) fn is_forgettable(&self, id: SessionId) -> bool {
        self.roster[id].stay.is_none()
            && self.roster[id].parting.is_none()
            && !self.post.has_mail(id)
    }

    pub(super) fn forget(&mut self, member: SessionId) {
        self.ledger.leave(self.now.instant, member);
        self.roster.remove(member);
    }

    /// Tells the stock clients in a session's scope about it. Ours ask when they want to know.
    fn announce(&mut self, about: SessionId, frame: &str, urgency: Urgency) {
        if self.roster[about].identity().one_shot {
            return;
        }
        let own = self.roster.stay(about).map(|stay| stay.conn);
        let watchers = self.roster.scope_of(about).watchers.iter().copied();
        let told = watchers.filter(|&conn| {
            Some(conn) != own && (urgency == Urgency::Essential || !self.conns.is_behind(conn))
        });
        for conn in told.collect::<Vec<_>>() {
            self.notify(conn, frame);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    Essential,
    /// A slow reader can do without it: its next `list` tells the same.
    Passing,
}

fn name_in(profile: &Profile) -> (Option<String>, bool) {
    let fields = profile.fields();
    (
        fields.string("name").map(|name| clip(&name, limits::ID).into()),
        fields.flag("runtimeFallbackAlias"),
    )
}

fn labelled(profile: &Profile, label: &str, now_ms: u64) -> Profile {
    let change = Json::object().string("name", clip(label, limits::ID)).finish();
    let updated = Object::parse(&change).and_then(|change| profile.updated(&change, now_ms));
    updated.map_or_else(|_| profile.clone(), |(profile, _)| profile)
}
