//! The disk jobs that each connection waits for, and what it does after each.
//!
//! Jobs end in any order, but a connection's answers must keep the order of its requests. So each
//! connection has a queue, in which a result is kept until the entries before it have been taken.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;

use unwedge_core::SessionId;

use crate::ConnId;
use crate::broker::messages::SavingMail;
use crate::broker::roster::Registration;
use crate::hash::Map;
use crate::pi::Commit;
use crate::store::{JobId, JobResult};

/// What to do for a connection once a job is done.
#[derive(Clone, Debug)]
pub(super) enum Continuation {
    /// Send this frame, if there is one.
    Answer(Option<String>),
    /// Go on with a registration, whose working folder the job resolves.
    UseResolvedFolder(Box<Registration>),
    /// Go on with a registration whose id is in use on the connection `probed`. The job finds out
    /// whether that connection's process is alive.
    UseProbe { registration: Box<Registration>, probed: ConnId },
    /// Look again whether this session's first mail has been loaded.
    AwaitFirstMail(SessionId),
    /// Accept this mail, which the job saves.
    AcceptMail(Box<SavingMail>),
    /// Report this commit of extension state, which the job saves.
    FinishCommit(Commit),
}

#[derive(Clone, Debug)]
struct Entry {
    job: JobId,
    continuation: Continuation,
    /// Present once the job is done.
    result: Option<JobResult>,
}

/// Each connection's queue of continuations. A queue outlasts its connection, since mail that was
/// being saved must still be accepted.
///
/// # Invariants
///
/// - No queue is empty, and the first entry of each has no result: it would have been taken.
/// - `by_job` names a connection once for each of its entries that has no result.
#[derive(Clone, Debug, Default)]
pub(super) struct PendingJobs {
    queues: Map<ConnId, VecDeque<Entry>>,
    by_job: BTreeMap<JobId, Vec<ConnId>>,
}

impl PendingJobs {
    pub(super) fn has_any(&self, conn: ConnId) -> bool {
        self.queues.contains_key(&conn)
    }

    pub(super) fn push_back(&mut self, conn: ConnId, job: JobId, continuation: Continuation) {
        self.by_job.entry(job).or_default().push(conn);
        self.queues.entry(conn).or_default().push_back(Entry { job, continuation, result: None });
    }

    pub(super) fn push_front(&mut self, conn: ConnId, job: JobId, continuation: Continuation) {
        self.by_job.entry(job).or_default().push(conn);
        self.queues.entry(conn).or_default().push_front(Entry { job, continuation, result: None });
    }

    /// Notes a job's result, and returns the connections that wait for that job, if any do.
    pub(super) fn set_result(&mut self, job: JobId, result: &JobResult) -> Vec<ConnId> {
        let conns = self.by_job.remove(&job).unwrap_or_default();
        for conn in &conns {
            if let Some(queue) = self.queues.get_mut(conn)
                && let Some(entry) =
                    queue.iter_mut().find(|entry| entry.job == job && entry.result.is_none())
            {
                entry.result = Some(result.clone());
            } else {
                debug_assert!(false, "{conn:?} is listed for a job that it does not wait for");
            }
        }
        conns
    }

    /// Takes a connection's first entry, if its job is done.
    pub(super) fn pop_finished(&mut self, conn: ConnId) -> Option<(Continuation, JobResult)> {
        let queue = self.queues.get_mut(&conn)?;
        let result = queue.front_mut()?.result.take()?;
        let entry = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&conn);
        }
        Some((entry.continuation, result))
    }

    pub(super) fn assert_invariants(&self) {
        let mut unfinished = 0;
        for (conn, queue) in &self.queues {
            let is_waiting = queue.front().is_some_and(|first| first.result.is_none());
            assert!(is_waiting, "{conn:?} has a queue, and waits for no job");
            for entry in queue.iter().filter(|entry| entry.result.is_none()) {
                assert!(self.by_job[&entry.job].contains(conn));
                unfinished += 1;
            }
        }
        assert_eq!(self.by_job.values().map(Vec::len).sum::<usize>(), unfinished);
    }
}
