//! The broker's files: their names, their format, and the disk jobs that change them.
//!
//! The router does no I/O. It hands out a [`Job`] for each change. Its *driver*, which is the
//! `broker` module of `adapter-common`, carries the job out on another thread and reports a
//! [`JobResult`].
//!
//! No client chooses the path of a file that the broker writes. A client's id or name is hashed or
//! escaped first, and a lease's name must be a UUID.
//!
//! # Formats
//!
//! Each constant below describes its file or folder. A file that has a *payload* wraps it with a
//! version and a checksum, as `record.rs` shows, and is replaced atomically. In a payload, `to`,
//! `sender`, `holder` and `session` are
//! `{scope, id, name, generatedName, folder, unwedge, oneShot}`, and `from` is a
//! [`Profile`](crate::frame::Profile). Hashes are in hex. `cli/tests/golden/folder-v1` and
//! `folder-v2` are sample folders.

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

/// Holds `N.json` for each piece of mail that has not been acknowledged. `N` has 20 digits and
/// gives the order. The payload is `{queuedAt, to, sender, late, from, message}`.
///
/// Mail that was synced together shares a [batch file](encode_batch). A broker that starts renames
/// a corrupt file to `N.json.corrupt`, and leaves a file of a newer version alone.
pub const MAIL_FOLDER: &str = "mail";

/// Holds the dead letters, in the format of mail: messages that their receiver has rejected, or has
/// taken too often without acknowledging them.
pub const DEAD_LETTER_FOLDER: &str = "set-aside";

/// Holds `H.json` for each extension namespace with state, and the previous state as `H.json.bak`,
/// which is used if the first cannot be read.
///
/// Beside the payload are `revision`, `updatedAt` and `namespace`. The last is the namespace
/// itself, or in a scope `["scope","<SHA-256 of the scope>","<namespace>"]`, and `H` is its
/// SHA-256.
pub const STATE_FOLDER: &str = "extension-state";

/// With `--pi`, holds a pending-ask file for each open ask, from which pi learns of it.
///
/// `ID.json` is plain JSON, `{askId, messageId, asker, target, question, createdAt, expiresAt}`,
/// with both parties as `{sessionId, name}`. `ID` is percent-encoded, and in a scope it comes after
/// `<SHA-256 of the scope>-`. The files are not synced, and are deleted when a broker starts or
/// exits.
pub const PENDING_ASKS_FOLDER: &str = "pending-asks";

/// Holds each client's [`Lease`], and a record of each slot that is held under one.
///
/// A lease's file is empty. Its client creates, locks and deletes it, and the broker deletes one
/// that is left unlocked. A record is named `<lease>-<hash>.json`, is not synced, and has the
/// payload `{lease, holder, waitId, pool, slots}`.
pub const SLOTS_FOLDER: &str = "slots";

/// Lists the sessions that a broker knew when it stopped, so that the next one takes mail for them.
/// The payload is `{sessions: [{leftAt, session}]}`.
///
/// It is written only on exit, so a crash forgets newer sessions unless some mail names them.
pub const SESSIONS_FILE: &str = "sessions.json";

/// Counts how often each piece of mail has been taken and not acknowledged. The payload is
/// `{attempts: {N: count}}`, with the `N` of the mail's file.
pub const ATTEMPTS_FILE: &str = "attempts.json";

/// Lists the mail that a broker has left to the one that took its folder, a file name on each line.
pub const HANDOVER_FILE: &str = "handover";

/// The held-slots file. It is empty, and exists while slots are held or may be reclaimed. It is not
/// synced, since no holder could be back in time to reclaim a slot after a power cut.
pub const HELD_SLOTS_FILE: &str = "slots-held";

/// The path of a lease's file, relative to the broker's folder.
pub fn lease_path(lease: Lease) -> String {
    format!("{SLOTS_FOLDER}/{}", lease.0)
}
