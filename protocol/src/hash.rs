//! Hashing with a fixed seed.
//!
//! A random seed would make the router's behaviour depend on more than its inputs. A fixed one is
//! safe here, because only the user who owns a broker can connect to it and choose its keys.

use core::hash::{BuildHasher, Hash};

/// A hash map that needs no std.
pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

/// A short stand-in for a value, to compare with later values. It may differ between releases, so
/// it must not be stored on disk.
pub(crate) fn digest(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
