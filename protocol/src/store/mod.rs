//! The broker's files: their names, their format, and the disk jobs that change them.
//!
//! The router does no I/O. It hands out a [`Job`] for each change, and its driver carries that out
//! on another thread and reports a [`JobResult`].
//!
//! No id or name from a client ever chooses a path: it is hashed or escaped first.
//!
//! # Formats
//!
//! | Path | Holds | Version |
//! | --- | --- | --- |
//! | `mail/N.json` | One message. `N` has 20 digits and gives the order. Payload: `{queuedAt, to, sender, late, from, message}`. | 1 |
//! | `mail/N.json`, as a batch file | Messages that were synced together, up to 1 MiB: `{"formatVersion":2,"pack":{NAME: FILE}}`, linked under each one's name. A name stands only for its own message, whose text stays on the disk until the last link goes. | 2 |
//! | `set-aside/N.json` | A dead letter, as in `mail`. | 1 |
//! | `attempts.json` | Failed attempts at mail. Payload: `{attempts: {N: count}}`. | 1 |
//! | `slots-held` | Nothing. It is there while slots are held or may be reclaimed. It is not synced, since no holder could be back in time after a power cut. | none |
//! | `slots/LEASE` | Nothing. A client creates, locks and deletes it, and the broker deletes one that is left unlocked. | none |
//! | `slots/LEASE-H.json` | A slot that is held under that lease. Payload: `{lease, holder, waitId, pool, slots}`. It is not synced either. | 1 |
//! | `handover` | The mail that a broker has left to the one that took its folder, a name on each line. | none |
//! | `sessions.json` | Who can be sent mail after a restart. Payload: `{sessions: [{leftAt, session}]}`. It is written on exit, so a crash forgets newer sessions that no mail names. | 1 |
//! | `extension-state/H.json`, `H.json.bak` | A namespace's state and the one before, with `namespace: K`, `revision` and `updatedAt` in the envelope. `K` is the namespace, or in a scope `["scope","<SHA-256 of the scope>","<namespace>"]`, and `H` is its SHA-256. | 1 |
//! | `pending-asks/ID.json` | With `--pi`, each ask that can still be answered: `{askId, messageId, asker, target, question, createdAt, expiresAt}`, the parties as `{sessionId, name}`. `ID` is percent-encoded, after `<SHA-256 of the scope>-` in a scope. Not synced, and cleared at start and exit. | none |
//!
//! A versioned file is an envelope, `{formatVersion, payloadSha256, payload}`, and is replaced
//! atomically. Hashes are in hex. `to`, `sender`, `holder` and `session` are `{scope, id, name,
//! generatedName, folder, unwedge, oneShot}`; `from` is a Session. `cli/tests/golden/folder-v1` and
//! `folder-v2` are samples.
//!
//! A file that cannot be read is logged at the start and costs only itself. Corrupt mail is renamed
//! `N.json.corrupt`, mail of a newer version is left in place, and `.bak` stands in for unreadable
//! state.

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
