//! What is particular to a system that only lists its processes, as macOS does.

#![cfg(any(target_os = "macos", feature = "like-macos"))]

use std::process::Stdio;

use rustix::process::Pid;
use smol::block_on;
use unwedge_smol::{Command, Outcome, Running, WaitKind, why};

use crate::support::{self, AGES, Site, eventually};

/// Perl that drops one sign of its run. Each needs the module `POSIX`.
const DROP_TAG: &str = "POSIX::close($_) for 100..255;";
const DROP_VARIABLE: &str = "delete $ENV{UNWEDGE_MARKS};";

/// Perl that leaves the run's group, Unix session and pipes.
const DETACH: &str = "setsid; open STDOUT, '>/dev/null'; open STDERR, '>/dev/null';";

/// Perl that goes on as an orphan, whose parent no scan has seen.
const LOSE_PARENT: &str = "my $parent = $$; exit if fork; 1 while getppid == $parent;";

/// Starts a run whose child forks, and runs `perl` in the copy. Returns once that has made the file `up`.
fn start(site: &Site, perl: &str) -> Running {
    let code = format!("sleep 60, exit if fork; {perl}");
    let command = Command::new("perl").args(["-MPOSIX", "-e", &code]).timeout(AGES);
    let running = command.current_dir(site.path("")).env("HOST", host_program()).spawn().unwrap();
    eventually("it is up", || site.path("up").exists());
    running
}

fn host_program() -> std::path::PathBuf {
    std::env::current_exe().unwrap()
}

/// Perl that becomes a program of the system's own, whose variables are hidden.
const BECOME_SLEEP: &str = "exec '/bin/sh', '-c', ': >up; exec sleep 60'";

/// Perl that becomes a program whose variables show: this one, as [`support::idles`].
const BECOME_IDLER: &str = "$ENV{IDLE} = 1; exec $ENV{HOST}, '--exact', 'support::idles'";

/// How many processes are left after a cancel of such a run.
fn left_by(perl: &str) -> usize {
    let site = Site::new();
    let report = block_on(start(&site, perl).cancel());
    assert_eq!((report.outcome(), report.survivors()), (Outcome::Cancelled, &[][..]));
    site.processes().len()
}

#[test]
fn the_tag_alone_leads_to_a_daemon() {
    assert_eq!(left_by(&format!("{LOSE_PARENT} {DETACH} {DROP_VARIABLE} {BECOME_SLEEP}")), 0);
}

#[test]
fn the_variable_alone_leads_to_a_daemon() {
    assert_eq!(left_by(&format!("{LOSE_PARENT} {DETACH} {DROP_TAG} {BECOME_IDLER}")), 0);
}

#[test]
fn the_parent_alone_leads_to_a_process() {
    assert_eq!(left_by(&format!("{DETACH} {DROP_TAG} {DROP_VARIABLE} {BECOME_SLEEP}")), 0);
}

/// This is the limit that the docs state. It also shows that the tests above have left only one sign each.
#[test]
fn a_daemon_that_has_lost_all_three_signs_escapes() {
    let perl = format!("{LOSE_PARENT} {DETACH} {DROP_TAG} {DROP_VARIABLE} {BECOME_IDLER}");
    assert_eq!(left_by(&perl), 1);
}

#[test]
fn a_stranger_with_the_runs_variable_or_another_runs_tag_is_never_signalled() {
    let (site, elsewhere, other_site) = (Site::new(), Site::new(), Site::new());
    let running = start(&site, "open F, '>marks'; syswrite F, $ENV{UNWEDGE_MARKS}; open F, '>up'");
    let other = start(&other_site, &format!("{LOSE_PARENT} {DETACH} {BECOME_SLEEP}"));

    let mut stranger = std::process::Command::new(host_program());
    stranger.args(["--exact", "support::idles"]).env("IDLE", "1").stdout(Stdio::null());
    stranger.env("UNWEDGE_MARKS", std::fs::read_to_string(site.path("marks")).unwrap());
    let mut stranger = stranger.current_dir(elsewhere.path("")).spawn().unwrap();
    eventually("the stranger is up", || elsewhere.path("up").exists());

    block_on(running.cancel());
    site.assert_empty();
    assert_eq!((other_site.processes().len(), other.is_finished()), (2, false));
    eventually("it is neither dead nor stopped", || support::is_asleep(Pid::from_child(&stranger)));
    stranger.kill().unwrap();
    stranger.wait().unwrap();
}

#[test]
fn a_diagnosis_tells_work_from_a_stop_and_guesses_nothing_of_a_sleep() {
    for (script, kind) in [
        ("while :; do :; done", WaitKind::Cpu),
        ("kill -STOP $$", WaitKind::Stopped),
        ("exec sleep 60", WaitKind::Unknown),
    ] {
        let running = Command::shell(script).timeout(AGES * 2).spawn().unwrap();
        let is_right = |diagnosis: unwedge_smol::Diagnosis| matches!(diagnosis.processes(), [process] if process.waiting_for().kind() == kind);
        eventually(&format!("the run tells of {kind:?}"), || is_right(block_on(running.why())));
        eventually("`why` tells the same", || is_right(block_on(why(running.id())).unwrap()));

        let report = block_on(running.cancel());
        // On a crowded machine, one look may find that a busy process has had no turn.
        let reported = report.running()[0].waiting_for().kind();
        assert!(reported == kind || (kind, reported) == (WaitKind::Cpu, WaitKind::Unknown));
    }
}

/// The inner host is killed with no grace, so only its keeper can delete its folder.
#[test]
fn a_keeper_inside_a_run_is_left_to_do_its_work() {
    let name = "a_keeper_inside_a_run_is_left_to_do_its_work";
    let Some(host) = support::host(module_path!(), name) else {
        let shell = unwedge_smol::Shell::new();
        return drop(block_on(shell.command("touch up; sleep 60").run()));
    };
    let (site, temporary) = (Site::new(), Site::new());
    let files = || std::fs::read_dir(temporary.path("")).unwrap().count();
    let command = Command::from(host).current_dir(site.path("")).env("TMPDIR", temporary.path(""));
    let running = command.spawn().unwrap();
    eventually("the inner run is up", || site.path("up").exists());
    let inner_host = support::pid(&running.id().to_string());
    eventually("its keeper sleeps", || {
        support::keeper_of(inner_host).is_some_and(support::is_asleep)
    });
    assert_eq!(files(), 1);

    drop(running);
    eventually("the folder is deleted", || files() == 0);
    eventually("all have ended", || site.processes().is_empty());
}

/// On macOS, a pipe's id can pass to another pipe once the run has finished.
#[test]
fn a_job_that_only_its_pipes_attach_ends_with_the_host() {
    let name = "a_job_that_only_its_pipes_attach_ends_with_the_host";
    let Some(mut host) = support::host(module_path!(), name) else {
        let shell = unwedge_smol::Shell::new();
        let job = "setsid sh -c ': >up; exec sleep 60' & until [ -e up ]; do :; done";
        assert_eq!(block_on(shell.command(job).run()).unwrap().kept().len(), 1);
        std::process::exit(7);
    };
    let site = Site::new();
    assert_eq!(host.current_dir(site.path("")).output().unwrap().status.code(), Some(7));
    site.assert_empty();
}
