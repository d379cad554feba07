//! Copies a command's output to our own streams, or to a file, and thins a flood on the way.
//!
//! The command cannot have the client's streams itself. A background job would keep them open, and the
//! client would wait for that job.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use rustix::io::ioctl_fionread;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::time::sleep;
use unwedge_adapter::internal::real_now;
use unwedge_cli_common::stdio::streams_are_one_file;
use unwedge_core::Instant;
use unwedge_core::run::internal::Thinner;

use super::sink::Sink;

/// The most that one read takes, which is what a pipe usually holds.
const READ_SIZE: usize = 64 << 10;

/// The command's stdout and stderr.
pub(super) struct Relays {
    /// `None` if our two streams are one file. The command's then share a pipe, which keeps their true order.
    stdout: Option<Relay>,
    stderr: Relay,
    cap: u64,
    last_output: Rc<Cell<Instant>>,
}

impl Relays {
    /// Returns the relays to our own streams, and the command's stdout and stderr.
    pub(super) fn open(cap: u64) -> io::Result<(Self, [OwnedFd; 2])> {
        let (stderr, stderr_end) = Relay::open(Sink::new(io::stderr())?, cap)?;
        let (stdout, stdout_end) = if streams_are_one_file() {
            (None, stderr_end.try_clone()?)
        } else {
            let (relay, end) = Relay::open(Sink::new(io::stdout())?, cap)?;
            (Some(relay), end)
        };
        let relays = Self { stdout, stderr, cap, last_output: Rc::new(Cell::new(real_now())) };
        Ok((relays, [stdout_end, stderr_end]))
    }

    /// Where our own lines go.
    pub(super) fn stderr(&self) -> Rc<Sink> {
        Rc::clone(&self.stderr.sink)
    }

    /// A handle on the time of the latest output, or else of the start.
    pub(super) fn last_output(&self) -> Rc<Cell<Instant>> {
        Rc::clone(&self.last_output)
    }

    /// Whether some process can still write.
    pub(super) fn are_open(&self) -> bool {
        self.stdout.iter().chain([&self.stderr]).any(|relay| relay.pipe.is_some())
    }

    /// Why some output is lost, as on a full disk. A reader that has gone is no such loss.
    pub(super) fn write_error(&self) -> Option<&io::Error> {
        let mut errors =
            self.stdout.iter().chain([&self.stderr]).filter_map(|relay| relay.sink.first_error());
        errors.find(|error| error.kind() != io::ErrorKind::BrokenPipe)
    }

    /// Sends all further output to `file`, under a new cap.
    pub(super) fn redirect(&mut self, file: OwnedFd) {
        let file = Arc::new(file);
        for relay in self.stdout.iter_mut().chain([&mut self.stderr]) {
            relay.sink.redirect(&file);
            relay.thinner = Thinner::new(self.cap);
        }
    }

    /// Copies until both streams have ended. Cancel-safe.
    pub(super) async fn copy(&mut self) {
        let stdout = async {
            if let Some(relay) = &mut self.stdout {
                relay.copy(&self.last_output).await;
            }
        };
        tokio::join!(stdout, self.stderr.copy(&self.last_output));
    }

    pub(super) async fn copy_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        tokio::select! {
            biased;
            result = &mut work => result,
            () = self.copy() => work.await,
        }
    }

    /// Copies all that the command has written so far, and waits until our reader has taken it.
    pub(super) async fn flush(&mut self) {
        let stdout = async {
            if let Some(relay) = &mut self.stdout {
                relay.flush().await;
            }
        };
        tokio::join!(stdout, self.stderr.flush());
    }
}

struct Relay {
    /// `None` once the stream has ended.
    pipe: Option<Receiver>,
    sink: Rc<Sink>,
    thinner: Thinner,
}

impl Relay {
    fn open(sink: Rc<Sink>, cap: u64) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        let pipe = Some(Receiver::from_owned_fd(reader.into())?);
        Ok((Self { pipe, sink, thinner: Thinner::new(cap) }, writer.into()))
    }

    async fn copy(&mut self, last_output: &Cell<Instant>) {
        let mut buffer = Vec::with_capacity(READ_SIZE);
        while let Some(pipe) = &mut self.pipe {
            buffer.clear();
            let bytes = tokio::select! {
                // A flood is always ready, and must not keep out the timer.
                biased;
                () = sleep_until(self.thinner.poll_timeout()) => self.thinner.take_excerpt(real_now()),
                read = pipe.read_buf(&mut buffer) => match read {
                    Ok(0) | Err(_) => {
                        self.pipe = None;
                        self.thinner.take_last_excerpt()
                    }
                    Ok(_) => {
                        last_output.set(real_now());
                        self.thinner.push(real_now(), &buffer).to_vec()
                    }
                },
            };
            if !bytes.is_empty() {
                self.sink.write(bytes).await;
            }
            // The command then gets SIGPIPE, as it would have without us.
            if self
                .sink
                .first_error()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
            {
                self.pipe = None;
            }
        }
    }

    async fn flush(&mut self) {
        let unread = self.take_unread();
        let mut bytes = self.thinner.push(real_now(), &unread).to_vec();
        bytes.extend(self.thinner.take_last_excerpt());
        self.sink.write(bytes).await;
    }

    /// Reads what the pipe holds now, and notes whether it has ended. This asks the system and not the
    /// runtime, whose readiness can be out of date.
    fn take_unread(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let Some(pipe) = &self.pipe else { return bytes };
        let unread = ioctl_fionread(pipe).unwrap_or(0) as usize;

        // One read empties a pipe. A second, for one more byte, tells an empty pipe from an ended one.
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
        bytes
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
