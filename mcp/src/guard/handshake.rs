//! How the client has opened the connection, which is repeated for each new server.

use super::compose::{self, Lists, Revision};
use super::server_queue::{LineNumber, ServerQueue};
use crate::prelude::*;
use crate::rpc::{self, Id, Message, PROTOCOL_VERSION};

/// A request to open a connection with, by its parameters.
#[derive(Debug)]
pub(super) enum Opening {
    Initialize(String),
    /// From revision 2026-07-28 on there is no handshake. This shows that a new server has started,
    /// however slow its first call is.
    Discover(String),
}

#[derive(Debug, Default)]
pub(super) struct Handshake {
    opening: Option<Opening>,
    lists: Lists,
    /// The notification that completes it.
    initialized: Option<(LineNumber, String)>,
    /// Our `initialize`, until the new server has answered it.
    replay: Option<Id>,
}

impl Handshake {
    /// What to remember, should this request succeed.
    pub(super) fn opening_in(&self, request: &Message<'_>) -> Option<Opening> {
        if request.method == "initialize" {
            return Some(Opening::Initialize(request.params_text().into()));
        }
        if self.opening.is_some() {
            return None;
        }
        let meta = rpc::object(request.params().get("_meta"));
        let version = meta.get(PROTOCOL_VERSION)?.0;
        let mut members = format!(r#""{PROTOCOL_VERSION}":{version}"#);
        for name in ["clientCapabilities", "clientInfo"] {
            let name = format!("io.modelcontextprotocol/{name}");
            members.extend(meta.get(&name).map(|Raw(value)| format!(r#","{name}":{value}"#)));
        }
        Some(Opening::Discover(format!(r#"{{"_meta":{{{members}}}}}"#)))
    }

    pub(super) fn opened(&mut self, opening: Opening, result: Raw<'_>) {
        if matches!(opening, Opening::Initialize(_)) {
            self.add_lists(result);
        } else if self.opening.is_some() {
            return;
        }
        self.opening = Some(opening);
    }

    pub(super) fn revision(&self) -> Revision {
        match self.opening {
            Some(Opening::Initialize(_)) => Revision::Handshake,
            Some(Opening::Discover(_)) | None => Revision::Inline,
        }
    }

    /// A server may announce changes only to the lists for which it has declared that.
    fn add_lists(&mut self, result: Raw<'_>) {
        let capabilities = rpc::object(rpc::object(Some(result)).get("capabilities"));
        let declares = |list: &str| rpc::object(capabilities.get(list)).get("listChanged");
        self.lists = self.lists.and(|list| declares(list) == Some(Raw("true")));
    }

    pub(super) fn completed(&mut self, line: LineNumber, notification: &Message<'_>) {
        self.initialized = Some((line, notification.text.into()));
    }

    /// Opens the connection to a new server, and tells whether there was anything to repeat.
    pub(super) fn replay(
        &mut self,
        id: impl FnOnce() -> Id,
        server_queue: &mut ServerQueue,
    ) -> bool {
        self.replay = None;
        server_queue.push_ahead(&match &self.opening {
            Some(Opening::Initialize(params)) => {
                compose::request(self.replay.insert(id()), "initialize", params)
            }
            Some(Opening::Discover(params)) => compose::request(&id(), "server/discover", params),
            None => return false,
        });
        true
    }

    /// Whether the client's messages must wait.
    pub(super) fn is_replaying(&self) -> bool {
        self.replay.is_some()
    }

    pub(super) fn awaits(&self, id: Raw<'_>) -> bool {
        self.replay.as_ref().is_some_and(|ours| *ours == Id::of(id))
    }

    /// Completes the replay, and gives the lists that the client should read again.
    pub(super) fn replayed(&mut self, server_queue: &mut ServerQueue) -> Lists {
        self.replay = None;
        let Some((line, notification)) = &self.initialized else { return Lists::default() };
        if server_queue.is_sent(*line) {
            server_queue.push_ahead(notification);
        }
        self.lists
    }
}
