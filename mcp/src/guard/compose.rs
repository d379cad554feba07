//! The messages that the guard writes itself.

use crate::prelude::*;
use crate::rpc::{self, CANCELLED, Id};

/// Why we answer a request.
#[derive(Clone, Copy, Debug)]
pub(super) enum ErrorCode {
    Unreadable,
    OverLimit,
    Failed,
    TimedOut,
}

impl ErrorCode {
    fn number(self, revision: Revision) -> i32 {
        match (self, revision) {
            (Self::Unreadable, _) => -32700,
            (Self::OverLimit, _) => -32600,
            // The TypeScript SDK's own number, which revision 2026-07-28 retires.
            (Self::TimedOut, Revision::Handshake) => -32001,
            (Self::TimedOut, Revision::Inline) | (Self::Failed, _) => -32603,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Revision {
    /// Those that open with `initialize`.
    Handshake,
    /// From 2026-07-28 on, each request names its revision, and each result its type.
    Inline,
}

/// The form in which a request's sender expects a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Error(Revision),
    ToolResult(Revision),
}

fn message(members: core::fmt::Arguments<'_>) -> String {
    format!(r#"{{"jsonrpc":"2.0",{members}}}"#)
}

/// Marks a text as ours, not the server's.
pub(super) fn signed(text: &str) -> String {
    format!("[unwedge] {text}")
}

pub(super) fn failure(id: &str, form: Form, code: ErrorCode, why: &str) -> String {
    let why = signed(why);
    let typed = match form {
        Form::Error(revision) => {
            let error =
                format!(r#"{{"code":{},"message":{}}}"#, code.number(revision), encode(&why));
            return message(format_args!(r#""id":{id},"error":{error}"#));
        }
        Form::ToolResult(Revision::Handshake) => "",
        Form::ToolResult(Revision::Inline) => r#""resultType":"complete","#,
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
