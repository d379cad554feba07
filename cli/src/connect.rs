//! How every subcommand reaches the broker, and what a failure to ask means for the exit code.

use unwedge_tokio::{AskError, ConnectError, Peer, Session, SessionBuilder, Settings};

use crate::exit::{self, Failure};

/// A session that starts this very program as the broker when none answers.
pub fn session(settings: &Settings) -> SessionBuilder {
    let program = std::env::current_exe().unwrap_or_else(|_| "unwedge".into());
    Session::builder(settings.clone()).broker_command(program, ["broker", "--auto"])
}

/// A session that only looks, and that nobody else sees.
pub async fn observer(settings: &Settings) -> Result<Session, Failure> {
    Ok(session(settings).one_shot().connect().await?)
}

/// The settings with the broker's place decided, so that children are told it whatever chose it.
pub fn pinned(settings: &Settings) -> Result<Settings, ConnectError> {
    Ok(settings.clone().with_place(settings.place()?))
}

/// Parses a session's name.
pub fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("it is blank; try worker")
}

/// Whether `peer` has this name, in any letter case.
pub fn is_named(peer: &Peer, name: &str) -> bool {
    peer.name().is_some_and(|own| own.to_lowercase() == name.to_lowercase())
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        let lost =
            matches!(error, ConnectError::NoBroker { .. } | ConnectError::Unresponsive { .. });
        Self::new(if lost { exit::LOST } else { exit::ERROR }, error)
    }
}

impl From<AskError> for Failure {
    fn from(error: AskError) -> Self {
        let code = match error {
            // Scripts and models match on how this message starts.
            AskError::Deadlock { .. } => return Self::bare(exit::DEADLOCK, error),
            AskError::NotFound { .. }
            | AskError::Ambiguous { .. }
            | AskError::NotConnected { .. } => exit::NO_SESSION,
            AskError::PeerLeft { .. } | AskError::BrokerLost | AskError::Closed => exit::LOST,
            AskError::TimedOut { .. } => exit::TIMED_OUT,
            _ => exit::ERROR,
        };
        Self::new(code, crate::terminal::inert_lines(&error.to_string()))
    }
}
