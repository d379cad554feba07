//! Children that the runtime's own `Command` has spawned.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Ours,
    Own,
}

fn native_command(site: &Site, script: &str, group: Group) -> NativeCommand {
    let mut command = std::process::Command::new("bash");
    command.args(["-c", script]).current_dir(site.path(""));
    if group == Group::Own {
        command.process_group(0);
    }
    let mut command = NativeCommand::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

async fn appears(site: &Site, name: &str) {
    while !site.path(name).exists() {
        pause(Duration::from_millis(5)).await;
    }
}

#[test]
fn stdin_is_closed_and_both_streams_are_drained_and_capped() {
    let site = Site::new();
    let mut command = native_command(&site, "cat; seq 999999 >&2; echo ok; exit 3", Group::Ours);
    let report = block_on(async { adopt(command.spawn().unwrap()).max_output(4).await }).unwrap();
    check(&report, Outcome::Exited, "ok\n");
    assert_eq!((report.code(), report.stderr().total()), (Some(3), 6_888_888));
}

#[test]
fn its_tree_is_ended_and_our_own_group_is_never_signalled() {
    for group in [Group::Ours, Group::Own] {
        let (site, elsewhere) = (Site::new(), Site::new());
        let script = "(sleep 60 &); (trap '' TERM HUP; touch ready; exec sleep 60) >&- 2>&- & wait";
        block_on(async {
            let child = native_command(&site, script, group).spawn().unwrap();
            let _sibling = native_command(&elsewhere, "exec sleep 60", Group::Ours).spawn().unwrap();
            let adopted = adopt(child).grace(Duration::from_millis(100)).linger(AGES);
            let report = adopted.run_until(appears(&site, "ready")).await.unwrap();
            check(&report, Outcome::Cancelled, "");
            assert_eq!((report.signal(), report.descendants_ended(), report.escalated()), (Some(15), 2, true));
            assert_eq!((site.processes().len(), elsewhere.processes().len()), (0, 1));
        });
    }
}

#[test]
fn without_proc_one_in_our_group_still_times_out() {
    let site = Site::new();
    let mut command = native_command(&site, "echo hi; exec sleep 60", Group::Ours);
    let report = block_on(async { adopt(command.spawn().unwrap()).portable().timeout(TIMEOUT).await });
    check(&report.unwrap(), Outcome::TimedOut, "hi\n");
    site.assert_empty();
}

#[test]
fn one_that_was_reaped_gives_its_status_and_its_pipes_lead_to_leftovers() {
    let site = Site::new();
    block_on(async {
        let mut child = native_command(&site, "sleep 60 & echo hi; exit 3", Group::Ours).spawn().unwrap();
        reap(&mut child).await;
        let report = adopt(child).linger(Duration::from_millis(50)).await.unwrap();
        check(&report, Outcome::Exited, "hi\n");
        assert_eq!((report.code(), report.descendants_ended()), (Some(3), 1));
    });
    site.assert_empty();
}

#[test]
fn one_with_no_pipes_ends_when_it_exits() {
    let site = Site::new();
    let mut command = native_command(&site, "exit 3", Group::Own);
    command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let report = block_on(async { adopt(command.spawn().unwrap()).linger(AGES).await }).unwrap();
    check(&report, Outcome::Exited, "");
}

#[test]
fn dropping_the_future_kills_the_tree() {
    let site = Site::new();
    block_on(async {
        let child = native_command(&site, "trap '' TERM; sleep 60 & touch ready; wait", Group::Ours).spawn();
        let adopted = async { panic!("it ended: {:?}", adopt(child.unwrap()).await) };
        futures_lite::future::or(adopted, appears(&site, "ready")).await;
    });
    eventually("all are dead", || site.processes().is_empty());
}
