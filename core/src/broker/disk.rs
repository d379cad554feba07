//! Work for the disk, and what follows each piece of it.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use super::extension_state::Commit;
use super::mail::Posting;
use super::{ConnId, Event, Map, Now, Router};

/// A [`Job`] that has been handed out. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(u64);

/// Work for the disk. Each `path` is inside the broker's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described with their variants")]
pub enum Job {
    /// Replace each path with its contents, atomically, durably and in this order.
    Save(Vec<(String, String)>),
    /// Delete a saved file.
    Remove { path: String },
    /// Replace a file that only informs other programs: atomically, but with no sync.
    WriteHint { path: String, contents: String },
    /// Delete such a file.
    RemoveHint { path: String },
    /// Find the real path of a session's folder, which may be anywhere.
    Resolve { folder: String },
}

/// Jobs keep their order within a lane, and a slow lane must not hold up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Waits for the disk to sync.
    Durable,
    /// Does not.
    Hint,
    /// May hang on a remote file system.
    Lookup,
}

impl Job {
    /// The lane that it runs in.
    pub fn lane(&self) -> Lane {
        match self {
            Self::Save(_) | Self::Remove { .. } => Lane::Durable,
            Self::WriteHint { .. } | Self::RemoveHint { .. } => Lane::Hint,
            Self::Resolve { .. } => Lane::Lookup,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum After {
    /// The connection goes on.
    Resume,
    Say(String),
    Posted(Box<Posting>),
    Committed(Box<Commit>),
    /// The registration with this epoch goes on.
    Resolved(String),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Jobs {
    waiting: Map<JobId, (ConnId, After)>,
    lookups: usize,
    /// The last job of this step that its verdict has to wait for.
    latest: Option<JobId>,
}

impl Jobs {
    pub(super) fn begin_step(&mut self) {
        self.latest = None;
    }
}

impl Router {
    /// Takes the result of a job: the real path for a [`Job::Resolve`], or the system's error.
    pub fn handle_done(&mut self, now: Now, job: JobId, result: Result<Option<String>, String>) {
        self.step(now, |router| {
            let Some((conn, after)) = router.jobs.waiting.remove(&job) else { return };
            if let Some(conn) =
                router.conns.get_mut(conn).filter(|_| !matches!(after, After::Resolved(_)))
            {
                conn.blocked = false;
            }
            match after {
                After::Resume => {}
                After::Say(frame) => router.say(conn, &frame),
                After::Posted(posting) => router.posted(*posting, result.map(drop)),
                After::Committed(commit) => router.committed(conn, *commit, result.map(drop)),
                After::Resolved(epoch) => {
                    router.jobs.lookups -= 1;
                    if router.is_joining(conn, &epoch) {
                        router.join(conn, result.ok().flatten());
                    }
                }
            }
            router.attend(conn);
        });
    }

    pub(super) fn start_job(&mut self, job: Job) -> JobId {
        let id = JobId(self.tick());
        self.events.push_back(Event::Disk(id, job));
        *self.jobs.latest.insert(id)
    }

    /// Starts a job, and handles nothing more from `conn` until it is done.
    pub(super) fn wait_for_job(&mut self, conn: ConnId, job: Job, after: After) {
        let id = self.start_job(job);
        self.block(conn, id, after);
    }

    /// Says a verdict once the files that this step has changed are as it implies.
    pub(super) fn say_after_jobs(&mut self, conn: ConnId, frame: String) {
        match self.jobs.latest.take() {
            Some(job) => self.block(conn, job, After::Say(frame)),
            None => self.say(conn, &frame),
        }
    }

    /// Handles a frame that has no answer. The next one waits for the files that it has changed.
    pub(super) fn finish_before_next(&mut self, conn: ConnId, handle: impl FnOnce(&mut Self)) {
        self.jobs.begin_step();
        handle(self);
        if let Some(job) = self.jobs.latest.take() {
            self.block(conn, job, After::Resume);
        }
    }

    /// Starts to resolve a registration's folder, unless it is relative or lookups are stuck.
    pub(super) fn resolve_folder(&mut self, conn: ConnId, folder: String, epoch: String) -> bool {
        let wanted = folder.starts_with('/') && self.jobs.lookups < 1024;
        if wanted {
            let id = self.start_job(Job::Resolve { folder });
            self.jobs.lookups += 1;
            self.jobs.waiting.insert(id, (conn, After::Resolved(epoch)));
        }
        wanted
    }

    fn block(&mut self, conn: ConnId, job: JobId, after: After) {
        self.jobs.waiting.insert(job, (conn, after));
        if let Some(conn) = self.conns.get_mut(conn) {
            conn.blocked = true;
        }
    }
}
