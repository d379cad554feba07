//! Receipts, and the delivery statuses that wait for one.
//!
//! A receiver's receipts are passed on to the sender. A pi client can also promise to send a
//! receipt for each message at once. A message to such a client is *unconfirmed* until that receipt
//! comes: its sender gets no status yet, and if it is a reply, its ask stays open.
//!
//! The client promises that with `session.acknowledgesReceipts: true` in its `register`. The
//! sender's later frames go on meanwhile, so its statuses may come out of order. Mail that is
//! `queued` waits for no receipt.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::format;

use unwedge_core::{Instant, SessionId};

use super::unconfirmed::UnconfirmedMessage;
use super::{Acceptance, Messages, current_receiver, status_frame};
use crate::broker::context::Context;
use crate::broker::history::History;
use crate::broker::identity::Connected;
use crate::broker::key::Key;
use crate::frame::{
    BrokerFrame, Code, DeliveryStatus, Malformed, Raw, Receipt, ReceiptStatus, Refusal, decode,
};
use crate::{ConnId, pi};

impl Messages {
    /// Puts off a message's `acceptance` until its receiver sends the receipt that it has promised.
    /// [`Self::handle_receipt`] then closes the answered ask, and sends the delivery status.
    pub(super) fn await_receipt(
        &mut self,
        cx: &Context,
        key: &Key,
        sender_conn: ConnId,
        receiver: Connected,
        acceptance: Acceptance,
    ) {
        self.unconfirmed.insert(UnconfirmedMessage {
            key: key.clone(),
            receiver_conn: receiver.conn,
            deadline: cx.now.instant + cx.config.receipt_timeout,
            sender_conn,
            statuses_owed: 1,
            acceptance,
        });
    }

    /// Has a resend on `sender_conn` wait for the receipt of the original message, if that is still
    /// unconfirmed. Returns whether it is.
    pub(super) fn add_resend(&mut self, cx: &Context, key: &Key, sender_conn: ConnId) -> bool {
        let Some(receiver) = current_receiver(cx, key) else { return false };
        let Some(receiver) = cx.roster.connected(receiver) else { return false };
        let Some(original) = self.unconfirmed.get_mut(receiver.conn, key) else { return false };

        if original.sender_conn == sender_conn {
            original.statuses_owed += 1;
        } else {
            // The sender has reconnected, and its old connection can be told nothing.
            original.sender_conn = sender_conn;
            original.statuses_owed = 1;
        }
        true
    }

    /// Handles a `message_receipt` frame from `receiver`.
    pub(crate) fn handle_receipt(
        &mut self,
        cx: &mut Context,
        receiver: Connected,
        receipt: Raw,
    ) -> Result<(), Malformed> {
        let Receipt { message_id, status, .. } = decode(receipt)?;

        // The delivery status goes first, so that the sender gets it ahead of the receipt.
        if confirms_delivery(status)
            && let Some(message) = self.unconfirmed.take_oldest_with_id(receiver.conn, &message_id)
        {
            message.acceptance.close_answered_ask(cx);
            send_owed_statuses(cx, &message, Ok(message.acceptance.status));
        }

        // A receipt has no answer, so one for a message that is unknown or forgotten is dropped.
        let Some(key) = cx.history.find_received(receiver.id, &message_id) else { return Ok(()) };
        if current_receiver(cx, &key) != Some(receiver.id) {
            return Ok(());
        }

        // `Injected` means that the message has reached the receiver's user, and `Queued` that it
        // has not yet. The graph shows which asks are unread.
        if matches!(status, ReceiptStatus::Queued | ReceiptStatus::Injected) {
            let is_read = status == ReceiptStatus::Injected;
            cx.waits.set_ask_read(&key, is_read);
        }
        if let Some(sender) = cx.roster.connected(key.session) {
            let from = Cow::Borrowed(receiver.profile);
            let frame = BrokerFrame::MessageReceipt { from, receipt };
            cx.conns.send_if_room(sender.conn, &frame.encode());
        }
        Ok(())
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.unconfirmed.next_deadline()
    }

    /// Fails the messages whose receipt is overdue.
    pub(crate) fn handle_timeout(&mut self, cx: &mut Context) {
        while let Some(message) = self.unconfirmed.take_overdue(cx.now.instant) {
            let millis = cx.config.receipt_timeout.as_millis();
            let reason = format!("Receiver did not confirm receipt within {millis}ms");
            fail_unconfirmed(cx, &message, Code::EReceiptTimeout.with_reason(reason));
        }
    }

    /// Fails the messages that wait for a receipt from a connection that has ended.
    pub(crate) fn disconnect(&mut self, cx: &mut Context, receiver_conn: ConnId) {
        while let Some(message) = self.unconfirmed.take_any_sent_to(receiver_conn) {
            let reason = "Receiver disconnected before confirming receipt";
            fail_unconfirmed(cx, &message, Code::EReceiverDisconnected.with_reason(reason));
        }
    }
}

/// Whether a receipt from `receiver` is for a message that another session has sent it, or has the
/// id of a system message. The broker does not remember those, so it takes any such id on trust.
pub(crate) fn is_receipt_for_delivered_message(
    history: &History,
    receiver: SessionId,
    receipt: Raw,
) -> bool {
    let Ok(Receipt { message_id, .. }) = decode(receipt) else { return false };
    message_id.starts_with(pi::SYSTEM_MESSAGE_ID_PREFIX)
        || history.find_received(receiver, &message_id).is_some()
}

/// Whether a receipt with this status says that the message has arrived.
fn confirms_delivery(status: ReceiptStatus) -> bool {
    matches!(
        status,
        ReceiptStatus::ReceiverReceived
            | ReceiptStatus::Acknowledged
            | ReceiptStatus::Queued
            | ReceiptStatus::Injected
    )
}

/// Tells a sender that its message may or may not have arrived. An ask loses its edge but can still
/// be answered, and a resend is delivered again.
fn fail_unconfirmed(cx: &mut Context, message: &UnconfirmedMessage, refusal: Box<Refusal>) {
    cx.waits.detach_ask(cx.now.instant, &message.key);
    cx.history.set_refusal(&message.key, refusal.clone());
    send_owed_statuses(cx, message, Err(refusal));
}

fn send_owed_statuses(cx: &mut Context, message: &UnconfirmedMessage, status: DeliveryStatus) {
    // The connection may have closed, or registered as another session.
    if cx.conns.session(message.sender_conn) != Some(message.key.session) {
        return;
    }
    let frame = status_frame(&message.key.id, status);
    for _ in 0..message.statuses_owed {
        cx.conns.notify(message.sender_conn, &frame);
    }
}
