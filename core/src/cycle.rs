//! A cycle of waits that was refused, and how it is put into words.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::{self, Display};

use crate::{Ledger, Peer, Pool, SessionId};

/// How one session of a cycle waits for the next. `S` stands for a session.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(tag = "kind", rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Dependency<S = Peer> {
    /// It has asked the next.
    Ask,
    /// It has declared a wait for the next.
    Wait,
    /// It waits for any of several. The next is one of them, and all are stuck.
    #[non_exhaustive]
    Any {
        /// Those sessions.
        among: Vec<S>,
    },
    /// It waits for a slot. The next holds one, or is ahead in the queue.
    #[non_exhaustive]
    Slot {
        /// The pool's name.
        pool: String,
        /// The pool's size.
        slots: usize,
        /// The holder of each slot that is taken.
        holders: Vec<S>,
    },
}

impl<S> Dependency<S> {
    /// The same, with its sessions in another form.
    #[doc(hidden)]
    pub fn map<U>(self, convert: impl FnMut(S) -> Option<U>) -> Dependency<U> {
        let all = |sessions: Vec<S>| sessions.into_iter().filter_map(convert).collect();
        match self {
            Self::Ask => Dependency::Ask,
            Self::Wait => Dependency::Wait,
            Self::Any { among } => Dependency::Any { among: all(among) },
            Self::Slot { pool, slots, holders } => {
                Dependency::Slot { pool, slots, holders: all(holders) }
            }
        }
    }
}

/// A cycle of waits that a refused wait would have closed. It displays as `c → a → b → c`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cycle {
    sessions: Vec<Peer>,
    dependencies: Vec<Dependency>,
}

impl Cycle {
    /// Dependencies that do not fit the sessions are left out.
    #[doc(hidden)]
    pub fn new(sessions: Vec<Peer>, dependencies: Vec<Dependency>) -> Self {
        let dependencies =
            if dependencies.len() == sessions.len() { dependencies } else { Vec::new() };
        Self { sessions, dependencies }
    }

    /// A ledger's cycle as people think of it. A task goes by its session's name. A task or one-shot
    /// client that its parent waits for is that parent, which then also takes its place as the
    /// refused one.
    #[doc(hidden)]
    pub fn of<T>(
        ledger: &Ledger<T>,
        actors: Vec<SessionId>,
        dependencies: Vec<Dependency<SessionId>>,
        peer: impl Fn(SessionId) -> Option<Peer>,
    ) -> Self {
        let peer = |actor| peer(ledger.session_of(actor));
        let is_task = |actor| {
            ledger.session_of(actor) != actor || peer(actor).is_some_and(|it| it.is_one_shot())
        };
        let count = actors.len();
        // The first dependency is the refused wait, which is no edge.
        let is_folded = |at: usize| {
            let before = (at + count - 1) % count;
            before != 0 && dependencies[before] == Dependency::Wait && is_task(actors[at])
        };
        let first = (1..=count).rev().find(|at| !is_folded(at % count)).unwrap_or(0);
        let (mut sessions, mut shown) = (Vec::new(), Vec::new());
        for at in (first..first + count).map(|at| at % count) {
            if is_folded(at) {
                shown.pop();
            } else {
                sessions.extend(peer(actors[at]));
            }
            shown.push(dependencies[at].clone().map(peer));
        }
        Self::new(sessions, shown)
    }

    /// The refused session, its target, and so on to the one that waits for the refused session.
    pub fn sessions(&self) -> &[Peer] {
        &self.sessions
    }

    /// How each of those waits for the next. It is empty if the broker does not tell.
    pub fn dependencies(&self) -> &[Dependency] {
        &self.dependencies
    }

    /// The refusal in words: what happened, and what to do instead.
    #[doc(hidden)]
    pub fn refusal(&self) -> String {
        let is_slot = |dependency: &Dependency| matches!(dependency, Dependency::Slot { .. });
        let what =
            if self.dependencies.first().is_some_and(is_slot) { "Slot" } else { "Mutual ask" };
        let is_plain = self
            .dependencies
            .iter()
            .all(|dependency| matches!(dependency, Dependency::Ask | Dependency::Wait));
        let story = if is_plain { String::new() } else { self.story() + ". " };
        let otherwise = "or send a message that needs no reply";
        let advice = match self.sessions() {
            [_] if self.dependencies.iter().any(is_slot) => {
                "A lock is not reentrant: give the slot back first, or give parallel work a task each"
                    .into()
            }
            _ if self.dependencies.iter().any(is_slot) => {
                "Give the slot back while waiting, or take all slots in one order".into()
            }
            [first, .., last] => format!(
                "{last} is already waiting for {first}: answer or finish that first, {otherwise}"
            ),
            _ => format!("A session cannot wait for itself: go on without the answer, {otherwise}"),
        };
        format!("{what} refused: it would deadlock ({self}). {story}{advice}.")
    }

    /// Who holds what, and who waits for whom.
    fn story(&self) -> String {
        let pairs = self.sessions.iter().zip(self.sessions.iter().cycle().skip(1));
        let parts =
            pairs.zip(&self.dependencies).map(|((waiter, next), dependency)| match dependency {
                Dependency::Ask => format!("{waiter} asks {next}"),
                Dependency::Wait => format!("{waiter} waits for {next}"),
                Dependency::Any { among } => format!("{waiter} waits for any of {}", names(among)),
                Dependency::Slot { pool, slots, holders } => {
                    let mut part = format!("{waiter} waits for {}", Pool::new(pool, *slots));
                    if !holders.is_empty() {
                        part += &format!(", held by {}", names(holders));
                    }
                    if holders.contains(next) { part } else { format!("{part}, behind {next}") }
                }
            });
        Vec::from_iter(parts).join("; ")
    }
}

fn names(sessions: &[Peer]) -> String {
    const SHOWN: usize = 8;
    let shown = Vec::from_iter(sessions.iter().take(SHOWN).map(Peer::to_string)).join(", ");
    match sessions.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

impl Display for Cycle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sessions.iter().try_for_each(|peer| write!(out, "{peer} → "))?;
        self.sessions.first().map_or(Ok(()), |first| first.fmt(out))
    }
}
