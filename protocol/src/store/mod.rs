//! The broker's files: their names, their format, and the disk jobs that change them.
//!
//! The router does no I/O. It hands out a [`Job`] for each change, and its driver carries that out
//! on another thread and reports a [`JobResult`].
//!
//! No id or name from a client ever chooses a path: it is hashed or escaped first.

mod batch;
mod job;
mod record;

use alloc::format;
use alloc::string::String;

pub use self::batch::{decode_batch, encode_batch};
pub(crate) use self::job::DiskJobs;
pub use self::job::{Job, JobId, JobOutput, JobQueue, JobResult};
pub use self::record::RecordError;
pub(crate) use self::record::{read, seal, sha256, unseal, write};
use crate::frame::Lease;

/// Holds a file for each message that has not been acknowledged.
pub const MAIL_FOLDER: &str = "mail";
/// Holds the dead letters: messages that their receiver has rejected, or has taken too often
/// without acknowledging them.
pub const DEAD_LETTER_FOLDER: &str = "set-aside";
/// Holds a file for each extension namespace with state, and its previous state as `.bak`.
pub const STATE_FOLDER: &str = "extension-state";
/// Holds the pending-ask files, from which pi learns of each open ask.
pub const PENDING_ASKS_FOLDER: &str = "pending-asks";
/// Holds each client's [`Lease`], and a record of each slot that is held under one.
pub const SLOTS_FOLDER: &str = "slots";
/// Lists the sessions that a broker knew when it stopped, so that the next one takes mail for them.
pub const SESSIONS_FILE: &str = "sessions.json";
/// Counts how often each message has been taken and not acknowledged.
pub const ATTEMPTS_FILE: &str = "attempts.json";
/// Lists the mail that a broker has left to the one that took its folder, a file name on each line.
pub const HANDOVER_FILE: &str = "handover";
/// The held-slots file. It is empty, and exists while slots are held or may be reclaimed.
pub const HELD_SLOTS_FILE: &str = "slots-held";

/// The path of a lease's file, relative to the broker's folder.
pub fn lease_path(lease: Lease) -> String {
    format!("{SLOTS_FOLDER}/{}", lease.0)
}
