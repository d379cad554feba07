//! What `graph` and `list` show of an agent's shell and of its permission dialogs.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::client::Client;
use crate::common::{Process, Sandbox};
use crate::has;

const SOCKET: &str = "CLAUDE_CODE_MESSAGING_SOCKET";

fn claude(sandbox: &Sandbox, name: &str) -> Client {
    let mut command = sandbox.unwedge(&["mcp", "--as", name]);
    let mut agent = sandbox.agent_from("claude-code", command.env(SOCKET, format!("/none/{name}")));
    agent.run("sessions").ok();
    agent
}

/// Runs a hook, whose stdin stays open. It must print nothing, and exit with 0.
#[track_caller]
fn run_hook(command: &mut Command, input: &str) {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut hook = command.spawn().unwrap();
    let mut stdin = hook.stdin.take().unwrap();
    let _ = stdin.write_all(input.as_bytes());
    let output = hook.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &*output.stdout, &*output.stderr),
        (Some(0), &[][..], &[][..])
    );
}

fn tell(sandbox: &Sandbox, name: &str, event: &str) {
    let event = json!({"hook_event_name": event, "tool_name": "Bash\x1b[2J", "tool_input": {"command": "secret"}});
    run_hook(
        sandbox.unwedge(&["hook", "claude"]).env(SOCKET, format!("/none/{name}")),
        &event.to_string(),
    );
}

fn show_dialog(sandbox: &Sandbox, name: &str) {
    // A hook gives up soon on a busy machine.
    crate::eventually("the dialog shows", || {
        tell(sandbox, name, "PermissionRequest");
        (sandbox.graph()["activities"] != json!([])).then_some(())
    });
}

#[test]
fn a_dialog_shows_until_the_next_sign_of_life_and_is_no_wait() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let mut agent = claude(&sandbox, "lead");
    let _other = claude(&sandbox, "other");

    show_dialog(&sandbox, "lead");
    tell(&sandbox, "other", "PostToolUse");
    let graph =
        sandbox.await_output(&["graph"], "lead is waiting for permission to use Bash\\u{1b}[2J (");
    assert!(!graph.contains("Nobody") && !graph.contains("secret"), "{graph}");
    has(&sandbox.await_output(&["list"], "permission ("), &["lead is waiting"]);
    assert_eq!(sandbox.graph()["edges"], json!([]));

    crate::eventually("a later hook ends it", || {
        tell(&sandbox, "lead", "UserPromptSubmit");
        (sandbox.graph()["activities"] == json!([])).then_some(())
    });
    show_dialog(&sandbox, "lead");
    agent.run("sessions").ok();
    sandbox.await_count("activities", 0);
    show_dialog(&sandbox, "lead");
    drop(agent);
    sandbox.await_count("activities", 0);
}

#[test]
fn a_hook_is_silent_and_starts_no_broker_whatever_goes_wrong() {
    let sandbox = Sandbox::new();
    for input in ["", "{", "[]", "\u{0}", r#"{"hook_event_name": "PermissionRequest"}"#] {
        run_hook(sandbox.unwedge(&["hook", "claude"]).env(SOCKET, "/none"), input);
    }
    run_hook(&mut sandbox.unwedge(&["hook", "nobody", "--what"]), "{}");
    assert!(!sandbox.dir().exists());

    let mut broker = sandbox.broker(&[]);
    broker.signal(rustix::process::Signal::STOP);
    tell(&sandbox, "lead", "PermissionRequest");
}

#[test]
fn a_shell_command_shows_while_it_runs_and_ends_a_dialog() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let _agent = claude(&sandbox, "lead");
    show_dialog(&sandbox, "lead");

    let mut shell = sandbox.unwedge(&["shell", "--", "-c", "sleep 600"]);
    let shell =
        Process::spawn(shell.env(SOCKET, "/none/lead").stdout(Stdio::null()).stderr(Stdio::null()));
    let graph = sandbox.await_output(&["graph"], "sleep 600");
    has(&graph, &["lead is in a shell command ("]);
    assert!(!graph.contains("permission"), "{graph}");
    assert_eq!(sandbox.await_output(&["list"], "its shell (").lines().count(), 3);

    drop(shell);
    sandbox.await_output(&["graph"], "Nobody is waiting.");
}

#[test]
fn an_ask_through_the_shell_has_the_agent_as_its_parent() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let _agent = claude(&sandbox, "lead");
    let mut helper = sandbox.agent("helper", &[]);
    let mut shell = sandbox.unwedge(&[
        "shell",
        "--",
        "-c",
        "$0 ask helper which; true",
        crate::common::UNWEDGE,
    ]);
    let _shell =
        Process::spawn(shell.env(SOCKET, "/none/lead").stdout(Stdio::null()).stderr(Stdio::null()));
    sandbox.await_count("edges", 2);
    has(&helper.call("ask", json!({"to": "lead", "message": "and you?"})).error(), &["refused"]);
}
