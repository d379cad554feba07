//! The pending-ask file that pi-intercom keeps for each open ask. Other programs read these files,
//! and the broker never does.

use alloc::format;
use alloc::string::String;
use core::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::broker::identity::Identity;
use crate::frame::{Message, Text, encode};
use crate::store::{PENDING_ASKS_FOLDER, sha256};

/// What JavaScript's `encodeURIComponent` escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// The contents of a pending-ask file.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PendingAsk<'a> {
    ask_id: &'a str,
    /// The same as `ask_id`. pi-intercom's format has both.
    message_id: &'a str,
    asker: Party<'a>,
    target: Party<'a>,
    question: Text<'a>,
    created_at: u64,
    expires_at: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Party<'a> {
    session_id: &'a str,
    name: Option<&'a str>,
}

impl<'a> Party<'a> {
    fn of(identity: &'a Identity) -> Self {
        Self { session_id: &identity.id, name: identity.name.as_deref() }
    }
}

/// The path of an ask's file within the broker's folder. Clients choose the scope and the id, which
/// could otherwise lead out of that folder. So the scope is hashed, and the id is escaped.
pub(crate) fn pending_ask_path(scope: &str, ask_id: &str) -> String {
    let prefix = if scope.is_empty() { String::new() } else { sha256(scope) + "-" };
    format!("{PENDING_ASKS_FOLDER}/{prefix}{}.json", utf8_percent_encode(ask_id, ESCAPED))
}

pub(crate) fn pending_ask_contents(
    now_ms: u64,
    asker: &Identity,
    target: &Identity,
    ask: &Message,
    timeout: Duration,
) -> String {
    encode(&PendingAsk {
        ask_id: &ask.id,
        message_id: &ask.id,
        asker: Party::of(asker),
        target: Party::of(target),
        question: ask.content.text,
        created_at: now_ms,
        expires_at: now_ms.saturating_add(timeout.as_millis() as u64),
    })
}
