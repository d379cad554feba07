//! [`Thinner`]: passes a stream on as it comes, and past a cap only its latest lines.
//!
//! A `Capture` holds a stream's tail back until the end. That will not do for a reader who may never see
//! the end, such as an agent that watches a server. So past the cap, bytes are held back only for a while,
//! and then the latest of them are passed on, after a line that counts the others. The longer a flood has
//! lasted, the longer that while is. A stream that is slow loses nothing.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use crate::Instant;

/// The most bytes in an excerpt of a flood, and in the last one, which is where a program sums up.
const EXCERPT_BYTES: usize = 8 << 10;
const LAST_EXCERPT_BYTES: usize = 64 << 10;

/// An excerpt is no larger than the cap, unless the cap leaves no room for a line.
const MIN_EXCERPT_BYTES: usize = 256;

/// Bytes are held back for a tenth of the time that the flood has lasted, within these bounds. A flood that
/// never ends thus gives 23 MiB a day.
const MIN_DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);

/// The most bytes of a UTF-8 character after its first.
const MAX_CONTINUATION_BYTES: usize = 3;

/// Decides which bytes of one stream are passed on, and when.
///
/// # Invariants
///
/// - Each byte is passed on, or is held back, or is counted in a truncation line. Order is kept.
/// - Bytes are held back exactly while an excerpt is due, and at most two last excerpts of them.
#[derive(Clone, Debug)]
pub struct Thinner {
    cap: u64,
    /// How many more bytes pass at once.
    room: u64,
    /// How many more may pass to finish a character that was split by the cap, or by an excerpt's end.
    room_to_finish_character: usize,
    held: Vec<u8>,
    /// How many bytes were dropped before those that are held.
    dropped: u64,
    due: Option<Instant>,
    /// Since when each excerpt has had to leave something out.
    flooded_since: Option<Instant>,
    /// Whether the last byte that was passed on is no line feed.
    is_mid_line: bool,
}

impl Thinner {
    /// A thinner that passes the first `cap` bytes on at once.
    pub fn new(cap: u64) -> Self {
        Self {
            cap,
            room: cap,
            room_to_finish_character: MAX_CONTINUATION_BYTES,
            held: Vec::new(),
            dropped: 0,
            due: None,
            flooded_since: None,
            is_mid_line: false,
        }
    }

    /// Takes the stream's next bytes, and returns those to pass on now.
    pub fn push<'a>(&mut self, now: Instant, bytes: &'a [u8]) -> &'a [u8] {
        let mut count = bytes.len().min(usize::try_from(self.room).unwrap_or(usize::MAX));
        self.room -= count as u64;
        if self.due.is_none() {
            let finishing = leading_continuation_bytes(&bytes[count..]);
            let finishing = finishing.min(self.room_to_finish_character);
            self.room_to_finish_character -= finishing;
            count += finishing;
        }

        let (passed, rest) = bytes.split_at(count);
        self.note_passed(passed);
        if !rest.is_empty() {
            self.hold(now, rest);
        }
        passed
    }

    /// When to call [`Self::take_excerpt`].
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.due
    }

    /// Returns the latest of the bytes that are held back, after a truncation line if that is not all.
    pub fn take_excerpt(&mut self, now: Instant) -> Vec<u8> {
        let limit = self.excerpt_limit(EXCERPT_BYTES);
        if self.held.len() <= limit {
            self.flooded_since = None;
        } else if self.flooded_since.is_none() {
            self.flooded_since = Some(now);
        }
        self.take_latest(limit)
    }

    /// As [`Self::take_excerpt`], for the end of the stream.
    pub fn take_last_excerpt(&mut self) -> Vec<u8> {
        self.take_latest(self.excerpt_limit(LAST_EXCERPT_BYTES))
    }

    fn hold(&mut self, now: Instant, bytes: &[u8]) {
        if self.due.is_none() {
            let flood_age = now.duration_since(self.flooded_since.unwrap_or(now));
            self.due = Some(now + (flood_age / 10).clamp(MIN_DELAY, MAX_DELAY));
        }

        self.held.extend_from_slice(bytes);
        // Dropping only now and then keeps the cost of each byte constant.
        if self.held.len() > 2 * LAST_EXCERPT_BYTES {
            self.drop_all_but(LAST_EXCERPT_BYTES);
        }
    }

    fn drop_all_but(&mut self, count: usize) {
        let excess = self.held.len().saturating_sub(count);
        self.held.drain(..excess);
        self.dropped += excess as u64;
    }

    fn excerpt_limit(&self, usual: usize) -> usize {
        usize::try_from(self.cap).unwrap_or(usize::MAX).clamp(MIN_EXCERPT_BYTES, usual)
    }

    fn take_latest(&mut self, limit: usize) -> Vec<u8> {
        self.drop_all_but(limit);

        let mut excerpt = Vec::new();
        if self.dropped > 0 {
            self.drop_all_but(self.held.len() - first_clean_start(&self.held));
            let line_feed = if self.is_mid_line { "\n" } else { "" };
            excerpt.extend(
                format!("{line_feed}[truncated: {} bytes omitted]\n", self.dropped).bytes(),
            );
        }
        excerpt.append(&mut self.held);

        self.dropped = 0;
        self.due = None;
        self.room_to_finish_character = MAX_CONTINUATION_BYTES;
        self.note_passed(&excerpt);
        excerpt
    }

    fn note_passed(&mut self, bytes: &[u8]) {
        if let Some(&last) = bytes.last() {
            self.is_mid_line = last != b'\n';
        }
    }
}

/// Where the first whole line begins, or else the first whole character.
fn first_clean_start(bytes: &[u8]) -> usize {
    match bytes.iter().position(|&byte| byte == b'\n') {
        Some(line_feed) if line_feed + 1 < bytes.len() => line_feed + 1,
        _ => leading_continuation_bytes(bytes),
    }
}

fn leading_continuation_bytes(bytes: &[u8]) -> usize {
    let is_continuation = |byte: &&u8| *byte & 0b1100_0000 == 0b1000_0000;
    bytes.iter().take(MAX_CONTINUATION_BYTES).take_while(is_continuation).count()
}
