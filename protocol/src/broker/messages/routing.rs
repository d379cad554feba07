//! Decides where a well-formed `send` goes: straight to its receiver, into a mailbox, or nowhere.

use unwedge_core::SessionId;

use super::request::SendRequest;
use super::{Messages, SendOutcome, SendPosition, current_receiver, saving, status_frame};
use crate::broker::context::Context;
use crate::broker::history::{Fingerprint, Record};
use crate::broker::identity::{Confirmation, Connected};
use crate::broker::key::Key;
use crate::broker::mail::Mailer;
use crate::broker::refusals::{disconnected, not_found, not_reading};
use crate::broker::roster::Target;
use crate::frame::{Checked, Code, Delivery, Timing};
use crate::limits;

/// A message that is no resend, and whose target is known.
pub(super) struct Addressed<'a> {
    pub(super) request: SendRequest<'a>,
    pub(super) fingerprint: Fingerprint,
    /// The ask that it replies to.
    pub(super) answered_ask: Option<Key>,
    /// Whether it is a reply that its asker is still waiting for.
    pub(super) is_awaited_reply: bool,
    /// `Late` for a reply to an ask that has been closed, and otherwise `OnTime`.
    pub(super) timing: Timing,
    /// The sender's earlier message that it replaces.
    pub(super) superseded: Option<Key>,
}

impl Messages {
    pub(super) fn route(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        request: SendRequest,
        position: SendPosition,
    ) -> Checked<SendOutcome> {
        let now = cx.now.instant;
        if position == SendPosition::BehindMail && needs_current_history(&request) {
            return Ok(SendOutcome::RetryAfterMail);
        }

        // A fingerprint includes the target's id. An *exact send* names that id itself, so its
        // resend can be recognized even after the target has gone. A failed look-up therefore counts
        // only once the history below has shown that this is no resend. For any other send the target must be found first.
        let (fingerprint, lookup) = match &request.exact_target {
            Some(exact) => {
                let scope = &request.sender.identity.scope;
                let lookup = cx.roster.resolve_exact(scope, &exact.id, Some(&exact.epoch));
                (Fingerprint::of(&exact.id, request.message), lookup)
            }
            None => {
                let target = find_target(cx, &request)?;
                (Fingerprint::of(&target.identity.id, request.message), Ok(target))
            }
        };

        if let Some(status) = cx.history.status_of_resend(now, &request.key, fingerprint) {
            // Behind mail, `Messages::send` discards this status and has the frame handled again, so
            // it must not be counted yet.
            if position == SendPosition::First && status.is_ok() {
                let is_unconfirmed = self.add_resend(cx, &request.key, request.sender.conn);
                if is_unconfirmed {
                    return Ok(SendOutcome::AwaitingReceipt);
                }
            }
            return Ok(SendOutcome::Status(status_frame(&request.key.id, status)));
        }

        match lookup {
            Ok(target) => {
                let message = Addressed::new(cx, request, fingerprint, target.id)?;
                self.route_new(cx, mailer, message, target, position)
            }
            Err(refusal) => {
                // An exact send has missed its target. No other refusal is remembered. This one is,
                // because it can invite a retry under the same id, with the target's new epoch
                // (`E_TARGET_REBOUND`). The protocol allows that only for the same content, and the
                // record lets a retry with other content be refused as a reused id. pi's client is
                // the only one that makes exact sends.
                cx.history.insert(now, &request.key, Record::refused(fingerprint, refusal.clone()));
                Err(refusal)
            }
        }
    }

    /// Passes on or saves a message that is no resend.
    fn route_new(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        message: Addressed,
        target: Target,
        position: SendPosition,
    ) -> Checked<SendOutcome> {
        let request = &message.request;
        let receiver = choose_receiver(cx, request, target.id)?;

        // A one-shot client is forgotten as soon as its connection ends, so no mail can wait for it.
        // While it is connected, plain mail is saved and sent to it like any other, and bounces if
        // it leaves without acknowledging. But `durable` asks that the mail outlast a disconnect,
        // which cannot be promised. That gets the same answer as mail for a one-shot client that has
        // left: there is no mailbox at this address.
        let needs_mailbox = request.durable || receiver.is_none();
        if target.identity.one_shot && needs_mailbox {
            return Err(not_found());
        }
        let Some(receiver) = receiver else {
            return saving::begin(cx, mailer, message, target, Delivery::Queued);
        };

        // An ask and an awaited reply skip the disk, unless the reply is marked `durable`.
        let is_direct = request.ask.is_some() || (message.is_awaited_reply && !request.durable);
        if is_direct && position == SendPosition::BehindMail {
            return Ok(SendOutcome::RetryAfterMail);
        }
        self.check_receiver(cx, &message, receiver)?;

        if is_direct {
            self.deliver_directly(cx, mailer, &message, receiver)
        } else {
            let owner = Target { id: receiver.id, identity: receiver.identity };
            saving::begin(cx, mailer, message, owner, Delivery::SocketDelivered)
        }
    }

    /// The checks that apply to any message for a connected receiver.
    fn check_receiver(
        &self,
        cx: &Context,
        message: &Addressed,
        receiver: Connected,
    ) -> Checked<()> {
        if let Some(superseded) = &message.superseded
            && current_receiver(cx, superseded) != Some(receiver.id)
        {
            return Err(Code::ESupersedeTarget.with_reason(
                "Supersede target does not match a previous message from this sender to this receiver",
            ));
        }
        if receiver.confirms == Confirmation::ByReceipt
            && self.unconfirmed.len() >= limits::UNCONFIRMED
        {
            let subject = "the sends that wait for receipts are";
            return Err(not_reading(receiver, subject, limits::UNCONFIRMED, "messages"));
        }
        Ok(())
    }
}

impl<'a> Addressed<'a> {
    /// Refuses a reply to something that `target` has not asked the sender.
    fn new(
        cx: &Context,
        request: SendRequest<'a>,
        fingerprint: Fingerprint,
        target: SessionId,
    ) -> Checked<Self> {
        let sender = request.sender.id;
        let answered_ask = request.message.reply_to.as_deref().map(|id| Key::new(target, id));
        let superseded = request.message.supersedes.as_deref().map(|id| Key::new(sender, id));
        let timing = match &answered_ask {
            Some(ask) => reply_timing(cx, sender, ask)?,
            None => Timing::OnTime,
        };
        let is_awaited_reply =
            answered_ask.as_ref().is_some_and(|ask| cx.waits.is_ask_awaited(ask));
        Ok(Self { request, fingerprint, answered_ask, is_awaited_reply, timing, superseded })
    }
}

/// Whether a send must wait for its connection's earlier mail, which enters the history only once
/// it is saved. A reply or a superseding message looks an earlier message up in the history. An
/// exact send writes to the history if it is refused.
fn needs_current_history(request: &SendRequest) -> bool {
    request.exact_target.is_some()
        || request.message.reply_to.is_some()
        || request.message.supersedes.is_some()
}

/// The session that the `to` of a send stands for.
fn find_target<'a>(cx: &Context<'a>, request: &SendRequest) -> Checked<Target<'a>> {
    match one_shot_asker_by_label(cx, request) {
        Some(asker) => Ok(asker),
        None => cx.roster.resolve(cx.now.unix_ms, request.sender.identity, &request.to),
    }
}

/// The one-shot client that a pi client replies to, if the reply's `to` is that client's label. A
/// label normally finds no session, but it is all that pi shows of the asker.
fn one_shot_asker_by_label<'a>(cx: &Context<'a>, request: &SendRequest) -> Option<Target<'a>> {
    if request.sender.identity.is_unwedge_client() {
        return None;
    }
    let ask_id = request.message.reply_to.as_deref()?;
    let ask = cx.history.find_received(request.sender.id, ask_id)?;
    let asker = cx.roster.connected(ask.session)?;

    let label = asker.identity.name.as_ref()?;
    if asker.identity.one_shot && label.to_lowercase() == request.to.to_lowercase() {
        return Some(Target { id: asker.id, identity: asker.identity });
    }
    None
}

/// Whether a reply to `ask` is in time. It is refused unless the ask went to `replier`.
fn reply_timing(cx: &Context, replier: SessionId, ask: &Key) -> Checked<Timing> {
    match cx.history.get(cx.now.instant, ask) {
        Some(record) if record.is_ask && record.receiver == Some(replier) => {
            // An ask's record is held for as long as the ask is open (see `history.rs`).
            let is_open = record.hold.is_some();
            Ok(if is_open { Timing::OnTime } else { Timing::Late })
        }
        _ => Err(Code::EReplyTarget.with_reason("Reply target does not match a pending ask")),
    }
}

/// The connected session that gets a message for `target`. `None` means that the message is to wait
/// in the target's mailbox.
fn choose_receiver<'a>(
    cx: &Context<'a>,
    request: &SendRequest,
    target: SessionId,
) -> Checked<Option<Connected<'a>>> {
    if let Some(receiver) = cx.reachable(target) {
        return Ok(Some(receiver));
    }

    // The target is away, and three kinds of message cannot wait for it. An exact send is for one
    // registration. A message can be superseded only until its receiver leaves. An ask is never
    // saved.
    if request.exact_target.is_some() {
        return Err(not_found());
    }
    if request.message.supersedes.is_some() {
        return Err(Code::ESupersedeTarget.with_reason("Supersede target is not connected"));
    }
    if request.ask.is_some() {
        return Err(disconnected());
    }

    // A connected session with the target's name and folder gets the mail instead, unless that
    // session is the sender.
    match cx.roster.forwarding_target(target) {
        Some(other) if other.id != request.sender.id => Ok(cx.reachable(other.id)),
        _ => Ok(None),
    }
}
