//! The small types that several parts share: time, ids and maps.

use alloc::string::{String, ToString};

use sha2::{Digest, Sha256};
use unwedge_core::Instant;

/// Only the broker's owner can connect, so a fixed hash is safe, and it keeps the router pure.
pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

/// The moment of an input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For deadlines.
    pub instant: Instant,
    /// For timestamps, and for ages that outlast the broker.
    pub unix_ms: u64,
}

/// A connection to a broker. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub(crate) u64);

/// A source of UUIDs, derived from a random seed.
#[derive(Clone, Debug)]
pub(crate) struct Uuids([u8; 16]);

impl Uuids {
    pub(crate) fn new(seed: [u8; 16]) -> Self {
        Self(seed)
    }

    pub(crate) fn next(&mut self) -> String {
        let hash = Sha256::digest(self.0);
        self.0.copy_from_slice(&hash[..16]);
        uuid::Builder::from_random_bytes(self.0).as_uuid().to_string()
    }
}
