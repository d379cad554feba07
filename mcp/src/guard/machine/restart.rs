//! Carries the client's connection over from one server to the next, and ends it after the last.
//!
//! When a server ends, the first of these rules that applies decides on each open client request:
//!
//! 1. If no further server will start, the request fails.
//! 2. A subscription that a server has acknowledged stays open, and is replayed to the next server.
//! 3. A request that the server had begun to read fails. It may have had effects, so it is never
//!    repeated.
//! 4. If the server never became ready, the request fails, so that the client does not have to wait
//!    through one failed start after another.
//! 5. Any other request waits for the next server.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use unwedge_core::Instant;

use super::{Guard, NOT_SENT};
use crate::guard::client_queue::FailedRequest;
use crate::guard::client_requests::LISTEN;
use crate::guard::compose::{self, ErrorCode};
use crate::guard::lifecycle::{NextStep, ServerExit};
use crate::guard::request_table::RequestNumber;
use crate::rpc::{CANCELLED, Id, Kind, Message};

/// Part of the reason for a failure, if the server had begun to read the request.
const NOT_REPEATED: &str = "The request may have taken effect, and is not repeated.";
/// What a server writes this shortly before it ends may be the cause. So it is quoted even to a
/// request that arrived later. The length is a guess.
const FINAL_OUTPUT_WINDOW: Duration = Duration::from_secs(1);

impl Guard {
    /// If a server is due to start, starts it, and queues the client's opening request for it.
    pub(super) fn start_server_if_due(&mut self) {
        if !self.lifecycle.is_start_due(self.clock.real) {
            return;
        }
        self.lifecycle.start_server(self.clock.real);

        if let Some(opening) = self.handshake.opening() {
            let id = self.client_requests.reserve_id();
            self.server_queue.push_priority(&opening.to_request(&id));
            self.handshake.begin_replay(id);
            self.lifecycle.record_request(self.clock.server);
        }
    }

    /// Handles a new server's response to the replayed `initialize`.
    pub(super) fn finish_handshake_replay(&mut self, response: &Message<'_>) {
        if response.result().is_none() {
            // Logging the error puts it into the excerpt that the waiting requests will fail with.
            self.stderr.push_stray_line(self.clock.real, format!("{}\n", response.text).as_bytes());
            let cause = "The new server refused the handshake, and was stopped.";
            self.lifecycle.stop_server(cause.into());
            return;
        }
        let lists = self.handshake.finish_replay(&mut self.server_queue);
        self.client_queue.push_lists_changed(lists, None);
        self.replay_settings();
        self.record_server_response();
    }

    fn replay_settings(&mut self) {
        for (method, params) in self.settings.requests() {
            let id = self.client_requests.reserve_id();
            self.server_queue.push_priority(&compose::request(&id, method, &params));
        }
        // Nobody has watched these since the last server ended.
        for uri in self.settings.uris() {
            self.client_queue.push_message(compose::resource_updated(uri));
        }
    }

    /// Begins the guard's exit. If no server is running, the requests that wait for one fail now.
    pub(super) fn shut_down(&mut self) {
        self.lifecycle.shut_down(self.clock.real, &self.limits);
        // `refusal` is `None` while a server runs. That server may still respond, and
        // `handle_server_exit` fails whatever it leaves open.
        let Some(refusal) = self.lifecycle.refusal() else { return };

        let mut failed = Vec::new();
        while let Some(request) = self.client_requests.remove_oldest() {
            failed.push(FailedRequest { request, reason: format!("{refusal} {NOT_SENT}") });
        }
        self.client_queue.push_failures(&failed, ErrorCode::NoServer, "");
    }

    /// Settles all that depended on the server that has ended. `status` says how it ended, and
    /// `unread_bytes` is how many bytes it left in the pipe to its stdin.
    pub(super) fn handle_server_exit(&mut self, status: &str, unread_bytes: u64) {
        // `requeue_unread` takes back the lines that merely lay in the pipe. From here on, a line
        // counts as sent only if the server had begun to read it, which `carry_over_or_fail` needs.
        self.server_queue.requeue_unread(unread_bytes);

        let excerpt = self.stderr.excerpt(self.start_of_exit_excerpt());
        let diagnosis = self.diagnosis_sentence();
        let Some(exit) = self.lifecycle.server_ended(self.clock.real, status, &diagnosis, &excerpt)
        else {
            // No server was running, so nothing depended on one.
            return;
        };
        self.stderr.clear_recent();
        self.announce_exit(&exit);

        // The server's own requests are withdrawn, since nobody is left to take their responses.
        while let Some(request) = self.server_requests.abandon_oldest() {
            self.client_queue.push_message(compose::cancel(&request.receiver_id, &exit.cause));
        }

        let mut failed = Vec::new();
        for number in self.client_requests.numbers() {
            if let Some(failure) = self.carry_over_or_fail(number, &exit) {
                failed.push(failure);
            }
        }
        self.client_queue.push_failures(&failed, ErrorCode::NoServer, &excerpt);

        self.client_requests.forget_closed();
        self.drop_stale_queued_messages();
    }

    /// The time from which the stderr of a server that has ended is quoted. That is the arrival of the
    /// oldest open request or the start of [`FINAL_OUTPUT_WINDOW`], whichever is earlier. Subscriptions
    /// do not count, since they are meant to stay open. If the server never became ready, all of its
    /// stderr counts, as any of it may say why.
    fn start_of_exit_excerpt(&self) -> Instant {
        if self.lifecycle.ready_since().is_none() {
            return Instant::ZERO;
        }
        let final_output_start = self.clock.real - FINAL_OUTPUT_WINDOW;
        match self.client_requests.oldest_non_subscription() {
            Some(oldest) => oldest.arrived.min(final_output_start),
            None => final_output_start,
        }
    }

    /// Reports a server's end to the user on stderr, unless the guard is exiting anyway, and to the
    /// model in the next tool result.
    fn announce_exit(&mut self, exit: &ServerExit) {
        let ServerExit { cause, was_ready, next_step } = exit;
        if *next_step != NextStep::Exit {
            self.stderr.warn(&format!("{cause} {next_step}"));
        }
        // A server that never responded cannot have held any state that the model relies on.
        if *was_ready {
            let note =
                format!("The server was restarted, and any state that it held is lost. {cause}");
            self.restart_note.set(compose::with_guard_prefix(&note));
        }
    }

    /// Applies the rules in the module's comment to one open request. Returns it if it fails.
    fn carry_over_or_fail(
        &mut self,
        number: RequestNumber,
        exit: &ServerExit,
    ) -> Option<FailedRequest> {
        let request = self.client_requests.table().get(number)?;
        // `handle_server_exit` has queued the unread lines again, so those do not count as sent.
        let had_begun_to_read = self.server_queue.is_sent(request.data.line);
        let delivery = if had_begun_to_read { NOT_REPEATED } else { NOT_SENT };

        // Rule 1: no further server will start.
        if matches!(exit.next_step, NextStep::GiveUp | NextStep::Exit) {
            return self.close_as_failed(number, exit, delivery);
        }

        // Rule 2: an acknowledged subscription stays open.
        if let Some(lists) = request.data.subscribed_lists() {
            // If the server never became ready, the client has fetched no list from it.
            if exit.was_ready {
                self.client_queue.push_lists_changed(lists, Some(&request.sender_id));
            }
            // If the line is unread, it is a replay from an earlier restart, and is still queued.
            if had_begun_to_read {
                self.replay_subscription(number);
            }
            return None;
        }

        // Rule 3: the request may have had effects.
        if had_begun_to_read {
            return self.close_as_failed(number, exit, delivery);
        }

        // Rule 4: the server failed to start.
        if !exit.was_ready {
            return self.close_as_failed(number, exit, delivery);
        }

        // Rule 5: the request's line stays queued for the next server.
        None
    }

    /// Closes an open request, and words its failure. `delivery` is the sentence that tells the client
    /// whether the request reached the server.
    fn close_as_failed(
        &mut self,
        number: RequestNumber,
        exit: &ServerExit,
        delivery: &str,
    ) -> Option<FailedRequest> {
        let request = self.client_requests.remove(number)?;
        let reason = format!("{} {delivery} {}", exit.cause, exit.next_step);
        Some(FailedRequest { request, reason })
    }

    /// Queues a subscription again, for the next server. Unlike other requests it is safe to repeat,
    /// since it has no side effects. And clients do not reopen a subscription that has failed.
    fn replay_subscription(&mut self, number: RequestNumber) {
        if let Some(request) = self.client_requests.get_mut(number)
            && let Some(subscription) = &request.data.subscription
        {
            request.data.line = self.server_queue.next_number();
            let message = compose::request(&request.receiver_id, LISTEN, &subscription.params);
            self.server_queue.push_message(message);
        } else {
            debug_assert!(false, "only an open subscription is replayed");
        }
    }

    /// Removes from the server's queue what would mean nothing to the next server: closed requests,
    /// cancels, and responses to the requests of the server that has ended.
    fn drop_stale_queued_messages(&mut self) {
        let requests = self.client_requests.table();
        self.server_queue.retain(|message| match message.kind {
            Kind::Request(id) | Kind::Incomplete(id) => requests.is_open(&Id::of(id)),
            Kind::Notification => message.method != CANCELLED,
            Kind::Response(_) => false,
            Kind::Other => true,
        });
    }
}
