//! Tells senders, and the log, of undeliverable mail.
//!
//! Much mail can bounce in one step, as when a mailbox expires. So bounces are collected, and those
//! with the same sender, receiver and cause are reported together.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use unwedge_core::{Inert, SessionId};

use super::mailboxes::Mail;
use crate::ConnId;
use crate::broker::context::Context;
use crate::broker::identity::Identity;
use crate::broker::roster::Roster;
use crate::frame::{
    BounceCause, BrokerFrame, Lenient, Malformed, NewSession, Object, Profile, WirePeer, encode,
};
use crate::pi::SystemMessage;

/// The most messages that one system message, or one line of the log, names. Further ones get
/// another. This many ids of the greatest length fit in a frame with room to spare.
const MAX_NAMED_MESSAGES: usize = 64;

/// What the bounces that are reported together have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    sender: SessionId,
    receiver: SessionId,
    cause: BounceCause,
}

/// The bounces of one group.
#[derive(Clone, Debug)]
struct Batch {
    /// A copy, since the roster may forget the receiver before the batch is reported.
    receiver: Identity,
    message_ids: Vec<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Bounces {
    unreported: BTreeMap<Group, Batch>,
    total: usize,
    /// How many system messages have been written, which makes their ids unique.
    system_message_count: u64,
}

impl Bounces {
    /// How much mail has bounced since the broker started.
    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn add(&mut self, roster: &Roster, mail: Mail, cause: BounceCause) {
        let group = Group { sender: mail.key.session, receiver: mail.owner, cause };
        let batch = self.unreported.entry(group).or_insert_with(|| Batch {
            // The roster has the owner of every mailbox, so the default is never used.
            receiver: roster.identity(mail.owner).cloned().unwrap_or_default(),
            message_ids: Vec::new(),
        });
        batch.message_ids.push(mail.key.id);
        self.total += 1;
    }

    /// Reports one batch to its sender, if that is connected. Returns the batch's line for the log,
    /// or `None` if there is no batch.
    pub(super) fn send_next(&mut self, cx: &mut Context) -> Option<String> {
        let (group, mut batch) = self.unreported.pop_first()?;
        if batch.message_ids.len() > MAX_NAMED_MESSAGES {
            let message_ids = batch.message_ids.split_off(MAX_NAMED_MESSAGES);
            self.unreported.insert(group, Batch { receiver: batch.receiver.clone(), message_ids });
        }

        if let Some(sender) = cx.roster.connected(group.sender) {
            if sender.identity.is_unwedge_client() {
                send_message_lost_frames(cx, sender.conn, &batch, group.cause);
            } else {
                self.send_system_message(cx, sender.conn, &batch, group.cause);
            }
        }

        let line = log_line(cx.roster, group, &batch);
        // The receiver of a dead letter gets the line too, so that its user learns why a message on
        // which it kept failing has stopped coming.
        if group.cause == BounceCause::SetAside
            && let Some(receiver) = cx.roster.connected(group.receiver)
            && receiver.identity.is_unwedge_client()
        {
            cx.conns.notify(receiver.conn, &BrokerFrame::error(&line).encode());
        }
        Some(line)
    }

    /// Tells a pi client, which knows no `message_lost`, by a message in the receiver's name.
    fn send_system_message(
        &mut self,
        cx: &mut Context,
        conn: ConnId,
        batch: &Batch,
        cause: BounceCause,
    ) {
        self.system_message_count += 1;
        let Ok(from) = minimal_profile(&batch.receiver) else {
            debug_assert!(false, "a minimal profile lacks a required field");
            return;
        };
        let text = format!(
            "a message of yours to {} was not handled, as {cause}. Message ids: {}",
            batch.receiver.peer(),
            batch.message_ids.join(", ")
        );

        let now_ms = cx.now.unix_ms;
        let id_suffix = format!("{now_ms}-{}", self.system_message_count);
        let message =
            SystemMessage { from: &from, id_suffix: &id_suffix, text: &text, reply_to: None };
        if let Some(frame) = message.frame(now_ms) {
            cx.conns.notify(conn, &frame);
        }
    }
}

fn send_message_lost_frames(cx: &mut Context, conn: ConnId, batch: &Batch, cause: BounceCause) {
    let receiver = batch.receiver.peer();
    for message_id in &batch.message_ids {
        let frame = BrokerFrame::MessageLost {
            message_id: message_id.to_string(),
            to: WirePeer::from(&receiver),
            cause: Lenient(Some(cause)),
            reason: cause.to_string(),
        };
        cx.conns.notify(conn, &frame.encode());
    }
}

fn log_line(roster: &Roster, group: Group, batch: &Batch) -> String {
    let sender = match roster.peer(group.sender) {
        Some(sender) => sender.to_string(),
        None => "a client that has left".into(),
    };
    let receiver = batch.receiver.peer();
    let ids = batch.message_ids.join(", ");
    format!("message not handled: {sender} → {receiver} ({}): {}", Inert(&ids), group.cause)
}

/// A profile for a session of which only the identity is known, with the fields that pi requires.
fn minimal_profile(identity: &Identity) -> Result<Profile, Malformed> {
    let session = encode(&NewSession {
        name: identity.name.clone(),
        cwd: identity.folder.clone(),
        model: "unknown".into(),
        pid: 0,
        started_at: 0,
        last_activity: 0,
    });
    let session = Object::parse(&session)?;
    // The profile belongs to no registration, so it has no real epoch.
    let epoch = "none";
    Profile::new(&session, &identity.id, epoch)
}
