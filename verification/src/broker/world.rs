//! A router with simulated sockets, a simulated disk and a simulated clock.
//!
//! The driver here does what the router's contract says and no more, so that a connection which the
//! router forgets to wake stays stuck.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::Value;
use unwedge_core::Instant;
use unwedge_protocol::broker::{Config, Event, Need, Router};
use unwedge_protocol::frame::{Dialect, Lease};
use unwedge_protocol::store::JobQueue;
use unwedge_protocol::{ConnId, Now};

use super::disk::Disk;
use super::strict;

/// The router's invariants are checked after every step until there has been this much
/// [activity](World::activity), which covers most random schedules in full. After that they are
/// checked each time that the activity doubles, so that a test with a huge state stays linear.
const FULLY_CHECKED_ACTIVITY: usize = 4000;

/// A connection, counted from zero.
pub type Client = usize;

#[derive(Debug, Default)]
struct Socket {
    /// Present until the broker closes the socket.
    conn: Option<ConnId>,
    /// Which frames the client accepts.
    dialect: Dialect,
    to_broker: VecDeque<u8>,
    /// The start of a frame that the client has not read in full.
    from_broker: Vec<u8>,
    /// The broker's output at the last time that it could not be written.
    unwritten: Vec<u8>,
    /// The client has stopped reading.
    is_stalled: bool,
    /// The client has shut down its write side.
    is_shut_down: bool,
    /// The client has closed the socket, so writes to it fail.
    is_closed: bool,
}

/// A router, its clients' sockets, its disk and its clock.
///
/// Each method that acts for a client or for the disk is one *step*: it runs the router until that
/// has nothing left to do, and then checks the router's invariants.
#[derive(Debug)]
pub struct World {
    /// The code under test.
    pub router: Router,
    /// The most bytes that one read or write moves.
    pub chunk: usize,
    /// Whether jobs wait for [`Self::finish_job`]. Otherwise they end in the step that starts them.
    pub slow_disk: bool,
    config: Config,
    now: Now,
    sockets: Vec<Socket>,
    disk: Disk,
    heard: Vec<(Client, Value)>,
    /// The steps so far, and the frames that clients have read. The router's state grows no faster.
    activity: usize,
    activity_at_last_check: usize,
}

/// The bytes of a frame.
pub fn framed(json: &[u8]) -> Vec<u8> {
    [&(json.len() as u32).to_be_bytes(), json].concat()
}

/// What clients do.
impl World {
    /// A broker with an empty folder.
    pub fn new(config: Config) -> Self {
        let now = Now { instant: Instant::ZERO, unix_ms: 1_700_000_000_000 };
        Self {
            router: Router::new(now, config.clone()),
            chunk: 64 << 10,
            slow_disk: false,
            config,
            now,
            sockets: Vec::new(),
            disk: Disk::default(),
            heard: Vec::new(),
            activity: 0,
            activity_at_last_check: 0,
        }
    }

    /// Opens a connection, whose client accepts only the frames of this dialect.
    pub fn connect(&mut self, dialect: Dialect) -> Client {
        let conn = self.router.accept(self.now, None);
        self.sockets.push(Socket { conn: Some(conn), dialect, ..Socket::default() });
        self.run();
        self.sockets.len() - 1
    }

    /// The client writes a frame.
    pub fn write_frame(&mut self, client: Client, frame: &Value) {
        self.write(client, &framed(frame.to_string().as_bytes()));
    }

    /// The client writes any bytes.
    pub fn write(&mut self, client: Client, bytes: &[u8]) {
        let socket = &mut self.sockets[client];
        if !socket.is_shut_down {
            socket.to_broker.extend(bytes);
        }
        self.socket_changed(client);
    }

    /// The client stops reading.
    pub fn stall(&mut self, client: Client) {
        self.sockets[client].is_stalled = true;
        self.socket_changed(client);
    }

    /// The client reads again.
    pub fn unstall(&mut self, client: Client) {
        self.sockets[client].is_stalled = false;
        self.socket_changed(client);
    }

    /// The client shuts down its write side, and goes on reading.
    pub fn shut_down(&mut self, client: Client) {
        self.sockets[client].is_shut_down = true;
        self.socket_changed(client);
    }

    /// The client closes its socket, as when it is killed.
    pub fn close(&mut self, client: Client) {
        self.sockets[client].is_closed = true;
        self.shut_down(client);
    }

    /// Whether neither side has begun to close the connection.
    pub fn is_open(&self, client: Client) -> bool {
        let socket = &self.sockets[client];
        socket.conn.is_some() && !socket.is_shut_down
    }

    /// A client creates and locks its lease.
    pub fn lock_lease(&mut self, lease: Lease) {
        self.disk.leases.insert(lease, true);
    }

    /// The processes that have locked a lease end.
    pub fn unlock_lease(&mut self, lease: Lease) {
        self.disk.leases.insert(lease, false);
    }

    /// The frames that clients have read since the last call. Each has proved well-formed.
    pub fn heard(&mut self) -> Vec<(Client, Value)> {
        std::mem::take(&mut self.heard)
    }
}

/// Time, the disk, and the broker's death.
impl World {
    /// Time passes, and the timer does not fire.
    pub fn advance(&mut self, span: Duration) {
        self.now.instant = self.now.instant + span;
        self.now.unix_ms += span.as_millis() as u64;
    }

    /// The timer fires.
    pub fn fire_timer(&mut self) {
        self.router.handle_timeout(self.now);
        self.run();
        let timer = self.router.poll_timeout();
        assert!(timer.is_none_or(|due| due > self.now.instant), "the timer would spin");
    }

    /// The oldest job of a queue ends, if there is one.
    pub fn finish_job(&mut self, queue: JobQueue) {
        self.disk.finish(&mut self.router, self.now, queue, false);
        self.run();
    }

    /// As [`Self::finish_job`], but the job fails if it is of a kind that the simulated disk can
    /// fail.
    pub fn fail_job(&mut self, queue: JobQueue) {
        self.disk.finish(&mut self.router, self.now, queue, true);
        self.run();
    }

    /// Every client reads and every job ends, until nothing is left to do.
    pub fn settle(&mut self) {
        let was_slow = std::mem::replace(&mut self.slow_disk, false);
        for client in 0..self.sockets.len() {
            self.sockets[client].is_stalled = false;
            self.attend(client);
            self.run_until_idle();
        }
        self.slow_disk = was_slow;
        self.finish_step();
    }

    /// The broker is killed, with its jobs undone, and another starts on the same folder.
    pub fn crash(&mut self) {
        for socket in &mut self.sockets {
            socket.conn = None;
        }
        self.disk.kill();
        self.config.seed[0] = self.config.seed[0].wrapping_add(1);
        self.router = self.restored_router();
        self.run();
    }

    /// Whether this text has ever been in mail that was to be saved.
    pub fn was_saved(&self, text: &str) -> bool {
        self.disk.was_saved(text)
    }

    /// Whether this text was on its way to a client when their connection ended.
    pub fn was_undeliverable(&self, text: &str) -> bool {
        self.sockets.iter().any(|socket| {
            let in_transit = [&*socket.from_broker, &socket.unwritten].concat();
            String::from_utf8_lossy(&in_transit).contains(text)
        })
    }

    /// Everyone leaves and days pass. Then the router must be like one that has just started on the
    /// same folder, and the folder must hold only extension state and dead letters.
    pub fn assert_nothing_remains(mut self) {
        self.slow_disk = false;
        for client in 0..self.sockets.len() {
            self.close(client);
        }
        // The last ask takes a day to end, its mail a day to expire, and then it is still
        // remembered.
        for _ in 0..3 {
            self.advance(Duration::from_secs(25 * 3600));
            self.fire_timer();
        }

        assert!(self.sockets.iter().all(|socket| socket.conn.is_none()), "a socket stays open");
        self.disk.assert_empty(&self.router);
        let is_like_new = outline(&self.router) == outline(&self.restored_router());
        assert!(is_like_new, "something remains after everyone left: {:#?}", self.router);
    }

    fn restored_router(&self) -> Router {
        self.disk.router(self.now, self.config.clone(), None)
    }
}

/// The driver.
impl World {
    fn socket_changed(&mut self, client: Client) {
        self.attend(client);
        self.run();
    }

    fn run(&mut self) {
        self.run_until_idle();
        self.finish_step();
    }

    fn finish_step(&mut self) {
        self.activity += 1;
        if self.activity <= FULLY_CHECKED_ACTIVITY
            || self.activity >= 2 * self.activity_at_last_check
        {
            self.activity_at_last_check = self.activity;
            self.router.assert_invariants();
        }
    }

    fn run_until_idle(&mut self) {
        loop {
            while let Some(event) = self.router.poll_event() {
                self.handle_event(event);
            }
            match self.disk.next_queue() {
                Some(queue) if !self.slow_disk => {
                    self.disk.finish(&mut self.router, self.now, queue, false);
                }
                _ => return,
            }
        }
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Attend(conn) => {
                if let Some(client) = self.client_of(conn) {
                    self.attend(client);
                }
            }
            Event::Drop(conn) => {
                let client = self.client_of(conn).expect("a connection is dropped once");
                self.sockets[client].conn = None;
            }
            Event::Disk(id, job) => self.disk.start(id, job),
            Event::Log(_) | Event::Idle => {}
        }
    }

    fn client_of(&self, conn: ConnId) -> Option<Client> {
        self.sockets.iter().rposition(|socket| socket.conn == Some(conn))
    }

    /// Writes to a connection and reads from it, until it needs something that is not there.
    fn attend(&mut self, client: Client) {
        let Some(conn) = self.sockets[client].conn else { return };
        loop {
            self.write_output(client, conn);

            let socket = &mut self.sockets[client];
            match self.router.need(conn) {
                Need::Nothing => return,
                Need::Turn => self.router.handle_input(self.now, conn, &[]),
                _ if !socket.to_broker.is_empty() => {
                    let count = socket.to_broker.len().min(self.chunk);
                    let bytes: Vec<u8> = socket.to_broker.drain(..count).collect();
                    self.router.handle_input(self.now, conn, &bytes);
                }
                _ if socket.is_shut_down => self.router.handle_eof(self.now, conn),
                // A client closes its side when it reads the end of the broker's.
                Need::Shutdown => socket.is_shut_down = true,
                Need::SilenceCheck => self.router.handle_silence(self.now, conn),
                Need::Input => return,
            }
        }
    }

    /// Writes as much of a connection's output as its client takes.
    fn write_output(&mut self, client: Client, conn: ConnId) {
        let socket = &mut self.sockets[client];
        loop {
            let output = self.router.output(conn);
            if output.is_empty() {
                return;
            }
            if socket.is_closed || socket.is_stalled {
                output.clone_into(&mut socket.unwritten);
                if socket.is_closed {
                    self.router.handle_write_error(conn);
                }
                return;
            }

            let count = output.len().min(self.chunk);
            socket.from_broker.extend_from_slice(&output[..count]);
            self.router.handle_written(self.now, conn, count);
            while let Some(frame) = socket.next_frame() {
                self.heard.push((client, frame));
                self.activity += 1;
            }
        }
    }
}

impl Socket {
    fn next_frame(&mut self) -> Option<Value> {
        let (header, rest) = self.from_broker.split_first_chunk::<4>()?;
        let length = u32::from_be_bytes(*header) as usize;
        let frame = strict::read(rest.get(..length)?, self.dialect);
        self.from_broker.drain(..4 + length);
        Some(frame)
    }
}

/// All that a router holds, private fields included, but for its numbers and the order of its maps.
fn outline(router: &Router) -> Vec<u8> {
    let text = format!("{router:?}").replace(|letter: char| letter.is_ascii_digit(), "");
    let mut letters = text.into_bytes();
    letters.sort_unstable();
    letters
}
