//! The line that a waiting ask shows on a terminal.

use std::fs::File;
use std::io::Read;

use crate::support::*;

fn read_on(screen: &mut File, shown: &mut String) {
    // It always ends in an error: there is nothing more for now, or the terminal has closed.
    let _ = screen.read_to_string(shown);
}

#[test]
fn it_shows_while_the_ask_waits_and_is_then_erased() {
    let (sandbox, _broker) = Sandbox::served();
    let _slow = sandbox.serve("slow", "until [ -e ~/go ]; do sleep 0.02; done");
    let (mut ask, mut screen) = on_a_terminal(&sandbox, &[UNWEDGE, "ask", "slow", "hi"]);
    let mut shown = String::new();
    eventually("the line shows", || {
        read_on(&mut screen, &mut shown);
        shown.contains("waiting for slow: ").then_some(())
    });
    std::fs::write(sandbox.home().join("go"), "").unwrap();
    assert!(ask.finish().success());
    read_on(&mut screen, &mut shown);
    assert!(shown.ends_with("\r\x1b[K"), "{shown:?}");
}

#[test]
fn a_background_job_shows_none_even_if_its_group_is_outside_its_pid_namespace() {
    const BEHIND: &str = "import os, subprocess, sys
os.tcsetpgrp(0, subprocess.Popen(['sleep', '600'], preexec_fn=os.setpgrp).pid)
sys.exit(subprocess.call(sys.argv[1:]))";
    let (sandbox, _broker) = Sandbox::served();
    let unshare = ["unshare", "--map-root-user", "--pid", "--kill-child"];
    let probe = sandbox.command(unshare[0]).args(&unshare[1..]).arg("true").output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        return eprintln!("skipped: this user cannot make a pid namespace");
    }
    let _slow = sandbox.serve("slow", "sleep 600");
    let ask = ["python3", "-c", BEHIND, UNWEDGE, "ask", "slow", "hi", "--timeout", "2s"];
    let (mut ask, mut screen) = on_a_terminal(&sandbox, &[&unshare[..], &ask].concat());
    let (code, mut shown) = (ask.finish().code(), String::new());
    read_on(&mut screen, &mut shown);
    assert!(code == Some(124) && !shown.contains('\x1b'), "{code:?}: {shown:?}");
}
