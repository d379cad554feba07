//! Finds, reads and replaces the user's files.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
pub(super) use unwedge_adapter::internal::is_executable;
use unwedge_adapter::internal::{HOME, has_hard_links};
use unwedge_tokio::Inert;

use crate::exit::Failure;

/// The largest config that is read. Claude Code's is the largest known, with some megabytes.
const MAX_CONFIG_BYTES: u64 = 64 << 20;

/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// The user's home folder.
#[derive(Debug)]
pub(super) struct Home {
    path: PathBuf,
    /// Whether a client's variable can move its folder.
    heeds_variables: bool,
}

impl Home {
    pub(super) fn find() -> Result<Self, Failure> {
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        home.map(Self::at).ok_or_else(|| {
            Failure::other(format_args!("set {HOME} to your home folder's absolute path"))
        })
    }

    /// For showing paths, which needs no real home.
    pub(super) fn or_tilde() -> Self {
        Self::find().unwrap_or_else(|_| Self::at("~".into()))
    }

    fn at(path: PathBuf) -> Self {
        Self { path, heeds_variables: true }
    }

    pub(super) fn ignoring_variables(&self) -> Self {
        Self { path: self.path.clone(), heeds_variables: false }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The folder that `variable` names, or else the `usual` one in this home.
    pub(super) fn folder(&self, variable: &str, usual: &str) -> PathBuf {
        let named = std::env::var_os(variable)
            .filter(|value| self.heeds_variables && !value.is_empty())
            .map(PathBuf::from);
        let Some(named) = named else { return self.path.join(usual) };
        match named.strip_prefix("~") {
            Ok(rest) => self.path.join(rest),
            Err(_) => std::path::absolute(&named).unwrap_or(named),
        }
    }

    /// `path` with `~` for this home.
    pub(super) fn show(&self, path: &Path) -> String {
        let short = path.strip_prefix(&self.path).map(|rest| Path::new("~").join(rest));
        Inert(&short.as_deref().unwrap_or(path).to_string_lossy()).to_string()
    }
}

pub(super) fn path_as_text(path: &Path) -> Result<String, Failure> {
    match path.to_str() {
        Some(text) => Ok(text.into()),
        None => {
            Err(Failure::other(format_args!("no config can hold {path:?}, as it is not UTF-8")))
        }
    }
}

pub(super) fn file_error(path: &Path, cause: impl Display) -> Failure {
    Failure::other(Inert(&format!("{}: {cause}", path.display())))
}

/// A file's text, or `None` if it is missing.
pub(super) fn read(path: &Path) -> io::Result<Option<String>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    // Reading a FIFO would hang.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_CONFIG_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_CONFIG_BYTES >> 20)));
    }
    fs::read_to_string(path).map(Some)
}

/// Where a chain of symbolic links ends, even if nothing is there yet.
pub(super) fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    path
}

/// A file's new content, which is on disk beside it, but has yet to take its place.
#[derive(Debug)]
pub(super) struct Replacement {
    content: NamedTempFile,
    target: PathBuf,
    /// The target, open for writing, if it has hard links. A rename would leave those with the old content.
    linked: Option<File>,
}

impl Replacement {
    /// A file that is there keeps its mode and owner. A new one gets `new_mode`.
    pub(super) fn prepare(path: &Path, bytes: &[u8], new_mode: u32) -> io::Result<Self> {
        let target = follow_links(path);
        let folder = target.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(folder)?;

        let mut content = tempfile::Builder::new().prefix(".unwedge-").tempfile_in(folder)?;
        content.write_all(bytes)?;
        copy_permissions(&target, &content, new_mode)?;
        content.as_file().sync_all()?;

        let mut linked = None;
        if has_hard_links(&target) {
            linked = Some(File::options().write(true).open(&target)?);
        }
        Ok(Self { content, target, linked })
    }

    pub(super) fn commit(self) -> Result<(), Failure> {
        let Self { mut content, target, linked } = self;
        let Some(file) = linked else {
            return match content.persist(&target) {
                Ok(_) => Ok(()),
                Err(error) => Err(file_error(&target, error.error)),
            };
        };

        // Writing in place can stop halfway, so the whole new content then stays beside it.
        let Err(error) = overwrite(file, content.as_file_mut()) else { return Ok(()) };
        content.disable_cleanup(true);
        let spare = content.path().display();
        Err(file_error(&target, format_args!("{error}; its new content is in {spare}")))
    }
}

fn overwrite(mut file: File, content: &mut File) -> io::Result<()> {
    content.rewind()?;
    let length = io::copy(content, &mut file)?;
    file.set_len(length)?;
    file.sync_all()
}

#[cfg(unix)]
fn copy_permissions(target: &Path, content: &NamedTempFile, new_mode: u32) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let file = content.as_file();
    let Ok(old) = fs::metadata(target) else {
        return file.set_permissions(fs::Permissions::from_mode(new_mode));
    };
    let new = file.metadata()?;
    if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
        fchown(file, Some(old.uid()), Some(old.gid()))?;
    }
    file.set_permissions(old.permissions())
}

/// A new file has the access list of its folder. The old one may have had another.
#[cfg(windows)]
fn copy_permissions(target: &Path, content: &NamedTempFile, _new_mode: u32) -> io::Result<()> {
    if target.exists() {
        unwedge_adapter::internal::copy_access_list(target, content.path())?;
    }
    Ok(())
}
