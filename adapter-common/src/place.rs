//! `Place`, the location of a broker's folder and socket.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, Mode, OFlags, flock, open};

use crate::os::ipc::socket;
use crate::os::sys;

pub(crate) const LOCK_FILE: &str = "broker.lock";
/// Where a broker that a client has started logs, in its folder.
pub const LOG_FILE: &str = "broker.log";
pub(crate) const PID_FILE: &str = "broker.pid";

/// Where a broker is: its folder, or only a socket that leads to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    folder: Option<PathBuf>,
    socket: PathBuf,
    reason: &'static str,
}

/// Why a [`Place`] cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PlaceError {
    /// There is no home folder to hold the default one.
    #[error("cannot find the home folder; set HOME, or name the broker's folder in UNWEDGE_DIR")]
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
        /// The system's error.
        error: io::Error,
    },
}

impl PlaceError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { path: path.into(), error }
    }
}

impl Place {
    /// The broker that keeps its socket and files in `folder`.
    pub fn in_folder(folder: impl AsRef<Path>) -> Self {
        let folder = absolute(folder.as_ref());
        Self { socket: folder.join("broker.sock"), folder: Some(folder), reason: "it was named" }
    }

    /// The broker behind `socket`, perhaps on another machine. None is ever started there.
    pub fn at_socket(socket: impl AsRef<Path>) -> Self {
        Self { folder: None, socket: absolute(socket.as_ref()), reason: "it was named" }
    }

    /// The broker's folder, unless only its socket is known.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The broker's socket.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    /// Why this place was chosen, for people to read.
    pub fn reason(&self) -> &str {
        self.reason
    }

    /// The process that listens here, even if it does not answer. Behind a tunnel, that is the tunnel.
    #[doc(hidden)]
    pub fn broker_pid(&self) -> Option<u32> {
        let told = match self.connect() {
            Ok(socket) => sys::peer(socket.as_fd()).ok()?.pid,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            Err(_) => return None,
        };
        told.or_else(|| self.recorded_pid()).filter(|&pid| pid > 0)
    }

    /// Connects, or fails with `WouldBlock` if a broker is there and cannot take us yet.
    pub(crate) fn connect(&self) -> io::Result<OwnedFd> {
        socket::connect(&self.socket).map_err(|error| match error.kind() {
            // macOS refuses when the listener's queue is full, just as it does for a dead socket.
            io::ErrorKind::ConnectionRefused if self.is_locked() => {
                io::ErrorKind::WouldBlock.into()
            }
            _ => error,
        })
    }

    /// Whether a broker listens here, even a frozen one.
    pub(crate) fn is_live(&self) -> bool {
        socket::shows_a_listener(self.connect())
    }

    /// Whether a broker holds the lock beside the socket.
    fn is_locked(&self) -> bool {
        let path = self.socket.with_file_name(LOCK_FILE);
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        open(path, flags, Mode::empty()).is_ok_and(|file| {
            let taken = flock(&file, FlockOperation::NonBlockingLockShared);
            // Closing is not enough while a child, between fork and exec, has a copy.
            let _ = flock(&file, FlockOperation::Unlock);
            taken == Err(rustix::io::Errno::WOULDBLOCK)
        })
    }

    /// What the folder's pid file says. It may be that of a broker that was killed.
    pub(crate) fn recorded_pid(&self) -> Option<u32> {
        fs::read_to_string(self.folder()?.join(PID_FILE)).ok()?.trim().parse().ok()
    }

    pub(crate) fn because(self, reason: &'static str) -> Self {
        Self { reason, ..self }
    }

    /// Checks that a client may connect here. A missing folder passes.
    pub(crate) fn check(&self) -> Result<(), PlaceError> {
        let limit = if cfg!(target_os = "linux") { 107 } else { 103 };
        if self.socket.as_os_str().len() > limit {
            return Err(PlaceError::TooLong { path: self.socket.clone(), limit });
        }
        let Some(folder) = self.folder() else { return Ok(()) };
        let unusable = PlaceError::at(folder);
        match fs::metadata(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(unusable(error)),
            Ok(meta) if !meta.is_dir() => Err(unusable(io::ErrorKind::NotADirectory.into())),
            Ok(meta) if meta.uid() != rustix::process::geteuid().as_raw() => {
                Err(PlaceError::NotOwned { path: folder.into(), owner: meta.uid() })
            }
            Ok(meta) if meta.mode() & 0o1002 == 0o1002 => {
                Err(PlaceError::Shared { path: folder.into() })
            }
            Ok(_) => Ok(()),
        }
    }

    /// Makes the folder ready for a broker: there, ours and private.
    pub(crate) fn prepare(&self) -> Result<(), PlaceError> {
        self.check()?;
        let Some(folder) = self.folder() else { return Ok(()) };
        create_private(folder).map_err(PlaceError::at(folder))?;
        // Someone else may have made it since the first look.
        self.check()?;
        fs::set_permissions(folder, Permissions::from_mode(0o700)).map_err(PlaceError::at(folder))
    }
}

/// Opens a file for writing, and makes it private if it is new.
pub(crate) fn private_file() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A place is handed to children that may run in other folders.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}
