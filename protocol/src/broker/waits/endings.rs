//! Takes the endings and grants that the ledger has queued, updates the broker's tables to match,
//! and tells the clients.

use alloc::format;
use alloc::string::ToString;

use unwedge_core::{Claim, EdgeKind, Ended, Ending, Instant, LedgerEvent, SessionId, WaitId};

use super::long_waits::LogContext;
use super::{WaitEvent, Waits};
use crate::Now;
use crate::broker::key::Key;
use crate::broker::roster::Roster;
use crate::frame::{AskEnding, BrokerFrame, Code, Dialect, Lenient, WirePeer};

impl Waits {
    /// Acts on all that the ledger has queued.
    pub(crate) fn drain_ledger(&mut self, now: Now, roster: &Roster) {
        while let Some(ended) = self.ledger.poll_ended() {
            let log_cx = LogContext { now: now.instant, roster, ledger: &self.ledger };
            if let Some(line) = log_cx.line_for_ended(&ended) {
                self.events.push_back(WaitEvent::Log(line));
            }
            self.handle_ended(now, roster, &ended);
        }

        while let Some(event) = self.ledger.poll_event() {
            let log_cx = LogContext { now: now.instant, roster, ledger: &self.ledger };
            if let Some(line) = self.long_wait_log.handle_event(log_cx, &event) {
                self.events.push_back(WaitEvent::Log(line));
            }
            self.handle_ledger_event(roster, event);
        }
    }

    /// Acts on the end of an ask or a declared wait.
    fn handle_ended(&mut self, now: Now, roster: &Roster, ended: &Ended<Key>) {
        let wait = ended.wait();
        let key = wait.tag();
        match (wait.kind(), ended.ending()) {
            // The broker has caused these itself, and did the rest at that time.
            (_, Ending::Replied | Ending::Cancelled) => {}
            (EdgeKind::Wait, _) => {
                let other_end = if wait.to() == key.session { wait.from() } else { wait.to() };
                self.handle_peer_ended_wait(roster, key, other_end);
            }
            (_, Ending::TimedOut) => self.handle_ask_timeout(now.instant, roster, key, wait.to()),
            (_, Ending::TargetLeft) => self.handle_target_left(now, roster, key, wait.to()),
            // The only other ending is that the asker has left. It gets the answer as mail if it
            // comes back.
            _ => self.detach_ask(now.instant, key),
        }
    }

    fn handle_ledger_event(&mut self, roster: &Roster, event: LedgerEvent<Key>) {
        match event {
            LedgerEvent::Granted(claim) => self.events.push_back(WaitEvent::SlotGranted(claim)),
            LedgerEvent::ClaimEnded(id, ending, claim) => {
                self.handle_claim_ended(roster, id, ending, &claim);
            }
            LedgerEvent::AnyEnded(_, _, wait, Some(member)) => {
                self.handle_peer_ended_wait(roster, wait.tag(), member);
            }
            // No member has ended this wait for any, so its own client has, and needs no frame.
            LedgerEvent::AnyEnded(id, _, wait, None) => self.index.remove_ended(wait.tag(), id),
        }
    }

    /// Tells a session that `peer` has ended its declared wait or its wait for any.
    fn handle_peer_ended_wait(&mut self, roster: &Roster, key: &Key, peer: SessionId) {
        // Two kinds of wait are not in the index, and have nobody to tell: a session's wait for its
        // own task, and a wait that was made on a connection that has ended.
        let was_indexed = self.index.remove(key).is_some();
        if was_indexed && let Some(peer) = roster.peer(peer) {
            let frame =
                BrokerFrame::WaitEnded { wait_id: key.id.to_string(), peer: WirePeer::from(&peer) };
            self.notify(roster, key.session, &frame);
        }
    }

    fn handle_ask_timeout(&mut self, now: Instant, roster: &Roster, ask: &Key, target: SessionId) {
        self.totals.asks_expired += 1;
        // Only an unwedge client is told. A pi client has a timer of its own.
        let frame = BrokerFrame::AskEnded {
            message_id: ask.id.to_string(),
            reason: Lenient(Some(AskEnding::TimedOut)),
            peer: None,
        };
        self.notify(roster, ask.session, &frame);
        self.withdraw_ask(now, roster, ask);

        if let (Some(asker), Some(target)) = (roster.peer(ask.session), roster.peer(target)) {
            self.events.push_back(WaitEvent::Log(format!("ask expired: {asker} → {target}")));
        }
    }

    /// Detaches an ask whose target has left, and wakes its asker.
    fn handle_target_left(&mut self, now: Now, roster: &Roster, ask: &Key, target: SessionId) {
        // The ask may have been closed since the ledger queued this ending.
        if self.asks.get(ask).is_none() {
            return;
        }
        self.detach_ask(now.instant, ask);

        let Some(asker) = roster.connected(ask.session) else { return };
        match asker.identity.dialect {
            Dialect::Pi => {
                let message =
                    self.reconnect_windows.target_left_message(now.unix_ms, target, &ask.id);
                if let Some(frame) = message {
                    self.events.push_back(WaitEvent::Frame(asker.conn, frame));
                }
            }
            Dialect::Unwedge => {
                let frame = BrokerFrame::AskEnded {
                    message_id: ask.id.to_string(),
                    reason: Lenient(Some(AskEnding::TargetLeft)),
                    peer: roster.peer(target).as_ref().map(WirePeer::from),
                };
                self.events.push_back(WaitEvent::Frame(asker.conn, frame.encode()));
            }
        }
    }

    /// Forgets a claim. If it has left the queue without a slot, and its client did not ask for
    /// that, the client is sent a refusal.
    fn handle_claim_ended(
        &mut self,
        roster: &Roster,
        id: WaitId,
        ending: Ending,
        claim: &Claim<Key>,
    ) {
        let key = claim.tag();
        self.events.push_back(WaitEvent::ClaimEnded(id));
        self.index.remove_ended(key, id);

        let pool = claim.pool();
        let refusal = match (ending, self.ledger.size_of(pool)) {
            (Ending::OtherSize, Some(size)) => Code::EInvalidPool.with_reason(format!(
                "{pool} has been reclaimed with a size of {size}, not {}",
                pool.slots()
            )),
            // `OtherSize` gets here if the pool has since fallen out of use, and has no size to
            // name.
            (Ending::TimedOut | Ending::OtherSize, _) => {
                Code::ENoSlot.with_reason("no slot came in time")
            }
            // The client has ended the claim, or has left.
            _ => return,
        };
        self.notify(roster, key.session, &BrokerFrame::delivery_status(&key.id, Err(refusal)));
    }
}
