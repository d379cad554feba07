//! The path of a message: its checks, its delivery now or as mail, and its cancel or receipt.
//!
//! Every check comes before any change, so a refused send changes nothing. Mail is on disk before it
//! is `queued`, and until it has arrived.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde_json::value::RawValue;
use unwedge_core::{Instant, SessionId};

use super::asks::Asks;
use super::connections::Connections;
use super::disk::Disk;
use super::driver::Config;
use super::history::{Fingerprint, History, Hold, Key};
use super::identity::Identity;
use super::mailboxes::{Mail, Mailboxes, StoredMail};
use super::roster::{Connected, Roster, not_found};
use crate::frame::{
    BrokerFrame, Code, Control, ControlAction, Delivery, Dialect, Envelope, Lenient, Malformed,
    Message, Object, Raw, Receipt, Refusal, Send, Timing, Verdict, decode, field,
};
use crate::limits::{self, check_id, is_expired};
use crate::pi::{NOTICE_ID, PendingAsk};
use crate::store::{Job, JobId};
use crate::types::Now;

type Result<T> = core::result::Result<T, Box<Refusal>>;

/// The other parts that a message passes through, lent for one step.
pub(super) struct Context<'a> {
    pub(super) now: Now,
    pub(super) config: &'a Config,
    pub(super) roster: &'a Roster,
    pub(super) asks: &'a mut Asks,
    pub(super) conns: &'a mut Connections,
    pub(super) disk: &'a mut Disk,
}

/// What came of a `send`.
pub(super) enum Outcome {
    /// The frame of its verdict.
    Judged(String),
    /// It is mail, whose verdict [`Messages::saved`] gives once the job is done.
    Saving(JobId, Saving),
}

/// Mail that is on its way to the disk.
#[derive(Clone, Debug)]
pub(super) struct Saving {
    owner: SessionId,
    number: u64,
    answers: Option<Key>,
}

/// A message whose target is known.
struct Outgoing<'a> {
    by: Connected<'a>,
    key: Key,
    message: &'a Message<'a>,
    fingerprint: Fingerprint,
    answers: Option<Key>,
    timing: Timing,
    /// Whether it is a reply that its asker is waiting for.
    awaited: bool,
    /// Present on an ask.
    timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) struct Messages {
    history: History,
    mail: Mailboxes,
    delivered: usize,
}

/// Sending.
impl Messages {
    pub(super) fn new(now: Now) -> Self {
        Self { history: History::default(), mail: Mailboxes::new(now.unix_ms), delivered: 0 }
    }

    pub(super) fn mail(&self) -> &Mailboxes {
        &self.mail
    }

    /// How many messages are remembered, and how many have been delivered.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.history.len(), self.delivered)
    }

    pub(super) fn send(&mut self, cx: &mut Context, by: Connected, frame: &Object) -> Outcome {
        let judged = |id, verdict| Outcome::Judged(BrokerFrame::verdict(id, verdict).encode());
        let message = match field(frame, "message").and_then(Message::parse) {
            Ok(message) => message,
            Err(fault) => return judged("unknown", Err(invalid(fault))),
        };
        let outgoing = match self.check(cx, by, frame, &message) {
            Ok(checked) => checked,
            Err(verdict) => return judged(&message.id, verdict),
        };
        match self.route(cx, &outgoing.0, outgoing.1) {
            Ok(Some((job, saving))) => Outcome::Saving(job, saving),
            verdict => judged(&message.id, verdict.map(|_| Delivery::SocketDelivered)),
        }
    }

    /// The message and its target, or its verdict if that is known already.
    fn check<'a>(
        &mut self,
        cx: &Context,
        by: Connected<'a>,
        frame: &Object,
        message: &'a Message,
    ) -> core::result::Result<(Outgoing<'a>, SessionId), Verdict> {
        let send: Send = decode(frame).map_err(|fault| Err(invalid(fault)))?;
        let timeout = timeout(&send, cx.config).map_err(|fault| Err(invalid(fault)))?;
        let too_large = |reason| Err(Code::ETooLarge.because(reason));
        check_id("The message id", &message.id).map_err(too_large)?;
        if frame.nests_deeper_than(limits::NESTING) {
            return Err(too_large(limits::too_deep()));
        }
        let (now, key) = (cx.now.instant, Key::new(by.id, &message.id));
        let (target_id, target) = match exact_target(&send).map_err(Err)? {
            Some((id, epoch)) => (id, cx.roster.resolve_exactly(&by.who.scope, id, Some(epoch))),
            None => {
                let target = cx.roster.resolve(cx.now.unix_ms, by.who, &send.to).map_err(Err)?;
                (&*target.1.id, Ok(target))
            }
        };
        let fingerprint = Fingerprint::of(target_id, message);
        self.history.replay(now, &key, fingerprint).map_or(Ok(()), Err)?;
        let (target, _) = target.map_err(|refusal| {
            self.history.record(now, (&key, fingerprint), Err(refusal.clone()), None, None);
            Err(refusal)
        })?;
        let answers = message.reply_to.as_deref().map(|id| Key::new(target, id));
        let open = answers.as_ref().map(|ask| (ask, cx.asks.is_awaited(ask, by.id)));
        let was_asked =
            |ask| self.history.get(now, ask).is_some_and(|it| it.is_ask && it.to == Some(by.id));
        let (timing, awaited) = match open {
            None => (Timing::OnTime, false),
            Some((_, Some(awaited))) => (Timing::OnTime, awaited),
            Some((ask, None)) if was_asked(ask) => (Timing::Late, false),
            Some(_) => {
                let reason = "Reply target does not match a pending ask";
                return Err(Err(Code::EReplyTarget.because(reason)));
            }
        };
        let timeout = message.expects_reply.then_some(timeout);
        Ok((Outgoing { by, key, message, fingerprint, answers, timing, awaited, timeout }, target))
    }

    /// Delivers a message now, or begins to save it as mail.
    fn route(
        &mut self,
        cx: &mut Context,
        outgoing: &Outgoing,
        target: SessionId,
    ) -> Result<Option<(JobId, Saving)>> {
        // A session that cannot be written to is as good as gone, though its last input is read.
        let reachable = |session: &Connected| cx.conns.is_writable(session.conn);
        let to = match cx.roster.connected(target).filter(reachable) {
            None if outgoing.message.supersedes.is_some() => {
                return Err(Code::ESupersedeTarget.because("Supersede target is not connected"));
            }
            None if outgoing.timeout.is_some() => return Err(disconnected()),
            None => {
                cx.roster.successor(target).filter(|it| it.id != outgoing.by.id && reachable(it))
            }
            connected => connected,
        };
        // A one-shot client has no mailbox, and is forgotten as soon as its connection ends.
        match (to, cx.roster.identity(target).filter(|owner| !owner.one_shot)) {
            (Some(to), _) => self.deliver(cx, outgoing, to).map(|()| None),
            (None, Some(owner)) => self.queue(cx, outgoing, target, owner).map(Some),
            (None, None) => Err(not_found()),
        }
    }

    fn deliver(&mut self, cx: &mut Context, outgoing: &Outgoing, to: Connected) -> Result<()> {
        let &Outgoing { by, ref key, message, fingerprint, timing, timeout, .. } = outgoing;
        let Now { instant: now, unix_ms: now_ms } = cx.now;
        let superseded = message.supersedes.as_deref().map(|id| Key::new(by.id, id));
        if superseded.as_ref().is_some_and(|old| self.receiver(cx, old) != Some(to.id)) {
            return Err(Code::ESupersedeTarget.because(
                "Supersede target does not match a previous message from this sender to this receiver",
            ));
        }
        let relayed = message.relayed(timing, now_ms, now_ms);
        let mut envelope = Envelope::stock(by.profile, &relayed);
        if to.who.is_ours() {
            envelope.one_shot = by.who.one_shot;
            envelope.timeout_ms = timeout.map(|span| span.as_millis() as u64);
        }
        let frame = within_limit(BrokerFrame::Message(envelope).encode())?;
        // An awaited reply goes straight to its asker, and takes no room in an inbox.
        let has_room = match outgoing.awaited {
            true => cx.conns.has_room(to.conn),
            false => {
                cx.conns.has_room_in_inbox(to.conn) && self.mail.waiting(to.id).next().is_none()
            }
        };
        if !has_room {
            let (who, limit) = (to.who.peer(), limits::BACKLOG);
            let reason =
                format!("{who} is not reading: its backlog is at the limit of {limit} bytes");
            return Err(Code::ETargetBusy.because(reason));
        }
        if let Some(timeout) = timeout {
            let parties = [by.who, to.who].map(|who| (&*who.id, who.name.as_deref()));
            let hint = PendingAsk::new(parties, message, now_ms, timeout);
            let hint = cx.config.pi.then(|| hint.file(&by.who.scope));
            let (ask, file) =
                ((key, outgoing.answers.as_ref()), hint.as_ref().map(|it| it.0.clone()));
            cx.asks.ask((now, cx.roster), ask, (to.id, timeout), file)?;
            hint.map(|(path, contents)| cx.disk.start(Job::WriteHint { path, contents }));
        }

        if let Some(ask) = &outgoing.answers {
            cx.asks.reply(now, ask);
        }
        if let Some(old) = superseded {
            self.retract(cx, by, &old, Some(&key.id));
        }
        let (verdict, hold) = (Ok(Delivery::SocketDelivered), timeout.map(|_| Hold::Ask));
        self.history.record(now, (key, fingerprint), verdict, Some(to.id), hold);
        self.hand_over(cx, key, to, &frame);
        Ok(())
    }

    fn hand_over(&mut self, cx: &mut Context, key: &Key, to: Connected, frame: &str) {
        self.history.route(key, to, cx.roster.departures());
        self.delivered += 1;
        cx.conns.deliver(to.conn, frame);
    }

    /// Notes that an ask can no longer be answered in time.
    pub(super) fn ask_closed(&mut self, now: Instant, ask: &Key) {
        self.history.finish(now, ask);
    }
}

/// What follows a message.
impl Messages {
    /// Returns the frame that answers a `cancel_message`.
    pub(super) fn cancel(&mut self, cx: &mut Context, by: Connected, id: &str) -> String {
        let (message_id, reason) = (id.into(), "Message cannot be cancelled by this session");
        let (delivery, retryable, outcome_known) = (None, None, None);
        match self.retract(cx, by, &Key::new(by.id, id), None) {
            true => BrokerFrame::Delivered { message_id, delivery, retryable, outcome_known },
            false => BrokerFrame::verdict(id, Err(Code::ENotCancellable.because(reason))),
        }
        .encode()
    }

    /// Cancels or supersedes a message, unless it is out of reach: tells its receiver, ends what it
    /// holds, and sets what a resend of it gets.
    fn retract(&mut self, cx: &mut Context, by: Connected, key: &Key, new: Option<&str>) -> bool {
        let receiver = self.receiver(cx, key).and_then(|to| cx.roster.connected(to));
        match self.history.get(cx.now.instant, key).map(|sent| (sent.hold, sent.to)) {
            Some((Hold::Mail(number), Some(owner))) => self.discard(cx, owner, number),
            Some((Hold::Ask, _)) => cx.asks.withdraw(cx.now.instant, key),
            _ if receiver.is_none() => return false,
            _ => {}
        }
        let (action, code, reason) = match new {
            None => (ControlAction::Cancel, Code::EDeliveryCancelled, "cancelled by its sender"),
            _ => (ControlAction::Supersede, Code::EDeliverySuperseded, "superseded by a later one"),
        };
        self.history.set_verdict(key, Err(code.because(format!("Message was {reason}"))));
        if let Some(to) = receiver {
            let (message_id, superseded_by) = (String::from(&*key.id), new.map(Into::into));
            let control = Control { action, message_id, superseded_by, timestamp: cx.now.unix_ms };
            let frame = BrokerFrame::MessageControl { from: Cow::Borrowed(by.profile), control };
            cx.conns.notify(to.conn, &frame.encode());
        }
        true
    }

    /// Passes a receipt on to its message's sender. It is only news, so a slow reader goes without.
    pub(super) fn receipt(&self, cx: &mut Context, by: Connected, id: &str, receipt: Raw) {
        let key = self.history.received(&Key::new(by.id, id));
        let key = key.filter(|key| self.receiver(cx, key) == Some(by.id));
        if let Some(sender) = key.and_then(|key| cx.roster.connected(key.session)) {
            let frame = BrokerFrame::MessageReceipt { from: Cow::Borrowed(by.profile), receipt };
            cx.conns.offer(sender.conn, &frame.encode());
        }
    }

    /// Whether a receipt is for a message that `by` was really given.
    pub(super) fn is_receipt_due(&self, by: SessionId, receipt: Raw) -> bool {
        decode(receipt).is_ok_and(|Receipt { message_id: id, .. }| {
            id.starts_with(NOTICE_ID) || self.history.received(&Key::new(by, &id)).is_some()
        })
    }

    /// Who got a message, if neither side has left since.
    fn receiver(&self, cx: &Context, key: &Key) -> Option<SessionId> {
        let sent = self.history.get(cx.now.instant, key)?;
        let (to, when) = (sent.to?, sent.delivered?);
        [key.session, to].into_iter().all(|id| cx.roster.has_stayed(id, when)).then_some(to)
    }
}

/// Mail.
impl Messages {
    fn queue(
        &mut self,
        cx: &mut Context,
        outgoing: &Outgoing,
        owner: SessionId,
        to: &Identity,
    ) -> Result<(JobId, Saving)> {
        let &Outgoing { by, message, fingerprint, timing, .. } = outgoing;
        let stored = StoredMail {
            queued_at: cx.now.unix_ms,
            to: to.clone(),
            sender: by.who.clone(),
            late: timing == Timing::Late,
            from: by.profile.clone(),
            message: RawValue::from_string(message.json().into())
                .map_err(|_| invalid(Malformed("message")))?,
        };
        let number = self.mail.next_number();
        let mail = Mail { number, key: outgoing.key.clone(), fingerprint, stored };
        within_limit(mail.frame(message, cx.now.unix_ms, Dialect::Unwedge))?;
        let job = mail.save();
        self.mail.reserve(owner, mail)?;
        Ok((cx.disk.start(job), Saving { owner, number, answers: outgoing.answers.clone() }))
    }

    /// Takes the result of saving mail, and returns the frame of its verdict.
    pub(super) fn saved(
        &mut self,
        cx: &mut Context,
        Saving { owner, number, answers }: Saving,
        result: core::result::Result<(), String>,
    ) -> Option<String> {
        let mail = self.mail.take_reserved(owner, number)?;
        let id = mail.key.id.clone();
        // If only the last sync failed, the next broker would deliver what was refused.
        let failure = result.err().map(|error| {
            Err(Code::EMailboxFull
                .because(format!("The broker cannot store mail on its disk: {error}")))
        });
        // A connection that replaced the sender's may have used the id meanwhile.
        let verdict = failure.or(self.history.replay(cx.now.instant, &mail.key, mail.fingerprint));
        if verdict.is_some() {
            cx.disk.start(mail.delete());
        } else {
            answers.inspect(|ask| cx.asks.reply(cx.now.instant, ask));
            self.put(cx.now.instant, owner, mail);
            self.forward(cx, Vec::from([owner]));
            self.flush(cx, owner);
        }
        Some(BrokerFrame::verdict(&id, verdict.unwrap_or(Ok(Delivery::Queued))).encode())
    }

    /// Takes back mail that an earlier broker stored.
    pub(super) fn restore(
        &mut self,
        cx: &mut Context,
        [owner, sender]: [SessionId; 2],
        (number, stored): (u64, StoredMail),
    ) -> core::result::Result<(), Malformed> {
        let message = stored.message()?;
        let (key, fingerprint) =
            (Key::new(sender, &message.id), Fingerprint::of(&stored.to.id, &message));
        let mail = Mail { number, key, fingerprint, stored };
        match self.history.replay(cx.now.instant, &mail.key, fingerprint) {
            // A resend, whose file the last broker had no time to delete.
            Some(Ok(_)) => _ = cx.disk.start(mail.delete()),
            _ => self.put(cx.now.instant, owner, mail),
        }
        Ok(())
    }

    fn put(&mut self, now: Instant, owner: SessionId, mail: Mail) {
        let (sent, hold) = ((&mail.key, mail.fingerprint), Some(Hold::Mail(mail.number)));
        self.history.record(now, sent, Ok(Delivery::Queued), Some(owner), hold);
        self.mail.put(owner, mail);
    }

    /// Passes the mail of those `owners` who are absent to their successors.
    pub(super) fn forward(&mut self, cx: &mut Context, mut owners: Vec<SessionId>) {
        let roster = cx.roster;
        owners
            .retain(|&id| self.mail.waiting(id).next().is_some() && roster.connected(id).is_none());
        let moves =
            Vec::from_iter(owners.iter().filter_map(|&id| Some((id, roster.successor(id)?))));
        for &(owner, to) in &moves {
            // Otherwise a session that restarts would get what it had sent to its former self.
            let foreign = |sender: &Identity| sender.id != to.who.id && !sender.is_namesake(to.who);
            let moving = self.mail.waiting(owner).filter(|mail| foreign(&mail.stored.sender));
            for number in Vec::from_iter(moving.map(|mail| mail.number)) {
                let Some(mail) = self.mail.take(owner, number) else { continue };
                self.history.redirect(&mail.key, to.id);
                self.mail.put(to.id, mail);
            }
        }
        // Only now, so that mail from several boxes arrives in the order of its sending.
        moves.into_iter().for_each(|(_, to)| self.flush(cx, to.id));
    }

    /// Offers a connected session as much mail as it has room for, and deletes what a stock client
    /// has been written.
    pub(super) fn flush(&mut self, cx: &mut Context, owner: SessionId) {
        let Some(to) = cx.roster.connected(owner) else { return };
        if !to.who.is_ours() {
            let written = self.mail.written(owner, cx.conns.written(to.conn));
            written.into_iter().for_each(|number| self.discard(cx, owner, number));
        }
        while cx.conns.has_room_in_inbox(to.conn) {
            let Some(mail) = self.mail.waiting(owner).next() else { return };
            let (number, key) = (mail.number, mail.key.clone());
            let fresh = !is_expired(cx.now.unix_ms, mail.stored.queued_at);
            let Some(message) = mail.stored.message().ok().filter(|_| fresh) else {
                self.discard(cx, owner, number);
                continue;
            };
            let frame = mail.frame(&message, cx.now.unix_ms, to.who.dialect);
            self.hand_over(cx, &key, to, &frame);
            let end = cx.conns.written(to.conn) + cx.conns.output(to.conn).len() as u64;
            self.mail.offer(owner, number, end);
        }
    }

    /// Notes that a session's connection has ended, or has been replaced.
    pub(super) fn disconnect(&mut self, session: SessionId) {
        self.mail.take_back(session);
    }

    /// Deletes mail that has arrived, or is not to.
    pub(super) fn discard(&mut self, cx: &mut Context, owner: SessionId, number: u64) {
        if let Some(mail) = self.mail.take(owner, number) {
            self.history.finish(cx.now.instant, &mail.key);
            cx.disk.start(mail.delete());
        }
    }

    /// Drops what has grown too old.
    pub(super) fn sweep(&mut self, cx: &mut Context) {
        let old =
            self.mail.all_waiting().filter(|it| is_expired(cx.now.unix_ms, it.1.stored.queued_at));
        for (owner, number) in Vec::from_iter(old.map(|(owner, mail)| (owner, mail.number))) {
            self.discard(cx, owner, number);
        }
        self.history.prune(cx.now.instant);
    }
}

pub(super) fn disconnected() -> Box<Refusal> {
    let reason = "Target session is not currently connected; blocking asks are not queued";
    Code::ETargetDisconnected.because(reason)
}

fn invalid(fault: Malformed) -> Box<Refusal> {
    Code::EInvalidMessage.because(format!("Invalid message format: {fault}"))
}

fn within_limit(frame: String) -> Result<String> {
    let (size, limit) = (frame.len(), limits::FRAME);
    (size <= limit).then_some(frame).ok_or_else(|| {
        Code::ETooLarge.because(format!(
            "Message too large: {size} bytes with the broker's fields, and the limit is {limit}"
        ))
    })
}

/// An exact send's `targetId` and `targetEpoch`.
fn exact_target<'a>(send: &'a Send) -> Result<Option<(&'a str, &'a str)>> {
    let text = |part: &'a Lenient<String>| part.0.as_deref().filter(|text| !text.is_empty());
    match (send.target_id.as_ref().map(text), send.target_epoch.as_ref().map(text)) {
        (None, None) => Ok(None),
        (Some(Some(id)), Some(Some(epoch))) => Ok(Some((id, epoch))),
        _ => Err(Code::EInvalidTarget.because("Exact target requires an id and endpoint epoch")),
    }
}

fn timeout(send: &Send, config: &Config) -> core::result::Result<Duration, Malformed> {
    let Some(given) = &send.timeout_ms else { return Ok(config.ask_timeout) };
    let millis = given.as_f64().filter(|&millis| millis > 0.0).ok_or(Malformed("timeoutMs"))?;
    // The cap is 140,000 years, and keeps the number exact for JavaScript.
    let millis = millis.min((1_u64 << 52) as f64);
    Ok(Duration::from_millis(millis as u64 + u64::from(millis as u64 as f64 != millis)))
}
