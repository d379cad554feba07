//! The leases that claims have named, and the record on disk of each slot that is held under one.
//!
//! A *lease* is a file that a client keeps locked while it has claims. The lock is the only sure
//! sign that a holder is alive. A connection can end while its holder works on, a pid means nothing
//! across namespaces or after reuse, and a stopped process answers no ping. The kernel's lock is
//! right in all three cases, and it outlasts the broker.
//!
//! A slot's *record* tells the next broker whose the slot is. It is not synced, since no lease is
//! locked after a power cut.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;

use serde::{Deserialize, Serialize};
use unwedge_core::WaitId;

use crate::broker::identity::Identity;
use crate::frame::Lease;
use crate::hash::digest;
use crate::store::{self, DiskJobs, Job, JobId, SLOTS_FOLDER};

/// The payload of a slot's record.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredSlot {
    pub(crate) lease: Lease,
    pub(crate) holder: Identity,
    pub(crate) wait_id: String,
    pub(crate) pool: String,
    /// The pool's size.
    pub(crate) slots: usize,
}

/// The lease of each claim that has one, and where that claim's record is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leases {
    by_claim: BTreeMap<WaitId, Lease>,
    /// The path of each record that may be on the disk.
    record_paths: BTreeMap<WaitId, String>,
    /// The claim whose record each running job writes.
    write_jobs: BTreeMap<JobId, WaitId>,
}

impl Leases {
    pub(crate) fn get(&self, claim: WaitId) -> Option<Lease> {
        self.by_claim.get(&claim).copied()
    }

    pub(super) fn insert(&mut self, claim: WaitId, lease: Lease) {
        self.by_claim.insert(claim, lease);
    }

    /// Adds a claim whose record an earlier broker has left in `file_name`.
    pub(super) fn restore(&mut self, claim: WaitId, lease: Lease, file_name: &str) {
        self.insert(claim, lease);
        self.record_paths.insert(claim, slot_record_path(file_name));
    }

    /// Starts the job that writes a slot's record, if its lease is locked. A slot that has been
    /// reclaimed keeps the file that it has.
    pub(super) fn write_record(&mut self, disk: &mut DiskJobs, claim: WaitId, record: &StoredSlot) {
        let lease = record.lease;
        let path = self.record_paths.entry(claim).or_insert_with(|| {
            // A client has chosen the wait's id, so it is hashed to keep it out of the path. A
            // later broker need not get the same hash, as it is given the file's name.
            slot_record_path(&format!("{}-{:016x}.json", lease.0, digest(&record.wait_id)))
        });

        let job = Job::RecordSlot { lease, path: path.clone(), contents: store::write(record) };
        self.write_jobs.insert(disk.start(job), claim);
    }

    /// Notes the end of any disk job, and returns the claim whose record it was to write.
    pub(super) fn handle_job_done(&mut self, job: JobId) -> Option<WaitId> {
        self.write_jobs.remove(&job)
    }

    /// Forgets a claim that has ended, and deletes its record.
    pub(super) fn remove(&mut self, disk: &mut DiskJobs, claim: WaitId) {
        self.by_claim.remove(&claim);
        if let Some(path) = self.record_paths.remove(&claim) {
            disk.start(Job::RemoveUnsynced { path });
        }
    }
}

/// The path of a slot's record within the broker's folder.
pub(crate) fn slot_record_path(file_name: &str) -> String {
    format!("{SLOTS_FOLDER}/{file_name}")
}
