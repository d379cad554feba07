//! A driver that does what the router's contract says and no more, so that a connection which the
//! router forgets to wake stays stuck.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::Value;
use unwedge_core::Instant;
use unwedge_protocol::broker::{Config, Event, Need, Router};
use unwedge_protocol::frame::Lease;
use unwedge_protocol::store::Lane;
use unwedge_protocol::{ConnId, Now};

use super::disk::Disk;
use super::strict;

/// A connection, counted from zero.
pub type Client = usize;

#[derive(Debug, Default)]
struct Socket {
    /// Until the broker closes it.
    conn: Option<ConnId>,
    to_broker: VecDeque<u8>,
    from_broker: Vec<u8>,
    /// The output that could not be written.
    unwritten: Vec<u8>,
    opted_in: bool,
    stalled: bool,
    /// The client has shut down its write side.
    finished: bool,
    /// The client has closed the socket, so writes to it fail.
    gone: bool,
}

/// A router, its clients' sockets, its disk and its clock.
#[derive(Debug)]
pub struct World {
    /// The code under test.
    pub router: Router,
    /// The most bytes that one read or write moves.
    pub chunk: usize,
    /// Whether jobs wait for [`Self::finish_job`].
    pub slow_disk: bool,
    config: Config,
    now: Now,
    sockets: Vec<Socket>,
    disk: Disk,
    heard: Vec<(Client, Value)>,
}

/// The bytes of a frame.
pub fn framed(json: &[u8]) -> Vec<u8> {
    [&(json.len() as u32).to_be_bytes(), json].concat()
}

impl World {
    /// A broker with an empty folder.
    pub fn new(config: Config) -> Self {
        let now = Now { instant: Instant::ZERO, unix_ms: 1_700_000_000_000 };
        let (sockets, disk, heard) = Default::default();
        let router = Router::new(now, config.clone());
        Self { router, chunk: 64 << 10, slow_disk: false, config, now, sockets, disk, heard }
    }

    /// A new connection. With `opted_in`, it may be sent frames of our own types.
    pub fn connect(&mut self, opted_in: bool) -> Client {
        let conn = Some(self.router.accept(self.now, None));
        self.sockets.push(Socket { conn, opted_in, ..Socket::default() });
        self.run();
        self.sockets.len() - 1
    }

    /// The client writes a frame.
    pub fn write_frame(&mut self, client: Client, frame: &Value) {
        self.write(client, &framed(frame.to_string().as_bytes()));
    }

    /// The client writes any bytes.
    pub fn write(&mut self, client: Client, bytes: &[u8]) {
        self.touch(client, |socket| {
            socket.to_broker.extend(bytes.iter().filter(|_| !socket.finished))
        });
    }

    /// The client stops reading, or goes on.
    pub fn stall(&mut self, client: Client, stalled: bool) {
        self.touch(client, |socket| socket.stalled = stalled);
    }

    /// The client shuts down its write side. If it is `gone`, it reads no more either.
    pub fn hang_up(&mut self, client: Client, gone: bool) {
        self.touch(client, |socket| (socket.finished, socket.gone) = (true, socket.gone || gone));
    }

    /// Whether neither side has begun to close the connection.
    pub fn is_open(&self, client: Client) -> bool {
        self.sockets[client].conn.is_some() && !self.sockets[client].finished
    }

    /// A client creates and locks its lease, or its processes end.
    pub fn set_lease(&mut self, lease: Lease, is_locked: bool) {
        self.disk.leases.insert(lease, is_locked);
    }

    /// The frames that clients have read since the last call. Each has proved well-formed.
    pub fn heard(&mut self) -> Vec<(Client, Value)> {
        std::mem::take(&mut self.heard)
    }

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

    /// The oldest job of a lane ends, if there is one. Only a save or a lookup can `fail`.
    pub fn finish_job(&mut self, lane: Lane, fail: bool) {
        self.disk.finish(&mut self.router, self.now, lane, fail);
        self.run();
    }

    /// Every client reads and every job ends, until nothing is left to do.
    pub fn calm(&mut self) {
        let slow = std::mem::replace(&mut self.slow_disk, false);
        (0..self.sockets.len()).for_each(|client| self.stall(client, false));
        self.slow_disk = slow;
    }

    /// Whether this text has ever been in mail that was to be saved.
    pub fn was_saved(&self, text: &str) -> bool {
        self.disk.was_saved(text)
    }

    /// Whether this text was on its way to a client when their connection ended.
    pub fn was_undeliverable(&self, text: &str) -> bool {
        self.sockets.iter().any(|socket| {
            String::from_utf8_lossy(&[&*socket.from_broker, &socket.unwritten].concat())
                .contains(text)
        })
    }

    /// The broker is killed, with its jobs undone, and another starts on the same folder.
    pub fn crash(&mut self) {
        self.sockets.iter_mut().for_each(|socket| socket.conn = None);
        self.disk.kill();
        self.config.seed[0] = self.config.seed[0].wrapping_add(1);
        self.router = self.restored();
        self.run();
    }

    /// Everyone leaves and days pass. Then the router must be like one that has just started on
    /// the same folder, and the folder must hold only extension state.
    pub fn assert_nothing_remains(mut self) {
        self.slow_disk = false;
        (0..self.sockets.len()).for_each(|client| self.hang_up(client, true));
        // A day for the last grace or ask to end, a day for its mail, and then for the memory of it.
        for _ in 0..3 {
            self.advance(Duration::from_secs(25 * 3600));
            self.fire_timer();
        }
        assert!(self.sockets.iter().all(|socket| socket.conn.is_none()), "a socket stays open");
        self.disk.assert_empty(&self.router);
        let same = outline(&self.router) == outline(&self.restored());
        assert!(same, "something remains after everyone left: {:#?}", self.router);
    }

    fn restored(&self) -> Router {
        self.disk.router(self.now, self.config.clone(), None)
    }

    fn touch(&mut self, client: Client, change: impl FnOnce(&mut Socket)) {
        change(&mut self.sockets[client]);
        self.attend(client);
        self.run();
    }

    fn run(&mut self) {
        loop {
            let owner = |conn| self.sockets.iter().rposition(|socket| socket.conn == Some(conn));
            match self.router.poll_event() {
                Some(Event::Attend(conn)) => _ = owner(conn).map(|client| self.attend(client)),
                Some(Event::Drop(conn)) => {
                    let client = owner(conn).expect("a connection is dropped once");
                    self.sockets[client].conn = None;
                }
                Some(Event::Disk(id, job)) => self.disk.start(id, job),
                Some(Event::Note(_) | Event::Idle) => {}
                None => match self.disk.next_lane().filter(|_| !self.slow_disk) {
                    Some(lane) => self.disk.finish(&mut self.router, self.now, lane, false),
                    None => return,
                },
            }
        }
    }

    fn attend(&mut self, client: Client) {
        let Self { router, sockets, chunk, now, heard, .. } = self;
        let (socket, now) = (&mut sockets[client], *now);
        let Some(conn) = socket.conn else { return };
        loop {
            let output = router.output(conn);
            if !output.is_empty() && (socket.gone || socket.stalled) {
                output.clone_into(&mut socket.unwritten);
            }
            if !output.is_empty() && socket.gone {
                router.handle_write_error(conn);
            } else if !output.is_empty() && !socket.stalled {
                let count = output.len().min(*chunk);
                socket.from_broker.extend_from_slice(&output[..count]);
                router.handle_written(now, conn, count);
                heard.extend(
                    std::iter::from_fn(|| socket.next_frame()).map(|frame| (client, frame)),
                );
                continue;
            }
            match router.need(conn) {
                Need::Nothing => return,
                Need::Turn => router.handle_input(now, conn, &[]),
                _ if !socket.to_broker.is_empty() => {
                    let count = socket.to_broker.len().min(*chunk);
                    router.handle_input(
                        now,
                        conn,
                        &Vec::from_iter(socket.to_broker.drain(..count)),
                    );
                }
                _ if socket.finished => router.handle_eof(now, conn),
                Need::Shutdown => socket.finished = true,
                Need::LastInput => router.handle_silence(now, conn),
                Need::Input => return,
            }
        }
    }
}

impl Socket {
    fn next_frame(&mut self) -> Option<Value> {
        let (header, rest) = self.from_broker.split_first_chunk()?;
        let json = rest.get(..u32::from_be_bytes(*header) as usize)?;
        let (frame, length) = (strict::read(json, self.opted_in), json.len());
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
