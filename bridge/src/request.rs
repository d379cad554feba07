//! What a host can request. Times are in seconds.

use std::ffi::OsString;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use unwedge_adapter::internal::nesting::{Context, Id};

use crate::command::{RunOptions, Surroundings};
use crate::host::HostParams;

/// The part of a line that is needed to answer it, even if the rest is wrong.
#[derive(Deserialize)]
pub struct Envelope {
    /// `None` for a notification.
    pub id: Option<Id>,
}

#[derive(Deserialize)]
#[serde(tag = "method", content = "params", rename_all = "snake_case")]
pub enum Request {
    /// Gives up a request, or ends what it has made, or puts back what it has read.
    Close {
        id: Id,
    },
    /// Says that the host has got what a request has read, or the slot that it has acquired.
    Ack {
        id: Id,
    },
    /// Stops a run as a timeout would. Its own request gives the report.
    Cancel {
        id: Id,
    },

    /// Gives the host's folder and environment, for the requests that follow.
    SetHost(HostParams),
    Run(Box<Start>),
    Spawn(Box<Start>),
    SpawnPiped(Box<Start>),
    OpenShell {
        options: Surroundings,
    },

    Wait {
        process: Id,
    },
    /// Stops it as a timeout would, and gives its report.
    Stop {
        process: Id,
    },
    /// Closes a process once it has ended by itself.
    Forget {
        process: Id,
    },
    Why {
        process: Id,
    },
    Write {
        process: Id,
        data: Bytes,
    },
    CloseStdin {
        process: Id,
    },
    Interrupt {
        process: Id,
    },
    Resize {
        process: Id,
        rows: u16,
        columns: u16,
    },
    ReadChunk {
        process: Id,
    },
    ReadSome {
        process: Id,
        timeout: Timeout,
    },
    ReadUntil {
        process: Id,
        text: String,
        timeout: Timeout,
    },
    ReadPipe {
        process: Id,
        line: bool,
    },

    /// Without a `broker`, the hub is in this process.
    OpenHub {
        broker: Option<BrokerChoice>,
    },
    Sessions {
        hub: Id,
    },
    Graph {
        hub: Id,
    },
    OpenSession {
        hub: Id,
        name: String,
        session_id: Option<String>,
        context: Context,
    },

    Ask {
        session: Id,
        to: String,
        text: String,
        #[serde(default)]
        timeout: Timeout,
        context: Context,
    },
    AskAny {
        session: Id,
        to: Vec<String>,
        text: String,
        #[serde(default)]
        timeout: Timeout,
        context: Context,
    },
    Send {
        session: Id,
        to: String,
        text: String,
    },
    WaitFor {
        session: Id,
        other: String,
        context: Context,
    },
    SetStatus {
        session: Id,
        status: String,
    },
    Recv {
        session: Id,
        context: Context,
    },
    /// Says that a loop over the messages has begun.
    BeginLoop {
        session: Id,
        context: Context,
    },
    Undelivered {
        session: Id,
    },
    Reply {
        ask: Id,
        text: String,
    },
    Fail {
        ask: Id,
        text: String,
    },
    Unwanted {
        ask: Id,
    },

    Acquire {
        hub: Id,
        pool: String,
        slots: usize,
        #[serde(default)]
        timeout: Timeout,
        context: Context,
    },
    /// Frees a slot until this and all its other releases are closed.
    Release {
        slot: Id,
    },
    /// Waits until a slot is held again after a release, or another release keeps it free. It gives
    /// `false` after the timeout, and the slot is still queued for.
    Regain {
        slot: Id,
        #[serde(default)]
        timeout: Timeout,
    },
    Lost {
        slot: Id,
    },
}

#[derive(Deserialize)]
pub struct Start {
    pub program: Program,
    pub options: RunOptions,
    pub context: Context,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// The program and its arguments.
    Words(Vec<Bytes>),
    Script {
        shell: Id,
        text: Bytes,
    },
}

/// As the flags `--dir`, `--socket` and `--scope`.
#[derive(Deserialize)]
pub struct BrokerChoice {
    pub dir: Option<Bytes>,
    pub socket: Option<Bytes>,
    pub scope: Option<String>,
}

/// Bytes, which travel in base64.
#[derive(Clone)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    #[cfg(unix)]
    pub fn into_os_string(self) -> OsString {
        std::os::unix::ffi::OsStringExt::from_vec(self.0)
    }

    /// Names and arguments are text on Windows, which the host sends in UTF-8.
    #[cfg(windows)]
    pub fn into_os_string(self) -> OsString {
        String::from_utf8_lossy(&self.0).into_owned().into()
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text).map(Self).map_err(D::Error::custom)
    }
}

/// A number of seconds. `null`, and one that is too large to count, mean no limit.
#[derive(Clone, Copy, Default)]
pub enum Timeout {
    #[default]
    Unset,
    Set(Duration),
}

impl Timeout {
    pub fn get(self) -> Option<Duration> {
        match self {
            Self::Unset => None,
            Self::Set(duration) => Some(duration),
        }
    }
}

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seconds = Option::<f64>::deserialize(deserializer)?.unwrap_or(f64::INFINITY);
        if seconds < 0.0 {
            return Err(D::Error::custom("a time cannot be negative"));
        }
        Ok(Self::Set(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}
