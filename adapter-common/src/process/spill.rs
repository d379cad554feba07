//! The spill file, which takes a run's full output.
//!
//! Writing to a disk can block, so a thread of its own does it. The driver appends output to a queue
//! in memory, and the thread takes all that is queued and writes it. While the queue is full, the
//! driver stops reading the child's pipes. So a slow disk slows the child, and memory stays bounded.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use unwedge_core::run::Stream;

use super::SpawnError;
use crate::os::{stdio, threads};
use crate::sync::lock;
use crate::waker_slot::WakerSlot;

/// The number of bytes at which the queue counts as full. It is a guess: enough to bridge a short
/// stall of the disk, and no more than the default cap.
const MAX_QUEUED: usize = 1 << 20;

/// What went into a run's [spill file](crate::Command::spill).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spill {
    path: PathBuf,
    written: u64,
    truncated: bool,
    error: Option<String>,
    has_mixed_lines: bool,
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

    /// Whether one stream has written in the middle of the other's line. If not, each line of the file
    /// is a whole line of stdout or of stderr, and a search line by line misses nothing.
    pub fn has_mixed_lines(&self) -> bool {
        self.has_mixed_lines
    }
}

/// The driver's end of a spill file. Dropping it lets the thread write what is queued, and exit.
pub(super) struct SpillFile {
    shared: Arc<Shared>,
    /// How many more bytes the limit allows.
    room: u64,
    /// The stream that has written last, if it has not finished its line.
    unfinished_line: Option<Stream>,
}

/// What the driver and the writer thread share.
struct Shared {
    state: Mutex<State>,
    /// Notified after each change that the other side may be blocked on.
    changed: Condvar,
}

/// The queue, and how far the driver and the writer thread have come.
///
/// # Invariants
///
/// - Nothing is queued before the child has started.
/// - Nothing more is queued once the summary says that the file is truncated. So the file is always
///   a prefix of the output.
struct State {
    /// The output that the thread has yet to take.
    queue: Vec<u8>,
    /// Until this is set, the file keeps its old content, which a failed start must not destroy.
    child_has_started: bool,
    /// Whether the driver has queued its last bytes.
    is_closed: bool,
    /// Whether the thread has written its last bytes, or has failed.
    writer_has_exited: bool,
    summary: Spill,
    /// The driver, if it waits for room in the queue.
    driver: WakerSlot,
}

impl SpillFile {
    /// Opens the file and starts its thread. The file keeps its content until [`Self::begin`].
    pub(super) fn open(path: PathBuf, limit: u64) -> Result<Self, SpawnError> {
        let cannot_spill = |cause| SpawnError::spill(&path, cause);
        let file = stdio::spill::open(&path).map_err(cannot_spill)?;

        let state = State {
            queue: Vec::new(),
            child_has_started: false,
            is_closed: false,
            writer_has_exited: false,
            summary: Spill {
                path: path.clone(),
                written: 0,
                truncated: false,
                error: None,
                has_mixed_lines: false,
            },
            driver: WakerSlot::default(),
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let for_thread = Arc::clone(&shared);
        threads::spawn("unwedge-spill", move || for_thread.run_writer(file))
            .map_err(cannot_spill)?;
        Ok(Self { shared, room: limit, unfinished_line: None })
    }

    /// Has the thread empty the file, now that the child has started.
    pub(super) fn begin(&self) {
        self.shared.update(|state| state.child_has_started = true);
    }

    /// Whether the file still takes output. It does until its limit or an error.
    pub(super) fn wants_more(&self) -> bool {
        !lock(&self.shared.state).summary.truncated
    }

    /// Ready unless the queue is full.
    pub(super) fn poll_room(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.shared.state);
        if state.queue.len() < MAX_QUEUED {
            return Poll::Ready(());
        }
        state.driver.register(cx);
        Poll::Pending
    }

    /// Queues as many of the bytes as the limit allows.
    pub(super) fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let Some(&last_byte) = bytes.last() else { return };
        let interrupts_line = self.unfinished_line.is_some_and(|writer| writer != stream);
        self.unfinished_line = if last_byte == b'\n' { None } else { Some(stream) };

        let allowed = self.room.min(bytes.len() as u64) as usize;
        self.room -= allowed as u64;
        self.shared.update(|state| {
            debug_assert!(state.child_has_started, "output came before the child started");
            if !state.summary.truncated {
                state.queue.extend_from_slice(&bytes[..allowed]);
                state.summary.truncated = allowed < bytes.len();
                state.summary.has_mixed_lines |= interrupts_line;
            }
        });
    }

    /// Blocks for up to `timeout` until all is written, and returns what the file holds.
    pub(super) fn close(self, timeout: Duration) -> Spill {
        self.shared.update(|state| state.is_closed = true);

        let state = lock(&self.shared.state);
        let is_writing = |state: &mut State| !state.writer_has_exited;
        let waited = self.shared.changed.wait_timeout_while(state, timeout, is_writing);
        let (mut state, _timed_out) = waited.unwrap_or_else(PoisonError::into_inner);
        if !state.writer_has_exited {
            state.fail("the disk did not keep up".into());
        }
        state.summary.clone()
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        self.shared.update(|state| state.is_closed = true);
    }
}

impl Shared {
    /// Changes the state, and notifies whoever is blocked on it.
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    /// The body of the writer thread.
    fn run_writer(&self, mut file: File) {
        if let Err(error) = self.write_until_closed(&mut file) {
            // The write that failed may have put some of its bytes in the file. If the file's length
            // cannot be read either, the summary keeps the count from before that write.
            let metadata = file.metadata();
            let mut state = lock(&self.state);
            if let Ok(metadata) = metadata {
                state.summary.written = metadata.len();
            }
            state.fail(error.to_string());
        }

        // The file is closed before the report can tell anyone that it is complete.
        drop(file);
        self.update(|state| state.writer_has_exited = true);
        let driver = lock(&self.state).driver.take();
        driver.wake();
    }

    fn write_until_closed(&self, file: &mut File) -> io::Result<()> {
        let state = self.wait_until(|state| state.child_has_started || state.is_closed);
        if !state.child_has_started {
            return Ok(());
        }
        drop(state);
        file.set_len(0)?;

        // The queue and this buffer change places in each round, so their memory is reused.
        let mut batch = Vec::new();
        loop {
            let mut state = self.wait_until(|state| !state.queue.is_empty() || state.is_closed);
            mem::swap(&mut state.queue, &mut batch);
            let driver = state.driver.take();
            drop(state);
            driver.wake();

            // The wait ends with an empty queue only once the driver has closed the file.
            if batch.is_empty() {
                return Ok(());
            }
            file.write_all(&batch)?;
            lock(&self.state).summary.written += batch.len() as u64;
            batch.clear();
        }
    }

    fn wait_until(&self, condition: fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_while(lock(&self.state), |state| !condition(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Gives up on the file, and drops what is queued for it.
    fn fail(&mut self, error: String) {
        self.queue = Vec::new();
        self.summary.truncated = true;
        self.summary.error = Some(error);
    }
}
