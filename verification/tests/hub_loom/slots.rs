//! The races of a grant, and of a wait for any.

use std::task::{Poll, Waker};

use unwedge_core::Pool;
use unwedge_core::session::{
    Answer, AskError, Outgoing, Recipient, Request, Requester, Response, Token,
};

use crate::ask::hub::{HubLink, SharedHub};
use crate::ask::link::Link;
use crate::ask::token::ordered_token;
use crate::rig::{START, TIMEOUT, Task, hub, model, own, spawn};

impl HubLink {
    fn acquire(&self, name: &str, waker: &Waker) -> (Token, Poll<Response>) {
        self.acquire_in(None, name, waker)
    }

    pub fn acquire_in(
        &self,
        task: Option<Token>,
        name: &str,
        waker: &Waker,
    ) -> (Token, Poll<Response>) {
        let by = Requester { token: self.new_token(), task };
        let pool = Pool::lock(name);
        if self.try_take_free_slot(by, &pool) {
            return (by.token, Poll::Ready(Ok(Answer::Granted)));
        }
        (by.token, self.submit(START, by, &mut Request::Acquire(pool, Some(TIMEOUT)), waker))
    }

    fn hold(&self, name: &str) -> Token {
        let (token, outcome) = self.acquire(name, Waker::noop());
        assert!(matches!(outcome, Poll::Ready(Ok(Answer::Granted))), "{outcome:?}");
        token
    }

    fn queue(&self, name: &str, waker: &Waker) -> Token {
        let (token, outcome) = self.acquire(name, waker);
        assert!(outcome.is_pending(), "more holders than slots");
        token
    }
}

/// The holders and the queue of the one pool that may be in use.
pub fn claims(hub: &SharedHub) -> [Vec<String>; 2] {
    let graph = hub.graph(START);
    let pool = graph.pools().first();
    pool.map(|pool| [pool.holders().into(), pool.queue().into()]).unwrap_or_default()
}

/// `b` is next for `a`'s lock, and `c` is behind it. `a` gives it back, while `b` goes by `leave`.
/// Whichever is first, the lock must come to `c`.
fn a_grant_against(leave: fn(&HubLink, Token)) -> &'static str {
    let (hub, [a, b, c]) = hub(["a", "b", "c"]);
    let (task, waker) = Task::new();
    let held = a.hold("db");
    let next = b.queue("db", Waker::noop());
    let last = c.queue("db", &waker);
    let holder = spawn(&a, move |a| a.withdraw(held));
    leave(&b, next);
    let poll = || c.poll_response(START, last, &waker);
    let first = poll();
    holder.join().unwrap();
    assert_eq!(claims(&hub), [vec!["id-c"], vec![]], "a slot is leaked");
    let race = if first.is_ready() { "ready at once" } else { "woken" };
    assert!(matches!(task.finish(first, poll), Ok(Answer::Granted)));
    race
}

#[test]
fn a_grant_against_a_cancel() {
    model(&["ready at once", "woken"], || a_grant_against(|b, claim| b.withdraw(claim)));
}

#[test]
fn a_grant_against_leaving() {
    model(&["ready at once", "woken"], || a_grant_against(|b, _| b.close(START)));
}

#[test]
fn a_grant_against_expiry() {
    model(&["granted", "timed out"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let held = a.hold("db");
        let next = b.queue("db", Waker::noop());
        let holder = spawn(&a, move |a| a.withdraw(held));
        let outcome = b.poll_response(START + TIMEOUT, next, Waker::noop());
        holder.join().unwrap();
        match (outcome, claims(&hub).concat()) {
            (Poll::Ready(Ok(Answer::Granted)), claims) if claims == ["id-b"] => "granted",
            (Poll::Ready(Err(AskError::TimedOut { .. })), claims) if claims.is_empty() => {
                "timed out"
            }
            both => panic!("the waiter and the hub disagree: {both:?}"),
        }
    });
}

/// The lock can come free between the look for a free slot and the claim.
#[test]
fn a_new_claim_against_a_release() {
    model(&["ready at once", "woken"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let (task, waker) = Task::new();
        let held = a.hold("db");
        let holder = spawn(&a, move |a| a.withdraw(held));
        let (claim, first) = b.acquire("db", &waker);
        holder.join().unwrap();
        let race = if first.is_ready() { "ready at once" } else { "woken" };
        assert!(matches!(
            task.finish(first, || b.poll_response(START, claim, &waker)),
            Ok(Answer::Granted)
        ));
        assert_eq!(claims(&hub), [vec!["id-b"], vec![]]);
        race
    });
}

#[test]
fn crossing_locks() {
    model(&["a", "b"], || {
        let (_, [a, b]) = hub(["a", "b"]);
        let _held = (a.hold("left"), b.hold("right"));
        let other = spawn(&b, |b| b.acquire("left", Waker::noop()).1);
        match (a.acquire("right", Waker::noop()).1, other.join().unwrap()) {
            (Poll::Ready(Err(AskError::Deadlock { .. })), Poll::Pending) => "a",
            (Poll::Pending, Poll::Ready(Err(AskError::Deadlock { .. }))) => "b",
            both => panic!("not exactly one refusal: {both:?}"),
        }
    });
}

fn ask_released(from: &HubLink, to: &str, attached_to: Option<Token>) {
    let ask = Outgoing::new(Recipient::Named(to.into()), "question".into(), Some(TIMEOUT));
    let ask = &mut Request::Send(Outgoing { released: true, attached_to, ..ask });
    assert!(
        from.submit(START, own(ordered_token()), ask, Waker::noop()).is_pending(),
        "a false refusal"
    );
}

#[test]
fn a_released_ask_against_its_target_asking_back() {
    model(&["after it", "before it"], || {
        let (_, [a, b]) = hub(["a", "b"]);
        let back = spawn(&b, |b| (b.unread(), b.ask("a", Waker::noop()).1));
        ask_released(&a, "b", None);
        let (unread, asked) = back.join().unwrap();
        assert!(asked.is_pending(), "a false refusal");
        if unread == 1 { "after it" } else { "before it" }
    });
}

/// The planner is free from the moment of the first answer, though it has not woken yet.
#[test]
fn the_first_answer_against_both_workers_asking_back() {
    model(&["still waiting", "answered"], || {
        let (hub, [planner, fast, slow]) = hub(["planner", "fast", "slow"]);
        let wait = ordered_token();
        let any = &mut Request::DeclareAny(vec!["fast".into(), "slow".into()]);
        assert!(planner.submit(START, own(wait), any, Waker::noop()).is_ready());
        ask_released(&planner, "fast", Some(wait));
        ask_released(&planner, "slow", Some(wait));
        let first = spawn(&fast, |fast| {
            fast.answer(fast.inbox().unwrap()).unwrap();
            fast.ask("planner", Waker::noop()).1
        });
        let second = slow.ask("planner", Waker::noop()).1;
        let graph = hub.graph(START);
        assert!(second.is_pending() && first.join().unwrap().is_pending(), "a false refusal");
        if graph.any_waits().is_empty() { "answered" } else { "still waiting" }
    });
}
