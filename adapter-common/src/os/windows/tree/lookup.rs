//! Finds a program's file, and explains why one cannot be started.
//!
//! It is looked for in `PATH` under the extensions in `PATHEXT`, so `npx` finds `npx.cmd`. Unlike `cmd`, this
//! does not look in the working folder, where an untrusted project could have put a `git.exe`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use windows_sys::Win32::Foundation::{ERROR_BAD_EXE_FORMAT, ERROR_EXE_MACHINE_TYPE_MISMATCH};

use crate::os::sys;
use crate::os::tree::Program;
use crate::process::SpawnError;
use crate::process::environment::Vars;

/// The kinds of file that start without the desktop's help, in their usual order.
const EXTENSIONS: [&str; 4] = ["com", "exe", "bat", "cmd"];

/// The program that has bash run a script.
///
/// The script travels in a variable. Git's bash splits its command line by rules of its own, which would turn
/// two backslashes into one.
pub(crate) fn bash(script: &OsStr) -> Program {
    let mut bash = Program::named("bash".as_ref());
    bash.command.args(["-c", r#"eval "unset UNWEDGE_SCRIPT; $UNWEDGE_SCRIPT""#]);
    bash.command.env("UNWEDGE_SCRIPT", script);
    bash
}

/// Finds a program's file, as a child with these variables would. The path is absolute.
pub(crate) fn find_file(program: &Program, vars: &Vars) -> Option<PathBuf> {
    let name = program.name();
    let extensions = Program::search_variable(vars, "PATHEXT");
    let find = |path: &Path| {
        with_extension(
            &std::path::absolute(program.path_for_host(path)).ok()?,
            extensions.as_deref(),
        )
    };
    if name.file_name() != Some(name.as_os_str()) {
        return find(name);
    }

    let path_variable = Program::search_variable(vars, "PATH").unwrap_or_default();
    let mut folders: Vec<PathBuf> = std::env::split_paths(&path_variable).collect();
    folders.retain(|folder| !folder.as_os_str().is_empty());
    if name == Path::new("bash") {
        folders = folders_with_bash(folders);
    } else {
        folders.push(system_folder());
    }
    folders.iter().find_map(|folder| find(&folder.join(name)))
}

/// The `bash` of Windows itself starts a virtual machine, whose processes no job holds. Git brings a real one,
/// but by default puts only the folder beside that in `PATH`.
fn folders_with_bash(path: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for folder in path {
        let name = folder.file_name().unwrap_or_default();
        if name.eq_ignore_ascii_case("System32") || name.eq_ignore_ascii_case("WindowsApps") {
            continue;
        }
        folders.push(folder.clone());
        if folder.join("git.exe").is_file() {
            folders.push(folder.with_file_name("bin"));
        }
    }
    folders
}

/// The program at `path`, or at that with one of the extensions in a value of `PATHEXT`.
fn with_extension(path: &Path, pathext: Option<&OsStr>) -> Option<PathBuf> {
    if is_executable(path) {
        return Some(path.into());
    }
    let pathext = pathext.unwrap_or_default().to_string_lossy().to_lowercase();
    let mut extensions: Vec<&str> =
        pathext.split(';').filter_map(|entry| entry.strip_prefix('.')).collect();
    if extensions.is_empty() {
        extensions.extend(EXTENSIONS);
    }

    for extension in extensions {
        let mut file = OsString::from(path);
        file.push(format!(".{extension}"));
        if is_executable(file.as_ref()) {
            return Some(file.into());
        }
    }
    None
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    extensions.iter().any(|listed| extension.eq_ignore_ascii_case(listed))
}

/// Internal: whether a path leads to a file that can be run as a program.
pub fn is_executable(path: &Path) -> bool {
    // The aliases of installed apps are neither files nor links, and cannot be opened.
    has_extension(path, &EXTENSIONS) && path.symlink_metadata().is_ok() && !path.is_dir()
}

/// Internal: the file that starts if a program is named by this path.
pub fn executable_at(path: &Path) -> Option<PathBuf> {
    with_extension(path, std::env::var_os("PATHEXT").as_deref())
}

/// Whether `cmd` runs this file, and so needs its arguments escaped in its own way.
pub(super) fn is_batch_file(file: &Path) -> bool {
    has_extension(file, &["bat", "cmd"])
}

/// The folder of the system's own programs.
pub(crate) fn system_folder() -> PathBuf {
    Path::new(&std::env::var_os("SystemRoot").unwrap_or_else(|| r"C:\Windows".into()))
        .join("System32")
}

/// The error for a program whose `file` could not be started in a sound working folder.
pub(crate) fn blame_file(program: PathBuf, file: Option<&Path>, cause: io::Error) -> SpawnError {
    let is_no_program = sys::is_error(&cause, ERROR_BAD_EXE_FORMAT)
        || sys::is_error(&cause, ERROR_EXE_MACHINE_TYPE_MISMATCH);
    let is_path = program.file_name() != Some(program.as_os_str());
    let explanation = match cause.kind() {
        io::ErrorKind::NotFound if is_path && program.is_dir() => "it is a directory",
        io::ErrorKind::NotFound if is_path && program.is_file() && file.is_none() => {
            "its name does not end in .exe, .com, .cmd or .bat; name its interpreter before it"
        }
        io::ErrorKind::NotFound => return SpawnError::NotFound { program },
        io::ErrorKind::PermissionDenied => return SpawnError::NotExecutable { program, cause },
        io::ErrorKind::InvalidInput if file.is_some_and(is_batch_file) => {
            "a batch file cannot be given an argument with a line end or a NUL"
        }
        _ if is_no_program => "it is no program for this system",
        _ => return SpawnError::Other { program, cause },
    };
    SpawnError::NotExecutable { program, cause: io::Error::new(cause.kind(), explanation) }
}

/// Fails unless a child can have this working folder.
pub(crate) fn check_can_enter(folder: &Path) -> io::Result<()> {
    if folder.metadata()?.is_dir() { Ok(()) } else { Err(io::ErrorKind::NotADirectory.into()) }
}
