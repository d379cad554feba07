//! Copies a command's output to our own streams, or to a file, and thins a flood on the way.
//!
//! The command cannot have the client's streams itself. A background job would keep them open, and the
//! client would wait for that job.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use rustix::io::ioctl_fionread;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use unwedge_adapter::internal::real_now;
use unwedge_core::Instant;
use unwedge_core::run::internal::Thinner;

use crate::output::write_unbuffered;

/// The most that one read takes, which is what a pipe usually holds.
const READ_SIZE: usize = 64 << 10;

/// A stream or a file that takes a command's output, and our own lines.
pub(super) struct Sink {
    file: Arc<OwnedFd>,
    /// Whether the last byte that was written is no line feed.
    is_mid_line: Cell<bool>,
}

impl Sink {
    pub(super) fn new(file: OwnedFd) -> Rc<Self> {
        Rc::new(Self { file: Arc::new(file), is_mid_line: Cell::new(false) })
    }

    /// Writes `unwedge: TEXT` on a line of its own.
    pub(super) async fn say(&self, text: &str) {
        let line_feed = if self.is_mid_line.get() { "\n" } else { "" };
        if let Err(error) = self.write(format!("{line_feed}unwedge: {text}\n").into()).await {
            tracing::debug!("cannot write a line of our own: {error}");
        }
    }

    /// Waits for the reader, however slow it is. A thread does the writing, so that we still see signals.
    async fn write(&self, bytes: Vec<u8>) -> io::Result<()> {
        let Some(&last) = bytes.last() else { return Ok(()) };
        self.is_mid_line.set(last != b'\n');
        let file = Arc::clone(&self.file);
        spawn_blocking(move || write_unbuffered(file.as_fd(), &bytes)).await?
    }
}

/// The command's stdout and stderr.
pub(super) struct Relays {
    /// The second has no pipe if both streams share the first.
    streams: [Relay; 2],
    cap: u64,
    last_output: Rc<Cell<Instant>>,
}

impl Relays {
    /// Returns the relays, and the command's stdout and stderr. If the two sinks are one, the streams share
    /// a pipe, which keeps their true order.
    pub(super) fn open(
        [stdout, stderr]: [&Rc<Sink>; 2],
        cap: u64,
    ) -> io::Result<(Self, [OwnedFd; 2])> {
        let relay = |pipe: Option<Receiver>, sink: &Rc<Sink>| Relay {
            pipe,
            sink: Rc::clone(sink),
            thinner: Thinner::new(cap),
        };

        let (reader, stdout_end) = io::pipe()?;
        let first = relay(Some(Receiver::from_owned_fd(reader.into())?), stdout);
        let (second, stderr_end) = if Rc::ptr_eq(stdout, stderr) {
            (relay(None, stderr), stdout_end.try_clone()?)
        } else {
            let (reader, writer) = io::pipe()?;
            (relay(Some(Receiver::from_owned_fd(reader.into())?), stderr), writer)
        };

        let relays =
            Self { streams: [first, second], cap, last_output: Rc::new(Cell::new(real_now())) };
        Ok((relays, [stdout_end.into(), stderr_end.into()]))
    }

    /// A handle on the time of the latest output, or else of the start.
    pub(super) fn last_output(&self) -> Rc<Cell<Instant>> {
        Rc::clone(&self.last_output)
    }

    /// Whether some process can still write.
    pub(super) fn are_open(&self) -> bool {
        self.streams.iter().any(|relay| relay.pipe.is_some())
    }

    /// Sends all further output to `sink`, under a new cap.
    pub(super) fn redirect(&mut self, sink: &Rc<Sink>) {
        for relay in &mut self.streams {
            relay.sink = Rc::clone(sink);
            relay.thinner = Thinner::new(self.cap);
        }
    }

    /// Copies until both streams have ended. After `stop`, it copies only what has been written by then.
    pub(super) async fn copy(&mut self, stop: &CancellationToken) {
        let [first, second] = &mut self.streams;
        tokio::join!(first.copy(stop, &self.last_output), second.copy(stop, &self.last_output));
    }
}

struct Relay {
    /// `None` once the stream has ended.
    pipe: Option<Receiver>,
    sink: Rc<Sink>,
    thinner: Thinner,
}

impl Relay {
    async fn copy(&mut self, stop: &CancellationToken, last_output: &Cell<Instant>) {
        let mut buffer = Vec::with_capacity(READ_SIZE);
        while let Some(pipe) = &mut self.pipe {
            buffer.clear();
            tokio::select! {
                // A flood is always ready, and must not keep out the other two.
                biased;
                () = stop.cancelled() => {
                    self.copy_unread().await;
                    break;
                }
                () = sleep_until(self.thinner.poll_timeout()) => {
                    let excerpt = self.thinner.take_excerpt(real_now());
                    self.write(excerpt).await;
                }
                read = pipe.read_buf(&mut buffer) => match read {
                    Ok(0) | Err(_) => self.pipe = None,
                    Ok(_) => {
                        last_output.set(real_now());
                        self.pass_on(&buffer).await;
                    }
                },
            }
        }

        let excerpt = self.thinner.take_last_excerpt();
        self.write(excerpt).await;
    }

    /// Copies what the pipe holds now, and notes whether it has ended. This asks the system and not the
    /// runtime, whose readiness can be out of date.
    async fn copy_unread(&mut self) {
        let Some(pipe) = &self.pipe else { return };
        let unread = ioctl_fionread(pipe).unwrap_or(0) as usize;

        // One read empties a pipe. A second, for one more byte, tells an empty pipe from an ended one.
        let mut bytes = Vec::new();
        for size in [unread, 1] {
            let mut buffer = vec![0; size];
            match rustix::io::read(pipe, &mut buffer) {
                Ok(0) if size > 0 => {
                    self.pipe = None;
                    break;
                }
                Ok(count) => bytes.extend_from_slice(&buffer[..count]),
                Err(_) => break,
            }
        }
        self.pass_on(&bytes).await;
    }

    async fn pass_on(&mut self, bytes: &[u8]) {
        let passed = self.thinner.push(real_now(), bytes).to_vec();
        self.write(passed).await;
    }

    async fn write(&mut self, bytes: Vec<u8>) {
        match self.sink.write(bytes).await {
            Ok(()) => {}
            // The command then gets SIGPIPE, as it would have without us.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.pipe = None,
            Err(error) => tracing::debug!("a command's output is lost: {error}"),
        }
    }
}

/// Sleeps until `due`, or for ever.
pub(super) async fn sleep_until(due: Option<Instant>) {
    let Some(due) = due else { return pending().await };
    let time_left = due.duration_since(real_now());
    // A new timer is never ready at its first poll, so a flood would keep one that is due from firing.
    if !time_left.is_zero() {
        sleep(time_left).await;
    }
}
