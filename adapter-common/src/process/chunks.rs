//! `Chunks`, a reader that follows a run's output.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::StreamExt;
use unwedge_core::run::internal::{Cursor, SearchId, Transcript};
use unwedge_core::run::{Excerpt, Piece, Stream};

use super::error::ReadError;
use super::shared_output::{SharedOutput, Watcher};
use super::timer::Timer;
use crate::clock::real_now;

/// How much of the unread output a [`ReadError`] carries, in bytes: about two screens of text.
const LATEST_OUTPUT_LEN: usize = 4 << 10;

/// The next part of a run's output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chunk {
    /// Bytes that the child wrote. No character is split between two chunks.
    #[non_exhaustive]
    Data {
        /// Where it wrote them.
        stream: Stream,
        /// The bytes.
        bytes: Vec<u8>,
    },
    /// Bytes that were dropped because of the cap before this reader came for them.
    #[non_exhaustive]
    Missed {
        /// Where they were written.
        stream: Stream,
        /// How many.
        count: u64,
    },
}

/// Follows both streams of a run from their start, in the order in which they were read, and ends
/// when the run has. It is also a `futures` stream.
///
/// It reads from what the run keeps, so it never holds up the child, and buffers nothing. The run
/// keeps each stream's first bytes, the *head*, and its latest bytes, the *tail*: see
/// [`Keep`](crate::Keep). A reader always gets the head. A reader that then falls behind by more than
/// the tail is told what it missed. [`Keep::Head`](crate::Keep::Head) keeps no tail, so all bytes
/// past the cap are missed.
///
/// | Method | Returns |
/// | --- | --- |
/// | [`next`](Self::next) | The next bytes of one stream |
/// | [`read_some`](Self::read_some) | Text, as soon as there is any |
/// | [`read`](Self::read) | The text that has come within a time |
/// | [`read_until`](Self::read_until) | Text up to a prompt or another awaited text |
///
/// Dropping any of these futures loses nothing. A timeout is a `Duration`, or `None` for no limit.
///
/// # The order of the streams
///
/// Two pipes cannot tell the true order of writes that are close together, whereas
/// [`merge`](crate::Command::merge) and a [terminal](crate::Command::pty) can. The order is kept for
/// 32,768 switches between the streams. Past that, a late reader gets the middle of the output one
/// stream after the other.
///
/// # Clean text
///
/// With [`clean`](crate::Command::clean), `next` gives whole lines. The other methods also give an
/// unfinished line, such as a prompt. If the child then rewrites that line, its new state comes as a
/// line of its own.
///
/// [`Output::text`](crate::Output::text) ends with a line such as `[overwritten: 3 bytes omitted]` if
/// the child has written over some of its text. This reader gives no such line.
pub struct Chunks {
    watcher: Watcher,
    cursor: Cursor,
}

/// Whether a read can go on waiting for more output.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WaitState {
    CanWait,
    TimedOut,
    RunEnded,
}

impl Chunks {
    pub(super) fn new(output: SharedOutput) -> Self {
        Self { watcher: Watcher::new(output), cursor: Cursor::default() }
    }

    /// Gives only each stream's head: bytes that are sure to start its [`Output`](crate::Output) in
    /// the report.
    #[must_use]
    pub fn head_only(self) -> Self {
        Self { cursor: self.cursor.head_only(), ..self }
    }

    /// The next chunk, or `None` after the last. Clean text comes in whole lines.
    pub async fn next(&mut self) -> Option<Chunk> {
        StreamExt::next(self).await
    }

    /// Reads what is new as soon as there is anything, up to `max_bytes`. The excerpt is empty only
    /// if `timeout` has passed or the run has ended first.
    ///
    /// What does not fit stays for the next read. A read never splits a UTF-8 character, and one can
    /// take 4 bytes, so a smaller `max_bytes` is raised to 4.
    #[doc = example!(start)]
    /// let job = Command::shell("echo working; sleep 60").spawn()?;
    /// let mut output = job.chunks();
    /// assert_eq!(output.read_some(Duration::from_secs(30), 4096).await.text(), "working\n");
    #[doc = example!(end)]
    pub async fn read_some(
        &mut self,
        timeout: impl Into<Option<Duration>>,
        max_bytes: usize,
    ) -> Excerpt {
        let timeout = timeout.into().unwrap_or(Duration::MAX);
        self.wait(timeout, |cursor, transcript, wait_state| {
            let excerpt = cursor.read(transcript, max_bytes);
            if excerpt.text().is_empty() && wait_state == WaitState::CanWait {
                return Poll::Pending;
            }
            Poll::Ready(excerpt)
        })
        .await
    }

    /// Collects output until `timeout` has passed, `max_bytes` have come or the run has ended. To
    /// return at the first output, use [`read_some`](Self::read_some).
    ///
    /// What does not fit stays for the next read. A read never splits a UTF-8 character, and one can
    /// take 4 bytes, so a smaller `max_bytes` is raised to 4.
    #[doc = example!(start)]
    /// let job = Command::shell("echo abcdef; sleep 60").spawn()?;
    /// let mut output = job.chunks();
    /// assert_eq!(output.read(Duration::from_secs(30), 4).await.text(), "abcd");
    /// assert_eq!(output.read(Duration::ZERO, 4096).await.text(), "ef\n");
    #[doc = example!(end)]
    pub async fn read(
        &mut self,
        timeout: impl Into<Option<Duration>>,
        max_bytes: usize,
    ) -> Excerpt {
        let timeout = timeout.into().unwrap_or(Duration::MAX);
        self.wait(timeout, |cursor, transcript, wait_state| {
            if wait_state == WaitState::CanWait && !cursor.can_fill(transcript, max_bytes) {
                return Poll::Pending;
            }
            Poll::Ready(cursor.read(transcript, max_bytes))
        })
        .await
    }

    /// Waits up to `timeout` for a text to appear on either stream, and reads up to its end.
    ///
    /// It searches the unread output that the run still keeps and then, from its first poll, each new
    /// byte before the cap can drop it. (A flood of output is therefore drained more slowly
    /// meanwhile.) The excerpt always ends with the text, after a truncation line if the cap has
    /// dropped what came before.
    ///
    /// With [`clean`](crate::Command::clean), a child can print the text and write over it before this
    /// task next runs, as `printf 'ready\rbusy!'` does to `ready`. If this was already waiting, the
    /// text is still found, and both states of the line are kept. That holds only for a text within
    /// one line: a text with a `\n` in it can be missed when it is written over.
    ///
    /// # Errors
    ///
    /// If the time passes or the run ends first, nothing is read. The error has the
    /// [latest output](ReadError::latest_output), and tells how many bytes could not be searched.
    #[doc = example!(start)]
    /// let server = Command::shell("echo starting; echo listening on 8080 >&2; sleep 60").spawn()?;
    /// server.chunks().read_until("listening on", Duration::from_secs(30)).await?;
    #[doc = example!(end)]
    pub async fn read_until(
        &mut self,
        text: &str,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Excerpt, ReadError> {
        let timeout = timeout.into().unwrap_or(Duration::MAX);
        let search = ActiveSearch::begin(self.watcher.output().clone(), self.cursor, text);
        self.wait(timeout, |cursor, transcript, wait_state| {
            if let Some(excerpt) = cursor.read_until(transcript, search.id) {
                return Poll::Ready(Ok(excerpt));
            }
            let error = match wait_state {
                WaitState::CanWait => return Poll::Pending,
                WaitState::TimedOut => ReadError::timed_out(text, timeout),
                WaitState::RunEnded => ReadError::ended(text),
            };
            let missed = transcript.missed_by(search.id);
            let latest_output = cursor.peek_latest(transcript, LATEST_OUTPUT_LEN);
            Poll::Ready(Err(error.with_missed(missed).with_latest_output(latest_output)))
        })
        .await
    }

    /// Runs `try_read` now and after each change to the output, until it is ready. It must be ready
    /// whenever it is given a state other than [`WaitState::CanWait`].
    async fn wait<T>(
        &mut self,
        timeout: Duration,
        mut try_read: impl FnMut(&mut Cursor, &mut Transcript, WaitState) -> Poll<T>,
    ) -> T {
        // The sum saturates, so `Duration::MAX` gives a deadline that is never reached.
        let deadline = real_now() + timeout;
        let mut timer = Timer::default();
        poll_fn(|cx| {
            let has_timed_out = timer.poll_until(cx, deadline).is_ready();
            self.watcher.poll(cx, |state| {
                let wait_state = if state.is_finished() {
                    WaitState::RunEnded
                } else if has_timed_out {
                    WaitState::TimedOut
                } else {
                    WaitState::CanWait
                };
                try_read(&mut self.cursor, &mut state.transcript, wait_state)
            })
        })
        .await
    }
}

impl futures_lite::Stream for Chunks {
    type Item = Chunk;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Chunk>> {
        let Self { watcher, cursor } = self.get_mut();
        watcher.poll(cx, |state| match cursor.next(&mut state.transcript) {
            Some((stream, piece)) => Poll::Ready(Some(chunk_of(stream, piece))),
            None if state.is_finished() => Poll::Ready(None),
            None => Poll::Pending,
        })
    }
}

fn chunk_of(stream: Stream, piece: Piece) -> Chunk {
    match piece {
        Piece::Bytes(bytes) => Chunk::Data { stream, bytes },
        Piece::Missed(count) => Chunk::Missed { stream, count },
        _ => unreachable!("the core is pinned to this version, which has no other piece"),
    }
}

/// A clone reads on from the same place, by itself.
impl Clone for Chunks {
    fn clone(&self) -> Self {
        Self { watcher: Watcher::new(self.watcher.output().clone()), cursor: self.cursor }
    }
}

impl fmt::Debug for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

/// A search in a run's transcript, which ends when this is dropped.
struct ActiveSearch {
    output: SharedOutput,
    id: SearchId,
}

impl ActiveSearch {
    fn begin(output: SharedOutput, cursor: Cursor, text: &str) -> Self {
        let id = output.with_transcript(|transcript| cursor.search(transcript, text));
        Self { output, id }
    }
}

impl Drop for ActiveSearch {
    fn drop(&mut self) {
        self.output.with_transcript(|transcript| transcript.end_search(self.id));
    }
}
