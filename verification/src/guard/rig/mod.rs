//! Plays the client, the servers and the driver in real bytes, and compares what each gets from the
//! guard with what the oracle expects.
//!
//! Ids can be reused or aliased, so they do not identify a request. Each request and each response
//! therefore carries the request's index in the oracle, in [`CLIENT_INDEX`] or [`SERVER_INDEX`].

mod client;
mod server;

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;
use unwedge_core::Instant;
use unwedge_mcp::guard::{Action, Config, Guard};
use unwedge_mcp::secrets::Secrets;

use self::client::FakeClient;
use self::server::FakeServer;
use super::oracle::{BUSY_CPU, CpuSample, GRACE, Oracle, TICK_MS, Ticks, Times};
use super::step::Step;
use crate::system::Reached;

/// The member of `params` or `result` that holds the index of a client request.
const CLIENT_INDEX: &str = "call";
/// The same for a server request.
const SERVER_INDEX: &str = "question";
const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
const MAX_LINE: usize = 128 << 10;
const MAX_ANSWER: usize = 16 << 10;
const SECRET: &str = "hunter2";

/// How both peers choose their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ids {
    /// No id is used twice. These schedules also have a low limit on open requests.
    Unique,
    /// Each id is used again as soon as its request has ended.
    Reused,
}

/// Which revision of MCP the client speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revision {
    Handshake,
    Stateless,
}

#[derive(Debug)]
pub struct Rig<'a> {
    guard: Guard,
    oracle: Oracle<'a>,
    ticks: Ticks,
    ids: Ids,
    revision: Revision,
    client: FakeClient,
    server: FakeServer,
    reports_cpu_time: bool,
    /// The text of each message that either peer has written.
    written: BTreeSet<String>,
    /// How many notifications both peers have sent. Each carries its number.
    notifications_sent: usize,
    /// The number of the last notification that any server has got.
    last_notification_to_server: usize,
    has_exited: bool,
}

/// A message that a peer has read.
struct Received {
    text: String,
    value: Value,
}

fn duration(ticks: Ticks) -> Duration {
    Duration::from_millis(TICK_MS) * ticks
}

/// Chooses one of `items` by any number. `None` if there are none.
fn pick<T>(items: impl IntoIterator<Item = T>, number: usize) -> Option<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    let index = number.checked_rem(items.len())?;
    Some(items.swap_remove(index))
}

fn as_index(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

/// The messages of a line, which is one message or an array of them.
fn messages(line: &[u8]) -> Vec<Received> {
    let texts: Vec<&RawValue> = match serde_json::from_slice(line) {
        Ok(array) => array,
        Err(_) => vec![serde_json::from_slice(line).expect("a line that is no JSON")],
    };
    assert!(!texts.is_empty(), "an empty batch");
    let receive = |text: &RawValue| Received {
        text: text.get().into(),
        value: text.get().parse().expect("it was checked"),
    };
    texts.into_iter().map(receive).collect()
}

impl<'a> Rig<'a> {
    pub fn new(times: Times, ids: Ids, revision: Revision, reached: &'a mut Reached) -> Self {
        let max_open = if ids == Ids::Unique { 8 } else { 4096 };
        let config = Config {
            timeout: if times.follows_opencode { None } else { Some(duration(times.timeout)) },
            max_time: duration(times.max_time),
            startup_timeout: Some(duration(times.startup)),
            grace: duration(GRACE),
            max_answer: Some(MAX_ANSWER),
            has_budget: false,
            client_is_javascript: false,
            max_line: MAX_LINE,
            max_open,
        };
        let mut rig = Self {
            guard: Guard::new(Instant::ZERO, config, Secrets::default()),
            oracle: Oracle::new(times, max_open, reached),
            ticks: 0,
            ids,
            revision,
            client: FakeClient::default(),
            server: FakeServer::default(),
            reports_cpu_time: true,
            written: BTreeSet::new(),
            notifications_sent: 0,
            last_notification_to_server: 0,
            has_exited: false,
        };
        rig.drain_and_check();
        rig
    }

    pub fn step(&mut self, step: Step) {
        let is_running = self.oracle.server.is_some();
        match step {
            Step::Wait(ticks) => {
                for _ in 0..ticks {
                    self.tick();
                }
            }
            Step::ClientStalls(is_stalled) => self.client.is_stalled = is_stalled,
            Step::UseCpu(is_busy) => self.server.is_busy = is_busy,
            Step::ReportCpuTime(reports) => self.reports_cpu_time = reports,
            Step::MixNextLines => {
                self.client.mixes_next_request = true;
                self.server.mixes_next_response = true;
            }
            Step::Signal => {
                self.oracle.shut_down();
                self.oracle.stop_server("signalled");
                self.guard.stop(self.now());
            }
            Step::LogSecret if is_running => self.log_secret(),
            Step::Exit if is_running && !self.oracle.is_stdin_open() => self.end_server(),
            Step::Crash if is_running => self.end_server(),
            // Each of these ignores the steps of the other peer.
            _ => {
                if !self.oracle.is_shutting_down {
                    self.client_step(step);
                }
                if is_running && !self.server.has_closed_stdout {
                    self.server_step(step);
                }
            }
        }
        self.drain_and_check();

        // The oracle models only one deferred response, so it is settled before the next step.
        if self.oracle.deferred_response.is_some() {
            self.tick();
        }
    }

    /// The client leaves. The guard must end the server, and leave no request open.
    pub fn finish(&mut self) {
        for step in [Step::ClientStalls(false), Step::ClientCloses, Step::Wait(GRACE), Step::Exit] {
            self.step(step);
        }
        assert!(
            self.has_exited && self.oracle.open_client_requests().is_empty(),
            "it has not ended"
        );
        assert_eq!(self.guard.poll_timeout(), None, "a timer outlasts the guard");
    }

    fn now(&self) -> Instant {
        Instant::ZERO + duration(self.ticks)
    }

    /// Lets one tick pass. The guard is woken only if it has asked to be.
    fn tick(&mut self) {
        self.ticks += 1;
        self.server.cpu_time += if self.server.is_busy { BUSY_CPU + 10 } else { BUSY_CPU - 10 };
        self.oracle.tick(!self.guard.wants_server_output());
        if self.guard.poll_timeout().is_some_and(|due| due <= self.now()) {
            self.guard.handle_timeout(self.now());
        }
        self.drain_and_check();
        assert!(self.guard.poll_timeout().is_none_or(|due| due > self.now()), "a timer stays due");
    }

    /// Records a message as written, and returns its text. That is spelled so that it would change if
    /// the guard parsed it into a tree of values and wrote that out again.
    fn compose(&mut self, message: Value) -> String {
        let text = format!(r#"{{ "jsonrpc": "2.0", "x": 1.50, {}"#, &message.to_string()[1..]);
        self.written.insert(text.clone());
        text
    }

    /// A line and its line feed, split at a point that varies from line to line.
    fn pieces<'l>(&self, line: &'l str) -> [&'l [u8]; 3] {
        let (start, end) = line.as_bytes().split_at(self.written.len() % line.len());
        [start, end, b"\n"]
    }

    fn assert_unchanged(&self, text: &str) {
        assert!(self.written.contains(text), "a message was changed: {text}");
    }

    /// Like [`Self::assert_unchanged`], for a message whose id may have needed an alias.
    fn assert_unchanged_unless_aliased(&self, text: &str) {
        if self.ids == Ids::Unique {
            self.assert_unchanged(text);
        }
    }

    /// Lets each peer read, carries out the guard's actions, and checks that nothing is missing.
    fn drain_and_check(&mut self) {
        self.guard.assert_invariants();
        self.oracle.after_input(!self.guard.wants_client_input());
        self.drain_to_server();
        self.drain_to_client();
        self.guard.poll_log();
        self.guard.assert_invariants();

        let mut actions = Vec::new();
        let mut has_closed_stdin = false;
        while let Some(action) = self.guard.poll_action() {
            if action == Action::CloseInput {
                has_closed_stdin = true;
            } else {
                actions.push(action);
            }
        }
        assert_eq!(actions, self.oracle.take_actions(), "the wrong actions");
        self.has_exited |= actions.contains(&Action::Exit);

        if actions.contains(&Action::Measure) {
            self.measure();
            self.drain_and_check();
        } else if self.oracle.is_stdin_open() {
            self.check_server_input(has_closed_stdin);
        }
    }

    fn measure(&mut self) {
        let used = if self.reports_cpu_time { Some(self.server.cpu_time) } else { None };
        self.oracle.record_sample(CpuSample { taken: self.ticks, used });
        let cpu_time = used.map(|thousandths| duration(thousandths) / 1000);
        self.guard.handle_cpu_time(self.now(), cpu_time);
    }
}
