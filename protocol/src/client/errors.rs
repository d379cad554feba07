//! Turns a broker's refusals into a session's errors.

use unwedge_core::Peer;
use unwedge_core::session::AskError;

use crate::frame::{Code, Refusal};

/// The error for a refusal. `target` is the other session as the request has named it, for a refusal
/// that does not name one itself.
pub(super) fn from_refusal(refusal: Refusal, target: &str) -> AskError {
    // This is pi-intercom's code for two sessions that ask each other. We use it for any deadlock.
    if refusal.code == Code::EMutualAsk {
        return AskError::deadlock(refusal.to_cycle());
    }

    let name = refusal.target.unwrap_or_else(|| target.into());
    match refusal.code {
        Code::ETargetNotFound => AskError::not_found(name, refusal.suggestion),
        Code::EAmbiguousTarget => {
            AskError::ambiguous(name, refusal.candidates.into_iter().map(Peer::from).collect())
        }
        Code::ETargetDisconnected => AskError::not_connected(name),
        Code::ECancelled => AskError::Cancelled,
        Code::EReplyTarget => AskError::NotAsked,
        Code::EInvalidPool => AskError::invalid_pool(refusal.reason),
        Code::ETooLarge => AskError::too_large(refusal.reason),
        Code::EMailboxFull | Code::ETargetBusy => AskError::limit(refusal.reason),
        code if code.is_unconfirmed() => AskError::unconfirmed(refusal.reason),
        _ => AskError::rejected(refusal.reason),
    }
}
