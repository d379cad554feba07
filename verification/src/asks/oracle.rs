//! What should happen: a list of waits and its transitive closure. It takes the names of the
//! endings from the core, and no logic.

use std::hash::{Hash, Hasher};

use unwedge_core::Ending;

use super::{Action, Seat, Ticks, WaitNo};

/// An open ask or declared wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wait {
    /// Which one.
    pub number: WaitNo,
    /// Who waits.
    pub from: Seat,
    /// For whom.
    pub to: Seat,
    /// When it began.
    pub since: Ticks,
    /// Present on an ask.
    pub deadline: Option<Ticks>,
    /// Whether it is an edge.
    pub blocking: bool,
}

/// The answer to an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// It took effect, or had nothing to do.
    Done,
    /// It began a wait.
    Admitted,
    /// It would close a cycle.
    Deadlock,
    /// It names a session that has left.
    UnknownSession,
    /// It names a wait that has ended.
    NotOpen,
    /// It names another session's wait.
    WrongSession,
    /// It treats a declared wait as an ask.
    NotAnAsk,
}

/// What one action did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Its answer.
    pub verdict: Verdict,
    /// The waits that it ended, in order of number.
    pub ended: Vec<(WaitNo, Ending)>,
}

/// The reference state, for up to 64 seats.
#[derive(Clone, Debug)]
pub struct Oracle {
    now: Ticks,
    present: Vec<bool>,
    open: Vec<Wait>,
    /// Both ends of every wait so far. It only helps to choose actions, so it is not hashed.
    history: Vec<(Seat, Seat)>,
    ended: Vec<(WaitNo, Ending)>,
}

impl Hash for Oracle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.now, &self.present, &self.open, self.history.len()).hash(state);
    }
}

impl Oracle {
    /// Every seat is taken, and nobody waits.
    pub fn new(seats: usize) -> Self {
        assert!((1..=64).contains(&seats), "a row of the closure is one u64");
        let (open, history, ended) = Default::default();
        Self { now: 0, present: vec![true; seats], open, history, ended }
    }

    /// Does what the action should.
    pub fn apply(&mut self, action: Action) -> Step {
        self.apply_sparing(action, &[])
    }

    /// As [`Self::apply`], but the `spared` waits outlast their target's leaving or reconnecting.
    pub fn apply_sparing(&mut self, action: Action, spared: &[WaitNo]) -> Step {
        if !matches!(action, Action::Advance { .. } | Action::Join { .. }) {
            let now = self.now;
            self.end(Ending::TimedOut, |wait| wait.deadline.is_some_and(|due| due <= now));
        }
        let verdict = self.judge(action, spared).unwrap_or_else(|refusal| refusal);
        self.ended.sort_unstable();
        Step { verdict, ended: std::mem::take(&mut self.ended) }
    }

    fn judge(&mut self, action: Action, spared: &[WaitNo]) -> Result<Verdict, Verdict> {
        match action {
            Action::Join { seat } => self.present[seat] = true,
            Action::Leave { seat } => {
                self.judge(Action::Reconnect { seat, spare: false }, spared)?;
                self.present[seat] = false;
            }
            Action::Reconnect { seat, spare } => {
                self.end(Ending::WaiterLeft, |wait| wait.from == seat);
                self.end(Ending::TargetLeft, |wait| {
                    wait.to == seat && !spare && !spared.contains(&wait.number)
                });
            }
            Action::Ask { from, to, timeout } => return self.begin(from, to, Some(timeout), None),
            Action::Declare { from, to } => return self.begin(from, to, None, None),
            Action::Reply { by, wait } => {
                self.ask(wait, |ask| ask.to == by)?;
                self.end(Ending::Replied, |open| open.number == wait);
            }
            Action::ReplyAndAsk { by, wait, timeout } => {
                let asker = self.ask(wait, |ask| ask.to == by)?.from;
                return self.begin(by, asker, Some(timeout), Some(wait));
            }
            Action::Cancel { by, wait } => {
                self.wait(wait, |open| open.from == by)?;
                self.end(Ending::Cancelled, |open| open.number == wait);
            }
            Action::Release { by, wait } => self.ask(wait, |ask| ask.from == by)?.blocking = false,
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
        answered: Option<WaitNo>,
    ) -> Result<Verdict, Verdict> {
        if !self.present[from] || !self.present[to] {
            return Err(Verdict::UnknownSession);
        }
        if from == to || self.closure(answered)[to] >> from & 1 == 1 {
            return Err(Verdict::Deadlock);
        }
        self.end(Ending::Replied, |wait| Some(wait.number) == answered);
        let (number, since) = (self.history.len(), self.now);
        let deadline = timeout.map(|timeout| since + timeout);
        self.open.push(Wait { number, from, to, since, deadline, blocking: true });
        self.history.push((from, to));
        Ok(Verdict::Admitted)
    }

    fn wait(&mut self, number: WaitNo, may: impl Fn(&Wait) -> bool) -> Result<&mut Wait, Verdict> {
        let wait = self.open.iter_mut().find(|wait| wait.number == number);
        Some(wait.ok_or(Verdict::NotOpen)?).filter(|wait| may(wait)).ok_or(Verdict::WrongSession)
    }

    fn ask(&mut self, number: WaitNo, may: impl Fn(&Wait) -> bool) -> Result<&mut Wait, Verdict> {
        Some(self.wait(number, may)?).filter(|ask| ask.deadline.is_some()).ok_or(Verdict::NotAnAsk)
    }

    fn end(&mut self, ending: Ending, which: impl Fn(&Wait) -> bool) {
        let gone = self.open.extract_if(.., |wait| which(wait));
        self.ended.extend(gone.map(|wait| (wait.number, ending)));
    }

    /// Bit `b` of row `a` says that `a` waits for `b`, directly or through others.
    pub fn closure(&self, without: Option<WaitNo>) -> Vec<u64> {
        closure(self.seats(), self.open.iter().filter(|wait| Some(wait.number) != without))
    }

    /// The open waits, oldest first.
    pub fn open(&self) -> &[Wait] {
        &self.open
    }

    /// How many waits have begun.
    pub fn admitted(&self) -> usize {
        self.history.len()
    }

    /// The waiter and the target of a wait, open or not.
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

    /// The clock.
    pub fn now(&self) -> Ticks {
        self.now
    }

    /// The deadlines of the open asks.
    pub fn deadlines(&self) -> impl Iterator<Item = Ticks> {
        self.open.iter().filter_map(|wait| wait.deadline)
    }
}

/// Warshall's algorithm, on the blocking waits.
pub(crate) fn closure<'a>(seats: usize, waits: impl Iterator<Item = &'a Wait>) -> Vec<u64> {
    let mut reach = vec![0_u64; seats];
    waits.filter(|wait| wait.blocking).for_each(|wait| reach[wait.from] |= 1 << wait.to);
    for via in 0..seats {
        let onward = reach[via];
        reach.iter_mut().filter(|row| **row >> via & 1 == 1).for_each(|row| *row |= onward);
    }
    reach
}
