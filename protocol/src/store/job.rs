//! Disk jobs: the work that the router leaves to its driver, because it could block.

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;

use crate::frame::Lease;

/// Identifies a [`Job`]. A later job has a greater id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(u64);

/// Work for the disk. Each `path` is relative to the broker's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    /// For each pair of a path and its contents, in order: replace that file atomically, and sync it.
    Save(Vec<(String, String)>),
    /// Save a new file in the mail folder, and sync it. It may share a
    /// [batch file](super::encode_batch) with other mail, and so go ahead of earlier jobs of other
    /// kinds.
    SaveMail {
        /// The file's name.
        name: String,
        /// The stored message.
        contents: String,
    },
    /// Read the files of the mail folder that have these names. Gives [`JobOutput::Mail`]. No name
    /// may come twice, because the router pairs names and results by position.
    LoadMail(Vec<String>),
    /// Delete a file that `Save` or `SaveMail` has written.
    Remove {
        /// The file.
        path: String,
    },
    /// Replace a file that need not survive a power cut: atomically, but with no sync.
    WriteUnsynced {
        /// The file.
        path: String,
        /// Its new contents.
        contents: String,
    },
    /// Create an empty file, with no sync.
    Touch {
        /// The file.
        path: String,
    },
    /// Delete a file that was written with no sync. Unlike `Remove`, this runs in the same queue
    /// as that write, and so after it.
    RemoveUnsynced {
        /// The file.
        path: String,
    },
    /// If a lease is locked, write the record of a slot that is held under it, with no sync. Gives
    /// the same results as [`Self::CheckLease`].
    RecordSlot {
        /// The holder's lease.
        lease: Lease,
        /// The record's file.
        path: String,
        /// The record.
        contents: String,
    },
    /// Find out whether a lease is locked, and delete its file if it is not. Gives [`JobOutput::Alive`],
    /// [`JobOutput::Unlocked`], or [`JobOutput::Nothing`] if there is no such file.
    CheckLease(Lease),
    /// Follow the symbolic links in a session's working folder. Gives [`JobOutput::Folder`], or
    /// [`JobOutput::Nothing`] if the real path is not UTF-8.
    Resolve {
        /// An absolute path, which may lead anywhere.
        folder: String,
    },
    /// Find out whether a session's process lives. Gives [`JobOutput::Alive`] or [`JobOutput::Nothing`].
    Probe {
        /// The process id that the session has registered with.
        pid: u32,
        /// The process at the other end of the session's connection, if the system tells.
        peer: Option<u32>,
    },
}

impl Job {
    /// The queue that this job runs in.
    pub fn queue(&self) -> JobQueue {
        match self {
            Self::Save(_) | Self::SaveMail { .. } | Self::Remove { .. } => JobQueue::Durable,
            Self::WriteUnsynced { .. }
            | Self::Touch { .. }
            | Self::RemoveUnsynced { .. }
            | Self::RecordSlot { .. }
            | Self::CheckLease(_)
            | Self::Probe { .. } => JobQueue::Quick,
            Self::LoadMail(_) => JobQueue::Load,
            Self::Resolve { .. } => JobQueue::Lookup,
        }
    }
}

/// A job queue. The driver runs each queue's jobs in order, apart from what [`Job::SaveMail`]
/// allows, and must not let a slow queue hold up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobQueue {
    /// Writes that wait for the disk to sync, and the deletion of their files.
    Durable,
    /// Quick jobs, which wait for no sync.
    Quick,
    /// Reads of mail.
    Load,
    /// Look-ups outside the broker's folder, which may hang on a remote file system.
    Lookup,
}

/// What a job has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobOutput {
    /// The job only writes, or what it looked for is not there.
    Nothing,
    /// The real path of a folder.
    Folder(String),
    /// Each file's contents or the system's error, in the order of the names that were asked for.
    Mail(Vec<Result<Vec<u8>, String>>),
    /// The process lives, or the lease is locked.
    Alive,
    /// The lease's file exists and is not locked, so its holder has died.
    Unlocked,
}

/// What a job has found, or the text of the system's error.
pub type JobResult = Result<JobOutput, String>;

/// The jobs that the router has started, and that its driver has yet to take.
#[derive(Clone, Debug, Default)]
pub(crate) struct DiskJobs {
    queue: VecDeque<(JobId, Job)>,
    latest: JobId,
}

impl DiskJobs {
    /// Queues a job for the driver. Its result will come with the id that this returns.
    pub(crate) fn start(&mut self, job: Job) -> JobId {
        self.latest.0 += 1;
        self.queue.push_back((self.latest, job));
        self.latest
    }

    /// The id of the last job to be started. By comparing it before and after a step, a caller sees
    /// whether that step has started a job.
    pub(crate) fn latest(&self) -> JobId {
        self.latest
    }

    /// Takes the oldest job, for the driver.
    pub(crate) fn poll_job(&mut self) -> Option<(JobId, Job)> {
        self.queue.pop_front()
    }
}
