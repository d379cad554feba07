//! The child's stdin, as `--stdin` names it.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::process::Stdio;

/// Hands a plain file or our own pipe straight to the child. A terminal must stay out of the
/// child's reach, and opening a FIFO could block before any timeout runs, so a thread relays those.
pub fn open(path: &Path) -> io::Result<Stdio> {
    if path == Path::new("-") {
        let direct = !io::stdin().is_terminal();
        return if direct { Ok(Stdio::inherit()) } else { relay(|| Ok(io::stdin())) };
    }
    let (found, path) = (path.metadata()?, path.to_owned());
    if found.is_dir() {
        Err(io::ErrorKind::IsADirectory.into())
    } else if found.is_file() {
        File::open(path).map(Stdio::from)
    } else {
        rustix::fs::access(&path, rustix::fs::Access::READ_OK)?;
        relay(|| File::open(path))
    }
}

fn relay<S: Read>(open: impl FnOnce() -> io::Result<S> + Send + 'static) -> io::Result<Stdio> {
    let (reader, mut writer) = io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        // `io::copy` on the bare source would splice, which locks the pipe while it waits.
        let copied =
            open().and_then(|mut source| io::copy(&mut source as &mut dyn Read, &mut writer));
        if let Some(error) = copied.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            tracing::warn!("the program's input was cut short: {error}");
        }
    })?;
    Ok(reader.into())
}
