//! Which frames a connection may send, how fast, and who handles each.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use core::time::Duration;

use super::connection::Phase;
use super::{ConnId, Router, limits};
use crate::wire::{Json, Malformed, Object, Value};
use crate::{Instant, SessionId};

/// Why the broker closes a connection.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Offence {
    #[error("malformed frame: {0}")]
    Malformed(#[from] Malformed),
    /// The one kind that a stock client is told.
    #[error("{0}")]
    Limit(String),
    #[error("it did not register in time")]
    Unregistered,
    #[error("another connection registered with the same id")]
    Replaced,
}

/// A registered connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub(super) conn: ConnId,
    pub(super) member: SessionId,
}

/// pi's rate limit: a burst of 240 frames, and 120 a second.
#[derive(Clone, Debug)]
pub(super) struct Bucket {
    full_at: Instant,
}

impl Bucket {
    const FRAME: Duration = Duration::from_nanos(1_000_000_000 / 120);

    pub(super) fn new(now: Instant) -> Self {
        Self { full_at: now }
    }

    fn take(&mut self, now: Instant) -> bool {
        self.full_at = self.full_at.max(now) + Self::FRAME;
        self.full_at.duration_since(now) <= Self::FRAME * 240
    }
}

impl Router {
    pub(super) fn dispatch(&mut self, id: ConnId, bytes: &[u8]) -> Result<(), Offence> {
        let frame = Object::from_bytes(bytes)?;
        let kind = frame.need("type", Value::string)?;
        let Some(conn) = self.conns.get_mut(id) else { return Ok(()) };
        let ours = conn.ours;
        let caller = match conn.phase {
            Phase::Registered(member) => Some(Caller { conn: id, member }),
            _ => None,
        };
        if self.config.pi && !ours {
            let free = kind == "message_receipt"
                && caller.is_some_and(|by| self.is_receipt_due(by, &frame));
            if !free
                && self.conns.get_mut(id).is_some_and(|conn| !conn.bucket.take(self.now.instant))
            {
                return Err(Offence::Limit("Intercom broker rate limit exceeded".into()));
            }
        }
        // A `send` is refused instead.
        if kind != "send" && frame.nests_deeper_than(limits::NESTING) {
            return Err(Offence::Limit(too_deep()));
        }
        match (&*kind, caller) {
            ("health", _) => {
                let answer = answer_to(&frame, "health_ok")?.string("protocol", "pi-intercom");
                self.say(id, &answer.number("version", 1).finish());
            }
            ("register", None) => self.register(id, &frame)?,
            ("send", Some(by)) => self.send(by, &frame),
            ("unregister", Some(by)) => self.unregister(by),
            ("list", Some(by)) => self.list(by, answer_to(&frame, "sessions")?),
            ("presence", Some(by)) => self.presence(by, &frame)?,
            ("cancel_ask", Some(by)) => {
                let ask = by.key(&message_id(&frame)?);
                self.finish_before_next(id, |router| router.cancel_ask(&ask));
            }
            ("cancel_message", Some(by)) => self.cancel_message(by, &message_id(&frame)?),
            ("message_receipt", Some(by)) => self.receipt(by, &frame)?,
            ("extension_capabilities_update", Some(by)) => self.update_extensions(by, &frame)?,
            ("extension_publish", Some(by)) => self.publish(by, &frame),
            ("extension_state_commit", Some(by)) => self.commit(by, &frame),
            ("release_ask", Some(by)) if ours => self.release_ask(&by.key(&message_id(&frame)?)),
            ("declare_wait", Some(by)) if ours => self.declare_wait(by, &frame)?,
            ("end_wait", Some(by)) if ours => {
                self.end_wait(by, &frame.need("waitId", Value::string)?)
            }
            ("mail_ack", Some(by)) if ours => {
                self.discard_mail(by.member, frame.need("mailId", Value::integer)?)
            }
            ("read", Some(by)) if ours => self.credit(by, frame.need("bytes", Value::integer)?),
            ("graph", Some(by)) if ours => self.graph(by, &answer_to(&frame, "graph")?),
            ("status", Some(by)) if ours => self.status(by, answer_to(&frame, "status")?),
            _ => return Err(Malformed("type").into()),
        }
        Ok(())
    }
}

/// The start of the answer to a request.
fn answer_to(request: &Object<'_>, kind: &'static str) -> Result<Json, Offence> {
    let id = request.need("requestId", Value::quoted)?;
    bounded("requestId", id.raw().trim_matches('"'))?;
    Ok(Json::frame(kind).raw("requestId", id.raw()))
}

fn message_id<'a>(frame: &Object<'a>) -> Result<Cow<'a, str>, Malformed> {
    frame.need("messageId", Value::string)
}

pub(super) fn bounded(field: &str, id: &str) -> Result<(), Offence> {
    match id.len() <= limits::ID {
        true => Ok(()),
        false => Err(Offence::Limit(format!("{field} is over the limit of {} bytes", limits::ID))),
    }
}

pub(super) fn too_deep() -> String {
    format!("The frame nests deeper than the limit of {} levels", limits::NESTING)
}
