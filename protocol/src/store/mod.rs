//! The broker's files, and the jobs that change them.
//!
//! No id or name ever chooses a path: it is hashed or escaped first.

mod record;

pub use self::record::*;
use crate::frame::Lease;
use crate::prelude::*;

/// Holds a file for each queued message.
pub const MAIL_FOLDER: &str = "mail";
/// Holds the messages that were taken too often and never acknowledged.
pub const SET_ASIDE_FOLDER: &str = "set-aside";
/// Holds a file for each namespace with state, and its `.bak`.
pub const STATE_FOLDER: &str = "extension-state";
/// Holds pi's file for each open ask.
pub const ASKS_FOLDER: &str = "pending-asks";
/// Holds each client's [`Lease`], and a record of each slot that is held under one.
pub const SLOTS_FOLDER: &str = "slots";
/// Lists the sessions that a broker knew when it stopped.
pub const ABSENT_FILE: &str = "sessions.json";
/// Counts how often mail has been taken and not acknowledged.
pub const ATTEMPTS_FILE: &str = "attempts.json";
/// Lists the mail that a broker has left to the one that took its folder, a name on each line.
pub const HANDOVER_FILE: &str = "handover";
/// Is there, and empty, while slots are held.
pub const MARKER_FILE: &str = "slots-held";

/// A [`Job`] that has been handed out. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(u64);

/// Work for the disk. Each `path` is inside the broker's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    /// Replace each path with its contents, atomically, durably and in this order.
    Save(Vec<(String, String)>),
    /// Save a new file in the mail folder, durably. It may share a sync and a [`pack`] with others,
    /// and so go ahead of jobs of other kinds.
    SaveMail { name: String, contents: String },
    /// Read these files of the mail folder, each out of its pack if it is in one.
    LoadMail(Vec<String>),
    /// Delete a saved file.
    Remove { path: String },
    /// Replace a file that only informs other programs: atomically, but with no sync.
    WriteHint { path: String, contents: String },
    /// Create an empty file, with no sync.
    Touch { path: String },
    /// Delete a file from `WriteHint` or `Touch`.
    RemoveHint { path: String },
    /// If a lease is locked, write this record of a slot as [`Self::WriteHint`] does.
    RecordSlot { lease: Lease, path: String, contents: String },
    /// Find out whether a lease is locked, and delete its file if it is not.
    CheckLease(Lease),
    /// Find the real path of a session's folder, which may be anywhere.
    Resolve { folder: String },
    /// Find out whether a process lives, whose id the process `peer` has given as its own.
    Probe { pid: u32, peer: Option<u32> },
}

/// What a job has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Done {
    Nothing,
    /// The real path, for [`Job::Resolve`].
    Folder(String),
    /// Each file's contents or the system's error, for [`Job::LoadMail`].
    Mail(Vec<Result<Vec<u8>, String>>),
    /// That the process lives, for [`Job::Probe`], or that the lease is locked.
    Alive,
    /// That a lease's file is there, and is not locked.
    Unlocked,
}

/// A job's result, or the system's error.
pub type JobResult = Result<Done, String>;

/// Jobs keep their order within a lane, and a slow lane must not hold up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Waits for the disk to sync.
    Durable,
    /// Does not.
    Hint,
    /// Reads mail.
    Load,
    /// May hang on a remote file system.
    Lookup,
}

impl Job {
    /// The lane that it runs in.
    pub fn lane(&self) -> Lane {
        match self {
            Self::Save(_) | Self::SaveMail { .. } | Self::Remove { .. } => Lane::Durable,
            Self::WriteHint { .. }
            | Self::Touch { .. }
            | Self::RemoveHint { .. }
            | Self::RecordSlot { .. }
            | Self::CheckLease(_)
            | Self::Probe { .. } => Lane::Hint,
            Self::LoadMail(_) => Lane::Load,
            Self::Resolve { .. } => Lane::Lookup,
        }
    }
}

/// The jobs that have been started, and that the driver has yet to take.
#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    queue: VecDeque<(JobId, Job)>,
    latest: JobId,
}

impl Disk {
    pub(crate) fn start(&mut self, job: Job) -> JobId {
        self.latest.0 += 1;
        self.queue.push_back((self.latest, job));
        self.latest
    }

    pub(crate) fn latest(&self) -> JobId {
        self.latest
    }

    pub(crate) fn poll_job(&mut self) -> Option<(JobId, Job)> {
        self.queue.pop_front()
    }
}
