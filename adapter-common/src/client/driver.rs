//! The task behind a session on a broker: it connects, reads, drains a full socket and keeps time.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_lite::future::or;
use unwedge_protocol::client::{Client, Config, ConnectFailure, Need};

use super::dial::Dialer;
use super::error::ConnectError;
use super::link::BrokerLink;
use super::state::Locked;
use crate::clock::{self, Alarm};
use crate::os::ipc::socket;
use crate::runtime::{Io, Runtime};

pub(super) struct Driver<R: Runtime> {
    state: Arc<Locked<R>>,
    alarm: Alarm<R>,
    buffer: Vec<u8>,
}

/// Ends its client, also when a runtime that shuts down drops it.
impl<R: Runtime> Drop for Driver<R> {
    fn drop(&mut self) {
        self.state.with(|state, _| state.client.abort());
    }
}

impl<R: Runtime> Driver<R> {
    /// Makes the first connection, and then goes on in the background.
    pub(super) async fn start(
        config: Config,
        mut dialer: Dialer,
    ) -> Result<Arc<BrokerLink<R>>, ConnectError> {
        let state = Arc::new(Locked::new(Client::new(clock::now::<R>(), config), dialer.folder()));
        let mut driver =
            Self { state: state.clone(), alarm: Alarm::new(), buffer: vec![0; 16 << 10] };
        let error = driver.run(&mut dialer, |client| client.joined().is_some()).await;
        match state.with(|state, _| state.client.joined().cloned()) {
            Some(Ok(me)) => {
                R::spawn(async move { _ = driver.run(&mut dialer, |_| false).await });
                Ok(Arc::new(BrokerLink { me, state }))
            }
            Some(Err(ConnectFailure::Refused(reason))) => Err(ConnectError::Refused { reason }),
            Some(Err(ConnectFailure::TooOld)) => Err(dialer.too_old()),
            Some(Err(ConnectFailure::Unresponsive)) => Err(dialer.too_slow()),
            _ => Err(error
                .unwrap_or_else(|| dialer.no_broker(io::Error::other("it closed the connection")))),
        }
    }

    /// Serves the client until it is `done` or has ended. Returns the last attempt's error.
    async fn run(
        &mut self,
        dialer: &mut Dialer,
        done: fn(&Client) -> bool,
    ) -> Option<ConnectError> {
        let mut error = None;
        let is_idle = |client: &Client| {
            done(client) || matches!(client.need(), Need::Connect { .. } | Need::Nothing)
        };
        while let Need::Connect { start_broker } = poll_fn(|cx| self.poll(cx, is_idle)).await {
            let over = |client: &Client| !matches!(client.need(), Need::Connect { .. });
            let given_up = poll_fn(|cx| self.poll(cx, over).map(|_| None));
            let dialling = async { Some(dialer.dial::<R>(start_broker).await) };
            let Some(dialled) = or(given_up, dialling).await else { continue };
            let now = clock::now_with_date::<R>();
            error = self.state.with(|state, _| match dialled {
                Ok(socket) => {
                    state.socket = Some(Arc::new(socket));
                    state.client.handle_connected(now);
                    None
                }
                Err(error) => {
                    state.client.handle_disconnected(now.instant);
                    Some(error)
                }
            });
            error.as_ref().inspect(|error| tracing::debug!("cannot connect: {error}"));
        }
        error
    }

    /// Moves bytes and keeps time. Ready with the client's need once `until` holds.
    fn poll(&mut self, cx: &mut Context<'_>, until: impl Fn(&Client) -> bool) -> Poll<Need> {
        let mut read = None;
        // A bounded turn, so that a flood cannot starve the session's other tasks.
        for turn in 0.. {
            let time = clock::now_with_date::<R>();
            let (now, alarm, buffer) = (time.instant, &mut self.alarm, &self.buffer);
            let (reached, socket) = self.state.with(|state, wakes| {
                match read.take() {
                    Some(Ok(count @ 1..)) => state.client.handle_input(time, &buffer[..count]),
                    Some(Ok(0) | Err(_)) => state.client.handle_disconnected(now),
                    None => {}
                }
                state.client.handle_timeout(now);
                state.client.poll_timeout().inspect(|&due| alarm.wake_by(cx, now, due));
                wakes.store(&mut state.driver, cx.waker());
                state.write(|io, bytes| match socket::poll_send(io, cx, bytes) {
                    Poll::Ready(sent) => sent,
                    Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
                });
                let need = state.client.need();
                if let (Need::Shutdown, Some(socket)) = (need, &state.socket) {
                    socket::shut_write(socket);
                }
                // Our broker holds back long before the inbox is full. A stock one does not.
                let (session, _) = state.client.session();
                let has_room = session.is_closed() || !session.is_full();
                let reads = has_room && matches!(need, Need::Input | Need::Shutdown);
                (until(&state.client).then_some(need), state.socket.clone().filter(|_| reads))
            });
            match (reached, socket) {
                (Some(need), _) => return Poll::Ready(need),
                (None, None) => return Poll::Pending,
                (None, Some(_)) if turn == 32 => break,
                (None, Some(socket)) => read = Some(ready!(socket.poll_read(cx, &mut self.buffer))),
            }
        }
        R::yield_now(cx);
        Poll::Pending
    }
}
