//! What passes through the guard, and what does not.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::client::Generation;
use crate::common::{Process, Sandbox, eventually};
use crate::has;

#[test]
fn each_byte_passes_both_ways_also_between_files() {
    let sandbox = Sandbox::new();
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let lines = [
        r#" { "method" : "x/y", "jsonrpc":"2.0","params":{"n":1.50,"b":18446744073709551617}}"#
            .as_bytes(),
        b"{\"jsonrpc\":\"2.0\",\"method\":\"\\u0078\",\"\\ud83d\":\"\\ud83d \xff\"}\r",
        br#"[{"jsonrpc":"2.0","method":"a"} , {"jsonrpc":"2.0","method":"b","params":[]}]"#,
        br#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"?"}}"#,
        br#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"done"}}"#,
        format!(r#"{{"jsonrpc":"2.0","method":"deep","params":{deep}}}"#).as_bytes(),
        format!(r#"{{"jsonrpc":"2.0","method":"long","params":"{}"}}"#, "é".repeat(500_000))
            .as_bytes(),
        b"",
    ]
    .join(&b'\n');
    let [input, output] = ["in", "out"].map(|name| sandbox.home().join(name));
    fs::write(&input, &lines).unwrap();
    let mut command = sandbox.unwedge(&["guard", "--grace", "1m", "--", "cat"]);
    command.stdin(File::open(input).unwrap()).stdout(File::create(&output).unwrap());
    assert!(Process::spawn(&mut command).finish().success());
    assert!(fs::read(output).unwrap() == lines);
}

#[test]
fn requests_that_are_piped_in_get_their_answers_and_the_servers_exit_code() {
    let sandbox = Sandbox::new();
    let server = r#"perl -pe '$| = 1; s/"method":"m"/"result":{}/'; exit 7"#;
    let mut command = sandbox.unwedge(&["guard", "--grace", "1m", "sh", "-c", server]);
    let mut guard = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // More than can be open at once, and the last has no line feed.
    let lines = |part| {
        Vec::from_iter((0..20_000).map(|id| format!(r#"{{"jsonrpc":"2.0","id":{id},{part}}}"#)))
    };
    let mut stdin = guard.stdin.take().unwrap();
    let requests = lines(r#""method":"m""#).join("\n");
    std::thread::spawn(move || stdin.write_all(requests.as_bytes()));
    let output = guard.wait_with_output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap() == lines(r#""result":{}"#).join("\n") + "\n");
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn the_server_gets_the_whole_environment_and_unknown_methods() {
    let sandbox = Sandbox::new();
    let mut client =
        sandbox.mcp_from(Generation::Inline, sandbox.guard_command(&[]).env("KEY", "é"));
    assert_eq!(client.call("getenv", json!({"name": "KEY"})).ok(), "é");
    let error = json!({"code": -32601, "message": "no custom/thing"});
    assert_eq!(client.request("custom/thing", json!({}))["error"], error);
}

#[test]
fn what_is_no_json_rpc_goes_to_stderr() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    let strays = ["Listening on stdio", r#"{"level":30,"id":2,"result":"ok"}"#, "[1,2]", "42"];
    let answer = "\u{feff}{\"jsonrpc\":\"2.0\",\"id\":\"ID\",\"result\":{\"content\":[]}}";
    let id = client.start("raw", json!({"lines": ([&strays[..], &["", answer]].concat())}));
    // Neither the byte order mark nor the id's quotes hide the answer.
    assert_eq!(client.expect(|_| true)["id"], id.to_string());
    eventually("stderr has them", || client.stderr().contains(&strays.join("\n")).then_some(()));
}

#[test]
fn a_flood_on_stderr_holds_up_nothing_though_nobody_reads_ours() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.guard_command(&["--grace", "1m"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut guard = Process::spawn(&mut command);
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "noisy"}});
    writeln!(guard.stdin.as_mut().unwrap(), "{call}").unwrap();
    let mut answer = String::new();
    let mut stdout = std::io::BufReader::new(guard.stdout.take().unwrap());
    std::io::BufRead::read_line(&mut stdout, &mut answer).unwrap();
    has(&answer, &["done"]);
    guard.stdin.take();
    assert!(guard.finish().success());
}

#[test]
fn a_line_that_cannot_pass_fails_its_request_at_once() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    let limit = "limit of 67108864 bytes";
    has(&client.call("huge", json!({"size": 64 << 20})).error(), &["server's answer", limit]);
    let big = "x".repeat(64 << 20);
    client.write(format!(r#"{{"method":"tools/call","params":{{"a":"{big}"}},"id":70}}"#));
    has(&client.finish(70).error(), &["The request", limit]);
    client.write(r#"{"jsonrpc":"2.0","method":"tools/list","params":{"a":NaN},"id":71}"#);
    assert_eq!(client.expect(|message| message["id"] == 71)["error"]["code"], -32700);
    for line in [
        r#"{"jsonrpc":"2.0","id":ID,"result":{"a":NaN}}"#,
        r#"{"jsonrpc":"2.0","id":ID}"#,
        r#"{"jsonrpc":"2.0","id":ID,"result":{"a":["cut"#,
    ] {
        has(&client.call("raw", json!({"lines": [line]})).error(), &["not valid JSON-RPC"]);
    }
    assert_eq!((client.run("count").ok(), sandbox.lines("starts").len()), ("1".into(), 1));
}

#[test]
fn a_message_that_shares_its_line_is_recovered() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--timeout", "3s"]);
    let answer =
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"whole"}]}}"#;
    for line in [
        format!("working...{answer}"),
        format!("{answer}done"),
        format!("{}{answer}", &answer[..45]),
    ] {
        assert_eq!(client.call("raw", json!({"lines": [line]})).ok(), "whole");
    }
    eventually("the rest is on stderr", || {
        client.stderr().contains("working...\ndone\n").then_some(())
    });

    // A log of what a client has sent is no message of the server's.
    let logged = r#"got {"jsonrpc":"2.0","id":ID,"result":{"roots":[]}}"#;
    let request = r#"got {"jsonrpc":"2.0","id":ID,"method":"tools/call"}"#;
    let upstream = format!("upstream said {}", answer.replace("whole", "other"));
    assert_eq!(
        client.call("raw", json!({"lines": [logged, request, upstream, answer]})).ok(),
        "whole"
    );
    assert!(client.seen.is_empty());
    let broken = format!("working...{}", answer.replace(r#""whole""#, "NaN"));
    has(&client.call("raw", json!({"lines": [broken]})).error(), &["not valid JSON-RPC"]);

    let call = |id| {
        format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"count"}}}}"#
        )
    };
    client.write(format!("{}{}", &call(70)[..60], call(71)));
    has(&client.finish(70).error(), &["not valid JSON-RPC"]);
    assert_eq!(client.finish(71).ok(), "1");
}

#[test]
fn a_budget_cuts_only_long_text_and_saves_all_of_it() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--result-budget", "2kB"]);
    let text = |text: &str| json!({"type": "text", "text": text, "annotations": {"priority": 1}});
    let image = json!({"type": "image", "data": "A".repeat(9000), "mimeType": "image/png"});
    let mut result_for = |content| {
        let params = json!({"name": "blocks", "arguments": {"content": content}});
        client.request("tools/call", params)["result"].take()
    };
    let short = json!([text("a"), image, text("b")]);
    assert_eq!(result_for(&short)["content"], short);

    let long = Vec::from_iter((0..5000).map(|number| number.to_string())).join("\n");
    let blocks = json!([text("first"), image, text(&long), text("last")]);
    let result = result_for(&blocks);
    let cut = result["content"][0]["text"].as_str().unwrap();
    assert_eq!(result["content"], json!([text(cut), image, text("last")]));
    let copy = result["structuredContent"]["copy"].as_str().unwrap();
    assert!(
        copy.starts_with("0\n1\n") && copy.contains("[truncated") && copy.len() < 2000,
        "{copy}"
    );
    assert_eq!(result["structuredContent"]["other"], "x".repeat(100));
    assert!(cut.starts_with("first\n0\n") && cut.ends_with("\n4999") && cut.len() < 2000, "{cut}");
    let file = cut.split_once(" is in ").unwrap().1.split_once(' ').unwrap().0;
    assert_eq!(fs::read_to_string(file).unwrap(), format!("first\n{long}"));

    client.run("crash").error();
    let after = client.call("huge", json!({"size": 100_000}));
    assert!(after.size < 2000);
    has(&after.more[0], &["state"]);
    client.process.stdin.take();
    assert!(client.process.finish().success() && !fs::exists(file).unwrap());
}
