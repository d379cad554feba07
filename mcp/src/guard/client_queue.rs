//! The lines that wait to be written to the client.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::client_requests::ClientRequest;
use super::compose::{self, ErrorCode, FailureFormat};
use super::config::Limits;
use super::lists::ListSet;
use super::request_table::OpenRequest;

/// A line for the client.
#[derive(Debug)]
pub struct ToClient {
    /// The line, including its line feed.
    pub line: Vec<u8>,
    /// Whether the line may hold a tool result, which the driver may have to truncate to a budget.
    pub has_tool_result: bool,
}

/// A client request that the guard has closed, and must respond to in the server's place.
#[derive(Debug)]
pub(super) struct FailedRequest {
    pub(super) request: OpenRequest<ClientRequest>,
    /// What the client is told, in full sentences.
    pub(super) reason: String,
}

/// # Invariants
/// - `queued_bytes` is the total length of `lines`.
#[derive(Debug)]
pub(super) struct ClientQueue {
    lines: VecDeque<ToClient>,
    queued_bytes: usize,
    /// With more bytes than this in the queue, the server is not read. Outside tests it is 1 MiB, a
    /// guess at enough to ride out a short pause in the client's reading.
    backed_up_above: usize,
    /// With more bytes than this, the client is not read either. It is twice the longest line, so
    /// that one such line from the server does not fill the queue.
    full_above: usize,
}

impl ClientQueue {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            lines: VecDeque::new(),
            queued_bytes: 0,
            backed_up_above: limits.max_line / 64,
            full_above: limits.max_line.saturating_mul(2),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Whether the server should wait until the client has read more.
    pub(super) fn is_backed_up(&self) -> bool {
        self.queued_bytes > self.backed_up_above
    }

    /// Whether the client should not be read. This bounds the guard's own responses, which pile up if
    /// a client keeps sending requests that fail, and never reads.
    pub(super) fn is_full(&self) -> bool {
        self.queued_bytes > self.full_above
    }

    pub(super) fn push(&mut self, entry: ToClient) {
        self.queued_bytes += entry.line.len();
        self.lines.push_back(entry);
    }

    /// Queues JSON from the guard itself, on a line of its own. It is not truncated to a budget.
    pub(super) fn push_message(&mut self, json: String) {
        self.push(ToClient { line: (json + "\n").into_bytes(), has_tool_result: false });
    }

    /// Queues a notification for each of `lists` that it has changed. See [`compose::list_changed`].
    pub(super) fn push_lists_changed(&mut self, lists: ListSet, subscription_id: Option<&str>) {
        for list in lists.names() {
            self.push_message(compose::list_changed(list, subscription_id));
        }
    }

    /// Queues a failure for each request, with its reason followed by `stderr_excerpt`. Neighbours in
    /// `failed` that came in one array are responded to in one array.
    pub(super) fn push_failures(
        &mut self,
        failed: &[FailedRequest],
        code: ErrorCode,
        stderr_excerpt: &str,
    ) {
        let batches = failed.chunk_by(|one, next| one.request.data.line == next.request.data.line);
        for batch in batches {
            let mut responses = Vec::new();
            let mut has_tool_result = false;
            for FailedRequest { request, reason } in batch {
                let format = request.data.failure_format;
                let reason = format!("{reason}{stderr_excerpt}");
                responses.push(compose::failure(&request.sender_id, format, code, &reason));
                has_tool_result |= matches!(format, FailureFormat::ToolResult(_));
            }

            let framing = batch[0].request.data.framing;
            let json = framing.join(responses).expect("`chunk_by` yields no empty chunk");
            self.push(ToClient { line: (json + "\n").into_bytes(), has_tool_result });
        }
    }

    pub(super) fn pop(&mut self) -> Option<ToClient> {
        let entry = self.lines.pop_front()?;
        self.queued_bytes -= entry.line.len();
        Some(entry)
    }

    pub(super) fn assert_invariants(&self) {
        let total: usize = self.lines.iter().map(|entry| entry.line.len()).sum();
        assert_eq!(self.queued_bytes, total);
    }
}
