//! The way of a `send`. Every check comes before any change, so a refused send changes nothing.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::ToString;
use core::time::Duration;

use super::asks::Answer;
use super::dispatch::{Caller, bounded, too_deep};
use super::failure::{Delivery, Failure, Verdict, verdict_frame};
use super::history::{Fingerprint, Key};
use super::roster::clip;
use super::{Router, limits};
use crate::SessionId;
use crate::wire::{Json, Object, Value, WireMessage};

/// A message on its way.
pub(super) struct Outgoing<'a> {
    pub(super) by: Caller,
    pub(super) key: Key,
    pub(super) message: &'a WireMessage<'a>,
    pub(super) fingerprint: Fingerprint,
    pub(super) answers: Option<Answer>,
    /// Present on an ask.
    pub(super) timeout: Option<Duration>,
}

impl Outgoing<'_> {
    pub(super) fn is_late(&self) -> bool {
        self.answers.as_ref().is_some_and(|answer| answer.late)
    }
}

impl Router {
    pub(super) fn send(&mut self, by: Caller, frame: &Object<'_>) {
        self.jobs.begin_step();
        let (id, verdict) = match frame.need("message", Value::object).and_then(WireMessage::parse)
        {
            Ok(message) => (message.id.clone(), self.judge(by, frame, &message).transpose()),
            Err(malformed) => (Cow::Borrowed("unknown"), Some(Err(malformed.into()))),
        };
        if let Some(verdict) = verdict {
            // The cut keeps even this frame within the limit.
            self.say_after_jobs(by.conn, verdict_frame(clip(&id, limits::FRAME / 8), &verdict));
        }
    }

    /// The verdict, or `None` if it has to wait for the disk.
    fn judge(
        &mut self,
        by: Caller,
        frame: &Object<'_>,
        message: &WireMessage<'_>,
    ) -> Result<Option<Delivery>, Failure> {
        let to = frame.need("to", Value::string)?;
        let timeout = frame.maybe("timeoutMs", millis)?.unwrap_or(self.config.ask_timeout);
        bounded("The message id", &message.id)
            .map_err(|limit| Failure::TooLarge(limit.to_string()))?;
        if frame.nests_deeper_than(limits::NESTING) {
            return Err(Failure::TooLarge(too_deep()));
        }
        let (now, key) = (self.now.instant, by.key(&message.id));
        let (fingerprint, target) = match exact_target(frame)? {
            Some([id, epoch]) => {
                (Fingerprint::of(&id, message), self.resolve_exactly(by.member, &id, &epoch))
            }
            None => {
                let target = self.resolve(by.member, &to)?;
                (Fingerprint::of(&self.roster[target].identity().id, message), Ok(target))
            }
        };
        if let Some(verdict) = self.history.replay(now, &key, fingerprint) {
            return verdict.map(Some);
        }
        let target = target.inspect_err(|failure| {
            self.history.record(now, &key, fingerprint, Err(failure.clone()), None, None);
        })?;
        let answers = message
            .reply_to
            .as_deref()
            .map(|id| self.check_reply(by.member, target, id))
            .transpose()?;
        let timeout = message.expects_reply.then_some(timeout);
        let outgoing = Outgoing { by, key, message, fingerprint, answers, timeout };
        if self.is_reachable(target) {
            return self.deliver(&outgoing, target).map(Some);
        }
        match self.heir(target).filter(|&heir| heir != by.member && self.is_reachable(heir)) {
            _ if message.supersedes.is_some() => Err(Failure::SupersedeAbsent),
            _ if message.expects_reply => Err(Failure::Disconnected),
            Some(heir) => self.deliver(&outgoing, heir).map(Some),
            // It has no mailbox, and is forgotten as soon as its connection ends.
            None if self.roster[target].identity().one_shot => {
                Err(Failure::NotFound { suggestion: None })
            }
            None => self.queue_mail(&outgoing, target).map(|()| None),
        }
    }

    fn deliver(&mut self, outgoing: &Outgoing<'_>, to: SessionId) -> Verdict {
        let Outgoing { by, key, message, fingerprint, answers, timeout } = outgoing;
        let superseded = message.supersedes.as_deref().map(|id| by.key(id));
        if superseded.as_ref().is_some_and(|old| self.receiver_of(old) != Some(to)) {
            return Err(Failure::SupersedeMismatch);
        }
        let (now_ms, ours) = (self.now.unix_ms, self.roster[to].identity().unwedge);
        let one_shot = ours && self.roster[by.member].identity().one_shot;
        let frame = message_frame(self.roster.profile(by.member), one_shot)
            .nest("message", |out| message.relay(out, outgoing.is_late(), now_ms, now_ms))
            .maybe(
                "timeoutMs",
                timeout.filter(|_| ours).map(|span| span.as_millis() as u64),
                Json::number,
            )
            .finish();
        check_size(frame.len())?;
        // An awaited reply goes straight to its asker, and takes no room in an inbox.
        let awaited = answers.as_ref().is_some_and(|answer| answer.wait.is_some());
        if self.is_behind(to, awaited) || (!awaited && self.post.has_waiting(to)) {
            let who = self.roster[to].identity().peer();
            let limit = limits::BACKLOG;
            return Err(Failure::Busy(format!(
                "{who} is not reading: its backlog is at the limit of {limit} bytes"
            )));
        }
        let hold = self.open_ask(outgoing, to)?;

        if let Some(answer) = answers {
            self.accept_reply(by.member, answer);
        }
        if let Some(old) = superseded {
            self.supersede(*by, &old, &key.id);
        }
        self.history.record(
            self.now.instant,
            key,
            *fingerprint,
            Ok(Delivery::Socket),
            Some(to),
            hold,
        );
        self.hand_over(key, to, &frame);
        Ok(Delivery::Socket)
    }

    /// Gives a `message` frame to a connected session.
    pub(super) fn hand_over(&mut self, key: &Key, to: SessionId, frame: &str) {
        let (tick, ours) = (self.tick(), self.roster[to].identity().unwedge);
        self.history.route(key, to, tick, !ours);
        self.counters.messages += 1;
        if let Some(stay) = self.roster.stay_mut(to) {
            stay.unread += if ours { frame.len() } else { 0 };
            let conn = stay.conn;
            self.say(conn, frame);
        }
    }

    /// A session that cannot be written to is as good as gone, though its last input is still read.
    fn is_reachable(&self, member: SessionId) -> bool {
        self.roster.stay(member).is_some_and(|stay| !self.conns.is_deaf(stay.conn))
    }

    /// Whether a session is too far behind, in its socket or else in its inbox, for another message.
    pub(super) fn is_behind(&self, member: SessionId, socket_only: bool) -> bool {
        self.roster.stay(member).is_none_or(|stay| {
            self.conns.is_behind(stay.conn) || (!socket_only && stay.unread >= limits::BACKLOG)
        })
    }

    /// Notes that one of our clients has taken messages out of its inbox.
    pub(super) fn credit(&mut self, by: Caller, bytes: u64) {
        if let Some(stay) = self.roster.stay_mut(by.member) {
            stay.unread = stay.unread.saturating_sub(bytes.try_into().unwrap_or(usize::MAX));
        }
        self.move_mail(by.member);
    }
}

pub(super) fn message_frame(from: &str, one_shot: bool) -> Json {
    Json::frame("message").raw("from", from).maybe(
        "oneShot",
        one_shot.then_some(true),
        Json::boolean,
    )
}

pub(super) fn check_size(size: usize) -> Result<(), Failure> {
    match size <= limits::FRAME {
        true => Ok(()),
        false => Err(Failure::TooLarge(format!(
            "Message too large: {size} bytes with the broker's fields, and the limit is {}",
            limits::FRAME
        ))),
    }
}

/// An exact send's `targetId` and `targetEpoch`.
fn exact_target<'a>(frame: &Object<'a>) -> Result<Option<[Cow<'a, str>; 2]>, Failure> {
    let part = |name| frame.maybe(name, |value| value.string().filter(|text| !text.is_empty()));
    match (part("targetId"), part("targetEpoch")) {
        (Ok(None), Ok(None)) => Ok(None),
        (Ok(Some(id)), Ok(Some(epoch))) => Ok(Some([id, epoch])),
        _ => Err(Failure::InvalidTarget),
    }
}

fn millis(value: Value<'_>) -> Option<Duration> {
    // The cap is 140,000 years, and keeps the number exact for JavaScript.
    let millis = value.number().filter(|&millis| millis > 0.0)?.min((1_u64 << 52) as f64);
    Some(Duration::from_millis(millis as u64 + u64::from(millis as u64 as f64 != millis)))
}
