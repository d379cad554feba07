//! What a report tells of the processes that had to be stopped.

use super::*;

async fn cancel_once_running(site: &Site, script: &str, programs: &[&str]) -> Report {
    let running = site.shell(script).spawn().unwrap();
    let names = || site.processes().into_iter().filter_map(native::name);
    let count = || names().filter(|it| programs.contains(&it.as_str())).count();
    eventually("all have started", || count() == programs.len());
    eventually("all have settled", || site.processes().into_iter().all(support::is_asleep));
    running.cancel().await
}

#[test]
fn it_names_what_a_pipeline_waited_for() {
    let script = "(echo 'port taken'; sleep 15; :) | tail -5";
    let report = block_on(cancel_once_running(&Site::new(), script, &["sleep", "tail"]));
    assert_eq!(report.running().len(), 4);
    assert!(report.running()[0].is_innermost() && !report.running()[3].is_innermost());
    let told = format!("{report:#}");
    if HAS_LINUX_AIDS {
        assert_eq!(report.running()[0].command(), "sleep 15");
        assert!(told.contains("; it was running sleep 15 (sleeping), tail -5"), "{told}");
    } else {
        // Nothing tells which of the two waits for the other.
        assert!(told.contains("; it was running ") && told.contains("sleep 15") && told.contains("tail -5"), "{told}");
    }
}

#[test]
fn it_names_a_parent_that_is_busy_itself() {
    let script = "sleep 301 & echo a; tail -f /dev/null";
    let report = block_on(cancel_once_running(&Site::new(), script, &["sleep", "tail"]));
    assert!(format!("{report:#}").replace(" (sleeping)", "").ends_with("it was running sleep 301, tail -f /dev/null"), "{report:#}");
}

#[test]
fn it_shows_no_secret_from_a_command_line_and_alters_no_output() {
    let site = Site::new();
    std::fs::write(site.path("job.pl"), "syswrite STDOUT, qq($ARGV[2]\\n); open F, '>up'; sleep 60").unwrap();
    let job = r#"perl job.pl -H "Authorization: Bearer hunter1" --password=hunter2 https://u:hunter3@host"#;
    let left = || site.shell(&format!("rm -f up; {job} & until [ -e up ]; do :; done")).linger(Duration::ZERO);
    let stopped = block_on(async { when_ready(site.shell(&format!("{job}; :"))).await.cancel().await });
    for report in [stopped, run(left()), run(left().background(Background::Keep))] {
        assert_eq!(report.stdout().text(), "--password=hunter2\n");
        let report = report.with_stdout("");
        let told = format!("{report:#} {report:?} {}", serde_json::to_string(&report).unwrap());
        assert!(told.contains("perl job.pl -H … --password=… …") && !told.contains("hunter"), "{told}");
    }
}

#[test]
fn a_title_that_is_cut_in_a_secret_does_not_show_its_start() {
    // The 4,096 bytes that are read end after `4711`.
    let script = r#"(exec -a "tool $(printf '%%%.0s' {1..4086}) 4711f3a9" sleep 60) & wait"#;
    let report = block_on(cancel_once_running(&Site::new(), script, &["sleep"]));
    // macOS gives all of a command line.
    assert_eq!(report.running()[0].command(), if HAS_LINUX_AIDS { "tool …" } else { "tool … 60" });
}

#[test]
fn the_list_and_each_command_are_bounded() {
    let script = r#"for i in {1..40}; do (exec -a "$i$(printf 'é%.0s' {1..999})" sleep 60) & done; wait"#;
    let report = block_on(cancel_once_running(&Site::new(), script, &["sleep"; 40]));
    assert_eq!((report.running().len(), report.descendants_ended()), (32, 40));
    assert!(report.running().iter().all(|process| process.command().chars().count() == 201));
    assert!(format!("{report:#}").replace(" (sleeping)", "").ends_with("… and more"), "{report:#}");
}

#[test]
fn one_that_was_built_serialises_as_a_real_one() {
    let real = run(Command::shell("echo out; echo err >&2; exit 3"));
    let built = Report::new(Outcome::Exited).with_code(3).with_duration(real.duration());
    let built = built.with_silent_for(real.silent_for());
    let built = built.with_stdout("out\n").with_stderr("err\n");
    let [real, built] = [real, built].map(|report| serde_json::to_value(report).unwrap());
    assert_eq!((&real, &real["running"]), (&built, &serde_json::json!([])));
}
