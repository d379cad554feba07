//! Who counts as waiting for an agent, or for a command in its shell.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::asks::letter;
use crate::client::{CLAUDE, CODEX, Client, handshake};
use crate::common::{Process, Sandbox, UNWEDGE, eventually};
use crate::{has, shell, with};

/// Code for an agent that asks `parent` whenever a line is written to `go`, and keeps its results in
/// `results`. It lasts until the sandbox has gone.
fn child(sandbox: &Sandbox, launcher: &str, flags: &str) -> String {
    let request = |method, params| json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
    let ask =
        request("tools/call", json!({"name": "ask", "arguments": letter("parent", "may I?")}));
    let open = request("initialize", handshake());
    let home = sandbox.home().display();
    format!(
        "( (echo '{open}'; while [ -d {home} ]; do [ -e go ] && rm go && echo '{ask}'; sleep 0.05; done) |
         {launcher} {UNWEDGE} mcp --as child {flags} >results; true)"
    )
}

impl Sandbox {
    fn touch(&self, name: &str) {
        std::fs::write(self.home().join(name), "").unwrap();
    }

    #[track_caller]
    fn await_refusal(&self) {
        self.await_count("edges", 1);
        self.touch("go");
        eventually("the child is refused", || {
            let results = std::fs::read_to_string(self.home().join("results")).ok()?;
            results.contains("child → parent → child").then_some(())
        });
    }

    #[track_caller]
    fn await_admission(&self, parent: &mut Client) {
        self.touch("go");
        has(&crate::asks::next_news(parent), &["Ask from child"]);
    }
}

fn starting(sandbox: &Sandbox, code: &str, flags: &[&str]) -> Client {
    let code = format!("exec 2>/dev/null; {code} & until [ -e done ]; do sleep 0.05; done");
    sandbox.put("t.json", with(shell("start", &code), json!({"background": "keep"})).to_string());
    sandbox.agent("parent", &[&["--tools", "tools"], flags].concat())
}

#[test]
fn a_tools_agent_is_awaited_until_the_call_ends_though_it_lives_on() {
    // As Codex does, the second keeps our variables from its server.
    let scrubbed = "env -u UNWEDGE_SESSION -u UNWEDGE_CALL";
    // Here a shell stands for Codex, and macOS hides the variables of its shells.
    let count = if crate::common::HAS_LINUX_AIDS { 2 } else { 1 };
    for launcher in ["", scrubbed].into_iter().take(count) {
        let sandbox = Sandbox::new();
        let mut parent = starting(&sandbox, &child(&sandbox, launcher, ""), &[]);
        let call = parent.start("start", json!({}));
        sandbox.await_refusal();
        sandbox.touch("done");
        parent.finish(call).ok();
        sandbox.await_count("edges", 0);
        sandbox.await_admission(&mut parent);
    }
}

#[test]
fn the_edge_ends_when_the_tool_goes_to_the_background() {
    let sandbox = Sandbox::new();
    let mut parent =
        starting(&sandbox, &child(&sandbox, "", ""), &["--mode", "model", "--block", "1s"]);
    has(&parent.run("start").ok(), &["still running"]);
    sandbox.await_count("sessions", 2);
    sandbox.await_admission(&mut parent);
}

#[test]
fn a_handlers_agent_is_awaited_too() {
    let sandbox = Sandbox::new();
    let code = child(&sandbox, "", "");
    let mut serve = sandbox.unwedge(&["serve", "--as", "parent", "--", "bash", "-c", &code]);
    let _serve = Process::spawn(serve.stderr(Stdio::null()));
    sandbox.await_count("sessions", 1);
    assert!(sandbox.unwedge(&["send", "parent", "work"]).output().unwrap().status.success());
    sandbox.await_refusal();
}

#[test]
fn nothing_is_declared_with_no_parent_or_for_a_bare_session() {
    for (launcher, flags) in [("", "--no-parent"), ("env -u UNWEDGE_CALL", "")] {
        let sandbox = Sandbox::new();
        let mut parent = starting(&sandbox, &child(&sandbox, launcher, flags), &[]);
        parent.start("start", json!({}));
        sandbox.await_count("sessions", 2);
        sandbox.await_admission(&mut parent);
    }
}

/// Whether the helper may ask `agent` while this command asks the helper.
fn may_ask_back(
    sandbox: &Sandbox,
    helper: &mut Client,
    agent: &str,
    command: &mut Command,
) -> bool {
    let mut asking = Process::spawn(command.stdout(Stdio::null()));
    has(&helper.run("wait").ok(), &["help?"]);
    let back = with(letter(agent, "which?"), json!({"timeout": "50ms"}));
    let refusal = helper.call("ask", back).error();
    helper.reply("done", json!({})).ok();
    assert!(asking.finish().success());
    sandbox.await_count("edges", 0);
    !refusal.starts_with("Mutual ask refused")
}

#[test]
fn a_command_in_an_agents_shell_finds_that_agent_and_no_other() {
    const SOCKET: &str = "CLAUDE_CODE_MESSAGING_SOCKET";
    const THREAD: &str = "CODEX_THREAD_ID";
    let sandbox = Sandbox::new();
    let _claude = sandbox
        .agent_from(CLAUDE, sandbox.unwedge(&["mcp", "--as", "claude"]).env(SOCKET, "/none/1"));
    // It has only inherited that variable.
    let mut codex = sandbox
        .agent_from(CODEX, sandbox.unwedge(&["mcp", "--as", "codex"]).env(SOCKET, "/none/1"));
    codex.window("t-1111").run("sessions").ok();
    codex.window("t-2222").run("sessions").ok();
    let mut helper = sandbox.agent("helper", &[]);
    let ask = &["ask", "helper", "help?"][..];
    let locked = &["lock", "db", "--", UNWEDGE, "ask", "helper", "help?"][..];
    let cases: [(&[&str], Value, &str, bool); 8] = [
        (ask, json!({SOCKET: "/none/1"}), "claude", false),
        (locked, json!({SOCKET: "/none/1"}), "claude", false),
        (ask, json!({SOCKET: "/none/1"}), "codex", true),
        (ask, json!({SOCKET: "/none/2"}), "claude", true),
        (&["ask", "--no-parent", "helper", "help?"], json!({SOCKET: "/none/1"}), "claude", true),
        (ask, json!({THREAD: "t-2222"}), "codex-2222", false),
        (ask, json!({THREAD: "t-2222"}), "codex", true),
        (ask, json!({THREAD: "t-1111", SOCKET: "/none/1"}), "claude", true),
    ];
    for (args, variables, agent, is_admitted) in cases {
        let mut command = sandbox.unwedge(args);
        command.envs(
            variables
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, value)| (name, value.as_str().unwrap())),
        );
        assert_eq!(
            may_ask_back(&sandbox, &mut helper, agent, &mut command),
            is_admitted,
            "{args:?} {variables} {agent}"
        );
    }
}

#[test]
fn an_agent_that_listens_is_not_waiting_for_its_shell() {
    let sandbox = Sandbox::new();
    let variable = "CLAUDE_CODE_MESSAGING_SOCKET";
    let mut claude = sandbox
        .agent_from(CLAUDE, sandbox.unwedge(&["mcp", "--as", "claude"]).env(variable, "/none"));
    let mut helper = sandbox.agent("helper", &[]);
    let ask = || {
        let mut command = sandbox.unwedge(&["ask", "helper", "help?"]);
        command.env(variable, "/none");
        command
    };
    let background = Process::spawn(&mut ask());
    sandbox.await_count("edges", 2);
    let listening = claude.start("wait", json!({}));
    sandbox.await_count("edges", 1);
    let asked = helper.start("ask", letter("claude", "which?"));
    has(&claude.finish(listening).ok(), &["which?"]);
    claude.reply("that one", json!({})).ok();
    assert_eq!(helper.finish(asked).ok(), "that one");
    drop(background);
    sandbox.await_count("edges", 0);
    helper.run("wait").ok();
    assert!(!may_ask_back(&sandbox, &mut helper, "claude", &mut ask()));
}
