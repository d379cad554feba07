//! Running processes, beside the peers.

use std::hint::black_box;
use std::io::Read;
use std::process::{self, Stdio};
use std::time::Instant;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode};
use smol::prelude::*;
use tokio::runtime::Runtime;
use unwedge_benches::{QUICK, binary, is_first_round, memory, record};
use unwedge_tokio::Keep;

type Group<'a> = BenchmarkGroup<'a, WallTime>;

const HOST_BYTES: usize = if QUICK { 1 << 20 } else { 2 << 30 };
const FLOOD_MIB: u64 = if QUICK { 8 } else { 4096 };
const PIPED_BYTES: u64 = if QUICK { 1 << 20 } else { 1 << 30 };

fn main() {
    // With a terminal, each child would get a session too.
    let _ = rustix::process::setsid();
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    if is_first_round() {
        // Before all else, as the peak is this whole process's.
        piped(&tokio);
    }
    let mut criterion = unwedge_benches::criterion();
    spawn(&mut group(&mut criterion, "spawn", 20), &tokio, "/bin/true");
    command(&mut group(&mut criterion, "command", 20));
    if is_first_round() {
        drain(&mut group(&mut criterion, "drain", 10), &tokio);
    }
    large_host(&mut group(&mut criterion, "large-host", 10), &tokio);
}

fn group<'a>(criterion: &'a mut Criterion, name: &str, samples: usize) -> Group<'a> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).sample_size(samples);
    group
}

fn bench(group: &mut Group<'_>, name: &str, mut succeeds: impl FnMut() -> bool) {
    group.bench_function(name, |timer| timer.iter(|| assert!(succeeds(), "{name} failed")));
}

/// On smol unless `tokio` is given. A sample stays inside one `block_on`, as a harness does: leaving
/// smol's hands its reactor to another thread.
fn bench_async(
    group: &mut Group<'_>,
    name: &str,
    tokio: Option<&Runtime>,
    succeeds: impl AsyncFn() -> bool,
) {
    let sample = async |count| {
        let started = Instant::now();
        for _ in 0..count {
            assert!(succeeds().await, "{name} failed");
        }
        started.elapsed()
    };
    group.bench_function(name, |timer| {
        timer.iter_custom(|count| match tokio {
            Some(tokio) => tokio.block_on(sample(count)),
            None => smol::block_on(sample(count)),
        });
    });
}

/// Every child gets the variables that unwedge allows and no others: cargo's `LD_LIBRARY_PATH`
/// alone would slow the peers' children.
fn allowed() -> impl Iterator<Item = (&'static str, std::ffi::OsString)> {
    ["PATH", "HOME", "LANG", "TERM"]
        .into_iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)))
}

fn plain(program: impl AsRef<std::ffi::OsStr>) -> process::Command {
    let mut command = process::Command::new(program);
    command.env_clear().envs(allowed());
    command
}

fn succeeds(command: &mut process::Command) -> bool {
    command.output().unwrap().status.success()
}

fn spawn(group: &mut Group<'_>, tokio: &Runtime, program: &str) {
    bench(group, "std", || succeeds(&mut plain(program)));
    bench_async(group, "unwedge-tokio", Some(tokio), async || {
        unwedge_tokio::Command::new(program).run().await.unwrap().success()
    });
    bench_async(group, "unwedge-smol", None, async || {
        unwedge_smol::Command::new(program).run().await.unwrap().success()
    });
    bench_async(group, "tokio", Some(tokio), async || {
        let mut command = tokio::process::Command::from(plain(program));
        command.stdin(Stdio::null()).output().await.unwrap().status.success()
    });
    bench_async(group, "async-process", None, async || {
        smol::process::Command::from(plain(program)).output().await.unwrap().status.success()
    });
    bench_async(group, "processkit", Some(tokio), async || {
        let command = processkit::Command::new(program).env_clear().envs(allowed());
        command.output_bytes().await.unwrap().is_success()
    });
}

fn large_host(group: &mut Group<'_>, tokio: &Runtime) {
    bench(group, "std-while-small", || succeeds(&mut plain("/bin/true")));
    let ballast = black_box(vec![1_u8; HOST_BYTES]);
    spawn(group, tokio, "true");
    drop(black_box(ballast));
}

fn command(group: &mut Group<'_>) {
    let unwedge = binary();
    bench(group, "timeout", || succeeds(plain("/usr/bin/timeout").args(["60", "/bin/true"])));
    bench(group, "unwedge", || succeeds(plain(&unwedge).args(["run", "--", "/bin/true"])));
}

fn piped(tokio: &Runtime) {
    tokio.block_on(async {
        let (_cat, stdin, stdout) = unwedge_tokio::Command::new("cat").spawn_piped().unwrap();
        echo(stdin, stdout).await;
    });
    let (_cat, stdin, stdout) = unwedge_smol::Command::new("cat").spawn_piped().unwrap();
    smol::block_on(echo(stdin, stdout));
    if let Ok(peak) = memory(process::id(), "VmHWM") {
        record("piped/peak", peak);
    }
}

/// Writes a count in words of 8 bytes, and checks that just that comes back.
async fn echo(mut stdin: impl AsyncWrite + Unpin, mut stdout: impl AsyncRead + Unpin) {
    const WORDS: u64 = 1 << 14;
    let block = |at| Vec::from_iter((at * WORDS..(at + 1) * WORDS).flat_map(u64::to_le_bytes));
    let blocks = || (0..PIPED_BYTES / WORDS / 8).map(block);
    let write = async {
        for block in blocks() {
            stdin.write_all(&block).await.unwrap();
        }
        stdin.close().await.unwrap();
    };
    let read = async {
        let mut read = block(0);
        for block in blocks() {
            stdout.read_exact(&mut read).await.unwrap();
            assert!(read == block, "bytes have changed");
        }
        assert_eq!(stdout.read(&mut read).await.unwrap(), 0);
    };
    smol::future::zip(write, read).await;
}

fn drain(group: &mut Group<'_>, tokio: &Runtime) {
    let count = format!("count={FLOOD_MIB}");
    let flood = ["if=/dev/zero", "bs=1M", &count, "status=none"];
    bench(group, "read-loop", || {
        let mut child = plain("dd").args(flood).stdout(Stdio::piped()).spawn().unwrap();
        let (mut pipe, mut buffer, mut total) = (child.stdout.take().unwrap(), [0; 8192], 0);
        while let count @ 1.. = pipe.read(&mut buffer).unwrap() {
            total += count as u64;
        }
        child.wait().unwrap().success() && total == FLOOD_MIB << 20
    });
    for (name, keep) in [("head", Keep::Head), ("ends", Keep::Ends)] {
        bench(group, &format!("{name}-tokio"), || {
            let run = unwedge_tokio::Command::new("dd").args(flood).keep(keep).run();
            tokio.block_on(run).unwrap().stdout().total() == FLOOD_MIB << 20
        });
        bench(group, &format!("{name}-smol"), || {
            let run = unwedge_smol::Command::new("dd").args(flood).keep(keep).run();
            smol::block_on(run).unwrap().stdout().total() == FLOOD_MIB << 20
        });
    }

    let pipeline = format!("timeout 60 dd {} | tail -c 1M", flood.join(" "));
    bench(group, "timeout-tail", || succeeds(plain("sh").args(["-c", &pipeline])));
    let mut command = plain(binary());
    command.args(["run", "--", "dd"]).args(flood);
    bench(group, "command", || succeeds(&mut command));

    // Once the head and one byte more are read, the command is blocked on writing the tail.
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut vec![0; (1 << 19) + 1]).unwrap();
    if let Ok(peak) = memory(child.id(), "VmHWM") {
        record("drain/command-peak", peak);
    }
    assert!(child.wait_with_output().unwrap().status.success());
}
