//! Running processes, beside the peers.

use std::fs::File;
use std::hint::black_box;
use std::io::{PipeWriter, Read};
use std::process::{self, Stdio};
use std::time::Instant;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use smol::prelude::*;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use unwedge_benches::{QUICK, binary, is_first_round, memory, record, repeat};
use unwedge_tokio::Keep;

type Group<'a> = BenchmarkGroup<'a, WallTime>;

const HOST_BYTES: usize = if QUICK { 1 << 20 } else { 2 << 30 };
const FLOOD_MIB: u64 = if QUICK { 8 } else { 4096 };
const PIPED_BYTES: u64 = if QUICK { 1 << 20 } else { 1 << 30 };

fn main() {
    // It has no terminal until `large_host` gives it one.
    let _ = rustix::process::setsid();
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    if is_first_round() {
        // Before all else, as the peak is this whole process's.
        piped(&tokio);
    }
    let mut criterion = unwedge_benches::criterion();
    spawn(&mut group(&mut criterion, "spawn", 20), &tokio, "/bin/true");
    command(&mut group(&mut criterion, "command", 20));
    agent_shell(&mut group(&mut criterion, "agent-shell", 20));
    round_trip(&mut group(&mut criterion, "round-trip", 20), &tokio);
    stop(&mut group(&mut criterion, "stop", 10), &tokio);
    why(&mut group(&mut criterion, "why", 10), &tokio);
    shell(&mut group(&mut criterion, "shell", 10), &tokio);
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
    mut succeeds: impl AsyncFnMut() -> bool,
) {
    group.bench_function(name, |timer| {
        timer.iter_custom(|count| {
            let sample = repeat(count, async || assert!(succeeds().await, "{name} failed"));
            match tokio {
                Some(tokio) => tokio.block_on(sample),
                None => smol::block_on(sample),
            }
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
    take_a_terminal();
    let ballast = black_box(vec![1_u8; HOST_BYTES]);
    spawn(group, tokio, "true");
    drop(black_box(ballast));
}

/// For good, since closing it would hang this process up.
fn take_a_terminal() {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
    grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap();
    std::mem::forget((File::open(name.to_str().unwrap()).unwrap(), master));
    File::open("/dev/tty").expect("a controlling terminal");
}

/// 200 bytes to `cat` and back.
fn round_trip(group: &mut Group<'_>, tokio: &Runtime) {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    async fn echoes(
        stdin: &mut (impl AsyncWriteExt + Unpin),
        stdout: &mut (impl AsyncReadExt + Unpin),
    ) -> bool {
        let mut buffer = [0; 4096];
        stdin.write_all(&[b'x'; 200]).await.is_ok()
            && stdout.read(&mut buffer).await.ok() == Some(200)
    }

    let _entered = tokio.enter();
    let mut command = tokio::process::Command::from(plain("cat"));
    let mut cat =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut stdin, mut stdout) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
    bench_async(group, "tokio", Some(tokio), async || echoes(&mut stdin, &mut stdout).await);
    let (_cat, mut stdin, mut stdout) = unwedge_tokio::Command::new("cat").spawn_piped().unwrap();
    bench_async(group, "unwedge", Some(tokio), async || echoes(&mut stdin, &mut stdout).await);
}

/// From the cancel of 48 runs, each a shell with a child, to the last report.
fn stop(group: &mut Group<'_>, tokio: &Runtime) {
    let (runs, crowd) = if QUICK { (2, 3) } else { (48, 3000) };
    let start_and_stop = async || {
        let start = |_| {
            unwedge_tokio::Command::new("sh").args(["-c", "sleep 60 & echo; wait"]).spawn().unwrap()
        };
        let all = Vec::from_iter((0..runs).map(start));
        for run in &all {
            run.chunks().next().await;
        }
        let (started, mut stops) = (Instant::now(), JoinSet::new());
        for run in all {
            stops.spawn(async move { run.cancel().await });
        }
        assert!(stops.join_all().await.iter().all(|report| report.descendants_ended() == 1));
        started.elapsed()
    };
    for (name, others) in [("alone", 0), ("in-a-crowd", crowd)] {
        let mut crowd = None;
        group.bench_function(name, |timer| {
            crowd.get_or_insert_with(|| Crowd::of(others));
            timer.iter_custom(|count| (0..count).map(|_| tokio.block_on(start_and_stop())).sum());
        });
    }
}

/// What it costs to restore and to save a shell's state.
fn shell(group: &mut Group<'_>, tokio: &Runtime) {
    let shell = unwedge_tokio::Shell::new();
    bench_async(group, "persistent", Some(tokio), async || {
        shell.command("count=$((count + 1))").run().await.unwrap().success()
    });
    bench_async(group, "plain", Some(tokio), async || {
        unwedge_tokio::Command::shell("count=$((count + 1))").run().await.unwrap().success()
    });
}

/// The time that a diagnosis of a hundred processes takes. Each kind of tree needs other work.
fn why(group: &mut Group<'_>, tokio: &Runtime) {
    let trees = [
        ("sleepers", "for i in {1..99}; do sleep 600 & done"),
        ("pipeline", &format!("sleep 600{} &", " | cat".repeat(98))),
        (
            "locks-and-a-spinner",
            "for i in {1..97}; do flock \"$0\" sleep 600 & done; while :; do :; done &",
        ),
    ];
    for (name, script) in trees {
        group.bench_function(name, |timer| {
            let lock = tempfile::NamedTempFile::new().unwrap();
            let tree = unwedge_tokio::Command::shell(format!("{script}\nsleep 0.5; echo; wait"))
                .arg(lock.path());
            let running = tokio.block_on(async { tree.no_timeout().spawn() }).unwrap();
            tokio.block_on(running.chunks().next());
            timer.iter(|| assert_eq!(tokio.block_on(running.why()).processes().len(), 100));
            tokio.block_on(running.cancel());
        });
    }
}

/// Idle processes, which end with their input.
struct Crowd(Option<PipeWriter>, Vec<process::Child>);

impl Crowd {
    fn of(count: usize) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let start = |_| plain("cat").stdin(reader.try_clone().unwrap()).spawn().unwrap();
        Self(Some(writer), (0..count).map(start).collect())
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.0 = None;
        self.1.iter_mut().for_each(|child| _ = child.wait());
    }
}

fn command(group: &mut Group<'_>) {
    let unwedge = binary();
    bench(group, "timeout", || succeeds(plain("/usr/bin/timeout").args(["60", "/bin/true"])));
    bench(group, "unwedge", || succeeds(plain(&unwedge).args(["run", "--", "/bin/true"])));
}

/// A command as pi runs it, in bash and through the launcher that `unwedge setup` writes.
fn agent_shell(group: &mut Group<'_>) {
    let home = tempfile::tempdir().unwrap();
    let mut setup = plain(binary());
    assert!(succeeds(setup.args(["setup", "pi", "--write"]).env("HOME", home.path())));

    let launcher = home.path().join(".local/share/unwedge/setup/pi/bash");
    for (name, shell) in [("bash", "/bin/bash".into()), ("launcher", launcher)] {
        let mut command = plain(shell);
        command.args(["-c", "echo hello"]);
        bench(group, name, || command.output().unwrap().stdout == b"hello\n");
    }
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
