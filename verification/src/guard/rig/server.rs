//! The server: what it writes, and the checks on what it reads.

use std::collections::BTreeMap;
use std::mem;

use serde_json::{Value, json};

use super::{
    CLIENT_INDEX, Ids, MAX_ANSWER, MAX_LINE, Received, Revision, Rig, SECRET, SERVER_INDEX,
    SUBSCRIPTION_ID, as_index, messages, pick,
};
use crate::guard::oracle::{Expected, Method};
use crate::guard::step::Step;

/// How many of the last bytes that it has written the guard can queue again for the next server.
const PIPE_CAPACITY: usize = MAX_LINE / 256;
/// With more bytes than this waiting for the client, the guard stops reading the server.
const CLIENT_BACKLOG: usize = MAX_LINE / 64;
/// The most bytes that the server takes at once.
const READ_SIZE: usize = 100;

/// The state of the running server. Each new server starts with the default.
#[derive(Debug, Default)]
pub(super) struct FakeServer {
    /// The start of the line that the guard is writing.
    partial_line: Vec<u8>,
    has_stopped_reading: bool,
    /// The lines in its pipe, while it has stopped reading but the pipe takes everything.
    pipe: Option<Vec<Vec<u8>>>,
    pub(super) has_closed_stdout: bool,
    /// The id of each client request to which it may still respond, by index.
    client_requests: BTreeMap<usize, Value>,
    /// The guard's own requests, to which it has not responded.
    guard_requests: Vec<Value>,
    /// The index of its latest own request with each id.
    own_requests: BTreeMap<u64, usize>,
    /// The number of the client's latest notification, until that has arrived.
    pub(super) owed_notification: Option<usize>,
    has_read_a_message: bool,
    is_initialized: bool,
    pub(super) is_busy: bool,
    /// In thousandths of a tick.
    pub(super) cpu_time: u32,
    /// Whether its next response to a tool call involves a line with other text.
    pub(super) mixes_next_response: bool,
}

/// Writing. A method that returns a line has already told the oracle of it.
impl Rig<'_> {
    /// Takes a step, if it is one of the server's.
    pub(super) fn server_step(&mut self, step: Step) {
        match step {
            Step::StrayLine => self.write_stray_line(),
            Step::StopReadingIntoPipe => {
                if !self.server.has_stopped_reading && !self.oracle.is_replaying() {
                    self.server.has_stopped_reading = true;
                    self.server.pipe = Some(Vec::new());
                }
            }
            Step::StopReading { within_a_line } if self.server.pipe.is_none() => {
                self.server.has_stopped_reading = true;
                if within_a_line {
                    self.server_reads(1);
                }
            }
            Step::ResumeReading => {
                self.server.has_stopped_reading = false;
                for line in self.server.pipe.take().unwrap_or_default() {
                    self.server_receives_line(&line);
                }
            }
            Step::CloseStdout => {
                self.server.has_closed_stdout = true;
                self.oracle.close_stdout();
                self.guard.server_closed(self.now());
            }
            _ => self.send_server_line(step),
        }
    }

    fn send_server_line(&mut self, step: Step) {
        let had_handshake = self.oracle.has_handshake;
        let was_ready = self.oracle.is_server_ready();
        let Some(line) = self.server_line(step) else { return };

        if was_ready {
            self.oracle.record_output();
        }
        self.server_writes(&line);
        if self.oracle.has_handshake && !had_handshake && !self.oracle.is_shutting_down {
            self.send_initialized();
        }
    }

    fn server_writes(&mut self, line: &str) {
        for piece in self.pieces(line) {
            self.guard.handle_server(self.now(), piece);
        }
    }

    /// The line that the server writes for a step. `None` if the step does not apply.
    fn server_line(&mut self, step: Step) -> Option<String> {
        let received: Vec<usize> = self.server.client_requests.keys().copied().collect();
        match step {
            Step::ServerResponse(choice) => {
                Some(self.possibly_mixed_response(pick(received, choice)?, choice))
            }
            Step::ServerBatchResponse if !received.is_empty() => {
                let mut responses = Vec::new();
                for index in received {
                    responses.push(self.response(index));
                }
                Some(format!("[{}]", responses.join(" , ")))
            }
            Step::OversizedResponse(choice) => self.oversized_response(received, choice),
            Step::MalformedResponse(choice) => {
                self.malformed_response(pick(received, choice)?, choice)
            }
            Step::Progress(choice) => self.progress(pick(received, choice)?),
            Step::ResponseToGuard { is_error } => self.response_to_guard(is_error),
            Step::ServerRequest(method) => self.server_request(method),
            Step::ServerCancel(choice) => self.server_cancel(choice),
            Step::ServerNotification => Some(self.server_notification()),
            _ => None,
        }
    }

    fn possibly_mixed_response(&mut self, index: usize, choice: usize) -> String {
        let is_tool_call = self.oracle.client_requests[index].method == Method::Tool;
        if !is_tool_call || !self.server.mixes_next_response {
            return self.response(index);
        }
        self.server.mixes_next_response = false;

        if choice.is_multiple_of(2) {
            self.oracle.reached.insert("response logged");
            let id = &self.server.client_requests[&index];
            let logged = json!({"jsonrpc": "2.0", "id": id, "result": {}});
            format!("upstream said {logged}\n{}", self.response(index))
        } else {
            self.oracle.reached.insert("response recovered");
            self.oracle.deferred_response = Some(index);
            format!("working...{}", self.compose_response(index))
        }
    }

    fn response(&mut self, index: usize) -> String {
        let line = self.compose_response(index);
        self.oracle.server_response(index);
        line
    }

    /// The text of a response, which the oracle does not yet count as sent.
    fn compose_response(&mut self, index: usize) -> String {
        let id = self.server.client_requests[&index].clone();
        // Nobody could tell a repeated response from the response to the next request with that id.
        if self.ids == Ids::Reused {
            self.server.client_requests.remove(&index);
        }
        if self.revision == Revision::Stateless && self.oracle.client_requests[index].is_open {
            self.oracle.has_stateless_opening = true;
        }

        // This one result has the members of every method's.
        let capabilities = json!({"tools": {"listChanged": true}, "prompts": {}});
        let result = json!({
            CLIENT_INDEX: index, "content": [], "structuredContent": {}, "capabilities": capabilities
        });
        self.compose(json!({"id": id, "result": result}))
    }

    fn oversized_response(&mut self, mut received: Vec<usize>, choice: usize) -> Option<String> {
        // Before the handshake, the guard cannot know in which revision to word the failure.
        if self.revision == Revision::Handshake && !self.oracle.has_handshake {
            return None;
        }
        received.retain(|&index| {
            let request = &self.oracle.client_requests[index];
            request.is_open && request.method == Method::Tool
        });
        let index = pick(received, choice)?;

        self.oracle.has_stateless_opening |= self.revision == Revision::Stateless;
        self.oracle.oversized_response(index);
        let id = self.server.client_requests.remove(&index);
        let result = json!({"content": [], "bulk": "x".repeat(MAX_ANSWER)});
        Some(self.compose(json!({"id": id, "result": result})))
    }

    fn malformed_response(&mut self, index: usize, choice: usize) -> Option<String> {
        self.oracle.malformed_response(index);
        let bad_value = if choice.is_multiple_of(16) {
            // A string that makes the line too long, and is full of what looks like JSON syntax.
            json!("\"]}".repeat(MAX_LINE / 4)).to_string()
        } else {
            "NaN".into()
        };
        let id = self.server.client_requests.remove(&index)?;
        Some(format!(r#"{{"result":{{"id":9,"a":[{bad_value}]}},"jsonrpc":"2.0","id":{id}}}"#))
    }

    fn progress(&mut self, index: usize) -> Option<String> {
        let request = &self.oracle.client_requests[index];
        if request.method != Method::Listen {
            self.oracle.progress(index);
            let params = json!({"progressToken": index});
            return Some(
                self.compose(json!({"method": "notifications/progress", "params": params})),
            );
        }
        if !request.is_open {
            return None;
        }

        self.oracle.acknowledge_subscription(index);
        let meta = json!({SUBSCRIPTION_ID: self.server.client_requests[&index]});
        let params = json!({"_meta": meta, "notifications": {"toolsListChanged": true}});
        let method = "notifications/subscriptions/acknowledged";
        Some(self.compose(json!({"method": method, "params": params})))
    }

    fn response_to_guard(&mut self, is_error: bool) -> Option<String> {
        let request = self.server.guard_requests.pop()?;
        if request["method"] != "initialize" {
            self.oracle.record_response();
        } else if is_error {
            self.oracle.stop_server("refused the handshake");
        } else {
            self.oracle.finish_replay();
        }
        let outcome = if is_error { "error" } else { "result" };
        Some(self.compose(json!({"id": request["id"], outcome: {}})))
    }

    fn server_request(&mut self, method: &'static str) -> Option<String> {
        if !self.oracle.has_room_for_server_request() {
            return None;
        }
        let requests = &self.oracle.server_requests;
        let index = requests.len();
        let is_pending =
            |&index: &usize| requests[index].is_open || requests[index].is_owed_a_response;
        let mut id = if self.ids == Ids::Unique { index as u64 } else { 0 };
        while self.server.own_requests.get(&id).is_some_and(is_pending) {
            id += 1;
        }

        self.oracle.server_request(method);
        self.server.own_requests.insert(id, index);
        Some(self.compose(json!({"id": id, "method": method, "params": {SERVER_INDEX: index}})))
    }

    fn server_cancel(&mut self, choice: usize) -> Option<String> {
        let own_requests = self.server.own_requests.iter();
        let open = own_requests.filter(|(_, index)| self.oracle.server_requests[**index].is_open);
        let (&id, &index) = pick(open, choice)?;
        self.oracle.cancel_server_request(index);
        Some(
            self.compose(json!({"method": "notifications/cancelled", "params": {"requestId": id}})),
        )
    }

    /// If the client has stalled, the notification is large enough to back the guard up.
    fn server_notification(&mut self) -> String {
        self.notifications_sent += 1;
        let number = self.notifications_sent;
        self.oracle.expected.push(Expected::Notification(number));
        let bulk = "x".repeat(if self.client.is_stalled { CLIENT_BACKLOG } else { 0 });
        self.compose(json!({"method": "custom/note", "params": {"note": number, "bulk": bulk}}))
    }

    fn write_stray_line(&mut self) {
        let line = r#"{"level":30,"id":0,"method":"GET"}"#;
        self.oracle.record_output();
        self.server_writes(line);
        let log = self.guard.poll_log().unwrap_or_default();
        assert_eq!(log, format!("{line}\n").as_bytes(), "a stray line is not on stderr");
    }

    /// Writes a URL with a password to stderr, split just before the password.
    pub(super) fn log_secret(&mut self) {
        self.oracle.record_output();
        self.guard.handle_stderr(self.now(), b"no answer from db://me:");
        self.guard.handle_stderr(self.now(), format!("{SECRET}@host\n").as_bytes());
    }

    pub(super) fn end_server(&mut self) {
        let unread_lines = self.server.pipe.take().unwrap_or_default();
        let mut unread_bytes = 0;
        for line in unread_lines.iter().rev() {
            unread_bytes += line.len();
            if unread_bytes > PIPE_CAPACITY {
                continue;
            }
            for message in messages(line) {
                if let Some(index) = as_index(&message.value["params"][CLIENT_INDEX]) {
                    self.oracle.left_unread(index);
                }
            }
        }

        self.oracle.server_ended();
        self.server = FakeServer::default();
        self.guard.server_ended(self.now(), "it crashed", unread_bytes as u64);
    }
}

/// Reading.
impl Rig<'_> {
    /// The server, or its pipe, takes all that the guard has, unless the server has stopped reading.
    pub(super) fn drain_to_server(&mut self) {
        if self.server.has_stopped_reading && self.server.pipe.is_none() {
            return;
        }
        while self.guard.to_server().is_some() {
            self.server_reads(READ_SIZE);
        }
    }

    /// Takes up to `limit` bytes of one line from the guard.
    fn server_reads(&mut self, limit: usize) {
        let Some(bytes) = self.guard.to_server() else { return };
        let line = bytes.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default().to_vec();
        if self.server.partial_line.is_empty() && line.ends_with(b"\n") {
            self.mark_as_sent(&line);
        }

        let count = line.len().min(limit);
        self.server.partial_line.extend(&line[..count]);
        self.guard.wrote_to_server(self.now(), count);
        self.oracle.record_input();

        if self.server.partial_line.ends_with(b"\n") {
            let line = mem::take(&mut self.server.partial_line);
            match &mut self.server.pipe {
                Some(pipe) => pipe.push(line),
                None => self.server_receives_line(&line),
            }
        }
    }

    /// The guard begins to write `line`. Checks that it may send each client request in it.
    fn mark_as_sent(&mut self, line: &[u8]) {
        let is_replaying = self.oracle.is_replaying();
        for Received { value, .. } in messages(line) {
            let Some(index) = as_index(&value["params"][CLIENT_INDEX]) else { continue };
            // The replay has the parameters of the client's `initialize`, under an id of the guard's.
            if is_replaying && value["method"] == "initialize" && !value["id"].is_number() {
                continue;
            }
            let request = &mut self.oracle.client_requests[index];
            assert!(!is_replaying, "a request came before the handshake");
            assert_eq!(request.sent_to, None, "a request was repeated");
            assert!(request.may_be_sent, "a request was sent after it had failed");
            request.sent_to = Some(self.oracle.servers_started);
        }
    }

    fn server_receives_line(&mut self, line: &[u8]) {
        for message in messages(line) {
            self.server_receives(message);
        }
    }

    fn server_receives(&mut self, message: Received) {
        let is_replaying = self.oracle.is_replaying();
        if is_replaying && !self.server.has_read_a_message {
            assert_eq!(message.value["method"], "initialize", "no handshake");
        }
        self.server.has_read_a_message = true;

        let Some(method) = message.value["method"].as_str() else {
            return self.server_receives_response(&message);
        };
        let params = &message.value["params"];
        if !is_replaying && let Some(index) = as_index(&params[CLIENT_INDEX]) {
            return self.server_receives_request(&message, index);
        }
        match method {
            "initialize" | "ping" => self.server.guard_requests.push(message.value),
            "server/discover" => {
                self.oracle.reached.insert("discover");
                self.server.guard_requests.push(message.value);
            }
            "notifications/initialized" => {
                let is_expected = !self.server.is_initialized && !is_replaying;
                assert!(is_expected, "a misplaced end of the handshake");
                self.server.is_initialized = true;
            }
            "notifications/cancelled" => self.server_receives_cancel(&params["requestId"]),
            _ => {
                let number = as_index(&params["note"]).expect("an unknown message");
                self.assert_unchanged(&message.text);
                assert!(self.last_notification_to_server < number, "notes are out of order");
                self.last_notification_to_server = number;
                if self.server.owed_notification == Some(number) {
                    self.server.owed_notification = None;
                }
            }
        }
    }

    fn server_receives_request(&mut self, Received { text, value }: &Received, index: usize) {
        // The guard composes a replayed subscription itself.
        if !self.oracle.client_requests[index].is_acknowledged {
            self.assert_unchanged_unless_aliased(text);
        }
        let id = &value["id"];
        let is_id_in_use = self.server.client_requests.values().any(|other| other == id);
        assert!(!is_id_in_use, "two client requests share an id");
        if id.is_string() {
            self.oracle.reached.insert("client request aliased");
        }
        self.server.client_requests.insert(index, id.clone());
    }

    fn server_receives_cancel(&mut self, id: &Value) {
        let known = &self.server.client_requests;
        let requests = &mut self.oracle.client_requests;
        let index = match known.iter().find(|(_, other)| *other == id) {
            Some((&index, _)) => Some(index),
            // The server may have responded meanwhile, and forgotten the id.
            None => (0..requests.len())
                .find(|index| requests[*index].is_owed_a_cancel && !known.contains_key(index)),
        };
        let request = &mut requests[index.expect("a cancel for no request")];
        assert!(request.is_owed_a_cancel, "a cancel for the wrong request");
        request.is_owed_a_cancel = false;
    }

    fn server_receives_response(&mut self, Received { text, value }: &Received) {
        let id = value["id"].as_u64().expect("a response under an alias");
        let index = *self.server.own_requests.get(&id).expect("a response to no request");
        if value.get("error").is_none() {
            self.assert_unchanged_unless_aliased(text);
            assert_eq!(value["result"][SERVER_INDEX], index, "the response to another request");
        }
        let request = &mut self.oracle.server_requests[index];
        assert!(request.is_owed_a_response, "a server request got a response too many");
        request.is_owed_a_response = false;
    }

    /// Checks that a server whose stdin was open so far has got all that it should. `has_closed_stdin`
    /// tells whether the guard has just closed that.
    pub(super) fn check_server_input(&mut self, has_closed_stdin: bool) {
        let is_reading = !self.server.has_stopped_reading;
        let is_replaying = self.oracle.is_replaying();

        // The guard may close stdin only once it has written everything.
        if (is_reading || has_closed_stdin) && !is_replaying && self.server.pipe.is_none() {
            for request in &self.oracle.client_requests {
                assert!(
                    !request.is_open || request.sent_to.is_some(),
                    "the server lacks a request"
                );
                assert!(!request.is_owed_a_cancel, "the server lacks a cancel");
            }
            assert_eq!(self.server.owed_notification, None, "the server lacks a notification");
        }
        if is_reading {
            for request in &self.oracle.server_requests {
                assert!(!request.is_owed_a_response, "the server lacks a response");
            }
            if self.oracle.is_shutting_down && !is_replaying {
                assert!(has_closed_stdin, "stdin stays open");
            }
        }

        if has_closed_stdin && let Some(server) = &mut self.oracle.server {
            assert!(self.oracle.is_shutting_down, "stdin was closed");
            server.is_stdin_open = false;
        }
    }
}
