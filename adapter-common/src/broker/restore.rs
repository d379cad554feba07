//! Giving a router what earlier brokers have stored in its folder.
//!
//! A file that cannot be used is logged and skipped. It never keeps a broker from starting.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use unwedge_protocol::Now;
use unwedge_protocol::broker::Router;
use unwedge_protocol::frame::Lease;
use unwedge_protocol::store::{
    ATTEMPTS_FILE, HANDOVER_FILE, HELD_SLOTS_FILE, MAIL_FOLDER, PENDING_ASKS_FOLDER, RecordError,
    SESSIONS_FILE, SLOTS_FOLDER, STATE_FOLDER,
};

use super::files::{self, Writer};
use super::{batch, jobs};
use crate::clock;
use crate::os::ipc;
use crate::runtime::Runtime;

/// What came of giving a file to the router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Restored {
    Accepted,
    Corrupt,
    /// The file is missing, cannot be read, or is a later release's.
    Skipped,
}

/// Restores a whole folder into a new router.
///
/// The router's `restore_` methods need this order: sessions before mail, mail before its counts of
/// attempts, and slots before the held-slots file.
pub(super) fn restore_folder<R: Runtime>(folder: &Path, router: &mut Router) {
    restore_file(&folder.join(SESSIONS_FILE), |contents| router.restore_sessions(contents));

    // A handover file names some of the mail folder's files, and all of those are about to be read.
    files::try_remove(&folder.join(HANDOVER_FILE));
    let mail_folder = folder.join(MAIL_FOLDER);
    restore_mail(&mail_folder, files::json_file_names(&mail_folder), router);
    restore_file(&folder.join(ATTEMPTS_FILE), |contents| router.restore_attempts(contents));

    let state_folder = folder.join(STATE_FOLDER);
    restore_extension_state(&state_folder, router);

    // A crash in the middle of a write leaves a draft. No client was told that its data is saved,
    // so the draft can go.
    files::try_remove(&Writer::Owner.draft_path(&mail_folder));
    files::try_remove(&Writer::Owner.draft_path(&state_folder));
    remove_pending_ask_files(folder);

    // Holders get `limits::RECLAIM_TIME` to reclaim their slots. The clock is read afresh for each
    // step, so that the time which restoring has taken so far does not count against them.
    restore_slots(folder, router, clock::now_with_date::<R>());
    if has_held_slots_file(folder) {
        router.restore_held_slots_file(clock::now_with_date::<R>());
    }
}

/// Restores the files of the mail folder that have these names.
pub(super) fn restore_mail(mail_folder: &Path, names: BTreeSet<String>, router: &mut Router) {
    batch::read_each(mail_folder, names, |name, contents| {
        let path = mail_folder.join(&name);
        let restored =
            restore_contents(&path, contents, |contents| router.restore_mail(&name, contents));

        // A corrupt file is kept for the user to look at, under a name that no broker reads.
        if restored == Restored::Corrupt
            && let Err(error) = fs::rename(&path, mail_folder.join(format!("{name}.corrupt")))
        {
            tracing::debug!("cannot rename {}: {error}", path.display());
        }
    });
}

/// Restores each namespace's state, or its backup if the state itself cannot be used.
fn restore_extension_state(state_folder: &Path, router: &mut Router) {
    for name in files::json_file_names(state_folder) {
        let mut restore = |contents: &[u8]| router.restore_state(&name, contents);
        let restored = restore_file(&state_folder.join(&name), &mut restore);
        if restored != Restored::Accepted {
            restore_file(&state_folder.join(format!("{name}.bak")), restore);
        }
    }
}

/// Restores the slots that are held under leases.
fn restore_slots(folder: &Path, router: &mut Router, now: Now) {
    create_slots_folder(folder);

    let slots_folder = folder.join(SLOTS_FOLDER);
    let records = files::json_file_names(&slots_folder);
    for name in &records {
        restore_file(&slots_folder.join(name), |contents| router.restore_slot(now, name, contents));
    }
    remove_dead_leases(folder, &records);
}

/// Deletes the leases that dead clients have left, if they hold no slot. `records` has the file
/// names of the slots' records, whose leases the router checks itself.
fn remove_dead_leases(folder: &Path, records: &BTreeSet<String>) {
    // If the folder cannot be listed, that has just been logged when `records` was read from it.
    let Ok(names) = files::file_names(&folder.join(SLOTS_FOLDER)) else { return };
    for name in names {
        // The records of the lease `L` are named `L-….json`, so they sort right after `L`.
        let next_record = records.range(name.clone()..).next();
        if next_record.is_some_and(|record| record.starts_with(&name)) {
            continue;
        }
        // Any other name, such as a draft's, is no lease.
        let Ok(lease) = Lease::try_from(name) else { continue };
        if let Err(error) = jobs::check_lease(folder, lease) {
            // The next broker will try again.
            tracing::debug!("cannot check the lease {}: {error}", lease.0);
        }
    }
}

/// Creates the folder for leases. Clients never create it, so a client whose socket leads to
/// another machine finds no such folder beside the socket, and goes without a lease.
pub(super) fn create_slots_folder(folder: &Path) {
    // This must not bring back a broker's folder that the user has deleted.
    if !folder.is_dir() {
        return;
    }
    let slots_folder = folder.join(SLOTS_FOLDER);
    if let Err(error) = ipc::create_private_folder_all(&slots_folder) {
        tracing::warn!("cannot create {}: {error}", slots_folder.display());
    }
}

/// Whether the held-slots file exists. If that cannot be found out, the answer is yes, which only
/// delays a new broker's first grants.
pub(super) fn has_held_slots_file(folder: &Path) -> bool {
    folder.join(HELD_SLOTS_FILE).try_exists().unwrap_or(true)
}

/// Removes all pending-ask files, since no ask outlives its broker.
pub(super) fn remove_pending_ask_files(folder: &Path) {
    let asks_folder = folder.join(PENDING_ASKS_FOLDER);
    for name in files::json_file_names(&asks_folder) {
        files::try_remove(&asks_folder.join(name));
    }
}

/// Reads a file, and gives it to one of the router's `restore_` methods.
fn restore_file(path: &Path, restore: impl FnOnce(&[u8]) -> Result<(), RecordError>) -> Restored {
    restore_contents(path, files::read(path), restore)
}

/// As [`restore_file`], for a file that has been read already. `path` is only for the log.
fn restore_contents(
    path: &Path,
    contents: io::Result<Vec<u8>>,
    restore: impl FnOnce(&[u8]) -> Result<(), RecordError>,
) -> Restored {
    let contents = match contents {
        Ok(contents) => contents,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Restored::Skipped,
        Err(error) => {
            files::warn_skipped(path, error);
            return Restored::Skipped;
        }
    };

    let Err(error) = restore(&contents) else { return Restored::Accepted };
    files::warn_skipped(path, error);
    match error {
        RecordError::Corrupt(_) => Restored::Corrupt,
        RecordError::Newer(_) => Restored::Skipped,
    }
}
