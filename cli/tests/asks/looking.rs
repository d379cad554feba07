use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;

/// `user` asks `lead`, whose handler asks `slow`.
fn stall(sandbox: &Sandbox, slow: &str) -> Vec<Started> {
    let mut running = vec![sandbox.serve(slow, "sleep 60"), sandbox.serve("idle", "cat")];
    running.push(sandbox.serve_with(
        "lead",
        &["--env", &format!("SLOW={slow}")],
        "$U ask \"$SLOW\" x",
    ));
    running.push(sandbox.start(&["ask", "--as", "user", "lead", "go"]));
    sandbox.await_edges(3);
    running
}

#[test]
fn a_stall_shows_in_every_form() {
    let (sandbox, _broker) = Sandbox::served();
    assert_eq!(sandbox.run(&["graph"]).out, "Nobody is waiting.\n");
    let _stall = stall(&sandbox, "slow");
    let is_read =
        |graph: &serde_json::Value| graph["open_asks"].to_string().matches("true").count() == 2;
    matches_golden(
        "graph",
        eventually("both asks are read", || Some(sandbox.graph()).filter(is_read)),
    );
    matches_golden("list", sandbox.run(&["list", "--json"]).json());
    matches_golden("status", sandbox.run(&["status", "--json"]).json());

    let tree = sandbox.run(&["graph"]).out;
    let shape: Vec<_> = tree.lines().map(|line| line.split("  ask, ").next().unwrap()).collect();
    assert_eq!(shape, ["slow is holding up:", "└─ lead", "   └─ user", "", "In no wait: idle"]);
    assert_eq!(tree.matches(" left").count(), 2);
    let list = sandbox.run(&["list"]).out;
    let header: Vec<_> = list.lines().next().unwrap().split_whitespace().collect();
    assert_eq!(header.join(" "), "NAME ID WAITING FOR ASKED BY STATUS MODEL FOLDER");
    assert!(list.lines().any(|row| row.starts_with("lead ") && row.contains(" slow (")), "{list}");
    assert!(sandbox.run(&["graph", "--dot"]).out.contains("n2 -> n0 [label=\"ask, "));
    assert!(sandbox.run(&["graph", "--mermaid"]).out.contains("n2 -->|\"ask, "));
    assert!(sandbox.run(&["status"]).out.contains("UNWEDGE_DIR is set"));
}

#[test]
fn names_stay_text() {
    let (sandbox, _broker) = Sandbox::served();
    let _stall = stall(&sandbox, "x\"]; a -> b\n\x1b[2J<b>&amp;\\\u{202e}y");
    let show = |args: &[&str]| {
        let out = sandbox.run(args).out;
        assert!(!out.contains(['\x1b', '\u{202e}']) && !out.contains("-> b\n"), "{out}");
        out
    };
    show(&["list"]);
    show(&["graph"]);
    let dot = r#"n0 [label="x\"]; a -> b\\n\\u{1b}[2J<b>&amp;amp;\\\\u{202e}y"];"#;
    assert!(show(&["graph", "--dot"]).contains(dot));
    let mermaid = show(&["graph", "--mermaid"]);
    let label = mermaid
        .lines()
        .nth(1)
        .unwrap()
        .strip_prefix("  n0[\"")
        .unwrap()
        .strip_suffix("\"]")
        .unwrap();
    assert!(label.chars().all(|c| c.is_alphanumeric() || " -#;".contains(c)), "{label}");
}

#[test]
fn a_watcher_follows_changes_and_is_seen_by_nobody() {
    let (sandbox, _broker) = Sandbox::served();
    let mut watcher = sandbox.start(&["graph", "--watch"]);
    eventually("it shows", || watcher.printed("out").contains("Nobody is waiting").then_some(()));
    assert_eq!(sandbox.run(&["list"]).out, "No sessions are connected.\n");
    let _stall = stall(&sandbox, "slow");
    eventually("it follows", || {
        watcher.printed("out").contains("slow is holding up").then_some(())
    });
    watcher.0.signal(Signal::INT);
    assert_eq!(watcher.finish().code, 0);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (sandbox, _broker) = Sandbox::served();
    for args in [&["status"][..], &["graph", "--watch"], &["completions", "bash"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = sandbox.unwedge(args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((ran.status.code(), &*ran.stderr), (Some(0), &b""[..]), "{args:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn help_that_cannot_be_written_is_an_error() {
    let sandbox = Sandbox::new();
    let script = format!("{UNWEDGE} --help >/dev/full");
    start(sandbox.command("sh").args(["-c", &script])).finish().fails(1, "cannot write to stdout");
}

#[test]
fn setup_prints_no_relative_path_if_the_working_folder_is_gone() {
    let sandbox = Sandbox::new();
    let script =
        format!("mkdir gone && cd gone && rmdir ../gone && {UNWEDGE} setup claude -- --tools mine");
    let mut shell = sandbox.command("sh");
    shell.args(["-c", &script]).current_dir(sandbox.home());
    start(&mut shell).finish().fails(1, "cannot make \"mine\" absolute");
}

#[test]
fn the_command_describes_itself() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run(&["--version"]).out, format!("unwedge {}\n", env!("CARGO_PKG_VERSION")));
    assert!(sandbox.run(&["completions", "zsh"]).out.contains("--no-parent"));
    for command in [
        "run",
        "ask",
        "send",
        "lock",
        "serve",
        "list",
        "graph",
        "status",
        "broker",
        "mcp",
        "completions",
    ] {
        assert!(sandbox.run(&[command, "--help"]).out.contains("Example"), "{command}");
    }
}

#[test]
fn wide_and_combining_characters_keep_the_columns() {
    let (sandbox, _broker) = Sandbox::served();
    let _servers = ["審査担当", "cafe\u{301}"].map(|name| sandbox.serve(name, "cat"));
    let list = sandbox.run(&["list"]).out;
    for start in ["NAME      ", "審査担当  ", "cafe\u{301}      "] {
        let rest = list.lines().find_map(|row| row.strip_prefix(start));
        assert!(rest.is_some_and(|rest| !rest.starts_with(' ')), "{list}");
    }
}

#[test]
fn q_quits_a_watcher_and_gives_the_terminal_back() {
    use rustix::termios::{LocalModes, tcgetattr};

    let (sandbox, _broker) = Sandbox::served();
    let watch = format!("{UNWEDGE} graph --watch >&2; echo $? >code; exec sleep 600");
    let (_shell, mut screen) = on_a_terminal(&sandbox, &["sh", "-c", &watch]);
    let echoes =
        |screen: &std::fs::File| tcgetattr(screen).unwrap().local_modes.contains(LocalModes::ECHO);
    eventually("it reads keys", || (!echoes(&screen)).then_some(()));
    std::io::Write::write_all(&mut screen, b"xq").unwrap();
    let code =
        || std::fs::read_to_string(sandbox.home().join("code")).ok().filter(|it| !it.is_empty());
    assert_eq!(eventually("it quits", code), "0\n");
    assert!(echoes(&screen));
}

#[test]
fn a_watcher_that_cannot_read_keys_does_not_offer_q() {
    let (sandbox, _broker) = Sandbox::served();
    let watch = format!("TERM=xterm RUST_MIN_STACK={IMPOSSIBLE_STACK} {UNWEDGE} graph --watch >&2");
    let (_shell, mut screen) = on_a_terminal(&sandbox, &["sh", "-c", &watch]);

    let mut shown = String::new();
    eventually("it shows its footer", || {
        let mut bytes = [0; 4096];
        let count = std::io::Read::read(&mut screen, &mut bytes).ok()?;
        shown += &String::from_utf8_lossy(&bytes[..count]);
        shown.contains("Ctrl-C to stop").then_some(())
    });
    assert!(!shown.contains("q or"), "{shown}");
}

#[test]
fn a_sandbox_that_denies_the_socket_is_named() {
    let (sandbox, _broker) = Sandbox::served();
    let denied = |program: &[&str]| {
        let mut strace = sandbox.command("strace");
        strace
            .args(["-f", "-o/dev/null", "-e", "inject=connect:error=EPERM"])
            .args(program)
            .output()
    };
    if !denied(&["true"]).is_ok_and(|ran| ran.status.success()) {
        return eprintln!("skipped: strace is missing, or may not trace");
    }
    let ran = denied(&[UNWEDGE, "ask", "anyone", "hi"]).unwrap();
    assert_eq!(ran.status.code(), Some(5));
    assert!(String::from_utf8_lossy(&ran.stderr).contains("a sandbox denies"), "{ran:?}");
}
