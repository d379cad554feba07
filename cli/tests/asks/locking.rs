//! `unwedge lock`.

use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Starts a child that does not end by itself, and notes both ids in `~/pids`.
const LINGERS: &str = "sleep 120 & echo $$ $! >>~/pids; wait";

impl Sandbox {
    /// `unwedge lock FLAGS -- bash -c SCRIPT`, in which `$U` is the command under test.
    fn lock(&self, flags: &[&str], script: &str) -> Started {
        let args = [&["lock"], flags, &["--", "bash", "-c", script]].concat();
        start(self.unwedge(&args).env("U", UNWEDGE))
    }

    /// Waits until the first pool has this many holders and waiters.
    fn await_claims(&self, holders: usize, queue: usize) {
        eventually("the claims are there", || {
            let pool = &self.graph()["pools"][0];
            let count = |list: &str| pool[list].as_array().map_or(0, Vec::len);
            ((count("holders"), count("queue")) == (holders, queue)).then_some(())
        });
    }

    fn touch(&self, name: &str) {
        std::fs::write(self.home().join(name), "").unwrap();
    }
}

/// Passes one connection from `socket` on to the broker, and gives its end there. Whatever becomes of
/// that end, the client hears nothing of it.
fn tunnel(sandbox: &Sandbox, socket: &Path) -> std::sync::mpsc::Receiver<UnixStream> {
    let (listener, far) = (UnixListener::bind(socket).unwrap(), sandbox.socket());
    let (opened, broker) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        let broker = UnixStream::connect(far).unwrap();
        let [mut up, mut down] = [(); 2].map(|()| broker.try_clone().unwrap());
        opened.send(broker).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut down, &mut &client));
            let _ = std::io::copy(&mut &client, &mut up);
            let _ = std::io::copy(&mut &client, &mut std::io::sink());
        });
    });
    broker
}

fn until(file: &str) -> String {
    format!("until [ -e ~/{file} ]; do sleep 0.02; done")
}

fn is_running(pid: &str) -> bool {
    !state(pid).is_empty()
}

/// A script that fails if the process still has its files open.
fn has_ended(pid: &str) -> String {
    let pid = pid.trim();
    if cfg!(target_os = "linux") {
        format!("[ ! -e /proc/{pid}/fd/1 ]")
    } else {
        format!("! ps -o stat= -p {pid} | grep -qv '[ZE]'")
    }
}

#[test]
fn the_program_has_our_streams_and_environment_and_gives_the_exit_code() {
    let sandbox = Sandbox::new();
    let script = r#"tr a-z A-Z; echo "$UNWEDGE_DIR ${#UNWEDGE_SESSION} $HOME" >&2; exit 7"#;
    let ran = sandbox.feed(&["lock", "db", "--", "bash", "-c", script], b"hello");
    let expected = format!("{} 36 {}\n", sandbox.dir().display(), sandbox.home().display());
    assert_eq!((ran.code, &*ran.out, ran.err), (7, "HELLO", expected));
    assert_eq!(sandbox.lock(&["db"], "kill -TERM $$").finish().code, 143);
}

#[test]
fn each_failure_has_its_code_and_names_its_cause() {
    let (sandbox, _broker) = Sandbox::served();
    sandbox.run(&["lock", "db", "--", "no-such-program"]).fails(127, "not found");
    sandbox.run(&["lock", "db", "--", "/"]).fails(126, "directory");
    sandbox.run(&["lock", "db"]).fails(125, "PROGRAM");
    sandbox.run(&["lock", "db", "--slots", "0", "--", "true"]).fails(125, "--slots");
    sandbox.run(&["lock", "db", "--slots", "70000", "--", "true"]).fails(125, "65536");
    sandbox.run(&["lock", "db", "--parent", "nobody", "--", "true"]).fails(125, "nobody");
    sandbox.run(&["lock", "db", "--socket", "none.sock", "--", "true"]).fails(5, "none.sock");
    let nested = sandbox.lock(&["db"], "$U lock db -- true").finish();
    nested.fails(3, "Slot refused: it would deadlock");
    nested.fails(3, "from the `unwedge lock` around it");
    let background = "$U lock db --no-parent --timeout 300ms -- true";
    sandbox.lock(&["db"], background).finish().fails(124, "no slot of lock \"db\" within 300ms");
    sandbox.lock(&["db"], "$U lock db --slots 3 -- true").finish().fails(125, "size of 1, not 3");
    assert_eq!(sandbox.graph()["pools"], json!([]));
}

#[test]
fn five_dining_philosophers_end_with_exactly_one_refusal() {
    const DINNER: &str = r#"
        for n in 0 1 2 3 4; do
          $U lock fork$n --as philosopher$n -- bash -c '
            touch ~/seated.$0
            until [ $(ls ~/seated.* | wc -l) = 5 ]; do sleep 0.02; done
            $U lock fork$(( ($0 + 1) % 5 )) -- true' $n &
          diners+=($!)
        done
        for diner in ${diners[@]}; do wait $diner; echo $?; done >~/codes
        sort ~/codes | xargs"#;
    let (sandbox, _broker) = Sandbox::served();
    let ran = start(sandbox.command("bash").args(["-c", DINNER]).env("U", UNWEDGE)).finish();
    assert_eq!(ran.out, "0 0 0 0 3\n", "{ran:?}");
    assert_eq!(
        (ran.err.matches("refused").count(), ran.err.matches(" → philosopher").count()),
        (1, 5),
        "{ran:?}"
    );
}

#[test]
fn no_more_run_at_once_than_there_are_slots() {
    let (sandbox, _broker) = Sandbox::served();
    let script = format!("echo + >>~/log; {}; echo - >>~/log", until("go"));
    let all = [(); 6].map(|()| sandbox.lock(&["builds", "--slots", "2"], &script));
    sandbox.await_claims(2, 4);
    sandbox.await_lines("log", 2);
    sandbox.touch("go");
    assert_eq!(all.map(|it| it.finish().code), [0; 6]);
    let steps = sandbox.await_lines("log", 12);
    let running = steps.lines().scan(0, |count, step| {
        *count += if step == "+" { 1 } else { -1 };
        Some(*count)
    });
    assert_eq!(running.max(), Some(2));
}

#[test]
fn an_ask_inside_it_is_the_holder_waiting() {
    let (sandbox, _broker) = Sandbox::served();
    let _needy = sandbox.serve("needy", "$U lock db -- true");
    let ran = sandbox.lock(&["db", "--as", "lead"], "$U ask needy hello").finish();
    ran.fails(
        1,
        "(needy → lead → needy). needy waits for lock \"db\", held by lead; lead asks needy.",
    );

    let scribe = sandbox.serve("scribe", "echo from $UNWEDGE_FROM");
    assert_eq!(sandbox.lock(&["db", "--as", "lead"], "$U send scribe hi").finish().code, 0);
    eventually("it is labelled", || (scribe.printed("out") == "from lead\n").then_some(()));
}

#[test]
fn pools_show_in_every_form() {
    let (sandbox, _broker) = Sandbox::served();
    let _worker = sandbox.serve("worker", "$U lock builds --slots 2 -- true");
    let _first = sandbox.lock(&["builds", "--slots", "2", "--as", "one"], "sleep 600");
    sandbox.await_claims(1, 0);
    let _second = sandbox.lock(&["builds", "--slots", "2", "--as", "two"], "sleep 600");
    sandbox.await_claims(2, 0);
    let _ask = sandbox.start(&["ask", "--as", "user", "worker", "go"]);
    sandbox.await_claims(2, 1);

    let graph = sandbox.graph();
    let (pool, sessions) = (&graph["pools"][0], graph["sessions"].as_array().unwrap());
    assert_eq!((&pool["name"], &pool["slots"]), (&json!("builds"), &json!(2)));
    assert!(sessions.iter().any(|it| it["id"] == pool["holders"][1] && it["name"] == "two"));
    let top = "pool \"builds\" (2 of 2 slots) is held by one (bash -c …), two (bash -c …), and is holding up:";
    let tree =
        eventually(top, || Some(sandbox.run(&["graph"]).out).filter(|tree| tree.contains(top)));
    let shape: Vec<_> = tree.lines().map(|line| line.split("  ask, ").next().unwrap()).collect();
    assert_eq!(
        shape,
        [top, "└─ worker  number 1 in line", "   └─ user", "", "In no wait: one, two"]
    );
    assert!(sandbox.run(&["list"]).out.contains(" pool \"builds\" "));
    let dot = sandbox.run(&["graph", "--dot"]).out;
    for part in
        [r#"n4 [label="pool \"builds\" (2 of 2 slots)", shape=hexagon]"#, "n0 -> n4", "n4 -> n2"]
    {
        assert!(dot.contains(part), "{dot}");
    }
    let mermaid = sandbox.run(&["graph", "--mermaid"]).out;
    assert!(
        mermaid.contains("n4{{\"pool #34;builds") && mermaid.contains("n4 -->|\"held by\"| n1")
    );
}

#[test]
fn a_holder_outlasts_a_killed_broker_and_keeps_the_next_out() {
    let (sandbox, mut broker) = Sandbox::served();
    let script =
        format!("echo in >>~/log; {}; $U lock db -- true; echo out $? >>~/log", until("go"));
    let holder = sandbox.lock(&["db"], &script);
    sandbox.await_lines("log", 1);
    let marker = sandbox.dir().join("slots-held");
    std::fs::remove_file(&marker).unwrap();
    eventually("the marker is back", || marker.exists().then_some(()));
    broker.signal(Signal::KILL);
    broker.finish();
    let _broker = sandbox.broker(&[]);
    let next = sandbox.lock(&["db"], "echo next >>~/log");
    sandbox.await_claims(1, 1);
    sandbox.touch("go");
    assert_eq!([holder, next].map(|it| it.finish().code), [0, 0]);
    // It is still the parent of what it runs.
    assert_eq!(sandbox.await_lines("log", 3), "in\nout 3\nnext\n");
}

#[test]
fn a_stopped_holder_keeps_its_slot_across_a_crash_and_nothing_else_waits_for_it() {
    let (sandbox, mut broker) = Sandbox::served();
    let mut holder = sandbox.lock(&["db"], &format!("echo >~/held; {}", until("go")));
    sandbox.await_lines("held", 1);
    holder.0.signal(Signal::STOP);
    broker.signal(Signal::KILL);
    broker.finish();
    let (started, mut broker) = (Instant::now(), sandbox.broker(&[]));
    let next = sandbox.lock(&["db"], "true");
    sandbox.lock(&["db", "--slots", "2"], "true").finish().fails(125, "size of 1, not 2");
    // This one waits only for the holders that the broker cannot know of.
    assert_eq!(sandbox.lock(&["other"], "true").finish().code, 0);
    assert!(started.elapsed() >= Duration::from_secs(3));
    sandbox.await_claims(1, 1);
    holder.0.signal(Signal::CONT);
    sandbox.touch("go");
    assert_eq!([holder, next].map(|it| it.finish().code), [0, 0]);

    eventually("nothing is left of them", || {
        let has_files = std::fs::read_dir(sandbox.dir().join("slots")).unwrap().count() > 0;
        (!has_files && !sandbox.dir().join("slots-held").exists()).then_some(())
    });
    broker.signal(Signal::KILL);
    broker.finish();
    let _broker = sandbox.broker(&[]);
    assert_eq!(sandbox.lock(&["db", "--timeout", "2500ms"], "true").finish().code, 0);
}

#[test]
fn waiters_outlast_a_restart_of_the_broker() {
    let (sandbox, mut broker) = Sandbox::served();
    let holder = sandbox.lock(&["db"], &until("go"));
    sandbox.await_claims(1, 0);
    let waiters = [(); 10].map(|()| sandbox.lock(&["db"], "mkdir ~/inside && rmdir ~/inside"));
    sandbox.await_claims(1, 10);
    broker.signal(Signal::KILL);
    broker.finish();
    let _broker = sandbox.broker(&[]);
    sandbox.await_claims(1, 10);
    sandbox.touch("go");
    assert_eq!((holder.finish().code, waiters.map(|it| it.finish().code)), (0, [0; 10]));
}

#[test]
fn a_holder_on_this_machine_keeps_its_slot_when_its_connection_is_cut() {
    let (sandbox, _broker) = Sandbox::served();
    let socket = sandbox.dir().join("tunnel.sock");
    let far_end = tunnel(&sandbox, &socket);
    let flags = ["db", "--socket", socket.to_str().unwrap()];
    let holder = sandbox.lock(&flags, &format!("echo >~/held; {}", until("go")));
    sandbox.await_lines("held", 1);
    far_end.recv().unwrap().shutdown(Shutdown::Both).unwrap();
    sandbox.lock(&["db", "--timeout", "4s"], "true").finish().fails(124, "no slot");
    sandbox.touch("go");
    assert_eq!((holder.finish().code, sandbox.lock(&["db"], "true").finish().code), (0, 0));
}

#[test]
fn a_remote_holder_stops_when_its_connection_goes_silent_and_only_then_does_its_slot_pass_on() {
    let (sandbox, _broker) = Sandbox::served();
    let socket = sandbox.home().join("tunnel.sock");
    let far_end = tunnel(&sandbox, &socket);
    let flags = ["db", "--socket", socket.to_str().unwrap()];
    let holder = sandbox.lock(&flags, "echo $$ >~/held; exec sleep 600");
    let pid = sandbox.await_lines("held", 1);
    let (next, cut) = (sandbox.lock(&["db"], "true"), Instant::now());
    far_end.recv().unwrap().shutdown(Shutdown::Both).unwrap();
    holder.finish().fails(5, "the broker does not answer");
    assert!(!is_running(pid.trim()));
    assert!(next.finish().code == 0 && cut.elapsed() >= Duration::from_secs(3));
}

#[test]
fn the_next_holder_comes_only_after_all_that_a_killed_one_had_started() {
    let (sandbox, _broker) = Sandbox::served();
    let child = "bash -c 'echo $$ >~/child; exec sleep 600'";
    for script in [format!("timeout 600 {child}; :"), format!("set -m; {child} & wait")] {
        let mut holder = sandbox.lock(&["db"], &script);
        let pid = sandbox.await_lines("child", 1);
        let next = sandbox.lock(&["db"], &has_ended(&pid));
        sandbox.await_claims(1, 1);
        holder.0.signal(Signal::KILL);
        assert_eq!(next.finish().code, 0, "{script}");
        std::fs::remove_file(sandbox.home().join("child")).unwrap();
    }
}

#[test]
fn a_job_in_the_background_holds_nothing_and_is_not_waited_for() {
    let work = "$U lock db -- true; echo $? >>~/codes";
    for job in [format!("({work}) &"), format!("bash -c '{work}' &")] {
        let (sandbox, _broker) = Sandbox::served();
        let outer = sandbox.lock(&["db"], &format!("{job} {}", until("go")));
        eventually("it waits, or is refused", || {
            let waits =
                sandbox.graph()["pools"][0]["queue"].as_array().is_some_and(|it| it.len() == 1);
            (waits || sandbox.home().join("codes").exists()).then_some(())
        });
        sandbox.touch("go");
        assert_eq!((outer.finish().code, &*sandbox.await_lines("codes", 1)), (0, "0\n"));
    }
}

#[test]
fn the_program_does_not_outlive_the_slot() {
    let (sandbox, mut broker) = Sandbox::served();
    let socket = sandbox.socket();
    let flags = ["db", "--socket", socket.to_str().unwrap()];
    let pids = |nth: usize| {
        Vec::from_iter(
            sandbox
                .await_lines("pids", nth + 1)
                .lines()
                .nth(nth)
                .unwrap()
                .split(' ')
                .map(String::from),
        )
    };

    let mut stopped = sandbox.lock(&flags, LINGERS);
    let running = pids(0);
    stopped.0.signal(Signal::TERM);
    assert_eq!((stopped.finish().code, running.iter().any(|it| is_running(it))), (143, false));

    let mut killed = sandbox.lock(&flags, LINGERS);
    let running = pids(1);
    if crate::common::HAS_LINUX_AIDS {
        eventually("it has taken charge of the group", || {
            let open = std::fs::read_dir(format!("/proc/{}/fd", killed.0.id())).unwrap().flatten();
            open.flat_map(|fd| std::fs::read_link(fd.path()))
                .find(|it| it.to_string_lossy().contains("pidfd"))
        });
    }
    killed.0.signal(Signal::KILL);
    eventually("the program ends", || (!is_running(&running[0])).then_some(()));
    eventually("its child ends", || (!is_running(&running[1])).then_some(()));

    // Away from the broker's folder, it has no lease.
    let socket = sandbox.home().join("far.sock");
    std::os::unix::fs::symlink(sandbox.socket(), &socket).unwrap();
    let flags = ["db", "--socket", socket.to_str().unwrap()];
    let stubborn = sandbox.lock(&flags, &format!("trap '' TERM; {LINGERS}"));
    let running = pids(2);
    broker.signal(Signal::KILL);
    stubborn.finish().fails(5, "the program was stopped");
    eventually("all have ended", || (!running.iter().any(|it| is_running(it))).then_some(()));
}

#[test]
fn on_a_terminal_the_program_reads_it_gets_ctrl_c_and_dies_with_us() {
    use std::io::Write;

    let (sandbox, _broker) = Sandbox::served();
    let script = "trap 'echo caught >>~/log' INT; echo $$ >>~/log
        while :; do read -r line </dev/tty && echo $line >>~/log; done";
    let args =
        [&WITH_DEFAULT_SIGNALS[..], &[UNWEDGE, "lock", "db", "--", "bash", "-c", script]].concat();
    let (mut lock, mut keys) = on_a_terminal(&sandbox, &args);
    let pid = sandbox.await_lines("log", 1);
    keys.write_all(b"typed\n").unwrap();
    sandbox.await_lines("log", 2);
    keys.write_all(b"\x03").unwrap();
    keys.write_all(b"more\n").unwrap();
    let log = sandbox.await_lines("log", 4);
    assert!(["typed\n", "caught\n", "more\n"].iter().all(|line| log.contains(line)), "{log}");
    sandbox.await_claims(1, 0);
    lock.signal(Signal::KILL);
    eventually("the program ends", || (!is_running(pid.trim())).then_some(()));
}

#[test]
fn ctrl_c_ends_the_script_around_it() {
    use std::io::Write;
    use std::os::unix::process::ExitStatusExt;

    let (sandbox, _broker) = Sandbox::served();
    let script = "$0 lock db -- bash -c 'echo >~/held; exec sleep 600'; exit 0";
    let shell = [&WITH_DEFAULT_SIGNALS[..], &["bash", "-c", script, UNWEDGE]].concat();
    let (mut shell, mut keys) = on_a_terminal(&sandbox, &shell);
    sandbox.await_lines("held", 1);
    keys.write_all(b"\x03").unwrap();
    assert_eq!(shell.finish().signal(), Some(2));
}

#[test]
fn ctrl_c_ends_a_child_in_another_group_before_the_slot_passes_on() {
    use std::io::Write;

    let (sandbox, _broker) = Sandbox::served();
    let script = "timeout 600 bash -c 'echo $$ >~/child; exec sleep 600' & wait";
    let args =
        [&WITH_DEFAULT_SIGNALS[..], &[UNWEDGE, "lock", "db", "--", "bash", "-c", script]].concat();
    let (_lock, mut keys) = on_a_terminal(&sandbox, &args);
    let pid = sandbox.await_lines("child", 1);
    let next = sandbox.lock(&["db"], &has_ended(&pid));
    sandbox.await_claims(1, 1);
    keys.write_all(b"\x03").unwrap();
    assert_eq!(next.finish().code, 0);
}

#[test]
fn what_a_killed_program_has_started_holds_the_slot_until_it_ends() {
    let (sandbox, _broker) = Sandbox::served();
    let script = format!("({}) & kill -KILL $$", until("go"));
    sandbox.lock(&["db"], &script).finish().fails(137, "the slot is held until");
    let next = sandbox.lock(&["db"], "true");
    sandbox.await_claims(1, 1);
    sandbox.touch("go");
    assert_eq!(next.finish().code, 0);
}

#[test]
fn a_program_is_not_taken_for_a_missing_name() {
    let (sandbox, _broker) = Sandbox::served();
    sandbox.run(&["lock", "--", "echo", "true"]).fails(125, "needs a name");
    assert_eq!(sandbox.run(&["lock", "db", "echo", "a", "--", "b"]).out, "a -- b\n");
    assert_eq!(sandbox.run(&["lock", "--", "-db", "echo", "a"]).out, "a\n");
}
