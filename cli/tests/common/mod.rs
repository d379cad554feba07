//! What the tests of the command share: a private home to run it in, and ways to wait.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, ops, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
#[allow(unused_imports, reason = "each test binary uses its own part")]
pub use unwedge_adapter::internal::HAS_LINUX_AIDS;

/// The binary under test.
pub const UNWEDGE: &str = env!("CARGO_BIN_EXE_unwedge");

/// How long a test waits for something that should happen at once, on a loaded machine.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// What a diagnosis says after the command of a process that sleeps.
pub const SLEEPING: &str = if HAS_LINUX_AIDS { " (sleeping)" } else { "" };

/// Runs the words that follow it with no signal ignored, as the tests may have been started under `nohup` or
/// as a background job.
pub const WITH_DEFAULT_SIGNALS: [&str; 3] =
    ["perl", "-e", "$SIG{$_} = q(DEFAULT) for qw(HUP INT QUIT TERM); exec @ARGV"];

/// A process's state as `ps` gives it, or nothing once it has ended. An orphan may stay a zombie in a container.
pub fn state(pid: &str) -> String {
    let ps = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap();
    let state = String::from_utf8(ps.stdout).unwrap().trim().to_owned();
    if state.starts_with('Z') { String::new() } else { state }
}

/// Polls until `probe` gives a value, and panics with `what` after [`TEST_TIMEOUT`].
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < TEST_TIMEOUT, "gave up waiting until {what}");
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}

/// A temporary home with a broker's folder of its own, so that no test meets the user's broker.
pub struct Sandbox {
    home: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        // Not `TMPDIR`, which can be too long for a socket's path.
        // On macOS, `/tmp` is a link, and a command would see another name for its working folder.
        let parent = fs::canonicalize("/tmp").unwrap();
        Self { home: tempfile::Builder::new().prefix("unwedge-").tempdir_in(parent).unwrap() }
    }

    /// `HOME`, and the working folder of commands.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// `UNWEDGE_DIR`, which the first broker creates.
    pub fn dir(&self) -> PathBuf {
        self.home().join("broker")
    }

    pub fn socket(&self) -> PathBuf {
        self.dir().join("broker.sock")
    }

    /// `program` with empty stdin and no variables but `PATH`, `HOME` and `UNWEDGE_DIR`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.home()).env("UNWEDGE_DIR", self.dir());
        command.current_dir(self.home()).stdin(Stdio::null());
        command
    }

    /// `unwedge ARGS`, set up as by [`Self::command`].
    pub fn unwedge(&self, args: &[&str]) -> Command {
        let mut command = self.command(UNWEDGE);
        command.args(args);
        command
    }

    /// Runs `unwedge broker FLAGS`, and waits until it listens.
    pub fn broker(&self, flags: &[&str]) -> Process {
        self.broker_from(self.unwedge(&["broker"]).args(flags))
    }

    /// Like [`Self::broker`] for any command that becomes a broker. Stderr goes to [`Self::log`].
    pub fn broker_from(&self, command: &mut Command) -> Process {
        let log = fs::File::options().create(true).append(true).open(self.log_path()).unwrap();
        let mut broker = Process::spawn(command.stdout(Stdio::null()).stderr(log));
        eventually("the broker listens", || {
            assert_eq!(broker.try_wait().unwrap(), None, "the broker ended: {}", self.log());
            UnixStream::connect(self.socket()).ok()
        });
        broker
    }

    /// What foreground brokers have written to stderr.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    fn log_path(&self) -> PathBuf {
        self.home().join("broker.stderr")
    }

    /// The broker that listens in [`Self::dir`], whoever started it.
    pub fn broker_pid(&self) -> Option<Pid> {
        // A pid file that nobody answers for may name a stranger by now.
        UnixStream::connect(self.socket()).ok()?;
        let pid = fs::read_to_string(self.dir().join("broker.pid")).ok()?.trim().parse().ok()?;
        Pid::from_raw(pid).filter(|pid| !pid.is_init() && *pid != rustix::process::getpid())
    }
}

impl Drop for Sandbox {
    /// Ends a broker that a command started for itself.
    fn drop(&mut self) {
        if let Some(pid) = self.broker_pid() {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// A child that is killed and reaped on drop.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert_eq!(self.try_wait().unwrap(), None, "the process has already ended");
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits for the exit, for at most [`TEST_TIMEOUT`].
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        eventually("the process ends", || self.try_wait().unwrap())
    }
}

impl ops::Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl ops::DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl From<Child> for Process {
    fn from(child: Child) -> Self {
        Self(child)
    }
}
