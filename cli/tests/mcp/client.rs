//! A bare MCP client.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use serde_json::{Value, json};

use crate::common::{Process, Sandbox, TEST_TIMEOUT};
use crate::with;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    /// Opens with `initialize`.
    Handshake,
    /// 2026-07-28: each request says what it speaks.
    Inline,
}

pub const GENERATIONS: [Generation; 2] = [Generation::Handshake, Generation::Inline];

pub struct Client {
    pub process: Process,
    generation: Generation,
    name: &'static str,
    /// The window that calls from now on.
    pub thread: Option<&'static str>,
    lines: Receiver<String>,
    /// What has come and has not been asked for.
    pub seen: Vec<Value>,
    last_id: u64,
    stderr: PathBuf,
}

/// A call's result.
#[derive(Debug)]
pub struct Outcome {
    failed: bool,
    text: String,
    pub hint: Option<String>,
    /// The blocks after the first.
    pub more: Vec<String>,
    /// Of the whole result, as JSON.
    pub size: usize,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(!self.failed, "{self:?}");
        self.text
    }

    #[track_caller]
    pub fn error(self) -> String {
        assert!(self.failed, "{self:?}");
        self.text
    }
}

impl Sandbox {
    /// `unwedge mcp FLAGS`, opened.
    pub fn mcp(&self, flags: &[&str]) -> Client {
        self.mcp_speaking(Generation::Handshake, flags)
    }

    pub fn mcp_speaking(&self, generation: Generation, flags: &[&str]) -> Client {
        self.mcp_from(generation, self.unwedge(&["mcp"]).args(flags))
    }

    /// A server that is known to be on the broker.
    pub fn agent(&self, name: &str, flags: &[&str]) -> Client {
        let mut client = self.mcp(&[&["--as", name], flags].concat());
        client.call("sessions", json!({})).ok();
        client
    }

    /// As [`Self::agent`], for one of the known clients.
    pub fn agent_in(&self, client: &'static str, name: &str, flags: &[&str]) -> Client {
        self.agent_from(client, self.unwedge(&["mcp", "--as", name]).args(flags))
    }

    pub fn agent_from(&self, client: &'static str, command: &mut Command) -> Client {
        let mut client = self.open(Generation::Handshake, client, command);
        client.run("sessions").ok();
        client
    }

    pub fn mcp_from(&self, generation: Generation, command: &mut Command) -> Client {
        self.open(generation, "test", command)
    }

    /// Starts a server, and says nothing to it.
    pub fn start(
        &self,
        generation: Generation,
        name: &'static str,
        command: &mut Command,
    ) -> Client {
        let (_, stderr) = tempfile::NamedTempFile::new_in(self.home()).unwrap().keep().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&stderr).unwrap());
        let mut process = Process::spawn(command);
        let (stdout, (sender, lines)) = (process.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            BufReader::new(stdout)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Client { process, generation, name, thread: None, lines, seen: vec![], last_id: 0, stderr }
    }

    pub fn open(
        &self,
        generation: Generation,
        name: &'static str,
        command: &mut Command,
    ) -> Client {
        let mut client = self.start(generation, name, command);
        let opening = match generation {
            Generation::Handshake => client
                .request("initialize", with(handshake(), json!({"clientInfo": client.info()}))),
            Generation::Inline => client.request("server/discover", json!({})),
        };
        assert_eq!(opening["result"]["capabilities"]["tools"]["listChanged"], true, "{opening}");
        if generation == Generation::Handshake {
            client.notify("notifications/initialized", json!({}));
        }
        client
    }
}

pub fn handshake() -> Value {
    let info = json!({"name": "test", "version": "1"});
    json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info})
}

pub const CLAUDE: &str = "claude-code";
pub const CODEX: &str = "codex-mcp-client";

impl Client {
    fn info(&self) -> Value {
        json!({"name": self.name, "version": "1"})
    }

    pub fn write(&mut self, line: impl std::fmt::Display) {
        let stdin = self.process.stdin.as_mut().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn begin(&mut self, method: &str, mut params: Value) -> u64 {
        if self.generation == Generation::Inline {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
            params["_meta"]["io.modelcontextprotocol/clientInfo"] = self.info();
        }
        if let Some(thread) = self.thread {
            params["_meta"]["threadId"] = json!(thread);
        }
        self.last_id += 1;
        let id = self.last_id;
        self.write(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        id
    }

    /// The first message that `wanted` picks. Every line of stdout has to be JSON-RPC.
    #[track_caller]
    pub fn expect(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.seen.iter().position(&wanted) {
                return self.seen.remove(at);
            }
            let Ok(line) = self.lines.recv_timeout(TEST_TIMEOUT) else {
                panic!("it did not come; stdout: {:?}, stderr: {}", self.seen, self.stderr());
            };
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message.get(0).unwrap_or(&message)["jsonrpc"], "2.0");
            self.seen.push(message);
        }
    }

    #[track_caller]
    pub fn notice(&mut self, method: &str) -> Value {
        self.expect(|message| message["method"] == method)
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.expect(|message| message["id"] == id)
    }

    pub fn start(&mut self, tool: &str, arguments: Value) -> u64 {
        self.begin("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Outcome {
        let response = self.expect(|message| message["id"] == id);
        let text = |at: usize| response["result"]["content"][at]["text"].as_str().map(String::from);
        let Some(first) = text(0) else { panic!("no text in {response}") };
        let more = (1..).map_while(text).collect();
        let size = response["result"].to_string().len();
        Outcome {
            failed: response["result"]["isError"] == true,
            text: first,
            hint: text(1),
            more,
            size,
        }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Outcome {
        let id = self.start(tool, arguments);
        self.finish(id)
    }

    /// Calls a tool without arguments.
    #[track_caller]
    pub fn run(&mut self, tool: &str) -> Outcome {
        self.call(tool, json!({}))
    }

    #[track_caller]
    pub fn reply(&mut self, message: &str, more: Value) -> Outcome {
        self.call("reply", with(json!({"message": message}), more))
    }

    pub fn cancel(&mut self, id: u64) {
        self.notify("notifications/cancelled", json!({"requestId": id}));
    }

    #[track_caller]
    pub fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone()
    }

    /// The listed names, without the five that are always there.
    #[track_caller]
    pub fn names(&mut self) -> Vec<String> {
        let names = self.tools().into_iter().map(|tool| tool["name"].as_str().unwrap().to_owned());
        names
            .filter(|name| !["ask", "reply", "send", "sessions", "wait"].contains(&&**name))
            .collect()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }
}
