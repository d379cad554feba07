//! The limit on this process's open files, whose usual soft value is only 1,024.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The highest limit that macOS accepts, although it reports no maximum.
const MACOS_MAX_OPEN_FILES: u64 = 10_240;

/// Raises the limit as far as this process may, but not past `ceiling`.
pub fn raise_limit(ceiling: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(MACOS_MAX_OPEN_FILES).min(ceiling);
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
