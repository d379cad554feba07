//! The signals that ask a command to stop or to pause.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::rc::{Rc, Weak};
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::{self, getpid};
use rustix::termios::tcgetpgrp;
use tokio::signal::unix::{Signal, SignalKind, signal};
use unwedge_adapter::internal::{group_of, is_ignored, raise_uncaught, reap_orphans};
use unwedge_tokio::Running;

/// What [`StopSignals::next`] gives for SIGINT.
pub const INTERRUPTED: u8 = 128 + SignalKind::interrupt().as_raw_value() as u8;

static IGNORED_KEYS: LazyLock<bool> =
    LazyLock::new(|| is_ignored(process::Signal::INT) && is_ignored(process::Signal::QUIT));

/// Whether we were started to ignore both SIGINT and SIGQUIT.
pub fn ignored_keys() -> bool {
    *IGNORED_KEYS
}

/// SIGINT, SIGTERM and SIGHUP, caught from the moment that this is made.
#[derive(Debug)]
pub struct StopSignals(Vec<(process::Signal, Signal)>);

impl StopSignals {
    /// What we were started to ignore of a terminal's signals stays ignored: SIGHUP under `nohup`,
    /// and Ctrl-C in a script's background job. Away from a terminal, SIGINT is meant for us.
    pub fn listen() -> io::Result<Self> {
        use process::Signal as Kind;
        LazyLock::force(&IGNORED_KEYS);
        // If we inherited an ignored SIGCHLD, the kernel would throw our children's statuses away.
        let children = catch(Kind::CHILD)?;
        if adopts_orphans() {
            tokio::spawn(reap(children));
        }
        // Once this is caught, a file over `ulimit -f` is a failed write and not our end.
        let _ = catch(Kind::XFSZ)?;
        let stays_ignored = |kind| match kind {
            Kind::HUP => is_ignored(kind),
            Kind::INT => is_ignored(kind) && keys_signal_us(),
            _ => false,
        };
        let kinds =
            [Kind::INT, Kind::TERM, Kind::HUP].into_iter().filter(|&kind| !stays_ignored(kind));
        kinds.map(|kind| Ok((kind, catch(kind)?))).collect::<Result<_, _>>().map(Self)
    }

    /// Waits for the next one, and gives the exit code that stands for it: 128 + its number.
    pub async fn next(&mut self) -> u8 {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<u8> {
        let mut caught = self.0.iter_mut().filter_map(|(kind, signal)| {
            signal.poll_recv(cx).is_ready().then(|| 128 + kind.as_raw() as u8)
        });
        caught.next().map_or(Poll::Pending, Poll::Ready)
    }
}

/// Ctrl-Z, passed on to a run. Its processes are in another group, so the terminal misses them.
#[derive(Debug, Default)]
pub struct JobControl(RefCell<Weak<Running>>);

impl JobControl {
    /// Has this run pause and resume with us, for as long as it is held.
    pub fn follow(&self, running: Running) -> Rc<Running> {
        let running = Rc::new(running);
        self.0.replace(Rc::downgrade(&running));
        running
    }

    /// Catches SIGTSTP from this call on. The future acts on it, and must be polled from then on.
    pub fn listen(&self) -> io::Result<impl Future<Output = Infallible>> {
        let kind = process::Signal::TSTP;
        let mut suspends = (!is_ignored(kind)).then(|| catch(kind)).transpose()?;
        Ok(async move {
            while let Some(suspends) = &mut suspends
                && suspends.recv().await.is_some()
            {
                let running = self.0.borrow().upgrade();
                if let Some(running) = &running {
                    running.pause().await;
                }
                raise_uncaught(kind);
                running.inspect(|running| running.resume());
            }
            std::future::pending().await
        })
    }
}

/// Whether this is a terminal, and our process group is in its foreground.
pub fn is_foreground(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).is_ok_and(|group| group_of(getpid()) == Some(group))
}

/// Whether our terminal's keys signal us.
pub fn keys_signal_us() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(is_foreground)
}

fn catch(kind: process::Signal) -> io::Result<Signal> {
    signal(SignalKind::from_raw(kind.as_raw()))
}

/// As the first process of a container does.
fn adopts_orphans() -> bool {
    #[cfg(target_os = "linux")]
    if process::child_subreaper().is_ok_and(|flag| flag.is_some()) {
        return true;
    }
    getpid().is_init()
}

async fn reap(mut children: Signal) {
    loop {
        while !reap_orphans() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        children.recv().await;
    }
}
