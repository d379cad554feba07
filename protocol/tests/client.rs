//! The client on its own, against brokers that the simulation does not have.

use std::task::{Poll, Waker};
use std::time::Duration;

use serde_json::{Value, json};
use unwedge_core::session::{
    Answer, AskError, Direction, Outgoing, Recipient, ReplyKind, Request, Requester, Response,
    Token,
};
use unwedge_core::{Instant, Pool, TaskKind};
use unwedge_protocol::Now;
use unwedge_protocol::client::{CONNECT_TIME, Client, Config, ConnectFailure, Need};
use unwedge_protocol::frame::Decoder;
use unwedge_verification::broker::framed;

const OURS: &[&str] = &["unwedge-v1", "unwedge-tasks-v1"];

struct Rig {
    client: Client,
    now: Now,
}

impl Rig {
    fn new() -> Self {
        let config = Config { id: "me".into(), prefix: "p".into(), ..Config::default() };
        Self { client: Client::new(Instant::ZERO, config), now: Now::default() }
    }

    fn register(&mut self, features: &[&str]) {
        self.client.handle_connected(self.now);
        assert_eq!(self.said()[0]["type"], "register");
        self.hear(json!({"type": "registered", "sessionId": "me", "features": features}));
    }

    /// A client whose wait for `bob` has been admitted, and that has just lost its broker.
    fn with_a_wait() -> Self {
        let mut rig = Self::new();
        rig.register(OURS);
        rig.submit(1, None, Request::Declare(Direction::WaitsFor, "Bob".into()));
        rig.hear(json!({"type": "wait_declared", "waitId": "p-1", "peer": {"id": "bob"}}));
        rig.client.handle_disconnected(rig.now.instant);
        rig.wait();
        assert!(matches!(rig.outcome(1), Some(Ok(Answer::Declared(_)))));
        rig
    }

    fn hear(&mut self, frame: Value) {
        self.client.handle_input(self.now, &framed(frame.to_string().as_bytes()));
        self.client.assert_invariants();
    }

    fn said(&mut self) -> Vec<Value> {
        let mut decoder = Decoder::default();
        let output = self.client.output();
        decoder.push(output.pending());
        output.advance(output.pending().len());
        std::iter::from_fn(|| serde_json::from_slice(decoder.next_frame().unwrap()?).ok()).collect()
    }

    fn submit(&mut self, token: u64, task: Option<u64>, request: Request) {
        let by = Requester { token: Token(token), task: task.map(Token) };
        self.client.submit(self.now, by, &request, Waker::noop()).unwrap();
    }

    fn outcome(&mut self, token: u64) -> Option<Response> {
        let (session, wakes) = self.client.session();
        match session.poll_response(Token(token), Waker::noop(), wakes) {
            Poll::Ready(outcome) => Some(outcome),
            Poll::Pending => None,
        }
    }

    /// Answers the ping that it has just sent.
    fn pong(&mut self) {
        let id = self.said().pop().unwrap()["requestId"].take();
        self.hear(
            json!({"type": "health_ok", "requestId": id, "protocol": "pi-intercom", "version": 1}),
        );
    }

    /// A client without a lease that holds a slot.
    fn with_a_slot() -> Self {
        let mut rig = Self::new();
        rig.register(OURS);
        rig.submit(1, None, Request::Acquire(Pool::lock("db"), None));
        rig.hear(json!({"type": "slot_granted", "waitId": "p-1"}));
        assert!(rig.outcome(1).is_none(), "the grant may have been on its way for long");
        rig.pong();
        assert!(matches!(rig.outcome(1), Some(Ok(Answer::Granted))));
        rig
    }

    /// Lets the timer fire, and returns how long that took.
    fn wait(&mut self) -> Duration {
        let due = self.client.poll_timeout().expect("a timer");
        self.client.handle_timeout(due);
        due.duration_since(std::mem::replace(&mut self.now.instant, due))
    }
}

#[test]
fn it_backs_off_and_starts_a_broker_only_after_a_pause() {
    let mut rig = Rig::new();
    rig.register(&[]);
    let attempts = [(); 8].map(|()| {
        rig.client.handle_disconnected(rig.now.instant);
        (rig.wait().as_millis(), rig.client.need() == Need::Connect { start_broker: true })
    });
    assert_eq!(attempts.map(|(pause, _)| pause), [50, 100, 200, 400, 800, 1600, 2000, 2000]);
    assert_eq!(
        attempts.map(|(_, starts_broker)| starts_broker),
        [false, false, false, true, true, true, true, true]
    );
}

#[test]
fn the_first_connection_gives_up() {
    let mut rig = Rig::new();
    for _ in 0..4 {
        rig.client.handle_connected(rig.now);
        rig.client.handle_disconnected(rig.now.instant);
        rig.wait();
    }
    let mut frozen = rig.client.clone();
    rig.client.handle_connected(rig.now);
    rig.client.handle_disconnected(rig.now.instant);
    assert_eq!(rig.client.joined(), Some(&Err(ConnectFailure::Unreachable)));

    frozen.handle_connected(rig.now);
    assert_eq!(frozen.poll_timeout(), Some(Instant::ZERO + CONNECT_TIME));
    frozen.handle_timeout(Instant::ZERO + CONNECT_TIME);
    assert_eq!(
        (frozen.joined(), frozen.need()),
        (Some(&Err(ConnectFailure::Unresponsive)), Need::Nothing)
    );
}

#[test]
fn a_wait_ends_if_the_next_broker_is_pi_intercoms() {
    let mut rig = Rig::with_a_wait();
    rig.register(&[]);
    assert!(rig.said().is_empty());
    assert!(matches!(rig.outcome(1), Some(Err(AskError::Unsupported))));
}

#[test]
fn a_broker_of_an_earlier_release_is_too_old() {
    let mut rig = Rig::new();
    rig.register(&["unwedge-v1", "unwedge-ack-v1", "unwedge-pools-v1", "unwedge-calls-v1"]);
    assert_eq!(rig.client.joined(), Some(&Err(ConnectFailure::TooOld)));
}

#[test]
fn the_status_is_sent_again_on_each_connection() {
    let mut rig = Rig::new();
    rig.register(OURS);
    rig.client.set_status("reviewing");
    let presence = [json!({"type": "presence", "status": "reviewing"})];
    assert_eq!(rig.said(), presence);
    rig.client.handle_disconnected(rig.now.instant);
    rig.wait();
    rig.register(OURS);
    assert_eq!(rig.said(), presence);
}

#[test]
fn a_slot_is_given_up_before_a_new_broker_could_grant_it() {
    let mut rig = Rig::with_a_slot();
    let pauses = [(); 7].map(|()| {
        rig.client.handle_disconnected(rig.now.instant);
        rig.wait().as_millis()
    });
    assert_eq!(pauses, [50, 100, 200, 400, 400, 400, 400]);
    // This broker takes the reclaim, and freezes.
    rig.register(OURS);
    assert!(rig.said()[0]["reclaim"] == true && rig.outcome(1).is_none());
    rig.wait();
    assert_eq!(rig.now.instant, Instant::ZERO + Duration::from_secs(2));
    assert!(matches!(rig.outcome(1), Some(Err(AskError::SlotLost { .. }))));
    assert!(rig.said().is_empty(), "its holder has yet to stop");
    rig.client.withdraw(Token(1));
    assert_eq!(rig.said(), [json!({"type": "end_wait", "waitId": "p-1"})]);
}

#[test]
fn a_slot_without_a_lease_is_held_while_pings_are_answered() {
    let mut rig = Rig::with_a_slot();
    for _ in 0..20 {
        rig.wait();
        rig.pong();
    }
    let last_answered = rig.now.instant;
    while rig.outcome(1).is_none() {
        rig.wait();
    }
    assert_eq!(rig.now.instant.duration_since(last_answered), Duration::from_millis(2500));
    assert_eq!(rig.client.poll_timeout(), None, "it goes on pinging");
}

#[test]
fn pi_intercoms_broker_hears_nothing_of_tasks() {
    let mut rig = Rig::new();
    rig.register(&[]);
    rig.submit(1, None, Request::Task(TaskKind::Awaited));
    rig.submit(2, Some(1), Request::Sessions);
    rig.client.withdraw(Token(1));
    assert_eq!(rig.said(), [json!({"type": "list", "requestId": "p-2"})]);
}

#[test]
fn a_holder_with_a_lease_gives_up_only_for_a_broker_that_cannot_know_of_it() {
    let mut rig = Rig::new();
    rig.register(OURS);
    rig.submit(1, None, Request::Acquire(Pool::lock("db"), None));
    rig.hear(json!({"type": "slot_granted", "waitId": "p-1", "leased": true}));
    assert!(matches!(rig.outcome(1), Some(Ok(Answer::Granted))));
    for _ in 0..1000 {
        rig.client.handle_disconnected(rig.now.instant);
        rig.wait();
    }
    assert!(rig.outcome(1).is_none());
    rig.register(&["unwedge-v1"]);
    assert!(matches!(rig.outcome(1), Some(Err(AskError::BrokerLost))));
}

fn message(to: Recipient, timeout: Option<Duration>) -> Request {
    Request::Send(Outgoing::new(to, "text".into(), timeout))
}

fn ask_bob() -> Request {
    message(Recipient::Named("bob".into()), Some(Duration::from_secs(60)))
}

/// The frame in which bob's message arrives, with this field set.
fn from_bob(field: &str, value: impl Into<Value>) -> Value {
    let bob =
        json!({"id": "bob", "cwd": "/", "model": "m", "pid": 1, "startedAt": 0, "lastActivity": 0});
    let message =
        json!({"id": "b-1", "timestamp": 0, "content": {"text": "hi"}, field: value.into()});
    json!({"type": "message", "from": bob, "message": message})
}

#[test]
fn an_ask_is_quiet_and_gets_its_reply_whether_or_not_the_broker_knows_that() {
    for broker_knows_quiet in [true, false] {
        let mut rig = Rig::new();
        rig.register(OURS);
        rig.submit(1, None, ask_bob());
        assert_eq!(rig.said()[0]["quiet"], true);
        if !broker_knows_quiet {
            rig.hear(json!({"type": "delivered", "messageId": "p-1"}));
        }
        assert!(rig.outcome(1).is_none());
        rig.hear(from_bob("replyTo", "p-1"));
        assert!(matches!(rig.outcome(1), Some(Ok(Answer::Reply(_)))));
    }
}

#[test]
fn nothing_is_quiet_whose_status_matters_nor_anything_for_pi_intercoms_broker() {
    let mut rig = Rig::new();
    rig.register(OURS);
    rig.hear(from_bob("expectsReply", true));
    let ask = rig.client.session().0.inbox().next().unwrap().message.clone();
    let asker = Recipient::Asker { ask, kind: ReplyKind::Answer };
    rig.submit(1, None, message(Recipient::Named("bob".into()), None));
    rig.submit(2, None, message(asker.clone(), None));
    rig.submit(3, None, message(asker, Some(Duration::from_secs(60))));
    let mut frames = rig.said();

    let mut rig = Rig::new();
    rig.register(&[]);
    rig.submit(1, None, ask_bob());
    frames.extend(rig.said());

    assert_eq!(frames.len(), 4);
    for frame in frames {
        assert_eq!(frame.get("quiet"), None, "{frame}");
    }
}
