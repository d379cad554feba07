//! What `unwedge mcp` and the other commands agree on about an agent: how it appears in the list of
//! sessions, and how a command in its shell finds it.
//!
//! An agent waits for each command that it runs in its shell, and the broker should know of that
//! wait. The client starts those commands, so the server cannot pass them a `Call`'s id. But a
//! client tells its servers and its shell one thing in common: Claude Code the path of a socket,
//! and Codex the id of a thread. The server keeps open a `Call` whose id is made from that value,
//! and a command makes the same id from its environment.

use unwedge_tokio::SessionInfo;

/// The `model` of the sessions of `unwedge mcp`.
pub const MODEL: &str = "unwedge mcp";
/// The `model` of the session of `unwedge serve`.
pub const SERVE: &str = "unwedge serve";
/// The start of an agent's status while it blocks in the `wait` tool.
pub const LISTENING: &str = "listening";

/// The variable with the socket through which a Claude Code window takes messages.
pub const CLAUDE_SOCKET: &str = "CLAUDE_CODE_MESSAGING_SOCKET";
/// The variable with the password for that socket. No child gets it, and no log shows it.
pub const CLAUDE_TOKEN: &str = "CLAUDE_CODE_MESSAGING_TOKEN";
/// The variable in which Codex gives its shell the id of the window's thread.
pub const CODEX_THREAD: &str = "CODEX_THREAD_ID";

/// The variables that show that a process runs in an agent's shell.
pub static SHELLS: [&str; 2] = [CLAUDE_SOCKET, CODEX_THREAD];

/// Whether the session is an agent that blocks in the `wait` tool.
pub fn is_listening(info: &SessionInfo) -> bool {
    info.model() == Some(MODEL) && info.status().is_some_and(|status| status.starts_with(LISTENING))
}

/// The id of the `Call` for the shell in which `variable` has `value`.
pub fn shell_call(variable: &str, value: &str) -> String {
    format!("{variable}={value}")
}

/// Each of [`SHELLS`] that this process has, with the id of that shell's `Call`.
pub fn own_shell_calls() -> Vec<(&'static str, String)> {
    let mut calls = Vec::new();
    for name in SHELLS {
        if let Some(value) = variable(name) {
            calls.push((name, shell_call(name, &value)));
        }
    }
    calls
}

/// The value of an environment variable, unless it is unset, empty or not Unicode.
pub fn variable(name: &str) -> Option<String> {
    match std::env::var(name) {
        Ok(value) if !value.is_empty() => Some(value),
        _ => None,
    }
}
