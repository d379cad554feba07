//! The life of a slot: its claim, the telling of its grant, and its keeping for a holder that has
//! lost its connection.

use unwedge_core::{Pool, WaitId};

use super::{AskEvent, Asks};
use crate::broker::kept::Slot;
use crate::broker::key::Key;
use crate::broker::leases::StoredSlot;
use crate::broker::roster::Roster;
use crate::broker::waits::Admission;
use crate::frame::{Acquire, BrokerFrame, Checked, Code, Lease};
use crate::prelude::*;
use crate::session::Connected;
use crate::store::{Disk, Done, JobId, JobResult};
use crate::{Now, limits};

impl Asks {
    /// The session that a slot is kept for, if `actor` stands in for one. Otherwise it is `actor`.
    pub(in crate::broker) fn holder(&self, actor: SessionId) -> SessionId {
        self.kept.holder(actor)
    }

    /// Admits a claim on a slot. Its grant is an event, also if it comes at once.
    pub(in crate::broker) fn acquire(
        &mut self,
        now: Now,
        roster: &Roster,
        by: Connected,
        claim: &Acquire,
    ) -> Checked<()> {
        let actor = self.actor(by, &claim.wait_id, claim.task.as_deref())?;
        let key = Key::new(by.id, &claim.wait_id);
        let kept = self.kept.get(&key).map(|slot| slot.claim);
        let on = Admission { now, by, actor, roster, ledger: &mut self.ledger };
        let admitted = self.waits.acquire(on, claim, kept);
        let id = self.noted(admitted)?;
        match self.kept.remove(&key) {
            Some(Slot { stand_in, .. }) => self.ledger.leave(now.instant, stand_in),
            None => self.long_waits.claim_admitted(now.instant, id),
        }
        if let Some(lease) = claim.lease {
            self.leases.insert(id, lease);
        }
        if self.ledger.claim(id).is_some_and(|claim| claim.is_held()) {
            self.events.push_back(AskEvent::Granted(id));
        }
        Ok(())
    }

    /// Notes all that a session still claims under a lease.
    pub(in crate::broker) fn note_claims(
        &mut self,
        session: SessionId,
        lease: Lease,
        wait_ids: &[String],
    ) {
        self.kept.keep_only(session, lease, wait_ids);
    }

    /// Has a claim told that it has its slot. If it has a lease, the slot's record is written first.
    pub(in crate::broker) fn announce_grant(
        &mut self,
        roster: &Roster,
        disk: &mut Disk,
        id: WaitId,
    ) {
        let Some(claim) = self.ledger.claim(id) else { return };
        let Some(holder) = roster.identity(claim.tag().session) else { return };
        if !self.leases.record(disk, id, claim, holder) {
            self.tell_grant(roster, id, false);
        }
    }

    /// Tells a claim that it has its slot, unless it or its connection has ended meanwhile.
    fn tell_grant(&mut self, roster: &Roster, claim: WaitId, leased: bool) {
        let Some(claim) = self.ledger.claim(claim) else { return };
        let key = claim.tag();
        if self.waits.get(key).is_some() {
            let frame = BrokerFrame::SlotGranted { wait_id: key.id.to_string(), leased };
            self.tell(roster, key.session, frame);
        }
    }

    /// Takes the result of any job.
    pub(in crate::broker) fn handle_done(
        &mut self,
        now: Instant,
        roster: &Roster,
        job: JobId,
        result: &JobResult,
    ) {
        if let Some(claim) = self.leases.handle_done(job) {
            self.tell_grant(roster, claim, *result == Ok(Done::Alive));
        }
        self.kept.handle_done(now, job, result);
    }

    /// Looks at the leases that are due for it, and passes on the kept slots whose holders are gone.
    pub(in crate::broker) fn check_kept_slots(&mut self, now: Instant, disk: &mut Disk) {
        self.kept.handle_timeout(now, disk);
        while let Some((key, Slot { stand_in, .. })) = self.kept.poll_freed() {
            self.ledger.leave(now, stand_in);
            self.events.push_back(AskEvent::SlotFreed(key.session));
        }
    }

    /// Deletes the record of a claim that has ended.
    pub(in crate::broker) fn forget_lease(&mut self, disk: &mut Disk, claim: WaitId) {
        self.leases.remove(disk, claim);
    }

    /// Keeps the slot that an earlier broker has recorded in the file `name`. False if it is taken.
    pub(in crate::broker) fn restore_slot(
        &mut self,
        now: Instant,
        holder: SessionId,
        name: &str,
        slot: &StoredSlot,
    ) -> bool {
        let key = Key::new(holder, &slot.wait_id);
        if self.kept.get(&key).is_some() {
            return false;
        }
        let pool = Pool::new(&slot.pool, slot.slots).in_scope(&slot.holder.scope);
        let stand_in = self.ledger.join();
        let Ok(claim) = self.ledger.try_acquire(now, stand_in, &pool, key.clone()) else {
            self.ledger.leave(now, stand_in);
            return false;
        };
        self.long_waits.claim_admitted(now, claim);
        self.leases.restore(claim, slot.lease, name);
        self.kept.insert(now, key, Slot { claim, stand_in }, Some(slot.lease));
        true
    }

    /// Takes back a slot that has not been told, and refuses its claim.
    pub(in crate::broker) fn revoke(
        &mut self,
        now: Instant,
        roster: &Roster,
        claim: WaitId,
        reason: &str,
    ) {
        let Some(key) = self.ledger.claim(claim).map(|claim| claim.tag().clone()) else { return };
        self.end_wait(now, &key);
        let refusal = BrokerFrame::verdict(&key.id, Err(Code::ETargetBusy.because(reason)));
        self.tell(roster, key.session, refusal);
    }

    /// Grants nothing until the holders of the last broker's slots have had time to reclaim them.
    pub(in crate::broker) fn await_reclaims(&mut self, now: Instant) {
        self.ledger.pause_grants(now + limits::RECLAIM_TIME);
    }

    /// Whether any slot is held, or may still be reclaimed.
    pub(in crate::broker) fn has_holders(&self) -> bool {
        self.ledger.is_paused() || self.ledger.pools().len() > 0
    }

    /// Has a stand-in hold a slot whose connection has ended.
    pub(super) fn keep_slot(&mut self, now: Instant, claim: WaitId) {
        let Some(key) = self.ledger.claim(claim).map(|claim| claim.tag().clone()) else { return };
        let stand_in = self.ledger.join();
        self.ledger.hand_over(now, claim, stand_in).expect("an idle holder blocks nobody for good");
        self.kept.insert(now, key, Slot { claim, stand_in }, self.leases.get(claim));
    }
}
