//! What can happen to a set of sessions.

use unwedge_core::TaskKind;

use super::state::{closure, has};
use super::{Oracle, POOLS, PoolNo, Seats};

/// A place that one session at a time holds. It keeps its last holder's id while it is empty.
pub type Seat = usize;
/// An admitted wait, counted from zero. It may have ended.
pub type WaitNo = usize;
/// Fake time.
pub type Ticks = u64;

/// What random schedules are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    /// Only waits for one session, which makes for long cycles.
    Asks,
    /// Also claims on slots, and waits for any.
    Pools,
    /// Also tasks, and slots that change hands.
    Tasks,
}

/// One step of a schedule. Any seat and any wait may be named, rightly or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the arguments of the ledger's commands")]
pub enum Action {
    /// A new session takes the seat, if it is empty.
    Join { seat: Seat },
    /// A new task of the session of `parent` takes the seat, if it is empty.
    BeginTask { seat: Seat, parent: Seat, kind: TaskKind },
    /// A slot becomes another's.
    HandOver { claim: WaitNo, to: Seat },
    /// If the seat has an awaited task, its parent waits for it no more.
    Detach { seat: Seat },
    /// The session or task leaves for good.
    Leave { seat: Seat },
    /// The session gets a new connection. With `spare`, the waits on it go on.
    Reconnect { seat: Seat, spare: bool },
    /// An ask.
    Ask { from: Seat, to: Seat, timeout: Ticks },
    /// A declared wait.
    Declare { from: Seat, to: Seat },
    /// A reply.
    Reply { by: Seat, wait: WaitNo },
    /// A reply that is an ask too.
    ReplyAndAsk { by: Seat, wait: WaitNo, timeout: Ticks },
    /// A wait of any kind is withdrawn, or a slot is given back.
    Cancel { by: Seat, wait: WaitNo },
    /// An ask stops blocking its asker.
    Release { by: Seat, wait: WaitNo },
    /// An ask that does not block.
    AskReleased { from: Seat, to: Seat, timeout: Ticks },
    /// It blocks again.
    Block { by: Seat, wait: WaitNo },
    /// A wait for any.
    DeclareAny { from: Seat, among: Seats },
    /// One is to end with an ask.
    Attach { by: Seat, ask: WaitNo, any: WaitNo },
    /// A wait for the end of either ask.
    BlockAny { by: Seat, asks: [WaitNo; 2] },
    /// A claim. Without a timeout, it does not wait.
    Acquire { by: Seat, pool: PoolNo, timeout: Option<Ticks> },
    /// Grants are paused.
    Pause { ticks: Ticks },
    /// A slot is taken ahead of the queue.
    Reclaim { by: Seat, pool: PoolNo },
    /// Time passes, and the timer does not fire.
    Advance { ticks: Ticks },
    /// The timer fires, whether or not anything is due.
    Timer,
}

impl Action {
    /// Reads any four bytes as an action. Uniform choices would seldom name an open wait or close
    /// a long cycle, so the bytes choose among what `oracle` makes interesting.
    pub fn decode(bytes: [u8; 4], mix: Mix, oracle: &Oracle) -> Self {
        let unusual = match (mix, bytes[0]) {
            (Mix::Tasks, 224..) => Self::of_tasks(bytes, oracle),
            (Mix::Pools | Mix::Tasks, 112..) => Self::unusual(bytes, oracle),
            _ => None,
        };
        unusual.unwrap_or_else(|| Self::usual(bytes, oracle))
    }

    fn of_tasks([kind, first, second, _]: [u8; 4], oracle: &Oracle) -> Option<Self> {
        let (first, other) = (usize::from(first), usize::from(second) % oracle.seats());
        if kind % 4 == 0 {
            let claim = choose(&oracle.state().claims, first)?.number;
            return Some(Self::HandOver { claim, to: other });
        }
        if kind % 16 == 3 {
            return Some(Self::Detach { seat: other });
        }
        let empty = Vec::from_iter((0..oracle.seats()).filter(|&seat| !oracle.is_present(seat)));
        let Some(&seat) = choose(&empty, first) else { return Some(Self::Leave { seat: other }) };
        let kind = if kind % 4 == 1 { TaskKind::Background } else { TaskKind::Awaited };
        Some(Self::BeginTask { seat, parent: other, kind })
    }

    fn unusual([kind, first, second, detail]: [u8; 4], oracle: &Oracle) -> Option<Self> {
        let (first, second, seats) = (usize::from(first), usize::from(second), oracle.seats());
        let (by, to, pool) = (first % seats, second % seats, second % POOLS.len());
        let (timeout, state) = ([1, 5, 50, 100][usize::from(detail % 4)], oracle.state());
        let released = Vec::from_iter(state.waits.iter().filter(|wait| !wait.blocking));
        let ask = choose(&released, first);
        Some(match kind % 24 {
            0..=7 => Self::Acquire { by, pool, timeout: Some(timeout) },
            8 => Self::Acquire { by, pool, timeout: None },
            9..=12 => {
                let &(wait, by) = choose(&Vec::from_iter(state.waiters()), first)?;
                Self::Cancel { by: if detail < 16 { to } else { by }, wait }
            }
            13..=15 => {
                let third = if detail < 128 { to } else { first / 4 % seats };
                let among = 1 << to | 1 << (usize::from(detail) % seats) | 1 << third;
                Self::DeclareAny { from: by, among }
            }
            16..=17 => Self::AskReleased { from: by, to, timeout },
            18 => Self::Block { by: ask?.from, wait: ask?.number },
            19 => {
                let any = choose(&state.any, second)?;
                let own = state.waits.iter().find(|wait| wait.from == any.from);
                let ask = own.filter(|_| detail >= 32).or(ask.copied())?;
                Self::Attach { by: ask.from, ask: ask.number, any: any.number }
            }
            20 => {
                let last = released.iter().rfind(|it| Some(it.from) == ask.map(|ask| ask.from))?;
                Self::BlockAny { by: last.from, asks: [ask?.number, last.number] }
            }
            21 if detail < 64 => Self::Pause { ticks: 10 },
            _ if oracle.is_paused() || detail < 16 => Self::Reclaim { by, pool },
            _ => return None,
        })
    }

    fn usual([kind, first, second, detail]: [u8; 4], oracle: &Oracle) -> Self {
        let (first, second, seats) = (usize::from(first), usize::from(second), oracle.seats());
        let (seat, other) = (first % seats, second % seats);
        let timeout = [0, 1, 2, 5, 20, 50, 50, 100][usize::from(detail % 8)];
        let (stale, stranger) = (detail / 8 % 4 == 0, detail / 32 == 0);

        let open = choose(oracle.open(), first);
        let named = match open {
            Some(open) if !stale => Some((open.number, open.from, open.to)),
            _ => first.checked_rem(oracle.admitted()).map(|wait| {
                let (from, to) = oracle.ends(wait);
                (wait, from, to)
            }),
        };
        let named = named.map(|(wait, from, to)| match stranger {
            true => (wait, other, other),
            false => (wait, from, to),
        });
        match (kind % 32, named) {
            (0..=1, _) => {
                let empty: Vec<_> = (0..seats).filter(|&seat| !oracle.is_present(seat)).collect();
                Self::Join { seat: choose(&empty, first).copied().unwrap_or(seat) }
            }
            (2, _) => Self::Leave { seat },
            (3, _) => Self::Reconnect { seat, spare: detail % 2 == 0 },
            (4..=5, _) => Self::Advance { ticks: Ticks::from(detail % 4) + 1 },
            (6, _) => Self::Timer,
            (7..=8, _) => Self::Declare { from: seat, to: other },
            (9..=10, Some((wait, _, by))) => Self::Reply { by, wait },
            (11..=12, Some((wait, _, by))) => Self::ReplyAndAsk { by, wait, timeout },
            (13, Some((wait, by, _))) => Self::Cancel { by, wait },
            (14..=15, Some((wait, by, _))) => Self::Release { by, wait },
            (16..=19, _) => {
                let edges = oracle.open().iter().filter(|wait| wait.blocking);
                let reach = closure(seats, edges.map(|wait| (wait.from, wait.to)));
                let behind: Vec<_> = (0..seats).filter(|&at| has(reach[at], seat)).collect();
                let to = choose(&behind, second).copied().unwrap_or(other);
                Self::Ask { from: seat, to, timeout }
            }
            (20..=25, _) => {
                let from = oracle.open().last().map_or(seat, |newest| newest.to);
                Self::Ask { from, to: other, timeout }
            }
            _ => Self::Ask { from: seat, to: other, timeout },
        }
    }
}

fn choose<T>(items: &[T], index: usize) -> Option<&T> {
    items.get(index.checked_rem(items.len())?)
}
