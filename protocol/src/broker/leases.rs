//! The leases that claims have named, and the record on disk of each slot that is held under one.
//!
//! A record tells the next broker whose the slot is. It is not synced: after a power cut no lease is
//! locked.

use unwedge_core::{Claim, WaitId};

use super::key::Key;
use crate::frame::Lease;
use crate::prelude::*;
use crate::session::Identity;
use crate::store::{self, Disk, Job, JobId, SLOTS_FOLDER};

/// The payload of a slot's record.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredSlot {
    pub(super) lease: Lease,
    pub(super) holder: Identity,
    pub(super) wait_id: String,
    pub(super) pool: String,
    pub(super) slots: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Leases {
    by_claim: BTreeMap<WaitId, Lease>,
    /// The path of each record that may be on the disk.
    records: BTreeMap<WaitId, String>,
    /// The grant that waits for each job.
    recording: BTreeMap<JobId, WaitId>,
}

impl Leases {
    pub(super) fn get(&self, claim: WaitId) -> Option<Lease> {
        self.by_claim.get(&claim).copied()
    }

    pub(super) fn insert(&mut self, claim: WaitId, lease: Lease) {
        self.by_claim.insert(claim, lease);
    }

    /// Takes back a claim whose record is in the file `name`.
    pub(super) fn restore(&mut self, claim: WaitId, lease: Lease, name: &str) {
        self.insert(claim, lease);
        self.records.insert(claim, path(name));
    }

    /// Begins to record a grant, and tells whether it has: one without a lease needs no record.
    pub(super) fn record(
        &mut self,
        disk: &mut Disk,
        id: WaitId,
        claim: &Claim<Key>,
        holder: &Identity,
    ) -> bool {
        let Some(lease) = self.get(id) else { return false };
        let (wait_id, pool) = (claim.tag().id.to_string(), claim.pool());
        let new_path = || path(&format!("{}-{:016x}.json", lease.0, digest(&wait_id)));
        let path = self.records.entry(id).or_insert_with(new_path).clone();
        let (holder, slots, pool) = (holder.clone(), pool.slots(), pool.name().into());
        let contents = store::write(&StoredSlot { lease, holder, wait_id, pool, slots });
        self.recording.insert(disk.start(Job::RecordSlot { lease, path, contents }), id);
        true
    }

    /// The grant that has waited for this job.
    pub(super) fn handle_done(&mut self, job: JobId) -> Option<WaitId> {
        self.recording.remove(&job)
    }

    /// Forgets a claim that has ended.
    pub(super) fn remove(&mut self, disk: &mut Disk, claim: WaitId) {
        self.by_claim.remove(&claim);
        if let Some(path) = self.records.remove(&claim) {
            disk.start(Job::RemoveHint { path });
        }
    }
}

pub(super) fn path(name: &str) -> String {
    format!("{SLOTS_FOLDER}/{name}")
}
