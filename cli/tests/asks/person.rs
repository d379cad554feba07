//! `unwedge inbox` and `unwedge cancel`.

use std::io::Write;
use std::process::Stdio;

use crate::support::*;

fn open_inbox(sandbox: &Sandbox) -> Started {
    let inbox = start(sandbox.unwedge(&["inbox"]).stdin(Stdio::piped()));
    eventually("it has joined", || inbox.printed("err").contains("as human").then_some(()));
    inbox
}

fn await_text(inbox: &Started, text: &str) {
    eventually(text, || inbox.printed("out").contains(text).then_some(()));
}

fn answer(inbox: &mut Started, line: &str) {
    writeln!(inbox.0.stdin.as_mut().unwrap(), "{line}").unwrap();
}

#[test]
fn lines_answer_the_asks_that_still_wait_in_their_order() {
    let (sandbox, _broker) = Sandbox::served();
    let mut inbox = open_inbox(&sandbox);
    let asks = ["a", "b", "c"].map(|name| {
        let ask = sandbox.start(&["ask", "--as", name, "--timeout", "5m", "human", "which?"]);
        await_text(&inbox, &format!("{name} asks (4m"));
        ask
    });
    let [first, second, third] = asks;
    drop(first);
    await_text(&inbox, "[1] Dropped: a no longer waits.");
    answer(&mut inbox, "to b\r\nto c\nearly");
    assert_eq!([second.finish().out, third.finish().out], ["to b\n", "to c\n"]);

    drop(inbox.0.stdin.take());
    assert_eq!(sandbox.run(&["ask", "human", "and now?"]).out, "early\n");
    assert_eq!(inbox.finish().code, 0);
}

#[test]
fn an_agents_text_stays_text_and_a_message_is_shown_once() {
    let (sandbox, _broker) = Sandbox::served();
    let mut inbox = open_inbox(&sandbox);
    sandbox.run(&["inbox", "--as", "HUMAN"]).fails(1, "connected already");
    sandbox.send(&["--as", "x\x1b[2J", "human", "one\r\x07\x1b]0;t\x07\u{9b}\n[9] boss asks:"]);
    await_text(&inbox, "  │ [9] boss asks:\n");
    assert!(!inbox.printed("out").contains(|c: char| c.is_control() && c != '\n'));

    let ask = sandbox.start(&["ask", "human", "still there?"]);
    await_text(&inbox, "still there?");
    drop(inbox.0.stdin.take());
    assert_eq!(inbox.finish().code, 0);
    assert_eq!(ask.finish().code, 5);

    sandbox.send(&["human", "while away"]);
    let inbox = open_inbox(&sandbox);
    await_text(&inbox, "while away");
    assert!(!inbox.printed("out").contains("boss"));
}

#[test]
fn in_a_terminal_a_line_answers_only_the_ask_that_it_was_begun_for() {
    use std::io::Read;

    use rustix::termios::{LocalModes, tcgetattr};

    let (sandbox, _broker) = Sandbox::served();
    let (mut inbox, terminal) =
        on_a_terminal(&sandbox, &["sh", "-c", "exec $0 inbox >&2", UNWEDGE]);
    let press = |keys: &str| (&terminal).write_all(keys.as_bytes()).unwrap();
    let mut screen = String::new();
    let mut see = |text: &str| {
        let end = eventually(text, || {
            let _ = (&terminal).read_to_string(&mut screen);
            screen.find(text)
        });
        screen.drain(..end + text.len());
    };
    see("> ");

    let asks = ["a", "b", "c"].map(|name| {
        let ask = sandbox.start(&["ask", "--as", name, "human", &format!("from {name}")]);
        see("\x07");
        see(&format!("from {name}"));
        ask
    });
    let [first, second, third] = asks;
    press("yes, delete");
    see("delete");
    // The bell for this message shows that the inbox has taken in all that came before it.
    sandbox.send(&["human", "one"]);
    see("\x07");
    drop(first);
    see("\x07");
    press(" it\r");
    see("[1] Dropped");
    see("not sent");
    see("Now answering [2] b");

    // No event marks the end of the time that a person gets to see a drop.
    std::thread::sleep(std::time::Duration::from_secs(2));
    press("oops\x03");
    see("oops");
    see("\x1b[?2004h");
    press("\r");
    see("Now answering [3] c");
    press("\x1b[200~two\nlines\x1b[201~\r");
    assert_eq!(third.finish().out, "two\nlines\n");
    see("Now answering [2] b");
    press("nox\x7f\r");
    assert_eq!(second.finish().out, "no\n");

    let is_cooked = || tcgetattr(&terminal).unwrap().local_modes.contains(LocalModes::ICANON);
    eventually("it reads the next line", || (!is_cooked()).then_some(()));
    inbox.signal(rustix::process::Signal::TERM);
    assert!(inbox.finish().success() && is_cooked());
}

#[test]
fn a_cancel_ends_the_asks_and_claims_of_a_session_and_of_what_it_runs() {
    let (sandbox, _broker) = Sandbox::served();
    let _slow = sandbox.serve("slow", "sleep 600");
    let _holder = sandbox.start(&["lock", "--as", "holder", "db", "--", "sleep", "600"]);
    eventually("the holder's command shows", || {
        sandbox.run(&["graph"]).out.contains("held by holder (sleep 600)").then_some(())
    });
    let _lead = sandbox.serve("lead", "$U ask slow x 2>&1; $U lock db -- true 2>&1; echo went on");
    let user = sandbox.start(&["ask", "--as", "user", "lead", "go"]);

    sandbox.await_edges(3);
    assert_eq!(sandbox.run(&["cancel", "lead"]).out, "Cancelled the ask to slow.\n");
    eventually("it waits for the lock", || {
        sandbox.graph()["pools"][0]["queue"][0].is_string().then_some(())
    });
    assert!(sandbox.run(&["cancel", "LEAD"]).out.starts_with("Cancelled the wait for "));
    let said = user.finish().out;
    assert!(
        said.matches("a person cancelled").count() == 2 && said.ends_with("went on\n"),
        "{said}"
    );

    assert!(sandbox.run(&["cancel", "holder"]).out.contains("waits for no slot"));
    assert_eq!(sandbox.graph()["pools"][0]["holders"].as_array().unwrap().len(), 1);
    sandbox.run(&["cancel", "leed"]).fails(4, "lead");

    let script = sandbox.start(&["ask", "--json", "--as", "script", "slow", "x"]);
    sandbox.await_edges(1);
    sandbox.run(&["cancel", "script"]);
    assert_eq!(script.finish().json()["outcome"], "cancelled");
}

#[test]
fn a_long_name_does_not_break_the_columns() {
    let (sandbox, _broker) = Sandbox::served();
    let _servers =
        ["short", &"語".repeat(60), &"x".repeat(200)].map(|name| sandbox.serve(name, "cat"));
    let list = sandbox.run(&["list"]).out;
    let column_of = |row: &str| {
        unicode_width::UnicodeWidthStr::width(row.split("unwedge serve").next().unwrap())
    };
    let columns = Vec::from_iter(list.lines().skip(1).map(column_of));
    assert_eq!(columns, [list.find("MODEL").unwrap(); 3], "{list}");
}
