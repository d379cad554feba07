//! The file that tells the next broker that slots were held. No grant is told before it is there.
//!
//! It is not synced: after a power cut no holder is left, or none that could be back in time.

use unwedge_core::WaitId;

use crate::prelude::*;
use crate::store::{Disk, Job, JobId, JobResult, MARKER_FILE};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum MarkerState {
    #[default]
    Absent,
    Writing(JobId),
    Present,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Marker {
    file: MarkerState,
    /// The grants that wait for the file.
    untold: VecDeque<WaitId>,
}

impl Marker {
    /// One that an earlier broker has left.
    pub(super) fn found() -> Self {
        Self { file: MarkerState::Present, ..Self::default() }
    }

    /// Takes a new grant, which [`Self::poll_grant`] gives back once it may be told.
    pub(super) fn add_grant(&mut self, disk: &mut Disk, claim: WaitId) {
        self.untold.push_back(claim);
        if self.file == MarkerState::Absent {
            self.write(disk);
        }
    }

    pub(super) fn poll_grant(&mut self) -> Option<WaitId> {
        (self.file == MarkerState::Present).then(|| self.untold.pop_front())?
    }

    /// Notes that nobody holds a slot, or can reclaim one.
    pub(super) fn clear(&mut self, disk: &mut Disk) {
        if mem::take(self).file != MarkerState::Absent {
            disk.start(Job::RemoveHint { path: MARKER_FILE.into() });
        }
    }

    /// Writes it again, if it should be there.
    pub(super) fn renew(&mut self, disk: &mut Disk) {
        if self.file != MarkerState::Absent {
            self.write(disk);
        }
    }

    /// Takes the result of any job. Returns the grants that must be taken back, and why.
    pub(super) fn handle_done(
        &mut self,
        job: JobId,
        result: &JobResult,
    ) -> Option<(VecDeque<WaitId>, String)> {
        if self.file != MarkerState::Writing(job) {
            return None;
        }
        self.file = if result.is_ok() { MarkerState::Present } else { MarkerState::Absent };
        result.clone().err().map(|why| (mem::take(&mut self.untold), why))
    }

    fn write(&mut self, disk: &mut Disk) {
        self.file = MarkerState::Writing(disk.start(Job::Touch { path: MARKER_FILE.into() }));
    }
}
