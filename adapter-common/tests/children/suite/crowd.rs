//! Many runs, after which nothing may be left. Each test has a process to itself, to count in.

use std::time::Instant;

use futures_lite::future::{or, poll_once};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;

fn leaves_nothing(test: &str, work: impl AsyncFnOnce(&Site)) {
    if let Some(mut host) = support::host(module_path!(), test) {
        return support::assert_passes(&mut host);
    }
    let limit = getrlimit(Resource::Nofile);
    // macOS allows no more, whatever its hard limit says.
    let most = if cfg!(target_os = "macos") { Some(10_240) } else { limit.maximum };
    setrlimit(Resource::Nofile, Rlimit { current: most, ..limit }).unwrap();
    let site = Site::new();
    block_on(async {
        // The first run opens what all later ones share.
        site.shell("head -c 999999 /dev/zero").max_output(0).spawn().unwrap().wait().await;
        pause(Duration::from_millis(1)).await;
        let before = support::open_descriptors();
        work(&site).await;
        eventually("no descriptor is left", || support::open_descriptors() == before);
    });
    eventually("no process is left", || site.processes().is_empty());
    eventually("no zombie is left", support::is_childless);
}

#[test]
fn five_hundred_dropped_futures() {
    leaves_nothing("five_hundred_dropped_futures", async |site| {
        for round in 0..500 {
            let mut run = Box::pin(site.shell("sleep 60 & sleep 60").stdin([0; 99_999]).run());
            assert!(poll_once(&mut run).await.is_none());
            let wait = pause(Duration::from_micros(round % 5 * 700));
            or(async { panic!("it ended: {:?}", run.await) }, wait).await;
        }
    });
}

#[test]
fn two_hundred_bad_children_at_once() {
    const KINDS: [(&str, Outcome); 10] = [
        ("sleep 60", Outcome::TimedOut),
        ("trap '' TERM; sleep 60", Outcome::TimedOut),
        ("(trap '' TERM; sleep 60) & wait", Outcome::TimedOut),
        ("kill -STOP $$", Outcome::TimedOut),
        ("setsid sleep 60 & wait", Outcome::TimedOut),
        ("(setsid sleep 60 &); sleep 60", Outcome::TimedOut),
        ("yes", Outcome::TimedOut),
        ("sleep 60 & echo hi", Outcome::Exited),
        ("head -c 200000 /dev/zero >&2", Outcome::Exited),
        ("kill -9 $$", Outcome::Signaled),
    ];
    leaves_nothing("two_hundred_bad_children_at_once", async |site| {
        let (timeout, grace) = (Duration::from_secs(4), Duration::from_millis(500));
        let (mut runs, start) = (Vec::new(), Instant::now());
        for (script, outcome) in KINDS.iter().cycle().take(200) {
            // Floods start late, or they would keep the processor from those still starting.
            let script = if *script == "yes" { "sleep 3; yes" } else { script };
            let command = site.shell(script).timeout(timeout).grace(grace).max_output(4096);
            runs.push((command.linger(AGES / 10).spawn().unwrap(), script, outcome));
            futures_lite::future::yield_now().await;
        }
        let mut longest = Duration::ZERO;
        for (running, script, outcome) in runs {
            let report = running.wait().await;
            assert_eq!((report.outcome(), report.survivors()), (*outcome, &[][..]), "{script}");
            longest = longest.max(report.duration());
        }
        println!("the longest took {longest:?}, and all {:?}", start.elapsed());
        assert!(longest < timeout + grace + AGES / 2, "one took {longest:?}");
    });
}

#[test]
fn running_out_of_descriptors_spares_nobody() {
    leaves_nothing("running_out_of_descriptors_spares_nobody", async |site| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
        let hoard = || std::iter::from_fn(|| std::fs::File::open("/dev/null").ok());
        // If the shell is slow to die, it does so while the rest is frozen for SIGKILL. The kernel then
        // hangs up the group that it orphans, and a leftover that died of that would need no SIGKILL.
        let script = "(trap '' TERM HUP; echo ready; exec sleep 60) & wait";
        let command = || site.shell(script).grace(Duration::from_millis(50));
        for spare in 0..3 {
            let running = when_ready(command()).await;
            let mut held: Vec<_> = hoard().collect();
            held.truncate(held.len() - spare);
            let refusal = command().run().await.unwrap_err().to_string();
            assert!(refusal.contains("Too many open files"), "{refusal}");
            assert!(running.cancel().await.escalated(), "with {spare} to spare");
        }
    });
}

#[test]
fn runs_time_out_on_time_among_thousands_of_other_processes() {
    // A small Mac lets one user have about 1,300 processes, and each search there looks at all of them.
    const COUNT: usize = if HAS_LINUX_AIDS { 3000 } else { 400 };

    let (site, elsewhere) = (Site::new(), Site::new());
    block_on(async {
        let crowd = format!("for (1..{COUNT}) {{ fork // die or exit !sleep 600 }} syswrite STDOUT, 1; sleep 600");
        let crowd = Command::new("perl").args(["-e", &crowd]).current_dir(elsewhere.path(""));
        let crowd = when_ready(crowd.no_timeout().grace(AGES)).await;
        let timeout = Duration::from_secs(2);
        let slack = if HAS_LINUX_AIDS { Duration::from_secs(3) } else { AGES * 3 / 4 };
        let command = || site.shell("(setsid sleep 60 &); sleep 60").timeout(timeout).grace(AGES);
        for running in Vec::from_iter((0..48).map(|_| command().spawn().unwrap())) {
            let report = running.wait().await;
            check(&report, Outcome::TimedOut, "");
            assert!(report.duration() < timeout + slack, "{report:?}");
        }
        site.assert_empty();
        assert_eq!(crowd.cancel().await.descendants_ended(), COUNT);
    });
}
