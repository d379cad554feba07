//! This process's standard streams, and a pipe to a child's stdin.
//!
//! A question about an inherited pipe waits while any thread or process is blocked on the same end. So each is
//! asked on a thread of its own.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::pin::Pin;
use std::process::Stdio;
use std::sync::mpsc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::windows::named_pipe::ClientOptions;
use tokio::task::spawn_blocking;
pub use unwedge_adapter::internal::end_stdout;
use unwedge_adapter::internal::{
    Pipe, console_text, is_peer_gone, open_input, pipe_identity, unread_len_of,
};

/// How long [`InputReader::unread_len`] waits for a daemon that is still reading. It is a guess.
const PEEK_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) async fn is_stdout_closed() -> bool {
    spawn_blocking(|| is_peer_gone(io::stdout())).await.unwrap_or(false)
}

pub(crate) async fn is_stdin_closed() -> bool {
    spawn_blocking(|| is_peer_gone(io::stdin())).await.unwrap_or(false)
}

/// Nothing tells which processes have a pipe.
pub(crate) fn may_share_a_stream(_pid: u32) -> bool {
    true
}

/// Whether stdout and stderr are the same file, as after `2>&1`. A stream that cannot be examined counts as
/// separate.
pub fn streams_are_one_file() -> bool {
    if io::stdout().is_terminal() && io::stderr().is_terminal() {
        return true;
    }
    // This gives the name of a file too. Some pipes have none.
    match (pipe_identity(io::stdout()), pipe_identity(io::stderr())) {
        (Ok(stdout), Ok(stderr)) => stdout.len() > 1 && stdout == stderr,
        _ => false,
    }
}

/// Writes all of `bytes`. A console takes only text, and a file or a pipe gets them as they are.
pub fn write_unbuffered(
    mut stream: impl AsHandle + IsTerminal + Write,
    bytes: &[u8],
) -> io::Result<()> {
    if !stream.is_terminal() {
        return File::from(stream.as_handle().try_clone_to_owned()?).write_all(bytes);
    }
    stream.write_all(console_text(bytes).as_bytes())?;
    stream.flush()
}

/// Whether a write to stderr would go ahead. Nothing tells that of a pipe.
pub fn stderr_has_room() -> bool {
    io::stderr().is_terminal()
}

/// Our stdin and stdout, for the runtime.
#[expect(missing_debug_implementations, reason = "the streams have none")]
pub struct AsyncStdio {
    /// Our stdin.
    pub stdin: Pin<Box<dyn AsyncRead>>,
    /// Our stdout, which must be flushed.
    pub stdout: Pin<Box<dyn AsyncWrite>>,
    /// Node gives its children plain pipes here.
    pub is_stdout_a_socket: bool,
    /// Must be held for as long as the streams are used.
    pub flags: OriginalFlags,
}

/// The streams are used as they are, so there is nothing to restore.
#[derive(Debug)]
pub struct OriginalFlags;

impl AsyncStdio {
    /// Both streams are served by tokio's threads.
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            stdin: Box::pin(tokio::io::stdin()),
            stdout: Box::pin(tokio::io::stdout()),
            is_stdout_a_socket: false,
            flags: OriginalFlags,
        })
    }
}

/// Our end of a pipe to a child's stdin.
#[derive(Debug)]
pub struct InputWriter(Pipe);

/// A duplicate of the child's end of that pipe, which is never read. It keeps the pipe from breaking.
#[derive(Debug)]
pub struct InputReader(OwnedHandle);

/// Opens a pipe for a child's stdin.
pub fn input_pipe() -> io::Result<(InputWriter, InputReader)> {
    let (writer, reader) = open_input()?;
    Ok((InputWriter(writer), InputReader(reader)))
}

impl InputWriter {
    /// Takes some of the bytes, once the pipe has room.
    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.poll_write(cx, bytes)
    }
}

impl InputReader {
    /// The child's stdin.
    pub fn for_child(&self) -> io::Result<Stdio> {
        Ok(self.0.try_clone()?.into())
    }

    /// How many bytes are in the pipe, if the system tells.
    pub fn unread_len(&self) -> Option<u64> {
        let reader = self.0.try_clone().ok()?;
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new()
            .spawn(move || sender.send(unread_len_of(reader) as u64))
            .ok()?;
        receiver.recv_timeout(PEEK_TIMEOUT).ok()
    }
}

/// Connects to another program's named pipe, in order to write to it.
pub async fn connect(socket: &str) -> io::Result<impl AsyncWrite + Unpin + use<>> {
    ClientOptions::new().open(socket)
}
