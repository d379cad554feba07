//! The files in a broker's folder. The router decides their names and contents.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use unwedge_protocol::broker::Router;
use unwedge_protocol::store::{
    ABSENT_FILE, ASKS_FOLDER, Job, MAIL_FOLDER, RecordError, STATE_FOLDER,
};

use crate::place::{create_private, private_file};

const TEMPORARY: &str = ".tmp";

type Restored = Result<(), RecordError>;

pub(super) fn run(folder: &Path, job: &Job) -> io::Result<Option<String>> {
    let logged = |path: &str, change: &dyn Fn(&Path) -> io::Result<()>| {
        let path = folder.join(path);
        change(&path).inspect_err(|why| tracing::warn!("cannot update {}: {why}", path.display()))
    };
    match job {
        Job::Save(files) => files
            .iter()
            .try_for_each(|(path, text)| logged(path, &|path| replace(path, text, true)))?,
        Job::WriteHint { path, contents } => logged(path, &|path| replace(path, contents, false))?,
        Job::Remove { path } | Job::RemoveHint { path } => logged(path, &remove)?,
        Job::Resolve { folder } => {
            return Ok(fs::canonicalize(folder)?.into_os_string().into_string().ok());
        }
    }
    Ok(None)
}

/// Replaces a file atomically. If `durable`, the result also survives a power cut.
pub(super) fn replace(path: &Path, contents: &str, durable: bool) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let sync = |path: &Path| if durable { File::open(path)?.sync_all() } else { Ok(()) };
    if !folder.is_dir() {
        create_private(folder)?;
        folder.parent().map_or(Ok(()), sync)?;
    }
    // One name will do, as each folder has one writer. It is short, as the real one may only just fit.
    let draft = folder.join(TEMPORARY);
    let written = private_file().truncate(true).open(&draft).and_then(|mut file| {
        file.write_all(contents.as_bytes())?;
        if durable { file.sync_all() } else { Ok(()) }
    });
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))?;
    sync(folder)
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map(drop)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Gives the router what earlier brokers stored. A bad file costs only itself, and is reported.
pub(super) fn restore(folder: &Path, router: &mut Router) {
    load(&folder.join(ABSENT_FILE), |contents| router.restore_absent(contents));
    let mail = folder.join(MAIL_FOLDER);
    for name in records(&mail) {
        let loaded = load(&mail.join(&name), |contents| router.restore_mail(&name, contents));
        if let Some(Err(RecordError::Corrupt(_))) = loaded {
            // Kept for its owner to look at, and out of the next broker's way.
            let _ = fs::rename(mail.join(&name), mail.join(format!("{name}.corrupt")));
        }
    }
    let states = folder.join(STATE_FOLDER);
    for name in records(&states) {
        let mut restore = |contents: &[u8]| router.restore_state(&name, contents);
        if !matches!(load(&states.join(&name), &mut restore), Some(Ok(()))) {
            load(&states.join(format!("{name}.bak")), restore);
        }
    }
    // What was being written was never confirmed to anyone.
    let _ = (remove(&mail.join(TEMPORARY)), remove(&states.join(TEMPORARY)));
    clear_asks(folder);
}

/// Leaves the folder as the next broker should find it.
pub(super) fn leave(folder: &Path, absent: &str) {
    // A folder that was deleted under us is to stay deleted.
    if folder.is_dir() {
        let _ = run(folder, &Job::Save(vec![(ABSENT_FILE.into(), absent.into())]));
        clear_asks(folder);
    }
}

/// No ask outlives its broker.
fn clear_asks(folder: &Path) {
    let asks = folder.join(ASKS_FOLDER);
    records(&asks).iter().for_each(|name| _ = remove(&asks.join(name)));
}

/// What `restore` made of the file, or `None` if it cannot be read.
fn load(path: &Path, restore: impl FnOnce(&[u8]) -> Restored) -> Option<Restored> {
    let warn = |why: &dyn Display| tracing::warn!("skipping {}: {why}", path.display());
    let contents = unless_missing(read(path)).inspect_err(|error| warn(error)).ok()??;
    Some(restore(&contents).inspect_err(|error| warn(error)))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut contents = Vec::new();
    File::open(path)?.take(256 << 20).read_to_end(&mut contents)?;
    Ok(contents)
}

/// The names of a folder's JSON files, and of those that are left only as a backup.
fn records(folder: &Path) -> BTreeSet<String> {
    let warn = |error: &io::Error| tracing::warn!("cannot read {}: {error}", folder.display());
    let entries = unless_missing(fs::read_dir(folder)).inspect_err(warn).unwrap_or_default();
    let files = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
    let names = files.filter_map(|file| Some(file.to_str()?.trim_end_matches(".bak").to_owned()));
    names.filter(|name| name.ends_with(".json")).collect()
}
