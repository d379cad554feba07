//! Who is calling: the client's program, and its conversation.

use rmcp::RoleServer;
use rmcp::service::RequestContext;

use crate::client::ClientKind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The name that the client's program gives, or an empty one.
    pub program: String,
    /// Which of the client's windows it is, if they share this server.
    pub thread: Option<String>,
}

impl Caller {
    pub fn of(request: &RequestContext<RoleServer>) -> Self {
        let thread = request.meta.get("threadId").and_then(|id| id.as_str());
        Self {
            program: request.client_info().map(|info| info.name).unwrap_or_default(),
            thread: thread.filter(|id| !id.is_empty()).map(Into::into),
        }
    }

    pub fn client(&self) -> ClientKind {
        ClientKind::named(&self.program)
    }
}

/// Whom the results are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// For a model if we know the client.
    Auto,
    /// Clean text within the budget, and slow tools go on in the background.
    Model,
    /// Whole and unchanged, for programs.
    Raw,
}

impl Mode {
    pub fn is_for_a_model(self, client: ClientKind) -> bool {
        self == Self::Model || (self == Self::Auto && client != ClientKind::Other)
    }
}
