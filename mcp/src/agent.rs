//! What `unwedge mcp` and the other commands agree on about an agent: its status, and how a command
//! in its shell finds it.
//!
//! A client tells its servers and its shell tool the same thing about a conversation. The server keeps
//! a call open whose id is made of that, and a command declares its parent through that call.

use unwedge_tokio::SessionInfo;

/// What lists show as the model of `unwedge mcp`.
pub const MODEL: &str = "unwedge mcp";
/// And of `unwedge serve`.
pub const SERVE: &str = "unwedge serve";
/// How its status starts while `wait` blocks.
pub const LISTENING: &str = "listening";

pub const CLAUDE_SOCKET: &str = "CLAUDE_CODE_MESSAGING_SOCKET";
/// A secret, which no child gets and no log shows.
pub const CLAUDE_TOKEN: &str = "CLAUDE_CODE_MESSAGING_TOKEN";
pub const CODEX_THREAD: &str = "CODEX_THREAD_ID";

/// The variables that put a process into an agent's shell.
pub static SHELLS: [&str; 2] = [CLAUDE_SOCKET, CODEX_THREAD];

pub fn is_listening(info: &SessionInfo) -> bool {
    info.model() == Some(MODEL) && info.status().is_some_and(|status| status.starts_with(LISTENING))
}

/// The id of the call for a shell in which this variable has this value.
pub fn shell_call(variable: &str, value: &str) -> String {
    format!("{variable}={value}")
}

/// The variables that put this process into an agent's shell, each with the id of its call.
pub fn own_shell_calls() -> Vec<(&'static str, String)> {
    let call = |name| Some((name, shell_call(name, &variable(name)?)));
    SHELLS.into_iter().filter_map(call).collect()
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
