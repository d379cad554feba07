//! This process's standard streams, and a pipe to a child's stdin.

use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{Context, Poll};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl, fstat};
use rustix::io::{Errno, ioctl_fionread};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

/// The events with which `poll` reports that a stream's other end is closed.
const CLOSED: PollFlags = PollFlags::ERR.union(PollFlags::HUP);

/// The event with which `poll` reports that a socket's other end has shut down only its writing.
#[cfg(target_os = "linux")]
const HALF_CLOSED: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const HALF_CLOSED: PollFlags = PollFlags::empty();

pub(crate) async fn is_stdout_closed() -> bool {
    is_closed(io::stdout().as_fd(), PollFlags::OUT, CLOSED)
}

pub(crate) async fn is_stdin_closed() -> bool {
    is_closed(io::stdin().as_fd(), PollFlags::IN | HALF_CLOSED, CLOSED | HALF_CLOSED)
}

/// Whether `stream` reports one of the `signs`. macOS reports nothing unless it is `asked` for some event.
fn is_closed(stream: BorrowedFd<'_>, asked: PollFlags, signs: PollFlags) -> bool {
    let mut polled = [PollFd::new(&stream, asked)];
    let no_wait = Timespec::default();
    match poll(&mut polled, Some(&no_wait)) {
        Ok(_) => polled[0].revents().intersects(signs),
        // A signal or a lack of memory says nothing about the stream, and the caller checks again.
        Err(_) => false,
    }
}

/// Whether a process holds an end of our stdin or stdout, or `/proc` cannot rule that out.
pub(crate) fn may_share_a_stream(pid: u32) -> bool {
    let Ok(stdin) = fs::read_link("/proc/self/fd/0") else { return true };
    let Ok(stdout) = fs::read_link("/proc/self/fd/1") else { return true };
    let Ok(descriptors) = fs::read_dir(format!("/proc/{pid}/fd")) else { return true };

    // Both ends of a pipe have the same name in `/proc`, but the two ends of a socket do not. So
    // the comparison below could not find the other end of a socket, and rules nothing out.
    if stdin.to_string_lossy().starts_with("socket:") {
        return true;
    }

    // A descriptor that cannot be read has been closed meanwhile. Two processes that both have
    // `/dev/null` open are not connected by it.
    for descriptor in descriptors.flatten() {
        let Ok(target) = fs::read_link(descriptor.path()) else { continue };
        if (target == stdin || target == stdout) && target != Path::new("/dev/null") {
            return true;
        }
    }
    false
}

/// Whether stdout and stderr are the same file, as after `2>&1`. A stream that cannot be examined
/// counts as separate.
pub fn streams_are_one_file() -> bool {
    let Ok(stdout) = fstat(io::stdout()) else { return false };
    let Ok(stderr) = fstat(io::stderr()) else { return false };
    stdout.st_dev == stderr.st_dev && stdout.st_ino == stderr.st_ino
}

/// Lets the reader of our stdout see its end. Whatever is written later is dropped.
pub fn end_stdout() -> io::Result<()> {
    Ok(rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?)
}

/// Writes all of `bytes`. Unlike std's streams, this takes no lock, and copes with a stream that our
/// parent has left non-blocking.
pub fn write_unbuffered(stream: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    let stream = stream.as_fd();
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => wait_until_writable(stream)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Blocks until `stream` has room. It may return early, as [`write_unbuffered`] tries again anyway.
fn wait_until_writable(stream: BorrowedFd<'_>) -> io::Result<()> {
    match poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None) {
        Ok(_) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Whether a write to stderr would go ahead. True also if `poll` fails or stderr is closed, since only a full stream is known to block a
/// write.
pub fn stderr_has_room() -> bool {
    let no_wait = Timespec::default();
    let ready_count = poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&no_wait));
    ready_count != Ok(0)
}

/// Our stdin and stdout, for the runtime.
#[expect(missing_debug_implementations, reason = "the streams have none")]
pub struct AsyncStdio {
    /// Our stdin.
    pub stdin: Pin<Box<dyn AsyncRead>>,
    /// Our stdout, which must be flushed.
    pub stdout: Pin<Box<dyn AsyncWrite>>,
    /// Whether stdout is a socket, as Node gives its children.
    pub is_stdout_a_socket: bool,
    /// Must be held for as long as the streams are used.
    pub flags: OriginalFlags,
}

/// The file status flags to restore when this is dropped. We make both streams non-blocking, but other
/// processes may share them, and go on using them after us.
#[derive(Debug)]
pub struct OriginalFlags {
    stdin: OFlags,
    stdout: OFlags,
}

impl Drop for OriginalFlags {
    fn drop(&mut self) {
        if let Err(error) = fcntl_setfl(io::stdin(), self.stdin) {
            tracing::debug!("cannot restore the flags of stdin: {error}");
        }
        if let Err(error) = fcntl_setfl(io::stdout(), self.stdout) {
            tracing::debug!("cannot restore the flags of stdout: {error}");
        }
    }
}

impl AsyncStdio {
    /// Registers both streams with the runtime.
    pub fn open() -> io::Result<Self> {
        let flags =
            OriginalFlags { stdin: fcntl_getfl(io::stdin())?, stdout: fcntl_getfl(io::stdout())? };

        let stdin: Pin<Box<dyn AsyncRead>> = match StdioKind::of(io::stdin().as_fd())? {
            StdioKind::Pipe(file) => Box::pin(pipe::Receiver::from_file(file)?),
            StdioKind::Socket(socket) => Box::pin(socket),
            StdioKind::Other => Box::pin(tokio::io::stdin()),
        };
        let stdout_kind = StdioKind::of(io::stdout().as_fd())?;
        let is_stdout_a_socket = matches!(stdout_kind, StdioKind::Socket(_));
        let stdout: Pin<Box<dyn AsyncWrite>> = match stdout_kind {
            StdioKind::Pipe(file) => Box::pin(pipe::Sender::from_file(file)?),
            StdioKind::Socket(socket) => Box::pin(socket),
            StdioKind::Other => Box::pin(tokio::io::stdout()),
        };
        Ok(Self { stdin, stdout, is_stdout_a_socket, flags })
    }
}

/// What kind of file stdin or stdout is. The runtime can poll a pipe or a socket directly, which is
/// faster than tokio's own stdio, where each read and write goes through another thread.
enum StdioKind {
    Pipe(File),
    Socket(UnixStream),
    /// A regular file or a terminal.
    Other,
}

impl StdioKind {
    /// The returned pipe or socket is a duplicate of `fd`.
    fn of(fd: BorrowedFd<'_>) -> io::Result<Self> {
        let duplicate = File::from(fd.try_clone_to_owned()?);
        let file_type = duplicate.metadata()?.file_type();
        if file_type.is_socket() {
            let socket = std::os::unix::net::UnixStream::from(OwnedFd::from(duplicate));
            socket.set_nonblocking(true)?;
            Ok(Self::Socket(UnixStream::from_std(socket)?))
        } else if file_type.is_fifo() {
            Ok(Self::Pipe(duplicate))
        } else {
            Ok(Self::Other)
        }
    }
}

/// Our end of a pipe to a child's stdin.
#[derive(Debug)]
pub struct InputWriter(pipe::Sender);

/// A duplicate of the child's end of that pipe, which is never read. It keeps the pipe from breaking.
#[derive(Debug)]
pub struct InputReader(PipeReader);

/// Opens a pipe for a child's stdin.
pub fn input_pipe() -> io::Result<(InputWriter, InputReader)> {
    let (reader, writer) = io::pipe()?;
    Ok((InputWriter(pipe::Sender::from_owned_fd(writer.into())?), InputReader(reader)))
}

impl InputWriter {
    /// Takes some of the bytes, once the pipe has room.
    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }
}

impl InputReader {
    /// The child's stdin.
    pub fn for_child(&self) -> io::Result<Stdio> {
        Ok(self.0.try_clone()?.into())
    }

    /// How many bytes are in the pipe, if the system tells.
    pub fn unread_len(&self) -> Option<u64> {
        ioctl_fionread(&self.0).ok()
    }
}

/// Connects to another program's socket, in order to write to it.
pub async fn connect(socket: &str) -> io::Result<impl AsyncWrite + Unpin + use<>> {
    UnixStream::connect(socket).await
}
