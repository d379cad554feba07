//! Getting a socket to a broker, which may first have to be started.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::{ConnectError, what_to_end};
use super::start::{Log, start_broker};
use crate::clock;
use crate::place::Place;
use crate::runtime::{Io, Runtime};

#[derive(Debug)]
pub(super) struct Dialer {
    place: Place,
    /// The program and its arguments.
    broker_command: Option<(OsString, Vec<OsString>)>,
    /// The log of the broker that it has started, while it waits for that one.
    awaited: Option<Log>,
}

impl Dialer {
    pub(super) fn new(place: Place, broker_command: Option<(OsString, Vec<OsString>)>) -> Self {
        Self { place, broker_command, awaited: None }
    }

    /// Tries for as long as a broker is starting, or has no room in its queue. It may `start` one.
    pub(super) async fn dial<R: Runtime>(&mut self, start: bool) -> Result<R::Io, ConnectError> {
        self.place.check()?;
        self.awaited = None;
        let starter = self.place.folder().zip(self.broker_command.as_ref()).filter(|_| start);
        let (mut pause, mut next_start) = (Duration::from_millis(1), clock::now::<R>());
        loop {
            match (self.place.connect(), starter) {
                (Err(error), _) if error.kind() == ErrorKind::WouldBlock => {}
                (Err(error), Some((folder, command)))
                    if error.kind() != ErrorKind::PermissionDenied =>
                {
                    self.awaited.as_ref().and_then(Log::fatal).map_or(Ok(()), Err)?;
                    // Again after a while, as ours may have lost to one that was about to exit.
                    if clock::now::<R>() >= next_start {
                        self.place.prepare()?;
                        let log = self.awaited.get_or_insert_with(|| Log::in_folder(folder));
                        start_broker(command, folder, log).map_err(|error| {
                            let reason = format!("{}: {error}", command.0.display());
                            ConnectError::NotStarted { reason }
                        })?;
                        next_start = clock::now::<R>() + Duration::from_secs(2);
                    }
                }
                (socket, _) => {
                    self.awaited = None;
                    return socket.and_then(R::Io::new).map_err(|error| self.no_broker(error));
                }
            }
            clock::sleep::<R>(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }

    /// Where the broker's files are, unless the socket leads to another machine.
    pub(super) fn folder(&self) -> PathBuf {
        self.place.folder().or(self.place.socket().parent()).unwrap_or(Path::new("/")).into()
    }

    pub(super) fn no_broker(&self, error: io::Error) -> ConnectError {
        ConnectError::NoBroker { socket: self.place.socket().into(), error }
    }

    /// The socket's own listener is not named, as that may be a tunnel.
    pub(super) fn too_old(&self) -> ConnectError {
        let pid = self.place.recorded_pid().filter(|&pid| self.place.broker_pid() == Some(pid));
        ConnectError::TooOld { socket: self.place.socket().into(), pid }
    }

    /// The error for having run out of time.
    pub(super) fn too_slow(&self) -> ConnectError {
        let Some(log) = &self.awaited else {
            let pid = self.place.broker_pid().or_else(|| self.place.recorded_pid());
            return ConnectError::Unresponsive { socket: self.place.socket().into(), pid };
        };
        log.failure(&match (log.news(), self.place.recorded_pid()) {
            (Some(words), _) => words,
            // The broker that we started has left quietly, as it does for one that holds the lock.
            (None, Some(pid)) => {
                format!("another has the folder and does not listen{}", what_to_end(Some(pid)))
            }
            (None, None) => "it gave no reason".into(),
        })
    }
}
