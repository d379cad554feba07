//! The path of a message: its checks, its delivery, and what can follow it.
//!
//! Each `send` is answered with one *delivery status*, which is a `delivered` or a
//! `delivery_failed` frame. A send that fails a check, or is deferred, is not delivered and adds no
//! wait. One that fails for want of a receipt may have been delivered. The one exception is a `quiet`
//! ask, which gets no status if it is passed on at once. That saves a write, and wakes nobody.
//!
//! | File | Job |
//! | --- | --- |
//! | `request.rs` | Checks the fields of a `send` frame |
//! | `routing.rs` | Finds the receiver, detects resends, and chooses one of the next two |
//! | `direct.rs` | Passes on an ask, or the reply that an asker waits for, in memory |
//! | `saving.rs` | Saves any other message as mail, and accepts it once it is on the disk |
//! | `receipts.rs`, `unconfirmed.rs` | Passes on receipts, and holds back the statuses that wait for one |
//! | `retract.rs` | Cancels or supersedes a message |

mod direct;
mod receipts;
mod request;
mod retract;
mod routing;
mod saving;
mod unconfirmed;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;

use unwedge_core::SessionId;

pub(crate) use self::receipts::is_receipt_for_delivered_message;
use self::request::{SendRequest, parse_message};
pub(crate) use self::retract::{Retraction, cancel, control_frame};
pub(crate) use self::saving::SavingMail;
use self::unconfirmed::Unconfirmed;
use super::context::Context;
use super::identity::Connected;
use super::key::Key;
use super::mail::Mailer;
use crate::frame::{Accepted, BrokerFrame, Checked, Code, DeliveryStatus, Object};
use crate::limits;
use crate::store::JobId;

/// The `messageId` in the refusal of a message that is too malformed to be trusted for its id.
const UNKNOWN_ID: &str = "unknown";

/// Where a `send` stands among its connection's requests.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SendPosition {
    /// The connection waits for no disk job.
    First,
    /// Earlier mail from the connection is still being saved. Only more mail may go on, to share
    /// its sync. Anything else would overtake that mail.
    BehindMail,
}

/// What has come of a `send`.
pub(crate) enum SendOutcome {
    /// This is the frame of its delivery status.
    Status(String),
    /// It is an ask that is delivered, and its sender wants no status for that.
    Quiet,
    /// It is delivered, and its status will be sent when its receiver's receipt comes.
    AwaitingReceipt,
    /// It is mail that this job saves. [`Messages::handle_saved`] then gives its status.
    Saving(JobId, Box<SavingMail>),
    /// It is to be handled again once the connection's earlier mail is saved.
    RetryAfterMail,
    /// It is to be handled again after this job, which may make room for it.
    RetryAfterJob(JobId),
}

/// What takes effect once a message counts as accepted: its sender gets a status, and if it is a
/// reply, its ask is closed. That is at once, unless the receiver has promised a receipt
/// (`receipts.rs`).
#[derive(Clone, Debug)]
struct Acceptance {
    /// The delivery status for its sender.
    status: Accepted,
    /// The ask that it closes, if it is a reply.
    answered_ask: Option<Key>,
}

/// Handles `send` frames and receipts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Messages {
    unconfirmed: Unconfirmed,
}

impl Messages {
    /// Handles a `send` frame.
    pub(crate) fn send(
        &mut self,
        cx: &mut Context,
        mailer: &mut Mailer,
        sender: Connected,
        position: SendPosition,
        frame: &Object,
    ) -> SendOutcome {
        let outcome = match parse_message(frame) {
            Ok(message) => {
                let result = match SendRequest::parse(cx.config, sender, frame, &message) {
                    Ok(request) => self.route(cx, mailer, request, position),
                    Err(refusal) => Err(refusal),
                };
                match result {
                    Ok(outcome) => outcome,
                    Err(refusal) => SendOutcome::Status(status_frame(&message.id, Err(refusal))),
                }
            }
            Err(fault) => SendOutcome::Status(status_frame(UNKNOWN_ID, Err(fault.into()))),
        };

        // A status must not overtake those of the connection's earlier mail, so it is dropped here,
        // and the frame is handled again later. That is safe: a send behind mail gets a status at
        // once only if it is refused or is a resend, and neither changes anything.
        if position == SendPosition::BehindMail && matches!(outcome, SendOutcome::Status(_)) {
            return SendOutcome::RetryAfterMail;
        }
        outcome
    }

    pub(crate) fn assert_invariants(&self) {
        self.unconfirmed.assert_invariants();
    }
}

impl Acceptance {
    /// If the message is a reply, closes the ask that it answers, which ends the asker's edge.
    fn close_answered_ask(&self, cx: &mut Context) {
        if let Some(ask) = &self.answered_ask {
            cx.waits.close_ask_by_reply(cx.now.instant, ask);
        }
    }
}

fn status_frame(message_id: &str, status: DeliveryStatus) -> String {
    BrokerFrame::delivery_status(message_id, status).encode()
}

/// Refuses a message whose `message` frame would be too large for its receiver.
fn check_frame_size(frame: &str) -> Checked<()> {
    if frame.len() > limits::FRAME {
        return Err(Code::ETooLarge.with_reason(format!(
            "Message too large: {} bytes with the broker's fields, and the limit is {}",
            frame.len(),
            limits::FRAME
        )));
    }
    Ok(())
}

/// The session that a message was delivered to, if neither it nor the sender has left since. Only
/// then can the message get receipts, or be cancelled or superseded at its receiver.
fn current_receiver(cx: &Context, key: &Key) -> Option<SessionId> {
    let record = cx.history.get(cx.now.instant, key)?;
    let receiver = record.receiver?;
    let delivered_at = record.delivered_at?;
    let both_have_stayed = cx.roster.has_stayed_since(key.session, delivered_at)
        && cx.roster.has_stayed_since(receiver, delivered_at);
    if both_have_stayed { Some(receiver) } else { None }
}
