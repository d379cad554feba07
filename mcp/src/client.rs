//! The MCP clients that we know, and what each allows. `docs/mcp.md` says how that was found.

use core::time::Duration;

/// The most that the TypeScript SDK buffers. Past that it closes the connection for good.
pub const TYPESCRIPT_BUFFER: usize = 10 << 20;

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
    /// By `clientInfo.name`.
    pub fn named(name: &str) -> Self {
        match name {
            "claude-code" => Self::Claude,
            "codex-mcp-client" => Self::Codex,
            "gemini-cli-mcp-client" => Self::Gemini,
            "opencode" => Self::Opencode,
            _ => Self::Other,
        }
    }

    /// How long a call may take. If the client [gives up](Self::gives_up), that comes shortly after.
    pub fn timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::Opencode => 55,
            Self::Codex => 290,
            Self::Gemini => 590,
            // It moves a slow call to the background.
            Self::Claude => 600,
            Self::Other => 120,
        })
    }

    /// Whether it is known to abandon a call that takes too long.
    pub fn gives_up(self) -> bool {
        matches!(self, Self::Codex | Self::Gemini | Self::Opencode)
    }

    /// The size of line at which it closes the connection, if it is known to have one.
    pub fn buffer(self) -> Option<usize> {
        match self {
            Self::Claude => Some(16 << 20),
            Self::Gemini | Self::Opencode => Some(TYPESCRIPT_BUFFER),
            Self::Codex | Self::Other => None,
        }
    }

    /// Whether its model sees `structuredContent` in place of the text blocks. These clients do not
    /// check it against the tool's `outputSchema`.
    pub fn shows_structured_content(self) -> bool {
        matches!(self, Self::Claude | Self::Codex)
    }

    /// Whether it cancels each call once it has taken the result.
    pub fn cancels_what_it_has_read(self) -> bool {
        self == Self::Opencode
    }
}
