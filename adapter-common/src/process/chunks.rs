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
use super::output::{SharedOutput, Watcher};
use super::timer::Timer;
use crate::clock::real_now;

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
    /// Bytes that fell to the cap before this reader came for them.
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
/// It reads from what the run keeps, so it never holds up the child, and buffers nothing. A reader
/// always gets the head. One that then falls behind by more than the tail is told what it missed.
/// Dropping any of its futures loses nothing.
pub struct Chunks {
    watcher: Watcher,
    cursor: Cursor,
}

/// Why there is no use in waiting on.
#[derive(Clone, Copy)]
enum Over {
    Run,
    Patience,
}

/// A search in a run's transcript, which ends when this is dropped.
struct ActiveSearch {
    output: SharedOutput,
    id: SearchId,
}

impl ActiveSearch {
    fn begin(output: SharedOutput, cursor: Cursor, text: &str) -> Self {
        let id = output.transcript(|transcript| cursor.search(transcript, text));
        Self { output, id }
    }
}

impl Drop for ActiveSearch {
    fn drop(&mut self) {
        self.output.transcript(|transcript| transcript.end_search(self.id));
    }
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

    /// Reads what is new, once `patience` has passed, `max_bytes` have come or the run has ended.
    /// What does not fit stays for the next call. A size under 4 counts as 4.
    #[doc = example!(start)]
    /// let job = Command::shell("echo abcdef; sleep 60").spawn()?;
    /// let mut output = job.chunks();
    /// assert_eq!(output.read(Duration::from_secs(30), 4).await.text(), "abcd");
    /// assert_eq!(output.read(Duration::ZERO, 4096).await.text(), "ef\n");
    #[doc = example!(end)]
    pub async fn read(&mut self, patience: Duration, max_bytes: usize) -> Excerpt {
        self.wait(patience, |cursor, transcript, over| {
            let is_due = over.is_some() || cursor.has(transcript, max_bytes);
            is_due.then(|| cursor.read(transcript, max_bytes))
        })
        .await
    }

    /// Waits up to `patience` for a text to appear on either stream, and reads up to its end. If it
    /// does not, nothing is read.
    ///
    /// From its first poll, it sees each byte that comes, whatever the cap. Of earlier output it sees
    /// what is still kept, and its error tells how much it missed.
    #[doc = example!(start)]
    /// let server = Command::shell("echo starting; echo listening on 8080 >&2; sleep 60").spawn()?;
    /// server.chunks().read_until("listening on", Duration::from_secs(30)).await?;
    #[doc = example!(end)]
    pub async fn read_until(
        &mut self,
        text: &str,
        patience: Duration,
    ) -> Result<Excerpt, ReadError> {
        let search = ActiveSearch::begin(self.watcher.output().clone(), self.cursor, text);
        self.wait(patience, |cursor, transcript, over| {
            if let Some(excerpt) = cursor.read_until(transcript, search.id) {
                return Some(Ok(excerpt));
            }
            let missed = transcript.missed_by(search.id);
            match over {
                Some(Over::Run) => Some(Err(ReadError::Ended { text: text.into(), missed })),
                Some(Over::Patience) => {
                    Some(Err(ReadError::TimedOut { text: text.into(), patience, missed }))
                }
                None => None,
            }
        })
        .await
    }

    /// Calls `look` at each change, until it gives something.
    async fn wait<T>(
        &mut self,
        patience: Duration,
        mut look: impl FnMut(&mut Cursor, &mut Transcript, Option<Over>) -> Option<T>,
    ) -> T {
        let (deadline, mut timer) = (real_now() + patience, Timer::default());
        poll_fn(|cx| {
            let late = timer.poll_until(cx, deadline).is_ready().then_some(Over::Patience);
            self.watcher.poll(cx, |state| {
                let over = state.report.as_ref().map(|_| Over::Run).or(late);
                look(&mut self.cursor, &mut state.transcript, over)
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
            Some((stream, Piece::Bytes(bytes))) => Some(Some(Chunk::Data { stream, bytes })),
            Some((stream, Piece::Missed(count))) => Some(Some(Chunk::Missed { stream, count })),
            Some(_) => unreachable!("the core is pinned to this version"),
            None => state.report.is_some().then_some(None),
        })
    }
}

impl fmt::Debug for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}
