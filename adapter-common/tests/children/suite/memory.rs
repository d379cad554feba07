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

#[cfg(target_os = "linux")]
fn python(script: &str) -> Command {
    let prelude = "import ctypes, mmap, os, time\nMIB = b'x' * (1 << 20)\n";
    Command::new("python3").args(["-c", &format!("{prelude}{script}")]).max_memory(100 << 20).timeout(AGES)
}

#[test]
fn a_daemons_memory_counts() {
    let site = Site::new();
    let script = "export -f hold; setsid -f bash -c 'hold 200 sleep' >&- 2>&-; sleep 60";
    check(&run(holding(&site, script)), Outcome::MemoryExceeded, "");
    site.assert_empty();
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_lives_only_in_memory_counts_once() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: only Linux has such files");
    }
    let fill = |mib| format!("file = os.memfd_create('m')\nfor _ in range({mib}): os.write(file, MIB)\n");
    check(&run(python(&format!("{}time.sleep(60)", fill(400)))), Outcome::MemoryExceeded, "");
    let share = "view = mmap.mmap(file, 0); os.fork(); view.find(b'y'); time.sleep(1)";
    check(&run(python(&format!("{}{share}", fill(60))).linger(AGES)), Outcome::Exited, "");
}

/// Root can read the shares of every process, so this needs a host that is someone else.
#[test]
#[cfg(target_os = "linux")]
fn processes_that_hide_their_shares_are_stopped_only_for_what_they_cannot_share() {
    if !HAS_LINUX_AIDS {
        return eprintln!("skipped: only Linux lets a process hide its shares");
    }
    let name = "processes_that_hide_their_shares_are_stopped_only_for_what_they_cannot_share";
    if let Some(mut host) = support::host(module_path!(), name) {
        return support::assert_passes(host.env("PATH", "/usr/bin:/bin").current_dir("/"));
    }
    if rustix::process::geteuid().is_root() {
        rustix::thread::set_thread_uid(rustix::fs::Uid::from_raw(65534)).unwrap();
    }
    let five = |before: &str, after: &str| {
        let hide = "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)";
        let fork = format!("for _ in range(4):\n if os.fork() == 0: {after}; os._exit(0)");
        run(python(&format!("{hide}; {before}\n{fork}\nfor _ in range(4): os.wait()")))
    };
    check(&five("kept = MIB * 40", "time.sleep(1)"), Outcome::Exited, "");
    check(&five("kept = bytearray(MIB) * 40", "kept[::4096] = bytes(10240); time.sleep(60)"), Outcome::MemoryExceeded, "");
    check(&five("pass", "kept = MIB * 40; time.sleep(60)"), Outcome::MemoryExceeded, "");
}
