//! Handles lines that are not valid JSON-RPC, or are too long to be read.
//!
//! Somebody may be waiting on such a line, so it cannot just be dropped. The guard salvages it in one
//! of two ways:
//!
//! - If the line has whole messages at its ends, as in `working...{"jsonrpc":…}`, they are forwarded.
//! - If a message is broken but its [`Outline`] has an id, the request with that id fails at once, and
//!   need not wait for its timeout.
//!
//! Servers often log to stdout by mistake, and a log may quote messages. So what is salvaged from a
//! server's line with other text in it is first [deferred](crate::guard::deferred).

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use unwedge_protocol::frame::Raw;

use super::Guard;
use super::from_server::NotJsonRpc;
use crate::guard::client_queue::FailedRequest;
use crate::guard::client_requests::AbandonReason;
use crate::guard::compose::{self, ErrorCode, FailureFormat};
use crate::guard::deferred::{DeferredMessage, MessageKey};
use crate::rpc::{
    self, Batch, CANCELLED, Forward, Kind, Line, MAX_BATCH, Message, Outline, Recovered,
};

/// What is wrong with a line. It displays as the end of a sentence such as "The request …".
#[derive(Clone, Copy, Debug)]
enum Defect {
    NotJsonRpc,
    TooLong { limit: usize },
}

impl Defect {
    fn code(self) -> ErrorCode {
        match self {
            Self::NotJsonRpc => ErrorCode::Unreadable,
            Self::TooLong { .. } => ErrorCode::OverLimit,
        }
    }
}

impl fmt::Display for Defect {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotJsonRpc => write!(out, "is not valid JSON-RPC"),
            Self::TooLong { limit } => write!(out, "is over the guard's limit of {limit} bytes"),
        }
    }
}

/// Lines from the client.
impl Guard {
    pub(super) fn handle_too_long_client_line(&mut self, outline: &str) {
        let defect = Defect::TooLong { limit: self.limits.max_line };
        self.stderr.warn(&format!("A line from the client {defect}."));
        self.fail_by_client_outline(outline, defect);
    }

    /// Handles a line that [`Batch::parse`] has rejected.
    pub(super) fn handle_malformed_client_line(&mut self, line: &str) -> Forward {
        if rpc::is_oversized_batch(line) {
            let reason = format!("A batch may have {MAX_BATCH} messages.");
            let format = FailureFormat::Error(self.handshake.revision());
            // In JSON-RPC, an error about a whole batch has the id `null`.
            let response = compose::failure("null", format, ErrorCode::OverLimit, &reason);
            self.client_queue.push_message(response);
            return Forward::Dropped;
        }

        if let Some(Recovered { messages, rest }) = rpc::recover(line) {
            for message in messages {
                self.handle_client_line(format!("{message}\n").into_bytes());
            }
            self.fail_by_client_outline(&Outline::of(rest.as_bytes()), Defect::NotJsonRpc);
            return Forward::Dropped;
        }

        // The server's parse error would have no id, so it is better that we respond if we can. If we
        // cannot, the server gets the line, as it would without the guard.
        let outline = Outline::of(line.as_bytes());
        let failed_count = self.fail_by_client_outline(&outline, Defect::NotJsonRpc);
        if failed_count > 0 { Forward::Dropped } else { Forward::Unchanged }
    }

    /// Fails each request that a defective line from the client makes or responds to, and returns
    /// how many those were. If even the outline does not parse, no id is known, and none fails.
    fn fail_by_client_outline(&mut self, outline: &str, defect: Defect) -> usize {
        let Some(batch) = Batch::parse(outline) else { return 0 };

        let mut responses = Vec::new();
        let mut failed_count = 0;
        for message in &batch.messages {
            match message.kind {
                // A client mostly sends requests, so a message with only an id is taken for one.
                Kind::Request(id) | Kind::Incomplete(id) => {
                    // The client may have broken off a request and written it again in full. Then the
                    // id is open, and must get only the server's response.
                    if self.client_requests.table().find_by_sender_id(id).is_none() {
                        responses.push(self.defective_request_failure(message, id, defect));
                        failed_count += 1;
                    }
                }
                Kind::Response(Some(id)) => {
                    if let Some(request) = self.server_requests.complete(id) {
                        let reason = format!("The client's answer {defect}.");
                        self.fail_server_request(&request.sender_id, defect.code(), &reason);
                        failed_count += 1;
                    }
                }
                Kind::Notification | Kind::Response(None) | Kind::Other => {}
            }
        }

        if let Some(responses) = batch.framing.join(responses) {
            self.client_queue.push_message(responses);
        }
        failed_count
    }

    /// The response to a client request of which only the outline is known.
    fn defective_request_failure(
        &self,
        outline: &Message<'_>,
        id: Raw<'_>,
        defect: Defect,
    ) -> String {
        // An outline has empty `params`. So, unlike `ClientRequest::new`, this cannot read the
        // request's revision, or see whether a tool call asks for an MCP task.
        let revision = self.handshake.revision();
        let format = match &*outline.method {
            "tools/call" => FailureFormat::ToolResult(revision),
            _ => FailureFormat::Error(revision),
        };
        compose::failure(id.0, format, defect.code(), &format!("The request {defect}."))
    }
}

/// What a line from the server holds, when it is not valid JSON-RPC as a whole.
enum MalformedLine<'a> {
    /// Whole messages that seem to be the server's own, beside other text.
    WithMessages(Recovered<'a>),
    /// A log line that quotes a message, such as one from the client.
    QuotedMessage,
    /// Nothing but one object or array, which may be a message that is broken.
    BrokenJson { outline: String },
    /// Any other text. It may still include the start of a response.
    Text,
}

impl<'a> MalformedLine<'a> {
    fn classify(line: &'a str) -> Self {
        if let Some(recovered) = rpc::recover(line) {
            return if recovered.messages.iter().all(|message| seems_to_be_from_server(message)) {
                Self::WithMessages(recovered)
            } else {
                Self::QuotedMessage
            };
        }
        let outline = Outline::of(line.as_bytes());
        if Batch::parse(&outline).is_some() { Self::BrokenJson { outline } } else { Self::Text }
    }
}

/// Lines from the server. Text that holds no message for the client goes to stderr, unless its line
/// was too long to be stored.
impl Guard {
    pub(super) fn handle_too_long_server_line(&mut self, outline: &str) {
        let defect = Defect::TooLong { limit: self.limits.max_line };
        self.stderr.warn(&format!("A line from the server {defect}."));
        self.fail_by_server_outline(outline, defect);
    }

    pub(super) fn handle_malformed_server_line(&mut self, line: &[u8]) {
        let text = String::from_utf8_lossy(line);
        match MalformedLine::classify(&text) {
            MalformedLine::WithMessages(recovered) => {
                self.defer_or_forward_recovered(&recovered);
                self.defer_broken_response(recovered.rest);
            }
            MalformedLine::QuotedMessage => self.stderr.push_stray_line(self.clock.real, line),
            MalformedLine::BrokenJson { outline } => {
                self.stderr.push_stray_line(self.clock.real, line);
                self.fail_by_server_outline(&outline, Defect::NotJsonRpc);
            }
            MalformedLine::Text => {
                self.stderr.push_stray_line(self.clock.real, line);
                self.defer_broken_response(&text);
            }
        }
    }

    /// Handles what a server that has ended left behind: a last line with no line feed, and its
    /// deferred messages.
    ///
    /// Whole messages are forwarded. A response that is broken or too long is ignored, since its
    /// request is about to fail with the server's exit status, which is the better explanation.
    pub(super) fn read_last_server_output(&mut self) {
        let mut ending = self.server_lines.ending();
        if let Some(Line::Whole(line)) = self.server_lines.next(&mut ending)
            && let Err(NotJsonRpc(line)) = self.handle_server_line(line)
        {
            match MalformedLine::classify(&String::from_utf8_lossy(&line)) {
                MalformedLine::WithMessages(recovered) => {
                    self.defer_or_forward_recovered(&recovered);
                }
                _ => self.stderr.push_stray_line(self.clock.real, &line),
            }
        }

        while let Some(deferred) = self.deferred.pop() {
            if let DeferredMessage::Whole { text } = deferred {
                self.forward_recovered(text);
            }
        }
    }

    /// Defers each recovered message that has an id, and logs the remaining text. A message with no id
    /// is forwarded at once, since no later message could be matched to it.
    fn defer_or_forward_recovered(&mut self, recovered: &Recovered<'_>) {
        let now = self.clock.real;
        for &text in &recovered.messages {
            match message_key(text) {
                Some(key) => {
                    let message = DeferredMessage::Whole { text: text.into() };
                    self.deferred.push(now, key, message);
                }
                None => self.forward_recovered(text.into()),
            }
        }
        if !recovered.rest.is_empty() {
            self.stderr.push_stray_line(now, format!("{}\n", recovered.rest).as_bytes());
        }
    }

    /// If `text` includes the start of a response with a readable id, defers that request's failure.
    fn defer_broken_response(&mut self, text: &str) {
        let Some(start) = rpc::message_starts(text).next() else { return };
        let outline = Outline::of(&text.as_bytes()[start..]);
        if let Some(key @ MessageKey::Response(_)) = message_key(&outline) {
            self.deferred.push(self.clock.real, key, DeferredMessage::Broken { outline });
        }
    }

    /// Acts on the deferred messages that nothing has superseded in time.
    pub(super) fn process_due_deferred(&mut self) {
        while let Some(deferred) = self.deferred.pop_due(self.clock.real) {
            match deferred {
                DeferredMessage::Whole { text } => self.forward_recovered(text),
                DeferredMessage::Broken { outline } => {
                    self.fail_by_server_outline(&outline, Defect::NotJsonRpc);
                }
            }
        }
    }

    /// Handles a recovered message as if it had come on a line of its own.
    fn forward_recovered(&mut self, message: String) {
        let handled = self.handle_server_line((message + "\n").into_bytes());
        debug_assert!(handled.is_ok(), "`rpc::recover` returns only whole messages");
    }

    /// Fails each request that a defective line from the server makes or responds to. If even the
    /// outline does not parse, no id is known, and the request is left to its timeout.
    fn fail_by_server_outline(&mut self, outline: &str, defect: Defect) {
        let Some(batch) = Batch::parse(outline) else { return };

        let mut failed = Vec::new();
        // A line of a JSON log may have an `id` too, and must not fail the request with that id.
        for message in batch.messages.iter().filter(|message| message.is_json_rpc()) {
            match message.kind {
                Kind::Request(id) => {
                    let reason = format!("The request {defect}.");
                    self.reject_server_request(id.0, defect.code(), &reason);
                }
                // A server mostly sends responses, so a message with only an id is taken for one.
                Kind::Response(Some(id)) | Kind::Incomplete(id) => {
                    // A defective response still shows that the server is alive.
                    self.record_server_response();
                    if let Some(request) = self.remove_sent_request(id) {
                        self.record_server_work();
                        // The server may yet write the response again in full, under the same id.
                        self.client_requests.abandon(&request, AbandonReason::Failed, &self.limits);
                        let reason = format!("The server's answer {defect}.");
                        failed.push(FailedRequest { request, reason });
                    }
                }
                Kind::Notification | Kind::Response(None) | Kind::Other => {}
            }
        }
        self.fail_client_requests(&failed, defect.code());
    }
}

fn message_key(json: &str) -> Option<MessageKey> {
    MessageKey::of(Message::parse(json)?.kind)
}

/// Guesses whether a message beside other text is the server's own, and not a quote in its log of a
/// message from its client or from another service. Both peers send pings and cancels, and those are
/// taken for quotes.
fn seems_to_be_from_server(json: &str) -> bool {
    const SERVER_REQUESTS: [&str; 3] =
        ["elicitation/create", "roots/list", "sampling/createMessage"];
    const CLIENT_NOTIFICATIONS: [&str; 3] =
        [CANCELLED, "notifications/initialized", "notifications/roots/list_changed"];
    /// For each of [`SERVER_REQUESTS`], a member that marks the client's result.
    const CLIENT_RESULT_MEMBERS: [&str; 3] = ["action", "roots", "model"];

    let Some(message) = Message::parse(json) else { return false };
    match message.kind {
        Kind::Request(_) => SERVER_REQUESTS.contains(&&*message.method),
        Kind::Notification => !CLIENT_NOTIFICATIONS.contains(&&*message.method),
        Kind::Response(_) | Kind::Incomplete(_) | Kind::Other => {
            // Nothing in an error response tells who sent it. It is taken for the server's, and is
            // still discarded if a response with its id comes on a line of its own in time.
            let Some(result) = message.result() else { return true };
            // Every result in MCP is an object, so any other belongs to a different protocol.
            let is_object = result.0.starts_with('{');
            let members = rpc::object(result);
            is_object && CLIENT_RESULT_MEMBERS.iter().all(|name| members.get(name).is_none())
        }
    }
}
