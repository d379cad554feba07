//! Lets a sender take a message back, by cancelling it or by superseding it with a new one.

use alloc::borrow::Cow;
use alloc::string::String;

use super::{current_receiver, status_frame};
use crate::broker::context::Context;
use crate::broker::history::Hold;
use crate::broker::identity::Connected;
use crate::broker::key::Key;
use crate::broker::mail::Mailer;
use crate::frame::{BrokerFrame, Code, Control, ControlAction, Lenient, Profile};

/// How a sender takes a message back.
#[derive(Clone, Copy)]
pub(crate) enum Retraction<'a> {
    Cancel,
    Supersede { new_id: &'a str },
}

/// Handles a `cancel_message` frame, and returns the frame that answers it.
pub(crate) fn cancel(
    cx: &mut Context,
    mailer: &mut Mailer,
    sender: Connected,
    message_id: &str,
) -> String {
    let key = Key::new(sender.id, message_id);
    let is_cancelled = retract(cx, mailer, sender, &key, Retraction::Cancel);
    if !is_cancelled {
        let reason = "Message cannot be cancelled by this session";
        return status_frame(message_id, Err(Code::ENotCancellable.with_reason(reason)));
    }

    BrokerFrame::done(message_id, Ok(())).encode()
}

/// Takes a message back: deletes its mail or closes its ask, has resends of it refused, and tells
/// its receiver. Returns false if the broker neither holds the message nor can reach its receiver.
pub(super) fn retract(
    cx: &mut Context,
    mailer: &mut Mailer,
    sender: Connected,
    key: &Key,
    retraction: Retraction,
) -> bool {
    let now = cx.now.instant;
    let receiver = current_receiver(cx, key).and_then(|id| cx.roster.connected(id));
    let hold = cx.history.get(now, key).and_then(|record| record.hold);
    match (hold, receiver) {
        (None, None) => return false,
        (None, Some(_)) => {}
        (Some(Hold::Mail(number)), _) => mailer.delete(cx, number),
        // The receiver gets its `message_control` below, and must not get a second one.
        (Some(Hold::Ask), Some(_)) => cx.waits.withdraw_ask_without_control(now, cx.roster, key),
        (Some(Hold::Ask), None) => cx.waits.withdraw_ask(now, cx.roster, key),
    }

    let refusal = match retraction {
        Retraction::Cancel => {
            Code::EDeliveryCancelled.with_reason("Message was cancelled by its sender")
        }
        Retraction::Supersede { .. } => {
            Code::EDeliverySuperseded.with_reason("Message was superseded by a later one")
        }
    };
    cx.history.set_refusal(key, refusal);

    if let Some(receiver) = receiver {
        let frame = control_frame(cx.now.unix_ms, sender.profile, &key.id, retraction);
        cx.conns.notify(receiver.conn, &frame);
    }
    true
}

/// The `message_control` frame that tells a receiver that a message has been taken back.
pub(crate) fn control_frame(
    now_ms: u64,
    sender: &Profile,
    message_id: &str,
    retraction: Retraction,
) -> String {
    let (action, superseded_by) = match retraction {
        Retraction::Cancel => (ControlAction::Cancel, None),
        Retraction::Supersede { new_id } => (ControlAction::Supersede, Some(new_id.into())),
    };
    let control = Control {
        action: Lenient(Some(action)),
        message_id: message_id.into(),
        superseded_by,
        timestamp: Lenient(Some(now_ms)),
    };
    BrokerFrame::MessageControl { from: Cow::Borrowed(sender), control }.encode()
}
