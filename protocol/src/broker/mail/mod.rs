//! The life of mail, from its save to its end.
//!
//! Each piece of mail has a *number*, which gives the order of all mail and names its file. It goes
//! through these states:
//!
//! | State | Meaning | Entered by |
//! | --- | --- | --- |
//! | saving | Its file is being written, and its sender has no status yet. | [`Mailer::begin_save`] |
//! | waiting | It is on the disk, and in its receiver's mailbox. | [`Mailer::accept`], or a disconnect |
//! | sent | It is queued on its receiver's connection, or has been written to it. | `delivery.rs` |
//!
//! Accepted mail ends in one of two functions. [`Mailer::delete`] is for mail that has arrived, or
//! that its sender has taken back. [`Mailer::bounce`] is for undeliverable mail, and tells its
//! sender.
//!
//! Only an index stays in memory (`mailboxes.rs`). Mail that cannot be sent at once is read back
//! from its file (`loading.rs`).

mod attempts;
mod bounces;
mod delivery;
mod loading;
mod mailboxes;
mod stored;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use unwedge_core::SessionId;

use self::attempts::Attempts;
use self::bounces::Bounces;
pub(crate) use self::delivery::InboxRoom;
use self::loading::Load;
use self::mailboxes::{Mail, Mailboxes};
pub(crate) use self::stored::{FrameDetails, StoredMail, file_name, parse_file_name};
use super::context::Context;
use super::history::{Fingerprint, Hold, Record};
use super::key::Key;
use super::roster::Roster;
use crate::frame::{Accepted, BounceCause, Checked, Delivery, Malformed};
use crate::limits::{self, is_expired};
use crate::store::{
    self, DEAD_LETTER_FOLDER, DiskJobs, Job, JobId, JobOutput, JobResult, RecordError,
};

/// Mail that an earlier broker has stored.
pub(crate) struct RestoredMail {
    pub(crate) number: u64,
    pub(crate) sender: SessionId,
    pub(crate) receiver: SessionId,
    pub(crate) stored: StoredMail,
}

/// Holds all mail, and moves it between the disk and its receivers.
///
/// # Invariants
///
/// - The owner of each mailbox is in the roster, and is connected if any of its mail counts as
///   sent.
/// - Only mail that is in a mailbox has a count of attempts.
/// - Sessions wait for a load only while another load runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mailer {
    mailboxes: Mailboxes,
    attempts: Attempts,
    bounces: Bounces,
    /// The latest job that saves mail, while it runs.
    last_save: Option<JobId>,
    /// The number of the mail that each running job copies to the folder of dead letters.
    dead_letter_jobs: BTreeMap<JobId, u64>,
    running_load: Option<Load>,
    /// The sessions whose mail is to be loaded next, in turn.
    load_queue: VecDeque<SessionId>,
    /// The broker is stopping, and sends no more mail.
    is_stopped: bool,
}

/// Taking mail in.
impl Mailer {
    pub(crate) fn new(now_ms: u64) -> Self {
        Self { mailboxes: Mailboxes::new(now_ms), ..Self::default() }
    }

    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        &self.mailboxes
    }

    /// The counters for `status`.
    pub(crate) fn counters(&self) -> [(&'static str, usize); 3] {
        [
            ("queued_mail", self.mailboxes.total().count),
            ("unsaved_messages", self.mailboxes.unsaved().count),
            ("messages_lost", self.bounces.total()),
        ]
    }

    /// The job that new mail must wait for, if too much mail is on its way to the disk.
    pub(crate) fn save_to_wait_for(&self) -> Option<JobId> {
        if self.mailboxes.unsaved().bytes >= limits::UNSAVED { self.last_save } else { None }
    }

    /// Begins to save new mail under [`Mailboxes::next_number`], if its mailbox has room. After the
    /// returned job, the caller must call [`Self::accept`] or [`Self::discard_unaccepted`].
    pub(crate) fn begin_save(
        &mut self,
        cx: &mut Context,
        key: Key,
        receiver: SessionId,
        stored: StoredMail,
    ) -> Checked<JobId> {
        self.mailboxes.check_room(receiver, cx.reachable(receiver), stored.size())?;

        let number = self.mailboxes.next_number();
        let name = file_name(number);
        let contents = store::write(&stored);
        self.mailboxes.insert(number, Mail::new(key, receiver, stored));

        let job = cx.disk.start(Job::SaveMail { name, contents });
        self.last_save = Some(job);
        Ok(job)
    }

    /// Has mail that has been saved wait for its receiver, and sends it now if that is possible.
    pub(crate) fn accept(&mut self, cx: &mut Context, number: u64) {
        let Some(&Mail { owner, .. }) = self.mailboxes.get(number) else { return };
        self.mailboxes.mark_saved(number);
        // The contents are still in memory, so mail that can go at once is not read back from the
        // disk.
        self.forward_and_deliver(cx, owner, &[]);
        self.mailboxes.unload(number);
    }

    /// Drops mail that was being saved, and will not be accepted.
    pub(crate) fn discard_unaccepted(&mut self, cx: &mut Context, number: u64) {
        // Even a save that has failed can leave a file, if only its last sync failed.
        if self.remove(cx.disk, number).is_some() {
            delete_file(cx.disk, number);
        }
    }

    /// Takes back mail that an earlier broker has stored.
    pub(crate) fn restore(
        &mut self,
        cx: &mut Context,
        mail: RestoredMail,
    ) -> Result<(), Malformed> {
        let RestoredMail { number, sender, receiver, stored } = mail;
        let message = stored.message()?;
        let key = Key::new(sender, &message.id);
        let fingerprint = Fingerprint::of(&stored.to.id, &message);

        // Another file has this message already. This one is from a resend, and the last broker
        // ended before it could delete it.
        if let Some(Ok(_)) = cx.history.status_of_resend(cx.now.instant, &key, fingerprint) {
            delete_file(cx.disk, number);
            return Ok(());
        }

        let status = Accepted { delivery: Delivery::Queued, timing: stored.timing() };
        let record = Record::accepted(fingerprint, status, receiver, Some(Hold::Mail(number)));
        cx.history.insert(cx.now.instant, &key, record);

        let is_for_one_shot = stored.to.one_shot;
        self.mailboxes.insert(number, Mail::new(key, receiver, stored));
        self.mailboxes.mark_saved(number);
        self.mailboxes.unload(number);
        if is_for_one_shot {
            self.bounce(cx, number, BounceCause::NoMailbox);
        }
        Ok(())
    }

    /// Takes back the counts of attempts, after the mail.
    pub(crate) fn restore_attempts(
        &mut self,
        cx: &mut Context,
        contents: &[u8],
    ) -> Result<(), RecordError> {
        self.attempts.restore(cx.disk, contents, &self.mailboxes)
    }

    /// Takes the result of any disk job, and acts on it if the job was for mail.
    ///
    /// Returns the result for the connections that wait for the job. Each gets a copy, so the files
    /// that a load has read are left out of it.
    pub(crate) fn handle_job_done(
        &mut self,
        cx: &mut Context,
        job: JobId,
        result: JobResult,
    ) -> JobResult {
        if self.is_running_load(job) {
            self.finish_load(cx, result);
            return Ok(JobOutput::Nothing);
        }

        if self.last_save == Some(job) {
            self.last_save = None;
        }
        // If a dead letter could not be copied, its file stays in the mail folder, where the next
        // broker finds it.
        if let Some(number) = self.dead_letter_jobs.remove(&job)
            && result.is_ok()
        {
            delete_file(cx.disk, number);
        }
        result
    }
}

/// The end of mail.
impl Mailer {
    /// Deletes mail that has arrived, or that its sender has taken back.
    pub(crate) fn delete(&mut self, cx: &mut Context, number: u64) {
        if let Some(mail) = self.remove(cx.disk, number) {
            cx.history.finish(cx.now.instant, &mail.key);
            delete_file(cx.disk, number);
        }
    }

    /// Removes undeliverable mail, and has its sender told.
    fn bounce(&mut self, cx: &mut Context, number: u64, cause: BounceCause) {
        let Some(mail) = self.remove(cx.disk, number) else { return };
        // If the sender reacts by sending the message again, that must not count as a resend.
        cx.history.forget(&mail.key);
        match cause {
            BounceCause::Expired | BounceCause::NoMailbox => delete_file(cx.disk, number),
            // The next broker may be able to read the file.
            BounceCause::Unreadable => {}
            // This is a dead letter. `handle_job_done` deletes the file once its copy is saved.
            BounceCause::SetAside => {}
        }
        self.bounces.add(cx.roster, mail, cause);
    }

    /// Moves mail that has been attempted too often to the folder of dead letters, and bounces it.
    /// The mail must be loaded.
    fn dead_letter(&mut self, cx: &mut Context, number: u64) {
        if let Some(Mail { contents: Some(stored), .. }) = self.mailboxes.get(number) {
            let path = format!("{DEAD_LETTER_FOLDER}/{}", file_name(number));
            let job = cx.disk.start(Job::Save(Vec::from([(path, store::write(stored))])));
            self.dead_letter_jobs.insert(job, number);
        } else {
            debug_assert!(false, "the dead letter {number} is not loaded");
        }
        self.bounce(cx, number, BounceCause::SetAside);
    }

    /// Bounces the waiting mail that has grown too old.
    pub(crate) fn bounce_expired(&mut self, cx: &mut Context) {
        let now_ms = cx.now.unix_ms;
        for number in self.mailboxes.find_waiting(|_, mail| is_expired(now_ms, mail.queued_at)) {
            self.bounce(cx, number, BounceCause::Expired);
        }
    }

    /// Bounces the waiting mail whose file has been deleted. `is_missing` is given each file's
    /// name.
    pub(crate) fn bounce_missing(&mut self, cx: &mut Context, is_missing: impl Fn(&str) -> bool) {
        for number in self.mailboxes.find_waiting(|number, _| is_missing(&file_name(number))) {
            self.bounce(cx, number, BounceCause::Unreadable);
        }
    }

    /// Tells one sender of mail that has bounced, if there is any. Returns a line for the log.
    pub(crate) fn send_next_bounce(&mut self, cx: &mut Context) -> Option<String> {
        self.bounces.send_next(cx)
    }

    /// Removes mail from memory, and leaves its file.
    fn remove(&mut self, disk: &mut DiskJobs, number: u64) -> Option<Mail> {
        self.attempts.set(disk, number, 0);
        self.mailboxes.remove(number)
    }

    pub(crate) fn assert_invariants(&self, roster: &Roster) {
        self.mailboxes.assert_invariants();
        for owner in self.mailboxes.owners() {
            assert!(roster.identity(owner).is_some(), "a session with mail is forgotten");
            let is_connected = roster.connected(owner).is_some();
            assert!(is_connected || !self.mailboxes.has_sent(owner), "sent mail was not requeued");
        }
        for number in self.attempts.numbers() {
            assert!(self.mailboxes.get(number).is_some(), "attempts outlast the mail {number}");
        }
        assert!(self.running_load.is_some() || self.load_queue.is_empty(), "no load is running");
    }
}

fn delete_file(disk: &mut DiskJobs, number: u64) {
    disk.start(Job::Remove { path: stored::path(number) });
}
