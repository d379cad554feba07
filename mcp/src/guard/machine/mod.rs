//! [`Guard`]: its state, and the methods that a driver calls. Each submodule handles one kind of event.
//!
//! | Submodule | Handles |
//! | --- | --- |
//! | `from_client`, `from_server` | The valid messages of each peer |
//! | `malformed` | Lines from either peer that are not valid JSON-RPC, or are too long to read |
//! | `oversized` | Lines that are too long for the client |
//! | `timeouts` | Requests that reach a deadline |
//! | `health` | The evidence on whether the server is frozen |
//! | `restart` | The start and the end of a server, and the guard's own shutdown |

mod from_client;
mod from_server;
mod health;
mod malformed;
mod oversized;
mod restart;
mod timeouts;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use unwedge_core::Instant;

use super::Action;
use super::client_queue::{ClientQueue, FailedRequest, ToClient};
use super::client_requests::{ClientRequest, ClientRequests};
use super::clock::Clock;
use super::compose::{self, ErrorCode, FailureFormat};
use super::config::{Config, Limits};
use super::deferred::DeferredMessages;
use super::handshake::Handshake;
use super::lifecycle::Lifecycle;
use super::request_table::OpenRequest;
use super::restart_note::RestartNote;
use super::server_queue::ServerQueue;
use super::server_requests::ServerRequests;
use super::settings::Settings;
use super::stderr::StderrLog;
use crate::client::ClientKind;
use crate::rpc::{Id, Kind, Lines, Message};
use crate::secrets::Secrets;

/// Ends the reason for a failure, if no server can have acted on the request.
const NOT_SENT: &str = "The request did not reach it.";

/// Stands between an MCP client and its server, and responds to the client's requests in the server's
/// place when that cannot. See [the module](crate::guard).
///
/// After each input, the driver drains the `poll_*` methods and [`to_server`](Self::to_server). A
/// request times out only in [`handle_timeout`](Self::handle_timeout), so a driver that is late can
/// first pass in the responses that have come meanwhile.
///
/// ```
/// use std::time::Duration;
///
/// use unwedge_core::Instant;
/// use unwedge_mcp::guard::{Action, Config, Guard};
///
/// let config = Config {
///     timeout: None,
///     max_time: Duration::from_secs(1800),
///     startup_timeout: None,
///     grace: Duration::from_secs(1),
///     max_answer: None,
///     has_budget: false,
///     client_is_javascript: false,
///     max_line: Config::MAX_LINE,
///     max_open: Config::MAX_OPEN,
/// };
/// let now = Instant::ZERO;
/// let mut guard = Guard::new(now, config, Default::default());
/// assert_eq!(guard.poll_action(), Some(Action::Start));
///
/// let request = b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/list\"}\n";
/// guard.handle_client(now, request);
/// assert_eq!(guard.to_server(), Some(&request[..]));
/// guard.wrote_to_server(now, request.len());
///
/// // The server crashes, so the guard responds in its place, and starts another.
/// guard.server_ended(now, "exited with code 1", 0);
/// let response = guard.poll_to_client(now).unwrap().line;
/// assert!(String::from_utf8_lossy(&response).contains("exited with code 1"));
/// assert_eq!(guard.poll_action(), Some(Action::Start));
/// ```
///
/// # Invariants
/// These hold between inputs, in addition to those of each part:
/// - Each open client request has been sent, or its line is in the server's queue.
/// - No client request is open once no further server will be started.
/// - No server request is open, and no message is deferred, while no server is running.
#[derive(Debug)]
pub struct Guard {
    config: Config,
    /// `None` until the client has given its name.
    client: Option<ClientKind>,
    /// The limits for `client`, or for an unknown client until then. The parts below are built
    /// before the client is known, so they copy only limits that are the same for all clients.
    limits: Limits,
    clock: Clock,

    lifecycle: Lifecycle,
    handshake: Handshake,
    settings: Settings,
    restart_note: RestartNote,

    client_requests: ClientRequests,
    server_requests: ServerRequests,

    /// The unfinished line from each peer.
    client_lines: Lines,
    server_lines: Lines,
    deferred: DeferredMessages,

    server_queue: ServerQueue,
    client_queue: ClientQueue,
    stderr: StderrLog,
    /// What the server's processes are waiting for, from the driver, for the very next input.
    diagnosis: Option<String>,
}

/// The inputs. Each first advances the clock, and ends with `after_input`.
impl Guard {
    /// Creates a guard, whose first action is to start a server. `secrets` are masked wherever it
    /// quotes the server's stderr.
    pub fn new(now: Instant, config: Config, secrets: Secrets) -> Self {
        let limits = config.limits_for(ClientKind::Other);
        let mut guard = Self {
            config,
            client: None,
            limits,
            clock: Clock::default(),
            lifecycle: Lifecycle::new(now),
            handshake: Handshake::default(),
            settings: Settings::default(),
            restart_note: RestartNote::default(),
            client_requests: ClientRequests::new(limits.max_open),
            server_requests: ServerRequests::new(&limits),
            client_lines: Lines::new(limits.max_line),
            server_lines: Lines::new(limits.max_line),
            deferred: DeferredMessages::default(),
            server_queue: ServerQueue::new(&limits),
            client_queue: ClientQueue::new(&limits),
            stderr: StderrLog::new(secrets),
            diagnosis: None,
        };
        guard.handle_timeout(now);
        guard
    }

    /// Takes bytes from the client. They may end anywhere within a line.
    pub fn handle_client(&mut self, now: Instant, bytes: &[u8]) {
        self.clock.advance(now);
        self.read_client(bytes);
        self.after_input();
    }

    /// The client has closed one of its streams, or has died. The server gets what is still queued,
    /// then the end of its stdin, and has [`Config::grace`] to exit.
    pub fn client_closed(&mut self, now: Instant) {
        self.clock.advance(now);
        // The client's last line may lack its line feed.
        self.read_client(self.client_lines.ending());
        self.shut_down();
        self.after_input();
    }

    /// The guard has got a signal to stop. The server is stopped at once.
    pub fn stop(&mut self, now: Instant) {
        self.clock.advance(now);
        self.shut_down();
        self.lifecycle.stop_server("The server was stopped, as the guard got a signal.".into());
        self.after_input();
    }

    /// Takes bytes from the server's stdout. They may end anywhere within a line.
    pub fn handle_server(&mut self, now: Instant, bytes: &[u8]) {
        self.clock.advance(now);
        self.record_server_output();
        self.read_server(bytes);
        self.after_input();
    }

    /// Takes bytes from the server's stderr.
    pub fn handle_stderr(&mut self, now: Instant, bytes: &[u8]) {
        self.clock.advance(now);
        self.record_server_output();
        self.stderr.push_server_stderr(now, bytes);
        self.after_input();
    }

    /// Takes the result of [`Action::Measure`], which is `None` if the system does not report it.
    pub fn handle_cpu_time(&mut self, now: Instant, cpu_time: Option<Duration>) {
        self.clock.advance(now);
        self.judge_cpu_time(cpu_time);
        self.after_input();
    }

    /// The first `count` bytes of [`to_server`](Self::to_server) have been written.
    pub fn wrote_to_server(&mut self, now: Instant, count: usize) {
        self.clock.advance(now);
        self.server_queue.advance(count);
        self.record_server_input();
        self.after_input();
    }

    /// The server's stdout has reached its end.
    pub fn server_closed(&mut self, now: Instant) {
        self.clock.advance(now);
        self.lifecycle.stdout_closed(now, &self.limits);
        self.after_input();
    }

    /// The server's processes are gone and all of its output has been passed in, or the server could
    /// not be started.
    ///
    /// `status` says how it ended, such as "exited with code 1". `unread_bytes` is how many bytes
    /// were left in the pipe to its stdin.
    pub fn server_ended(&mut self, now: Instant, status: &str, unread_bytes: u64) {
        self.clock.advance(now);
        self.read_last_server_output();
        self.handle_server_exit(status, unread_bytes);
        self.start_server_if_due();
        self.after_input();
    }

    /// Takes a clause that says what the server's processes are waiting for. If the next input times out a
    /// request, or is the end of a server that was stopped, the errors have it.
    pub fn set_diagnosis(&mut self, diagnosis: String) {
        self.diagnosis = Some(diagnosis);
    }

    /// Whether [`handle_timeout`](Self::handle_timeout) would time out a request now, so that a
    /// [diagnosis](Self::set_diagnosis) is worth taking first.
    pub fn has_overdue_request(&self, now: Instant) -> bool {
        self.next_client_deadline().is_some_and(|deadline| deadline.due <= now)
    }

    /// Does all that is due. Call it at [`poll_timeout`](Self::poll_timeout); earlier does no harm.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.clock.advance(now);
        self.process_due_deferred();
        self.expire_client_requests();
        self.expire_server_requests();
        self.start_server_if_due();
        self.handle_server_deadline();
        self.after_input();
    }

    /// Updates the state that depends on several parts, and that any input may therefore affect.
    fn after_input(&mut self) {
        self.diagnosis = None;
        self.clock.is_paused = self.is_waiting_for_person() || self.client_queue.is_backed_up();

        // While the server's queue is full, the client is not read, so no request can arrive whose
        // timeout would expose a frozen server. The full queue is therefore treated like a request.
        let is_queue_full = self.server_queue.is_full();
        if is_queue_full {
            self.start_probe(self.limits.timeout, self.clock.real);
        }
        // This starts the `--startup-timeout` of a new server, once it has something to respond to.
        if is_queue_full || !self.client_requests.table().is_empty() {
            self.lifecycle.record_request(self.clock.server);
        }

        if self.lifecycle.is_shutting_down() && self.server_queue.is_empty() {
            self.lifecycle.close_stdin();
        }
    }

    /// The diagnosis as a sentence with a space before it, or nothing.
    fn diagnosis_sentence(&self) -> String {
        match &self.diagnosis {
            Some(diagnosis) => format!(" At that moment: {diagnosis}."),
            None => String::new(),
        }
    }

    /// Whether the server waits for a person in a way that pauses server time.
    fn is_waiting_for_person(&self) -> bool {
        match self.client_requests.oldest_non_subscription() {
            // The server's question to a person holds up each client request that arrived before it.
            // So if it holds up any open request, it holds up the oldest.
            Some(oldest) => self.server_requests.may_wait_for_person_on(oldest.number),
            None => self.server_requests.has_unconditional_pause(),
        }
    }
}

/// The outputs.
impl Guard {
    /// Whether the driver should read from the client. It is false while a queue is full.
    pub fn wants_client_input(&self) -> bool {
        !self.server_queue.is_full() && !self.client_queue.is_full()
    }

    /// Whether the driver should read the server's stdout. It is false while the client lags behind.
    pub fn wants_server_output(&self) -> bool {
        !self.client_queue.is_backed_up()
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    pub fn poll_timeout(&self) -> Option<Instant> {
        let deadlines = [
            self.next_client_deadline().map(|deadline| deadline.due),
            self.server_requests.next_deadline(),
            self.lifecycle.next_deadline(self.clock, &self.limits),
            self.deferred.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// The next thing that the driver must do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.lifecycle.poll_action()
    }

    /// Whether [`poll_to_client`](Self::poll_to_client) would return a line.
    pub fn has_lines_for_client(&self) -> bool {
        !self.client_queue.is_empty()
    }

    /// Takes the next line for the client. Call it only once the previous line has been written, so
    /// that the guard can tell when the client lags behind.
    ///
    /// The driver truncates the line to its budget, if it has one, and must then pass it through
    /// [`limit_size`](Self::limit_size).
    pub fn poll_to_client(&mut self, now: Instant) -> Option<ToClient> {
        let line = self.client_queue.pop()?;
        // A shorter queue may end a pause of server time, so this counts as an input.
        self.clock.advance(now);
        self.after_input();
        Some(line)
    }

    /// Returns the bytes to write to the client for `line`: the line itself or, if that is longer
    /// than [`Config::max_answer`], the lines that replace it, which may be none.
    pub fn limit_size(&mut self, now: Instant, line: Vec<u8>) -> Vec<u8> {
        if line.len() <= self.limits.max_answer {
            return line;
        }
        self.clock.advance(now);
        let lines = self.split_oversized_line(line);
        self.after_input();
        lines
    }

    /// The next bytes for the server's stdin. Report what was written of them to
    /// [`wrote_to_server`](Self::wrote_to_server).
    pub fn to_server(&self) -> Option<&[u8]> {
        if !self.lifecycle.accepts_input() {
            None
        } else if self.handshake.is_replaying() {
            self.server_queue.peek_priority()
        } else {
            self.server_queue.peek()
        }
    }

    /// Takes the bytes that are to be written to our stderr.
    pub fn poll_log(&mut self) -> Option<Vec<u8>> {
        self.stderr.take_unwritten()
    }

    /// Panics unless the invariants of the guard and of each of its parts hold. It walks the whole
    /// state, so it is for tests only.
    pub fn assert_invariants(&self) {
        self.lifecycle.assert_invariants();
        self.handshake.assert_invariants();
        self.client_requests.assert_invariants();
        self.server_requests.assert_invariants();
        self.deferred.assert_invariants();
        self.server_queue.assert_invariants();
        self.client_queue.assert_invariants();
        self.stderr.assert_invariants();

        for request in self.client_requests.table().iter() {
            let line = request.data.line;
            assert!(self.server_queue.is_sent(line) || self.server_queue.is_queued(line));
        }
        if self.lifecycle.refusal().is_some() {
            assert!(self.client_requests.table().is_empty());
        }
        if !self.lifecycle.is_running() {
            assert!(self.server_requests.table().is_empty());
            assert_eq!(self.deferred.next_deadline(), None);
        }
    }
}

/// The steps that several submodules share.
impl Guard {
    /// Responds to closed client requests in the server's place. Each failure quotes what the server
    /// has written to stderr since the earliest of them arrived.
    fn fail_client_requests(&mut self, failed: &[FailedRequest], code: ErrorCode) {
        if let Some(earliest) = failed.iter().map(|failure| failure.request.arrived).min() {
            self.client_queue.push_failures(failed, code, &self.stderr.excerpt(earliest));
        }
    }

    /// Responds to a server request in the client's place. `id` is JSON, as the server wrote it.
    fn fail_server_request(&mut self, id: &str, code: ErrorCode, reason: &str) {
        let format = FailureFormat::Error(self.handshake.revision());
        let response = compose::failure(id, format, code, reason);
        if self.handshake.is_replaying() {
            // The server may not finish its handshake before it has this response.
            self.server_queue.push_priority(&response);
        } else {
            self.server_queue.push_message(response);
        }
    }

    /// Fails a server request that cannot be forwarded to the client. While the server's queue is
    /// full it gets no response, so that a server that writes and never reads cannot fill our memory.
    fn reject_server_request(&mut self, id: &str, code: ErrorCode, reason: &str) {
        if !self.server_queue.is_full() {
            self.fail_server_request(id, code, reason);
        }
    }

    /// Removes a request from its unsent line, and leaves any other messages of that line queued.
    fn remove_from_server_queue(&mut self, request: &OpenRequest<ClientRequest>) {
        let is_other_message = |message: &Message<'_>| match message.kind {
            Kind::Request(id) | Kind::Incomplete(id) => Id::of(id) != request.receiver_id,
            Kind::Notification | Kind::Response(_) | Kind::Other => true,
        };
        self.server_queue.retain_in_line(request.data.line, is_other_message);
    }

    fn too_many_requests_reason(&self) -> String {
        format!("The guard's limit of {} open requests is reached.", self.limits.max_open)
    }
}
