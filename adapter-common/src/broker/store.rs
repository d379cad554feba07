//! The files in a broker's folder. The router decides their names and contents.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs;
use std::io;
use std::path::Path;

use unwedge_protocol::Now;
use unwedge_protocol::broker::Router;
use unwedge_protocol::frame::Lease;
use unwedge_protocol::store::{
    ABSENT_FILE, ASKS_FOLDER, ATTEMPTS_FILE, Done, HANDOVER_FILE, Job, MAIL_FOLDER, MARKER_FILE,
    RecordError, SLOTS_FOLDER, STATE_FOLDER,
};

use super::files::{Writer, read, remove, unless_missing};
use super::packs;
use crate::os::ipc::{lease, probe};
use crate::place::{create_private, private_file};

type Restored = Result<(), RecordError>;

pub(super) fn run(folder: &Path, writer: Writer, job: &Job) -> io::Result<Done> {
    let logged = |path: &str, change: &dyn Fn(&Path) -> io::Result<()>| {
        let path = folder.join(path);
        change(&path).inspect_err(|why| tracing::warn!("cannot update {}: {why}", path.display()))
    };
    match job {
        Job::Save(files) => files
            .iter()
            .try_for_each(|(path, text)| logged(path, &|path| writer.replace(path, text, true)))?,
        Job::SaveMail { name, contents } => {
            logged(&format!("{MAIL_FOLDER}/{name}"), &|path| writer.replace(path, contents, true))?
        }
        Job::WriteHint { path, contents } => {
            logged(path, &|path| writer.replace(path, contents, false))?
        }
        Job::Touch { path } => logged(path, &|path| private_file().open(path).map(drop))?,
        Job::Remove { path } | Job::RemoveHint { path } => logged(path, &remove)?,
        Job::RecordSlot { lease, path, contents } => {
            let found = lease::look(folder, *lease)?;
            if found == Done::Alive {
                logged(path, &|path| writer.replace(path, contents, false))?;
            }
            return Ok(found);
        }
        Job::CheckLease(lease) => return lease::check(folder, *lease),
        Job::LoadMail(names) => return Ok(load_mail(&folder.join(MAIL_FOLDER), names)),
        Job::Resolve { folder } => {
            let real = fs::canonicalize(folder)?.into_os_string().into_string();
            return Ok(real.map_or(Done::Nothing, Done::Folder));
        }
        &Job::Probe { pid, peer } if probe::is_alive(pid, peer) => return Ok(Done::Alive),
        Job::Probe { .. } => {}
    }
    Ok(Done::Nothing)
}

/// Saves the mail of several jobs at once. After a failure, each job is to try for itself.
pub(super) fn save_together<'a>(
    folder: &Path,
    writer: Writer,
    jobs: impl Iterator<Item = &'a Job>,
) -> bool {
    let files = Vec::from_iter(jobs.filter_map(|job| match job {
        Job::SaveMail { name, contents } => Some((&**name, &**contents)),
        _ => None,
    }));
    files.len() > 1 && packs::save(&folder.join(MAIL_FOLDER), writer, &files).is_ok()
}

fn load_mail(mail: &Path, names: &[String]) -> Done {
    let mut files = BTreeMap::new();
    packs::read_each(mail, names.iter().cloned().collect(), |name, contents| {
        let contents = contents.inspect_err(|why| warn_of(&mail.join(&name), why));
        files.insert(name, contents.map_err(|error| error.to_string()));
    });
    Done::Mail(names.iter().filter_map(|name| files.remove(name)).collect())
}

/// Gives the router what earlier brokers stored. A bad file costs only itself, and is reported.
pub(super) fn restore(folder: &Path, router: &mut Router) {
    load(&folder.join(ABSENT_FILE), |contents| router.restore_absent(contents));
    let (mail, states) = (folder.join(MAIL_FOLDER), folder.join(STATE_FOLDER));
    // All that it lists is among the rest.
    let _ = remove(&folder.join(HANDOVER_FILE));
    restore_mail(&mail, records(&mail), router);
    load(&folder.join(ATTEMPTS_FILE), |contents| router.restore_attempts(contents));
    for name in records(&states) {
        let mut restore = |contents: &[u8]| router.restore_state(&name, contents);
        if !matches!(load(&states.join(&name), &mut restore), Some(Ok(()))) {
            load(&states.join(format!("{name}.bak")), restore);
        }
    }
    // What was being written was never confirmed to anyone.
    let _ = [mail, states].map(|folder| remove(&Writer::Owner.draft(&folder)));
    clear_asks(folder);
}

/// Gives the router the slots that an earlier broker has recorded, and deletes what dead clients have left.
pub(super) fn restore_slots(folder: &Path, router: &mut Router, now: Now) {
    let slots = folder.join(SLOTS_FOLDER);
    prepare_for_leases(folder);
    let names = records(&slots);
    for name in &names {
        load(&slots.join(name), |contents| router.restore_slot(now, name, contents));
    }
    let files = fs::read_dir(&slots).into_iter().flatten().flatten();
    for name in files.filter_map(|file| file.file_name().into_string().ok()) {
        // The router sees to those that have a record.
        let has_a_record =
            names.range(name.clone()..).next().is_some_and(|it| it.starts_with(&name));
        if !has_a_record && let Ok(lease) = Lease::try_from(name) {
            // A file that cannot be checked holds no slot, and the next broker tries again.
            let _ = lease::check(folder, lease);
        }
    }
}

/// Without this folder, clients take no lease.
pub(super) fn prepare_for_leases(folder: &Path) {
    let slots = folder.join(SLOTS_FOLDER);
    // A folder that was deleted under us is to stay deleted.
    if folder.is_dir()
        && let Err(why) = create_private(&slots)
    {
        tracing::warn!("cannot create {}: {why}", slots.display());
    }
}

/// Whether the folder says that slots are held. In doubt, it does.
pub(super) fn has_marker(folder: &Path) -> bool {
    folder.join(MARKER_FILE).try_exists().unwrap_or(true)
}

fn restore_mail(mail: &Path, names: BTreeSet<String>, router: &mut Router) {
    packs::read_each(mail, names, |name, contents| {
        let path = mail.join(&name);
        let loaded = take_back(&path, contents, |contents| router.restore_mail(&name, contents));
        if let Some(Err(RecordError::Corrupt(_))) = loaded {
            // Kept for its owner to look at, and out of the next broker's way.
            let _ = fs::rename(path, mail.join(format!("{name}.corrupt")));
        }
    });
}

/// Gives the router the mail that another broker has left to it. False if there is none.
pub(super) fn take_over(folder: &Path, router: &mut Router) -> bool {
    let (path, mail) = (folder.join(HANDOVER_FILE), folder.join(MAIL_FOLDER));
    let Ok(list) = read(&path).and_then(|list| remove(&path).map(|()| list)) else { return false };
    let listed = String::from_utf8_lossy(&list).lines().map(String::from).collect();
    restore_mail(&mail, &records(&mail) & &listed, router);
    true
}

/// Has the router give up on the mail whose files have been deleted.
pub(super) fn check_mail(folder: &Path, router: &mut Router, now: Now) {
    let mail = folder.join(MAIL_FOLDER);
    router.check_mail_files(now, |name| matches!(mail.join(name).try_exists(), Ok(false)));
}

/// Leaves mail to the broker that has the folder now.
pub(super) fn hand_over(folder: &Path, mail: &[String]) {
    // A folder that was deleted under us is to stay deleted.
    if folder.is_dir() && !mail.is_empty() {
        let _ =
            run(folder, Writer::Guest, &Job::Save(vec![(HANDOVER_FILE.into(), mail.join("\n"))]));
    }
}

/// Leaves the folder as the next broker should find it.
pub(super) fn leave(folder: &Path, absent: &str) {
    let _ = run(folder, Writer::Owner, &Job::Save(vec![(ABSENT_FILE.into(), absent.into())]));
    clear_asks(folder);
}

/// No ask outlives its broker.
fn clear_asks(folder: &Path) {
    let asks = folder.join(ASKS_FOLDER);
    records(&asks).iter().for_each(|name| _ = remove(&asks.join(name)));
}

/// What `restore` made of the file, or `None` if it cannot be read.
fn load(path: &Path, restore: impl FnOnce(&[u8]) -> Restored) -> Option<Restored> {
    take_back(path, read(path), restore)
}

fn take_back(
    path: &Path,
    contents: io::Result<Vec<u8>>,
    restore: impl FnOnce(&[u8]) -> Restored,
) -> Option<Restored> {
    let contents = unless_missing(contents).inspect_err(|error| warn_of(path, error)).ok()??;
    Some(restore(&contents).inspect_err(|error| warn_of(path, error)))
}

fn warn_of(path: &Path, why: &dyn Display) {
    tracing::warn!("skipping {}: {why}", path.display());
}

/// The names of a folder's JSON files, and of those that are left only as a backup.
fn records(folder: &Path) -> BTreeSet<String> {
    let warn = |error: &io::Error| tracing::warn!("cannot read {}: {error}", folder.display());
    let entries = unless_missing(fs::read_dir(folder)).inspect_err(warn).unwrap_or_default();
    let files = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
    let names = files.filter_map(|file| Some(file.to_str()?.trim_end_matches(".bak").to_owned()));
    names.filter(|name| name.ends_with(".json")).collect()
}
