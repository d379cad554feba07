//! Records how the client opened the connection, so that the guard can replay that to a new server.
//!
//! A client sends `initialize` only once, and does not know of restarts. So once that request has
//! succeeded, the guard sends a copy to each new server. The client's own messages wait until the
//! server has accepted the copy, and has been sent `notifications/initialized` again.
//!
//! From revision 2026-07-28 on there is no handshake, and nothing has to wait. A new server gets
//! `server/discover` all the same: the response shows that it has started, however slow its first
//! tool call is.

use alloc::format;
use alloc::string::String;

use unwedge_protocol::frame::Raw;

use super::compose::{self, Revision};
use super::lists::ListSet;
use super::server_queue::{LineNumber, ServerQueue};
use crate::rpc::{self, Id, Message, PROTOCOL_VERSION};

/// The members of `_meta` that describe the client, from revision 2026-07-28 on.
const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(super) const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";

/// The first request to send to a new server. `params` is JSON.
#[derive(Debug)]
pub(super) enum Opening {
    Initialize { params: String },
    Discover { params: String },
}

impl Opening {
    /// The JSON of the request.
    pub(super) fn to_request(&self, id: &Id) -> String {
        match self {
            Self::Initialize { params } => compose::request(id, "initialize", params),
            Self::Discover { params } => compose::request(id, "server/discover", params),
        }
    }
}

/// The client's `notifications/initialized`.
#[derive(Debug)]
struct Initialized {
    /// The line of the server's queue that carries the original.
    line: LineNumber,
    text: String,
}

/// # Invariants
/// - `replay_id` is set only if `opening` is [`Opening::Initialize`].
#[derive(Debug, Default)]
pub(super) struct Handshake {
    /// `None` until a request that opens the connection has succeeded.
    opening: Option<Opening>,
    /// The lists for which the result of `initialize` has promised the client `list_changed`
    /// notifications.
    announced_lists: ListSet,
    initialized: Option<Initialized>,
    /// The id of the replayed `initialize`, until the new server has responded to it.
    replay_id: Option<Id>,
}

impl Handshake {
    pub(super) fn opening(&self) -> Option<&Opening> {
        self.opening.as_ref()
    }

    /// The client's revision. A successful `initialize` is what marks the older revisions, so until
    /// then the client counts as stateless.
    pub(super) fn revision(&self) -> Revision {
        match self.opening {
            Some(Opening::Initialize { .. }) => Revision::Handshake,
            Some(Opening::Discover { .. }) | None => Revision::Stateless,
        }
    }

    /// The opening to [record](Self::record_opening) should this client request succeed.
    ///
    /// An `initialize` is its own opening. A stateless client sends none, so until an opening is
    /// recorded, any request with a revision in its `_meta` yields a `server/discover`.
    pub(super) fn opening_for(&self, request: &Message<'_>) -> Option<Opening> {
        if request.method == "initialize" {
            return Some(Opening::Initialize { params: request.params_text().into() });
        }
        if self.opening.is_some() {
            return None;
        }

        // Copy only what describes the client. The rest of `_meta` belongs to this one request.
        let meta = rpc::object(request.params().get("_meta"));
        let Raw(version) = meta.get(PROTOCOL_VERSION)?;
        let mut members = format!(r#""{PROTOCOL_VERSION}":{version}"#);
        for name in [CLIENT_CAPABILITIES, CLIENT_INFO] {
            if let Some(Raw(value)) = meta.get(name) {
                members.push_str(&format!(r#","{name}":{value}"#));
            }
        }
        Some(Opening::Discover { params: format!(r#"{{"_meta":{{{members}}}}}"#) })
    }

    /// Records the opening of a request that has succeeded with `result`.
    pub(super) fn record_opening(&mut self, opening: Opening, result: Raw<'_>) {
        match opening {
            Opening::Initialize { .. } => {
                let capabilities = rpc::object(rpc::object(result).get("capabilities"));
                // If the client initializes twice, it may rely on the promises of either result.
                self.announced_lists.add_all(ListSet::from_capabilities(&capabilities));
                self.opening = Some(opening);
            }
            Opening::Discover { .. } => {
                // Another request may have opened the connection while this request was open.
                if self.opening.is_none() {
                    self.opening = Some(opening);
                }
            }
        }
    }

    /// Records the client's `notifications/initialized`, which is being queued as `line`.
    pub(super) fn record_initialized(&mut self, line: LineNumber, notification: &Message<'_>) {
        self.initialized = Some(Initialized { line, text: notification.text.into() });
    }

    /// Notes that the opening was queued for a new server, under `id`. Only `initialize` makes the
    /// client's messages wait, so the id of a `server/discover` is not stored.
    pub(super) fn begin_replay(&mut self, id: Id) {
        if self.revision() == Revision::Handshake {
            self.replay_id = Some(id);
        }
    }

    /// Whether the replayed `initialize` awaits its response. The client's messages wait meanwhile.
    pub(super) fn is_replaying(&self) -> bool {
        self.replay_id.is_some()
    }

    /// Whether a response with this id is the one to the replayed `initialize`.
    pub(super) fn is_replay_response(&self, id: Raw<'_>) -> bool {
        self.replay_id.as_ref().is_some_and(|replay_id| *replay_id == Id::of(id))
    }

    /// Ends the replay, once the new server has accepted `initialize`. Returns the lists that the
    /// client should fetch again.
    pub(super) fn finish_replay(&mut self, server_queue: &mut ServerQueue) -> ListSet {
        self.replay_id = None;
        // A client that has not completed its handshake has not fetched any list.
        let Some(initialized) = &self.initialized else { return ListSet::default() };

        // If the original is still queued, the new server gets that, and must not get a second.
        if server_queue.is_sent(initialized.line) {
            server_queue.push_priority(&initialized.text);
        }
        self.announced_lists
    }

    pub(super) fn assert_invariants(&self) {
        assert!(!self.is_replaying() || self.revision() == Revision::Handshake);
    }
}
