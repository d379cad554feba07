//! [`Place`]: where a broker's folder and socket are, and whether they are safe to use.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::os::ipc::{self, FolderOwner, Stream};

/// The file in a broker's folder that it keeps locked.
pub(crate) const LOCK_FILE: &str = "broker.lock";
/// The file in a broker's folder that has its process id.
pub(crate) const PID_FILE: &str = "broker.pid";
/// The file in a broker's folder that it logs to, if a client has started it.
pub const LOG_FILE: &str = "broker.log";

/// The [`Place::reason`] of a place that a caller has built.
const NAMED: &str = "it was named";

/// Where a broker is: its folder, or only a socket that leads to it.
///
/// [`Settings::place`](crate::Settings::place) finds the one that the `unwedge` command would use.
///
/// ```
/// # use std::path::Path; use unwedge_tokio::Place;
/// let local = Place::in_folder("/home/me/agents");
/// # #[cfg(unix)]
/// assert_eq!(local.socket(), Path::new("/home/me/agents/broker.sock"));
///
/// let forwarded_by_ssh = Place::at_socket("/home/me/.unwedge.sock");
/// assert_eq!(forwarded_by_ssh.folder(), None);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    folder: Option<PathBuf>,
    socket: PathBuf,
    reason: &'static str,
}

impl Place {
    /// The broker that keeps its socket and files in `folder`.
    ///
    /// The folder must belong to this user. A broker that starts there creates it if it is missing,
    /// and makes it private, with mode 0700.
    pub fn in_folder(folder: impl AsRef<Path>) -> Self {
        let folder = absolute(folder.as_ref());
        Self { socket: ipc::socket_of(&folder), folder: Some(folder), reason: NAMED }
    }

    /// The broker behind `socket`, perhaps on another machine. No broker is ever started there.
    pub fn at_socket(socket: impl AsRef<Path>) -> Self {
        Self { folder: None, socket: absolute(socket.as_ref()), reason: NAMED }
    }

    /// The broker's folder, unless only its socket is known.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The broker's socket. On Windows it is a named pipe, whose name is made from the folder's path.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// Why this place was chosen, for people to read.
    pub fn reason(&self) -> &str {
        self.reason
    }

    pub(crate) fn with_reason(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    /// The process that listens here, even if it does not answer. For a socket that SSH forwards,
    /// that is the `ssh`. `None` if nothing listens, or if its id cannot be found out.
    #[doc(hidden)]
    pub fn broker_pid(&self) -> Option<u32> {
        let from_system = match self.connect() {
            Ok(stream) => stream.peer().ok()?.pid,
            // A broker listens, but its queue is full. Only the pid file can name it then.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            Err(_) => return None,
        };
        match from_system.or_else(|| self.recorded_pid()) {
            // The process is outside our pid namespace, so no number names it here.
            Some(0) => None,
            pid => pid,
        }
    }

    /// The process that listens here, if the system itself names it.
    pub(crate) fn listener_pid(&self) -> Option<u32> {
        self.connect().ok()?.peer().ok()?.pid
    }

    /// The process id in the folder's pid file. It may be that of a broker that was killed.
    ///
    /// It is only shown to people, so a file that is missing or unreadable just gives `None`.
    pub(crate) fn recorded_pid(&self) -> Option<u32> {
        let text = fs::read_to_string(self.folder()?.join(PID_FILE)).ok()?;
        text.trim().parse().ok()
    }

    /// Connects, or fails with `WouldBlock` if a broker is there and cannot take us yet.
    pub(crate) fn connect(&self) -> io::Result<Stream> {
        match Stream::connect(&self.socket) {
            // macOS refuses a connection when the listener's queue is full, just as it does when
            // the listener has died. A broker's lock tells the two apart.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused && self.is_locked() => {
                Err(io::ErrorKind::WouldBlock.into())
            }
            result => result,
        }
    }

    /// Whether a broker holds the lock file beside the socket.
    fn is_locked(&self) -> bool {
        ipc::is_locked(&self.socket.with_file_name(LOCK_FILE))
    }

    /// Whether a broker listens here, even a frozen one.
    pub(crate) fn has_broker(&self) -> bool {
        found_listener(self.connect())
    }

    /// Checks that a client may connect here. A missing folder passes.
    pub(crate) fn check(&self) -> Result<(), PlaceError> {
        if self.socket.as_os_str().len() > ipc::MAX_SOCKET_PATH_BYTES {
            return Err(PlaceError::too_long(&self.socket, ipc::MAX_SOCKET_PATH_BYTES));
        }
        let Some(folder) = self.folder() else { return Ok(()) };

        let metadata = match fs::metadata(folder) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(PlaceError::io(folder, error)),
        };
        if !metadata.is_dir() {
            return Err(PlaceError::io(folder, io::ErrorKind::NotADirectory.into()));
        }
        match ipc::folder_owner(folder).map_err(|error| PlaceError::io(folder, error))? {
            FolderOwner::ThisUser => Ok(()),
            FolderOwner::OtherUser { uid } => Err(PlaceError::not_owned(folder, uid)),
            FolderOwner::Shared => Err(PlaceError::shared(folder)),
        }
    }

    /// Makes the folder ready for a broker: it then exists, is this user's, and is private.
    pub(crate) fn prepare(&self) -> Result<(), PlaceError> {
        self.check()?;
        let Some(folder) = self.folder() else { return Ok(()) };

        ipc::create_private_folder_all(folder).map_err(|error| PlaceError::io(folder, error))?;
        // Another user may have created the folder since the first check.
        self.check()?;
        ipc::make_folder_private(folder).map_err(|error| PlaceError::io(folder, error))
    }
}

/// Whether an attempt to connect has found a process that listens, even one whose queue is full.
pub(crate) fn found_listener(attempt: io::Result<Stream>) -> bool {
    match attempt {
        Ok(_) => true,
        Err(error) => error.kind() == io::ErrorKind::WouldBlock,
    }
}

/// A place's paths are absolute, because it is handed to child processes that may run in other
/// folders. If the path is empty or the working folder is gone, it stays as it is, and the error
/// comes when the place is used.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// Why a [`Place`] cannot be used.
///
/// Variants may gain fields, so other crates cannot write them as literals. To make one, as in a
/// test, use the function of the same name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PlaceError {
    /// There is no home folder to hold the default one.
    #[error(
        "cannot find the home folder; set {}, or name the broker's folder in UNWEDGE_DIR",
        crate::settings::HOME
    )]
    NoHome,
    /// The path does not fit in a Unix socket address.
    #[error(
        "the socket path {} is too long: {} bytes, and this system allows {limit}; choose a shorter folder",
        path.display(), path.as_os_str().len()
    )]
    #[non_exhaustive]
    TooLong {
        /// The socket's path.
        path: PathBuf,
        /// The most bytes that fit.
        limit: usize,
    },
    /// Another user owns the folder, and could pose as the broker.
    #[error("{} belongs to another user (uid {owner}); choose a folder of your own", path.display())]
    #[non_exhaustive]
    NotOwned {
        /// The folder.
        path: PathBuf,
        /// Its owner's uid.
        owner: u32,
    },
    /// The folder is a shared one such as `/tmp`, which must not be made private.
    #[error("{} is shared between users; choose a folder inside it", path.display())]
    #[non_exhaustive]
    Shared {
        /// The folder.
        path: PathBuf,
    },
    /// The system refused an operation.
    #[error("cannot use {}: {error}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's error, which is also this error's `source`.
        #[source]
        error: io::Error,
    },
}

impl PlaceError {
    /// Makes a [`TooLong`](Self::TooLong).
    pub fn too_long(path: impl Into<PathBuf>, limit: usize) -> Self {
        Self::TooLong { path: path.into(), limit }
    }

    /// Makes a [`NotOwned`](Self::NotOwned).
    pub fn not_owned(path: impl Into<PathBuf>, owner: u32) -> Self {
        Self::NotOwned { path: path.into(), owner }
    }

    /// Makes a [`Shared`](Self::Shared).
    pub fn shared(path: impl Into<PathBuf>) -> Self {
        Self::Shared { path: path.into() }
    }

    /// Makes an [`Io`](Self::Io).
    pub fn io(path: impl Into<PathBuf>, error: io::Error) -> Self {
        Self::Io { path: path.into(), error }
    }
}
