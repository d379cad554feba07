//! The task behind a client: it reads, drains a congested socket, and reconnects.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future::or;
use unwedge_core::wire::client::FromBroker;

use super::Client;
use super::dial::{Connection, Dialer};
use super::state::{Line, State};
use crate::ask::session_state::Wakes;
use crate::clock::{self, Alarm};
use crate::runtime::{Io, Runtime};
use crate::socket;

const CLOSE_TIME: Duration = Duration::from_secs(2);

/// Ends its client when it is dropped, also by a runtime that shuts down.
pub(super) struct Driver<R: Runtime>(pub(super) Arc<Client<R>>);

impl<R: Runtime> Drop for Driver<R> {
    fn drop(&mut self) {
        self.0.with(|state, wakes| {
            state.disconnected(wakes, true);
            state.finished = true;
            state.session.close(wakes);
        });
    }
}

impl<R: Runtime> Driver<R> {
    pub(super) async fn run(self, mut connection: Connection<R>, dialer: Dialer) {
        loop {
            let overdue = async {
                self.closed().await;
                clock::sleep::<R>(CLOSE_TIME).await;
            };
            or(self.serve(connection), overdue).await;
            let closed = self.0.with(|state, wakes| {
                state.disconnected(wakes, false);
                state.session.is_closed()
            });
            if closed || dialer.register.one_shot {
                return;
            }
            tracing::warn!("lost the broker; reconnecting");
            let give_up = async {
                self.closed().await;
                None
            };
            let Some(next) = or(give_up, async { Some(dialer.redial::<R>().await) }).await else {
                return;
            };
            connection = next;
            self.0.with(|state, _| state.connected(connection.io.clone(), connection.ours));
            tracing::info!("reconnected to the broker");
        }
    }

    async fn closed(&self) {
        poll_fn(|cx| {
            self.0.with(|state, wakes| {
                wakes.store(&mut state.driver, cx.waker());
                if state.session.is_closed() { Poll::Ready(()) } else { Poll::Pending }
            })
        })
        .await;
    }

    /// Returns when the connection has ended.
    async fn serve(&self, mut connection: Connection<R>) {
        let mut buffer = vec![0; 16 << 10];
        let mut alarm = Alarm::<R>::new();
        let mut retrying = true;
        poll_fn(|cx| {
            // A bounded turn, so that a flood cannot starve the session's other tasks.
            for _ in 0..32 {
                let wants_input = self.0.with(|state, wakes| {
                    wakes.store(&mut state.driver, cx.waker());
                    let now = clock::now::<R>();
                    self.take_frames(&mut connection, state, wakes)?;
                    if retrying {
                        if let Some(next) = state.redeclare(now, wakes) {
                            alarm.wake_by(cx, now, next);
                        }
                        retrying = state.is_redeclaring();
                    }
                    let closed = state.session.is_closed();
                    if state.line.as_mut().is_some_and(|line| drain(line, &connection.io, cx))
                        && closed
                    {
                        socket::shut_write(&connection.io);
                    }
                    // Our broker holds back long before the inbox is full. A stock one does not.
                    Some(closed || !state.session.is_full())
                });
                match wants_input {
                    None => return Poll::Ready(()),
                    Some(false) => return Poll::Pending,
                    Some(true) => match std::task::ready!(connection.io.poll_read(cx, &mut buffer))
                    {
                        Ok(count @ 1..) => connection.decoder.push(&buffer[..count]),
                        Ok(0) | Err(_) => return Poll::Ready(()),
                    },
                }
            }
            R::yield_now(cx);
            Poll::Pending
        })
        .await;
    }

    /// `None` if the stream cannot be followed any further.
    fn take_frames(
        &self,
        connection: &mut Connection<R>,
        state: &mut State<R>,
        wakes: &mut Wakes,
    ) -> Option<()> {
        let complain =
            |error: &dyn std::fmt::Display| tracing::warn!("a bad frame from the broker: {error}");
        while let Some(bytes) =
            connection.decoder.next_frame().inspect_err(|error| complain(error)).ok()?
        {
            match FromBroker::parse(bytes) {
                Ok(frame) => state.take(clock::now::<R>(), &self.0.me, frame, bytes.len(), wakes),
                Err(error) => complain(&error),
            }
        }
        Some(())
    }
}

/// Writes what is pending, and tells whether that is done.
fn drain<R: Runtime>(line: &mut Line<R>, io: &R::Io, cx: &mut Context<'_>) -> bool {
    line.congested = false;
    while !line.congested && !line.outbox.pending().is_empty() {
        match socket::poll_send(io, cx, line.outbox.pending()) {
            Poll::Ready(Ok(count)) => line.outbox.advance(count),
            Poll::Ready(Err(_)) => line.outbox.discard(),
            Poll::Pending => line.congested = true,
        }
    }
    !line.congested
}
