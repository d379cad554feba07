//! What follows a message: cancelling it, superseding it, and its receipts.

use super::asks::NOTICE_ID;
use super::dispatch::Caller;
use super::failure::{Failure, verdict_frame};
use super::history::{Hold, Key};
use super::roster::clip;
use super::{Router, limits};
use crate::SessionId;
use crate::wire::{Json, Malformed, Object, Value};

const RECEIPT_STATUSES: [&str; 8] = [
    "receiver_received",
    "queued",
    "injected",
    "acknowledged",
    "expired",
    "cancelled",
    "superseded",
    "cancellation_requested",
];

impl Router {
    /// Who got a message, if neither side has left since.
    pub(super) fn receiver_of(&mut self, key: &Key) -> Option<SessionId> {
        let sent = self.history.get(self.now.instant, key)?;
        let (to, tick) = (sent.to?, sent.delivered_tick?);
        let stayed = |id| self.roster.get(id).is_some_and(|member| member.left_tick < tick);
        (stayed(key.member) && stayed(to)).then_some(to)
    }

    pub(super) fn cancel_message(&mut self, by: Caller, id: &str) {
        self.jobs.begin_step();
        let key = by.key(id);
        let held = self
            .history
            .get(self.now.instant, &key)
            .is_some_and(|sent| !matches!(sent.hold, Hold::Until { .. }));
        let answer = if self.send_control(by, &key, None) || held {
            self.retract(&key, Failure::Cancelled);
            Json::frame("delivered").string("messageId", id).finish()
        } else {
            verdict_frame(clip(id, limits::FRAME / 8), &Err(Failure::NotCancellable))
        };
        self.say_after_jobs(by.conn, answer);
    }

    pub(super) fn supersede(&mut self, by: Caller, old: &Key, new_id: &str) {
        self.send_control(by, old, Some(new_id));
        self.retract(old, Failure::Superseded);
    }

    /// Tells a message's receiver, if it has one, that it is cancelled or superseded.
    fn send_control(&mut self, by: Caller, key: &Key, superseded_by: Option<&str>) -> bool {
        let Some(conn) = self.receiver_of(key).and_then(|to| Some(self.roster.stay(to)?.conn))
        else {
            return false;
        };
        let control = |out: Json| {
            out.string("action", if superseded_by.is_some() { "supersede" } else { "cancel" })
                .string("messageId", &key.id)
                .maybe("supersededBy", superseded_by, Json::string)
                .number("timestamp", self.now.unix_ms)
        };
        let frame = Json::frame("message_control").raw("from", self.roster.profile(by.member));
        self.notify(conn, &frame.nest("control", control).finish());
        true
    }

    /// Ends whatever a message still holds, and sets what a resend of it gets.
    fn retract(&mut self, key: &Key, replay: Failure) {
        let Some(sent) = self.history.get(self.now.instant, key) else { return };
        sent.set_verdict(Err(replay));
        match (&sent.hold, sent.to) {
            (&Hold::Mail(number), Some(owner)) => self.discard_mail(owner, number),
            _ => self.cancel_ask(key),
        }
    }

    pub(super) fn receipt(&mut self, by: Caller, frame: &Object<'_>) -> Result<(), Malformed> {
        let receipt = frame.need("receipt", Value::object)?;
        let id = receipt.need("messageId", Value::string)?;
        receipt.need("timestamp", Value::number)?;
        receipt.need("status", |status| {
            status.string().filter(|status| RECEIPT_STATUSES.contains(&&**status))
        })?;
        receipt.maybe("detail", Value::quoted)?;
        let key = self
            .history
            .received(&by.key(&id))
            .filter(|key| self.receiver_of(key) == Some(by.member));
        let sender = key.and_then(|key| Some(self.roster.stay(key.member)?.conn));
        // A receipt is only news, so a slow reader goes without.
        if let Some(conn) = sender.filter(|&conn| !self.conns.is_behind(conn)) {
            let frame = Json::frame("message_receipt").raw("from", self.roster.profile(by.member));
            self.say(conn, &frame.raw("receipt", receipt.raw()).finish());
        }
        Ok(())
    }

    /// Whether a frame is a receipt for a message that its sender was really given.
    pub(super) fn is_receipt_due(&self, by: Caller, frame: &Object<'_>) -> bool {
        let id = frame
            .get("receipt")
            .and_then(Value::object)
            .and_then(|receipt| receipt.string("messageId"));
        id.is_some_and(|id| {
            id.starts_with(NOTICE_ID) || self.history.received(&by.key(&id)).is_some()
        })
    }
}
