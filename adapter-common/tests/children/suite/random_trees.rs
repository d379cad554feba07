//! Seeded random trees of processes that fork, regroup, detach and ignore signals, under default
//! settings. Each is stopped at a random moment, or loses its host.
//! `UNWEDGE_TREES_SEED` and `UNWEDGE_TREES_RUNS` choose others.

use std::fmt::Write;

use fastrand::Rng;

use super::*;

const THREADS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stop {
    Timeout,
    Cancel,
    PauseAndCancel,
    Drop,
}

struct Tree {
    rng: Rng,
    /// A function for each process.
    script: String,
    functions: usize,
}

impl Tree {
    /// Writes the function of a process and those of its descendants, and gives its name.
    fn grow(&mut self, depth: u32) -> String {
        let mut body = String::new();
        for _ in 0..self.rng.u32(1..5) {
            let step = match self.rng.u32(..12) {
                0..7 if depth > 0 => self.fork(depth - 1),
                7 | 8 => "trap '' TERM".into(),
                9 => "exec >/dev/null 2>&1".into(),
                10 => format!("sleep 0.00{}", self.rng.u32(1..10)),
                _ => ":".into(),
            };
            writeln!(body, "{step}").unwrap();
        }
        // Bash 3.2 has no `BASHPID`.
        let stop = "kill -STOP ${BASHPID:-$(exec bash -c 'echo $PPID')}; sleep 60";
        let ends = ["exit", "wait", "exec sleep 60", stop];
        let deaf = "trap '' TERM HUP; echo deaf; exec sleep 60";
        let end = if self.rng.u32(..8) == 0 { deaf } else { self.rng.choice(ends).unwrap() };
        self.functions += 1;
        let name = format!("node{}", self.functions);
        writeln!(self.script, "{name}() {{ {body}{end}; }}; export -f {name}").unwrap();
        name
    }

    fn fork(&mut self, depth: u32) -> String {
        let node = self.grow(depth);
        let start = match self.rng.u32(..6) {
            0 => format!("setsid bash -c {node}"),
            1 => format!("timeout 60 bash -c {node}"),
            2 => format!("setsid -f env -u UNWEDGE_MARKS bash -c {node} >/dev/null 2>&1"),
            _ => node,
        };
        match self.rng.u32(..8) {
            0 | 1 => format!("({start} &)"),
            2 if depth == 0 => format!("for _ in {{1..12}}; do {start} & done"),
            3 => format!("trap '{start} & exit' TERM"),
            _ => format!("{start} &"),
        }
    }
}

fn script(rng: &mut Rng) -> String {
    let mut tree = Tree { rng: rng.fork(), script: String::new(), functions: 0 };
    let (first, second) = (tree.fork(2), tree.fork(1));
    format!("{}{first}\n{second}\nsleep 60 & wait $!", tree.script)
}

async fn stop_a_tree(seed: u64) -> Report {
    let mut rng = Rng::with_seed(seed);
    let stop = rng.choice([Stop::Timeout, Stop::Cancel, Stop::PauseAndCancel, Stop::Drop]).unwrap();
    let script = script(&mut rng);
    let moment = Duration::from_micros(rng.u64(..60_000));
    let grace = Duration::from_millis(rng.u64(..20));

    let site = Site::new();
    let command = site.shell(&script).grace(grace).linger(AGES);
    let running = if stop == Stop::Timeout { command.timeout(moment) } else { command }.spawn().unwrap();
    let case = format!("seed {seed}, {stop:?}:\n{script}");
    running.wait_for(moment).await;
    let (report, outcome) = match stop {
        Stop::Timeout => (running.wait().await, Outcome::TimedOut),
        Stop::Cancel => (running.cancel().await, Outcome::Cancelled),
        Stop::PauseAndCancel => {
            running.pause().await;
            (running.cancel().await, Outcome::Cancelled)
        }
        Stop::Drop => {
            drop(running);
            eventually(&format!("no process is left, with {case}"), || site.processes().is_empty());
            return Report::new(Outcome::Cancelled);
        }
    };
    let describe = |pid| (pid, native::state(pid), native::command_line(pid));
    let left = Vec::from_iter(site.processes().into_iter().map(describe));
    assert_eq!(left, [], "processes survived, with {case}\n{report:?}");
    let is_ours = |process: &ProcessInfo| {
        let program = process.command().split(' ').next().unwrap();
        // The stand-ins for `setsid` and `timeout` are in Perl.
        ["bash", "env", "sleep", "setsid", "timeout"].contains(&program) || program.starts_with("/usr/bin/perl")
    };
    let is_cut = report.running().len() == 32;
    let is_true = report.outcome() == outcome
        && report.survivors().is_empty()
        && report.kept().is_empty()
        && report.duration() < AGES
        && report.code().or(report.signal()).is_some()
        && (is_cut || report.running().iter().any(|process| process.pid() == running.id()))
        && report.running().iter().all(is_ours)
        && report.running().len() <= report.descendants_ended() + 1
        && (report.escalated() || !report.stdout().text().contains("deaf"))
        && (report.escalated() || report.signal() != Some(9));
    assert!(is_true, "a false report, with {case}\n{report:?}");
    report
}

fn seeds(default_count: u64) -> std::ops::Range<u64> {
    let var = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    // Each runtime gets trees of its own.
    let first = var("UNWEDGE_TREES_SEED").unwrap_or(module_path!().len() as u64 * 1_000_000);
    first..first + var("UNWEDGE_TREES_RUNS").unwrap_or(default_count)
}

/// In a host: starts two trees, and dies while they run, are paused, or are being stopped.
async fn die_among_trees(seed: u64, preamble: &str) {
    let mut rng = Rng::with_seed(seed);
    let runs = [(); 2].map(|()| Command::shell(format!("{preamble}{}", script(&mut rng))).spawn().unwrap());
    runs[0].wait_for(Duration::from_micros(rng.u64(..60_000))).await;
    match rng.u32(..3) {
        0 => runs[0].pause().await,
        1 => assert!(futures_lite::future::poll_once(runs[0].cancel()).await.is_none()),
        _ => {}
    }
    runs[1].wait_for(Duration::from_micros(rng.u64(..3_000))).await;
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).unwrap();
}

/// Has a host die for each seed, with `preamble` before the script of each of its trees.
fn kill_hosts(test: &str, seeds: std::ops::Range<u64>, preamble: &str) {
    use std::os::unix::process::ExitStatusExt;

    for seed in seeds {
        let Some(mut host) = support::host(module_path!(), test) else {
            return block_on(die_among_trees(seed, preamble));
        };
        let site = Site::new();
        let host = host.env("UNWEDGE_TREES_SEED", seed.to_string()).current_dir(site.path(""));
        let output = host.output().unwrap();
        assert_eq!(output.status.signal(), Some(9), "seed {seed}: {output:?}");
        eventually(&format!("no process is left, with seed {seed}"), || site.processes().is_empty());
    }
}

#[test]
fn nothing_outlives_its_host() {
    kill_hosts("nothing_outlives_its_host", seeds(100), "");
}

/// The kernel hangs up an orphaned group that has a stopped member. Here that ends no process.
#[test]
fn no_tree_that_ignores_hangups_outlives_its_host() {
    kill_hosts("no_tree_that_ignores_hangups_outlives_its_host", seeds(30), "trap '' HUP\n");
}

#[test]
fn nothing_is_left_and_each_report_is_true() {
    let seeds = seeds(500);
    let reports: Vec<_> = std::thread::scope(|scope| {
        let share = |thread| {
            let seeds = seeds.clone().filter(move |seed| seed % THREADS == thread);
            scope.spawn(|| Vec::from_iter(seeds.map(|seed| block_on(stop_a_tree(seed)))))
        };
        let threads = Vec::from_iter((0..THREADS).map(share));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let ended: usize = reports.iter().map(Report::descendants_ended).sum();
    let escalated = reports.iter().filter(|report| report.escalated()).count();
    println!("{} runs, {ended} descendants ended, SIGKILL in {escalated}", reports.len());
    assert!(ended >= reports.len() / 4 && escalated >= reports.len() / 100, "the trees are too tame");
}
