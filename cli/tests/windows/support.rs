//! A private home, and ways to wait.

use std::io::{BufRead, BufReader, Write};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::{Value, json};

/// Far more than anything here needs, and less than the children would take if left alone.
pub const AGES: Duration = Duration::from_secs(60);

/// How a process is started with a hidden console of its own, or with none.
const CREATE_NO_WINDOW: u32 = 0x800_0000;
pub const DETACHED_PROCESS: u32 = 0x8;

/// The paths that cargo knows are not those of Windows, if it has built on another system.
fn built(name: &str) -> String {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "run `cargo build --bins --examples` first");
    path.to_str().unwrap().into()
}

pub fn unruly() -> String {
    built(r"examples\unruly.exe")
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < AGES, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A folder that is the home and the working folder of one test's processes.
pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        eventually(name, || self.path(name).exists());
    }

    /// How many of the unruly children are alive, by the files that they keep locked.
    pub fn alive(&self) -> usize {
        let files = fs::read_dir(self.path("")).unwrap().map(|entry| entry.unwrap().path());
        let is_locked = |file: &PathBuf| fs::File::options().write(true).open(file).is_err();
        files.filter(|file| file.extension() == Some("alive".as_ref())).filter(is_locked).count()
    }

    /// `program` with a console of its own, and no variable that could lead it out of this home.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().creation_flags(CREATE_NO_WINDOW);
        for name in ["SystemRoot", "PATH", "PATHEXT"] {
            command.envs(env::var_os(name).map(|value| (name, value)));
        }
        for name in ["USERPROFILE", "TEMP", "TMP"] {
            command.env(name, self.0.path());
        }
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    /// `unwedge` with the words of `line`, in which `UNRULY` and `UNWEDGE` stand for those programs.
    pub fn unwedge(&self, line: &str) -> Command {
        let unwedge = built("unwedge.exe");
        let mut command = self.command(&unwedge);
        let expand = |word: &str| word.replace("UNRULY", &unruly()).replace("UNWEDGE", &unwedge);
        command.args(line.split(' ').map(expand));
        command
    }

    pub fn start(&self, line: &str) -> Process {
        Process(self.unwedge(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// The exit code, and stdout followed by stderr.
    pub fn output(&self, line: &str) -> (i32, String) {
        summary(self.unwedge(line).output().unwrap())
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        let output = self.unwedge(line).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    /// Runs a broker in the foreground, and waits until it listens.
    pub fn broker(&self) -> Process {
        let broker = self.start("broker");
        let place = unwedge_tokio::Place::in_folder(self.path(r".local\state\unwedge"));
        eventually("the broker listens", || place.broker_pid() == Some(broker.0.id()));
        broker
    }

    #[track_caller]
    pub fn await_session(&self, name: &str) {
        eventually(name, || self.output("list --json").1.contains(&format!(r#""name":"{name}""#)));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.write("quit", "");
        let start = Instant::now();
        while self.alive() > 0 && start.elapsed() < AGES {
            thread::sleep(Duration::from_millis(20));
        }
    }
}

pub fn summary(output: Output) -> (i32, String) {
    (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

/// A child that is killed on drop, as by the Task Manager.
pub struct Process(pub Child);

impl Process {
    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        eventually("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A client of an MCP server on stdio.
pub struct Client {
    pub server: Process,
    answers: BufReader<ChildStdout>,
    last_id: u32,
}

impl Client {
    pub fn start(mut command: Command) -> Self {
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap());
        let mut client = Self { server: Process(server), answers, last_id: 0 };
        let info = json!({"name": "test", "version": "1"});
        client.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}),
        );
        client.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn write(&mut self, message: Value) {
        self.server.0.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        self.write(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        );
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        loop {
            let mut line = String::new();
            self.answers.read_line(&mut line).unwrap();
            let answer: Value = serde_json::from_str(&line).expect("the server has gone");
            if answer["id"] == self.last_id {
                return answer;
            }
        }
    }

    /// The text of a tool's result, or of its error.
    pub fn call(&mut self, tool: &str, arguments: Value) -> String {
        let answer = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let text = answer["result"]["content"][0]["text"].as_str();
        text.map_or_else(|| answer.to_string(), String::from)
    }
}
