//! A fast hash map for keys that the process makes itself: tokens, and the names of a hub's sessions.

use core::hash::{BuildHasherDefault, Hasher};

use hashbrown::HashMap;

/// A hash map whose keys are `u64`s or single strings. It does not resist keys that are chosen
/// to collide.
pub type IdMap<K, V> = HashMap<K, V, BuildHasherDefault<IdHasher>>;

/// 2⁶⁴ divided by the golden ratio.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// The high bits of a product are the best mixed. Rotating left by this much makes them the low bits.
/// The exact amount matters little.
const ROTATION: u32 = 26;

/// Fibonacci hashing: one multiplication for each word, which spreads consecutive numbers evenly.
#[derive(Debug, Default)]
pub struct IdHasher(u64);

impl Hasher for IdHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            let mut word = 0;
            for &byte in chunk {
                word = (word << 8) | u64::from(byte);
            }
            self.write_u64(word);
        }
    }

    /// `str` hashes one extra byte after its text, to keep two strings in one key apart. No key
    /// here has two strings, so that byte is skipped.
    #[inline]
    fn write_u8(&mut self, _terminator: u8) {}

    #[inline]
    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0.rotate_left(ROTATION) ^ word).wrapping_mul(MULTIPLIER);
    }

    /// Rotates once more, since the map picks a bucket by the low bits.
    #[inline]
    fn finish(&self) -> u64 {
        self.0.rotate_left(ROTATION)
    }
}
