//! The file that takes a run's full output.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::SpawnError;
use crate::os::threads;
use crate::place::private_file;
use crate::sync::lock;

/// The bytes that may wait for the disk before the child has to.
const MAX_QUEUED: usize = 1 << 20;

/// What went into a run's spill file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spill {
    path: PathBuf,
    written: u64,
    truncated: bool,
    error: Option<String>,
}

impl Spill {
    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many bytes it holds.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Whether it lacks the end of the output, because of its limit or an error.
    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// The error that stopped the writing, such as a full disk.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// A spill file, which a thread of its own writes.
pub(super) struct SpillFile {
    shared: Arc<Shared>,
    /// How many more bytes the limit allows.
    room: u64,
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

struct Queue {
    bytes: Vec<u8>,
    /// Whether the child has started. Until then, the file keeps what it held.
    begun: bool,
    /// Whether no more will be queued, and whether no more will be written.
    closed: bool,
    finished: bool,
    summary: Spill,
    driver: Option<Waker>,
}

impl SpillFile {
    /// Opens the file, but leaves what it holds until [`Self::begin`].
    pub(super) fn open(path: PathBuf, limit: u64) -> Result<Self, SpawnError> {
        let summary = Spill { path: path.clone(), written: 0, truncated: false, error: None };
        let (bytes, begun, closed, finished, driver) = Default::default();
        let queue = Mutex::new(Queue { bytes, begun, closed, finished, summary, driver });
        let shared = Arc::new(Shared { queue, changed: Condvar::new() });
        let writer = Arc::clone(&shared);
        open_private(&path)
            .and_then(|file| threads::spawn("unwedge-spill", move || writer.write_to(file)))
            .map_err(|cause| SpawnError::Spill { path, cause })?;
        Ok(Self { shared, room: limit })
    }

    /// Has the file emptied, now that the child has started.
    pub(super) fn begin(&self) {
        self.shared.change(|queue| queue.begun = true);
    }

    pub(super) fn wants_more(&self) -> bool {
        !lock(&self.shared.queue).summary.truncated
    }

    /// Ready while the disk keeps up.
    pub(super) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut queue = lock(&self.shared.queue);
        if queue.bytes.len() < MAX_QUEUED {
            return Poll::Ready(());
        }
        queue.driver = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        let taken = &bytes[..self.room.min(bytes.len() as u64) as usize];
        self.room -= taken.len() as u64;
        self.shared.change(|queue| {
            if !queue.summary.truncated {
                queue.bytes.extend_from_slice(taken);
                queue.summary.truncated = taken.len() < bytes.len();
            }
        });
    }

    /// Blocks for up to `patience` until all is written.
    pub(super) fn close(self, patience: Duration) -> Spill {
        let Shared { queue, changed } = &*self.shared;
        self.shared.change(|queue| queue.closed = true);
        let waited = changed.wait_timeout_while(lock(queue), patience, |queue| !queue.finished);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        if !queue.finished {
            queue.fail("the disk did not keep up");
        }
        queue.summary.clone()
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.shared.change(|queue| queue.closed = true);
    }
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut Queue)) {
        change(&mut lock(&self.queue));
        self.changed.notify_all();
    }

    fn write_to(&self, mut file: File) {
        let written = self.drain(&mut file).map_err(|error| (error, file.metadata()));
        drop(file);
        let mut driver = None;
        self.change(|queue| {
            if let Err((error, found)) = written {
                queue.summary.written = found.map_or(queue.summary.written, |found| found.len());
                queue.fail(error);
            }
            (queue.finished, driver) = (true, queue.driver.take());
        });
        driver.into_iter().for_each(Waker::wake);
    }

    fn drain(&self, file: &mut File) -> io::Result<()> {
        let wait_until = |holds: fn(&Queue) -> bool| {
            let is_idle = |queue: &mut Queue| !queue.closed && !holds(queue);
            self.changed
                .wait_while(lock(&self.queue), is_idle)
                .unwrap_or_else(PoisonError::into_inner)
        };
        if wait_until(|queue| queue.begun).begun {
            file.set_len(0)?;
        }
        let mut batch = Vec::new();
        loop {
            let mut queue = wait_until(|queue| !queue.bytes.is_empty());
            std::mem::swap(&mut queue.bytes, &mut batch);
            let driver = queue.driver.take();
            drop(queue);
            driver.into_iter().for_each(Waker::wake);
            if batch.is_empty() {
                return Ok(());
            }
            file.write_all(&batch)?;
            lock(&self.queue).summary.written += batch.len() as u64;
            batch.clear();
        }
    }
}

impl Queue {
    fn fail(&mut self, error: impl ToString) {
        self.bytes = Vec::new();
        (self.summary.truncated, self.summary.error) = (true, Some(error.to_string()));
    }
}

/// A link could lead the output anywhere, and a FIFO or device could stall the run.
fn open_private(path: &Path) -> io::Result<File> {
    let irregular = || io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file");
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(irregular());
    }
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = private_file().custom_flags(flags).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(irregular());
    }
    file.set_permissions(Permissions::from_mode(0o600))?;
    Ok(file)
}
