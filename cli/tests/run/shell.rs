//! `unwedge shell`, called as an agent's client would call it.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use super::trees::{end, signal};
use super::*;

/// Writes the pids of a child, of a child in its own session, and of a daemon. Then it waits.
const TREE: &str = "sleep 600 & echo $! >pids; setsid sleep 600 & echo $! >>pids
    (trap '' TERM; setsid sleep 600 & echo $! >>pids); touch ready; wait";

fn shell(site: &Site, flags: &str, script: &str) -> Command {
    let mut command = site.command(env!("CARGO_BIN_EXE_unwedge"));
    command.arg("shell").args(flags.split_whitespace()).args(["--", "-c", script]);
    command.env("TMPDIR", site.path(""));
    command
}

/// A client that runs one command, prints its exit code, and lives until its stdin ends.
fn agent(site: &Site, flags: &str, script: &str) -> Child {
    let client = r#"said=$("$0" shell $1 -- -c "$2" </dev/null 2>&1); code=$?; echo "$said" >said; echo $code; cat"#;
    let mut command = site.command("bash");
    command.args(["-c", client, env!("CARGO_BIN_EXE_unwedge"), flags, script]);
    command.env("TMPDIR", site.path("")).spawn().unwrap()
}

fn read(site: &Site, name: &str) -> String {
    fs::read_to_string(site.path(name)).unwrap_or_default()
}

#[track_caller]
fn await_end_of(site: &Site, file: &str) {
    let pids = read(site, file);
    assert_ne!(pids, "");
    eventually("they have ended", || pids.lines().all(|pid| state(pid).is_empty()));
}

#[test]
fn a_working_command_works_as_in_the_real_shell() {
    let site = Site::new();
    let scripts = [
        "echo out; echo err >&2; exit 7",
        "cat; printf 'no line feed'; printf '\\033[1m\\r\\0'",
        "echo $PWD $NEW_EDITOR $SECRET_TOKEN $GIT_ASKPASS $SSH_ASKPASS $TERM $SHLVL $0; umask; ulimit -n",
        "yes | head -1; echo ${PIPESTATUS[0]}",
        "exec > >(tr a-z A-Z); echo through a filter",
        "echo a >/dev/stdout; echo b >/dev/stderr",
        "exec > >(for i in {1..8}; do read -r line; sleep 0.05; echo $line; done); seq 8",
        "seq 200000",
        "no-such-program",
        "",
    ];
    for script in scripts {
        let run = |command: &mut Command| {
            let variables = ["NEW_EDITOR", "SECRET_TOKEN", "GIT_ASKPASS", "SSH_ASKPASS", "TERM"]
                .map(|name| (name, name));
            let mut child = command.envs(variables).stdin(Stdio::piped()).spawn().unwrap();
            let _ = child.stdin.take().unwrap().write_all(b"input\n");
            Ran::of(child)
        };
        assert_eq!(
            run(&mut shell(&site, "", script)),
            run(site.command("bash").args(["-c", script]))
        );
    }
    assert_eq!(finish(&mut shell(&site, "", "kill -USR1 $$")).code, 128 + Signal::USR1.as_raw());
    assert_eq!(site.around("$0 shell -- -c 'echo 1; echo 2 >&2; echo 3' 2>&1").stdout, "1\n2\n3\n");
    assert_eq!(site.around("$0 shell -- -c yes | head -1").stdout, "y\n");
}

#[test]
fn without_a_command_it_is_the_real_shell_and_a_missing_one_is_named() {
    let site = Site::new();
    assert_eq!(site.around("echo 'echo ${GIT_EDITOR-plain}' | $0 shell").stdout, "plain\n");
    let ran = finish(&mut shell(&site, "--shell /no/shell", "true"));
    assert!(ran.code == 127 && ran.stderr.contains("/no/shell"), "{ran:?}");
}

#[test]
fn a_search_for_command_lines_does_not_find_the_shell() {
    let ran = finish(&mut shell(&Site::new(), "", "pgrep -f a-server-that-is-not-running"));
    assert_eq!(ran, Ran::new(1, "", ""));
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_a_failure() {
    let ran = Site::new().around("$0 shell -- -c 'echo hi' >/dev/full");
    assert!(ran.code == 1 && ran.stderr.contains("No space left"), "{ran:?}");
}

#[test]
fn a_command_works_where_no_thread_can_start() {
    let site = Site::new();
    let ran = finish(shell(&site, "", "echo hi").env("RUST_MIN_STACK", "1000000000000000000"));
    assert_eq!(ran, Ran::new(0, "hi\n", ""));
}

#[test]
fn an_editor_does_not_open_but_one_that_the_command_scripts_does() {
    let site = Site::new();
    let git = "git -c user.name=a -c user.email=b";
    let script = format!(
        "git init -q; touch f; git add f; {git} commit; {git} commit -qm one
        {git} -c sequence.editor='touch edited; :' rebase -qi --root"
    );
    let ran = finish(shell(&site, "", &script).env("EDITOR", "sleep 600; :"));
    assert!(ran.stderr.contains("empty commit message") && site.path("edited").exists(), "{ran:?}");
}

#[test]
fn git_runs_the_editor_that_a_command_chooses_and_never_its_configured_one() {
    let site = Site::new();
    let start = "git init -q; git config user.name a; git config user.email b
        git config core.editor 'sleep 600; :'; git commit -q --allow-empty -m old";
    let amend = "commit -q --amend --allow-empty";
    for (choice, subject) in [
        ("EDITOR='echo new >' git", "new\n"),
        ("VISUAL='echo new >' git", "new\n"),
        ("GIT_EDITOR='echo new >' git", "new\n"),
        ("git -c core.editor='echo new >'", "new\n"),
        ("OTHER_EDITOR=vi git", "old\n"),
    ] {
        let script = format!("{start}; {choice} {amend}; git log -1 --format=%s");
        let ran = finish(shell(&site, "", &script).env("VISUAL", "sleep 600; :"));
        assert_eq!(ran, Ran::new(0, subject, ""), "{choice}");
    }
}

#[test]
fn all_that_a_command_started_ends_however_it_is_interrupted() {
    for stop in [Signal::TERM, Signal::INT, Signal::HUP, Signal::KILL] {
        let site = Site::new();
        let child = shell(&site, "", TREE).process_group(0).spawn().unwrap();
        site.wait_for("ready");
        kill_process_group(Pid::from_child(&child), stop).unwrap();
        let output = child.wait_with_output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.starts_with("unwedge: stopped ") && said.contains("sleep"), "{said}");
        assert_eq!(output.status.code(), (stop != Signal::KILL).then_some(128 + stop.as_raw()));
        await_end_of(&site, "pids");
    }

    let site = Site::new();
    let mut client = site.command("bash");
    let mut client = client
        .args(["-c", "$0 shell -- -c \"$1\"; :", env!("CARGO_BIN_EXE_unwedge"), TREE])
        .spawn()
        .unwrap();
    site.wait_for("ready");
    signal(&client, Signal::KILL);
    client.wait().unwrap();
    await_end_of(&site, "pids");
}

#[test]
fn a_job_lasts_as_long_as_the_agent_and_a_daemon_longer() {
    let site = Site::new();
    let script = "(until [ -e go ]; do sleep 0.02; done; echo later; exec sleep 600) & echo $! >job
        setsid -f sh -c 'echo $$ >daemon; exec sleep 600' >/dev/null 2>&1; until [ -s daemon ]; do :; done; exit 3";
    let mut agent = agent(&site, "", script);
    site.wait_for("said");
    assert_eq!(first_line(&mut agent), "3\n");
    let said = read(&site, "said");
    assert!(said.contains(&format!("{} (", read(&site, "job").trim())), "{said}");
    let log = PathBuf::from(said.split("goes to ").nth(1).unwrap().trim());
    fs::write(site.path("go"), "").unwrap();
    eventually("the job's output is kept", || fs::read_to_string(&log).unwrap() == "later\n");

    Ran::of(agent);
    await_end_of(&site, "job");
    eventually("the job's output is deleted", || !log.parent().unwrap().exists());
    assert_ne!(state(&read(&site, "daemon")), "");
    end(&read(&site, "daemon"));
}

#[test]
fn the_agent_is_told_if_a_jobs_output_cannot_be_kept() {
    let site = Site::new();
    let client = r#"TMPDIR=/no/folder "$0" shell -- -c 'sleep 600 & echo $! >job'; :"#;
    let ran = site.around(client);
    assert!(ran.stderr.contains("Further output is dropped: "), "{ran:?}");
    await_end_of(&site, "job");
}

#[test]
fn a_flood_is_thinned_and_keeps_its_end() {
    let ran =
        finish(&mut shell(&Site::new(), "--max-output 10kB", "perl -le 'print for 1..3000000'"));
    assert!(ran.code == 0 && ran.stdout.len() < 500_000, "{} bytes", ran.stdout.len());
    assert!(ran.stdout.starts_with("1\n2\n") && ran.stdout.ends_with("\n2999999\n3000000\n"));
    assert!(ran.stdout.contains("bytes omitted]\n"));
}

#[test]
fn a_quiet_command_is_explained_once_and_goes_on() {
    let site = Site::new();
    let mut command = shell(&site, "--explain-after 200ms", "read -r line; echo $line");
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut said = String::new();
    BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    let cause = if HAS_LINUX_AIDS { "input" } else { "it is running bash" };
    assert!(said.starts_with("unwedge: no output or work for ") && said.contains(cause), "{said}");
    child.stdin.take().unwrap().write_all(b"done\n").unwrap();
    assert_eq!(Ran::of(child), Ran::new(0, "done\n", ""));
}

#[test]
fn only_a_command_that_cannot_end_is_handed_back() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: only Linux tells that a process waits for connections");
    }
    let site = Site::new();
    let flags = "--hand-back 200ms --explain-after none";
    assert_eq!(finish(&mut shell(&site, flags, "sleep 1; echo slept")), Ran::new(0, "slept\n", ""));

    let server = "import os, socket
server = socket.create_server(('127.0.0.1', 0))
open('pid', 'w').write(str(os.getpid())); open('port', 'w').write(str(server.getsockname()[1]))
while True: server.accept()[0].sendall(b'served')";
    fs::write(site.path("server.py"), server).unwrap();
    let mut agent = agent(&site, flags, "python3 server.py");
    site.wait_for("said");
    assert_eq!(first_line(&mut agent), "124\n");
    let said = read(&site, "said");
    assert!(
        said.contains("listening on") && said.contains(&format!("pid {}", read(&site, "pid"))),
        "{said}"
    );

    let mut answer = String::new();
    let address = format!("127.0.0.1:{}", read(&site, "port"));
    std::net::TcpStream::connect(address).unwrap().read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "served");
    Ran::of(agent);
    await_end_of(&site, "pid");
}
