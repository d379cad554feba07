//! A client's claims on slots, which outlive a connection.
//!
//! The broker watches the lease of a holder on its own machine, so that one holds its slot whatever
//! becomes of the connection. Any other holds it only while it hears from the broker.

use unwedge_core::Pool;
use unwedge_core::session::{Answer, AskError, Response, TIMED_OUT, Token};

use super::connection::Connection;
use super::heartbeat::{Heartbeat, Ping};
use super::{HOLD_TIME, Outcomes, RequestIds, errors, millis};
use crate::frame::{Acquire, ClientFrame, Code, Lease, Raw, Refusal, Text, encode};
use crate::limits;
use crate::prelude::*;

/// Starts the `requestId` of a ping.
const PING: &str = "ping-";

#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) pool: Pool,
    pub(super) task: Option<Token>,
    pub(super) lease: Option<Lease>,
    /// When it stops waiting. Without one, it does not wait.
    pub(super) due: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Queued,
    /// It has a grant, which may be an old one. An answer to this ping or a later one shows it is not.
    Confirming(Ping),
    /// Its user has the slot, and the broker has seen its lease.
    Leased,
    /// Its user has the slot, while pings are answered.
    Watched,
    /// The same, but the connection was lost. By this time a broker must have granted it again, and
    /// then have answered this ping.
    Reclaiming(Instant, Option<Ping>),
    /// Its user has been told that it no longer has the slot, and has yet to let go.
    Lost,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Claims {
    ids: RequestIds,
    open: BTreeMap<Token, (Claim, Stage)>,
    heartbeat: Heartbeat,
    /// No later than the earliest deadline of those that are being reclaimed.
    reclaim_by: Option<Instant>,
}

impl Claims {
    pub(super) fn new(ids: RequestIds) -> Self {
        Self { ids, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether any is worth a new connection.
    pub(super) fn needs_a_broker(&self) -> bool {
        self.open.values().any(|&(_, stage)| stage != Stage::Lost)
    }

    pub(super) fn has(&self, token: Token) -> bool {
        self.open.contains_key(&token)
    }

    pub(super) fn submit(
        &mut self,
        now: Instant,
        conn: &mut Connection,
        token: Token,
        claim: Claim,
    ) -> Result<(), AskError> {
        conn.request(&claim.frame(now, &self.ids, token, Stage::Queued))?;
        self.open.insert(token, (claim, Stage::Queued));
        Ok(())
    }

    /// Leaves the queue, or gives the slot back.
    pub(super) fn withdraw(&mut self, conn: &mut Connection, token: Token) {
        if self.open.remove(&token).is_some() {
            let _ = conn.send(&ClientFrame::EndWait { wait_id: self.ids.wire(token) });
        }
    }

    pub(super) fn granted(&mut self, now: Instant, token: Token, leased: bool) -> Option<Response> {
        let (_, stage) = self.open.get_mut(&token)?;
        let before = *stage;
        *stage = match before {
            Stage::Lost => Stage::Lost,
            _ if leased => Stage::Leased,
            Stage::Queued | Stage::Confirming(_) => Stage::Confirming(self.heartbeat.start(now)),
            Stage::Reclaiming(due, _) => Stage::Reclaiming(due, Some(self.heartbeat.start(now))),
            Stage::Leased | Stage::Watched => {
                self.reclaim_by.get_or_insert(now + HOLD_TIME);
                Stage::Reclaiming(now + HOLD_TIME, Some(self.heartbeat.start(now)))
            }
        };
        (leased && before.is_waiting()).then_some(Ok(Answer::Granted))
    }

    pub(super) fn refused(&mut self, token: Token, refusal: Refusal) -> Option<Response> {
        let (claim, stage) = self.open.get(&token)?;
        let error = match refusal.code {
            code if !stage.is_waiting() && code != Code::EMutualAsk => {
                AskError::slot_lost(claim.pool.clone(), refusal.reason)
            }
            Code::ENoSlot => TIMED_OUT,
            _ => errors::of_refusal("", refusal),
        };
        self.fail(token, error)
    }

    pub(super) fn fail_all(&mut self, error: &AskError) -> Outcomes {
        self.reclaim_by = None;
        self.heartbeat.stop(Instant::ZERO);
        self.fail_each(|_, _| Some(error.clone()))
    }

    /// Fails each claim for which there is an error.
    fn fail_each(&mut self, error_for: impl Fn(&Claim, Stage) -> Option<AskError>) -> Outcomes {
        let mut outcomes = Vec::new();
        for token in Vec::from_iter(self.open.keys().copied()) {
            let (claim, stage) = &self.open[&token];
            if let Some(error) = error_for(claim, *stage)
                && let Some(outcome) = self.fail(token, error)
            {
                outcomes.push((token, outcome));
            }
        }
        outcomes
    }

    /// Gives a claim its last outcome, unless it has had that.
    fn fail(&mut self, token: Token, error: AskError) -> Option<Response> {
        let (_, stage) = self.open.get_mut(&token)?;
        match *stage {
            Stage::Lost => return None,
            Stage::Queued | Stage::Confirming(_) => _ = self.open.remove(&token),
            _ => *stage = Stage::Lost,
        }
        Some(Err(error))
    }

    /// Takes the answer to a `health`.
    pub(super) fn pong(&mut self, now: Instant, request_id: &str) -> Outcomes {
        let ping = request_id.strip_prefix(PING).and_then(|number| number.parse().ok()).map(Ping);
        let Some(ping) = ping.filter(|&ping| self.heartbeat.answered(now, ping)) else {
            return Vec::new();
        };
        let mut outcomes = Vec::new();
        for (&token, (_, stage)) in &mut self.open {
            match *stage {
                Stage::Confirming(first) if first <= ping => {
                    *stage = Stage::Watched;
                    outcomes.push((token, Ok(Answer::Granted)));
                }
                Stage::Reclaiming(_, Some(first)) if first <= ping => *stage = Stage::Watched,
                _ => {}
            }
        }
        outcomes
    }

    /// Ends the claims that do not wait. The others are made again on the next connection.
    pub(super) fn disconnected(&mut self, now: Instant) -> Outcomes {
        let until = self.heartbeat.stop(now);
        for (_, stage) in self.open.values_mut() {
            *stage = match *stage {
                Stage::Confirming(_) => Stage::Queued,
                Stage::Watched => Stage::Reclaiming(until, None),
                Stage::Reclaiming(due, _) => Stage::Reclaiming(due, None),
                other => other,
            };
        }
        self.reclaim_by = self.earliest_reclaim();
        self.fail_each(|claim, stage| {
            (stage == Stage::Queued && claim.due.is_none()).then_some(AskError::BrokerLost)
        })
    }

    /// Reclaims the slots, and then queues again for the others.
    pub(super) fn reconnected(&mut self, now: Instant, conn: &mut Connection) -> Outcomes {
        if conn.is_stock() {
            return self.fail_all(&AskError::Unsupported);
        }
        let mut claims = Vec::from_iter(self.open.iter().filter(|(_, it)| it.1 != Stage::Lost));
        claims.sort_by_key(|(_, (_, stage))| stage.is_waiting());
        for (&token, (claim, stage)) in claims {
            // It has fitted in a frame before.
            let _ = conn.send(&claim.frame(now, &self.ids, token, *stage));
        }
        // The broker may keep slots that were given back meanwhile.
        if let Some(lease) = self.open.values().find_map(|(claim, _)| claim.lease) {
            let wait_ids = self.open.keys().map(|&token| self.ids.wire(token)).collect();
            let _ = conn.send(&ClientFrame::Claims { lease, wait_ids });
        }
        Vec::new()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.heartbeat.poll_timeout().into_iter().chain(self.reclaim_by).min()
    }

    /// Gives up the slots that the broker may soon give to others, and sends a ping that is due.
    pub(super) fn handle_timeout(&mut self, now: Instant, conn: &mut Connection) -> Outcomes {
        let mut outcomes = Vec::new();
        let is_silent = self.heartbeat.take_overdue(now);
        if is_silent || self.reclaim_by.is_some_and(|due| now >= due) {
            outcomes = self.fail_each(|claim, stage| {
                let reason = match stage {
                    Stage::Watched if is_silent => "the broker does not answer",
                    Stage::Reclaiming(due, _) if now >= due => "the broker was lost",
                    _ => return None,
                };
                Some(AskError::slot_lost(claim.pool.clone(), reason.into()))
            });
            self.reclaim_by = self.earliest_reclaim();
        }
        if let Some(Ping(number)) = self.heartbeat.poll_ping(now) {
            if self.open.values().any(|(_, stage)| stage.needs_pings()) {
                let id = encode(&format!("{PING}{number}"));
                let _ = conn.send(&ClientFrame::Health { request_id: Text(Raw(&id)) });
            } else {
                self.heartbeat.stop(now);
            }
        }
        outcomes
    }

    fn earliest_reclaim(&self) -> Option<Instant> {
        let stages = self.open.values().map(|&(_, stage)| stage);
        stages
            .filter_map(|it| if let Stage::Reclaiming(due, _) = it { Some(due) } else { None })
            .min()
    }
}

impl Stage {
    fn is_waiting(self) -> bool {
        matches!(self, Self::Queued | Self::Confirming(_))
    }

    fn needs_pings(self) -> bool {
        matches!(self, Self::Confirming(_) | Self::Watched | Self::Reclaiming(_, Some(_)))
    }
}

impl Claim {
    fn frame(&self, now: Instant, ids: &RequestIds, token: Token, stage: Stage) -> ClientFrame<'_> {
        let timeout = self.due.filter(|_| stage.is_waiting()).map(|due| due.duration_since(now));
        ClientFrame::Acquire(Acquire {
            wait_id: ids.wire(token),
            pool: self.pool.name().into(),
            // A size that JSON cannot hold is to be refused as too large, not as malformed.
            slots: (self.pool.slots() as u64).min(limits::HALF_EXACT),
            timeout_ms: timeout.map(millis),
            reclaim: !stage.is_waiting(),
            task: self.task.map(|task| ids.wire(task)),
            lease: self.lease,
        })
    }
}
