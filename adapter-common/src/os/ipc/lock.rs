//! `FolderLock`: it admits one broker to a folder, and the system releases it however that ends.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};

use crate::broker::BindError;
use crate::broker::files::{self, Writer};
use crate::clock;
use crate::os::ipc::socket;
use crate::place::{LOCK_FILE, PID_FILE, Place, PlaceError, private_file};
use crate::runtime::Runtime;

#[derive(Debug)]
pub(crate) struct FolderLock {
    place: Place,
    folder: PathBuf,
    // These go before the locks do.
    socket: Option<OwnFile>,
    pid_file: Option<OwnFile>,
    /// `broker.lock` is the one that every release takes. The folder's own outlasts that file.
    on_file: Option<Lock>,
    on_folder: Option<Lock>,
}

/// What came of an attempt to hold a folder.
pub(crate) enum Tenure {
    /// It is ours, with a new listener unless the socket was ours already.
    Held(Option<UnixListener>),
    /// Another broker has the lock and does not listen: it is starting or stopping.
    Contested,
    /// Another broker listens.
    Lost,
}

impl FolderLock {
    pub(crate) async fn acquire<R: Runtime>(
        place: &Place,
        folder: &Path,
    ) -> Result<(Self, UnixListener), BindError> {
        let (place, folder, (socket, pid_file, on_file, on_folder)) =
            (place.clone(), folder.into(), Default::default());
        let mut lock = Self { place, folder, socket, pid_file, on_file, on_folder };
        let mut patience = 0..300;
        let pid = loop {
            match lock.claim()? {
                Tenure::Held(Some(listener)) => return Ok((lock, listener)),
                Tenure::Lost => break lock.place.broker_pid(),
                _ if patience.next().is_none() => break lock.place.recorded_pid(),
                _ => clock::sleep::<R>(Duration::from_millis(10)).await,
            }
        };
        Err(BindError::AlreadyRunning { pid, folder: lock.folder })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes the folder again if it has been deleted, but not the folders above it.
    pub(crate) fn restore_folder(&self) {
        let _ = DirBuilder::new().mode(0o700).create(&self.folder);
    }

    /// Takes whichever of the locks, the pid file and the socket it does not have, or has lost.
    pub(crate) fn claim(&mut self) -> Result<Tenure, PlaceError> {
        let socket = self.place.socket();
        self.socket.take_if(|file| !file.is_there());
        // pi-intercom's broker takes no lock.
        if self.socket.is_none() && socket::shows_a_listener(socket::connect(socket)) {
            // Its own pid file may have the inode number that ours had.
            self.pid_file.iter_mut().for_each(|file| file.id = None);
            (self.on_folder, self.on_file) = (None, None);
            return Ok(Tenure::Lost);
        }
        self.place.check()?;
        let file = self.folder.join(LOCK_FILE);
        let open = |path: &Path| private_file().open(path);
        if !Lock::renew(&mut self.on_folder, &self.folder, |path| File::open(path))?
            || !Lock::renew(&mut self.on_file, &file, open)?
        {
            return Ok(Tenure::Contested);
        }
        // First, so that whoever can connect can read it. It only informs, so a full disk may pass.
        // That is not tried again and again, as each attempt is a change that the watch reports.
        let was_deleted = self.pid_file.take_if(|file| !file.is_there()).is_some();
        if was_deleted || (self.pid_file.is_none() && self.socket.is_none()) {
            let path = self.folder.join(PID_FILE);
            match Writer::Lock.replace(&path, &std::process::id().to_string(), false) {
                Ok(()) => self.pid_file = Some(OwnFile::at(&path)),
                Err(error) => tracing::warn!("cannot write {}: {error}", path.display()),
            }
        }
        if self.socket.is_some() {
            return Ok(Tenure::Held(None));
        }
        let listener = self.listen().map_err(PlaceError::at(self.place.socket()))?;
        Ok(Tenure::Held(Some(listener)))
    }

    fn listen(&mut self) -> io::Result<UnixListener> {
        let socket = self.place.socket();
        files::remove(socket)?;
        let (listener, file) = (UnixListener::bind(socket)?, OwnFile::at(socket));
        fs::set_permissions(socket, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        self.socket = Some(file);
        Ok(listener)
    }

    /// Whether the folder that is at its path is still this broker's.
    pub(crate) fn is_held(&self) -> bool {
        self.on_folder.as_ref().is_some_and(|lock| lock.is_on(&self.folder))
    }

    pub(crate) fn turn_clients_away(&mut self) {
        self.socket = None;
    }
}

#[derive(Debug)]
struct Lock(File);

impl Lock {
    /// Locks what is at `path`, unless `held` has that already. False if another process has it.
    fn renew(
        held: &mut Option<Self>,
        path: &Path,
        open: impl Fn(&Path) -> io::Result<File>,
    ) -> Result<bool, PlaceError> {
        if !held.as_ref().is_some_and(|lock| lock.is_on(path)) {
            let file = open(path).map_err(PlaceError::at(path))?;
            match flock(&file, FlockOperation::NonBlockingLockExclusive) {
                Err(rustix::io::Errno::WOULDBLOCK) => return Ok(false),
                // NFS locks only what is open for writing.
                Err(error) if !path.is_dir() => return Err(PlaceError::at(path)(error.into())),
                _ => *held = Some(Self(file)),
            }
        }
        Ok(true)
    }

    fn is_on(&self, path: &Path) -> bool {
        file_id(fs::metadata(path)).is_some_and(|id| file_id(self.0.metadata()) == Some(id))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child, between fork and exec, has a copy of the descriptor.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}

/// A file that is removed on drop, unless someone has put another in its place.
#[derive(Debug)]
struct OwnFile {
    path: PathBuf,
    id: Option<(u64, u64)>,
}

impl OwnFile {
    fn at(path: &Path) -> Self {
        Self { path: path.into(), id: file_id(fs::symlink_metadata(path)) }
    }

    fn is_there(&self) -> bool {
        self.id.is_some() && file_id(fs::symlink_metadata(&self.path)) == self.id
    }
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        if self.is_there() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn file_id(meta: io::Result<Metadata>) -> Option<(u64, u64)> {
    meta.ok().map(|meta| (meta.dev(), meta.ino()))
}
