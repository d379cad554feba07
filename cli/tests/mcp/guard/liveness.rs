//! A server that works is spared, and one that is stuck is replaced.

use std::time::{Duration, Instant};

use serde_json::json;

use super::TOOLS_CHANGED;
use crate::client::{CLAUDE, Generation};
use crate::common::{Sandbox, eventually};
use crate::has;

/// The `mcp` crate checks each client's limits on fake time.
#[test]
#[ignore = "it takes a minute, so `.ci/full timeouts` runs it"]
fn with_no_flag_opencode_is_answered_in_time_and_a_start_may_be_slow() {
    let hanging = Sandbox::new();
    let mut opencode =
        hanging.open(Generation::Handshake, "opencode", &mut hanging.guard_command(&[]));
    let id = opencode.start("hang", json!({}));

    let slow = Sandbox::new();
    slow.run_at_server_start("time.sleep(33)");
    let mut claude = slow.open(Generation::Handshake, CLAUDE, &mut slow.guard_command(&[]));
    assert_eq!(claude.run("count").ok(), "1");

    has(&opencode.finish(id).error(), &["55s (--timeout)"]);
}

/// Each blocks the server's only thread, so that it answers no ping.
#[test]
fn a_server_that_computes_or_prints_is_spared() {
    std::thread::scope(|scope| {
        for work in ["compute", "compute in a child", "print"] {
            scope.spawn(move || {
                let sandbox = Sandbox::new();
                let mut client = sandbox.guard(&["--timeout", "2s"]);
                assert_eq!(client.run("count").ok(), "1");
                has(
                    &client.call("block", json!({"work": work, "seconds": 10})).error(),
                    &["timed out"],
                );
                client.notice("custom/done");
                assert_eq!(client.run("count").ok(), "2", "{work}");
            });
        }
    });
}

#[test]
fn neither_an_idle_child_nor_work_past_the_most_time_spares_it() {
    for (work, flags, cause) in [
        ("wait for a child", ["--max-time", "10m"], "frozen"),
        ("compute", ["--max-time", "5s"], "still busy past --max-time"),
    ] {
        let sandbox = Sandbox::new();
        let mut client = sandbox.guard(&[&["--timeout", "2s"], &flags[..]].concat());
        client.call("block", json!({"work": work, "seconds": 600})).error();
        client.notice(TOOLS_CHANGED);
        has(client.run("count").more.last().unwrap(), &[cause]);
    }
}

/// Where the system does not tell of the processor, it gets one more timeout.
#[test]
fn a_frozen_server_is_replaced_before_a_second_call_could_time_out() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--timeout", "14s"]);
    has(&client.run("freeze").error(), &["timed out"]);
    let second = client.run("count");
    has(&second.more[0], &["restarted", "frozen"]);
    assert_eq!(second.ok(), "1");
}

#[test]
fn one_that_answers_pings_and_logs_its_input_is_replaced_after_three_timeouts_in_a_row() {
    let sandbox = Sandbox::new();
    sandbox.run_at_server_start(
        "def handle(message, first=handle): print('got one', file=sys.stderr); first(message)",
    );
    let mut client = sandbox.guard(&["--timeout", "2s"]);
    client.run("hang").error();
    assert_eq!(client.run("count").ok(), "1");
    // Those that are open together count once.
    let together = [(); 3].map(|()| client.start("hang", json!({})));
    for id in together {
        client.finish(id).error();
    }
    client.run("hang").error();
    let start = Instant::now();
    client.run("hang").error();
    client.notice(TOOLS_CHANGED);
    assert!(start.elapsed() > Duration::from_secs(2));
    eventually("it says why", || client.stderr().contains("left 3 calls in a row").then_some(()));
}

#[test]
fn only_a_question_for_a_person_pauses_the_timeout_and_the_error_names_it() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--timeout", "2s", "--max-time", "5s"]);
    let ask = |method| json!({"lines": [json!({"jsonrpc": "2.0", "id": method, "method": method}).to_string()]});
    has(&client.call("raw", ask("roots/list")).error(), &["(--timeout)", "its request roots/list"]);
    client.write(json!({"jsonrpc": "2.0", "id": "roots/list", "result": {}}));
    let error = client.call("raw", ask("elicitation/create")).error();
    has(&error, &["(--max-time)", "waiting for the client", "elicitation/create"]);
}

#[test]
fn progress_under_a_tasks_first_token_counts_for_its_result() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--timeout", "3s"]);
    let params = json!({"name": "task", "task": {}, "_meta": {"progressToken": "first"}});
    assert_eq!(client.request("tools/call", params)["result"]["task"]["taskId"], "t");
    let id = client.begin("tasks/result", json!({"taskId": "t"}));
    assert_eq!(client.finish(id).ok(), "done");
}

#[test]
fn a_question_whose_call_was_cancelled_pauses_nothing() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.guard(&["--timeout", "2s"]);
    let id = client.start("elicit", json!({}));
    client.notice("elicitation/create");
    client.cancel(id);
    has(&client.run("hang").error(), &["(--timeout)", "elicitation/create"]);
}
