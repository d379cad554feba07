//! Timeouts, and the children that resist them.

use super::*;

#[test]
fn a_timeout_keeps_what_was_printed() {
    let (site, timeout) = (Site::new(), Duration::from_millis(500));
    let report = run(site.shell("echo working >&2; sleep 10").timeout(timeout).grace(AGES));
    check(&report, Outcome::TimedOut, "");
    assert_eq!(report.stderr().text(), "working\n");
    assert_eq!((report.signal(), report.escalated(), report.success()), (Some(15), false, false));
    assert!(report.duration() >= timeout);
    assert_eq!(report.to_string(), "timed out after 500ms");
    site.assert_empty();
}

#[test]
fn ignoring_sigterm_brings_sigkill_after_the_grace() {
    let (site, grace) = (Site::new(), Duration::from_millis(200));
    let report = run(site.shell("trap '' TERM; sleep 60").timeout(TIMEOUT).grace(grace));
    check(&report, Outcome::TimedOut, "");
    assert_eq!((report.signal(), report.escalated()), (Some(9), true));
    assert!(report.duration() >= TIMEOUT + grace);
    site.assert_empty();
}

#[test]
fn a_trap_gets_to_clean_up_and_the_run_has_still_timed_out() {
    let site = Site::new();
    let script = "touch L; trap 'rm L; exit 0' TERM; sleep 60 & wait";
    let report = run(site.shell(script).timeout(TIMEOUT).grace(AGES));
    check(&report, Outcome::TimedOut, "");
    assert_eq!((report.code(), report.escalated(), report.success()), (Some(0), false, false));
    assert!(!site.path("L").exists());
}

#[test]
fn the_leaders_death_does_not_spare_the_rest() {
    for redirect in ["", ">/dev/null 2>&1"] {
        let site = Site::new();
        // A leader that is slow to die does so during the freeze for SIGKILL, and the kernel hangs up its group.
        let script = format!("(trap '' TERM HUP; echo ready; exec sleep 60 {redirect}) & wait");
        let command = site.shell(&script).grace(Duration::from_millis(100));
        let report = block_on(async { when_ready(command).await.cancel().await });
        check(&report, Outcome::Cancelled, "ready\n");
        assert_eq!((report.signal(), report.escalated()), (Some(15), true));
        site.assert_empty();
    }
}

#[test]
fn a_stopped_child_is_continued() {
    let site = Site::new();
    let script = "trap 'echo bye; exit' TERM; kill -STOP $$";
    check(&run(site.shell(script).timeout(TIMEOUT).grace(AGES)), Outcome::TimedOut, "bye\n");
}

#[test]
fn descendants_that_left_the_group_end_too() {
    let scripts = [
        "setsid sleep 60 & wait",
        "(setsid sleep 60 &); sleep 60",
        // Known only through a parent that dies first, and deaf to SIGTERM.
        "(trap '' TERM; exec setsid sleep 60) >/dev/null 2>&1 & wait",
        // Started during the grace.
        "trap 'setsid sleep 60 & exit' TERM; sleep 60 & wait",
        // Its name could pass for the fields that follow it in /proc.
        "ln -s \"$(type -P bash)\" 'a) Z 1 (b'; setsid './a) Z 1 (b' -c 'sleep 60; :' & wait",
    ];
    let sites = scripts.map(|_| Site::new());
    block_on(async {
        let start = |(site, script): (&Site, _)| {
            site.shell(script).timeout(TIMEOUT).grace(TIMEOUT).spawn().unwrap()
        };
        let runs: Vec<_> = sites.iter().zip(scripts).map(start).collect();
        for (running, site) in runs.iter().zip(&sites) {
            let report = running.wait().await;
            check(&report, Outcome::TimedOut, "");
            assert!(report.descendants_ended() >= 1, "{report:?}");
            site.assert_empty();
        }
    });
}

#[test]
fn other_runs_and_the_hosts_own_children_are_untouched() {
    let (site, elsewhere) = (Site::new(), Site::new());
    block_on(async {
        let script = "(setsid sh -c ': >left; exec sleep 60' &); until [ -e left ]; do :; done
            echo ready; exec sleep 60";
        let doomed = when_ready(site.shell(script)).await;
        let other = when_ready(elsewhere.shell(script)).await;
        let mut own = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        assert_eq!(doomed.cancel().await.descendants_ended(), 1);
        site.assert_empty();
        assert_eq!((elsewhere.processes().len(), other.is_finished()), (2, false));
        assert_eq!(own.try_wait().unwrap(), None);
        own.kill().unwrap();
        own.wait().unwrap();
    });
}

#[test]
fn closing_the_streams_does_not_end_the_run() {
    let site = Site::new();
    check(&run(site.shell("exec >&- 2>&-; sleep 60").timeout(TIMEOUT)), Outcome::TimedOut, "");
    site.assert_empty();
}

#[test]
fn no_grace_and_no_linger_still_give_the_true_end() {
    let site = Site::new();
    let command = site.shell("trap '' TERM; echo ready; sleep 60");
    let command = command.grace(Duration::ZERO).linger(Duration::ZERO);
    let report = block_on(async { when_ready(command).await.cancel().await });
    assert_eq!((report.outcome(), report.escalated()), (Outcome::Cancelled, true));
    assert_eq!((report.signal(), report.survivors()), (Some(9), &[][..]));
    eventually("they are dead", || site.processes().is_empty());
}

#[test]
fn a_prompt_meets_the_idle_timeout() {
    let site = Site::new();
    let report = run(site.shell("printf 'Password: '; sleep 600").idle_timeout(TIMEOUT));
    check(&report, Outcome::IdleTimedOut, "Password: ");
    assert_eq!(report.to_string(), "timed out after 800ms without output");
}

#[test]
fn output_on_either_stream_puts_off_the_idle_timeout() {
    let site = Site::new();
    let script = "for i in {1..15}; do echo . >&2; sleep 0.1; done";
    check(&run(site.shell(script).idle_timeout(Duration::from_secs(1))), Outcome::Exited, "");
}

#[test]
fn a_flood_starves_neither_the_timeout_nor_other_tasks() {
    let (site, mut turns) = (Site::new(), 0);
    let neighbour = async {
        loop {
            pause(Duration::from_millis(5)).await;
            turns += 1;
        }
    };
    let flood = site.shell("yes >&2 & yes").timeout(TIMEOUT).max_output(100).run();
    let report = block_on(futures_lite::future::or(flood, neighbour)).unwrap();
    assert_eq!(report.outcome(), Outcome::TimedOut);
    assert!(report.stdout().is_truncated() && report.stderr().is_truncated());
    assert!(report.duration() < AGES && turns >= 5, "{turns} turns in {:?}", report.duration());
}

#[test]
fn a_child_that_kills_itself_is_signaled() {
    let report = run(Site::new().shell("echo part; kill -9 $$"));
    check(&report, Outcome::Signaled, "part\n");
    assert_eq!((report.code(), report.signal(), report.escalated()), (None, Some(9), false));
    assert_eq!(report.to_string(), "killed by signal 9");
}

#[test]
fn a_child_that_forks_while_it_is_stopped_leaves_nothing() {
    let script = "for i in $(seq 140); do timeout 20 sleep 20 >/dev/null 2>&1 & done; wait";
    for millis in [20, 40, 60, 100] {
        let site = Site::new();
        let report = run(site.shell(script).timeout(Duration::from_millis(millis)).grace(TIMEOUT));
        check(&report, Outcome::TimedOut, "");
        site.assert_empty();
    }
}

#[test]
fn each_process_gets_sigterm_once() {
    let site = Site::new();
    let script = "job() { trap 'echo term' TERM; touch $1; for _ in {1..999}; do sleep 1; done; }
        export -f job; job a & setsid bash -c 'job b' &
        until [ -e a ] && [ -e b ]; do sleep 0.01; done; echo ready; wait";
    let command = site.shell(script).grace(Duration::from_secs(3));
    let report = block_on(async { when_ready(command).await.cancel().await });
    check(&report, Outcome::Cancelled, "ready\nterm\nterm\n");
}

#[test]
fn sigterm_reaches_the_handler_of_a_program_with_threads() {
    const IDLE_THREADS: &str = "import os, signal, threading, time
def leave(*_): os.write(1, b'handled\\n'); os._exit(0)
def start(work): threading.Thread(target=work, daemon=True).start()
";
    let in_main = "signal.signal(signal.SIGTERM, leave)";
    let in_another = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
start(lambda: leave(signal.sigwait([signal.SIGTERM])))";
    for (handler, runs) in [(in_main, 12), (in_another, 2)] {
        let rest = "for _ in range(3): start(lambda: time.sleep(60))\nos.write(1, b'ready\\n'); time.sleep(60)";
        let script = format!("{IDLE_THREADS}{handler}\n{rest}");
        for _ in 0..runs {
            let report = block_on(async {
                let running = when_ready(Command::new("python3").args(["-c", &script])).await;
                // Python itself misses a signal that comes just before it goes to sleep.
                let stat = format!("/proc/{}/wchan", running.id());
                eventually("it sleeps", || match std::fs::read_to_string(&stat) {
                    Ok(place) => !place.contains("futex") && place != "0",
                    Err(_) => support::is_asleep(support::pid(&running.id().to_string())),
                });
                running.cancel().await
            });
            check(&report, Outcome::Cancelled, "ready\nhandled\n");
        }
    }
}

#[test]
fn the_processes_of_a_run_inside_the_run_end_too() {
    let name = "the_processes_of_a_run_inside_the_run_end_too";
    let Some(host) = support::host(module_path!(), name) else {
        // Its host gets no time to end this orphan.
        let script = "trap '' TERM; (setsid sh -c ': >left; exec sleep 60' &)
            until [ -e left ]; do :; done; sleep 60 & : >ready; wait";
        return drop(run(Command::shell(script)));
    };
    let site = Site::new();
    let report = block_on(async {
        let running = Command::from(host).current_dir(site.path("")).grace(TIMEOUT).spawn().unwrap();
        eventually("the inner run has started", || site.path("ready").exists());
        running.cancel().await
    });
    assert_eq!((report.descendants_ended(), report.running().len()), (3, 4), "{report:?}");
    site.assert_empty();
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_that_was_handed_the_pipes_keeps_its_worker() {
    let (site, elsewhere) = (Site::new(), Site::new());
    let serve = "until [ -s pid ]; do sleep 0.01; done
        bash -c 'echo working; exec sleep 60' >/proc/$(<pid)/fd/1; :";
    let mut server = std::process::Command::new("bash");
    let mut server = server.args(["-c", serve]).current_dir(elsewhere.path("")).spawn().unwrap();
    // Start times have steps of 10 ms, and the server must be seen to be older.
    std::thread::sleep(Duration::from_millis(30));
    let command = site.shell(r#"echo $$ >"$0"; exec sleep 60"#).arg(elsewhere.path("pid"));
    let report = block_on(async { when_ready(command).await.cancel().await });
    check(&report, Outcome::Cancelled, "working\n");
    assert_eq!((report.descendants_ended(), elsewhere.processes().len()), (0, 2));
    drop(elsewhere);
    server.wait().unwrap();
}
