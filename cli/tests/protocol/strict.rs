//! What pi-intercom's client demands of a frame before it keeps the connection.
//!
//! This shares nothing with the product, so that a misreading there is not repeated here.

use serde_json::Value;

pub const MAX_FRAME: usize = 1 << 20;

pub const RECEIPT_STATUSES: &[&str] = &[
    "receiver_received",
    "queued",
    "injected",
    "acknowledged",
    "expired",
    "cancelled",
    "superseded",
    "cancellation_requested",
];

#[derive(Debug)]
enum Shape {
    Text,
    Number,
    Flag,
    Anything,
    Word(&'static [&'static str]),
    List(&'static Shape),
    Object(Fields),
}
use Shape::{Anything, Flag, List, Number, Object, Text, Word};

/// Names that share a shape, apart by spaces. One that ends in `?` may be absent, but not null.
type Fields = &'static [(&'static str, Shape)];

const SESSION: Shape = Object(&[
    ("id cwd model endpointEpoch name? status? tmuxPane? herdrPaneId?", Text),
    ("pid startedAt lastActivity contextPct? contextTokens? contextWindow? peerUid?", Number),
    ("trustedLocal runtimeFallbackAlias?", Flag),
]);
const ATTACHMENT: Shape =
    Object(&[("type", Word(&["file", "snippet", "context"])), ("name content language?", Text)]);
const MESSAGE: Shape = Object(&[
    ("id replyTo? lateReplyTo? supersedes? retryOf?", Text),
    ("timestamp senderSequence? receiverReceivedAt? injectedAt?", Number),
    ("brokerReceivedAt? brokerDeliveredAt?", Number),
    ("expectsReply? noWake?", Flag),
    ("content", Object(&[("text", Text), ("attachments?", List(&ATTACHMENT))])),
]);
const RECEIPT: Shape = Object(&[
    ("messageId detail?", Text),
    ("timestamp", Number),
    ("status", Word(RECEIPT_STATUSES)),
]);
const CONTROL: Shape = Object(&[
    ("messageId supersededBy?", Text),
    ("timestamp", Number),
    ("action", Word(&["cancel", "supersede"])),
]);

const FRAMES: &[(&str, Fields)] = &[
    ("health_ok", &[("requestId protocol", Text), ("version", Number)]),
    ("registered", &[("sessionId", Text), ("features", List(&Text))]),
    ("error", &[("error", Text)]),
    ("sessions", &[("requestId", Text), ("sessions", List(&SESSION))]),
    ("session_joined", &[("session", SESSION)]),
    ("presence_update", &[("session", SESSION)]),
    ("session_left", &[("sessionId", Text)]),
    ("message", &[("from", SESSION), ("message", MESSAGE)]),
    ("message_receipt", &[("from", SESSION), ("receipt", RECEIPT)]),
    ("message_control", &[("from", SESSION), ("control", CONTROL)]),
    (
        "delivered",
        &[
            ("messageId", Text),
            ("delivery?", Word(&["socket_delivered", "queued"])),
            ("retryable? outcomeKnown?", Flag),
        ],
    ),
    (
        "delivery_failed",
        &[
            ("messageId reason code?", Text),
            ("delivery?", Word(&["failed", "unknown"])),
            ("retryable? outcomeKnown?", Flag),
        ],
    ),
    ("extension_owner", &[("namespace ownerId? ownerEpoch?", Text)]),
    ("extension_state", &[("namespace", Text), ("revision", Number), ("payload", Anything)]),
    (
        "extension_message",
        &[("namespace fromSessionId ownerId? ownerEpoch?", Text), ("payload", Anything)],
    ),
    (
        "extension_state_result",
        &[("namespace reason?", Text), ("committed", Flag), ("revision", Number)],
    ),
];

/// Why the client would drop its connection on `frame`, if it would.
pub fn check(frame: &Value, registered: bool) -> Result<(), String> {
    let kind = frame["type"].as_str().ok_or("no type")?;
    let (_, fields) = FRAMES.iter().find(|(name, _)| *name == kind).ok_or("unknown type")?;
    match (kind, registered) {
        ("registered", true) => return Err("registered twice".into()),
        ("registered" | "error" | "health_ok", _) | (_, true) => {}
        (_, false) => return Err("sent before `registered`".into()),
    }
    if frame.get("ownerId").is_some() != frame.get("ownerEpoch").is_some() {
        return Err("half an owner".into());
    }
    conforms(frame, &Object(fields))
}

fn conforms(value: &Value, shape: &Shape) -> Result<(), String> {
    match (shape, value) {
        (Text, Value::String(_)) | (Number, Value::Number(_)) => Ok(()),
        (Flag, Value::Bool(_)) | (Anything, _) => Ok(()),
        (Word(words), Value::String(word)) if words.contains(&word.as_str()) => Ok(()),
        (List(item), Value::Array(items)) => items.iter().try_for_each(|it| conforms(it, item)),
        (Object(fields), Value::Object(object)) => fields.iter().try_for_each(|(names, shape)| {
            names.split(' ').try_for_each(|name| match object.get(name.trim_end_matches('?')) {
                Some(field) => conforms(field, shape).map_err(|why| format!("{name}: {why}")),
                None if name.ends_with('?') => Ok(()),
                None => Err(format!("{name} is missing")),
            })
        }),
        _ => Err(format!("{value} is no {shape:?}")),
    }
}

/// Parses as JavaScript does, except that half a surrogate pair becomes the text of its escape.
pub fn parse(text: &str) -> Value {
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&text.replace(r"\ud83d", r"\\ud83d")))
        .unwrap_or_else(|error| panic!("{error}: {text:.500}"))
}

#[test]
fn the_checker_rejects_what_the_real_client_rejects() {
    let checked = |text, registered| check(&parse(text), registered);
    assert_eq!(checked(r#"{"type":"delivered","messageId":"m","new":null}"#, true), Ok(()));
    assert!(checked(r#"{"type":"delivered","messageId":"m"}"#, false).is_err());
    for bad in [
        r#"{"type":"novel"}"#,
        r#"{"type":"delivered"}"#,
        r#"{"type":"delivered","messageId":1}"#,
        r#"{"type":"delivered","messageId":"m","retryable":null}"#,
        r#"{"type":"sessions","requestId":"r","sessions":[{"id":"a"}]}"#,
        r#"{"type":"extension_owner","namespace":"n","ownerId":"a"}"#,
    ] {
        assert!(checked(bad, true).is_err(), "{bad}");
    }
}
