//! Lets the broker see the waits between an agent and other processes, with no set-up.
//!
//! - The agent may itself run inside a tool call of another session, which then waits for the
//!   agent. [`inherited_call_id`] finds that `Call`.
//! - The agent waits for the commands that it runs in its own shell, such as `unwedge ask`.
//!   [`keep_shell_call_open`] provides the `Call` through which they declare that.
//!
//! In both cases the wait is declared by the session that is waited for, the *child*. The parent
//! does not know which sessions its tool will start, and the child does not know when that tool
//! returns. The `Call`'s id joins the two, and the broker ends the edge in the same step as the
//! `Call`.
//!
//! A wait that is not real could get a harmless ask refused as a deadlock, while a wait that is
//! missed only lets a deadlock last until its timeout. So in doubt, no wait is declared.

use std::time::Duration;

use tokio::time::sleep;
use unwedge_adapter::internal::ancestry::{ancestors, environment};
use unwedge_cli_common::agent::{self, CLAUDE_SOCKET, CODEX_THREAD, OPENCODE_PID};
use unwedge_cli_common::disk;
use unwedge_tokio::{Session, Settings};

use super::status::Status;
use crate::client::ClientKind;
use crate::server::caller::{Caller, CallerWatch};

/// How long reading the ancestors' environments may take. Reading the memory of a process that
/// hangs on a disk can hang too. The session connects only afterwards, so this is short.
const ANCESTORS_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause before trying again to begin the shell's `Call`. A failed attempt sends nothing, so
/// trying often costs little.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The `UNWEDGE_CALL` with which the agent was started.
///
/// Codex hides its environment from its servers, so if `settings` name no parent, this reads the
/// environment of the nearest ancestor that does. A parent that is named only by `UNWEDGE_SESSION`
/// gives `None`, as nothing would tell when that session stops waiting.
pub async fn inherited_call_id(settings: &Settings) -> Option<String> {
    if names_a_parent(settings) {
        return settings.call();
    }
    disk::within(ANCESTORS_TIMEOUT, call_id_of_ancestors).await.flatten()
}

fn call_id_of_ancestors() -> Option<String> {
    let environments = ancestors().into_iter().filter_map(|process| environment(process.pid));
    let nearest = environments.map(Settings::from_vars).find(names_a_parent)?;
    nearest.call()
}

fn names_a_parent(settings: &Settings) -> bool {
    settings.call().is_some() || settings.parent().is_some()
}

/// Keeps open the `Call` that commands in the agent's shell name as their parent, and report through. [`agent`]
/// explains how they know its id. This never returns.
pub async fn keep_shell_call_open(session: &Session, status: &Status, mut callers: CallerWatch) {
    let id = loop {
        if let Some(id) = shell_call_id(&callers.current().await) {
            break id;
        }
        callers.changed().await;
    };

    // An agent that blocks in `wait` is not waiting for a command in its shell: any such command
    // runs in the background. So the `Call` is closed for that time.
    loop {
        status.until_not_listening().await;
        match session.begin_call_as(&id) {
            Ok(call) => {
                status.until_listening().await;
                drop(call);
            }
            // The broker is away, or is pi-intercom's, which has no `Call`s.
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}

/// The id is made from a value that the client gives both to its shell and to this server: Claude
/// Code's socket, Codex's thread id or opencode's pid. `None` if there is no such value, or none is known yet.
fn shell_call_id(caller: &Caller) -> Option<String> {
    match caller.client() {
        ClientKind::Claude => {
            let socket = agent::variable(CLAUDE_SOCKET)?;
            Some(agent::shell_call(CLAUDE_SOCKET, &socket))
        }
        ClientKind::Codex => Some(agent::shell_call(CODEX_THREAD, caller.thread.as_ref()?)),
        ClientKind::Opencode => {
            Some(agent::shell_call(OPENCODE_PID, &agent::variable(OPENCODE_PID)?))
        }
        _ => None,
    }
}
