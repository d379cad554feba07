//! The client: what it writes, and the checks on what it reads.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    CLIENT_INDEX, Ids, Received, Revision, Rig, SECRET, SERVER_INDEX, SUBSCRIPTION_ID, as_index,
    messages, pick,
};
use crate::guard::oracle::{Expected, Method};
use crate::guard::step::Step;

/// The phrases that tell the guard's failures apart. If a failure has several, the first counts.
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

#[derive(Debug, Default)]
pub(super) struct FakeClient {
    /// Whether it has stopped reading.
    pub(super) is_stalled: bool,
    /// Whether its next request follows half a message on the same line.
    pub(super) mixes_next_request: bool,
    /// The id of each server request that it has read and not responded to, by index.
    unanswered: BTreeMap<usize, Value>,
    /// The index of the latest server request with each id.
    index_by_id: BTreeMap<String, usize>,
    /// The number of the last notification that it has read.
    last_notification: usize,
}

/// Writing.
impl Rig<'_> {
    /// Takes a step, if it is one of the client's.
    pub(super) fn client_step(&mut self, step: Step) {
        match step {
            Step::ClientRequest(method) => self.send_client_request(method),
            Step::ClientBatch => {
                let first = self.open_client_request(Method::Tool);
                let second = self.open_client_request(Method::List);
                self.client_writes(&format!("[{first}, {second}]"));
            }
            Step::ClientCancel(choice) => self.send_client_cancel(choice),
            Step::ClientResponse(choice) => self.send_client_response(choice),
            Step::ClientNotification => {
                self.notifications_sent += 1;
                let number = self.notifications_sent;
                self.server.owed_notification = Some(number);
                self.client_sends(json!({"method": "custom/note", "params": {"note": number}}));
            }
            Step::ClientCloses => {
                self.oracle.shut_down();
                self.guard.client_closed(self.now());
            }
            _ => {}
        }
    }

    fn client_writes(&mut self, line: &str) {
        for piece in self.pieces(line) {
            self.guard.handle_client(self.now(), piece);
        }
    }

    fn client_sends(&mut self, message: Value) {
        let line = self.compose(message);
        self.client_writes(&line);
    }

    fn send_client_request(&mut self, method: Method) {
        if method == Method::Initialize && !self.may_initialize() {
            return;
        }
        let mut line = self.open_client_request(method);
        if self.client.mixes_next_request {
            self.client.mixes_next_request = false;
            self.oracle.reached.insert("request recovered");
            line.insert_str(0, r#"{"jsonrpc":"2.0","meth"#);
        }
        self.client_writes(&line);
    }

    fn may_initialize(&self) -> bool {
        let mut requests = self.oracle.client_requests.iter();
        let is_initializing =
            requests.any(|request| request.is_open && request.method == Method::Initialize);
        self.revision == Revision::Handshake && !self.oracle.has_handshake && !is_initializing
    }

    /// Tells the oracle of a new request, and returns that request's text.
    fn open_client_request(&mut self, method: Method) -> String {
        let index = self.oracle.client_requests.len();
        let requests = &self.oracle.client_requests;
        let mut id = if self.ids == Ids::Unique { index as u64 } else { 0 };
        while requests.iter().any(|request| request.is_open && request.id == id) {
            id += 1;
        }
        self.oracle.client_request(id, method);

        let mut params = json!({CLIENT_INDEX: index, "_meta": {"progressToken": index}});
        if self.oracle.times.follows_opencode {
            params["clientInfo"] = json!({"name": "opencode"});
        }
        if self.revision == Revision::Stateless {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
        }
        let method = match method {
            Method::Initialize => "initialize",
            Method::Tool => "tools/call",
            Method::List => "tools/list",
            Method::Listen => "subscriptions/listen",
        };
        self.compose(json!({"id": id, "method": method, "params": params}))
    }

    fn send_client_cancel(&mut self, choice: usize) {
        let Some(index) = pick(self.oracle.open_client_requests(), choice) else { return };
        self.oracle.client_cancel(index);
        let params = json!({"requestId": self.oracle.client_requests[index].id});
        self.client_sends(json!({"method": "notifications/cancelled", "params": params}));
    }

    fn send_client_response(&mut self, choice: usize) {
        let Some(&index) = pick(self.client.unanswered.keys(), choice) else { return };
        let id = self.client.unanswered.remove(&index);
        self.oracle.client_response(index);
        self.client_sends(json!({"id": id, "result": {SERVER_INDEX: index}}));
    }

    /// Completes the handshake, once `initialize` has succeeded.
    pub(super) fn send_initialized(&mut self) {
        self.oracle.after_input(!self.guard.wants_client_input());
        self.client_sends(json!({"method": "notifications/initialized"}));
    }
}

/// Reading.
impl Rig<'_> {
    /// Unless the client has stalled, it reads all that the guard has. That must be just what the
    /// oracle expects.
    pub(super) fn drain_to_client(&mut self) {
        if self.client.is_stalled {
            return;
        }
        while let Some(next) = self.guard.poll_to_client(self.now()) {
            let lines = self.guard.limit_size(self.now(), next.line);
            for message in lines.split_inclusive(|byte| *byte == b'\n').flat_map(messages) {
                self.client_receives(&message);
            }
        }
        assert!(self.oracle.expected.is_empty(), "the client lacks {:?}", self.oracle.expected);
    }

    fn client_receives(&mut self, message: &Received) {
        let actual = self.interpret(message);
        let expected = &mut self.oracle.expected;
        let Some(position) = expected.iter().position(|expected| *expected == actual) else {
            panic!("the client got {}, and not {expected:?}", message.text);
        };
        expected.remove(position);
    }

    /// Checks the form of a message, and describes it in the oracle's terms.
    fn interpret(&mut self, message: &Received) -> Expected {
        let Some(method) = message.value["method"].as_str() else {
            return self.interpret_response(message);
        };
        let params = &message.value["params"];
        let subscription = params["_meta"][SUBSCRIPTION_ID].as_u64();
        match method {
            "notifications/progress" => {
                Expected::Progress(as_index(&params["progressToken"]).expect("an unknown token"))
            }
            "notifications/tools/list_changed" => Expected::ToolsChanged(subscription),
            "notifications/subscriptions/acknowledged" => {
                Expected::Acknowledgement(subscription.expect("a subscription under an alias"))
            }
            "notifications/cancelled" => {
                Expected::ServerCancel(self.client.index_by_id[&params["requestId"].to_string()])
            }
            "custom/note" => {
                let number = as_index(&params["note"]).expect("an unknown notification");
                self.assert_unchanged(&message.text);
                assert!(self.client.last_notification < number, "notes are out of order");
                self.client.last_notification = number;
                Expected::Notification(number)
            }
            _ => self.interpret_server_request(message),
        }
    }

    fn interpret_response(&mut self, Received { text, value }: &Received) -> Expected {
        let id = value["id"].as_u64().expect("a response with an id of the guard's");
        let result = &value["result"];

        if let Some(index) = as_index(&result[CLIENT_INDEX]) {
            let first_text = &result["content"][0]["text"];
            assert_eq!(result["structuredContent"]["unwedge"], *first_text);
            let has_restart_note = first_text.to_string().contains("state");
            if !has_restart_note {
                self.assert_unchanged_unless_aliased(text);
            }
            return Expected::Response { id, index, has_restart_note };
        }

        let is_tool_result = result["isError"] == true;
        let is_stateless = self.revision == Revision::Stateless;
        assert_eq!(result["resultType"] == "complete", is_tool_result && is_stateless);
        assert!(!is_stateless || value["error"]["code"] != -32001, "a retired code");
        assert!(!text.contains(SECRET), "a secret was quoted: {text}");
        if text.contains("me:***@") {
            self.oracle.reached.insert("masked");
        }
        let cause = CAUSES.into_iter().find(|cause| text.contains(cause));
        Expected::Failure {
            id,
            is_tool_result,
            cause: cause.expect("a failure with no cause"),
            names_server_request: text.contains("has not answered its request"),
        }
    }

    fn interpret_server_request(&mut self, Received { text, value }: &Received) -> Expected {
        let id = &value["id"];
        let index = as_index(&value["params"][SERVER_INDEX]).expect("an unknown message");
        self.assert_unchanged_unless_aliased(text);
        let is_id_in_use = self.client.unanswered.values().any(|other| other == id);
        assert!(!is_id_in_use, "two server requests share an id");
        if id.is_string() {
            self.oracle.reached.insert("server request aliased");
        }
        self.client.unanswered.insert(index, id.clone());
        self.client.index_by_id.insert(id.to_string(), index);
        Expected::ServerRequest(index)
    }
}
