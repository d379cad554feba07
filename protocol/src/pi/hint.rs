//! pi's file for each open ask, which other programs read.

use alloc::format;
use alloc::string::String;
use core::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::frame::{Message, Text, encode};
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
pub(crate) struct PendingAsk<'a> {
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

impl<'a> PendingAsk<'a> {
    /// `parties` are the id and name of the asker, and of the target.
    pub(crate) fn new(
        parties: [(&'a str, Option<&'a str>); 2],
        ask: &'a Message<'_>,
        now_ms: u64,
        timeout: Duration,
    ) -> Self {
        let [asker, target] = parties.map(|(session_id, name)| Party { session_id, name });
        let (id, question) = (&*ask.id, ask.content.text);
        let expires_at = now_ms.saturating_add(timeout.as_millis() as u64);
        Self { ask_id: id, message_id: id, asker, target, question, created_at: now_ms, expires_at }
    }

    /// The file's path and contents.
    pub(crate) fn file(&self, scope: &str) -> (String, String) {
        let prefix = if scope.is_empty() { String::new() } else { sha256(scope) + "-" };
        let name = utf8_percent_encode(self.ask_id, ESCAPED);
        (format!("{ASKS_FOLDER}/{prefix}{name}.json"), encode(self))
    }
}
