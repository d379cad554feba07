use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_ring_of_servers_finishes_with_exactly_one_refusal() {
    let sandbox = Sandbox::new();
    let _ring = [("a", "b"), ("b", "c"), ("c", "a")]
        .map(|(name, next)| sandbox.serve(name, &format!("$U ask {next} hi 2>&1; echo {name}=$?")));
    let ran = sandbox.run(&["ask", "a", "go"]);
    assert_eq!(ran.code, 0);
    assert!(
        ran.out.starts_with("Mutual ask refused: it would deadlock (c → a → b → c)"),
        "{ran:?}"
    );
    assert!(ran.out.contains("--no-parent") && ran.out.ends_with("c=3\nb=0\na=0\n"), "{ran:?}");
    assert_eq!(ran.out.matches("refused").count(), 1);
    sandbox.await_edges(0);
}

#[test]
fn a_parent_is_named_or_implied_and_can_be_turned_off() {
    let (sandbox, _broker) = Sandbox::served();
    let _parent = sandbox.serve("parent", "echo yes");
    let ask = |flags: &[&str], vars: &[(&str, &str)]| {
        start(sandbox.unwedge(&["ask", "parent", "may I?"]).args(flags).envs(vars.iter().copied()))
            .finish()
    };
    let named = ask(&["--parent", "parent"], &[]);
    named.fails(3, "parent → parent");
    assert!(named.err.starts_with("Mutual ask refused") && !named.err.contains("--no-parent"));
    ask(&["--as", "PARENT"], &[]).fails(3, "--no-parent");

    let id = sandbox.graph()["sessions"][0]["id"].as_str().unwrap().to_owned();
    for variable in ["UNWEDGE_SESSION", "PI_INTERCOM_SESSION_ID"] {
        ask(&[], &[(variable, &id)]).fails(3, "--no-parent");
        assert_eq!(ask(&["--no-parent"], &[(variable, &id)]).out, "yes\n");
        assert_eq!(ask(&[], &[(variable, "one-that-is-gone")]).out, "yes\n");
    }
    assert_eq!(ask(&["--as", &id[..1]], &[]).out, "yes\n");
    ask(&["--parent", "nobody"], &[]).fails(4, "--parent");
    sandbox.run(&["ask", &id[..3], "a name, by its length"]).fails(4, "no session");
    assert_eq!(sandbox.run(&["ask", &id[..4], "the start of an id"]).out, "yes\n");

    let _twins = [(); 2].map(|()| sandbox.serve("twin", "cat"));
    ask(&["--as", "twin"], &[]).fails(0, "several sessions are named \"twin\"");
}

#[test]
fn the_message_comes_from_the_argument_or_from_stdin() {
    let (sandbox, _broker) = Sandbox::served();
    let _echo = sandbox.serve("echo", "echo -n \"$UNWEDGE_FROM:\"; cat");
    assert_eq!(sandbox.run(&["ask", "--as", "me", "ECHO", "héllo"]).out, "me:héllo\n");
    assert_eq!(sandbox.feed(&["ask", "--as", "me", "echo"], b"a\nb\n").out, "me:a\nb\n");
    assert_eq!(sandbox.feed(&["ask", "--as", "me", "echo", "-"], b"dash").out, "me:dash\n");
    for text in ["- an item", "--- a/file", "-1"] {
        assert_eq!(sandbox.run(&["ask", "echo", text, "--as", "me"]).out, format!("me:{text}\n"));
    }
    sandbox.run(&["ask", "echo", "--jsno"]).fails(2, "--json");
    sandbox.feed(&["ask", "echo"], b"\xff\xfeh\0i\0").fails(1, "not UTF-8");
    sandbox.feed(&["send", "echo"], &vec![b'x'; 3 << 20]).fails(1, "too large");
}

#[test]
fn each_ending_has_its_exit_code_and_its_json() {
    let (sandbox, _broker) = Sandbox::served();
    let _servers =
        [("good", "cat"), ("bad", "echo oops >&2; exit 7"), ("twin", "cat"), ("twin", "cat")]
            .map(|(name, script)| sandbox.serve(name, script));
    let mut slow = sandbox.serve("slow", "sleep 60");
    let mut outputs = Vec::new();
    let mut expect = |code, ran: Ran| {
        assert_eq!(ran.code, code, "{ran:?}");
        outputs.push(json!({"exit": code, "stdout": ran.json()}));
    };
    expect(0, sandbox.run(&["ask", "--json", "good", "hi"]));
    expect(0, sandbox.run(&["send", "--json", "good", "hi"]));
    expect(1, sandbox.run(&["ask", "--json", "bad", "hi"]));
    expect(3, sandbox.run(&["ask", "--json", "--as", "good", "good", "hi"]));
    expect(4, sandbox.run(&["ask", "--json", "godo", "hi"]));
    expect(4, sandbox.run(&["ask", "--json", "twin", "hi"]));
    expect(124, sandbox.run(&["ask", "--json", "--timeout", "3s", "slow", "hi"]));
    let asker = sandbox.start(&["ask", "--json", "slow", "hi"]);
    sandbox.await_edges(1);
    slow.0.signal(Signal::KILL);
    expect(5, asker.finish());
    expect(4, sandbox.run(&["ask", "--json", "slow", "hi"]));
    expect(0, sandbox.run(&["send", "--json", "slow", "hi"]));
    matches_golden("ask", outputs.into());
}

#[test]
fn a_signal_ends_an_ask_whose_reader_has_stalled() {
    let (sandbox, _broker) = Sandbox::served();
    let _big = sandbox.serve("big", "seq 100000");
    let mut asker = Process::spawn(sandbox.unwedge(&["ask", "big", "go"]).stdout(Stdio::piped()));
    asker.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    asker.signal(Signal::TERM);
    assert_eq!(asker.finish().code(), Some(143));
}

#[test]
fn bad_input_is_named() {
    let (sandbox, _broker) = Sandbox::served();
    sandbox.run(&["ask", "--timeout", "soon", "a", "b"]).fails(2, "--timeout");
    sandbox.run(&["ask", "--timeout", "-1", "a", "b"]).fails(2, "try 500ms");
    sandbox.run(&["serve", "--as", " ", "--", "cat"]).fails(2, "--as");
    sandbox.run(&["--socket", "x", "list", "--dir", "y"]).fails(2, "--dir");
    sandbox.run(&["graph", "--json", "--dot"]).fails(2, "--dot");
    sandbox.run(&["list", "--socket", "nowhere.sock"]).fails(5, "nowhere.sock");
    sandbox.run(&["list", "--dir", &"x".repeat(200)]).fails(1, "too long");
    std::fs::write(sandbox.home().join("file"), "").unwrap();
    sandbox.run(&["list", "--dir", "file"]).fails(1, "not a directory");

    let _echo = sandbox.serve("echo", "sleep 0.1; cat");
    for junk in ["junk", "5"] {
        let ran =
            start(sandbox.unwedge(&["ask", "echo", "hi"]).env("PI_INTERCOM_ASK_TIMEOUT_MS", junk))
                .finish();
        assert_eq!((&*ran.out, ran.err.lines().count()), ("hi\n", 1), "{ran:?}");
        assert!(ran.err.contains("PI_INTERCOM_ASK_TIMEOUT_MS"));
    }
}

#[test]
fn the_timeout_covers_a_stdin_that_never_ends() {
    let (sandbox, _broker) = Sandbox::served();
    let mut ask = start(sandbox.unwedge(&["ask", "w", "--timeout", "200ms"]).stdin(Stdio::piped()));
    let _open = ask.0.stdin.take();
    ask.finish().fails(124, "stdin did not end within 200ms");
}

/// `b` waits for `a`, whose tool asks `b` in turn.
#[test]
fn an_ask_in_the_background_is_not_its_parents_wait() {
    let ask = "$U ask b hi >>log 2>&1";
    // This one starts only once the shell that has started it is gone.
    let [perl, flag, code] = WITH_DEFAULT_SIGNALS;
    let orphan = format!(
        r#"reset() {{ exec {perl} {flag} '{code}' "$@"; }}; export -f reset
        (reset bash -c 'reset bash -c "while kill -0 $$ 2>&-; do sleep 0.02; done; exec {ask}" &')"#
    );
    let named = "$U ask b hi --parent a >>log 2>&1 &".into();
    let cases = [
        (format!("{ask} &"), "from a"),
        (orphan, "from a"),
        (named, "refused"),
        (ask.into(), "refused"),
    ];
    for (job, outcome) in cases {
        let (sandbox, _broker) = Sandbox::served();
        let _b = sandbox.serve(
            "b",
            "if [[ $(cat) == go ]]; then $U ask a go; else echo from $UNWEDGE_FROM; fi",
        );
        let has_asked =
            r#"[ -s log ] || [ $($U graph --json | grep -o '"kind":"ask"' | wc -l) = 3 ]"#;
        let script = format!("{job}\nuntil {has_asked}; do sleep 0.02; done");
        let _a = sandbox.serve_with("a", &["--background", "keep"], &script);
        assert_eq!(sandbox.run(&["ask", "b", "go"]).code, 0, "{job}");
        let log = sandbox.await_lines("log", 1);
        assert!(log.contains(outcome), "{job}: {log}");
    }
}

/// There, the process that adopts an orphan may be in its session.
#[test]
#[cfg(target_os = "linux")]
fn an_orphan_in_a_container_is_in_the_background_too() {
    let unshare = ["--map-root-user", "--pid", "--kill-child", "--mount-proc"];
    let probe = std::process::Command::new("unshare").args(unshare).arg("true").output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        eprintln!("skipped: this user cannot make a pid namespace");
        return;
    }
    let test = "asking::an_ask_in_the_background_is_not_its_parents_wait";
    let inner = std::process::Command::new("unshare")
        .args(unshare)
        .args(["bash", "-c", r#""$0" --exact "$1"; exit"#])
        .arg(std::env::current_exe().unwrap())
        .arg(test)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&inner.stdout);
    assert!(said.contains("1 passed"), "{said}");
}

#[test]
fn a_broker_of_an_earlier_release_is_named_with_the_way_to_replace_it() {
    use std::io::Write;

    let sandbox = Sandbox::new();
    let socket = sandbox.home().join("old.sock");
    let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    let command = sandbox.start(&["list", "--socket", socket.to_str().unwrap()]);
    let (mut client, _) = listener.accept().unwrap();
    let frame =
        json!({"type": "registered", "sessionId": "id", "features": ["unwedge-v1"]}).to_string();
    client.write_all(&[&(frame.len() as u32).to_be_bytes(), frame.as_bytes()].concat()).unwrap();
    command.finish().fails(1, "is too old for this client: stop it");
}
