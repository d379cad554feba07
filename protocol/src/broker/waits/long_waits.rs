//! The log's lines about long waits: who waited for what, for how long, and how it ended.
//!
//! A wait, or the holding of a slot, gets a line if it has lasted [`limits::LONG_WAIT`]. A
//! session's wait for its own task gets none. No line has a message's text. For example:
//!
//! ```text
//! long wait: planner asked coder, 10m: timed out
//! ```

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use unwedge_core::{
    AnyWait, Claim, EdgeKind, Ended, Ending, Instant, Ledger, LedgerEvent, SessionId, Wait, WaitId,
    show_duration,
};

use crate::broker::key::Key;
use crate::broker::roster::Roster;
use crate::hash::Map;
use crate::limits;

/// The most members of a wait for any that a line names: a guess at what stays readable.
const MAX_NAMED_MEMBERS: usize = 8;

/// Why a line is written.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Ended(Ending),
    /// A claim has left the queue with its slot.
    Granted,
    /// The wait is still open.
    BrokerStopped,
}

impl Outcome {
    fn describe(self) -> &'static str {
        match self {
            Self::Ended(Ending::Replied) => "replied",
            Self::Ended(Ending::Cancelled) => "cancelled",
            Self::Ended(Ending::TimedOut) => "timed out",
            Self::Ended(Ending::WaiterLeft) => "the waiter left",
            Self::Ended(Ending::TargetLeft) => "the target left",
            Self::Ended(Ending::OtherSize) => "the pool has another size",
            // `Ending` is non-exhaustive.
            Self::Ended(_) => "ended",
            Self::Granted => "granted",
            Self::BrokerStopped => "the broker stopped",
        }
    }
}

/// Keeps the times of claims, which the ledger does not.
#[derive(Clone, Debug, Default)]
pub(super) struct LongWaitLog {
    /// When each claim joined the queue, or got its slot if it has that.
    claim_since: Map<WaitId, Instant>,
}

impl LongWaitLog {
    pub(super) fn add_claim(&mut self, now: Instant, claim: WaitId) {
        self.claim_since.insert(claim, now);
    }

    /// Notes an event of a claim or of a wait for any, and returns its line if it gets one.
    pub(super) fn handle_event(
        &mut self,
        cx: LogContext,
        event: &LedgerEvent<Key>,
    ) -> Option<String> {
        match event {
            LedgerEvent::Granted(id) => {
                // The claim's time in the queue ends, and its time with the slot begins.
                let queued_at = self.claim_since.insert(*id, cx.now)?;
                cx.claim_line(cx.ledger.claim(*id)?, queued_at, Outcome::Granted)
            }
            LedgerEvent::ClaimEnded(id, ending, claim) => {
                let since = self.claim_since.remove(id)?;
                cx.claim_line(claim, since, Outcome::Ended(*ending))
            }
            LedgerEvent::AnyEnded(_, ending, wait, _) => cx.any_line(wait, Outcome::Ended(*ending)),
        }
    }

    /// The lines for all that is still open as the broker stops.
    pub(super) fn lines_at_stop(&self, cx: LogContext) -> Vec<String> {
        let outcome = Outcome::BrokerStopped;
        let edges = cx.ledger.waits().filter_map(|(_, wait)| cx.edge_line(wait, outcome));
        let any_waits = cx.ledger.any_waits().filter_map(|(_, wait)| cx.any_line(wait, outcome));
        let claims = (self.claim_since.iter())
            .filter_map(|(&id, &since)| cx.claim_line(cx.ledger.claim(id)?, since, outcome));
        edges.chain(any_waits).chain(claims).collect()
    }
}

/// What is needed to write a line. Each `*_line` method returns `None` for a wait that gets none.
#[derive(Clone, Copy)]
pub(super) struct LogContext<'a> {
    pub(super) now: Instant,
    pub(super) roster: &'a Roster,
    pub(super) ledger: &'a Ledger<Key>,
}

impl LogContext<'_> {
    /// The line for an ask or a declared wait that has ended, if it gets one.
    pub(super) fn line_for_ended(self, ended: &Ended<Key>) -> Option<String> {
        self.edge_line(ended.wait(), Outcome::Ended(ended.ending()))
    }

    fn edge_line(self, wait: &Wait<Key>, outcome: Outcome) -> Option<String> {
        let duration = self.duration_if_long(wait.since())?;
        let from = self.ledger.session_of(wait.from());
        let to = self.ledger.session_of(wait.to());
        if wait.kind() != EdgeKind::Wait {
            let subject = format!("{} asked {}", self.name(from), self.name(to));
            return Some(line(&subject, duration, outcome.describe()));
        }

        // This is a session's wait for its own task, whose waits have lines of their own.
        if from == to {
            return None;
        }
        // A one-shot client, such as `unwedge ask`, often has the name of the session that ran it.
        // The line must not read "planner waited for planner".
        let verb =
            if self.roster.is_one_shot(to) { "waited for the command of" } else { "waited for" };
        let result = match outcome {
            // A declared wait has no reply, so these are its normal ends. The ledger reports
            // `WaiterLeft` also when the waiter is a task, and that task has ended.
            Outcome::Ended(Ending::Cancelled | Ending::WaiterLeft) => "done",
            _ => outcome.describe(),
        };
        Some(line(&format!("{} {verb} {}", self.name(from), self.name(to)), duration, result))
    }

    fn any_line(self, wait: &AnyWait<Key>, outcome: Outcome) -> Option<String> {
        let duration = self.duration_if_long(wait.since())?;
        let names: Vec<_> =
            wait.to().iter().take(MAX_NAMED_MEMBERS).map(|&id| self.name(id)).collect();
        let more = if wait.to().len() > MAX_NAMED_MEMBERS { " and more" } else { "" };

        let waiter = self.name(wait.tag().session);
        let subject = format!("{waiter} waited for any of {}{more}", names.join(", "));
        Some(line(&subject, duration, outcome.describe()))
    }

    /// The line for a claim's time in the queue, or for its time with the slot.
    fn claim_line(self, claim: &Claim<Key>, since: Instant, outcome: Outcome) -> Option<String> {
        let duration = self.duration_if_long(since)?;
        let was_holding = claim.is_held() && outcome != Outcome::Granted;
        let verb = if was_holding { "held" } else { "waited for" };
        let is_given_back = was_holding && outcome == Outcome::Ended(Ending::Cancelled);
        let result = if is_given_back { "given back" } else { outcome.describe() };

        let subject = format!("{} {verb} {}", self.name(claim.tag().session), claim.pool());
        Some(line(&subject, duration, result))
    }

    fn duration_if_long(self, since: Instant) -> Option<Duration> {
        let duration = self.now.duration_since(since);
        if duration >= limits::LONG_WAIT { Some(duration) } else { None }
    }

    fn name(self, session: SessionId) -> String {
        match self.roster.peer(session) {
            Some(peer) => peer.to_string(),
            None => "a session that has left".into(),
        }
    }
}

fn line(subject: &str, duration: Duration, result: &str) -> String {
    format!("long wait: {subject}, {}: {result}", show_duration(duration))
}
