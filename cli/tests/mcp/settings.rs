//! A tool does what its file says, and its result says what it did.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::client::Generation;
use crate::common::{Sandbox, state};
use crate::files::{check, column};
use crate::{await_death, has, shell, with};

#[test]
fn only_final_line_ends_are_dropped() {
    let print = r"printf ' M a.txt\n\tb \r\n\n'";
    let sandbox =
        Sandbox::with_tools(&[shell("ok", print), shell("bad", &format!("{print}; exit 1"))]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(client.run("ok").ok(), " M a.txt\n\tb ");
    assert!(client.run("bad").error().ends_with("stdout:\n M a.txt\n\tb "));
}

#[test]
fn a_bad_or_misspelt_setting_breaks_its_tool_and_is_named() {
    let cases = [
        (json!({"max_memory": "50 megs"}), "max_memory \"50 megs\""),
        (json!({"max_mem": "50M"}), "did you mean max_memory?"),
        (json!({"memory": "50M"}), "did you mean max_memory?"),
        (json!({"timeuot": 5}), "did you mean timeout?"),
        (json!({"timeout_ms": 500}), "did you mean timeout?"),
        (json!({"tty": true}), "did you mean pty?"),
        (json!({"detach": "kill"}), "did you mean detached?"),
        (json!({"stdin": "file"}), "stdin must be \"arguments\" or \"none\""),
        (json!({"background": true}), "background must be"),
        (json!({"detached": "yes"}), "detached must be"),
        (json!({"pty": "maybe"}), "pty must be"),
        (json!({"max_mem_mb": 50}), "did you mean max_memory?"),
        (json!({"max_memory": "1G", "max-memory": "50M"}), "max_memory is given twice"),
        (json!({"limits": {"timeout": 5}}), "timeout is inside limits"),
        (json!({"input_schema": {"path": "string", "pty": "yes"}}), "pty is inside"),
        (
            json!({"input_schema": {"type": "object", "properties": {"l": {"items": {"max_mem": 5}}}}}),
            "max_memory is inside",
        ),
        (
            json!({"input_schema": {"type": "object", "timeout": 5}}),
            "timeout is inside input_schema",
        ),
        (json!({"input_schema": {"path": "string", "max_memory": "1G"}}), "max_memory is inside"),
    ];
    let harmless = json!({"created_at": "2026", "registered_by": "a", "id": 1, "timout": null, "tags": [], "version": 2, "end": 1, "cmd": "x", "input_schema": {"type": "object", "properties": {"timeout": {"default": {"cwd": "."}}}}});
    let mut tools = vec![with(shell("sound", "true"), harmless)];
    tools.extend(cases.iter().map(|(fields, _)| with(shell("bad", "true"), fields.clone())));
    let sandbox = Sandbox::with_tools(&tools);
    let report = check(&sandbox, "tools");
    assert_eq!(column(&report["tools"], "name"), ["sound"]);
    let reasons = column(&report["broken"], "reason");
    assert_eq!(reasons.len(), cases.len());
    for (reason, (_, cause)) in reasons.iter().zip(&cases) {
        has(reason, &[cause]);
    }

    let mut client = sandbox.mcp(&["--tools", "tools", "--allow-register"]);
    let slip = with(shell("new", "true"), json!({"max_mem": "50M"}));
    has(&client.call("register_tool", slip).error(), &["did you mean max_memory?"]);
}

#[test]
fn a_value_that_is_clear_is_read() {
    let sandbox = Sandbox::with_tools(&[
        with(shell("deaf", "echo $(wc -c)"), json!({"stdin": false})),
        with(shell("screen", "[ -t 1 ] && echo yes"), json!({"pty": "Yes"})),
    ]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(["deaf", "screen"].map(|tool| client.run(tool).ok()), ["0", "yes"]);
}

#[test]
fn rg_searches_the_folder_and_not_the_arguments_or_its_tool_is_refused() {
    let script = |name, path| json!({"name": name, "description": "d", "handler_type": "script", "handler_path": path});
    let sandbox = Sandbox::with_tools(&[
        shell("fixed", "cd notes; rg needle"),
        shell("by_variable", r#"cd notes; rg "$(jq -r .word <<<"$TOOL_INPUT")""#),
        shell("by_stdin", r#"cd notes; rg "$(jq -r .word)""#),
        shell("piped", "echo a needle | rg needle"),
        with(shell("on_purpose", "rg needle"), json!({"stdin": "arguments"})),
        shell("by_dash", "rg needle -"),
        shell("launched", "cd notes; timeout 50 sh -c 'exec rg needle'"),
        shell("by_path", "/usr/bin/rg needle"),
        script("in_bash", "search.sh"),
        script("in_python", "search.py"),
    ]);
    sandbox.put("search.sh", "cd notes; rg needle");
    sandbox.put("search.py", "import subprocess\nsubprocess.run(['rg', 'needle'], cwd='notes')");
    fs::create_dir(sandbox.home().join("notes")).unwrap();
    fs::write(sandbox.home().join("notes/a"), "the needle\n").unwrap();
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    let mut call = |tool| client.call(tool, json!({"word": "needle"}));
    for tool in ["fixed", "by_variable", "by_stdin", "launched", "in_bash", "in_python"] {
        assert_eq!(call(tool).ok(), "a:the needle", "{tool}");
    }
    assert_eq!(call("piped").ok(), "a needle");
    for tool in ["on_purpose", "by_dash"] {
        assert_eq!(call(tool).ok(), r#"{"word":"needle"}"#);
    }
    has(&call("by_path").error(), &["broken", r#"set stdin = "none""#]);
}

#[test]
fn a_kept_job_ends_with_the_server_and_a_daemon_only_if_its_tool_says_so() {
    let job = "(trap '' TERM; echo >ready; exec sleep 600) & echo $!";
    let daemon = "setsid sh -c 'echo $$; exec sleep 600 >/dev/null 2>&1' </dev/null & sleep 0.1";
    for signal in [None, Some(Signal::KILL)] {
        let sandbox = Sandbox::with_tools(&[
            with(shell("job", job), json!({"background": "keep"})),
            shell("daemon", daemon),
            with(shell("kept_daemon", daemon), json!({"background": "keep"})),
            with(shell("doomed", daemon), json!({"background": "keep", "detached": "kill"})),
            with(shell("ended", daemon), json!({"detached": "kill"})),
        ]);
        let mut client = sandbox.mcp(&["--tools", "tools"]);
        await_death(&client.run("ended").ok());
        let [job, daemon, kept_daemon, doomed] =
            ["job", "daemon", "kept_daemon", "doomed"].map(|tool| {
                let result = client.run(tool);
                let remarks = result.more.concat();
                let pid = result.ok();
                has(&remarks, &["left running: ", &format!("{pid} (")]);
                pid
            });
        sandbox.line_in("ready");
        match signal {
            Some(signal) => client.process.signal(signal),
            None => drop(client.process.stdin.take()),
        }
        client.process.finish();
        await_death(&format!("{job} {doomed}"));
        for pid in [daemon, kept_daemon] {
            assert!(state(&pid).starts_with(['S', 'I']), "{pid} is not asleep");
            kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        }
    }
}

#[test]
fn a_timeout_says_whether_it_was_printing_and_what_to_raise() {
    let sandbox = Sandbox::with_tools(&[
        with(shell("busy", "while echo on; do sleep 0.05; done"), json!({"timeout": 3})),
        shell("quiet", "echo begun; sleep 600"),
        shell("mute", "sleep 600"),
    ]);
    let mut client = sandbox.mcp(&["--tools", "tools", "--timeout", "4s"]);
    let [busy, quiet, mute] = ["busy", "quiet", "mute"].map(|tool| client.start(tool, json!({})));
    has(&client.finish(busy).error(), &["still printing", "raise `timeout` in", "all.json"]);
    has(&client.finish(quiet).error(), &["silent for", "set `timeout` in", "`--timeout`"]);
    has(&client.finish(mute).error(), &["printed nothing"]);
}

#[test]
fn a_tools_stderr_holds_no_secret_and_its_stdout_stays() {
    let code =
        "echo db://u:in-stdout@h; echo \"db://u:s3cret@h refused $MY_TOKEN\" >&2; exit $(jq .code)";
    let sandbox = Sandbox::with_tools(&[with(shell("t", code), json!({"env": ["MY_TOKEN"]}))]);
    let mut command = sandbox.unwedge(&["mcp", "--tools", "tools"]);
    let mut client = sandbox.mcp_from(Generation::Handshake, command.env("MY_TOKEN", "s3cret-too"));
    has(&client.call("t", json!({"code": 0})).more[0], &["db://u:***@h refused ***"]);
    has(&client.call("t", json!({"code": 1})).error(), &["db://u:***@h refused ***", "in-stdout"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_could_not_be_read_is_read_again() {
    use rustix::process::{Resource, Rlimit};

    use crate::common::eventually;

    let sandbox = Sandbox::with_tools(&[shell("old", "true")]);
    let file = sandbox.home().join("tools/all.json");
    let mut client = sandbox.mcp(&["--tools", file.to_str().unwrap(), "--socket", "none"]);
    assert_eq!(client.names(), ["old"]);
    let server = Some(Pid::from_child(&client.process));
    let usual = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::prlimit(server, Resource::Nofile, Rlimit { current: Some(3), ..usual })
        .unwrap();
    sandbox.put("all.json", shell("new", "true").to_string());
    // Only a file that is some seconds old is taken to be unchanged.
    eventually("it has failed for long enough", || {
        assert_eq!(client.names(), [""; 0]);
        (file.metadata().unwrap().modified().unwrap().elapsed().unwrap().as_secs() >= 5)
            .then_some(())
    });
    rustix::process::prlimit(server, Resource::Nofile, usual).unwrap();
    assert_eq!(client.names(), ["new"]);
}
