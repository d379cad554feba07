//! The frames that our client writes and reads.

use alloc::borrow::Cow;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::de::DeserializeOwned;

use super::{FEATURE, Json, Malformed, Object, Value, WireMessage};
use crate::{BrokerStatus, Graph, Peer, SessionInfo};

/// Starts the text of a failed reply, for receivers that do not know the `failed` field.
const FAILED: &str = "[failed] ";

/// What a client says about itself.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "named as in docs/protocol.md")]
pub struct Register {
    pub id: String,
    pub name: Option<String>,
    pub scope: Option<String>,
    pub one_shot: bool,
    pub cwd: String,
    pub model: String,
    pub pid: u32,
    pub started_ms: u64,
}

impl Register {
    /// The `register` frame. A one-shot's name goes in `label`, which a stock broker ignores.
    pub fn frame(&self, now_ms: u64) -> String {
        let name = |one_shot| self.name.as_deref().filter(|_| self.one_shot == one_shot);
        let session = |out: Json| {
            out.maybe("name", name(false), Json::string)
                .string("cwd", &self.cwd)
                .string("model", &self.model)
                .number("pid", self.pid.into())
                .number("startedAt", self.started_ms)
                .number("lastActivity", now_ms)
        };
        Json::frame("register")
            .string("sessionId", &self.id)
            .maybe("scopeId", self.scope.as_deref(), Json::string)
            .nest("session", session)
            .array("features", [Json::encode(&FEATURE)])
            .maybe("oneShot", self.one_shot.then_some(true), Json::boolean)
            .maybe("label", name(true), Json::string)
            .finish()
    }
}

/// A message to send.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "named as in docs/protocol.md")]
pub struct Send<'a> {
    pub id: &'a str,
    pub to: &'a str,
    pub text: &'a str,
    pub reply_to: Option<&'a str>,
    pub failed: bool,
    /// Present on an ask.
    pub timeout: Option<Duration>,
}

impl Send<'_> {
    /// The `send` frame, for our broker or a stock one.
    pub fn frame(&self, now_ms: u64, ours: bool) -> String {
        let text: Cow<'_, str> =
            if self.failed { [FAILED, self.text].concat().into() } else { self.text.into() };
        let message = |out: Json| {
            out.string("id", self.id)
                .number("timestamp", now_ms)
                .nest("content", |out| out.string("text", &text))
                .maybe("expectsReply", self.timeout.map(|_| true), Json::boolean)
                .maybe("replyTo", self.reply_to, Json::string)
                .maybe("failed", self.failed.then_some(true), Json::boolean)
        };
        // Rounded up, so that the edge does not end before the wait.
        let millis = |span: Duration| span.as_nanos().div_ceil(1_000_000).clamp(1, 1 << 52) as u64;
        Json::frame("send")
            .string("to", self.to)
            .nest("message", message)
            .maybe("timeoutMs", self.timeout.filter(|_| ours).map(millis), Json::number)
            .finish()
    }
}

/// A frame from the broker.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "named as in docs/protocol.md")]
pub enum FromBroker<'a> {
    Registered {
        id: String,
        ours: bool,
    },
    Error {
        error: String,
        replaced: bool,
    },
    Message(Received<'a>),
    Delivered {
        id: Cow<'a, str>,
        queued: bool,
    },
    Refused {
        id: Cow<'a, str>,
        code: String,
        reason: String,
        cycle: Option<Vec<Peer>>,
        suggestion: Option<String>,
    },
    /// A message to this session was cancelled or superseded, or its ask has ended.
    Withdrawn {
        from: Cow<'a, str>,
        id: Cow<'a, str>,
    },
    Declared {
        id: Cow<'a, str>,
        peer: Peer,
    },
    /// An ask or a declared wait ended: `left` went away, or else it timed out.
    Ended {
        id: Cow<'a, str>,
        left: Option<Peer>,
    },
    Sessions {
        id: Cow<'a, str>,
        sessions: Vec<SessionInfo>,
    },
    Graph {
        id: Cow<'a, str>,
        page: Graph,
        more: bool,
    },
    Status {
        id: Cow<'a, str>,
        status: BrokerStatus,
    },
    /// One that our client has no use for, or that a later broker has added.
    Other,
}

/// A `message` frame.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "named as in docs/protocol.md")]
pub struct Received<'a> {
    pub from: Peer,
    pub id: Cow<'a, str>,
    pub text: String,
    /// Each one's name and content.
    pub attachments: Vec<(String, String)>,
    pub expects_reply: bool,
    pub timeout: Option<Duration>,
    pub reply_to: Option<Cow<'a, str>>,
    pub late: bool,
    pub failed: bool,
    pub mail_id: Option<u64>,
}

impl<'a> FromBroker<'a> {
    /// Reads one frame.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let frame = Object::from_bytes(bytes)?;
        let id = |name| frame.need(name, Value::string);
        Ok(match &*id("type")? {
            "registered" => {
                let features: Vec<String> = frame.maybe("features", decode)?.unwrap_or_default();
                Self::Registered {
                    id: id("sessionId")?.into(),
                    ours: features.iter().any(|name| name == FEATURE),
                }
            }
            "error" => Self::Error { error: id("error")?.into(), replaced: frame.flag("replaced") },
            "message" => Self::Message(Received::parse(&frame)?),
            "delivered" => Self::Delivered {
                id: id("messageId")?,
                queued: frame.string("delivery").as_deref() == Some("queued"),
            },
            "delivery_failed" => Self::Refused {
                id: id("messageId")?,
                code: owned(&frame, "code").unwrap_or_default(),
                reason: id("reason")?.into(),
                cycle: frame.maybe("cycle", decode)?,
                suggestion: owned(&frame, "suggestion"),
            },
            "message_control" => Self::Withdrawn {
                from: frame.need("from", Value::object)?.need("id", Value::string)?,
                id: frame.need("control", Value::object)?.need("messageId", Value::string)?,
            },
            "ask_withdrawn" => Self::Withdrawn { from: id("fromId")?, id: id("messageId")? },
            "wait_declared" => {
                Self::Declared { id: id("waitId")?, peer: frame.need("peer", decode)? }
            }
            "ask_ended" => Self::Ended { id: id("messageId")?, left: frame.maybe("peer", decode)? },
            "wait_ended" => {
                Self::Ended { id: id("waitId")?, left: Some(frame.need("peer", decode)?) }
            }
            "sessions" => {
                let sessions = frame.need("sessions", Value::array)?.into_iter().map(session_info);
                Self::Sessions {
                    id: id("requestId")?,
                    sessions: sessions.collect::<Result<_, _>>()?,
                }
            }
            "graph" => {
                let page =
                    Graph::new(frame.need("sessions", decode)?, frame.need("edges", decode)?);
                Self::Graph { id: id("requestId")?, page, more: frame.flag("more") }
            }
            "status" => {
                Self::Status { id: id("requestId")?, status: frame.need("status", decode)? }
            }
            _ => Self::Other,
        })
    }
}

impl<'a> Received<'a> {
    fn parse(frame: &Object<'a>) -> Result<Self, Malformed> {
        let message = WireMessage::parse(frame.need("message", Value::object)?)?;
        let (failed, late_reply_to) =
            (message.object.flag("failed"), message.object.string("lateReplyTo"));
        let mut text = message.text.string().unwrap_or_default().into_owned();
        if failed && text.starts_with(FAILED) {
            text.drain(..FAILED.len());
        }
        let attachments = message.attachments.and_then(Value::array).unwrap_or_default();
        let attachments = attachments.into_iter().filter_map(|attachment| {
            let attachment = attachment.object()?;
            Some((owned(&attachment, "name")?, owned(&attachment, "content")?))
        });
        Ok(Self {
            from: peer(&frame.need("from", Value::object)?, frame.flag("oneShot"))?,
            id: message.id,
            text,
            attachments: attachments.collect(),
            expects_reply: message.expects_reply,
            timeout: frame.maybe("timeoutMs", Value::integer)?.map(Duration::from_millis),
            late: late_reply_to.is_some(),
            reply_to: message.reply_to.or(late_reply_to),
            failed,
            mail_id: frame.maybe("mailId", Value::integer)?,
        })
    }
}

fn session_info(session: Value<'_>) -> Result<SessionInfo, Malformed> {
    let session = session.object().ok_or(Malformed("session"))?;
    Ok(SessionInfo {
        peer: peer(&session, false)?,
        cwd: owned(&session, "cwd"),
        model: owned(&session, "model"),
        status: owned(&session, "status"),
        pid: session.get("pid").and_then(Value::integer).and_then(|pid| pid.try_into().ok()),
    })
}

fn peer(session: &Object<'_>, one_shot: bool) -> Result<Peer, Malformed> {
    Ok(Peer::new(session.need("id", Value::string)?.into(), owned(session, "name"), one_shot))
}

fn owned(object: &Object<'_>, name: &str) -> Option<String> {
    object.string(name).map(Cow::into_owned)
}

pub(crate) fn decode<T: DeserializeOwned>(value: Value<'_>) -> Option<T> {
    serde_json::from_str(value.raw()).ok()
}
