//! Ends a session's asks and its waits for slots, because a person has said so.
//!
//! Declared waits and held slots stay. Each stands for something that the broker cannot stop: a parent is
//! still blocked on its child, and a holder still at work.

use alloc::vec::Vec;

use unwedge_core::{SessionId, WaitId};

use super::{WaitEvent, Waits};
use crate::Now;
use crate::broker::identity::Connected;
use crate::broker::key::Key;
use crate::broker::roster::Roster;
use crate::frame::{BrokerFrame, Code};

const REASON: &str = "A person cancelled this wait.";

impl Waits {
    /// Ends the asks and the queued claims of a session and of its tasks, and tells it of each.
    pub(crate) fn cancel_waits_of(&mut self, now: Now, roster: &Roster, session: Connected) {
        for ask in self.asks.keys_of(session.id) {
            // The asker of a detached ask has been told of its end already.
            if self.is_ask_awaited(&ask) {
                self.cancel_ask(now, roster, session, &ask);
            }
        }

        for key in self.queued_claims_of(session.id) {
            self.end_wait(now.instant, &key);
            self.tell_of_cancel(roster, &key);
        }
    }

    fn cancel_ask(&mut self, now: Now, roster: &Roster, asker: Connected, ask: &Key) {
        if asker.identity.is_unwedge_client() {
            self.tell_of_cancel(roster, ask);
        } else {
            // Only a reply in its target's name wakes pi. If that target has dropped, the end of its
            // reconnect window is about to do so.
            let target = self.asks.get(ask).and_then(|open| roster.connected(open.target));
            let Some(target) = target else { return };
            let reply =
                self.reconnect_windows.system_reply(now.unix_ms, target.profile, &ask.id, REASON);
            self.events.extend(reply.map(|frame| WaitEvent::Frame(asker.conn, frame)));
        }
        self.withdraw_ask(now.instant, roster, ask);
    }

    fn queued_claims_of(&self, session: SessionId) -> Vec<Key> {
        let key_if_queued = |wait: WaitId| match self.ledger.claim(wait) {
            Some(claim) if !claim.is_held() => Some(claim.tag().clone()),
            _ => None,
        };
        self.index.waits_of(session).filter_map(key_if_queued).collect()
    }

    fn tell_of_cancel(&mut self, roster: &Roster, key: &Key) {
        let refusal = Code::ECancelled.with_reason(REASON);
        self.notify(roster, key.session, &BrokerFrame::delivery_status(&key.id, Err(refusal)));
    }
}
