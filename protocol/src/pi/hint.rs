//! pi's file for each open ask, which other programs read.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::frame::{Message, Text, encode};
use crate::prelude::*;
use crate::session::Identity;
use crate::store::{ASKS_FOLDER, sha256};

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PendingAsk<'a> {
    ask_id: &'a str,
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

pub(crate) fn hint_path(scope: &str, ask_id: &str) -> String {
    let prefix = if scope.is_empty() { String::new() } else { sha256(scope) + "-" };
    format!("{ASKS_FOLDER}/{prefix}{}.json", utf8_percent_encode(ask_id, ESCAPED))
}

/// The file's contents. `parties` are the asker and the target.
pub(crate) fn hint(now_ms: u64, parties: [&Identity; 2], ask: &Message, time: Duration) -> String {
    let [asker, target] = parties.map(|it| Party { session_id: &it.id, name: it.name.as_deref() });
    let (ask_id, message_id, question) = (&*ask.id, &*ask.id, ask.content.text);
    let (created_at, expires_at) = (now_ms, now_ms.saturating_add(time.as_millis() as u64));
    encode(&PendingAsk { ask_id, message_id, asker, target, question, created_at, expires_at })
}
