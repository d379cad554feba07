//! Daemons that detach fully, in runs that do not let them.

use std::process::Stdio;

use super::*;

/// It returns once the daemon has detached, and is `sleep`.
const DAEMON: &str = r#"daemon() {
        local pid=$(setsid env "$@" sleep 60 >/dev/null 2>&1 & echo $!)
        until [ "$(</proc/$pid/comm)" = sleep ]; do :; done
    }"#;

fn with_daemons(site: &Site, script: &str) -> Command {
    site.shell(&format!("{DAEMON}; {script}")).detached(Detached::Kill)
}

#[test]
fn a_daemon_ends_with_a_run_that_is_stopped_unless_it_is_kept() {
    for (detached, left) in [(Detached::Keep, 1), (Detached::Kill, 0)] {
        let site = Site::new();
        let command = with_daemons(&site, "daemon; echo ready; exec sleep 60").detached(detached);
        let report = block_on(async { when_ready(command).await.cancel().await });
        check(&report, Outcome::Cancelled, "ready\n");
        assert_eq!((site.processes().len(), report.descendants_ended()), (left, 1 - left));
    }
}

#[test]
fn a_daemon_is_a_leftover_after_the_childs_exit() {
    for (background, left) in [(Background::Keep, 1), (Background::Kill, 0)] {
        let site = Site::new();
        let command = with_daemons(&site, "daemon; exit 3").linger(Duration::from_millis(50));
        let report = run(command.background(background));
        check(&report, Outcome::Exited, "");
        assert_eq!((report.code(), report.descendants_ended()), (Some(3), 1 - left));
        assert_eq!(site.processes().len(), left);
    }
}

#[test]
fn the_child_is_as_in_any_other_run() {
    let site = Site::new();
    block_on(async {
        let command = with_daemons(&site, "cat; echo $$; kill -USR1 0").stdin("in ");
        let running = command.linger(AGES).spawn().unwrap();
        let report = running.wait().await;
        check(&report, Outcome::Signaled, &format!("in {}\n", running.id()));
        let missing = Command::new("./missing").detached(Detached::Kill).run().await;
        assert!(matches!(missing, Err(SpawnError::NotFound { .. })), "{missing:?}");
    });
}

#[test]
fn a_shared_broker_is_spared() {
    let site = Site::new();
    let command = with_daemons(&site, "daemon UNWEDGE_SHARED_BROKER=1; daemon");
    let report = run(command.linger(Duration::from_millis(50)));
    check(&report, Outcome::Exited, "");
    assert_eq!((site.processes().len(), report.descendants_ended()), (1, 1));
}

#[test]
fn daemons_die_with_the_host() {
    let Some(mut host) = support::host(module_path!(), "daemons_die_with_the_host") else {
        let script = format!("{DAEMON}; trap '' TERM; daemon; touch ready; sleep 60");
        return drop(run(Command::shell(script).detached(Detached::Kill)));
    };
    let site = Site::new();
    let mut host = host.current_dir(site.path("")).stdout(Stdio::null()).spawn().unwrap();
    eventually("the daemon runs", || site.path("ready").exists());
    host.kill().unwrap();
    host.wait().unwrap();
    eventually("all are dead", || site.processes().is_empty());
}
