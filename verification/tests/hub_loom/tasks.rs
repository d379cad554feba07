//! The races of a session's tasks.

use std::task::{Poll, Waker};

use unwedge_core::TaskKind;
use unwedge_core::session::{
    Answer, AskError, Outgoing, Recipient, Request, Requester, Response, Token,
};

use crate::ask::hub::HubLink;
use crate::ask::link::Link;
use crate::ask::token::ordered_token;
use crate::rig::{START, TIMEOUT, Task, hub, model, own, spawn};
use crate::slots::claims;

impl HubLink {
    fn begin(&self, kind: TaskKind) -> Token {
        let task = ordered_token();
        let response = self.submit(START, own(task), &mut Request::Task(kind), Waker::noop());
        assert!(
            matches!(response, Poll::Pending | Poll::Ready(Err(AskError::Closed))),
            "{response:?}"
        );
        task
    }

    fn ask_in(&self, task: Token, to: &str) -> Poll<Response> {
        let by = Requester { token: ordered_token(), task: Some(task) };
        let ask = Outgoing::new(Recipient::Named(to.into()), "question".into(), Some(TIMEOUT));
        self.submit(START, by, &mut Request::Send(ask), Waker::noop())
    }
}

#[test]
fn two_tool_calls_take_turns_at_a_lock() {
    model(&["the first", "the second"], || {
        let (hub, [a]) = hub(["a"]);
        let (woken, waker) = Task::new();
        let call = |a: &HubLink, waker: &Waker| {
            a.acquire_in(Some(a.begin(TaskKind::Awaited)), "git", waker)
        };
        let its_waker = waker.clone();
        let other = spawn(&a, move |a| call(a, &its_waker));
        let (race, holder, next) = match (call(&a, &waker), other.join().unwrap()) {
            ((holder, Poll::Ready(Ok(_))), (next, Poll::Pending)) => ("the first", holder, next),
            ((next, Poll::Pending), (holder, Poll::Ready(Ok(_)))) => ("the second", holder, next),
            both => panic!("a false refusal, or two holders: {both:?}"),
        };
        a.withdraw(holder);
        let granted = woken.finish(Poll::Pending, || a.poll_response(START, next, &waker));
        assert!(matches!(granted, Ok(Answer::Granted)));
        assert_eq!(claims(&hub), [vec!["id-a"], vec![]]);
        race
    });
}

#[test]
fn an_awaited_tasks_ask_against_its_target_asking_back() {
    model(&["the task", "its target"], || {
        let (_, [a, b]) = hub(["a", "b"]);
        let back = spawn(&b, |b| b.ask("a", Waker::noop()).1);
        match (a.ask_in(a.begin(TaskKind::Awaited), "b"), back.join().unwrap()) {
            (Poll::Ready(Err(AskError::Deadlock { .. })), Poll::Pending) => "the task",
            (Poll::Pending, Poll::Ready(Err(AskError::Deadlock { .. }))) => "its target",
            both => panic!("not exactly one refusal: {both:?}"),
        }
    });
}

#[test]
fn a_background_tasks_ask_against_its_target_asking_back() {
    model(&["after it", "before it"], || {
        let (_, [a, b]) = hub(["a", "b"]);
        let back = spawn(&b, |b| (b.unread(), b.ask("a", Waker::noop()).1));
        let asked = a.ask_in(a.begin(TaskKind::Background), "b");
        let (unread, back) = back.join().unwrap();
        assert!(asked.is_pending() && back.is_pending(), "a false refusal");
        if unread == 1 { "after it" } else { "before it" }
    });
}

#[test]
fn a_task_against_its_session_leaving() {
    model(&["closed", "granted"], || {
        let (hub, [a]) = hub(["a"]);
        let call =
            spawn(&a, |a| a.acquire_in(Some(a.begin(TaskKind::Awaited)), "git", Waker::noop()).1);
        a.close(START);
        let outcome = call.join().unwrap();
        assert_eq!(hub.graph(START), Default::default(), "a slot is leaked");
        match outcome {
            Poll::Ready(Ok(Answer::Granted)) => "granted",
            Poll::Ready(Err(AskError::Closed)) => "closed",
            other => panic!("{other:?}"),
        }
    });
}
