//! The rule for deadlock where there are queues for slots, or waits for any of several.
//!
//! Nobody is stuck before an admission. So a new wait deadlocks exactly if it cannot be satisfied
//! while its own session does not finish. [`Stuck`] finds who else could not finish meanwhile: it
//! starts from all who depend on that session, and frees each whose waits can all be satisfied.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use super::any::AnyWaits;
use super::edges::{Edges, End};
use super::pools::{Claim, Pools};
use super::types::{EdgeKind, Refusal, SessionId, Wait, WaitId};
use crate::pool::PoolKey;
use crate::{Dependency, Pool};

/// What one wait is for.
#[derive(Clone, Copy)]
pub(super) enum Awaited<'a> {
    One(SessionId, EdgeKind),
    Any(&'a [SessionId]),
    Slot(&'a Pool),
}

/// The part of a ledger that the rule reads.
pub(super) struct Waits<'a, T> {
    pub(super) edges: &'a Edges<T>,
    pub(super) any: &'a AnyWaits<T>,
    pub(super) pools: &'a Pools<T>,
    /// An ask that ends in the same step, and with it the waits that it is attached to.
    pub(super) answered: Option<WaitId>,
}

/// The claims of the stuck sessions on one pool: those held, then those queued, in order.
struct Contenders<'a> {
    pool: &'a Pool,
    /// As many as the pool has slots, at most. These will get one.
    front: BTreeSet<WaitId>,
    /// The rest will not.
    behind: VecDeque<WaitId>,
}

/// The sessions that cannot finish unless `origin` does.
pub(super) struct Stuck<'a, T> {
    waits: Waits<'a, T>,
    origin: SessionId,
    /// With how many of its waits cannot be satisfied. The origin stays here, whatever its count.
    sessions: BTreeMap<SessionId, usize>,
    /// The waits for any whose members are all stuck.
    any: BTreeSet<WaitId>,
    lines: BTreeMap<&'a PoolKey, Contenders<'a>>,
}

/// How many more waits and claims a search may look at.
struct Budget(usize);

impl Budget {
    const UNLIMITED: Self = Self(usize::MAX);

    fn spend(&mut self) -> Option<()> {
        self.0 = self.0.checked_sub(1)?;
        Some(())
    }
}

/// Refuses a new wait of `origin`'s that could not be satisfied.
///
/// A wait that does not lead back to `origin` is safe, however many depend on that. So it searches
/// ahead of the wait and behind `origin` in turn, each time twice as far, and costs what the smaller
/// side does: a chain grows from either end in constant time for each link.
pub(super) fn admit<'a, T>(
    waits: Waits<'a, T>,
    origin: SessionId,
    new: Awaited<'a>,
) -> Result<(), Refusal> {
    let mut reach = 1;
    loop {
        if let Some(suspects) = waits.dependents(origin, Budget(reach)) {
            let stuck = Stuck::among(suspects, origin, waits);
            return stuck.refuse(Vec::from_iter(stuck.is_unmet(new).then_some(new)));
        }
        if waits.leads_to(new, origin, Budget(reach)) == Some(false) {
            return Ok(());
        }
        reach *= 2;
    }
}

impl<'a, T> Waits<'a, T> {
    /// Whether a session has no wait and no claim, and so cannot be stuck.
    pub(super) fn is_idle(&self, session: SessionId) -> bool {
        self.edges.of(session, End::From).len() == 0
            && self.any.by_waiter().count(session) == 0
            && self.pools.of(session).len() == 0
    }

    /// The sessions with an edge to `session`, once for each.
    fn waiters(&self, session: SessionId) -> impl Iterator<Item = SessionId> {
        self.blocking(session, End::To).map(|wait| wait.from)
    }

    fn blocking(&self, session: SessionId, end: End) -> impl Iterator<Item = &Wait<T>> {
        let open = self.edges.of(session, end).filter(|(id, _)| Some(*id) != self.answered);
        open.map(|(_, wait)| wait).filter(|wait| wait.blocking)
    }

    /// `origin`, and all who wait for it or are queued behind it, directly or through others. `None`
    /// if the budget does not suffice.
    fn dependents(&self, origin: SessionId, mut budget: Budget) -> Option<BTreeSet<SessionId>> {
        let (mut found, mut todo) = (BTreeSet::new(), Vec::from([origin]));
        // For each pool, what has not been gone through of its queue, from the end.
        let mut queues = BTreeMap::new();
        while let Some(session) = todo.pop() {
            if !found.insert(session) {
                continue;
            }
            let any = self.any.by_member().get(session).map(|id| self.any.all()[&id].from());
            for waiter in self.waiters(session).chain(any) {
                budget.spend()?;
                todo.push(waiter);
            }
            for (id, claim) in self.pools.of(session) {
                budget.spend()?;
                let whole = || self.pools.queue(claim.pool()).rev().peekable();
                let queue = queues.entry(&claim.pool().key).or_insert_with(whole);
                while let Some((_, behind)) = queue.next_if(|(it, _)| claim.is_held() || *it >= id)
                {
                    budget.spend()?;
                    todo.push(behind.session());
                }
            }
        }
        Some(found)
    }

    /// Whether a wait may depend on `goal`, directly or through others. One for a slot is taken to
    /// depend on all claims on its pool. `None` if the budget does not suffice.
    fn leads_to(&self, start: Awaited<'a>, goal: SessionId, mut budget: Budget) -> Option<bool> {
        let (mut seen, mut seen_pools) = (BTreeSet::new(), BTreeSet::new());
        let mut todo = Vec::from([start]);
        while let Some(awaited) = todo.pop() {
            let blockers: &mut dyn Iterator<Item = SessionId> = match awaited {
                Awaited::One(target, _) => &mut [target].into_iter(),
                Awaited::Any(among) => &mut among.iter().copied(),
                Awaited::Slot(pool) if seen_pools.insert(&pool.key) => {
                    &mut self.pools.on(pool).map(Claim::session)
                }
                Awaited::Slot(_) => continue,
            };
            for blocker in blockers {
                budget.spend()?;
                if blocker == goal {
                    return Some(true);
                }
                if seen.insert(blocker) {
                    for awaited in self.awaited_by(blocker) {
                        budget.spend()?;
                        todo.push(awaited);
                    }
                }
            }
        }
        Some(false)
    }

    /// All that a session is blocked on.
    pub(super) fn awaited_by(&self, session: SessionId) -> impl Iterator<Item = Awaited<'a>> {
        let &Self { any, pools, .. } = self;
        let ones = self.blocking(session, End::From).map(|wait| Awaited::One(wait.to, wait.kind));
        let anys = any.by_waiter().get(session).map(|id| Awaited::Any(any.all()[&id].to()));
        let queued = pools.of(session).filter(|(_, claim)| !claim.is_held());
        ones.chain(anys).chain(queued.map(|(_, claim)| Awaited::Slot(claim.pool())))
    }

    fn claimant(&self, claim: WaitId) -> SessionId {
        self.pools.claim(claim).session()
    }

    fn dependency(&self, awaited: Awaited<'_>) -> Dependency<SessionId> {
        match awaited {
            Awaited::One(_, kind) => kind.into(),
            Awaited::Any(among) => Dependency::Any { among: among.into() },
            Awaited::Slot(pool) => {
                let holders = self.pools.held(pool).into_iter().map(Claim::session).collect();
                Dependency::Slot { pool: pool.name().into(), slots: pool.slots(), holders }
            }
        }
    }
}

impl<'a, T> Stuck<'a, T> {
    pub(super) fn behind(origin: SessionId, waits: Waits<'a, T>) -> Self {
        let suspects = waits.dependents(origin, Budget::UNLIMITED).expect("it has no limit");
        Self::among(suspects, origin, waits)
    }

    /// `suspects` are the dependents of `origin`.
    fn among(suspects: BTreeSet<SessionId>, origin: SessionId, waits: Waits<'a, T>) -> Self {
        let (mut unmet, mut any, mut claims) = (Vec::new(), BTreeSet::new(), Vec::new());
        for &session in &suspects {
            unmet.extend(waits.waiters(session));
            any.extend(waits.any.by_member().get(session));
            claims.extend(waits.pools.of(session).map(|(id, claim)| (!claim.is_held(), id)));
        }
        for id in waits.answered.into_iter().flat_map(|ask| waits.any.by_ask().get(ask)) {
            any.remove(&id);
        }
        any.retain(|id| waits.any.all()[id].to().iter().all(|member| suspects.contains(member)));
        unmet.extend(any.iter().map(|id| waits.any.all()[id].from()));

        let mut lines = BTreeMap::new();
        claims.sort_unstable();
        for (_, id) in claims {
            let pool = waits.pools.claim(id).pool();
            let new = Contenders { pool, front: BTreeSet::new(), behind: VecDeque::new() };
            let line = lines.entry(&*pool.key).or_insert(new);
            if line.is_full() {
                line.behind.push_back(id);
                unmet.push(waits.claimant(id));
            } else {
                line.front.insert(id);
            }
        }
        let mut sessions = BTreeMap::from_iter(suspects.into_iter().map(|session| (session, 0)));
        unmet.into_iter().for_each(|session| *sessions.entry(session).or_default() += 1);
        let mut stuck = Self { waits, origin, sessions, any, lines };
        stuck.free_all();
        stuck
    }

    fn free_all(&mut self) {
        let is_free = |session, unmet| unmet == 0 && session != self.origin;
        let free = self.sessions.iter().filter(|&(&session, &unmet)| is_free(session, unmet));
        let mut free = Vec::from_iter(free.map(|(&session, _)| session));
        while let Some(session) = free.pop() {
            self.sessions.remove(&session);
            let mut satisfied = Vec::from_iter(self.waits.waiters(session));
            let any = self.waits.any.by_member().get(session).filter(|id| self.any.remove(id));
            satisfied.extend(any.map(|id| self.waits.any.all()[&id].from()));
            for (id, claim) in self.waits.pools.of(session) {
                let next = self.lines.get_mut(&*claim.pool().key).and_then(|line| line.advance(id));
                satisfied.extend(next.map(|id| self.waits.claimant(id)));
            }
            for waiter in satisfied {
                let unmet = self.sessions.entry(waiter).or_default();
                *unmet -= 1;
                free.extend(is_free(waiter, *unmet).then_some(waiter));
            }
        }
    }

    /// Refuses if a wait that the origin has already can no longer be satisfied.
    pub(super) fn admit_open_waits(&self) -> Result<(), Refusal> {
        self.refuse(self.unmet(self.origin))
    }

    /// For a slot, it speaks of the end of the queue.
    fn is_unmet(&self, awaited: Awaited<'_>) -> bool {
        match awaited {
            Awaited::One(target, _) => self.sessions.contains_key(&target),
            Awaited::Any(among) => among.iter().all(|member| self.sessions.contains_key(member)),
            Awaited::Slot(pool) => self.lines.get(&*pool.key).is_some_and(Contenders::is_full),
        }
    }

    /// A session's waits that cannot be satisfied.
    fn unmet(&self, session: SessionId) -> Vec<Awaited<'a>> {
        let &Waits { any, pools, .. } = &self.waits;
        let blocking = self.waits.blocking(session, End::From);
        let ones = blocking.map(|wait| Awaited::One(wait.to, wait.kind));
        let anys = any.by_waiter().get(session).filter(|id| self.any.contains(id));
        let claims = pools.of(session).map(|(id, claim)| (id, claim.pool()));
        let claims = claims.filter(|(id, pool)| !self.lines[&*pool.key].front.contains(id));
        ones.filter(|&one| self.is_unmet(one))
            .chain(anys.map(|id| Awaited::Any(any.all()[&id].to())))
            .chain(claims.map(|(_, pool)| Awaited::Slot(pool)))
            .collect()
    }

    /// The refusal for these unmet waits of the origin's, with a shortest cycle from one of them.
    /// There is one: whatever did not lead back would have been stuck before.
    fn refuse(&self, first: Vec<Awaited<'a>>) -> Result<(), Refusal> {
        let (mut reached_from, mut seen_pools) = (BTreeMap::new(), BTreeSet::new());
        let mut todo = VecDeque::from_iter(first.into_iter().map(|it| (self.origin, it)));
        while let Some((waiter, awaited)) = todo.pop_front() {
            let blockers = match awaited {
                Awaited::One(target, _) => Vec::from([target]),
                Awaited::Any(among) => among.into(),
                Awaited::Slot(pool) if seen_pools.insert(&pool.key) => {
                    self.lines[&*pool.key].front.iter().map(|&id| self.waits.claimant(id)).collect()
                }
                Awaited::Slot(_) => continue,
            };
            if blockers.contains(&self.origin) {
                let earlier = |(at, _): &(SessionId, _)| reached_from.get(at).copied();
                let trail = core::iter::successors(Some((waiter, awaited)), earlier);
                let links = Vec::from_iter(trail.map(|(at, how)| (at, self.waits.dependency(how))));
                let (cycle, dependencies) = links.into_iter().rev().unzip();
                return Err(Refusal::Deadlock { cycle, dependencies });
            }
            for next in blockers {
                reached_from.entry(next).or_insert_with(|| {
                    todo.extend(self.unmet(next).into_iter().map(|awaited| (next, awaited)));
                    (waiter, awaited)
                });
            }
        }
        Ok(())
    }
}

impl Contenders<'_> {
    fn is_full(&self) -> bool {
        self.front.len() == self.pool.slots()
    }

    /// Takes out a claim of the front, and returns the one that moves up.
    fn advance(&mut self, claim: WaitId) -> Option<WaitId> {
        self.front.remove(&claim);
        self.behind.pop_front().inspect(|&next| _ = self.front.insert(next))
    }
}
