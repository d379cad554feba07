//! What exists only for stock pi clients. Nothing here knows the router.

mod bus;
mod frame;
mod hint;
mod notice;
mod rate;
mod state;

pub(crate) use bus::{Bus, Commit};
pub(crate) use frame::{Capability, PiFrame, capabilities};
pub(crate) use hint::{hint, hint_path};
pub(crate) use notice::{NOTICE_ID, Notices};
pub(crate) use rate::RateLimit;
