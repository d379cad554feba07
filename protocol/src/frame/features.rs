//! Features, by which a client and a broker agree on the frames that they may use.
//!
//! The client lists its features in `register`, and the broker its own in `registered`.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::deserializer::field;
use super::json::Lenient;
use super::object::Object;

/// Stands for our additions to pi-intercom's protocol.
pub const FEATURE: &str = "unwedge-v1";
/// The newest feature of our broker. An unwedge broker without it is too old for our client.
pub const TASKS_FEATURE: &str = "unwedge-tasks-v1";
/// A client's promise to send a receipt when its user reads an ask, so that the graph can show which
/// asks are unread. That receipt's status is `injected`, which is pi's word for a message that has
/// been put into the agent's conversation. If the user requeues the ask, a `queued` receipt follows.
pub const RECEIPTS_FEATURE: &str = "unwedge-receipts-v1";

/// pi-intercom's feature for the frames by which pi's extensions share events and state.
const EXTENSION_BUS_FEATURE: &str = "extension-bus-v1";
/// pi-intercom's feature for a `send` that names one registration of its receiver, with `targetId`
/// and `targetEpoch`.
const EXACT_SEND_FEATURE: &str = "exact-send-v1";

/// What the broker lists to a pi client. [`FEATURE`] is there so that a client can tell which of the
/// two brokers it has reached before it asks for anything. pi ignores a feature that it does not know,
/// and only the client's own list decides which frames it is sent.
pub(crate) const PI_FEATURES: &[&str] = &[EXTENSION_BUS_FEATURE, EXACT_SEND_FEATURE, FEATURE];
/// What the broker lists to a client that has asked for our additions.
pub(crate) const UNWEDGE_FEATURES: &[&str] = &[
    EXTENSION_BUS_FEATURE,
    EXACT_SEND_FEATURE,
    FEATURE,
    // Clients of earlier releases look for these three before they use acknowledgements, pools and
    // calls. This release's client does not, as a broker with `TASKS_FEATURE` has all of those.
    "unwedge-ack-v1",
    "unwedge-pools-v1",
    "unwedge-calls-v1",
    TASKS_FEATURE,
];

/// Whether a `register` or a `registered` lists a feature, however malformed the rest of it is.
pub(crate) fn has_feature(frame: &Object<'_>, feature: &str) -> bool {
    // The list is optional. One that is missing or malformed names no feature, which leaves its
    // sender with pi-intercom's frames. An item that is no string does not hide the others.
    let features: Vec<Lenient<String>> = field(frame, "features").unwrap_or_default();
    features.iter().any(|Lenient(name)| name.as_deref() == Some(feature))
}

/// Which frames the other end of a connection understands.
///
/// Stored files have it as the boolean `unwedge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum Dialect {
    /// Only pi-intercom's frames. pi's client and broker both disconnect on any other.
    #[default]
    Pi,
    /// Our additions too.
    Unwedge,
}

impl Dialect {
    /// The dialect of whoever sent this `register` or `registered`.
    pub(crate) fn of(frame: &Object<'_>) -> Self {
        Self::from(has_feature(frame, FEATURE))
    }
}

impl From<bool> for Dialect {
    fn from(is_unwedge: bool) -> Self {
        if is_unwedge { Self::Unwedge } else { Self::Pi }
    }
}

impl From<Dialect> for bool {
    fn from(dialect: Dialect) -> Self {
        dialect == Dialect::Unwedge
    }
}
