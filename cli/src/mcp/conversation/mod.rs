//! The server's sessions: one for each of its client's conversations.

mod all;
mod asks;
mod bell;
mod doorbell;
mod inbox;
mod link;
mod one;
mod overview;
mod parent;
mod roster;
mod status;
mod unread;
mod waking;

pub use self::all::Conversations;
pub use self::doorbell::WakeFlags;
pub use self::one::{Conversation, Options, ParentCall};
pub use self::status::Fact;
pub use self::unread::{Note, room as room_for_notes};
