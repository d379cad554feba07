//! The in-process hub: a ledger and its sessions, behind one lock.
//!
//! A method of a session's link takes that lock at most once, so it is one atomic step. Futures are
//! woken only after unlocking. The hub has no async task or timer of its own. Instead, each step that
//! adds or reads a wait first expires what is due, so an asker's late timer cannot leave a stale edge
//! that gets another ask refused.
//!
//! The loom tests compile these very files, and loom sees only its own locks. So all shared state must
//! stay behind the one mutex from `crate::sync`, and nothing here may depend on a runtime.
//!
//! | Part | Owns |
//! | --- | --- |
//! | [`SharedHub`] | The lock. A [`HubLink`] is one session's way to it. |
//! | [`HubState`](state::HubState) | The ledger. `state` has its life cycle, `messages` the sending of asks and replies, and `waits` all other waits. |
//! | [`Members`](members::Members) | Each session's requests and inbox, by its id and by its name |
//!
//! # The path of one ask
//!
//! 1. `HubLink::submit` takes the lock, and `HubState::submit` passes the ask to `HubState::send`.
//! 2. `send` finds the target, and has the ledger add the edge or refuse it. The new wait is tagged
//!    with the asker's session and token.
//! 3. `deliver` puts the message, with the id of that wait, into the target's inbox. That wakes the
//!    target's `recv`. The asker's request stays open.
//! 4. The target's reply goes to `HubState::reply`, which finds the wait by the id in the message, and
//!    ends it in the ledger.
//! 5. `deliver` settles the request that the wait's tag names, which wakes the asker's `Ask`.
//!
//! If the wait ends in any other way, `HubState::dispatch_ledger_events` settles the request.

mod members;
mod messages;
mod shared;
mod state;
mod waits;

pub use members::JoinError;
pub(crate) use shared::{HubLink, SharedHub};
