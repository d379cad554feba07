//! The name of a conversation's session.
//!
//! The broker passes a disconnected session's mail to the next session with the same name and
//! folder. So a name that the user has not chosen must be the same after a restart, and yet differ
//! between two windows that are open at once.

use sha2::{Digest, Sha256};
use unwedge_cli_common::connect::is_named;
use unwedge_tokio::SessionInfo;

#[derive(Clone, Debug)]
pub enum Name {
    /// The user has chosen it, with `--as`.
    Given(String),
    Default(DefaultName),
}

/// A series of names such as `myrepo-3fa2`: the working folder's name, a tag, and the suffix.
///
/// The tag is a hash of the folder's path, the client, and the name's position in the series. So
/// a client's first window in a folder gets the same name each time, if no other session has taken
/// it, and so does its second window.
#[derive(Clone, Debug)]
pub struct DefaultName {
    /// The name of the client's program.
    pub client: String,
    /// Tells apart the conversations of one server.
    pub suffix: String,
}

impl DefaultName {
    /// The first name of the series that none of `sessions` has.
    pub fn first_free(&self, sessions: &[SessionInfo]) -> String {
        let Self { client, suffix } = self;
        // A working folder that has been deleted has no path, and gives names such as `mcp-3fa2`.
        let path = std::env::current_dir().unwrap_or_default();
        let folder = match path.file_name() {
            Some(name) => name.to_string_lossy(),
            None => "mcp".into(),
        };

        let mut series = (0_u64..).map(|position| {
            let tag = Sha256::digest(format!("{}\0{client}\0{position}", path.display()));
            format!("{folder}-{:02x}{:02x}{suffix}", tag[0], tag[1])
        });
        let is_free = |name: &String| !sessions.iter().any(|info| is_named(info.peer(), name));
        series.find(is_free).expect("a broker has fewer sessions than there are tags")
    }
}
