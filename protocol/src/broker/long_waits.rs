//! The log's lines about long waits: who waited for what, how long, and how it ended. No line holds
//! a message's text.

use unwedge_core::{
    AnyWait, Claim, EdgeKind, Ending, Ledger, LedgerEvent, Wait, WaitId, show_duration,
};

use super::key::Key;
use super::roster::Roster;
use crate::limits;
use crate::prelude::*;

/// How many members of a wait for any a line names.
const NAMED: usize = 8;

/// The start of each claim's present stage, in the queue or with its slot. The ledger keeps none.
#[derive(Clone, Debug, Default)]
pub(super) struct LongWaits(Map<WaitId, Instant>);

/// The moment of a line, and the names for it.
#[derive(Clone, Copy)]
pub(super) struct At<'a>(pub(super) Instant, pub(super) &'a Roster);

impl LongWaits {
    pub(super) fn claim_admitted(&mut self, now: Instant, id: WaitId) {
        self.0.insert(id, now);
    }

    pub(super) fn of_event(
        &mut self,
        at: At,
        ledger: &Ledger<Key>,
        event: &LedgerEvent<Key>,
    ) -> Option<String> {
        match event {
            LedgerEvent::Granted(id) => {
                let (since, claim) = (self.0.insert(*id, at.0)?, ledger.claim(*id)?);
                let what =
                    || format!("{} waited for {}", at.name(claim.tag().session), claim.pool());
                at.line(since, "granted", what)
            }
            LedgerEvent::ClaimEnded(id, ending, claim) => {
                at.claim(self.0.remove(id)?, claim, Some(*ending))
            }
            LedgerEvent::AnyEnded(_, ending, wait, _) => at.any(wait, Some(*ending)),
        }
    }

    /// The lines of the claims that are open as the broker stops.
    pub(super) fn stop(&self, at: At, ledger: &Ledger<Key>) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(move |(&id, &since)| at.claim(since, ledger.claim(id)?, None))
    }
}

/// An `ending` of `None` means that the broker is stopping.
impl At<'_> {
    fn claim(self, since: Instant, claim: &Claim<Key>, ending: Option<Ending>) -> Option<String> {
        let (verb, ending) = match (claim.is_held(), ending) {
            (true, Some(Ending::Cancelled)) => ("held", "given back"),
            (true, _) => ("held", words(ending)),
            (false, _) => ("waited for", words(ending)),
        };
        self.line(since, ending, || {
            format!("{} {verb} {}", self.name(claim.tag().session), claim.pool())
        })
    }

    /// `ends` are the sessions of its waiter and of its target.
    pub(super) fn wait(
        self,
        wait: &Wait<Key>,
        [from, to]: [SessionId; 2],
        ending: Option<Ending>,
    ) -> Option<String> {
        // A task's own waits have their lines.
        if from == to && wait.kind() == EdgeKind::Wait {
            return None;
        }
        // A one-shot client often has its parent's name.
        let is_command = || self.1.peer(to).is_some_and(|peer| peer.is_one_shot());
        let waited = || if is_command() { "waited for the command of" } else { "waited for" };
        let (verb, ending) = match (wait.kind(), ending) {
            // The waiter's call may have ended, or else the waiter itself.
            (EdgeKind::Wait, Some(Ending::Cancelled | Ending::WaiterLeft)) => (waited(), "done"),
            (EdgeKind::Wait, _) => (waited(), words(ending)),
            _ => ("asked", words(ending)),
        };
        let what = || format!("{} {verb} {}", self.name(from), self.name(to));
        self.line(wait.since(), ending, what)
    }

    pub(super) fn any(self, wait: &AnyWait<Key>, ending: Option<Ending>) -> Option<String> {
        self.line(wait.since(), words(ending), || {
            let names = Vec::from_iter(wait.to().iter().take(NAMED).map(|&id| self.name(id)));
            let more = if wait.to().len() > NAMED { " and more" } else { "" };
            format!(
                "{} waited for any of {}{more}",
                self.name(wait.tag().session),
                names.join(", ")
            )
        })
    }

    fn line(self, since: Instant, ending: &str, what: impl FnOnce() -> String) -> Option<String> {
        let length = Some(self.0.duration_since(since)).filter(|it| *it >= limits::LONG_WAIT)?;
        Some(format!("long wait: {}, {}: {ending}", what(), show_duration(length)))
    }

    fn name(self, session: SessionId) -> String {
        self.1.peer(session).map_or("a session that has left".into(), |peer| peer.to_string())
    }
}

fn words(ending: Option<Ending>) -> &'static str {
    match ending {
        None => "the broker stopped",
        Some(Ending::Replied) => "replied",
        Some(Ending::Cancelled) => "cancelled",
        Some(Ending::TimedOut) => "timed out",
        Some(Ending::WaiterLeft) => "the waiter left",
        Some(Ending::TargetLeft) => "the target left",
        Some(Ending::OtherSize) => "the pool has another size",
        Some(_) => unreachable!("the core is pinned to this version"),
    }
}
