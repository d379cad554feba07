//! The limit on the memory of a run's processes.

use super::*;

/// `hold N` fills N MiB, and then runs the Perl in `$2`.
const HOLD: &str = r#"hold() { perl -e 'open Z, "/dev/zero"; sysread Z, $x, shift() << 20; eval shift' "$@"; }"#;

fn holding(site: &Site, script: &str) -> Command {
    site.shell(&format!("{HOLD}; {script}")).max_memory(150 << 20)
}

#[test]
fn processes_that_together_pass_the_limit_are_killed_and_their_output_is_kept() {
    let site = Site::new();
    let script = "trap '' TERM; echo started; hold 70 sleep & (hold 70 sleep &); set -m; hold 70 sleep";
    let report = run(holding(&site, script).grace(AGES));
    check(&report, Outcome::MemoryExceeded, "started\n");
    assert_eq!(report.to_string(), "exceeded its memory limit of 150MiB");
    assert!(report.running().iter().any(|process| process.command().starts_with("perl ")));
    site.assert_empty();
}

#[test]
fn a_page_that_several_share_counts_once() {
    let script = "hold 70 'fork for 1..3; sleep 1; 1 while wait > 0'; echo done";
    check(&run(holding(&Site::new(), script)), Outcome::Exited, "done\n");
}

#[test]
fn a_process_whose_main_thread_has_ended_still_counts() {
    let script = "import ctypes, threading, time
def hold(): time.sleep(0.3); kept = b'x' * (200 << 20); time.sleep(60)
threading.Thread(target=hold).start(); ctypes.CDLL(None).pthread_exit(None)";
    let command = Command::new("python3").args(["-c", script]).max_memory(150 << 20);
    check(&run(command.timeout(AGES)), Outcome::MemoryExceeded, "");
}
