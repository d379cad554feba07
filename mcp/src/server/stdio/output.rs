//! Writes lines to stdout on a thread: each whole, and in the order in which they were given.

use std::io::{self, Write};
use std::sync::mpsc;

use tokio::sync::oneshot;

/// A handle on the thread, which ends when this is dropped.
#[derive(Debug)]
pub struct Output {
    queue: mpsc::Sender<QueuedLine>,
}

#[derive(Debug)]
struct QueuedLine {
    /// It ends with a line feed.
    text: String,
    on_written: oneshot::Sender<io::Result<()>>,
}

impl Output {
    pub fn to_stdout() -> io::Result<Self> {
        let (queue, lines) = mpsc::channel();
        std::thread::Builder::new().name("unwedge-stdout".into()).spawn(|| write_lines(lines))?;
        Ok(Self { queue })
    }

    /// Queues `line` at once. The future completes when the line has been written.
    pub fn write(&self, line: String) -> impl Future<Output = io::Result<()>> + use<> {
        let (on_written, written) = oneshot::channel();
        let queued = self.queue.send(QueuedLine { text: line + "\n", on_written });
        let queued =
            queued.map_err(|_| io::Error::other("the thread that writes stdout has ended"));
        async {
            queued?;
            written.await.map_err(io::Error::other)?
        }
    }
}

fn write_lines(lines: mpsc::Receiver<QueuedLine>) {
    for line in lines {
        let result = io::stdout().write_all(line.text.as_bytes());
        if let Err(unreported) = line.on_written.send(result) {
            tracing::debug!("nobody waits for a write to stdout, which gave {unreported:?}");
        }
    }
}
