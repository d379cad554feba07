//! `unwedge run` as a host: its console, its death and its exit code.

use std::os::windows::process::CommandExt;
use std::process::Stdio;

use crate::support::{DETACHED_PROCESS, Process, Site, eventually, summary, unruly};

const DETACHED_GRANDCHILD: &str = "child daemon hang end end touch:ready hang";

#[test]
fn a_tree_with_a_detached_grandchild_ends_at_its_timeout() {
    let site = Site::new();
    let mut host =
        site.start(&format!("run --timeout 8s --grace 200ms -- UNRULY {DETACHED_GRANDCHILD}"));
    eventually("only the grandchild is left beside the child", || {
        site.path("ready").exists() && site.alive() == 2
    });
    assert_eq!((host.exit_code(), site.alive()), (124, 0));
}

#[test]
fn a_tree_with_a_detached_grandchild_ends_at_its_hosts_death() {
    let site = Site::new();
    site.write("tree.cmd", format!("@\"{}\" %*\r\n", unruly()));
    for program in ["UNRULY", r".\tree", "UNWEDGE run -- UNRULY"] {
        let host = site
            .start(&format!("run -- {program} child daemon touch:grandchild hang end end hang"));
        eventually("the tree stands", || site.path("grandchild").exists() && site.alive() == 2);
        drop(host);
        eventually("the tree has ended", || site.alive() == 0);
        std::fs::remove_file(site.path("grandchild")).unwrap();
    }
}

#[test]
fn a_daemon_outlives_a_child_that_exits_and_is_named() {
    let site = Site::new();
    let report =
        site.json("run --json --grace 200ms --linger 2s -- UNRULY daemon hang end quiet hang end");
    assert_eq!(
        (&report["descendants_ended"], &report["kept"][0]["command"]),
        (&1.into(), &"unruly …".into())
    );
    assert_eq!(site.alive(), 1);

    let report = site.json("run --json --detached kill -- UNRULY daemon hang end");
    assert_eq!((&report["descendants_ended"], site.alive()), (&1.into(), 1));
}

#[test]
fn a_host_without_a_console_ends_all_that_is_left() {
    let site = Site::new();
    let mut host = site.unwedge("run -- UNRULY daemon hang end say:done");
    let (code, output) = summary(host.creation_flags(DETACHED_PROCESS).output().unwrap());
    assert!(
        output.starts_with("done\nunwedge: exited with code 0; ended 1 leftover process"),
        "{output}"
    );
    assert_eq!((code, site.alive()), (0, 0));
}

#[test]
fn a_kept_leftover_can_write_after_its_host_has_exited() {
    let site = Site::new();
    assert_eq!(site.start("run --background keep -- UNRULY child tick:ticks end").exit_code(), 0);
    site.await_file("ticks");
    let ticks = || site.path("ticks").metadata().unwrap().len();
    let at_the_exit = ticks();
    eventually("it goes on", || ticks() > at_the_exit + 20);
}

#[test]
fn a_child_gets_ctrl_break_and_its_grace() {
    let site = Site::new();
    let report = site.json("run --json --idle-timeout 3s --grace 1m -- UNRULY catch say:clean");
    assert_eq!((&report["stdout"]["text"], &report["code"]), (&"ready\nclean\n".into(), &0.into()));
    let report = site.json("run --json --idle-timeout 3s --grace 1s -- UNRULY catch hang");
    assert_eq!((&report["escalated"], &report["code"]), (&true.into(), &137.into()));
}

#[test]
fn output_in_the_consoles_code_page_is_decoded_beside_utf8() {
    let site = Site::new();
    site.write(
        "greet.cmd",
        format!("@chcp 850 >nul\r\n@\"{}\" \"bytes:67,72,81,6e,0a,e2,9c,93,0a\"\r\n", unruly()),
    );
    for flags in ["--json", "--json --clean"] {
        assert_eq!(site.json(&format!(r"run {flags} -- .\greet"))["stdout"]["text"], "grün\n✓\n");
    }
    let raw = site.unwedge(r"run -- .\greet").output().unwrap().stdout;
    assert_eq!(raw, b"gr\x81n\n\xe2\x9c\x93\n");
}

#[test]
fn the_exit_code_passes_whole() {
    let site = Site::new();
    assert_eq!(site.output("run -- UNRULY exit:3010").0, 3010);
    assert_eq!(site.output("run -- no-such-program").0, 127);
}

#[test]
fn a_reader_that_leaves_ends_the_run() {
    let site = Site::new();
    let mut command = site.unwedge("run --json --grace 200ms -- UNRULY touch:ready hang");
    let mut host = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    site.await_file("ready");
    host.0.stdout = None;
    assert_eq!((host.exit_code(), site.alive()), (141, 0));
}

#[test]
fn what_needs_unix_is_refused() {
    let site = Site::new();
    let why = format!("why {}", std::process::id());
    for (line, cause) in [
        ("shell -- -c true", "needs Unix"),
        (&why, "does not tell"),
        ("run --pty -- UNRULY", "terminal"),
    ] {
        let (code, output) = site.output(line);
        assert!(code != 0 && output.contains(cause), "{output}");
    }
}
