//! The JSON form of a session, in the commands' output and in the bridge's answers.

use serde_json::{Value, json};
use unwedge_tokio::Peer;

/// Its id and its name.
pub fn peer(peer: &Peer) -> Value {
    json!({"id": peer.id(), "name": peer.name()})
}

/// A list of those.
pub fn peers<'a>(peers: impl IntoIterator<Item = &'a Peer>) -> Value {
    peers.into_iter().map(peer).collect()
}
