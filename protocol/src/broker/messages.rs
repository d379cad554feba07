//! The path of a message: its checks, its delivery, and its cancel or receipt.
//!
//! An ask, and the reply that it waits for, go straight to their receiver. All else is mail.
//! Every check comes before any change, so a send that is refused or put off changes nothing.

use super::Config;
use super::asks::{Blocking, NewAsk};
use super::context::Context;
use super::history::{Fingerprint, History, Hold};
use super::key::Key;
use super::mail::{Offer, StoredMail};
use super::mailer::{Mailer, Room};
use super::refusals::not_reading;
use super::roster::{Found, disconnected, not_found};
use crate::ConnId;
use crate::frame::{
    Accepted, BrokerFrame, Checked, Code, Control, ControlAction, Delivery, Dialect, Envelope,
    Lenient, Malformed, Message, Object, Profile, Raw, Receipt, ReceiptStatus, Send, Timing,
    Verdict, decode, field,
};
use crate::limits::{self, check_id};
use crate::pi::{self, Delivered, Unconfirmed};
use crate::prelude::*;
use crate::session::{Confirms, Connected};
use crate::store::{Job, JobId};

/// Where a `send` stands among its connection's requests.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    First,
    /// Earlier mail is still being saved. Only more mail can go on, to share its sync.
    BehindMail,
}

/// What came of a `send`.
pub(super) enum Routed {
    /// Its frame.
    Verdict(String),
    /// It is delivered, and its verdict waits for the receiver's receipt.
    Unconfirmed,
    /// It is mail, whose verdict [`Messages::saved`] gives once this job is done.
    Saving(JobId, Box<Saving>),
    /// It is to be handled again in its turn, and after this job if there is one.
    Later(Option<JobId>),
}

/// Mail that is on its way to the disk.
#[derive(Clone, Debug)]
pub(super) struct Saving {
    number: u64,
    key: Key,
    /// The connection that is owed its verdict.
    sender: ConnId,
    pub(super) owner: SessionId,
    fingerprint: Fingerprint,
    superseded: Option<Key>,
    outcome: OnAccept,
}

/// What follows once a message counts as accepted.
#[derive(Clone, Debug)]
struct OnAccept {
    verdict: Accepted,
    answers: Option<Key>,
}

/// A message whose target is known.
struct Addressed<'a> {
    by: Connected<'a>,
    key: Key,
    message: &'a Message<'a>,
    fingerprint: Fingerprint,
    answers: Option<Key>,
    superseded: Option<Key>,
    timing: Timing,
    /// Present on an ask.
    timeout: Option<Duration>,
    blocking: Blocking,
    task: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Messages {
    unconfirmed: Unconfirmed<OnAccept>,
}

/// Sending.
impl Messages {
    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        (by, turn): (Connected, Turn),
        frame: &Object,
    ) -> Routed {
        let routed = match field(frame, "message").and_then(Message::parse) {
            Ok(it) => {
                let routed = self.route(cx, mailer, (by, turn), frame, &it);
                routed.unwrap_or_else(|why| verdict(&it.id, Err(why)))
            }
            Err(fault) => verdict("unknown", Err(fault.into())),
        };
        match routed {
            Routed::Verdict(_) if turn == Turn::BehindMail => Routed::Later(None),
            routed => routed,
        }
    }

    fn route(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        (by, turn): (Connected, Turn),
        frame: &Object,
        message: &Message,
    ) -> Checked<Routed> {
        if let Err(fault) = message.no_wake().and(message.origin()) {
            return Ok(verdict("unknown", Err(fault.into())));
        }
        let send: Send = decode(frame)?;
        let timeout = message.expects_reply.then_some(timeout(&send, cx.config)?);
        let durable = send.durable.0 == Some(true);
        if durable && (message.expects_reply || message.supersedes.is_some()) {
            let reason = "A durable message cannot be an ask, nor supersede another";
            return Err(Code::EInvalidMessage.because(reason));
        }
        let too_large = |reason| Code::ETooLarge.because(reason);
        check_id("The message id", &message.id).map_err(too_large)?;
        frame.check_nesting().map_err(too_large)?;
        let (now, roster, key) = (cx.now.instant, cx.roster, Key::new(by.id, &message.id));
        let exact = exact_target(frame)?;
        let refers_back = message.reply_to.is_some() || message.supersedes.is_some();
        if turn == Turn::BehindMail && (exact.is_some() || refers_back) {
            return Ok(Routed::Later(None));
        }
        let (target_id, target) = match &exact {
            Some([id, epoch]) => (&**id, roster.exactly(&by.who.scope, id, Some(epoch))),
            None => {
                let found = one_shot_asker(cx, by, message, &send.to).map(Ok);
                let found =
                    found.unwrap_or_else(|| roster.resolve(cx.now.unix_ms, by.who, &send.to))?;
                (&*found.1.id, Ok(found))
            }
        };
        let fingerprint = Fingerprint::of(target_id, message);
        if let Some(earlier) = cx.history.replay(now, &key, fingerprint) {
            if turn == Turn::First && earlier.is_ok() && self.awaits_receipt(cx, &key, by.conn) {
                return Ok(Routed::Unconfirmed);
            }
            return Ok(verdict(&key.id, earlier));
        }
        let (target, owner) = target.inspect_err(|refusal| {
            cx.history.record(now, &key, fingerprint.sent(Err(refusal.clone()), None, None));
        })?;
        let answers = message.reply_to.as_deref().map(|id| Key::new(target, id));
        let timing = answers.as_ref().map_or(Ok(Timing::OnTime), |it| timing(cx, by.id, it))?;
        let blocking = match send.released.0 == Some(true) && by.who.is_ours() {
            true => Blocking::No(send.wait_id.0.map(|any| Key::new(by.id, &any))),
            false => Blocking::Yes,
        };
        let superseded = message.supersedes.as_deref().map(|id| Key::new(by.id, id));

        let to = match cx.reachable(target) {
            None if exact.is_some() => return Err(not_found()),
            None if superseded.is_some() => {
                return Err(Code::ESupersedeTarget.because("Supersede target is not connected"));
            }
            None if message.expects_reply => return Err(disconnected()),
            None => roster.successor(target).and_then(|it| cx.reachable(it.id)),
            connected => connected,
        };
        let to = to.filter(|it| it.id == target || it.id != by.id);
        // It has no mailbox, and is forgotten as soon as its connection ends.
        if owner.one_shot && (durable || to.is_none()) {
            return Err(not_found());
        }
        let is_awaited = answers.as_ref().is_some_and(|ask| cx.asks.is_awaited(ask));
        let new = Addressed {
            by,
            key,
            message,
            fingerprint,
            answers,
            superseded,
            timing,
            timeout,
            blocking,
            task: send.task.0.filter(|_| by.who.is_ours()),
        };
        let Some(to) = to else { return queue(cx, mailer, new, (target, owner), Delivery::Queued) };
        let is_mail = timeout.is_none() && (durable || !is_awaited);
        if turn == Turn::BehindMail && !is_mail {
            return Ok(Routed::Later(None));
        }
        if new.superseded.as_ref().is_some_and(|old| receiver(cx, old) != Some(to.id)) {
            return Err(Code::ESupersedeTarget.because(
                "Supersede target does not match a previous message from this sender to this receiver",
            ));
        }
        if to.confirms == Confirms::ByReceipt && self.unconfirmed.len() >= limits::UNCONFIRMED {
            let what = "the verdicts that wait for receipts are";
            return Err(not_reading(to, what, limits::UNCONFIRMED, "messages"));
        }
        if is_mail {
            queue(cx, mailer, new, (to.id, to.who), Delivery::SocketDelivered)
        } else {
            self.deliver(cx, mailer, new, to, is_awaited)
        }
    }

    /// Passes on an ask, or a reply that `is_awaited`, or one that is both.
    fn deliver(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        new: Addressed,
        to: Connected,
        is_awaited: bool,
    ) -> Checked<Routed> {
        let Addressed { by, ref key, message, fingerprint, ref answers, timing, timeout, .. } = new;
        let (now, now_ms) = (cx.now.instant, cx.now.unix_ms);
        let (one_shot, timeout_ms) = (by.who.one_shot, timeout.map(|it| it.as_millis() as u64));
        let envelope = Envelope { one_shot, timeout_ms, ..Envelope::new(by.profile) };
        let relayed = message.relayed(timing, now_ms, now_ms);
        let frame = within_limit(envelope.in_dialect(to.who.dialect).around(&relayed))?;
        // An awaited reply goes straight to its asker, and takes no room in an inbox.
        let room = match is_awaited {
            true if cx.conns.has_room(to.conn) => Room::Now,
            true => Room::None,
            false => mailer.room_in_inbox(cx, to),
        };
        match room {
            Room::None => return Err(not_reading(to, "its backlog is", limits::BACKLOG, "bytes")),
            Room::After(job) => return Ok(Routed::Later(Some(job))),
            Room::Now => {}
        }
        if let Some(timeout) = timeout {
            let file = cx.config.pi.then(|| pi::hint_path(&by.who.scope, &key.id));
            // pi lists an ask until it is answered or cancelled, and our askers give up sooner.
            let cancel_from = (by.who.is_ours() && !to.who.is_ours()).then(|| by.profile.clone());
            let (target, answers, path) = (to.id, answers.as_ref(), file.clone());
            let blocking = &new.blocking;
            let expects_receipt = to.confirms.tells_reads();
            let ask = NewAsk {
                key,
                task: new.task.as_deref(),
                target,
                expects_receipt,
                timeout,
                blocking,
                answers,
                file,
                cancel_from,
            };
            cx.asks.ask(now, cx.roster, ask)?;
            let contents = || pi::hint(now_ms, [by.who, to.who], message, timeout);
            path.map(|path| cx.disk.start(Job::WriteHint { path, contents: contents() }));
            // A reply that asks in return has ended the edge already, whenever it is confirmed.
            if let Some(answered) = answers.filter(|_| to.confirms == Confirms::ByReceipt) {
                cx.asks.detach(now, answered);
            }
        }

        let accepted = Accepted { delivery: Delivery::SocketDelivered, timing };
        let outcome = OnAccept { verdict: accepted, answers: answers.clone() };
        let verdict = self.conclude(cx, key, by.conn, Some(to), outcome);
        if let Some(old) = &new.superseded {
            retract(cx, mailer, by, old, Some(&key.id));
        }
        let hold = timeout.map(|_| Hold::Ask);
        cx.history.record(now, key, fingerprint.sent(Ok(accepted), Some(to.id), hold));
        cx.deliver(key, to, &frame);
        Ok(verdict.map_or(Routed::Unconfirmed, Routed::Verdict))
    }

    /// Takes the result of saving mail, and returns the frame of its verdict, unless that waits for a
    /// receipt.
    pub(super) fn saved(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        Saving { number, key, sender, owner, fingerprint, superseded, outcome }: Saving,
        error: Option<String>,
    ) -> Option<String> {
        let (now, to) = (cx.now.instant, cx.reachable(owner));
        let has_no_mailbox = cx.roster.identity(owner).is_none_or(|who| who.one_shot);
        let instead = if let Some(why) = error {
            let reason = format!("The broker cannot store mail on its disk: {why}");
            Some(Err(Code::EMailboxFull.because(reason)))
        } else if has_no_mailbox && to.is_none() {
            Some(Err(not_found()))
        } else {
            // The sender may have used the id meanwhile.
            cx.history.replay(now, &key, fingerprint)
        };
        if let Some(verdict) = instead {
            mailer.refuse(cx, number);
            if verdict.is_ok() && self.awaits_receipt(cx, &key, sender) {
                return None;
            }
            return Some(BrokerFrame::verdict(&key.id, verdict).encode());
        }

        let sent = fingerprint.sent(Ok(outcome.verdict), Some(owner), Some(Hold::Mail(number)));
        let to = to.filter(|_| outcome.verdict.delivery == Delivery::SocketDelivered);
        let verdict = self.conclude(cx, &key, sender, to, outcome);
        if let Some((old, by)) = superseded.zip(cx.roster.connected(key.session)) {
            retract(cx, mailer, by, &old, Some(&key.id));
        }
        cx.history.record(now, &key, sent);
        mailer.accept(cx, number);
        verdict
    }

    /// Accepts a message, and returns the frame of its verdict. If it goes `to` a session that has
    /// promised a receipt, both wait for that.
    fn conclude(
        &mut self,
        cx: &mut Context,
        key: &Key,
        sender: ConnId,
        to: Option<Connected>,
        outcome: OnAccept,
    ) -> Option<String> {
        if let Some(to) = to.filter(|to| to.confirms == Confirms::ByReceipt) {
            self.unconfirmed.add(Delivered {
                sender: key.session,
                id: key.id.clone(),
                receiver: to.conn,
                due: cx.now.instant + cx.config.receipt_timeout,
                owed: (sender, 1),
                then: outcome,
            });
            return None;
        }
        if let Some(ask) = &outcome.answers {
            cx.asks.reply(cx.now.instant, ask);
        }
        Some(BrokerFrame::verdict(&key.id, Ok(outcome.verdict)).encode())
    }

    /// Whether a message that `sender` has sent again still waits for its receipt. That connection is
    /// then owed one more verdict.
    fn awaits_receipt(&mut self, cx: &Context, key: &Key, sender: ConnId) -> bool {
        let to = receiver(cx, key).and_then(|to| cx.roster.connected(to));
        to.is_some_and(|to| self.unconfirmed.resend(to.conn, &key.id, key.session, sender))
    }
}

/// What follows a message.
impl Messages {
    /// Returns the frame that answers a `cancel_message`.
    pub(super) fn cancel(cx: &mut Context, mailer: &mut Mailer, by: Connected, id: &str) -> String {
        let (message_id, reason) = (id.into(), "Message cannot be cancelled by this session");
        let (delivery, retryable, outcome_known, demoted) = Default::default();
        match retract(cx, mailer, by, &Key::new(by.id, id), None) {
            true => {
                BrokerFrame::Delivered { message_id, delivery, retryable, outcome_known, demoted }
            }
            false => BrokerFrame::verdict(id, Err(Code::ENotCancellable.because(reason))),
        }
        .encode()
    }

    /// Passes a receipt on to its message's sender, after the verdict that it may confirm. It is only
    /// news, so a slow reader goes without.
    pub(super) fn receipt(
        &mut self,
        cx: &mut Context,
        by: Connected,
        receipt: Raw,
    ) -> Result<(), Malformed> {
        use ReceiptStatus::{Acknowledged, Injected, Queued, ReceiverReceived};
        let Receipt { message_id: id, status, .. } = decode(receipt)?;
        if matches!(status, ReceiverReceived | Acknowledged | Queued | Injected)
            && let Some(message) = self.unconfirmed.confirm(by.conn, &id)
        {
            message.then.answers.iter().for_each(|ask| cx.asks.reply(cx.now.instant, ask));
            give_verdict(cx, &message, Ok(message.then.verdict));
        }
        let key = cx.history.received(&Key::new(by.id, &id));
        let key = key.filter(|key| receiver(cx, key) == Some(by.id));
        if let (Some(key), Queued | Injected) = (&key, status) {
            cx.asks.set_read(key, status == Injected);
        }
        if let Some(sender) = key.and_then(|key| cx.roster.connected(key.session)) {
            let frame = BrokerFrame::MessageReceipt { from: Cow::Borrowed(by.profile), receipt };
            cx.conns.offer(sender.conn, &frame.encode());
        }
        Ok(())
    }

    /// Whether a receipt is for a message that `by` was really given.
    pub(super) fn is_receipt_due(history: &History, by: SessionId, receipt: Raw) -> bool {
        decode(receipt).is_ok_and(|Receipt { message_id: id, .. }| {
            id.starts_with(pi::NOTICE_ID) || history.received(&Key::new(by, &id)).is_some()
        })
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.unconfirmed.poll_timeout()
    }

    pub(super) fn handle_timeout(&mut self, cx: &mut Context) {
        while let Some(message) = self.unconfirmed.take_due(cx.now.instant) {
            let millis = cx.config.receipt_timeout.as_millis();
            let reason = format!("Receiver did not confirm receipt within {millis}ms");
            give_up(cx, &message, Code::EReceiptTimeout, &reason);
        }
    }

    /// Notes that no more receipts will come on a connection.
    pub(super) fn disconnect(&mut self, cx: &mut Context, receiver: ConnId) {
        while let Some(message) = self.unconfirmed.take_for(receiver) {
            let reason = "Receiver disconnected before confirming receipt";
            give_up(cx, &message, Code::EReceiverDisconnected, reason);
        }
    }
}

fn queue(
    cx: &mut Context,
    mailer: &mut Mailer,
    new: Addressed,
    (owner, to): Found,
    delivery: Delivery,
) -> Checked<Routed> {
    let Addressed { by, key, message, fingerprint, answers, superseded, timing, .. } = new;
    let (number, now_ms) = (mailer.boxes().next_number(), cx.now.unix_ms);
    let stored = StoredMail {
        queued_at: now_ms,
        to: to.clone(),
        sender: by.who.clone(),
        late: timing == Timing::Late,
        from: by.profile.clone(),
        message: message.to_owned()?,
    };
    let offer = Offer { number, attempts: 0, now_ms, dialect: Dialect::Unwedge };
    within_limit(stored.frame(message, offer))?;
    if let Some(job) = mailer.backpressure() {
        return Ok(Routed::Later(Some(job)));
    }
    let job = mailer.queue(cx, key.clone(), owner, stored)?;
    let outcome = OnAccept { verdict: Accepted { delivery, timing }, answers };
    let saving = Saving { number, key, sender: by.conn, owner, fingerprint, superseded, outcome };
    Ok(Routed::Saving(job, Box::new(saving)))
}

/// The one-shot client whose ask a stock client answers, if `to` is its label. pi shows only that.
fn one_shot_asker<'a>(
    cx: &Context<'a>,
    by: Connected,
    reply: &Message,
    to: &str,
) -> Option<Found<'a>> {
    let id = reply.reply_to.as_deref().filter(|_| !by.who.is_ours())?;
    let asker = cx.roster.connected(cx.history.received(&Key::new(by.id, id))?.session)?;
    let is_label = asker.who.name.as_ref()?.to_lowercase() == to.to_lowercase();
    (asker.who.one_shot && is_label).then_some((asker.id, asker.who))
}

/// Whether a reply from `by` to `ask` is in time, if it is one at all.
fn timing(cx: &Context, by: SessionId, ask: &Key) -> Checked<Timing> {
    match cx.history.get(cx.now.instant, ask).filter(|it| it.is_ask && it.to == Some(by)) {
        Some(sent) => Ok(if sent.hold.is_some() { Timing::OnTime } else { Timing::Late }),
        None => Err(Code::EReplyTarget.because("Reply target does not match a pending ask")),
    }
}

/// Who got a message, if neither side has left since.
fn receiver(cx: &Context, key: &Key) -> Option<SessionId> {
    let sent = cx.history.get(cx.now.instant, key)?;
    let (to, when) = (sent.to?, sent.delivered?);
    [key.session, to].into_iter().all(|id| cx.roster.has_stayed(id, when)).then_some(to)
}

/// Cancels or supersedes a message, unless it is out of reach: tells its receiver, ends what it
/// holds, and sets what a resend of it gets.
fn retract(
    cx: &mut Context,
    mailer: &mut Mailer,
    by: Connected,
    key: &Key,
    new: Option<&str>,
) -> bool {
    let receiver = receiver(cx, key).and_then(|to| cx.roster.connected(to));
    match cx.history.get(cx.now.instant, key).and_then(|sent| sent.hold) {
        Some(Hold::Mail(number)) => mailer.discard(cx, number),
        Some(Hold::Ask) if receiver.is_none() => cx.asks.withdraw(cx.now.instant, cx.roster, key),
        Some(Hold::Ask) => cx.asks.retract(cx.now.instant, cx.roster, key),
        None if receiver.is_none() => return false,
        None => {}
    }
    let (code, reason) = match new {
        None => (Code::EDeliveryCancelled, "cancelled by its sender"),
        Some(_) => (Code::EDeliverySuperseded, "superseded by a later one"),
    };
    cx.history.set_verdict(key, Err(code.because(format!("Message was {reason}"))));
    receiver
        .inspect(|to| cx.conns.notify(to.conn, &control(cx.now.unix_ms, by.profile, &key.id, new)));
    true
}

/// The frame that cancels the message `id`, or supersedes it with a `new` one.
pub(super) fn control(now_ms: u64, from: &Profile, id: &str, new: Option<&str>) -> String {
    let action = if new.is_some() { ControlAction::Supersede } else { ControlAction::Cancel };
    let (action, timestamp) = (Lenient(Some(action)), Lenient(Some(now_ms)));
    let (message_id, superseded_by) = (id.into(), new.map(Into::into));
    let control = Control { action, message_id, superseded_by, timestamp };
    BrokerFrame::MessageControl { from: Cow::Borrowed(from), control }.encode()
}

/// Ends the wait for a receipt. An ask loses its edge, and a resend is delivered again.
fn give_up(cx: &mut Context, message: &Delivered<OnAccept>, code: Code, reason: &str) {
    let key = Key { session: message.sender, id: message.id.clone() };
    cx.asks.detach(cx.now.instant, &key);
    cx.history.set_verdict(&key, Err(code.because(reason)));
    give_verdict(cx, message, Err(code.because(reason)));
}

fn give_verdict(cx: &mut Context, message: &Delivered<OnAccept>, verdict: Verdict) {
    let (conn, count) = message.owed;
    if cx.conns.session(conn) == Some(message.sender) {
        let frame = BrokerFrame::verdict(&message.id, verdict).encode();
        (0..count).for_each(|_| cx.conns.notify(conn, &frame));
    }
}

fn verdict(id: &str, verdict: Verdict) -> Routed {
    Routed::Verdict(BrokerFrame::verdict(id, verdict).encode())
}

fn within_limit(frame: String) -> Checked<String> {
    let (size, limit) = (frame.len(), limits::FRAME);
    (size <= limit).then_some(frame).ok_or_else(|| {
        Code::ETooLarge.because(format!(
            "Message too large: {size} bytes with the broker's fields, and the limit is {limit}"
        ))
    })
}

/// An exact send's `targetId` and `targetEpoch`.
fn exact_target(frame: &Object) -> Checked<Option<[String; 2]>> {
    let text = |part| decode(part).ok().filter(|text: &String| !text.is_empty());
    match ["targetId", "targetEpoch"].map(|name| frame.get(name).map(text)) {
        [None, None] => Ok(None),
        [Some(Some(id)), Some(Some(epoch))] => Ok(Some([id, epoch])),
        _ => Err(Code::EInvalidTarget.because("Exact target requires an id and endpoint epoch")),
    }
}

fn timeout(send: &Send, config: &Config) -> Result<Duration, Malformed> {
    let Some(given) = &send.timeout_ms else { return Ok(config.ask_timeout) };
    let millis = given.as_f64().filter(|&millis| millis > 0.0).ok_or(Malformed("timeoutMs"))?;
    // The cap is 140,000 years, and keeps the number exact for JavaScript.
    let millis = millis.min((1_u64 << 52) as f64);
    Ok(Duration::from_millis(millis as u64 + u64::from(millis as u64 as f64 != millis)))
}
