//! Calls through `unwedge guard` and to `unwedge mcp`, from a blocking client.

use std::io::{BufRead, BufReader, Write, stdin, stdout};
use std::os::fd::AsFd;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use criterion::{Criterion, SamplingMode};
use serde_json::json;
use tokio::io::copy;
use tokio::net::unix::pipe;
use unwedge_benches::{QUICK, binary, cpu_time, is_first_round, record};

fn main() {
    match env::args().nth(1).as_deref() {
        Some("be-the-server") => be_the_server(),
        Some("be-the-relay") => be_the_relay(),
        _ => {
            let mut criterion = unwedge_benches::criterion();
            guard(&mut criterion);
            tool_files(&mut criterion);
        }
    }
}

fn this_program_as(role: &str) -> [String; 2] {
    [env::current_exe().unwrap().to_str().unwrap().into(), role.into()]
}

fn command([program, args @ ..]: &[String; 2]) -> Command {
    let mut command = Command::new(program);
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// Answers each request with 200 bytes of text, and reads no more of it than its id.
fn be_the_server() {
    let result = json!({"content": [{"type": "text", "text": "x".repeat(200)}]}).to_string();
    for line in stdin().lines().map(Result::unwrap) {
        let (start, _) = line.split_once(r#","method""#).unwrap();
        stdout().write_all(format!("{start},\"result\":{result}}}\n").as_bytes()).unwrap();
    }
}

/// The floor: copies bytes to that server and back, and understands none of them.
fn be_the_relay() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    runtime.block_on(async {
        let mut server = tokio::process::Command::from(command(&this_program_as("be-the-server")))
            .spawn()
            .unwrap();
        let (mut to_server, mut from_server) =
            (server.stdin.take().unwrap(), server.stdout.take().unwrap());
        let mut input =
            pipe::Receiver::from_owned_fd(stdin().as_fd().try_clone_to_owned().unwrap()).unwrap();
        let mut output =
            pipe::Sender::from_owned_fd(stdout().as_fd().try_clone_to_owned().unwrap()).unwrap();
        smol::future::or(copy(&mut input, &mut to_server), copy(&mut from_server, &mut output))
            .await
            .unwrap();
    });
}

struct Client {
    server: Child,
    answers: BufReader<ChildStdout>,
    sent: u64,
}

impl Client {
    fn open(command: &mut Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut client =
            Self { answers: BufReader::new(server.stdout.take().unwrap()), server, sent: 0 };
        let info = json!({"name": "bench", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info});
        client.request("initialize", &hello.to_string());
        client
    }

    fn request(&mut self, method: &str, params: &str) -> String {
        self.sent += 1;
        let line = format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":{},\"method\":\"{method}\",\"params\":{params}}}\n",
            self.sent
        );
        self.server.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer
    }

    /// Calls the tool `t0` with 200 bytes, and gets as many back.
    fn caller(&mut self) -> impl FnMut() {
        let params = json!({"name": "t0", "arguments": {"text": "x".repeat(200)}}).to_string();
        move || assert!(self.request("tools/call", &params).contains("xxxx"))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // That closes its stdin first.
        let _ = self.server.wait();
    }
}

fn guard(criterion: &mut Criterion) {
    let (mut group, server) =
        (criterion.benchmark_group("guard"), this_program_as("be-the-server"));
    group.sampling_mode(SamplingMode::Flat);
    let mut guarded = Command::new(binary());
    guarded.env_clear().args(["guard", "--"]).args(&server);
    let relayed = command(&this_program_as("be-the-relay"));
    for (name, mut command) in
        [("direct", command(&server)), ("relay", relayed), ("guard", guarded)]
    {
        let mut client = Client::open(&mut command);
        let mut call = client.caller();
        group.bench_function(name, |timer| timer.iter(&mut call));
    }
}

fn tool_files(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tool-files");
    group.sampling_mode(SamplingMode::Flat);
    let folders = [1, 10_000].map(|count| {
        let folder = tempfile::tempdir().unwrap();
        for number in 0..if QUICK { 1 } else { count } {
            let tool = json!({"name": format!("t{number}"), "description": "Echoes", "handler_code": "cat"});
            fs::write(folder.path().join(format!("{number}.json")), tool.to_string()).unwrap();
        }
        (count, folder)
    });
    // A file's time of change tells nothing while it is new.
    pause(4);
    for (count, folder) in &folders {
        let mut command = Command::new(binary());
        command.env_clear().env("PATH", "/usr/bin:/bin").stderr(Stdio::null());
        command
            .args(["mcp", "--socket"])
            .arg(folder.path().join("none"))
            .arg("--tools")
            .arg(folder.path());
        let mut client = Client::open(&mut command);
        let pid = client.server.id();
        let mut call = client.caller();
        call();
        group.bench_function(count.to_string(), |timer| timer.iter(&mut call));
        if *count > 1 && is_first_round() {
            const SECONDS: u32 = 20;
            let before = cpu_time(pid);
            pause(SECONDS);
            record(
                "tool-files/idle",
                (cpu_time(pid).saturating_sub(before) / SECONDS).as_secs_f64(),
            );
        }
    }
}

fn pause(seconds: u32) {
    thread::sleep(Duration::from_secs(if QUICK { 0 } else { seconds.into() }));
}
