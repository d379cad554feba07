//! A child's two output streams, and values that are kept for each of them.

use core::ops::{Index, IndexMut};

/// One of a child's output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stream {
    /// Standard output, and standard error too if the two are merged or are a terminal.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    pub(super) const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub(super) fn other(self) -> Self {
        match self {
            Self::Stdout => Self::Stderr,
            Self::Stderr => Self::Stdout,
        }
    }
}

/// One value for each stream, indexed by [`Stream`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PerStream<T> {
    pub(super) stdout: T,
    pub(super) stderr: T,
}

/// A position in each stream, as the number of bytes that come before it.
pub(super) type Offsets = PerStream<u64>;

impl<T> PerStream<T> {
    pub(super) fn from_fn(value_for: impl Fn(Stream) -> T) -> Self {
        Self { stdout: value_for(Stream::Stdout), stderr: value_for(Stream::Stderr) }
    }
}

impl<T> Index<Stream> for PerStream<T> {
    type Output = T;

    fn index(&self, stream: Stream) -> &T {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }
}

impl<T> IndexMut<Stream> for PerStream<T> {
    fn index_mut(&mut self, stream: Stream) -> &mut T {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }
}
