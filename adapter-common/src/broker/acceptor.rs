//! Accepting clients, and turning away those that the broker cannot take.

use std::io;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_protocol::frame::{BrokerFrame, Outbox};
use unwedge_protocol::limits;

use crate::os::ipc::{self, Connection, Listener, Stream};
use crate::runtime::Runtime;

/// The router closes the oldest unregistered connection once it has more than
/// [`limits::UNREGISTERED`]. Accepting half as many at a time gives each a turn to be read before a
/// crowd of newer ones can push it out.
const ACCEPTS_PER_TURN: usize = limits::UNREGISTERED / 2;
/// Descriptors that clients do not get, so that mail can still be saved and read. That is one for
/// the disk thread of each of the four `JobQueue`s.
const RESERVED_DESCRIPTORS: u64 = 4;
/// The pause after a failure to accept, which would otherwise repeat in a busy loop. Any pause that
/// is short to a person would do.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// A client that has been let in.
pub(super) struct NewClient<R: Runtime> {
    /// It is watched for input only.
    pub(super) connection: Connection<R>,
    /// Its process, if the system tells.
    pub(super) pid: Option<u32>,
}

/// The listener, and the pause that follows a failure to accept.
#[derive(Debug)]
pub(super) struct Acceptor<R: Runtime> {
    listener: Listener<R>,
    /// Is woken when it is time to call [`Self::accept`].
    waker: Waker,
    /// When to try again, after a failure to accept.
    retry_at: Option<Instant>,
}

impl<R: Runtime> Acceptor<R> {
    pub(super) fn new(listener: Listener<R>, waker: Waker) -> Self {
        // The first `accept` gives the waker to the reactor.
        waker.wake_by_ref();
        Self { listener, waker, retry_at: None }
    }

    /// Goes on with another listener, and closes the old one.
    pub(super) fn replace_listener(&mut self, listener: Listener<R>) {
        self.listener = listener;
        self.waker.wake_by_ref();
    }

    /// When [`Self::handle_timeout`] next has something to do.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.retry_at.is_some_and(|due| now >= due) {
            self.retry_at = None;
            self.waker.wake_by_ref();
        }
    }

    /// Accepts one turn's clients, and gives those that are let in to `on_client`.
    pub(super) fn accept(&mut self, now: Instant, mut on_client: impl FnMut(NewClient<R>)) {
        for _ in 0..ACCEPTS_PER_TURN {
            let mut cx = Context::from_waker(&self.waker);
            let Poll::Ready(accepted) = self.listener.poll_accept(&mut cx) else { return };

            let result = match accepted.and_then(admit) {
                Ok(Some(client)) => {
                    on_client(client);
                    Ok(())
                }
                Ok(None) => Ok(()),
                Err(error) => self.recover(error),
            };
            if let Err(error) = result {
                tracing::debug!("cannot accept a connection: {error}");
                self.retry_at = Some(now + RETRY_DELAY);
                return;
            }
        }
        // More clients may be waiting.
        self.waker.wake_by_ref();
    }

    /// Deals with a failure to accept. It gives the error back if accepting has to pause.
    fn recover(&mut self, error: io::Error) -> io::Result<()> {
        if ipc::is_out_of_descriptors(&error) {
            // If that fails too, the lack of descriptors is still the error to report.
            return self.listener.reject_with_spare(explain_lack_of_descriptors).map_err(|_| error);
        }
        // A client gave up while it was in the queue.
        if error.kind() == io::ErrorKind::ConnectionAborted {
            return Ok(());
        }
        Err(error)
    }
}

/// Lets a client in, or closes its connection and returns `None`.
fn admit<R: Runtime>(stream: Stream) -> io::Result<Option<NewClient<R>>> {
    let peer = stream.peer()?;
    if let Some(uid) = peer.other_user {
        tracing::warn!("refused a connection from another user (uid {uid})");
        return Ok(None);
    }
    if !stream.leaves_descriptors(RESERVED_DESCRIPTORS) {
        explain_lack_of_descriptors(&stream);
        return Ok(None);
    }
    Ok(Some(NewClient { connection: Connection::for_reading(stream)?, pid: peer.pid }))
}

/// Tells a client why its connection is about to be closed.
fn explain_lack_of_descriptors(client: &Stream) {
    tracing::warn!("refused a connection: out of file descriptors");

    let reason = "The broker is out of file descriptors: raise its limit with ulimit -n";
    let mut outbox = Outbox::default();
    outbox.push(&BrokerFrame::error(reason).encode()).expect("the reason fits in a frame");
    if let Err(error) = client.try_write(outbox.pending()) {
        tracing::debug!("cannot tell a client that it is refused: {error}");
    }
}
