//! Plays the client and the servers in real bytes, and compares what each gets with the oracle.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use unwedge_core::Instant;
use unwedge_mcp::guard::{Action, Config, Guard};
use unwedge_mcp::secrets::Secrets;

use super::oracle::{Call, GRACE, Heard, Method, Oracle, Sample, TICK_MS, Ticks, Times};
use crate::system::Reached;

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
const MAX_LINE: usize = 128 << 10;
const MAX_ANSWER: usize = 16 << 10;
const SECRET: &str = "hunter2";
/// What tells our failures apart. Of several in one, the first counts.
const CAUSES: [&str; 8] = [
    "--max-answer",
    "--timeout",
    "(--max-time)",
    "given up",
    "open requests",
    "server's answer is",
    "did not reach",
    "is not repeated",
];

/// A number picks one of the requests that the step can apply to.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Call(Method),
    Batch,
    Cancel(usize),
    /// Of any call that the server has got, so it may be late or a repeat.
    Answer(usize),
    /// In one array.
    AnswerAll,
    /// Of an open call of a tool, with more than the client can take.
    AnswerAtLength(usize),
    /// With a line that is too long, or no JSON.
    Garble(usize),
    Progress(usize),
    /// The guard's pings and handshake.
    AnswerGuard {
        refuses: bool,
    },
    Ask(&'static str),
    Reply(usize),
    Withdraw(usize),
    ClientNote,
    ServerNote,
    Stray,
    /// To stderr, with a secret.
    Log,
    /// Whether the server uses the processor from now on.
    Work(bool),
    /// Whether the system tells of that.
    Tell(bool),
    /// The next call and the next answer each come after half a line.
    Glue,
    StopReading {
        within_a_line: bool,
    },
    /// It stops reading, but its pipe takes all.
    Idle,
    Read,
    /// Whether the client stops reading.
    Stall(bool),
    Close,
    Signal,
    ClosePipe,
    /// Of a server that was told to.
    Exit,
    Crash,
    Wait(Ticks),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ids {
    /// Also, few requests can be open.
    Unique,
    /// Each is free again once its request has ended.
    Reused,
}

/// What one server knows.
#[derive(Debug, Default)]
struct Server {
    unfinished: Vec<u8>,
    is_deaf: bool,
    /// The lines in its pipe, while it idles.
    unread: Option<Vec<Vec<u8>>>,
    has_closed_stdout: bool,
    /// The id of each call that it may still answer.
    calls: BTreeMap<usize, Value>,
    /// The guard's own requests.
    probes: Vec<Value>,
    /// Its latest question by each id.
    questions: BTreeMap<u64, usize>,
    has_read: bool,
    is_initialized: bool,
    is_working: bool,
    /// Its processor time, in thousandths of a tick.
    used: u32,
    glues: bool,
}

#[derive(Debug)]
pub struct Rig<'a> {
    guard: Guard,
    oracle: Oracle<'a>,
    ticks: Ticks,
    ids: Ids,
    /// Whether the client has no handshake.
    is_inline: bool,
    server: Server,
    is_stalled: bool,
    client_glues: bool,
    tells_cpu_time: bool,
    /// The id of each question that the client has seen, and not answered.
    questions: BTreeMap<usize, Value>,
    question_by_id: BTreeMap<String, usize>,
    /// Each message that either side has written.
    written: BTreeSet<String>,
    notes: usize,
    /// The last note that the client, and a server, has got.
    last_notes: [usize; 2],
    /// A note that must reach this server.
    note_owed: Option<usize>,
    has_exited: bool,
}

fn span(ticks: Ticks) -> Duration {
    Duration::from_millis(TICK_MS) * ticks
}

fn pick<T>(from: impl IntoIterator<Item = T>, number: usize) -> Option<T> {
    let mut all = Vec::from_iter(from);
    (!all.is_empty()).then(|| all.swap_remove(number % all.len()))
}

fn number(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

/// Each message of a line, as it was written and as a value.
fn messages(line: &[u8]) -> Vec<(String, Value)> {
    let one = |_| vec![serde_json::from_slice(line).expect("a line that is no JSON")];
    let all: Vec<&RawValue> = serde_json::from_slice(line).unwrap_or_else(one);
    assert!(!all.is_empty(), "an empty batch");
    all.iter().map(|it| (it.get().into(), it.get().parse().expect("it was checked"))).collect()
}

impl<'a> Rig<'a> {
    pub fn new(times: Times, ids: Ids, is_inline: bool, reached: &'a mut Reached) -> Self {
        let max_open = if ids == Ids::Unique { 8 } else { 4096 };
        let config = Config {
            timeout: Some(span(times.timeout)).filter(|_| !times.follows_opencode),
            max_time: span(times.max_time),
            startup_timeout: Some(span(times.startup)),
            grace: span(GRACE),
            max_answer: Some(MAX_ANSWER),
            has_budget: false,
            client_is_javascript: false,
            max_line: MAX_LINE,
            max_open,
        };
        let mut rig = Self {
            guard: Guard::new(Instant::ZERO, config, Secrets::default()),
            oracle: Oracle::new(times, max_open, reached),
            ticks: 0,
            ids,
            is_inline,
            server: Server::default(),
            is_stalled: false,
            client_glues: false,
            tells_cpu_time: true,
            questions: BTreeMap::new(),
            question_by_id: BTreeMap::new(),
            written: BTreeSet::new(),
            notes: 0,
            last_notes: [0; 2],
            note_owed: None,
            has_exited: false,
        };
        rig.flow();
        rig
    }

    fn now(&self) -> Instant {
        Instant::ZERO + span(self.ticks)
    }

    /// Spelled so that a tree of values would change it.
    fn write(&mut self, message: Value) -> String {
        let text = format!(r#"{{ "jsonrpc": "2.0", "x": 1.50, {}"#, &message.to_string()[1..]);
        self.written.insert(text.clone());
        text
    }

    fn client_says(&mut self, line: &str) {
        let (start, end) = line.as_bytes().split_at(self.written.len() % line.len());
        for piece in [start, end, b"\n"] {
            self.guard.handle_client(self.now(), piece);
        }
    }

    fn server_says(&mut self, line: &str) {
        let (start, end) = line.as_bytes().split_at(self.written.len() % line.len());
        for piece in [start, end, b"\n"] {
            self.guard.handle_server(self.now(), piece);
        }
    }

    pub fn step(&mut self, step: Step) {
        let (is_leaving, is_running) = (self.oracle.is_leaving, self.oracle.server.is_some());
        match step {
            Step::Wait(ticks) => (0..ticks).for_each(|_| self.tick()),
            Step::Stall(is_stalled) => self.is_stalled = is_stalled,
            Step::Work(is_working) => self.server.is_working = is_working,
            Step::Tell(tells) => self.tells_cpu_time = tells,
            Step::Glue => (self.client_glues, self.server.glues) = (true, true),
            Step::Log if is_running => {
                self.oracle.output();
                self.guard.handle_stderr(self.now(), b"no answer from db://me:");
                self.guard.handle_stderr(self.now(), format!("{SECRET}@host\n").as_bytes());
            }
            Step::Signal => {
                self.oracle.leave();
                self.oracle.stop("signalled");
                self.guard.stop(self.now());
            }
            Step::Exit if self.oracle.server.as_ref().is_none_or(|it| it.has_input) => {}
            Step::Exit | Step::Crash if is_running => {
                let unread = self.server.unread.take().unwrap_or_default();
                let size = unread.iter().map(Vec::len).sum::<usize>();
                // The guard remembers only a pipe's worth.
                let mut behind = 0;
                for line in unread.iter().rev() {
                    behind += line.len();
                    for (_, message) in
                        messages(line).into_iter().filter(|_| behind <= MAX_LINE / 256)
                    {
                        self.oracle.was_not_read(number(&message["params"]["call"]));
                    }
                }
                self.oracle.server_ended();
                (self.server, self.note_owed) = (Server::default(), None);
                self.guard.server_ended(self.now(), "it crashed", size as u64);
            }
            _ => {
                if let Some(line) = (!is_leaving).then(|| self.client_line(step)).flatten() {
                    self.client_says(&line);
                }
                let had_handshake = self.oracle.has_handshake;
                let can_speak = is_running && !self.server.has_closed_stdout;
                let was_ready = self.oracle.server.as_ref().is_some_and(|it| it.is_ready);
                if let Some(line) = can_speak.then(|| self.server_line(step)).flatten() {
                    if was_ready {
                        self.oracle.output();
                    }
                    self.server_says(&line);
                    if self.oracle.has_handshake && !had_handshake && !is_leaving {
                        let done = self.write(json!({"method": "notifications/initialized"}));
                        self.oracle.settle(!self.guard.wants_client_input());
                        self.client_says(&done);
                    }
                }
            }
        }
        self.flow();
        if self.oracle.held.is_some() {
            self.tick();
        }
    }

    fn call(&mut self, method: Method) -> String {
        let (call, open) = (self.oracle.calls.len(), self.oracle.open_calls());
        let is_free = |id: &u64| open.iter().all(|&it| self.oracle.calls[it].id != *id);
        let id =
            (if self.ids == Ids::Unique { call as u64 } else { 0 }..).find(is_free).unwrap_or(0);
        self.oracle.call(id, method);
        let mut params = json!({"call": call, "_meta": {"progressToken": call}});
        if self.oracle.times.follows_opencode {
            params["clientInfo"] = json!({"name": "opencode"});
        }
        if self.is_inline {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
        }
        let method = match method {
            Method::Initialize => "initialize",
            Method::Tool => "tools/call",
            Method::List => "tools/list",
            Method::Listen => "subscriptions/listen",
        };
        self.write(json!({"id": id, "method": method, "params": params}))
    }

    /// What the client writes, if the step is its own.
    fn client_line(&mut self, step: Step) -> Option<String> {
        let is_opening = |call: &Call| call.is_open && call.method == Method::Initialize;
        let is_opened = self.oracle.has_handshake || self.oracle.calls.iter().any(is_opening);
        let message = match step {
            Step::Call(Method::Initialize) if self.is_inline || is_opened => return None,
            Step::Call(method) if std::mem::take(&mut self.client_glues) => {
                self.oracle.reached.insert("call recovered");
                return Some(format!(r#"{{"jsonrpc":"2.0","meth{}"#, self.call(method)));
            }
            Step::Call(method) => return Some(self.call(method)),
            Step::Batch => {
                return Some(format!("[{}, {}]", self.call(Method::Tool), self.call(Method::List)));
            }
            Step::Cancel(which) => {
                let call = pick(self.oracle.open_calls(), which)?;
                self.oracle.cancel(call);
                let params = json!({"requestId": self.oracle.calls[call].id});
                json!({"method": "notifications/cancelled", "params": params})
            }
            Step::Reply(which) => {
                let question = *pick(self.questions.keys(), which)?;
                self.oracle
                    .reached
                    .extend((!self.oracle.questions[question].is_open).then_some("late reply"));
                self.oracle.reply(question);
                json!({"id": self.questions.remove(&question), "result": {"question": question}})
            }
            Step::ClientNote => {
                self.notes += 1;
                self.note_owed = Some(self.notes);
                json!({"method": "custom/note", "params": {"note": self.notes}})
            }
            Step::Close => {
                self.oracle.leave();
                self.guard.client_closed(self.now());
                return None;
            }
            _ => return None,
        };
        Some(self.write(message))
    }

    fn answer(&mut self, call: usize) -> String {
        let line = self.answer_line(call);
        self.oracle.answer(call);
        line
    }

    fn answer_line(&mut self, call: usize) -> String {
        let id = self.server.calls[&call].clone();
        // Nobody could tell a repeat from the answer to the next call with that id.
        if self.ids == Ids::Reused {
            self.server.calls.remove(&call);
        }
        self.oracle.knows_the_revision |= self.is_inline && self.oracle.calls[call].is_open;
        let lists = json!({"tools": {"listChanged": true}, "prompts": {}});
        let result =
            json!({"call": call, "content": [], "structuredContent": {}, "capabilities": lists});
        self.write(json!({"id": id, "result": result}))
    }

    /// What the server writes, if the step is its own.
    fn server_line(&mut self, step: Step) -> Option<String> {
        let calls = Vec::from_iter(self.server.calls.keys().copied());
        let message = match step {
            Step::Answer(which) => {
                let call = pick(calls, which)?;
                let is_tools = self.oracle.calls[call].method == Method::Tool;
                if !is_tools || !std::mem::take(&mut self.server.glues) {
                    return Some(self.answer(call));
                }
                if which.is_multiple_of(2) {
                    self.oracle.reached.insert("answer logged");
                    let logged =
                        json!({"jsonrpc": "2.0", "id": self.server.calls[&call], "result": {}});
                    return Some(format!("upstream said {logged}\n{}", self.answer(call)));
                }
                self.oracle.reached.insert("answer recovered");
                self.oracle.held = Some(call);
                return Some(format!("working...{}", self.answer_line(call)));
            }
            Step::AnswerAtLength(which) if self.is_inline || self.oracle.has_handshake => {
                let is_wanted = |it: &Call| it.is_open && it.method == Method::Tool;
                let call =
                    pick(calls.into_iter().filter(|it| is_wanted(&self.oracle.calls[*it])), which)?;
                self.oracle.knows_the_revision |= self.is_inline;
                self.oracle.answer_at_length(call);
                let result = json!({"content": [], "bulk": "x".repeat(MAX_ANSWER)});
                json!({"id": self.server.calls.remove(&call), "result": result})
            }
            Step::AnswerAll if !calls.is_empty() => {
                let all = Vec::from_iter(calls.into_iter().map(|call| self.answer(call)));
                return Some(format!("[{}]", all.join(" , ")));
            }
            Step::Garble(which) => {
                let call = pick(calls, which)?;
                self.oracle.garble(call);
                let text = if !which.is_multiple_of(16) {
                    "NaN".into()
                } else {
                    json!("\"]}".repeat(MAX_LINE / 4)).to_string()
                };
                let id = self.server.calls.remove(&call)?;
                return Some(format!(
                    r#"{{"result":{{"id":9,"a":[{text}]}},"jsonrpc":"2.0","id":{id}}}"#
                ));
            }
            Step::Progress(which) => {
                let call = pick(calls, which)?;
                if self.oracle.calls[call].method == Method::Listen {
                    self.oracle.calls[call].is_open.then(|| self.oracle.acknowledge(call))?;
                    let meta = json!({SUBSCRIPTION: self.server.calls[&call]});
                    let params =
                        json!({"_meta": meta, "notifications": {"toolsListChanged": true}});
                    json!({"method": "notifications/subscriptions/acknowledged", "params": params})
                } else {
                    self.oracle.progress(call);
                    json!({"method": "notifications/progress", "params": {"progressToken": call}})
                }
            }
            Step::AnswerGuard { refuses } => {
                let probe = self.server.probes.pop()?;
                match (probe["method"] == "initialize", refuses) {
                    (true, false) => self.oracle.replayed(),
                    (true, true) => self.oracle.stop("refused the handshake"),
                    (false, _) => self.oracle.life(),
                }
                json!({"id": probe["id"], (if refuses { "error" } else { "result" }): {}})
            }
            Step::Ask(method) => {
                let (question, all) = (self.oracle.questions.len(), &self.oracle.questions);
                let is_taken = |it: &usize| all[*it].is_open || all[*it].is_owed_an_answer;
                let is_free = |id: &u64| !self.server.questions.get(id).is_some_and(is_taken);
                let id =
                    (if self.ids == Ids::Unique { question as u64 } else { 0 }..).find(is_free)?;
                self.oracle.ask(method).then(|| self.server.questions.insert(id, question))?;
                json!({"id": id, "method": method, "params": {"question": question}})
            }
            Step::Withdraw(which) => {
                let open = self
                    .server
                    .questions
                    .iter()
                    .filter(|(_, it)| self.oracle.questions[**it].is_open);
                let (&id, &question) = pick(open, which)?;
                self.oracle.withdraw(question);
                json!({"method": "notifications/cancelled", "params": {"requestId": id}})
            }
            Step::ServerNote => {
                self.notes += 1;
                self.oracle.heard.push(Heard::Note(self.notes));
                let bulk = "x".repeat(if self.is_stalled { MAX_LINE / 64 } else { 0 });
                json!({"method": "custom/note", "params": {"note": self.notes, "bulk": bulk}})
            }
            Step::Stray => {
                let line = r#"{"level":30,"id":0,"method":"GET"}"#;
                self.oracle.output();
                self.server_says(line);
                let log = self.guard.poll_log().unwrap_or_default();
                assert_eq!(log, format!("{line}\n").as_bytes(), "a stray line is not on stderr");
                return None;
            }
            Step::Idle
                if !self.server.is_deaf
                    && self.oracle.server.as_ref().is_some_and(|it| !it.is_replaying) =>
            {
                (self.server.is_deaf, self.server.unread) = (true, Some(Vec::new()));
                return None;
            }
            Step::StopReading { within_a_line } if self.server.unread.is_none() => {
                self.server.is_deaf = true;
                within_a_line.then(|| self.server_reads(1));
                return None;
            }
            Step::Read => {
                self.server.is_deaf = false;
                self.server
                    .unread
                    .take()
                    .into_iter()
                    .flatten()
                    .for_each(|line| self.server_gets_line(&line));
                return None;
            }
            Step::ClosePipe => {
                self.server.has_closed_stdout = true;
                self.oracle.expect_exit();
                self.oracle.server.iter_mut().for_each(|server| server.has_input = false);
                self.guard.server_closed(self.now());
                return None;
            }
            _ => return None,
        };
        Some(self.write(message))
    }

    /// The guard is woken only when it asks to be.
    fn tick(&mut self) {
        self.ticks += 1;
        self.server.used += if self.server.is_working { 60 } else { 40 };
        self.oracle.tick(!self.guard.wants_server_output());
        if self.guard.poll_timeout().is_some_and(|due| due <= self.now()) {
            self.guard.handle_timeout(self.now());
        }
        self.flow();
        assert!(self.guard.poll_timeout().is_none_or(|due| due > self.now()), "a timer stays due");
    }

    /// Lets each side read, and checks that it has got all that it should.
    fn flow(&mut self) {
        self.guard.assert_invariants();
        self.oracle.settle(!self.guard.wants_client_input());
        while (!self.server.is_deaf || self.server.unread.is_some()) && self.server_reads(100) {}
        while !self.is_stalled
            && let Some(next) = self.guard.poll_to_client(self.now())
        {
            let lines = self.guard.limit_size(self.now(), next.line);
            for (text, message) in lines.split_inclusive(|byte| *byte == b'\n').flat_map(messages) {
                self.client_gets(&text, &message);
            }
        }
        assert!(
            self.is_stalled || self.oracle.heard.is_empty(),
            "the client lacks {:?}",
            self.oracle.heard
        );
        let mut actions = Vec::from_iter(std::iter::from_fn(|| self.guard.poll_action()));
        self.has_exited |= actions.contains(&Action::Exit);
        let was_closed = actions.extract_if(.., |action| *action == Action::CloseInput).count() > 0;
        assert_eq!(actions, std::mem::take(&mut self.oracle.actions), "the wrong actions");
        self.guard.poll_log();
        self.guard.assert_invariants();
        if actions.contains(&Action::Measure) {
            let used = Some(self.server.used).filter(|_| self.tells_cpu_time);
            self.oracle.measured(Sample { at: self.ticks, used });
            self.guard.handle_cpu_time(self.now(), used.map(|used| span(used) / 1000));
            return self.flow();
        }
        let Some(server) = &mut self.oracle.server else { return };
        if server.has_input
            && !server.is_replaying
            && (was_closed || !self.server.is_deaf)
            && self.server.unread.is_none()
        {
            let lacks = |it: &Call| it.is_owed_a_cancel || (it.is_open && it.server.is_none());
            assert!(!self.oracle.calls.iter().any(lacks), "the server lacks a call or a cancel");
            assert_eq!(self.note_owed, None, "the server lacks a notification");
        }
        if server.has_input && !self.server.is_deaf {
            let is_owed = self.oracle.questions.iter().any(|it| it.is_owed_an_answer);
            assert!(!is_owed, "the server lacks an answer");
            assert!(
                !self.oracle.is_leaving || server.is_replaying || was_closed,
                "stdin stays open"
            );
        }
        assert!(!was_closed || !server.has_input || self.oracle.is_leaving, "stdin was closed");
        server.has_input &= !was_closed;
    }

    /// Reads up to `most` bytes of one line, and tells whether there were any.
    fn server_reads(&mut self, most: usize) -> bool {
        let Some(bytes) = self.guard.to_server() else { return false };
        let line = bytes.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
        if self.server.unfinished.is_empty() && line.ends_with(b"\n") {
            let is_call =
                |(_, it): &(String, Value)| it["id"].is_number() || it["method"] != "initialize";
            let is_replaying = self.oracle.server.as_ref().is_some_and(|it| it.is_replaying);
            for (_, message) in messages(line).into_iter().filter(|it| !is_replaying || is_call(it))
            {
                if let Some(call) = number(&message["params"]["call"]) {
                    let call = &mut self.oracle.calls[call];
                    assert!(!is_replaying, "a call came before the handshake");
                    assert_eq!(
                        call.server.replace(self.oracle.servers_started),
                        None,
                        "a call was repeated"
                    );
                    assert!(call.may_be_sent, "a call was sent after it had failed");
                }
            }
        }
        let count = line.len().min(most);
        self.server.unfinished.extend(&line[..count]);
        self.guard.wrote_to_server(self.now(), count);
        self.oracle.input();
        if self.server.unfinished.ends_with(b"\n") {
            let line = std::mem::take(&mut self.server.unfinished);
            match &mut self.server.unread {
                Some(unread) => unread.push(line),
                None => self.server_gets_line(&line),
            }
        }
        true
    }

    fn server_gets_line(&mut self, line: &[u8]) {
        messages(line).into_iter().for_each(|(text, message)| self.server_gets(&text, message));
    }

    fn assert_as_written(&self, text: &str) {
        assert!(
            self.ids == Ids::Reused || self.written.contains(text),
            "a message was changed: {text}"
        );
    }

    fn got_note(&mut self, side: usize, text: &str, note: usize) {
        assert!(self.written.contains(text), "a message was changed: {text}");
        assert!(
            std::mem::replace(&mut self.last_notes[side], note) < note,
            "notes are out of order"
        );
    }

    fn server_gets(&mut self, text: &str, message: Value) {
        let (id, params) = (&message["id"], &message["params"]);
        let is_replaying = self.oracle.server.as_ref().is_some_and(|it| it.is_replaying);
        let is_first = !std::mem::replace(&mut self.server.has_read, true);
        assert!(!is_first || !is_replaying || message["method"] == "initialize", "no handshake");
        match (message["method"].as_str(), number(&params["call"]).filter(|_| !is_replaying)) {
            (Some(_), Some(call)) => {
                if !self.oracle.calls[call].is_acknowledged {
                    self.assert_as_written(text);
                }
                assert!(!self.server.calls.values().any(|it| it == id), "two calls share an id");
                self.oracle.reached.extend(id.is_string().then_some("alias"));
                self.server.calls.insert(call, id.clone());
            }
            (Some("initialize" | "ping" | "server/discover"), None) => {
                self.oracle
                    .reached
                    .extend((message["method"] == "server/discover").then_some("discover"));
                self.server.probes.push(message);
            }
            (Some("notifications/initialized"), _) => {
                let was_initialized = std::mem::replace(&mut self.server.is_initialized, true);
                assert!(!was_initialized && !is_replaying, "a misplaced end of the handshake");
            }
            (Some("notifications/cancelled"), _) => {
                let named = self.server.calls.iter().find(|(_, id)| **id == params["requestId"]);
                // It may have answered that meanwhile.
                let is_owed = |it: &usize| self.oracle.calls[*it].is_owed_a_cancel;
                let is_answered = |it: &usize| is_owed(it) && !self.server.calls.contains_key(it);
                let call =
                    named.map(|(call, _)| *call).or((0..self.oracle.calls.len()).find(is_answered));
                let call = call.filter(is_owed).expect("a cancel for the wrong call");
                self.oracle.calls[call].is_owed_a_cancel = false;
            }
            (Some(_), _) => {
                let note = number(&params["note"]).expect("an unknown message");
                self.got_note(1, text, note);
                self.note_owed.take_if(|owed| *owed == note);
            }
            (None, _) => {
                let question = id.as_u64().and_then(|id| self.server.questions.get(&id));
                let question = *question.expect("an answer to no question");
                if message.get("error").is_none() {
                    self.assert_as_written(text);
                    assert_eq!(
                        message["result"]["question"], question,
                        "the answer to another question"
                    );
                }
                let was_owed =
                    std::mem::take(&mut self.oracle.questions[question].is_owed_an_answer);
                assert!(was_owed, "a question got an answer too many");
            }
        }
    }

    fn client_gets(&mut self, text: &str, message: &Value) {
        let (id, params, result) = (&message["id"], &message["params"], &message["result"]);
        let subscription = params["_meta"][SUBSCRIPTION].as_u64();
        let own_id = || id.as_u64().expect("an answer with an id of the guard's");
        let heard = match (message["method"].as_str(), number(&result["call"])) {
            (None, Some(call)) => {
                let has_notice = result["content"][0]["text"].to_string().contains("state");
                assert_eq!(result["structuredContent"]["unwedge"], result["content"][0]["text"]);
                if !has_notice {
                    self.assert_as_written(text);
                }
                Heard::Answer { id: own_id(), call, has_notice }
            }
            (None, None) => {
                let is_result = result["isError"] == true;
                assert_eq!(result["resultType"] == "complete", is_result && self.is_inline);
                assert!(!self.is_inline || message["error"]["code"] != -32001, "a retired code");
                assert!(!text.contains(SECRET), "a secret was quoted: {text}");
                self.oracle.reached.extend(text.contains("me:***@").then_some("masked"));
                let why = CAUSES.into_iter().find(|cause| text.contains(cause));
                Heard::Failure {
                    id: own_id(),
                    is_result,
                    why: why.expect("a failure with no cause"),
                    names_a_question: text.contains("has not answered its request"),
                }
            }
            (Some("notifications/progress"), _) => {
                Heard::Progress(number(&params["progressToken"]).unwrap_or(0))
            }
            (Some("notifications/tools/list_changed"), _) => Heard::ToolsChanged(subscription),
            (Some("notifications/subscriptions/acknowledged"), _) => {
                Heard::Acknowledged(subscription.expect("a subscription with an id of the guard's"))
            }
            (Some("notifications/cancelled"), _) => {
                Heard::Withdrawn(self.question_by_id[&params["requestId"].to_string()])
            }
            (Some("custom/note"), _) => {
                let note = number(&params["note"]).unwrap_or(0);
                self.got_note(0, text, note);
                Heard::Note(note)
            }
            (Some(_), _) => {
                let question = number(&params["question"]).expect("an unknown message");
                self.assert_as_written(text);
                assert!(!self.questions.values().any(|it| it == id), "two questions share an id");
                self.oracle.reached.extend(id.is_string().then_some("question's alias"));
                self.questions.insert(question, id.clone());
                self.question_by_id.insert(id.to_string(), question);
                Heard::Question(question)
            }
        };
        let at = self.oracle.heard.iter().position(|expected| *expected == heard);
        let at =
            at.unwrap_or_else(|| panic!("the client got {text}, and not {:?}", self.oracle.heard));
        self.oracle.heard.remove(at);
    }

    /// The client leaves. The guard must end the server, and leave no request open.
    pub fn run_out(&mut self) {
        for step in [Step::Stall(false), Step::Close, Step::Wait(GRACE), Step::Exit] {
            self.step(step);
        }
        assert!(self.has_exited && self.oracle.open_calls().is_empty(), "it has not ended");
        assert_eq!(self.guard.poll_timeout(), None, "a timer outlasts the guard");
    }
}
