//! The server's open requests to the client, and whether one of them waits for a person.
//!
//! While a person is to respond, [server time](super::clock) is paused. Stdio does not say which tool
//! call caused such a request, so the pause holds for all client requests. It ends when the server's
//! request is closed. It also ends once each client request that could have been the cause is closed,
//! since a client that cancels a tool call may never respond to that tool call's elicitation.

use alloc::collections::BTreeSet;
use alloc::string::String;
use core::time::Duration;

use unwedge_core::Instant;
use unwedge_protocol::frame::Raw;

use super::config::Limits;
use super::request_table::{OpenRequest, RequestNumber, RequestTable};

/// The methods that wait for a person. MCP has a person approve each request for sampling.
const INTERACTIVE_METHODS: [&str; 2] = ["elicitation/create", "sampling/createMessage"];
/// How many characters of a method's name are stored. MCP's own names are far shorter.
const MAX_METHOD_LENGTH: usize = 100;

/// What the guard records about a request from the server.
#[derive(Debug)]
pub(super) struct ServerRequest {
    /// Only for error messages, so a long name is truncated.
    method: String,
    /// `None` unless the request waits for a person.
    pause: Option<Pause>,
}

/// For how long an open request pauses server time. A greater value lasts at least as long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pause {
    /// While this client request, or an earlier one, is open. Any of those may be the cause.
    WhileOpenUpTo(RequestNumber),
    /// Until the server request is closed. It came while no client request but subscriptions was open,
    /// so the server has a reason of its own, such as a login.
    Unconditional,
}

/// # Invariants
/// - `pauses` lists exactly the open requests that wait for a person.
#[derive(Debug)]
pub(super) struct ServerRequests {
    table: RequestTable<ServerRequest>,
    /// The last entry is the pause that lasts longest.
    pauses: BTreeSet<(Pause, RequestNumber)>,
    max_time: Duration,
}

impl ServerRequests {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            table: RequestTable::new(limits.max_open),
            pauses: BTreeSet::new(),
            max_time: limits.max_time,
        }
    }

    pub(super) fn table(&self) -> &RequestTable<ServerRequest> {
        &self.table
    }

    /// Opens a request. `newest_client_request` is the newest that is open and is no subscription.
    pub(super) fn insert(
        &mut self,
        now: Instant,
        id: Raw<'_>,
        method: &str,
        newest_client_request: Option<RequestNumber>,
    ) -> &OpenRequest<ServerRequest> {
        let pause = if !INTERACTIVE_METHODS.contains(&method) {
            None
        } else if let Some(newest) = newest_client_request {
            Some(Pause::WhileOpenUpTo(newest))
        } else {
            Some(Pause::Unconditional)
        };
        let method = method.chars().take(MAX_METHOD_LENGTH).collect();

        let request = self.table.insert(now, id, ServerRequest { method, pause });
        if let Some(pause) = pause {
            self.pauses.insert((pause, request.number));
        }
        request
    }

    /// Closes the request that the client knows by `id`, and frees that id.
    pub(super) fn complete(&mut self, id: Raw<'_>) -> Option<OpenRequest<ServerRequest>> {
        let number = self.table.find_by_receiver_id(id)?;
        self.remove(number)
    }

    /// Closes a request to which the client may still respond.
    pub(super) fn abandon(&mut self, number: RequestNumber) -> Option<OpenRequest<ServerRequest>> {
        let request = self.remove(number)?;
        self.table.abandon(request.receiver_id.clone());
        Some(request)
    }

    /// [Abandons](Self::abandon) the oldest request, which is also the next to reach its deadline.
    pub(super) fn abandon_oldest(&mut self) -> Option<OpenRequest<ServerRequest>> {
        let oldest = self.table.iter().next()?.number;
        self.abandon(oldest)
    }

    fn remove(&mut self, number: RequestNumber) -> Option<OpenRequest<ServerRequest>> {
        let request = self.table.remove(number)?;
        if let Some(pause) = request.data.pause {
            self.pauses.remove(&(pause, number));
        }
        Some(request)
    }

    /// Whether the server may have to wait for a person before it can respond to `client_request`.
    pub(super) fn may_wait_for_person_on(&self, client_request: RequestNumber) -> bool {
        match self.pauses.last() {
            Some(&(Pause::WhileOpenUpTo(newest), _)) => client_request <= newest,
            Some((Pause::Unconditional, _)) => true,
            None => false,
        }
    }

    /// Whether the server waits for a person for a reason of its own, such as a login.
    pub(super) fn has_unconditional_pause(&self) -> bool {
        matches!(self.pauses.last(), Some((Pause::Unconditional, _)))
    }

    /// The method of the oldest request on which the server may be blocked. A server goes on working
    /// while its ping is open, so pings do not count.
    pub(super) fn oldest_blocking_method(&self) -> Option<&str> {
        let mut methods = self.table.iter().map(|request| request.data.method.as_str());
        methods.find(|method| *method != "ping")
    }

    /// When the oldest request reaches `--max-time`.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let oldest = self.table.iter().next()?;
        Some(oldest.arrived + self.max_time)
    }

    pub(super) fn assert_invariants(&self) {
        self.table.assert_invariants();

        let mut pauses = BTreeSet::new();
        for request in self.table.iter() {
            if let Some(pause) = request.data.pause {
                pauses.insert((pause, request.number));
            }
        }
        assert_eq!(self.pauses, pauses);
    }
}
