//! The process that the client has started, and the worker's line to it.
//!
//! They share a socket, over which the worker sends one [`Instruction`]. Its closing tells the worker that
//! the front has been killed.

use std::future::pending;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, kill_process, waitpid};
use unwedge_cli_common::signals::StopSignals;

use crate::exit;

/// What the worker tells the front to do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Instruction {
    /// Reap the worker, and exit with this code. In a container, nobody else might reap it.
    Exit(u8),
    /// Exit with this code at once, as the worker stays for the command's jobs.
    ExitWithoutMe(u8),
    /// Reap the worker, which could not start the command, and run the real shell directly.
    BecomeTheShell,
}

impl Instruction {
    fn encode(self) -> [u8; 2] {
        match self {
            Self::Exit(code) => [b'e', code],
            Self::ExitWithoutMe(code) => [b'w', code],
            Self::BecomeTheShell => [b's', 0],
        }
    }

    fn decode([tag, code]: [u8; 2]) -> Self {
        match tag {
            b's' => Self::BecomeTheShell,
            b'w' => Self::ExitWithoutMe(code),
            _ => Self::Exit(code),
        }
    }
}

/// The worker's end of the socket.
pub(super) struct Front(UnixStream);

impl Front {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self(socket)
    }

    pub(super) fn tell(&self, instruction: Instruction) {
        if let Err(error) = (&self.0).write_all(&instruction.encode()) {
            tracing::debug!("the front has been killed: {error}");
        }
    }

    /// Completes once the front has died. It sends nothing, so only that makes the socket readable.
    pub(super) async fn died(&self) {
        if readable(&self.0).await.is_err() {
            pending::<()>().await;
        }
    }
}

/// The front's main function. It returns once the worker has sent its instruction, or has died.
pub(super) fn serve(worker: Pid, mut socket: UnixStream) -> Instruction {
    // If this fails, a signal simply kills the front, which the worker notices too.
    if let Err(error) = crate::block_on(pass_on_signals(worker, &socket)) {
        tracing::debug!("cannot pass on signals: {error}");
    }

    let mut bytes = [0; 2];
    let instruction =
        match socket.set_nonblocking(false).and_then(|()| socket.read_exact(&mut bytes)) {
            Ok(()) => Instruction::decode(bytes),
            // The worker was killed, so its keeper is ending the command.
            Err(_) => Instruction::Exit(exit::RUN_FAILED),
        };
    if !matches!(instruction, Instruction::ExitWithoutMe(_))
        && let Err(error) = retry_on_intr(|| waitpid(Some(worker), WaitOptions::empty()))
    {
        tracing::debug!("the worker is reaped already: {error}");
    }
    instruction
}

/// Passes each stop signal to the worker, until the socket is readable.
async fn pass_on_signals(worker: Pid, socket: &UnixStream) -> io::Result<()> {
    let mut stop = StopSignals::listen()?;
    loop {
        tokio::select! {
            // While the socket is open, the worker is alive, so its pid cannot be a stranger's.
            biased;
            result = readable(socket) => return result,
            signal = stop.recv() => kill_process(worker, signal)?,
        }
    }
}

/// This leaves the socket non-blocking.
async fn readable(socket: &UnixStream) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket.try_clone()?)?.readable().await
}
