//! Opens the stdin of the program that `unwedge run` starts, as `--stdin` names it.
//!
//! The program gets a plain file, or our own stdin, directly. In two cases it gets a pipe instead,
//! which a thread of ours fills:
//!
//! - The path is `-`, and our stdin is a terminal. The program is not in the terminal's foreground,
//!   and must not be able to change its modes.
//! - The path is a FIFO or a device. Opening that could block before the run's timeout has started.

use std::fs::File;
use std::io::{self, IsTerminal, PipeWriter, Read};
use std::path::Path;
use std::process::Stdio;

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

    // The relay thread opens the path only while the program is starting. Checking the permission
    // here lets the usual mistake fail the command, before the program runs with an empty input.
    #[cfg(unix)]
    rustix::fs::access(path, rustix::fs::Access::READ_OK)?;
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
    // Given a `File` or `Stdin`, `io::copy` uses Linux's `splice`, which can hold the pipe's kernel
    // lock while it waits for the source. The program would then hang when it reads or closes its
    // stdin, and not even SIGKILL would end it. Behind `dyn Read`, plain reads and writes are used.
    let source: &mut dyn Read = &mut open()?;
    io::copy(source, pipe)?;
    Ok(())
}
