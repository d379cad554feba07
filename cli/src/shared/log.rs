//! Writes `tracing` events from a thread, so that a full pipe or a slow disk never stalls a command.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// How much may wait for the thread, before further lines are dropped.
const MAX_UNWRITTEN: usize = 4 << 20;
/// Past this, `broker.log` becomes `broker.log.1`, in place of the one before.
const MAX_FILE: u64 = 512 << 10;
const MAX_BROKER_LINE: usize = 4096;

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), unwritten: 0, dropped: 0 });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// The bytes of those lines, and of the one that is being written.
    unwritten: usize,
    dropped: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    /// Warnings, on stderr.
    Command,
    /// Also `INFO` events, with their time and level. They are held until [`start`] or [`flush`].
    Broker,
}

pub fn install(mode: Mode) {
    // Another crate in the build can turn colour on.
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false);
    let lines = lines.with_writer(move || mode);
    let (lines, level) = match mode {
        Mode::Command => (lines.without_time().with_level(false).boxed(), Level::WARN),
        Mode::Broker => (lines.boxed(), Level::INFO),
    };
    let ours = Targets::new().with_target("unwedge", level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Starts the thread that writes to `file`, `stderr` or both. Only the first call counts.
pub fn start(file: Option<PathBuf>, mut stderr: Option<io::Stderr>) {
    static STARTED: Once = Once::new();
    let mut open = None;
    let write = move || loop {
        let mut queue = QUEUE.lock();
        CHANGED.wait_while(&mut queue, |queue| queue.lines.is_empty());
        let line = queue.lines.pop_front().unwrap_or_default();
        drop(queue);
        // There is nowhere left to report a failure to log.
        let _ = file.as_ref().map(|path| append(path, &mut open, &line));
        let _ = stderr.as_mut().map(|stderr| stderr.write_all(&line));
        QUEUE.lock().unwritten -= line.len();
        CHANGED.notify_all();
    };
    STARTED.call_once(|| _ = std::thread::Builder::new().name("unwedge-log".into()).spawn(write));
}

/// Tells whether all lines were written within `limit`. Before [`start`], they go to stderr.
pub fn flush(limit: Duration) -> bool {
    start(None, Some(io::stderr()));
    !CHANGED.wait_while_for(&mut QUEUE.lock(), |queue| queue.unwritten > 0, limit).timed_out()
}

/// Queues or drops a line, and tells how many bytes were waiting before it.
fn push(line: &[&[u8]], loss_notice: impl Fn(usize) -> String) -> usize {
    let mut queue = QUEUE.lock();
    let backlog = queue.unwritten;
    if backlog >= MAX_UNWRITTEN {
        queue.dropped += 1;
        return backlog;
    }
    let lost = std::mem::take(&mut queue.dropped);
    let notice = if lost > 0 { loss_notice(lost) } else { String::new() };
    let line = [notice.as_bytes(), &line.concat()].concat();
    queue.unwritten += line.len();
    queue.lines.push_back(line);
    CHANGED.notify_all();
    backlog
}

/// Each write is one whole event.
impl Write for Mode {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        match self {
            Self::Command => warn(event),
            Self::Broker => {
                let (kept, rest) = event.split_at(event.len().min(MAX_BROKER_LINE));
                let notice = |lost| format!("the log fell behind; {lost} lines are lost\n");
                push(&[kept, if rest.is_empty() { b"" } else { b"...\n" }], notice);
            }
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits for the write while stderr has room, which keeps it ahead of later output and of the exit.
fn warn(event: &[u8]) {
    const PREFIX: &str = "unwedge: warning: ";
    let notice = |lost| format!("{PREFIX}stderr was not read; {lost} warnings are lost\n");
    let has_room = || {
        poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
    };
    if push(&[PREFIX.as_bytes(), event], notice) == 0 {
        // A file always has room, even on a disk that hangs.
        (0..100).find(|_| flush(Duration::from_millis(50)) || !has_room());
    }
}

/// Appends to the file, which stays `open` until it fails or is rotated.
fn append(path: &Path, open: &mut Option<File>, line: &[u8]) -> io::Result<()> {
    let create = || OpenOptions::new().append(true).create(true).mode(0o600).open(path);
    let mut file = open.take().map_or_else(create, Ok)?;
    file.write_all(line)?;
    if file.metadata()?.len() > MAX_FILE {
        return fs::rename(path, path.with_extension("log.1"));
    }
    *open = Some(file);
    Ok(())
}
