//! A conversation's name.
//!
//! The broker gives an absent session's mail to the next with its name and folder. So a name that the
//! user has not chosen must be the same after a restart, and yet differ between two windows.

use sha2::{Digest, Sha256};
use unwedge_cli_common::connect::is_named;
use unwedge_tokio::SessionInfo;

#[derive(Clone, Debug)]
pub enum Name {
    Given(String),
    Default(DefaultName),
}

/// The working folder's name, with a tag for that folder and this client, and then the `ending`.
#[derive(Clone, Debug)]
pub struct DefaultName {
    pub client: String,
    pub ending: String,
}

impl DefaultName {
    /// The first that none of these sessions has.
    pub fn first_free(&self, sessions: &[SessionInfo]) -> String {
        let Self { client, ending } = self;
        let path = std::env::current_dir().unwrap_or_default();
        let folder = path.file_name().map_or("mcp".into(), |name| name.to_string_lossy());
        let mut names = (0_u64..).map(|window| {
            let tag = Sha256::digest(format!("{}\0{client}\0{window}", path.display()));
            format!("{folder}-{:02x}{:02x}{ending}", tag[0], tag[1])
        });
        let is_free = |name: &String| !sessions.iter().any(|info| is_named(info.peer(), name));
        names.find(is_free).expect("a broker has fewer sessions than there are tags")
    }
}
