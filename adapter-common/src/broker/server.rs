//! Moves bytes between the sockets and the router, in one task and with no lock on the router.
//!
//! Each round reads from the connections that are ready, and only then writes, so that what several
//! senders have for one reader goes out in one system call.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use unwedge_core::Instant;
use unwedge_protocol::broker::{Event, Need, Router};
use unwedge_protocol::frame::{BrokerFrame, Outbox};
use unwedge_protocol::{ConnId, Now};

use super::files::Writer;
use super::ready::{ReadyQueue, Source};
use super::store;
use super::workers::Workers;
use crate::clock::{self, Alarm};
use crate::os::ipc::lock::{FolderLock, Tenure};
use crate::os::ipc::socket;
use crate::os::ipc::watch::Watch;
use crate::os::sys;
use crate::runtime::{Interest, Io, Runtime, recv};

/// Descriptors that clients do not get, so that mail can still be saved and read.
const RESERVED: u64 = 4;

#[derive(Debug)]
pub(super) struct Server<R: Runtime> {
    router: Router,
    lock: FolderLock,
    watch: Watch<R>,
    listener: R::Io,
    listener_waker: Waker,
    /// Given up when descriptors run out, to accept a client for long enough to tell it so.
    spare: Option<File>,
    /// When to try again after a failure to accept.
    accept_again: Option<Instant>,
    clients: BTreeMap<ConnId, Socket<R>>,
    workers: Workers,
    ready: ReadyQueue,
    batch: Vec<Source>,
    alarm: Alarm<R>,
    buffer: Box<[u8]>,
}

#[derive(Debug)]
struct Socket<R: Runtime> {
    io: R::Io,
    waker: Waker,
    /// Whether the reactor will wake it for input, and for room to write.
    awaits_input: bool,
    awaits_room: bool,
    /// Whether it has ever been full, and so is watched for room too.
    has_stalled: bool,
    shut: bool,
}

impl<R: Runtime> Server<R> {
    pub(super) fn new(
        listener: UnixListener,
        router: Router,
        lock: FolderLock,
    ) -> io::Result<Self> {
        let ready = ReadyQueue::default();
        let listener_waker = ready.waker(Source::Listener);
        listener_waker.wake_by_ref();
        Ok(Self {
            router,
            watch: Watch::new(ready.waker(Source::Folder)),
            listener: R::Io::new(listener.into())?,
            listener_waker,
            spare: spare(),
            accept_again: None,
            clients: BTreeMap::new(),
            workers: Workers::new(lock.folder(), ready.waker(Source::Disk)),
            lock,
            ready,
            batch: Vec::new(),
            alarm: Alarm::new(),
            buffer: vec![0; 64 << 10].into(),
        })
    }

    /// One round. Ready when the broker is to exit.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = clock::now_with_date::<R>();
        self.router.handle_timeout(now);
        if self.accept_again.take_if(|due| now.instant >= *due).is_some() {
            self.listener_waker.wake_by_ref();
        }
        if self.watch.is_due(now.instant, self.lock.folder()) && !self.keep_folder(now) {
            return exit("another has taken its socket");
        }
        let mut batch = std::mem::take(&mut self.batch);
        self.ready.take(&mut batch);
        for source in batch.drain(..) {
            match source {
                Source::Listener => self.accept(now),
                Source::Disk => self.take_results(now),
                Source::Folder => self.watch.read_changes(now.instant),
                Source::Connection(id) => self.serve(now, id),
            }
        }
        self.batch = batch;
        while let Some(event) = self.router.poll_event() {
            match event {
                Event::Attend(id) => self.attend(now, id),
                Event::Drop(id) => _ = self.clients.remove(&id),
                Event::Disk(id, job) => self.workers.start(id, job),
                Event::Note(note) => tracing::info!("{note}"),
                Event::Idle => return exit("it is idle"),
            }
        }
        let deadlines = [self.router.poll_timeout(), self.accept_again, self.watch.due()];
        if let Some(due) = deadlines.into_iter().flatten().min() {
            self.alarm.wake_by(cx, now.instant, due);
        }
        if !self.ready.sleep(cx.waker()) {
            R::yield_now(cx);
        }
        Poll::Pending
    }

    fn take_results(&mut self, now: Now) {
        for (job, result) in self.workers.results() {
            self.router.handle_done(now, job, result);
        }
    }

    /// Puts back what has been deleted under it. False if another broker has got there first.
    fn keep_folder(&mut self, now: Now) -> bool {
        if !self.router.is_idle() {
            self.lock.restore_folder();
        }
        match self.lock.claim() {
            Ok(Tenure::Lost) => return false,
            Ok(Tenure::Held(None)) => {}
            Ok(Tenure::Held(Some(listener))) => {
                tracing::warn!("its socket was deleted; listening again");
                store::check_mail(self.lock.folder(), &mut self.router, now);
                self.accept(now);
                let Ok(listener) = R::Io::new(listener.into()) else { return false };
                self.listener = listener;
                self.listener_waker.wake_by_ref();
            }
            Ok(Tenure::Contested) | Err(_) => {
                self.watch.look_again(now.instant);
                return true;
            }
        }
        store::prepare_for_leases(self.lock.folder());
        if !store::has_marker(self.lock.folder()) {
            self.router.renew_marker();
        }
        if store::take_over(self.lock.folder(), &mut self.router) {
            self.router.handle_restored(now);
        }
        true
    }

    fn accept(&mut self, now: Now) {
        // A few at a time, so that each is read before a crowd of newcomers can push it out.
        for _ in 0..16 {
            let cx = &mut Context::from_waker(&self.listener_waker);
            let accepted = self.listener.poll_io(cx, Interest::Read, socket::accept);
            let Poll::Ready(accepted) = accepted else { return };
            let Err(error) = accepted.and_then(|fd| self.admit(now, fd)) else { continue };
            if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE))
                && self.turn_one_away()
            {
                continue;
            }
            if error.kind() != io::ErrorKind::ConnectionAborted {
                tracing::debug!("cannot accept a connection: {error}");
                self.accept_again = Some(now.instant + Duration::from_millis(100));
                return;
            }
        }
        self.listener_waker.wake_by_ref();
    }

    fn admit(&mut self, now: Now, fd: OwnedFd) -> io::Result<()> {
        let sys::Credentials { uid, pid } = sys::peer(fd.as_fd())?;
        if uid != rustix::process::geteuid().as_raw() {
            tracing::warn!("refused a connection from another user (uid {uid})");
            return Ok(());
        }
        // The system gives out the lowest number that is free.
        if getrlimit(Resource::Nofile)
            .current
            .is_some_and(|it| fd.as_raw_fd() as u64 + RESERVED >= it)
        {
            turn_away(fd);
            return Ok(());
        }
        let io = R::Io::for_reading(fd)?;
        let id = self.router.accept(now, pid);
        let waker = self.ready.waker(Source::Connection(id));
        let [awaits_input, awaits_room, has_stalled, shut] = [false; 4];
        self.clients.insert(id, Socket { io, waker, awaits_input, awaits_room, has_stalled, shut });
        Ok(())
    }

    /// Tells the next waiting client that there is no descriptor for it. False if none waits.
    fn turn_one_away(&mut self) -> bool {
        self.spare = None;
        let turned = socket::accept(self.listener.as_fd()).map(turn_away);
        self.spare = spare();
        turned.is_ok()
    }

    /// Gives a connection that has woken its turn.
    fn serve(&mut self, now: Now, id: ConnId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        client.awaits_input = false;
        let stalled = std::mem::take(&mut client.awaits_room);
        // The second look mostly finds nothing, and so asks the reactor for the next wake-up.
        if self.read(now, id) && self.router.need(id) == Need::Input {
            self.read(now, id);
        }
        if stalled { self.attend(now, id) } else { self.schedule(id) }
    }

    /// Does what a connection needs, once. False if there was nothing to do.
    fn read(&mut self, now: Now, id: ConnId) -> bool {
        let Some(client) = self.clients.get_mut(&id) else { return false };
        let read = match self.router.need(id) {
            Need::Nothing => return false,
            Need::Turn => {
                self.router.handle_input(now, id, &[]);
                return true;
            }
            Need::LastInput => recv(client.io.as_fd(), &mut self.buffer),
            Need::Input | Need::Shutdown => {
                let cx = &mut Context::from_waker(&client.waker);
                let Poll::Ready(read) = client.io.poll_read(cx, &mut self.buffer) else {
                    client.awaits_input = true;
                    return false;
                };
                read
            }
        };
        match read {
            Ok(count @ 1..) => self.router.handle_input(now, id, &self.buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.router.handle_silence(now, id)
            }
            Ok(0) | Err(_) => self.router.handle_eof(now, id),
        }
        true
    }

    fn attend(&mut self, now: Now, id: ConnId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        while !client.awaits_room && !self.router.output(id).is_empty() {
            let cx = &mut Context::from_waker(&client.waker);
            let sent = match client.has_stalled {
                true => socket::poll_send(&client.io, cx, self.router.output(id)),
                false => Poll::Ready(socket::send(&client.io, self.router.output(id))),
            };
            match sent {
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    return self.watch_for_room(now, id);
                }
                Poll::Ready(Ok(count)) => self.router.handle_written(now, id, count),
                Poll::Ready(Err(_)) => self.router.handle_write_error(id),
                Poll::Pending => client.awaits_room = true,
            }
        }
        self.schedule(id);
    }

    fn watch_for_room(&mut self, now: Now, id: ConnId) {
        let Some(client) = self.clients.remove(&id) else { return };
        let Ok(io) = client.io.and_writing() else {
            self.router.handle_write_error(id);
            return self.router.handle_eof(now, id);
        };
        self.clients.insert(id, Socket { io, awaits_input: false, has_stalled: true, ..client });
        self.attend(now, id);
    }

    /// Gives a connection another turn, unless the reactor or the router will ask for one.
    fn schedule(&mut self, id: ConnId) {
        let Some(client) = self.clients.get_mut(&id) else { return };
        let need = self.router.need(id);
        if need == Need::Shutdown && !std::mem::replace(&mut client.shut, true) {
            socket::shut_write(&client.io);
        }
        match need {
            Need::Nothing => {}
            Need::Input | Need::Shutdown if client.awaits_input => {}
            _ => client.waker.wake_by_ref(),
        }
    }
}

/// Stopping.
impl<R: Runtime> Server<R> {
    /// Leaves the folder and the messages as the next broker should find them.
    pub(super) fn stop(&mut self) {
        let now = clock::now_with_date::<R>();
        self.lock.turn_clients_away();
        if !self.lock.is_held() {
            self.workers.writer = Writer::Guest;
        }
        // A second panic in the router would abort the host.
        if std::thread::panicking() {
            self.workers.finish()
        } else {
            self.save_messages(now)
        }
        match self.lock.is_held() {
            true => store::leave(self.lock.folder(), &self.router.absent_record(now)),
            false => store::hand_over(self.lock.folder(), &self.router.mail_files()),
        }
    }

    /// Saves what has not been acknowledged, and tells senders of what could not be saved.
    fn save_messages(&mut self, now: Now) {
        for (&id, client) in &self.clients {
            self.router.handle_last_input(id, &[]);
            // More than a socket holds, and yet an end for a client that goes on writing.
            for _ in 0..16 {
                let Ok(count @ 1..) = recv(client.io.as_fd(), &mut self.buffer) else { break };
                self.router.handle_last_input(id, &self.buffer[..count]);
            }
        }
        self.router.stop(now);
        self.finish_jobs(now);
        store::check_mail(self.lock.folder(), &mut self.router, now);
        for (id, client) in std::mem::take(&mut self.clients) {
            while let Ok(count @ 1..) = socket::send(&client.io, self.router.output(id)) {
                self.router.handle_written(now, id, count);
            }
        }
        self.finish_jobs(now);
    }

    fn finish_jobs(&mut self, now: Now) {
        let mut has_started = true;
        while std::mem::take(&mut has_started) {
            self.workers.finish();
            self.take_results(now);
            while let Some(event) = self.router.poll_event() {
                match event {
                    Event::Disk(id, job) => {
                        self.workers.start(id, job);
                        has_started = true;
                    }
                    Event::Note(note) => tracing::info!("{note}"),
                    _ => {}
                }
            }
        }
    }
}

fn exit(reason: &str) -> Poll<()> {
    tracing::info!("broker {} exits, as {reason}", std::process::id());
    Poll::Ready(())
}

fn turn_away(client: OwnedFd) {
    tracing::warn!("refused a connection: out of file descriptors");
    let reason = "The broker is out of file descriptors: raise its limit with ulimit -n";
    let mut refusal = Outbox::default();
    let _ = refusal.push(&BrokerFrame::error(reason).encode());
    let _ = socket::send(client, refusal.pending());
}

fn spare() -> Option<File> {
    File::open("/dev/null").ok()
}
