//! A broker's process and the sockets to it. No byte moves and no job ends until it is told to.

use std::collections::VecDeque;
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_protocol::broker::{Config, Event, Need, Router};
use unwedge_protocol::store::JobQueue;
use unwedge_protocol::{ConnId, Now};

use super::action::{Crash, Side};
use crate::broker::disk::Disk;

/// A connection, counted from zero.
pub(super) type SocketNo = usize;

/// One end of a socket, as the other end finds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) enum End {
    #[default]
    Open,
    /// It writes no more.
    Shut,
    /// Writes to it fail, too.
    Closed,
}

#[derive(Clone, Debug, Default)]
struct Socket {
    /// Until the broker closes it.
    conn: Option<ConnId>,
    up: VecDeque<u8>,
    down: VecDeque<u8>,
    client: End,
    broker: End,
    /// Nothing passes any more, not even an end.
    is_severed: bool,
}

impl Socket {
    fn close_at_the_broker(&mut self) {
        self.conn = None;
        if !self.is_severed {
            self.broker = End::Closed;
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Network {
    now: Now,
    router: Option<Router>,
    restarts: u8,
    pub(super) disk: Disk,
    /// What the last broker to stop cleanly has left.
    sessions_file: Option<String>,
    sockets: Vec<Socket>,
}

impl Network {
    pub(super) fn new() -> Self {
        let now = Now { instant: Instant::ZERO, unix_ms: 1_700_000_000_000 };
        Self {
            now,
            router: None,
            restarts: 0,
            disk: Disk::default(),
            sessions_file: None,
            sockets: Vec::new(),
        }
    }

    pub(super) fn now(&self) -> Now {
        self.now
    }

    pub(super) fn advance(&mut self, span: Duration) {
        self.now.instant = self.now.instant + span;
        self.now.unix_ms += span.as_millis() as u64;
    }

    /// Starts a broker, unless one is running.
    pub(super) fn start(&mut self) {
        if self.router.is_none() {
            self.restarts += 1;
            self.advance(Duration::from_millis(1));
            let config = Config { seed: [self.restarts; 16], ..Config::default() };
            self.router = Some(self.disk.router(self.now, config, self.sessions_file.as_deref()));
            self.with_router(|_, _| {});
        }
    }

    pub(super) fn stop(&mut self, how: Crash) {
        if how == Crash::Clean {
            self.wind_up();
        }
        let Some(router) = self.router.take() else { return };
        match how {
            Crash::Clean => self.sessions_file = Some(router.sessions_record(self.now)),
            Crash::Kill => self.disk.kill(),
            Crash::PowerCut => self.disk.cut_power(),
        }
        for socket in &mut self.sockets {
            socket.close_at_the_broker();
        }
    }

    fn wind_up(&mut self) {
        for socket in &mut self.sockets {
            if let (Some(router), Some(conn)) = (&mut self.router, socket.conn) {
                router.handle_last_input(conn, &take(&mut socket.up, usize::MAX));
            }
        }
        self.with_router(|router, now| router.stop(now));
        while self.finish_job(None, false) {}
        for socket in self.accepted() {
            while self.broker_writes(socket, usize::MAX) {}
        }
        while self.finish_job(None, false) {}
    }

    pub(super) fn fire_timer(&mut self) {
        self.with_router(|router, now| router.handle_timeout(now));
    }

    /// Ends the oldest job, or the oldest of a queue. False if there is none at all.
    pub(super) fn finish_job(&mut self, queue: Option<JobQueue>, fail: bool) -> bool {
        let (Some(router), Some(next)) = (&mut self.router, self.disk.next_queue()) else {
            return false;
        };
        self.disk.finish(router, self.now, queue.unwrap_or(next), fail);
        self.with_router(|_, _| {});
        true
    }

    /// The sockets that the broker has open.
    pub(super) fn accepted(&self) -> Vec<SocketNo> {
        (0..self.sockets.len()).filter(|&number| self.sockets[number].conn.is_some()).collect()
    }

    /// The broker does what a connection needs, with up to `most` bytes. False if that is nothing.
    pub(super) fn broker_reads(&mut self, number: SocketNo, most: usize) -> bool {
        let socket = &mut self.sockets[number];
        let (Some(router), Some(conn)) = (&mut self.router, socket.conn) else { return false };
        match router.need(conn) {
            Need::Nothing => return false,
            Need::Turn => router.handle_input(self.now, conn, &[]),
            _ if !socket.up.is_empty() => {
                router.handle_input(self.now, conn, &take(&mut socket.up, most));
            }
            _ if socket.client >= End::Shut => router.handle_eof(self.now, conn),
            Need::Shutdown if socket.broker == End::Open && !socket.is_severed => {
                socket.broker = End::Shut;
            }
            Need::SilenceCheck => router.handle_silence(self.now, conn),
            Need::Input | Need::Shutdown => return false,
        }
        self.with_router(|_, _| {});
        true
    }

    /// The broker writes up to `most` bytes, or fails to. False if it has none.
    pub(super) fn broker_writes(&mut self, number: SocketNo, most: usize) -> bool {
        let socket = &mut self.sockets[number];
        let (Some(router), Some(conn)) = (&mut self.router, socket.conn) else { return false };
        match router.output(conn).len().min(most) {
            0 => return false,
            _ if socket.client == End::Closed => router.handle_write_error(conn),
            count => {
                socket
                    .down
                    .extend(router.output(conn)[..count].iter().filter(|_| !socket.is_severed));
                router.handle_written(self.now, conn, count);
            }
        }
        self.with_router(|_, _| {});
        true
    }

    /// A new socket, if a broker is running.
    pub(super) fn connect(&mut self) -> Option<SocketNo> {
        let conn = Some(self.router.as_mut()?.accept(self.now, None));
        self.sockets.push(Socket { conn, ..Socket::default() });
        Some(self.sockets.len() - 1)
    }

    /// A client writes. False if that fails.
    pub(super) fn client_writes(&mut self, number: SocketNo, bytes: &[u8]) -> bool {
        let socket = &mut self.sockets[number];
        socket
            .up
            .extend(bytes.iter().filter(|_| socket.broker != End::Closed && !socket.is_severed));
        socket.broker != End::Closed
    }

    /// Up to `most` bytes, none at the end of the stream, or `None` if the read would block.
    pub(super) fn client_reads(&mut self, number: SocketNo, most: usize) -> Option<Vec<u8>> {
        let Socket { down, broker, .. } = &mut self.sockets[number];
        let would_block = down.is_empty() && *broker == End::Open;
        if would_block { None } else { Some(take(down, most)) }
    }

    pub(super) fn client_ends(&mut self, number: SocketNo, end: End) {
        let socket = &mut self.sockets[number];
        if end > socket.client && !socket.is_severed {
            socket.client = end;
        }
    }

    /// The way between two ends breaks, as a tunnel does, and loses half of what it held.
    pub(super) fn cut(&mut self, number: SocketNo, noticed_by: Side) {
        let Socket { up, down, client, broker, is_severed, .. } = &mut self.sockets[number];
        up.truncate(up.len() / 2);
        down.truncate(down.len() / 2);
        *is_severed = true;
        if noticed_by != Side::Client {
            *client = End::Closed;
        }
        if noticed_by != Side::Broker {
            *broker = End::Closed;
        }
    }

    /// Both ends of each broken socket find out. False if all knew.
    pub(super) fn reveal_cuts(&mut self) -> bool {
        let mut any = false;
        for socket in self.sockets.iter_mut().filter(|socket| socket.is_severed) {
            any |= (socket.client, socket.broker) != (End::Closed, End::Closed);
            socket.client = End::Closed;
            socket.broker = End::Closed;
        }
        any
    }

    /// Whether the broker keeps a slot for a holder that has no connection.
    pub(super) fn keeps_a_slot(&self) -> bool {
        let status = self.router.as_ref().map(Router::broker_status);
        status.is_some_and(|status| {
            status.counters().any(|(name, count)| name == "kept_slots" && count > 0)
        })
    }

    pub(super) fn assert_invariants(&self) {
        if let Some(router) = &self.router {
            router.assert_invariants();
        }
    }

    /// Panics if anything remains. Everyone left days ago.
    pub(super) fn assert_empty(&self) {
        let router = self.router.as_ref().expect("a broker is running");
        self.disk.assert_empty(router);
        assert_eq!(router.poll_timeout(), None, "a timer remains");
        let status = router.broker_status();
        let known = status.counters().find(|(name, _)| *name == "absent_sessions");
        assert_eq!(known, Some(("absent_sessions", 0)));
    }

    fn with_router(&mut self, input: impl FnOnce(&mut Router, Now)) {
        let Some(router) = &mut self.router else { return };
        input(router, self.now);
        while let Some(event) = router.poll_event() {
            match event {
                Event::Disk(id, job) => self.disk.start(id, job),
                Event::Drop(conn) => {
                    let socket = self.sockets.iter_mut().find(|socket| socket.conn == Some(conn));
                    socket.expect("a connection is dropped once").close_at_the_broker();
                }
                Event::Attend(_) | Event::Log(_) | Event::Idle => {}
            }
        }
    }
}

fn take(bytes: &mut VecDeque<u8>, most: usize) -> Vec<u8> {
    let count = bytes.len().min(most);
    let taken = bytes.make_contiguous()[..count].to_vec();
    bytes.drain(..count);
    taken
}
