//! What should happen: lists of waits, played out for each verdict. It takes the names of the
//! endings from the core, and no logic.

use std::hash::{Hash, Hasher};
use std::mem::take;

use unwedge_core::{Ending, TaskKind};

use super::state::{has, members, set_of};
use super::{Action, AnyWait, Claim, PoolNo, Seat, Seats, State, Ticks, Wait, WaitNo};

/// The answer to an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// It took effect, or had nothing to do.
    Done,
    /// It began a wait.
    Admitted,
    /// It would leave someone stuck.
    Deadlock,
    /// It names a session that has left.
    UnknownSession,
    /// It names a wait that has ended.
    NotOpen,
    /// It names another session's wait.
    WrongSession,
    /// It treats a declared wait as an ask.
    NotAnAsk,
    /// No slot can be had without waiting.
    NoSlot,
    /// It reclaims while grants go on.
    NotPaused,
}

/// What one action did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Its answer.
    pub verdict: Verdict,
    /// The waits that it ended, in order of number.
    pub ended: Vec<(WaitNo, Ending)>,
    /// The claims that left their queue with a slot, likewise.
    pub granted: Vec<WaitNo>,
}

/// The reference state, for up to 64 seats.
#[derive(Clone, Debug, Default)]
pub struct Oracle {
    now: Ticks,
    present: Vec<bool>,
    /// The seat of each seat's session: its own, unless it has a task.
    sessions: Vec<Seat>,
    state: State,
    /// Each ask that a wait for any ends with, and that wait.
    attached: Vec<(WaitNo, WaitNo)>,
    paused_until: Option<Ticks>,
    /// The state that the last refusal for deadlock has kept away. It is not hashed.
    refused: State,
    /// Both ends of every wait so far. It only helps to choose actions, so it is not hashed.
    history: Vec<(Seat, Seat)>,
    ended: Vec<(WaitNo, Ending)>,
    granted: Vec<WaitNo>,
}

impl Hash for Oracle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.now, &self.present, &self.state, self.history.len()).hash(state);
        (&self.sessions, &self.attached, self.paused_until).hash(state);
    }
}

impl Oracle {
    /// Every seat is taken, and nobody waits.
    pub fn new(seats: usize) -> Self {
        assert!((1..=64).contains(&seats), "a set of seats is one u64");
        Self { present: vec![true; seats], sessions: (0..seats).collect(), ..Self::default() }
    }

    /// Does what the action should.
    pub fn apply(&mut self, action: Action) -> Step {
        self.apply_sparing(action, &[])
    }

    /// As [`Self::apply`], but the `spared` waits outlast their target's leaving or reconnecting.
    pub fn apply_sparing(&mut self, action: Action, spared: &[WaitNo]) -> Step {
        let reads_the_clock = match action {
            Action::Advance { .. } | Action::Join { .. } | Action::Pause { .. } => false,
            Action::BeginTask { seat, .. } => !self.present[seat],
            _ => true,
        };
        if reads_the_clock {
            let now = self.now;
            let is_due = |deadline: Option<Ticks>| deadline.is_some_and(|due| due <= now);
            self.end(Ending::TimedOut, |wait| is_due(wait.deadline));
            self.end_claims(Ending::TimedOut, |claim| is_due(claim.deadline));
            self.paused_until.take_if(|until| *until <= now);
            self.grant();
        }
        let verdict = self.judge(action, spared).unwrap_or_else(|refusal| refusal);
        self.grant();
        self.ended.sort_unstable();
        self.granted.sort_unstable();
        Step { verdict, ended: take(&mut self.ended), granted: take(&mut self.granted) }
    }

    fn judge(&mut self, action: Action, spared: &[WaitNo]) -> Result<Verdict, Verdict> {
        match action {
            Action::Join { seat } => self.present[seat] = true,
            Action::BeginTask { seat, .. } if self.present[seat] => {}
            Action::BeginTask { seat, parent, kind } => {
                self.all_present(1 << parent)?;
                (self.present[seat], self.sessions[seat]) = (true, self.sessions[parent]);
                if kind == TaskKind::Awaited {
                    return self.begin(parent, seat, None, true);
                }
            }
            Action::Detach { seat } if self.session_of(seat) == seat => {}
            Action::Detach { seat } => self.end(Ending::Cancelled, |wait| wait.to == seat),
            Action::HandOver { claim, to } => {
                self.all_present(1 << to)?;
                let is_it = |it: &Claim| it.number == claim && it.deadline.is_none();
                let at = self.state.claims.iter().position(is_it).ok_or(Verdict::NotOpen)?;
                self.change(|state| state.claims[at].by = to)?;
            }
            Action::Leave { seat } => {
                self.judge(Action::Reconnect { seat, spare: false }, spared)?;
                self.vacate(seat);
            }
            Action::Reconnect { seat, spare } => {
                let tasks = (0..self.seats()).filter(|&it| it != seat && self.sessions[it] == seat);
                let tasks = set_of(tasks);
                let all = tasks | 1 << seat;
                self.end_any(Ending::WaiterLeft, |wait| has(all, wait.from));
                self.end_any(Ending::TargetLeft, |wait| wait.among & all != 0);
                self.end(Ending::WaiterLeft, |wait| has(all, wait.from));
                self.end(Ending::TargetLeft, |wait| {
                    has(tasks, wait.to)
                        || (wait.to == seat && !spare && !spared.contains(&wait.number))
                });
                self.end_claims(Ending::WaiterLeft, |claim| has(all, claim.by));
                for task in members(tasks) {
                    self.vacate(task);
                }
            }
            Action::Ask { from, to, timeout } => return self.begin(from, to, Some(timeout), true),
            Action::AskReleased { from, to, timeout } => {
                return self.begin(from, to, Some(timeout), false);
            }
            Action::Declare { from, to } => return self.begin(from, to, None, true),
            Action::Reply { by, wait } => {
                self.answerable(wait, by)?;
                self.end(Ending::Replied, |open| open.number == wait);
            }
            Action::ReplyAndAsk { by, wait, timeout } => {
                let (asker, mut next) = (self.answerable(wait, by)?, self.clone());
                next.end(Ending::Replied, |open| open.number == wait);
                let verdict = next.begin(by, asker, Some(timeout), true);
                self.refused = take(&mut next.refused);
                return verdict.inspect(|_| *self = next);
            }
            Action::Cancel { by, wait } => {
                let waiter =
                    self.state.waiters().find(|it| it.0 == wait).ok_or(Verdict::NotOpen)?;
                (waiter.1 == by).then_some(()).ok_or(Verdict::WrongSession)?;
                self.end(Ending::Cancelled, |open| open.number == wait);
                self.end_any(Ending::Cancelled, |open| open.number == wait);
                self.end_claims(Ending::Cancelled, |open| open.number == wait);
            }
            Action::Release { by, wait } => self.ask(wait, |ask| ask.from == by)?.blocking = false,
            Action::Block { by, wait } => {
                self.ask(wait, |ask| ask.from == by)?;
                self.change(|state| {
                    state.waits.iter_mut().for_each(|it| it.blocking |= it.number == wait);
                })?;
            }
            Action::DeclareAny { from, among } => return self.begin_any(from, among),
            Action::Attach { by, ask, any } => {
                self.ask(ask, |ask| ask.from == by)?;
                let wait = self.state.any.iter().find(|it| it.number == any);
                (wait.ok_or(Verdict::NotOpen)?.from == by)
                    .then_some(())
                    .ok_or(Verdict::WrongSession)?;
                self.attach(ask, any);
            }
            Action::BlockAny { by, asks } => {
                let [first, second] = asks.map(|it| Ok(self.ask(it, |ask| ask.from == by)?.to));
                let number = self.admitted();
                self.begin_any(by, set_of([first?, second?]))?;
                for ask in asks {
                    self.attach(ask, number);
                }
                return Ok(Verdict::Admitted);
            }
            Action::Acquire { by, pool, timeout } => {
                self.all_present(1 << by)?;
                return match self.state.has_free_slot(pool) && !self.is_paused() {
                    true => self.claim(by, pool, None),
                    false => self.claim(by, pool, Some(self.now + timeout.ok_or(Verdict::NoSlot)?)),
                };
            }
            Action::Reclaim { by, pool } => {
                self.all_present(1 << by)?;
                self.paused_until.ok_or(Verdict::NotPaused)?;
                self.state.has_free_slot(pool).then_some(()).ok_or(Verdict::NoSlot)?;
                return self.claim(by, pool, None);
            }
            Action::Pause { ticks } => self.paused_until = Some(self.now + ticks),
            Action::Advance { ticks } => self.now += ticks,
            Action::Timer => {}
        }
        Ok(Verdict::Done)
    }

    fn begin(
        &mut self,
        from: Seat,
        to: Seat,
        timeout: Option<Ticks>,
        blocking: bool,
    ) -> Result<Verdict, Verdict> {
        self.all_present(set_of([from, to]))?;
        let (number, since) = (self.admitted(), self.now);
        let deadline = timeout.map(|timeout| since + timeout);
        let wait = Wait { number, from, to, since, deadline, blocking };
        self.admit((from, to), |state| state.waits.push(wait))
    }

    fn begin_any(&mut self, from: Seat, among: Seats) -> Result<Verdict, Verdict> {
        self.all_present(among | 1 << from)?;
        let wait = AnyWait { number: self.admitted(), from, among, since: self.now };
        self.admit((from, from), |state| state.any.push(wait))
    }

    fn claim(
        &mut self,
        by: Seat,
        pool: PoolNo,
        deadline: Option<Ticks>,
    ) -> Result<Verdict, Verdict> {
        let claim = Claim { number: self.admitted(), by, pool, deadline };
        self.admit((by, by), |state| state.claims.push(claim))
    }

    fn admit(
        &mut self,
        ends: (Seat, Seat),
        add: impl FnOnce(&mut State),
    ) -> Result<Verdict, Verdict> {
        self.change(add)?;
        self.history.push(ends);
        Ok(Verdict::Admitted)
    }

    /// Makes a change, unless someone would then be stuck.
    fn change(&mut self, change: impl FnOnce(&mut State)) -> Result<(), Verdict> {
        let mut next = self.state.clone();
        change(&mut next);
        if next.stuck() != 0 {
            self.refused = next;
            return Err(Verdict::Deadlock);
        }
        self.state = next;
        Ok(())
    }

    fn vacate(&mut self, seat: Seat) {
        (self.present[seat], self.sessions[seat]) = (false, seat);
    }

    /// The session of the asker, if `by` may answer.
    fn answerable(&mut self, ask: WaitNo, by: Seat) -> Result<Seat, Verdict> {
        let targets = [by, self.sessions[by]];
        let asker = self.ask(ask, |ask| targets.contains(&ask.to))?.from;
        Ok(self.sessions[asker])
    }

    fn attach(&mut self, ask: WaitNo, any: WaitNo) {
        if !self.attached.contains(&(ask, any)) {
            self.attached.push((ask, any));
        }
    }

    fn grant(&mut self) {
        if !self.is_paused() {
            self.granted.extend(self.state.grant());
        }
    }

    fn all_present(&self, seats: Seats) -> Result<(), Verdict> {
        members(seats).all(|seat| self.present[seat]).then_some(()).ok_or(Verdict::UnknownSession)
    }

    fn ask(&mut self, number: WaitNo, may: impl Fn(&Wait) -> bool) -> Result<&mut Wait, Verdict> {
        let wait = self.state.waits.iter_mut().find(|wait| wait.number == number);
        let wait = Some(wait.ok_or(Verdict::NotOpen)?).filter(|wait| may(wait));
        Some(wait.ok_or(Verdict::WrongSession)?)
            .filter(|it| it.deadline.is_some())
            .ok_or(Verdict::NotAnAsk)
    }

    fn end(&mut self, ending: Ending, which: impl Fn(&Wait) -> bool) {
        for wait in Vec::from_iter(self.state.waits.extract_if(.., |wait| which(wait))) {
            self.ended.push((wait.number, ending));
            let attached = self.attached.clone();
            self.end_any(ending, |any| attached.contains(&(wait.number, any.number)));
        }
    }

    fn end_any(&mut self, ending: Ending, which: impl Fn(&AnyWait) -> bool) {
        for wait in self.state.any.extract_if(.., |wait| which(wait)) {
            self.ended.push((wait.number, ending));
            self.attached.retain(|&(_, any)| any != wait.number);
        }
    }

    fn end_claims(&mut self, ending: Ending, which: impl Fn(&Claim) -> bool) {
        let gone = self.state.claims.extract_if(.., |claim| which(claim));
        self.ended.extend(gone.map(|claim| (claim.number, ending)));
    }

    /// All that is open.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The state that the last refusal for deadlock has kept away.
    pub fn refused(&self) -> &State {
        &self.refused
    }

    /// Whether grants are paused.
    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// The open asks and declared waits, oldest first.
    pub fn open(&self) -> &[Wait] {
        &self.state.waits
    }

    /// How many waits have begun.
    pub fn admitted(&self) -> usize {
        self.history.len()
    }

    /// The waiter and the target of a wait, open or not. With no single target, both are the waiter.
    pub fn ends(&self, wait: WaitNo) -> (Seat, Seat) {
        self.history[wait]
    }

    /// How many seats there are.
    pub fn seats(&self) -> usize {
        self.present.len()
    }

    /// Whether a session holds the seat.
    pub fn is_present(&self, seat: Seat) -> bool {
        self.present[seat]
    }

    /// The seat of the session that a seat's task belongs to, or else that seat.
    pub fn session_of(&self, seat: Seat) -> Seat {
        self.sessions[seat]
    }

    /// The clock.
    pub fn now(&self) -> Ticks {
        self.now
    }

    /// The deadlines of the open asks, the queued claims and a pause.
    pub fn deadlines(&self) -> impl Iterator<Item = Ticks> {
        let claims = self.state.claims.iter().filter_map(|claim| claim.deadline);
        self.open().iter().filter_map(|wait| wait.deadline).chain(claims).chain(self.paused_until)
    }
}
