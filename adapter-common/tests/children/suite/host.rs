//! The process that runs the child: its terminal, its threads and its rights.

use std::fs::File;
use std::os::unix::process::CommandExt;

use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::tcgetattr;

use super::*;

#[test]
fn the_child_has_no_terminal() {
    if let Some(mut host) = support::host(module_path!(), "the_child_has_no_terminal") {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let screen = open("/dev/ptmx", flags, Mode::empty()).unwrap();
        grantpt(&screen).unwrap();
        unlockpt(&screen).unwrap();
        let terminal = open(ptsname(&screen, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        let modes = tcgetattr(&terminal).unwrap().local_modes;
        support::assert_passes(host.stdin(terminal.try_clone().unwrap()));
        // macOS revokes a terminal when the leader of its Unix session exits.
        if cfg!(target_os = "linux") {
            assert_eq!(tcgetattr(&terminal).unwrap().local_modes, modes);
            assert_eq!(rustix::io::ioctl_fionread(&screen), Ok(0));
        }
        return;
    }
    rustix::process::setsid().unwrap();
    rustix::process::ioctl_tiocsctty(std::io::stdin()).unwrap();

    let script = "stty -echo </dev/tty; echo Password: >/dev/tty; read x </dev/tty";
    let mut own = std::process::Command::new("bash");
    own.args(["-c", script]).process_group(0);
    for command in [Command::shell(script), own.into()] {
        let report = run(command.timeout(AGES));
        assert_eq!((report.outcome(), report.code()), (Outcome::Exited, Some(1)), "{report:?}");
    }
    File::open("/dev/tty").expect("the host still has its terminal");
}

#[test]
fn the_child_outlives_the_thread_that_spawned_it() {
    let site = Site::new();
    block_on(async {
        let command = site.shell("until [ -e go ]; do sleep 0.01; done; echo alive");
        let runtime = tokio::runtime::Handle::try_current();
        let spawner = std::thread::spawn(move || {
            let _inside = runtime.as_ref().map(|runtime| runtime.enter());
            command.spawn().unwrap()
        });
        let running = spawner.join().unwrap();
        std::fs::write(site.path("go"), "").unwrap();
        check(&running.wait().await, Outcome::Exited, "alive\n");
    });
}

#[test]
fn a_kept_leftover_outlives_the_host() {
    let Some(mut host) = support::host(module_path!(), "a_kept_leftover_outlives_the_host") else {
        let script = "(until [ -e go ]; do sleep 0.02; done; echo tick && touch alive) &";
        return assert!(run(Command::shell(script).background(Background::Keep)).success());
    };
    let site = Site::new();
    support::assert_passes(host.current_dir(site.path("")));
    std::fs::write(site.path("go"), "").unwrap();
    eventually("the leftover has printed", || site.path("alive").exists());
}

/// As in a container whose first process is the host, and reaps no orphans.
#[test]
#[cfg(target_os = "linux")]
fn unreaped_orphans_do_not_count_as_alive() {
    if let Some(mut host) = support::host(module_path!(), "unreaped_orphans_do_not_count_as_alive")
    {
        return support::assert_passes(&mut host);
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    let site = Site::new();
    let report = run(site.shell("sleep 60 & setsid sleep 60 & exit").grace(AGES));
    check(&report, Outcome::Exited, "");
    assert_eq!((report.descendants_ended(), report.escalated()), (2, false));
    assert!(support::is_childless(), "the run's orphans are not reaped");
}

/// As under `nsenter`, or an init that makes no session: our group and session both read as 0.
#[test]
#[cfg(target_os = "linux")]
fn a_host_whose_session_began_outside_its_pid_namespace() {
    let name = "a_host_whose_session_began_outside_its_pid_namespace";
    if let Some(host) = support::host(module_path!(), name) {
        let unshare = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"];
        let probe = support::wrapped(&unshare, &std::process::Command::new("true")).output();
        if !probe.is_ok_and(|probe| probe.status.success()) {
            return eprintln!("skipped: this user cannot make a pid namespace");
        }
        return support::assert_passes(&mut support::wrapped(&unshare, &host));
    }
    let (site, script) = (Site::new(), "setsid sh -c 'echo ready; exec sleep 60' & wait");
    let mut own = std::process::Command::new("bash");
    own.args(["-c", script]).current_dir(site.path("")).process_group(0);
    for command in [site.shell(script), own.into()] {
        let report = block_on(async { when_ready(command).await.cancel().await });
        check(&report, Outcome::Cancelled, "ready\n");
        site.assert_empty();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_that_we_may_not_signal_is_reported_as_a_survivor() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: only root can start a process that it then may not signal");
    }
    let name = "a_child_that_we_may_not_signal_is_reported_as_a_survivor";
    if let Some(mut host) = support::host(module_path!(), name) {
        let site = Site::new();
        return support::assert_passes(host.current_dir(site.path("")));
    }
    let command = Command::shell("echo $$; exec sleep 60").timeout(TIMEOUT).grace(Duration::ZERO);
    let give_up_root = async { rustix::thread::set_thread_uid(rustix::fs::Uid::from_raw(65534)) };
    let (report, changed) = block_on(futures_lite::future::zip(command.run(), give_up_root));
    let (report, ()) = (report.unwrap(), changed.unwrap());
    assert_eq!((report.outcome(), report.signal()), (Outcome::TimedOut, None));
    assert_eq!(report.survivors(), [report.stdout().text().trim().parse::<u32>().unwrap()]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_member_that_proc_hides_is_still_killed() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: only `/proc` can hide a process");
    }
    use rustix::fs::{Gid, Uid};

    let name = "a_member_that_proc_hides_is_still_killed";
    if let Some(host) = support::host(module_path!(), name) {
        let mount = r#"mount -t proc -o hidepid=2 proc /proc && chmod 777 . && exec "$0" "$@""#;
        let hide = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", mount];
        let site = Site::new();
        let mut probe = support::wrapped(&hide, &std::process::Command::new("true"));
        if !probe.current_dir(site.path("")).output().is_ok_and(|probe| probe.status.success()) {
            return eprintln!("skipped: this user cannot mount /proc");
        }
        return support::assert_passes(support::wrapped(&hide, &host).current_dir(site.path("")));
    }
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_gid(Gid::from_raw(65534)).unwrap();
    rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
    // A program that cannot be read is not dumpable.
    let script = "install -m 111 /bin/sleep hidden; (trap '' TERM; exec ./hidden 60) >&- 2>&- &
        while [ -e /proc/$!/stat ]; do :; done; echo $!; wait";
    let command = Command::shell(script).env("PATH", "/bin:/usr/bin").grace(TIMEOUT).linger(AGES);
    let report = block_on(async { when_ready(command).await.cancel().await });
    let hidden = rustix::process::Pid::from_raw(report.stdout().text().trim().parse().unwrap());
    assert_eq!((report.escalated(), report.descendants_ended()), (true, 1), "{report:?}");
    assert_eq!(rustix::process::test_kill_process(hidden.unwrap()), Err(rustix::io::Errno::SRCH));
}
