//! The host's side: its keeper, and each run's `Registration` with it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, Uid, WaitOptions, geteuid, getpid, waitpid};

use super::record::{Message, Record};
use super::start::start;
use crate::os::ipc::socket;
use crate::os::sys;
use crate::os::threads;
use crate::os::tree::mark::Mark;
use crate::os::tree::system::signal_pid;
use crate::sync::lock;

/// A keeper that takes no message for this long has been stopped, and is replaced.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// How long the host's exit waits for the keeper's.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

const RESTART_DELAY: Duration = Duration::from_millis(10);

static CURRENT: Mutex<Option<Arc<Keeper>>> = Mutex::new(None);

/// Starts this host's keeper, unless it has one.
pub(in crate::os::tree) fn prepare() -> io::Result<()> {
    let keeper = Keeper::current();
    keeper.ensure_process(&mut lock(&keeper.state))
}

/// Ends a registration that was [left](Registration::leave) with the keeper.
pub(in crate::os::tree) fn forget(mark: Mark) {
    drop(Registration { keeper: Keeper::current(), mark });
}

/// Until this is dropped, the run ends if the host does.
pub(in crate::os::tree) struct Registration {
    keeper: Arc<Keeper>,
    mark: Mark,
}

impl Registration {
    pub(in crate::os::tree) fn new(record: Record) -> io::Result<Self> {
        let registration = Self { keeper: Keeper::current(), mark: record.origin.mark };
        registration.keeper.tell(Message::Watch(record))?;
        Ok(registration)
    }

    pub(in crate::os::tree) fn update(&self, record: Record) {
        assert_eq!(record.origin.mark, self.mark);
        self.tell(Message::Watch(record));
    }

    /// Lets it last until [`forget`], or the host's end.
    pub(in crate::os::tree) fn leave(self) {
        std::mem::forget(self);
    }

    fn tell(&self, message: Message) {
        if let Err(error) = self.keeper.tell(message) {
            warn_of_loss(&error);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.tell(Message::Forget(self.mark));
    }
}

struct Keeper {
    host: Pid,
    user: Uid,
    state: Mutex<KeeperState>,
}

#[derive(Default)]
struct KeeperState {
    process: Option<KeeperProcess>,
    /// What to tell a new process, if someone kills this one.
    runs: BTreeMap<Mark, Record>,
    /// The host is exiting. Its other threads may still drive runs, which the keeper is ending.
    is_dismissed: bool,
}

struct KeeperProcess {
    pid: Pid,
    link: Arc<UnixStream>,
}

impl Keeper {
    /// A host that has forked or changed its user needs a keeper of its own, with the same rights.
    fn current() -> Arc<Self> {
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| sys::at_exit(dismiss_current));
        let (host, user) = (getpid(), geteuid());
        let mut current = lock(&CURRENT);
        current.take_if(|keeper| keeper.host != host || keeper.user != user);
        let new = || Arc::new(Self { host, user, state: Mutex::default() });
        Arc::clone(current.get_or_insert_with(new))
    }

    fn tell(self: &Arc<Self>, message: Message) -> io::Result<()> {
        // A `fork` of the host has copies of its runs, and no say in them.
        if self.host != getpid() {
            return Ok(());
        }
        let mut state = lock(&self.state);
        match message {
            Message::Watch(record) => state.runs.insert(record.origin.mark, record),
            Message::Forget(mark) => state.runs.remove(&mark),
        };
        if let Some(process) = state.process.take() {
            match process.send(message) {
                Ok(()) => {
                    state.process = Some(process);
                    return Ok(());
                }
                Err(error) => process.discard(&error),
            }
        }
        if state.runs.is_empty() || state.is_dismissed {
            return Ok(());
        }
        self.ensure_process(&mut state)
    }

    fn ensure_process(self: &Arc<Self>, state: &mut KeeperState) -> io::Result<()> {
        if state.process.is_some() {
            return Ok(());
        }
        if state.is_dismissed {
            return Err(io::Error::other("this process is exiting"));
        }
        let process = KeeperProcess::start().map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot start the keeper process: {cause}"))
        })?;
        for record in state.runs.values() {
            if let Err(error) = process.send(Message::Watch(*record)) {
                process.discard(&error);
                return Err(error);
            }
        }
        let (keeper, link) = (Arc::downgrade(self), Arc::clone(&process.link));
        // Without this thread, the keeper's death is noticed only with the next message.
        let _ = threads::spawn("unwedge-keeper", move || replace_at_its_death(&keeper, &link));
        state.process = Some(process);
        Ok(())
    }

    /// Has the keeper end the runs that are open, and reaps it. In a container whose first process
    /// reaps nothing, it would stay a zombie.
    fn dismiss(&self) {
        if self.host != getpid() {
            return;
        }
        let mut state = lock(&self.state);
        state.is_dismissed = true;
        let Some(KeeperProcess { pid, link }) = state.process.take() else { return };
        drop(state);
        // The empty message fails if it died earlier, when its pid may no longer be its own.
        let has_exited = socket::send(&link, &[]).is_ok()
            && link.set_read_timeout(Some(EXIT_TIMEOUT)).is_ok()
            && link.shutdown(Shutdown::Write).is_ok()
            && (&*link).read_to_end(&mut Vec::new()).is_ok();
        if has_exited {
            reap(pid);
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.dismiss();
    }
}

/// Blocks until a keeper's process has ended. Unless we have dismissed it, it starts another.
fn replace_at_its_death(keeper: &Weak<Keeper>, link: &Arc<UnixStream>) {
    // It sends nothing, so whatever ends this wait is its end.
    let _ = retry_on_intr(|| poll(&mut [PollFd::new(link, PollFlags::IN)], None));
    // One that dies at each start must not keep us busy.
    std::thread::sleep(RESTART_DELAY);
    let Some(keeper) = keeper.upgrade() else { return };
    let mut state = lock(&keeper.state);
    let Some(dead) = state.process.take_if(|process| Arc::ptr_eq(&process.link, link)) else {
        return;
    };
    dead.discard(&io::ErrorKind::BrokenPipe.into());
    if !state.runs.is_empty()
        && let Err(error) = keeper.ensure_process(&mut state)
    {
        warn_of_loss(&error);
    }
}

fn warn_of_loss(error: &io::Error) {
    tracing::warn!("runs would outlive this process, as it has lost its keeper: {error}");
}

impl KeeperProcess {
    fn start() -> io::Result<Self> {
        let (pid, link) = start()?;
        link.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok(Self { pid, link: Arc::new(link) })
    }

    fn send(&self, message: Message) -> io::Result<()> {
        let bytes = message.encode();
        let mut unsent = &bytes[..];
        while !unsent.is_empty() {
            let count = socket::send(&self.link, unsent)?;
            unsent = &unsent[count..];
        }
        Ok(())
    }

    /// Gets rid of one that a message could not be sent to.
    fn discard(self, why: &io::Error) {
        if matches!(why.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) {
            // It may have been reaped long ago, and its pid be another child's, so we do not wait.
            let _ = waitpid(Some(self.pid), WaitOptions::NOHANG);
        } else if signal_pid(self.pid, Signal::KILL) {
            // It lived, and would have taken our closing for the host's death.
            reap(self.pid);
        }
    }
}

fn reap(keeper: Pid) {
    // This fails only if the host has reaped it in some other way.
    let _ = retry_on_intr(|| waitpid(Some(keeper), WaitOptions::empty()));
}

extern "C" fn dismiss_current() {
    // In a `fork` of the host, a thread that is not there may hold the lock.
    if let Ok(current) = CURRENT.try_lock()
        && let Some(keeper) = &*current
    {
        keeper.dismiss();
    }
}
