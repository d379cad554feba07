//! The broker's answer to a `send`, and to other requests that it can refuse.

use unwedge_core::{Cycle, Dependency};

use super::json::Malformed;
use super::message::Timing;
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
    /// Some of the sessions that an ambiguous target could mean.
    pub candidates: Vec<WirePeer>,
    /// How each session of the `cycle` waits for the next.
    pub dependencies: Vec<Dependency<WirePeer>>,
    /// Which of several targets is the cause.
    pub target: Option<String>,
}

impl Refusal {
    /// The cycle of a deadlock.
    pub fn to_cycle(&self) -> Cycle {
        let sessions = self.cycle.iter().flatten().cloned().map(Peer::from);
        let dependencies = self.dependencies.iter().cloned();
        let dependencies = dependencies.map(|it| it.map(|peer| Some(peer.into())));
        Cycle::new(sessions.collect(), dependencies.collect())
    }
}

/// What a `delivered` frame says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Accepted {
    pub(crate) delivery: Delivery,
    pub(crate) timing: Timing,
}

/// The answer to a `send`.
pub(crate) type Verdict = Checked<Accepted>;

impl Code {
    pub(crate) fn because(self, reason: impl ToString) -> Box<Refusal> {
        let (suggestion, cycle, candidates, dependencies, target) = Default::default();
        let (code, reason) = (self, reason.to_string());
        Box::new(Refusal { code, reason, suggestion, cycle, candidates, dependencies, target })
    }
}

impl From<Malformed> for Box<Refusal> {
    fn from(fault: Malformed) -> Self {
        Code::EInvalidMessage.because(format!("Invalid message format: {fault}"))
    }
}

impl<'a> BrokerFrame<'a> {
    pub(crate) fn verdict(id: &'a str, verdict: Verdict) -> Self {
        // The cut keeps even this frame within the limit.
        let message_id = clip(id, limits::FRAME / 8).into();
        match verdict.map_err(|refusal| *refusal) {
            Ok(Accepted { delivery, timing }) => Self::Delivered {
                message_id,
                delivery: Some(delivery),
                retryable: Some(false),
                outcome_known: Some(true),
                demoted: (timing == Timing::Late).then_some("late_reply"),
            },
            Err(Refusal { code, reason, suggestion, cycle, candidates, dependencies, target }) => {
                let unknown = code.is_unconfirmed();
                let passing = matches!(code, Code::ETargetRebound | Code::ETargetBusy);
                Self::DeliveryFailed {
                    message_id,
                    reason,
                    code: Some(code),
                    delivery: Some(if unknown { Delivery::Unknown } else { Delivery::Failed }),
                    retryable: Some(unknown || passing),
                    suggestion,
                    cycle,
                    candidates,
                    dependencies,
                    target,
                    outcome_known: Some(!unknown),
                }
            }
        }
    }
}

impl BrokerFrame<'_> {
    /// What a `delivery_failed` says.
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
