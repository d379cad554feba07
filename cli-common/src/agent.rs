//! What `unwedge mcp` and the other commands agree on about an agent: how it appears in the list of
//! sessions, and how a command in the agent's own shell finds it.
//!
//! Claude Code and Codex identify a conversation with one value, which they give both to their MCP
//! servers and, in a variable, to their shell tool. The MCP server keeps a
//! [`Call`](unwedge_tokio::Call) open whose id is made from that value. A command in the shell makes
//! the same id, and declares through that call that the agent waits for the command.

use unwedge_tokio::SessionInfo;

/// The `model` that a session of `unwedge mcp` reports.
pub const MCP_MODEL: &str = "unwedge mcp";
/// The `model` that a session of `unwedge serve` reports.
pub const SERVE_MODEL: &str = "unwedge serve";
/// How the status of an agent starts while it is blocked in the `wait` tool.
pub const LISTENING: &str = "listening";

/// The variable with the path of the socket on which Claude Code takes messages.
pub const CLAUDE_SOCKET: &str = "CLAUDE_CODE_MESSAGING_SOCKET";
/// The variable with the secret for that socket, which no child process may get and no log may show.
pub const CLAUDE_TOKEN: &str = "CLAUDE_CODE_MESSAGING_TOKEN";
/// The variable with the id of a Codex conversation.
pub const CODEX_THREAD: &str = "CODEX_THREAD_ID";

/// The variable with the pid of opencode, which its MCP servers and its shell both get.
pub const OPENCODE_PID: &str = "OPENCODE_PID";

/// The variables that name the *starter*: the session that has started a command.
pub const STARTER_VARIABLES: &[&str] =
    &["UNWEDGE_SESSION", "PI_SESSION_ID", "PI_INTERCOM_SESSION_ID"];

/// The variables which show that a process runs in an agent's shell, and that the agent waits for it.
/// [`OPENCODE_PID`] is not among them, as one opencode runs several conversations at once.
pub const SHELL_VARIABLES: &[&str] = &[CLAUDE_SOCKET, CODEX_THREAD];

/// Tells a command which agent's shell it is supervised for. Claude Code's sandbox starts the same shell
/// again inside a command, and that one must then be just the real shell.
pub const SUPERVISED_FOR: &str = "UNWEDGE_SHELL_FOR";

/// Whether a session is an agent that is blocked in the `wait` tool.
pub fn is_listening(info: &SessionInfo) -> bool {
    info.model() == Some(MCP_MODEL)
        && info.status().is_some_and(|status| status.starts_with(LISTENING))
}

/// The id of the [`Call`](unwedge_tokio::Call) for an agent whose shell has this `value` in
/// `variable`. The MCP server and the commands in that shell both compute it here.
pub fn shell_call(variable: &str, value: &str) -> String {
    format!("{variable}={value}")
}

/// The names and values of our variables that tell in which agent's shell we run.
pub fn identifying_variables() -> impl Iterator<Item = (&'static str, String)> {
    let names = [STARTER_VARIABLES, SHELL_VARIABLES, &[OPENCODE_PID]].concat();
    names.into_iter().filter_map(|name| Some((name, variable(name)?)))
}

/// The value of an environment variable, unless it is unset, empty or not UTF-8.
pub fn variable(name: &str) -> Option<String> {
    match std::env::var(name) {
        Ok(value) if !value.is_empty() => Some(value),
        _ => None,
    }
}
