//! Handles the client's messages: records each, and queues it for the server.

use alloc::string::String;
use alloc::vec::Vec;

use unwedge_protocol::frame::Raw;

use super::Guard;
use crate::client::ClientKind;
use crate::guard::client_requests::{AbandonReason, ClientRequest};
use crate::guard::compose::{self, ErrorCode};
use crate::guard::handshake::CLIENT_INFO;
use crate::rpc::{self, Batch, CANCELLED, Forward, Framing, Kind, Line, Message};

/// The guard's response to a request that it does not accept.
struct Rejection {
    response: String,
}

impl Guard {
    pub(super) fn read_client(&mut self, mut bytes: &[u8]) {
        while let Some(line) = self.client_lines.next(&mut bytes) {
            match line {
                Line::Whole(line) => self.handle_client_line(line),
                Line::TooLong(outline) => self.handle_too_long_client_line(&outline),
            }
        }
    }

    pub(super) fn handle_client_line(&mut self, line: Vec<u8>) {
        let text = String::from_utf8_lossy(&line);
        let forward = match Batch::parse(&text) {
            Some(batch) => self.handle_client_batch(&batch),
            None => self.handle_malformed_client_line(&text),
        };

        // If no further server will start, nothing would ever drain the queue.
        if self.lifecycle.refusal().is_some() {
            return;
        }
        // The line gets the number that `handle_client_batch` has recorded for its messages.
        if let Some(line) = forward.apply(line) {
            self.server_queue.push(line);
        }
    }

    /// Handles each message of a line. The caller must queue what is forwarded before any other line,
    /// since these messages are recorded with the queue's next line number.
    fn handle_client_batch(&mut self, batch: &Batch<'_>) -> Forward {
        let mut decisions = Vec::with_capacity(batch.messages.len());
        let mut rejections = Vec::new();
        for message in &batch.messages {
            match self.handle_client_message(message, batch.framing) {
                Ok(forward) => decisions.push(forward),
                Err(rejection) => {
                    decisions.push(Forward::Dropped);
                    rejections.push(rejection.response);
                }
            }
        }

        if let Some(responses) = batch.framing.join(rejections) {
            self.client_queue.push_message(responses);
        }
        batch.combine(decisions)
    }

    fn handle_client_message(
        &mut self,
        message: &Message<'_>,
        framing: Framing,
    ) -> Result<Forward, Rejection> {
        match message.kind {
            // The client waits for a response to anything with an id, even if it has no method.
            Kind::Request(id) | Kind::Incomplete(id) => {
                self.handle_client_request(message, id, framing)
            }
            Kind::Notification => Ok(self.handle_client_notification(message)),
            Kind::Response(Some(id)) => Ok(self.handle_client_response(message, id)),
            // With no id, these open and close no request. The server can judge them.
            Kind::Response(None) | Kind::Other => Ok(Forward::Unchanged),
        }
    }

    fn handle_client_request(
        &mut self,
        message: &Message<'_>,
        id: Raw<'_>,
        framing: Framing,
    ) -> Result<Forward, Rejection> {
        if self.client.is_none() {
            self.identify_client(message);
        }
        let line = self.server_queue.next_number();
        let mut request = ClientRequest::new(self.clock.server, message, line, framing);

        let reject = |code, reason: &str| Rejection {
            response: compose::failure(id.0, request.failure_format, code, reason),
        };
        if let Some(reason) = self.lifecycle.refusal() {
            return Err(reject(ErrorCode::NoServer, reason));
        }
        if self.client_requests.table().is_full() {
            return Err(reject(ErrorCode::OverLimit, &self.too_many_requests_reason()));
        }

        request.opening = self.handshake.opening_for(message);
        let request = self.client_requests.insert(self.clock.real, id, request);
        Ok(request.translate_for_receiver(message, id))
    }

    /// If the request names the client, sets the limits to that client's.
    fn identify_client(&mut self, request: &Message<'_>) {
        let params = request.params();
        let meta = rpc::object(params.get("_meta"));
        // `initialize` has a parameter for this. Revisions with no handshake put it into `_meta`.
        let client_info = rpc::object(params.get("clientInfo").or(meta.get(CLIENT_INFO)));
        let Some(name) = client_info.get("name").and_then(rpc::string) else { return };

        let client = ClientKind::from_name(&name);
        self.client = Some(client);
        self.limits = self.config.limits_for(client);
    }

    fn handle_client_notification(&mut self, message: &Message<'_>) -> Forward {
        match &*message.method {
            CANCELLED => self.handle_client_cancel(message),
            "notifications/initialized" => {
                self.handshake.record_initialized(self.server_queue.next_number(), message);
                Forward::Unchanged
            }
            _ => Forward::Unchanged,
        }
    }

    fn handle_client_cancel(&mut self, message: &Message<'_>) -> Forward {
        // A cancel that names no open request, as when it crosses the response, changes nothing here.
        // The server gets it, as it would without the guard.
        let Some(id) = message.params().get("requestId") else { return Forward::Unchanged };
        let Some(request) = self.client_requests.remove_by_sender_id(id) else {
            return Forward::Unchanged;
        };

        // A request that waits for the next server is simply dropped. A server that is up gets both
        // the request and the cancel, as it would without the guard.
        let is_server_up = self.lifecycle.accepts_input() && !self.handshake.is_replaying();
        if !is_server_up && self.server_queue.is_queued(request.data.line) {
            self.remove_from_server_queue(&request);
            return Forward::Dropped;
        }
        self.client_requests.abandon(&request, AbandonReason::Cancelled, &self.limits);

        // If the client always cancels before our timeout, no request ever times out here, and a
        // frozen server would never be replaced. So a late cancel counts as a timeout.
        if request.data.may_have_timed_out_at_client(self.clock.server, &self.limits) {
            self.record_missed_request(request.arrived);
        }
        // Even an early cancel may be of a request that hung. The server gets one more `--timeout`
        // to show that it works, before it is pinged. A subscription is meant to stay open until it is
        // cancelled, so its cancel suggests no hang.
        if !request.data.is_subscription() {
            self.start_probe(self.limits.timeout, request.arrived);
        }
        request.translate_for_receiver(message, id)
    }

    fn handle_client_response(&mut self, message: &Message<'_>, id: Raw<'_>) -> Forward {
        // With no open request, the response is late, or is meant for a server that has ended.
        let Some(request) = self.server_requests.complete(id) else { return Forward::Dropped };
        let forward = request.translate_for_sender(message, id);

        // The client's lines wait during a replay, but the server may need this response to finish
        // its handshake. So the response is taken out of its line, and sent ahead.
        if self.handshake.is_replaying() {
            self.server_queue.push_priority(forward.text_or(message.text));
            return Forward::Dropped;
        }
        forward
    }
}
