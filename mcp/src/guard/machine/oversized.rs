//! Keeps each line to the client within `--max-answer`.
//!
//! A longer line would overflow the client's buffer, and make it close the connection for good. It is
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
                let format = self.failure_format_replacing(message);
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
            Kind::Response(None) | Kind::Notification | Kind::Incomplete(_) | Kind::Other => None,
        }
    }

    /// The request of `response` is already closed, so only the response shows what the client expects.
    fn failure_format_replacing(&self, response: &Message<'_>) -> FailureFormat {
        let revision = self.handshake.revision();
        match ToolResult::in_message(response) {
            Some(result) if !result.is_in_task() => FailureFormat::ToolResult(revision),
            _ => FailureFormat::Error(revision),
        }
    }
}
