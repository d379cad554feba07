//! A fake disk, on which jobs end when the schedule says so.

use std::collections::BTreeMap;

use unwedge_protocol::Now;
use unwedge_protocol::broker::{Config, Router};
use unwedge_protocol::frame::Lease;
use unwedge_protocol::store::{
    ATTEMPTS_FILE, DEAD_LETTER_FOLDER, HELD_SLOTS_FILE, Job, JobId, JobOutput, JobQueue,
    MAIL_FOLDER, PENDING_ASKS_FOLDER, SLOTS_FOLDER, STATE_FOLDER,
};

/// Processes from this id on are alive.
const LIVE_PIDS: u32 = 1000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    /// The jobs that have not ended, oldest first.
    jobs: Vec<(JobId, Job)>,
    files: BTreeMap<String, String>,
    /// What a power cut leaves: each file as it was last synced, also if it was deleted since.
    synced: BTreeMap<String, String>,
    /// All the mail that it has ever been given to save.
    saved: String,
    /// The leases that have a file, and whether each is locked.
    pub(crate) leases: BTreeMap<Lease, bool>,
}

impl Disk {
    pub(crate) fn start(&mut self, id: JobId, job: Job) {
        if let Job::SaveMail { contents, .. } = &job {
            self.saved += contents;
        }
        self.jobs.push((id, job));
    }

    /// The queue of the oldest job.
    pub(crate) fn next_queue(&self) -> Option<JobQueue> {
        self.jobs.first().map(|(_, job)| job.queue())
    }

    /// Ends the oldest job of a queue, if there is one. With `fail`, that job fails if it saves a
    /// file, creates the held-slots file or resolves a folder.
    pub(crate) fn finish(&mut self, router: &mut Router, now: Now, queue: JobQueue, fail: bool) {
        let Some(oldest) = self.jobs.iter().position(|(_, job)| job.queue() == queue) else {
            return;
        };
        let (id, job) = self.jobs.remove(oldest);
        let can_fail = matches!(
            job,
            Job::Save(_) | Job::SaveMail { .. } | Job::Touch { .. } | Job::Resolve { .. }
        );
        let result =
            if fail && can_fail { Err("the disk is full".into()) } else { Ok(self.run(job)) };
        router.handle_done(now, id, result);
    }

    fn run(&mut self, job: Job) -> JobOutput {
        match job {
            Job::Save(files) => {
                for (path, contents) in files {
                    self.save(path, contents);
                }
            }
            Job::SaveMail { name, contents } => {
                self.save(format!("{MAIL_FOLDER}/{name}"), contents);
            }
            Job::LoadMail(names) => {
                return JobOutput::Mail(names.iter().map(|name| self.read_mail(name)).collect());
            }
            Job::WriteUnsynced { path, contents } => self.store(path, contents),
            Job::Touch { path } => self.store(path, String::new()),
            Job::Remove { path } | Job::RemoveUnsynced { path } => {
                self.files.remove(&path);
            }
            Job::RecordSlot { lease, path, contents } => {
                let state = self.lease_state(lease);
                if state == JobOutput::Alive {
                    self.store(path, contents);
                }
                return state;
            }
            Job::CheckLease(lease) => {
                let state = self.lease_state(lease);
                if state == JobOutput::Unlocked {
                    self.leases.remove(&lease);
                }
                return state;
            }
            Job::Resolve { folder } => return JobOutput::Folder(folder),
            Job::Probe { pid, .. } if pid >= LIVE_PIDS => return JobOutput::Alive,
            Job::Probe { .. } => {}
        }
        JobOutput::Nothing
    }

    fn read_mail(&self, name: &str) -> Result<Vec<u8>, String> {
        match self.files.get(&format!("{MAIL_FOLDER}/{name}")) {
            Some(contents) => Ok(contents.clone().into_bytes()),
            None => Err("it is missing".into()),
        }
    }

    fn lease_state(&self, lease: Lease) -> JobOutput {
        match self.leases.get(&lease) {
            Some(true) => JobOutput::Alive,
            Some(false) => JobOutput::Unlocked,
            None => JobOutput::Nothing,
        }
    }

    /// The broker is killed, with its jobs undone.
    pub(crate) fn kill(&mut self) {
        self.jobs.clear();
        self.files.retain(|path, _| !path.starts_with(PENDING_ASKS_FOLDER));
    }

    /// As [`Self::kill`], and what was not synced is undone too.
    pub(crate) fn cut_power(&mut self) {
        self.jobs.clear();
        self.files.clone_from(&self.synced);
    }

    /// A router that has started on this disk, and on a list of `sessions` if there is one.
    pub(crate) fn router(&self, now: Now, config: Config, sessions: Option<&str>) -> Router {
        let mut router = Router::new(now, config);
        if let Some(sessions) = sessions {
            assert_eq!(router.restore_sessions(sessions.as_bytes()), Ok(()), "{sessions}");
        }
        for (path, contents) in self.files.iter().filter(|(path, _)| !path.ends_with(".bak")) {
            let restored = match path.split_once('/') {
                Some((MAIL_FOLDER, name)) => router.restore_mail(name, contents.as_bytes()),
                Some((STATE_FOLDER, name)) => router.restore_state(name, contents.as_bytes()),
                Some((SLOTS_FOLDER, name)) => router.restore_slot(now, name, contents.as_bytes()),
                _ => continue,
            };
            assert_eq!(restored, Ok(()), "the broker cannot read its own {path}: {contents}");
        }
        if let Some(attempts) = self.files.get(ATTEMPTS_FILE) {
            assert_eq!(router.restore_attempts(attempts.as_bytes()), Ok(()), "{attempts}");
        }
        if self.files.contains_key(HELD_SLOTS_FILE) {
            router.restore_held_slots_file(now);
        }
        router
    }

    /// Whether this text has ever been in mail that was to be saved.
    pub(crate) fn was_saved(&self, text: &str) -> bool {
        self.saved.contains(text)
    }

    /// Panics unless only extension state and dead letters are stored, and `router` counts nothing
    /// as open.
    pub(crate) fn assert_empty(&self, router: &Router) {
        let stays =
            |path: &str| path.starts_with(STATE_FOLDER) || path.starts_with(DEAD_LETTER_FOLDER);
        let stray = self.files.keys().find(|path| !stays(path));
        assert_eq!(stray, None, "a file remains");
        let status = router.broker_status();
        for gauge in [
            "connections",
            "sessions",
            "waits",
            "open_asks",
            "pools",
            "kept_slots",
            "tasks",
            "queued_mail",
            "unsaved_messages",
        ] {
            assert_eq!(status.counters().find(|(name, _)| *name == gauge), Some((gauge, 0)));
        }
    }

    /// Writes a file, and syncs it.
    fn save(&mut self, path: String, contents: String) {
        self.synced.insert(path.clone(), contents.clone());
        self.store(path, contents);
    }

    /// Writes a file with no sync.
    fn store(&mut self, path: String, contents: String) {
        let inside = path.split_once('/').is_some_and(|(folder, name)| {
            [MAIL_FOLDER, DEAD_LETTER_FOLDER, SLOTS_FOLDER, STATE_FOLDER, PENDING_ASKS_FOLDER]
                .contains(&folder)
                && !name.contains(['/', '\0'])
                && name.contains(".json")
        });
        assert!(
            inside || [ATTEMPTS_FILE, HELD_SLOTS_FILE].contains(&&*path),
            "a client has chosen the path {path:?}"
        );
        self.files.insert(path, contents);
    }
}

/// The lease with this number.
pub fn lease(number: usize) -> Lease {
    Lease::try_from(format!("{number:032x}")).expect("it has the form of a UUID")
}
