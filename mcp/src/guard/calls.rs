//! The client's open requests, and when each is overdue.

use super::Limits;
use super::clock::{Clock, ServerTime};
use super::compose::{Form, Lists, Revision};
use super::handshake::Opening;
use super::open::{Open, Request, Serial};
use super::server_queue::LineNumber;
use crate::prelude::*;
use crate::rpc::{self, Id, Message, PROTOCOL_VERSION};

pub(super) const LISTEN: &str = "subscriptions/listen";
/// How many abandoned calls, and how many tasks, are still known by their progress tokens.
const REMEMBERED: usize = 256;

#[derive(Debug)]
pub(super) struct Call {
    pub(super) method: String,
    /// The name of the tool that it calls.
    pub(super) tool: Option<String>,
    pub(super) form: Form,
    pub(super) line: LineNumber,
    pub(super) is_in_array: bool,
    /// What a restart repeats, if this succeeds.
    pub(super) opening: Option<Opening>,
    pub(super) subscription: Option<Subscription>,
    token: Option<Id>,
    /// The task whose result it waits for.
    task: Option<Id>,
    /// When it came or last reported progress. A subscription has no deadline.
    heard: Option<ServerTime>,
}

#[derive(Debug)]
pub(super) struct Subscription {
    pub(super) params: String,
    /// What the server has agreed to tell. `None` until it has.
    pub(super) agreed: Option<Lists>,
}

impl Call {
    pub(super) fn new(request: &Message<'_>, line: LineNumber, is_in_array: bool) -> Self {
        let params = request.params();
        let meta = rpc::object(params.get("_meta"));
        let is_inline = meta.get(PROTOCOL_VERSION).is_some();
        let revision = if is_inline { Revision::Inline } else { Revision::Handshake };
        let mut call = Self {
            method: request.method.to_string(),
            tool: None,
            form: Form::Error(revision),
            line,
            is_in_array,
            opening: None,
            subscription: None,
            token: meta.get("progressToken").map(Id::of),
            task: None,
            heard: None,
        };
        match &*request.method {
            // One that asks for a task expects no tool's result.
            "tools/call" if params.get("task").is_none() => {
                call.tool = params.get("name").and_then(rpc::string).map(Into::into);
                call.form = Form::ToolResult(revision);
            }
            "tasks/result" => call.task = params.get("taskId").map(Id::of),
            LISTEN => {
                let params = request.params_text().into();
                call.subscription = Some(Subscription { params, agreed: None });
            }
            _ => {}
        }
        call
    }

    pub(super) fn is_initialize(&self) -> bool {
        self.method == "initialize"
    }

    /// The lists that it follows, if it is a subscription that a server has acknowledged.
    pub(super) fn follows(&self) -> Option<Lists> {
        self.subscription.as_ref()?.agreed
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
    pub(super) limits: Limits,
    open: Open<Call>,
    by_silence: BTreeSet<(ServerTime, Serial)>,
    by_token: Map<Id, Serial>,
    by_task: BTreeSet<(Id, Serial)>,
    /// Of the latest abandoned calls, each with the end of its most time.
    old_tokens: VecDeque<(Id, Instant, Abandoned)>,
    /// Of the latest calls that became tasks, each with its task. That goes on using the token.
    task_tokens: VecDeque<(Id, Id)>,
}

impl Calls {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            open: Open::new(limits.max_open),
            by_silence: BTreeSet::new(),
            by_token: Map::default(),
            by_task: BTreeSet::new(),
            old_tokens: VecDeque::new(),
            task_tokens: VecDeque::new(),
        }
    }

    pub(super) fn open(&self) -> &Open<Call> {
        &self.open
    }

    pub(super) fn get_mut(&mut self, serial: Serial) -> &mut Request<Call> {
        self.open.get_mut(serial).expect("the caller has just found it")
    }

    pub(super) fn insert(&mut self, now: Clock, id: Raw<'_>, mut call: Call) -> &Request<Call> {
        if call.subscription.is_none() {
            call.heard = Some(now.server);
        }
        let (serial, request) = self.open.insert(now.real, id, call);
        if let Some(heard) = request.data.heard {
            self.by_silence.insert((heard, serial));
        }
        if let Some(token) = &request.data.token {
            self.old_tokens.retain(|(old, ..)| old != token);
            self.task_tokens.retain(|(old, _)| old != token);
            self.by_token.insert(token.clone(), serial);
        }
        if let Some(task) = &request.data.task {
            self.by_task.insert((task.clone(), serial));
        }
        request
    }

    pub(super) fn remove(&mut self, serial: Serial) -> Option<Request<Call>> {
        let request = self.open.remove(serial)?;
        if let Some(heard) = request.data.heard {
            self.by_silence.remove(&(heard, serial));
        }
        if let Some(token) = &request.data.token
            && self.by_token.get(token) == Some(&serial)
        {
            self.by_token.remove(token);
        }
        if let Some(task) = &request.data.task {
            self.by_task.remove(&(task.clone(), serial));
        }
        Some(request)
    }

    /// The server may yet answer a call that was removed.
    pub(super) fn abandon(&mut self, call: &Request<Call>, how: Abandoned) {
        self.open.abandon(call.wire.clone());
        if let Some(token) = &call.data.token {
            remember(
                &mut self.old_tokens,
                (token.clone(), call.arrived + self.limits.max_time, how),
            );
        }
    }

    /// Notes the task that a call has become, if its result names one.
    pub(super) fn note_task(&mut self, call: &Call, result: Raw<'_>) {
        if let (None, Some(token)) = (&call.tool, &call.token)
            && let Some(task) = rpc::object(rpc::object(Some(result)).get("task")).get("taskId")
        {
            remember(&mut self.task_tokens, (token.clone(), Id::of(task)));
        }
    }

    /// An id for a request of our own.
    pub(super) fn reserve(&mut self) -> Id {
        self.open.reserve()
    }

    pub(super) fn server_ended(&mut self) {
        self.open.forget_abandoned();
        self.old_tokens.clear();
        self.task_tokens.clear();
    }

    pub(super) fn progress(&mut self, now: Clock, token: Raw<'_>) -> ProgressEffect {
        let token = Id::of(token);
        let mut waiting = Vec::from_iter(self.by_token.get(&token).copied());
        if let Some((_, task)) = self.task_tokens.iter().find(|(first, _)| *first == token) {
            let from_it_on = self.by_task.range((task.clone(), Serial::default())..);
            waiting.extend(from_it_on.take_while(|(id, _)| id == task).map(|(_, serial)| *serial));
        }
        if waiting.is_empty() {
            let old = self.old_tokens.iter().find(|(old, ..)| *old == token);
            return ProgressEffect {
                is_life: old.is_some_and(|(_, until, _)| now.real < *until),
                is_wanted: !matches!(old, Some((.., Abandoned::Failed))),
            };
        }
        for serial in waiting {
            let call = self.open.get_mut(serial).expect("the indexes hold only open calls");
            if let Some(heard) = &mut call.data.heard {
                self.by_silence.remove(&(*heard, serial));
                self.by_silence.insert((now.server, serial));
                *heard = now.server;
            }
        }
        ProgressEffect { is_life: true, is_wanted: true }
    }

    /// Whether a cancel of this call now looks like the client's own timeout, and not like a person's
    /// change of mind. The SDKs' 60 s are half of our default.
    pub(super) fn is_given_up_on(&self, now: Clock, call: &Call) -> bool {
        let is_long = |heard| heard + self.limits.timeout / 5 * 2 <= now.server;
        self.limits.client_may_be_hasty && call.heard.is_some_and(is_long)
    }

    /// The oldest that the server is meant to finish, as a subscription is not.
    pub(super) fn oldest(&self) -> Option<Serial> {
        self.open.iter().find(|(_, call)| call.data.heard.is_some()).map(|(serial, _)| serial)
    }

    /// And the newest.
    pub(super) fn newest(&self) -> Option<Serial> {
        self.open.iter().rfind(|(_, call)| call.data.heard.is_some()).map(|(serial, _)| serial)
    }

    /// The next to be overdue. `ready` is when the server was.
    pub(super) fn next_due(
        &self,
        now: Clock,
        ready: Option<ServerTime>,
    ) -> Option<(Instant, Serial, Overdue)> {
        let serial = self.oldest()?;
        let at_most = self.open.get(serial)?.arrived + self.limits.max_time;
        let &(heard, most_silent) = self.by_silence.first()?;
        let silent_since = match ready {
            _ if self.limits.timeout_includes_start => Some(heard),
            Some(ready) => Some(heard.max(ready)),
            None => None,
        };
        match silent_since.and_then(|since| now.when(since + self.limits.timeout)) {
            Some(due) if due <= at_most => Some((due, most_silent, Overdue::Timeout)),
            _ => Some((at_most, serial, Overdue::MaxTime)),
        }
    }
}

fn remember<T>(latest: &mut VecDeque<T>, item: T) {
    if latest.len() == REMEMBERED {
        latest.pop_front();
    }
    latest.push_back(item);
}
