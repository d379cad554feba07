//! Writes a run's output to our own streams.
//!
//! The writes happen on other threads, so a reader that stalls cannot delay the run's timeout.

use std::borrow::Cow;
use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::task::spawn_blocking;
use unwedge_cli_common::report::{had_leftovers, may_have_kept_processes};
use unwedge_cli_common::stdio::{end_stdout, streams_are_one_file, write_unbuffered};
use unwedge_tokio::{Chunk, Outcome, Output, Report, Running, Stream};

use crate::output::stderr;

static STREAMS_ARE_ONE_FILE: LazyLock<bool> = LazyLock::new(streams_are_one_file);

/// Waits for the report, and prints it as one JSON object.
pub async fn as_json(running: &Running) -> io::Result<()> {
    let report = running.wait().await;
    let mut line = serde_json::to_vec(&report)?;
    line.push(b'\n');
    write_stdout(line).await
}

/// Prints the output of a run that has this `timeout`.
///
/// The head of each stream is sure to be kept, so it is printed as it comes. The truncation line and
/// the tail are known only at the end. Last comes whatever the exit code cannot say.
pub async fn as_text(running: &Running, timeout: Duration) -> io::Result<()> {
    let mut stdout_shown = 0;
    let mut stderr_shown = 0;
    let mut heads = running.chunks().head_only();
    // The cap drops nothing from a head, so no `Chunk::Missed` comes to end this loop early.
    while let Some(Chunk::Data { stream, bytes, .. }) = heads.next().await {
        if stream == Stream::Stdout {
            stdout_shown += bytes.len();
            write_stdout(bytes).await?;
        } else {
            stderr_shown += bytes.len();
            write_stderr(bytes).await?;
        }
    }

    // What has been shown of each stream is the start of what the report has.
    let report = running.wait().await;
    write_stdout(printable(report.stdout())[stdout_shown..].to_vec()).await?;

    let programs_stderr = printable(report.stderr());
    let remarks = remarks(&report);
    let mut rest = programs_stderr[stderr_shown..].to_vec();
    let ends_mid_line = programs_stderr.last().is_some_and(|&byte| byte != b'\n');
    if ends_mid_line && !remarks.is_empty() {
        rest.push(b'\n');
    }
    rest.extend_from_slice(remarks.as_bytes());
    write_stderr(rest).await?;

    if !programs_stderr.is_empty() {
        // A caller may read stderr only once stdout has ended.
        if let Err(error) = end_stdout() {
            tracing::debug!("cannot close stdout: {error}");
        }
        // A slow reader of stderr gets the part of the timeout that the program has not used.
        let time_left = timeout.saturating_sub(report.duration());
        spawn_blocking(move || stderr::flush_allowing_pauses(time_left)).await?;
    }
    Ok(())
}

/// Our own lines about the run. There are none if the program has exited and left nothing behind,
/// unless the spill file is incomplete.
fn remarks(report: &Report) -> String {
    let mut remarks = String::new();

    if let Some(spill) = report.spill()
        && spill.is_truncated()
    {
        remarks += &format!(
            "unwedge: {:?} holds only the first {} bytes: {}\n",
            spill.path(),
            spill.written(),
            spill.error().unwrap_or("it reached --spill-limit"),
        );
    }

    let left_processes = had_leftovers(report) || may_have_kept_processes(report);
    if report.outcome() != Outcome::Exited || left_processes {
        remarks += &format!("unwedge: {report:#}\n");
    }
    remarks
}

/// Waits for the reader, however slow it is.
async fn write_stdout(bytes: Vec<u8>) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    spawn_blocking(move || write_unbuffered(io::stdout(), &bytes)).await?
}

/// Only queues the bytes, so that stdout flows even if nobody reads stderr. But if both streams are
/// one file, their order matters, and so this waits for the reader as [`write_stdout`] does.
async fn write_stderr(bytes: Vec<u8>) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    if !*STREAMS_ARE_ONE_FILE {
        stderr::relay(&bytes);
        return Ok(());
    }

    let written = spawn_blocking(move || write_unbuffered(io::stderr(), &bytes)).await?;
    if let Err(error) = written {
        // Losing the reader of stderr is no reason to stop the program.
        tracing::debug!("cannot write to stderr: {error}");
    }
    Ok(())
}

/// What is printed of a stream: its bytes. If `--clean` has dropped text that the program
/// overwrote, such as the old states of a progress bar, a last line says so.
fn printable(output: &Output) -> Cow<'_, [u8]> {
    if output.overwritten() == 0 {
        return Cow::Borrowed(output.bytes());
    }
    // `Output::text` adds that line, and replaces NUL and invalid UTF-8. Text is overwritten only
    // under `--clean`, whose output has neither, so the bytes that were shown already still match.
    Cow::Owned(output.text().into_bytes())
}
