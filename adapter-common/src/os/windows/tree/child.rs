//! [`Child`]: the process that a run has started. The methods are described in its twin for Unix.

use std::io;
use std::marker::PhantomData;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use unwedge_core::run::internal::{Pid, Signal};

use super::job::{Job, KILLED};
use crate::os::sys::Process;
use crate::os::threads;
use crate::sync::lock;
use crate::waker_slot::WakerSlot;

pub(crate) struct Child {
    process: Arc<Process>,
    job: Arc<Job>,
}

impl Child {
    pub(super) fn new(process: Process, job: Arc<Job>) -> Self {
        Self { process: Arc::new(process), job }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid(self.process.pid())
    }

    pub(crate) fn status(&self) -> Option<ExitStatus> {
        self.process.status()
    }

    pub(crate) fn watch_exit<I>(&self) -> io::Result<ExitWatch<I>> {
        let watch = ExitWatch { waker: Arc::default(), runtime: PhantomData };
        let process = Arc::clone(&self.process);
        let waker = Arc::clone(&watch.waker);
        threads::spawn("unwedge-wait", move || {
            process.wait();
            let task = lock(&waker).take();
            task.wake();
        })?;
        Ok(watch)
    }

    /// A process needs no reaping here.
    pub(crate) fn try_reap(&self) -> bool {
        self.process.has_ended()
    }

    /// Without a scan, only the child can be signalled, or the whole job killed.
    pub(crate) fn signal_without_a_scan(&self, signal: Signal) -> bool {
        if signal == Signal::Kill {
            return self.job.has_processes() && self.job.object.terminate(KILLED).is_ok();
        }
        self.job.open(self.pid().0).is_some_and(|child| self.job.signal(child, signal))
    }

    /// Ctrl-C cannot be aimed at a group, so this is Ctrl-Break.
    pub(crate) fn interrupt(&self) {
        if !self.job.send_break() {
            self.signal_without_a_scan(Signal::Terminate);
        }
    }

    /// This counts the daemons too, since asking the console which those are could block.
    pub(crate) fn group_has_members(&self) -> bool {
        self.job.has_processes()
    }

    /// Dropping the handle is all that it takes.
    pub(crate) fn close(&self) {}
}

/// Wakes a task when a child exits.
pub(crate) struct ExitWatch<I> {
    waker: Arc<Mutex<WakerSlot>>,
    runtime: PhantomData<I>,
}

impl<I> ExitWatch<I> {
    pub(crate) fn poll(&self, cx: &mut Context<'_>, child: &Child) -> Poll<()> {
        lock(&self.waker).register(cx);
        if child.try_reap() { Poll::Ready(()) } else { Poll::Pending }
    }
}
