//! The host's death, and the keeper that outlives it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

use super::detached::{DAEMON, broker};
use super::*;

/// Processes in the child's group, in others, in other sessions, and fully detached.
const TREE: &str = "trap '' TERM HUP; sleep 600 & daemon -i; (setsid sleep 600 &)
    setsid sleep 600 >&- 2>&- & timeout 600 sleep 600 & set -m; sleep 600 & echo ready; wait";

fn tree() -> Command {
    Command::shell(format!("{DAEMON}; {TREE}"))
}

/// In the host: says that it is ready, and stalls.
fn await_death() {
    std::fs::write("ready", "").unwrap();
    std::thread::sleep(AGES * 2);
}

fn start(mut host: std::process::Command, site: &Site) -> Child {
    host.current_dir(site.path("")).stdout(Stdio::null()).process_group(0);
    let host = host.spawn().unwrap();
    eventually("the host is ready", || site.path("ready").exists());
    host
}

/// A keeper that is forked takes its name only once it runs.
fn await_keeper_of(host: Pid) -> Pid {
    eventually("it has a keeper", || support::keeper_of(host).is_some());
    support::keeper_of(host).unwrap()
}

/// Kills the host with its whole group, and waits until its keeper has done its work.
fn kill(mut host: Child) {
    let keeper = await_keeper_of(Pid::from_child(&host));
    kill_process_group(Pid::from_child(&host), Signal::KILL).unwrap();
    host.wait().unwrap();
    eventually("the keeper has exited", || !support::is_alive(keeper));
}

#[test]
fn all_die_with_the_host() {
    let Some(host) = support::host(module_path!(), "all_die_with_the_host") else {
        return block_on(async {
            let _runs = (when_ready(tree()).await, when_ready(tree().pty(TerminalSize::default())).await);
            await_death();
        });
    };
    let site = Site::new();
    let host = start(host, &site);
    assert!(site.processes().len() >= 15);
    kill(host);
    site.assert_empty();
}

#[test]
fn none_stays_stopped_if_the_host_dies_during_a_pause() {
    let name = "none_stays_stopped_if_the_host_dies_during_a_pause";
    let Some(host) = support::host(module_path!(), name) else {
        return block_on(async {
            let running = when_ready(tree()).await;
            running.pause().await;
            await_death();
        });
    };
    let site = Site::new();
    kill(start(host, &site));
    site.assert_empty();
}

#[test]
fn a_host_that_exits_waits_until_its_runs_are_gone() {
    let Some(mut host) = support::host(module_path!(), "a_host_that_exits_waits_until_its_runs_are_gone") else {
        return block_on(async {
            let _running = when_ready(tree()).await;
            std::process::exit(7);
        });
    };
    let site = Site::new();
    assert_eq!(host.current_dir(site.path("")).output().unwrap().status.code(), Some(7));
    site.assert_empty();
}

#[test]
fn wanted_daemons_and_the_broker_outlive_the_host() {
    let Some(host) = support::host(module_path!(), "wanted_daemons_and_the_broker_outlive_the_host") else {
        let script = |rest: &str| Command::shell(format!("{DAEMON}; {rest}"));
        return block_on(async {
            script("daemon").run().await.unwrap();
            let _keeps = when_ready(script("daemon; echo; sleep 600").detached(Detached::Keep)).await;
            let _shares = when_ready(script(&format!("{}; echo; sleep 600", broker()))).await;
            // Its child has exited, and the run is waiting for a leftover.
            let lingers = when_ready(script("daemon; sleep 600 & echo").linger(AGES)).await;
            while support::exists(Pid::from_raw(lingers.id() as i32).unwrap()) {
                pause(Duration::from_millis(5)).await;
            }
            // It cannot be told before the driver is through with that exit.
            lingers.resume();
            await_death();
        });
    };
    let site = Site::new();
    kill(start(host, &site));
    let left = site.processes().into_iter().filter_map(native::command_line);
    let (brokers, daemons): (Vec<_>, Vec<_>) = left.partition(|line| line.ends_with("support::idles"));
    assert_eq!(daemons, ["sleep 60"; 3]);
    assert_eq!(brokers.len(), 1);
}

#[test]
fn a_keeper_that_was_killed_is_replaced_and_told_of_every_run() {
    let name = "a_keeper_that_was_killed_is_replaced_and_told_of_every_run";
    let Some(host) = support::host(module_path!(), name) else {
        return block_on(async {
            let _running = when_ready(tree()).await;
            let keeper = await_keeper_of(getpid());
            kill_process(keeper, Signal::KILL).unwrap();
            eventually("it is dead", || !support::is_alive(keeper));
            eventually("it is replaced", || support::keeper_of(getpid()).is_some());
            // This waits for the new one to be told.
            assert!(Command::new("true").run().await.unwrap().success());
            await_death();
        });
    };
    let site = Site::new();
    kill(start(host, &site));
    site.assert_empty();
}

#[test]
fn a_keeper_that_is_stopped_holds_up_no_run_for_long() {
    let name = "a_keeper_that_is_stopped_holds_up_no_run_for_long";
    if let Some(mut host) = support::host(module_path!(), name) {
        return support::assert_passes(&mut host);
    }
    assert!(run(Command::new("true")).success());
    let first = await_keeper_of(getpid());
    kill_process(first, Signal::STOP).unwrap();
    let start = std::time::Instant::now();
    while support::keeper_of(getpid()) == Some(first) {
        assert!(run(Command::new("true")).success() && start.elapsed() < AGES * 3);
    }
    assert!(!support::exists(first));
}

#[test]
#[cfg(target_os = "linux")]
fn the_keeper_holds_none_of_the_hosts_memory_or_descriptors() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: the keeper is a fork of its host");
    }
    let name = "the_keeper_holds_none_of_the_hosts_memory_or_descriptors";
    if let Some(mut host) = support::host(module_path!(), name) {
        return support::assert_passes(&mut host);
    }
    let _ballast = std::hint::black_box(vec![1_u8; 200 << 20]);
    let (_reader, _writer) = rustix::pipe::pipe().unwrap();
    assert!(run(Command::new("true")).success());
    let keeper = await_keeper_of(getpid());
    assert_eq!(std::fs::read_dir(format!("/proc/{keeper}/fd")).unwrap().count(), 1);
    let pages = std::fs::read_to_string(format!("/proc/{keeper}/statm")).unwrap();
    let resident: usize = pages.split(' ').nth(1).unwrap().parse().unwrap();
    assert!(resident * rustix::param::page_size() < 50 << 20, "{pages}");
}

#[test]
fn without_linuxs_aids_the_group_dies_with_the_host() {
    let name = "without_linuxs_aids_the_group_dies_with_the_host";
    let Some(host) = support::host(module_path!(), name) else {
        return block_on(async {
            let script = "trap '' TERM HUP; sleep 600 & echo ready; sleep 600";
            let _running = when_ready(Command::shell(script).portable()).await;
            await_death();
        });
    };
    let site = Site::new();
    kill(start(host, &site));
    site.assert_empty();
}
