//! Batch files, by which one sync saves many messages.
//!
//! The messages are written to one file, which then gets a hard link under each message's name. A
//! log would also share a sync, but would need compaction. With links, deleting one message is still
//! a single `unlink`, and the file system frees the batch file when its last name goes.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use unwedge_protocol::store::{decode_batch, encode_batch};

use super::files::{self, Durability, Writer};
use crate::os::ipc;

/// A batch file is read whole, and stays on the disk until its last message has gone, so it is kept
/// to about the size of the largest message. A message that is over this gets a file to itself.
const MAX_BATCH_BYTES: usize = 1 << 20;

/// A mail file's name and contents.
pub(super) type MailFile<'a> = (&'a str, &'a str);

/// Saves mail in `folder` durably, in as few files as fit.
pub(super) fn save(folder: &Path, writer: Writer, mail: &[MailFile<'_>]) -> io::Result<()> {
    let mut unsaved = mail;
    while !unsaved.is_empty() {
        let (batch, rest) = unsaved.split_at(next_batch_len(unsaved));
        save_batch(folder, writer, batch)?;
        unsaved = rest;
    }
    ipc::sync_folder(folder)
}

/// How many of the first messages fit in one batch file. That is always at least one.
fn next_batch_len(mail: &[MailFile<'_>]) -> usize {
    let mut bytes = 0;
    for (index, (_, contents)) in mail.iter().enumerate() {
        bytes += contents.len();
        if bytes > MAX_BATCH_BYTES {
            return index.max(1);
        }
    }
    mail.len()
}

fn save_batch(folder: &Path, writer: Writer, batch: &[MailFile<'_>]) -> io::Result<()> {
    let [(first_name, first_contents), others @ ..] = batch else { return Ok(()) };
    let path = folder.join(first_name);
    // A single message has no sync to share, and is stored as a plain mail file.
    if others.is_empty() {
        return writer.replace_without_folder_sync(&path, first_contents, Durability::Synced);
    }

    writer.replace_without_folder_sync(&path, &encode_batch(batch), Durability::Synced)?;
    for (name, _) in others {
        fs::hard_link(&path, folder.join(name))?;
    }
    Ok(())
}

/// Calls `on_mail` once for each of `names`, with that message's own contents.
///
/// An intact batch file is read once for all of its messages, and only one file is in memory at a
/// time.
pub(super) fn read_each(
    folder: &Path,
    mut names: BTreeSet<String>,
    mut on_mail: impl FnMut(String, io::Result<Vec<u8>>),
) {
    while let Some(name) = names.pop_first() {
        let file = files::read(&folder.join(&name));
        // A file that is no batch file goes to `on_mail` as it is, and so does a failure to read
        // it.
        let Some(mut members) = file.as_deref().ok().and_then(decode_batch) else {
            on_mail(name, file);
            continue;
        };

        match members.remove(&name) {
            Some(contents) => on_mail(name, Ok(contents)),
            // This batch file lacks the message that it is named after. The router is given the
            // whole file, which it rejects as corrupt mail.
            None => on_mail(name, file),
        }
        // A batch file also holds messages that were not asked for, or that have been deleted.
        for (member, contents) in members {
            let is_wanted = names.remove(&member);
            if is_wanted {
                on_mail(member, Ok(contents));
            }
        }
    }
}
