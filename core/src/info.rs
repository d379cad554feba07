//! What a broker tells about its sessions and itself.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::time::Duration;

use crate::Peer;

/// A session, with what it has said about itself. On a hub, that is its name and status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionInfo {
    peer: Peer,
    details: SessionDetails,
}

/// Internal: the fields of a [`SessionInfo`], for building one.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SessionDetails {
    pub cwd: Option<String>,
    pub model: Option<String>,
    pub status: Option<String>,
    pub pid: Option<u32>,
}

impl SessionInfo {
    #[doc(hidden)]
    pub fn new(peer: Peer, details: SessionDetails) -> Self {
        Self { peer, details }
    }

    /// Its id and name.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// The folder that it works in.
    pub fn cwd(&self) -> Option<&str> {
        self.details.cwd.as_deref()
    }

    /// Its model, or the kind of program that it is.
    pub fn model(&self) -> Option<&str> {
        self.details.model.as_deref()
    }

    /// What it says that it is doing.
    pub fn status(&self) -> Option<&str> {
        self.details.status.as_deref()
    }

    /// Its process id, on its own machine.
    pub fn pid(&self) -> Option<u32> {
        self.details.pid
    }
}

/// A broker's version, limits and counters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "camelCase"))]
pub struct BrokerStatus {
    version: String,
    pid: u32,
    uptime_ms: u64,
    limits: BTreeMap<String, u64>,
    counters: BTreeMap<String, u64>,
}

impl BrokerStatus {
    #[doc(hidden)]
    pub fn new(
        pid: u32,
        uptime: Duration,
        limits: &[(&str, u64)],
        counters: &[(&str, u64)],
    ) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            pid,
            uptime_ms: uptime.as_millis() as u64,
            limits: limits.iter().map(|&(name, value)| (name.into(), value)).collect(),
            counters: counters.iter().map(|&(name, value)| (name.into(), value)).collect(),
        }
    }

    /// The version of unwedge that it runs.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Its process id, on its own machine.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// How long it has run.
    pub fn uptime(&self) -> Duration {
        Duration::from_millis(self.uptime_ms)
    }

    /// Its limits, by name.
    pub fn limits(&self) -> impl Iterator<Item = (&str, u64)> {
        self.limits.iter().map(|(name, &value)| (name.as_str(), value))
    }

    /// What it holds now and has done so far, by name, across all scopes.
    pub fn counters(&self) -> impl Iterator<Item = (&str, u64)> {
        self.counters.iter().map(|(name, &value)| (name.as_str(), value))
    }
}
