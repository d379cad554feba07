//! Every interleaving of a few threads on the hub's own source files, compiled with loom's lock.

#![expect(dead_code, reason = "the included files also serve the socket client")]

#[path = "../../../adapter-common/src/ask/hub.rs"]
mod hub;
#[path = "../../../adapter-common/src/ask/hub_state.rs"]
mod hub_state;
#[path = "../../../adapter-common/src/ask/link.rs"]
mod link;
#[path = "../../../adapter-common/src/ask/members.rs"]
mod members;

mod sync {
    pub(crate) use loom::sync::Mutex;
}

mod races;
mod rig;
mod slots;
mod tasks;
