//! How often each message has been taken and not acknowledged.
//!
//! The counts outlast the broker, which may exit for being idle each time that the receiver dies.

use crate::prelude::*;
use crate::store::{self, ATTEMPTS_FILE, Disk, Job, RecordError};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Attempts {
    /// By the mail's number. None is zero.
    attempts: BTreeMap<u64, u32>,
    #[serde(skip)]
    has_file: bool,
}

impl Attempts {
    /// Takes back the file's counts for the mail that is `known`.
    pub(super) fn restore(
        &mut self,
        disk: &mut Disk,
        contents: &[u8],
        known: impl Fn(u64) -> bool,
    ) -> Result<(), RecordError> {
        self.has_file = true;
        let stored = store::read(contents).map(|stored: Self| {
            self.attempts.extend(stored.attempts.into_iter().filter(|&(number, _)| known(number)));
        });
        self.tidy(disk);
        stored
    }

    pub(super) fn get(&self, number: u64) -> u32 {
        self.attempts.get(&number).copied().unwrap_or(0)
    }

    pub(super) fn set(&mut self, disk: &mut Disk, number: u64, attempts: u32) {
        match attempts {
            0 => self.attempts.remove(&number),
            _ => self.attempts.insert(number, attempts),
        };
        self.tidy(disk);
    }

    /// Stores the counts, if any of this mail has one.
    pub(super) fn save(&mut self, disk: &mut Disk, mut numbers: impl Iterator<Item = u64>) {
        if numbers.any(|number| self.get(number) > 0) {
            self.has_file = true;
            disk.start(Job::Save(Vec::from([(ATTEMPTS_FILE.into(), store::write(self))])));
        }
    }

    fn tidy(&mut self, disk: &mut Disk) {
        if self.attempts.is_empty() && mem::take(&mut self.has_file) {
            disk.start(Job::Remove { path: ATTEMPTS_FILE.into() });
        }
    }
}
