//! Finds a program's file as `execvp` would, and explains why one cannot be started.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::Program;
use crate::process::SpawnError;
use crate::process::environment::Vars;

/// Where programs are looked for if there is no `PATH`: the usual folders of the system's programs.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The program that has bash run a script.
pub(crate) fn bash(script: &OsStr) -> Program {
    let mut bash = Program::named("bash".as_ref());
    // Without `--`, a script that begins with `-` or `+` would be taken for options.
    for arg in ["-c".as_ref(), "--".as_ref(), script] {
        bash.add_arg(arg);
    }
    bash
}

/// Finds a program's file, in the `PATH` of a child with these variables. A relative result is relative to
/// the child's working folder.
///
/// If no file of that name is executable, it returns one that is not, so that the error will be about that
/// file's permissions.
pub(crate) fn find_file(program: &Program, vars: &Vars) -> Option<PathBuf> {
    if program.name().as_os_str().as_encoded_bytes().contains(&b'/') {
        return Some(program.name().into());
    }

    let path_variable = Program::search_variable(vars, "PATH");
    let search_path = path_variable.as_deref().unwrap_or(OsStr::new(DEFAULT_PATH));

    let mut first_unusable = None;
    for folder in std::env::split_paths(search_path) {
        // An empty entry means the working folder. Starting from `.` gives even that path a slash,
        // so that nothing looks for it in `PATH` again.
        let file = Path::new(".").join(folder).join(program.name());
        let file_for_host = program.path_for_host(&file);
        if is_executable(&file_for_host) {
            return Some(file);
        }
        if first_unusable.is_none() && file_for_host.is_file() {
            first_unusable = Some(file);
        }
    }
    first_unusable
}

/// Internal: whether a path leads to a file that this user can run as a program.
pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Internal: the file that starts if a program is named by this path.
pub fn executable_at(path: &Path) -> Option<PathBuf> {
    if is_executable(path) { Some(path.into()) } else { None }
}

/// The error for a program whose `file` could not be started in a sound working folder.
pub(crate) fn blame_file(program: PathBuf, file: Option<&Path>, cause: io::Error) -> SpawnError {
    let explanation = match Errno::from_io_error(&cause) {
        Some(Errno::NOENT | Errno::NOTDIR) if !file.is_some_and(Path::exists) => {
            return SpawnError::NotFound { program };
        }
        Some(Errno::NOENT) => {
            "its interpreter is missing; check its #! line, also for a Windows line end"
        }
        Some(Errno::ACCESS) if file.is_some_and(Path::is_dir) => "it is a directory",
        Some(Errno::NOEXEC) => "it is no program for this system, and has no #! line",
        Some(Errno::ACCESS | Errno::TXTBSY | Errno::LOOP | Errno::TOOBIG) => {
            return SpawnError::NotExecutable { program, cause };
        }
        _ => return SpawnError::Other { program, cause },
    };
    SpawnError::NotExecutable { program, cause: io::Error::new(cause.kind(), explanation) }
}

/// Fails with the error that `chdir` would give for this folder.
pub(crate) fn check_can_enter(folder: &Path) -> io::Result<()> {
    // Adding `/.` makes the check fail for a file. An empty path must stay empty, and so fail too.
    let inside = if folder.as_os_str().is_empty() { folder.into() } else { folder.join(".") };
    Ok(access(inside, Access::EXEC_OK)?)
}
