//! Taking back the files that an earlier broker has stored, and leaving files for the next one.

use alloc::string::String;
use alloc::vec::Vec;

use super::Router;
use crate::Now;
use crate::broker::context::context;
use crate::broker::mail::{self, RestoredMail, StoredMail};
use crate::broker::roster::StoredRoster;
use crate::broker::waits::{StoredSlot, slot_record_path};
use crate::store::{self, Job, RecordError};

impl Router {
    /// Takes back the list of sessions from [`Self::sessions_record`]. Call it before restoring mail.
    pub fn restore_sessions(&mut self, contents: &[u8]) -> Result<(), RecordError> {
        let roster: StoredRoster = store::read(contents)?;
        for stored in &roster.sessions {
            self.restore_session(&stored.session, stored.left_at);
        }
        Ok(())
    }

    /// Takes back the file `name` of the mail folder, unless the router has that mail already.
    pub fn restore_mail(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let stored = StoredMail::read(contents)?;
        let number = mail::parse_file_name(name)?;
        if self.mailer.mailboxes().get(number).is_some() {
            return Ok(());
        }

        // After a crash, the list of sessions may lack these two. They then count as having left
        // when the mail was queued.
        let sender = self.restore_session(&stored.sender, stored.queued_at);
        let receiver = self.restore_session(&stored.to, stored.queued_at);
        let mail = RestoredMail { number, sender, receiver, stored };
        let result = self.mailer.restore(context!(self), mail);
        // A one-shot client was added to the roster only to give the mail its key and its owner.
        self.forget_if_one_shot(sender);
        self.forget_if_one_shot(receiver);
        result.map_err(RecordError::from)
    }

    /// Takes back the file that counts how often each piece of mail has been attempted without
    /// being acknowledged. Call it after restoring mail.
    pub fn restore_attempts(&mut self, contents: &[u8]) -> Result<(), RecordError> {
        self.mailer.restore_attempts(context!(self), contents)
    }

    /// Takes back the record `name` of the slots folder, and deletes it if it is of no use. Call it
    /// before [`Self::restore_held_slots_file`], after which no slot can be taken for a while.
    pub fn restore_slot(
        &mut self,
        now: Now,
        name: &str,
        contents: &[u8],
    ) -> Result<(), RecordError> {
        let remove_record = Job::RemoveUnsynced { path: slot_record_path(name) };
        let slot: StoredSlot = match store::read(contents) {
            Ok(slot) => slot,
            // A later release has written it, and can still use it.
            Err(error @ RecordError::Newer { .. }) => return Err(error),
            Err(error) => {
                self.disk.start(remove_record);
                return Err(error);
            }
        };

        let holder = self.restore_session(&slot.holder, now.unix_ms);
        let is_restored = self.waits.restore_slot(now.instant, holder, name, &slot);
        self.forget_if_one_shot(holder);
        if !is_restored {
            self.disk.start(remove_record);
        }
        Ok(())
    }

    /// Notes that the last broker has left the held-slots file. No slot is granted until its
    /// holders have had time to reclaim theirs, counted from `now`.
    pub fn restore_held_slots_file(&mut self, now: Now) {
        self.waits.restore_held_slots_file(now.instant);
    }

    /// Takes back the file `name` of the extension state folder, or the contents of its backup.
    pub fn restore_state(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        self.bus.restore_state(name, contents)
    }

    /// Delivers mail that was restored while sessions were already connected.
    pub fn handle_restored(&mut self, now: Now) {
        self.step(now, |router| {
            let owners: Vec<_> = router.mailer.mailboxes().owners().collect();
            for owner in owners {
                router.mailer.forward_and_deliver(context!(router), owner, &[]);
            }
        });
    }

    /// Writes the held-slots file again if it should exist, as after the folder was deleted.
    pub fn renew_held_slots_file(&mut self) {
        self.waits.renew_held_slots_file(&mut self.disk);
    }

    /// Bounces the waiting mail whose file has been deleted. `is_missing` is given each file's
    /// name.
    pub fn check_mail_files(&mut self, now: Now, is_missing: impl Fn(&str) -> bool) {
        self.step(now, |router| router.mailer.bounce_missing(context!(router), is_missing));
    }

    /// The names of the files of all mail.
    pub fn mail_files(&self) -> Vec<String> {
        self.mailer.mailboxes().numbers().map(mail::file_name).collect()
    }

    /// The list of sessions to store on exit, so that the next broker takes mail for them.
    pub fn sessions_record(&self, now: Now) -> String {
        store::write(&self.roster.to_stored(now.unix_ms))
    }
}
