//! The ways to start a turn in an idle agent.
//!
//! A ring carries a notice and never the message: clients give no receipt, and some show the text as the
//! user's own words.

use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::time::timeout;
use unwedge_cli_common::clip;
use unwedge_cli_common::limits::RunLimits;
use unwedge_tokio::{Command, Inert, Settings};

use crate::agent::{self, CLAUDE_SOCKET, CLAUDE_TOKEN};
use crate::client::ClientKind;
use crate::server::caller::Caller;

const SOCKET_TIMEOUT: Duration = Duration::from_secs(5);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// The ways to wake an agent that the user allows.
#[derive(Clone, Debug)]
pub struct Wake {
    /// Whether by the client's own.
    pub natively: bool,
    /// Code for bash, for any other client.
    pub command: Option<String>,
}

#[derive(Debug)]
pub enum Doorbell {
    Claude { socket: String },
    Codex { thread: String },
    Command { code: String, thread: Option<String> },
}

/// Why `--wake` cannot ring.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoDoorbell {
    #[error("cannot be woken before its first call")]
    NotYet,
    #[error("cannot be woken, as {CLAUDE_SOCKET} is not set")]
    NoSocket,
    #[error("cannot be woken without a --wake-command")]
    UnknownClient,
}

impl Wake {
    /// `None` if the user wants no waking. The client's own doorbell goes before the command.
    pub fn doorbell(&self, caller: &Caller) -> Option<Result<Doorbell, NoDoorbell>> {
        let command = self
            .command
            .clone()
            .map(|code| Doorbell::Command { code, thread: caller.thread.clone() });
        if !self.natively {
            return command.map(Ok);
        }
        match clients_own_doorbell(caller) {
            Ok(own) => Some(Ok(own)),
            Err(why) => Some(command.ok_or(why)),
        }
    }
}

fn clients_own_doorbell(caller: &Caller) -> Result<Doorbell, NoDoorbell> {
    match caller.client() {
        ClientKind::Claude => {
            let socket = agent::variable(CLAUDE_SOCKET).ok_or(NoDoorbell::NoSocket)?;
            Ok(Doorbell::Claude { socket })
        }
        ClientKind::Codex => {
            let thread = caller.thread.clone().ok_or(NoDoorbell::NotYet)?;
            Ok(Doorbell::Codex { thread })
        }
        _ => Err(NoDoorbell::UnknownClient),
    }
}

impl Doorbell {
    pub async fn ring(
        &self,
        news: &str,
        settings: &Settings,
        limits: RunLimits,
    ) -> Result<(), String> {
        let notice = format!("Notice from unwedge: {news}");
        let (subject, command) = match self {
            Self::Claude { socket } => {
                let sent = timeout(SOCKET_TIMEOUT, tell_claude(socket, &notice)).await;
                let sent = sent.unwrap_or_else(|elapsed| Err(elapsed.into()));
                return sent.map_err(|error| format!("cannot write to {}: {error}", Inert(socket)));
            }
            Self::Codex { thread } => {
                let command =
                    Command::new("codex").args(["queue", "--thread", thread, "--message", &notice]);
                (
                    "`codex queue`",
                    command.pass_env("CODEX_HOME").pass_env("TMPDIR").timeout(COMMAND_TIMEOUT),
                )
            }
            Self::Command { code, thread } => {
                let command = Command::shell(code)
                    .stdin(notice + "\n")
                    .timeout(COMMAND_TIMEOUT)
                    .settings(settings);
                let passed = ["TMUX", "TMUX_PANE", "TMUX_TMPDIR", "OPENCODE_PID"];
                // Nobody waits for it.
                let parents =
                    ["UNWEDGE_SESSION", "UNWEDGE_CALL", "PI_SESSION_ID", "PI_INTERCOM_SESSION_ID"];
                let command = passed.into_iter().fold(command, Command::pass_env);
                let command = parents.into_iter().fold(command, Command::env_remove);
                (
                    "--wake-command",
                    limits.apply(command.envs(thread.iter().map(|id| ("UNWEDGE_THREAD", id)))),
                )
            }
        };
        let report = command.run().await.map_err(|error| format!("{subject}: {error}"))?;
        match report.stderr().text().trim() {
            _ if report.success() => Ok(()),
            "" => Err(format!("{subject} {report}")),
            stderr => Err(format!("{subject} {report}: {}", Inert(&clip(stderr, 500)))),
        }
    }
}

async fn tell_claude(socket: &str, notice: &str) -> std::io::Result<()> {
    let auth = agent::variable(CLAUDE_TOKEN).map(|token| json!({"type": "auth", "token": token}));
    let message = json!({"type": "user", "message": {"role": "user", "content": notice}});
    let lines: String = auth.into_iter().chain([message]).map(|line| format!("{line}\n")).collect();
    UnixStream::connect(socket).await?.write_all(lines.as_bytes()).await
}
