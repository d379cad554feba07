//! Opening the file that takes a run's full output.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::os::native::ipc::files::{make_file_private, open_to_overwrite};

/// Opens or creates a file for writing that only this user can read. Its content is left as it is.
///
/// Anything but a regular file is refused: a link could lead the output anywhere, and a FIFO or a
/// device could stall the run.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    // Merely opening a device can have effects, so the path is checked first.
    if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(not_a_regular_file());
    }

    // The path may have been replaced since that check, so it is repeated on what was opened.
    let file = open_to_overwrite(path)?;
    if !file.metadata()?.is_file() {
        return Err(not_a_regular_file());
    }

    // A file that existed already may have been readable by others.
    make_file_private(&file, path)?;
    Ok(file)
}

fn not_a_regular_file() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")
}
