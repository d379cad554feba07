//! The broker's async task. Each time that it is polled, it does one round:
//!
//! 1. It handles the deadlines that have passed.
//! 2. It gives a bounded turn to each source that is ready. For a connection, that is a read.
//! 3. It does what the router then asks for: writing, closing, and starting disk jobs.
//!
//! So no client can starve the others. And since writing follows all reading, what several senders
//! have for one receiver goes out in one system call.

use std::mem;
use std::ops::ControlFlow;
use std::task::{Context, Poll};

use unwedge_protocol::Now;
use unwedge_protocol::broker::{Event, Router};
use unwedge_protocol::store::MAIL_FOLDER;

use super::acceptor::Acceptor;
use super::check_timer::CheckTimer;
use super::files::Writer;
use super::folder_lock::{FolderLock, Renewal};
use super::ready::{ReadyQueue, Source};
use super::sockets::Sockets;
use super::workers::Workers;
use super::{handover, restore};
use crate::clock::{self, Alarm};
use crate::os::ipc::Listener;
use crate::runtime::Runtime;

/// A router, and all of the I/O that it needs.
#[derive(Debug)]
pub(super) struct Server<R: Runtime> {
    router: Router,
    folder_lock: FolderLock,
    check_timer: CheckTimer<R>,
    acceptor: Acceptor<R>,
    sockets: Sockets<R>,
    workers: Workers,
    ready: ReadyQueue,
    /// Empty between rounds. It is kept only to reuse its allocation.
    ready_sources: Vec<Source>,
    alarm: Alarm<R>,
}

/// Why a broker exits by itself.
#[derive(Clone, Copy, Debug)]
enum Exit {
    Idle,
    FolderLost,
}

impl<R: Runtime> Server<R> {
    pub(super) fn new(router: Router, folder_lock: FolderLock, listener: Listener<R>) -> Self {
        let ready = ReadyQueue::default();
        Self {
            router,
            acceptor: Acceptor::new(listener, ready.waker(Source::Listener)),
            check_timer: CheckTimer::new(ready.waker(Source::Folder)),
            sockets: Sockets::new(),
            workers: Workers::new(folder_lock.folder(), ready.waker(Source::Disk)),
            folder_lock,
            ready,
            ready_sources: Vec::new(),
            alarm: Alarm::new(),
        }
    }

    /// Does one round. Ready when the broker is to exit.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = clock::now_with_date::<R>();
        if let ControlFlow::Break(exit) = self.run_round(now) {
            let reason = match exit {
                Exit::Idle => "it is idle",
                Exit::FolderLost => "another has taken its socket",
            };
            tracing::info!("broker {} exits, as {reason}", std::process::id());
            return Poll::Ready(());
        }

        let deadlines =
            [self.router.poll_timeout(), self.acceptor.retry_at(), self.check_timer.next_check()];
        if let Some(earliest) = deadlines.into_iter().flatten().min() {
            self.alarm.wake_by(cx, now.instant, earliest);
        }
        if !self.ready.try_sleep(cx.waker()) {
            // There is more to do, but other async tasks and the reactor get their turn first.
            R::yield_now(cx);
        }
        Poll::Pending
    }

    fn run_round(&mut self, now: Now) -> ControlFlow<Exit> {
        self.router.handle_timeout(now);
        self.acceptor.handle_timeout(now.instant);
        if self.check_timer.is_due(now.instant) {
            self.repair_folder(now)?;
        }

        self.serve_ready_sources(now);
        self.handle_router_events(now)
    }

    fn serve_ready_sources(&mut self, now: Now) {
        let mut sources = mem::take(&mut self.ready_sources);
        self.ready.drain_into(&mut sources);
        for source in sources.drain(..) {
            match source {
                Source::Listener => self.accept_clients(now),
                Source::Disk => self.report_finished_jobs(now),
                Source::Folder => self.check_timer.read_changes(now.instant),
                Source::Connection(id) => self.sockets.serve(&mut self.router, now, id),
            }
        }
        self.ready_sources = sources;
    }

    fn handle_router_events(&mut self, now: Now) -> ControlFlow<Exit> {
        while let Some(event) = self.router.poll_event() {
            match event {
                Event::Attend(id) => self.sockets.write(&mut self.router, now, id),
                Event::Drop(id) => self.sockets.close(id),
                Event::Disk(id, job) => self.workers.start(id, job),
                Event::Log(line) => tracing::info!("{line}"),
                Event::Idle => return ControlFlow::Break(Exit::Idle),
            }
        }
        ControlFlow::Continue(())
    }

    fn accept_clients(&mut self, now: Now) {
        self.acceptor.accept(now.instant, |client| {
            let id = self.router.accept(now, client.pid);
            self.sockets.insert(id, client.connection, self.ready.waker(Source::Connection(id)));
        });
    }

    fn report_finished_jobs(&mut self, now: Now) {
        for (job, result) in self.workers.take_results() {
            self.router.handle_done(now, job, result);
        }
    }

    /// Puts back whatever has been deleted from the folder, unless another broker has taken it.
    fn repair_folder(&mut self, now: Now) -> ControlFlow<Exit> {
        self.check_timer.restart(now.instant, self.folder_lock.folder());
        // A broker that has no session and is waiting to exit does not bring back a deleted folder.
        if !self.router.is_idle() {
            self.folder_lock.recreate_folder();
        }

        let was_held = self.folder_lock.is_held();
        match self.folder_lock.renew() {
            Ok(Renewal::Held) if was_held => {}
            // The folder is a new one. A named pipe outlasts that, as it is no file.
            Ok(Renewal::Held) => self.bounce_deleted_mail(now),
            Ok(Renewal::NewListener(listener)) => {
                tracing::warn!("its socket was deleted; listening again");
                // The whole folder may have been deleted along with the socket.
                self.bounce_deleted_mail(now);
                // Clients may have connected to the old listener before its file was deleted.
                self.accept_clients(now);
                self.acceptor.replace_listener(listener);
            }
            Ok(Renewal::Lost) => return ControlFlow::Break(Exit::FolderLost),
            // In these two cases, the open connections go on working until the next check.
            Ok(Renewal::Contested) => {
                self.check_timer.check_again_later(now.instant);
                return ControlFlow::Continue(());
            }
            Err(error) => {
                tracing::debug!("cannot repair the folder: {error}");
                self.check_timer.check_again_later(now.instant);
                return ControlFlow::Continue(());
            }
        }

        let folder = self.folder_lock.folder();
        restore::create_slots_folder(folder);
        // The router knows whether the held-slots file should exist, and writes it only if so.
        if !restore::has_held_slots_file(folder) {
            self.router.renew_held_slots_file();
        }
        handover::take_over_mail(folder, &mut self.router, now);
        ControlFlow::Continue(())
    }

    /// Has the router bounce each message whose mail file has been deleted.
    fn bounce_deleted_mail(&mut self, now: Now) {
        let mail_folder = self.folder_lock.folder().join(MAIL_FOLDER);
        // A file that cannot be looked at may still be there, so its mail is kept.
        let is_deleted = |name: &str| matches!(mail_folder.join(name).try_exists(), Ok(false));
        self.router.check_mail_files(now, is_deleted);
    }

    /// Closes all connections, and leaves the folder as the next broker should find it. This blocks
    /// until the disk is done.
    pub(super) fn stop(&mut self) {
        let now = clock::now_with_date::<R>();
        self.folder_lock.remove_socket();
        if !self.folder_lock.is_held() {
            // Another broker may be writing in the folder, so our last writes use another draft name.
            self.workers.set_writer(Writer::FormerOwner);
        }

        if std::thread::panicking() {
            // The panic may be the router's. If more input made it panic again, that would abort
            // the whole process.
            self.workers.finish();
        } else {
            self.stop_router(now);
        }

        // Waiting for the disk takes time, in which another broker may have taken the folder.
        let folder = self.folder_lock.folder();
        if self.folder_lock.is_held() {
            handover::leave_to_next_broker(folder, &self.router, now);
        } else {
            handover::leave_to_running_broker(folder, &self.router);
        }
    }

    /// Gives the router its last input, and sends its last output.
    fn stop_router(&mut self, now: Now) {
        self.sockets.read_final_input(&mut self.router);
        self.router.stop(now);

        // Mail that is still being saved gets its delivery status before the sockets close.
        self.finish_all_jobs(now);
        self.bounce_deleted_mail(now);
        self.sockets.flush_and_close_all(&mut self.router, now);

        // pi clients do not acknowledge, so the mail just written to them counts as acknowledged.
        // The router has started jobs to delete it.
        self.finish_all_jobs(now);
    }

    /// Blocks until the router has no disk job left. A job's result can start another job.
    fn finish_all_jobs(&mut self, now: Now) {
        loop {
            self.workers.finish();
            self.report_finished_jobs(now);

            let mut has_started_job = false;
            while let Some(event) = self.router.poll_event() {
                match event {
                    Event::Disk(id, job) => {
                        self.workers.start(id, job);
                        has_started_job = true;
                    }
                    Event::Log(line) => tracing::info!("{line}"),
                    // `stop_router` writes to all sockets, and closes them, in one step of its own.
                    Event::Attend(_) | Event::Drop(_) | Event::Idle => {}
                }
            }
            if !has_started_job {
                return;
            }
        }
    }
}
