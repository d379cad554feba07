//! The server's sessions: one for each of its client's conversations.

mod all;
mod asks;
mod bell;
mod doorbell;
mod inbox;
mod link;
mod name;
mod one;
mod overview;
mod parent;
mod rally;
mod roster;
mod status;
mod unread;
mod waking;

pub use self::all::Conversations;
pub use self::doorbell::Wake;
pub use self::one::{Conversation, ParentCall};
pub use self::status::Fact;
pub use self::unread::{Note, room as room_for_notes};
