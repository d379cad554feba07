//! [`FolderLock`], which admits one broker to a folder.
//!
//! A broker takes four things, in this order:
//!
//! 1. A lock on the folder itself, which still keeps others out if the files in it are deleted.
//! 2. A lock on `broker.lock`. Earlier releases take only this one, and it also works where a
//!    folder cannot be locked.
//! 3. `broker.pid`. It comes before the socket, so that whoever can connect can also read it.
//! 4. The socket.
//!
//! A user or a cleaner of temporary files may delete any of them under a running broker.
//! [`FolderLock::renew`] takes whichever are missing, both at the start and later.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::BindError;
use super::files::{Durability, Writer};
use crate::clock;
use crate::os::ipc::{self, FileLock, Listener, OwnedFile, SocketFile, Stream};
use crate::place::{LOCK_FILE, PID_FILE, Place, PlaceError, found_listener};
use crate::runtime::Runtime;

/// A new broker waits for 3 s in all while another is starting or stopping. That is a generous
/// guess at how long either takes, and well within the 10 s that a client waits for its broker.
const RETRIES: u32 = 300;
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// A broker's hold on its folder. Dropping it removes the socket and the pid file.
///
/// # Invariants
///
/// - The pid file and the socket are created only while both locks are held.
/// - On drop, both files are removed before the locks are undone, so that the next broker's files
///   are never removed. The order of the fields ensures that.
#[derive(Debug)]
pub(super) struct FolderLock {
    place: Place,
    folder: PathBuf,
    socket_file: Option<SocketFile>,
    pid_file: Option<OwnedFile>,
    file_lock: Option<FileLock>,
    folder_lock: Option<FileLock>,
}

/// What came of [`FolderLock::renew`].
pub(super) enum Renewal<R: Runtime> {
    /// The folder is ours, and clients still reach the listener that we have.
    Held,
    /// The folder is ours, and clients now reach this listener.
    NewListener(Listener<R>),
    /// Another broker has a lock and does not listen: it is starting or stopping.
    Contested,
    /// Another broker listens at the socket.
    Lost,
}

impl FolderLock {
    /// Takes the `folder` of `place`, and listens there.
    pub(super) async fn acquire<R: Runtime>(
        place: &Place,
        folder: &Path,
    ) -> Result<(Self, Listener<R>), BindError> {
        let mut lock = Self {
            place: place.clone(),
            folder: folder.into(),
            socket_file: None,
            pid_file: None,
            file_lock: None,
            folder_lock: None,
        };

        let mut retries = 0;
        loop {
            match lock.renew()? {
                Renewal::NewListener(listener) => return Ok((lock, listener)),
                Renewal::Lost => {
                    return Err(BindError::already_running(folder, place.broker_pid()));
                }
                // `Held` needs a socket from an earlier `renew`, so it does not occur here.
                Renewal::Contested | Renewal::Held => {}
            }
            if retries == RETRIES {
                return Err(BindError::already_running(folder, place.recorded_pid()));
            }
            retries += 1;
            clock::sleep::<R>(RETRY_INTERVAL).await;
        }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the folder that is at its path now is the one that this broker has locked.
    pub(super) fn is_held(&self) -> bool {
        is_on(&self.folder_lock, &self.folder)
    }

    /// Creates the folder again if it has been deleted, but not the folders above it.
    pub(super) fn recreate_folder(&self) {
        if let Err(error) = ipc::create_private_folder(&self.folder)
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            tracing::debug!("cannot create {}: {error}", self.folder.display());
        }
    }

    /// Removes the socket's file, so that no further client can connect.
    pub(super) fn remove_socket(&mut self) {
        self.socket_file = None;
    }

    /// Takes whichever of the locks, the pid file and the socket this broker does not have.
    pub(super) fn renew<R: Runtime>(&mut self) -> Result<Renewal<R>, PlaceError> {
        if self.socket_file.as_ref().is_some_and(|file| !file.exists()) {
            self.socket_file = None;
        }
        // pi-intercom's broker takes no lock, so only its socket shows that it has the folder.
        // `Place::has_broker` would not do here, as it can take our own lock for another broker's.
        if self.socket_file.is_none() && found_listener(Stream::connect(self.place.socket())) {
            self.give_up();
            return Ok(Renewal::Lost);
        }

        self.place.check()?;
        if !renew_lock(&mut self.folder_lock, &self.folder, FileLock::try_folder)? {
            return Ok(Renewal::Contested);
        }
        if !renew_lock(&mut self.file_lock, &self.folder.join(LOCK_FILE), FileLock::try_file)? {
            return Ok(Renewal::Contested);
        }
        self.renew_pid_file();

        if self.socket_file.is_some() {
            return Ok(Renewal::Held);
        }
        match self.listen() {
            Ok(listener) => Ok(Renewal::NewListener(listener)),
            Err(error) => Err(PlaceError::io(self.place.socket(), error)),
        }
    }

    /// Leaves the folder to another broker.
    fn give_up(&mut self) {
        // That broker has written its own pid file, which may have been given the inode of our
        // deleted one. Dropping `pid_file` would then delete the other broker's file.
        if let Some(pid_file) = self.pid_file.take() {
            pid_file.disown();
        }
        self.folder_lock = None;
        self.file_lock = None;
    }

    /// The pid file only informs, so the broker goes on if it cannot be written, as on a full disk.
    fn renew_pid_file(&mut self) {
        debug_assert!(self.folder_lock.is_some() && self.file_lock.is_some());

        let should_write = match &self.pid_file {
            Some(file) => !file.exists(),
            // The file has never been written, or the last try failed. It is then written only
            // along with a new socket. Each try changes the folder, which prompts another check of
            // the folder, so trying at every check would never end.
            None => self.socket_file.is_none(),
        };
        if !should_write {
            return;
        }

        self.pid_file = None;
        let path = self.folder.join(PID_FILE);
        let pid = std::process::id().to_string();
        match Writer::PidFile.replace(&path, &pid, Durability::Unsynced) {
            Ok(()) => self.pid_file = Some(OwnedFile::at(&path)),
            Err(error) => tracing::warn!("cannot write {}: {error}", path.display()),
        }
    }

    fn listen<R: Runtime>(&mut self) -> io::Result<Listener<R>> {
        debug_assert!(self.folder_lock.is_some() && self.file_lock.is_some());

        let (listener, socket_file) = Listener::bind(self.place.socket())?;
        self.socket_file = Some(socket_file);
        Ok(listener)
    }
}

/// Makes `held` a lock on what is at `path` now. Returns false if another process has locked that.
fn renew_lock(
    held: &mut Option<FileLock>,
    path: &Path,
    try_lock: fn(&Path) -> io::Result<Option<FileLock>>,
) -> Result<bool, PlaceError> {
    if is_on(held, path) {
        return Ok(true);
    }
    let Some(lock) = try_lock(path).map_err(|error| PlaceError::io(path, error))? else {
        return Ok(false);
    };
    *held = Some(lock);
    Ok(true)
}

fn is_on(lock: &Option<FileLock>, path: &Path) -> bool {
    lock.as_ref().is_some_and(|lock| lock.is_on(path))
}
