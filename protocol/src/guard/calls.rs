//! The client's open requests, and when each is overdue.

use super::Limits;
use super::clock::{Clock, ServerTime};
use super::compose::{Form, Lists};
use super::handshake::Opening;
use super::open::{Open, Request, Serial};
use super::rpc::{self, Id, Message, PROTOCOL_VERSION};
use super::server_queue::LineNumber;
use crate::frame::Raw;
use crate::prelude::*;

#[derive(Debug)]
pub(super) struct Call {
    pub(super) method: String,
    pub(super) form: Form,
    pub(super) line: LineNumber,
    pub(super) is_in_array: bool,
    /// What a restart repeats, if this succeeds.
    pub(super) opening: Option<Opening>,
    /// What the server has agreed to tell a subscription.
    pub(super) lists: Lists,
    token: Option<Id>,
    /// When it came or last reported progress. A subscription has no deadline.
    heard: Option<ServerTime>,
}

impl Call {
    pub(super) fn new(request: &Message<'_>, line: LineNumber, is_in_array: bool) -> Self {
        let params = request.params();
        let meta = rpc::object(params.get("_meta"));
        // One that asks for a task expects no tool's result.
        let form = match request.method == "tools/call" && params.get("task").is_none() {
            true if meta.get(PROTOCOL_VERSION).is_some() => Form::TypedToolResult,
            true => Form::ToolResult,
            false => Form::Error,
        };
        let (method, token) = (request.method.to_string(), meta.get("progressToken").map(Id::of));
        let (opening, lists, heard) = Default::default();
        Self { method, form, line, is_in_array, opening, lists, token, heard }
    }

    pub(super) fn is_subscription(&self) -> bool {
        self.method == "subscriptions/listen"
    }

    pub(super) fn is_initialize(&self) -> bool {
        self.method == "initialize"
    }
}

/// Which limit a call has passed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Overdue {
    Timeout,
    MaxTime,
}

/// How a call has ended that the server may still be working on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Abandoned {
    Cancelled,
    /// We have answered it.
    Failed,
}

/// What a report of progress means.
#[derive(Clone, Copy, Debug)]
pub(super) struct ProgressEffect {
    /// Whether the server is busy with a call within its most time, and so is slow and not frozen.
    pub(super) is_life: bool,
    /// Whether the client is to get it.
    pub(super) is_wanted: bool,
}

#[derive(Debug)]
pub(super) struct Calls {
    limits: Limits,
    open: Open<Call>,
    by_silence: BTreeSet<(ServerTime, Serial)>,
    by_token: Map<Id, Serial>,
    /// Of the latest abandoned calls, each with the end of its most time.
    old_tokens: VecDeque<(Id, Instant, Abandoned)>,
}

impl Calls {
    const MAX_OLD_TOKENS: usize = 256;

    pub(super) fn new(limits: Limits) -> Self {
        let (by_silence, by_token, old_tokens) = Default::default();
        Self { limits, open: Open::new(limits.max_open), by_silence, by_token, old_tokens }
    }

    pub(super) fn open(&self) -> &Open<Call> {
        &self.open
    }

    pub(super) fn insert(&mut self, now: Clock, id: Raw<'_>, mut call: Call) -> &Request<Call> {
        call.heard = (!call.is_subscription()).then_some(now.server);
        let (serial, request) = self.open.insert(now.real, id, call);
        self.by_silence.extend(request.data.heard.map(|heard| (heard, serial)));
        if let Some(token) = &request.data.token {
            self.old_tokens.retain(|(old, ..)| old != token);
            self.by_token.insert(token.clone(), serial);
        }
        request
    }

    pub(super) fn remove(&mut self, serial: Serial) -> Option<Request<Call>> {
        let request = self.open.remove(serial)?;
        request.data.heard.map(|heard| self.by_silence.remove(&(heard, serial)));
        let token = request.data.token.as_ref();
        token
            .filter(|it| self.by_token.get(*it) == Some(&serial))
            .map(|it| self.by_token.remove(it));
        Some(request)
    }

    /// The server may yet answer a call that was removed.
    pub(super) fn abandon(&mut self, call: &Request<Call>, how: Abandoned) {
        self.open.abandon(call.wire.clone());
        let until = call.arrived + self.limits.max_time;
        self.old_tokens.extend(call.data.token.clone().map(|token| (token, until, how)));
        self.old_tokens.drain(..self.old_tokens.len().saturating_sub(Self::MAX_OLD_TOKENS));
    }

    /// An id for a request of our own.
    pub(super) fn reserve(&mut self) -> Id {
        self.open.reserve()
    }

    pub(super) fn server_ended(&mut self) {
        self.open.forget_abandoned();
        self.old_tokens.clear();
    }

    pub(super) fn progress(&mut self, now: Clock, token: Raw<'_>) -> ProgressEffect {
        let token = Id::of(token);
        let Some(&serial) = self.by_token.get(&token) else {
            let old = self.old_tokens.iter().find(|(old, ..)| *old == token);
            let is_life = old.is_some_and(|(_, until, _)| now.real < *until);
            return ProgressEffect {
                is_life,
                is_wanted: !matches!(old, Some((.., Abandoned::Failed))),
            };
        };
        if let Some(heard) = self.open.get_mut(serial).and_then(|it| it.data.heard.as_mut()) {
            self.by_silence.remove(&(*heard, serial));
            self.by_silence.insert((now.server, serial));
            *heard = now.server;
        }
        ProgressEffect { is_life: true, is_wanted: true }
    }

    /// Adds to what a subscription follows.
    pub(super) fn follow(
        &mut self,
        serial: Serial,
        wanted: impl Fn(&str) -> bool,
    ) -> Option<&Request<Call>> {
        let request = self.open.get_mut(serial)?;
        request.data.lists = request.data.lists.and(wanted);
        Some(request)
    }

    /// The oldest that the server is meant to finish.
    pub(super) fn oldest(&self) -> Option<(Serial, &Request<Call>)> {
        self.open.iter().find(|(_, request)| request.data.heard.is_some())
    }

    /// The next to be overdue. Silence counts only from when the server was `ready`.
    pub(super) fn next_due(
        &self,
        now: Clock,
        ready: Option<ServerTime>,
    ) -> Option<(Instant, Serial, Overdue)> {
        let (serial, oldest) = self.oldest()?;
        let at_most = (oldest.arrived + self.limits.max_time, serial, Overdue::MaxTime);
        let silent = self.by_silence.first().and_then(|&(heard, serial)| {
            Some((now.when(heard.max(ready?) + self.limits.timeout)?, serial, Overdue::Timeout))
        });
        Some(silent.filter(|(due, ..)| *due <= at_most.0).unwrap_or(at_most))
    }
}
