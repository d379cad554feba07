//! The limits on what a client can make the broker hold, and for how long.

use unwedge_core::{MAX_ATTEMPTS, MAX_MEMBERS, MAX_POOLS, MAX_QUEUE, MAX_SLOTS, MAX_WAITS};

use crate::prelude::*;

const MIB: usize = 1 << 20;

/// Declares the limits, and lists them for `status` under the names that scripts know them by.
macro_rules! limits {
    ($($(#[$doc:meta])* $constant:ident $name:literal = $value:expr;)*) => {
        $($(#[$doc])* pub const $constant: usize = $value;)*
        pub(crate) const ALL: &[(&str, u64)] = &[$(($name, $constant as u64)),*];
    };
}

limits! {
    /// Bytes of JSON in a frame, in either direction.
    FRAME "frame_bytes" = MIB;
    /// Depth of arrays and objects in a frame. Common parsers stop at 128.
    NESTING "nesting" = 100;
    /// Bytes in an id or a scope. Names are matched on this many.
    ID "id_bytes" = 1024;
    /// Connected sessions, in all scopes.
    SESSIONS "sessions" = 16_384;
    /// Bytes of a scope's sessions, which must fit in one frame with a request's id.
    SCOPE_BYTES "scope_bytes" = FRAME - 8 * ID;
    /// Sessions that have left and can still be sent mail, beside those with mail waiting.
    ABSENT "absent_sessions" = 8192;
    /// Connections that have not registered.
    UNREGISTERED "unregistered_connections" = 32;
    /// A session's open asks, and also its other waits and its slots.
    WAITS "asks_per_session" = MAX_WAITS;
    /// Open asks, and also other waits and slots, in all.
    ALL_WAITS "asks" = 262_144;
    /// Sessions that a wait for any names.
    MEMBERS "any_wait_sessions" = MAX_MEMBERS;
    /// Pools in use, in all scopes.
    POOLS "pools" = MAX_POOLS;
    /// Slots of one pool, and so its holders.
    SLOTS "pool_slots" = MAX_SLOTS;
    /// Claims in one pool's queue.
    QUEUE "pool_queue" = MAX_QUEUE;
    /// Bytes that wait for one reader, before asks and replies are refused.
    BACKLOG "backlog_bytes" = 8 * MIB;
    /// Bytes that wait for all readers, before each gets only [`TIGHT_BACKLOG`].
    ALL_BACKLOG "total_backlog_bytes" = 32 * MIB;
    /// Messages in the mailbox of a session that has left.
    MAILBOX "mailbox_messages" = 4096;
    /// The same for one that is connected.
    OPEN_MAILBOX "connected_mailbox_messages" = 32_768;
    /// Bytes in one mailbox.
    MAILBOX_BYTES "mailbox_bytes" = 32 * MIB;
    /// Messages in all mailboxes.
    ALL_MAIL "total_mail_messages" = 65_536;
    /// Bytes in all mailboxes.
    ALL_MAIL_BYTES "total_mail_bytes" = 512 * MIB;
    /// Bytes of mail on its way to the disk, before senders wait.
    UNSAVED "unsaved_bytes" = 8 * MIB;
    /// Times that a message is taken and not acknowledged, before it is set aside.
    ATTEMPTS "attempts" = MAX_ATTEMPTS as usize;
    /// Finished messages that are remembered, for resends, receipts and late replies.
    HISTORY "remembered_messages" = 32_768;
    /// Namespaces with stored extension state.
    STATES "extension_states" = 1024;
}

/// See [`ALL_BACKLOG`].
pub const TIGHT_BACKLOG: usize = 64 << 10;
/// Bytes past a full backlog at which we stop reading a connection's own requests.
pub const OVERFLOW_PAUSE: usize = MIB;
/// Bytes past a full backlog at which a connection is closed, when frames cannot be refused.
pub const OVERFLOW_CLOSE: usize = 4 * MIB;
/// Bytes that wait for all readers, past which those that have stalled longest are dropped.
pub const BACKLOG_EVICT: usize = ALL_BACKLOG + 4 * MIB;
/// The same, past which a stalled reader is dropped rather than given another frame.
pub const BACKLOG_CEILING: usize = ALL_BACKLOG + 8 * MIB;
/// Bytes of mail that are read from the disk at a time, and that wait for a reader unprompted.
pub const MAIL_READ: usize = 256 << 10;
/// Verdicts that wait for a receiver's receipt.
pub const UNCONFIRMED: usize = 16_384;
/// Messages that the mailbox of a session that has left takes whatever their size, as pi's does.
pub const MAILBOX_FLOOR: usize = 256;
/// Sessions larger than this may use only half of [`SCOPE_BYTES`], which leaves room for the rest.
pub const LARGE_SESSION: usize = 4096;
/// Look-ups of folders that may be under way, since each can hang.
pub const LOOKUPS: usize = 1024;
/// Frames of one connection that are handled before the others get a turn.
pub const TURN: usize = 64;

pub(crate) const REGISTER_TIME: Duration = Duration::from_secs(1);
pub(crate) const CLOSE_TIME: Duration = Duration::from_secs(2);
/// How long a slot without a lease is kept for a holder whose connection has ended. A new broker
/// grants nothing for as long, if slots were held when the last one ended.
pub const RECLAIM_TIME: Duration = Duration::from_secs(3);
pub(crate) const HISTORY_TIME: Duration = Duration::from_secs(3600);
/// How long mail is kept, and a session that has left is remembered.
pub(crate) const ABSENCE: Duration = Duration::from_secs(24 * 3600);

/// The start of `text`, in at most `bytes` bytes.
pub(crate) fn clip(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rev().find(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

pub(crate) fn check_id(what: &str, id: &str) -> Result<(), String> {
    if id.len() <= ID { Ok(()) } else { Err(format!("{what} is over the limit of {ID} bytes")) }
}

/// Whether something from `since_ms` is older than [`ABSENCE`].
pub(crate) fn is_expired(now_ms: u64, since_ms: u64) -> bool {
    u128::from(now_ms.saturating_sub(since_ms)) >= ABSENCE.as_millis()
}

/// A wait that lasts this long gets a line in the log.
pub const LONG_WAIT: Duration = Duration::from_secs(3);

/// JavaScript's numbers are exact below this.
pub(crate) const EXACT: u64 = 1 << 53;
/// For a number to which another may yet be added.
pub(crate) const HALF_EXACT: u64 = EXACT / 2;
