//! The MCP clients that we know, with the limits and quirks of each.
//!
//! "The clients' own limits" in `docs/mcp.md` says where these figures come from.

use core::time::Duration;

/// The most bytes of one line that the TypeScript SDK buffers. A longer line makes it close the
/// connection for good.
pub const TYPESCRIPT_BUFFER: usize = 10 << 20;

/// Which program the MCP client is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKind {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Other,
}

impl ClientKind {
    /// Identifies a client by the `clientInfo.name` that it sends.
    pub fn from_name(name: &str) -> Self {
        match name {
            "claude-code" => Self::Claude,
            "codex-mcp-client" => Self::Codex,
            "gemini-cli-mcp-client" => Self::Gemini,
            "opencode" => Self::Opencode,
            _ => Self::Other,
        }
    }

    /// Our default timeout for this client's requests. For a client that [has a timeout of its
    /// own](Self::has_own_timeout), ours is slightly shorter, so that the model learns why a request
    /// failed.
    pub fn timeout(self) -> Duration {
        let seconds = match self {
            // These three give up after 60, 300 and 600 seconds.
            Self::Opencode => 55,
            Self::Codex => 290,
            Self::Gemini => 590,
            // Claude Code does not abandon a slow tool call, but moves it to the background. So this
            // is only a generous guess at the longest tool call.
            Self::Claude => 600,
            // A guess: twice the default of the MCP SDKs, which a client may well have raised.
            Self::Other => 120,
        };
        Duration::from_secs(seconds)
    }

    /// Whether the client is known to abandon a request after a timeout of its own.
    pub fn has_own_timeout(self) -> bool {
        matches!(self, Self::Codex | Self::Gemini | Self::Opencode)
    }

    /// The length of a line that makes the client close the connection, if it is known to have one.
    pub fn max_line(self) -> Option<usize> {
        match self {
            Self::Claude => Some(16 << 20),
            Self::Gemini | Self::Opencode => Some(TYPESCRIPT_BUFFER),
            Self::Codex | Self::Other => None,
        }
    }

    /// Whether the client shows its model `structuredContent` in place of the text blocks. These
    /// clients do not check it against the tool's `outputSchema`.
    pub fn shows_structured_content(self) -> bool {
        matches!(self, Self::Claude | Self::Codex)
    }

    /// Whether the client sends a cancel for each tool call even after it has read the result.
    pub fn cancels_after_result(self) -> bool {
        self == Self::Opencode
    }
}
