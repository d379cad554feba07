//! Reads waiting mail back from the disk.
//!
//! Only one load runs at a time, for one session and about [`limits::MAIL_READ`] bytes. That bounds
//! the memory that loading takes. Sessions take turns, so a large mailbox holds up no other.

use alloc::vec::Vec;

use unwedge_core::SessionId;

use super::{Mailer, StoredMail, file_name};
use crate::broker::context::Context;
use crate::frame::BounceCause;
use crate::limits;
use crate::store::{DiskJobs, Job, JobId, JobOutput, JobResult};

/// A job that reads some of one session's mail.
#[derive(Clone, Debug)]
pub(super) struct Load {
    job: JobId,
    owner: SessionId,
    numbers: Vec<u64>,
}

impl Mailer {
    /// The running load, if a session's mail is in it or is to be loaded after it.
    pub(crate) fn load_awaited_by(&self, session: SessionId) -> Option<JobId> {
        let load = self.running_load.as_ref()?;
        let is_awaited = load.owner == session || self.load_queue.contains(&session);
        if is_awaited { Some(load.job) } else { None }
    }

    pub(super) fn is_running_load(&self, job: JobId) -> bool {
        self.running_load.as_ref().is_some_and(|load| load.job == job)
    }

    /// Has a session's next mail loaded in its turn, and then sent.
    pub(super) fn request_load(&mut self, disk: &mut DiskJobs, owner: SessionId) {
        if self.load_awaited_by(owner).is_none() {
            self.load_queue.push_back(owner);
            self.start_next_load(disk);
        }
    }

    fn start_next_load(&mut self, disk: &mut DiskJobs) {
        while self.running_load.is_none()
            && let Some(owner) = self.load_queue.pop_front()
        {
            let numbers = self.next_to_load(owner);
            if !numbers.is_empty() {
                let names = numbers.iter().map(|&number| file_name(number)).collect();
                let job = disk.start(Job::LoadMail(names));
                self.running_load = Some(Load { job, owner, numbers });
            }
        }
    }

    /// The first of a session's waiting mail that is not in memory, until that makes a full load.
    fn next_to_load(&self, owner: SessionId) -> Vec<u64> {
        let mut numbers = Vec::new();
        let mut bytes = 0;
        for (number, mail) in self.mailboxes.waiting(owner) {
            if bytes >= limits::MAIL_READ {
                break;
            }
            if mail.contents.is_none() {
                numbers.push(number);
                bytes += mail.size();
            }
        }
        numbers
    }

    /// Sends the mail that the running load has read, and bounces what it could not read.
    pub(super) fn finish_load(&mut self, cx: &mut Context, result: JobResult) {
        let Some(load) = self.running_load.take() else { return };
        // If the whole job has failed, no file was read, and so all its mail bounces below.
        let files = match result {
            Ok(JobOutput::Mail(files)) => files,
            _ => Vec::new(),
        };

        // `JobOutput::Mail` has one entry for each name, in the order of `load.numbers`.
        let mut files = files.into_iter();
        for &number in &load.numbers {
            if let Some(Ok(file)) = files.next()
                && let Ok(stored) = StoredMail::read(&file)
            {
                self.mailboxes.load(number, stored);
            } else {
                self.bounce(cx, number, BounceCause::Unreadable);
            }
        }

        // The next session's load starts before this session can ask for another.
        self.start_next_load(cx.disk);
        self.deliver_more(cx, load.owner);

        // Mail that found no room is read again later, so that it takes no memory meanwhile.
        for number in load.numbers {
            self.mailboxes.unload(number);
        }
    }
}
