//! Threads for the disk, one for each lane, started on first use.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::task::Waker;
use std::thread::{self, JoinHandle};

use unwedge_protocol::store::{Done, Job, JobId, JobResult, Lane};

use super::files::Writer;
use super::store;
use crate::sync::lock;

/// A lane's queue and its thread.
type Worker = (mpsc::Sender<(JobId, Job)>, JoinHandle<()>);

#[derive(Debug)]
pub(super) struct Workers {
    lanes: BTreeMap<Lane, Worker>,
    shared: Arc<Shared>,
    /// For the threads that start from now on.
    pub(super) writer: Writer,
}

/// What the threads share with the server.
#[derive(Debug)]
struct Shared {
    folder: PathBuf,
    results: Mutex<Vec<(JobId, JobResult)>>,
    waker: Waker,
}

impl Workers {
    pub(super) fn new(folder: &Path, waker: Waker) -> Self {
        let shared = Shared { folder: folder.into(), results: Mutex::default(), waker };
        Self { lanes: BTreeMap::new(), shared: Arc::new(shared), writer: Writer::Owner }
    }

    pub(super) fn start(&mut self, id: JobId, job: Job) {
        let worker = match self.lanes.entry(job.lane()) {
            Entry::Occupied(lane) => Ok(lane.into_mut()),
            Entry::Vacant(lane) => {
                self.shared.clone().spawn(self.writer).map(|worker| lane.insert(worker))
            }
        };
        let queued = worker.and_then(|(jobs, _)| jobs.send((id, job)).map_err(io::Error::other));
        queued.unwrap_or_else(|error| self.shared.report(id, Err(error)));
    }

    pub(super) fn results(&self) -> Vec<(JobId, JobResult)> {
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
    fn spawn(self: Arc<Self>, writer: Writer) -> io::Result<Worker> {
        let (jobs, queue) = mpsc::channel();
        let thread = thread::Builder::new().name("unwedge-disk".into());
        Ok((jobs, thread.spawn(move || self.work(writer, &queue))?))
    }

    /// Takes all the jobs that have come meanwhile, so that their mail shares a sync.
    fn work(&self, writer: Writer, queue: &mpsc::Receiver<(JobId, Job)>) {
        for first in queue {
            let batch = Vec::from_iter([first].into_iter().chain(queue.try_iter()));
            let saved =
                store::save_together(&self.folder, writer, batch.iter().map(|(_, job)| job));
            for (id, job) in batch {
                match job {
                    Job::SaveMail { .. } if saved => self.report(id, Ok(Done::Nothing)),
                    job => self.report(id, store::run(&self.folder, writer, &job)),
                }
            }
        }
    }

    fn report(&self, id: JobId, result: io::Result<Done>) {
        lock(&self.results).push((id, result.map_err(|error| error.to_string())));
        self.waker.wake_by_ref();
    }
}
