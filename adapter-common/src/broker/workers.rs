//! Threads for the disk, one for each lane, started on first use.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::task::Waker;
use std::thread::{self, JoinHandle};

use unwedge_protocol::store::{Job, JobId, Lane};

use super::store;
use crate::sync::lock;

type Done = (JobId, Result<Option<String>, String>);
/// A lane's queue and its thread.
type Worker = (mpsc::Sender<(JobId, Job)>, JoinHandle<()>);

#[derive(Debug)]
pub(super) struct Workers {
    lanes: BTreeMap<Lane, Worker>,
    shared: Arc<Shared>,
}

/// What the threads share with the server.
#[derive(Debug)]
struct Shared {
    folder: PathBuf,
    results: Mutex<Vec<Done>>,
    waker: Waker,
}

impl Workers {
    pub(super) fn new(folder: &Path, waker: Waker) -> Self {
        let shared = Shared { folder: folder.into(), results: Mutex::default(), waker };
        Self { lanes: BTreeMap::new(), shared: Arc::new(shared) }
    }

    pub(super) fn start(&mut self, id: JobId, job: Job) {
        let worker = match self.lanes.entry(job.lane()) {
            Entry::Occupied(lane) => Ok(lane.into_mut()),
            Entry::Vacant(lane) => self.shared.clone().spawn().map(|worker| lane.insert(worker)),
        };
        let queued = worker.and_then(|(jobs, _)| jobs.send((id, job)).map_err(io::Error::other));
        queued.unwrap_or_else(|error| self.shared.report(id, Err(error)));
    }

    pub(super) fn results(&self) -> Vec<Done> {
        std::mem::take(&mut lock(&self.shared.results))
    }

    /// Waits for every write. A lookup may hang, and matters to nobody any more.
    pub(super) fn finish(&mut self) {
        for (lane, (jobs, thread)) in std::mem::take(&mut self.lanes) {
            drop(jobs);
            if lane != Lane::Lookup {
                let _ = thread.join();
            }
        }
    }
}

impl Shared {
    fn spawn(self: Arc<Self>) -> io::Result<Worker> {
        let (jobs, queue) = mpsc::channel();
        let run = move |(id, job)| self.report(id, store::run(&self.folder, &job));
        let thread = thread::Builder::new().name("unwedge-disk".into());
        Ok((jobs, thread.spawn(|| queue.into_iter().for_each(run))?))
    }

    fn report(&self, id: JobId, result: io::Result<Option<String>>) {
        lock(&self.results).push((id, result.map_err(|error| error.to_string())));
        self.waker.wake_by_ref();
    }
}
