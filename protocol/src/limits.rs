//! The limits on what a client can make the broker hold, and for how long.
//!
//! Each limit says what it counts. A request that would go past it is refused, unless the limit
//! says otherwise. A connection's *backlog* is the bytes that the broker has queued for it and that
//! its client has not yet read.
//!
//! Where no reason is given for a size, it is a generous guess: a round number that ordinary use
//! stays far below, and that still bounds the broker's memory. `docs/protocol.md` shows how much
//! memory the broker takes at these limits.

use alloc::format;
use alloc::string::String;
use core::time::Duration;

use unwedge_core::{MAX_ATTEMPTS, MAX_MEMBERS, MAX_POOLS, MAX_QUEUE, MAX_SLOTS, MAX_WAITS};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Declares a constant for each line `CONSTANT "name" = value;`, and lists them all in `ALL`.
macro_rules! reported_limits {
    ($($(#[$doc:meta])* $constant:ident $name:literal = $value:expr;)*) => {
        $($(#[$doc])* pub const $constant: usize = $value;)*

        /// The limits that `unwedge status` reports, under the names that scripts know them by.
        pub(crate) const ALL: &[(&str, u64)] = &[$(($name, $constant as u64)),*];
    };
}

reported_limits! {
    /// Bytes of JSON in a frame, in either direction. A longer frame closes its connection, and a
    /// message that would be longer as delivered is refused.
    FRAME "frame_bytes" = MIB;
    /// Depth of arrays and objects in a frame. Common parsers stop at 128. A deeper `send` is
    /// refused, and any other frame that is deeper closes its connection.
    NESTING "nesting" = 100;
    /// Bytes in a scope, or in the id of a session, message, wait or request. A longer one is
    /// treated like a frame that nests too deep. A session's name may be longer, but only this many
    /// of its bytes are compared.
    ID "id_bytes" = KIB;
    /// Connected sessions, in all scopes. A further one cannot register.
    SESSIONS "sessions" = 16_384;
    /// Bytes of JSON in the profiles of one scope's sessions. They must all fit in one `sessions`
    /// frame, beside the request's id, which escaping can make six times as long as [`ID`]. Past
    /// this, a `register` or a `presence` is refused.
    SCOPE_BYTES "scope_bytes" = FRAME - 8 * ID;
    /// Disconnected sessions that can still be sent mail, not counting those with mail waiting.
    /// Past this, the one that left first is forgotten.
    DISCONNECTED_SESSIONS "absent_sessions" = 8192;
    /// Connections that have not registered. Past this, the oldest is closed, unless its `register`
    /// has arrived.
    UNREGISTERED "unregistered_connections" = 32;
    /// One session's open asks. It may have as many other waits and claims, and as many tasks.
    /// More are refused.
    WAITS "asks_per_session" = MAX_WAITS;
    /// Open asks of all sessions. Any other wait is refused once asks, declared waits, claims and
    /// the members of waits for any are this many together.
    ALL_WAITS "asks" = 262_144;
    /// Sessions that one wait for any can name.
    MEMBERS "any_wait_sessions" = MAX_MEMBERS;
    /// Pools in use, in all scopes.
    POOLS "pools" = MAX_POOLS;
    /// Slots of one pool, and so its holders.
    SLOTS "pool_slots" = MAX_SLOTS;
    /// Claims in one pool's queue.
    QUEUE "pool_queue" = MAX_QUEUE;
    /// Bytes in one connection's backlog. Past this, asks and replies to it are refused, its mail
    /// stays on the disk, and it misses receipts and presence updates.
    BACKLOG "backlog_bytes" = 8 * MIB;
    /// Bytes in all backlogs together. Past this, each is limited to [`TIGHT_BACKLOG`].
    ALL_BACKLOG "total_backlog_bytes" = 32 * MIB;
    /// Messages in the mailbox of a disconnected session. More are refused.
    MAILBOX "mailbox_messages" = 4096;
    /// Messages in the mailbox of a connected session. More are refused.
    CONNECTED_MAILBOX "connected_mailbox_messages" = 32_768;
    /// Bytes in one mailbox. More are refused, but see [`MAILBOX_FLOOR`].
    MAILBOX_BYTES "mailbox_bytes" = 32 * MIB;
    /// Messages in all mailboxes together. More are refused.
    ALL_MAIL "total_mail_messages" = 65_536;
    /// Bytes in all mailboxes together. They are on the disk, with only an index in memory.
    ALL_MAIL_BYTES "total_mail_bytes" = 512 * MIB;
    /// Bytes of mail on its way to the disk. Past this, senders wait.
    UNSAVED "unsaved_bytes" = 8 * MIB;
    /// Times that a receiver may take a message without acknowledging it. The message then becomes
    /// a dead letter.
    ATTEMPTS "attempts" = MAX_ATTEMPTS as usize;
    /// Finished messages that are remembered, for resends, receipts and late replies. Past this,
    /// the oldest is forgotten.
    HISTORY "remembered_messages" = 32_768;
    /// Namespaces with stored extension state. A commit to a further one fails.
    STATES "extension_states" = 1024;
}

/// Takes the place of [`BACKLOG`] while all backlogs together are over [`ALL_BACKLOG`].
pub const TIGHT_BACKLOG: usize = 64 * KIB;
/// Bytes past a full backlog at which the broker stops reading that connection's requests, since
/// their answers would add to it.
pub const OVERFLOW_PAUSE: usize = MIB;
/// Bytes past a full backlog at which a connection is closed. Only frames that can be neither
/// refused nor left out get it this far.
pub const OVERFLOW_CLOSE: usize = 4 * MIB;
/// Bytes in all backlogs together, past which the connections that have stalled longest are dropped.
pub const BACKLOG_EVICT: usize = ALL_BACKLOG + 4 * MIB;
/// Bytes in all backlogs together, past which a stalled connection is dropped at once rather than
/// given another frame.
pub const BACKLOG_CEILING: usize = ALL_BACKLOG + 8 * MIB;
/// Bytes of mail that are read from the disk at a time. The broker also reads no further ahead for
/// a connection that has this many bytes unwritten.
pub const MAIL_READ: usize = 256 * KIB;
/// Sends whose delivery status waits for the receiver's receipt. More are refused.
pub const UNCONFIRMED: usize = 16_384;
/// Messages that a disconnected session's mailbox takes whatever their size, as it does in
/// pi-intercom's broker.
pub const MAILBOX_FLOOR: usize = 256;
/// A session whose profile has more bytes than this is admitted only within the first half of
/// [`SCOPE_BYTES`], so that a few large ones cannot keep all others out.
pub const LARGE_SESSION: usize = 4 * KIB;
/// Look-ups of working folders that may be unfinished. Each can hang on a remote file system.
pub const LOOKUPS: usize = 1024;
/// Frames of one connection that are handled before the other connections get a turn.
pub const FRAMES_PER_TURN: usize = 64;

/// How long a new connection has to register.
pub(crate) const REGISTER_TIMEOUT: Duration = Duration::from_secs(1);
/// How long either end of a closing connection waits for the other end to close too.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a slot without a lease stays with a holder whose connection has ended. A new broker
/// grants nothing for as long, if slots were held when the last one ended.
pub const RECLAIM_TIME: Duration = Duration::from_secs(3);
/// How long a finished message is remembered. See also [`HISTORY`].
pub(crate) const HISTORY_TIME: Duration = Duration::from_secs(3600);
/// How long mail is kept, and how long a disconnected session is remembered.
pub(crate) const RETENTION: Duration = Duration::from_secs(24 * 3600);
/// A wait that lasts this long gets a line in the broker's log. Shorter waits would only be noise.
pub const LONG_WAIT: Duration = Duration::from_secs(3);

/// JavaScript represents every integer below this exactly, so integers in frames stay below it.
pub(crate) const JS_INTEGER_LIMIT: u64 = 1 << 53;
/// The cap on an integer that may still grow, such as a timeout to which the time is added. The sum
/// of two such integers is still exact in JavaScript.
pub(crate) const HALF_JS_INTEGER_LIMIT: u64 = JS_INTEGER_LIMIT / 2;

/// The longest start of `text` that has at most `max_bytes` bytes and splits no character.
pub(crate) fn truncate_to_bytes(text: &str, max_bytes: usize) -> &str {
    let mut end = max_bytes.min(text.len());
    while !text.is_char_boundary(end) {
        end -= 1;
    }
    &text[..end]
}

/// Checks an id against [`ID`]. The error is for the client, and calls the id `subject`.
pub(crate) fn check_id(subject: &str, id: &str) -> Result<(), String> {
    if id.len() > ID {
        return Err(format!("{subject} is over the limit of {ID} bytes"));
    }
    Ok(())
}

/// Whether mail that was queued at `since_ms`, or a session that left then, has been kept for
/// [`RETENTION`].
pub(crate) fn is_expired(now_ms: u64, since_ms: u64) -> bool {
    let age_ms = now_ms.saturating_sub(since_ms);
    u128::from(age_ms) >= RETENTION.as_millis()
}
