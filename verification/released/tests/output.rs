//! The release's examples still print what they did.

use std::env;
use std::process::Command;

/// Runs a program in a private home. It must succeed, and print each phrase on exactly one line.
#[track_caller]
fn prints(program: &str, args: &[&str], phrases: &[&str]) {
    // Not `TMPDIR`, which can be too long for a socket's path.
    let home = tempfile::tempdir_in("/tmp").unwrap();
    // With a bound, since not all of these programs set one on every wait.
    let mut command = Command::new("timeout");
    command.args(["300", program]).args(args).current_dir(&home);
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("HOME", home.path());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    for phrase in phrases {
        let lines = printed.lines().filter(|line| has_words(line, phrase));
        assert_eq!(lines.count(), 1, "lines with {phrase:?} in:\n{printed}");
    }
}

/// Whether the phrase is there, and not only as a part of a longer word or number.
fn has_words(line: &str, phrase: &str) -> bool {
    line.match_indices(phrase).any(|(start, _)| {
        !line[..start].ends_with(char::is_alphanumeric)
            && !line[start + phrase.len()..].starts_with(char::is_alphanumeric)
    })
}

/// What both harnesses print of their JSON-RPC server and their REPL.
const CHILDREN: &[&str] =
    &["answer 3 has 2000000 bytes", "the server exited with code 0", "KeyboardInterrupt", "42"];

#[test]
fn embed() {
    let phrases = ["a cycle of 2 waits", "planner's ask: Replied", "worker's ask: TimedOut"];
    prints(env!("CARGO_BIN_EXE_embed"), &[], &phrases);
}

#[test]
fn harness_smol() {
    let own = ["helper → lead → helper", "built main", "says HTTP/1.0 200"];
    prints(env!("CARGO_BIN_EXE_harness_smol"), &[], &[&own, CHILDREN].concat());
}

#[test]
fn harness_tokio() {
    let own = [
        "left alone",
        "exited with code 3",
        "timed out",
        "it was running sleep 60",
        "has served a page",
    ];
    prints(env!("CARGO_BIN_EXE_harness_tokio"), &[], &[&own, CHILDREN].concat());
}

#[test]
fn mcp_client() {
    const SERVER: &str = "import json, sys
results = {
    'initialize': {'protocolVersion': '2025-06-18', 'capabilities': {'tools': {}},
                   'serverInfo': {'name': 'small', 'version': '1'}},
    'tools/list': {'tools': [{'name': 'greet', 'inputSchema': {'type': 'object'}}]},
}
for call in map(json.loads, sys.stdin):
    if 'id' in call:
        print(json.dumps({'jsonrpc': '2.0', 'id': call['id'], 'result': results[call['method']]}))";
    let phrases = ["the server exited with code 0", "tool: greet"];
    prints(env!("CARGO_BIN_EXE_mcp_client"), &["python3", "-uc", SERVER], &phrases);
}

#[test]
fn standoff() {
    let phrases = [
        "REFUSED",
        "Slot refused",
        "docs finishes",
        "tests finishes",
        "of 5000000 bytes kept",
        "SIGKILL was needed",
        "of 1000000000 bytes kept",
    ];
    prints(env!("CARGO_BIN_EXE_standoff"), &[], &phrases);
}
