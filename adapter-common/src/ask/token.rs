//! The source of tokens, which are unique in the process.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use unwedge_core::session::Token;

/// A token that is greater than any made before it, on any thread. A broker's client needs that: see
/// [`Link::new_token`](super::link::Link::new_token).
pub(crate) fn ordered_token() -> Token {
    Token(reserve(1))
}

/// A token that is unique, but in no order with those of other threads.
///
/// Each thread reserves a block of numbers at a time, so most tokens cost no atomic operation.
#[inline]
pub(crate) fn unordered_token() -> Token {
    /// Any size will do that makes the atomic operation rare.
    const BLOCK_SIZE: u64 = 256;

    /// The numbers from `next` up to `end`, which this thread has reserved and not used.
    #[derive(Clone, Copy)]
    struct Block {
        next: u64,
        end: u64,
    }
    thread_local! {
        #[allow(clippy::missing_const_for_thread_local, reason = "it is const, which clippy misses for MinGW")]
        static BLOCK: Cell<Block> = const { Cell::new(Block { next: 0, end: 0 }) };
    }

    let mut block = BLOCK.get();
    if block.next == block.end {
        block.next = reserve(BLOCK_SIZE);
        block.end = block.next + BLOCK_SIZE;
    }
    let token = Token(block.next);
    block.next += 1;
    BLOCK.set(block);
    token
}

/// Reserves `count` consecutive numbers, and returns the first.
fn reserve(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(count, Ordering::Relaxed)
}
