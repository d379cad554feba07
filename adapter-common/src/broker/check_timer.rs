//! [`CheckTimer`], which says when to check that the broker's files are still there.
//!
//! Where the system reports changes to a folder, a check follows each change, so an idle broker
//! need not wake. Otherwise, and while the folder cannot be repaired, there is a check every
//! second.

use std::path::Path;
use std::task::{Context, Waker};
use std::time::Duration;

use unwedge_core::Instant;

use crate::os::ipc::FolderWatch;
use crate::runtime::Runtime;

/// A guess at how long an `rm -r` of the folder takes. That command would fail with "Directory not
/// empty" if the broker put a file back before it had finished.
const DELAY_AFTER_CHANGE: Duration = Duration::from_millis(100);
/// A compromise between waking an idle broker and leaving new clients without a socket.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct CheckTimer<R: Runtime> {
    /// `None` if the system reports no changes.
    watch: Option<FolderWatch<R>>,
    /// Is woken when it is time to call [`Self::read_changes`].
    waker: Waker,
    next_check: Option<Instant>,
}

impl<R: Runtime> CheckTimer<R> {
    /// A timer whose first check is due at once.
    pub(super) fn new(waker: Waker) -> Self {
        // The first `read_changes` gives the waker to the reactor.
        waker.wake_by_ref();

        let watch = match FolderWatch::new() {
            Ok(watch) => Some(watch),
            Err(error) => {
                tracing::debug!("cannot watch the folder, so it is checked each second: {error}");
                None
            }
        };
        Self { watch, waker, next_check: Some(Instant::ZERO) }
    }

    pub(super) fn next_check(&self) -> Option<Instant> {
        self.next_check
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.next_check.is_some_and(|due| now >= due)
    }

    /// Schedules a check if the folder has changed.
    pub(super) fn read_changes(&mut self, now: Instant) {
        let Some(watch) = &self.watch else { return };
        if !watch.take_changes(&mut Context::from_waker(&self.waker)) {
            return;
        }
        let due = now + DELAY_AFTER_CHANGE;
        if self.next_check.is_none_or(|scheduled| due < scheduled) {
            self.next_check = Some(due);
        }
    }

    /// Arranges the check after the one that is about to be made. The folder may have been
    /// replaced, so this watches whichever is at that path now.
    pub(super) fn restart(&mut self, now: Instant, folder: &Path) {
        self.next_check = None;
        // A missing folder cannot be watched, for example. The timed check makes up for that.
        let is_watched = match &self.watch {
            Some(watch) => watch.add(folder).is_ok(),
            None => false,
        };
        if !is_watched {
            self.check_again_later(now);
        }
    }

    /// Schedules a check whether or not anything changes.
    pub(super) fn check_again_later(&mut self, now: Instant) {
        self.next_check = Some(now + POLL_INTERVAL);
    }
}
