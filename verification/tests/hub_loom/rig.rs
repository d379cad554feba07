//! Short words for the hub's calls, and a model that insists on seeing every outcome.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, Waker};
use std::time::Duration;

use unwedge_core::Instant;
use unwedge_core::session::{
    AckMode, AskError, Body, Outgoing, Recipient, ReplyKind, Request, Requester, Response, Token,
};

use crate::ask::hub::{HubLink, SharedHub};
use crate::ask::link::Link;
use crate::ask::token::ordered_token;

pub const START: Instant = Instant::ZERO;
pub const TIMEOUT: Duration = Duration::from_secs(1);

/// Runs `scenario` in every interleaving, with no bound on preemptions. It returns which way the
/// race went, and each of `outcomes` must come up.
pub fn model(outcomes: &[&str], scenario: fn() -> &'static str) {
    let counts = Arc::new(Mutex::new(BTreeMap::<&str, usize>::new()));
    let mut builder = loom::model::Builder::new();
    let shared = counts.clone();
    builder.preemption_bound = None;
    builder.check(move || {
        let outcome = scenario();
        *shared.lock().unwrap().entry(outcome).or_default() += 1;
    });
    let counts = counts.lock().unwrap();
    println!("{} interleavings: {counts:?}", counts.values().sum::<usize>());
    let mut expected = outcomes.to_vec();
    expected.sort_unstable();
    assert_eq!(counts.keys().copied().collect::<Vec<_>>(), expected, "the outcomes reached");
}

pub fn hub<const N: usize>(names: [&str; N]) -> (Arc<SharedHub>, [Arc<HubLink>; N]) {
    let hub = Arc::<SharedHub>::default();
    let links = names.map(|name| Arc::new(hub.join(format!("id-{name}"), name, || START).unwrap()));
    (hub, links)
}

/// A request of the session itself.
pub fn own(token: Token) -> Requester {
    Requester { token, task: None }
}

/// Runs `work` on another thread. The caller's handle outlives it, so the session stays.
pub fn spawn<T: 'static>(
    link: &Arc<HubLink>,
    work: impl FnOnce(&HubLink) -> T + 'static,
) -> loom::thread::JoinHandle<T> {
    let link = link.clone();
    loom::thread::spawn(move || work(&link))
}

/// A task that polls only when the test says so. A missed wake is then a failed assertion, where a
/// blocked thread would make loom abort the process.
#[derive(Default)]
pub struct Task(AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Task {
    pub fn new() -> (Arc<Self>, Waker) {
        let task = Arc::new(Self::default());
        (task.clone(), task.into())
    }

    /// The result of a poll, or else of the one that a wake-up must have caused since.
    pub fn finish<T>(&self, first: Poll<T>, again: impl FnOnce() -> Poll<T>) -> T {
        let last = match first {
            Poll::Pending => {
                assert!(self.0.load(Ordering::Relaxed), "a missed wake");
                again()
            }
            ready => ready,
        };
        let Poll::Ready(result) = last else { panic!("it is still pending") };
        result
    }
}

impl HubLink {
    pub fn ask(&self, to: &str, waker: &Waker) -> (Token, Poll<Response>) {
        let token = ordered_token();
        let to = Recipient::Named(to.into());
        let outgoing = Outgoing::new(to, "question".into(), Some(TIMEOUT));
        (token, self.submit(START, own(token), &mut Request::Send(outgoing), waker))
    }

    /// Asks `target`, which takes the question from its inbox.
    pub fn ask_and_deliver(&self, target: &Self, waker: &Waker) -> (Token, Arc<Body>) {
        let (token, sent) = self.ask(target.me().id(), waker);
        assert!(sent.is_pending());
        (token, target.inbox().expect("the ask was delivered"))
    }

    pub fn answer(&self, ask: Arc<Body>) -> Result<(), AskError> {
        self.reply(&ask, ReplyKind::Answer, "answer".into())
    }

    /// Blocks the thread, as a runtime would, until the request has its outcome.
    pub fn block_on(&self, token: Token) -> Response {
        loom::future::block_on(poll_fn(|cx| self.poll_response(START, token, cx.waker())))
    }

    pub fn inbox(&self) -> Option<Arc<Body>> {
        match self.poll_recv(AckMode::Auto, None) {
            Poll::Ready(unread) => unread.map(|unread| unread.message),
            Poll::Pending => None,
        }
    }
}
