//! The library's runs. This is compiled once for each runtime.

use std::time::Duration;
use std::{env, fs};

use serde_json::Value;

use super::unwedge::*;
use super::{AsyncReadExt, AsyncWriteExt, block_on};
use crate::support::{AGES, Site, eventually, unruly};

const SHORT: Duration = Duration::from_millis(200);

fn steps(site: &Site, steps: &str) -> Command {
    Command::new(unruly()).args(steps.split(' ')).current_dir(site.path("")).timeout(AGES)
}

fn run(command: Command) -> Report {
    block_on(command.run()).unwrap()
}

async fn when_ready(command: Command) -> Running {
    let running = command.spawn().unwrap();
    running.chunks().read_until("ready", AGES).await.unwrap();
    running
}

#[track_caller]
fn check(report: &Report, outcome: Outcome, stdout: &str) {
    assert_eq!((report.outcome(), &*report.stdout().text()), (outcome, stdout), "{report:?}");
    assert!(report.duration() < AGES && report.survivors().is_empty(), "{report:?}");
}

fn printed(report: &Report) -> Value {
    serde_json::from_slice(report.stdout().bytes()).unwrap_or_else(|_| panic!("{report:?}"))
}

#[test]
fn a_report_has_both_streams_and_the_whole_exit_code() {
    let report = run(steps(&Site::new(), "say:out complain:err exit:3221225477"));
    check(&report, Outcome::Exited, "out\n");
    assert_eq!((report.code(), &*report.stderr().text()), (Some(-1073741819), "err\n"));
    check(
        &run(steps(&Site::new(), "say:1 complain:2 say:3").merge()),
        Outcome::Exited,
        "1\n2\n3\n",
    );
}

#[test]
fn floods_on_both_streams_are_drained_capped_and_spilled() {
    let site = Site::new();
    let command = steps(&site, "flood-stderr:3000000 flood:5000000 say:end");
    let report = run(command.max_output(8).spill(site.path("full")));
    check(&report, Outcome::Exited, "xxxx\n[truncated: 4999996 of 5000004 bytes omitted]\nend\n");
    assert_eq!(report.stderr().total(), 3_000_000);
    assert_eq!(fs::metadata(site.path("full")).unwrap().len(), 8_000_004);
}

#[test]
fn input_arrives_whole_and_need_not_be_read() {
    let site = Site::new();
    let input: Vec<u8> = (0..900_000_u32).map(|index| (index % 251) as u8).collect();
    assert!(run(steps(&site, "cat").stdin(input.clone())).stdout().bytes() == input);
    check(&run(steps(&site, "say:no").stdin(input)), Outcome::Exited, "no\n");
    check(&run(steps(&site, "cat say:empty")), Outcome::Exited, "empty\n");

    let file = fs::File::open(site.write("input", "from a file")).unwrap();
    check(&run(steps(&site, "cat").stdin_from(file)), Outcome::Exited, "from a file");
}

#[test]
fn a_piped_child_answers_and_is_shut_down() {
    let site = Site::new();
    block_on(async {
        let (server, mut stdin, mut stdout) = steps(&site, "cat say:bye").spawn_piped().unwrap();
        for round in 0..50 {
            stdin.write_all(&[round; 1000]).await.unwrap();
            let mut answer = [0; 1000];
            stdout.read_exact(&mut answer).await.unwrap();
            assert_eq!(answer, [round; 1000]);
        }
        drop(stdin);
        let mut rest = String::new();
        stdout.read_to_string(&mut rest).await.unwrap();
        assert!(rest == "bye\n" && server.wait().await.success());
    });
}

#[test]
fn a_cancel_or_a_timeout_ends_a_detached_grandchild() {
    let site = Site::new();
    let command = steps(&site, "child daemon hang end touch:left end await:left say:ready hang");
    let report = block_on(async {
        let running = when_ready(command.grace(SHORT)).await;
        eventually("the parent has gone", || site.alive() == 2);
        running.cancel().await
    });
    check(&report, Outcome::Cancelled, "ready\n");
    assert_eq!((report.descendants_ended(), site.alive()), (1, 0));
    assert!(report.running()[0].command().starts_with("unruly "), "{report}");

    let report =
        run(steps(&site, "daemon hang end hang").timeout(Duration::from_secs(3)).grace(SHORT));
    assert_eq!((report.outcome(), site.alive()), (Outcome::TimedOut, 0));
}

#[test]
fn silence_times_out() {
    let site = Site::new();
    check(&run(steps(&site, "hang").idle_timeout(SHORT).grace(SHORT)), Outcome::IdleTimedOut, "");
    assert_eq!(site.alive(), 0);
}

#[test]
fn no_process_can_break_away() {
    let site = Site::new();
    block_on(async {
        when_ready(steps(&site, "escape hang end say:ready hang").grace(SHORT)).await.cancel().await
    });
    assert_eq!(site.alive(), 0);
}

#[test]
fn a_leftover_that_holds_the_pipes_is_ended() {
    let site = Site::new();
    let report = run(steps(&site, "child hang end say:done").grace(SHORT));
    check(&report, Outcome::Exited, "done\n");
    assert_eq!((report.descendants_ended(), site.alive()), (1, 0));
}

#[test]
fn processes_that_start_each_other_for_ever_are_ended() {
    let site = Site::new();
    let count = || fs::read_dir(site.path("")).unwrap().count();
    let report = block_on(async {
        let running = when_ready(steps(&site, "quiet relay end say:ready hang").grace(SHORT)).await;
        eventually("the relay is under way", || count() > 4);
        running.cancel().await
    });
    check(&report, Outcome::Cancelled, "ready\n");
    assert_eq!(site.alive(), 0);
}

#[test]
fn dropping_a_run_kills_it() {
    let site = Site::new();
    drop(block_on(when_ready(steps(&site, "daemon hang end say:ready hang"))));
    eventually("all have ended", || site.alive() == 0);
}

#[test]
fn what_is_kept_goes_on_writing_and_can_be_ended_later() {
    let site = Site::new();
    let report =
        run(steps(&site, "child tick:ticks end").background(Background::Keep).grace(SHORT));
    assert_eq!(report.kept().len(), 1, "{report:?}");
    site.await_file("ticks");
    let ticks = || fs::metadata(site.path("ticks")).unwrap().len();
    let at_the_finish = ticks();
    eventually("it goes on", || ticks() > at_the_finish + 20);

    assert_eq!(block_on(report.end_kept()).descendants_ended(), 1);
    assert_eq!(site.alive(), 0);
}

#[test]
fn a_pause_suspends_every_process() {
    let site = Site::new();
    let ticks = || fs::metadata(site.path("ticks")).unwrap().len();
    block_on(async {
        let running =
            when_ready(steps(&site, "daemon tick:ticks end await:ticks say:ready hang")).await;
        running.pause().await;
        // A write that had begun may still complete.
        let paused_at = ticks();
        assert!(running.wait_for(3 * SHORT).await.is_none());
        assert!(ticks() <= paused_at + 1);
        running.resume();
        eventually("it goes on", || ticks() > paused_at + 5);
    });
}

#[test]
fn the_memory_of_all_processes_counts() {
    let site = Site::new();
    let report = run(steps(&site, "daemon hog:150 hang end hog:150 hang").max_memory(250 << 20));
    check(&report, Outcome::MemoryExceeded, "");
    assert_eq!(site.alive(), 0);
    check(&run(steps(&site, "hog:50 say:fits").max_memory(250 << 20)), Outcome::Exited, "fits\n");
}

#[test]
fn arguments_stay_text() {
    let words =
        ["", "a b", "\"", r"C:\My Files\", r#"\\"x\"#, "%PATH%", "a&b|c", "*", "é✓😀", "one\ntwo"];
    let report = run(steps(&Site::new(), "args").args(words));
    assert_eq!(printed(&report), serde_json::json!(words));
}

/// npm installs each command as a Unix script with no extension, and beside it a batch file like this one.
#[test]
fn a_batch_file_is_found_as_npx_is_and_its_arguments_stay_text() {
    let site = Site::new();
    site.write(r"my tools\npx", "#!/bin/sh\n");
    site.write(r"my tools\npx.cmd", format!("@echo off\r\n\"{}\" args %*\r\n", unruly()));
    let npx = || Command::new("npx").env("Path", site.path("my tools")).current_dir(site.path(""));

    let words = ["-y", "@scope/name@1.0", "a b", "", "x&echo>injected", "a|b", "(c)", r"C:\dir\"];
    assert_eq!(printed(&run(npx().args(words))), serde_json::json!(words));
    assert!(!site.path("injected").exists());

    let error = block_on(npx().arg("one\ntwo").run()).unwrap_err().to_string();
    assert!(error.contains("a batch file cannot be given an argument with a line end"), "{error}");
}

#[test]
fn a_batch_files_processes_are_in_the_run() {
    let site = Site::new();
    let script =
        site.write("serve.bat", format!("@\"{}\" daemon hang end say:ready hang\r\n", unruly()));
    block_on(async {
        when_ready(Command::new(script).current_dir(site.path("")).grace(SHORT))
            .await
            .cancel()
            .await
    });
    assert_eq!(site.alive(), 0);
}

#[test]
fn a_child_gets_what_it_needs_and_no_secret() {
    let site = Site::new();
    let names = |command: Command| -> Vec<String> {
        printed(&run(command)).as_object().unwrap().keys().map(|name| name.to_uppercase()).collect()
    };
    let count =
        |names: &[String], wanted: &str| names.iter().filter(|name| *name == wanted).count();
    assert!(env::var_os("CARGO_MANIFEST_DIR").is_some(), "it stands for a secret");

    let usual = names(steps(&site, "listen vars"));
    for name in ["SYSTEMROOT", "PATH", "PATHEXT", "COMSPEC", "USERPROFILE", "APPDATA", "TEMP"] {
        assert_eq!(count(&usual, name), 1, "{name} in {usual:?}");
    }
    assert_eq!(count(&usual, "CARGO_MANIFEST_DIR"), 0);

    let exact = names(steps(&site, "listen vars").exact_env());
    assert_eq!([count(&exact, "SYSTEMROOT"), count(&exact, "APPDATA")], [1, 0]);

    let all = names(steps(&site, "vars").inherit_env().env("appdata", "x").env_remove("Temp"));
    assert_eq!(["CARGO_MANIFEST_DIR", "APPDATA", "TEMP"].map(|name| count(&all, name)), [1, 1, 0]);
}

#[test]
fn a_script_goes_to_gits_bash_and_never_to_that_of_windows() {
    let site = Site::new();
    site.write(r"System32\bash.exe", "");
    site.write(r"Git\cmd\git.exe", "");
    let path = env::join_paths([site.path("System32"), site.path(r"Git\cmd")]).unwrap();
    let shell = || Command::shell(r"echo a\\b").env("PATH", &path).current_dir(site.path(""));
    assert!(matches!(block_on(shell().run()), Err(SpawnError::NotFound { .. })));

    site.write(r"Git\bin\bash.cmd", "@echo %UNWEDGE_SCRIPT%\r\n");
    check(&run(shell()), Outcome::Exited, "echo a\\\\b\r\n");
}

#[test]
fn a_start_that_fails_names_its_cause() {
    let site = Site::new();
    let error = |command: Command| block_on(command.run()).unwrap_err().to_string();
    fs::copy(unruly(), site.path("planted.exe")).unwrap();
    let cases = [
        (Command::new("planted").current_dir(site.path("")), "program not found"),
        (Command::new(site.write("script.py", "")), "name its interpreter"),
        (Command::new(site.path("")), "it is a directory"),
        (Command::new(unruly()).current_dir(site.path("gone")), "as the working directory"),
        (Command::new(unruly()).arg("a\0b"), "nul byte"),
        (Command::new(unruly()).pty(TerminalSize::default()), "cannot have a terminal on Windows"),
        (Shell::new().command("true"), "needs Unix"),
    ];
    for (command, cause) in cases {
        let error = error(command);
        assert!(error.contains(cause), "{error}");
    }
    check(
        &run(Command::new("./planted").arg("say:hi").current_dir(site.path(""))),
        Outcome::Exited,
        "hi\n",
    );
}

#[test]
fn runs_side_by_side_do_not_hold_each_others_pipes() {
    let site = Site::new();
    std::thread::scope(|scope| {
        for index in 0..8 {
            let site = &site;
            scope.spawn(move || {
                block_on(async {
                    let _neighbour = steps(site, "hang").spawn().unwrap();
                    let command = steps(site, &format!("say:{index}")).linger(AGES);
                    check(&command.run().await.unwrap(), Outcome::Exited, &format!("{index}\n"));
                });
            });
        }
    });
}
