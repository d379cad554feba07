//! Framing: a 4-byte big-endian length, then that much JSON.

use crate::limits::FRAME;
use crate::prelude::*;

/// A frame over [`FRAME`], with its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame of {0} bytes is over the limit of {FRAME}")]
pub struct TooLong(pub usize);

/// Bytes that join at the back and leave from the front.
#[derive(Clone, Debug, Default)]
struct Queue {
    bytes: Vec<u8>,
    start: usize,
}

impl Queue {
    /// What an idle connection may keep allocated.
    const SPARE: usize = 2048;

    fn as_slice(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Reclaims the front once it is the larger part, so that each byte moves once on average.
    fn tidy(&mut self) {
        if self.start * 2 >= self.bytes.len() {
            self.bytes.drain(..mem::take(&mut self.start));
            // A reader that stalls near the end of a large backlog must not keep its room.
            if self.bytes.len() < self.bytes.capacity() / 4 {
                self.bytes.shrink_to((2 * self.bytes.len()).max(Self::SPARE));
            }
        }
    }
}

/// Finds the frames in a stream that arrives in any pieces.
#[derive(Clone, Debug, Default)]
pub struct Decoder(Queue);

impl Decoder {
    /// Adds the next piece.
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.tidy();
        self.0.bytes.extend_from_slice(bytes);
    }

    /// The next whole frame. An error is final: the stream cannot be followed past it.
    pub fn next_frame(&mut self) -> Result<Option<&[u8]>, TooLong> {
        let Some(length) = self.peek()? else {
            self.0.tidy();
            return Ok(None);
        };
        self.0.start += 4 + length;
        Ok(Some(&self.0.bytes[self.0.start - length..self.0.start]))
    }

    /// Puts back the frame that [`Self::next_frame`] has just given, which has this length.
    pub(crate) fn put_back(&mut self, length: usize) {
        self.0.start -= 4 + length;
    }

    /// Whether [`Self::next_frame`] has something to say without more input.
    pub fn is_ready(&self) -> bool {
        self.peek() != Ok(None)
    }

    fn peek(&self) -> Result<Option<usize>, TooLong> {
        let Some((header, rest)) = self.0.as_slice().split_first_chunk() else { return Ok(None) };
        match u32::from_be_bytes(*header) as usize {
            length if length > FRAME => Err(TooLong(length)),
            length => Ok((rest.len() >= length).then_some(length)),
        }
    }
}

/// Frames that wait to be written.
#[derive(Clone, Debug, Default)]
pub struct Outbox {
    /// Empty only if `rest` is.
    front: Queue,
    rest: VecDeque<Vec<u8>>,
    size: usize,
    written: u64,
}

impl Outbox {
    /// A backlog is kept in pieces. Many that each grew in one would leave as much again in holes.
    const PIECE: usize = 64 << 10;

    /// Adds a frame.
    pub fn push(&mut self, json: &str) -> Result<(), TooLong> {
        if json.len() > FRAME {
            return Err(TooLong(json.len()));
        }
        self.extend(&(json.len() as u32).to_be_bytes(), json.len());
        self.extend(json.as_bytes(), 0);
        Ok(())
    }

    /// Adds bytes, with room for those that are to `follow`.
    fn extend(&mut self, mut bytes: &[u8], follow: usize) {
        self.size += bytes.len();
        while !bytes.is_empty() {
            let last = self.rest.back_mut().unwrap_or(&mut self.front.bytes);
            let room = Self::PIECE - last.len();
            let wanted = room.min(bytes.len() + follow);
            if last.capacity() - last.len() < wanted {
                last.reserve_exact(wanted.max(last.len()).min(room));
            }
            let (fitting, more) = bytes.split_at(room.min(bytes.len()));
            last.extend_from_slice(fitting);
            self.rest.extend((!more.is_empty()).then(Vec::new));
            bytes = more;
        }
    }

    /// The bytes to write next. More may follow them.
    pub fn pending(&self) -> &[u8] {
        self.front.as_slice()
    }

    /// How many bytes wait in all.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Notes that the first `count` pending bytes were written.
    pub fn advance(&mut self, count: usize) {
        assert!(count <= self.pending().len(), "wrote more than was pending");
        self.front.start += count;
        (self.size, self.written) = (self.size - count, self.written + count as u64);
        if self.pending().is_empty()
            && let Some(bytes) = self.rest.pop_front()
        {
            self.front = Queue { bytes, start: 0 };
        }
        self.front.tidy();
    }

    /// How many bytes have been written in all.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Drops what is pending, without counting it as written.
    pub fn discard(&mut self) {
        *self = Self { written: self.written, ..Self::default() };
    }
}
