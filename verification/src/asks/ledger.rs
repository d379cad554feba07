//! The shipped ledger, in step with the oracle.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use unwedge_core::{Instant, Ledger, Refusal, SessionId, WaitId};

use super::schedule::Checked;
use super::{Action, Oracle, Rig, Seat, Ticks, Verdict, Wait, WaitNo, assertions};

/// A ledger whose tags are the numbers of its waits. A tick is its smallest step of time.
#[derive(Clone, Debug)]
pub struct LedgerRig {
    oracle: Oracle,
    ledger: Ledger<WaitNo>,
    /// Each seat's latest holder.
    sessions: Vec<SessionId>,
    retired: Vec<SessionId>,
    waits: Vec<WaitId>,
}

impl Hash for LedgerRig {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.oracle, &self.ledger, &self.sessions, &self.waits).hash(state);
    }
}

impl Rig for LedgerRig {
    fn new(seats: usize) -> Self {
        let mut ledger = Ledger::new();
        let sessions = (0..seats).map(|_| ledger.join()).collect();
        let (retired, waits) = Default::default();
        Self { oracle: Oracle::new(seats), ledger, sessions, retired, waits }
    }

    fn oracle(&self) -> &Oracle {
        &self.oracle
    }

    fn step(&mut self, action: Action) -> Checked {
        let result = self.command(action);
        let step = self.oracle.apply(action);
        assertions::verdict(verdict(&result), step.verdict);
        let mut cycle = Vec::new();
        match result {
            Ok(Some(id)) => {
                assert!(!self.waits.contains(&id), "{id:?} was reused");
                self.waits.push(id);
            }
            Err(Refusal::Deadlock { cycle: sessions, .. }) => {
                cycle.extend(sessions.into_iter().map(|id| self.seat(id)));
                assertions::real_cycle(&self.oracle, action, &cycle);
            }
            _ => {}
        }
        let mut ended = Vec::new();
        while let Some(end) = self.ledger.poll_ended() {
            assert_eq!(end.id(), self.waits[*end.wait().tag()], "an ending has another's tag");
            ended.push((*end.wait().tag(), end.ending()));
        }
        self.check_state();
        assertions::same_endings(&mut ended, &step.ended);
        Checked { step, cycle: cycle.len() }
    }

    fn assert_empty(self) {
        // A ledger that has issued as many ids, and has held nothing else, is equal to this one
        // only if no private index has kept an entry.
        let mut blank = Ledger::new();
        let issued = self.sessions.len() + self.retired.len();
        let sessions: Vec<_> = (0..issued).map(|_| blank.join()).collect();
        for _ in &self.waits {
            let wait = blank.declare(Instant::ZERO, sessions[0], sessions[1], 0);
            assert_eq!(wait.and_then(|id| blank.cancel(Instant::ZERO, sessions[0], id)), Ok(()));
            blank.poll_ended();
        }
        sessions.into_iter().for_each(|id| blank.leave(Instant::ZERO, id));
        assert_eq!(self.ledger, blank, "something remains after everyone left");
    }
}

impl LedgerRig {
    /// How many sessions have taken an empty seat.
    pub(super) fn rejoins(&self) -> usize {
        self.retired.len()
    }

    fn command(&mut self, action: Action) -> Result<Option<WaitId>, Refusal> {
        let Self { oracle, ledger, sessions, retired, waits } = self;
        let (span, tag) = (Duration::from_nanos, waits.len());
        let now = Instant::ZERO + span(oracle.now());
        match action {
            Action::Join { seat } if !oracle.is_present(seat) => {
                let id = ledger.join();
                assert!(!sessions.contains(&id) && !retired.contains(&id), "{id:?} was reused");
                retired.push(std::mem::replace(&mut sessions[seat], id));
            }
            Action::Join { .. } | Action::Advance { .. } => {}
            Action::Leave { seat } => ledger.leave(now, sessions[seat]),
            Action::Reconnect { seat, spare } => ledger.disconnect(now, sessions[seat], |_| spare),
            Action::Ask { from, to, timeout } => {
                return ledger.ask(now, sessions[from], sessions[to], span(timeout), tag).map(Some);
            }
            Action::Declare { from, to } => {
                return ledger.declare(now, sessions[from], sessions[to], tag).map(Some);
            }
            Action::ReplyAndAsk { by, wait, timeout } => {
                let (by, ask) = (sessions[by], waits[wait]);
                return ledger.reply_and_ask(now, by, ask, span(timeout), tag).map(Some);
            }
            Action::Reply { by, wait } => ledger.reply(now, sessions[by], waits[wait])?,
            Action::Cancel { by, wait } => ledger.cancel(now, sessions[by], waits[wait])?,
            Action::Release { by, wait } => ledger.release(now, sessions[by], waits[wait])?,
            Action::Timer => ledger.handle_timeout(now),
        }
        Ok(None)
    }

    fn check_state(&self) {
        let Self { oracle, ledger, .. } = self;
        let describe = |(_, wait): (WaitId, &unwedge_core::Wait<WaitNo>)| Wait {
            number: *wait.tag(),
            from: self.seat(wait.from()),
            to: self.seat(wait.to()),
            since: ticks(wait.since()),
            deadline: wait.deadline().map(ticks),
            blocking: wait.is_blocking(),
        };
        let waits: Vec<_> = ledger.waits().map(describe).collect();
        assertions::acyclic(oracle.seats(), &waits);
        assertions::same_waits(&waits, oracle.open());
        assertions::earliest_timer(ledger.poll_timeout().map(ticks), oracle.deadlines());

        let found = ledger.sessions().fold(0_u64, |seats, id| seats | 1 << self.seat(id));
        let present = (0..oracle.seats()).filter(|&seat| oracle.is_present(seat));
        assert_eq!(
            found,
            present.map(|seat| 1 << seat).sum::<u64>(),
            "the wrong sessions are present"
        );
        if let Some(newest) = self.waits.len().checked_sub(1) {
            let open = waits.last().map(|wait| &wait.number).filter(|&&number| number == newest);
            assert_eq!(ledger.get(self.waits[newest]).map(|wait| wait.tag()), open);
        }
    }

    fn seat(&self, id: SessionId) -> Seat {
        self.sessions.iter().position(|&held| held == id).expect("a session that has left is named")
    }
}

fn ticks(instant: Instant) -> Ticks {
    instant.duration_since(Instant::ZERO).as_nanos() as Ticks
}

fn verdict(result: &Result<Option<WaitId>, Refusal>) -> Verdict {
    match result {
        Ok(None) => Verdict::Done,
        Ok(Some(_)) => Verdict::Admitted,
        Err(Refusal::Deadlock { .. }) => Verdict::Deadlock,
        Err(Refusal::UnknownSession) => Verdict::UnknownSession,
        Err(Refusal::NotOpen) => Verdict::NotOpen,
        Err(Refusal::WrongSession) => Verdict::WrongSession,
        Err(Refusal::NotAnAsk) => Verdict::NotAnAsk,
        Err(other) => panic!("no schedule is long enough to be refused with {other:?}"),
    }
}
