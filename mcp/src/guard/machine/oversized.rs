//! Splits or replaces a line to the client that is longer than `--max-answer`.
//!
//! Such a line would overflow the client's buffer, and make it close the connection for good. It is
//! better to fail the one request. This check comes last, after the driver has truncated tool results
//! to their budget, since that may already have made the line short enough.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::Guard;
use crate::guard::compose::{self, ErrorCode, FailureFormat};
use crate::rpc::{Batch, Kind, Message, ToolResult};

impl Guard {
    /// Puts each message of `line` on a line of its own, and rejects those that are still too long.
    pub(super) fn split_oversized_line(&mut self, line: Vec<u8>) -> Vec<u8> {
        let text = String::from_utf8_lossy(&line);
        let Some(batch) = Batch::parse(&text) else {
            debug_assert!(false, "only lines that parse are queued for the client");
            return line;
        };

        let mut lines = String::new();
        for message in &batch.messages {
            // The line feed takes one more byte.
            if message.text.len() < self.limits.max_answer {
                lines.push_str(message.text);
                lines.push('\n');
            } else if let Some(failure) = self.reject_oversized_message(message) {
                lines.push_str(&failure);
                lines.push('\n');
            }
        }
        lines.into_bytes()
    }

    /// Drops a message. For a response, this returns the failure that the client gets instead. For a
    /// request, the server gets a failure.
    fn reject_oversized_message(&mut self, message: &Message<'_>) -> Option<String> {
        let size = message.text.len();
        let limit = self.limits.max_answer;
        let problem = format!("has {size} bytes, and this client takes {limit} (--max-answer)");
        self.stderr.warn(&format!("A message from the server {problem}."));

        match message.kind {
            Kind::Response(Some(id)) => {
                let reason = format!(
                    "The server's answer {problem}. The server has handled the request. \
                     Ask for less at once."
                );
                let format = self.expected_failure_format(message);
                Some(compose::failure(id.0, format, ErrorCode::OverLimit, &reason))
            }
            Kind::Request(id) => {
                // The client has never seen this id, so it can be freed at once.
                if let Some(request) = self.server_requests.complete(id) {
                    let reason = format!("The request {problem}.");
                    self.reject_server_request(&request.sender_id, ErrorCode::OverLimit, &reason);
                }
                None
            }
            // No request waits for these, so the warning is enough.
            Kind::Response(None) | Kind::Notification | Kind::Incomplete(_) | Kind::Other => None,
        }
    }

    /// The format in which the client expects to learn that the request behind `response` has failed.
    ///
    /// That request was closed when the response was queued, and its record is gone. So the format is
    /// inferred from the response. A tool result is replaced by a failed tool result, which the model
    /// gets to read. But the response to `tasks/get` is the state of an MCP task, with the tool result
    /// nested inside. The client would reject a bare tool result there, so it gets a JSON-RPC error.
    fn expected_failure_format(&self, response: &Message<'_>) -> FailureFormat {
        let revision = self.handshake.revision();
        match ToolResult::in_message(response) {
            Some(result) if !result.is_nested_in_mcp_task() => FailureFormat::ToolResult(revision),
            Some(_) | None => FailureFormat::Error(revision),
        }
    }
}
