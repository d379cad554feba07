//! The ledger, and all that the broker keeps about the waits in it.
//!
//! The ledger decides which waits are admitted. [`Waits`] translates between it and the clients:
//! from the ids that a client has chosen to the ledger's, and from the ledger's endings to frames.
//! Each wait's tag in the ledger is the [`Key`] by which its client knows it.
//!
//! | File | Job |
//! | --- | --- |
//! | `asks.rs`, `open_asks.rs` | Asks, and the right to answer each |
//! | `declared.rs` | Declared waits, and waits for any |
//! | `slots/` | Claims on slots, and slots whose holder has lost its connection |
//! | `index.rs` | The table of the waits that are no asks |
//! | `tasks.rs` | Tasks and calls |
//! | `endings.rs` | Telling clients of the waits that the ledger has ended |
//! | `cancelling.rs` | Ending a session's waits for a person |
//! | `long_waits.rs` | The log's lines about long waits |

mod asks;
mod cancelling;
mod declared;
mod endings;
mod index;
mod long_waits;
mod open_asks;
mod slots;
mod tasks;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use unwedge_core::{Claim, EdgeKind, Instant, Ledger, Refusal as LedgerRefusal, SessionId, WaitId};

pub(crate) use self::asks::{Blocking, NewAsk};
pub(crate) use self::declared::OtherEnd;
use self::index::WaitIndex;
use self::long_waits::{LogContext, LongWaitLog};
use self::open_asks::OpenAsks;
use self::slots::{HeldSlotsFile, Leases, OrphanedSlots};
pub(crate) use self::slots::{StoredSlot, slot_record_path};
use self::tasks::Tasks;
use super::identity::Connected;
use super::key::Key;
use super::refusals::{self, check_broker_limit, check_session_limit, id_reused};
use super::roster::Roster;
use crate::frame::{BrokerFrame, Checked, Code, Profile, Refusal};
use crate::pi::ReconnectWindows;
use crate::store::DiskJobs;
use crate::{ConnId, Now};

/// Something for the router to do.
#[derive(Clone, Debug)]
pub(crate) enum WaitEvent {
    /// Send this frame.
    Frame(ConnId, String),
    /// Write this line to the log.
    Log(String),
    /// Send a pi target a `message_control`, so that it stops showing this ask as pending.
    CancelAtPiTarget { target: SessionId, ask_id: Arc<str>, asker: Profile },
    /// A reply to this ask is late from now on. Delete its pending-ask file, if it has one.
    AskClosed { ask: Key, pending_ask_file: Option<String> },
    /// This claim has got its slot. Call [`Waits::begin_grant`].
    SlotGranted(WaitId),
    /// This claim has ended. Call [`Waits::forget_lease`].
    ClaimEnded(WaitId),
    /// An orphaned slot of this session has been freed, so the session may no longer be needed.
    OrphanedSlotFreed(SessionId),
}

/// How a session's connection has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Departure {
    /// The session has sent `unregister`.
    Unregistered,
    /// The connection has closed or broken without that.
    Dropped,
    /// Another connection has registered with the session's id.
    Replaced,
}

/// Totals since the broker started.
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    asks: usize,
    replies: usize,
    deadlocks_refused: usize,
    asks_expired: usize,
}

/// The ledger, and the tables that tie its waits to clients.
///
/// # Invariants
///
/// These hold once [`Self::drain_ledger`] has run, and [`Self::poll_event`] has no more events.
///
/// - An open ask that is not detached is in the ledger, with its key and its target.
/// - Each wait in `index` is in the ledger, and belongs to a connected session.
/// - Each orphaned slot is held in the ledger by its placeholder.
/// - The ledger's actors are the roster's sessions, the tasks and the placeholders.
/// - A session with an orphaned slot or a reconnect window is in the roster.
#[derive(Clone, Debug, Default)]
pub(crate) struct Waits {
    ledger: Ledger<Key>,
    asks: OpenAsks,
    index: WaitIndex,
    tasks: Tasks,
    leases: Leases,
    orphans: OrphanedSlots,
    held_slots_file: HeldSlotsFile,
    reconnect_windows: ReconnectWindows,
    long_wait_log: LongWaitLog,
    events: VecDeque<WaitEvent>,
    totals: Totals,
}

/// Events and time.
impl Waits {
    pub(crate) fn ledger(&self) -> &Ledger<Key> {
        &self.ledger
    }

    /// The counters for `status`.
    pub(crate) fn counters(&self, now: Instant) -> [(&'static str, usize); 11] {
        // The ledger has an edge from a session to each task that it awaits. Those edges are left
        // out of `waits`, as `tasks` counts them.
        let is_session = |actor| self.ledger.session_of(actor) == actor;
        let edges = self.ledger.waits().filter(|(_, wait)| is_session(wait.to())).count();
        let awaits_reclaims = self.ledger.is_paused() || self.orphans.any_is_recent(now);
        [
            ("waits", edges + self.ledger.any_waits().len()),
            ("open_asks", self.asks.len()),
            ("asks", self.totals.asks),
            ("replies", self.totals.replies),
            ("deadlocks_refused", self.totals.deadlocks_refused),
            ("asks_expired", self.totals.asks_expired),
            ("calls", self.tasks.call_count()),
            ("tasks", self.tasks.len()),
            ("pools", self.ledger.pools().len()),
            ("kept_slots", self.orphans.len()),
            // 1 for `RECLAIM_TIME` after a slot was orphaned, or after this broker has found the
            // held-slots file, as a holder may be about to return.
            ("awaiting_reclaims", usize::from(awaits_reclaims)),
        ]
    }

    /// The next thing for the router to do.
    ///
    /// Grants go on only when no other event is queued. When a slot passes from one holder to the
    /// next, the job that deletes the old holder's record thus starts before the job that writes
    /// the new holder's. With both on the disk, the next broker could take back the wrong one.
    pub(crate) fn poll_event(&mut self, roster: &Roster, disk: &mut DiskJobs) -> Option<WaitEvent> {
        while self.events.is_empty() {
            let claim = self.held_slots_file.poll_grant()?;
            self.record_grant(roster, disk, claim);
        }
        self.events.pop_front()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let deadlines = [
            self.ledger.poll_timeout(),
            self.asks.next_detached_deadline(),
            self.reconnect_windows.next_deadline(),
            self.orphans.poll_timeout(),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub(crate) fn handle_timeout(&mut self, now: Now, roster: &Roster) {
        self.ledger.handle_timeout(now.instant);
        while let Some(session) = self.reconnect_windows.first_expired(now.instant) {
            self.end_asks_to(now, roster, session);
            self.reconnect_windows.close(session);
        }
        self.drain_ledger(now, roster);
        self.expire_detached_asks(now.instant);
    }

    /// Logs the long waits that are still open as the broker stops.
    pub(crate) fn log_open_waits(&mut self, now: Instant, roster: &Roster) {
        let log_cx = LogContext { now, roster, ledger: &self.ledger };
        for line in self.long_wait_log.lines_at_stop(log_cx) {
            self.events.push_back(WaitEvent::Log(line));
        }
    }
}

/// Sessions that come and go.
impl Waits {
    /// Adds a session to the ledger, which issues its id.
    pub(crate) fn add_session(&mut self) -> SessionId {
        self.ledger.join()
    }

    /// Notes that a session has a connection, and closes its reconnect window if it has one.
    pub(crate) fn connect(&mut self, now: Now, roster: &Roster, session: Connected) {
        // Another process knows nothing of the asks that have been waiting for the session.
        if self.reconnect_windows.is_different_process(session) {
            self.end_asks_to(now, roster, session.id);
        }
        self.reconnect_windows.close(session.id);
    }

    /// Ends the waits and tasks of a session whose connection has ended, and the waits of others
    /// for it. Two kinds of those go on: declared waits if its connection was replaced, and the
    /// asks of pi clients if it is a pi client that has dropped (see `pi/reconnect.rs`).
    pub(crate) fn disconnect(
        &mut self,
        now: Now,
        roster: &Roster,
        session: Connected,
        departure: Departure,
    ) {
        self.end_indexed_waits(now.instant, session.id, departure);
        self.tasks.remove_all(session.id);

        // pi comes back from a broken connection, and still knows what it was asked.
        let may_still_answer =
            departure == Departure::Dropped && !session.identity.is_unwedge_client();
        let mut has_waiting_askers = false;
        // The closure returns whether a wait goes on.
        self.ledger.disconnect(now.instant, session.id, |wait_on_session| {
            if wait_on_session.kind() == EdgeKind::Wait {
                // A declared wait is for the session, which goes on after a replacement.
                return departure == Departure::Replaced;
            }
            // The roster does not know an asker that is a task. Only unwedge clients have tasks,
            // and their asks do not keep waiting.
            let asker = roster.identity(wait_on_session.from());
            let keeps_waiting =
                may_still_answer && asker.is_some_and(|asker| !asker.is_unwedge_client());
            has_waiting_askers |= keeps_waiting;
            keeps_waiting
        });

        // The window is opened in any case, since the system messages for the pi askers whose asks
        // have just ended are written from the profile that it keeps.
        self.reconnect_windows.open(now.instant, session);
        self.drain_ledger(now, roster);
        if !has_waiting_askers {
            self.reconnect_windows.close(session.id);
        }
    }

    /// Ends the waits that a session has in the index. Unless the session has unregistered, it may
    /// still be at work, so the slots that it holds are orphaned and not freed.
    fn end_indexed_waits(&mut self, now: Instant, session: SessionId, departure: Departure) {
        let is_held_slot = |&wait: &WaitId| self.ledger.claim(wait).is_some_and(Claim::is_held);
        let (held_slots, other_waits): (Vec<_>, Vec<_>) =
            self.index.remove_all(session).partition(is_held_slot);

        // Queued claims go first, or they would be granted the slots that are freed next.
        for wait in other_waits {
            if let Some(lease) = self.leases.get(wait) {
                // The check deletes the lease's file if its client was killed.
                self.orphans.check_lease(now, lease);
            }
            self.cancel_in_ledger(now, wait);
        }
        for claim in held_slots {
            match departure {
                Departure::Unregistered => self.cancel_in_ledger(now, claim),
                Departure::Dropped | Departure::Replaced => self.orphan_slot(now, claim),
            }
        }
    }

    /// Ends the asks that have kept waiting for a session during its reconnect window.
    fn end_asks_to(&mut self, now: Now, roster: &Roster, session: SessionId) {
        // The closure returns whether a wait goes on, and none does.
        self.ledger.disconnect(now.instant, session, |_| false);
        self.drain_ledger(now, roster);
    }

    /// Whether asks still wait for a disconnected session, or it has an orphaned slot.
    pub(crate) fn needs_session(&self, session: SessionId) -> bool {
        self.reconnect_windows.is_open(session) || self.orphans.has_any_of(session)
    }

    /// Removes a disconnected session from the ledger, and withdraws its asks, since it can no
    /// longer get their answers.
    pub(crate) fn remove_session(&mut self, now: Instant, roster: &Roster, session: SessionId) {
        debug_assert!(!self.needs_session(session), "a session that is needed is removed");
        for ask in self.asks.keys_of(session) {
            self.withdraw_ask(now, roster, &ask);
        }
        self.asks.forget_asker(session);
        self.ledger.leave(now, session);
    }
}

/// What all kinds of wait share.
impl Waits {
    /// Handles an `end_wait` frame: ends a task or any wait but an ask, or frees a slot. An unknown
    /// key is no fault, since the broker may have ended or refused that wait while the frame was on
    /// its way.
    pub(crate) fn end_wait(&mut self, now: Instant, key: &Key) {
        if let Some(wait) = self.index.remove(key) {
            self.cancel_in_ledger(now, wait);
        } else if let Some(slot) = self.orphans.remove(key) {
            self.ledger.leave(now, slot.placeholder);
        }
        if let Some(task) = self.tasks.remove(key) {
            self.ledger.leave(now, task);
        }
    }

    /// The actor that is to make the new wait `key`: the session, or its `task`. Tasks and waits
    /// share their ids, so the key must not be a task's.
    fn actor_for(&self, key: &Key, task: Option<&str>) -> Checked<SessionId> {
        if self.tasks.contains(key) {
            return Err(id_reused());
        }
        self.tasks.actor(key.session, task)
    }

    /// Checks that a new wait can be added to the index under `key`.
    fn check_new_wait(&self, key: &Key) -> Checked<()> {
        if self.index.get(key).is_some() {
            return Err(id_reused());
        }
        let kind = "waits and slots";
        check_session_limit(kind, self.index.count_of(key.session))?;
        check_broker_limit(kind, self.ledger.waits().len() + self.index.total_weight())
    }

    /// Translates the ledger's refusal for a client. A deadlock is also counted and logged.
    fn refuse(&mut self, roster: &Roster, refusal: LedgerRefusal) -> Box<Refusal> {
        let refusal = refusals::from_ledger(refusal, &self.ledger, roster);
        if refusal.code == Code::EMutualAsk {
            self.totals.deadlocks_refused += 1;
            let line = format!("wait refused: it would deadlock: {}", refusal.to_cycle());
            self.events.push_back(WaitEvent::Log(line));
        }
        refusal
    }

    /// Cancels a wait of any kind, unless it has ended already.
    fn cancel_in_ledger(&mut self, now: Instant, wait: WaitId) {
        if let Some(waiter) = self.ledger.waiter(wait) {
            debug_assert_done_or_ended(self.ledger.cancel(now, waiter, wait));
        }
    }

    /// Queues a frame that only unwedge clients know, if the session is one and is connected.
    fn notify(&mut self, roster: &Roster, session: SessionId, frame: &BrokerFrame) {
        if let Some(session) = roster.connected(session)
            && session.identity.is_unwedge_client()
        {
            self.events.push_back(WaitEvent::Frame(session.conn, frame.encode()));
        }
    }

    pub(crate) fn assert_invariants(&self, roster: &Roster) {
        self.asks.assert_invariants();
        self.index.assert_invariants();
        self.tasks.assert_invariants();
        self.orphans.assert_invariants();
        self.held_slots_file.assert_invariants();
        self.reconnect_windows.assert_invariants();

        for (key, ask) in self.asks.iter() {
            if let Some(id) = ask.wait {
                let in_ledger = self.ledger.get(id).map(|wait| (wait.tag(), wait.to()));
                assert_eq!(in_ledger, Some((&key, ask.target)), "an ask has a stale wait");
            }
        }
        for (session, wait) in self.index.iter() {
            assert!(self.ledger.waiter(wait).is_some(), "{wait:?} has ended, and is indexed");
            assert!(roster.connected(session).is_some(), "{wait:?} outlasts its connection");
        }

        let mut actors: Vec<_> = roster.ids().chain(self.tasks.actors()).collect();
        for (key, slot) in self.orphans.iter() {
            assert_eq!(self.ledger.waiter(slot.claim), Some(slot.placeholder));
            assert!(roster.identity(key.session).is_some(), "a slot's holder is forgotten");
            actors.push(slot.placeholder);
        }
        let mut in_ledger: Vec<_> = self.ledger.sessions().collect();
        actors.sort_unstable();
        in_ledger.sort_unstable();
        assert_eq!(in_ledger, actors, "the ledger has other actors than the broker");

        for session in self.reconnect_windows.sessions() {
            assert!(roster.identity(session).is_some(), "a session is forgotten in its window");
        }
    }
}

/// Checks the result of a ledger command on a wait that the broker has just looked up. Such a
/// command can fail only because the wait has ended meanwhile, which leaves nothing to do.
fn debug_assert_done_or_ended(result: Result<(), LedgerRefusal>) {
    debug_assert!(matches!(result, Ok(()) | Err(LedgerRefusal::NotOpen)), "{result:?}");
}
