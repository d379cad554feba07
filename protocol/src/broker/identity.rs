//! Who a session is, as far as addressing and mail care.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use unwedge_core::Peer;

use crate::frame::{Dialect, Profile, field};
use crate::limits::{self, clip};

/// It is stored on disk in this form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Identity {
    /// Empty for no scope.
    pub(super) scope: String,
    pub(super) id: String,
    pub(super) name: Option<String>,
    pub(super) generated_name: bool,
    /// Its working folder, resolved.
    pub(super) folder: String,
    #[serde(rename = "unwedge")]
    pub(super) dialect: Dialect,
    pub(super) one_shot: bool,
}

impl Identity {
    /// Itself, with the name that `profile` has.
    pub(super) fn named_as(self, profile: &Profile) -> Self {
        let session = profile.object().unwrap_or_default();
        let name = field::<String>(&session, "name").map(|name| clip(&name, limits::ID).into());
        let generated_name = field(&session, "runtimeFallbackAlias").unwrap_or(false);
        Self { name: name.ok(), generated_name, ..self }
    }

    pub(super) fn peer(&self) -> Peer {
        Peer::new(self.id.clone(), self.name.clone(), self.one_shot)
    }

    pub(super) fn is_ours(&self) -> bool {
        self.dialect == Dialect::Unwedge
    }

    /// The name by which it can be addressed, in lower case.
    pub(super) fn address(&self) -> Option<String> {
        self.name.as_deref().filter(|name| !self.one_shot && !name.is_empty()).map(address)
    }

    /// Whether `other` counts as this session under a new id: the same chosen name and folder.
    pub(super) fn is_namesake(&self, other: &Self) -> bool {
        !self.generated_name
            && !other.generated_name
            && self.folder == other.folder
            && self.address().is_some_and(|name| Some(name) == other.address())
    }
}

pub(super) fn address(name: &str) -> String {
    clip(name, limits::ID).to_lowercase()
}

/// A folder without `.`, `..` and spare slashes. Only the driver can see through its symlinks.
pub(super) fn tidy_folder(cwd: &str) -> String {
    let absolute = cwd.starts_with('/');
    let mut parts = Vec::new();
    for part in clip(cwd, 4 * limits::ID).split('/') {
        match part {
            "" | "." => {}
            ".." if absolute || parts.last().is_some_and(|&last| last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    String::from(if absolute { "/" } else { "" }) + &parts.join("/")
}
