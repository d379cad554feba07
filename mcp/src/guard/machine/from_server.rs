//! Handles the server's messages: matches each to its request, and queues it for the client.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use unwedge_core::Inert;
use unwedge_protocol::frame::{Object, Raw};

use super::Guard;
use crate::client::ClientKind;
use crate::guard::client_queue::ToClient;
use crate::guard::client_requests::{AbandonReason, ClientRequest};
use crate::guard::compose::{ErrorCode, SUBSCRIPTION_ID};
use crate::guard::lists::ListSet;
use crate::guard::request_table::{OpenRequest, RequestNumber};
use crate::guard::settings::{MAX_URI_BYTES, Settings, TooManyUris};
use crate::guard::tool_list;
use crate::rpc::{self, BOM, Batch, CANCELLED, Forward, Kind, Line, Message};

/// A line from the server that holds no valid message, given back to the caller.
#[derive(Debug)]
pub(super) struct NotJsonRpc(pub(super) Vec<u8>);

/// The outcome of handling one message from the server.
struct Handled {
    forward: Forward,
    /// See [`ToClient::has_tool_result`].
    has_tool_result: bool,
}

impl Handled {
    fn without_tool_result(forward: Forward) -> Self {
        Self { forward, has_tool_result: false }
    }
}

impl Guard {
    pub(super) fn read_server(&mut self, mut bytes: &[u8]) {
        while let Some(line) = self.server_lines.next(&mut bytes) {
            match line {
                Line::Whole(line) => {
                    if let Err(NotJsonRpc(line)) = self.handle_server_line(line) {
                        self.handle_malformed_server_line(&line);
                    }
                    // This line may have taken the deferred messages over their limit.
                    self.process_due_deferred();
                }
                Line::TooLong(outline) => self.handle_too_long_server_line(&outline),
            }
        }
    }

    /// Handles each message of a line, and queues for the client what is to be forwarded.
    pub(super) fn handle_server_line(&mut self, mut line: Vec<u8>) -> Result<(), NotJsonRpc> {
        // Clients cannot parse a line that starts with a byte order mark, so they would miss a
        // response that we have counted as delivered.
        while line.starts_with(BOM.as_bytes()) {
            line.drain(..BOM.len());
        }
        let text = String::from_utf8_lossy(&line);
        // JSON with no whole message in it, such as a line of a JSON log, is not for the client.
        let batch = match Batch::parse(&text) {
            Some(batch) if batch.messages.iter().any(Message::is_whole) => batch,
            _ => return Err(NotJsonRpc(line)),
        };

        let mut decisions = Vec::with_capacity(batch.messages.len());
        let mut has_tool_result = false;
        for message in &batch.messages {
            self.deferred.discard_superseded(message.kind);
            let handled = self.handle_server_message(message);
            decisions.push(handled.forward);
            has_tool_result |= handled.has_tool_result;
        }

        if let Some(line) = batch.combine(decisions).apply(line) {
            self.client_queue.push(ToClient { line, has_tool_result });
        }
        Ok(())
    }

    fn handle_server_message(&mut self, message: &Message<'_>) -> Handled {
        match message.kind {
            Kind::Request(id) => {
                Handled::without_tool_result(self.handle_server_request(message, id))
            }
            Kind::Notification => Handled {
                forward: self.handle_server_notification(message),
                // The state of a finished MCP task includes its tool result.
                has_tool_result: message.method == "notifications/tasks",
            },
            Kind::Response(Some(id)) => self.handle_server_response(message, id),
            // An error about a line that the server could not read. It closes no request.
            Kind::Response(None) => {
                self.record_server_response();
                Handled::without_tool_result(Forward::Unchanged)
            }
            // These come here only in an array with a valid message. The client can judge them.
            Kind::Incomplete(_) | Kind::Other => Handled::without_tool_result(Forward::Unchanged),
        }
    }

    fn handle_server_request(&mut self, message: &Message<'_>, id: Raw<'_>) -> Forward {
        if self.server_requests.table().is_full() {
            let reason = self.too_many_requests_reason();
            self.reject_server_request(id.0, ErrorCode::OverLimit, &reason);
            return Forward::Dropped;
        }
        let newest = self.client_requests.newest_non_subscription().map(|request| request.number);
        let request = self.server_requests.insert(self.clock.real, id, &message.method, newest);
        request.translate_for_receiver(message, id)
    }

    /// The open client request that the server means by `id`. A request that is still queued does not
    /// count, since the server cannot know of it.
    fn find_sent_request(&self, id: Raw<'_>) -> Option<&OpenRequest<ClientRequest>> {
        let table = self.client_requests.table();
        let request = table.get(table.find_by_receiver_id(id)?)?;
        if self.server_queue.is_sent(request.data.line) { Some(request) } else { None }
    }

    /// Closes the client request that the server means by `id`.
    pub(super) fn remove_sent_request(
        &mut self,
        id: Raw<'_>,
    ) -> Option<OpenRequest<ClientRequest>> {
        let number = self.find_sent_request(id)?.number;
        self.client_requests.remove(number)
    }
}

/// Responses.
impl Guard {
    fn handle_server_response(&mut self, response: &Message<'_>, id: Raw<'_>) -> Handled {
        if self.handshake.is_replay_response(id) {
            self.finish_handshake_replay(response);
            return Handled::without_tool_result(Forward::Dropped);
        }
        let Some(mut request) = self.remove_sent_request(id) else {
            self.handle_unmatched_response(response, id);
            return Handled::without_tool_result(Forward::Dropped);
        };

        // A server can respond to pings after its workers have hung, so that shows no work.
        if request.data.method == "ping" {
            self.record_server_response();
        } else {
            self.record_server_work();
        }
        let forward = request.translate_for_sender(response, id);
        let Some(result) = response.result() else { return Handled::without_tool_result(forward) };

        if let Some(opening) = request.data.opening.take() {
            self.handshake.record_opening(opening, result);
        }
        if let Some(setting) = request.data.setting.take()
            && let Err(TooManyUris) = self.settings.record(setting)
        {
            self.stderr.warn(&format!(
                "A subscription will not outlast a restart: the URIs are over {MAX_URI_BYTES} bytes."
            ));
        }
        let text = forward.text_or(response.text);
        let forward = match self.handle_result(&request.data, result, text) {
            Some(edited) => Forward::Edited(edited),
            None => forward,
        };
        Handled { forward, has_tool_result: returns_tool_result(&request.data.method) }
    }

    /// Learns what it can from a successful `response`, whose result is `result`. If the response has
    /// to be edited, this returns its new text.
    fn handle_result(
        &mut self,
        request: &ClientRequest,
        result: Raw<'_>,
        response: &str,
    ) -> Option<String> {
        match request.method.as_str() {
            "initialize" => {
                // A client that starts afresh expects no earlier state.
                self.restart_note.clear();
                self.settings = Settings::default();
                None
            }
            // With a budget the client sees no output schemas, so none can make it reject the restart
            // note. Without a budget, `RestartNote` has to learn which schemas might.
            "tools/list" if self.config.has_budget => tool_list::remove_output_schemas(response),
            "tools/list" => {
                self.restart_note.record_tool_list(result);
                None
            }
            method if returns_tool_result(method) => {
                // The server has shown that it works, so earlier crashes no longer count against it.
                self.lifecycle.reset_backoff();
                self.client_requests.record_mcp_task(request, result);
                let client = self.client.unwrap_or(ClientKind::Other);
                self.restart_note.add_to(response, request.tool.as_deref(), client)
            }
            _ => None,
        }
    }

    /// Handles a response that is late, is a repeat, or is to one of the guard's own requests. It is
    /// not forwarded, but shows that the server is alive.
    fn handle_unmatched_response(&mut self, response: &Message<'_>, id: Raw<'_>) {
        // The table still knows the ids of the guard's own requests, and of those that timed out or
        // were cancelled. A response to one of those is expected, and needs no warning.
        if self.client_requests.table().status(id).is_none() {
            self.stderr.warn(&format!("Dropped an answer to {}, which is not open.", Inert(id.0)));
        }

        // The result of a ping is empty. An error does not show work either, since some servers
        // respond to every cancel with one.
        let has_content = rpc::object(response.result()).fields().next().is_some();
        if has_content {
            self.record_server_work();
        } else {
            self.record_server_response();
        }
    }
}

/// Whether the result of this method can be, or can hold, a tool result.
fn returns_tool_result(method: &str) -> bool {
    matches!(method, "tools/call" | "tasks/result" | "tasks/get")
}

/// Notifications.
impl Guard {
    fn handle_server_notification(&mut self, message: &Message<'_>) -> Forward {
        let params = message.params();
        if message.method == CANCELLED
            && let Some(id) = params.get("requestId")
        {
            return self.handle_server_cancel(message, id);
        }

        if message.method == "notifications/progress"
            && let Some(token) = params.get("progressToken")
        {
            let effect = self.client_requests.record_progress(self.clock, token);
            if effect.shows_work {
                self.record_server_work();
            }
            if !effect.should_forward {
                return Forward::Dropped;
            }
        }

        match rpc::object(params.get("_meta")).get(SUBSCRIPTION_ID) {
            Some(id) => self.handle_subscription_notification(message, &params, id),
            None => Forward::Unchanged,
        }
    }

    /// Handles a notification that is sent on the subscription that the server knows by `id`.
    fn handle_subscription_notification(
        &mut self,
        message: &Message<'_>,
        params: &Object<'_>,
        id: Raw<'_>,
    ) -> Forward {
        let Some(request) = self.find_sent_request(id) else { return Forward::Unchanged };
        let forward = request.translate_for_sender(message, id);
        if message.method != "notifications/subscriptions/acknowledged" {
            return forward;
        }

        // Each server to which we replay a subscription acknowledges it, but the client expects only
        // one acknowledgement.
        let is_repeat = request.data.subscribed_lists().is_some();
        self.record_acknowledgement(request.number, params);
        if is_repeat { Forward::Dropped } else { forward }
    }

    fn record_acknowledgement(&mut self, number: RequestNumber, params: &Object<'_>) {
        // A subscription gets no response while it lasts, so its acknowledgement counts as one.
        self.record_server_response();

        let Some(request) = self.client_requests.get_mut(number) else {
            debug_assert!(false, "the caller has just found the request");
            return;
        };
        // If a faulty server acknowledges another kind of request, there is nothing to record.
        if let Some(subscription) = &mut request.data.subscription {
            let notifications = rpc::object(params.get("notifications"));
            subscription.acknowledged = Some(ListSet::from_acknowledgement(&notifications));
        }
    }

    /// A server sends a cancel to withdraw a request of its own, or to end a client's subscription.
    /// The cancel does not say which. If `id` fits both, it is taken for the former, which is the
    /// usual meaning of a cancel.
    fn handle_server_cancel(&mut self, message: &Message<'_>, id: Raw<'_>) -> Forward {
        if let Some(number) = self.server_requests.table().find_by_sender_id(id)
            && let Some(request) = self.server_requests.abandon(number)
        {
            return request.translate_for_receiver(message, id);
        }

        if self.find_sent_request(id).is_some_and(|request| request.data.is_subscription())
            && let Some(request) = self.remove_sent_request(id)
        {
            self.client_requests.abandon(&request, AbandonReason::Cancelled, &self.limits);
            return request.translate_for_sender(message, id);
        }
        Forward::Unchanged
    }
}
