//! Waking an idle agent. Each wake-up channel here is one that its test has made.

use std::io::Read;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::asks::{await_unread, letter};
use crate::client::{CLAUDE, CODEX, Client, GENERATIONS};
use crate::common::{Sandbox, eventually};
use crate::{has, shell, with};

const LOGGED: [&str; 2] = ["--wake-command", "cat >>wake_ups"];

impl Sandbox {
    fn wake_ups(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.home().join("wake_ups")).unwrap_or_default();
        log.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(Into::into)
            .collect()
    }

    /// Waits for this ring, and checks that it is the last.
    #[track_caller]
    fn ring(&self, count: usize) -> String {
        let mut wake_ups = eventually("it wakes", || {
            Some(self.wake_ups()).filter(|wake_ups| wake_ups.len() >= count)
        });
        assert_eq!(wake_ups.len(), count, "{wake_ups:?}");
        wake_ups.pop().unwrap()
    }

    fn tell(&self, flags: &[&str]) {
        assert!(self.unwedge(&["send"]).args(flags).output().unwrap().status.success());
    }
}

#[test]
fn claude_gets_a_wake_up_line_on_its_socket_and_no_tool_gets_its_token() {
    for generation in GENERATIONS {
        let leak = with(shell("leak", "env"), json!({"env": ["CLAUDE_CODE_MESSAGING_TOKEN"]}));
        let sandbox = Sandbox::with_tools(&[leak]);
        let socket = sandbox.home().join("claude.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut command = sandbox.unwedge(&["mcp", "--as", "claude", "--wake", "--tools", "tools"]);
        command
            .env("CLAUDE_CODE_MESSAGING_SOCKET", socket)
            .env("CLAUDE_CODE_MESSAGING_TOKEN", "s3cret");
        let mut claude = sandbox.open(generation, CLAUDE, &mut command);
        let mut rogue = sandbox.agent(&format!("ann\"\u{1b}`x`; {}", "y".repeat(200)), &[]);
        sandbox.await_count("sessions", 2);
        rogue.start("ask", letter("claude", "the private question"));

        let mut rung = eventually("it wakes", || listener.accept().ok()).0;
        let mut text = String::new();
        rung.set_nonblocking(false).unwrap();
        rung.read_to_string(&mut text).unwrap();
        let lines =
            Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        let line = lines[1]["message"]["content"].as_str().unwrap();
        let user = json!({"type": "user", "message": {"role": "user", "content": line}});
        assert_eq!(lines, [json!({"type": "auth", "token": "s3cret"}), user]);
        has(line, &["an ask from \"ann___x__ yyy", "mcp__unwedge__wait"]);
        assert!(line.len() < 200 && !line.contains("private"), "{line}");
        assert!(!(claude.run("leak").ok() + &claude.stderr()).contains("s3cret"));
    }
}

#[test]
fn variables_alone_choose_no_wake_up_channel() {
    let sandbox = Sandbox::new();
    let listener = UnixListener::bind(sandbox.home().join("claude.sock")).unwrap();
    let mut command = sandbox.unwedge(&["mcp", "--as", "inner", "--wake"]);
    let mut inner =
        sandbox.agent_from("test", command.env("CLAUDE_CODE_MESSAGING_SOCKET", "claude.sock"));
    sandbox.tell(&["inner", "hello"]);
    await_unread(&mut inner, 1);
    sandbox.await_output(&["list"], "cannot be woken");
    eventually("it warns", || inner.stderr().contains("--wake has no effect").then_some(()));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn each_codex_window_is_rung_by_its_thread_once_that_is_known() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/codex", "#!/bin/sh\necho \"$CODEX_HOME $*\" >>wake_ups");
    let path = format!("{}/bin:{}", sandbox.home().display(), std::env::var("PATH").unwrap());
    let mut command = sandbox.unwedge(&["mcp", "--as", "codex", "--wake"]);
    let mut codex = sandbox.agent_from(CODEX, command.env("PATH", path).env("CODEX_HOME", "there"));
    sandbox.await_output(&["list"], "cannot be woken before its first call");
    sandbox.tell(&["codex", "early"]);
    for thread in ["t-1111", "t-2222"] {
        codex.thread = Some(thread);
        codex.run("sessions").ok();
    }
    has(&sandbox.ring(1), &["there queue --thread t-1111 --message Notice"]);
    sandbox.tell(&["codex-2222", "hello"]);
    has(&sandbox.ring(2), &["--thread t-2222"]);
}

#[test]
fn it_rings_once_until_that_is_read_and_not_for_what_needs_no_waking() {
    let sandbox = Sandbox::new();
    let mut bob = sandbox.agent("bob", &LOGGED);
    let listening = bob.start("wait", json!({}));
    sandbox.await_count("listening", 1);
    sandbox.tell(&["--as", "heard", "bob", "1"]);
    bob.finish(listening).ok();
    sandbox.tell(&["--as", "quiet", "--no-wake", "bob", "2"]);
    sandbox.tell(&["--as", "first", "bob", "3"]);
    has(&sandbox.ring(1), &["a message from \"first\""]);
    sandbox.tell(&["--as", "second", "bob", "4"]);
    await_unread(&mut bob, 3);
    has(&bob.run("wait").ok(), &["quiet", "first", "second"]);
    sandbox.tell(&["--as", "third", "bob", "5"]);
    has(&sandbox.ring(2), &["third"]);
}

#[test]
fn a_late_answer_and_a_finished_tool_ring_too() {
    let gated = shell("gated", "until [ -e go ]; do sleep 0.02; done");
    let sandbox = Sandbox::with_tools(&[gated]);
    let flags =
        [&LOGGED[..], &["--block", "200ms", "--tools", "tools", "--mode", "model"]].concat();
    let mut ann = sandbox.agent("ann", &flags);
    let mut bob = sandbox.agent("bob", &[]);
    has(&ann.call("ask", letter("bob", "?")).ok(), &["still open"]);
    bob.run("wait").ok();
    bob.reply("!", json!({})).ok();
    has(&sandbox.ring(1), &["an answer from \"bob\""]);
    has(&ann.run("wait").ok(), &["Answer from bob"]);
    has(&ann.run("gated").ok(), &["still running"]);
    std::fs::write(sandbox.home().join("go"), "").unwrap();
    has(&sandbox.ring(2), &["the result of the tool gated"]);
}

#[test]
fn after_twenty_rings_it_stops_and_says_so() {
    let sandbox = Sandbox::new();
    let mut bob = sandbox.agent("bob", &LOGGED);
    for count in 1..=20 {
        sandbox.tell(&["bob", "ping"]);
        sandbox.ring(count);
        bob.run("wait").ok();
    }
    sandbox.tell(&["bob", "the last"]);
    sandbox.await_output(&["list"], "stopped after 20 wake-ups in 10m");
    eventually("it warns", || bob.stderr().contains("stopped after 20 wake-ups").then_some(()));
    has(&bob.run("wait").ok(), &["the last"]);
    sandbox.ring(20);
}

#[test]
fn a_wake_up_that_fails_or_hangs_is_reported_and_costs_nothing_else() {
    for (code, why) in [("echo no pane >&2; exit 3", "code 3: no pane"), ("sleep 600", "timed out")]
    {
        let sandbox = Sandbox::new();
        let mut bob = sandbox.agent("bob", &["--wake-command", code, "--timeout", "1s"]);
        sandbox.tell(&["bob", "hello"]);
        sandbox.await_output(&["list"], "last wake-up failed");
        eventually("it warns", || bob.stderr().contains(why).then_some(()));
        has(&bob.run("wait").ok(), &["hello"]);
    }
}

#[test]
fn opencode_reads_a_message_once_though_it_cancels_every_call() {
    let sandbox = Sandbox::new();
    let mut bob = sandbox.agent_in("opencode", "bob", &LOGGED);
    sandbox.tell(&["bob", "just once"]);
    sandbox.ring(1);
    let look = |bob: &mut Client| {
        let id = bob.start("wait", json!({"seconds": 0}));
        let text = bob.finish(id).ok();
        bob.cancel(id);
        text.contains("just once")
    };
    assert_eq!([(); 3].map(|()| look(&mut bob)), [true, false, false]);
    sandbox.tell(&["--as", "next", "bob", "another"]);
    has(&sandbox.ring(2), &["next"]);
}

#[test]
fn an_agent_that_has_read_an_ask_and_gone_idle_is_reminded_once() {
    let sandbox = Sandbox::new();
    let mut ann = sandbox.agent("ann", &[]);
    let mut bob = sandbox.agent("bob", &LOGGED);
    let ask = ann.start("ask", with(letter("bob", "the private question"), json!({"timeout": 8})));
    sandbox.ring(1);
    has(&bob.run("wait").ok(), &["Ask from ann"]);
    let reminder = sandbox.ring(2);
    has(&reminder, &["an ask from \"ann\" (ask_id ", "mcp__unwedge__reply"]);
    assert!(!reminder.contains("private"), "{reminder}");
    has(&ann.finish(ask).error(), &["timed out"]);

    // No second one has come, and the first has not used up the next ring.
    sandbox.tell(&["bob", "hello"]);
    has(&sandbox.ring(3), &["a message"]);
}
