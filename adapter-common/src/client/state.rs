//! What a session's handles share with its driver, under one lock.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use unwedge_core::session::Wakes;
use unwedge_protocol::client::{Client, Event, Need};

use crate::os::ipc::lease::HeldLease;
use crate::os::ipc::socket;
use crate::runtime::Runtime;
use crate::sync::lock;

#[derive(Debug)]
pub(super) struct Locked<R: Runtime>(Mutex<State<R>>);

#[derive(Debug)]
pub(super) struct State<R: Runtime> {
    pub(super) client: Client,
    pub(super) socket: Option<Arc<R::Io>>,
    pub(super) driver: Option<Waker>,
    /// Whether the socket is full, and so left to the driver.
    congested: bool,
    /// The broker's folder, if it is on this machine.
    folder: PathBuf,
    /// While the client has claims.
    pub(super) lease: Option<HeldLease>,
}

impl<R: Runtime> Locked<R> {
    pub(super) fn new(client: Client, folder: PathBuf) -> Self {
        let (socket, driver, lease) = (None, None, None);
        Self(Mutex::new(State { client, socket, driver, congested: false, folder, lease }))
    }

    /// One atomic step. The caller writes to the socket itself, so that even a `Drop` is heard at
    /// once. Tasks are woken after unlocking.
    pub(super) fn with<T>(&self, step: impl FnOnce(&mut State<R>, &mut Wakes) -> T) -> T {
        let mut wakes = Wakes::default();
        let mut state = lock(&self.0);
        let result = step(&mut state, &mut wakes);
        while let Some(event) = state.client.poll_event() {
            match event {
                Event::Reconnected => tracing::info!("reconnected to the broker"),
                Event::Warning(warning) => tracing::warn!("{warning}"),
            }
        }
        if !matches!(state.client.need(), Need::Input | Need::Shutdown) {
            state.socket = None;
        }
        if !state.congested {
            state.write(|io, bytes| socket::send(io, bytes));
            let congested = state.congested;
            wakes.push(state.driver.take_if(|_| congested));
        }
        let has_claims = state.client.has_claims();
        let spent_lease = state.lease.take_if(|_| !has_claims);
        let users = state.client.take_wakes();
        drop(state);
        drop(spent_lease);
        users.wake();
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

    /// Has the next claim name a lease. Without one, as through a tunnel, a slot is held by pings.
    pub(super) fn take_a_lease(&mut self) {
        if self.lease.is_none() {
            self.lease = HeldLease::take(&self.folder).ok();
        }
        self.client.set_lease(self.lease.as_ref().map(HeldLease::name));
    }
}
