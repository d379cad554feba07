//! A session as the broker sees it: its identity, and a view of it while it is connected.

use sha2::{Digest, Sha256};

use crate::ConnId;
use crate::frame::{Dialect, Profile, field};
use crate::limits::{self, clip};
use crate::prelude::*;

/// Who a session is, as far as addressing and mail care. It is stored on disk in this form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    /// Empty for no scope.
    pub(crate) scope: String,
    pub(crate) id: String,
    pub(crate) name: Option<String>,
    pub(crate) generated_name: bool,
    /// Its working folder, resolved.
    pub(crate) folder: String,
    #[serde(rename = "unwedge")]
    pub(crate) dialect: Dialect,
    pub(crate) one_shot: bool,
}

impl Identity {
    /// Itself, with the name that `profile` has.
    pub(crate) fn named_as(self, profile: &Profile) -> Self {
        let session = profile.object().unwrap_or_default();
        let name = field::<String>(&session, "name").map(|name| clip(&name, limits::ID).into());
        let generated_name = field(&session, "runtimeFallbackAlias").unwrap_or(false);
        Self { name: name.ok(), generated_name, ..self }
    }

    pub(crate) fn peer(&self) -> Peer {
        Peer::new(self.id.clone(), self.name.clone(), self.one_shot)
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.dialect == Dialect::Unwedge
    }

    /// The name by which it can be addressed, in lower case.
    pub(crate) fn address(&self) -> Option<String> {
        self.name.as_deref().filter(|name| !self.one_shot && !name.is_empty()).map(address)
    }

    /// Its chosen name and its folder, which it shares with its namesakes.
    pub(crate) fn name_and_folder(&self) -> Option<(String, &str)> {
        self.address().filter(|_| !self.generated_name).map(|name| (name, &*self.folder))
    }

    /// Whether `other` counts as this session under a new id.
    pub(crate) fn is_namesake(&self, other: &Self) -> bool {
        self.name_and_folder().is_some_and(|own| Some(own) == other.name_and_folder())
    }
}

/// How a client confirms a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confirms {
    /// A stock client's mail counts as arrived once it is written.
    Never,
    /// A stock client's receipt comes at once, and the sender's verdict waits for it.
    ByReceipt,
    /// Ours acknowledges a plain message once it is handled, and the broker keeps it until then.
    ByAck(Receipts),
}

impl Confirms {
    /// Whether it is ours, and sends a receipt when it reads an ask.
    pub(crate) fn tells_reads(self) -> bool {
        self == Self::ByAck(Receipts::OnRead)
    }
}

/// When our client sends a receipt for an ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Receipts {
    Never,
    OnRead,
}

pub(crate) fn address(name: &str) -> String {
    clip(name, limits::ID).to_lowercase()
}

/// A view of a connected session.
#[derive(Clone, Copy)]
pub(crate) struct Connected<'a> {
    pub(crate) id: SessionId,
    pub(crate) who: &'a Identity,
    pub(crate) conn: ConnId,
    pub(crate) profile: &'a Profile,
    pub(crate) confirms: Confirms,
    /// Its place in the order of registering, which a replacing connection keeps.
    pub(crate) order: u64,
}

/// A source of ids and epochs, derived from a random seed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Uuids(pub(crate) [u8; 16]);

impl Uuids {
    pub(crate) fn next(&mut self) -> String {
        let hash = Sha256::digest(self.0);
        self.0.copy_from_slice(&hash[..16]);
        uuid::Builder::from_random_bytes(self.0).as_uuid().to_string()
    }
}
