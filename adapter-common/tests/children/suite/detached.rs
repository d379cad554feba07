//! Daemons that detach fully: when they end, and how those that stay are named.

use super::*;

/// `daemon [ENV_ARG]...` returns once a daemon has detached, and is `sleep`.
pub(super) const DAEMON: &str = r#"daemon() {
        local pid=$(setsid env "$@" sleep 60 >/dev/null 2>&1 & echo $!)
        local name
        until [ "$name" = sleep ]; do
            { read name </proc/$pid/comm || read name < <(ps -o ucomm= -p $pid); } 2>/dev/null
        done
    }"#;

/// A script that returns once a daemon is up that passes for a shared broker.
pub(super) fn broker() -> String {
    let program = std::env::current_exe().unwrap();
    let idler = format!("IDLE=1 '{}' --exact support::idles", program.display());
    format!("(setsid env UNWEDGE_SHARED_BROKER=1 {idler} >/dev/null 2>&1 &); until [ -e up ]; do :; done")
}

const LINGER: Duration = Duration::from_millis(50);

fn with_daemons(site: &Site, script: &str) -> Command {
    site.shell(&format!("{DAEMON}; {script}"))
}

#[track_caller]
fn assert_names_what_is_left(report: &Report, site: &Site, count: usize) {
    let mut named = Vec::from_iter(report.kept().iter().map(|kept| kept.pid() as i32));
    let mut left = Vec::from_iter(site.processes().iter().map(|pid| pid.as_raw_pid()));
    named.sort_unstable();
    left.sort_unstable();
    assert_eq!((&named, left.len()), (&left, count), "{report:?}");
}

#[test]
fn a_daemon_ends_with_a_run_that_is_stopped_unless_it_is_kept() {
    for (detached, left) in [(Detached::default(), 0), (Detached::Kill, 0), (Detached::Keep, 1)] {
        let site = Site::new();
        let command = with_daemons(&site, "daemon; echo ready; exec sleep 60").detached(detached);
        let report = block_on(async { when_ready(command).await.cancel().await });
        check(&report, Outcome::Cancelled, "ready\n");
        assert_eq!(report.descendants_ended(), 1 - left);
        assert_names_what_is_left(&report, &site, left);
    }
}

#[test]
fn a_hangup_spares_daemons_unless_it_comes_during_a_pause() {
    use rustix::process::{Signal, kill_process};

    for (is_paused, left) in [(true, 0), (false, 1)] {
        let site = Site::new();
        let command = with_daemons(&site, "daemon; echo ready; exec sleep 60").linger(LINGER);
        let report = block_on(async {
            let running = when_ready(command).await;
            let child = support::pid(&running.id().to_string());
            if is_paused {
                running.pause().await;
            }
            // A kernel sends both to an orphaned group that has a stopped member.
            kill_process(child, Signal::HUP).unwrap();
            // On some, the first has been enough.
            let _ = kill_process(child, Signal::CONT);
            eventually("the child is dead", || !site.processes().contains(&child));
            running.cancel().await
        });
        assert_eq!(report.signal(), Some(1), "{report:?}");
        assert_names_what_is_left(&report, &site, left);
    }
}

#[test]
fn every_way_to_stop_a_run_takes_its_daemons() {
    let site = Site::new();
    let command = |rest: &str| with_daemons(&site, &format!("daemon -i; echo ready; {rest}"));
    for (command, outcome) in [
        (command("sleep 60").timeout(TIMEOUT), Outcome::TimedOut),
        (command("sleep 60").idle_timeout(TIMEOUT), Outcome::IdleTimedOut),
        (command("tail /dev/zero").max_memory(50 << 20), Outcome::MemoryExceeded),
    ] {
        check(&run(command), outcome, "ready\n");
        site.assert_empty();
    }
    drop(block_on(when_ready(command("sleep 60"))));
    eventually("a dropped run is gone", || site.processes().is_empty());
}

#[test]
fn a_daemon_is_found_without_its_variables() {
    let retitled = r#"setsid -f perl -e '$0 = "x" x 99999; open F, ">up"; sleep 60' >&- 2>&-
        until [ -e up ]; do :; done"#;
    for daemon in ["daemon -i", retitled] {
        let site = Site::new();
        let script = format!("{DAEMON}; {daemon}; echo ready; exec sleep 60");
        let mut prepared = std::process::Command::new("bash");
        prepared.args(["-c", &script]).current_dir(site.path(""));
        let on_terminal = site.shell(&script).pty(TerminalSize::default());
        for command in [site.shell(&script), prepared.into(), on_terminal] {
            let report = block_on(async { when_ready(command).await.cancel().await });
            assert_eq!(report.descendants_ended(), 1, "{daemon}: {report:?}");
            site.assert_empty();
            let _ = std::fs::remove_file(site.path("up"));
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_daemon_is_found_by_its_variables_where_the_limits_are_taken() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: the mark is in no limit");
    }
    let name = "a_daemon_is_found_by_its_variables_where_the_limits_are_taken";
    if let Some(host) = support::host(module_path!(), name) {
        let limited = ["bash", "-c", r#"ulimit -x 99 -R 999999 -m 9999999; exec "$0" "$@""#];
        return support::assert_passes(&mut support::wrapped(&limited, &host));
    }
    let site = Site::new();
    let command = with_daemons(&site, "daemon; ulimit -x; exec sleep 60");
    check(&block_on(async { when_ready(command).await.cancel().await }), Outcome::Cancelled, "99\n");
    site.assert_empty();
}

#[test]
#[cfg(target_os = "linux")]
fn a_daemon_that_has_changed_its_ids_is_found() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: the mark is in no limit");
    }
    use rustix::fs::{Gid, Uid};

    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can change ids");
    }
    let site = Site::new();
    if let Some(mut host) = support::host(module_path!(), "a_daemon_that_has_changed_its_ids_is_found") {
        // As `su` does, this one also resets its limits.
        let login = "ulimit -x unlimited -R unlimited -m unlimited; daemon setpriv --reuid 65534";
        let command = with_daemons(&site, &format!("{login}; echo; exec sleep 60"));
        assert_eq!(block_on(async { when_ready(command).await.cancel().await }).descendants_ended(), 1);

        // As `ssh-agent` is, this one is set-group-ID, which hides its limits from `prlimit`.
        assert!(run(site.shell("chmod 755 . && install -m 2755 /bin/sleep sleep")).success());
        return support::assert_passes(host.current_dir(site.path("")));
    }
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_gid(Gid::from_raw(65534)).unwrap();
    rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
    let command = Command::shell(format!("{DAEMON}; daemon PATH=.; echo; exec sleep 60"));
    let command = command.env("PATH", "/usr/bin:/bin");
    assert_eq!(block_on(async { when_ready(command).await.cancel().await }).descendants_ended(), 1);
}

#[test]
fn a_daemon_that_never_stops_forking_is_caught() {
    let site = Site::new();
    let script = "setsid -f perl -e 'open F, q(>up); fork and exit while time < $^T + 30' >&- 2>&-
        until [ -e up ]; do :; done; echo ready; exec sleep 60";
    // Each of its processes holds the pipe that it was started with, if only for a moment.
    let (reader, writer) = std::io::pipe().unwrap();
    let command = site.shell(&format!("exec 3<&0; {script}")).stdin_from(writer);
    let report = block_on(async { when_ready(command).await.cancel().await });
    check(&report, Outcome::Cancelled, "ready\n");
    rustix::io::ioctl_fionbio(&reader, true).unwrap();
    eventually("none is left", || rustix::io::read(&reader, &mut [0]) == Ok(0));
}

#[test]
fn one_that_detaches_during_the_grace_ends_too() {
    let site = Site::new();
    let script = "trap 'daemon -i; exit' TERM; echo ready; while :; do :; done";
    let command = with_daemons(&site, script).grace(TIMEOUT);
    check(&block_on(async { when_ready(command).await.cancel().await }), Outcome::Cancelled, "ready\n");
    site.assert_empty();
}

#[test]
fn after_the_childs_own_exit_a_daemon_is_named_unless_it_is_a_leftover() {
    for (detached, background, left) in [
        (Detached::default(), Background::Kill, 1),
        (Detached::Keep, Background::Kill, 1),
        (Detached::Kill, Background::Keep, 1),
        (Detached::Kill, Background::Kill, 0),
    ] {
        let site = Site::new();
        let command = with_daemons(&site, "daemon -i; exit 3").linger(LINGER);
        let report = run(command.detached(detached).background(background));
        check(&report, Outcome::Exited, "");
        assert_eq!((report.code(), report.descendants_ended()), (Some(3), 1 - left));
        assert_names_what_is_left(&report, &site, left);
    }
}

#[test]
fn ending_the_leftovers_of_a_run_that_exited_spares_its_daemon() {
    let site = Site::new();
    let report = run(with_daemons(&site, "daemon; sleep 61 &").linger(LINGER));
    assert_names_what_is_left(&report, &site, 1);
    let pid = report.kept()[0].pid();
    let line = "exited with code 0; ended 1 leftover process";
    assert_eq!(report.to_string(), format!("{line}; left 1 process running"));
    assert_eq!(
        format!("{report:#}"),
        format!("{line}; it was running sleep 61; left running: {pid} (sleep 60)")
    );
}

#[test]
fn a_daemon_that_was_stopped_on_purpose_is_not_continued() {
    let site = Site::new();
    let script = "pid=$(setsid bash -c 'kill -STOP $$; touch continued' >&- 2>&- & echo $!)
        until ps -o stat= -p $pid | grep -q T; do :; done; sleep 60 &";
    let report = run(site.shell(script).linger(LINGER));
    assert_names_what_is_left(&report, &site, 1);
    assert!(!site.path("continued").exists());
}

#[test]
fn what_was_kept_can_be_ended_later_with_all_that_it_has_started() {
    let (site, elsewhere) = (Site::new(), Site::new());
    let script = "daemon -i; (trap '' TERM; read <go; daemon -i; touch more; exec sleep 60) &";
    let other = run(with_daemons(&elsewhere, "daemon"));
    assert!(run(site.shell("mkfifo go")).success());
    let command = with_daemons(&site, script).background(Background::Keep);
    let report = run(command.linger(LINGER).grace(LINGER));
    assert_names_what_is_left(&report, &site, 2);
    std::fs::write(site.path("go"), "\n").unwrap();
    eventually("it has started more", || site.path("more").exists());

    let ended = block_on(report.end_kept());
    assert!(ended.escalated() && ended.descendants_ended() >= 3, "{ended:?}");
    site.assert_empty();
    assert_eq!(block_on(report.end_kept()).descendants_ended(), 0);
    assert_names_what_is_left(&other, &elsewhere, 1);
}

#[test]
fn a_process_with_a_copy_of_the_runs_variables_is_not_the_runs() {
    let (site, elsewhere) = (Site::new(), Site::new());
    let report = run(with_daemons(&site, "daemon; printf $UNWEDGE_MARKS"));
    let mut own = std::process::Command::new("setsid");
    own.args(["-f", "sleep", "60"]).current_dir(elsewhere.path(""));
    assert!(own.env("UNWEDGE_MARKS", report.stdout().text()).status().unwrap().success());
    assert_eq!(block_on(report.end_kept()).descendants_ended(), 1);
    assert_eq!(elsewhere.processes().len(), 1);
}

#[test]
fn a_shared_broker_is_spared_and_named() {
    let daemons = &format!("{}; daemon; echo ready", broker());
    let site = Site::new();
    let report = run(with_daemons(&site, daemons).detached(Detached::Kill).linger(LINGER));
    assert_eq!((report.outcome(), report.descendants_ended()), (Outcome::Exited, 1));
    assert_names_what_is_left(&report, &site, 1);
    assert_names_what_is_left(&block_on(report.end_kept()), &site, 1);

    let site = Site::new();
    let command = with_daemons(&site, &format!("{daemons}; exec sleep 60"));
    let report = block_on(async { when_ready(command).await.cancel().await });
    assert_eq!((report.outcome(), report.descendants_ended()), (Outcome::Cancelled, 1));
    assert_names_what_is_left(&report, &site, 1);
}

#[test]
fn a_daemon_that_a_run_inside_the_run_has_kept_ends_with_the_outer_one() {
    let name = "a_daemon_that_a_run_inside_the_run_has_kept_ends_with_the_outer_one";
    let Some(host) = support::host(module_path!(), name) else {
        assert_eq!(run(Command::shell(format!("{DAEMON}; daemon -i"))).kept().len(), 1);
        std::fs::write("ready", "").unwrap();
        return std::thread::sleep(AGES);
    };
    let site = Site::new();
    block_on(async {
        let running = Command::from(host).current_dir(site.path("")).spawn().unwrap();
        eventually("the inner run has ended", || site.path("ready").exists());
        assert_eq!(running.cancel().await.descendants_ended(), 1);
    });
    site.assert_empty();
}
