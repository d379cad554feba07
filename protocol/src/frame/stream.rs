//! Framing: on a stream, each frame is its length in 4 big-endian bytes, and then that much JSON.
//!
//! A [`Decoder`] buffers what has been read, and an [`Outbox`] what is to be written. A broker has
//! both for each of thousands of connections, so both give memory back as they drain.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::limits::FRAME;

/// The size of the length that comes before each frame.
const HEADER_BYTES: usize = 4;

/// The error for a frame over [`FRAME`], with its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame of {0} bytes is over the limit of {FRAME}")]
pub struct TooLong(pub usize);

/// Bytes that are added at the back and consumed from the front, in one contiguous slice.
#[derive(Clone, Debug, Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// How many of `bytes` have been consumed. They stay there until [`Self::compact`].
    consumed: usize,
}

impl Buffer {
    /// The capacity that an idle connection may keep. A usual frame fits, and so takes no
    /// allocation.
    const IDLE_CAPACITY: usize = 2048;

    fn unconsumed(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// Drops the consumed bytes once they are at least half of the buffer. That moves the rest to
    /// the front, and waiting until then means that each byte moves once on average.
    fn compact(&mut self) {
        if self.consumed * 2 < self.bytes.len() {
            return;
        }
        self.bytes.drain(..self.consumed);
        self.consumed = 0;

        // Shrinking does not wait for the buffer to be empty, as its last bytes may stay for long.
        // Shrinking at a quarter full, and to half full, keeps the next push from growing it again.
        let is_mostly_empty = self.bytes.len() < self.bytes.capacity() / 4;
        if is_mostly_empty {
            self.bytes.shrink_to((2 * self.bytes.len()).max(Self::IDLE_CAPACITY));
        }
    }
}

/// Finds the frames in a stream that arrives in pieces of any size.
#[derive(Clone, Debug, Default)]
pub struct Decoder {
    /// Its unconsumed bytes always start at a frame's header.
    buffer: Buffer,
}

impl Decoder {
    /// Adds the next piece of the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.compact();
        self.buffer.bytes.extend_from_slice(bytes);
    }

    /// Takes the next frame's JSON, if all of it has arrived. An error is final: the stream cannot
    /// be followed past it.
    pub fn next_frame(&mut self) -> Result<Option<&[u8]>, TooLong> {
        let Some(length) = self.whole_frame_length()? else {
            self.buffer.compact();
            return Ok(None);
        };
        let start = self.buffer.consumed + HEADER_BYTES;
        let end = start + length;
        self.buffer.consumed = end;
        Ok(Some(&self.buffer.bytes[start..end]))
    }

    /// Undoes the last call of [`Self::next_frame`], which gave a frame of this length. There must
    /// have been no [`Self::push`] since, as that may drop the frame's bytes.
    pub(crate) fn put_back(&mut self, length: usize) {
        self.buffer.consumed -= HEADER_BYTES + length;
        debug_assert_eq!(self.whole_frame_length(), Ok(Some(length)));
    }

    /// Whether [`Self::next_frame`] would give a frame or an error without more input.
    pub fn is_ready(&self) -> bool {
        self.whole_frame_length() != Ok(None)
    }

    /// The length of the next frame, if all of it has arrived.
    fn whole_frame_length(&self) -> Result<Option<usize>, TooLong> {
        let Some((header, body)) = self.buffer.unconsumed().split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*header) as usize;
        if length > FRAME {
            return Err(TooLong(length));
        }
        if body.len() < length {
            return Ok(None);
        }
        Ok(Some(length))
    }
}

/// Frames that wait to be written.
///
/// Their bytes are kept in chunks of a bounded size. If each outbox grew as one allocation, many of
/// them growing at once would leave as much memory again in holes that the allocator cannot reuse.
///
/// # Invariants
///
/// - No chunk holds more than `CHUNK_BYTES`, and none of `later_chunks` is empty.
/// - `first_chunk` has unwritten bytes unless the whole outbox is empty.
/// - `size` is the number of unwritten bytes in all chunks.
#[derive(Clone, Debug, Default)]
pub struct Outbox {
    /// The chunk that is being written.
    first_chunk: Buffer,
    later_chunks: VecDeque<Vec<u8>>,
    size: usize,
    /// How many bytes have ever been written.
    written: u64,
}

impl Outbox {
    /// Large enough that one write carries many frames, and small beside a backlog of megabytes.
    const CHUNK_BYTES: usize = 64 << 10;

    /// Adds a frame.
    pub fn push(&mut self, json: &str) -> Result<(), TooLong> {
        if json.len() > FRAME {
            return Err(TooLong(json.len()));
        }
        let header = (json.len() as u32).to_be_bytes();
        self.append(&header, json.len());
        self.append(json.as_bytes(), 0);
        Ok(())
    }

    /// Adds bytes, starting new chunks as needed. If that takes an allocation, it also makes room
    /// for the `bytes_to_follow` that the caller is about to add.
    fn append(&mut self, mut bytes: &[u8], bytes_to_follow: usize) {
        self.size += bytes.len();
        loop {
            let chunk = self.later_chunks.back_mut().unwrap_or(&mut self.first_chunk.bytes);
            let room = Self::CHUNK_BYTES - chunk.len();

            let needed = room.min(bytes.len() + bytes_to_follow);
            if chunk.capacity() - chunk.len() < needed {
                // The chunk at least doubles, as a `Vec` does, but never grows past its bound.
                chunk.reserve_exact(needed.max(chunk.len()).min(room));
            }

            let (fitting, rest) = bytes.split_at(room.min(bytes.len()));
            chunk.extend_from_slice(fitting);
            if rest.is_empty() {
                return;
            }
            self.later_chunks.push_back(Vec::new());
            bytes = rest;
        }
    }

    /// The bytes to write next. More may follow them, but this is empty only if nothing waits.
    pub fn pending(&self) -> &[u8] {
        self.first_chunk.unconsumed()
    }

    /// How many bytes wait in all.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Notes that the first `count` bytes of [`Self::pending`] were written.
    pub fn advance(&mut self, count: usize) {
        assert!(count <= self.pending().len(), "wrote more than was pending");
        self.first_chunk.consumed += count;
        self.size -= count;
        self.written += count as u64;

        if self.pending().is_empty()
            && let Some(bytes) = self.later_chunks.pop_front()
        {
            self.first_chunk = Buffer { bytes, consumed: 0 };
        }
        self.first_chunk.compact();
        debug_assert_eq!(self.pending().is_empty(), self.size == 0);
    }

    /// How many bytes have ever been written.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Drops all that waits, without counting it as written.
    pub fn discard(&mut self) {
        *self = Self { written: self.written, ..Self::default() };
    }

    /// Panics if an invariant is broken. It walks all chunks, so it is for tests.
    pub fn assert_invariants(&self) {
        assert!(self.first_chunk.bytes.len() <= Self::CHUNK_BYTES);
        for chunk in &self.later_chunks {
            assert!((1..=Self::CHUNK_BYTES).contains(&chunk.len()));
        }
        assert!(!self.pending().is_empty() || self.later_chunks.is_empty());

        let later_bytes: usize = self.later_chunks.iter().map(Vec::len).sum();
        assert_eq!(self.size, self.pending().len() + later_bytes);
    }
}
