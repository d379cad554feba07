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
        /// The sessions of which one would be enough.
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
    /// Builds a [`Self::Any`], which other crates, such as your tests, cannot write as a literal.
    pub fn any(among: Vec<S>) -> Self {
        Self::Any { among }
    }

    /// Builds a [`Self::Slot`], which other crates, such as your tests, cannot write as a literal.
    pub fn slot(pool: &Pool, holders: Vec<S>) -> Self {
        Self::Slot { pool: pool.name().into(), slots: pool.slots(), holders }
    }

    /// Converts each session that it names. Those for which `convert` returns `None` are left out.
    #[doc(hidden)]
    pub fn map<U>(self, convert: impl FnMut(S) -> Option<U>) -> Dependency<U> {
        match self {
            Self::Ask => Dependency::Ask,
            Self::Wait => Dependency::Wait,
            Self::Any { among } => {
                Dependency::Any { among: among.into_iter().filter_map(convert).collect() }
            }
            Self::Slot { pool, slots, holders } => {
                let holders = holders.into_iter().filter_map(convert).collect();
                Dependency::Slot { pool, slots, holders }
            }
        }
    }

    fn is_for_slot(&self) -> bool {
        matches!(self, Self::Slot { .. })
    }
}

/// A cycle of waits that a refused wait would have closed. It displays as `c → a → b → c`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cycle {
    sessions: Vec<Peer>,
    /// Either empty, or paired with `sessions` by position.
    dependencies: Vec<Dependency>,
}

impl Cycle {
    /// A cycle of these sessions, such as one to put in an error in your own tests.
    ///
    /// `dependencies[i]` tells how `sessions[i]` waits for the next. Lists of different lengths
    /// cannot be paired, so then the dependencies are dropped, and the cycle is still worth
    /// reporting.
    pub fn new(sessions: Vec<Peer>, mut dependencies: Vec<Dependency>) -> Self {
        if dependencies.len() != sessions.len() {
            dependencies.clear();
        }
        Self { sessions, dependencies }
    }

    /// The cycle of a [`Refusal::Deadlock`](crate::Refusal::Deadlock), as people think of it.
    ///
    /// A task or a one-shot client is merged into the parent that waits for it. So if `a` waits for its
    /// task `t`, then `t → b → a → t` becomes `a → b → a`. Any other task goes by its session's name.
    ///
    /// `actors` are the sessions and tasks of the refusal's cycle. One for which `peer_of_session`
    /// gives `None` is left out, and then the result has no [`dependencies`](Self::dependencies).
    #[doc(hidden)]
    pub fn of<T>(
        ledger: &Ledger<T>,
        actors: Vec<SessionId>,
        dependencies: Vec<Dependency<SessionId>>,
        peer_of_session: impl Fn(SessionId) -> Option<Peer>,
    ) -> Self {
        debug_assert_eq!(actors.len(), dependencies.len());
        let count = actors.len();
        let peer_of = |actor| peer_of_session(ledger.session_of(actor));

        let mut is_merged = Vec::with_capacity(count);
        for (position, &actor) in actors.iter().enumerate() {
            let previous = (position + count - 1) % count;
            // The previous actor is this one's parent if it has a declared wait for this one. The
            // wait at position 0 does not count: it has just been refused, so it makes nobody a
            // parent.
            let is_awaited = previous != 0 && dependencies[previous] == Dependency::Wait;
            let is_task = ledger.session_of(actor) != actor;
            let is_one_shot = peer_of(actor).is_some_and(|peer| peer.is_one_shot());
            is_merged.push(is_awaited && (is_task || is_one_shot));
        }

        // If the refused actor is merged, the cycle starts with the parent that is shown for it:
        // the nearest one before it, round the cycle, that is not merged. There is one, as the
        // target of the refused wait is never merged.
        let start = if is_merged.first() == Some(&true) {
            is_merged.iter().rposition(|&merged| !merged).unwrap_or(0)
        } else {
            0
        };

        let mut sessions = Vec::new();
        let mut shown_dependencies = Vec::new();
        for position in (start..count).chain(0..start) {
            if is_merged[position] {
                // This actor's wait replaces its parent's wait for it.
                shown_dependencies.pop();
            } else if let Some(peer) = peer_of(actors[position]) {
                sessions.push(peer);
            }
            shown_dependencies.push(dependencies[position].clone().map(peer_of));
        }
        Self::new(sessions, shown_dependencies)
    }

    /// The refused session, its target, and so on to the one that waits for the refused session.
    pub fn sessions(&self) -> &[Peer] {
        &self.sessions
    }

    /// How each of the [`sessions`](Self::sessions) waits for the next. It is empty if the broker
    /// does not tell.
    pub fn dependencies(&self) -> &[Dependency] {
        &self.dependencies
    }

    /// The refusal in words: what happened, and what to do instead.
    #[doc(hidden)]
    pub fn refusal(&self) -> String {
        let is_for_slot = self.dependencies.first().is_some_and(Dependency::is_for_slot);
        // "Mutual ask refused" is how pi-intercom's broker words its refusal, and scripts match on
        // that. So it also stands for a declared wait, a wait for any, and a cycle of any length.
        let refused = if is_for_slot { "Slot" } else { "Mutual ask" };
        let mut text = format!("{refused} refused: it would deadlock ({self}). ");

        // The arrows say it all, unless a slot or a wait for any is involved.
        let needs_details = self
            .dependencies
            .iter()
            .any(|dependency| !matches!(dependency, Dependency::Ask | Dependency::Wait));
        if needs_details {
            text += &self.describe_waits();
            text += ". ";
        }
        text + &self.advice() + "."
    }

    /// Who holds what, and who waits for whom.
    fn describe_waits(&self) -> String {
        let mut parts = Vec::new();
        for (position, dependency) in self.dependencies.iter().enumerate() {
            let waiter = &self.sessions[position];
            let next = &self.sessions[(position + 1) % self.sessions.len()];
            parts.push(describe_wait(waiter, dependency, next));
        }
        parts.join("; ")
    }

    fn advice(&self) -> String {
        const OR_SEND: &str = "or send a message that needs no reply";

        if self.dependencies.iter().any(Dependency::is_for_slot) {
            let advice = if self.sessions.len() == 1 {
                "A lock is not reentrant: give the slot back first, or give parallel work a task each"
            } else {
                "Give the slot back while waiting, or take all slots in one order"
            };
            return advice.into();
        }
        match self.sessions() {
            [first, .., last] => format!(
                "{last} is already waiting for {first}: answer or finish that first, {OR_SEND}"
            ),
            _ => format!("A session cannot wait for itself: go on without the answer, {OR_SEND}"),
        }
    }
}

fn describe_wait(waiter: &Peer, dependency: &Dependency, next: &Peer) -> String {
    match dependency {
        Dependency::Ask => format!("{waiter} asks {next}"),
        Dependency::Wait => format!("{waiter} waits for {next}"),
        Dependency::Any { among } => format!("{waiter} waits for any of {}", list_names(among)),
        Dependency::Slot { pool, slots, holders } => {
            let mut text = format!("{waiter} waits for {}", Pool::new(pool, *slots));
            if !holders.is_empty() {
                text += &format!(", held by {}", list_names(holders));
            }
            // If `next` holds no slot, it is ahead of the waiter in the queue.
            if !holders.contains(next) {
                text += &format!(", behind {next}");
            }
            text
        }
    }
}

/// Such as `a, b, c`. A long list ends like `g, h and 3 more`.
fn list_names(sessions: &[Peer]) -> String {
    // A pool may have thousands of holders, and a few names are enough for a message.
    const MAX_SHOWN: usize = 8;

    let shown: Vec<String> = sessions.iter().take(MAX_SHOWN).map(Peer::to_string).collect();
    let mut text = shown.join(", ");
    if sessions.len() > MAX_SHOWN {
        text += &format!(" and {} more", sessions.len() - MAX_SHOWN);
    }
    text
}

impl Display for Cycle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(first) = self.sessions.first() else { return Ok(()) };
        for peer in &self.sessions {
            write!(out, "{peer} → ")?;
        }
        first.fmt(out)
    }
}
