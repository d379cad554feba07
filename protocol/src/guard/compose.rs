//! The messages that the guard writes itself.

use super::rpc::{self, CANCELLED, Id};
use crate::frame::encode;
use crate::prelude::*;

/// Why we answer a request, as a JSON-RPC error code.
#[derive(Clone, Copy, Debug)]
pub(super) enum ErrorCode {
    Unreadable = -32700,
    OverLimit = -32600,
    Failed = -32603,
    /// As in the TypeScript SDK.
    TimedOut = -32001,
}

/// The form in which a request's sender expects a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Error,
    ToolResult,
    /// From revision 2026-07-28 on, a result names its type.
    TypedToolResult,
}

fn message(members: core::fmt::Arguments<'_>) -> String {
    format!(r#"{{"jsonrpc":"2.0",{members}}}"#)
}

/// Marks a text as ours, not the server's.
pub(super) fn signed(text: &str) -> String {
    format!("[unwedge] {text}")
}

pub(super) fn failure(id: &str, form: Form, code: ErrorCode, why: &str) -> String {
    let (why, code) = (signed(why), code as i32);
    let typed = match form {
        Form::Error => {
            let why = encode(&why);
            return message(format_args!(r#""id":{id},"error":{{"code":{code},"message":{why}}}"#));
        }
        Form::ToolResult => "",
        Form::TypedToolResult => r#""resultType":"complete","#,
    };
    let block = rpc::text_block(&why);
    message(format_args!(r#""id":{id},"result":{{{typed}"content":[{block}],"isError":true}}"#))
}

pub(super) fn request(Id(id): &Id, method: &str, params: &str) -> String {
    message(format_args!(r#""id":{id},"method":"{method}","params":{params}"#))
}

pub(super) fn cancel(Id(id): &Id, reason: &str) -> String {
    let reason = encode(&signed(reason));
    message(format_args!(
        r#""method":"{CANCELLED}","params":{{"requestId":{id},"reason":{reason}}}"#
    ))
}

pub(super) const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

/// Which of a server's lists a client follows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lists([bool; 3]);

impl Lists {
    const NAMES: [&str; 3] = ["tools", "prompts", "resources"];

    /// These, and those whose names are `wanted`.
    pub(super) fn and(self, wanted: impl Fn(&str) -> bool) -> Self {
        Self([0, 1, 2].map(|at| self.0[at] || wanted(Self::NAMES[at])))
    }

    /// A notification for each, on a subscription if the client needs one.
    pub(super) fn changed(self, subscription: Option<&str>) -> impl Iterator<Item = String> {
        let tag = |id| format!(r#","params":{{"_meta":{{"{SUBSCRIPTION_ID}":{id}}}}}"#);
        let params = subscription.map(tag).unwrap_or_default();
        let names = Self::NAMES.into_iter().zip(self.0).filter(|(_, is_followed)| *is_followed);
        names.map(move |(name, _)| {
            message(format_args!(r#""method":"notifications/{name}/list_changed"{params}"#))
        })
    }
}
