//! What the guard must do, worked out naively, one tick at a time.
//!
//! The oracle has no deadlines or indexes. It counts ticks up or down, and looks at everything in each
//! tick. Requests are known by their indexes in its two lists, from which none is ever removed.

use std::mem;

use unwedge_mcp::guard::Action;

use crate::system::Reached;

pub type Ticks = u32;

pub const TICK_MS: u64 = 250;
pub const GRACE: Ticks = 2;
const BACKOFF: [Ticks; 5] = [0, 2, 4, 8, 16];
/// A server that has run this long resets the backoff.
const STABLE_UPTIME: Ticks = 240;
const MAX_MISSES: u32 = 3;
/// The CPU time in each tick, in thousandths of a tick, from which on a server counts as busy.
pub const BUSY_CPU: u32 = 50;

/// The limits of one schedule, and what the docs derive from them.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub timeout: Ticks,
    pub max_time: Ticks,
    pub startup: Ticks,
    /// Whether `--timeout` is left to its default for opencode, which has a timeout of its own.
    pub follows_opencode: bool,
    /// From one measurement of CPU time to the next.
    interval: Ticks,
    /// For how long after its input a server's output may be only a log of that input.
    echo: Ticks,
}

impl Times {
    pub const SHORT: Self = Self {
        timeout: 4,
        max_time: 26,
        startup: 6,
        follows_opencode: false,
        interval: 8,
        echo: 1,
    };
    pub const OPENCODE: Self = Self {
        timeout: 220,
        max_time: 700,
        startup: 300,
        follows_opencode: true,
        interval: 40,
        echo: 4,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Initialize,
    Tool,
    List,
    Listen,
}

/// A message that the client is to get. A `usize` is an index, and a `u64` is an id of the client's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Expected {
    Response {
        id: u64,
        index: usize,
        has_restart_note: bool,
    },
    Failure {
        id: u64,
        is_tool_result: bool,
        cause: &'static str,
        names_server_request: bool,
    },
    Progress(usize),
    Acknowledgement(u64),
    /// With the id of the subscription on which it comes, if any.
    ToolsChanged(Option<u64>),
    ServerRequest(usize),
    ServerCancel(usize),
    /// With its number among all notifications.
    Notification(usize),
}

#[derive(Debug)]
pub struct ClientRequest {
    pub id: u64,
    pub method: Method,
    pub is_open: bool,
    /// The number of the server that has begun to get the request.
    pub sent_to: Option<usize>,
    /// Whether a server may still get the request.
    pub may_be_sent: bool,
    /// Whether the server has yet to get a cancel for it.
    pub is_owed_a_cancel: bool,
    is_abandoned: bool,
    /// Whether the guard has responded in the server's place.
    has_failed: bool,
    /// For a subscription, whether a server has acknowledged it.
    pub is_acknowledged: bool,
    age: Ticks,
    /// The server time since it arrived or had progress.
    inactive_for: Ticks,
    /// The part of `inactive_for` since the present server became ready.
    inactive_while_ready: Ticks,
}

#[derive(Debug)]
pub struct ServerRequest {
    pub is_open: bool,
    /// Whether it is closed, and the server has yet to get the response.
    pub is_owed_a_response: bool,
    method: &'static str,
    /// The client requests that were open when it came, other than subscriptions.
    possible_causes: Vec<usize>,
    age: Ticks,
}

#[derive(Debug, Default)]
pub struct Server {
    pub is_replaying: bool,
    pub is_stdin_open: bool,
    pub is_stopped: bool,
    pub is_ready: bool,
    age: Ticks,
    /// The server time that is left for its first response.
    left_to_start: Option<Ticks>,
    /// The real time that is left for it to exit by itself.
    left_to_exit: Option<Ticks>,
    probe: Option<Probe>,
    misses: u32,
    since_miss: Option<Ticks>,
    since_input: Option<Ticks>,
    /// In server time.
    since_sign_of_life: Option<Ticks>,
}

#[derive(Debug)]
struct Probe {
    /// The server time until the next measurement.
    left_to_measure: Ticks,
    /// The real time for which signs of life still spare the server.
    left_to_spare: Ticks,
    last_sample: Option<CpuSample>,
}

#[derive(Clone, Copy, Debug)]
pub struct CpuSample {
    pub taken: Ticks,
    /// The CPU time that the server has used so far, in thousandths of a tick.
    pub used: Option<u32>,
}

#[derive(Debug)]
pub struct Oracle<'a> {
    pub client_requests: Vec<ClientRequest>,
    pub server_requests: Vec<ServerRequest>,
    pub server: Option<Server>,
    pub servers_started: usize,
    /// What the client has yet to get, in any order.
    pub expected: Vec<Expected>,
    /// What the guard has yet to ask of its driver, other than [`Action::CloseInput`].
    pub actions: Vec<Action>,
    /// Whether an `initialize` has succeeded.
    pub has_handshake: bool,
    /// Whether a request that names its revision has succeeded.
    pub has_stateless_opening: bool,
    pub is_shutting_down: bool,
    pub reached: &'a mut Reached,
    pub times: Times,
    /// The client request whose response shared a line, and so counts only at the next tick.
    pub deferred_response: Option<usize>,
    max_open: usize,
    /// `None` while a server runs, and once no further one will start.
    left_to_restart: Option<Ticks>,
    failures_in_a_row: usize,
    is_restart_note_pending: bool,
}

impl<'a> Oracle<'a> {
    pub fn new(times: Times, max_open: usize, reached: &'a mut Reached) -> Self {
        let mut oracle = Self {
            client_requests: Vec::new(),
            server_requests: Vec::new(),
            server: None,
            servers_started: 0,
            expected: Vec::new(),
            actions: Vec::new(),
            has_handshake: false,
            has_stateless_opening: false,
            is_shutting_down: false,
            reached,
            times,
            deferred_response: None,
            max_open,
            left_to_restart: Some(0),
            failures_in_a_row: 0,
            is_restart_note_pending: false,
        };
        oracle.supervise();
        oracle
    }

    pub fn open_client_requests(&self) -> Vec<usize> {
        let indexes = 0..self.client_requests.len();
        indexes.filter(|&index| self.client_requests[index].is_open).collect()
    }

    /// The open client requests that are no subscriptions.
    fn timed_client_requests(&self) -> Vec<usize> {
        let mut indexes = self.open_client_requests();
        indexes.retain(|&index| self.client_requests[index].method != Method::Listen);
        indexes
    }

    fn open_server_requests(&self) -> Vec<usize> {
        let indexes = 0..self.server_requests.len();
        indexes.filter(|&index| self.server_requests[index].is_open).collect()
    }

    pub fn is_replaying(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.is_replaying)
    }

    pub fn is_server_ready(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.is_ready)
    }

    pub fn is_stdin_open(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.is_stdin_open)
    }

    fn ready_server(&mut self) -> Option<&mut Server> {
        if self.is_server_ready() { self.server.as_mut() } else { None }
    }

    /// The guard responds to a client request, with a text that includes `cause`.
    fn fail(&mut self, index: usize, cause: &'static str) {
        let is_timeout = ["--timeout", "(--max-time)"].contains(&cause);
        let is_server_blocked =
            self.server_requests.iter().any(|request| request.is_open && request.method != "ping");
        let names_server_request = is_timeout && is_server_blocked;
        if names_server_request {
            self.reached.insert("server request named");
        }

        let request = &mut self.client_requests[index];
        request.is_open = false;
        request.may_be_sent = false;
        request.is_abandoned = true;
        request.has_failed = true;
        self.expected.push(Expected::Failure {
            id: request.id,
            is_tool_result: request.method == Method::Tool,
            cause,
            names_server_request,
        });
        self.reached.insert(cause);
    }
}

/// What the client does.
impl Oracle<'_> {
    pub fn client_request(&mut self, id: u64, method: Method) {
        let index = self.client_requests.len();
        let is_full = self.open_client_requests().len() >= self.max_open;
        self.client_requests.push(ClientRequest {
            id,
            method,
            is_open: true,
            sent_to: None,
            may_be_sent: true,
            is_owed_a_cancel: false,
            is_abandoned: false,
            has_failed: false,
            is_acknowledged: false,
            age: 0,
            inactive_for: 0,
            inactive_while_ready: 0,
        });
        if self.server.is_none() && self.left_to_restart.is_none() {
            self.fail(index, "given up");
        } else if is_full {
            self.fail(index, "open requests");
        }
    }

    pub fn client_cancel(&mut self, index: usize) {
        let is_server_up = self.is_stdin_open() && !self.is_replaying();
        let request = &mut self.client_requests[index];
        request.is_open = false;
        request.is_abandoned = true;
        request.may_be_sent = is_server_up;
        request.is_owed_a_cancel = is_server_up;
        if request.method == Method::Listen {
            return;
        }

        let ClientRequest { age, inactive_for, .. } = *request;
        if inactive_for * 5 >= self.times.timeout * 2 && !self.times.follows_opencode {
            self.record_miss(age);
        }
        self.start_probe(self.times.timeout, age);
    }

    pub fn client_response(&mut self, index: usize) {
        let request = &mut self.server_requests[index];
        if request.is_open {
            request.is_open = false;
            request.is_owed_a_response = true;
        } else {
            self.reached.insert("late client response");
        }
    }

    /// The client has left, or the guard has got a signal.
    pub fn shut_down(&mut self) {
        self.expect_exit();
        if self.is_shutting_down {
            return;
        }
        self.is_shutting_down = true;
        if self.server.is_none() {
            self.left_to_restart = None;
            self.actions.push(Action::Exit);
            for index in self.open_client_requests() {
                self.fail(index, "did not reach");
            }
        }
    }
}

/// What the server does.
impl Oracle<'_> {
    pub fn server_response(&mut self, index: usize) {
        self.record_work();
        let request = &mut self.client_requests[index];
        if !request.is_open {
            self.reached.insert("late server response");
            return;
        }
        request.is_open = false;

        let has_restart_note = request.method == Method::Tool && self.is_restart_note_pending;
        if has_restart_note {
            self.reached.insert("restart note");
        }
        self.expected.push(Expected::Response { id: request.id, index, has_restart_note });
        match request.method {
            Method::Initialize => {
                self.has_handshake = true;
                self.is_restart_note_pending = false;
            }
            Method::Tool => {
                self.failures_in_a_row = 0;
                self.is_restart_note_pending = false;
            }
            Method::List | Method::Listen => {}
        }
    }

    /// The server responds to an open tool call with more than the client can take.
    pub fn oversized_response(&mut self, index: usize) {
        self.record_work();
        self.failures_in_a_row = 0;
        self.fail(index, "--max-answer");
        // The guard had closed the request as a success before it replaced the response.
        self.client_requests[index].has_failed = false;
        self.client_requests[index].is_abandoned = false;
    }

    pub fn malformed_response(&mut self, index: usize) {
        self.record_response();
        if self.client_requests[index].is_open {
            self.record_work();
            self.fail(index, "server's answer is");
        }
    }

    pub fn progress(&mut self, index: usize) {
        let request = &mut self.client_requests[index];
        request.inactive_for = 0;
        request.inactive_while_ready = 0;
        if !request.has_failed {
            self.expected.push(Expected::Progress(index));
        }
        if request.is_open || (request.is_abandoned && request.age < self.times.max_time) {
            self.record_work();
        }
    }

    pub fn acknowledge_subscription(&mut self, index: usize) {
        let request = &mut self.client_requests[index];
        if !request.is_acknowledged {
            request.is_acknowledged = true;
            self.expected.push(Expected::Acknowledgement(request.id));
        }
        self.record_response();
    }

    /// The server accepts the replayed `initialize`.
    pub fn finish_replay(&mut self) {
        if let Some(server) = &mut self.server {
            server.is_replaying = false;
        }
        self.expected.push(Expected::ToolsChanged(None));
        self.reached.insert("replayed");
        self.record_response();
    }

    pub fn has_room_for_server_request(&self) -> bool {
        self.open_server_requests().len() < self.max_open
    }

    pub fn server_request(&mut self, method: &'static str) {
        self.expected.push(Expected::ServerRequest(self.server_requests.len()));
        self.server_requests.push(ServerRequest {
            is_open: true,
            is_owed_a_response: false,
            method,
            possible_causes: self.timed_client_requests(),
            age: 0,
        });
    }

    /// The server, or the guard in its place, cancels a server request.
    pub fn cancel_server_request(&mut self, index: usize) {
        self.server_requests[index].is_open = false;
        self.expected.push(Expected::ServerCancel(index));
    }

    pub fn close_stdout(&mut self) {
        self.expect_exit();
        if let Some(server) = &mut self.server {
            server.is_stdin_open = false;
        }
    }

    /// A client request was still in the pipe when the server ended.
    pub fn left_unread(&mut self, index: usize) {
        self.client_requests[index].sent_to = None;
        self.reached.insert("left in the pipe");
    }

    pub fn server_ended(&mut self) {
        let Some(server) = self.server.take() else { return };
        if server.age >= STABLE_UPTIME && server.left_to_start.is_none() {
            if self.failures_in_a_row > 1 {
                self.reached.insert("backoff reset");
            }
            self.failures_in_a_row = 0;
        }
        if self.is_shutting_down {
            self.left_to_restart = None;
            self.actions.push(Action::Exit);
        } else {
            self.left_to_restart = BACKOFF.get(self.failures_in_a_row).copied();
        }
        self.failures_in_a_row += 1;
        self.is_restart_note_pending |= server.is_ready;

        for index in self.open_server_requests() {
            self.cancel_server_request(index);
        }
        for request in &mut self.server_requests {
            request.is_owed_a_response = false;
        }
        for index in self.open_client_requests() {
            self.carry_over_or_fail(index, &server);
        }
        for request in &mut self.client_requests {
            request.may_be_sent = request.is_open;
            request.is_owed_a_cancel = false;
        }
        self.supervise();
    }

    fn carry_over_or_fail(&mut self, index: usize, ended: &Server) {
        let will_restart = self.left_to_restart.is_some();
        let request = &mut self.client_requests[index];
        if will_restart && request.is_acknowledged {
            if ended.is_ready {
                self.expected.push(Expected::ToolsChanged(Some(request.id)));
            }
            request.sent_to = None;
            self.reached.insert("subscription repeated");
        } else if will_restart && ended.is_ready && request.sent_to.is_none() {
            self.reached.insert("kept for the next");
        } else if !will_restart && !self.is_shutting_down {
            self.fail(index, "given up");
        } else if request.sent_to.is_none() {
            self.fail(index, "did not reach");
        } else {
            self.fail(index, "is not repeated");
        }
    }
}

/// Whether the server is frozen.
impl Oracle<'_> {
    fn record_miss(&mut self, request_age: Ticks) {
        if let Some(server) = self.ready_server()
            && server.since_miss.is_none_or(|since| request_age <= since)
        {
            server.misses += 1;
            server.since_miss = Some(0);
        }
    }

    fn start_probe(&mut self, delay: Ticks, request_age: Ticks) {
        let left_to_spare = self.times.max_time.saturating_sub(request_age);
        let Some(server) = self.ready_server() else { return };
        match &mut server.probe {
            None => {
                server.probe =
                    Some(Probe { left_to_measure: delay, left_to_spare, last_sample: None });
            }
            Some(probe) if probe.last_sample.is_none() => {
                probe.left_to_measure = probe.left_to_measure.min(delay);
            }
            Some(_) => {}
        }
    }

    /// The server has sent some response, perhaps only to a ping.
    pub fn record_response(&mut self) {
        if let Some(server) = &mut self.server
            && !server.is_replaying
        {
            server.is_ready = true;
            server.left_to_start = None;
            if server.misses < MAX_MISSES {
                server.probe = None;
            }
        }
    }

    fn record_work(&mut self) {
        if let Some(server) = self.ready_server() {
            server.misses = 0;
        }
        self.record_response();
    }

    /// The guard has written to the server.
    pub fn record_input(&mut self) {
        if let Some(server) = self.ready_server() {
            server.since_input = Some(0);
        }
    }

    /// The server has written something. The line that makes it ready must not be recorded.
    pub fn record_output(&mut self) {
        let echo = self.times.echo;
        if let Some(server) = self.ready_server()
            && server.since_input.is_none_or(|since| since >= echo)
        {
            server.since_sign_of_life = Some(0);
        }
    }

    pub fn record_sample(&mut self, sample: CpuSample) {
        let Times { timeout, interval, .. } = self.times;
        let has_open_requests = !self.timed_client_requests().is_empty();
        let server = self.server.as_mut().expect("only a running server is measured");
        let probe = server.probe.as_mut().expect("only a probe measures");
        probe.left_to_measure = interval;

        let Some(previous) = probe.last_sample.replace(sample) else {
            if sample.used.is_none() {
                server.since_sign_of_life = Some(0);
            }
            return;
        };
        let used = match (previous.used, sample.used) {
            (Some(before), Some(after)) => after - before,
            _ => 0,
        };
        let is_busy = used >= (sample.taken - previous.taken) * BUSY_CPU;
        if is_busy {
            server.since_sign_of_life = Some(0);
        }

        let shows_life = server.since_sign_of_life.is_some_and(|since| since < timeout);
        if server.misses == 0 && has_open_requests {
            self.reached.insert("spared for a request");
        } else if shows_life && probe.left_to_spare > 0 {
            self.reached.insert(if is_busy { "spared for work" } else { "spared for output" });
        } else if shows_life {
            self.stop_server("busy for too long");
        } else if server.misses >= MAX_MISSES {
            self.stop_server("missed three");
        } else {
            self.stop_server("frozen");
        }
    }

    fn expect_exit(&mut self) {
        if let Some(server) = &mut self.server
            && server.left_to_exit.is_none()
        {
            server.left_to_exit = Some(GRACE);
        }
    }

    /// `case` is recorded as reached.
    pub fn stop_server(&mut self, case: &'static str) {
        if let Some(server) = &mut self.server
            && !server.is_stopped
        {
            server.is_stopped = true;
            server.is_stdin_open = false;
            self.actions.push(Action::Stop);
            self.reached.insert(case);
        }
    }

    /// Follows each input. A full queue for the server counts like a request.
    pub fn after_input(&mut self, is_queue_full: bool) {
        let has_request = is_queue_full || !self.open_client_requests().is_empty();
        if let Some(server) = &mut self.server
            && has_request
            && !server.is_ready
            && server.left_to_start.is_none()
        {
            server.left_to_start = Some(self.times.startup);
        }
        if is_queue_full {
            self.start_probe(self.times.timeout, 0);
        }
    }
}

/// What time does.
impl Oracle<'_> {
    /// `is_backed_up` tells whether the client has so much to read that the server is not read.
    pub fn tick(&mut self, is_backed_up: bool) {
        if is_backed_up {
            self.reached.insert("backed up");
        }
        let is_paused = is_backed_up || self.may_wait_for_person(&self.timed_client_requests());
        self.advance_counters(if is_paused { 0 } else { 1 });

        if let Some(index) = self.deferred_response.take() {
            self.server_response(index);
        }
        self.time_out_client_requests();
        self.time_out_server_requests();
        self.supervise();
    }

    /// Whether an open elicitation may be on behalf of one of `client_requests`, or of none at all.
    fn may_wait_for_person(&self, client_requests: &[usize]) -> bool {
        self.server_requests.iter().any(|request| {
            let causes = &request.possible_causes;
            let is_related =
                causes.is_empty() || causes.iter().any(|cause| client_requests.contains(cause));
            request.is_open && request.method == "elicitation/create" && is_related
        })
    }

    /// Lets one tick of real time pass, and `server_ticks` of server time.
    fn advance_counters(&mut self, server_ticks: Ticks) {
        let is_server_ready = self.is_server_ready();
        for request in &mut self.client_requests {
            request.age += 1;
            request.inactive_for += server_ticks;
            request.inactive_while_ready =
                if is_server_ready { request.inactive_while_ready + server_ticks } else { 0 };
        }
        for request in &mut self.server_requests {
            request.age += 1;
        }
        count_down(&mut self.left_to_restart, 1);

        let Some(server) = &mut self.server else { return };
        server.age += 1;
        count_down(&mut server.left_to_exit, 1);
        count_down(&mut server.left_to_start, server_ticks);
        count_up(&mut server.since_miss, 1);
        count_up(&mut server.since_input, 1);
        count_up(&mut server.since_sign_of_life, server_ticks);
        if let Some(probe) = &mut server.probe {
            probe.left_to_measure = probe.left_to_measure.saturating_sub(server_ticks);
            probe.left_to_spare = probe.left_to_spare.saturating_sub(1);
        }
    }

    fn time_out_client_requests(&mut self) {
        let Times { timeout, max_time, follows_opencode, .. } = self.times;
        let mut youngest_age = None;
        for index in self.timed_client_requests() {
            let request = &mut self.client_requests[index];
            let cause = if request.inactive_while_ready >= timeout {
                "--timeout"
            } else if request.inactive_for >= timeout && follows_opencode {
                self.reached.insert("the start counted");
                "--timeout"
            } else if request.age >= max_time {
                "(--max-time)"
            } else {
                continue;
            };

            let was_sent = request.sent_to.is_some();
            request.is_owed_a_cancel = was_sent && request.method != Method::Initialize;
            if !was_sent {
                self.reached.insert("removed from the queue");
            }
            let age = request.age;
            self.fail(index, cause);
            if !self.may_wait_for_person(&[index]) {
                self.record_miss(age);
            }
            youngest_age = Some(age);
        }
        if let Some(age) = youngest_age {
            self.start_probe(0, age);
        }
    }

    fn time_out_server_requests(&mut self) {
        for index in self.open_server_requests() {
            if self.server_requests[index].age >= self.times.max_time {
                self.cancel_server_request(index);
                self.server_requests[index].is_owed_a_response = true;
                self.reached.insert("server request timed out");
            }
        }
    }

    /// Starts, stops or measures the server, if one of those is due.
    fn supervise(&mut self) {
        match self.server {
            None if self.left_to_restart == Some(0) => self.start_server(),
            Some(Server { left_to_exit: Some(0), .. }) => self.stop_server("outlasted the grace"),
            Some(Server { left_to_exit: None, left_to_start: Some(0), .. }) => {
                self.stop_server("never started");
            }
            Some(Server {
                left_to_exit: None,
                is_stopped: false,
                probe: Some(Probe { left_to_measure: 0, .. }),
                ..
            }) => self.actions.push(Action::Measure),
            _ => {}
        }
    }

    fn start_server(&mut self) {
        let gets_an_opening = self.has_handshake || self.has_stateless_opening;
        self.server = Some(Server {
            is_replaying: self.has_handshake,
            is_stdin_open: true,
            left_to_start: if gets_an_opening { Some(self.times.startup) } else { None },
            ..Server::default()
        });
        self.left_to_restart = None;
        for request in &mut self.client_requests {
            request.inactive_while_ready = 0;
        }
        self.servers_started += 1;
        self.actions.push(Action::Start);
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        mem::take(&mut self.actions)
    }
}

fn count_down(counter: &mut Option<Ticks>, ticks: Ticks) {
    if let Some(left) = counter {
        *left = left.saturating_sub(ticks);
    }
}

fn count_up(counter: &mut Option<Ticks>, ticks: Ticks) {
    if let Some(elapsed) = counter {
        *elapsed += ticks;
    }
}
