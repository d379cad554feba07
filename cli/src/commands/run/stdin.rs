//! Opens the child's stdin, as `--stdin` names it.
//!
//! The child gets a plain file, or our own stdin, directly. In two cases it gets a pipe instead, which
//! a thread of ours fills:
//!
//! - Our stdin is a terminal, which must stay out of the child's reach.
//! - The path is a FIFO or a device. Opening that could block before the run's timeout has started.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read};
use std::path::Path;
use std::process::Stdio;

use rustix::fs::{Access, access};

pub fn open(path: &Path) -> io::Result<Stdio> {
    if path == Path::new("-") {
        if io::stdin().is_terminal() {
            return relay(|| Ok(io::stdin()));
        }
        return Ok(Stdio::inherit());
    }

    let metadata = path.metadata()?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if metadata.is_file() {
        return Ok(File::open(path)?.into());
    }

    // The thread's failure to open the file would come too late to keep the program from starting.
    access(path, Access::READ_OK)?;
    let path = path.to_owned();
    relay(move || File::open(path))
}

/// Returns a pipe, and starts a thread that opens the source and copies it into that pipe.
fn relay<S: Read>(open: impl FnOnce() -> io::Result<S> + Send + 'static) -> io::Result<Stdio> {
    let (reader, mut writer) = io::pipe()?;
    std::thread::Builder::new().spawn(move || match open_and_copy(open, &mut writer) {
        Ok(()) => {}
        // The program need not read all of its input.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => tracing::warn!("the program's input was cut short: {error}"),
    })?;
    Ok(reader.into())
}

fn open_and_copy<S: Read>(
    open: impl FnOnce() -> io::Result<S>,
    pipe: &mut PipeWriter,
) -> io::Result<()> {
    // Hiding the source's type keeps `io::copy` from using `splice`, which would lock the pipe while
    // it waits for input.
    let source: &mut dyn Read = &mut open()?;
    io::copy(source, pipe)?;
    Ok(())
}
