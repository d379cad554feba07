//! Mail that is saved together: one file with a link for each message, so that one sync serves all.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use unwedge_protocol::store::{pack, unpack};

use super::files::{self, Writer};

/// A pack is read whole, and stays on the disk until its last message has gone.
const PACK_BYTES: usize = 1 << 20;

/// Saves these names and contents in `folder`, durably.
pub(super) fn save(folder: &Path, writer: Writer, mut rest: &[(&str, &str)]) -> io::Result<()> {
    while let [(first, contents), others @ ..] = rest {
        let mut bytes = contents.len();
        let fitting = others.iter().take_while(|(_, contents)| {
            bytes += contents.len();
            bytes <= PACK_BYTES
        });
        let (members, first) = (&rest[..=fitting.count()], folder.join(first));
        match members {
            [_] => writer.put(&first, contents, true)?,
            _ => writer.put(&first, &pack(members), true)?,
        };
        members[1..].iter().try_for_each(|(name, _)| fs::hard_link(&first, folder.join(name)))?;
        rest = &rest[members.len()..];
    }
    files::sync(folder)
}

/// Gives `each` the contents of every name, and reads no pack twice.
pub(super) fn read_each(
    folder: &Path,
    mut names: BTreeSet<String>,
    mut each: impl FnMut(String, io::Result<Vec<u8>>),
) {
    while let Some(name) = names.pop_first() {
        let contents = files::read(&folder.join(&name));
        let mut members = contents.as_deref().ok().and_then(unpack).unwrap_or_default();
        let own = members.remove(&name);
        each(name, own.map_or(contents, Ok));
        for (name, contents) in members.into_iter().filter(|(name, _)| names.remove(name)) {
            each(name, Ok(contents));
        }
    }
}
