//! The guard, which gives each input to the part that owns its state.

mod endings;
mod from_client;
mod from_server;

use super::calls::{Call, Calls};
use super::client_queue::{ClientQueue, ToClient};
use super::clock::Clock;
use super::handshake::Handshake;
use super::health::Health;
use super::held::Held;
use super::log::Log;
use super::notice::Notice;
use super::open::Request;
use super::questions::Questions;
use super::server_queue::ServerQueue;
use super::{Action, Config, Limits};
use crate::client::ClientKind;
use crate::prelude::*;
use crate::rpc::{Id, Kind, Lines, Message};
use crate::secrets::Secrets;

const NOT_JSON: &str = "is not valid JSON-RPC";

/// Stands between an MCP client and its server, so that each request gets exactly one answer.
///
/// After each input, drain the `poll_*` methods and [`to_server`](Self::to_server). Only
/// [`handle_timeout`](Self::handle_timeout) makes anything overdue, so a driver that is late can first
/// read the answers that came meanwhile.
#[derive(Debug)]
pub struct Guard {
    config: Config,
    /// `None` until it has given its name.
    client: Option<ClientKind>,
    limits: Limits,
    clock: Clock,
    health: Health,
    handshake: Handshake,
    calls: Calls,
    questions: Questions,
    client_lines: Lines,
    server_lines: Lines,
    held: Held,
    server_queue: ServerQueue,
    client_queue: ClientQueue,
    log: Log,
    notice: Notice,
}

impl Guard {
    pub fn new(now: Instant, config: Config, secrets: Secrets) -> Self {
        let limits = config.limits_for(ClientKind::Other);
        let mut guard = Self {
            config,
            client: None,
            limits,
            clock: Clock::default(),
            health: Health::new(now, limits),
            handshake: Handshake::default(),
            calls: Calls::new(limits),
            questions: Questions::new(limits),
            client_lines: Lines::new(limits.max_line),
            server_lines: Lines::new(limits.max_line),
            held: Held::default(),
            server_queue: ServerQueue::new(limits),
            client_queue: ClientQueue::new(limits),
            log: Log::new(secrets),
            notice: Notice::default(),
        };
        guard.handle_timeout(now);
        guard
    }

    /// Whether to read from the client.
    pub fn wants_client(&self) -> bool {
        !self.server_queue.is_full() && !self.client_queue.is_full()
    }

    /// Whether to read the server's stdout.
    pub fn wants_server(&self) -> bool {
        !self.client_queue.is_backed_up()
    }

    pub fn handle_client(&mut self, now: Instant, bytes: &[u8]) {
        self.at(now, |guard| guard.read_client(bytes));
    }

    /// The client has closed its output, or has died. The server gets what is left, and the grace.
    pub fn client_closed(&mut self, now: Instant) {
        self.at(now, |guard| {
            guard.read_client(guard.client_lines.ending());
            guard.leave();
        });
    }

    /// A signal has come. The server is stopped at once.
    pub fn stop(&mut self, now: Instant) {
        self.at(now, |guard| {
            guard.leave();
            guard.health.stop("The server was stopped, as the guard got a signal.".into());
        });
    }

    pub fn handle_server(&mut self, now: Instant, bytes: &[u8]) {
        self.at(now, |guard| {
            guard.health.printed(guard.clock);
            guard.read_server(bytes);
        });
    }

    pub fn handle_stderr(&mut self, now: Instant, bytes: &[u8]) {
        self.at(now, |guard| {
            guard.health.printed(guard.clock);
            guard.log.relay(now, bytes);
        });
    }

    /// The answer to [`Action::Measure`]. It is `None` if the system does not tell.
    pub fn handle_cpu_time(&mut self, now: Instant, cpu_time: Option<Duration>) {
        self.at(now, |guard| {
            guard.health.measured(guard.clock, cpu_time, guard.calls.oldest().is_some())
        });
    }

    /// The server's stdout has ended.
    pub fn server_closed(&mut self, now: Instant) {
        self.at(now, |guard| guard.health.stdout_closed(now));
    }

    /// All of the server's processes are gone and its output has been read, or it could not be started.
    /// So many bytes are `unread` in its stdin.
    pub fn server_ended(&mut self, now: Instant, how: &str, unread: u64) {
        self.at(now, |guard| {
            guard.read_servers_last_line();
            guard.server_queue.server_ended(unread);
            guard.bury_server(how);
            guard.start_if_due();
        });
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.at(now, |guard| {
            guard.release_held();
            guard.expire_calls();
            guard.expire_questions();
            guard.start_if_due();
            guard.ping_if_due();
        });
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let call = self.calls.next_due(self.clock, self.health.ready_since()).map(|due| due.0);
        let question = self.questions.next_due().map(|due| due.0);
        [call, question, self.health.next_due(self.clock), self.held.next_due()]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.health.poll_action()
    }

    pub fn has_lines_for_client(&self) -> bool {
        !self.client_queue.is_empty()
    }

    /// The next line for the client. Take it once the one before has been written. It must pass
    /// [`limit_size`](Self::limit_size), after it has been cut to any budget.
    pub fn poll_to_client(&mut self, now: Instant) -> Option<ToClient> {
        let next = self.client_queue.pop()?;
        // The clock goes on from here, if it was waiting for this.
        self.at(now, |_| {});
        Some(next)
    }

    /// The line, or if that would overflow the client's buffer, the lines that it gets instead.
    pub fn limit_size(&mut self, now: Instant, line: Vec<u8>) -> Vec<u8> {
        if line.len() <= self.limits.max_answer {
            return line;
        }
        self.at(now, |guard| guard.split_long_line(&line))
    }

    /// The next bytes for the server's stdin.
    pub fn to_server(&self) -> Option<&[u8]> {
        if !self.health.takes_input() {
            None
        } else if self.handshake.is_replaying() {
            self.server_queue.ahead()
        } else {
            self.server_queue.front()
        }
    }

    /// So many of [those bytes](Self::to_server) have been written.
    pub fn wrote_to_server(&mut self, now: Instant, count: usize) {
        self.at(now, |guard| {
            guard.server_queue.advance(count);
            guard.health.got_input(guard.clock);
        });
    }

    /// What is to go to our stderr.
    pub fn poll_log(&mut self) -> Option<Vec<u8>> {
        self.log.take()
    }

    /// Handles an input, and then draws the conclusions that any input can lead to.
    fn at<T>(&mut self, now: Instant, handle: impl FnOnce(&mut Self) -> T) -> T {
        self.clock.advance(now);
        let result = handle(self);
        self.clock.is_paused = self.waits_for_a_person() || !self.wants_server();
        // With the queue full, no call can come that would time out.
        if self.server_queue.is_full() {
            self.health.doubt(self.clock.server + self.limits.timeout, now);
        }
        if self.server_queue.is_full() || self.calls.open().iter().next().is_some() {
            self.health.asked(self.clock);
        }
        if self.health.is_leaving() && self.server_queue.is_empty() {
            self.health.close_input();
        }
        result
    }

    fn waits_for_a_person(&self) -> bool {
        self.questions.wait_for_a_person(self.calls.oldest())
    }

    /// Queues an answer, which the replay of a handshake may be waiting for.
    fn answer_server(&mut self, message: String) {
        if self.handshake.is_replaying() {
            self.server_queue.push_ahead(&message);
        } else {
            self.server_queue.push_message(message);
        }
    }

    /// Takes a call out of the queue, if the server has not begun to get it.
    fn take_back(&mut self, call: &Request<Call>) -> bool {
        let is_other = |message: &Message<'_>| match message.kind {
            Kind::Request(id) | Kind::Incomplete(id) => Id::of(id) != call.wire,
            _ => true,
        };
        self.server_queue.retain(call.data.line, is_other)
    }
}
