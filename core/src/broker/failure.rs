//! The verdicts on a `send`. Clients match on these codes and reasons.

use alloc::string::{String, ToString};

use crate::Cycle;
use crate::wire::{Json, Malformed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Socket,
    Queued,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Failure {
    #[error("Invalid message format: {0}")]
    Invalid(#[from] Malformed),
    #[error("Session not found")]
    NotFound { suggestion: Option<String> },
    #[error(fmt = ambiguous)]
    Ambiguous { to: String, connected: bool },
    #[error("Target session is not currently connected; blocking asks are not queued")]
    Disconnected,
    #[error("{}", .0.refusal())]
    Deadlock(Cycle),
    #[error("Reply target does not match a pending ask")]
    ReplyTarget,
    #[error("Supersede target does not match a previous message from this sender to this receiver")]
    SupersedeMismatch,
    #[error("Supersede target is not connected")]
    SupersedeAbsent,
    #[error("{0}")]
    MailboxFull(String),
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("Message id was reused with different authored content")]
    IdReuse,
    #[error("Exact target requires an id and endpoint epoch")]
    InvalidTarget,
    #[error("Target endpoint changed before delivery")]
    Rebound,
    #[error("Message was cancelled by its sender")]
    Cancelled,
    #[error("Message was superseded by a later one")]
    Superseded,
    #[error("Message cannot be cancelled by this session")]
    NotCancellable,
}

fn ambiguous(
    to: &String,
    connected: &bool,
    out: &mut core::fmt::Formatter<'_>,
) -> core::fmt::Result {
    match connected {
        true => write!(
            out,
            "Multiple sessions named \"{to}\" are connected. Use the session ID instead."
        ),
        false => write!(
            out,
            "Multiple disconnected sessions named \"{to}\" take mail. Use the session ID instead."
        ),
    }
}

impl Failure {
    fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "E_INVALID_MESSAGE",
            Self::NotFound { .. } => "E_TARGET_NOT_FOUND",
            Self::Ambiguous { .. } => "E_AMBIGUOUS_TARGET",
            Self::Disconnected => "E_TARGET_DISCONNECTED",
            Self::Deadlock(_) => "E_MUTUAL_ASK",
            Self::ReplyTarget => "E_REPLY_TARGET",
            Self::SupersedeMismatch | Self::SupersedeAbsent => "E_SUPERSEDE_TARGET",
            Self::MailboxFull(_) => "E_MAILBOX_FULL",
            Self::Busy(_) => "E_TARGET_BUSY",
            Self::TooLarge(_) => "E_TOO_LARGE",
            Self::IdReuse => "E_MESSAGE_ID_REUSE",
            Self::InvalidTarget => "E_INVALID_TARGET",
            Self::Rebound => "E_TARGET_REBOUND",
            Self::Cancelled => "E_DELIVERY_CANCELLED",
            Self::Superseded => "E_DELIVERY_SUPERSEDED",
            Self::NotCancellable => "E_NOT_CANCELLABLE",
        }
    }
}

pub(super) type Verdict = Result<Delivery, Failure>;

/// The `delivered` or `delivery_failed` frame for a message.
pub(super) fn verdict_frame(id: &str, verdict: &Verdict) -> String {
    let frame = match verdict {
        Ok(delivery) => Json::frame("delivered")
            .string("messageId", id)
            .string(
                "delivery",
                if *delivery == Delivery::Queued { "queued" } else { "socket_delivered" },
            )
            .boolean("retryable", false),
        Err(failure) => {
            let frame = Json::frame("delivery_failed")
                .string("messageId", id)
                .string("reason", &failure.to_string())
                .string("code", failure.code())
                .string("delivery", "failed")
                .boolean("retryable", matches!(failure, Failure::Rebound | Failure::Busy(_)));
            match failure {
                Failure::NotFound { suggestion } => {
                    frame.maybe("suggestion", suggestion.as_deref(), Json::string)
                }
                Failure::Deadlock(cycle) => {
                    frame.array("cycle", cycle.sessions().iter().map(peer_json))
                }
                _ => frame,
            }
        }
    };
    frame.boolean("outcomeKnown", true).finish()
}

/// A peer on the wire, where an absent name is left out.
pub(super) fn peer_json(peer: &crate::Peer) -> String {
    let json = Json::object().string("id", peer.id()).maybe("name", peer.name(), Json::string);
    json.maybe("oneShot", peer.is_one_shot().then_some(true), Json::boolean).finish()
}
