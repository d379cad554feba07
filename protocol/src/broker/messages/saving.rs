//! Saves a plain message as mail, and accepts it once it is on the disk.
//!
//! Mail is saved before its sender gets a status, even if its receiver is connected. So nothing has
//! to be saved in a hurry when a receiver leaves or the broker stops, and a crash loses no mail
//! that was accepted.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;

use unwedge_core::SessionId;

use super::retract::{Retraction, retract};
use super::routing::Addressed;
use super::{Acceptance, Messages, SendOutcome, check_frame_size, status_frame};
use crate::ConnId;
use crate::broker::context::Context;
use crate::broker::history::{Fingerprint, Hold, Record};
use crate::broker::identity::Confirmation;
use crate::broker::key::Key;
use crate::broker::mail::{FrameDetails, Mailer, StoredMail};
use crate::broker::refusals::not_found;
use crate::broker::roster::Target;
use crate::frame::{Accepted, Checked, Code, Delivery, DeliveryStatus, Dialect, Timing};
use crate::store::JobResult;

/// Mail that is on its way to the disk.
#[derive(Clone, Debug)]
pub(crate) struct SavingMail {
    /// Its number in the mailboxes.
    number: u64,
    key: Key,
    /// The connection that is owed its delivery status.
    sender_conn: ConnId,
    pub(crate) receiver: SessionId,
    fingerprint: Fingerprint,
    /// The sender's earlier message that it replaces.
    superseded: Option<Key>,
    acceptance: Acceptance,
}

/// Begins to save a message for the mailbox of `receiver`. Its status will report this `delivery`.
pub(super) fn begin(
    cx: &mut Context,
    mailer: &mut Mailer,
    message: Addressed,
    receiver: Target,
    delivery: Delivery,
) -> Checked<SendOutcome> {
    let Addressed { request, fingerprint, answered_ask, timing, superseded, .. } = message;
    let now_ms = cx.now.unix_ms;
    let stored = StoredMail {
        queued_at: now_ms,
        to: receiver.identity.clone(),
        sender: request.sender.identity.clone(),
        late: timing == Timing::Late,
        from: request.sender.profile.clone(),
        message: request.message.to_owned()?,
    };

    // Any client may get this mail in the end, so it is measured in the dialect with more fields.
    // `begin_save` below gives the mail this same number.
    let number = mailer.mailboxes().next_number();
    let details = FrameDetails { number, attempts: 0, now_ms, dialect: Dialect::Unwedge };
    check_frame_size(&stored.frame(request.message, details))?;

    if let Some(job) = mailer.save_to_wait_for() {
        return Ok(SendOutcome::RetryAfterJob(job));
    }
    let job = mailer.begin_save(cx, request.key.clone(), receiver.id, stored)?;

    let saving = SavingMail {
        number,
        key: request.key,
        sender_conn: request.sender.conn,
        receiver: receiver.id,
        fingerprint,
        superseded,
        acceptance: Acceptance { status: Accepted { delivery, timing }, answered_ask },
    };
    Ok(SendOutcome::Saving(job, Box::new(saving)))
}

impl Messages {
    /// Takes the result of saving mail. Returns the frame of its delivery status, unless that waits
    /// for a receipt.
    pub(crate) fn handle_saved(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        mail: SavingMail,
        result: JobResult,
    ) -> Option<String> {
        if let Some(status) = status_if_discarded(cx, &mail, result) {
            mailer.discard_unaccepted(cx, mail.number);
            // The message has turned out to be a resend, whose original may still wait for a
            // receipt.
            if status.is_ok() {
                let is_unconfirmed = self.add_resend(cx, &mail.key, mail.sender_conn);
                if is_unconfirmed {
                    return None;
                }
            }
            return Some(status_frame(&mail.key.id, status));
        }

        let status = mail.acceptance.status;
        // A sender that is told `queued` waits for no receipt, even if the receiver has returned.
        let receiver = match status.delivery {
            Delivery::SocketDelivered => cx.reachable(mail.receiver),
            _ => None,
        };
        let frame = if let Some(receiver) = receiver
            && receiver.confirms == Confirmation::ByReceipt
        {
            self.await_receipt(cx, &mail.key, mail.sender_conn, receiver, mail.acceptance);
            None
        } else {
            mail.acceptance.close_answered_ask(cx);
            Some(status_frame(&mail.key.id, Ok(status)))
        };

        if let Some(superseded) = &mail.superseded
            && let Some(sender) = cx.roster.connected(mail.key.session)
        {
            retract(cx, mailer, sender, superseded, Retraction::Supersede { new_id: &mail.key.id });
        }

        let hold = Some(Hold::Mail(mail.number));
        let record = Record::accepted(mail.fingerprint, status, mail.receiver, hold);
        cx.history.insert(cx.now.instant, &mail.key, record);
        mailer.accept(cx, mail.number);
        frame
    }
}

/// The delivery status of mail that cannot be accepted after its save, or `None` if it can.
fn status_if_discarded(
    cx: &Context,
    mail: &SavingMail,
    result: JobResult,
) -> Option<DeliveryStatus> {
    if let Err(error) = result {
        let reason = format!("The broker cannot store mail on its disk: {error}");
        return Some(Err(Code::EMailboxFull.with_reason(reason)));
    }

    // Mail for a one-shot client can be delivered only on its present connection, which may have
    // ended during the save.
    let has_mailbox = cx.roster.identity(mail.receiver).is_some_and(|identity| !identity.one_shot);
    if !has_mailbox && cx.reachable(mail.receiver).is_none() {
        return Some(Err(not_found()));
    }

    // Another message with this id may have been accepted during the save.
    cx.history.status_of_resend(cx.now.instant, &mail.key, mail.fingerprint)
}
