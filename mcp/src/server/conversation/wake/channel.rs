//! The ways to start a turn in an idle agent.
//!
//! A channel carries only a wake-up line, and never the message itself: clients give no receipt
//! for the text, and some show it to the model as the user's own words.

use std::io;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use unwedge_cli_common::agent::{self, CLAUDE_SOCKET, CLAUDE_TOKEN};
use unwedge_cli_common::clip;
use unwedge_tokio::{Command, Inert};

use crate::client::ClientKind;
use crate::server::caller::Caller;
use crate::server::options::{Options, Wake};

/// After these times, a wake-up counts as failed. Both are generous guesses: for one write to a
/// local socket, and for a whole program.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(5);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// How many characters of a failed command's stderr the log quotes: a few lines.
const QUOTED_STDERR: usize = 500;
/// The variables that a `--wake-command` needs to find the agent's terminal or process.
const TERMINAL_VARIABLES: [&str; 4] = ["TMUX", "TMUX_PANE", "TMUX_TMPDIR", "OPENCODE_PID"];
/// The variables that name a parent session. Nobody waits for a `--wake-command`, so it gets none.
const PARENT_VARIABLES: [&str; 4] =
    ["UNWEDGE_SESSION", "UNWEDGE_CALL", "PI_SESSION_ID", "PI_INTERCOM_SESSION_ID"];

#[derive(Debug)]
pub enum WakeChannel {
    /// The socket that Claude Code gives its servers.
    Claude { socket: String },
    /// The command `codex queue`, for the window with this thread id.
    Codex { thread: String },
    /// The user's `--wake-command`.
    Command { code: String, thread: Option<String> },
}

/// Why `--wake` has no way to wake a client. The text is shown in the session's status.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoChannel {
    /// A Codex window gives its thread id only with a tool call.
    #[error("cannot be woken before its first call")]
    ThreadNotYetKnown,
    #[error("cannot be woken, as {CLAUDE_SOCKET} is not set")]
    NoSocket,
    #[error("cannot be woken without a --wake-command")]
    UnknownClient,
}

impl WakeChannel {
    /// The channel for `caller`, or `None` if the user has not asked for wake-ups. With both flags,
    /// the user's command is the fallback for a client that has no channel of its own.
    pub fn choose(flags: &Wake, caller: &Caller) -> Option<Result<Self, NoChannel>> {
        if flags.natively {
            let native = Self::native(caller);
            if native.is_ok() || flags.command.is_none() {
                return Some(native);
            }
        }
        let code = flags.command.clone()?;
        Some(Ok(Self::Command { code, thread: caller.thread.clone() }))
    }

    /// The client's own channel.
    fn native(caller: &Caller) -> Result<Self, NoChannel> {
        match caller.client() {
            ClientKind::Claude => {
                let socket = agent::variable(CLAUDE_SOCKET).ok_or(NoChannel::NoSocket)?;
                Ok(Self::Claude { socket })
            }
            ClientKind::Codex => {
                let thread = caller.thread.clone().ok_or(NoChannel::ThreadNotYetKnown)?;
                Ok(Self::Codex { thread })
            }
            _ => Err(NoChannel::UnknownClient),
        }
    }

    /// Sends a wake-up line with `text`. The error is for the log.
    pub async fn send(&self, text: &str, options: &Options) -> Result<(), String> {
        let line = format!("Notice from unwedge: {text}");
        match self {
            Self::Claude { socket } => {
                let sent = send_to_claude(socket, &line).await;
                sent.map_err(|error| format!("cannot write to {}: {error}", Inert(socket)))
            }
            Self::Codex { thread } => run("`codex queue`", codex_queue(thread, &line)).await,
            Self::Command { code, thread } => {
                run("--wake-command", wake_command(code, thread.as_deref(), line, options)).await
            }
        }
    }
}

/// Claude Code's socket takes one JSON object on each line: the secret from its environment, if it
/// has set one, and then a message, which it treats as the user's. It sends no receipt.
async fn send_to_claude(socket: &str, line: &str) -> io::Result<()> {
    let mut frames = String::new();
    if let Some(token) = agent::variable(CLAUDE_TOKEN) {
        frames += &format!("{}\n", json!({"type": "auth", "token": token}));
    }
    let message = json!({"type": "user", "message": {"role": "user", "content": line}});
    frames += &format!("{message}\n");

    let write = async {
        unwedge_cli_common::stdio::connect(socket).await?.write_all(frames.as_bytes()).await
    };
    timeout(SOCKET_TIMEOUT, write).await?
}

fn codex_queue(thread: &str, line: &str) -> Command {
    Command::new("codex")
        .args(["queue", "--thread", thread, "--message", line])
        .pass_env("CODEX_HOME")
        .pass_env("TMPDIR")
        .timeout(COMMAND_TIMEOUT)
}

fn wake_command(code: &str, thread: Option<&str>, line: String, options: &Options) -> Command {
    let mut command = Command::shell(code)
        .stdin(line + "\n")
        .timeout(COMMAND_TIMEOUT)
        .settings(&options.settings);
    for name in TERMINAL_VARIABLES {
        command = command.pass_env(name);
    }
    for name in PARENT_VARIABLES {
        command = command.env_remove(name);
    }
    if let Some(thread) = thread {
        command = command.env("UNWEDGE_THREAD", thread);
    }
    // The limits for tools apply here too, so `--timeout` overrides `COMMAND_TIMEOUT`.
    options.limits.apply(command)
}

/// Runs `command` to its end. An error calls it `label`.
async fn run(label: &str, command: Command) -> Result<(), String> {
    let report = command.run().await.map_err(|error| format!("{label}: {error}"))?;
    if report.success() {
        return Ok(());
    }
    match report.stderr().text().trim() {
        "" => Err(format!("{label} {report}")),
        stderr => Err(format!("{label} {report}: {}", Inert(&clip(stderr, QUOTED_STDERR)))),
    }
}
