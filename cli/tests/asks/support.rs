use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

pub use crate::common::{
    Process, SLEEPING, Sandbox, UNWEDGE, WITH_DEFAULT_SIGNALS, eventually, state,
};

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub fn fails(&self, code: i32, words: &str) {
        assert!(self.code == code && self.err.contains(words), "{self:?}");
    }
}

/// A command that runs while the test goes on.
pub struct Started(pub Process, tempfile::TempDir);

pub fn start(command: &mut Command) -> Started {
    let files = tempfile::tempdir().unwrap();
    let file = |name| std::fs::File::create(files.path().join(name)).unwrap();
    Started(Process::spawn(command.stdout(file("out")).stderr(file("err"))), files)
}

impl Started {
    pub fn printed(&self, stream: &str) -> String {
        std::fs::read_to_string(self.1.path().join(stream)).unwrap()
    }

    pub fn finish(mut self) -> Ran {
        let code = self.0.finish().code().expect("it was killed");
        Ran { code, out: self.printed("out"), err: self.printed("err") }
    }
}

impl Sandbox {
    /// With a broker that does not exit between commands, however slow the machine is.
    pub fn served() -> (Self, Process) {
        let sandbox = Self::new();
        let broker = sandbox.broker(&[]);
        (sandbox, broker)
    }

    pub fn start(&self, args: &[&str]) -> Started {
        start(&mut self.unwedge(args))
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.start(args).finish()
    }

    pub fn feed(&self, args: &[&str], input: &[u8]) -> Ran {
        let mut started = start(self.unwedge(args).stdin(Stdio::piped()));
        let _ = started.0.stdin.take().unwrap().write_all(input);
        started.finish()
    }

    /// Serves `script`, in which `$U` is the command under test.
    pub fn serve(&self, name: &str, script: &str) -> Started {
        self.serve_with(name, &[], script)
    }

    pub fn serve_with(&self, name: &str, flags: &[&str], script: &str) -> Started {
        let mut command = self.unwedge(&["serve", "--as", name, "--env", &format!("U={UNWEDGE}")]);
        let server = start(command.args(flags).args(["--", "bash", "-c", script]));
        eventually("it serves", || server.printed("err").contains("serving as").then_some(()));
        server
    }

    /// Sends a message, and returns whether it was `delivered` or `queued`.
    #[track_caller]
    pub fn send(&self, args: &[&str]) -> String {
        let ran = self.run(&[&["send", "--json"], args].concat());
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.json()["outcome"].as_str().unwrap().into()
    }

    /// Waits until the broker knows this many sessions to be connected.
    pub fn await_sessions(&self, count: usize) {
        self.await_count("sessions", count);
    }

    pub fn graph(&self) -> Value {
        self.run(&["graph", "--json"]).json()
    }

    pub fn await_edges(&self, count: usize) {
        self.await_count("edges", count);
    }

    fn await_count(&self, part: &str, count: usize) {
        eventually(&format!("there are {count} {part}"), || {
            (self.graph()[part].as_array().unwrap().len() == count).then_some(())
        });
    }

    /// The contents of a file in the home folder, once it holds this many lines.
    pub fn await_lines(&self, name: &str, count: usize) -> String {
        let read = || std::fs::read_to_string(self.home().join(name)).ok();
        eventually(name, || read().filter(|text| text.matches('\n').count() >= count))
    }
}

/// Compares JSON with a file in `golden`, with each value that varies reduced to its type.
#[track_caller]
pub fn matches_golden(name: &str, mut actual: Value) {
    fn settle(value: &mut Value, varies: bool) {
        const VARYING: [&str; 10] =
            ["id", "from", "to", "cwd", "pid", "dir", "socket", "version", "counters", "_ms"];
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| settle(item, varies)),
            Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| {
                let own = VARYING
                    .iter()
                    .any(|name| key == name || (name.starts_with('_') && key.ends_with(name)));
                settle(field, own || (varies && field.is_number()));
            }),
            Value::String(_) if varies => *value = "<string>".into(),
            Value::Number(_) if varies => *value = "<number>".into(),
            _ => {}
        }
    }
    settle(&mut actual, false);
    let path = format!("{}/tests/asks/golden/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let actual = serde_json::to_string_pretty(&actual).unwrap() + "\n";
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&path, &actual).unwrap();
    }
    assert_eq!(actual, std::fs::read_to_string(&path).unwrap(), "scripts rely on {path}");
}

/// Runs `args` in a session of its own on a new terminal, and returns that terminal's screen.
pub fn on_a_terminal(sandbox: &Sandbox, args: &[&str]) -> (Process, std::fs::File) {
    use rustix::fs::{Mode, OFlags, open};
    use rustix::pty::{grantpt, ptsname, unlockpt};

    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let screen = open("/dev/ptmx", flags, Mode::empty()).unwrap();
    grantpt(&screen).unwrap();
    unlockpt(&screen).unwrap();
    let terminal = || open(ptsname(&screen, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
    let mut command = sandbox.command("setsid");
    command.arg("--ctty").args(args).stdin(terminal()).stderr(terminal()).stdout(Stdio::null());
    // macOS allows this only once the other side is open.
    rustix::io::ioctl_fionbio(&screen, true).unwrap();
    (Process::spawn(&mut command), screen.into())
}

/// A value of `RUST_MIN_STACK` with which no thread can start, as no machine has room for its stack.
pub const IMPOSSIBLE_STACK: &str = "1000000000000000000";
