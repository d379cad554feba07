//! Keeps the search programs `rg`, `ag` and `ack` from searching a tool's arguments.
//!
//! When they are given no path, those programs search the working folder, unless their stdin is a
//! pipe: then they search that. A tool's stdin is a pipe with its arguments, so `rg TODO` in a tool
//! would find false matches or none, with no error. Reading a tool's code cannot tell whether that
//! will happen.
//!
//! So the tool's `PATH` begins with a folder of *shims*: symbolic links with those names, which
//! lead to `unwedge` itself. When it is started through a shim, `unwedge` replaces itself with the
//! real program. It takes away stdin only if that is the very pipe with the arguments, so
//! `git log | rg fix` works as usual. On Windows a shim is a copy, which waits for the real program.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use unwedge_adapter::internal::{executable_at, pipe_identity};
use unwedge_tokio::Command;

use super::error::{ToolError, tool_error};
use super::handler::Handler;
use crate::spills::Spills;

const SEARCH_PROGRAMS: [&str; 3] = ["rg", "ag", "ack"];
const SHIM_FOLDER: &str = "unwedge-searchers";
/// The variable that tells a shim the identity of the pipe with the arguments.
const PIPE_VARIABLE: &str = "UNWEDGE_ARGUMENTS_PIPE";

/// A folder of shims, ready for a tool.
#[derive(Debug)]
pub struct SearchShims {
    /// The server's `PATH`, with that folder in front.
    path_variable: OsString,
}

impl SearchShims {
    /// Makes sure that each search program that is installed has a shim, in the server's private
    /// folder. Returns `None` if none is installed. This blocks on the disk.
    pub fn install(spills: &Spills) -> io::Result<Option<Self>> {
        let installed: Vec<_> =
            SEARCH_PROGRAMS.into_iter().filter(|name| find_real_program(name).is_some()).collect();
        if installed.is_empty() {
            return Ok(None);
        }

        let folder = spills.subfolder(SHIM_FOLDER)?;
        let target = own_program()?;
        for name in installed {
            if let Err(error) = make_shim(&target, &folder.join(name))
                && error.kind() != ErrorKind::AlreadyExists
            {
                return Err(error);
            }
        }

        let mut folders = vec![folder];
        folders.extend(path_folders());
        let path_variable = env::join_paths(folders).map_err(io::Error::other)?;
        Ok(Some(Self { path_variable }))
    }

    /// Makes `command` find the shims.
    pub fn apply(self, command: Command) -> Command {
        command.env("PATH", self.path_variable).stdin_inode_variable(PIPE_VARIABLE)
    }
}

/// Replaces this process with `rg`, `ag` or `ack`, if it was started through a shim with that name.
/// `main` must call this first.
///
/// Returns `None` if the process was started in the usual way, and an error if the real program
/// cannot be run.
pub fn exec_search_program() -> Option<io::Error> {
    let mut command_line = env::args_os();
    let started_as = PathBuf::from(command_line.next()?);
    let name = SEARCH_PROGRAMS
        .into_iter()
        .find(|name| started_as.file_stem() == Some(OsStr::new(name)))?;
    let Some(real_program) = find_real_program(name) else {
        return Some(io::Error::new(ErrorKind::NotFound, format!("{name} is not in PATH")));
    };

    let arguments: Vec<OsString> = command_line.collect();
    let asks_for_stdin = arguments.iter().any(|word| word == "-" || word == "/dev/stdin");
    let mut command = std::process::Command::new(real_program);
    command.args(arguments);
    if is_stdin_the_arguments_pipe() && !asks_for_stdin {
        command.stdin(Stdio::null());
    }
    Some(exec(command))
}

#[cfg(unix)]
fn make_shim(target: &Path, shim: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, shim)
}

/// A symbolic link would need a privilege.
#[cfg(windows)]
fn make_shim(target: &Path, shim: &Path) -> io::Result<()> {
    let shim = shim.with_extension("exe");
    if shim.exists() {
        return Ok(());
    }
    // Another tool may start meanwhile, and must not find half of a program.
    let draft = tempfile::NamedTempFile::new_in(shim.with_file_name(""))?.into_temp_path();
    std::fs::copy(target, &draft)?;
    Ok(draft.persist_noclobber(shim)?)
}

#[cfg(unix)]
fn exec(mut command: std::process::Command) -> io::Error {
    std::os::unix::process::CommandExt::exec(&mut command)
}

#[cfg(windows)]
fn exec(mut command: std::process::Command) -> io::Error {
    match command.status() {
        Ok(status) => std::process::exit(status.code().expect("every process here has one")),
        Err(error) => error,
    }
}

/// Refuses shell code that names a search program by a path such as `/usr/bin/rg`, which no shim
/// can catch. This finds only the usual form: a folder called `bin`, and a space after the name.
pub fn check_not_bypassed(handler: &Handler) -> Result<(), ToolError> {
    let Handler::Shell(code) = handler else { return Ok(()) };
    match SEARCH_PROGRAMS.into_iter().find(|name| code.contains(&format!("/bin/{name} "))) {
        Some(name) => Err(tool_error!(
            "{name} may search the arguments on its stdin, and not the folder: call it with no path \
             before its name, or set stdin = \"none\" or \"arguments\""
        )),
        None => Ok(()),
    }
}

fn is_stdin_the_arguments_pipe() -> bool {
    let Ok(stdin) = pipe_identity(io::stdin()) else { return false };
    env::var(PIPE_VARIABLE).is_ok_and(|identity| identity == stdin)
}

fn own_program() -> io::Result<PathBuf> {
    let path = env::current_exe()?;
    if path.exists() {
        return Ok(path);
    }
    // An upgrade has deleted the program's file. On Linux, this link still leads to the old one.
    // `/proc/self` would not do, since it is a tool's process that follows the link.
    Ok(format!("/proc/{}/exe", std::process::id()).into())
}

fn path_folders() -> Vec<PathBuf> {
    match env::var_os("PATH") {
        Some(path) => env::split_paths(&path).collect(),
        None => Vec::new(),
    }
}

/// Searches `PATH`, but skips all shims, also those of a server in whose tool this server runs.
fn find_real_program(name: &str) -> Option<PathBuf> {
    let mut folders = path_folders().into_iter().filter(|folder| !folder.ends_with(SHIM_FOLDER));
    folders.find_map(|folder| executable_at(&folder.join(name)))
}
