//! Builds the JSON of the messages that the guard itself sends, without a line feed.

use alloc::format;
use alloc::string::String;

use unwedge_protocol::frame::encode;

use crate::rpc::{self, CANCELLED, Id};

/// The member of `_meta` in which a notification names the id of its `subscriptions/listen`.
pub(super) const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

/// The two families of MCP revisions, as far as they differ for the guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Revision {
    /// Before 2026-07-28, a connection opens with `initialize`.
    Handshake,
    /// From 2026-07-28 on, each request names its revision, and each result its type.
    Stateless,
}

/// Why the guard fails a request.
#[derive(Clone, Copy, Debug)]
pub(super) enum ErrorCode {
    /// The request or its response is not valid JSON-RPC.
    Unreadable,
    /// A message is too long, or there are too many.
    OverLimit,
    /// The server has ended, or none is running.
    NoServer,
    /// The request has reached `--timeout` or `--max-time`.
    TimedOut,
}

impl ErrorCode {
    /// The `code` of the JSON-RPC error.
    fn number(self, revision: Revision) -> i32 {
        const PARSE_ERROR: i32 = -32700;
        const INVALID_REQUEST: i32 = -32600;
        const INTERNAL_ERROR: i32 = -32603;
        /// The TypeScript SDK's own code, which revision 2026-07-28 retires.
        const REQUEST_TIMEOUT: i32 = -32001;

        match self {
            Self::Unreadable => PARSE_ERROR,
            Self::OverLimit => INVALID_REQUEST,
            Self::TimedOut if revision == Revision::Handshake => REQUEST_TIMEOUT,
            Self::TimedOut | Self::NoServer => INTERNAL_ERROR,
        }
    }
}

/// The kind of response in which the sender of a request expects to learn of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureFormat {
    /// A JSON-RPC error.
    Error(Revision),
    /// A tool result with `isError`, which a client shows to its model.
    ToolResult(Revision),
}

/// Marks a text as coming from the guard, and not from the server.
pub(super) fn with_guard_prefix(text: &str) -> String {
    format!("[unwedge] {text}")
}

/// The response that fails a request. `id` is the JSON of the id, as the request's sender wrote it.
pub(super) fn failure(id: &str, format: FailureFormat, code: ErrorCode, reason: &str) -> String {
    let reason = with_guard_prefix(reason);
    match format {
        FailureFormat::Error(revision) => error_response(id, code.number(revision), &reason),
        FailureFormat::ToolResult(revision) => failed_tool_result(id, revision, &reason),
    }
}

fn error_response(id: &str, code: i32, text: &str) -> String {
    let message = encode(text);
    let error = format!(r#"{{"code":{code},"message":{message}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}

fn failed_tool_result(id: &str, revision: Revision, text: &str) -> String {
    let result_type = match revision {
        Revision::Handshake => "",
        Revision::Stateless => r#""resultType":"complete","#,
    };
    let block = rpc::text_block(text);
    let result = format!(r#"{{{result_type}"content":[{block}],"isError":true}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

/// A request. `params` is JSON, and `method` must need no escaping.
pub(super) fn request(Id(id): &Id, method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}

/// The notification that cancels the request that its receiver knows by `id`.
pub(super) fn cancel(Id(id): &Id, reason: &str) -> String {
    let reason = encode(&with_guard_prefix(reason));
    let params = format!(r#"{{"requestId":{id},"reason":{reason}}}"#);
    format!(r#"{{"jsonrpc":"2.0","method":"{CANCELLED}","params":{params}}}"#)
}

/// The notification that a list, such as `tools`, has changed. `subscription_id` is the JSON of the
/// id of the subscription on which it is sent, in revisions that have those.
pub(super) fn list_changed(list: &str, subscription_id: Option<&str>) -> String {
    let params = match subscription_id {
        Some(id) => format!(r#","params":{{"_meta":{{"{SUBSCRIPTION_ID}":{id}}}}}"#),
        None => String::new(),
    };
    format!(r#"{{"jsonrpc":"2.0","method":"notifications/{list}/list_changed"{params}}}"#)
}

/// The notification that a resource may have changed. `uri` is JSON.
pub(super) fn resource_updated(uri: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{{"uri":{uri}}}}}"#
    )
}
