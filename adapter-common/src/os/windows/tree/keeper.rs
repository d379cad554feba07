//! The jobs of this host. While a run is registered, the kernel ends its job if the host ends.
//!
//! A job stays in the list for as long as it has processes, so that those that were kept can be ended later.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use super::job::Job;
use crate::os::tree::Mark;
use crate::os::tree::record::RunRecord;
use crate::sync::lock;

struct Entry {
    job: Arc<Job>,
    is_registered: bool,
}

static JOBS: Mutex<BTreeMap<Mark, Entry>> = Mutex::new(BTreeMap::new());

/// The kernel is always there.
pub(crate) fn ensure_running() -> io::Result<()> {
    Ok(())
}

/// A run's job, unless the run is over and has no process left.
pub(super) fn job_of(mark: Mark) -> Option<Arc<Job>> {
    Some(Arc::clone(&lock(&JOBS).get(&mark)?.job))
}

/// Lets a run's processes outlive the host, and forgets all the jobs that are no longer needed.
pub(crate) fn unregister(mark: Mark) {
    let mut jobs = lock(&JOBS);
    let mut result = Ok(());
    if let Some(entry) = jobs.get_mut(&mark) {
        entry.is_registered = false;
        result = entry.job.object.set_kill_on_close(false);
    }
    jobs.retain(|_, entry| entry.is_registered || entry.job.has_processes());
    drop(jobs);

    if let Err(error) = result {
        tracing::warn!("what a run has left running ends with this process: {error}");
    }
}

/// While this exists, the run is killed if the host ends.
pub(crate) struct Registration(Mark);

impl Registration {
    pub(crate) fn new(record: RunRecord) -> io::Result<Self> {
        let job = Arc::new(Job::new()?);
        job.object.set_kill_on_close(true)?;
        lock(&JOBS).insert(record.origin.mark, Entry { job, is_registered: true });
        Ok(Self(record.origin.mark))
    }

    /// The kernel ends the whole job, whatever the record says of its daemons.
    pub(crate) fn update(&self, _record: RunRecord) {}

    /// Keeps the run registered until [`unregister`], or until the host ends.
    pub(crate) fn persist(self) {
        std::mem::forget(self);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        unregister(self.0);
    }
}
