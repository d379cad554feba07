//! What a broker that stops leaves to the next one.
//!
//! Usually the next broker starts later, and reads the whole folder. But if this broker's socket and
//! locks were deleted, another may be running there already, and has missed the mail that was saved
//! since it started. This broker then lists its mail in the handover file, which the other notices.
//!
//! The next broker may also have another folder, as the default one moves once pi-intercom's exists.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use unwedge_protocol::Now;
use unwedge_protocol::broker::Router;
use unwedge_protocol::store::{HANDOVER_FILE, MAIL_FOLDER, SESSIONS_FILE};

use super::files::{self, Durability, Writer};
use super::{batch, restore};
use crate::os::ipc::FileLock;
use crate::place::LOCK_FILE;

/// Leaves the folder ready for a broker that starts later.
pub(super) fn leave_to_next_broker(folder: &Path, router: &Router, now: Now) {
    save(Writer::Owner, &folder.join(SESSIONS_FILE), &router.sessions_record(now));
    restore::remove_pending_ask_files(folder);
}

/// Leaves the router's mail to the broker that has taken the folder.
pub(super) fn leave_to_running_broker(folder: &Path, router: &Router) {
    let names = router.mail_files();
    // Writing the file must not bring back a folder that the user has deleted.
    if folder.is_dir() && !names.is_empty() {
        save(Writer::FormerOwner, &folder.join(HANDOVER_FILE), &names.join("\n"));
    }
}

/// Gives the router the mail that another broker has left to it, if there is a handover file.
pub(super) fn take_over_mail(folder: &Path, router: &mut Router, now: Now) {
    let path = folder.join(HANDOVER_FILE);
    let list = match files::read(&path) {
        Ok(list) => list,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return,
        // The mail stays on the disk, where the next broker to start finds it.
        Err(error) => {
            tracing::debug!("cannot read {}: {error}", path.display());
            return;
        }
    };
    // If the file cannot be removed, its mail is left alone too. It would otherwise be taken over
    // again at each check of the folder.
    if let Err(error) = files::remove(&path) {
        tracing::debug!("cannot remove {}: {error}", path.display());
        return;
    }

    let mail_folder = folder.join(MAIL_FOLDER);
    let list = String::from_utf8_lossy(&list);
    let listed: BTreeSet<&str> = list.lines().collect();
    // Only files that are in the mail folder count, so that a line of the list can name no other
    // path.
    let mut names = files::json_file_names(&mail_folder);
    names.retain(|name| listed.contains(name.as_str()));

    restore::restore_mail(&mail_folder, names, router);
    router.handle_restored(now);
}

/// Moves the mail of a `former` default folder to `folder`, which the caller has locked and is about to
/// restore. Nobody would look for it there again. It does nothing while a broker runs there.
pub(super) fn fetch_mail_from(former: &Path, folder: &Path) {
    let (source, target) = (former.join(MAIL_FOLDER), folder.join(MAIL_FOLDER));
    if files::json_file_names(&source).is_empty() {
        return;
    }
    // If the two are one folder, through a link, the caller has this lock.
    let Ok(Some(_lock)) = FileLock::try_file(&former.join(LOCK_FILE)) else { return };

    batch::read_each(&source, files::json_file_names(&source), |name, contents| {
        let (from, to) = (source.join(&name), target.join(&name));
        if let Err(error) = contents.and_then(|contents| move_mail(&from, &to, &contents)) {
            tracing::warn!("cannot move {} to this folder: {error}", from.display());
        }
    });
}

/// The old file goes last, so that a crash loses nothing. Names follow the clock, so they keep the order.
fn move_mail(from: &Path, to: &Path, contents: &[u8]) -> io::Result<()> {
    if to.try_exists()? && files::read(to)? != contents {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    let text = str::from_utf8(contents).map_err(io::Error::other)?;
    Writer::Owner.replace(to, text, Durability::Synced)?;
    files::remove(from)
}

fn save(writer: Writer, path: &Path, contents: &str) {
    if let Err(error) = writer.replace(path, contents, Durability::Synced) {
        tracing::warn!("cannot update {}: {error}", path.display());
    }
}
