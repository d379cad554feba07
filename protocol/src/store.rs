//! The broker's files: the jobs that change them, and the envelope that each is stored in.
//!
//! No id or name ever chooses a path: it is hashed or escaped first.

use sha2::{Digest, Sha256};

use crate::frame::{Malformed, Object, Raw, encode, field};
use crate::prelude::*;

/// Holds a file for each queued message.
pub const MAIL_FOLDER: &str = "mail";
/// Holds a file for each namespace with state, and its `.bak`.
pub const STATE_FOLDER: &str = "extension-state";
/// Holds pi's file for each open ask.
pub const ASKS_FOLDER: &str = "pending-asks";
/// Lists the sessions that a broker knew when it stopped.
pub const ABSENT_FILE: &str = "sessions.json";

/// A [`Job`] that has been handed out. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(u64);

/// Work for the disk. Each `path` is inside the broker's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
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

pub(crate) fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
