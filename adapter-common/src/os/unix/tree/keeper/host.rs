//! The host's side of the keeper: each run's [`Registration`], and keeping a keeper process alive.
//!
//! The host remembers all that it has told its keeper. If someone kills or stops the keeper, the host
//! starts another one, and tells it all of that again.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Uid, geteuid, getpid};

use super::connection::KeeperConnection;
use super::message::{Duties, Message};
use crate::os::tree::Mark;
use crate::os::tree::record::RunRecord;
use crate::os::{sys, threads};
use crate::sync::lock;

/// The wait before a dead keeper is replaced, so that one that dies at each start cannot keep the host
/// busy. It is short, because the runs have no keeper meanwhile.
const RESTART_DELAY: Duration = Duration::from_millis(10);

/// The keeper that new runs register with.
static CURRENT: Mutex<Option<Arc<Keeper>>> = Mutex::new(None);

/// Starts this host's keeper process, unless it is running.
pub(crate) fn ensure_running() -> io::Result<()> {
    let keeper = Keeper::current();
    keeper.ensure_running(&mut lock(&keeper.state))
}

/// Ends a registration that was made to [persist](Registration::persist).
pub(crate) fn unregister(mark: Mark) {
    Keeper::current().send_or_warn(Message::Forget(mark));
}

/// While this exists, the keeper kills the run, or deletes the folder, if the host ends.
pub(crate) struct Registration {
    keeper: Arc<Keeper>,
    mark: Mark,
}

impl Registration {
    /// Tells the keeper of a new run.
    pub(crate) fn new(record: RunRecord) -> io::Result<Self> {
        Self::register(record.origin.mark, Message::Watch(record))
    }

    /// Tells the keeper of a folder. The path must be absolute.
    pub(crate) fn of_folder(path: &Path) -> io::Result<Self> {
        debug_assert!(path.is_absolute(), "the keeper has another working folder");
        let mark = Mark::random();
        Self::register(mark, Message::Folder(mark, path.into()))
    }

    fn register(mark: Mark, message: Message) -> io::Result<Self> {
        // If sending fails, dropping the registration removes the duty from the host's list again.
        let registration = Self { keeper: Keeper::current(), mark };
        registration.keeper.send(&message)?;
        Ok(registration)
    }

    /// Tells the keeper that the run's record has changed.
    pub(crate) fn update(&self, record: RunRecord) {
        debug_assert_eq!(record.origin.mark, self.mark, "the record is another run's");
        self.keeper.send_or_warn(Message::Watch(record));
    }

    /// Keeps the run registered until [`unregister`], or until the host ends.
    pub(crate) fn persist(self) {
        // This skips `Drop`, which would tell the keeper to forget the run.
        std::mem::forget(self);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.keeper.send_or_warn(Message::Forget(self.mark));
    }
}

/// A host's keeper, across all the processes that serve as that keeper in turn.
///
/// # Invariants
///
/// - A connected keeper process has been told of all the `duties`.
/// - No keeper process is connected once the keeper is dismissed.
struct Keeper {
    /// The process that this keeper serves, and the user as which it was running then.
    host: Pid,
    user: Uid,
    state: Mutex<KeeperState>,
}

#[derive(Default)]
struct KeeperState {
    connection: Option<KeeperConnection>,
    /// What is registered, for telling a replacement.
    duties: Duties,
    /// Whether the host is exiting, and has told the keeper process to end its runs. The host's other
    /// threads may still be driving those runs, and must not start a new keeper.
    is_dismissed: bool,
}

impl Keeper {
    /// The keeper for this process and its present user.
    ///
    /// A host that has forked or changed its user gets a new keeper, so that a keeper always has the
    /// right to signal what its host starts.
    fn current() -> Arc<Self> {
        static EXIT_HOOK: Once = Once::new();
        EXIT_HOOK.call_once(|| sys::at_exit(dismiss_current));

        let host = getpid();
        let user = geteuid();
        let mut current = lock(&CURRENT);
        if let Some(keeper) = &*current
            && keeper.host == host
            && keeper.user == user
        {
            return Arc::clone(keeper);
        }

        let keeper = Arc::new(Self { host, user, state: Mutex::default() });
        *current = Some(Arc::clone(&keeper));
        keeper
    }

    /// Whether this process is a `fork` of the host. A fork has copies of the host's runs and of its
    /// keeper, but must not act on them.
    fn is_in_a_fork(&self) -> bool {
        self.host != getpid()
    }

    /// Sends a message to the keeper process. If there is none, or sending fails, it starts a new one
    /// for what is registered.
    fn send(self: &Arc<Self>, message: &Message) -> io::Result<()> {
        if self.is_in_a_fork() {
            return Ok(());
        }
        let mut state = lock(&self.state);
        state.duties.apply(message);

        if let Some(connection) = state.connection.take() {
            debug_assert!(!state.is_dismissed, "a dismissed keeper is connected");
            match connection.send(message) {
                Ok(()) => {
                    state.connection = Some(connection);
                    return Ok(());
                }
                Err(error) => connection.discard(&error),
            }
        }

        if state.duties.is_empty() || state.is_dismissed {
            return Ok(());
        }
        self.ensure_running(&mut state)
    }

    fn send_or_warn(self: &Arc<Self>, message: Message) {
        if let Err(error) = self.send(&message) {
            warn_of_missing_keeper(&error);
        }
    }

    /// Starts a keeper process unless one is connected, and tells it of all that is registered.
    fn ensure_running(self: &Arc<Self>, state: &mut KeeperState) -> io::Result<()> {
        if state.connection.is_some() {
            return Ok(());
        }
        if state.is_dismissed {
            return Err(io::Error::other("this process is exiting"));
        }

        let connection = KeeperConnection::start().map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot start the keeper process: {cause}"))
        })?;
        for message in state.duties.messages() {
            if let Err(error) = connection.send(&message) {
                connection.discard(&error);
                return Err(error);
            }
        }

        let keeper = Arc::downgrade(self);
        let socket = Arc::clone(connection.socket());
        let watcher = threads::spawn("unwedge-keeper", move || replace_on_death(&keeper, &socket));
        if let Err(error) = watcher {
            tracing::debug!(%error, "the keeper's death would show only at the next message");
        }
        state.connection = Some(connection);
        Ok(())
    }

    /// Has the keeper process end the open runs and exit. No other is started after that.
    fn dismiss(&self) {
        if self.is_in_a_fork() {
            return;
        }
        let mut state = lock(&self.state);
        state.is_dismissed = true;
        let connection = state.connection.take();
        drop(state);

        if let Some(connection) = connection {
            connection.shut_down();
        }
    }
}

/// A keeper is dropped once [`Keeper::current`] has replaced it, and its last registration has ended.
impl Drop for Keeper {
    fn drop(&mut self) {
        self.dismiss();
    }
}

/// Blocks until the keeper process at the other end of `socket` has ended, and then starts another if
/// any run needs one.
fn replace_on_death(keeper: &Weak<Keeper>, socket: &Arc<UnixStream>) {
    // A keeper sends nothing, so its socket becomes readable only when it ends.
    let wait = retry_on_intr(|| poll(&mut [PollFd::new(socket, PollFlags::IN)], None));
    if let Err(error) = wait {
        tracing::debug!(%error, "cannot watch the keeper, so it is taken for dead");
    }
    std::thread::sleep(RESTART_DELAY);

    let Some(keeper) = keeper.upgrade() else { return };
    let mut state = lock(&keeper.state);
    // The process may have been dismissed meanwhile, or replaced when a message to it failed.
    let is_still_connected =
        state.connection.as_ref().is_some_and(|current| Arc::ptr_eq(current.socket(), socket));
    if !is_still_connected {
        return;
    }

    if let Some(dead) = state.connection.take() {
        dead.reap_if_ended();
    }
    if state.duties.is_empty() {
        return;
    }
    if let Err(error) = keeper.ensure_running(&mut state) {
        warn_of_missing_keeper(&error);
    }
}

fn warn_of_missing_keeper(error: &io::Error) {
    tracing::warn!("runs would outlive this process, as it has lost its keeper: {error}");
}

/// Runs when this process exits.
extern "C" fn dismiss_current() {
    // This must not wait for the lock. In a `fork` of the host, the thread that held the lock at the
    // time of the fork does not exist. A keeper that is not dismissed here still ends the runs when
    // its socket closes, only without the host waiting for that.
    if let Ok(current) = CURRENT.try_lock()
        && let Some(keeper) = &*current
    {
        keeper.dismiss();
    }
}
