//! The broker's files: the jobs that change them, and the envelope that each is stored in.
//!
//! No id or name ever chooses a path: it is hashed or escaped first.

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::frame::{Malformed, Object, Raw, encode, field};
use crate::prelude::*;

/// Holds a file for each queued message.
pub const MAIL_FOLDER: &str = "mail";
/// Holds the messages that were taken too often and never acknowledged.
pub const SET_ASIDE_FOLDER: &str = "set-aside";
/// Holds a file for each namespace with state, and its `.bak`.
pub const STATE_FOLDER: &str = "extension-state";
/// Holds pi's file for each open ask.
pub const ASKS_FOLDER: &str = "pending-asks";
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
    /// Delete a file of either kind.
    RemoveHint { path: String },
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
    /// That the process lives, for [`Job::Probe`].
    Alive,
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

/// Why a file cannot be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// It is torn, or is not what its place says.
    #[error("it is torn or corrupt: {0}")]
    Corrupt(#[from] Malformed),
    /// A later release wrote it.
    #[error("it has format version {0}, which needs a newer unwedge")]
    Newer(u64),
}

/// The contents of a stored file, in pi-intercom's form: a version, the fields of `header`, and a
/// payload with its hash.
pub(crate) fn seal(header: impl Serialize, payload: &str) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Record<'a, H> {
        format_version: u64,
        #[serde(flatten)]
        header: H,
        payload_sha256: String,
        payload: Raw<'a>,
    }
    let (payload_sha256, payload) = (sha256(payload), Raw(payload));
    encode(&Record { format_version: 1, header, payload_sha256, payload })
}

/// A stored file's fields, and its payload.
pub(crate) fn unseal(contents: &[u8]) -> Result<(Object<'_>, Raw<'_>), RecordError> {
    let record = Object::from_bytes(contents)?;
    match field(&record, "formatVersion")? {
        0 => return Err(Malformed("formatVersion").into()),
        1 => {}
        // It would have been unpacked, if it were whole and held this file.
        _ if contents.starts_with(PACK_START.as_bytes()) => return Err(Malformed("pack").into()),
        newer => return Err(RecordError::Newer(newer)),
    }
    let (payload, hash): (Raw<'_>, String) =
        (field(&record, "payload")?, field(&record, "payloadSha256")?);
    // Another program may have laid the file out.
    match hash == sha256(payload.0) || hash == sha256(&payload.compact()) {
        true => Ok((record, payload)),
        false => Err(Malformed("payloadSha256").into()),
    }
}

/// The contents of a file that only we read.
pub(crate) fn write(payload: &impl Serialize) -> String {
    seal((), &encode(payload))
}

/// The payload of such a file.
pub(crate) fn read<T: serde::de::DeserializeOwned>(contents: &[u8]) -> Result<T, RecordError> {
    Ok(serde_json::from_str(unseal(contents)?.1.0).map_err(|_| Malformed("payload"))?)
}

const PACK_START: &str = r#"{"formatVersion":2,"pack":"#;

/// The contents of one file that stands for several, each given by its name and contents. It is
/// linked under all of those names, so that one sync saves them all and each is deleted alone.
pub fn pack(files: &[(&str, &str)]) -> String {
    let members = files.iter().map(|(name, contents)| format!("\n{}:{contents}", encode(name)));
    format!("{PACK_START}{{{}}}}}", Vec::from_iter(members).join(","))
}

/// The files in a [`pack`], by name. A damaged one has none.
pub fn unpack(contents: &[u8]) -> Option<BTreeMap<String, Vec<u8>>> {
    let members = contents.strip_prefix(PACK_START.as_bytes())?.strip_suffix(b"}")?;
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(members).ok()?;
    Some(members.into_iter().map(|(name, file)| (name, file.get().into())).collect())
}

pub(crate) fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
