//! Keeps `rg`, `ag` and `ack` from searching a tool's arguments.
//!
//! With no path, they search their stdin if that is a pipe, and the folder otherwise. A handler's stdin
//! is a pipe, so they would find false matches or none, with no error. No look at a handler's code can
//! tell whether that will happen. So its `PATH` begins with links by those names to our own program,
//! which runs the real one: with no stdin if that is the arguments' pipe, and otherwise as it was called.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use unwedge_tokio::Command;

use super::error::{ToolError, tool_error};
use super::handler::{Handler, is_executable};
use crate::spills::Spills;

const PROGRAMS: [&str; 3] = ["rg", "ag", "ack"];
/// The name of the folder with the links.
const LINKS: &str = "unwedge-searchers";
/// The variable that has the inode of the arguments' pipe.
const PIPE: &str = "UNWEDGE_ARGUMENTS_PIPE";

/// A `PATH` that begins with the links.
#[derive(Debug)]
pub struct Shield(OsString);

impl Shield {
    /// `None` if none of those programs is installed. It blocks on the disk.
    pub fn new(spills: &Spills) -> io::Result<Option<Self>> {
        let installed = Vec::from_iter(PROGRAMS.into_iter().filter(|name| find(name).is_some()));
        if installed.is_empty() {
            return Ok(None);
        }
        let links = spills.subfolder(LINKS)?;
        let mut ours = env::current_exe()?;
        if !ours.exists() {
            // An upgrade has replaced our file, and only this link still leads to it.
            ours = format!("/proc/{}/exe", std::process::id()).into();
        }
        for name in installed {
            match std::os::unix::fs::symlink(&ours, links.join(name)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        let path =
            env::join_paths([links].into_iter().chain(search_path())).map_err(io::Error::other)?;
        Ok(Some(Self(path)))
    }

    pub fn apply(self, command: Command) -> Command {
        command.env("PATH", self.0).name_stdin_in(PIPE)
    }
}

/// If this process was started through one of the links, it becomes the real program. It returns only
/// if it was not, or with the reason why that failed.
pub fn become_a_searcher() -> Option<io::Error> {
    let mut words = env::args_os();
    let called = PathBuf::from(words.next()?);
    let name = PROGRAMS.into_iter().find(|name| called.file_name() == Some(OsStr::new(name)))?;
    let Some(real) = find(name) else {
        return Some(io::Error::new(ErrorKind::NotFound, format!("{name} is not in PATH")));
    };
    let arguments: Vec<OsString> = words.collect();
    let asks_for_stdin = arguments.iter().any(|word| word == "-" || word == "/dev/stdin");
    let stdin = rustix::fs::fstat(io::stdin()).map(|stat| stat.st_ino.to_string());
    let is_the_arguments = stdin.is_ok_and(|inode| env::var(PIPE) == Ok(inode));
    let mut command = std::process::Command::new(real);
    if is_the_arguments && !asks_for_stdin {
        command.stdin(Stdio::null());
    }
    Some(command.args(arguments).exec())
}

/// Refuses shell code that names one of those programs by its path, and so goes past the links.
pub fn check(handler: &Handler) -> Result<(), ToolError> {
    let Handler::Shell(code) = handler else { return Ok(()) };
    match PROGRAMS.into_iter().find(|name| code.contains(&format!("/bin/{name} "))) {
        Some(name) => Err(tool_error!(
            "{name} may search the arguments on its stdin, and not the folder: call it with no path \
             before its name, or set stdin = \"none\" or \"arguments\""
        )),
        None => Ok(()),
    }
}

fn search_path() -> Vec<PathBuf> {
    env::var_os("PATH").map_or_else(Vec::new, |path| env::split_paths(&path).collect())
}

/// The real program, past our links and those of any server around us.
fn find(name: &str) -> Option<PathBuf> {
    let folders = search_path().into_iter().filter(|folder| !folder.ends_with(LINKS));
    let is_program = |path: &Path| is_executable(path) && path.is_file();
    folders.map(|folder| folder.join(name)).find(|path| is_program(path))
}
