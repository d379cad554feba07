//! The frames that only pi's client uses: news of sessions, and the extension bus.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::frame::{Lenient, Malformed, Profile, Raw, decode};

/// The most namespaces that one session may join.
const MAX_NAMESPACES: usize = 32;
/// The most bytes in a namespace's name. See [`is_valid_namespace`].
const MAX_NAMESPACE_BYTES: usize = 64;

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

/// The owner of a namespace, as its members are told it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ownership {
    pub(super) owner_id: String,
    /// New for each owner, and for each connection of an owner.
    pub(super) owner_epoch: String,
}

/// A frame from a client, for the extension bus.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(super) enum BusRequest<'a> {
    #[serde(rename = "extension_capabilities_update")]
    SetNamespaces { extensions: Raw<'a> },
    #[serde(rename = "extension_publish")]
    Publish(PayloadRequest<'a>),
    #[serde(rename = "extension_state_commit")]
    Commit(PayloadRequest<'a>),
}

/// A request to publish or to commit a payload. A bad field must fail only the request, and not
/// close the connection. So a field of the wrong type is read as absent, and `bus.rs` refuses the
/// request if it needs that field. `ownerOnly` is optional, and absent means false.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PayloadRequest<'a> {
    pub(super) namespace: Lenient<String>,
    /// Only for publishing.
    pub(super) audience: Lenient<Audience>,
    /// Only for publishing: refuse the request unless the owner makes it, under `owner_epoch`.
    pub(super) owner_only: Lenient<bool>,
    pub(super) owner_epoch: Lenient<String>,
    /// Only for committing: the revision that the payload is to replace.
    pub(super) expected_revision: Lenient<u64>,
    #[serde(borrow)]
    payload: Option<Raw<'a>>,
}

impl PayloadRequest<'_> {
    /// The payload as compact JSON, unless it is missing or is longer than `max_bytes`.
    pub(super) fn compact_payload(&self, max_bytes: usize) -> Option<String> {
        let payload = self.payload?.compact();
        if payload.len() <= max_bytes { Some(payload) } else { None }
    }
}

/// Who gets a published payload.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Audience {
    Owner,
    /// Every member of the namespace.
    Capable,
}

/// A session's request to be a member of a namespace.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Capability {
    pub(super) namespace: String,
    /// Whether the session is willing to be the namespace's owner.
    pub(super) owner_eligible: bool,
}

/// Reads and checks a session's list of `extensions`.
pub(crate) fn parse_capabilities(list: Raw<'_>) -> Result<Vec<Capability>, Malformed> {
    let capabilities: Vec<Capability> = decode(list).map_err(|_| Malformed("extensions"))?;
    let has_valid_names = capabilities.iter().all(|entry| is_valid_namespace(&entry.namespace));
    if capabilities.len() > MAX_NAMESPACES || !has_valid_names {
        return Err(Malformed("extensions"));
    }
    Ok(capabilities)
}

/// Whether a name matches `[a-z0-9][a-z0-9._/-]{0,63}`.
pub(super) fn is_valid_namespace(name: &str) -> bool {
    let is_letter_or_digit = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= MAX_NAMESPACE_BYTES
        && name.starts_with(is_letter_or_digit)
        && name.chars().all(|c| is_letter_or_digit(c) || "._/-".contains(c))
}
