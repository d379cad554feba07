//! A client's claims on slots, which outlive a connection.
//!
//! A pool must never have more holders than slots, so the user may believe that it has a slot only
//! while no broker would grant that slot to another. There are two ways to be sure of that.
//!
//! **With a lease.** A client on the broker's machine keeps a file locked. Any broker reserves the slot
//! for as long as that file is locked, whatever becomes of the connection. The claim goes from
//! [`Queued`](Stage::Queued) to [`Leased`](Stage::Leased), and stays there unless a new broker
//! refuses to give the slot back or cannot find the lease.
//!
//! **With pings.** Any other client has the slot only while the broker answers its
//! [heartbeat](super::heartbeat):
//!
//! ```text
//!         grant               answer            connection lost
//! Queued ──────→ Confirming ─────────→ Pinging ─────────────────→ Reclaiming
//!                                         │    ←─────────────────     │
//!                                         │    grant, then answer     │
//!                                         └─────────→ Lost ←──────────┘
//!                                       no answer           too late
//! ```
//!
//! On a new connection, each claim that has not failed is sent again: as a reclaim if the user has the
//! slot, and otherwise to queue for the time that is left.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use unwedge_core::session::{Answer, AskError, Response, TIMED_OUT, Token};
use unwedge_core::{Instant, Pool};

use super::connection::Connection;
use super::heartbeat::{Heartbeat, Ping};
use super::{HOLD_TIME, Outcome, RequestIds, earliest, errors, timeout_millis};
use crate::frame::{Acquire, BrokerFrame, ClientFrame, Code, Lease, Raw, Refusal, Text, encode};
use crate::limits;

/// A ping is a `health` frame whose `requestId` is this, followed by the ping's number.
const PING_PREFIX: &str = "ping-";

/// What the user has asked for.
#[derive(Clone, Debug)]
pub(super) struct ClaimRequest {
    pub(super) pool: Pool,
    /// The task that claims the slot, unless the session itself does.
    pub(super) task: Option<Token>,
    pub(super) lease: Option<Lease>,
    /// When to stop queueing. With `None`, the claim does not queue at all.
    pub(super) deadline: Option<Instant>,
}

#[derive(Clone, Debug)]
struct Claim {
    request: ClaimRequest,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// The claim has no grant yet.
    Queued,
    /// A grant has come, but it may have been on its way for so long that the slot has passed on. An
    /// answer to this ping, or to a later one, shows that it has not.
    Confirming(Ping),
    /// The user has the slot, and the broker watches its lease.
    Leased,
    /// The user has the slot for as long as pings are answered.
    Pinging,
    /// The user has the slot, but the connection was lost. By `deadline`, a broker must have granted
    /// the slot again and confirmed that. `ping` is set by the grant, as for `Confirming`.
    Reclaiming { deadline: Instant, ping: Option<Ping> },
    /// The user has been told that the slot is lost, but may still be at work. The claim stays until
    /// the user withdraws it, so that the lease stays locked and the broker does not free the slot.
    Lost,
}

impl Stage {
    /// Whether the user has yet to be given the slot.
    fn is_waiting(self) -> bool {
        matches!(self, Self::Queued | Self::Confirming(_))
    }

    fn needs_pings(self) -> bool {
        matches!(self, Self::Confirming(_) | Self::Pinging | Self::Reclaiming { ping: Some(_), .. })
    }

    fn reclaim_deadline(self) -> Option<Instant> {
        match self {
            Self::Reclaiming { deadline, .. } => Some(deadline),
            _ => None,
        }
    }
}

/// All claims of a client.
///
/// # Invariants
/// - The user hears of at most one grant for a claim, and of at most one error, which is the last word.
/// - If any claim is being reclaimed, `next_reclaim_check` is no later than its deadline.
/// - The heartbeat runs while any claim depends on pings.
#[derive(Clone, Debug, Default)]
pub(super) struct Claims {
    ids: RequestIds,
    open: BTreeMap<Token, Claim>,
    heartbeat: Heartbeat,
    /// When to look for reclaims that are overdue. It spares other inputs a walk over all claims.
    next_reclaim_check: Option<Instant>,
}

/// The user's side.
impl Claims {
    pub(super) fn new(ids: RequestIds) -> Self {
        Self { ids, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn contains(&self, token: Token) -> bool {
        self.open.contains_key(&token)
    }

    /// Whether any claim would be sent again on a new connection.
    pub(super) fn need_a_broker(&self) -> bool {
        self.open.values().any(|claim| claim.stage != Stage::Lost)
    }

    pub(super) fn submit(
        &mut self,
        now: Instant,
        conn: &mut Connection,
        token: Token,
        request: ClaimRequest,
    ) -> Result<(), AskError> {
        let claim = Claim { request, stage: Stage::Queued };
        conn.send_request(&claim.frame(now, &self.ids, token))?;
        self.open.insert(token, claim);
        Ok(())
    }

    /// Leaves the queue, or frees the slot.
    pub(super) fn withdraw(&mut self, conn: &mut Connection, token: Token) {
        if self.open.remove(&token).is_some() {
            conn.send_if_possible(&ClientFrame::EndWait { wait_id: self.ids.to_wire(token) });
        }
    }
}

/// The broker's frames.
impl Claims {
    /// Handles a frame about the claim `token`, and returns the response that it brings, if any.
    pub(super) fn handle_frame(
        &mut self,
        now: Instant,
        token: Token,
        frame: BrokerFrame,
    ) -> Option<Response> {
        match frame {
            BrokerFrame::SlotGranted { leased: true, .. } => self.handle_leased_grant(token),
            BrokerFrame::SlotGranted { leased: false, .. } => {
                self.start_confirming(now, token);
                None
            }
            // The only other frame that concerns a claim is a refusal.
            other => self.handle_refusal(token, other.into_refusal()?),
        }
    }

    /// A grant under a lease needs no confirming.
    fn handle_leased_grant(&mut self, token: Token) -> Option<Response> {
        let claim = self.open.get_mut(&token)?;
        if claim.stage == Stage::Lost {
            return None;
        }
        let is_first_grant = claim.stage.is_waiting();
        claim.stage = Stage::Leased;
        // A later grant answers a reclaim, and the user has had the slot all along.
        if is_first_grant { Some(Ok(Answer::Granted)) } else { None }
    }

    /// Handles a grant without a lease, which counts only once a later ping has been answered.
    fn start_confirming(&mut self, now: Instant, token: Token) {
        let Some(claim) = self.open.get_mut(&token) else { return };
        if claim.stage == Stage::Lost {
            return;
        }

        let ping = self.heartbeat.ping_now(now);
        if claim.stage.is_waiting() {
            claim.stage = Stage::Confirming(ping);
            return;
        }

        // The user has the slot already. A claim with no deadline yet had a lease, which the new
        // broker has not found, so from now on it depends on pings.
        let deadline = claim.stage.reclaim_deadline().unwrap_or(now + HOLD_TIME);
        claim.stage = Stage::Reclaiming { deadline, ping: Some(ping) };
        self.next_reclaim_check = earliest([self.next_reclaim_check, Some(deadline)]);
    }

    fn handle_refusal(&mut self, token: Token, refusal: Refusal) -> Option<Response> {
        let claim = self.open.get(&token)?;
        let is_reclaim = !claim.stage.is_waiting();
        // A reclaim that would deadlock is reported as a deadlock, so that the user gets the cycle.
        let error = if is_reclaim && refusal.code != Code::EMutualAsk {
            AskError::slot_lost(claim.request.pool.clone(), refusal.reason)
        } else if refusal.code == Code::ENoSlot {
            // The claim's time in the queue is up, or it was not to queue at all.
            TIMED_OUT
        } else {
            // A claim is addressed to no session, so there is no target to name.
            errors::from_refusal(refusal, "")
        };
        self.fail(token, error)
    }

    /// Handles the broker's answer to a `health` frame, which confirms the grants before that ping.
    pub(super) fn handle_ping_answer(&mut self, now: Instant, request_id: &str) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        // The client sends `health` only as a ping, so any other id answers nothing of ours.
        let Some(answered) = parse_ping(request_id) else { return outcomes };
        let is_in_time = self.heartbeat.handle_answer(now, answered);
        if !is_in_time {
            // Like an old grant, an old answer does not show that the slot is still ours.
            return outcomes;
        }

        for (&token, claim) in &mut self.open {
            match claim.stage {
                Stage::Confirming(ping) if ping <= answered => {
                    claim.stage = Stage::Pinging;
                    outcomes.push(Outcome { token, response: Ok(Answer::Granted) });
                }
                Stage::Reclaiming { ping: Some(ping), .. } if ping <= answered => {
                    claim.stage = Stage::Pinging;
                }
                _ => {}
            }
        }
        outcomes
    }
}

/// Connections and time.
impl Claims {
    /// Prepares each claim for the next connection, and fails those that may not queue.
    pub(super) fn handle_disconnected(&mut self, now: Instant) -> Vec<Outcome> {
        let hold_deadline = self.heartbeat.hold_deadline(now);
        self.heartbeat.stop();

        for claim in self.open.values_mut() {
            claim.stage = match claim.stage {
                Stage::Queued | Stage::Confirming(_) => Stage::Queued,
                Stage::Pinging => Stage::Reclaiming { deadline: hold_deadline, ping: None },
                Stage::Reclaiming { deadline, .. } => Stage::Reclaiming { deadline, ping: None },
                Stage::Leased => Stage::Leased,
                Stage::Lost => Stage::Lost,
            };
        }
        self.next_reclaim_check = self.earliest_reclaim_deadline();

        // A claim with no deadline is a `try_acquire`, which does not wait for the next connection.
        self.fail_each(|claim| match claim.stage {
            Stage::Queued if claim.request.deadline.is_none() => Some(AskError::BrokerLost),
            _ => None,
        })
    }

    /// Sends the claims again on a new connection.
    pub(super) fn handle_reconnected(
        &mut self,
        now: Instant,
        conn: &mut Connection,
    ) -> Vec<Outcome> {
        // pi-intercom's broker has no slots.
        if conn.has_pi_broker() {
            return self.fail_all(&AskError::Unsupported);
        }

        let mut claims: Vec<_> =
            self.open.iter().filter(|(_, claim)| claim.stage != Stage::Lost).collect();
        // Reclaims go first. A queued claim blocks this session, and giving a slot to a blocked
        // session can complete a deadlock, for which the broker would refuse the reclaim.
        // (`false` sorts before `true`.)
        claims.sort_by_key(|(_, claim)| claim.stage.is_waiting());
        for (&token, claim) in claims {
            conn.send_if_possible(&claim.frame(now, &self.ids, token));
        }

        // The broker reserves each slot that was held under the lease, even one that the user has
        // freed while disconnected. This list of the remaining claims lets it pass such a slot on.
        if let Some(lease) = self.open.values().find_map(|claim| claim.request.lease) {
            let wait_ids = self.open.keys().map(|&token| self.ids.to_wire(token)).collect();
            conn.send_if_possible(&ClientFrame::Claims { lease, wait_ids });
        }
        Vec::new()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.heartbeat.poll_timeout(), self.next_reclaim_check])
    }

    pub(super) fn handle_timeout(&mut self, now: Instant, conn: &mut Connection) -> Vec<Outcome> {
        let outcomes = self.give_up_unconfirmed_slots(now);
        self.send_due_ping(now, conn);
        outcomes
    }

    /// Fails the claims whose slots a broker may soon grant to others.
    fn give_up_unconfirmed_slots(&mut self, now: Instant) -> Vec<Outcome> {
        let is_silent = self.heartbeat.remove_overdue(now);
        let is_check_due = self.next_reclaim_check.is_some_and(|due| now >= due);
        if !is_silent && !is_check_due {
            return Vec::new();
        }

        let outcomes = self.fail_each(|claim| {
            let reason = match claim.stage {
                Stage::Pinging if is_silent => "the broker does not answer",
                Stage::Reclaiming { deadline, .. } if now >= deadline => "the broker was lost",
                _ => return None,
            };
            Some(AskError::slot_lost(claim.request.pool.clone(), reason))
        });
        self.next_reclaim_check = self.earliest_reclaim_deadline();
        outcomes
    }

    /// Sends a ping if one is due, or stops the heartbeat if no claim depends on it any more.
    fn send_due_ping(&mut self, now: Instant, conn: &mut Connection) {
        let Some(Ping(number)) = self.heartbeat.poll_ping(now) else { return };
        if self.open.values().any(|claim| claim.stage.needs_pings()) {
            let id = encode(&format!("{PING_PREFIX}{number}"));
            conn.send_if_possible(&ClientFrame::Health { request_id: Text(Raw(&id)) });
        } else {
            self.heartbeat.stop();
        }
    }

    fn earliest_reclaim_deadline(&self) -> Option<Instant> {
        earliest(self.open.values().map(|claim| claim.stage.reclaim_deadline()))
    }
}

/// Failing.
impl Claims {
    pub(super) fn fail_all(&mut self, error: &AskError) -> Vec<Outcome> {
        self.next_reclaim_check = None;
        self.heartbeat.stop();
        self.fail_each(|_| Some(error.clone()))
    }

    /// Fails each claim for which `error_for` has an error.
    fn fail_each(&mut self, error_for: impl Fn(&Claim) -> Option<AskError>) -> Vec<Outcome> {
        let mut errors = Vec::new();
        for (&token, claim) in &self.open {
            if let Some(error) = error_for(claim) {
                errors.push((token, error));
            }
        }

        let mut outcomes = Vec::new();
        for (token, error) in errors {
            if let Some(response) = self.fail(token, error) {
                outcomes.push(Outcome { token, response });
            }
        }
        outcomes
    }

    /// Ends a claim with an error, and returns that as its response unless it has failed before.
    fn fail(&mut self, token: Token, error: AskError) -> Option<Response> {
        let claim = self.open.get_mut(&token)?;
        if claim.stage == Stage::Lost {
            return None;
        }
        if claim.stage.is_waiting() {
            self.open.remove(&token);
        } else {
            claim.stage = Stage::Lost;
        }
        Some(Err(error))
    }

    pub(super) fn assert_invariants(&self) {
        self.heartbeat.assert_invariants();
        if let Some(deadline) = self.earliest_reclaim_deadline() {
            let is_checked = self.next_reclaim_check.is_some_and(|check| check <= deadline);
            assert!(is_checked, "a reclaim could outlast its deadline");
        }
        if self.open.values().any(|claim| claim.stage.needs_pings()) {
            assert!(self.heartbeat.poll_timeout().is_some(), "a slot is held with no heartbeat");
        }
    }
}

impl Claim {
    /// The `acquire` frame: a reclaim if the user has the slot, and otherwise a new claim.
    fn frame(&self, now: Instant, ids: &RequestIds, token: Token) -> ClientFrame<'_> {
        let ClaimRequest { pool, task, lease, deadline } = &self.request;
        let reclaim = !self.stage.is_waiting();
        let timeout_ms = match deadline {
            Some(deadline) if !reclaim => Some(timeout_millis(deadline.duration_since(now))),
            _ => None,
        };
        ClientFrame::Acquire(Acquire {
            wait_id: ids.to_wire(token),
            pool: pool.name().into(),
            // The broker is to refuse a huge size as out of bounds, and not as a malformed number.
            slots: (pool.slots() as u64).min(limits::HALF_JS_INTEGER_LIMIT),
            timeout_ms,
            reclaim,
            task: task.map(|task| ids.to_wire(task)),
            lease: *lease,
        })
    }
}

fn parse_ping(request_id: &str) -> Option<Ping> {
    let number = request_id.strip_prefix(PING_PREFIX)?.parse().ok()?;
    Some(Ping(number))
}
