//! The path of a message: its checks, its delivery now or as mail, and its cancel or receipt.
//!
//! Every check comes before any change, so a refused send changes nothing. Mail is on disk before it
//! is `queued`, and until it has arrived.

use super::Config;
use super::asks::{Asks, NewAsk};
use super::connections::Connections;
use super::history::{Fingerprint, History, Hold, Key};
use super::mailboxes::{Mail, Mailboxes, StoredMail};
use super::roster::{Found, Roster, disconnected, not_found};
use crate::frame::{
    BrokerFrame, Checked, Code, Control, ControlAction, Delivery, Dialect, Envelope, Lenient,
    Malformed, Message, Object, Raw, Receipt, Send, Timing, decode, field,
};
use crate::limits::{self, check_id, is_expired};
use crate::prelude::*;
use crate::session::{Connected, Identity};
use crate::store::{Disk, Job};
use crate::{Now, pi};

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
pub(super) enum Routed {
    /// Its frame.
    Verdict(String),
    /// It is mail, whose verdict [`Messages::saved`] gives once the latest job is done.
    Saving(Box<Saving>),
}

/// Mail that is on its way to the disk.
#[derive(Clone, Debug)]
pub(super) struct Saving {
    owner: SessionId,
    mail: Mail,
    answers: Option<Key>,
}

/// A message whose target is known.
struct Addressed<'a> {
    by: Connected<'a>,
    key: Key,
    message: &'a Message<'a>,
    fingerprint: Fingerprint,
    answers: Option<Key>,
    timing: Timing,
    /// Present on an ask.
    timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Messages {
    history: History,
    mail: Mailboxes,
    delivered: usize,
}

/// Sending.
impl Messages {
    pub(super) fn new(now: Now) -> Self {
        Self { mail: Mailboxes::new(now.unix_ms), ..Self::default() }
    }

    pub(super) fn mail(&self) -> &Mailboxes {
        &self.mail
    }

    /// For `status`.
    pub(super) fn counters(&self) -> [(&'static str, usize); 3] {
        let (mail, remembered) = (self.mail.counts().1, self.history.len());
        [("queued_mail", mail), ("remembered_messages", remembered), ("messages", self.delivered)]
    }

    pub(super) fn send(&mut self, cx: &mut Context, by: Connected, frame: &Object) -> Routed {
        match field(frame, "message").and_then(Message::parse) {
            Ok(it) => {
                self.route(cx, by, frame, &it).unwrap_or_else(|why| verdict(&it.id, Err(why)))
            }
            Err(fault) => verdict("unknown", Err(fault.into())),
        }
    }

    fn route(
        &mut self,
        cx: &mut Context,
        by: Connected,
        frame: &Object,
        message: &Message,
    ) -> Checked<Routed> {
        let send: Send = decode(frame)?;
        let timeout = message.expects_reply.then_some(timeout(&send, cx.config)?);
        let too_large = |reason| Code::ETooLarge.because(reason);
        check_id("The message id", &message.id).map_err(too_large)?;
        frame.check_nesting().map_err(too_large)?;
        let (now, roster, key) = (cx.now.instant, cx.roster, Key::new(by.id, &message.id));
        let exact = exact_target(frame)?;
        let (target_id, target) = match &exact {
            Some([id, epoch]) => (&**id, roster.exactly(&by.who.scope, id, Some(epoch))),
            None => {
                roster.resolve(cx.now.unix_ms, by.who, &send.to).map(|it| (&*it.1.id, Ok(it)))?
            }
        };
        let fingerprint = Fingerprint::of(target_id, message);
        if let Some(earlier) = self.history.replay(now, &key, fingerprint) {
            return Ok(verdict(&key.id, earlier));
        }
        let (target, owner) = target.inspect_err(|refusal| {
            self.history.record(now, &key, fingerprint.sent(Err(refusal.clone()), None, None));
        })?;
        let answers = message.reply_to.as_deref().map(|id| Key::new(target, id));
        let timing =
            answers.as_ref().map_or(Ok(Timing::OnTime), |it| self.timing(cx, by.id, it))?;
        let addressed = Addressed { by, key, message, fingerprint, answers, timing, timeout };

        // A session that cannot be written to is as good as gone, though its last input is read.
        let reachable = |session: &Connected| cx.conns.is_writable(session.conn);
        let to = match roster.connected(target).filter(reachable) {
            None if message.supersedes.is_some() => {
                return Err(Code::ESupersedeTarget.because("Supersede target is not connected"));
            }
            None if message.expects_reply => return Err(disconnected()),
            None => roster.successor(target).filter(|it| it.id != by.id && reachable(it)),
            connected => connected,
        };
        match to {
            Some(to) => Ok(verdict(&message.id, self.deliver(cx, addressed, to))),
            // It has no mailbox, and is forgotten as soon as its connection ends.
            None if owner.one_shot => Err(not_found()),
            None => self.queue(cx, addressed, (target, owner)),
        }
    }

    /// Whether a reply from `by` to `ask` is in time, if it is one at all.
    fn timing(&self, cx: &Context, by: SessionId, ask: &Key) -> Checked<Timing> {
        match self.history.get(cx.now.instant, ask).filter(|it| it.is_ask && it.to == Some(by)) {
            Some(sent) => Ok(if sent.hold.is_some() { Timing::OnTime } else { Timing::Late }),
            None => Err(Code::EReplyTarget.because("Reply target does not match a pending ask")),
        }
    }

    fn deliver(&mut self, cx: &mut Context, new: Addressed, to: Connected) -> Checked<Delivery> {
        let Addressed { by, ref key, message, fingerprint, ref answers, timing, timeout } = new;
        let (now, now_ms, answers) = (cx.now.instant, cx.now.unix_ms, answers.as_ref());
        let superseded = message.supersedes.as_deref().map(|id| Key::new(by.id, id));
        if superseded.as_ref().is_some_and(|old| self.receiver(cx, old) != Some(to.id)) {
            return Err(Code::ESupersedeTarget.because(
                "Supersede target does not match a previous message from this sender to this receiver",
            ));
        }
        let mut envelope = Envelope::new(by.profile);
        if to.who.is_ours() {
            envelope.one_shot = by.who.one_shot;
            envelope.timeout_ms = timeout.map(|span| span.as_millis() as u64);
        }
        let frame = within_limit(envelope.around(&message.relayed(timing, now_ms, now_ms)))?;
        // An awaited reply goes straight to its asker, and takes no room in an inbox.
        let has_room = match answers.is_some_and(|ask| cx.asks.is_awaited(ask)) {
            true => cx.conns.has_room(to.conn),
            false => cx.conns.has_room_in_inbox(to.conn) && !self.mail.has_waiting(to.id),
        };
        if !has_room {
            let (who, max) = (to.who.peer(), limits::BACKLOG);
            let why = format!("{who} is not reading: its backlog is at the limit of {max} bytes");
            return Err(Code::ETargetBusy.because(why));
        }
        if let Some(timeout) = timeout {
            let path = cx.config.pi.then(|| pi::hint_path(&by.who.scope, &key.id));
            let ask = NewAsk { key, target: to.id, timeout, answers, file: path.clone() };
            cx.asks.ask(now, cx.roster, ask)?;
            let contents = || pi::hint(now_ms, [by.who, to.who], message, timeout);
            path.map(|path| cx.disk.start(Job::WriteHint { path, contents: contents() }));
        }

        answers.inspect(|ask| cx.asks.reply(now, ask));
        superseded.map(|old| self.retract(cx, by, &old, Some(&key.id)));
        let (verdict, hold) = (Ok(Delivery::SocketDelivered), timeout.map(|_| Hold::Ask));
        self.history.record(now, key, fingerprint.sent(verdict.clone(), Some(to.id), hold));
        self.hand_over(cx, key, to, &frame);
        verdict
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
            Some((Some(Hold::Mail(number)), Some(owner))) => self.discard(cx, owner, number),
            Some((Some(Hold::Ask), _)) => cx.asks.withdraw(cx.now.instant, cx.roster, key),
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
            let (action, timestamp) = (Lenient(Some(action)), Lenient(Some(cx.now.unix_ms)));
            let control = Control { action, message_id, superseded_by, timestamp };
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
            id.starts_with(pi::NOTICE_ID) || self.history.received(&Key::new(by, &id)).is_some()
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
    fn queue(&mut self, cx: &mut Context, new: Addressed, (owner, to): Found) -> Checked<Routed> {
        let Addressed { by, key, message, fingerprint, answers, timing, .. } = new;
        let stored = StoredMail {
            queued_at: cx.now.unix_ms,
            to: to.clone(),
            sender: by.who.clone(),
            late: timing == Timing::Late,
            from: by.profile.clone(),
            message: message.to_owned()?,
        };
        let mail = Mail { number: self.mail.next_number(), key, fingerprint, stored };
        within_limit(mail.frame(message, cx.now.unix_ms, Dialect::Unwedge))?;
        self.mail.reserve(owner, &mail)?;
        cx.disk.start(mail.save());
        Ok(Routed::Saving(Box::new(Saving { owner, mail, answers })))
    }

    /// Takes the result of saving mail, and returns the frame of its verdict.
    pub(super) fn saved(&mut self, cx: &mut Context, it: Saving, error: Option<String>) -> String {
        let (Saving { owner, mail, answers }, now) = (it, cx.now.instant);
        self.mail.release(owner, &mail);
        let id = mail.key.id.clone();
        let failure = error.map(|why| format!("The broker cannot store mail on its disk: {why}"));
        let failure = failure.map(|reason| Err(Code::EMailboxFull.because(reason)));
        // A connection that replaced the sender's may have used the id meanwhile.
        let verdict = failure.or(self.history.replay(now, &mail.key, mail.fingerprint));
        if verdict.is_some() {
            // If only the last sync failed, the next broker would deliver what was refused.
            cx.disk.start(mail.delete());
        } else {
            answers.inspect(|ask| cx.asks.reply(now, ask));
            self.put(now, owner, mail);
            self.collect(cx, owner, Vec::new());
        }
        BrokerFrame::verdict(&id, verdict.unwrap_or(Ok(Delivery::Queued))).encode()
    }

    /// Takes back mail that an earlier broker stored.
    pub(super) fn restore(&mut self, cx: &mut Context, owner: SessionId, mail: Mail) {
        match self.history.replay(cx.now.instant, &mail.key, mail.fingerprint) {
            // A resend, whose file the last broker had no time to delete.
            Some(Ok(_)) => _ = cx.disk.start(mail.delete()),
            _ => self.put(cx.now.instant, owner, mail),
        }
    }

    fn put(&mut self, now: Instant, owner: SessionId, mail: Mail) {
        let (verdict, hold) = (Ok(Delivery::Queued), Some(Hold::Mail(mail.number)));
        self.history.record(now, &mail.key, mail.fingerprint.sent(verdict, Some(owner), hold));
        self.mail.put(owner, mail);
    }

    /// Moves the mail of a session that has come, gone, changed its name or got mail, and that of its
    /// namesakes, `former` ones included: from the absent to their successors, and on to its readers.
    pub(super) fn collect(&mut self, cx: &mut Context, session: SessionId, former: Vec<SessionId>) {
        let roster = cx.roster;
        let owners = former.into_iter().chain(roster.namesakes(session)).chain([session]);
        let with_mail = owners.filter(|&id| self.mail.has_waiting(id));
        let absent = with_mail.filter(|&id| roster.connected(id).is_none());
        let moves = Vec::from_iter(absent.filter_map(|id| Some((id, roster.successor(id)?))));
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
        moves.into_iter().map(|(_, to)| to.id).chain([session]).for_each(|id| self.flush(cx, id));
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
        for (owner, number) in self.mail.expired(cx.now.unix_ms) {
            self.discard(cx, owner, number);
        }
        self.history.prune(cx.now.instant);
    }
}

fn verdict(id: &str, verdict: Checked<Delivery>) -> Routed {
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
