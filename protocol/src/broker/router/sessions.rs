//! Sessions that register, change, leave and are forgotten.
//!
//! Registering takes up to three steps, and the first two may each wait for a disk job:
//!
//! 1. `register` checks the frame, and has the session's working folder resolved.
//! 2. `check_id_holder` finds out whether a live pi process still has the session's id, and so
//!    keeps it (see `pi/holder.rs`).
//! 3. `join` connects the session, in place of any connection that has its id.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use unwedge_core::SessionId;

use super::Router;
use super::pending_jobs::Continuation;
use crate::broker::Config;
use crate::broker::connections::{CloseReason, Phase};
use crate::broker::context::context;
use crate::broker::identity::{Connected, Identity};
use crate::broker::roster::{Registration, Roster};
use crate::broker::waits::Departure;
use crate::frame::{
    BrokerFrame, Dialect, Malformed, Object, PI_FEATURES, UNWEDGE_FEATURES, encode,
};
use crate::pi::{self, PiFrame};
use crate::store::{Job, JobOutput, JobResult};
use crate::{ConnId, limits};

/// A connected pi session that keeps its id from a new registration, if its process is alive.
struct IdHolder<'a> {
    session: Connected<'a>,
    pid: u32,
}

impl<'a> IdHolder<'a> {
    fn find(roster: &'a Roster, config: &Config, newcomer: &Registration) -> Option<Self> {
        // The rule is for two pi processes that would evict each other without end. An unwedge
        // client is told when it has been replaced, and does not reconnect.
        if !config.pi || newcomer.identity.is_unwedge_client() {
            return None;
        }
        let session = roster.connected(roster.find(&newcomer.identity)?)?;
        if session.identity.is_unwedge_client() {
            return None;
        }
        let pid = pi::pid_if_different(session.profile, &newcomer.profile)?;
        Some(Self { session, pid })
    }
}

/// Registering.
impl Router {
    pub(super) fn register(&mut self, conn: ConnId, frame: &Object) -> Result<(), CloseReason> {
        // The dialect is set first, so that an unwedge client is told what is wrong with the rest.
        self.conns.set_dialect(conn, Dialect::of(frame));
        let registration = Box::new(Registration::parse(frame, &self.roster, &mut self.uuids)?);

        // Symlinks in the folder are resolved so that two sessions in one folder match, whichever
        // path each has given. That matters only for forwarding mail, which a one-shot client does
        // not get. If too many look-ups hang already, the path is taken as it is.
        let identity = &registration.identity;
        let is_absolute =
            matches!(identity.folder.as_bytes(), [b'/', ..] | [_, b':', b'\\' | b'/', ..]);
        let should_resolve = !identity.one_shot && is_absolute;
        if should_resolve && self.registration_jobs.len() < limits::LOOKUPS {
            let job = Job::Resolve { folder: identity.folder.clone() };
            self.start_registration_job(conn, job, Continuation::UseResolvedFolder(registration));
        } else {
            self.check_id_holder(conn, registration);
        }
        Ok(())
    }

    /// Has a registration wait for a job, but only until the deadline of [`Phase::Registering`].
    fn start_registration_job(&mut self, conn: ConnId, job: Job, continuation: Continuation) {
        let job = self.disk.start(job);
        self.registration_jobs.insert(job);
        self.conns.set_phase(self.now.instant, conn, Phase::Registering(job));
        self.wait_for_job(conn, job, continuation);
    }

    /// If another pi process has a registration's id, starts a job that *probes* whether that
    /// process is alive. Otherwise lets the session join.
    pub(super) fn check_id_holder(&mut self, conn: ConnId, registration: Box<Registration>) {
        if !self.conns.is_open(conn) {
            return;
        }
        let Some(holder) = IdHolder::find(&self.roster, &self.config, &registration) else {
            self.join(conn, *registration);
            return;
        };

        let probed = holder.session.conn;
        let job = Job::Probe { pid: holder.pid, peer: self.conns.peer_pid(probed) };
        self.start_registration_job(conn, job, Continuation::UseProbe { registration, probed });
    }

    /// Goes on with a registration, after a probe of the process on the connection `probed`.
    pub(super) fn finish_probe(
        &mut self,
        conn: ConnId,
        registration: Box<Registration>,
        probed: ConnId,
        result: &JobResult,
    ) {
        match IdHolder::find(&self.roster, &self.config, &registration) {
            // Another connection has taken the id meanwhile, so the result says nothing about it.
            Some(holder) if holder.session.conn != probed => {
                self.check_id_holder(conn, registration);
            }
            Some(holder) if *result == Ok(JobOutput::Alive) => {
                match pi::session_held_frame(holder.session.profile, holder.pid) {
                    Ok(frame) => self.conns.send(conn, &frame),
                    Err(fault) => debug_assert!(false, "a registered profile is bad: {fault}"),
                }
                self.conns.close_with_reason(self.now.instant, conn, &CloseReason::IdHeld);
            }
            // The holder has left or is dead, or the probe has failed or taken too long.
            _ => self.join(conn, *registration),
        }
    }

    /// Connects a session, tells it and the pi clients in its scope, and starts on its mail.
    fn join(&mut self, conn: ConnId, mut registration: Registration) {
        let now = self.now;
        if !self.conns.is_open(conn) {
            return;
        }
        if let Err(reason) = self.roster.check_room(&registration.identity, &registration.profile) {
            self.conns.close_with_reason(now.instant, conn, &CloseReason::Limit(reason));
            return;
        }

        let id = self.find_or_add_session(&registration.identity);
        if let Some(replaced) = self.roster.connected(id) {
            self.conns.replace(now.instant, replaced.conn, conn);
            self.messages.disconnect(context!(self), replaced.conn);
            self.mailer.disconnect(context!(self), id);
            self.waits.disconnect(now, &self.roster, replaced, Departure::Replaced);
        }

        // The session may come back with another name or folder. That can change where mail is
        // forwarded among the sessions that shared the old ones, so those are noted first.
        let shared_old_name = self.roster.with_same_name_and_folder(id);
        let extensions = mem::take(&mut registration.extensions);
        self.roster.connect(now, id, conn, registration);
        self.conns.set_phase(now.instant, conn, Phase::Registered(id));
        self.idle_deadline = None;

        let Some(session) = self.roster.connected(id) else {
            debug_assert!(false, "a session is not connected after `Roster::connect`");
            return;
        };
        self.waits.connect(now, &self.roster, session);

        let features =
            if session.identity.is_unwedge_client() { UNWEDGE_FEATURES } else { PI_FEATURES };
        let registered =
            BrokerFrame::Registered { session_id: session.identity.id.clone(), features };
        self.conns.send(conn, &registered.encode());
        let joined = encode(&PiFrame::SessionJoined { session: session.profile });
        for watcher in self.roster.watchers_of(session) {
            self.conns.notify(watcher, &joined);
        }

        self.bus.set_namespaces(session, &extensions);
        self.mailer.forward_and_deliver(context!(self), id, &shared_old_name);
        self.await_first_mail(conn, id);
    }

    /// Pauses a connection while its session's mail is being loaded, so that this mail arrives
    /// before the answers to its next frames.
    pub(super) fn await_first_mail(&mut self, conn: ConnId, session: SessionId) {
        if let Some(job) = self.mailer.load_awaited_by(session) {
            self.wait_for_job(conn, job, Continuation::AwaitFirstMail(session));
        }
    }

    /// Notes a session that an earlier broker knew, as disconnected since `left_ms`.
    pub(super) fn restore_session(&mut self, identity: &Identity, left_ms: u64) -> SessionId {
        let id = self.find_or_add_session(identity);
        self.roster.restore(id, identity, left_ms);
        id
    }

    /// A known session's id, or else a new one, which the caller must add to the roster.
    fn find_or_add_session(&mut self, identity: &Identity) -> SessionId {
        match self.roster.find(identity) {
            Some(id) => id,
            None => self.waits.add_session(),
        }
    }
}

/// Changing and leaving.
impl Router {
    /// Handles a `presence` frame.
    pub(super) fn update_presence(
        &mut self,
        id: SessionId,
        frame: &Object,
    ) -> Result<(), Malformed> {
        let now = self.now;
        let Some(session) = self.roster.connected(id) else { return Ok(()) };
        let conn = session.conn;
        let (profile, has_changed) = session.profile.updated(frame, now.unix_ms)?;
        if let Err(reason) = self.roster.check_room(session.identity, &profile) {
            self.conns.send(conn, &BrokerFrame::error(reason).encode());
            return Ok(());
        }

        let update = encode(&PiFrame::PresenceUpdate { session: &profile });
        let watchers: Vec<_> = self.roster.watchers_of(session).collect();
        let is_renamed = session.identity.clone().with_name_from(&profile) != *session.identity;
        if is_renamed {
            let shared_old_name = self.roster.with_same_name_and_folder(id);
            self.roster.set_profile(id, profile);
            self.mailer.forward_and_deliver(context!(self), id, &shared_old_name);
            self.await_first_mail(conn, id);
        } else {
            self.roster.set_profile(id, profile);
        }

        if has_changed || self.roster.is_announcement_due(now.instant, id) {
            self.roster.mark_announced(now.instant, id);
            for watcher in watchers {
                self.conns.send_if_room(watcher, &update);
            }
        }
        Ok(())
    }

    /// Disconnects a session in every part, and tells the pi clients in its scope.
    pub(super) fn leave(&mut self, id: SessionId, departure: Departure) {
        let Some(session) = self.roster.connected(id) else { return };
        self.bus.set_namespaces(session, &[]);
        // The namespaces' new owners are named before the old owner is said to have left.
        while let Some((conn, frame)) = self.bus.poll_frame() {
            self.conns.notify(conn, &frame);
        }

        let left = encode(&PiFrame::SessionLeft { session_id: &session.identity.id });
        for watcher in self.roster.watchers_of(session) {
            self.conns.notify(watcher, &left);
        }

        self.messages.disconnect(context!(self), session.conn);
        self.waits.disconnect(self.now, &self.roster, session, departure);
        self.activities.disconnect(id);
        self.mailer.disconnect(context!(self), id);
        self.roster.disconnect(self.now.unix_ms, id);
        self.pass_on_events();

        self.mailer.forward_and_deliver(context!(self), id, &[]);
        self.forget_if_one_shot(id);
        self.forget_old_sessions();

        if self.roster.connected_count() == 0 {
            self.idle_deadline = self.config.idle_exit.map(|timeout| self.now.instant + timeout);
        }
    }
}

/// Forgetting.
impl Router {
    /// Forgets the sessions that left too long ago, and further ones while there are too many.
    pub(super) fn forget_old_sessions(&mut self) {
        // A session with mail cannot be forgotten, so each mailbox raises the limit by one. The
        // mailboxes of connected sessions do too, which saves a walk and only keeps a few more
        // sessions.
        let limit = limits::DISCONNECTED_SESSIONS + self.mailer.mailboxes().owners().len();
        let excess = self.roster.disconnected_count().saturating_sub(limit);

        let mut to_forget = Vec::new();
        // The longest gone come first, so the first session that may stay ends the search.
        for (left_ms, id) in self.roster.disconnected() {
            if self.must_remember(id) {
                continue;
            }
            if to_forget.len() >= excess && !limits::is_expired(self.now.unix_ms, left_ms) {
                break;
            }
            to_forget.push(id);
        }
        for id in to_forget {
            self.forget(id);
        }
    }

    /// Forgets a session at once if it is a one-shot client that has left, and nothing needs it.
    pub(super) fn forget_if_one_shot(&mut self, id: SessionId) {
        if self.roster.is_one_shot(id) && self.roster.connected(id).is_none() {
            self.forget(id);
        }
    }

    /// Forgets a disconnected session, unless some part still needs it. No session is forgotten
    /// anywhere else, so the roster and the ledger always lose it together.
    fn forget(&mut self, id: SessionId) {
        debug_assert!(self.roster.connected(id).is_none(), "a connected session is forgotten");
        if !self.must_remember(id) {
            self.waits.remove_session(self.now.instant, &self.roster, id);
            self.roster.forget(id);
        }
    }

    fn must_remember(&self, id: SessionId) -> bool {
        self.waits.needs_session(id) || self.mailer.mailboxes().has_mail(id)
    }
}
