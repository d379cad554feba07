//! Gathers the evidence on whether the server is frozen, and sends the pings that test it.
//!
//! The rules that judge the evidence are in [`liveness`](crate::guard::liveness). Only a server that is
//! ready, and is not being ended, has a `Liveness`. Evidence on any other is dropped, since its fate
//! is up to a deadline in [`lifecycle`](crate::guard::lifecycle).

use alloc::format;
use core::time::Duration;

use unwedge_core::Instant;

use super::Guard;
use crate::guard::compose;
use crate::guard::lifecycle::PingReason;

impl Guard {
    /// We have written to the server.
    pub(super) fn record_server_input(&mut self) {
        if let Some(liveness) = self.lifecycle.liveness_mut() {
            liveness.record_input(self.clock.real);
        }
    }

    /// The server has written something to its stdout or its stderr.
    pub(super) fn record_server_output(&mut self) {
        if let Some(liveness) = self.lifecycle.liveness_mut() {
            liveness.record_output(self.clock, &self.limits);
        }
    }

    /// The server has sent some response, perhaps only to a ping.
    pub(super) fn record_server_response(&mut self) {
        // A new server is not ready until it has accepted the replayed `initialize`.
        if !self.handshake.is_replaying() {
            self.lifecycle.record_response(self.clock.server);
        }
    }

    /// The server has responded to a request other than a ping, or has reported progress on one.
    pub(super) fn record_server_work(&mut self) {
        self.record_server_response();
        if let Some(liveness) = self.lifecycle.liveness_mut() {
            liveness.record_work();
        }
    }

    /// A client request has timed out, here or at the client.
    pub(super) fn record_missed_request(&mut self, request_arrived: Instant) {
        if let Some(liveness) = self.lifecycle.liveness_mut() {
            liveness.record_miss(self.clock.real, request_arrived);
        }
    }

    /// Starts to probe the server on account of a request. The ping is sent after `ping_delay`.
    pub(super) fn start_probe(&mut self, ping_delay: Duration, request_arrived: Instant) {
        if let Some(liveness) = self.lifecycle.liveness_mut() {
            liveness.start_probe(self.clock.server + ping_delay, request_arrived, &self.limits);
        }
    }

    /// Passes a measurement to the probe, and stops the server if that finds it unresponsive.
    pub(super) fn judge_cpu_time(&mut self, cpu_time: Option<Duration>) {
        let Some(liveness) = self.lifecycle.liveness_mut() else { return };
        let Some(finding) = liveness.record_sample(self.clock, cpu_time, &self.limits) else {
            return;
        };

        // A probe can start with no request having timed out, as after a cancel. Stopping the server
        // then would fail open requests that may yet succeed. If it is really frozen, they will time
        // out, and a later measurement stops it. Subscriptions do not count: they never time out.
        let has_open_requests = self.client_requests.oldest_non_subscription().is_some();
        if !finding.has_missed_requests() && has_open_requests {
            return;
        }
        self.lifecycle.stop_server(format!("{finding}, and was stopped."));
    }

    /// Acts on the running server's deadline, if that has come.
    pub(super) fn handle_server_deadline(&mut self) {
        let Some(reason) = self.lifecycle.handle_deadline(self.clock, &self.limits) else { return };

        // The ping during a start is to tell a slow first tool call from a hung server. A request that
        // opens the connection has no reason to be slow, so it needs no such ping. And some servers
        // exit if anything else comes before their handshake has finished.
        if reason == PingReason::Startup && self.is_opening_connection() {
            return;
        }
        let id = self.client_requests.reserve_id();
        self.server_queue.push_message(compose::request(&id, "ping", "{}"));
    }

    /// Whether the server has yet to respond to a request that opens the connection.
    fn is_opening_connection(&self) -> bool {
        if self.handshake.is_replaying() {
            return true;
        }
        let mut requests = self.client_requests.table().iter();
        requests.any(|request| matches!(&*request.data.method, "initialize" | "server/discover"))
    }
}
