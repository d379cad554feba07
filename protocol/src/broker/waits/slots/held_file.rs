//! The held-slots file, which tells the next broker that slots were held when this one ended.
//!
//! If that broker finds the file, it grants nothing for a while, so that the holders can reconnect
//! and reclaim their slots. So no grant is sent before the file exists.
//!
//! The file is empty. It is there for holders without a lease, who have no record on the disk. It
//! is not synced, since no holder could be back in time after a power cut.

use alloc::collections::VecDeque;
use alloc::string::String;
use core::mem;

use unwedge_core::WaitId;

use crate::store::{DiskJobs, HELD_SLOTS_FILE, Job, JobId, JobResult};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum FileState {
    #[default]
    Missing,
    Creating(JobId),
    Exists,
}

/// A failure to create the file.
pub(super) struct CreateFailure {
    /// The grants that have waited for it, and must be revoked.
    pub(super) grants: VecDeque<WaitId>,
    /// The system's error.
    pub(super) error: String,
}

/// # Invariants
///
/// - Between inputs, grants wait only while the file is being created.
#[derive(Clone, Debug, Default)]
pub(crate) struct HeldSlotsFile {
    state: FileState,
    waiting_grants: VecDeque<WaitId>,
}

impl HeldSlotsFile {
    /// The file that an earlier broker has left.
    pub(super) fn existing() -> Self {
        Self { state: FileState::Exists, waiting_grants: VecDeque::new() }
    }

    /// Takes a new grant, which [`Self::poll_grant`] gives back once the file exists.
    pub(super) fn add_grant(&mut self, disk: &mut DiskJobs, claim: WaitId) {
        self.waiting_grants.push_back(claim);
        if self.state == FileState::Missing {
            self.create(disk);
        }
    }

    /// The next grant that may go on.
    pub(crate) fn poll_grant(&mut self) -> Option<WaitId> {
        if self.state == FileState::Exists { self.waiting_grants.pop_front() } else { None }
    }

    /// Deletes the file. Call it only while no slot is held: any grants that still wait for the
    /// file are then for claims that have ended, and are dropped.
    pub(super) fn remove(&mut self, disk: &mut DiskJobs) {
        if self.state == FileState::Missing {
            return;
        }
        *self = Self::default();
        disk.start(Job::RemoveUnsynced { path: HELD_SLOTS_FILE.into() });
    }

    /// Creates the file again if it should exist, for when someone has deleted the broker's folder.
    pub(super) fn renew(&mut self, disk: &mut DiskJobs) {
        if self.state != FileState::Missing {
            self.create(disk);
        }
    }

    /// Takes the result of any disk job, and reports if that job has failed to create the file.
    pub(super) fn handle_job_done(
        &mut self,
        job: JobId,
        result: &JobResult,
    ) -> Option<CreateFailure> {
        if self.state != FileState::Creating(job) {
            return None;
        }
        match result {
            Ok(_) => {
                self.state = FileState::Exists;
                None
            }
            Err(error) => {
                self.state = FileState::Missing;
                let grants = mem::take(&mut self.waiting_grants);
                Some(CreateFailure { grants, error: error.clone() })
            }
        }
    }

    fn create(&mut self, disk: &mut DiskJobs) {
        let job = disk.start(Job::Touch { path: HELD_SLOTS_FILE.into() });
        self.state = FileState::Creating(job);
    }

    pub(crate) fn assert_invariants(&self) {
        let is_creating = matches!(self.state, FileState::Creating(_));
        assert!(is_creating || self.waiting_grants.is_empty(), "a grant waits for no job");
    }
}
