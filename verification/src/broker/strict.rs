//! What pi's client demands of each frame. It drops its connection on anything else.

use serde::de::IgnoredAny;
use serde_json::Value;
use unwedge_protocol::frame::Dialect;

use super::text;

/// The types of the frames that only an unwedge client accepts.
const UNWEDGE_TYPES: [&str; 9] = [
    "ask_ended",
    "ask_withdrawn",
    "wait_declared",
    "wait_ended",
    "any_declared",
    "slot_granted",
    "graph",
    "status",
    "message_lost",
];

/// The fields of a type of frame, or of an object within one. `[T` is an array of `T`.
///
/// Each field is `name:type`, with `?` after the name if it may be absent. None may be `null`.
fn fields(shape: &str) -> Option<&'static str> {
    Some(match shape {
        "health_ok" => "requestId:str protocol:str version:num",
        "registered" => "sessionId:str features:[str",
        "error" => "error:str code?:str",
        "sessions" => "requestId:str sessions:[Session",
        "session_joined" | "presence_update" => "session:Session",
        "session_left" => "sessionId:str",
        "message" => "from:Session message:Message",
        "message_control" => "from:Session control:Control",
        "message_receipt" => "from:Session receipt:Receipt",
        "delivered" => {
            "messageId:str delivery?:str retryable?:bool outcomeKnown?:bool demoted?:str"
        }
        "delivery_failed" => "messageId:str reason:str code:str retryable:bool outcomeKnown:bool",
        "extension_owner" => "namespace:str ownerId?:str ownerEpoch?:str",
        "extension_message" => "namespace:str fromSessionId:str ownerId?:str ownerEpoch?:str",
        "extension_state" => "namespace:str revision:num",
        "extension_state_result" => "namespace:str committed:bool revision:num reason?:str",
        "Session" => {
            "id:str cwd:str model:str pid:num startedAt:num lastActivity:num endpointEpoch:str \
             name?:str status?:str tmuxPane?:str runtimeFallbackAlias?:bool trustedLocal:bool \
             contextPct?:num contextTokens?:num contextWindow?:num herdrPaneId?:str peerUid?:never"
        }
        "Message" => {
            "id:str timestamp:num content:Content expectsReply?:bool replyTo?:str lateReplyTo?:str \
             supersedes?:str retryOf?:str senderSequence?:num receiverReceivedAt?:num \
             injectedAt?:num brokerReceivedAt:num brokerDeliveredAt:num noWake?:bool \
             provenance?:Provenance crossMachine?:CrossMachine"
        }
        "Provenance" => "type:str extensionId:str extensionName:str requestId:str",
        "CrossMachine" => "type:str version:num trust:str origin:Origin",
        "Origin" => "name:str sessionId:str machine:str",
        "Content" => "text:str attachments?:[Attachment",
        "Attachment" => "type:str name:str content:str language?:str",
        "Control" => "action:str messageId:str timestamp:num supersededBy?:str",
        "Receipt" => "messageId:str timestamp:num status:str detail?:str",
        _ => return None,
    })
}

/// Whether a value has a shape, which is a type as [`fields`] writes them.
fn fits(value: &Value, shape: &str) -> bool {
    if let Some(item_shape) = shape.strip_prefix('[') {
        return value
            .as_array()
            .is_some_and(|items| items.iter().all(|item| fits(item, item_shape)));
    }
    match shape {
        "str" => value.is_string(),
        "num" => value.is_number(),
        "bool" => value.is_boolean(),
        _ => {
            let Some(fields) = fields(shape) else { return false };
            value.is_object() && fields.split(' ').all(|field| has_field(value, field))
        }
    }
}

fn has_field(object: &Value, field: &str) -> bool {
    let (name, shape) = field.split_once(':').expect("a field has a type");
    match object.get(name.trim_end_matches('?')) {
        Some(value) => fits(value, shape),
        None => name.ends_with('?'),
    }
}

/// Parses and checks one frame from the broker to a client of this dialect.
pub(super) fn read(bytes: &[u8], dialect: Dialect) -> Value {
    assert!(bytes.len() <= 1 << 20, "a frame of {} bytes", bytes.len());
    let json = std::str::from_utf8(bytes).expect("a frame is UTF-8");
    let frame: Value = serde_json::from_str(json).unwrap_or_else(|_| {
        serde_json::from_str::<IgnoredAny>(json).unwrap_or_else(|error| panic!("{error}: {json}"));
        serde_json::from_str(&representable(json)).unwrap_or_else(|error| panic!("{error}: {json}"))
    });
    let kind = text(&frame["type"]);
    let is_allowed_addition = dialect == Dialect::Unwedge && UNWEDGE_TYPES.contains(&kind);
    assert!(fits(&frame, kind) || is_allowed_addition, "a bad frame: {json}");
    assert_eq!(frame.get("ownerId").is_some(), frame.get("ownerEpoch").is_some(), "{json}");
    frame
}

/// JavaScript takes lone surrogates and numbers of any size, which a `Value` cannot hold. This
/// keeps the shape of valid JSON, with each surrogate a private character and each number zero.
fn representable(json: &str) -> String {
    let mut output = String::new();
    let mut quoted = false;
    let mut escaped = false;
    for letter in json.replace("\\ud", "\\ue").replace("\\uD", "\\ue").chars() {
        match letter {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            _ if quoted => {}
            '0'..='9' | '-' | '+' | '.' | 'e' | 'E' if output.ends_with('0') => continue,
            '0'..='9' | '-' => {
                output.push('0');
                continue;
            }
            _ => {}
        }
        output.push(letter);
    }
    output
}
