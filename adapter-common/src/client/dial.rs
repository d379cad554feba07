//! Reaching a broker: connecting and registering, for as long as that is worth trying.

use std::ffi::OsString;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::wire::client::{FromBroker, Register};
use unwedge_core::wire::{Decoder, Json, Outbox};
use unwedge_core::{Inert, show_duration};

use super::start::{Log, start_broker};
use crate::place::{Place, PlaceError};
use crate::runtime::{Io, Runtime};
use crate::{clock, socket};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// Why a session could not connect to a broker.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// Nothing serves the socket, and no broker was to be started.
    #[error("no broker answers at {}: {error}", socket.display())]
    #[non_exhaustive]
    NoBroker {
        /// The socket's path.
        socket: PathBuf,
        /// The system's error.
        error: io::Error,
    },
    /// A broker was to be started, and did not come up.
    #[error("cannot start a broker: {reason}")]
    #[non_exhaustive]
    NotStarted {
        /// The system's error, or the last line of the broker's log.
        reason: String,
    },
    /// The socket accepts, but nothing answers: the broker is frozen, or its tunnel is.
    #[error("the broker at {} did not answer within {}", socket.display(), show_duration(CONNECT_TIME))]
    #[non_exhaustive]
    Unresponsive {
        /// The socket's path.
        socket: PathBuf,
    },
    /// The broker refused the session.
    #[error("the broker refused the session: {}", Inert(reason))]
    #[non_exhaustive]
    Refused {
        /// The broker's words.
        reason: String,
    },
    /// The broker's place cannot be used.
    #[error(transparent)]
    Place(#[from] PlaceError),
}

#[derive(Debug)]
pub(super) struct Dialer {
    pub(super) place: Place,
    pub(super) register: Register,
    /// The program and its arguments.
    pub(super) broker_command: Option<(OsString, Vec<OsString>)>,
}

/// A connection that has registered. More frames may be in its decoder.
pub(super) struct Connection<R: Runtime> {
    pub(super) io: Arc<R::Io>,
    pub(super) decoder: Decoder,
    pub(super) id: String,
    pub(super) ours: bool,
}

impl Dialer {
    /// Tries until it succeeds. A broker that is being restarted gets a second before we start one.
    pub(super) async fn redial<R: Runtime>(&self) -> Connection<R> {
        let mut pause = Duration::from_millis(50);
        loop {
            clock::sleep::<R>(pause).await;
            match self.dial::<R>(pause >= Duration::from_millis(400)).await {
                Ok(connection) => return connection,
                Err(error) => tracing::debug!("cannot reconnect: {error}"),
            }
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    pub(super) async fn dial<R: Runtime>(
        &self,
        may_start: bool,
    ) -> Result<Connection<R>, ConnectError> {
        self.place.check()?;
        let mut awaited_log = None;
        let dialled =
            clock::within::<R, _>(CONNECT_TIME, self.persist::<R>(may_start, &mut awaited_log))
                .await;
        dialled.unwrap_or_else(|| {
            Err(match awaited_log {
                Some(log) => log.failure(&log.news().unwrap_or("it gave no reason".into())),
                None => ConnectError::Unresponsive { socket: self.place.socket().into() },
            })
        })
    }

    /// While it waits for a broker that it started, `awaited_log` names that broker's log.
    async fn persist<R: Runtime>(
        &self,
        may_start: bool,
        awaited_log: &mut Option<Log>,
    ) -> Result<Connection<R>, ConnectError> {
        let no_broker =
            |error| ConnectError::NoBroker { socket: self.place.socket().into(), error };
        let starter = self.place.folder().zip(self.broker_command.as_ref()).filter(|_| may_start);
        let (mut pause, mut next_start, mut hang_ups) =
            (Duration::from_millis(1), clock::now::<R>(), 0..4);
        loop {
            match (socket::connect(self.place.socket()), starter) {
                (Ok(socket), _) => {
                    *awaited_log = None;
                    match self.greet::<R>(socket).await {
                        Ok(verdict) => return verdict,
                        // It may have been exiting just then, or crowded by newcomers.
                        Err(_) if hang_ups.next().is_some() => {}
                        Err(error) => return Err(no_broker(error)),
                    }
                }
                (Err(error), _) if error.kind() == io::ErrorKind::WouldBlock => {}
                (Err(error), Some((folder, command)))
                    if error.kind() != io::ErrorKind::PermissionDenied =>
                {
                    if let Some(failure) = awaited_log.as_ref().and_then(Log::fatal) {
                        return Err(failure);
                    }
                    // Again after a while, as ours may have lost to one that was about to exit.
                    if clock::now::<R>() >= next_start {
                        self.place.prepare()?;
                        let log = awaited_log.get_or_insert_with(|| Log::in_folder(folder));
                        start_broker(command, folder, log).map_err(|error| {
                            ConnectError::NotStarted {
                                reason: format!("{}: {error}", command.0.display()),
                            }
                        })?;
                        next_start = clock::now::<R>() + Duration::from_secs(2);
                    }
                }
                (Err(error), _) => return Err(no_broker(error)),
            }
            clock::sleep::<R>(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }

    /// The broker's verdict, or an error if it hung up without one.
    async fn greet<R: Runtime>(
        &self,
        socket: OwnedFd,
    ) -> io::Result<Result<Connection<R>, ConnectError>> {
        let refused = |reason: String| Ok(Err(ConnectError::Refused { reason }));
        let (io, mut outbox) = (Arc::new(R::Io::new(socket)?), Outbox::default());
        if let Err(too_long) = outbox.push(&self.register.frame(clock::unix_millis())) {
            return refused(too_long.to_string());
        }
        // If this fails, the broker's reason may still be there to read.
        let _ = write_all(&*io, &mut outbox).await;
        let (mut decoder, mut buffer) = (Decoder::default(), [0; 1024]);
        let (id, ours) = loop {
            match decoder.next_frame().map(|frame| frame.map(FromBroker::parse)) {
                Ok(None) => match poll_fn(|cx| io.poll_read(cx, &mut buffer)).await? {
                    0 => return Err(io::Error::other("it closed the connection")),
                    count => decoder.push(&buffer[..count]),
                },
                Ok(Some(Ok(FromBroker::Registered { id, ours }))) => break (id, ours),
                Ok(Some(Ok(FromBroker::Error { error, .. }))) => return refused(error),
                _ => return refused("what listens there does not speak the protocol".into()),
            }
        };
        // A stock broker has no labels. A generated name at least takes nobody's mail.
        if let (Some(label), true, false) = (&self.register.name, self.register.one_shot, ours) {
            let presence = Json::frame("presence").string("name", &format!("{label} (one-shot)"));
            outbox
                .push(&presence.boolean("runtimeFallbackAlias", true).finish())
                .map_err(io::Error::other)?;
            write_all(&*io, &mut outbox).await?;
        }
        Ok(Ok(Connection { io, decoder, id, ours }))
    }
}

async fn write_all(io: &impl Io, outbox: &mut Outbox) -> io::Result<()> {
    while !outbox.pending().is_empty() {
        let count = poll_fn(|cx| socket::poll_send(io, cx, outbox.pending())).await?;
        outbox.advance(count);
    }
    Ok(())
}
