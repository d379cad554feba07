//! What the benchmarks share with the `ratios` command that runs them.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use criterion::Criterion;

/// In the dev profile the benchmarks only show that they run, so they should use small sizes.
pub const QUICK: bool = cfg!(debug_assertions);

/// The variable in which `ratios` counts its rounds, from 0.
pub const ROUND: &str = "UNWEDGE_BENCH_ROUND";

/// Whether to include what is too slow to repeat in each round.
pub fn is_first_round() -> bool {
    env::var_os(ROUND).is_none_or(|round| round == "0")
}

/// Criterion, set for one short round.
pub fn criterion() -> Criterion {
    Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20)
        .nresamples(10_000)
        .configure_from_args()
}

/// Times `count` runs of `work`, inside one `block_on` as in a harness.
pub async fn repeat(count: u64, mut work: impl AsyncFnMut()) -> Duration {
    let started = Instant::now();
    for _ in 0..count {
        work().await;
    }
    started.elapsed()
}

/// The `unwedge` command of the same profile as the running benchmark.
pub fn binary() -> PathBuf {
    let bench = env::current_exe().expect("the benchmark's own path");
    let binary = bench.ancestors().nth(2).expect("cargo's layout").join("unwedge");
    assert!(binary.exists(), "{binary:?} is not built; `cargo run -p unwedge-benches` builds it");
    binary
}

/// Keeps a figure that criterion does not measure, such as resident bytes, for `ratios` to show.
pub fn record(id: &str, figure: f64) {
    println!("{id}: {figure}");
    if let Some(results) = env::var_os("CRITERION_HOME") {
        let folder = PathBuf::from(results).join(id);
        fs::create_dir_all(&folder).expect("a folder for the figure");
        fs::write(folder.join("figure"), figure.to_string()).expect("a file for the figure");
    }
}

/// A size in bytes from Linux's `/proc/PID/status`, such as `VmRSS`, or `VmHWM` for its peak.
pub fn memory(pid: u32, field: &str) -> io::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kib: Option<f64> = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    Ok(kib.ok_or(io::ErrorKind::NotFound)? * 1024.0)
}

/// A process's time on a CPU, from Linux's `/proc`. Threads that have ended do not count.
pub fn cpu_time(pid: u32) -> Duration {
    Duration::from_nanos(schedstat(pid, 0))
}

/// How often a process's threads have been given a CPU.
pub fn times_scheduled(pid: u32) -> u64 {
    schedstat(pid, 2)
}

fn schedstat(pid: u32, field: usize) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("the process's threads");
    let stats = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
    stats.filter_map(|line| line.split_whitespace().nth(field)?.parse::<u64>().ok()).sum()
}
