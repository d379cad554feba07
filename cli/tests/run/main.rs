//! `unwedge run`, as a script would use it.

#![cfg(unix)]

#[path = "../common/mod.rs"]
mod common;

mod endings;
mod flags;
mod shell;
mod signals;
mod streams;
mod trees;
mod why;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use self::common::{HAS_LINUX_AIDS, SLEEPING, WITH_DEFAULT_SIGNALS, state};

/// A private home and working folder.
struct Site(tempfile::TempDir);

#[derive(Debug, PartialEq, Eq)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = concat!("/usr/bin:/bin:", env!("CARGO_MANIFEST_DIR"), "/../.ci/stand-ins");
        command.env_clear().env("PATH", path).env("HOME", self.0.path());
        command.current_dir(self.0.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `unwedge run` with these words.
    fn run(&self, words: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_unwedge"));
        command.arg("run").args(words.split_whitespace());
        command
    }

    /// `unwedge run FLAGS -- bash -c SCRIPT`.
    fn bash(&self, flags: &str, script: &str) -> Command {
        let mut command = self.run(flags);
        command.args(["--", "bash", "-c", script]);
        command
    }

    /// A script in which `$0` is the command.
    fn around(&self, script: &str) -> Ran {
        finish(self.command("bash").args(["-c", script, env!("CARGO_BIN_EXE_unwedge")]))
    }

    fn wait_for(&self, name: &str) {
        eventually(&format!("{name} appears"), || self.path(name).exists());
    }
}

#[track_caller]
fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(20), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Ran {
    fn new(code: i32, stdout: &str, stderr: &str) -> Self {
        Self { code, stdout: stdout.into(), stderr: stderr.into() }
    }

    fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
        Self::new(output.status.code().unwrap(), &stdout.unwrap(), &stderr.unwrap())
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

fn finish(command: &mut Command) -> Ran {
    Ran::of(command.spawn().unwrap())
}

/// Reads a byte at a time, so that the rest stays in the pipe.
fn first_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}
