//! What exists only for stock pi clients. Nothing here knows the router.

mod bus;
mod frame;
mod hint;
mod holder;
mod notice;
mod rate;
mod receipts;
mod state;

pub(crate) use bus::{Bus, Commit};
pub(crate) use frame::{Capability, PiFrame, capabilities};
pub(crate) use hint::{hint, hint_path};
pub(crate) use holder::{held, rival_pid};
pub(crate) use notice::{NOTICE_ID, Notices, notice};
pub(crate) use rate::RateLimit;
pub(crate) use receipts::{Delivered, Unconfirmed};
