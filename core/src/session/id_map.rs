//! A hash map for tokens, and for the names of a hub's sessions.

use core::hash::{BuildHasherDefault, Hasher};

use hashbrown::HashMap;

pub type IdMap<K, V> = HashMap<K, V, BuildHasherDefault<IdHasher>>;

/// Fibonacci hashing, which spreads consecutive numbers evenly. It does not resist an attacker.
#[derive(Debug, Default)]
pub struct IdHasher(u64);

impl Hasher for IdHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let word = |chunk: &[u8]| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        bytes.chunks(8).for_each(|chunk| self.write_u64(word(chunk)));
    }

    /// Only ends a string, and no key has two.
    #[inline]
    fn write_u8(&mut self, _: u8) {}

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.0 = (self.0.rotate_left(26) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    /// The map picks its bucket by the low bits, and the high ones are the better.
    #[inline]
    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }
}
