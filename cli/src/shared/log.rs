//! Writes `tracing` events and all else for stderr from a thread, so that a full pipe or a slow disk
//! never stalls a command.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// How much may wait for the thread, before further lines are dropped.
pub const MAX_UNWRITTEN: usize = 4 << 20;
/// Past this, `broker.log` becomes `broker.log.1`, in place of the one before.
const MAX_FILE: u64 = 512 << 10;
/// Output is written in pieces, so that a slow reader is seen to get on.
const PIECE: usize = 4096;
const MAX_BROKER_LINE: usize = 4096;
/// How long the reader of stderr may take no byte, before a command ends without it.
const PATIENCE: Duration = Duration::from_secs(1);

const WARNING: &str = "unwedge: warning: ";

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { lines: VecDeque::new(), unwritten: 0, dropped: 0, has_written: false });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// The bytes of those lines, and of the one that is being written.
    unwritten: usize,
    dropped: usize,
    has_written: bool,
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
pub fn start(file: Option<PathBuf>, stderr: Option<io::Stderr>) {
    static STARTED: Once = Once::new();
    let mut open = None;
    let write = move || loop {
        let mut queue = QUEUE.lock();
        CHANGED.wait_while(&mut queue, |queue| queue.lines.is_empty());
        let line = queue.lines.pop_front().unwrap_or_default();
        drop(queue);
        // There is nowhere left to report a failure to log.
        let _ = file.as_ref().map(|path| append(path, &mut open, &line));
        let _ = stderr.as_ref().map(|stderr| write_all(stderr.as_fd(), &line));
        let mut queue = QUEUE.lock();
        (queue.unwritten, queue.has_written) = (queue.unwritten - line.len(), true);
        CHANGED.notify_all();
    };
    STARTED.call_once(|| _ = std::thread::Builder::new().name("unwedge-log".into()).spawn(write));
}

/// Waits until all is written, for as long as that gets on. A stream that has ever taken anything may
/// also pause until `allowance` is over. Before [`start`], it goes to stderr.
pub fn flush(allowance: Duration) {
    let (mut queue, began) = (QUEUE.lock(), Instant::now());
    while queue.unwritten > 0 {
        start(None, Some(io::stderr()));
        let has_stalled = CHANGED.wait_for(&mut queue, PATIENCE).timed_out();
        if has_stalled && !(queue.has_written && began.elapsed() < allowance) {
            return;
        }
    }
}

/// Queues a child's stderr, which the run policy has bounded already.
pub fn relay(bytes: &[u8]) {
    start(None, Some(io::stderr()));
    let mut queue = QUEUE.lock();
    queue.unwritten += bytes.len();
    queue.lines.extend(bytes.chunks(PIECE).map(Vec::from));
    CHANGED.notify_all();
}

/// Queues what a server prints without end. It never waits, and drops what finds no room.
pub fn relay_or_drop(bytes: &[u8]) {
    start(None, Some(io::stderr()));
    for piece in bytes.chunks(PIECE) {
        // The notice comes first, as nothing may follow.
        if push(&[piece], |_| String::new()) >= MAX_UNWRITTEN && QUEUE.lock().dropped == 1 {
            relay(format!("\n{WARNING}stderr has fallen behind; some of it is lost\n").as_bytes());
        }
    }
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
    match queue.lines.back_mut() {
        Some(last) if last.len() + line.len() <= PIECE => last.extend(line),
        _ => queue.lines.push_back(line),
    }
    CHANGED.notify_all();
    backlog
}

/// Each write is one whole event.
impl Write for Mode {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        match self {
            Self::Command => say([WARNING.as_bytes(), event].concat()),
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

/// Writes to stderr. It waits for that while there is room, which keeps it ahead of later output.
pub fn say(text: impl AsRef<[u8]>) {
    let notice = |lost| format!("{WARNING}stderr was not read; {lost} warnings are lost\n");
    let has_room = || {
        poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
    };
    let is_written = || {
        let moment = Duration::from_millis(50);
        !CHANGED.wait_while_for(&mut QUEUE.lock(), |it| it.unwritten > 0, moment).timed_out()
    };
    start(None, Some(io::stderr()));
    if push(&[text.as_ref()], notice) == 0 {
        // A file always has room, even on a disk that hangs.
        (0..100).find(|_| is_written() || !has_room());
    }
}

/// Unlike std's, this takes no lock, and copes with a stream that our parent left non-blocking.
pub fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Appends to the file, which stays `open` until it fails, is rotated or is deleted.
fn append(path: &Path, open: &mut Option<File>, line: &[u8]) -> io::Result<()> {
    let create = || OpenOptions::new().append(true).create(true).mode(0o600).open(path);
    let is_there = |file: &File| file.metadata().is_ok_and(|meta| meta.nlink() > 0);
    let mut file = open.take().filter(is_there).map_or_else(create, Ok)?;
    file.write_all(line)?;
    if file.metadata()?.len() > MAX_FILE {
        return fs::rename(path, path.with_extension("log.1"));
    }
    *open = Some(file);
    Ok(())
}
