//! Fails the requests that have reached a deadline, and cancels them at their receiver.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use unwedge_core::{Inert, show_duration};

use super::{Guard, NOT_SENT};
use crate::guard::client_queue::FailedRequest;
use crate::guard::client_requests::{AbandonReason, ClientRequest, Deadline, TimeLimit};
use crate::guard::compose::{self, ErrorCode};
use crate::guard::request_table::OpenRequest;

/// Ends the reason for a timeout, if the server has got the request and is sent a cancel.
const CANCEL_SENT: &str = "It was told to cancel, but the request may still take effect.";

impl Guard {
    pub(super) fn next_client_deadline(&self) -> Option<Deadline> {
        self.client_requests.next_deadline(self.clock, self.lifecycle.ready_since(), &self.limits)
    }

    /// The next deadline of a client request, if it has come.
    fn overdue_client_deadline(&self) -> Option<Deadline> {
        let deadline = self.next_client_deadline()?;
        if deadline.due <= self.clock.real { Some(deadline) } else { None }
    }

    pub(super) fn expire_client_requests(&mut self) {
        if self.overdue_client_deadline().is_none() {
            return;
        }
        let explanation = self.explain_timeouts();

        let mut failed = Vec::new();
        while let Some(deadline) = self.overdue_client_deadline()
            && let Some(request) = self.client_requests.remove(deadline.request)
        {
            failed.push(self.time_out_client_request(request, deadline.limit, &explanation));
        }

        // Every timeout starts a probe, even one that is not the server's fault. A probe is only a
        // ping and a measurement, and a frozen server can hide behind a person who does not answer.
        //
        // The probe spares a busy server until `--max-time` after this arrival. The server may be
        // busy with any of the requests, so the latest arrival counts.
        if let Some(latest_arrival) = failed.iter().map(|failure| failure.request.arrived).max() {
            self.start_probe(Duration::ZERO, latest_arrival);
        }
        self.fail_client_requests(&failed, ErrorCode::TimedOut);
    }

    /// What the guard knows about why requests are timing out: any number of sentences, each with a
    /// space before it.
    fn explain_timeouts(&self) -> String {
        let mut explanation = String::new();
        if self.lifecycle.ready_since().is_none() {
            explanation.push_str(" The server has not finished starting.");
        }
        if let Some(method) = self.server_requests.oldest_blocking_method() {
            explanation.push_str(&format!(
                " The server may be waiting for the client, which has not answered its request {}.",
                Inert(method)
            ));
        }
        explanation + &self.diagnosis_sentence()
    }

    /// Withdraws a removed request from the server, and words its failure.
    fn time_out_client_request(
        &mut self,
        request: OpenRequest<ClientRequest>,
        limit: TimeLimit,
        explanation: &str,
    ) -> FailedRequest {
        let exceeded = self.describe_exceeded(limit);
        self.stderr.warn(&format!("{} timed out: {exceeded}.", Inert(&request.data.method)));
        let cause = format!("The request timed out: there was {exceeded}.{explanation}");

        // The server is not to blame for a request on which it waits for a person.
        if !self.server_requests.may_wait_for_person_on(request.number) {
            self.record_missed_request(request.arrived);
        }

        // A request that is still queued is never sent, so it needs no cancel.
        if self.server_queue.is_queued(request.data.line) {
            self.remove_from_server_queue(&request);
            return FailedRequest { request, reason: format!("{cause} {NOT_SENT}") };
        }
        self.client_requests.abandon(&request, AbandonReason::Failed, &self.limits);
        // MCP forbids cancelling `initialize`.
        if request.data.method == "initialize" {
            return FailedRequest { request, reason: cause };
        }
        self.server_queue.push_message(compose::cancel(&request.receiver_id, &cause));
        FailedRequest { request, reason: format!("{cause} {CANCEL_SENT}") }
    }

    fn describe_exceeded(&self, limit: TimeLimit) -> String {
        match limit {
            TimeLimit::Timeout => {
                let timeout = show_duration(self.limits.timeout);
                format!("no answer or progress for {timeout} (--timeout)")
            }
            TimeLimit::MaxTime => {
                let max_time = show_duration(self.limits.max_time);
                format!("no answer within {max_time} (--max-time)")
            }
        }
    }

    pub(super) fn expire_server_requests(&mut self) {
        while self.server_requests.next_deadline().is_some_and(|due| due <= self.clock.real)
            && let Some(request) = self.server_requests.abandon_oldest()
        {
            let max_time = show_duration(self.limits.max_time);
            let reason =
                format!("The request timed out: the client gave no answer within {max_time}.");
            self.client_queue.push_message(compose::cancel(&request.receiver_id, &reason));
            self.fail_server_request(&request.sender_id, ErrorCode::TimedOut, &reason);
        }
    }
}
