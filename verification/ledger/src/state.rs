//! Who waits for what, and who would be stuck. It knows no rule for that: it plays the state out.

use super::{Seat, Ticks, WaitNo};

/// A set of seats, a bit for each.
pub type Seats = u64;
/// One of the [`POOLS`].
pub type PoolNo = usize;

/// The pools that schedules use, by name: a lock, a pool of two, another lock, and a pool of three.
pub const POOLS: [(&str, usize); 4] = [("a", 1), ("b", 2), ("c", 1), ("d", 3)];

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

/// An open wait for any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AnyWait {
    /// Which one.
    pub number: WaitNo,
    /// Who waits.
    pub from: Seat,
    /// For any of whom.
    pub among: Seats,
    /// When it began.
    pub since: Ticks,
}

/// An open claim on a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    /// Which one.
    pub number: WaitNo,
    /// Whose.
    pub by: Seat,
    /// On what.
    pub pool: PoolNo,
    /// Present while it is queued.
    pub deadline: Option<Ticks>,
}

/// All open waits, each kind oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    /// The asks and declared waits.
    pub waits: Vec<Wait>,
    /// The waits for any.
    pub any: Vec<AnyWait>,
    /// The claims.
    pub claims: Vec<Claim>,
}

impl State {
    /// Those who never finish, when all who are not blocked do, again and again.
    pub fn stuck(&self) -> Seats {
        let (mut future, mut unfinished) = (self.clone(), Seats::MAX);
        loop {
            future.grant();
            let edges = self.waits.iter().filter(|it| it.blocking && has(unfinished, it.to));
            let any = self.any.iter().filter(|it| it.among & !unfinished == 0);
            let queued = future.claims.iter().filter(|it| it.deadline.is_some());
            let blocked = edges.map(|it| it.from).chain(any.map(|it| it.from));
            let blocked = set_of(blocked.chain(queued.map(|it| it.by)));
            if blocked == unfinished {
                return blocked;
            }
            unfinished = blocked;
            future.claims.retain(|it| has(unfinished, it.by));
        }
    }

    /// Gives the free slots to those who came first, and returns their claims.
    pub fn grant(&mut self) -> Vec<WaitNo> {
        let mut granted = Vec::new();
        for at in 0..self.claims.len() {
            if self.claims[at].deadline.is_some() && self.has_free_slot(self.claims[at].pool) {
                self.claims[at].deadline = None;
                granted.push(self.claims[at].number);
            }
        }
        granted
    }

    /// The holder of each slot of a pool that is taken.
    pub fn holders(&self, pool: PoolNo) -> impl Iterator<Item = Seat> {
        self.claims
            .iter()
            .filter(move |it| it.pool == pool && it.deadline.is_none())
            .map(|it| it.by)
    }

    /// Whether a pool has fewer holders than slots.
    pub fn has_free_slot(&self, pool: PoolNo) -> bool {
        self.holders(pool).count() < POOLS[pool].1
    }

    /// The claims by pool, and in each the holders before the queue.
    pub fn claims_by_pool(&self) -> Vec<Claim> {
        let mut claims = self.claims.clone();
        claims.sort_by_key(|claim| (claim.pool, claim.deadline.is_some()));
        claims
    }

    /// The number and the waiter of each open wait, of any kind.
    pub fn waiters(&self) -> impl Iterator<Item = (WaitNo, Seat)> {
        let waits = self.waits.iter().map(|it| (it.number, it.from));
        let any = self.any.iter().map(|it| (it.number, it.from));
        waits.chain(any).chain(self.claims.iter().map(|it| (it.number, it.by)))
    }
}

/// Whether a set holds a seat.
pub fn has(seats: Seats, seat: Seat) -> bool {
    seats >> seat & 1 == 1
}

/// The set of these seats.
pub fn set_of(seats: impl IntoIterator<Item = Seat>) -> Seats {
    seats.into_iter().fold(0, |all, seat| all | 1 << seat)
}

/// The seats in a set.
pub fn members(seats: Seats) -> impl Iterator<Item = Seat> {
    (0..(Seats::BITS - seats.leading_zeros()) as usize).filter(move |&seat| has(seats, seat))
}

/// The pool with this name.
pub fn pool_named(name: &str) -> PoolNo {
    POOLS.iter().position(|pool| pool.0 == name).unwrap_or_else(|| panic!("no pool is {name:?}"))
}

/// Warshall's algorithm: bit `b` of row `a` says that `a` waits for `b`, directly or through others.
pub fn closure(seats: usize, edges: impl Iterator<Item = (Seat, Seat)>) -> Vec<Seats> {
    let mut reach = vec![0; seats];
    edges.for_each(|(from, to)| reach[from] |= 1 << to);
    for via in 0..seats {
        let onward = reach[via];
        reach.iter_mut().filter(|row| has(**row, via)).for_each(|row| *row |= onward);
    }
    reach
}
