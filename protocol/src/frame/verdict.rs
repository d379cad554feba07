//! The broker's answer to a `send`, and to other requests that it can refuse.

use super::json::Malformed;
use super::types::{BrokerFrame, Code, Delivery, WirePeer};
use crate::limits::{self, clip};
use crate::prelude::*;

/// The result of something that the broker may refuse.
pub type Checked<T> = Result<T, Box<Refusal>>;

/// What a `delivery_failed` frame says.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: Code,
    pub reason: String,
    /// The closest name, if the target was not found.
    pub suggestion: Option<String>,
    /// The sessions of a deadlock.
    pub cycle: Option<Vec<WirePeer>>,
}

impl Code {
    pub(crate) fn because(self, reason: impl ToString) -> Box<Refusal> {
        Box::new(Refusal { code: self, reason: reason.to_string(), suggestion: None, cycle: None })
    }
}

impl From<Malformed> for Box<Refusal> {
    fn from(fault: Malformed) -> Self {
        Code::EInvalidMessage.because(format!("Invalid message format: {fault}"))
    }
}

impl<'a> BrokerFrame<'a> {
    pub(crate) fn verdict(id: &'a str, verdict: Checked<Delivery>) -> Self {
        // The cut keeps even this frame within the limit.
        let (message_id, outcome_known) = (clip(id, limits::FRAME / 8).into(), Some(true));
        match verdict.map(Some).map_err(|refusal| *refusal) {
            Ok(delivery) => {
                Self::Delivered { message_id, delivery, retryable: Some(false), outcome_known }
            }
            Err(Refusal { code, reason, suggestion, cycle }) => Self::DeliveryFailed {
                message_id,
                reason,
                code: Some(code),
                delivery: Some(Delivery::Failed),
                retryable: Some(matches!(code, Code::ETargetRebound | Code::ETargetBusy)),
                suggestion,
                cycle,
                outcome_known,
            },
        }
    }
}
