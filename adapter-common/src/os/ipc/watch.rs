//! `Watch`: it says when to look whether a broker's folder has been tampered with.
//!
//! On Linux the system tells of changes, so an idle broker never wakes. Elsewhere it looks each second.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use unwedge_core::Instant;

use crate::runtime::{Interest, Io, Runtime};

/// Lets `rm -r` finish first, which would fail on a file that came back.
const AFTER_CHANGE: Duration = Duration::from_millis(100);
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Watch<R: Runtime> {
    changes: Option<R::Io>,
    waker: Waker,
    due: Option<Instant>,
}

impl<R: Runtime> Watch<R> {
    /// One that is due at once. `waker` is woken for [`Self::read_changes`].
    pub(crate) fn new(waker: Waker) -> Self {
        let changes = notifier().and_then(|fd| R::Io::for_reading(fd).ok());
        waker.wake_by_ref();
        Self { changes, waker, due: Some(Instant::ZERO) }
    }

    pub(crate) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(crate) fn read_changes(&mut self, now: Instant) {
        let (cx, mut buffer) = (&mut Context::from_waker(&self.waker), [0; 4096]);
        while let Some(io) = &self.changes
            && let Poll::Ready(Ok(1..)) =
                io.poll_io(cx, Interest::Read, |fd| Ok(rustix::io::read(fd, &mut buffer)?))
        {
            self.due = Some(self.due.map_or(now + AFTER_CHANGE, |it| it.min(now + AFTER_CHANGE)));
        }
    }

    /// Whether it is time to look. If so, it watches whichever folder is at that path now.
    pub(crate) fn is_due(&mut self, now: Instant, folder: &Path) -> bool {
        let is_due = self.due.take_if(|due| now >= *due).is_some();
        if is_due && !self.changes.as_ref().is_some_and(|io| watch(io, folder)) {
            self.look_again(now);
        }
        is_due
    }

    pub(crate) fn look_again(&mut self, now: Instant) {
        self.due = Some(now + INTERVAL);
    }
}

#[cfg(target_os = "linux")]
fn notifier() -> Option<OwnedFd> {
    use rustix::fs::inotify::{CreateFlags, init};
    init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()
}

#[cfg(target_os = "linux")]
fn watch(notifier: &impl Io, folder: &Path) -> bool {
    use rustix::fs::inotify::{WatchFlags, add_watch};
    add_watch(notifier, folder, WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF)
        .is_ok()
}

#[cfg(not(target_os = "linux"))]
fn notifier() -> Option<OwnedFd> {
    None
}

#[cfg(not(target_os = "linux"))]
fn watch(_: &impl Io, _: &Path) -> bool {
    false
}
