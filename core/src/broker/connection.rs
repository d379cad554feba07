//! A connection's life: its input, its time to register, and its closing.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::mem;

use super::dispatch::{Bucket, Offence};
use super::presence::Registration;
use super::{Event, Map, Note, Now, Router, Timer, limits};
use crate::wire::{Decoder, Json, Outbox};
use crate::{Instant, SessionId};

/// A connection to a [`Router`]. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(u64);

/// What a connection needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Read when the socket is ready, and call [`Router::handle_input`] or [`Router::handle_eof`].
    Input,
    /// As `Input`, but read now; if nothing is there, call [`Router::handle_silence`].
    LastInput,
    /// It has frames left over: give others a turn, then call [`Router::handle_input`] with no bytes.
    Turn,
    /// Do not read. An [`Event::Attend`] or a write will change that.
    Nothing,
    /// All is written: shut down the write side, and go on as for `Input`.
    Shutdown,
}

#[derive(Clone, Debug)]
pub(super) enum Phase {
    Unregistered,
    /// Its `register` is good, and waits for its folder to be resolved.
    Joining(Box<Registration>),
    Registered(SessionId),
    Closing {
        eof: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Conn {
    pub(super) phase: Phase,
    /// Whether it has opted in to our additions.
    pub(super) ours: bool,
    /// Whether it waits for a job on disk.
    pub(super) blocked: bool,
    pub(super) bucket: Bucket,
    decoder: Decoder,
    pub(super) outbox: Outbox,
    /// Bytes queued since the backlog was last within its limit.
    pub(super) overflow: usize,
    due: Option<Instant>,
    /// It is to be closed once what it has already sent is handled, in this many reads at most.
    pub(super) last_reads: Option<u8>,
    /// Writing has failed.
    pub(super) deaf: bool,
    queued_for_attention: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Connections {
    pub(super) all: Map<ConnId, Conn>,
    /// By deadline, so the oldest is first.
    unregistered: BTreeSet<(Instant, ConnId)>,
    pub(super) overflowed: Vec<ConnId>,
    pub(super) backlog: usize,
}

/// Enough for the largest `register`, and for all that a socket can hold.
pub(super) const LAST_READS: u8 = 64;

impl Connections {
    pub(super) fn get_mut(&mut self, id: ConnId) -> Option<&mut Conn> {
        self.all.get_mut(&id)
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn attended(&mut self, id: ConnId) {
        if let Some(conn) = self.get_mut(id) {
            conn.queued_for_attention = false;
        }
    }
}

impl Router {
    /// Takes a new connection, from a peer that is known to be the broker's owner.
    pub fn accept(&mut self, now: Now) -> ConnId {
        self.step(now, |router| {
            let id = ConnId(router.tick());
            let conn = Conn {
                phase: Phase::Unregistered,
                ours: false,
                blocked: false,
                bucket: Bucket::new(now.instant),
                decoder: Decoder::default(),
                outbox: Outbox::default(),
                overflow: 0,
                due: None,
                last_reads: None,
                deaf: false,
                queued_for_attention: false,
            };
            router.conns.all.insert(id, conn);
            router.await_registration(id);
            router.attend(id);
            id
        })
    }

    /// What to do with a connection after writing its output.
    pub fn need(&self, id: ConnId) -> Need {
        let Some(conn) = self.conns.all.get(&id) else { return Need::Nothing };
        match conn.phase {
            Phase::Closing { eof: true } => Need::Nothing,
            Phase::Closing { .. } if conn.outbox.pending().is_empty() => Need::Shutdown,
            Phase::Closing { .. } => Need::Input,
            _ if conn.is_paused() => Need::Nothing,
            _ if conn.decoder.is_ready() => Need::Turn,
            _ if conn.last_reads.is_some() => Need::LastInput,
            _ => Need::Input,
        }
    }

    /// Takes bytes that were read, and handles up to one turn's frames.
    pub fn handle_input(&mut self, now: Now, id: ConnId, bytes: &[u8]) {
        self.step(now, |router| {
            let Some(conn) = router.conns.get_mut(id).filter(|conn| !conn.is_closing()) else {
                return;
            };
            // A turn without bytes is no read: frames that each wait for the disk take many.
            match &mut conn.last_reads {
                Some(0) if !bytes.is_empty() => return router.give_up_on(id),
                Some(left) if !bytes.is_empty() => *left -= 1,
                _ => {}
            }
            let mut decoder = mem::take(&mut conn.decoder);
            decoder.push(bytes);
            router.take_turn(id, &mut decoder);
            if let Some(conn) = router.conns.get_mut(id).filter(|conn| !conn.is_closing()) {
                conn.decoder = decoder;
            }
        });
    }

    fn take_turn(&mut self, id: ConnId, decoder: &mut Decoder) {
        for _ in 0..limits::TURN {
            if self.conns.all.get(&id).is_none_or(|conn| conn.is_closing() || conn.is_paused()) {
                return;
            }
            let handled = match decoder.next_frame() {
                Ok(None) => return,
                Ok(Some(frame)) => self.dispatch(id, frame),
                Err(too_long) => Err(Offence::Limit(too_long.to_string())),
            };
            if let Err(offence) = handled {
                self.expel(id, &offence);
            }
            self.settle();
        }
    }

    /// Notes that a read for [`Need::LastInput`] found nothing.
    pub fn handle_silence(&mut self, now: Now, id: ConnId) {
        self.step(now, |router| {
            if router.need(id) == Need::LastInput {
                router.give_up_on(id);
            }
        });
    }

    /// Notes the end of a connection's input, or a failure to read it.
    pub fn handle_eof(&mut self, now: Now, id: ConnId) {
        self.step(now, |router| {
            router.close(id);
            if let Some(conn) = router.conns.get_mut(id) {
                conn.phase = Phase::Closing { eof: true };
                router.drop_if_finished(id);
            }
        });
    }

    pub(super) fn attend(&mut self, id: ConnId) {
        if self
            .conns
            .get_mut(id)
            .is_some_and(|conn| !mem::replace(&mut conn.queued_for_attention, true))
        {
            self.events.push_back(Event::Attend(id));
        }
    }

    pub(super) fn await_registration(&mut self, id: ConnId) {
        self.enter(id, Phase::Unregistered);
        if self.conns.unregistered.len() > limits::UNREGISTERED
            && let Some((_, oldest)) = self.conns.unregistered.pop_first()
        {
            self.connection_due(oldest);
        }
    }

    /// Moves a connection to a phase, with that phase's deadline. Returns the phase that it left.
    pub(super) fn enter(&mut self, id: ConnId, phase: Phase) -> Option<Phase> {
        let conn = self.conns.all.get_mut(&id)?;
        if let Some(due) = conn.due {
            self.timers.remove(&(due, Timer::Connection(id)));
            self.conns.unregistered.remove(&(due, id));
        }
        conn.due = match phase {
            Phase::Unregistered | Phase::Joining(_) => {
                Some(self.now.instant + limits::REGISTER_TIME)
            }
            Phase::Registered(_) => None,
            Phase::Closing { .. } => Some(self.now.instant + limits::CLOSE_TIME),
        };
        if let Some(due) = conn.due {
            self.timers.insert((due, Timer::Connection(id)));
            self.conns
                .unregistered
                .extend(matches!(phase, Phase::Unregistered).then_some((due, id)));
        }
        conn.last_reads = conn.last_reads.filter(|_| conn.deaf);
        Some(mem::replace(&mut conn.phase, phase))
    }

    pub(super) fn connection_due(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get_mut(id) else { return };
        match conn.phase {
            // Its `register` may be in the socket, unread.
            Phase::Unregistered => _ = conn.last_reads.get_or_insert(LAST_READS),
            // A hung file system must not keep a session out.
            Phase::Joining(_) => self.join(id, None),
            Phase::Registered(_) => {}
            Phase::Closing { .. } => self.drop_connection(id),
        }
        self.attend(id);
    }

    fn give_up_on(&mut self, id: ConnId) {
        match self.conns.all.get(&id) {
            Some(conn) if conn.deaf => self.close(id),
            _ => self.expel(id, &Offence::Unregistered),
        }
    }

    /// Closes a connection for cause.
    pub(super) fn expel(&mut self, id: ConnId, offence: &Offence) {
        let Some(conn) = self.conns.all.get(&id).filter(|conn| !conn.is_closing()) else { return };
        let reason = offence.to_string();
        // Slowness is no refusal: our client just connects again.
        let told = match offence {
            Offence::Limit(_) => true,
            Offence::Malformed(_) | Offence::Replaced => conn.ours,
            Offence::Unregistered => false,
        };
        if told {
            let replaced = matches!(offence, Offence::Replaced).then_some(true);
            self.say(id, &error_frame(&reason).maybe("replaced", replaced, Json::boolean).finish());
        }
        self.events.push_back(Event::Note(Note::Closed(reason)));
        self.close(id);
    }

    fn close(&mut self, id: ConnId) {
        let Some(conn) = self.conns.get_mut(id).filter(|conn| !conn.is_closing()) else { return };
        conn.decoder = Decoder::default();
        if let Some(Phase::Registered(member)) = self.enter(id, Phase::Closing { eof: false }) {
            self.leave(member, false);
        }
        self.attend(id);
    }

    pub(super) fn drop_if_finished(&mut self, id: ConnId) {
        if let Some(Conn { phase: Phase::Closing { eof: true }, outbox, .. }) =
            self.conns.all.get(&id)
            && outbox.pending().is_empty()
        {
            self.drop_connection(id);
        }
    }

    fn drop_connection(&mut self, id: ConnId) {
        let Some(conn) = self.conns.all.remove(&id) else { return };
        self.conns.backlog -= conn.outbox.pending().len();
        if let Some(due) = conn.due {
            self.timers.remove(&(due, Timer::Connection(id)));
        }
        self.events.push_back(Event::Drop(id));
    }

    /// The frame for a connection that the driver has no descriptor for.
    pub fn out_of_descriptors() -> String {
        error_frame("The broker is out of file descriptors: raise its limit with ulimit -n")
            .finish()
    }
}

impl Conn {
    pub(super) fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing { .. })
    }

    fn is_paused(&self) -> bool {
        // Its last reads are few, and it cannot be closed before they are done.
        let flooded = self.overflow >= limits::OVERFLOW_PAUSE && self.last_reads.is_none();
        self.blocked || flooded || matches!(self.phase, Phase::Joining(_))
    }
}

pub(super) fn error_frame(error: &str) -> Json {
    Json::frame("error").string("error", error)
}
