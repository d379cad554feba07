//! Writes a run's output to our own streams, off the thread that supervises the child.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use unwedge_tokio::{Chunk, Outcome, Report, Running, Stream};

use super::json;

/// Prints the report as one JSON object, once there is one.
pub async fn as_json(running: &Running) -> io::Result<()> {
    let line = format!("{}\n", json::of_report(&running.wait().await));
    write(Stream::Stdout, line.into()).await
}

/// Prints each stream's head as it comes, then the rest, then whatever the exit code cannot say.
pub async fn as_text(running: &Running) -> io::Result<()> {
    let (mut heads, mut shown_out, mut shown_err) = (running.chunks().head_only(), 0, 0);
    while let Some(Chunk::Data { stream, bytes, .. }) = heads.next().await {
        *(if stream == Stream::Stdout { &mut shown_out } else { &mut shown_err }) += bytes.len();
        write(stream, bytes).await?;
    }
    let report = running.wait().await;
    write(Stream::Stdout, report.stdout().bytes_with_notice()[shown_out..].to_vec()).await?;

    let (mut stderr, notices) =
        (report.stderr().bytes_with_notice().into_owned(), notices(&report));
    if !notices.is_empty() && stderr.last().is_some_and(|last| *last != b'\n') {
        stderr.push(b'\n');
    }
    write(Stream::Stderr, [&stderr[shown_err..], notices.as_bytes()].concat()).await
}

fn notices(report: &Report) -> String {
    let plain = report.outcome() == Outcome::Exited
        && report.descendants_ended() == 0
        && report.survivors().is_empty();
    let mut notices = if plain { String::new() } else { format!("unwedge: {report}\n") };
    if let Some(spill) = report.spill().filter(|spill| spill.is_truncated()) {
        let (path, bytes) = (spill.path(), spill.written());
        let why = spill.error().unwrap_or("it reached --spill-limit");
        notices += &format!("unwedge: {path:?} holds only the first {bytes} bytes: {why}\n");
    }
    notices
}

async fn write(stream: Stream, bytes: Vec<u8>) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    tokio::task::spawn_blocking(move || match stream {
        Stream::Stdout => write_all(io::stdout().as_fd(), &bytes),
        // Nobody reading stderr is no reason to stop the work.
        _ => write_all(io::stderr().as_fd(), &bytes).or(Ok(())),
    })
    .await?
}

/// Unlike std's, this holds no lock that a warning would wait for, and copes with a stream that our
/// parent left non-blocking.
fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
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
