//! The async task behind a session on a broker. It does all that has to wait: connecting, reading,
//! writing what a full socket did not take, and the client's timers.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_lite::future::or;
use unwedge_protocol::client::{Client, Config, ConnectFailure, Need};

use super::connector::{Connector, IfNoBroker};
use super::error::ConnectError;
use super::link::BrokerLink;
use super::state::SharedState;
use crate::clock::{self, Alarm};
use crate::os::ipc::Connection;
use crate::runtime::Runtime;

/// Each session has its own buffer, so it is small. A larger frame just takes several reads.
const READ_BUFFER_BYTES: usize = 16 << 10;
/// The driver yields after this many reads, so that a flood of input cannot starve other async
/// tasks. The number is a guess, and comes to at most 512 KiB.
const READS_PER_POLL: usize = 32;

pub(super) struct Driver<R: Runtime> {
    state: Arc<SharedState<R>>,
    alarm: Alarm<R>,
    read_buffer: Vec<u8>,
    /// Why the latest attempt to connect failed, if it did.
    connect_error: Option<ConnectError>,
}

/// How long [`Driver::run`] goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    /// Until the first registration has succeeded, or has failed for good.
    Registered,
    /// Until the client has ended.
    Ended,
}

/// What [`Driver::poll_until`] does after a step.
enum Next<R: Runtime> {
    /// Return, with what the client needs.
    Return(Need),
    Read(Arc<Connection<R>>),
    /// Wait for a timer, for room to write, or for the user.
    Sleep,
}

impl<R: Runtime> Driver<R> {
    /// Makes the first connection in the caller's async task, and then spawns one of its own.
    pub(super) async fn start(
        config: Config,
        mut connector: Connector,
    ) -> Result<Arc<BrokerLink<R>>, ConnectError> {
        let client = Client::new(clock::now::<R>(), config);
        let state = Arc::new(SharedState::new(client, connector.likely_folder()));
        let mut driver = Self {
            state: Arc::clone(&state),
            alarm: Alarm::new(),
            read_buffer: vec![0; READ_BUFFER_BYTES],
            connect_error: None,
        };
        driver.run(&mut connector, Until::Registered).await;

        match state.update_and_write(|state, _| state.client.joined().cloned()) {
            Some(Ok(me)) => {
                R::spawn(async move { driver.run(&mut connector, Until::Ended).await });
                Ok(Arc::new(BrokerLink { me, state }))
            }
            Some(Err(ConnectFailure::Refused(reason))) => Err(ConnectError::refused(reason)),
            Some(Err(ConnectFailure::TooOld)) => Err(connector.too_old()),
            Some(Err(ConnectFailure::Unresponsive)) => Err(connector.timed_out()),
            // `None` is a client that has ended with no result, and so has reached no broker either.
            Some(Err(ConnectFailure::Unreachable)) | None => match driver.connect_error.take() {
                Some(error) => Err(error),
                // Connecting has worked, so the connection was lost before the answer to `register`.
                None => Err(connector.no_broker(io::Error::other("it closed the connection"))),
            },
        }
    }

    /// Serves the client, and connects whenever it asks for that.
    async fn run(&mut self, connector: &mut Connector, until: Until) {
        let should_stop_serving = |client: &Client| {
            let is_done = until == Until::Registered && client.joined().is_some();
            is_done || matches!(client.need(), Need::Connect { .. } | Need::Nothing)
        };
        loop {
            let need = poll_fn(|cx| self.poll_until(cx, should_stop_serving)).await;
            let Need::Connect { start_broker } = need else { return };

            let if_no_broker = if start_broker { IfNoBroker::Start } else { IfNoBroker::Fail };
            self.connect(connector, if_no_broker).await;
        }
    }

    /// Makes one attempt to connect, and gives the client the result. The client's timers run
    /// meanwhile, and the attempt is dropped if the client stops wanting it, as at its deadline.
    async fn connect(&mut self, connector: &mut Connector, if_no_broker: IfNoBroker) {
        let has_given_up = |client: &Client| !matches!(client.need(), Need::Connect { .. });
        let give_up = async {
            poll_fn(|cx| self.poll_until(cx, has_given_up)).await;
            None
        };
        let attempt = async { Some(connector.connect::<R>(if_no_broker).await) };
        let Some(result) = or(give_up, attempt).await else { return };

        let now = clock::now_with_date::<R>();
        match result {
            Ok(connection) => {
                self.state.update_and_write(|state, _| {
                    state.connection = Some(Arc::new(connection));
                    state.client.handle_connected(now);
                });
                self.connect_error = None;
            }
            Err(error) => {
                self.state
                    .update_and_write(|state, _| state.client.handle_disconnected(now.instant));
                tracing::debug!("cannot connect: {error}");
                self.connect_error = Some(error);
            }
        }
    }

    /// Moves bytes and runs timers. Ready with what the client needs, once `condition` holds.
    fn poll_until(
        &mut self,
        cx: &mut Context<'_>,
        condition: impl Fn(&Client) -> bool,
    ) -> Poll<Need> {
        let mut last_read = None;
        let mut reads = 0;
        loop {
            let connection = match self.step(cx, last_read, &condition) {
                Next::Return(need) => return Poll::Ready(need),
                Next::Sleep => return Poll::Pending,
                Next::Read(connection) => connection,
            };
            if reads == READS_PER_POLL {
                R::yield_now(cx);
                return Poll::Pending;
            }
            last_read = Some(ready!(connection.poll_read(cx, &mut self.read_buffer)));
            reads += 1;
        }
    }

    /// Does all that needs the lock, taking it once: gives the client the result of the last read
    /// and the time, writes its output, and decides what comes next.
    fn step(
        &mut self,
        cx: &mut Context<'_>,
        last_read: Option<io::Result<usize>>,
        condition: impl Fn(&Client) -> bool,
    ) -> Next<R> {
        let now = clock::now_with_date::<R>();
        self.state.update_and_write(|state, wakes| {
            match last_read {
                None => {}
                // An error such as a reset says only that the broker has gone.
                Some(Ok(0) | Err(_)) => state.client.handle_disconnected(now.instant),
                Some(Ok(count)) => state.client.handle_input(now, &self.read_buffer[..count]),
            }

            state.client.handle_timeout(now.instant);
            if let Some(deadline) = state.client.poll_timeout() {
                self.alarm.wake_by(cx, now.instant, deadline);
            }
            wakes.store(&mut state.driver_waker, cx.waker());

            state.write_or_await_room(cx);
            let need = state.client.need();
            if need == Need::Shutdown
                && let Some(connection) = &state.connection
            {
                connection.shut_down_writing();
            }

            if condition(&state.client) {
                return Next::Return(need);
            }
            // Our broker stops sending long before the inbox is full. pi-intercom's does not, so
            // the driver stops reading until the user has made room. A closed session reads on
            // regardless, to see the broker close its end.
            let (session, _) = state.client.session();
            let should_read = session.is_closed() || !session.is_full();
            match &state.connection {
                Some(connection) if should_read && state.needs_connection() => {
                    Next::Read(Arc::clone(connection))
                }
                _ => Next::Sleep,
            }
        })
    }
}

/// A runtime that shuts down drops its async tasks. The client must end then too, or its user's
/// requests would wait for a driver that is gone.
impl<R: Runtime> Drop for Driver<R> {
    fn drop(&mut self) {
        self.state.update_and_write(|state, _| state.client.abort());
    }
}
