//! No argument, schema, batch or disk takes the server down.

use std::fs;

use serde_json::{Value, json};

use crate::client::{Client, Generation, handshake};
use crate::common::{Process, Sandbox, UNWEDGE, eventually};
use crate::{await_death, has, shell, with};

impl Client {
    /// Calls a tool with arguments that are written as they are.
    fn start_raw(&mut self, tool: &str, arguments: &str) -> u64 {
        let params = format!(r#"{{"name": "{tool}", "arguments": {arguments}}}"#);
        self.write(format!(
            r#"{{"jsonrpc": "2.0", "id": 999, "method": "tools/call", "params": {params}}}"#
        ));
        999
    }

    /// Only Linux tells another process's peak.
    #[track_caller]
    fn assert_peak_is_under(&self, mib: u64) {
        if !cfg!(target_os = "linux") {
            return;
        }
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        let peak = kib.parse::<u64>().unwrap() >> 10;
        assert!(peak < mib, "{peak} MiB");
    }
}

/// All but its keeper.
fn children(sandbox: &Sandbox, parent: u32) -> Vec<String> {
    let listed =
        sandbox.command("ps").args(["-A", "-o", "ppid=,stat=,args="]).output().unwrap().stdout;
    let own = |line: &str| Some(line.trim().strip_prefix(&format!("{parent} "))?.trim().to_owned());
    String::from_utf8_lossy(&listed)
        .lines()
        .filter_map(own)
        .filter(|child| !child.ends_with(" run/keeper"))
        .collect()
}

fn recursive() -> Value {
    let branch =
        json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/node"}}, "required": ["a"]});
    let node = json!({"anyOf": [branch, branch, branch, branch, {"type": "null"}]});
    let schema = json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}});
    with(shell("tree", "echo ran"), json!({"input_schema": schema}))
}

fn nested(levels: usize, leaf: Value) -> Value {
    (0..levels).fold(leaf, |inner, _| json!({"a": inner}))
}

#[test]
fn a_check_that_explodes_is_an_error_and_nothing_of_it_runs_on() {
    let sandbox = Sandbox::with_tools(&[recursive(), shell("quick", "echo quick")]);
    let _broker = sandbox.broker(&[]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(client.call("tree", nested(12, Value::Null)).ok(), "ran");
    has(&client.call("tree", nested(12, json!(1))).error(), &["Invalid arguments for tree"]);
    let endless = client.start("tree", nested(60, json!(1)));
    assert_eq!(client.run("quick").ok(), "quick");
    client.cancel(endless);
    eventually("no check runs on", || {
        children(&sandbox, client.process.id()).is_empty().then_some(())
    });
    client.assert_peak_is_under(200);
}

#[test]
fn a_huge_array_costs_a_small_multiple_of_its_size() {
    let sandbox = Sandbox::with_tools(&[with(
        shell("count", "echo $(wc -c)"),
        json!({"input_schema": {"q": "string"}}),
    )]);
    let mut client = sandbox.mcp(&["--tools", "tools", "--allow-register"]);
    let array = format!("[{}0]", "0,".repeat(1 << 20));
    let id = client.start_raw("count", &format!(r#"{{"all":{array}}}"#));
    assert_eq!(client.finish(id).ok(), (array.len() + 8).to_string());
    let id =
        client.start_raw("run_tool", &format!(r#"{{"name":"count","arguments":{{"q":{array}}}}}"#));
    has(&client.finish(id).error(), &["q: ", "string"]);
    let id = client.start_raw("send", &format!(r#"{{"to":"x","message":{array}}}"#));
    has(&client.finish(id).error(), &["Invalid arguments for send"]);
    client.write(format!(r#"{{"jsonrpc": "2.0", "id": 998, "method": "ping", "params": {{"_meta": {{"a": {array}}}}}}}"#));
    has(&client.expect(|message| message["id"] == 998)["error"].to_string(), &["values"]);
    // As a tree, it alone would take more.
    client.assert_peak_is_under(70);
}

#[test]
fn numbers_reach_the_handler_as_they_were_written() {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}});
    let sandbox =
        Sandbox::with_tools(&[with(shell("echo", "cat"), json!({"input_schema": schema}))]);
    let mut client = sandbox.mcp(&["--tools", "tools", "--allow-register"]);
    let arguments = r#"{"n":123456789012345678901234567890,"x":[0.1000000000000000000001]}"#;
    let id = client.start_raw("echo", arguments);
    assert_eq!(client.finish(id).ok(), arguments);
    let id =
        client.start_raw("run_tool", &format!(r#"{{"name": "echo", "arguments": {arguments}}}"#));
    assert_eq!(client.finish(id).ok(), arguments);
}

#[test]
fn a_batch_is_answered_with_one_array() {
    let sandbox = Sandbox::with_tools(&[shell("hello", "echo hello")]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    let request = |id, method, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    let call = |id, name| request(id, "tools/call", json!({"name": name}));
    let notice = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    client.write(json!([notice]));
    client.write(json!([call(11, "hello"), notice, call(12, "absent"), call(13, "wait"), call(11, "hello"), {"id": 14}]));
    sandbox.await_count("listening", 1);
    client.cancel(13);
    let answers = client.expect(Value::is_array);
    let summary = |answer: &Value| (answer["id"].as_u64().unwrap(), answer.get("result").is_some());
    let summaries = Vec::from_iter(answers.as_array().unwrap().iter().map(summary));
    assert_eq!(summaries, [(11, true), (12, false), (11, false), (14, false)]);
    assert_eq!(answers[0]["result"]["content"][0]["text"], "hello");
    for (batch, why) in [(json!([]), "empty"), (json!(vec![notice; 1025]), "1024")] {
        client.write(batch);
        has(&client.expect(|message| message.get("error").is_some()).to_string(), &[why]);
    }
    assert!(client.seen.is_empty(), "{:?}", client.seen);
}

#[test]
fn it_leaves_when_the_client_dies_though_a_sibling_holds_its_pipes() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let open = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": handshake()});
    let code = format!("{UNWEDGE} mcp <&0 & echo $! >pid; wait");
    // This process is the sibling.
    let mut command = sandbox.command("bash");
    let pipe = std::process::Stdio::piped;
    let mut client = Process::spawn(command.args(["-c", &code]).stdin(pipe()).stdout(pipe()));
    let mut stdin = client.stdin.take().unwrap();
    let mut stdout = client.stdout.take().unwrap();
    std::io::Write::write_all(&mut stdin, format!("{open}\n").as_bytes()).unwrap();
    std::io::Read::read_exact(&mut stdout, &mut [0]).unwrap();
    sandbox.await_count("sessions", 1);
    drop(client);
    sandbox.await_count("sessions", 0);
    await_death(&sandbox.line_in("pid"));
}

/// Only `/proc` tells whether a parent holds the other ends of the streams.
#[test]
#[cfg(target_os = "linux")]
fn it_outlives_a_shell_that_has_only_started_it() {
    let sandbox = Sandbox::new();
    let _broker = sandbox.broker(&[]);
    let open = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": handshake()});
    let ping = json!({"jsonrpc": "2.0", "id": 2, "method": "ping"});
    let client =
        format!("echo '{open}'; while kill -0 $$; do sleep 0.05; done; sleep 2; echo '{ping}'");
    let code =
        format!("({client}) | {UNWEDGE} mcp >out & until [ -s out ]; do sleep 0.05; done; sleep 2");
    let quiet = std::process::Stdio::null;
    assert!(
        sandbox.command("bash").args(["-c", &code]).stderr(quiet()).status().unwrap().success()
    );
    eventually("it answers", || {
        fs::read_to_string(sandbox.home().join("out")).ok().filter(|text| text.lines().count() == 2)
    });
}

#[test]
fn as_pid_1_it_leaves_no_zombies_and_loses_no_status() {
    let sandbox = Sandbox::with_tools(&[
        shell("orphans", "for i in 1 2 3; do (true &); done; (sleep 600 &); echo ok"),
        shell("quick", "echo ok"),
    ]);
    let _broker = sandbox.broker(&[]);
    let unshare = ["--map-root-user", "--pid", "--kill-child", "--mount-proc"];
    if !sandbox
        .command("unshare")
        .args(unshare)
        .arg("true")
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return eprintln!("skipped: no pid namespaces");
    }
    let mut command = sandbox.command("unshare");
    let mut client = sandbox.mcp_from(
        Generation::Handshake,
        command.args(unshare).args([UNWEDGE, "mcp", "--tools", "tools"]),
    );
    assert_eq!(client.run("orphans").ok(), "ok");
    // It must not take a tool that exits at once for an orphan, and lose its status.
    for _ in 0..100 {
        for call in [(); 4].map(|()| client.start("quick", json!({}))) {
            assert_eq!(client.finish(call).ok(), "ok");
        }
    }
    let server =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", client.process.id())).unwrap();
    eventually("all are reaped", || {
        children(&sandbox, server.trim().parse().unwrap()).is_empty().then_some(())
    });
}

#[test]
fn a_disk_that_hangs_holds_up_only_the_tools_on_it() {
    let script = json!({"name": "far", "description": "d", "handler_type": "script", "handler_path": "far.sh", "timeout": 1});
    let sandbox =
        Sandbox::with_tools(&[script, with(shell("near", "sleep 600"), json!({"timeout": 1}))]);
    let _broker = sandbox.broker(&[]);
    sandbox.script("tools/far.sh", "#!/bin/sh\necho far");
    let far = sandbox.home().join("tools/far.sh");
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(client.run("far").ok(), "far");

    // From now on, each look at the script takes ten minutes.
    let mut strace = sandbox.command("strace");
    strace.args(["-f", "-o/dev/null", "-e", "inject=%file:delay_enter=600s", "-P"]).arg(far);
    let Ok(strace) = strace
        .arg(format!("-p{}", client.process.id()))
        .stderr(std::process::Stdio::piped())
        .spawn()
    else {
        return eprintln!("skipped: strace is missing");
    };
    let mut strace = Process::from(strace);
    let mut said = String::new();
    let mut stderr = std::io::BufReader::new(strace.stderr.take().unwrap());
    std::io::BufRead::read_line(&mut stderr, &mut said).unwrap();
    if !said.contains("attached") {
        return eprintln!("skipped: {said}");
    }
    let stuck = client.start("far", json!({}));
    has(&client.run("near").error(), &["timed out after 1s"]);
    has(&client.finish(stuck).error(), &["a disk does not answer"]);
    has(&client.run("sessions").ok(), &["(you)"]);
    assert_eq!(client.names(), ["far", "near"]);
}

#[test]
fn neither_many_long_errors_nor_a_costly_pattern_burden_the_server() {
    let tool = |name, more| {
        with(
            shell(name, "echo ran"),
            json!({"input_schema": with(json!({"type": "object"}), more)}),
        )
    };
    let matching =
        |name, pattern: &str| tool(name, json!({"properties": {"a": {"pattern": pattern}}}));
    let sandbox = Sandbox::with_tools(&[
        tool(
            "errors",
            json!({"additionalProperties": {"items": {"required": ["a", "b", "c", "d"]}}}),
        ),
        matching("folded", &format!("(?i){}", r"[\p{Any}]".repeat(300))),
        matching("letters", r"^\p{L}+$"),
        matching("long", &r"\p{L}".repeat(200_000)),
    ]);
    let _broker = sandbox.broker(&[]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    eventually("the sound ones are listed", || {
        client.names().contains(&"letters".into()).then_some(())
    });
    assert_eq!(client.call("letters", json!({"a": "é"})).ok(), "ran");
    has(&client.call("letters", json!({"a": "1"})).error(), &["a: "]);
    has(
        &client.call("errors", json!({"k".repeat(20_000): vec![json!({}); 6600]})).error(),
        &["required"],
    );
    client.assert_peak_is_under(150);
}
