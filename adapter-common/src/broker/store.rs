//! The files in a broker's folder. The router decides their names and contents.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use unwedge_protocol::broker::Router;
use unwedge_protocol::store::{
    ABSENT_FILE, ASKS_FOLDER, Job, MAIL_FOLDER, RecordError, STATE_FOLDER,
};

use crate::place::{create_private, private_file};

const TEMPORARY: &str = ".tmp";

pub(super) fn run(folder: &Path, job: &Job) -> io::Result<Option<String>> {
    let logged = |path: &str, change: &dyn Fn(&Path) -> io::Result<()>| {
        let path = folder.join(path);
        change(&path)
            .inspect_err(|error| tracing::warn!("cannot update {}: {error}", path.display()))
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
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Gives the router what earlier brokers stored. A bad file costs only itself, and is reported.
pub(super) fn restore(folder: &Path, router: &mut Router) {
    load(&folder.join(ABSENT_FILE), |contents| router.restore_absent(contents));
    let mail = folder.join(MAIL_FOLDER);
    for name in names(&mail).iter().filter(|name| name.ends_with(".json")) {
        if load(&mail.join(name), |contents| router.restore_mail(name, contents)) == Loaded::Corrupt
        {
            // Kept for its owner to look at, and out of the next broker's way.
            let _ = fs::rename(mail.join(name), mail.join(format!("{name}.corrupt")));
        }
    }
    let states = folder.join(STATE_FOLDER);
    let files = names(&states);
    let wanted: BTreeSet<_> = files.iter().map(|name| name.trim_end_matches(".bak")).collect();
    for name in wanted.into_iter().filter(|name| name.ends_with(".json")) {
        let mut take = |file: PathBuf| load(&file, |contents| router.restore_state(name, contents));
        if take(states.join(name)) != Loaded::Whole {
            take(states.join(format!("{name}.bak")));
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
    names(&asks)
        .iter()
        .filter(|name| name.ends_with(".json"))
        .for_each(|name| _ = remove(&asks.join(name)));
}

#[derive(PartialEq)]
enum Loaded {
    Whole,
    Corrupt,
    Skipped,
}

fn load(path: &Path, restore: impl FnOnce(&[u8]) -> Result<(), RecordError>) -> Loaded {
    let (loaded, why) = match read(path).map(|contents| restore(&contents)) {
        Ok(Ok(())) => return Loaded::Whole,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Loaded::Skipped,
        Ok(Err(error @ RecordError::Corrupt(_))) => (Loaded::Corrupt, error.to_string()),
        Ok(Err(error)) => (Loaded::Skipped, error.to_string()),
        Err(error) => (Loaded::Skipped, error.to_string()),
    };
    tracing::warn!("skipping {}: {why}", path.display());
    loaded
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

fn names(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).inspect_err(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            tracing::warn!("cannot read {}: {error}", folder.display());
        }
    });
    entries
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect()
}
