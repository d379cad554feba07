//! The frames that only pi's client uses: news of sessions, and the extension bus.

use crate::frame::{Lenient, Malformed, Profile, Raw, decode};
use crate::prelude::*;

const MAX_NAMESPACES: usize = 32;

/// A frame from the broker.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub(crate) enum PiFrame<'a> {
    SessionJoined {
        session: &'a Profile,
    },
    PresenceUpdate {
        session: &'a Profile,
    },
    SessionLeft {
        session_id: &'a str,
    },
    ExtensionOwner {
        namespace: &'a str,
        #[serde(flatten)]
        owner: Option<&'a Ownership>,
    },
    ExtensionMessage {
        namespace: &'a str,
        #[serde(flatten)]
        owner: Option<&'a Ownership>,
        from_session_id: &'a str,
        payload: Raw<'a>,
    },
    ExtensionState {
        namespace: &'a str,
        revision: u64,
        payload: Raw<'a>,
    },
    ExtensionStateResult {
        namespace: &'a str,
        committed: bool,
        revision: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'a str>,
    },
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ownership {
    pub(super) owner_id: String,
    pub(super) owner_epoch: String,
}

/// A frame from a client, for the extension bus.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) enum BusRequest<'a> {
    #[serde(rename = "extension_capabilities_update")]
    Join { extensions: Raw<'a> },
    #[serde(rename = "extension_publish")]
    Publish(Payload<'a>),
    #[serde(rename = "extension_state_commit")]
    Commit(Payload<'a>),
}

/// What is published or committed. A bad field fails the request, and not the connection.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Payload<'a> {
    pub(super) namespace: Lenient<String>,
    pub(super) audience: Lenient<Audience>,
    pub(super) owner_only: Lenient<bool>,
    pub(super) owner_epoch: Lenient<String>,
    pub(super) expected_revision: Lenient<u64>,
    #[serde(borrow)]
    payload: Option<Raw<'a>>,
}

impl Payload<'_> {
    pub(super) fn within(&self, limit: usize) -> Option<String> {
        self.payload.map(Raw::compact).filter(|payload| payload.len() <= limit)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Audience {
    Owner,
    Capable,
}

/// A session's wish to be in a namespace.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Capability {
    pub(super) namespace: String,
    pub(super) owner_eligible: bool,
}

pub(crate) fn capabilities(list: Raw<'_>) -> Result<Vec<Capability>, Malformed> {
    let list: Vec<Capability> = decode(list).map_err(|_| Malformed("extensions"))?;
    let good = list.len() <= MAX_NAMESPACES && list.iter().all(|it| is_namespace(&it.namespace));
    good.then_some(list).ok_or(Malformed("extensions"))
}

pub(super) fn is_namespace(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 64
        && name.starts_with(plain)
        && name.chars().all(|c| plain(c) || "._/-".contains(c))
}
