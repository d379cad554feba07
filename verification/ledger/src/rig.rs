//! The shipped ledger, in step with the oracle.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use unwedge_core::{Ending, Instant, Ledger, LedgerEvent, Pool, Refusal, SessionId, WaitId};

use super::schedule::Checked;
use super::state::{members, pool_named, set_of};
use super::{
    Action, AnyWait, Claim, Oracle, POOLS, PoolNo, Rig, Seat, State, Ticks, Verdict, Wait, WaitNo,
    assertions,
};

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
        let (mut how, mut through_a_task) = (Vec::new(), false);
        match result {
            Ok(Some(id)) => {
                assert!(!self.waits.contains(&id), "{id:?} was reused");
                self.waits.push(id);
            }
            Err(Refusal::Deadlock { cycle, dependencies, .. }) => {
                let cycle = Vec::from_iter(cycle.into_iter().map(|id| self.seat(id)));
                how.extend(dependencies.into_iter().map(|it| it.map(|id| Some(self.seat(id)))));
                through_a_task = cycle.iter().any(|&seat| self.oracle.session_of(seat) != seat);
                assertions::real_cycle(&self.oracle, action, &cycle, &how);
            }
            _ => {}
        }
        let mut ended = Vec::new();
        while let Some(end) = self.ledger.poll_ended() {
            assert_eq!(end.id(), self.waits[*end.wait().tag()], "an ending has another's tag");
            ended.push((*end.wait().tag(), end.ending()));
        }
        let granted = self.take_events(action, &mut ended);
        self.check_state();
        assert_eq!(granted, step.granted, "the wrong claims were granted");
        assertions::same_endings(&mut ended, &step.ended);
        Checked { action, step, how, through_a_task }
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
        for id in sessions {
            blank.leave(Instant::ZERO, id);
        }
        assert_eq!(self.ledger, blank, "something remains after everyone left");
    }
}

impl LedgerRig {
    /// How many sessions have taken an empty seat.
    pub(super) fn rejoins(&self) -> usize {
        self.retired.len()
    }

    /// Gives the action to the ledger, and judges nothing. The oracle only keeps track of the seats.
    pub(super) fn step_unjudged(&mut self, action: Action) -> Verdict {
        let result = self.command(action);
        self.oracle.apply(action);
        if let Ok(Some(id)) = result {
            self.waits.push(id);
        }
        verdict(&result)
    }

    /// Adds to the waits that have `ended`, and returns the claims that were granted.
    fn take_events(&mut self, action: Action, ended: &mut Vec<(WaitNo, Ending)>) -> Vec<WaitNo> {
        let mut granted = Vec::new();
        while let Some(event) = self.ledger.poll_event() {
            let (id, ending, number) = match event {
                LedgerEvent::Granted(id) => {
                    granted.extend(self.waits.iter().position(|&known| known == id));
                    continue;
                }
                LedgerEvent::ClaimEnded(id, ending, claim) => (id, ending, *claim.tag()),
                LedgerEvent::AnyEnded(id, ending, wait, member) => {
                    let cancel = Action::Cancel { by: self.seat(wait.from()), wait: *wait.tag() };
                    let is_own = ending == Ending::WaiterLeft
                        || (action, ending) == (cancel, Ending::Cancelled);
                    assert_eq!(member.is_none(), is_own, "the wrong member has ended {wait:?}");
                    (id, ending, *wait.tag())
                }
            };
            assert_eq!(id, self.waits[number], "an ending has another's tag");
            ended.push((number, ending));
        }
        granted.sort_unstable();
        granted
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
            Action::BeginTask { seat, parent, kind } if !oracle.is_present(seat) => {
                let id = ledger.begin_task(now, sessions[parent], kind, tag)?;
                retired.push(std::mem::replace(&mut sessions[seat], id));
                return Ok(ledger.waits().find(|(_, wait)| wait.to() == id).map(|(id, _)| id));
            }
            Action::Join { .. } | Action::BeginTask { .. } | Action::Advance { .. } => {}
            Action::Detach { seat } => ledger.detach_task(now, sessions[seat]),
            Action::HandOver { claim, to } => ledger.hand_over(now, waits[claim], sessions[to])?,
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
            Action::AskReleased { from, to, timeout } => {
                let (from, to) = (sessions[from], sessions[to]);
                return ledger.ask_released(now, from, to, span(timeout), tag).map(Some);
            }
            Action::Block { by, wait } => ledger.block(now, sessions[by], waits[wait])?,
            Action::DeclareAny { from, among } => {
                let to = Vec::from_iter(members(among).map(|seat| sessions[seat]));
                return ledger.declare_any(now, sessions[from], &to, tag).map(Some);
            }
            Action::Attach { by, ask, any } => {
                ledger.attach(now, sessions[by], waits[ask], waits[any])?;
            }
            Action::BlockAny { by, asks } => {
                return ledger
                    .block_any(now, sessions[by], &asks.map(|it| waits[it]), tag)
                    .map(Some);
            }
            Action::Acquire { by, pool, timeout: Some(timeout) } => {
                return ledger
                    .acquire(now, sessions[by], &real_pool(pool), span(timeout), tag)
                    .map(Some);
            }
            Action::Acquire { by, pool, timeout: None } => {
                return ledger.try_acquire(now, sessions[by], &real_pool(pool), tag).map(Some);
            }
            Action::Reclaim { by, pool } => {
                return ledger.reclaim(now, sessions[by], &real_pool(pool), tag).map(Some);
            }
            Action::Pause { ticks } => ledger.pause_grants(now + span(ticks)),
            Action::Timer => ledger.handle_timeout(now),
        }
        Ok(None)
    }

    /// The waits that the ledger has open.
    pub(super) fn state(&self) -> State {
        let ledger = &self.ledger;
        let describe = |(_, wait): (WaitId, &unwedge_core::Wait<WaitNo>)| Wait {
            number: *wait.tag(),
            from: self.seat(wait.from()),
            to: self.seat(wait.to()),
            since: ticks(wait.since()),
            deadline: wait.deadline().map(ticks),
            blocking: wait.is_blocking(),
        };
        let any = ledger.any_waits().map(|(_, wait)| {
            let among = set_of(wait.to().iter().map(|&id| self.seat(id)));
            assert_eq!(among.count_ones() as usize, wait.to().len(), "a member stands twice");
            AnyWait {
                number: *wait.tag(),
                from: self.seat(wait.from()),
                among,
                since: ticks(wait.since()),
            }
        });
        let claims = ledger.pools().flat_map(|(_, claims)| claims).map(|claim| Claim {
            number: *claim.tag(),
            by: self.seat(claim.session()),
            pool: pool_named(claim.pool().name()),
            deadline: claim.deadline().map(ticks),
        });
        let waits = ledger.waits().map(describe).collect();
        State { waits, any: any.collect(), claims: claims.collect() }
    }

    fn check_state(&self) {
        let Self { oracle, ledger, .. } = self;
        let state = self.state();
        assertions::nobody_stuck(&state);
        assertions::slots_add_up(&state, oracle.is_paused());
        assertions::same_state(&state, oracle.state());
        assertions::earliest_timer(ledger.poll_timeout().map(ticks), oracle.deadlines());

        ledger.assert_invariants();

        let found = ledger.sessions().fold(0_u64, |seats, id| seats | 1 << self.seat(id));
        let present = (0..oracle.seats()).filter(|&seat| oracle.is_present(seat));
        assert_eq!(
            found,
            present.map(|seat| 1 << seat).sum::<u64>(),
            "the wrong sessions are present"
        );
        for id in ledger.sessions() {
            let session = self.seat(ledger.session_of(id));
            assert_eq!(session, oracle.session_of(self.seat(id)), "a task is the wrong session's");
        }
        if let Some(newest) = self.waits.len().checked_sub(1) {
            let open =
                state.waits.last().map(|wait| &wait.number).filter(|&&number| number == newest);
            assert_eq!(ledger.get(self.waits[newest]).map(|wait| wait.tag()), open);
        }
    }

    fn seat(&self, id: SessionId) -> Seat {
        self.sessions.iter().position(|&held| held == id).expect("a session that has left is named")
    }
}

/// The library's description of a pool.
pub fn real_pool(pool: PoolNo) -> Pool {
    Pool::new(POOLS[pool].0, POOLS[pool].1)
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
        Err(Refusal::NoSlot) => Verdict::NoSlot,
        Err(Refusal::NotPaused) => Verdict::NotPaused,
        Err(other) => panic!("no schedule is long enough to be refused with {other:?}"),
    }
}
