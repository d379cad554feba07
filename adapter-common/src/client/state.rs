//! What a session's callers share with its background task, under one lock.

use std::io;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use unwedge_protocol::client::{Client, Event, Need, Progress, Unread};

use super::convert;
use crate::ask::link::{Answer, Token};
use crate::ask::message::{Id, Message, MessageId, Origin, Undelivered};
use crate::ask::session_state::{SessionState, Topic, Wakes};
use crate::runtime::Runtime;
use crate::sync::lock;
use crate::{clock, socket};

#[derive(Debug)]
pub(super) struct Locked<R: Runtime>(Mutex<State<R>>);

#[derive(Debug)]
pub(super) struct State<R: Runtime> {
    pub(super) client: Client,
    pub(super) session: SessionState<()>,
    pub(super) socket: Option<Arc<R::Io>>,
    pub(super) driver: Option<Waker>,
    /// Whether the socket is full, and so left to the driver.
    congested: bool,
}

impl<R: Runtime> Locked<R> {
    pub(super) fn new(client: Client) -> Self {
        let session = SessionState::new();
        Self(Mutex::new(State { client, session, socket: None, driver: None, congested: false }))
    }

    /// One atomic step. The caller writes to the socket itself, so that even a `Drop` is heard at
    /// once. Tasks are woken after unlocking.
    pub(super) fn with<T>(&self, step: impl FnOnce(&mut State<R>, &mut Wakes) -> T) -> T {
        let mut wakes = Wakes::default();
        let mut state = lock(&self.0);
        let result = step(&mut state, &mut wakes);
        while let Some(event) = state.client.poll_event() {
            state.pass_on(event, &mut wakes);
        }
        if !matches!(state.client.need(), Need::Input | Need::Shutdown) {
            state.socket = None;
        }
        if !state.congested {
            state.write(|io, bytes| socket::send(io, bytes));
            let congested = state.congested;
            wakes.push(state.driver.take_if(|_| congested));
        }
        drop(state);
        wakes.wake();
        result
    }
}

impl<R: Runtime> State<R> {
    /// Writes what the socket takes now.
    pub(super) fn write(&mut self, mut send: impl FnMut(&R::Io, &[u8]) -> io::Result<usize>) {
        let output = self.client.output();
        while let Some(io) = self.socket.as_ref().filter(|_| !output.pending().is_empty()) {
            match send(io, output.pending()) {
                Ok(count) => output.advance(count),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => output.discard(),
            }
        }
        self.congested = !output.pending().is_empty();
    }

    pub(super) fn report(&mut self, message: &Message, progress: Progress) {
        if let Origin::Wire { connection, size, mail } = message.0.origin {
            self.client.report(Unread { connection, size, mail }, progress);
        }
    }

    pub(super) fn report_read(&mut self, message: &Message, read: bool) {
        if let (Id::Wire(id), true) = (&message.id().0, message.expects_reply()) {
            self.client.report_read(clock::now_with_date::<R>(), id, read);
        }
    }

    fn pass_on(&mut self, event: Event, wakes: &mut Wakes) {
        match event {
            Event::Outcome(id, outcome) => {
                let outcome =
                    outcome.map(|it| convert::answer(it, clock::now::<R>)).map_err(convert::error);
                if let Ok(Answer::Reply(reply)) = &outcome {
                    self.report_read(reply, true);
                }
                self.session.settle(Token(id.0), outcome, wakes);
            }
            Event::Message(message) => {
                self.session.deliver(convert::message(message, clock::now::<R>), wakes)
            }
            Event::Retracted(from, id) => {
                let is_it = |it: &Message| it.from().id() == from && it.id().to_string() == id;
                let unread = self.session.take(|it| !it.expects_reply() && is_it(it));
                unread.inspect(|unread| self.report(&unread.message, Progress::Handled));
            }
            Event::Lost(id, to, reason) => {
                let undelivered = Undelivered { id: MessageId(Id::Wire(id.into())), to, reason };
                tracing::warn!("{undelivered}");
                self.session.note_undelivered(undelivered, wakes);
            }
            Event::AskEnded => self.session.notify(Topic::Endings, wakes),
            Event::Closed => {
                self.session.close(wakes);
                wakes.push(self.driver.take());
            }
            Event::Reconnected => tracing::info!("reconnected to the broker"),
            Event::Warning(warning) => tracing::warn!("{warning}"),
        }
    }
}
