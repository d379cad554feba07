//! Running users' tools.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::client::{GENERATIONS, Generation};
use crate::common::Sandbox;
use crate::{await_death, has, shell, with};

const TOOLS: &[&str] = &["--tools", "tools"];

#[test]
fn arguments_arrive_as_json_and_stdout_is_the_result() {
    let sandbox =
        Sandbox::with_tools(&[shell("echo", r#"echo; cat; echo " $TOOL_INPUT"; echo x >&2"#)]);
    for generation in GENERATIONS {
        let arguments = json!({"text": "$(touch hit) `touch hit` '\" \u{0} €"});
        let printed = sandbox.mcp_speaking(generation, TOOLS).call("echo", arguments.clone()).ok();
        assert_eq!(printed, format!("\n{arguments} {arguments}"));
    }
    assert!(!sandbox.home().join("hit").exists());
}

#[test]
fn arguments_too_large_for_a_variable_go_into_a_private_file() {
    let code = r#"echo "${#TOOL_INPUT} $(wc -c | tr -d ' ')"
        [ -z "$TOOL_INPUT_FILE" ] || { wc -c <"$TOOL_INPUT_FILE"; ls -l "$TOOL_INPUT_FILE"; }"#;
    let sandbox = Sandbox::with_tools(&[shell("size", code)]);
    let mut client = sandbox.mcp(TOOLS);
    let mut send = |bytes: usize| client.call("size", json!({"x": "a".repeat(bytes - 8)})).ok();
    assert_eq!(send(131_060), "131060 131060");
    let printed = send(131_061);
    let words: Vec<_> = printed.split_whitespace().collect();
    assert_eq!(words[..3], ["0", "131061", "131061"]);
    assert!(words[3].starts_with("-rw-------"), "{printed}");
    assert!(!Path::new(words[words.len() - 1]).exists());
}

#[test]
fn a_bad_argument_is_named_and_nothing_runs() {
    let full = json!({
        "type": "object",
        "properties": {"inner": {"properties": {"count": {"type": "integer", "minimum": 1}}}},
        "required": ["inner"],
    });
    let sandbox = Sandbox::with_tools(&[
        with(shell("full", "touch ran"), json!({"input_schema": full})),
        with(shell("short", "cat"), json!({"input_schema": {"path": "string", "type": "any"}})),
    ]);
    let mut client = sandbox.mcp(TOOLS);
    has(&client.run("full").error(), &["\"inner\" is a required"]);
    has(&client.call("full", json!({"inner": {"count": 0}})).error(), &["inner/count", "minimum"]);
    has(&client.call("short", json!({"path": 5})).error(), &["path", "string"]);
    has(&client.call("ask", json!({"to": 5})).error(), &["to: ", "\"message\" is a required"]);
    assert_eq!(client.call("short", json!({"type": [1]})).ok(), r#"{"type":[1]}"#);
    assert!(!sandbox.home().join("ran").exists());
    assert_eq!(client.request("tools/call", json!({"name": "nope"}))["error"]["code"], -32602);
}

#[test]
fn a_failure_tells_how_it_ended_and_what_was_printed() {
    let sandbox = Sandbox::with_tools(&[
        shell("exits", "echo some; echo why >&2; exit 7"),
        shell("dies", "echo part; kill -9 $$"),
        with(shell("hangs", "echo working >&2; sleep 600"), json!({"timeout": "2s"})),
    ]);
    let mut client = sandbox.mcp(TOOLS);
    has(&client.run("exits").error(), &["exited with code 7", "some", "why"]);
    has(&client.run("dies").error(), &["signal 9", "part"]);
    has(&client.run("hangs").error(), &["timed out after 2s", "working"]);
}

#[test]
fn a_tools_limits_beat_flags_which_beat_variables() {
    let sandbox = Sandbox::with_tools(&[
        shell("slow", "sleep 600"),
        with(shell("own_slow", "sleep 600"), json!({"timeout": 0.3})),
        shell("loud", "seq 99999"),
        with(shell("own_loud", "seq 99999"), json!({"max_output": "1MiB"})),
    ]);
    let start = |flags: &[&str]| {
        let mut command = sandbox.unwedge(&["mcp", "--tools", "tools"]);
        command.env("PHANTOM_DYNAMIC_HANDLER_TIMEOUT_MS", "100").args(flags);
        sandbox.mcp_from(Generation::Handshake, &mut command)
    };
    has(&start(&[]).run("slow").error(), &["after 100ms"]);
    let mut client = start(&["--timeout", "200ms"]);
    has(&client.run("slow").error(), &["after 200ms"]);
    has(&client.run("own_slow").error(), &["after 300ms"]);
    let mut client = start(&["--timeout", "1m", "--max-output", "100"]);
    has(&client.run("loud").ok(), &["1\n2\n", "truncated", "99999"]);
    assert_eq!(client.run("own_loud").ok().lines().count(), 99999);
}

#[test]
fn a_handler_gets_only_the_variables_and_the_folder_that_it_names() {
    let code = r#"echo "$WANTED|$SECRET|${PWD##*/}|$UNWEDGE_DIR|$UNWEDGE_SESSION""#;
    let sandbox =
        Sandbox::with_tools(&[with(shell("env", code), json!({"env": ["WANTED"], "cwd": "sub"}))]);
    sandbox.put("sub/keep", "");
    let mut command = sandbox.unwedge(&["mcp", "--tools", "~/tools"]);
    command.envs([("WANTED", "yes"), ("SECRET", "no"), ("UNWEDGE_SESSION", "outer")]);
    let mut client = sandbox.mcp_from(Generation::Handshake, &mut command);
    client.run("sessions").ok();
    let id = sandbox.graph()["sessions"][0]["id"].as_str().unwrap().to_owned();
    assert_eq!(client.run("env").ok(), format!("yes||sub|{}|{id}", sandbox.dir().display()));
}

#[test]
fn scripts_run_directly_or_by_their_extension() {
    let script = |name: &str, path: &str| json!({"name": name, "description": "d", "handler_type": "Script", "handler_path": path});
    let sandbox = Sandbox::with_tools(&[
        script("direct", "bin/direct"),
        script("bash", "bin/a b.SH"),
        script("python", "bin/x.py"),
        script("typescript", "bin/x.ts"),
    ]);
    for (path, code) in [("bin/direct", "echo direct $#"), ("bin/bun", r#"echo bun "$@""#)] {
        let path = sandbox.put(path, format!("#!/bin/sh\n{code}\n"));
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    sandbox.put("bin/a b.SH", "echo ${BASH_VERSION:+bash}");
    sandbox.put("bin/x.py", "import json, sys; print(json.load(sys.stdin)['n'] + 1)");
    sandbox.put("bin/x.ts", "");
    let path = format!("{}/tools/bin:{}", sandbox.home().display(), std::env::var("PATH").unwrap());
    let mut command = sandbox.unwedge(&["mcp", "--tools", "tools/all.json"]);
    let mut client = sandbox.mcp_from(Generation::Handshake, command.env("PATH", path));
    assert_eq!(client.run("bash").ok(), "bash");
    assert_eq!(client.call("python", json!({"n": 41})).ok(), "42");
    assert_eq!(client.run("direct").ok(), "direct 0");
    has(&client.run("typescript").ok(), &["bun --env-file= run /", "/tools/bin/x.ts"]);
}

#[test]
fn progress_flows_until_a_cancel_ends_the_tree() {
    for generation in GENERATIONS {
        let code = "trap 'echo bye >trapped; exit' TERM; (trap '' TERM; sleep 600) & echo $$ $! >pids; wait";
        let sandbox = Sandbox::with_tools(&[with(shell("tree", code), json!({"timeout": "10m"}))]);
        let mut client = sandbox.mcp_speaking(generation, &["--tools", "tools", "--grace", "1s"]);
        let id =
            client.begin("tools/call", json!({"name": "tree", "_meta": {"progressToken": "p"}}));
        let [first, second] =
            [(); 2].map(|()| client.notice("notifications/progress")["params"].take());
        assert_eq!(first["progressToken"], "p");
        assert!(first["progress"].as_f64() < second["progress"].as_f64());
        let pids = sandbox.line_in("pids");
        client.cancel(id);
        await_death(&pids);
        assert_eq!(sandbox.line_in("trapped"), "bye");
        assert_eq!(client.names(), ["tree"]);
        assert!(client.seen.iter().all(|message| message["id"] != id));
    }
}

fn holder() -> Value {
    let code = "echo >held; until [ -e go ]; do sleep 0.02; done; echo held >>order";
    with(shell("hold", code), json!({"timeout": "10m"}))
}

#[test]
fn calls_run_at_once_up_to_the_limit() {
    let sandbox = Sandbox::with_tools(&[holder(), shell("free", "touch go")]);
    let mut client = sandbox.mcp(&["--tools", "tools", "--concurrency", "2"]);
    let held = client.start("hold", json!({}));
    sandbox.line_in("held");
    client.run("free").ok();
    client.finish(held).ok();
}

#[test]
fn a_queued_call_waits_its_turn_within_the_clients_patience() {
    let quick = |name: &str, timeout: &str| {
        with(shell(name, &format!("echo {name} >>order")), json!({"timeout": timeout}))
    };
    let sandbox = Sandbox::with_tools(&[
        holder(),
        quick("hasty", "1s"),
        quick("cancelled", "10m"),
        quick("patient", "10m"),
    ]);
    let mut client = sandbox.mcp(&["--tools", "tools", "--concurrency", "1", "--block", "1s"]);
    client.start("hold", json!({}));
    sandbox.line_in("held");
    let [cancelled, patient] = ["cancelled", "patient"].map(|tool| client.start(tool, json!({})));
    client.cancel(cancelled);
    has(&client.run("hasty").error(), &["Not started", "queue"]);
    fs::write(sandbox.home().join("go"), "").unwrap();
    client.finish(patient).ok();
    assert_eq!(sandbox.line_in("order"), "held\npatient");
}

#[test]
fn time_in_the_queue_comes_off_a_run_that_would_outlast_the_client() {
    let sandbox = Sandbox::with_tools(&[holder(), shell("slow", "sleep 600")]);
    let flags = ["--tools", "tools", "--concurrency", "1", "--block", "1s", "--timeout", "8s"];
    let mut client = sandbox.mcp(&flags);
    client.start("hold", json!({}));
    sandbox.line_in("held");
    let slow = client.begin("tools/call", json!({"name": "slow", "_meta": {"progressToken": 1}}));
    client.notice("notifications/progress");
    fs::write(sandbox.home().join("go"), "").unwrap();
    let report = client.finish(slow).error();
    has(&report, &["slow queued for", "then timed out"]);
    assert!(!report.contains("after 8s"), "{report}");
}

#[test]
fn lines_that_are_no_requests_do_not_end_the_server() {
    let sandbox = Sandbox::with_tools(&[shell("hi", "echo hi")]);
    let mut client = sandbox.mcp(TOOLS);
    for line in ["", "not json", "[]", r#"{"jsonrpc":"2.0","id":"x","method":"tools/call"}"#] {
        client.write(line);
    }
    client.cancel(999);
    assert_eq!(client.run("hi").ok(), "hi");
}

/// A call as the TypeScript SDK writes it, with the id last.
fn raw_call(arguments: &str) -> String {
    let params = format!(r#"{{"name":"echo","arguments":{arguments}}}"#);
    format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":77}}"#)
}

#[test]
fn a_cut_emoji_and_null_arguments_get_through() {
    let sandbox = Sandbox::with_tools(&[shell("echo", "cat")]);
    let mut client = sandbox.mcp(TOOLS);
    client.write(raw_call(r#"{"a":"\ud83d \uDE00 \ud83d\ud83d\ude00 \\ud83d \ud83d"}"#));
    let echoed: Value = serde_json::from_str(&client.finish(77).ok()).unwrap();
    assert_eq!(echoed["a"], "\u{fffd} \u{fffd} \u{fffd}😀 \\ud83d \u{fffd}");
    client.write(format!("\u{feff}{}\r", raw_call("null")));
    assert_eq!(client.finish(77).ok(), "{}");
}

#[test]
fn a_request_that_cannot_be_read_is_answered_under_its_id() {
    let sandbox = Sandbox::with_tools(&[shell("echo", "cat")]);
    let mut client = sandbox.mcp(TOOLS);
    let huge = format!(r#"{{"a":"{}"}}"#, "x".repeat(17 << 20));
    let cases = [
        (raw_call(r#"{"a":1e999}"#), "out of range"),
        (raw_call(&format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200))), "recursion"),
        (raw_call(&huge), "16 MiB"),
        (r#"{"id":77}"#.into(), "not an MCP message"),
    ];
    for (line, cause) in cases {
        client.write(line);
        let response = client.expect(|message| message["id"] == 77);
        has(response["error"]["message"].as_str().unwrap(), &[cause]);
    }
    let deepest = format!("{}0{}", r#"{"a":"#.repeat(125), "}".repeat(125));
    client.write(raw_call(&deepest));
    assert_eq!(client.finish(77).ok(), deepest);
    // One that is cut short does not swallow the next.
    client.write(&huge[..huge.len() - 1]);
    assert_eq!(client.run("echo").ok(), "{}");
    has(&client.stderr(), &["ignoring a line of stdin"]);
}

#[test]
fn a_request_after_half_of_another_is_served_and_that_one_is_refused() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.mcp(&[]);
    let list = |id| format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/list","params":{{}}}}"#);
    client.write(format!("{}{}", &list(70)[..50], list(71)));
    assert!(client.expect(|message| message["id"] == 71)["result"]["tools"].is_array());
    assert_eq!(client.expect(|message| message["id"] == 70)["error"]["code"], -32700);
}

#[test]
#[cfg(target_os = "linux")]
fn a_timeout_says_what_the_tool_was_waiting_for() {
    if !crate::common::HAS_LINUX_AIDS {
        return eprintln!("skipped: only Linux tells what a sleeping process waits for");
    }
    let (reader, _writer) = std::io::pipe().unwrap();
    let silent =
        format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&reader));
    let timed = |name, code: &str| with(shell(name, code), json!({"timeout": "1s"}));
    let sandbox = Sandbox::with_tools(&[
        timed("knotted", "flock $HOME/db flock $HOME/db true"),
        timed("spinning", "while :; do :; done"),
        timed("asking", &format!("printf 'API_KEY=hunter2 ok? ' >&2; read < {silent}")),
    ]);
    let mut client = sandbox.mcp(TOOLS);

    let knotted = client.run("knotted").error();
    has(&knotted, &["deadlock: ", "/db, held by"]);
    assert!(!knotted.contains("more time"), "{knotted}");
    has(&client.run("spinning").error(), &["was working, with", "slow or in an endless loop"]);
    has(&client.run("asking").error(), &["on stdin", r#"after printing "API_KEY=*** ok?""#]);
}
