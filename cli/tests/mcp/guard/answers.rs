//! Every request gets exactly one answer, and a slow server is left alone.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::{Client, GENERATIONS, Generation};
use crate::common::Sandbox;
use crate::has;

/// Long enough for a healthy answer on a loaded machine.
const TIMEOUT: [&str; 2] = ["--timeout", "3s"];

fn start_progress(client: &mut Client, steps: u32) -> u64 {
    let meta = json!({"progressToken": "p"});
    client.begin(
        "tools/call",
        json!({"name": "progress", "arguments": {"steps": steps}, "_meta": meta}),
    )
}

/// Nothing more about `id` comes before the answer to a later call.
#[track_caller]
fn hears_no_more(client: &mut Client, id: u64) {
    client.run("count").ok();
    assert!(client.seen.iter().all(|message| message["id"] != id), "{:?}", client.seen);
}

#[test]
fn a_call_that_times_out_fails_and_is_cancelled_and_the_server_keeps_its_state() {
    for generation in GENERATIONS {
        let sandbox = Sandbox::new();
        sandbox.run_at_server_start("ignored.add('resources/read')");
        let mut client = sandbox.guard_speaking(generation, &TIMEOUT);
        assert_eq!(client.run("count").ok(), "1");
        let hung = client.start("hang", json!({}));
        let late = client.start("late", json!({}));
        let error = client.request("resources/read", json!({}))["error"].take();
        assert_eq!(error["code"], if generation == Generation::Inline { -32603 } else { -32001 });
        has(&error["message"].to_string(), &["timed out", "3s (--timeout)", "still thinking"]);
        let result = client.expect(|message| message["id"] == hung)["result"].take();
        assert_eq!(result["isError"], true);
        assert_eq!(result["resultType"] == "complete", generation == Generation::Inline);
        has(&client.finish(late).error(), &["timed out", "told to cancel"]);

        client.notice("custom/done");
        // Its error shows life, and stays with the guard.
        sandbox.await_got("ping");
        assert_eq!(client.run("count").ok(), "2");
        assert_eq!(client.seen, [] as [Value; 0]);
        assert_eq!(sandbox.got("notifications/cancelled")[0]["params"]["requestId"], hung);
    }
}

#[test]
fn a_cancelled_call_gets_no_answer_and_a_second_answer_is_dropped() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    let id = client.start("late", json!({}));
    client.cancel(id);
    client.notice("custom/done");
    hears_no_more(&mut client, id);

    let answer =
        r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"once"}]}}"#;
    let done = r#"{"jsonrpc":"2.0","method":"custom/done"}"#;
    let id = client.start("raw", json!({"lines": [answer, answer, done]}));
    assert_eq!(client.finish(id).ok(), "once");
    client.notice("custom/done");
    hears_no_more(&mut client, id);
}

#[test]
fn an_id_that_is_used_again_never_gets_the_earlier_calls_answer() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&[]);
    let call = |name, arguments| json!({"jsonrpc": "2.0", "id": 50, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
    client.write(call("hang", json!({})));
    client.cancel(50);
    let answer = |id, text| {
        format!(
            r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":"{text}"}}]}}}}"#
        )
    };
    client.write(call("raw", json!({"lines": [answer("50", "stale"), answer("ID", "fresh")]})));
    assert_eq!(client.finish(50).ok(), "fresh");
}

#[test]
fn progress_puts_off_the_timeout_but_not_the_most_time() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--timeout", "3s", "--max-time", "6s"]);
    let id = start_progress(&mut client, 100_000);
    has(&client.finish(id).error(), &["6s (--max-time)"]);
    assert!(client.seen.len() > 10, "progress does not pass");
    client.seen.clear();
    client.run("count").ok();
    assert_eq!(client.seen, [] as [Value; 0], "progress goes on after the answer");
}

#[test]
fn a_subscription_never_times_out() {
    let sandbox = Sandbox::new();
    let mut client =
        sandbox.guard_speaking(Generation::Inline, &["--timeout", "3s", "--max-time", "3s"]);
    let id =
        client.begin("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    client.notice("notifications/subscriptions/acknowledged");
    client.run("hang").error();
    hears_no_more(&mut client, id);
}

#[test]
fn the_wait_for_a_person_counts_only_toward_the_most_time() {
    let sandbox = Sandbox::new();
    let mut patient = sandbox.guard(&TIMEOUT);
    let mut hasty = sandbox.guard(&["--timeout", "3s", "--max-time", "4s"]);
    let ids = [&mut patient, &mut hasty].map(|client| {
        let id = client.start("elicit", json!({}));
        assert_eq!(client.notice("elicitation/create")["id"], 0);
        id
    });
    has(&hasty.finish(ids[1]).error(), &["4s (--max-time)"]);
    assert_eq!(hasty.notice("notifications/cancelled")["params"]["requestId"], 0);

    patient.write(json!({"jsonrpc": "2.0", "id": 0, "result": {"action": "accept"}}));
    has(&patient.finish(ids[0]).ok(), &["accept"]);
}

#[test]
fn the_rest_of_a_batch_fails_in_one_array() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&TIMEOUT);
    let call = |id, name| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name}});
    client.write(json!([call(11, "hang"), call(12, "count"), call(13, "hang")]));
    assert_eq!(client.finish(12).ok(), "1");
    let failed = client.expect(Value::is_array);
    let members = failed
        .as_array()
        .unwrap()
        .iter()
        .map(|answer| json!([answer["id"], answer["result"]["isError"]]));
    assert_eq!(members.collect::<Value>(), json!([[11, true], [13, true]]));
}

#[test]
fn a_server_that_reads_nothing_does_not_block_the_client() {
    let sandbox = Sandbox::new();
    sandbox
        .run_at_server_start("def handle(message, first=handle): first(message); time.sleep(600)");
    let mut client = sandbox.guard(&TIMEOUT);
    let ids = [(); 2].map(|()| client.start("count", json!({"big": "x".repeat(1 << 20)})));
    has(&client.finish(ids[0]).error(), &["timed out", "may still take effect"]);
    has(&client.finish(ids[1]).error(), &["timed out", "did not reach it"]);
}

#[test]
fn an_answer_that_came_while_the_guard_was_suspended_is_in_time() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&TIMEOUT);
    let id = start_progress(&mut client, 10);
    client.notice("notifications/progress");
    client.process.signal(Signal::STOP);
    // Another guard tells that the time is over.
    Sandbox::new().guard(&["--timeout", "5s"]).run("hang").error();
    client.process.signal(Signal::CONT);
    assert_eq!(client.finish(id).ok(), "done");
}
