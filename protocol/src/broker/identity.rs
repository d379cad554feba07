//! A session as the broker sees it: its identity, and a view of it while it is connected.

use alloc::string::{String, ToString};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use unwedge_core::{Peer, SessionId};

use crate::ConnId;
use crate::frame::{Dialect, Profile, field};
use crate::limits::{self, truncate_to_bytes};

/// The most bytes of a session's working folder that the broker keeps or repeats. It is Linux's
/// `PATH_MAX`, so no path that a system call would accept is cut.
pub(crate) const MAX_FOLDER_BYTES: usize = 4096;

/// Who a session is, as far as addressing and mail care. It is stored on disk in this form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    /// The scope within which it sees other sessions. It is empty for no scope.
    pub(crate) scope: String,
    pub(crate) id: String,
    /// Its name or, for a one-shot client, its label.
    pub(crate) name: Option<String>,
    /// Whether its client has made the name up, because its user chose none.
    pub(crate) generated_name: bool,
    /// Its working folder, resolved.
    pub(crate) folder: String,
    /// Which frames its client understands.
    #[serde(rename = "unwedge")]
    pub(crate) dialect: Dialect,
    /// Whether it is a one-shot client, which is unlisted and has no mailbox.
    pub(crate) one_shot: bool,
}

impl Identity {
    /// The same identity, with the name that `profile` gives, or with none if it gives none.
    pub(crate) fn with_name_from(mut self, profile: &Profile) -> Self {
        // The broker has built this profile from checked fields, so a field can only be absent.
        let fields = profile.object().unwrap_or_default();
        self.name = match field::<String>(&fields, "name") {
            Ok(name) => Some(truncate_to_bytes(&name, limits::ID).into()),
            Err(_) => None,
        };
        // `runtimeFallbackAlias` is pi's flag for a name that the user did not choose.
        self.generated_name = field(&fields, "runtimeFallbackAlias").unwrap_or(false);
        self
    }

    /// The session as others see it.
    pub(crate) fn peer(&self) -> Peer {
        Peer::from_parts(self.id.clone(), self.name.clone(), self.one_shot)
    }

    /// Whether its client is an unwedge client, and not a pi client.
    pub(crate) fn is_unwedge_client(&self) -> bool {
        self.dialect == Dialect::Unwedge
    }

    /// The [`name_key`] of its name, if it can be addressed by name.
    pub(crate) fn name_key(&self) -> Option<String> {
        let name = self.name.as_deref()?;
        // A one-shot client's name is only a label.
        if self.one_shot || name.is_empty() {
            return None;
        }
        Some(name_key(name))
    }

    /// The key of its name, and its folder, if its user has chosen that name. Sessions that agree in
    /// both count as one session under several ids, so a later one gets the mail of an earlier one.
    pub(crate) fn name_and_folder(&self) -> Option<(String, &str)> {
        if self.generated_name {
            return None;
        }
        Some((self.name_key()?, &self.folder))
    }

    /// Whether `other` has the same [name and folder](Self::name_and_folder).
    pub(crate) fn has_same_name_and_folder(&self, other: &Self) -> bool {
        let key = self.name_and_folder();
        key.is_some() && key == other.name_and_folder()
    }
}

/// The key under which a name is looked up, so that it matches in any letter case.
pub(crate) fn name_key(name: &str) -> String {
    truncate_to_bytes(name, limits::ID).to_lowercase()
}

/// How a client confirms that it has got a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confirmation {
    /// A pi client that confirms nothing. Its mail counts as arrived once it is written to the socket.
    Never,
    /// A pi client that sends a receipt at once. The sender's delivery status waits for that receipt.
    ByReceipt,
    /// An unwedge client. It acknowledges a plain message once it has handled it, and the broker keeps
    /// the message until then.
    ByAck(Receipts),
}

impl Confirmation {
    /// Whether it is an unwedge client that sends a receipt when its user reads an ask.
    pub(crate) fn sends_read_receipts(self) -> bool {
        self == Self::ByAck(Receipts::OnRead)
    }
}

/// When an unwedge client sends a receipt for an ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Receipts {
    Never,
    /// When its user reads the ask, so that the graph can show which asks are unread.
    OnRead,
}

/// A view of a connected session, borrowed from the roster.
#[derive(Clone, Copy)]
pub(crate) struct Connected<'a> {
    /// Its id in the ledger.
    pub(crate) id: SessionId,
    pub(crate) identity: &'a Identity,
    pub(crate) conn: ConnId,
    /// What it has said about itself, as other sessions get it.
    pub(crate) profile: &'a Profile,
    pub(crate) confirms: Confirmation,
    /// Its position in the order of registering, by which sessions are listed. A connection that takes
    /// over a session keeps that session's position.
    pub(crate) order: u64,
}

/// A source of random UUIDs, for session ids and for *epochs*. An epoch tells one registration of a
/// session, or one owner of an extension's namespace, from the next.
///
/// The router has no access to the system's randomness. So it starts from a random seed, and each UUID
/// is the hash of the state before it.
#[derive(Clone, Debug, Default)]
pub(crate) struct UuidSource(pub(crate) [u8; 16]);

impl UuidSource {
    pub(crate) fn next(&mut self) -> String {
        let hash = Sha256::digest(self.0);
        self.0.copy_from_slice(&hash[..16]);
        uuid::Builder::from_random_bytes(self.0).as_uuid().to_string()
    }
}
