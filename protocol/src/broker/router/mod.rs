//! The router, which gives each input to the part that owns it, and passes on what that part
//! reports.
//!
//! This file has the methods that the driver calls while the broker runs.
//!
//! | File | Job |
//! | --- | --- |
//! | `restore.rs` | Taking back the files of an earlier broker |
//! | `dispatch.rs` | Handling one frame |
//! | `sessions.rs` | Sessions that register, change, leave and are forgotten |
//! | `jobs.rs`, `pending_jobs.rs` | Connections that wait for the disk |
//! | `settle.rs` | Passing on the parts' events after each input |
//! | `views.rs` | The answers to `list`, `graph` and `status` |

mod dispatch;
mod jobs;
mod pending_jobs;
mod restore;
mod sessions;
mod settle;
mod views;

use alloc::collections::{BTreeSet, VecDeque};
use core::time::Duration;

use unwedge_core::Instant;

use self::pending_jobs::PendingJobs;
use super::activities::Activities;
use super::connections::Connections;
use super::context::context;
use super::history::History;
use super::identity::{Connected, UuidSource};
use super::mail::Mailer;
use super::messages::Messages;
use super::roster::Roster;
use super::waits::Waits;
use super::{Config, Event, Need};
use crate::frame::{ClientFrame, Object};
use crate::pi::Bus;
use crate::store::{DiskJobs, JobId, JobResult};
use crate::{ConnId, Now, limits};

/// How often old mail, old history and long-gone sessions are removed. They are kept for an hour or
/// a day, so a minute more does not matter.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);

/// A whole broker, without I/O. [The module](super) says how to drive it.
///
/// ```
/// use unwedge_protocol::Now;
/// use unwedge_protocol::broker::{Config, Router};
///
/// let now = Now::default();
/// let mut router = Router::new(now, Config::default());
/// let conn = router.accept(now, None);
///
/// let frame = br#"{"type":"health","requestId":"1"}"#;
/// router.handle_input(now, conn, &(frame.len() as u32).to_be_bytes());
/// router.handle_input(now, conn, frame);
/// assert!(router.output(conn)[4..].starts_with(br#"{"type":"health_ok""#));
/// ```
///
/// # Invariants
///
/// Each part states its own. These hold among the parts, between inputs:
///
/// - A connection is registered for a session exactly if the roster has that session on it.
/// - A connection is paused only while it waits for a disk job, whose end will resume it.
/// - The ledger has the roster's sessions, their tasks, the placeholders of orphaned slots, and no
///   other actor.
/// - A session is not forgotten while it has mail, an orphaned slot or a reconnect window.
/// - Mail counts as sent only while its receiver is connected.
/// - The broker is idle only while no session is connected.
#[derive(Clone, Debug, Default)]
pub struct Router {
    config: Config,
    /// The time of the input that is being handled.
    now: Now,
    started_at: Instant,
    /// When to give [`Event::Idle`], unless a session connects first.
    idle_deadline: Option<Instant>,
    next_cleanup: Instant,
    uuids: UuidSource,
    /// The router's own events for the driver. `disk` and `conns` queue theirs themselves.
    events: VecDeque<Event>,
    pending_jobs: PendingJobs,
    /// The running jobs that were started for registrations. Each may hang, so no further folder is
    /// looked up while there are [`limits::LOOKUPS`] of them.
    registration_jobs: BTreeSet<JobId>,

    conns: Connections,
    roster: Roster,
    messages: Messages,
    history: History,
    waits: Waits,
    activities: Activities,
    mailer: Mailer,
    disk: DiskJobs,
    bus: Bus,
}

impl Router {
    /// A broker with no connections and nothing stored.
    pub fn new(now: Now, config: Config) -> Self {
        Self {
            now,
            started_at: now.instant,
            idle_deadline: config.idle_exit.map(|timeout| now.instant + timeout),
            uuids: UuidSource(config.seed),
            mailer: Mailer::new(now.unix_ms),
            bus: Bus::new(config.seed),
            config,
            ..Self::default()
        }
    }

    /// The next thing for the driver to do.
    pub fn poll_event(&mut self) -> Option<Event> {
        if let Some((id, job)) = self.disk.poll_job() {
            return Some(Event::Disk(id, job));
        }
        if let Some(event) = self.conns.poll_event() {
            return Some(event);
        }
        self.events.pop_front()
    }

    /// The earliest deadline, at which to call [`Self::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Instant> {
        // Only mail is worth waking for, as its senders are told when it expires. The rest of the
        // clean-up waits for some other input, so a broker with nothing to do never wakes.
        let has_mail = !self.mailer.mailboxes().is_empty();
        let cleanup = if has_mail { Some(self.next_cleanup) } else { None };
        let deadlines = [
            self.waits.poll_timeout(),
            self.conns.poll_timeout(),
            self.messages.poll_timeout(),
            cleanup,
            self.idle_deadline,
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Whether the broker has no session, and will give [`Event::Idle`] unless one connects.
    pub fn is_idle(&self) -> bool {
        self.idle_deadline.is_some()
    }

    /// Does whatever is due by `now`.
    pub fn handle_timeout(&mut self, now: Now) {
        self.now = now;
        self.waits.handle_timeout(now, &self.roster);
        self.conns.handle_timeout(now.instant);
        self.messages.handle_timeout(context!(self));
        if now.instant >= self.next_cleanup {
            self.clean_up();
        }
        self.settle();

        if self.idle_deadline.is_some_and(|deadline| now.instant >= deadline) {
            self.idle_deadline = None;
            self.events.push_back(Event::Idle);
        }
    }

    fn clean_up(&mut self) {
        self.next_cleanup = self.now.instant + CLEANUP_INTERVAL;
        self.mailer.bounce_expired(context!(self));
        self.history.prune(self.now.instant);
        // The bounces name their sessions, so they go out before any session is forgotten.
        self.pass_on_events();
        self.forget_old_sessions();
    }

    /// Takes a new connection, which the driver has checked to be from the broker's own user.
    /// `peer_pid` is the process at its other end, if that is known.
    pub fn accept(&mut self, now: Now, peer_pid: Option<u32>) -> ConnId {
        self.step(now, |router| router.conns.accept(now.instant, peer_pid))
    }

    /// What to do with a connection after writing its output.
    pub fn need(&self, conn: ConnId) -> Need {
        self.conns.need(conn)
    }

    /// The bytes to write to a connection next.
    pub fn output(&self, conn: ConnId) -> &[u8] {
        self.conns.output(conn)
    }

    /// Notes that the first `count` bytes of [`Self::output`] were written. `count` must not be
    /// more than that output's length.
    pub fn handle_written(&mut self, now: Now, conn: ConnId, count: usize) {
        let Some(session) = self.conns.handle_written(conn, count) else { return };
        if self.mailer.mailboxes().has_mail(session) {
            self.step(now, |router| router.mailer.handle_written(context!(router), session));
        }
    }

    /// Notes that a connection cannot be written to. The frames that it has sent are still handled.
    pub fn handle_write_error(&mut self, conn: ConnId) {
        self.conns.handle_write_error(conn);
    }

    /// Takes bytes that were read from a connection, and handles up to [`limits::FRAMES_PER_TURN`]
    /// frames.
    pub fn handle_input(&mut self, now: Now, conn: ConnId, bytes: &[u8]) {
        self.step(now, |router| router.take_turn(conn, bytes));
    }

    /// Notes that a read for [`Need::SilenceCheck`] found nothing.
    pub fn handle_silence(&mut self, now: Now, conn: ConnId) {
        self.step(now, |router| router.conns.handle_silence(now.instant, conn));
    }

    /// Notes the end of a connection's input, or a failure to read it.
    pub fn handle_eof(&mut self, now: Now, conn: ConnId) {
        self.step(now, |router| router.conns.handle_eof(now.instant, conn));
    }

    /// Takes the result of an [`Event::Disk`].
    pub fn handle_done(&mut self, now: Now, job: JobId, result: JobResult) {
        self.registration_jobs.remove(&job);
        self.step(now, |router| {
            // Each of these ignores a job that is not its own.
            router.waits.handle_job_done(now.instant, &router.roster, job, &result);
            let result = router.mailer.handle_job_done(context!(router), job, result);
            router.resume_connections(job, &result);
        });
    }

    /// Takes bytes that were read as the broker stops. Only acknowledgements and counts of attempts
    /// are still handled, so that the next broker does not deliver handled mail again.
    pub fn handle_last_input(&mut self, conn: ConnId, bytes: &[u8]) {
        // Only unwedge clients send those two frames.
        let session = match session_on(&self.conns, &self.roster, conn) {
            Some(session) if session.identity.is_unwedge_client() => session.id,
            _ => return,
        };
        let Some(mut input) = self.conns.begin_turn(self.now.instant, conn, bytes) else { return };

        // A malformed frame is skipped, and one that is too long ends the loop. Either would only
        // close a connection that is about to end anyway.
        while let Ok(Some(frame)) = input.next_frame() {
            let Ok(frame) = Object::from_bytes(frame) else { continue };
            match ClientFrame::decode(&frame) {
                Ok(ClientFrame::MailAck { mail_id }) => {
                    self.mailer.acknowledge(context!(self), session, mail_id);
                }
                Ok(ClientFrame::MailAttempts { mail_id, attempts }) => {
                    self.mailer.set_attempts(context!(self), session, mail_id, attempts);
                }
                _ => {}
            }
        }
        self.conns.end_turn(conn, input);
    }

    /// Logs the long waits that are still open, and saves how often each piece of unacknowledged
    /// mail has been attempted. Give the router no more frames after this.
    pub fn stop(&mut self, now: Now) {
        self.step(now, |router| {
            router.waits.log_open_waits(now.instant, &router.roster);
            router.mailer.stop(context!(router));
        });
    }

    /// Applies one input. What is due expires first, so that a late timer changes no result.
    fn step<T>(&mut self, now: Now, apply_input: impl FnOnce(&mut Self) -> T) -> T {
        self.handle_timeout(now);
        let result = apply_input(self);
        self.settle();
        result
    }

    /// Handles a connection's frames, until it has no more, must wait, or has had its share.
    fn take_turn(&mut self, conn: ConnId, bytes: &[u8]) {
        let Some(mut input) = self.conns.begin_turn(self.now.instant, conn, bytes) else { return };
        for _ in 0..limits::FRAMES_PER_TURN {
            if !self.conns.may_handle_frame(conn) {
                break;
            }
            let found_frame = self.handle_next_frame(conn, &mut input);
            if !found_frame {
                break;
            }
            self.settle();
        }
        self.conns.end_turn(conn, input);
    }

    /// Panics unless the invariants of the router and of its parts hold.
    ///
    /// It walks the whole state, so it is for simulations. Call it between inputs, and before any
    /// [`Self::handle_last_input`].
    pub fn assert_invariants(&self) {
        self.conns.assert_invariants();
        self.roster.assert_invariants();
        self.messages.assert_invariants();
        self.history.assert_invariants();
        self.waits.assert_invariants(&self.roster);
        self.activities.assert_invariants(&self.roster);
        self.mailer.assert_invariants(&self.roster);
        self.pending_jobs.assert_invariants();
        self.bus.assert_invariants();

        assert_eq!(self.conns.registered().count(), self.roster.connected_count());
        for (conn, session) in self.conns.registered() {
            let roster_conn = self.roster.connected(session).map(|session| session.conn);
            assert_eq!(roster_conn, Some(conn), "the roster has {session:?} elsewhere");
        }
        for conn in self.conns.paused() {
            assert!(self.pending_jobs.has_any(conn), "nothing will resume {conn:?}");
        }
        assert!(!self.is_idle() || self.roster.connected_count() == 0, "idle with a session");
    }
}

/// The session that is registered on a connection. It is no method, so that the result borrows only
/// the roster.
fn session_on<'a>(conns: &Connections, roster: &'a Roster, conn: ConnId) -> Option<Connected<'a>> {
    roster.connected(conns.session(conn)?)
}
