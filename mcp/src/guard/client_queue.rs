//! The lines that wait for the client.

use super::Limits;
use super::calls::Call;
use super::compose::{self, ErrorCode, Form};
use super::open::Request;
use crate::prelude::*;
use crate::rpc;

/// A line for the client.
#[derive(Debug)]
pub struct ToClient {
    /// With its line feed.
    pub line: Vec<u8>,
    pub has_tool_result: bool,
}

#[derive(Debug)]
pub(super) struct ClientQueue {
    lines: VecDeque<ToClient>,
    bytes: usize,
    max_line: usize,
}

impl ClientQueue {
    pub(super) fn new(limits: Limits) -> Self {
        Self { lines: VecDeque::new(), bytes: 0, max_line: limits.max_line }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Whether the server should wait for the client to read.
    pub(super) fn is_backed_up(&self) -> bool {
        self.bytes > self.max_line / 64
    }

    /// Only our own answers can fill it so far.
    pub(super) fn is_full(&self) -> bool {
        self.bytes / 2 > self.max_line
    }

    pub(super) fn push(&mut self, line: Vec<u8>, has_tool_result: bool) {
        self.bytes += line.len();
        self.lines.push_back(ToClient { line, has_tool_result });
    }

    /// Queues each message on a line of its own.
    pub(super) fn tell(&mut self, messages: impl IntoIterator<Item = String>) {
        for message in messages {
            self.push((message + "\n").into(), false);
        }
    }

    /// Answers calls in the server's place, each with its reason and the `postscript`. Those of one batch
    /// share an array.
    pub(super) fn fail(
        &mut self,
        calls: &[(Request<Call>, String)],
        code: ErrorCode,
        postscript: &str,
    ) {
        for batch in calls.chunk_by(|(one, _), (other, _)| one.data.line == other.data.line) {
            let mut answers = Vec::new();
            let mut has_tool_result = false;
            for (call, why) in batch {
                let why = format!("{why}{postscript}");
                answers.push(compose::failure(&call.written, call.data.form, code, &why));
                has_tool_result |= matches!(call.data.form, Form::ToolResult(_));
            }
            let line = rpc::join(answers, batch[0].0.data.is_in_array).expect("no chunk is empty");
            self.push((line + "\n").into(), has_tool_result);
        }
    }

    pub(super) fn pop(&mut self) -> Option<ToClient> {
        let next = self.lines.pop_front()?;
        self.bytes -= next.line.len();
        Some(next)
    }
}
