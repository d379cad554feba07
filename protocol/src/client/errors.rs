//! A broker's refusals, as a session's errors.

use unwedge_core::session::AskError;

use crate::frame::{Code, Refusal};
use crate::prelude::*;

/// `name` is the other session, as the request has named it.
pub(super) fn of_refusal(name: &str, refusal: Refusal) -> AskError {
    if refusal.code == Code::EMutualAsk {
        return AskError::deadlock(refusal.to_cycle());
    }
    let Refusal { code, reason, suggestion, candidates, target, .. } = refusal;
    let name = target.unwrap_or_else(|| name.into());
    match code {
        Code::EInvalidPool => AskError::invalid_pool(reason),
        Code::ETargetNotFound => AskError::not_found(name, suggestion, false),
        Code::EAmbiguousTarget => {
            AskError::ambiguous(name, candidates.into_iter().map(Peer::from).collect())
        }
        code if code.is_unconfirmed() => AskError::unconfirmed(reason),
        Code::ETargetDisconnected => AskError::not_connected(name),
        Code::EReplyTarget => AskError::NotAsked,
        Code::ETooLarge => AskError::too_large(reason),
        Code::EMailboxFull | Code::ETargetBusy => AskError::limit(reason),
        _ => AskError::rejected(reason),
    }
}
