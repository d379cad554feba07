//! What each connection waits for the disk to do. Jobs end in any order, and are taken in its own.

use crate::ConnId;
use crate::prelude::*;
use crate::store::{JobId, JobResult};

#[derive(Clone, Debug)]
struct Entry<T> {
    job: JobId,
    then: T,
    result: Option<JobResult>,
}

#[derive(Clone, Debug)]
pub(super) struct Waiting<T> {
    /// Only those that are not empty.
    queues: Map<ConnId, VecDeque<Entry<T>>>,
    by_job: BTreeMap<JobId, Vec<ConnId>>,
}

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self { queues: Map::default(), by_job: BTreeMap::new() }
    }
}

impl<T> Waiting<T> {
    pub(super) fn is_waiting(&self, conn: ConnId) -> bool {
        self.queues.contains_key(&conn)
    }

    pub(super) fn push_back(&mut self, conn: ConnId, job: JobId, then: T) {
        self.by_job.entry(job).or_default().push(conn);
        self.queues.entry(conn).or_default().push_back(Entry { job, then, result: None });
    }

    pub(super) fn push_front(&mut self, conn: ConnId, job: JobId, then: T) {
        self.by_job.entry(job).or_default().push(conn);
        self.queues.entry(conn).or_default().push_front(Entry { job, then, result: None });
    }

    /// Notes a job's result, and returns the connections that have waited for it.
    pub(super) fn finish(&mut self, job: JobId, result: &JobResult) -> Vec<ConnId> {
        let conns = self.by_job.remove(&job).unwrap_or_default();
        for conn in &conns {
            let mut entries = self.queues.get_mut(conn).into_iter().flatten();
            if let Some(entry) = entries.find(|entry| entry.job == job && entry.result.is_none()) {
                entry.result = Some(result.clone());
            }
        }
        conns
    }

    /// Takes a connection's first entry, if its job has ended.
    pub(super) fn pop(&mut self, conn: ConnId) -> Option<(T, JobResult)> {
        let queue = self.queues.get_mut(&conn)?;
        let result = queue.front_mut()?.result.take()?;
        let first = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&conn);
        }
        Some((first.then, result))
    }
}
