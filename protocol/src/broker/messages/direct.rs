//! Passes on an ask, or the reply that an asker waits for, or a message that is both.
//!
//! These are never saved. They matter only while their ask is open, and no ask outlasts the broker.

use alloc::string::String;

use super::request::AskOptions;
use super::retract::{Retraction, retract};
use super::routing::Addressed;
use super::{Acceptance, Messages, SendOutcome, check_frame_size, status_frame};
use crate::broker::context::Context;
use crate::broker::history::{Hold, Record};
use crate::broker::identity::{Confirmation, Connected};
use crate::broker::mail::{InboxRoom, Mailer};
use crate::broker::refusals::not_reading;
use crate::broker::waits::NewAsk;
use crate::frame::{Accepted, Checked, Delivery, Envelope};
use crate::store::Job;
use crate::{limits, pi};

impl Messages {
    /// Queues a message for `receiver`. An ask adds an edge to the ledger. A reply ends one, at
    /// once or when the receiver's promised receipt comes.
    pub(super) fn deliver_directly(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        message: &Addressed,
        receiver: Connected,
    ) -> Checked<SendOutcome> {
        let request = &message.request;
        let frame = message_frame(cx.now.unix_ms, message, receiver);
        check_frame_size(&frame)?;

        let room = if !message.is_awaited_reply {
            mailer.make_room_in_inbox(cx, receiver)
        } else if cx.conns.has_room(receiver.conn) {
            // An awaited reply goes straight to the waiting asker and not into its inbox. So it may
            // overtake mail, and needs room only on the connection.
            InboxRoom::Available
        } else {
            InboxRoom::Full
        };
        match room {
            InboxRoom::Available => {}
            InboxRoom::UnknownUntil(job) => return Ok(SendOutcome::RetryAfterJob(job)),
            InboxRoom::Full => {
                return Err(not_reading(receiver, "its backlog is", limits::BACKLOG, "bytes"));
            }
        }

        // Opening an ask is the last step that can refuse the message, so no edge has to be undone.
        let mut hold = None;
        if let Some(options) = &request.ask {
            open_ask(cx, message, options, receiver)?;
            hold = Some(Hold::Ask);
        }

        let status = Accepted { delivery: Delivery::SocketDelivered, timing: message.timing };
        let acceptance = Acceptance { status, answered_ask: message.answered_ask.clone() };
        let outcome = if receiver.confirms == Confirmation::ByReceipt {
            self.await_receipt(cx, &request.key, request.sender.conn, receiver, acceptance);
            SendOutcome::AwaitingReceipt
        } else {
            // This is where a reply ends its asker's edge.
            acceptance.close_answered_ask(cx);
            if request.ask.as_ref().is_some_and(|ask| ask.is_quiet) {
                SendOutcome::Quiet
            } else {
                SendOutcome::Status(status_frame(&request.key.id, Ok(status)))
            }
        };

        if let Some(superseded) = &message.superseded {
            let retraction = Retraction::Supersede { new_id: &request.key.id };
            retract(cx, mailer, request.sender, superseded, retraction);
        }

        let record = Record::accepted(message.fingerprint, status, receiver.id, hold);
        cx.history.insert(cx.now.instant, &request.key, record);
        cx.deliver(&request.key, receiver, &frame);
        Ok(outcome)
    }
}

/// The `message` frame that the receiver gets.
fn message_frame(now_ms: u64, message: &Addressed, receiver: Connected) -> String {
    let request = &message.request;
    let envelope = Envelope {
        one_shot: request.sender.identity.one_shot,
        timeout_ms: request.ask.as_ref().map(|ask| ask.timeout.as_millis() as u64),
        ..Envelope::new(request.sender.profile)
    };
    let relayed = request.message.relayed(message.timing, now_ms, now_ms);
    envelope.in_dialect(receiver.identity.dialect).encode_with(&relayed)
}

/// Adds an ask to the ledger, unless it would deadlock or is over a limit.
fn open_ask(
    cx: &mut Context,
    message: &Addressed,
    options: &AskOptions,
    target: Connected,
) -> Checked<()> {
    let request = &message.request;
    let asker = request.sender;

    let mut pending_ask_file = None;
    if cx.config.pi {
        pending_ask_file = Some(pi::pending_ask_path(&asker.identity.scope, &request.key.id));
    }
    // pi shows an ask as pending until it is answered or cancelled. So when an unwedge asker gives
    // up, the broker sends a pi target the cancel in that asker's name.
    let mut cancel_from = None;
    if asker.identity.is_unwedge_client() && !target.identity.is_unwedge_client() {
        cancel_from = Some(asker.profile.clone());
    }

    let ask = NewAsk {
        key: &request.key,
        task: options.task.as_deref(),
        target: target.id,
        target_reports_reads: target.confirms.sends_read_receipts(),
        timeout: options.timeout,
        blocking: &options.blocking,
        answered_ask: message.answered_ask.as_ref(),
        pending_ask_file: pending_ask_file.clone(),
        cancel_from,
    };
    cx.waits.ask(cx.now.instant, cx.roster, ask)?;

    if let Some(path) = pending_ask_file {
        let contents = pi::pending_ask_contents(
            cx.now.unix_ms,
            asker.identity,
            target.identity,
            request.message,
            options.timeout,
        );
        cx.disk.start(Job::WriteUnsynced { path, contents });
    }

    // A message can be both a reply and a new ask: B answers A, and asks back. A no longer waits
    // then. But if A has promised a receipt, `deliver_directly` leaves A's ask open until that
    // comes, so the edge of A's ask is removed here.
    if target.confirms == Confirmation::ByReceipt
        && let Some(answered_ask) = &message.answered_ask
    {
        cx.waits.detach_ask(cx.now.instant, answered_ask);
    }
    Ok(())
}
