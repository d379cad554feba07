//! Writes to stderr from a thread, so that a full pipe or a slow disk never stalls a command.
//!
//! Our text for stderr goes through one queue, which keeps it in order. The thread starts with the
//! first text, and takes one piece from the queue at a time. If it falls behind by
//! [`MAX_UNWRITTEN`], further text is dropped, and a line says so; only [`relay`] never drops. A
//! broker can [redirect](start_writer) the queue to its log file.
//!
//! If the system refuses us the thread, as under a limit on processes, [`write()`] and [`flush`]
//! write the queue themselves, for as long as stderr has room.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::OnceLock;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use unwedge_cli_common::stdio::{stderr_has_room, write_unbuffered};

use super::log::LogFile;

/// How many bytes may wait for the thread before further text is dropped. It is a generous guess.
pub const MAX_UNWRITTEN: usize = 4 << 20;

/// Long output is queued in pieces of this size, so that [`flush`] sees a slow reader's progress.
/// Short lines are joined up to this size, to save system calls. It is Linux's `PIPE_BUF`, which a
/// pipe that has any room takes without blocking.
const PIECE_BYTES: usize = 4096;

/// How long the reader may take nothing before [`flush`] gives up. It is a guess, and delays the
/// exit of a command whose stderr nobody reads.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// While [`write()`] waits for its text to be written, it checks this often that stderr has room.
const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// [`write()`] checks for room at most this many times, since a file always has room, even on a
/// disk that hangs. So its wait lasts about 5 s at most, which is a guess at the slowest healthy
/// disk.
const MAX_ROOM_CHECKS: usize = 100;

pub(super) const WARNING_PREFIX: &str = "unwedge: warning: ";

static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
/// Notified when a piece is queued, and when one has been written.
static QUEUE_CHANGED: Condvar = Condvar::new();
/// The result of the one attempt to start the thread.
static WRITER: OnceLock<io::Result<JoinHandle<()>>> = OnceLock::new();

/// The text that waits for the thread.
///
/// # Invariants
///
/// - `unwritten` is the size of all `pieces`, plus that of the piece that the thread is writing.
struct Queue {
    pieces: VecDeque<Vec<u8>>,
    unwritten: usize,
    /// How many texts have been dropped since the last one that was queued.
    dropped: usize,
    /// Whether the last piece of a guarded server's stderr was dropped.
    is_dropping_relayed: bool,
}

/// What has become of a text that was offered to the queue.
#[derive(Debug, PartialEq, Eq)]
enum Pushed {
    /// It is the next to be written.
    AtFront,
    /// It waits behind other text.
    Behind,
    /// The queue is full.
    Dropped,
}

/// Makes the line that reports a number of dropped texts, which precedes the next that is queued.
type DropReport = fn(usize) -> String;

impl Queue {
    const fn new() -> Self {
        Self { pieces: VecDeque::new(), unwritten: 0, dropped: 0, is_dropping_relayed: false }
    }

    /// Queues `text` in one piece, unless the queue is full.
    fn push(&mut self, text: &[u8], drop_report: DropReport) -> Pushed {
        if self.unwritten >= MAX_UNWRITTEN {
            self.dropped += 1;
            return Pushed::Dropped;
        }
        let pushed = if self.unwritten == 0 { Pushed::AtFront } else { Pushed::Behind };

        let mut piece = Vec::new();
        if self.dropped > 0 {
            piece = drop_report(self.dropped).into_bytes();
            self.dropped = 0;
        }
        piece.extend_from_slice(text);
        self.append(piece);
        pushed
    }

    /// Queues a piece of a guarded server's stderr, unless the queue is full. The server may never
    /// print again, so a loss is reported as it begins, and not ahead of the next piece that fits.
    fn push_relayed(&mut self, piece: &[u8]) {
        let is_full = self.unwritten >= MAX_UNWRITTEN;
        if !is_full {
            self.append(piece.to_vec());
        } else if !self.is_dropping_relayed {
            let report =
                format!("\n{WARNING_PREFIX}stderr has fallen behind; some of it is lost\n");
            self.append(report.into_bytes());
        }
        self.is_dropping_relayed = is_full;
    }

    fn append(&mut self, piece: Vec<u8>) {
        self.unwritten += piece.len();
        match self.pieces.back_mut() {
            Some(last) if last.len() + piece.len() <= PIECE_BYTES => last.extend(piece),
            _ => self.pieces.push_back(piece),
        }
    }

    /// Queues `bytes`, even if the queue is full.
    fn force_push(&mut self, bytes: &[u8]) {
        self.unwritten += bytes.len();
        self.pieces.extend(bytes.chunks(PIECE_BYTES).map(Vec::from));
    }

    /// Notes that the thread is done with a piece that it has taken from `pieces`.
    fn finish_piece(&mut self, piece: &[u8]) {
        debug_assert!(piece.len() <= self.unwritten);
        self.unwritten -= piece.len();
    }
}

/// Where the thread writes.
pub enum Destination {
    Stderr,
    File(LogFile),
    StderrAndFile(LogFile),
    Nowhere,
}

impl Destination {
    fn write(&mut self, piece: &[u8]) {
        if let Self::File(file) | Self::StderrAndFile(file) = self {
            ignore_failure(file.append(piece));
        }
        if let Self::Stderr | Self::StderrAndFile(_) = self {
            ignore_failure(write_unbuffered(io::stderr(), piece));
        }
    }
}

/// Drops an error from writing to stderr or the log, as there is nowhere left to report it.
fn ignore_failure(_result: io::Result<()>) {}

/// Starts the thread, unless that has been tried already.
pub fn start_writer(destination: Destination) {
    WRITER.get_or_init(|| {
        let thread = std::thread::Builder::new().name("unwedge-log".into());
        thread.spawn(move || write_forever(destination))
    });
}

fn writer_failed_to_start() -> bool {
    matches!(WRITER.get(), Some(Err(_)))
}

/// Does the work of a thread that failed to start. It stops when stderr is full, so as not to block.
fn write_without_thread() {
    let mut queue = QUEUE.lock();
    while stderr_has_room() {
        let Some(piece) = queue.pieces.pop_front() else { return };
        Destination::Stderr.write(&piece);
        queue.finish_piece(&piece);
    }
}

fn write_forever(mut destination: Destination) {
    loop {
        let piece = take_piece();
        destination.write(&piece);
        QUEUE.lock().finish_piece(&piece);
        QUEUE_CHANGED.notify_all();
    }
}

/// Blocks until there is a piece to write.
fn take_piece() -> Vec<u8> {
    let mut queue = QUEUE.lock();
    loop {
        match queue.pieces.pop_front() {
            Some(piece) => return piece,
            None => QUEUE_CHANGED.wait(&mut queue),
        }
    }
}

fn push(text: &[u8], drop_report: DropReport) -> Pushed {
    let pushed = QUEUE.lock().push(text, drop_report);
    if pushed != Pushed::Dropped {
        QUEUE_CHANGED.notify_all();
    }
    pushed
}

/// Prints a line that is neither an error nor a warning.
pub fn inform(text: impl Display) {
    write(format!("unwedge: {text}\n"));
}

/// Writes our own text. While stderr keeps up, this waits until the text is written, so that it
/// appears before whatever we then print on stdout.
pub fn write(text: impl AsRef<[u8]>) {
    start_writer(Destination::Stderr);

    let drop_report =
        |count| format!("{WARNING_PREFIX}stderr was not read; {count} warnings are lost\n");
    let pushed = push(text.as_ref(), drop_report);
    if writer_failed_to_start() {
        write_without_thread();
        return;
    }
    // Earlier text is still unwritten, so stderr is not keeping up, and waiting could stall us.
    if pushed != Pushed::AtFront {
        return;
    }

    for _ in 0..MAX_ROOM_CHECKS {
        if wait_until_written(ROOM_CHECK_INTERVAL) || !stderr_has_room() {
            return;
        }
    }
}

/// Returns whether all that is queued was written within `timeout`.
fn wait_until_written(timeout: Duration) -> bool {
    let mut queue = QUEUE.lock();
    let waited = QUEUE_CHANGED.wait_while_for(&mut queue, |queue| queue.unwritten > 0, timeout);
    !waited.timed_out()
}

/// Queues a line of the broker's log, and never waits. It does not start the thread, so that early
/// lines are held until the broker knows where its log goes.
pub(super) fn queue_log_line(line: &[u8]) {
    push(line, |count| format!("the log fell behind; {count} lines are lost\n"));
}

/// Queues the stderr of `unwedge run`'s program, and never waits. Nothing is dropped, as a run's
/// output is capped already.
pub fn relay(bytes: &[u8]) {
    start_writer(Destination::Stderr);
    QUEUE.lock().force_push(bytes);
    QUEUE_CHANGED.notify_all();
}

/// Queues the stderr of `unwedge guard`'s server, which may print without end. It never waits, and
/// drops what finds no room.
pub fn relay_or_drop(bytes: &[u8]) {
    start_writer(Destination::Stderr);
    for piece in bytes.chunks(PIECE_BYTES) {
        QUEUE.lock().push_relayed(piece);
        QUEUE_CHANGED.notify_all();
    }
}

/// Waits until all that is queued is written, or the reader has stalled.
pub fn flush() {
    flush_allowing_pauses(Duration::ZERO);
}

/// Like [`flush`], but a stall does not end the wait until `allowance` is over. That spares a slow
/// reader, such as a pager.
pub fn flush_allowing_pauses(allowance: Duration) {
    if QUEUE.lock().unwritten == 0 {
        return;
    }

    // A broker that failed early has queued its log, but has not started the thread.
    start_writer(Destination::Stderr);
    if writer_failed_to_start() {
        write_without_thread();
        return;
    }

    let began = Instant::now();
    let mut queue = QUEUE.lock();
    while queue.unwritten > 0 {
        let has_stalled = QUEUE_CHANGED.wait_for(&mut queue, STALL_TIMEOUT).timed_out();
        if has_stalled && began.elapsed() >= allowance {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(count: usize) -> String {
        format!("[{count} lost]")
    }

    #[test]
    fn short_lines_share_a_piece() {
        let mut queue = Queue::new();
        assert_eq!(queue.push(b"one\n", report), Pushed::AtFront);
        assert_eq!(queue.push(b"two\n", report), Pushed::Behind);
        assert_eq!(queue.pieces, [b"one\ntwo\n"]);
        assert_eq!(queue.unwritten, 8);
    }

    #[test]
    fn what_a_full_queue_drops_is_reported_once_there_is_room() {
        let mut queue = Queue::new();
        queue.force_push(&vec![b'.'; MAX_UNWRITTEN]);
        assert_eq!(queue.push(b"one", report), Pushed::Dropped);
        assert_eq!(queue.push(b"two", report), Pushed::Dropped);

        while let Some(piece) = queue.pieces.pop_front() {
            queue.finish_piece(&piece);
        }
        assert_eq!(queue.push(b"three", report), Pushed::AtFront);
        assert_eq!(queue.pieces, [b"[2 lost]three"]);
    }

    #[test]
    fn a_servers_loss_is_reported_once_even_after_a_warning_was_dropped() {
        let mut queue = Queue::new();
        queue.force_push(&vec![b'.'; MAX_UNWRITTEN]);
        assert_eq!(queue.push(b"warning", report), Pushed::Dropped);
        queue.push_relayed(b"one");
        queue.push_relayed(b"two");

        let queued = String::from_utf8(queue.pieces.into_iter().flatten().collect()).unwrap();
        let report = format!("\n{WARNING_PREFIX}stderr has fallen behind; some of it is lost\n");
        assert_eq!(queued.trim_start_matches('.'), report);
    }
}
