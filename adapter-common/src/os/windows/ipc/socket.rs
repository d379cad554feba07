//! A connection through a named pipe.
//!
//! The names of pipes are shared by the whole machine, and any user can take one that is free. So both ends
//! check who owns the pipe, which is whoever has created its first instance.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;
use windows_sys::Win32::Foundation::ERROR_PIPE_BUSY;

use crate::os::ipc::PeerProcess;
use crate::os::sys::{self, Owner, Pipe};

/// The longest name of a pipe.
pub(crate) const MAX_SOCKET_PATH_BYTES: usize = 256;

/// The name of pi-intercom's folder, inside that of pi's agent.
const PI_FOLDER: &str = "intercom";

/// Where the broker of a folder listens. Any process that is told the folder gets the same name.
pub(crate) fn socket_of(folder: &Path) -> PathBuf {
    let is_pis = folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(PI_FOLDER));
    let name = match folder.parent() {
        Some(agent_folder) if is_pis => pi_name(agent_folder.as_os_str()),
        _ => {
            let path = real_path(folder).to_string_lossy().to_lowercase();
            format!("unwedge-{}", Uuid::new_v5(&Uuid::NAMESPACE_URL, path.as_bytes()))
        }
    };
    format!(r"\\.\pipe\{name}").into()
}

/// pi-intercom's name: the words of a path in lower case, with hyphens between them.
fn pi_name(agent_folder: &OsStr) -> String {
    let path = agent_folder.to_string_lossy().to_ascii_lowercase();
    let words = path.split(|character: char| !character.is_ascii_alphanumeric());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    format!("pi-intercom-{}", words.join("-"))
}

/// A path without links and short names, whether or not its last parts exist yet.
fn real_path(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (Err(_), Some(parent), Some(name)) => real_path(parent).join(name),
        (Err(_), ..) => path.into(),
    }
}

pub(crate) fn connect(name: &Path) -> io::Result<Pipe> {
    let pipe = match Pipe::open(name) {
        Err(error) if sys::is_error(&error, ERROR_PIPE_BUSY) => {
            Err(io::ErrorKind::WouldBlock.into())
        }
        result => result,
    }?;
    check_owner(&pipe)?;
    Ok(pipe)
}

pub(super) fn check_owner(pipe: &Pipe) -> io::Result<()> {
    match sys::owner_of(pipe.as_handle())? {
        Owner::ThisUser => Ok(()),
        Owner::Other(_) => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "another user has created this pipe",
        )),
    }
}

pub(crate) fn send(pipe: &Pipe, bytes: &[u8]) -> io::Result<usize> {
    pipe.write(bytes)
}

/// Reads once from a connection.
pub fn recv(pipe: &Pipe, buffer: &mut [u8]) -> io::Result<usize> {
    pipe.read(buffer)
}

pub(crate) fn shut_down_writing(pipe: &Pipe) {
    if let Err(error) = pipe.end_when_flushed() {
        tracing::debug!("a connection is closed only at its deadline: {error}");
    }
}

/// No other user can open our pipe, and we connect to no other user's.
pub(crate) fn peer(pipe: &Pipe) -> io::Result<PeerProcess> {
    Ok(PeerProcess { other_user: None, pid: sys::peer_pid(pipe.as_handle()).ok() })
}

/// A process can have millions of handles.
pub(crate) fn leaves_descriptors(_pipe: &Pipe, _count: u64) -> bool {
    true
}

/// A sandbox gives the same error as another user's pipe does, so it cannot be told.
pub(crate) fn is_denied_by_sandbox(_error: &io::Error) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pis_folder_has_pis_name() {
        let socket = socket_of(Path::new(r"C:\Users\Ann\.pi\agent\intercom"));
        assert_eq!(socket.to_str(), Some(r"\\.\pipe\pi-intercom-c-users-ann-pi-agent"));
    }

    #[test]
    fn a_folder_has_one_name_however_it_is_written_and_once_it_exists() {
        let site = tempfile::tempdir().unwrap();
        let before = socket_of(&site.path().join(r"Agents\one"));
        std::fs::create_dir_all(site.path().join(r"Agents\one")).unwrap();
        assert_eq!(socket_of(&site.path().join("AGENTS/one/")), before);
        assert_ne!(socket_of(&site.path().join("Agents-one")), before);
    }
}
