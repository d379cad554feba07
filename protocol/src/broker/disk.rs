//! The jobs that the driver is to carry out on disk.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::String;

use crate::store::{Job, JobId};

const MAX_LOOKUPS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(super) struct Disk {
    queue: VecDeque<(JobId, Job)>,
    latest: JobId,
    /// Those under way. Each may hang.
    lookups: BTreeSet<JobId>,
}

impl Disk {
    pub(super) fn start(&mut self, job: Job) -> JobId {
        self.latest.0 += 1;
        self.queue.push_back((self.latest, job));
        self.latest
    }

    /// Starts to find a folder's real path, unless it is relative or lookups are stuck.
    pub(super) fn resolve(&mut self, folder: &str) -> Option<JobId> {
        let wanted = folder.starts_with('/') && self.lookups.len() < MAX_LOOKUPS;
        let job = wanted.then(|| self.start(Job::Resolve { folder: String::from(folder) }))?;
        self.lookups.insert(job);
        Some(job)
    }

    pub(super) fn done(&mut self, job: JobId) {
        self.lookups.remove(&job);
    }

    pub(super) fn latest(&self) -> JobId {
        self.latest
    }

    pub(super) fn poll_job(&mut self) -> Option<(JobId, Job)> {
        self.queue.pop_front()
    }
}
