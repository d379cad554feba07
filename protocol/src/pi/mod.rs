//! What the broker does only for the clients of pi-intercom. Nothing here knows the router.
//!
//! | File | Job |
//! | --- | --- |
//! | `frame.rs` | The frames that only pi's client uses |
//! | `bus.rs`, `state.rs` | The extension bus, and its stored state |
//! | `reconnect.rs` | The time for which pi askers go on waiting for a pi target that has dropped |
//! | `system_message.rs` | The messages that the broker writes itself |
//! | `holder.rs` | The rule that a live process keeps its session's id |
//! | `pending_ask.rs` | The file that shows each open ask to other programs |
//! | `rate.rs` | The rate limit |

mod bus;
mod frame;
mod holder;
mod pending_ask;
mod rate;
mod reconnect;
mod state;
mod system_message;

pub(crate) use self::bus::{Bus, Commit};
pub(crate) use self::frame::{Capability, PiFrame, parse_capabilities};
pub(crate) use self::holder::{pid_if_different, session_held_frame};
pub(crate) use self::pending_ask::{pending_ask_contents, pending_ask_path};
pub(crate) use self::rate::RateLimit;
pub(crate) use self::reconnect::ReconnectWindows;
pub(crate) use self::system_message::{SYSTEM_MESSAGE_ID_PREFIX, SystemMessage};
