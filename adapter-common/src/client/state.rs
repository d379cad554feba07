//! What a session's handles share with its driver, under one lock.
//!
//! Whoever changes the client also writes its output to the socket, without waiting for the driver.
//! So when a request is dropped, the broker hears of that at once, even while the runtime is
//! shutting down and the driver will never run again. Only what a full socket does not take is left
//! to the driver.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use unwedge_core::session::Wakes;
use unwedge_protocol::client::{Client, Event, Need};
use unwedge_protocol::frame::Lease;
use unwedge_protocol::store::lease_path;
use uuid::Uuid;

use crate::os::ipc::{Connection, LeaseFile, SharedLease};
use crate::runtime::Runtime;
use crate::sync::lock;

/// A [`State`] behind its lock.
#[derive(Debug)]
pub(super) struct SharedState<R: Runtime>(Mutex<State<R>>);

/// The client, and the system's resources that it uses.
///
/// # Invariants
///
/// These hold whenever the lock is free:
///
/// - There is a `connection` only while the client needs one.
/// - If the client has output that is unwritten, `is_congested` is set.
/// - There is a `lease` only while the client has claims.
#[derive(Debug)]
pub(super) struct State<R: Runtime> {
    pub(super) client: Client,
    /// It is shared so that the driver can read from it without holding the lock.
    pub(super) connection: Option<Arc<Connection<R>>>,
    pub(super) driver_waker: Option<Waker>,
    /// Whether the last write has left output behind. Only the driver writes then, as it can wait
    /// for room.
    is_congested: bool,
    /// Where leases are created.
    broker_folder: PathBuf,
    /// One lease serves all claims, so that a long queue of them takes no further descriptors.
    lease: Option<HeldLease>,
}

#[derive(Debug)]
struct HeldLease {
    name: Lease,
    file: LeaseFile,
}

impl<R: Runtime> SharedState<R> {
    pub(super) fn new(client: Client, broker_folder: PathBuf) -> Self {
        Self(Mutex::new(State {
            client,
            connection: None,
            driver_waker: None,
            is_congested: false,
            broker_folder,
            lease: None,
        }))
    }

    /// Runs `change` under the lock, and then writes the client's output to the socket, as far as
    /// that goes without blocking. It also lets go of a socket or a lease that is no longer needed.
    ///
    /// The wakers that `change` adds to its second argument are woken after unlocking, since a
    /// waker may run any code, including code that takes this lock.
    pub(super) fn update_and_write<T>(
        &self,
        change: impl FnOnce(&mut State<R>, &mut Wakes) -> T,
    ) -> T {
        let mut wakes = Wakes::default();
        let mut state = lock(&self.0);
        let result = change(&mut state, &mut wakes);

        state.log_events();
        if !state.needs_connection() {
            state.connection = None;
        }
        if !state.is_congested {
            state.write_with(Connection::try_write);
            if state.is_congested {
                // The driver has to wait for room, and write the rest.
                wakes.push(state.driver_waker.take());
            }
        }
        let unused_lease = if state.client.has_claims() { None } else { state.lease.take() };
        let user_wakes = state.client.take_wakes();
        debug_assert!(state.is_congested || state.client.output().pending().is_empty());
        drop(state);

        // This deletes a file, which is too slow to do under the lock.
        drop(unused_lease);
        user_wakes.wake();
        wakes.wake();
        result
    }
}

impl<R: Runtime> State<R> {
    fn log_events(&mut self) {
        while let Some(event) = self.client.poll_event() {
            match event {
                Event::Reconnected => tracing::info!("reconnected to the broker"),
                Event::Warning(warning) => tracing::warn!("{warning}"),
            }
        }
    }

    pub(super) fn needs_connection(&self) -> bool {
        matches!(self.client.need(), Need::Input | Need::Shutdown)
    }

    /// Writes as much of the client's output as the socket takes. If some is left, `cx` is woken
    /// once there is room.
    pub(super) fn write_or_await_room(&mut self, cx: &mut Context<'_>) {
        self.write_with(|connection, bytes| match connection.poll_write(cx, bytes) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        });
    }

    /// Writes the client's output through `write`, and sets `is_congested` if some is left.
    fn write_with(&mut self, mut write: impl FnMut(&Connection<R>, &[u8]) -> io::Result<usize>) {
        let output = self.client.output();
        if let Some(connection) = &self.connection {
            while !output.pending().is_empty() {
                match write(connection, output.pending()) {
                    Ok(count) => output.advance(count),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    // The broker has gone. The driver learns of that when it has read the broker's
                    // last frames and comes to the end of the stream.
                    Err(_) => output.discard(),
                }
            }
        }
        self.is_congested = !output.pending().is_empty();
    }

    /// Gives the client a lease for its next claim, if it can have one.
    pub(super) fn ensure_lease(&mut self) {
        if self.lease.is_none() {
            let name = Lease(Uuid::new_v4());
            match LeaseFile::create(self.broker_folder.join(lease_path(name))) {
                Ok(file) => self.lease = Some(HeldLease { name, file }),
                // That is usual if the socket leads to another machine. Without a lease, the client
                // pings the broker to make sure that it still holds its slots.
                Err(error) => tracing::debug!("cannot create a lease: {error}"),
            }
        }
        self.client.set_lease(self.lease.as_ref().map(|lease| lease.name));
    }

    /// A handle on the lease for a child process, which keeps the slots held even if this process
    /// dies. `None` if there is no lease, or no descriptor to spare.
    pub(super) fn share_lease(&self) -> Option<SharedLease> {
        match self.lease.as_ref()?.file.share() {
            Ok(handle) => Some(handle),
            Err(error) => {
                tracing::debug!("cannot share a lease with a child process: {error}");
                None
            }
        }
    }
}
