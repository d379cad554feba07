//! The signals that ask a command to stop or to pause.

use std::cell::RefCell;
use std::convert::Infallible;
use std::fs::File;
use std::future::{pending, poll_fn};
use std::io;
use std::os::fd::AsFd;
use std::rc::{Rc, Weak};
use std::sync::LazyLock;
use std::task::Poll;
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::getpid;
use rustix::termios::tcgetpgrp;
use tokio::signal::unix::{Signal as Listener, SignalKind};
use unwedge_adapter::internal::{
    adopts_orphans, group_of, is_ignored, raise_uncaught, reap_orphans,
};
use unwedge_tokio::Running;

use crate::report::signal_status;

/// How soon to call [`reap_orphans`] again after it has stopped short. The system shows one ended
/// child at a time, so a child that its own run must reap hides the orphans behind it. A run reaps
/// promptly, so this is a short guess.
const REAP_RETRY: Duration = Duration::from_millis(5);

/// Whether we were started with both SIGINT and SIGQUIT ignored, as a shell without job control
/// starts a `&` job. A signal that is caught is no longer ignored, so [`StopSignals::listen`] reads
/// this first.
static STARTED_IGNORING_INT_AND_QUIT: LazyLock<bool> =
    LazyLock::new(|| is_ignored(Signal::INT) && is_ignored(Signal::QUIT));

/// For `one_shot::background`, which takes it as a sign of a background job.
pub(crate) fn started_ignoring_int_and_quit() -> bool {
    *STARTED_IGNORING_INT_AND_QUIT
}

/// Receives SIGINT, SIGTERM and SIGHUP.
#[derive(Debug)]
pub struct StopSignals {
    listeners: Vec<(Signal, Listener)>,
}

impl StopSignals {
    /// Catches the stop signals from now on, except for those that are meant to stay ignored.
    ///
    /// Each command that runs a user's program, and the broker, calls this early on. So it is also
    /// where SIGCHLD and SIGXFSZ are set up.
    pub fn listen() -> io::Result<Self> {
        LazyLock::force(&STARTED_IGNORING_INT_AND_QUIT);

        // If we inherited an ignored SIGCHLD, the kernel would throw our children's statuses away.
        let child_exits = catch(Signal::CHILD)?;
        if adopts_orphans() {
            tokio::spawn(keep_reaping_orphans(child_exits));
        }

        // Writing past `ulimit -f` should be an error, and not kill us.
        survive(Signal::XFSZ)?;

        let mut listeners = Vec::new();
        for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
            if !stays_ignored(signal) {
                listeners.push((signal, catch(signal)?));
            }
        }
        Ok(Self { listeners })
    }

    /// Waits for the next stop signal. Cancel-safe.
    pub async fn recv(&mut self) -> Signal {
        poll_fn(|cx| {
            for (signal, listener) in &mut self.listeners {
                if listener.poll_recv(cx).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// Whether our caller has had us ignore `signal` in order to shield us from its terminal.
fn stays_ignored(signal: Signal) -> bool {
    match signal {
        // As under `nohup`.
        Signal::HUP => is_ignored(signal),
        // As in a script's `&` job, which Ctrl-C is to spare. If no terminal can send us SIGINT, any
        // that comes was sent to us on purpose.
        Signal::INT => is_ignored(signal) && receives_terminal_keys(),
        _ => false,
    }
}

async fn keep_reaping_orphans(mut child_exits: Listener) {
    loop {
        // `false` means that it could not finish: see `REAP_RETRY`.
        while !reap_orphans() {
            tokio::time::sleep(REAP_RETRY).await;
        }
        child_exits.recv().await;
    }
}

/// Passes Ctrl-Z on to a run. The run is in another process group, so the terminal misses it.
#[derive(Debug)]
pub struct JobControl {
    current_run: RefCell<Weak<Running>>,
}

impl JobControl {
    /// Runs `work`, and handles Ctrl-Z meanwhile. It fails if SIGTSTP cannot be caught.
    pub async fn during<T>(work: impl AsyncFnOnce(&Self) -> T) -> io::Result<T> {
        let jobs = Self { current_run: RefCell::default() };
        // Whoever started us has turned Ctrl-Z off, and catching the signal would turn it on again.
        if is_ignored(Signal::TSTP) {
            return Ok(work(&jobs).await);
        }

        let suspensions = catch(Signal::TSTP)?;
        tokio::select! {
            output = work(&jobs) => Ok(output),
            never = jobs.suspend_on_each(suspensions) => match never {},
        }
    }

    /// Has `running` pause and resume with this process, until the returned handle is dropped.
    pub fn follow(&self, running: Running) -> Rc<Running> {
        let running = Rc::new(running);
        self.current_run.replace(Rc::downgrade(&running));
        running
    }

    async fn suspend_on_each(&self, mut suspensions: Listener) -> Infallible {
        while suspensions.recv().await.is_some() {
            let current_run = self.current_run.borrow().upgrade();
            if let Some(running) = &current_run {
                running.pause().await;
            }

            // This stops our own process, and returns after `fg` or `bg`.
            raise_uncaught(Signal::TSTP);

            if let Some(running) = &current_run {
                running.resume();
            }
        }
        pending().await
    }
}

/// Whether `stream` is a terminal that has our process group in its foreground.
pub fn is_foreground(stream: impl AsFd) -> bool {
    tcgetpgrp(stream).is_ok_and(|foreground| group_of(getpid()) == Some(foreground))
}

/// Whether keys such as Ctrl-C on our controlling terminal send signals to this process.
pub fn receives_terminal_keys() -> bool {
    File::open("/dev/tty").is_ok_and(is_foreground)
}

/// After Ctrl-C, a shell stops its script only if the command has died of SIGINT. Exiting with 130 would let
/// the script go on, so this has us die of that signal.
pub fn die_of_ctrl_c() {
    raise_uncaught(Signal::INT);
}

/// Has this process outlive Ctrl-\ from now on.
pub(crate) fn survive_quit_key() -> io::Result<()> {
    survive(Signal::QUIT)
}

/// Whether a program with this status, as a shell gives it, has ended as one does on Ctrl-C or Ctrl-\.
pub(crate) fn is_status_of_a_key(status: i32) -> bool {
    [Signal::INT, Signal::QUIT].iter().any(|key| status == signal_status(key.as_raw()))
}

/// Makes `signal` harmless to this process from now on. It is caught and not ignored, because the
/// programs that we start would inherit an ignored signal.
fn survive(signal: Signal) -> io::Result<()> {
    // tokio keeps its signal handler installed after the listener is dropped.
    let _listener = catch(signal)?;
    Ok(())
}

fn catch(signal: Signal) -> io::Result<Listener> {
    tokio::signal::unix::signal(SignalKind::from_raw(signal.as_raw()))
}
