//! Writes a run's output to our own streams, off the thread that supervises the child.

use std::io;
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::fstat;
use unwedge_cli_common::message::had_leftovers;
use unwedge_tokio::{Chunk, Outcome, Report, Running, Stream};

use crate::shared::log;

/// Prints the report as one JSON object, once there is one.
pub async fn as_json(running: &Running) -> io::Result<()> {
    let line = format!("{}\n", serde_json::to_string(&running.wait().await)?);
    write(Stream::Stdout, line.into()).await
}

/// Prints each stream's head as it comes, then the rest, then whatever the exit code cannot say.
pub async fn as_text(running: &Running, timeout: Duration) -> io::Result<()> {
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
    write(Stream::Stderr, [&stderr[shown_err..], notices.as_bytes()].concat()).await?;
    if !stderr.is_empty() {
        // A slow reader gets the time that the program has not used.
        let left = timeout.saturating_sub(report.duration());
        tokio::task::spawn_blocking(move || log::flush(left)).await?;
    }
    Ok(())
}

fn notices(report: &Report) -> String {
    let plain =
        report.outcome() == Outcome::Exited && !had_leftovers(report) && report.kept().is_empty();
    let mut notices = String::new();
    if let Some(spill) = report.spill().filter(|spill| spill.is_truncated()) {
        let (path, bytes) = (spill.path(), spill.written());
        let why = spill.error().unwrap_or("it reached --spill-limit");
        notices += &format!("unwedge: {path:?} holds only the first {bytes} bytes: {why}\n");
    }
    if !plain {
        notices += &format!("unwedge: {report:#}\n");
    }
    notices
}

async fn write(stream: Stream, bytes: Vec<u8>) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    // As after `2>&1`, the order counts, and a reader such as a pager may take its time.
    static IS_SHARED: LazyLock<bool> = LazyLock::new(|| {
        let [out, err] = [fstat(io::stdout()), fstat(io::stderr())];
        out.is_ok_and(|out| {
            err.is_ok_and(|err| (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino))
        })
    });
    if stream != Stream::Stdout && !*IS_SHARED {
        log::relay(&bytes);
        return Ok(());
    }
    tokio::task::spawn_blocking(move || match stream {
        Stream::Stdout => log::write_all(io::stdout().as_fd(), &bytes),
        // A reader that has gone is no reason to stop the work.
        _ => log::write_all(io::stderr().as_fd(), &bytes).or(Ok(())),
    })
    .await?
}
