//! The life of an ask.
//!
//! An ask is *open* while a reply to it counts as on time. It is *closed* by its reply, its
//! deadline, or its asker's withdrawing it.
//!
//! An open ask normally has a wait in the ledger. When either side disconnects, or a promised
//! receipt fails to come, the ask is *detached*: it loses that wait, and blocks nobody, but stays
//! open. So a target that comes back can still answer.

use alloc::string::{String, ToString};
use core::time::Duration;

use unwedge_core::{Instant, Peer, Refusal as LedgerRefusal, SessionId, WaitId};

use super::open_asks::OpenAsk;
use super::{WaitEvent, Waits, debug_assert_done_or_ended};
use crate::broker::key::Key;
use crate::broker::refusals::{ask_ended, check_broker_limit, check_session_limit};
use crate::broker::roster::Roster;
use crate::frame::{BrokerFrame, Checked, Profile};

/// An ask to admit.
pub(crate) struct NewAsk<'a> {
    pub(crate) key: &'a Key,
    /// The id of the asker's task that asks, if it is not the session itself.
    pub(crate) task: Option<&'a str>,
    pub(crate) target: SessionId,
    /// Whether the target will send a receipt when it reads the ask.
    pub(crate) target_reports_reads: bool,
    pub(crate) timeout: Duration,
    pub(crate) blocking: &'a Blocking,
    /// The ask that this one replies to. If this one blocks, the two edges are swapped in one step,
    /// so that they do not count as a cycle.
    pub(crate) answered_ask: Option<&'a Key>,
    /// The path of its pending-ask file.
    pub(crate) pending_ask_file: Option<String>,
    /// The asker's profile, if an unwedge client asks a pi client. When the asker gives up, the
    /// target is sent a `message_control` in its name.
    pub(crate) cancel_from: Option<Profile>,
}

/// Whether a new ask blocks its asker.
pub(crate) enum Blocking {
    Blocks,
    /// It is released from the start. If it names a wait for any, that wait ends when the ask does.
    Released {
        any_wait: Option<Key>,
    },
}

/// What is left to do for an ask that has been closed.
struct ClosedAsk {
    target: SessionId,
    /// Its wait, which the caller must end in the ledger.
    wait: Option<WaitId>,
}

impl Waits {
    /// Whether an ask is open, and its asker still waits for the answer, blocked or not.
    pub(crate) fn is_ask_awaited(&self, ask: &Key) -> bool {
        self.wait_of_ask(ask).is_some()
    }

    /// Whether an open ask has been read by its target, if that is known.
    pub(crate) fn is_ask_read(&self, ask: &Key) -> Option<bool> {
        self.asks.get(ask)?.is_read
    }

    pub(crate) fn set_ask_read(&mut self, ask: &Key, is_read: bool) {
        self.asks.set_read(ask, is_read);
    }

    /// Admits an ask, unless it would deadlock or is over a limit.
    pub(crate) fn ask(&mut self, now: Instant, roster: &Roster, new: NewAsk) -> Checked<()> {
        let NewAsk { key, target, timeout, .. } = new;
        check_session_limit("asks", self.asks.count_of(key.session))?;
        check_broker_limit("asks", self.asks.len())?;
        let actor = self.tasks.actor(key.session, new.task)?;

        let answered_wait = new.answered_ask.and_then(|ask| self.wait_of_ask(ask));
        let tag = key.clone();
        let result = match (new.blocking, answered_wait) {
            (Blocking::Blocks, None) => self.ledger.ask(now, actor, target, timeout, tag),
            (Blocking::Blocks, Some(answered)) => {
                self.ledger.reply_and_ask(now, actor, answered, timeout, tag)
            }
            (Blocking::Released { .. }, _) => {
                self.ledger.ask_released(now, actor, target, timeout, tag)
            }
        };
        let wait = result.map_err(|refusal| self.refuse(roster, refusal))?;
        if let Blocking::Released { any_wait: Some(any_wait) } = new.blocking {
            self.attach_to_any_wait(now, actor, wait, any_wait);
        }

        let open_ask = OpenAsk {
            target,
            deadline: now + timeout,
            wait: Some(wait),
            is_read: if new.target_reports_reads { Some(false) } else { None },
            pending_ask_file: new.pending_ask_file,
            cancel_from: new.cancel_from,
        };
        self.asks.insert(key, open_ask);
        self.totals.asks += 1;
        Ok(())
    }

    /// Has the wait for any `any_wait` end when `ask` does.
    fn attach_to_any_wait(&mut self, now: Instant, actor: SessionId, ask: WaitId, any_wait: &Key) {
        // A client sends its asks one by one, and the answer to the first may have ended the wait
        // for any already. Then there is nothing to attach this ask to.
        let Some(any_wait) = self.index.get(any_wait) else { return };
        match self.ledger.attach(now, actor, ask, any_wait) {
            Ok(()) => {}
            // The client has named another kind of wait, or another task's. The ask stands alone.
            Err(LedgerRefusal::NotOpen | LedgerRefusal::WrongSession) => {}
            Err(refusal) => debug_assert!(false, "a new ask cannot be attached: {refusal}"),
        }
    }

    /// Closes an ask that has been answered, and ends its edge. A late reply finds its ask closed
    /// already, and is only counted.
    pub(crate) fn close_ask_by_reply(&mut self, now: Instant, ask: &Key) {
        self.totals.replies += 1;
        if let Some(ClosedAsk { target, wait: Some(wait) }) = self.close_ask(ask) {
            // If the reply is also a blocking ask, `Self::ask` has ended this wait already, with
            // `Ledger::reply_and_ask`.
            debug_assert_done_or_ended(self.ledger.reply(now, target, wait));
        }
    }

    /// Closes an ask whose answer nobody wants any more, and tells its target to stop working on
    /// it.
    pub(crate) fn withdraw_ask(&mut self, now: Instant, roster: &Roster, ask: &Key) {
        self.cancel_at_pi_target(ask);
        self.withdraw_ask_without_control(now, roster, ask);
    }

    /// As [`Self::withdraw_ask`], for a caller that sends the target a `message_control` itself.
    pub(crate) fn withdraw_ask_without_control(
        &mut self,
        now: Instant,
        roster: &Roster,
        ask: &Key,
    ) {
        let Some(closed) = self.close_ask(ask) else { return };
        if let Some(wait) = closed.wait {
            self.cancel_in_ledger(now, wait);
        }
        if let Some(asker) = roster.identity(ask.session) {
            let frame = BrokerFrame::AskWithdrawn {
                from_id: asker.id.clone(),
                message_id: ask.id.to_string(),
            };
            self.notify(roster, closed.target, &frame);
        }
    }

    /// Takes an ask out of the ledger, and keeps it open until its deadline.
    pub(crate) fn detach_ask(&mut self, now: Instant, ask: &Key) {
        if let Some(wait) = self.asks.detach(now, ask) {
            self.cancel_in_ledger(now, wait);
        }
    }

    /// Has an ask stop blocking its asker, who still waits for the answer.
    pub(crate) fn release_ask(&mut self, now: Instant, ask: &Key) {
        if let Some(wait) = self.wait_of_ask(ask)
            && let Some(actor) = self.ledger.waiter(wait)
        {
            debug_assert_done_or_ended(self.ledger.release(now, actor, wait));
        }
    }

    /// Has a released ask block its asker again, unless that would deadlock. Returns its target.
    pub(crate) fn block_ask(&mut self, now: Instant, roster: &Roster, ask: &Key) -> Checked<Peer> {
        let Some(&OpenAsk { target, wait: Some(wait), .. }) = self.asks.get(ask) else {
            return Err(ask_ended());
        };
        let actor = self.ledger.waiter(wait).ok_or_else(ask_ended)?;
        self.ledger.block(now, actor, wait).map_err(|refusal| self.refuse(roster, refusal))?;
        roster.peer(target).ok_or_else(ask_ended)
    }

    /// Closes the detached asks whose deadline has come. The ledger expires all others.
    pub(super) fn expire_detached_asks(&mut self, now: Instant) {
        while let Some(ask) = self.asks.pop_expired_detached(now) {
            self.cancel_at_pi_target(&ask);
            self.close_ask(&ask);
        }
    }

    fn wait_of_ask(&self, ask: &Key) -> Option<WaitId> {
        self.asks.get(ask)?.wait
    }

    /// Tells a pi target that an unwedge client's ask is cancelled, since pi shows each ask as
    /// pending until then. It does nothing for other asks.
    fn cancel_at_pi_target(&mut self, ask: &Key) {
        if let Some(OpenAsk { target, cancel_from: Some(asker), .. }) = self.asks.get(ask) {
            self.events.push_back(WaitEvent::CancelAtPiTarget {
                target: *target,
                ask_id: ask.id.clone(),
                asker: asker.clone(),
            });
        }
    }

    /// Closes an ask, if it is open.
    fn close_ask(&mut self, ask: &Key) -> Option<ClosedAsk> {
        let OpenAsk { target, wait, pending_ask_file, .. } = self.asks.remove(ask)?;
        self.events.push_back(WaitEvent::AskClosed { ask: ask.clone(), pending_ask_file });
        Some(ClosedAsk { target, wait })
    }
}
