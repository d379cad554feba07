//! Threads for the disk, one for each lane, started on first use.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;
use std::thread::{self, JoinHandle};

use unwedge_protocol::store::{Job, JobId, Lane};

use super::store;

type Done = (JobId, Result<Option<String>, String>);

#[derive(Debug)]
pub(super) struct Workers {
    lanes: BTreeMap<Lane, Worker>,
    reporter: Reporter,
    /// The lock is never taken. It only makes the broker `Sync`.
    results: Mutex<Receiver<Done>>,
}

#[derive(Debug)]
struct Worker {
    jobs: Sender<(JobId, Job)>,
    thread: JoinHandle<()>,
}

#[derive(Clone, Debug)]
struct Reporter {
    folder: PathBuf,
    results: Sender<Done>,
    waker: Waker,
}

impl Workers {
    pub(super) fn new(folder: &Path, waker: Waker) -> Self {
        let (sender, results) = mpsc::channel();
        let reporter = Reporter { folder: folder.into(), results: sender, waker };
        Self { lanes: BTreeMap::new(), reporter, results: Mutex::new(results) }
    }

    pub(super) fn start(&mut self, id: JobId, job: Job) {
        let worker = match self.lanes.entry(job.lane()) {
            Entry::Occupied(lane) => Ok(lane.into_mut()),
            Entry::Vacant(lane) => {
                Worker::spawn(self.reporter.clone()).map(|worker| lane.insert(worker))
            }
        };
        if let Err(error) =
            worker.and_then(|worker| worker.jobs.send((id, job)).map_err(io::Error::other))
        {
            self.reporter.report(id, Err(error));
        }
    }

    pub(super) fn results(&mut self) -> impl Iterator<Item = Done> {
        self.results.get_mut().into_iter().flat_map(|results| results.try_iter())
    }

    /// Waits for every write. A lookup may hang, and matters to nobody any more.
    pub(super) fn finish(&mut self) {
        for (lane, Worker { jobs, thread }) in std::mem::take(&mut self.lanes) {
            drop(jobs);
            if lane != Lane::Lookup {
                let _ = thread.join();
            }
        }
    }
}

impl Worker {
    fn spawn(reporter: Reporter) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let work = move || {
            queue
                .iter()
                .for_each(|(id, job)| reporter.report(id, store::run(&reporter.folder, &job)))
        };
        Ok(Self { jobs, thread: thread::Builder::new().name("unwedge-disk".into()).spawn(work)? })
    }
}

impl Reporter {
    fn report(&self, id: JobId, result: io::Result<Option<String>>) {
        // It fails only once the broker has stopped.
        let _ = self.results.send((id, result.map_err(|error| error.to_string())));
        self.waker.wake_by_ref();
    }
}
