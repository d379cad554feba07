//! What the benchmarks share with the `ratios` command that runs them.

use std::path::PathBuf;
use std::{env, fs, io};

/// In the dev profile the benchmarks only show that they run, so they should use small sizes.
pub const QUICK: bool = cfg!(debug_assertions);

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
