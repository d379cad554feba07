//! Claims on slots: their admission, their grant, and what happens when a holder disconnects.
//!
//! A pool must never have more holders than slots, even if a connection breaks or the broker dies
//! while a holder works on. So the disk knows of a grant before the holder does:
//!
//! 1. The ledger grants the slot, which gives [`WaitEvent::SlotGranted`].
//! 2. `begin_grant` has the held-slots file created, unless it exists (`held_file.rs`).
//! 3. `record_grant` has the slot's record written, if the claim has a lease (`leases.rs`).
//! 4. `send_grant` sends `slot_granted`.
//!
//! When a holder's connection ends without `unregister`, its slot is *orphaned* (`orphans.rs`). It
//! stays taken until the holder reclaims it, or is known to have stopped.

mod held_file;
mod leases;
mod orphans;

use alloc::format;
use alloc::string::{String, ToString};
use core::time::Duration;

use unwedge_core::{Claim, Instant, Pool, SessionId, WaitId};

pub(super) use self::held_file::HeldSlotsFile;
pub(super) use self::leases::Leases;
pub(crate) use self::leases::{StoredSlot, slot_record_path};
use self::orphans::OrphanedSlot;
pub(super) use self::orphans::OrphanedSlots;
use super::index::CLAIM_WEIGHT;
use super::{WaitEvent, Waits};
use crate::broker::identity::Connected;
use crate::broker::key::Key;
use crate::broker::refusals::id_reused;
use crate::broker::roster::Roster;
use crate::frame::{Acquire, BrokerFrame, Checked, Code, Lease};
use crate::limits;
use crate::store::{DiskJobs, JobId, JobOutput, JobResult};

/// Claiming and granting.
impl Waits {
    /// Admits a claim on a slot. Its grant comes as an event, even if a slot is free now.
    ///
    /// If the session has an orphaned slot under the same id, the claim gets that slot back.
    pub(crate) fn acquire(
        &mut self,
        now: Instant,
        roster: &Roster,
        session: Connected,
        request: &Acquire,
    ) -> Checked<()> {
        let key = Key::new(session.id, &request.wait_id);
        let actor = self.actor_for(&key, request.task.as_deref())?;
        // The ledger refuses a size that is too large.
        let size = usize::try_from(request.slots).unwrap_or(usize::MAX);
        let pool = Pool::new(&request.pool, size).in_scope(&session.identity.scope);

        // The id of an orphaned slot can be used again only for the same pool.
        let orphan = self.orphans.get(&key);
        if let Some(orphan) = orphan
            && self.ledger.claim(orphan.claim).is_some_and(|claim| *claim.pool() != pool)
        {
            return Err(id_reused());
        }
        self.check_new_wait(&key)?;

        let result = if let Some(orphan) = orphan {
            self.ledger.hand_over(now, orphan.claim, actor).map(|()| orphan.claim)
        } else if request.reclaim {
            // The client says that it had this slot under an earlier broker.
            self.ledger.reclaim(now, actor, &pool, key.clone())
        } else if let Some(millis) = request.timeout_ms {
            self.ledger.acquire(now, actor, &pool, Duration::from_millis(millis), key.clone())
        } else {
            self.ledger.try_acquire(now, actor, &pool, key.clone())
        };
        let claim = result.map_err(|refusal| self.refuse(roster, refusal))?;

        match self.orphans.remove(&key) {
            Some(orphan) => self.ledger.leave(now, orphan.placeholder),
            None => self.long_wait_log.add_claim(now, claim),
        }
        self.index.insert(key, claim, CLAIM_WEIGHT);
        if let Some(lease) = request.lease {
            self.leases.insert(claim, lease);
        }

        // The ledger reports a grant only for a claim that has been in the queue, so a claim that
        // has got its slot at once is reported here.
        if self.ledger.claim(claim).is_some_and(Claim::is_held) {
            self.events.push_back(WaitEvent::SlotGranted(claim));
        }
        Ok(())
    }

    /// Has a grant wait for the held-slots file. [`Self::poll_event`] then goes on with it.
    pub(crate) fn begin_grant(&mut self, disk: &mut DiskJobs, claim: WaitId) {
        self.held_slots_file.add_grant(disk, claim);
    }

    /// Begins to write a granted slot's record. A grant without a lease needs none, and is sent
    /// now. Nothing is done for a claim that has ended while it waited for the held-slots file.
    pub(super) fn record_grant(&mut self, roster: &Roster, disk: &mut DiskJobs, id: WaitId) {
        let Some(claim) = self.ledger.claim(id) else { return };
        let key = claim.tag();
        let Some(holder) = roster.identity(key.session) else { return };
        let Some(lease) = self.leases.get(id) else {
            self.send_grant(roster, id, LeaseStatus::NotWatched);
            return;
        };

        let record = StoredSlot {
            lease,
            holder: holder.clone(),
            wait_id: key.id.to_string(),
            pool: claim.pool().name().into(),
            slots: claim.pool().slots(),
        };
        self.leases.write_record(disk, id, &record);
    }

    /// Tells a client that it has its slot, unless the claim or its connection has ended meanwhile.
    fn send_grant(&mut self, roster: &Roster, id: WaitId, lease: LeaseStatus) {
        let Some(claim) = self.ledger.claim(id) else { return };
        let key = claim.tag();
        // An orphaned slot is still in the ledger, but not in the index.
        if self.index.get(key).is_some() {
            let leased = lease == LeaseStatus::Locked;
            let frame = BrokerFrame::SlotGranted { wait_id: key.id.to_string(), leased };
            self.notify(roster, key.session, &frame);
        }
    }

    /// Frees a slot whose grant has not been sent, and refuses its claim.
    fn revoke_grant(&mut self, now: Instant, roster: &Roster, id: WaitId, reason: &str) {
        let Some(claim) = self.ledger.claim(id) else { return };
        let key = claim.tag().clone();
        self.end_wait(now, &key);
        // This code invites a retry, which succeeds if the disk has recovered.
        let refusal = Code::ETargetBusy.with_reason(reason);
        self.notify(roster, key.session, &BrokerFrame::delivery_status(&key.id, Err(refusal)));
    }

    /// Forgets the lease of a claim that has ended, and deletes its record.
    pub(crate) fn forget_lease(&mut self, disk: &mut DiskJobs, claim: WaitId) {
        self.leases.remove(disk, claim);
    }

    /// Takes the result of any disk job, and acts on it if the job was for a slot.
    pub(crate) fn handle_job_done(
        &mut self,
        now: Instant,
        roster: &Roster,
        job: JobId,
        result: &JobResult,
    ) {
        if let Some(failure) = self.held_slots_file.handle_job_done(job, result) {
            let reason = format!(
                "The broker cannot note on its disk that a slot is held: {}",
                failure.error
            );
            for claim in failure.grants {
                self.revoke_grant(now, roster, claim, &reason);
            }
        }

        if let Some(claim) = self.leases.handle_job_done(job) {
            let lease = match result {
                Ok(JobOutput::Alive) => LeaseStatus::Locked,
                // The lease is missing or unlocked, or the record could not be written. The slot is
                // still granted, on the terms of a holder without a lease.
                _ => LeaseStatus::NotWatched,
            };
            self.send_grant(roster, claim, lease);
        }

        self.orphans.handle_job_done(now, job, result);
    }
}

/// What a grant tells its holder about its lease.
#[derive(Clone, Copy, PartialEq)]
enum LeaseStatus {
    /// The broker has found it locked, and keeps the slot taken for as long as it is.
    Locked,
    /// The broker cannot rely on a lease, so the holder must stop if it loses its connection.
    NotWatched,
}

/// Orphaned slots.
impl Waits {
    /// Hands a slot whose holder has disconnected to a placeholder.
    pub(super) fn orphan_slot(&mut self, now: Instant, id: WaitId) {
        let Some(claim) = self.ledger.claim(id) else { return };
        let key = claim.tag().clone();

        let placeholder = self.ledger.join();
        if let Err(refusal) = self.ledger.hand_over(now, id, placeholder) {
            // A new actor waits for nothing, so it can hold any slot without a deadlock.
            debug_assert!(false, "a placeholder cannot hold a slot: {refusal}");
            self.ledger.leave(now, placeholder);
            return;
        }
        self.orphans.insert(now, key, OrphanedSlot { claim: id, placeholder }, self.leases.get(id));
    }

    /// The session to show for an actor of the ledger. For a placeholder, that is the slot's real
    /// holder.
    pub(crate) fn session_shown_for(&self, actor: SessionId) -> SessionId {
        self.orphans.holder_behind(actor).unwrap_or(actor)
    }

    /// Handles a `claims` frame, in which a session that has reconnected lists all that it still
    /// claims under a lease. Its other orphaned slots are freed: it has finished with them while it
    /// was disconnected, and no check of its lease would show that.
    pub(crate) fn free_unclaimed_slots(
        &mut self,
        session: SessionId,
        lease: Lease,
        claimed_ids: &[String],
    ) {
        self.orphans.free_all_except(session, lease, claimed_ids);
    }

    /// Starts the checks of leases that are due, and frees the slots whose holders are gone.
    pub(crate) fn check_orphaned_slots(&mut self, now: Instant, disk: &mut DiskJobs) {
        self.orphans.handle_timeout(now, disk);
        while let Some((key, slot)) = self.orphans.poll_freed() {
            self.ledger.leave(now, slot.placeholder);
            self.events.push_back(WaitEvent::OrphanedSlotFreed(key.session));
        }
    }

    /// Takes back, as an orphaned slot, the record that an earlier broker has left in `file_name`.
    /// Returns false if the slot cannot be had, as when other records have filled its pool.
    pub(crate) fn restore_slot(
        &mut self,
        now: Instant,
        holder: SessionId,
        file_name: &str,
        record: &StoredSlot,
    ) -> bool {
        let key = Key::new(holder, &record.wait_id);
        if self.orphans.get(&key).is_some() {
            return false;
        }

        let pool = Pool::new(&record.pool, record.slots).in_scope(&record.holder.scope);
        let placeholder = self.ledger.join();
        let Ok(claim) = self.ledger.try_acquire(now, placeholder, &pool, key.clone()) else {
            self.ledger.leave(now, placeholder);
            return false;
        };

        self.long_wait_log.add_claim(now, claim);
        self.leases.restore(claim, record.lease, file_name);
        self.orphans.insert(now, key, OrphanedSlot { claim, placeholder }, Some(record.lease));
        true
    }
}

/// The held-slots file.
impl Waits {
    /// Notes that the last broker has left the file, and grants nothing until its holders have had
    /// time to reclaim their slots.
    pub(crate) fn restore_held_slots_file(&mut self, now: Instant) {
        self.held_slots_file = HeldSlotsFile::existing();
        self.ledger.pause_grants(now + limits::RECLAIM_TIME);
    }

    /// Writes the file again, if it should exist.
    pub(crate) fn renew_held_slots_file(&mut self, disk: &mut DiskJobs) {
        self.held_slots_file.renew(disk);
    }

    /// Deletes the file if no slot is held, and none can be reclaimed.
    pub(crate) fn remove_unneeded_held_slots_file(&mut self, disk: &mut DiskJobs) {
        // The ledger lists a pool only while it has claims, and is paused while slots can be
        // reclaimed.
        if !self.ledger.is_paused() && self.ledger.pools().len() == 0 {
            self.held_slots_file.remove(disk);
        }
    }
}
