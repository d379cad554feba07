//! Internal: `unwedge bridge`, the child process that does the work of the Python and TypeScript packages.
//!
//! Its *host* is the user's program. The two speak JSON-RPC 2.0, one message on a line. A bridge ships with
//! its client, so this protocol may change in any release.
//!
//! - Requests take effect in the order of their lines, and are answered as they finish.
//! - A request that makes something lasting, such as a session or a slot, gives that its own id. So `close`
//!   with that id is right at any time: it gives up the request, or else ends what the request has made.
//! - Output moves only when the host asks for it, so a slow reader holds up no other.
//! - What a read has returned counts as read once the host sends `ack`, and `close` puts it back. So a
//!   cancel that crosses the answer loses nothing.
//!
//! | Module | Owns |
//! | --- | --- |
//! | `request`, `answer`, `error` | The forms of the messages |
//! | `server` | The open requests and the lasting things, by id |
//! | `receipt` | The undoing of a read |
//! | `job` | A future that starts and stops at once |
//! | `host` | The host's folder and environment |
//! | `command`, `process` | The options of a run; a child that the host talks to |
//! | `hub`, `member`, `slot` | Sessions, their waits, and their slots |
//!
//! Which waits the host's nested blocks stand for is decided in the core's `session::nesting`.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]

mod answer;
mod command;
mod error;
mod host;
mod hub;
mod job;
mod member;
mod process;
mod receipt;
mod request;
mod server;
mod slot;

use std::io;
use std::rc::Rc;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::LocalSet;
use unwedge_adapter::internal::ancestry::parent_id;
use unwedge_cli_common::signals::StopSignals;
use unwedge_cli_common::stdio::AsyncStdio;
use unwedge_cli_common::{departure, descriptors};

use crate::server::Server;

/// The size of a pipe's buffer, and so the most that one read can give.
const READ_SIZE: usize = 64 << 10;

/// A run takes more descriptors here than the host's own child would, and each session on a broker takes one.
/// Runs inherit the limit, and some programs loop up to it, so it is not raised as far as it could be.
const MAX_OPEN_FILES: u64 = 10_240;

/// Serves the parent process on stdin and stdout until it has gone, and then ends all that it had begun.
pub async fn serve() -> io::Result<()> {
    let host = parent_id();
    let mut stop = StopSignals::listen()?;
    // The host may leave its folder and delete it, which Windows refuses while anyone is in there.
    std::env::set_current_dir("/")?;
    descriptors::raise_limit(MAX_OPEN_FILES);
    let AsyncStdio { stdin, stdout, flags: _flags, .. } = AsyncStdio::open()?;

    // The queue is bounded by the host, as it has one line for each open request.
    let (answers, queue) = mpsc::unbounded_channel();
    let server = Rc::new(Server::new(host, answers));
    let work = async {
        let result = tokio::select! {
            result = read_requests(stdin, &server) => result,
            result = write_answers(stdout, queue) => result,
            // A fork of the host may keep our stdin open.
            () = departure::parent_exited(host) => Ok(()),
            _ = stop.recv() => Ok(()),
        };
        server.shut_down();
        result
    };
    match LocalSet::new().run_until(work).await {
        // A host that exits need not read its last answers.
        Err(error) if is_hangup(&error) => Ok(()),
        result => result,
    }
}

fn is_hangup(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

async fn read_requests(stdin: impl AsyncRead + Unpin, server: &Rc<Server>) -> io::Result<()> {
    let mut stdin = BufReader::with_capacity(READ_SIZE, stdin);
    loop {
        let mut line = Vec::new();
        stdin.read_until(b'\n', &mut line).await?;
        // The host has gone, perhaps in the middle of a line.
        if !line.ends_with(b"\n") {
            return Ok(());
        }
        server.handle_line(&line)?;
    }
}

async fn write_answers(
    mut stdout: impl AsyncWrite + Unpin,
    mut queue: UnboundedReceiver<String>,
) -> io::Result<()> {
    while let Some(line) = queue.recv().await {
        stdout.write_all(line.as_bytes()).await?;
        stdout.flush().await?;
    }
    Ok(())
}
