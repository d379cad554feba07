//! The client's open requests, and their deadlines.
//!
//! A request has two deadlines. `--max-time` counts from its arrival. `--timeout` counts from its
//! *last activity*, which is its arrival or its latest `notifications/progress`. A *subscription*
//! (`subscriptions/listen`) is meant to stay open, so it has neither.
//!
//! A progress notification names no request, but the *progress token* that the client put into one.
//! The server may use a token after its request has closed, in two cases:
//!
//! - The request timed out or was cancelled, but the server works on. The progress shows that the
//!   server is not frozen.
//! - The server responded with an MCP task, which goes on in the background. The progress then counts
//!   for each `tasks/result` request that waits for that task.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use unwedge_core::Instant;
use unwedge_protocol::frame::Raw;

use super::HashMap;
use super::clock::{Clock, ServerTime};
use super::compose::{FailureFormat, Revision};
use super::config::Limits;
use super::handshake::Opening;
use super::lists::ListSet;
use super::request_table::{OpenRequest, RequestNumber, RequestTable};
use super::server_queue::LineNumber;
use super::settings::Setting;
use crate::rpc::{self, Framing, Id, Message, PROTOCOL_VERSION};

/// The method that opens a subscription.
pub(super) const LISTEN: &str = "subscriptions/listen";
/// How many progress tokens are remembered for abandoned requests, and how many for MCP tasks. It
/// is a generous guess. Progress under a forgotten token is still forwarded, but counts for nothing.
const MAX_REMEMBERED_TOKENS: usize = 256;

/// What the guard records about a request from the client.
#[derive(Debug)]
pub(super) struct ClientRequest {
    pub(super) method: String,
    /// For a tool call that does not ask to run as an MCP task, the tool's name.
    pub(super) tool: Option<String>,
    /// How to respond if the guard has to fail the request.
    pub(super) failure_format: FailureFormat,
    /// The line of the server's queue that carries the request.
    pub(super) line: LineNumber,
    /// Whether the request came alone or in an array.
    pub(super) framing: Framing,
    /// If the request may open the connection, what to replay to later servers should it succeed.
    pub(super) opening: Option<Opening>,
    /// Likewise, what the request sets on the server.
    pub(super) setting: Option<Setting>,
    /// `Some` for `subscriptions/listen`.
    pub(super) subscription: Option<Subscription>,
    progress_token: Option<Id>,
    /// For `tasks/result`, the id of the MCP task that it waits for.
    awaited_mcp_task: Option<Id>,
    /// When the request arrived or last had progress. `None` for a subscription.
    last_activity: Option<ServerTime>,
}

#[derive(Debug)]
pub(super) struct Subscription {
    /// The JSON of the request's parameters, with which it is replayed to a new server.
    pub(super) params: String,
    /// The lists whose changes the server will report. `None` until it has acknowledged the request.
    pub(super) acknowledged: Option<ListSet>,
}

impl ClientRequest {
    pub(super) fn new(
        now: ServerTime,
        message: &Message<'_>,
        line: LineNumber,
        framing: Framing,
    ) -> Self {
        let params = message.params();
        let meta = rpc::object(params.get("_meta"));
        let revision = match meta.get(PROTOCOL_VERSION) {
            Some(_) => Revision::Stateless,
            None => Revision::Handshake,
        };

        let mut request = Self {
            method: message.method.to_string(),
            tool: None,
            failure_format: FailureFormat::Error(revision),
            line,
            framing,
            opening: None,
            setting: Setting::of(message),
            subscription: None,
            progress_token: meta.get("progressToken").map(Id::of),
            awaited_mcp_task: None,
            last_activity: Some(now),
        };
        match &*message.method {
            // With the parameter `task`, the client asks for an MCP task. It then expects that
            // task's state in response, not a tool result.
            "tools/call" if params.get("task").is_none() => {
                request.tool = params.get("name").and_then(rpc::string).map(String::from);
                request.failure_format = FailureFormat::ToolResult(revision);
            }
            "tasks/result" => request.awaited_mcp_task = params.get("taskId").map(Id::of),
            LISTEN => {
                let params = message.params_text().into();
                request.subscription = Some(Subscription { params, acknowledged: None });
                request.last_activity = None;
            }
            _ => {}
        }
        request
    }

    pub(super) fn is_subscription(&self) -> bool {
        self.subscription.is_some()
    }

    /// The lists that the request follows, if it is a subscription that a server has acknowledged.
    pub(super) fn subscribed_lists(&self) -> Option<ListSet> {
        self.subscription.as_ref()?.acknowledged
    }

    /// Whether a cancel that comes now may be the client's own timeout, and not a person's change of
    /// mind.
    pub(super) fn may_have_timed_out_at_client(&self, now: ServerTime, limits: &Limits) -> bool {
        let Some(last_activity) = self.last_activity else { return false };
        // With our default of 2 min this is 48 s, safely below the 60 s at which the MCP SDKs time
        // out. For another `--timeout`, the same share is only a guess.
        let threshold = limits.timeout / 5 * 2;
        limits.client_may_time_out_first && last_activity + threshold <= now
    }
}

/// Which limit sets a deadline.
#[derive(Clone, Copy, Debug)]
pub(super) enum TimeLimit {
    Timeout,
    MaxTime,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    pub(super) due: Instant,
    pub(super) request: RequestNumber,
    pub(super) limit: TimeLimit,
}

/// Why a request was closed without a usable response from the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AbandonReason {
    Cancelled,
    /// The guard has responded with a failure.
    Failed,
}

/// What follows from a progress notification.
#[derive(Clone, Copy, Debug)]
pub(super) struct ProgressEffect {
    /// Whether it shows that the server is working on a request that is still within `--max-time`.
    pub(super) shows_work: bool,
    /// Whether the client is to get the notification.
    pub(super) should_forward: bool,
}

/// The progress token of an abandoned request.
#[derive(Debug)]
struct AbandonedToken {
    token: Id,
    /// When the request would have reached `--max-time`.
    max_time_deadline: Instant,
    reason: AbandonReason,
}

/// The progress token of a request to which the server responded with an MCP task.
#[derive(Debug)]
struct McpTaskToken {
    token: Id,
    mcp_task: Id,
}

/// # Invariants
/// - `by_last_activity` lists exactly the open requests that are no subscriptions.
/// - `by_awaited_mcp_task` lists exactly the open requests that wait for an MCP task.
/// - Each entry of `by_progress_token` names an open request with that token.
#[derive(Debug)]
pub(super) struct ClientRequests {
    table: RequestTable<ClientRequest>,
    /// The first entry is the next to reach `--timeout`.
    by_last_activity: BTreeSet<(ServerTime, RequestNumber)>,
    /// If several open requests share a token, only the newest is listed.
    by_progress_token: HashMap<Id, RequestNumber>,
    by_awaited_mcp_task: BTreeSet<(Id, RequestNumber)>,
    /// The oldest first.
    abandoned_tokens: VecDeque<AbandonedToken>,
    /// The oldest first.
    mcp_task_tokens: VecDeque<McpTaskToken>,
}

impl ClientRequests {
    pub(super) fn new(max_open: usize) -> Self {
        Self {
            table: RequestTable::new(max_open),
            by_last_activity: BTreeSet::new(),
            by_progress_token: HashMap::default(),
            by_awaited_mcp_task: BTreeSet::new(),
            abandoned_tokens: VecDeque::new(),
            mcp_task_tokens: VecDeque::new(),
        }
    }

    pub(super) fn table(&self) -> &RequestTable<ClientRequest> {
        &self.table
    }

    pub(super) fn get_mut(
        &mut self,
        number: RequestNumber,
    ) -> Option<&mut OpenRequest<ClientRequest>> {
        self.table.get_mut(number)
    }

    /// The numbers of all open requests, the oldest first.
    pub(super) fn numbers(&self) -> Vec<RequestNumber> {
        self.table.iter().map(|request| request.number).collect()
    }

    /// The open requests other than subscriptions, the oldest first. Only these have deadlines.
    fn non_subscriptions(&self) -> impl DoubleEndedIterator<Item = &OpenRequest<ClientRequest>> {
        self.table.iter().filter(|request| !request.data.is_subscription())
    }

    /// The oldest open request that is no subscription.
    pub(super) fn oldest_non_subscription(&self) -> Option<&OpenRequest<ClientRequest>> {
        self.non_subscriptions().next()
    }

    /// The newest open request that is no subscription.
    pub(super) fn newest_non_subscription(&self) -> Option<&OpenRequest<ClientRequest>> {
        self.non_subscriptions().next_back()
    }

    pub(super) fn insert(
        &mut self,
        now: Instant,
        id: Raw<'_>,
        data: ClientRequest,
    ) -> &OpenRequest<ClientRequest> {
        let request = self.table.insert(now, id, data);
        if let Some(last_activity) = request.data.last_activity {
            self.by_last_activity.insert((last_activity, request.number));
        }
        if let Some(token) = &request.data.progress_token {
            // A client may reuse a token, which from now on means the new request.
            self.abandoned_tokens.retain(|earlier| earlier.token != *token);
            self.mcp_task_tokens.retain(|earlier| earlier.token != *token);
            self.by_progress_token.insert(token.clone(), request.number);
        }
        if let Some(task) = &request.data.awaited_mcp_task {
            self.by_awaited_mcp_task.insert((task.clone(), request.number));
        }
        request
    }

    /// Closes a request. If the server may still be working on it, also call
    /// [`abandon`](Self::abandon).
    pub(super) fn remove(&mut self, number: RequestNumber) -> Option<OpenRequest<ClientRequest>> {
        let request = self.table.remove(number)?;
        if let Some(last_activity) = request.data.last_activity {
            self.by_last_activity.remove(&(last_activity, number));
        }
        if let Some(token) = &request.data.progress_token
            && self.by_progress_token.get(token) == Some(&number)
        {
            self.by_progress_token.remove(token);
        }
        if let Some(task) = &request.data.awaited_mcp_task {
            self.by_awaited_mcp_task.remove(&(task.clone(), number));
        }
        Some(request)
    }

    /// [Removes](Self::remove) the oldest request.
    pub(super) fn remove_oldest(&mut self) -> Option<OpenRequest<ClientRequest>> {
        let oldest = self.table.iter().next()?.number;
        self.remove(oldest)
    }

    /// [Removes](Self::remove) the request that the client knows by `id`.
    pub(super) fn remove_by_sender_id(
        &mut self,
        id: Raw<'_>,
    ) -> Option<OpenRequest<ClientRequest>> {
        let number = self.table.find_by_sender_id(id)?;
        self.remove(number)
    }

    /// Remembers the id and progress token of a removed request, which the server may still use.
    pub(super) fn abandon(
        &mut self,
        request: &OpenRequest<ClientRequest>,
        reason: AbandonReason,
        limits: &Limits,
    ) {
        self.table.abandon(request.receiver_id.clone());
        if let Some(token) = &request.data.progress_token {
            let max_time_deadline = request.arrived + limits.max_time;
            let entry = AbandonedToken { token: token.clone(), max_time_deadline, reason };
            remember_token(&mut self.abandoned_tokens, entry);
        }
    }

    /// If the `result` of a request announces an MCP task, ties the request's progress token to it.
    pub(super) fn record_mcp_task(&mut self, request: &ClientRequest, result: Raw<'_>) {
        // `tool` is set only for a tool call that did not ask for an MCP task. Its result may be
        // large, and need not be parsed.
        if request.tool.is_some() {
            return;
        }
        let Some(token) = &request.progress_token else { return };

        let task = rpc::object(rpc::object(result).get("task"));
        if let Some(task_id) = task.get("taskId") {
            let entry = McpTaskToken { token: token.clone(), mcp_task: Id::of(task_id) };
            remember_token(&mut self.mcp_task_tokens, entry);
        }
    }

    /// An id for a request from the guard itself to the server.
    pub(super) fn reserve_id(&mut self) -> Id {
        self.table.reserve_id()
    }

    /// Forgets the ids and tokens of closed requests, once the server that knew them has ended.
    pub(super) fn forget_closed(&mut self) {
        self.table.forget_abandoned();
        self.abandoned_tokens.clear();
        self.mcp_task_tokens.clear();
    }

    /// Handles a progress notification: restarts the `--timeout` of each request that it counts for.
    pub(super) fn record_progress(&mut self, clock: Clock, token: Raw<'_>) -> ProgressEffect {
        let token = Id::of(token);
        let requests = self.requests_for_token(&token);
        if requests.is_empty() {
            return self.effect_of_late_progress(clock.real, &token);
        }

        for number in requests {
            let Some(request) = self.table.get_mut(number) else {
                debug_assert!(false, "the indexes list only open requests");
                continue;
            };
            // A subscription has no `--timeout` to restart.
            if let Some(last_activity) = &mut request.data.last_activity {
                self.by_last_activity.remove(&(*last_activity, number));
                *last_activity = clock.server;
                self.by_last_activity.insert((*last_activity, number));
            }
        }
        ProgressEffect { shows_work: true, should_forward: true }
    }

    /// The open request that has this progress token, and those that wait for an MCP task with it.
    fn requests_for_token(&self, token: &Id) -> Vec<RequestNumber> {
        let mut requests = Vec::new();
        if let Some(&number) = self.by_progress_token.get(token) {
            requests.push(number);
        }
        if let Some(entry) = self.mcp_task_tokens.iter().find(|entry| entry.token == *token) {
            let first = (entry.mcp_task.clone(), RequestNumber::MIN);
            let last = (entry.mcp_task.clone(), RequestNumber::MAX);
            requests
                .extend(self.by_awaited_mcp_task.range(first..=last).map(|(_, number)| *number));
        }
        requests
    }

    /// Judges progress that counts for no open request.
    fn effect_of_late_progress(&self, now: Instant, token: &Id) -> ProgressEffect {
        match self.abandoned_tokens.iter().find(|entry| entry.token == *token) {
            Some(abandoned) => ProgressEffect {
                shows_work: now < abandoned.max_time_deadline,
                // Once we have responded to a request, the client expects no progress on it. After its
                // own cancel it does, since progress can cross a cancel without the guard too.
                should_forward: abandoned.reason != AbandonReason::Failed,
            },
            None => ProgressEffect { shows_work: false, should_forward: true },
        }
    }

    /// The earliest deadline of any request. `ready_since` is when the running server first
    /// responded, or `None` if no server is ready.
    pub(super) fn next_deadline(
        &self,
        clock: Clock,
        ready_since: Option<ServerTime>,
        limits: &Limits,
    ) -> Option<Deadline> {
        let oldest = self.oldest_non_subscription()?;
        let max_time = Deadline {
            due: oldest.arrived + limits.max_time,
            request: oldest.number,
            limit: TimeLimit::MaxTime,
        };
        match self.next_timeout(clock, ready_since, limits) {
            Some(timeout) if timeout.due <= max_time.due => Some(timeout),
            _ => Some(max_time),
        }
    }

    /// The earliest deadline that `--timeout` sets. `None` while that timeout stands still, because
    /// server time is paused or the requests wait for a server to become ready.
    fn next_timeout(
        &self,
        clock: Clock,
        ready_since: Option<ServerTime>,
        limits: &Limits,
    ) -> Option<Deadline> {
        let &(last_activity, request) = self.by_last_activity.first()?;
        let counted_from = if limits.timeout_includes_startup {
            last_activity
        } else {
            // The time that a request has waited for a server to become ready does not count.
            last_activity.max(ready_since?)
        };
        let due = clock.real_deadline(counted_from + limits.timeout)?;
        Some(Deadline { due, request, limit: TimeLimit::Timeout })
    }

    pub(super) fn assert_invariants(&self) {
        self.table.assert_invariants();

        let mut by_last_activity = BTreeSet::new();
        let mut by_awaited_mcp_task = BTreeSet::new();
        for request in self.table.iter() {
            assert_eq!(request.data.last_activity.is_none(), request.data.is_subscription());
            if let Some(last_activity) = request.data.last_activity {
                by_last_activity.insert((last_activity, request.number));
            }
            if let Some(task) = &request.data.awaited_mcp_task {
                by_awaited_mcp_task.insert((task.clone(), request.number));
            }
        }
        assert_eq!(self.by_last_activity, by_last_activity);
        assert_eq!(self.by_awaited_mcp_task, by_awaited_mcp_task);

        for (token, &number) in &self.by_progress_token {
            let request = self.table.get(number).expect("a token names a closed request");
            assert_eq!(request.data.progress_token.as_ref(), Some(token));
        }
    }
}

/// Appends `entry`, and forgets the oldest one if there are too many.
fn remember_token<T>(entries: &mut VecDeque<T>, entry: T) {
    if entries.len() == MAX_REMEMBERED_TOKENS {
        entries.pop_front();
    }
    entries.push_back(entry);
}
