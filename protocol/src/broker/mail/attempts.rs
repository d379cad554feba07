//! How often a receiver has begun to handle each piece of mail without acknowledging it.
//!
//! The receiver does the counting, and reports it. If the broker counted deliveries, it would also
//! blame all the mail that waits behind the one message that kills the receiver.
//!
//! The counts are stored. If the receiver is the only session, the broker exits for being idle each
//! time that the receiver dies, and counts in memory would never reach the limit.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::mailboxes::Mailboxes;
use crate::store::{self, ATTEMPTS_FILE, DiskJobs, Job, RecordError};

/// The payload of `attempts.json`.
#[derive(Serialize, Deserialize)]
struct StoredAttempts<'a> {
    attempts: Cow<'a, BTreeMap<u64, u32>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Attempts {
    /// By the mail's number. Mail that has had no attempt is left out.
    counts: BTreeMap<u64, u32>,
    /// Whether the file may exist. It is deleted when no count is left.
    has_file: bool,
}

impl Attempts {
    /// Takes back the file's counts, for the mail that is still in `mailboxes`.
    pub(super) fn restore(
        &mut self,
        disk: &mut DiskJobs,
        contents: &[u8],
        mailboxes: &Mailboxes,
    ) -> Result<(), RecordError> {
        self.has_file = true;
        let result = self.add_stored_counts(contents, mailboxes);
        self.delete_file_if_empty(disk);
        result
    }

    fn add_stored_counts(
        &mut self,
        contents: &[u8],
        mailboxes: &Mailboxes,
    ) -> Result<(), RecordError> {
        let stored: StoredAttempts = store::read(contents)?;
        for (&number, &count) in stored.attempts.iter() {
            if mailboxes.get(number).is_some() {
                self.counts.insert(number, count);
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, number: u64) -> u32 {
        self.counts.get(&number).copied().unwrap_or(0)
    }

    /// The numbers of the mail that has a count.
    pub(super) fn numbers(&self) -> impl Iterator<Item = u64> {
        self.counts.keys().copied()
    }

    /// Sets a count in memory. Only [`Self::save`] stores it.
    pub(super) fn set(&mut self, disk: &mut DiskJobs, number: u64, count: u32) {
        if count == 0 {
            self.counts.remove(&number);
            self.delete_file_if_empty(disk);
        } else {
            self.counts.insert(number, count);
        }
    }

    pub(super) fn save(&mut self, disk: &mut DiskJobs) {
        let contents = store::write(&StoredAttempts { attempts: Cow::Borrowed(&self.counts) });
        disk.start(Job::Save(Vec::from([(ATTEMPTS_FILE.into(), contents)])));
        self.has_file = true;
    }

    fn delete_file_if_empty(&mut self, disk: &mut DiskJobs) {
        if self.has_file && self.counts.is_empty() {
            disk.start(Job::Remove { path: ATTEMPTS_FILE.into() });
            self.has_file = false;
        }
    }
}
