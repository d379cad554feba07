//! Carrying out the router's disk jobs. The router decides each file's name and contents.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use unwedge_protocol::frame::Lease;
use unwedge_protocol::store::{Job, JobOutput, MAIL_FOLDER, lease_path};

use super::batch::{self, MailFile};
use super::files::{self, Durability, Writer};
use crate::os::ipc::{self, LeaseState};

/// Runs jobs in a broker's folder, on the calling thread. A failure goes back to the router as
/// the job's result. A failure to change a file is also logged as a warning.
#[derive(Clone, Debug)]
pub(super) struct JobRunner {
    pub(super) folder: PathBuf,
    pub(super) writer: Writer,
}

impl JobRunner {
    pub(super) fn run(&self, job: &Job) -> io::Result<JobOutput> {
        match job {
            Job::Save(files) => {
                for (path, contents) in files {
                    self.replace(path, contents, Durability::Synced)?;
                }
                Ok(JobOutput::Nothing)
            }
            Job::SaveMail { name, contents } => {
                self.replace(&format!("{MAIL_FOLDER}/{name}"), contents, Durability::Synced)?;
                Ok(JobOutput::Nothing)
            }
            Job::WriteUnsynced { path, contents } => {
                self.replace(path, contents, Durability::Unsynced)?;
                Ok(JobOutput::Nothing)
            }
            Job::Touch { path } => {
                self.change(path, |path| ipc::private_file().open(path))?;
                Ok(JobOutput::Nothing)
            }
            Job::Remove { path } | Job::RemoveUnsynced { path } => {
                self.change(path, files::remove)?;
                Ok(JobOutput::Nothing)
            }
            Job::RecordSlot { lease, path, contents } => {
                let state = ipc::lease_state(&self.folder.join(lease_path(*lease)))?;
                if state == LeaseState::Locked {
                    self.replace(path, contents, Durability::Unsynced)?;
                }
                Ok(lease_output(state))
            }
            Job::CheckLease(lease) => check_lease(&self.folder, *lease).map(lease_output),
            Job::LoadMail(names) => Ok(self.load_mail(names)),
            Job::Resolve { folder } => {
                let real_path = fs::canonicalize(folder)?;
                match real_path.into_os_string().into_string() {
                    Ok(real_path) => Ok(JobOutput::Folder(real_path)),
                    Err(_not_utf8) => Ok(JobOutput::Nothing),
                }
            }
            Job::Probe { pid, peer } => Ok(if ipc::is_client_alive(*pid, *peer) {
                JobOutput::Alive
            } else {
                JobOutput::Nothing
            }),
        }
    }

    /// Does the work of several [`Job::SaveMail`]s with a shared sync.
    pub(super) fn save_mail_together(&self, mail: &[MailFile<'_>]) -> io::Result<()> {
        batch::save(&self.folder.join(MAIL_FOLDER), self.writer, mail)
    }

    fn replace(&self, path: &str, contents: &str, durability: Durability) -> io::Result<()> {
        self.change(path, |path| self.writer.replace(path, contents, durability))
    }

    /// Calls `operation` with the full path of a file in the folder, and logs its failure.
    fn change<T>(
        &self,
        relative_path: &str,
        operation: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.folder.join(relative_path);
        let result = operation(&path);
        if let Err(error) = &result {
            tracing::warn!("cannot update {}: {error}", path.display());
        }
        result
    }

    fn load_mail(&self, names: &[String]) -> JobOutput {
        let mail_folder = self.folder.join(MAIL_FOLDER);

        let mut loaded = BTreeMap::new();
        batch::read_each(&mail_folder, names.iter().cloned().collect(), |name, contents| {
            if let Err(error) = &contents {
                files::warn_skipped(&mail_folder.join(&name), error);
            }
            loaded.insert(name, contents.map_err(|error| error.to_string()));
        });

        // The files were read batch by batch, and the router wants them in the order of `names`.
        // `read_each` has reported every name, so each is in `loaded`.
        let mut in_order = Vec::with_capacity(names.len());
        for name in names {
            if let Some(contents) = loaded.remove(name) {
                in_order.push(contents);
            }
        }
        debug_assert_eq!(in_order.len(), names.len(), "a name came twice in `Job::LoadMail`");
        JobOutput::Mail(in_order)
    }
}

/// Looks at a lease in the broker's `folder`, and deletes its file if its holder has died.
pub(super) fn check_lease(folder: &Path, lease: Lease) -> io::Result<LeaseState> {
    let path = folder.join(lease_path(lease));
    let state = ipc::lease_state(&path)?;
    if state == LeaseState::Unlocked {
        files::try_remove(&path);
    }
    Ok(state)
}

fn lease_output(state: LeaseState) -> JobOutput {
    match state {
        LeaseState::Locked => JobOutput::Alive,
        LeaseState::Unlocked => JobOutput::Unlocked,
        LeaseState::Missing => JobOutput::Nothing,
    }
}
