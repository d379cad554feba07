//! What the suite needs that does not depend on a runtime.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process};
pub use unwedge_adapter::internal::HAS_LINUX_AIDS;

use crate::processes::native;

/// Long enough for a shell to set its traps on a busy machine.
pub const TIMEOUT: Duration = Duration::from_millis(800);
/// Far more than anything here needs, and far less than the children would take if left alone.
pub const AGES: Duration = Duration::from_secs(20);

/// A folder that one test's children run in, by which they can be told from all other processes.
pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// The live processes that work in this folder.
    pub fn processes(&self) -> Vec<Pid> {
        native::working_in(&self.path(""))
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        assert_eq!(self.processes(), [], "processes survived");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for pid in self.processes() {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < AGES, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub async fn pause(span: Duration) {
    smol::Timer::after(span).await;
}

/// A command that runs one test of this binary again, in a process of its own. `None` there.
pub fn host(module: &str, test: &str) -> Option<Command> {
    const MARK: &str = "CHILDREN_TEST_HOST";
    let (_crate, module) = module.split_once("::").unwrap();
    let mut host = Command::new(std::env::current_exe().unwrap());
    host.args(["--exact", &format!("{module}::{test}"), "--nocapture"]);
    host.env(MARK, "1").stdin(Stdio::null());
    std::env::var_os(MARK).is_none().then_some(host)
}

/// `command`, with only the variables that are set for it.
pub fn with_no_other_variables(command: &Command) -> Command {
    let mut bare = Command::new(command.get_program());
    bare.args(command.get_args()).env_clear();
    bare.envs(command.get_envs().filter_map(|(name, to)| Some((name, to?))));
    bare
}

/// `command`, with its arguments and variables, as the last arguments of `wrapper`.
pub fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().filter_map(|(name, to)| Some((name, to?))));
    outer
}

#[track_caller]
pub fn assert_passes(host: &mut Command) {
    let output = host.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains(" 1 passed"), "{out}\n{err}");
}

pub fn open_descriptors() -> usize {
    fs::read_dir("/dev/fd").unwrap().count()
}

/// Whether this process has no child but its keeper, dead or alive.
pub fn is_childless() -> bool {
    native::children_of(getpid()).into_iter().all(is_keeper)
}

pub fn keeper_of(host: Pid) -> Option<Pid> {
    native::children_of(host).into_iter().find(|&child| is_keeper(child) && is_alive(child))
}

pub const KEEPER_NAME: &str = "run/keeper";

fn is_keeper(pid: Pid) -> bool {
    native::name(pid).is_some_and(|name| name == KEEPER_NAME)
}

/// Whether it has not been reaped.
pub fn exists(pid: Pid) -> bool {
    native::state(pid).is_some()
}

pub fn is_alive(pid: Pid) -> bool {
    native::state(pid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

pub fn is_asleep(pid: Pid) -> bool {
    matches!(native::state(pid), Some('S' | 'I'))
}

pub fn pid(text: &str) -> Pid {
    Pid::from_raw(text.trim().parse().unwrap()).unwrap()
}

/// Whether a pidfd tells how a child has ended, after someone else has reaped it.
pub fn keeps_a_reaped_childs_status() -> bool {
    let Ok(release) = fs::read_to_string("/proc/sys/kernel/osrelease") else { return false };
    let numbers = release.split(['.', '-']).take(2).map(|number| number.parse::<u32>().unwrap());
    HAS_LINUX_AIDS && numbers.ge([6, 15])
}

/// Whether bash is older than version 4, as that of macOS is.
pub fn has_old_bash() -> bool {
    Command::new("bash").args(["-c", "((BASH_VERSINFO < 4))"]).status().unwrap().success()
}

/// With `IDLE` set, this is a program that makes the file `up` and sleeps. Its variables show, whereas macOS
/// hides those of its own programs.
#[test]
fn idles() {
    if std::env::var_os("IDLE").is_some() {
        fs::write("up", "").unwrap();
        std::thread::sleep(AGES * 3);
    }
}
