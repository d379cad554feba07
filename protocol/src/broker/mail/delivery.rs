//! Sends waiting mail to its receivers, and takes their acknowledgements.
//!
//! Sent mail stays in its mailbox until it is known to have arrived. For an unwedge client that is
//! when it acknowledges the mail. A pi client acknowledges nothing, so its mail counts as arrived
//! once it is written to the socket. If the connection ends first, the mail is requeued.

use alloc::vec::Vec;

use unwedge_core::{MAX_ATTEMPTS, SessionId};

use super::{FrameDetails, Mailer};
use crate::broker::context::Context;
use crate::broker::identity::Connected;
use crate::frame::BounceCause;
use crate::limits::{self, is_expired};
use crate::store::JobId;

/// Whether a connected session can be given an ask now. Its *inbox* is the messages that are on
/// their way to it, or that its client has got and its user has not yet read.
pub(crate) enum InboxRoom {
    Available,
    /// Mail that must go first is being loaded. Check again after this job.
    UnknownUntil(JobId),
    Full,
}

/// How much of a session's mail to load from the disk.
#[derive(Clone, Copy, PartialEq)]
enum ReadAhead {
    /// Only enough to keep its connection busy. The rest takes no memory while it is on the disk.
    Limited,
    /// All that its inbox has room for, because an ask waits behind that mail.
    Unlimited,
}

/// Sending mail.
impl Mailer {
    /// Sends as much of a session's waiting mail as fits, and tells whether an ask can follow. An
    /// ask must not overtake mail.
    pub(crate) fn make_room_in_inbox(
        &mut self,
        cx: &mut Context,
        receiver: Connected,
    ) -> InboxRoom {
        if self.mailboxes.has_waiting(receiver.id) {
            self.send_waiting(cx, receiver, ReadAhead::Unlimited);
        }

        if !cx.conns.has_room_in_inbox(receiver.conn) {
            return InboxRoom::Full;
        }
        if !self.mailboxes.has_waiting(receiver.id) {
            return InboxRoom::Available;
        }
        match self.load_awaited_by(receiver.id) {
            Some(job) => InboxRoom::UnknownUntil(job),
            // Mail still waits and no load will send it, as when the broker is stopping.
            None => InboxRoom::Full,
        }
    }

    /// Moves mail on after `session` has connected, left, changed its name or been given mail.
    ///
    /// Any of those can change where mail is forwarded, among the sessions that have its name and
    /// folder. `shared_old_name` are the sessions that had its name and folder before a change.
    pub(crate) fn forward_and_deliver(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        shared_old_name: &[SessionId],
    ) {
        let roster = cx.roster;
        let share_name = roster.with_same_name_and_folder(session);

        let mut receivers = Vec::new();
        for &owner in shared_old_name.iter().chain(&share_name).chain([&session]) {
            if self.mailboxes.has_waiting(owner)
                && roster.connected(owner).is_none()
                && let Some(receiver) = roster.forwarding_target(owner)
            {
                self.forward(cx, owner, receiver);
                receivers.push(receiver.id);
            }
        }

        // Nothing is sent until all is forwarded, so that mail from several mailboxes keeps its
        // order.
        for receiver in receivers {
            self.deliver_more(cx, receiver);
        }
        self.deliver_more(cx, session);
    }

    /// Moves the waiting mail of a disconnected session to the mailbox of `receiver`.
    fn forward(&mut self, cx: &mut Context, owner: SessionId, receiver: Connected) {
        let mut numbers = Vec::new();
        for (number, mail) in self.mailboxes.waiting(owner) {
            // A session that restarts under a new id must not get what it sent to its old one.
            // `receiver` has a chosen name, as `is_from` needs, since mail is forwarded by name.
            if !mail.is_from(receiver) {
                cx.history.mark_forwarded(&mail.key, receiver.id);
                numbers.push(number);
            }
        }
        for number in numbers {
            self.mailboxes.transfer(number, receiver.id);
        }
    }

    /// Sends a session more of its waiting mail, if it is connected and has room.
    pub(crate) fn deliver_more(&mut self, cx: &mut Context, session: SessionId) {
        if let Some(receiver) = cx.roster.connected(session) {
            self.send_waiting(cx, receiver, ReadAhead::Limited);
        }
    }

    /// Sends waiting mail in order, until the inbox is full or the next mail has to be loaded.
    fn send_waiting(&mut self, cx: &mut Context, receiver: Connected, read_ahead: ReadAhead) {
        let now_ms = cx.now.unix_ms;
        while !self.is_stopped && cx.conns.has_room_in_inbox(receiver.conn) {
            let Some((number, mail)) = self.mailboxes.waiting(receiver.id).next() else { return };
            if is_expired(now_ms, mail.queued_at) {
                self.bounce(cx, number, BounceCause::Expired);
                continue;
            }

            // Mail is loaded even if it has had too many attempts, because `dead_letter` below
            // writes its copy from memory.
            if mail.contents.is_none() {
                // A busy connection needs no load yet: `handle_written` comes back here as its
                // output drains.
                let is_busy = cx.conns.backlog(receiver.conn) >= limits::MAIL_READ;
                if read_ahead == ReadAhead::Unlimited || !is_busy {
                    self.request_load(cx.disk, receiver.id);
                }
                return;
            }

            let attempts = self.attempts.get(number);
            if attempts >= MAX_ATTEMPTS {
                self.dead_letter(cx, number);
                continue;
            }

            let details =
                FrameDetails { number, attempts, now_ms, dialect: receiver.identity.dialect };
            let Some(frame) = mail.frame(details) else {
                self.bounce(cx, number, BounceCause::Unreadable);
                continue;
            };
            cx.deliver(&mail.key, receiver, &frame);

            // Queueing a frame can evict a stalled reader, and then the mail must go on waiting.
            if !cx.conns.is_writable(receiver.conn) {
                return;
            }
            let backlog = cx.conns.backlog(receiver.conn) as u64;
            let end_of_frame = cx.conns.written_bytes(receiver.conn) + backlog;
            self.mailboxes.mark_sent(number, end_of_frame);
        }
    }
}

/// What becomes of sent mail.
impl Mailer {
    /// After a write to a session, deletes the mail that has reached a pi client, and sends more.
    pub(crate) fn handle_written(&mut self, cx: &mut Context, session: SessionId) {
        if let Some(receiver) = cx.roster.connected(session)
            && !receiver.identity.is_unwedge_client()
        {
            let written_bytes = cx.conns.written_bytes(receiver.conn);
            for number in self.mailboxes.written(session, written_bytes) {
                self.delete(cx, number);
            }
        }
        self.deliver_more(cx, session);
    }

    /// Deletes mail that its receiver has handled. This and the next two methods ignore a number
    /// that is not in the receiver's mailbox, as its sender may have cancelled that mail meanwhile.
    pub(crate) fn acknowledge(&mut self, cx: &mut Context, receiver: SessionId, number: u64) {
        if self.mailboxes.is_accepted_for(receiver, number) {
            self.delete(cx, number);
        }
    }

    /// Notes how often a receiver has begun to handle some mail.
    pub(crate) fn set_attempts(
        &mut self,
        cx: &mut Context,
        receiver: SessionId,
        number: u64,
        attempts: u32,
    ) {
        if self.mailboxes.is_accepted_for(receiver, number) {
            self.attempts.set(cx.disk, number, attempts.min(MAX_ATTEMPTS));
        }
    }

    /// Makes a dead letter of mail that its receiver will never handle.
    pub(crate) fn reject(&mut self, cx: &mut Context, receiver: SessionId, number: u64) {
        if self.mailboxes.is_accepted_for(receiver, number) {
            // `send_waiting` makes a dead letter of any mail with this count, once it has loaded
            // that mail.
            self.attempts.set(cx.disk, number, MAX_ATTEMPTS);
            self.mailboxes.mark_waiting(number);
            self.deliver_more(cx, receiver);
        }
    }

    /// Requeues the mail of a session whose connection has ended or been replaced. A one-shot
    /// client keeps no mailbox, so its mail bounces.
    pub(crate) fn disconnect(&mut self, cx: &mut Context, session: SessionId) {
        let numbers = self.mailboxes.accepted(session);
        let is_one_shot = cx.roster.is_one_shot(session);
        for &number in &numbers {
            if is_one_shot {
                self.bounce(cx, number, BounceCause::NoMailbox);
            } else {
                self.mailboxes.mark_waiting(number);
            }
        }

        // The broker may now exit for being idle, and the counts must outlast it.
        if numbers.iter().any(|&number| self.attempts.get(number) > 0) {
            self.attempts.save(cx.disk);
        }
    }

    /// Sends no more mail, and treats each unwedge client as disconnected, which saves its counts
    /// of attempts.
    pub(crate) fn stop(&mut self, cx: &mut Context) {
        self.is_stopped = true;
        let owners: Vec<_> = self.mailboxes.owners().collect();
        for owner in owners {
            // A pi client's mail stays sent. If the driver's final write gets it out,
            // `handle_written` deletes it.
            if let Some(session) = cx.roster.connected(owner)
                && session.identity.is_unwedge_client()
            {
                self.disconnect(cx, owner);
            }
        }
    }
}
