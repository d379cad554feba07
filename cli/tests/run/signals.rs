//! Signals to the command, and what it inherits of them.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::*;

#[test]
fn a_signal_to_the_command_is_a_cancel_with_the_usual_grace() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 129)] {
        let site = Site::new();
        let script = "trap 'echo bye; exit' TERM; (echo ready; exec sleep 60) & wait";
        let mut command = site.command(WITH_DEFAULT_SIGNALS[0]);
        command.args(&WITH_DEFAULT_SIGNALS[1..]).arg(env!("CARGO_BIN_EXE_unwedge"));
        let mut child = command.args(["run", "--", "bash", "-c", script]).spawn().unwrap();
        assert_eq!(first_line(&mut child), "ready\n");
        kill_process(Pid::from_child(&child), signal).unwrap();
        let ran = Ran::of(child);
        assert_eq!((ran.code, &*ran.stdout), (code, "bye\n"));
        assert!(ran.stderr.starts_with("unwedge: cancelled after "), "{ran:?}");
    }
}

#[test]
fn the_code_survives_a_parent_that_ignores_sigchld() {
    let ran = Site::new().around(r#"trap '' CHLD; exec "$0" run -- bash -c 'exit 3'"#);
    assert_eq!(ran, Ran::new(3, "", ""));
}

#[test]
fn ctrl_z_stops_and_resumes_the_program_with_the_command() {
    let site = Site::new();
    let script = "echo $$; until [ -e go ]; do :; done; echo done";
    let mut child = site.bash("--timeout 2s", script).process_group(0).spawn().unwrap();
    let (program, command) = (first_line(&mut child), Pid::from_child(&child));
    kill_process(command, Signal::TSTP).unwrap();
    let (_, status) = waitpid(Some(command), WaitOptions::UNTRACED).unwrap().unwrap();
    assert_eq!(status.stopping_signal(), Some(Signal::TSTP.as_raw()));
    std::fs::write(site.path("go"), "").unwrap();
    // The time for which it is stopped must not count.
    std::thread::sleep(Duration::from_secs(2));
    let state = finish(site.command("ps").args(["-o", "stat=", "-p", program.trim()])).stdout;
    kill_process(command, Signal::CONT).unwrap();
    assert_eq!((&state[..1], Ran::of(child)), ("T", Ran::new(0, "done\n", "")));
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let ran =
        Site::new().around(r#"nohup "$0" run -- bash -c 'kill -HUP $PPID; sleep .2; echo on'"#);
    assert_eq!(ran, Ran::new(0, "on\n", ""));
}

#[test]
fn a_limit_on_files_cuts_the_spill() {
    let ran = Site::new().around(r#"ulimit -f 4; "$0" run --json --spill log -- seq 99999"#);
    let spill = &ran.json()["spill"];
    assert_eq!((ran.code, &spill["bytes"], &spill["truncated"]), (0, &4096.into(), &true.into()));
}

#[test]
#[cfg(target_os = "linux")]
fn as_the_first_process_it_reaps_orphans_and_keeps_the_code() {
    let (site, unshare) = (Site::new(), "unshare --map-root-user --pid --kill-child --mount-proc");
    if site.around(&format!("{unshare} true")).code != 0 {
        return eprintln!("skipped: this user cannot make a pid namespace");
    }
    let script = "for _ in {1..20}; do
            pid=$(sleep .01 & echo $!); while [ -e /proc/$pid ]; do sleep .01; done
        done; exit $((PPID + 2))";
    let ran = site.around(&format!(r#"{unshare} "$0" run --timeout 20s -- bash -c '{script}'"#));
    assert_eq!(ran, Ran::new(3, "", ""));
}
