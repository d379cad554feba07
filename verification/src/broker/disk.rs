//! A fake disk, on which jobs end when the schedule says so.

use std::collections::BTreeMap;

use unwedge_protocol::Now;
use unwedge_protocol::broker::{Config, Router};
use unwedge_protocol::store::{ASKS_FOLDER, Job, JobId, Lane, MAIL_FOLDER, STATE_FOLDER};

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    jobs: Vec<(JobId, Job)>,
    files: BTreeMap<String, String>,
    /// What a power cut leaves: each file as it was last synced, also if it was deleted since.
    synced: BTreeMap<String, String>,
    /// All that has ever been saved.
    saved: String,
}

impl Disk {
    pub(crate) fn start(&mut self, id: JobId, job: Job) {
        self.jobs.push((id, job));
    }

    /// The lane of the oldest job.
    pub(crate) fn next_lane(&self) -> Option<Lane> {
        self.jobs.first().map(|(_, job)| job.lane())
    }

    /// Ends the oldest job of a lane, if there is one. Only a save or a lookup can `fail`.
    pub(crate) fn finish(&mut self, router: &mut Router, now: Now, lane: Lane, fail: bool) {
        let Some(oldest) = self.jobs.iter().position(|(_, job)| job.lane() == lane) else { return };
        let (id, job) = self.jobs.remove(oldest);
        let mut result = Ok(None);
        match job {
            Job::Save(_) | Job::Resolve { .. } if fail => result = Err("the disk is full".into()),
            Job::Save(files) => {
                for (path, contents) in files {
                    self.saved += &contents;
                    self.synced.insert(path.clone(), contents.clone());
                    self.store(path, contents);
                }
            }
            Job::WriteHint { path, contents } => self.store(path, contents),
            Job::Remove { path } | Job::RemoveHint { path } => _ = self.files.remove(&path),
            Job::Resolve { folder } => result = Ok(Some(folder)),
        }
        router.handle_done(now, id, result);
    }

    /// The broker is killed, with its jobs undone.
    pub(crate) fn kill(&mut self) {
        self.jobs.clear();
        self.files.retain(|path, _| !path.starts_with(ASKS_FOLDER));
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
            assert_eq!(router.restore_absent(sessions.as_bytes()), Ok(()), "{sessions}");
        }
        for (path, contents) in self.files.iter().filter(|(path, _)| !path.ends_with(".bak")) {
            let restored = match path.split_once('/') {
                Some((MAIL_FOLDER, name)) => router.restore_mail(name, contents.as_bytes()),
                Some((STATE_FOLDER, name)) => router.restore_state(name, contents.as_bytes()),
                _ => continue,
            };
            assert_eq!(restored, Ok(()), "the broker cannot read its own {path}: {contents}");
        }
        router
    }

    /// Whether a file has ever held this text.
    pub(crate) fn was_saved(&self, text: &str) -> bool {
        self.saved.contains(text)
    }

    /// Panics unless only extension state is stored, and `router` counts nothing as open.
    pub(crate) fn assert_empty(&self, router: &Router) {
        let stray = self.files.keys().find(|path| !path.starts_with(STATE_FOLDER));
        assert_eq!(stray, None, "a file remains");
        let status = router.broker_status();
        for gauge in ["connections", "sessions", "waits", "open_asks", "queued_mail"] {
            assert_eq!(status.counters().find(|(name, _)| *name == gauge), Some((gauge, 0)));
        }
    }

    fn store(&mut self, path: String, contents: String) {
        let inside = path.split_once('/').is_some_and(|(folder, name)| {
            [MAIL_FOLDER, STATE_FOLDER, ASKS_FOLDER].contains(&folder)
                && !name.contains(['/', '\0'])
                && name.contains(".json")
        });
        assert!(inside, "a client has chosen the path {path:?}");
        self.files.insert(path, contents);
    }
}
