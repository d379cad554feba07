//! Notification that a folder's files have been deleted or renamed, or that the folder has been
//! moved.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::task::{Context, Poll};

use crate::runtime::{Interest, Io, Runtime};

/// Reports that a watched folder has changed, without saying how. Only Linux has this so far.
#[derive(Debug)]
pub(crate) struct FolderWatch<R: Runtime>(R::Io);

impl<R: Runtime> FolderWatch<R> {
    /// A watch on no folder yet. This fails where the system has no such notifications, or has
    /// reached its limit for them.
    pub(crate) fn new() -> io::Result<Self> {
        R::Io::for_reading(new_notifier()?).map(Self)
    }

    /// Watches the folder that is at `path` now. Adding the same folder again does no harm.
    pub(crate) fn add(&self, path: &Path) -> io::Result<()> {
        add_folder(&self.0, path)
    }

    /// Whether there have been changes since the last call. `cx` is woken for the next change,
    /// unless reading fails.
    pub(crate) fn take_changes(&self, cx: &mut Context<'_>) -> bool {
        // Any size will do that fits one event, which has 16 bytes and a file name.
        const EVENT_BUFFER_BYTES: usize = 4096;

        let mut events = [0; EVENT_BUFFER_BYTES];
        let mut has_changed = false;
        loop {
            match self.0.poll_io(cx, Interest::Read, |fd| Ok(rustix::io::read(fd, &mut events)?)) {
                Poll::Ready(Ok(1..)) => has_changed = true,
                Poll::Ready(Ok(0)) | Poll::Pending => return has_changed,
                Poll::Ready(Err(error)) => {
                    tracing::debug!("cannot read the changes to a folder: {error}");
                    return has_changed;
                }
            }
        }
    }
}

#[cfg(target_os = "linux")]
fn new_notifier() -> io::Result<OwnedFd> {
    use rustix::fs::inotify::{CreateFlags, init};

    Ok(init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)
}

#[cfg(target_os = "linux")]
fn add_folder(notifier: &impl Io, path: &Path) -> io::Result<()> {
    use rustix::fs::inotify::{WatchFlags, add_watch};

    add_watch(
        notifier.as_end(),
        path,
        WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF,
    )?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn new_notifier() -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
fn add_folder(_notifier: &impl Io, _path: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
