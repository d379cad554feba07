//! Refusals, and the delivery status with which the broker answers a `send`.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use unwedge_core::{Cycle, Dependency, Peer};

use super::broker::{BrokerFrame, Delivery, WirePeer};
use super::json::Malformed;
use super::message::Timing;
use crate::limits::{self, truncate_to_bytes};

/// The result of a request that the broker may refuse. A refusal is large and rare, so it is boxed.
pub type Checked<T> = Result<T, Box<Refusal>>;

/// The delivery status of a `send`.
pub(crate) type DeliveryStatus = Checked<Accepted>;

/// What a `delivered` frame says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Accepted {
    pub(crate) delivery: Delivery,
    pub(crate) timing: Timing,
}

/// What a `delivery_failed` frame says.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The cause, for programs.
    pub code: Code,
    /// The cause, for people to read.
    pub reason: String,
    /// The closest name, if the target was not found.
    pub suggestion: Option<String>,
    /// The sessions of the deadlock that the request would cause.
    pub cycle: Option<Vec<WirePeer>>,
    /// Some of the sessions that an ambiguous target could mean.
    pub candidates: Vec<WirePeer>,
    /// How each session of the `cycle` waits for the next.
    pub dependencies: Vec<Dependency<WirePeer>>,
    /// Which of a request's several targets is the cause.
    pub target: Option<String>,
}

impl Refusal {
    /// The deadlock that this refusal reports. It is empty if the broker has named none.
    pub fn to_cycle(&self) -> Cycle {
        let sessions = self.cycle.as_deref().unwrap_or_default();
        let sessions = sessions.iter().cloned().map(Peer::from).collect();

        let mut dependencies = Vec::new();
        for dependency in &self.dependencies {
            dependencies.push(dependency.clone().map(|peer| Some(Peer::from(peer))));
        }
        Cycle::new(sessions, dependencies)
    }
}

impl From<Malformed> for Box<Refusal> {
    fn from(malformed: Malformed) -> Self {
        Code::EInvalidMessage.with_reason(format!("Invalid message format: {malformed}"))
    }
}

/// Why a request was refused. On the wire, `ETooLarge` is `E_TOO_LARGE`. Clients match on these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    /// A field is missing or has the wrong type.
    EInvalidMessage,
    /// The `send` has only one of `targetId` and `targetEpoch`.
    EInvalidTarget,
    /// No session matches the target.
    ETargetNotFound,
    /// Several sessions match the target.
    EAmbiguousTarget,
    /// The target has registered again since the `targetEpoch` that the `send` names.
    ETargetRebound,
    /// The target is disconnected, and the request cannot be queued as mail.
    ETargetDisconnected,
    /// The ask, wait or claim would deadlock.
    EMutualAsk,
    /// The message is a reply, but its target never asked this sender under that id, or did so too
    /// long ago.
    EReplyTarget,
    /// The message to supersede did not go from this sender to this target, or the target has left.
    ESupersedeTarget,
    /// The sender has already used this message id for other content.
    EMessageIdReuse,
    /// This is a resend of a message that has been cancelled.
    EDeliveryCancelled,
    /// This is a resend of a message that has been superseded.
    EDeliverySuperseded,
    /// The broker does not remember the message to cancel, or one of its two sides has left.
    ENotCancellable,
    /// The request is over a limit on its size.
    ETooLarge,
    /// The mailbox is full, all mailboxes together are, or the disk will not take the message.
    EMailboxFull,
    /// A limit has been reached that may soon have room again, such as the target's backlog.
    ETargetBusy,
    /// The receiver had promised a receipt, and has not sent one in time.
    EReceiptTimeout,
    /// The receiver had promised a receipt, and has disconnected without sending one.
    EReceiverDisconnected,
    /// The pool is in use with another size, or its name or size is out of bounds.
    EInvalidPool,
    /// No slot was free, none came in time, or it is too late to reclaim one.
    ENoSlot,
    /// An ask that the request names has ended.
    EAskEnded,
    /// A person has ended the ask or the claim.
    ECancelled,
    /// The broker gave no code, or one that a later release has added.
    #[serde(other)]
    Unknown,
}

impl Code {
    /// Whether the message went out, and may or may not have arrived.
    pub fn is_unconfirmed(self) -> bool {
        matches!(self, Self::EReceiptTimeout | Self::EReceiverDisconnected)
    }

    /// Whether sending the same message again may succeed.
    fn is_retryable(self) -> bool {
        self.is_unconfirmed() || matches!(self, Self::ETargetRebound | Self::ETargetBusy)
    }

    /// A refusal with this code and reason, and no further details.
    pub(crate) fn with_reason(self, reason: impl ToString) -> Box<Refusal> {
        Box::new(Refusal {
            code: self,
            reason: reason.to_string(),
            suggestion: None,
            cycle: None,
            candidates: Vec::new(),
            dependencies: Vec::new(),
            target: None,
        })
    }
}

impl<'a> BrokerFrame<'a> {
    /// The `delivered` or `delivery_failed` frame for the message or request with this id.
    pub(crate) fn delivery_status(id: &'a str, status: DeliveryStatus) -> Self {
        // An id that is refused for its length can fill a frame by itself. Escaping makes text at
        // most six times as long, so an eighth of a frame leaves room for the rest of the answer.
        let message_id = Cow::Borrowed(truncate_to_bytes(id, limits::FRAME / 8));
        match status {
            Ok(accepted) => Self::delivered(message_id, accepted),
            Err(refusal) => Self::delivery_failed(message_id, *refusal),
        }
    }

    /// The answer to a request that is no `send`, and has no result but that it has worked.
    pub(crate) fn done(id: &'a str, result: Checked<()>) -> Self {
        match result {
            Ok(()) => Self::Delivered {
                message_id: Cow::Borrowed(id),
                delivery: None,
                retryable: None,
                outcome_known: None,
                demoted: None,
            },
            Err(refusal) => Self::delivery_status(id, Err(refusal)),
        }
    }

    fn delivered(message_id: Cow<'a, str>, accepted: Accepted) -> Self {
        Self::Delivered {
            message_id,
            delivery: Some(accepted.delivery),
            retryable: Some(false),
            outcome_known: Some(true),
            demoted: match accepted.timing {
                Timing::OnTime => None,
                Timing::Late => Some("late_reply"),
            },
        }
    }

    fn delivery_failed(message_id: Cow<'a, str>, refusal: Refusal) -> Self {
        let may_have_arrived = refusal.code.is_unconfirmed();
        Self::DeliveryFailed {
            message_id,
            reason: refusal.reason,
            code: Some(refusal.code),
            delivery: Some(if may_have_arrived { Delivery::Unknown } else { Delivery::Failed }),
            retryable: Some(refusal.code.is_retryable()),
            suggestion: refusal.suggestion,
            cycle: refusal.cycle,
            candidates: refusal.candidates,
            dependencies: refusal.dependencies,
            target: refusal.target,
            outcome_known: Some(!may_have_arrived),
        }
    }

    /// What this frame says, if it is a `delivery_failed`.
    pub(crate) fn into_refusal(self) -> Option<Refusal> {
        let Self::DeliveryFailed {
            code,
            reason,
            suggestion,
            cycle,
            candidates,
            dependencies,
            target,
            ..
        } = self
        else {
            return None;
        };
        let code = code.unwrap_or(Code::Unknown);
        Some(Refusal { code, reason, suggestion, cycle, candidates, dependencies, target })
    }
}
