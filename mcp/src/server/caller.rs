//! Who has sent a request: the client's program, and which of its windows.

use std::future::pending;

use rmcp::RoleServer;
use rmcp::service::RequestContext;
use tokio::sync::watch;

use crate::client::ClientKind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The client's `clientInfo.name`, or an empty string if it has given none.
    pub program: String,
    /// The request's `_meta.threadId`, by which Codex tells apart the windows that share a server.
    pub thread: Option<String>,
}

impl Caller {
    pub fn of(request: &RequestContext<RoleServer>) -> Self {
        let program = request.client_info().map(|info| info.name).unwrap_or_default();
        let thread = match request.meta.get("threadId").and_then(|id| id.as_str()) {
            Some("") | None => None,
            Some(id) => Some(id.to_owned()),
        };
        Self { program, thread }
    }

    pub fn client(&self) -> ClientKind {
        ClientKind::from_name(&self.program)
    }
}

/// Follows what a conversation knows about its caller: at first nothing, then the program, and with
/// the first tool call the thread.
#[derive(Debug)]
pub struct CallerWatch {
    receiver: watch::Receiver<Option<Caller>>,
}

impl CallerWatch {
    pub fn new(receiver: watch::Receiver<Option<Caller>>) -> Self {
        Self { receiver }
    }

    /// The caller as it is known now. This waits until the client has sent a request.
    pub async fn current(&mut self) -> Caller {
        loop {
            if let Some(caller) = &*self.receiver.borrow_and_update() {
                return caller.clone();
            }
            self.changed().await;
        }
    }

    /// Waits until more is known about the caller.
    pub async fn changed(&mut self) {
        if self.receiver.changed().await.is_err() {
            // The conversation is gone, so there will be no change.
            pending::<()>().await;
        }
    }
}
