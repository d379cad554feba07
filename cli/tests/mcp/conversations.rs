//! Windows that share one server.

use serde_json::json;

use crate::asks::{letter, next_news};
use crate::client::{CODEX, Client};
use crate::common::{Sandbox, eventually};
use crate::{has, shell};

const FIRST: &str = "019b-7000-aaaa";
const SECOND: &str = "019b-7000-bbbb";

impl Client {
    pub fn window(&mut self, thread: &'static str) -> &mut Self {
        self.thread = Some(thread);
        self
    }
}

#[test]
fn each_has_its_own_name_inbox_and_edges_and_the_first_has_the_mail() {
    let sandbox = Sandbox::with_tools(&[shell("whoami", "echo $UNWEDGE_SESSION")]);
    let mut codex = sandbox.agent_in(CODEX, "codex", &["--tools", "tools"]);
    let mut ann = sandbox.agent("ann", &[]);
    ann.call("send", letter("codex", "before any call")).ok();
    has(&codex.window(FIRST).run("sessions").ok(), &["codex (you)"]);
    has(&codex.window(SECOND).run("sessions").ok(), &["codex-bbbb (you)", "- codex:"]);
    assert_ne!(codex.window(FIRST).run("whoami").ok(), codex.window(SECOND).run("whoami").ok());

    // One window's `wait` does not take over from the other's.
    let second = codex.window(SECOND).start("wait", json!({}));
    has(&codex.window(FIRST).run("wait").ok(), &["before any call"]);
    let asked = codex.window(FIRST).start("ask", letter("codex-bbbb", "and you?"));
    has(&codex.finish(second).ok(), &["Ask from codex ", "and you?"]);
    has(
        &codex.window(SECOND).call("ask", letter("codex", "?")).error(),
        &["codex-bbbb → codex → codex-bbbb"],
    );
    has(&codex.window(FIRST).reply("not mine", json!({})).error(), &["no ask"]);
    codex.window(SECOND).reply("fine", json!({})).ok();
    assert_eq!(codex.finish(asked).ok(), "fine");

    codex.process.stdin.take();
    assert!(codex.process.finish().success());
    sandbox.await_count("sessions", 1);
}

#[test]
fn a_silent_one_leaves_the_list_and_finds_its_name_and_mail_when_it_is_back() {
    let sandbox = Sandbox::new();
    let mut codex = sandbox.agent_in(CODEX, "codex", &["--forget-after", "1s"]);
    let listening = codex.window(FIRST).start("wait", json!({}));
    codex.window(SECOND).run("sessions").ok();
    sandbox.await_count("sessions", 1);
    assert_eq!(sandbox.graph()["sessions"][0]["name"], "codex");
    let mut ann = sandbox.agent("ann", &[]);
    has(&ann.call("send", letter("codex-bbbb", "kept")).ok(), &["queued"]);
    has(&codex.window(SECOND).run("wait").ok(), &["kept"]);
    ann.call("send", letter("codex", "still there")).ok();
    has(&codex.finish(listening).ok(), &["still there"]);
}

#[test]
fn one_that_owes_an_answer_or_has_yet_to_read_one_stays() {
    let sandbox = Sandbox::new();
    let mut codex = sandbox.agent_in(CODEX, "codex", &["--forget-after", "3s", "--block", "300ms"]);
    let mut ann = sandbox.agent("ann", &[]);
    codex.window(FIRST).run("sessions").ok();
    let asked = ann.start("ask", letter("codex", "hard one"));
    has(&next_news(codex.window(FIRST)), &["hard one"]);
    has(&codex.window(SECOND).call("ask", letter("ann", "slow one")).ok(), &["still open"]);
    ann.run("wait").ok();
    ann.reply("late answer", json!({})).ok();
    codex.window("idle").run("sessions").ok();
    eventually("the idle one has left", || {
        (!sandbox.graph().to_string().contains("codex-idle")).then_some(())
    });
    has(&codex.window(SECOND).run("wait").ok(), &["late answer"]);
    codex.window(FIRST).reply("solved", json!({})).ok();
    assert_eq!(ann.finish(asked).ok(), "solved");
}
