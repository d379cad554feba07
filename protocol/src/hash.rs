//! Hashing with a fixed seed.
//!
//! A random seed would make the router's behaviour depend on more than its inputs. A fixed one is
//! safe here, because only the user who owns a broker can connect to it and choose its keys.

use core::hash::{BuildHasher, Hash};

/// A hash map that needs no std.
pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

/// A 64-bit hash of a value, which is kept in place of the value to compare it with later ones. It
/// may differ between releases, so a later broker must not rely on computing the same.
pub(crate) fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
