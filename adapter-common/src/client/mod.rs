//! A session's link to a broker.

mod builder;
mod dial;
mod driver;
mod incoming;
mod start;
mod state;

use std::sync::{Mutex, PoisonError};
use std::task::{Poll, Waker};

pub use builder::SessionBuilder;
pub use dial::ConnectError;
use unwedge_core::{Instant, Peer};

use self::state::State;
use crate::ask::link::{Closing, Link, Request, Response, Token};
use crate::ask::message::{Id, Message, MessageId};
use crate::ask::session_state::{Topic, Wakes};
use crate::runtime::Runtime;

/// Callers write to the socket themselves, so that even a `Drop` is heard at once. The driver task
/// reads, writes what would have blocked, and reconnects.
#[derive(Debug)]
struct Client<R: Runtime> {
    me: Peer,
    state: Mutex<State<R>>,
}

impl<R: Runtime> Client<R> {
    /// One atomic step. What it has to say is written, and tasks are woken after unlocking.
    fn with<T>(&self, step: impl FnOnce(&mut State<R>, &mut Wakes) -> T) -> T {
        let mut wakes = Wakes::default();
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let result = step(&mut state, &mut wakes);
        state.flush(&mut wakes);
        drop(state);
        wakes.wake();
        result
    }
}

impl<R: Runtime> Link for Client<R> {
    fn me(&self) -> &Peer {
        &self.me
    }

    fn message_id(&self, token: Token) -> MessageId {
        MessageId(Id::Wire(self.with(|state, _| state.wire_id(token)).into()))
    }

    fn submit(&self, _: Instant, token: Token, request: Request, waker: &Waker) -> Poll<Response> {
        match self.with(|state, _| state.submit(token, request, waker)) {
            Ok(()) => Poll::Pending,
            Err(error) => Poll::Ready(Err(error)),
        }
    }

    fn poll_outcome(&self, _: Instant, token: Token, waker: &Waker) -> Poll<Response> {
        self.with(|state, wakes| state.session.poll_outcome(token, waker, wakes))
    }

    fn withdraw(&self, _: Instant, token: Token) {
        self.with(|state, wakes| state.withdraw(token, wakes));
    }

    fn release(&self, _: Instant, token: Token) {
        self.with(|state, _| state.release(token));
    }

    fn poll_recv(&self, listener: Option<(Token, &Waker)>) -> Poll<Option<Message>> {
        self.with(|state, wakes| {
            if state.session.is_full() {
                wakes.push(state.driver.take());
            }
            state
                .session
                .poll_recv(listener, wakes)
                .map(|message| message.inspect(|read| state.mark_read(read.0.origin)))
        })
    }

    fn poll_unwanted(&self, _: Instant, ask: &Message, listener: (Token, &Waker)) -> Poll<()> {
        self.with(|state, wakes| match state.owed.contains(ask) && !state.session.is_closed() {
            true => state.session.listen(Topic::Endings, listener, wakes),
            false => Poll::Ready(()),
        })
    }

    fn poll_closed(&self, stage: Closing, listener: Option<(Token, &Waker)>) -> Poll<()> {
        self.with(|state, wakes| {
            let reached = if state.finished { Closing::Done } else { Closing::Begun };
            state.session.poll_closed(stage, reached, listener, wakes)
        })
    }

    fn forget_listener(&self, listener: Token) {
        self.with(|state, wakes| state.session.forget_listener(listener, wakes));
    }

    fn unread(&self) -> usize {
        self.with(|state, _| state.session.unread())
    }

    fn close(&self, _: Instant) {
        self.with(State::close);
    }
}
