//! What becomes of the program's processes when the command is stopped, stalled or killed.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::*;

/// It prints the pid of a daemon that has dropped its variables.
const DAEMON: &str = "setsid -f env -i sh -c 'echo $$; exec sleep 60 >&- 2>&-' | cat";

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

fn pid(text: &str) -> Pid {
    Pid::from_raw(text.trim().parse().unwrap()).unwrap()
}

pub fn end(text: &str) {
    kill_process(pid(text), Signal::KILL).unwrap();
}

fn keeper_of(command: &Child) -> String {
    let arguments = ["-f", "^run/keeper", "-P", &command.id().to_string()];
    let find = || Command::new("pgrep").args(arguments).output().unwrap().stdout;
    eventually("the keeper has its name", || !find().is_empty());
    String::from_utf8(find()).unwrap().trim().into()
}

#[test]
fn a_daemon_ends_with_a_run_that_is_stopped_and_is_named_otherwise() {
    let site = Site::new();
    let stopped = format!("{DAEMON}; kill $PPID; exec sleep 60");
    let ran = finish(&mut site.bash("", &stopped));
    assert_eq!((ran.code, &*state(&ran.stdout)), (143, ""), "{ran:?}");

    for (flags, script) in
        [("--json --detached keep", &*stopped), ("--json --detached auto", DAEMON)]
    {
        let report = finish(&mut site.bash(flags, script)).json();
        let pid = report["stdout"]["text"].as_str().unwrap().trim();
        assert_ne!(state(pid), "");
        end(pid);
        assert_eq!(report["kept"][0]["pid"].to_string(), pid);
    }

    let ran = finish(&mut site.bash("", DAEMON));
    end(&ran.stdout);
    let line = format!("unwedge: exited with code 0; left running: {} (", ran.stdout.trim());
    assert!(ran.stderr.starts_with(&line), "{ran:?}");
}

#[test]
fn sigkill_to_the_command_ends_all_even_during_ctrl_z() {
    for is_suspended in [false, true] {
        let site = Site::new();
        // Each prints its pid once it has left the group: gVisor hangs up a stopped group that one leaves.
        let job = "sh -c 'echo $$; exec sleep 60'";
        let script = format!("{DAEMON}; setsid {job} & timeout 60 {job} & set -m; {job} & wait");
        let mut child = site.bash("", &script).process_group(0).spawn().unwrap();
        let pids = [(); 4].map(|()| first_line(&mut child));
        if is_suspended {
            signal(&child, Signal::TSTP);
            waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap();
        }
        assert!(pids.iter().all(|pid| !state(pid).is_empty()));
        signal(&child, Signal::KILL);
        child.wait().unwrap();
        eventually("all have ended", || pids.iter().all(|pid| state(pid).is_empty()));
    }
}

#[test]
fn it_stops_when_its_caller_has_died_and_nobody_will_read_the_report() {
    for flags in ["--json", ""] {
        let site = Site::new();
        let script =
            format!(r#"x=$("$0" run {flags} -- bash -c 'echo $$ >p; mv p pid; exec sleep 60'; :)"#);
        // The shell in between is the command's parent, and the outer one its reader.
        let script = script.replace("x=$(", "x=$(sh -c 'echo $PPID' >parent; ");
        let mut caller = site.command("bash");
        let mut caller =
            caller.args(["-c", &script, env!("CARGO_BIN_EXE_unwedge")]).spawn().unwrap();
        site.wait_for("pid");
        let read = |name| std::fs::read_to_string(site.path(name)).unwrap();
        caller.kill().unwrap();
        caller.wait().unwrap();
        end(&read("parent"));
        eventually("the program has ended", || state(&read("pid")).is_empty());
    }
}

#[test]
fn a_job_goes_on_without_its_caller_if_it_writes_to_a_file_and_without_its_reader_in_a_pipeline() {
    let site = Site::new();
    // Each outlasts two looks for the reader.
    let ran = site.around(
        r#"(nohup "$0" run --json -- sh -c 'sleep 1.2; touch job' >log 2>&1 &)
        "$0" run -- sh -c 'echo a; sleep 1.2; touch piped' 2>&1 | head -1"#,
    );
    assert_eq!((&*ran.stdout, site.path("piped").exists()), ("a\n", true));
    site.wait_for("job");
}

#[test]
fn a_command_that_was_stalled_gives_the_programs_own_outcome() {
    let site = Site::new();
    let script = "echo $$; until [ -e go ]; do sleep 0.01; done; exit 3";
    let mut child = site.bash("--timeout 1500ms --idle-timeout 1500ms", script).spawn().unwrap();
    let program = first_line(&mut child);
    signal(&child, Signal::STOP);
    waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap();
    std::fs::write(site.path("go"), "").unwrap();
    eventually("the program has exited", || state(&program).is_empty());
    // The stall must outlast the timeout.
    std::thread::sleep(Duration::from_millis(1500));
    signal(&child, Signal::CONT);
    assert_eq!(Ran::of(child), Ran::new(3, "", ""));
}

#[test]
fn in_a_run_inside_a_run_each_process_gets_sigterm_once() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: only Linux can record in a process that it has had SIGTERM");
    }
    // Whichever of the two is stopped first, and with one more between them.
    for (depth, target) in [(1, "outer"), (2, "outer"), (1, "both")] {
        let site = Site::new();
        let program = r#"$SIG{TERM} = sub { syswrite LOG, "term\n"; open T, ">got" };
            open LOG, ">log"; syswrite STDOUT, getppid . "\n"; sleep 60 while 1"#;
        let mut command = site.run("--grace 1s --");
        for _ in 0..depth {
            command.args([env!("CARGO_BIN_EXE_unwedge"), "run", "--grace", "1m", "--"]);
        }
        let mut child = command.args(["perl", "-e", program]).spawn().unwrap();
        let inner = first_line(&mut child);
        if target == "both" {
            kill_process(pid(&inner), Signal::TERM).unwrap();
            site.wait_for("got");
        }
        signal(&child, Signal::TERM);
        let ran = Ran::of(child);
        assert!(ran.code == 143 && !ran.stderr.contains("could not end"), "{ran:?}");
        assert_eq!(
            std::fs::read_to_string(site.path("log")).unwrap(),
            "term\n",
            "{depth}, {target}"
        );
    }
}

#[test]
fn the_daemon_of_a_program_that_exited_outlives_a_command_that_stalled_and_was_killed() {
    let site = Site::new();
    let script = format!("{DAEMON}; echo $$; until [ -e go ]; do sleep 0.01; done");
    let mut child = site.bash("", &script).spawn().unwrap();
    let [daemon, program] = [(); 2].map(|()| first_line(&mut child));
    let keeper = keeper_of(&child);
    signal(&child, Signal::STOP);
    waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap();
    std::fs::write(site.path("go"), "").unwrap();
    eventually("the program has exited", || state(&program).is_empty());
    // The keeper needs two of its checks, a quarter of a second apart, and tells nobody of them.
    std::thread::sleep(Duration::from_secs(2));
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    eventually("the keeper has exited", || state(&keeper).is_empty());
    assert_ne!(state(&daemon), "");
    end(&daemon);
}

#[test]
fn ctrl_z_does_not_stop_a_leftover_that_is_kept() {
    let site = Site::new();
    let mut command =
        site.bash("--background keep --linger 1m", "setsid sleep 60 & echo $!; echo $$");
    let mut child = command.process_group(0).spawn().unwrap();
    let [leftover, program] = [(); 2].map(|()| first_line(&mut child));
    eventually("the program has exited", || state(&program).is_empty());
    signal(&child, Signal::TSTP);
    waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap();
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    let left = state(&leftover);
    end(&leftover);
    assert!(left.starts_with(['S', 'R', 'D']), "{left}");
}

#[test]
fn the_keeper_has_none_of_the_commands_name_or_arguments() {
    let site = Site::new();
    let mut child = site.bash("", "echo; exec sleep 60").spawn().unwrap();
    first_line(&mut child);
    let keeper = keeper_of(&child);
    let show = |column| finish(site.command("ps").args(["-o", column, "-p", &keeper])).stdout;
    assert_eq!(show("args=").trim(), "run/keeper");
    assert_eq!(show("comm=").trim(), "run/keeper");
    signal(&child, Signal::TERM);
    child.wait().unwrap();
}

#[test]
fn a_process_that_starts_in_an_inner_runs_grace_gets_the_outer_runs_sigterm() {
    let site = Site::new();
    let program = r#"$SIG{TERM} = sub {
            return if fork; $SIG{TERM} = sub { open T, ">term"; exit }; open T, ">forked";
            sigprocmask SIG_SETMASK, POSIX::SigSet->new; sleep 60 };
        syswrite STDOUT, getppid . "\n"; sleep 60 while 1"#;
    let mut command = site.run("--grace 1s --");
    command.args([env!("CARGO_BIN_EXE_unwedge"), "run", "--grace", "1m", "--"]);
    let mut child = command.args(["perl", "-MPOSIX", "-e", program]).spawn().unwrap();
    let inner = first_line(&mut child);
    kill_process(pid(&inner), Signal::TERM).unwrap();
    site.wait_for("forked");
    signal(&child, Signal::TERM);
    child.wait().unwrap();
    assert!(site.path("term").exists());
}

#[test]
fn a_stuck_scan_is_reported_even_if_the_child_succeeds() {
    // The scan blocks at the job's `stat`, which is a FIFO in a mount namespace of the run's own.
    let block = "mkfifo fifo; mount --bind fifo /proc/$(<pid)/stat";
    let unshared = |site: &Site, script: &str| {
        let mut unshare = site.command("unshare");
        unshare.args(["--map-root-user", "--mount", "bash", "-c", script]);
        unshare
    };
    let probe_site = Site::new();
    let probe = unshared(&probe_site, &format!("echo $$ >pid; {block}")).output();
    if !HAS_LINUX_AIDS || !probe.is_ok_and(|probe| probe.status.success()) {
        return eprintln!("skipped: no scan can be made to block");
    }

    let child = format!("sleep 60 >&- 2>&- & echo $! >pid; {block}");
    let script =
        r#""$0" run --background keep $1 -- bash -c "$2"; code=$?; kill $(<pid); exit $code"#;
    let runs = ["", "--json"].map(|flag| {
        let site = Site::new();
        let arguments = [env!("CARGO_BIN_EXE_unwedge"), flag, &child];
        (unshared(&site, script).args(arguments).spawn().unwrap(), site)
    });
    let [plain, json] = runs.map(|(run, _site)| Ran::of(run));

    let line =
        "exited with code 0; a scan for its processes is stuck, so others may still be running";
    assert_eq!(plain, Ran::new(0, "", &format!("unwedge: {line}\n")));
    assert_eq!(json.json()["incomplete"], true);
}
