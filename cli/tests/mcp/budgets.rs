//! Results for a model, and for a program.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use crate::asks::{await_unread, letter, next_news};
use crate::client::{CLAUDE, CODEX, Client, GENERATIONS, Outcome};
use crate::common::Sandbox;
use crate::{await_death, has, shell, with};

const BUDGET: usize = 10_000;

fn numbered(label: &str, lines: usize) -> String {
    (0..lines).map(|line| format!("{label} \"{line:05}\" é\n")).collect()
}

/// The text of this result and of the `wait`s that it asks for, with only the lines that hold a number.
#[track_caller]
fn read_on(client: &mut Client, mut result: Outcome) -> String {
    let mut all = String::new();
    loop {
        assert!(result.size <= BUDGET, "{} bytes", result.size);
        let text = result.ok();
        all.extend(text.split_inclusive('\n').filter(|line| line.ends_with("\" é\n")));
        if !text.lines().last().unwrap().starts_with("[unwedge]") {
            return all;
        }
        result = client.run("wait");
    }
}

fn named_file(text: &str) -> PathBuf {
    text.split_once(" is in ").unwrap().1.split_once(" ]").unwrap().0.into()
}

fn model(sandbox: &Sandbox, flags: &[&str]) -> Client {
    let mut command = sandbox.unwedge(&["mcp", "--as", "claude", "--tools", "tools"]);
    sandbox.agent_from(CLAUDE, command.args(flags).env("TMPDIR", sandbox.home()))
}

#[test]
fn messages_and_answers_of_any_size_are_read_whole() {
    let sandbox = Sandbox::new();
    let mut codex = sandbox.agent_in(CODEX, "codex", &[]);
    let mut ann = sandbox.agent("ann", &[]);
    let three = ["a", "b", "c"].map(|label| numbered(label, 460));
    for text in &three {
        ann.call("send", letter("codex", text)).ok();
    }
    await_unread(&mut codex, 3);
    let first = codex.run("wait");
    assert_eq!(read_on(&mut codex, first), three.concat());

    let long = numbered("long", 4000);
    let asked = ann.start("ask", letter("codex", &long));
    let first = codex.run("wait");
    assert_eq!(read_on(&mut codex, first), long);
    codex.reply(&long, json!({})).ok();
    assert_eq!(ann.finish(asked).ok(), long);

    let asked = codex.start("ask", letter("ann", "and back?"));
    ann.run("wait").ok();
    ann.reply(&long, json!({})).ok();
    let first = codex.finish(asked);
    assert_eq!(read_on(&mut codex, first), long);
}

#[test]
fn a_message_that_was_read_only_in_part_comes_again_after_a_restart() {
    let sandbox = Sandbox::new();
    let mut codex = sandbox.agent_in(CODEX, "codex", &[]);
    let mut ann = sandbox.agent("ann", &[]);
    let long = numbered("long", 2000);
    ann.call("send", letter("codex", &long)).ok();
    has(&codex.run("wait").ok(), &["goes on"]);
    codex.process.signal(Signal::TERM);
    codex.process.finish();
    assert!(sandbox.agent("codex", &[]).run("wait").ok().ends_with(&long));
}

#[test]
fn long_output_keeps_its_ends_and_names_a_private_file_that_goes_with_the_server() {
    let both = shell("both", "seq 900000; seq -f 'e%g' 50000 >&2; exit $(jq .code)");
    let sandbox = Sandbox::with_tools(&[shell("many", "seq 900000"), both]);
    let mut claude = model(&sandbox, &[]);
    let result = claude.run("many");
    assert!((BUDGET * 8 / 10..=BUDGET).contains(&result.size), "{}", result.size);
    let text = result.ok();
    assert!(text.starts_with("1\n2\n") && text.ends_with("\n899999\n900000"));
    let file = named_file(&text);
    assert_eq!(fs::read_to_string(&file).unwrap().lines().count(), 900_000);
    for path in [&file, file.parent().unwrap()] {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
    for code in [0, 1] {
        let result = claude.call("both", json!({"code": code}));
        assert!(result.size <= BUDGET, "{}", result.size);
        let text = result.more.concat() + &if code == 0 { result.ok() } else { result.error() };
        has(&text, &["1\n2\n", "\n900000", "e1\ne2\n", "\ne50000"]);
    }
    claude.process.stdin.take();
    claude.process.finish();
    assert!(!file.parent().unwrap().exists());
}

#[test]
fn the_file_of_a_long_output_shows_no_secret_that_a_result_masks() {
    let capped = |name, code| with(shell(name, code), json!({"max_output": "30k"}));
    let sandbox = Sandbox::with_tools(&[
        with(shell("known", "echo refused $MY_TOKEN >&2; seq 9000"), json!({"env": ["MY_TOKEN"]})),
        shell("coloured", r#"printf 'API_KEY\e[1m=hunter2\n' >&2; echo '"key": "data"'; seq 9000"#),
        with(
            shell("terminal", "echo db://u:hunter2@h >&2; seq 9000; exit 1"),
            json!({"pty": true}),
        ),
        capped("in_the_middle", "{ seq 9000; echo db://u:hunter2@h; seq 9000; } >&2"),
        capped(
            "coloured_in_the_middle",
            r"{ seq 9000; printf 'API_KEY\e[1m=hunter2\n'; seq 9000; } >&2",
        ),
        // Each pause lets the server read one piece, so that stdout lands inside the secret.
        capped(
            "interrupted",
            "seq 9000 >&2; printf db://u:hun >&2; sleep 0.2; echo; sleep 0.2
             { echo ter2@h; seq 9000; } >&2",
        ),
        shell("in_a_link", r"printf '\e]8;;db://u:hunter2@h\alink\n' >&2; seq 9000"),
        capped("no_secret", r"{ printf '\e[1m'; seq 18000; } >&2"),
    ]);
    let mut command = sandbox.unwedge(&["mcp", "--tools", "tools"]);
    command.env("TMPDIR", sandbox.home()).env("MY_TOKEN", "hunter2");
    let mut claude = sandbox.agent_from(CLAUDE, &mut command);
    let saved = |text: &str| fs::read_to_string(named_file(text)).unwrap();

    has(&saved(&claude.run("known").ok()), &["\n4500\n", "refused ***"]);
    has(&saved(&claude.run("coloured").ok()), &["API_KEY=***", r#""key": "data""#]);
    has(&saved(&claude.run("terminal").error()), &["\n4500\n", "db://u:***@h"]);

    let remark = claude.run("in_the_middle").more.concat();
    has(&remark, &["more of both ends is in"]);
    has(&saved(&remark), &["\n2000\n", "\n9000\n"]);

    has(&claude.run("coloured_in_the_middle").more.concat(), &["more of both ends is in"]);
    assert!(!saved(&claude.run("interrupted").more.concat()).contains("ter2"));
    has(&saved(&claude.run("in_a_link").ok()), &["\n4500\n", "link"]);

    let remark = claude.run("no_secret").more.concat();
    assert_eq!(saved(&remark).lines().count(), 18000);

    for entry in fs::read_dir(named_file(&remark).parent().unwrap()).unwrap() {
        let path = entry.unwrap().path();
        assert!(path.is_dir() || !fs::read_to_string(&path).unwrap().contains("hunter2"));
    }
}

#[test]
fn the_files_are_bounded_and_those_of_a_killed_server_are_removed_by_the_next() {
    let sandbox = Sandbox::with_tools(&[shell("many", "seq 1000"), shell("few", "seq 3")]);
    let mut killed = model(&sandbox, &["--result-budget", "1000"]);
    let mut live = model(&sandbox, &["--result-budget", "1000"]);
    let files = [(); 40].map(|()| named_file(&killed.run("many").ok()));
    killed.run("few").ok();
    let entries = fs::read_dir(files[0].parent().unwrap()).unwrap();
    assert_eq!(entries.filter(|entry| entry.as_ref().unwrap().path().is_file()).count(), 32);
    let kept = named_file(&live.run("many").ok());
    assert!(!files[7].exists() && files[8].exists());
    drop(killed);
    model(&sandbox, &[]).run("few").ok();
    assert!(!files[39].parent().unwrap().exists() && kept.exists());
}

#[test]
fn without_a_temporary_folder_tools_still_run() {
    let sandbox = Sandbox::with_tools(&[shell("many", "seq 90000")]);
    let mut command = sandbox.unwedge(&["mcp", "--tools", "tools"]);
    let mut claude =
        sandbox.agent_from(CLAUDE, command.env("TMPDIR", sandbox.home().join("absent")));
    has(&claude.run("many").ok(), &["could not be saved", "\n90000"]);
}

#[test]
fn a_built_in_tools_result_fits_too() {
    let tools = Vec::from_iter((0..300).map(|at| shell(&format!("tool_{at}"), "true")));
    let sandbox = Sandbox::with_tools(&tools);
    let mut claude = model(&sandbox, &["--allow-register"]);
    let result = claude.run("list_dynamic_tools");
    assert!(result.size <= BUDGET);
    let whole: serde_json::Value =
        serde_json::from_slice(&fs::read(named_file(&result.ok())).unwrap()).unwrap();
    assert_eq!(whole["tools"].as_array().unwrap().len(), 300);
}

#[test]
fn the_mode_goes_by_the_clients_name_unless_it_is_given() {
    let sandbox =
        Sandbox::with_tools(&[shell("bar", r#"printf '1%%\r\033[1m9%%\033[0m %s.' "$PAGER""#)]);
    let clean = "9% cat.\n[overwritten: 1 bytes omitted]";
    let raw = "1%\r\u{1b}[1m9%\u{1b}[0m .";
    let known =
        [CLAUDE, CODEX, "gemini-cli-mcp-client", "opencode"].map(|name| (name, "auto", clean));
    let others = [("test", "auto", raw), ("test", "model", clean), (CLAUDE, "raw", raw)];
    for (generation, (name, mode, expected)) in
        GENERATIONS.into_iter().cycle().zip(known.into_iter().chain(others))
    {
        let mut command = sandbox.unwedge(&["mcp", "--tools", "tools", "--mode", mode]);
        let mut client = sandbox.open(generation, name, command.env("TMPDIR", sandbox.home()));
        assert_eq!(client.run("bar").ok(), expected, "{name} {mode}");
    }
}

#[test]
fn stderr_and_ended_leftovers_come_after_stdout_and_the_count() {
    let server = "nohup sleep 600 >/dev/null 2>&1 & echo $!";
    let kept = with(shell("kept", server), json!({"background": "keep"}));
    let sandbox = Sandbox::with_tools(&[
        shell("warns", "echo out; echo warning >&2"),
        shell("server", server),
        kept,
    ]);
    for mode in ["raw", "model"] {
        let mut claude = model(&sandbox, &["--mode", mode]);
        let result = claude.run("server");
        has(&result.more.concat(), &["ended 1 leftover process", "sleep 600", "background"]);
        await_death(&result.ok());
        let result = claude.run("kept");
        let remarks = result.more.concat();
        let pid = result.ok();
        has(&remarks, &[&format!("left running: {pid} (sleep 600)")]);
        assert!(sandbox.command("kill").arg(pid).status().unwrap().success());

        sandbox.agent("ann", &[]).call("send", letter("claude", "hello")).ok();
        await_unread(&mut claude, 1);
        let result = claude.run("warns");
        assert!(
            result.more[0].contains("1 unread") && result.more[1].ends_with("stderr:\nwarning")
        );
        assert_eq!(result.ok(), "out");
        claude.run("wait").ok();
        claude.process.stdin.take();
        claude.process.finish();
        sandbox.await_count("sessions", 0);
    }
}

#[test]
fn a_slow_tool_goes_on_and_its_result_comes_through_wait_or_it_ends_with_the_server() {
    let code = "trap 'echo >stopped; exit' TERM; echo $$ >pid; until [ -e go ]; do sleep 0.05; done; rm go pid; seq 90000";
    let sandbox = Sandbox::with_tools(&[shell("slow", code)]);
    let mut claude = model(&sandbox, &["--block", "300ms"]);
    has(&claude.run("slow").ok(), &["still running", "`wait`"]);
    sandbox.await_output(&["list"], "running slow");
    fs::write(sandbox.home().join("go"), "").unwrap();
    let text = next_news(&mut claude);
    assert!(
        text.starts_with("The tool slow has finished:\n1\n") && text.ends_with("\n90000"),
        "{text}"
    );
    assert!(named_file(&text).exists());

    has(&claude.run("slow").ok(), &["still running"]);
    let pid = sandbox.line_in("pid");
    claude.process.stdin.take();
    claude.process.finish();
    await_death(&pid);
}

#[test]
fn a_tool_chooses_its_stdin_terminal_and_memory() {
    let kind = "[ -t 0 ] && echo -n 'tty '; [ -p /dev/stdin ] && echo -n 'pipe '; [ -t 1 ] && echo -n 'screen '; cat; echo .$TOOL_INPUT";
    let sandbox = Sandbox::with_tools(&[
        with(shell("none", kind), json!({"stdin": "none"})),
        with(shell("screen", kind), json!({"pty": true})),
        with(shell("both", kind), json!({"pty": true, "stdin": "none"})),
        with(
            shell("hog", "python3 -c 'import time; a = b\"x\" * 2**28; time.sleep(600)'"),
            json!({"max_memory": "64M"}),
        ),
    ]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(
        ["none", "screen", "both"].map(|tool| client.run(tool).ok()),
        [".{}", "pipe screen {}.{}", "tty screen .{}"]
    );
    has(&client.run("hog").error(), &["memory limit"]);
}
