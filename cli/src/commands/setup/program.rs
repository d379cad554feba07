//! Finds the path by which a config names this program.

use std::env;
use std::path::{Path, PathBuf};

use super::edits::NAME;
use super::files::{Home, path_as_text};
use crate::exit::Failure;

/// An absolute path that will last. A client that is started from a desktop has another `PATH` than we have.
#[derive(Debug)]
pub(super) struct Program {
    pub(super) path: String,
    /// This executable, if it must be copied to `path`.
    pub(super) copy_of: Option<PathBuf>,
}

impl Program {
    /// Links are not resolved if that can be helped, as a package manager's link outlasts an upgrade, and the
    /// file behind it does not. If all paths to us are in a cache, we are to be copied into `own_folder`.
    pub(super) fn find(home: &Home, own_folder: &Path) -> Result<Self, Failure> {
        let executable =
            executable().ok_or_else(|| Failure::other("cannot find this program's own file"))?;
        let as_started = env::args_os().next().and_then(|word| std::path::absolute(word).ok());
        let mut candidates = on_search_path();
        candidates.extend(as_started);
        // On Windows, a resolved path has a prefix that few programs know.
        candidates.extend(env::current_exe());
        candidates.push(executable.clone());

        for candidate in candidates {
            let is_us = candidate.canonicalize().is_ok_and(|file| file == executable);
            if is_us && candidate.is_absolute() && will_last(&candidate, home) {
                return Ok(Self { path: path_as_text(&candidate)?, copy_of: None });
            }
        }
        Ok(Self { path: path_as_text(&own_folder.join(file_name()))?, copy_of: Some(executable) })
    }
}

/// For a config that is only printed: the bare name if `PATH` leads from it to us, and otherwise our path.
pub(super) fn short_name() -> Result<String, Failure> {
    // If the system cannot tell our path, as without `/proc`, the bare name is all that we have.
    let Some(executable) = executable() else { return Ok(NAME.into()) };
    let first = on_search_path().iter().find_map(|candidate| candidate.canonicalize().ok());
    if first.as_ref() == Some(&executable) {
        Ok(NAME.into())
    } else {
        path_as_text(&env::current_exe()?)
    }
}

pub(super) fn file_name() -> String {
    format!("{NAME}{}", env::consts::EXE_SUFFIX)
}

fn executable() -> Option<PathBuf> {
    env::current_exe().and_then(|path| path.canonicalize()).ok()
}

fn on_search_path() -> Vec<PathBuf> {
    search_path().into_iter().map(|folder| folder.join(file_name())).collect()
}

pub(super) fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

/// Cargo and uv mark their caches with a `CACHEDIR.TAG`, and npx keeps its packages in `_npx`.
fn will_last(path: &Path, home: &Home) -> bool {
    let is_cache = |folder: &Path| folder.ends_with("_npx") || folder.join("CACHEDIR.TAG").exists();
    let is_temporary = path.starts_with(env::temp_dir()) || path.starts_with("/run/user");
    !path.ancestors().any(is_cache) && (!is_temporary || path.starts_with(home.path()))
}
