//! A client's connection to its broker: connecting, backing off, writing, credit and closing.

use unwedge_core::session::{Arrival, AskError};

use super::{CONNECT_TIME, Need};
use crate::frame::{ClientFrame, Dialect, Outbox, TooLong};
use crate::limits::{CLOSE_TIME, FRAME};
use crate::prelude::*;

/// How much a broker that has stopped reading can make us hold.
const MAX_UNSENT: usize = 64 * FRAME;
/// How much is read before the broker is told, which is far less than it lets us fall behind.
const CREDIT_STEP: usize = 256 << 10;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A broker that is being restarted gets this long a pause, and those before it, to come back.
const START_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    /// Until the next attempt.
    Waiting(Instant),
    #[default]
    Connecting,
    Registering,
    Registered(Dialect),
    /// It has said all that it will, and waits for the broker to hang up.
    Closing,
    Ended,
}

/// How far attempts to reconnect may spread out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    Usual,
    /// There is a slot to reclaim, or to queue for.
    Urgent,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Connection {
    phase: Phase,
    /// The end of an attempt to connect, or of closing.
    deadline: Option<Instant>,
    /// The latest wait before an attempt.
    pause: Duration,
    /// How many times it has registered.
    count: u64,
    outbox: Outbox,
    /// Bytes of messages read that the broker has not been told of.
    credit: usize,
}

impl Connection {
    pub(super) fn new(now: Instant) -> Self {
        Self { deadline: Some(now + CONNECT_TIME), ..Self::default() }
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn need(&self) -> Need {
        match self.phase {
            Phase::Waiting(_) => Need::Timer,
            Phase::Connecting => {
                Need::Connect { start_broker: self.count == 0 || self.pause >= START_PAUSE }
            }
            Phase::Closing if self.outbox.pending().is_empty() => Need::Shutdown,
            Phase::Registering | Phase::Registered(_) | Phase::Closing => Need::Input,
            Phase::Ended => Need::Nothing,
        }
    }

    pub(super) fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let next = if let Phase::Waiting(until) = self.phase { Some(until) } else { None };
        next.into_iter().chain(self.deadline).min()
    }

    /// Begins an attempt that is due, and tells whether the current one, or closing, is overdue.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> bool {
        if matches!(self.phase, Phase::Waiting(until) if now >= until) {
            self.phase = Phase::Connecting;
            self.deadline.get_or_insert(now + CONNECT_TIME);
        }
        self.deadline.is_some_and(|due| now >= due)
    }

    pub(super) fn register(&mut self, frame: &ClientFrame) -> Result<(), TooLong> {
        self.phase = Phase::Registering;
        self.outbox.push(&frame.encode())
    }

    pub(super) fn registered(&mut self, dialect: Dialect) {
        let (phase, count) = (Phase::Registered(dialect), self.count + 1);
        *self = Self { phase, count, ..Self::default() };
    }

    /// Plans the next attempt, after a lost connection or a failed attempt. The first connection gets
    /// a few quick ones, and only if the broker hung up: it may have been exiting, or crowded.
    pub(super) fn retry(&mut self, now: Instant, pace: Pace) -> bool {
        if self.count > 0 {
            let longest = if pace == Pace::Urgent { START_PAUSE } else { LONGEST_PAUSE };
            self.pause = (2 * self.pause).clamp(FIRST_PAUSE, longest);
            self.deadline = None;
        } else if self.phase == Phase::Registering && self.pause < Duration::from_millis(8) {
            self.pause = (2 * self.pause).max(Duration::from_millis(1));
        } else {
            return false;
        }
        (self.phase, self.outbox) = (Phase::Waiting(now + self.pause), Outbox::default());
        true
    }

    pub(super) fn close(&mut self, now: Instant) {
        match self.phase {
            Phase::Registered(_) => {
                (self.phase, self.deadline) = (Phase::Closing, Some(now + CLOSE_TIME))
            }
            Phase::Closing => {}
            _ => self.end(),
        }
    }

    pub(super) fn end(&mut self) {
        (self.phase, self.deadline, self.outbox) = (Phase::Ended, None, Outbox::default());
    }

    pub(super) fn has_additions(&self) -> bool {
        self.phase == Phase::Registered(Dialect::Unwedge)
    }

    pub(super) fn is_stock(&self) -> bool {
        self.phase == Phase::Registered(Dialect::Stock)
    }

    /// Queues the frame that starts a request.
    pub(super) fn request(&mut self, frame: &ClientFrame) -> Result<(), AskError> {
        if self.outbox.size() > MAX_UNSENT {
            let reason = format!("the broker has not read the last {MAX_UNSENT} bytes");
            return Err(AskError::limit(reason));
        }
        self.send(frame)
    }

    pub(super) fn send(&mut self, frame: &ClientFrame) -> Result<(), AskError> {
        match self.phase {
            Phase::Registered(Dialect::Stock) if frame.is_addition() => Err(AskError::Unsupported),
            Phase::Registered(_) => self.outbox.push(&frame.encode()).map_err(too_large),
            Phase::Closing | Phase::Ended => Err(AskError::Closed),
            _ => Err(AskError::BrokerLost),
        }
    }

    /// What a `message` frame of `size` bytes owes this connection.
    pub(super) fn arrival(&self, size: usize, mail: Option<u64>) -> Arrival {
        Arrival { connection: self.count, size, mail }
    }

    /// Lets the broker send more, for a message that has been read.
    pub(super) fn credit(&mut self, read: Arrival) {
        self.credit += if read.connection == self.count { read.size } else { 0 };
        if self.credit >= CREDIT_STEP {
            let bytes = mem::take(&mut self.credit) as u64;
            let _ = self.send(&ClientFrame::Read { bytes });
        }
    }
}

fn too_large(TooLong(size): TooLong) -> AskError {
    let why = format!("the message is too large: {size} bytes as JSON, and the limit is {FRAME}");
    AskError::too_large(why)
}
