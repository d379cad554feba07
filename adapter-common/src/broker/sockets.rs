//! Moving bytes between the clients' sockets and the router.
//!
//! The router owns each connection's buffers, and says what the connection needs next. So it also
//! decides on back-pressure, which can be tested without sockets. This module only follows it.

use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};
use std::{io, mem};

use unwedge_protocol::broker::{Need, Router};
use unwedge_protocol::{ConnId, Now};

use crate::os::ipc::Connection;
use crate::runtime::Runtime;

/// The most that one read takes. It is room for many small frames, and still makes a short turn.
const READ_BUFFER_BYTES: usize = 64 << 10;
/// How often a stopping broker reads from one connection. That comes to 1 MiB, which is more than a
/// socket holds by default, and still ends if the client goes on writing.
const FINAL_READS: usize = 16;

/// The socket of each connection that the router knows.
///
/// # Invariants
///
/// - A connection that needs something will get a turn: either the reactor has its waker, or that
///   waker has been woken. Each turn ends in [`Socket::schedule`], which ensures this.
/// - A socket `awaits_room` only if it `is_watched_for_room`.
#[derive(Debug)]
pub(super) struct Sockets<R: Runtime> {
    sockets: BTreeMap<ConnId, Socket<R>>,
    /// One buffer serves all sockets, since the router copies what has been read.
    read_buffer: Box<[u8]>,
}

#[derive(Debug)]
struct Socket<R: Runtime> {
    connection: Connection<R>,
    /// Is woken when it is time to call [`Sockets::serve`] for this socket.
    waker: Waker,
    /// Whether the reactor will wake `waker` when input arrives.
    awaits_input: bool,
    /// Whether the socket is full, and the reactor will wake `waker` when it has room.
    awaits_room: bool,
    /// Whether the reactor watches for room at all. That costs a wake-up each time that the client
    /// reads, so it starts only once the socket has been full.
    is_watched_for_room: bool,
    /// Whether its writing side has been shut down.
    is_shut_down: bool,
}

/// What came of [`Socket::read`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadStep {
    /// The router has been given something.
    Progress,
    /// The router wants no input, or none has arrived.
    Idle,
}

impl<R: Runtime> Sockets<R> {
    pub(super) fn new() -> Self {
        Self { sockets: BTreeMap::new(), read_buffer: vec![0; READ_BUFFER_BYTES].into() }
    }

    /// Adds a connection that is watched for input only. The router asks for its first turn.
    pub(super) fn insert(&mut self, id: ConnId, connection: Connection<R>, waker: Waker) {
        let socket = Socket {
            connection,
            waker,
            awaits_input: false,
            awaits_room: false,
            is_watched_for_room: false,
            is_shut_down: false,
        };
        self.sockets.insert(id, socket);
    }

    pub(super) fn close(&mut self, id: ConnId) {
        self.sockets.remove(&id);
    }

    /// Gives a turn to a connection whose waker has been woken.
    pub(super) fn serve(&mut self, router: &mut Router, now: Now, id: ConnId) {
        // The connection may have been closed since it was woken.
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        // The wake-up does not say what it was for, so both directions are tried again.
        socket.awaits_input = false;
        let was_full = mem::take(&mut socket.awaits_room);

        let first_read = socket.read(router, now, id, &mut self.read_buffer);
        if first_read == ReadStep::Progress && router.need(id) == Need::Input {
            // The reactor takes the waker only when a read finds nothing, as this second read
            // mostly does. Without it, the connection would need a further turn just to get back to
            // sleep.
            socket.read(router, now, id, &mut self.read_buffer);
        }

        // New output is written later in the round, when the router asks for that.
        if was_full {
            self.write(router, now, id);
        } else {
            socket.schedule(router.need(id));
        }
    }

    /// Writes as much of a connection's output as its socket takes.
    pub(super) fn write(&mut self, router: &mut Router, now: Now, id: ConnId) {
        // The socket may have been closed since the router asked for this write.
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        debug_assert!(socket.is_watched_for_room || !socket.awaits_room);

        while !socket.awaits_room && !router.output(id).is_empty() {
            let written = if socket.is_watched_for_room {
                let mut cx = Context::from_waker(&socket.waker);
                socket.connection.poll_write(&mut cx, router.output(id))
            } else {
                Poll::Ready(socket.connection.try_write(router.output(id)))
            };
            match written {
                Poll::Ready(Ok(count)) => router.handle_written(now, id, count),
                // Only `try_write` gives this, so the socket is full for the first time.
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.watch_for_room(router, now, id);
                    return;
                }
                // Whatever the error, the client cannot be written to any more.
                Poll::Ready(Err(_)) => router.handle_write_error(id),
                Poll::Pending => socket.awaits_room = true,
            }
        }
        socket.schedule(router.need(id));
    }

    /// Has the reactor watch a socket for room from now on, and goes on writing to it.
    fn watch_for_room(&mut self, router: &mut Router, now: Now, id: ConnId) {
        // `enable_writing` takes the connection by value, so the socket leaves the map for a
        // moment.
        let Some(socket) = self.sockets.remove(&id) else {
            debug_assert!(false, "`write` has just used this socket");
            return;
        };
        let connection = match socket.connection.enable_writing() {
            Ok(connection) => connection,
            // The failure has closed the socket, in both directions.
            Err(error) => {
                tracing::debug!("cannot watch a connection for room to write: {error}");
                router.handle_write_error(id);
                router.handle_eof(now, id);
                return;
            }
        };

        // The reactor may have forgotten that the socket was waiting for input.
        let socket =
            Socket { connection, awaits_input: false, is_watched_for_room: true, ..socket };
        self.sockets.insert(id, socket);
        self.write(router, now, id);
    }

    /// For a broker that is stopping: gives the router what the clients have already sent, so that
    /// their last acknowledgements count.
    pub(super) fn read_final_input(&mut self, router: &mut Router) {
        for (&id, socket) in &self.sockets {
            // The router may still have frames of this connection from an earlier read.
            router.handle_last_input(id, &[]);
            for _ in 0..FINAL_READS {
                // `WouldBlock`, any other error and the stream's end all mean that there is no
                // more.
                let Ok(count @ 1..) = socket.connection.try_read(&mut self.read_buffer) else {
                    break;
                };
                router.handle_last_input(id, &self.read_buffer[..count]);
            }
        }
    }

    /// For a broker that is stopping: writes what each socket takes at once, and closes it.
    pub(super) fn flush_and_close_all(&mut self, router: &mut Router, now: Now) {
        for (id, socket) in mem::take(&mut self.sockets) {
            // This ends when no output is left, the socket is full, or the client has gone.
            while let Ok(count @ 1..) = socket.connection.try_write(router.output(id)) {
                router.handle_written(now, id, count);
            }
        }
    }
}

impl<R: Runtime> Socket<R> {
    /// Reads once, in the way that the router wants for this connection, and gives it the result.
    fn read(&mut self, router: &mut Router, now: Now, id: ConnId, buffer: &mut [u8]) -> ReadStep {
        let result = match router.need(id) {
            Need::Nothing => return ReadStep::Idle,
            // The router has frames left over from the last read.
            Need::Turn => {
                router.handle_input(now, id, &[]);
                return ReadStep::Progress;
            }
            // The router is about to close a connection that it has not heard from. The reactor's
            // view can be out of date, so the socket itself is asked.
            Need::SilenceCheck => self.connection.try_read(buffer),
            Need::Input | Need::Shutdown => {
                let mut cx = Context::from_waker(&self.waker);
                let Poll::Ready(result) = self.connection.poll_read(&mut cx, buffer) else {
                    self.awaits_input = true;
                    return ReadStep::Idle;
                };
                result
            }
        };

        match result {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                router.handle_silence(now, id);
            }
            // An error such as a reset says only that the client has gone.
            Ok(0) | Err(_) => router.handle_eof(now, id),
            Ok(count) => router.handle_input(now, id, &buffer[..count]),
        }
        ReadStep::Progress
    }

    /// Ends a turn, and asks for another if there is more to do at once. Otherwise the next turn
    /// comes when the reactor sees input or room, or when the router gives `Event::Attend`.
    fn schedule(&mut self, need: Need) {
        if need == Need::Shutdown && !self.is_shut_down {
            self.is_shut_down = true;
            self.connection.shut_down_writing();
        }

        let wants_turn = match need {
            Need::Nothing => false,
            Need::Input | Need::Shutdown => !self.awaits_input,
            Need::Turn | Need::SilenceCheck => true,
        };
        if wants_turn {
            self.waker.wake_by_ref();
        }
    }
}
