//! Who is calling: the client's program, and its conversation.

use rmcp::RoleServer;
use rmcp::model::Implementation;
use rmcp::service::RequestContext;

/// A client's program, going by the name that it gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKind {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Other,
}

impl ClientKind {
    pub fn of(info: &Implementation) -> Self {
        match &*info.name {
            "claude-code" => Self::Claude,
            "codex-mcp-client" => Self::Codex,
            "gemini-cli-mcp-client" => Self::Gemini,
            "opencode" => Self::Opencode,
            _ => Self::Other,
        }
    }

    /// Whether it cancels each call once it has taken the result.
    pub fn cancels_what_it_has_read(self) -> bool {
        self == Self::Opencode
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub client: ClientKind,
    /// Which of the client's windows it is, if they share this server.
    pub thread: Option<String>,
}

impl Caller {
    pub fn of(request: &RequestContext<RoleServer>) -> Self {
        let thread = request.meta.get("threadId").and_then(|id| id.as_str());
        Self {
            client: request.client_info().as_ref().map_or(ClientKind::Other, ClientKind::of),
            thread: thread.filter(|id| !id.is_empty()).map(Into::into),
        }
    }
}

/// Whom the results are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// model for Claude Code, Codex, Gemini CLI and opencode, and raw for other clients
    Auto,
    /// Clean text within the budget, and slow tools go on in the background
    Model,
    /// Whole and unchanged, for programs
    Raw,
}

impl Mode {
    pub fn is_for_a_model(self, client: ClientKind) -> bool {
        self == Self::Model || (self == Self::Auto && client != ClientKind::Other)
    }
}
