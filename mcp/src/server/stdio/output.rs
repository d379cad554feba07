//! Writes lines to stdout on a thread: each whole, and in the order in which they were given.

use std::io::{self, Write};
use std::sync::mpsc;

use tokio::sync::{oneshot, watch};

/// The backlog at which [`Output::wait_for_room`] waits. It is a guess: room for a few of the longest
/// results, so that only a client that has stopped reading gets there.
const MAX_BACKLOG: usize = 64 << 20;
/// What a queued line counts for besides its text: roughly its channel and the async task that awaits
/// it. Without this, a flood of short lines would take many times the limit.
const LINE_OVERHEAD: usize = 1024;

/// A handle on the thread, which ends when this is dropped.
#[derive(Debug)]
pub struct Output {
    queue: mpsc::Sender<QueuedLine>,
    /// The sizes of the lines that are queued and not yet written, added up.
    backlog: watch::Sender<usize>,
}

#[derive(Debug)]
struct QueuedLine {
    /// It ends with a line feed.
    text: String,
    on_written: oneshot::Sender<io::Result<()>>,
}

impl QueuedLine {
    fn size(&self) -> usize {
        self.text.len() + LINE_OVERHEAD
    }
}

impl Output {
    pub fn to_stdout() -> io::Result<Self> {
        let (queue, lines) = mpsc::channel();
        let backlog = watch::Sender::new(0);
        let threads_backlog = backlog.clone();
        let thread = std::thread::Builder::new().name("unwedge-stdout".into());
        thread.spawn(move || write_lines(lines, &threads_backlog))?;
        Ok(Self { queue, backlog })
    }

    /// Completes once the backlog is under its limit, which is usually at once.
    pub async fn wait_for_room(&self) {
        let mut backlog = self.backlog.subscribe();
        backlog.wait_for(|&size| size < MAX_BACKLOG).await.expect("`self` holds a sender");
    }

    /// Queues `line` at once. The future completes when the line has been written.
    pub fn write(&self, line: String) -> impl Future<Output = io::Result<()>> + use<> {
        let (on_written, written) = oneshot::channel();
        let line = QueuedLine { text: line + "\n", on_written };
        self.backlog.send_modify(|size| *size += line.size());
        self.queue.send(line).expect("the thread runs until `self` is dropped");
        async { written.await.map_err(io::Error::other)? }
    }
}

fn write_lines(lines: mpsc::Receiver<QueuedLine>, backlog: &watch::Sender<usize>) {
    for line in lines {
        let result = io::stdout().write_all(line.text.as_bytes());
        backlog.send_modify(|size| *size -= line.size());
        if let Err(unreported) = line.on_written.send(result) {
            tracing::debug!("nobody waits for a write to stdout, which gave {unreported:?}");
        }
    }
}
