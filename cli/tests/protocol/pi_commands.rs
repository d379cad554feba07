//! Our commands among pi sessions.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::common::{Process, UNWEDGE};
use crate::pattern::DeliveryStatus;
use crate::rig::{PI, Rig, sessions_on};

/// Its exit code, and all that it has printed.
fn run(command: &mut Command) -> (i32, String) {
    let ran = command.output().unwrap();
    (ran.status.code().unwrap(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
}

#[test]
fn ids_that_begin_alike_are_shown_long_enough_to_use() {
    let rig = Rig::with(PI);
    let ids = ["019b5a3c-1111-7abc", "019b5a3c-1122-7abc", "019b5a3c-9000-7abc"];
    let mut clients = ids.map(|id| rig.named(id, "pi"));
    let (_, table) = run(&mut rig.sandbox.unwedge(&["list"]));
    let shown =
        Vec::from_iter(table.lines().skip(1).filter_map(|row| row.split_whitespace().nth(1)));
    assert_eq!(shown, ["019b5a3c-111", "019b5a3c-112", "019b5a3c-9"]);
    for (id, client) in shown.into_iter().zip(&mut clients) {
        assert_eq!(run(&mut rig.sandbox.unwedge(&["send", id, id])).0, 0);
        client.expect(json!({"message": {"content": {"text": id}}}));
    }
    for vague in ["019b5a3c", "pi"] {
        let (code, error) = run(&mut rig.sandbox.unwedge(&["send", vague, "x"]));
        assert!(code == 4 && ids.iter().all(|id| error.contains(id)), "{error}");
    }
}

#[test]
fn pis_own_id_comes_before_that_of_its_child_if_it_is_connected() {
    let (rig, [_a, mut b, _child]) = sessions_on(Rig::with(PI));
    b.ask("a", "q").delivered();
    let through_run = ["run", "--", UNWEDGE, "ask", "b", "x"];
    for (vars, args) in
        [(["a", "c"], &through_run[3..]), (["a", "c"], &through_run), (["gone", "a"], &through_run)]
    {
        let vars = ["PI_SESSION_ID", "PI_INTERCOM_SESSION_ID"].into_iter().zip(vars);
        let (code, error) = run(rig.sandbox.unwedge(args).envs(vars));
        assert!(code == 3 && error.contains("a → b → a"), "{error}");
    }
}

#[test]
fn a_send_carries_its_parents_name_and_can_ask_for_no_wake() {
    let (rig, [mut a, mut b]) = sessions_on(Rig::with(PI));
    b.ask("a", "q").delivered();
    a.gets("q");
    let send = |args: &[&str]| run(rig.sandbox.unwedge(args).env("PI_INTERCOM_SESSION_ID", "a"));
    assert_eq!(send(&["send", "b", "x"]).0, 0);
    b.expect(json!({"from": {"name": "a"}, "message": {"noWake": null}}));
    assert_eq!(send(&["send", "--as", "ci", "--no-wake", "b", "x"]).0, 0);
    b.expect(json!({"from": {"name": "ci"}, "message": {"noWake": true}}));
}

#[test]
fn an_ask_that_times_out_is_cancelled_and_a_reply_finds_its_asker_by_label() {
    let (rig, [mut pi]) = sessions_on(Rig::with(PI));
    let ask = |timeout| {
        let mut command =
            rig.sandbox.unwedge(&["ask", "--as", "ci", "--timeout", timeout, "a", "?"]);
        Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()))
    };
    let mut impatient = ask("3s");
    let id = pi.expect(json!({"type": "message"}))["message"]["id"].take();
    pi.expect(json!({"type": "message_control", "control": {"action": "cancel", "messageId": id}}));
    assert_eq!(impatient.finish().code(), Some(124));

    let mut patient = ask("10m");
    let id = pi.expect(json!({"type": "message"}))["message"]["id"].take();
    pi.reply("ci", "r", id.as_str().unwrap()).delivered();
    assert!(patient.finish().success());
    pi.quiet();
}

#[test]
fn the_graph_shows_a_parents_status_and_the_process_that_it_shares() {
    let rig = Rig::with(PI);
    let _parent =
        rig.join_with("parent", json!({"session": {"pid": 4242, "status": "tool:subagent"}}));
    let mut child = rig.join_with("child", json!({"session": {"pid": 4242}}));
    child.ask("parent", "q").delivered();
    let (_, graph) = run(&mut rig.sandbox.unwedge(&["graph"]));
    assert!(graph.contains("status: tool:subagent. It shares process 4242 with child"), "{graph}");
}
