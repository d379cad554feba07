//! A client's connection to its broker: connecting, backing off, writing, credit and closing.
//!
//! ```text
//! Connecting → Registering → Registered → Closing → Ended
//!     ↑             ↓            ↓
//!     └───────── BackingOff ←────┘
//! ```
//!
//! A failed attempt to reconnect also leads to `BackingOff`, and every phase can lead to `Ended`.

use alloc::format;
use core::time::Duration;

use unwedge_core::Instant;
use unwedge_core::session::{Arrival, AskError};

use super::{CONNECT_TIME, Need, earliest};
use crate::frame::{ClientFrame, Dialect, Outbox, TooLong};
use crate::limits::{CLOSE_TIMEOUT, FRAME};

/// Past this many unsent bytes, new requests are refused. It bounds the memory that a broker can cost
/// us by not reading. The factor is a generous guess, which lets a burst of the largest frames through.
const MAX_UNSENT: usize = 64 * FRAME;

/// Credit is returned to the broker in steps of this many bytes. A broker holds messages back only
/// once [`BACKLOG`](crate::limits::BACKLOG) bytes are unread, which is far more.
const CREDIT_STEP: usize = 256 << 10;

/// The pause before the first attempt to reconnect. It doubles with each attempt, up to
/// [`MAX_BACKOFF`]. Both are guesses: a restart is noticed soon, and a long outage costs little.
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The longest pause while there is a slot to reclaim or to queue for. It leaves room for several
/// attempts within the [`HOLD_TIME`](super::HOLD_TIME) in which a slot has to be reclaimed.
const MAX_URGENT_BACKOFF: Duration = Duration::from_millis(400);
/// A client that has lost its broker starts one itself only after a pause this long. The shorter
/// pauses before it give a broker that is being restarted the time to come back. On its first
/// connection, a client starts one at once.
const START_BROKER_BACKOFF: Duration = Duration::from_millis(400);

// Otherwise a client with a slot to reclaim would never pause long enough to start a broker.
const _: () = assert!(START_BROKER_BACKOFF.as_millis() <= MAX_URGENT_BACKOFF.as_millis());

/// The first and the last pause between attempts at the first connection. Doubling gives four retries,
/// after 1, 2, 4 and 8 ms, which is too short for a user to notice.
const MIN_INITIAL_BACKOFF: Duration = Duration::from_millis(1);
const MAX_INITIAL_BACKOFF: Duration = Duration::from_millis(8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// It pauses before the next attempt.
    BackingOff {
        until: Instant,
    },
    /// The driver is getting a socket.
    #[default]
    Connecting,
    /// It has a socket, and waits for the answer to its `register`.
    Registering,
    Registered(Dialect),
    /// It has queued its last frame, and waits for the broker to hang up.
    Closing,
    Ended,
}

/// How far the attempts to reconnect may spread out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    Normal,
    /// There is a slot to reclaim, or to queue for.
    Urgent,
}

/// The state of the current connection, or of the attempts to get one.
///
/// # Invariants
/// - Bytes are queued only while there is a socket, so no frame reaches a later connection.
/// - Connecting, registering and closing each have a deadline. No other phase has one, except for the
///   pauses within the first connection.
#[derive(Clone, Debug, Default)]
pub(super) struct Connection {
    phase: Phase,
    /// When to give up on connecting, or on closing.
    deadline: Option<Instant>,
    /// The latest pause since the client was last registered.
    backoff: Duration,
    /// How many times the client has registered, which numbers its connections.
    registrations: u64,
    outbox: Outbox,
    /// The bytes of the messages that the user has read, and that the broker has not been told of.
    unreturned_credit: usize,
}

/// Connecting and closing.
impl Connection {
    pub(super) fn new(now: Instant) -> Self {
        Self { deadline: Some(now + CONNECT_TIME), ..Self::default() }
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether the client is registered with an unwedge broker.
    pub(super) fn has_unwedge_broker(&self) -> bool {
        self.phase == Phase::Registered(Dialect::Unwedge)
    }

    /// Whether the client is registered with pi-intercom's broker.
    pub(super) fn has_pi_broker(&self) -> bool {
        self.phase == Phase::Registered(Dialect::Pi)
    }

    pub(super) fn need(&self) -> Need {
        match self.phase {
            Phase::BackingOff { .. } => Need::Timer,
            Phase::Connecting => {
                let start_broker =
                    self.has_never_registered() || self.backoff >= START_BROKER_BACKOFF;
                Need::Connect { start_broker }
            }
            Phase::Closing if self.outbox.pending().is_empty() => Need::Shutdown,
            Phase::Registering | Phase::Registered(_) | Phase::Closing => Need::Input,
            Phase::Ended => Need::Nothing,
        }
    }

    fn has_never_registered(&self) -> bool {
        self.registrations == 0
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        match self.phase {
            Phase::BackingOff { until } => earliest([Some(until), self.deadline]),
            _ => self.deadline,
        }
    }

    /// Begins the next attempt, if the pause before it is over.
    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if let Phase::BackingOff { until } = self.phase
            && now >= until
        {
            self.phase = Phase::Connecting;
            // The attempts at the first connection share the deadline of the first of them.
            if self.deadline.is_none() {
                self.deadline = Some(now + CONNECT_TIME);
            }
        }
    }

    /// Whether connecting, or closing, has taken too long.
    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
    }

    /// Queues the `register` frame on a new socket.
    pub(super) fn register(&mut self, frame: &ClientFrame) -> Result<(), TooLong> {
        debug_assert_eq!(self.phase, Phase::Connecting);
        self.phase = Phase::Registering;
        self.outbox.push(&frame.encode())
    }

    /// Notes that the broker has accepted the registration. All else starts afresh: the backoff, the
    /// credit, the deadline, and the outbox, which has held nothing but the `register` frame.
    pub(super) fn handle_registered(&mut self, dialect: Dialect) {
        debug_assert_eq!(self.phase, Phase::Registering);
        *self = Self {
            phase: Phase::Registered(dialect),
            registrations: self.registrations + 1,
            ..Self::default()
        };
    }

    /// Plans the next attempt, after a lost connection or a failed attempt. Returns `false` if there
    /// is to be none.
    pub(super) fn schedule_retry(&mut self, now: Instant, urgency: Urgency) -> bool {
        // `backoff` is zero before the first pause, so each branch raises this to its minimum.
        let doubled = 2 * self.backoff;
        if self.has_never_registered() {
            // A broker that hangs up on a new client may have been exiting or crowded, which is worth
            // a few quick attempts. Any other failure is for the user to hear of at once.
            let has_hung_up = self.phase == Phase::Registering;
            if !has_hung_up || self.backoff >= MAX_INITIAL_BACKOFF {
                return false;
            }
            self.backoff = doubled.max(MIN_INITIAL_BACKOFF);
        } else {
            let max_backoff = match urgency {
                Urgency::Normal => MAX_BACKOFF,
                Urgency::Urgent => MAX_URGENT_BACKOFF,
            };
            self.backoff = doubled.clamp(MIN_BACKOFF, max_backoff);
            self.deadline = None;
        }

        self.phase = Phase::BackingOff { until: now + self.backoff };
        self.outbox = Outbox::default();
        true
    }

    /// Gives a broker some time to read what is queued and to hang up. With no broker, it ends at once.
    pub(super) fn close(&mut self, now: Instant) {
        match self.phase {
            Phase::Registered(_) => {
                self.phase = Phase::Closing;
                self.deadline = Some(now + CLOSE_TIMEOUT);
            }
            Phase::Closing => {}
            _ => self.end(),
        }
    }

    pub(super) fn end(&mut self) {
        self.phase = Phase::Ended;
        self.deadline = None;
        self.outbox = Outbox::default();
    }

    pub(super) fn assert_invariants(&self) {
        let has_socket = matches!(self.need(), Need::Input | Need::Shutdown);
        assert!(has_socket || self.outbox.pending().is_empty(), "bytes are queued with no socket");

        let needs_deadline = match self.phase {
            Phase::Connecting | Phase::Registering | Phase::Closing => true,
            Phase::BackingOff { .. } => self.has_never_registered(),
            Phase::Registered(_) | Phase::Ended => false,
        };
        assert_eq!(self.deadline.is_some(), needs_deadline, "the deadline of {:?}", self.phase);
    }
}

/// Writing.
impl Connection {
    pub(super) fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Queues the frame that starts a request, unless the broker has long stopped reading.
    pub(super) fn send_request(&mut self, frame: &ClientFrame) -> Result<(), AskError> {
        if self.outbox.size() > MAX_UNSENT {
            let reason = format!("the broker has not read the last {MAX_UNSENT} bytes");
            return Err(AskError::limit(reason));
        }
        self.send(frame)
    }

    /// Queues a frame.
    pub(super) fn send(&mut self, frame: &ClientFrame) -> Result<(), AskError> {
        match self.phase {
            // pi-intercom's broker hangs up on a frame that it does not know.
            Phase::Registered(Dialect::Pi) if frame.is_addition() => Err(AskError::Unsupported),
            Phase::Registered(_) => self.outbox.push(&frame.encode()).map_err(too_large),
            Phase::Closing | Phase::Ended => Err(AskError::Closed),
            Phase::BackingOff { .. } | Phase::Connecting | Phase::Registering => {
                Err(AskError::BrokerLost)
            }
        }
    }

    /// Queues a frame that only keeps the broker up to date, such as a cancel or an acknowledgement.
    ///
    /// Nothing is lost if such a frame cannot be sent. Without a connection, the broker has ended what
    /// the frame refers to, or is brought up to date on the next one. And pi-intercom's broker keeps
    /// none of the state that unwedge's additional frames refer to. These frames hold only ids and short
    /// fields, so they are not too large.
    #[expect(clippy::let_underscore_must_use, reason = "the doc comment explains it")]
    pub(super) fn send_if_possible(&mut self, frame: &ClientFrame) {
        let _ = self.send(frame);
    }

    /// Describes a `message` frame of `size` bytes that has just come on this connection.
    pub(super) fn arrival(&self, size: usize, mail_id: Option<u64>) -> Arrival {
        Arrival { connection: self.registrations, size, mail_id }
    }

    /// Lets the broker send more, since the user is done with a message. The broker counts the bytes
    /// of the messages that it has sent as unread, until a `read` frame gives them back as *credit*.
    pub(super) fn return_credit(&mut self, message: Arrival) {
        // Each connection starts with full credit, so a message of an earlier one owes it none.
        if message.connection != self.registrations {
            return;
        }
        self.unreturned_credit += message.size;
        if self.unreturned_credit >= CREDIT_STEP {
            self.send_if_possible(&ClientFrame::Read { bytes: self.unreturned_credit as u64 });
            self.unreturned_credit = 0;
        }
    }
}

fn too_large(TooLong(size): TooLong) -> AskError {
    AskError::too_large(format!(
        "the message is too large: {size} bytes as JSON, and the limit is {FRAME}"
    ))
}
