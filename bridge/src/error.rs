//! Why a request fails. A client chooses the class of its error by the `code` in the error's data.

use serde_json::{Value, json};
use unwedge_tokio::{
    AskError, ConnectError, Dependency, JoinError, ReadError, SpawnError, WriteError,
};

use crate::answer;

/// JSON-RPC's code for bad parameters.
const INVALID_PARAMS: i32 = -32602;
/// The first of the codes that JSON-RPC leaves to servers.
const SERVER_ERROR: i32 = -32000;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    /// The request names a thing of this kind that has been closed.
    #[error("the {0} is closed")]
    Closed(&'static str),
    #[error("the message takes no reply: it is not an ask, or has been answered")]
    NotAsked,
    #[error("a line of the child's output is longer than {0} MiB; read it in parts")]
    LongLine(usize),
    #[error("cannot read the child's output: {0}")]
    Pipe(std::io::Error),
    #[error(transparent)]
    Spawn(#[from] SpawnError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Join(#[from] JoinError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Ask(#[from] AskError),
}

impl Error {
    /// Names the parameter, and not its position in the line, which means nothing to the user.
    pub fn of_bad_params(error: &serde_path_to_error::Error<serde_json::Error>) -> Self {
        let text = error.inner().to_string();
        let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
        match error.path().iter().next_back() {
            Some(name) => Self::Invalid(format!("{name}: {cause}")),
            None => Self::Invalid(cause.into()),
        }
    }

    pub fn to_json(&self) -> Value {
        let code = if let Self::Invalid(_) = self { INVALID_PARAMS } else { SERVER_ERROR };
        json!({"code": code, "message": self.message(), "data": self.data()})
    }

    /// A wait that was inferred from the user's blocks may be none, so a refusal says how to tell us.
    fn message(&self) -> String {
        if let Self::Ask(AskError::Deadlock { cycle, .. }) = self
            && let [Dependency::Ask, .., Dependency::Wait] = cycle.dependencies()
            && let Some(parent) = cycle.sessions().last()
        {
            return format!(
                "{self} If {parent} does not await this work, start it in the background, or have \
                 {parent} receive first."
            );
        }
        self.to_string()
    }

    fn data(&self) -> Value {
        let code = match self {
            Self::Invalid(_) => "invalid",
            Self::Closed(_) => "closed",
            Self::NotAsked => "not_asked",
            Self::LongLine(_) => "too_large",
            Self::Pipe(_) => "io",
            Self::Spawn(SpawnError::NotFound { .. }) => "program_not_found",
            Self::Spawn(SpawnError::NotExecutable { .. }) => "not_executable",
            Self::Spawn(SpawnError::Folder { .. }) => "bad_folder",
            Self::Spawn(_) => "spawn_failed",
            Self::Write(WriteError::Full) => "limit",
            Self::Write(_) => "closed",
            Self::Read(error) => {
                let timed_out = matches!(error, ReadError::TimedOut { .. });
                let code = if timed_out { "read_timed_out" } else { "read_ended" };
                return json!({"code": code, "latest_output": error.latest_output()});
            }
            Self::Join(JoinError::NameTaken { .. }) => "name_taken",
            Self::Join(JoinError::Closed) => "closed",
            Self::Join(_) => "invalid",
            Self::Connect(_) => "no_broker",
            Self::Ask(error) => return data_of_ask_error(error),
        };
        json!({"code": code})
    }
}

fn data_of_ask_error(error: &AskError) -> Value {
    let code = match error {
        AskError::Deadlock { cycle, .. } => {
            return json!({"code": "deadlock", "cycle": answer::peers(cycle.sessions())});
        }
        AskError::Failed { peer, reason, .. } => {
            return json!({"code": "failed", "peer": answer::peer(peer), "reason": reason});
        }
        AskError::PeerLeft { peer, .. } => {
            return json!({"code": "peer_left", "peer": answer::peer(peer)});
        }
        AskError::NotFound { .. } => "not_found",
        AskError::Ambiguous { .. } => "ambiguous",
        AskError::NotConnected { .. } => "not_connected",
        AskError::TimedOut { .. } => "timed_out",
        AskError::Cancelled => "cancelled",
        AskError::NotAsked => "not_asked",
        AskError::TooLarge { .. } => "too_large",
        AskError::Limit { .. } => "limit",
        AskError::BrokerLost => "broker_lost",
        AskError::Closed => "closed",
        AskError::Unsupported => "unsupported",
        AskError::Unconfirmed { .. } => "unconfirmed",
        AskError::InvalidPool { .. } => "invalid_pool",
        AskError::SlotLost { .. } => "slot_lost",
        _ => "rejected",
    };
    json!({"code": code})
}
