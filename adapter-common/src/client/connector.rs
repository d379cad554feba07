//! Getting a connection to a broker, which may first have to be started.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::{ConnectError, stuck_broker_advice};
use super::start::{BrokerCommand, BrokerStarter};
use crate::clock;
use crate::os::ipc::Connection;
use crate::place::Place;
use crate::runtime::Runtime;

/// The pause between two tries to connect starts at the first of these, and doubles up to the second.
/// A new broker usually listens within a few milliseconds, so the first tries come quickly.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What to do if nothing listens at the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IfNoBroker {
    Fail,
    /// Start one, if there is a command for that and a folder to start it in.
    Start,
}

/// Connects to one [`Place`], as often as a session needs, and explains its failures.
#[derive(Debug)]
pub(super) struct Connector {
    place: Place,
    /// `None` unless there is both a command that starts a broker, and a folder to start it in.
    starter: Option<BrokerStarter>,
}

impl Connector {
    pub(super) fn new(place: Place, broker_command: Option<BrokerCommand>) -> Self {
        let starter = match (broker_command, place.folder()) {
            (Some(command), Some(folder)) => Some(BrokerStarter::new(command, folder)),
            _ => None,
        };
        Self { place, starter }
    }

    /// Connects. It keeps trying for as long as a broker is starting or has no room in its queue,
    /// so the caller must set a deadline.
    pub(super) async fn connect<R: Runtime>(
        &mut self,
        if_no_broker: IfNoBroker,
    ) -> Result<Connection<R>, ConnectError> {
        self.place.check()?;
        // An earlier attempt may have been dropped while it waited for a broker that it had
        // started.
        self.forget_started_broker();

        let mut pause = FIRST_PAUSE;
        let result = loop {
            let result = self.place.connect();
            match &result {
                Ok(_) => break result,
                // A broker is there, and its queue is full.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // A new broker would be just as far out of reach.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => break result,
                // Usually the socket is missing, or a dead broker has left it behind.
                Err(_) => match &mut self.starter {
                    Some(starter) if if_no_broker == IfNoBroker::Start => {
                        starter.ensure_started(clock::now::<R>(), &self.place)?;
                    }
                    _ => break result,
                },
            }
            clock::sleep::<R>(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        };

        // If registering times out now, `timed_out` is to blame the broker that has accepted us,
        // and not the start of a broker.
        self.forget_started_broker();
        result.and_then(Connection::new).map_err(|error| self.no_broker(error))
    }

    fn forget_started_broker(&mut self) {
        if let Some(starter) = &mut self.starter {
            starter.reset();
        }
    }

    /// The folder in which the broker keeps its files. If only the socket is known, this is the
    /// socket's folder, which is right unless the socket leads to another machine.
    pub(super) fn likely_folder(&self) -> PathBuf {
        // Only a path such as `/` has no parent. Nothing can connect there, so any folder will do.
        let socket_folder = self.place.socket().parent().unwrap_or(Path::new("/"));
        self.place.folder().unwrap_or(socket_folder).into()
    }

    /// The error for a socket at which nothing answers.
    pub(super) fn no_broker(&self, error: io::Error) -> ConnectError {
        ConnectError::no_broker(self.place.socket(), error)
    }

    /// The error for a broker of an earlier release.
    pub(super) fn too_old(&self) -> ConnectError {
        // The message tells the user to kill this pid. The socket's listener may be a tunnel, and
        // the pid file may be stale, so a pid is given only if the two agree.
        let pid = match self.place.recorded_pid() {
            Some(pid) if self.place.listener_pid() == Some(pid) => Some(pid),
            _ => None,
        };
        ConnectError::too_old(self.place.socket(), pid)
    }

    /// The error for having run out of time, whether in [`Self::connect`] or after it.
    pub(super) fn timed_out(&self) -> ConnectError {
        let Some(log) = self.starter.as_ref().and_then(BrokerStarter::log) else {
            let pid = self.place.broker_pid().or_else(|| self.place.recorded_pid());
            return ConnectError::unresponsive(self.place.socket(), pid);
        };

        if let Some(line) = log.last_line() {
            return log.not_started(&line);
        }
        // A broker exits without a word if it finds that another holds the folder's lock.
        match self.place.recorded_pid() {
            Some(pid) => {
                let advice = stuck_broker_advice(Some(pid));
                log.not_started(&format!("another has the folder and does not listen{advice}"))
            }
            None => log.not_started("it gave no reason"),
        }
    }
}
