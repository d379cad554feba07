//! The disk threads: one for each job queue, started when that queue gets its first job.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::{io, iter, mem};

use unwedge_protocol::store::{Job, JobId, JobOutput, JobQueue, JobResult};

use super::files::Writer;
use super::jobs::JobRunner;
use crate::sync::lock;

/// Runs disk jobs away from the broker's async task.
///
/// Each job gets one result, unless its thread panics or it is a look-up that [`Self::finish`] does
/// not wait for.
#[derive(Debug)]
pub(super) struct Workers {
    threads: BTreeMap<JobQueue, Worker>,
    /// Each new thread gets a copy.
    runner: JobRunner,
    results: Arc<Results>,
}

/// One thread. It ends when `jobs` has been dropped and all that was sent is done.
#[derive(Debug)]
struct Worker {
    jobs: mpsc::Sender<(JobId, Job)>,
    thread: JoinHandle<()>,
}

/// The way back from the threads to the broker's task.
#[derive(Debug)]
struct Results {
    finished: Mutex<Vec<(JobId, JobResult)>>,
    waker: Waker,
}

impl Workers {
    /// `waker` is woken when there is something for [`Self::take_results`].
    pub(super) fn new(folder: &Path, waker: Waker) -> Self {
        Self {
            threads: BTreeMap::new(),
            runner: JobRunner { folder: folder.into(), writer: Writer::Owner },
            results: Arc::new(Results { finished: Mutex::default(), waker }),
        }
    }

    /// Changes who the threads write as. It affects only those that start from now on.
    pub(super) fn set_writer(&mut self, writer: Writer) {
        self.runner.writer = writer;
    }

    /// Queues a job. If its thread cannot be started or has died, the job fails with that error.
    pub(super) fn start(&mut self, id: JobId, job: Job) {
        if let Err(error) = self.send(id, job) {
            self.results.push(id, Err(error));
        }
    }

    fn send(&mut self, id: JobId, job: Job) -> io::Result<()> {
        let worker = match self.threads.entry(job.queue()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Worker::spawn(self.runner.clone(), Arc::clone(&self.results))?)
            }
        };
        worker.jobs.send((id, job)).map_err(io::Error::other)
    }

    pub(super) fn take_results(&self) -> Vec<(JobId, JobResult)> {
        mem::take(&mut lock(&self.results.finished))
    }

    /// Ends the threads, and blocks until all jobs but look-ups are done. A later job starts a new
    /// thread.
    pub(super) fn finish(&mut self) {
        for (queue, worker) in mem::take(&mut self.threads) {
            drop(worker.jobs);
            // A look-up may hang, and a broker that is stopping has no use for its result.
            if queue == JobQueue::Lookup {
                continue;
            }
            if let Err(_panic) = worker.thread.join() {
                tracing::debug!("a disk thread has panicked");
            }
        }
    }
}

impl Worker {
    fn spawn(runner: JobRunner, results: Arc<Results>) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let work = move || {
            while let Ok(first) = receiver.recv() {
                // Taking all the jobs that have come meanwhile lets their mail share a sync.
                let jobs = iter::once(first).chain(receiver.try_iter()).collect();
                run_jobs(&runner, jobs, &results);
            }
        };
        let thread = thread::Builder::new().name("unwedge-disk".into()).spawn(work)?;
        Ok(Self { jobs: sender, thread })
    }
}

/// Runs jobs of one queue, and reports their results in order.
fn run_jobs(runner: &JobRunner, jobs: Vec<(JobId, Job)>, results: &Results) {
    let is_mail_saved = try_save_mail_together(runner, &jobs);
    for (id, job) in jobs {
        let result = match job {
            Job::SaveMail { .. } if is_mail_saved => Ok(JobOutput::Nothing),
            job => runner.run(&job),
        };
        results.push(id, result);
    }
}

/// Saves the mail among `jobs` with a shared sync, if there are several messages. If this returns
/// false, each is still to be saved by its own job, and so gets its own error.
fn try_save_mail_together(runner: &JobRunner, jobs: &[(JobId, Job)]) -> bool {
    let mut mail = Vec::new();
    for (_, job) in jobs {
        if let Job::SaveMail { name, contents } = job {
            mail.push((name.as_str(), contents.as_str()));
        }
    }
    if mail.len() < 2 {
        return false;
    }

    match runner.save_mail_together(&mail) {
        Ok(()) => true,
        Err(error) => {
            tracing::debug!("cannot save a batch of mail: {error}");
            false
        }
    }
}

impl Results {
    fn push(&self, id: JobId, result: io::Result<JobOutput>) {
        lock(&self.finished).push((id, result.map_err(|error| error.to_string())));
        self.waker.wake_by_ref();
    }
}
