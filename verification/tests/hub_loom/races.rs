//! The races.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use unwedge_core::session::{AckMode, Answer, AskError, Direction, Request, Response};

use crate::ask::hub::{HubLink, SharedHub};
use crate::ask::link::Link;
use crate::ask::token::ordered_token;
use crate::rig::{START, TIMEOUT, Task, hub, model, own, spawn};

fn assert_no_edge(hub: &SharedHub) {
    assert_eq!(hub.graph(START).edges(), [], "a phantom edge");
}

fn assert_answered(outcome: &Response) {
    assert!(matches!(outcome, Ok(Answer::Reply(reply)) if !reply.late), "{outcome:?}");
}

/// The one copy of the answer is in the inbox, marked late.
fn assert_late(asker: &HubLink) {
    assert!(asker.inbox().is_some_and(|reply| reply.late), "the answer was lost");
    assert!(asker.inbox().is_none(), "the answer came twice");
}

/// Each session asks the next, all at once. The refused one answers its asker, and so on.
fn ring<const N: usize>(names: [&'static str; N]) -> &'static str {
    let (hub, links) = hub(names);
    let threads: [_; N] = std::array::from_fn(|at| {
        spawn(&links[at], move |me| {
            let (task, waker) = Task::new();
            (task, me.ask(names[(at + 1) % N], &waker))
        })
    });
    let asks = threads.map(|thread| thread.join().unwrap());
    let refused: Vec<_> = (0..N).filter(|&at| asks[at].1.1.is_ready()).collect();
    let [refused] = refused[..] else { panic!("not exactly one refusal: {refused:?}") };
    let Poll::Ready(Err(AskError::Deadlock { cycle, .. })) = &asks[refused].1.1 else { panic!() };
    let path: Vec<_> = cycle.sessions().iter().map(ToString::to_string).collect();
    assert_eq!(path, [&names[refused..], &names[..refused]].concat());

    for back in 1..N {
        let at = (refused + N - back) % N;
        let target = &links[(at + 1) % N];
        let (task, (token, _)) = &asks[at];
        target.answer(target.inbox().unwrap()).unwrap();
        let poll = || links[at].poll_response(START, *token, Waker::noop());
        assert_answered(&task.finish(Poll::Pending, poll));
    }
    assert!(links.iter().all(|link| link.unread() == 0), "a refused ask was delivered");
    assert_no_edge(&hub);
    names[refused]
}

#[test]
fn crossing_asks() {
    model(&["a", "b"], || ring(["a", "b"]));
}

#[test]
fn a_ring_of_three() {
    model(&["a", "b", "c"], || ring(["a", "b", "c"]));
}

/// Threads that really block: loom reports a deadlock if any is left waiting.
#[test]
fn crossing_asks_on_blocking_threads() {
    fn converse(me: &HubLink, other: &str) -> bool {
        let (token, sent) = me.ask(other, Waker::noop());
        match sent {
            Poll::Pending => assert_answered(&me.block_on(token)),
            Poll::Ready(_) => me.answer(me.inbox().unwrap()).unwrap(),
        }
        sent.is_ready()
    }
    model(&["a", "b"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let other = spawn(&b, |b| converse(b, "a"));
        let a_was_refused = converse(&a, "b");
        assert_ne!(a_was_refused, other.join().unwrap());
        assert_no_edge(&hub);
        if a_was_refused { "a" } else { "b" }
    });
}

#[test]
fn a_declared_wait_against_an_ask() {
    model(&["ask refused", "wait refused"], || {
        let (hub, [parent, child]) = hub(["parent", "child"]);
        let ask = spawn(&child, |child| child.ask("parent", Waker::noop()).1);
        let declare = &mut Request::Declare(Direction::WaitsFor, "child".into());
        let wait = parent.submit(START, own(ordered_token()), declare, Waker::noop());
        let race = match (wait, ask.join().unwrap()) {
            (Poll::Ready(Ok(_)), Poll::Ready(Err(AskError::Deadlock { .. }))) => "ask refused",
            (Poll::Ready(Err(AskError::Deadlock { .. })), Poll::Pending) => "wait refused",
            both => panic!("not exactly one refusal: {both:?}"),
        };
        assert_eq!(hub.graph(START).edges().len(), 1);
        race
    });
}

#[test]
fn reply_against_drop() {
    model(&["dropped first", "replied first"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let (token, ask) = a.ask_and_deliver(&b, Waker::noop());
        let replier = spawn(&b, |b| b.answer(ask));
        a.withdraw(token);
        assert_no_edge(&hub);
        let race = if a.unread() == 0 { "dropped first" } else { "replied first" };
        replier.join().unwrap().unwrap();
        assert_late(&a);
        race
    });
}

#[test]
fn reply_against_expiry() {
    model(&["answered", "timed out"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let (token, ask) = a.ask_and_deliver(&b, Waker::noop());
        let replier = spawn(&b, |b| b.answer(ask));
        let Poll::Ready(outcome) = a.poll_response(START + TIMEOUT, token, Waker::noop()) else {
            panic!("the ask outlived its deadline")
        };
        replier.join().unwrap().unwrap();
        assert_no_edge(&hub);
        if let Err(AskError::TimedOut { .. }) = outcome {
            assert_late(&a);
            return "timed out";
        }
        assert_answered(&outcome);
        assert_eq!(a.unread(), 0, "the answer came twice");
        "answered"
    });
}

#[test]
fn reply_against_the_target_leaving() {
    model(&["answered", "left"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let (task, waker) = Task::new();
        let (token, ask) = a.ask_and_deliver(&b, &waker);
        let replier = spawn(&b, |b| b.answer(ask));
        let leaver = spawn(&b, |b| b.close(START));
        let poll = || a.poll_response(START, token, &waker);
        let first = poll();
        let replied = replier.join().unwrap();
        let () = leaver.join().unwrap();
        assert_no_edge(&hub);
        assert_eq!(a.unread(), 0);
        match (task.finish(first, poll), replied) {
            (Ok(Answer::Reply(_)), Ok(_)) => "answered",
            (Err(AskError::PeerLeft { .. }), Err(AskError::Closed)) => "left",
            both => panic!("the two sides disagree: {both:?}"),
        }
    });
}

#[test]
fn reply_against_the_asker_leaving() {
    model(&["answered", "left"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let (token, ask) = a.ask_and_deliver(&b, Waker::noop());
        let replier = spawn(&b, |b| b.answer(ask));
        a.close(START);
        assert_no_edge(&hub);
        match (a.poll_response(START, token, Waker::noop()), replier.join().unwrap()) {
            (Poll::Ready(Ok(Answer::Reply(_))), Ok(_)) => "answered",
            (Poll::Ready(Err(AskError::Closed)), Err(AskError::NotConnected { .. })) => "left",
            both => panic!("the two sides disagree: {both:?}"),
        }
    });
}

#[test]
fn an_ask_against_the_target_being_dropped() {
    model(&["left", "not found"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let (task, waker) = Task::new();
        let dropper = loom::thread::spawn(|| drop(b));
        let (token, sent) = a.ask("b", &waker);
        dropper.join().unwrap();
        assert_no_edge(&hub);
        match task.finish(sent, || a.poll_response(START, token, &waker)) {
            Err(AskError::PeerLeft { .. }) => "left",
            Err(AskError::NotFound { .. }) => "not found",
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn a_replaced_waker() {
    model(&["ready at once", "woken"], || {
        let (_, [a, b]) = hub(["a", "b"]);
        let (task, waker) = Task::new();
        let (token, ask) = a.ask_and_deliver(&b, &Task::new().1);
        let replier = spawn(&b, |b| b.answer(ask));
        let poll = || a.poll_response(START, token, &waker);
        let first = poll();
        replier.join().unwrap().unwrap();
        let race = if first.is_ready() { "ready at once" } else { "woken" };
        assert_answered(&task.finish(first, poll));
        race
    });
}

#[test]
fn a_message_wakes_the_receiver_that_stays() {
    model(&["the other took it", "received"], || {
        let (_, [a, b]) = hub(["a", "b"]);
        let (task, waker) = Task::new();
        let asker = spawn(&a, |a| a.ask("b", Waker::noop()));
        let quitter = spawn(&b, |b| {
            let token = ordered_token();
            let took = b.poll_recv(AckMode::Auto, Some((token, &Task::new().1))).is_ready();
            b.forget_listener(token);
            took
        });
        let listener = (ordered_token(), &waker);
        let first = b.poll_recv(AckMode::Auto, Some(listener));
        let _ = asker.join().unwrap();
        if quitter.join().unwrap() {
            assert!(first.is_pending() && b.unread() == 0, "the message came twice");
            return "the other took it";
        }
        assert!(task.finish(first, || b.poll_recv(AckMode::Auto, Some(listener))).is_some());
        "received"
    });
}

#[test]
fn a_dropped_ask_wakes_whoever_works_on_it() {
    model(&["ready at once", "woken"], || {
        let (_, [a, b]) = hub(["a", "b"]);
        let (task, waker) = Task::new();
        let (token, ask) = a.ask_and_deliver(&b, Waker::noop());
        let dropper = spawn(&a, move |a| a.withdraw(token));
        let poll = || b.poll_unwanted(&ask, Some((token, &waker)));
        let first = poll();
        dropper.join().unwrap();
        task.finish(first, poll);
        if first.is_ready() { "ready at once" } else { "woken" }
    });
}

#[test]
fn shutdown_with_waiters() {
    model(&["never sent", "sent"], || {
        let (hub, [a, b, c]) = hub(["a", "b", "c"]);
        let (asking, ask_waker) = Task::new();
        let (reading, read_waker) = Task::new();
        let asker = spawn(&a, move |a| a.ask("b", &ask_waker));
        let reader =
            spawn(&c, move |c| c.poll_recv(AckMode::Auto, Some((ordered_token(), &read_waker))));
        hub.close(START);
        let (token, sent) = asker.join().unwrap();
        let read = reader.join().unwrap();
        let outcome = asking.finish(sent, || a.poll_response(START, token, Waker::noop()));
        assert!(matches!(outcome, Err(AskError::Closed)), "{outcome:?}");
        assert!(reading.finish(read, || c.poll_recv(AckMode::Auto, None)).is_none());
        assert_eq!(hub.graph(START), Default::default());
        if b.unread() == 0 { "never sent" } else { "sent" }
    });
}

/// A waker may run any code, so one that is called under the lock would deadlock here.
#[test]
fn a_waker_may_call_the_hub() {
    struct Inline(Arc<SharedHub>);
    impl Wake for Inline {
        fn wake(self: Arc<Self>) {
            assert_no_edge(&self.0);
        }
    }
    model(&["answered", "left"], || {
        let (hub, [a, b]) = hub(["a", "b"]);
        let (_, ask) = a.ask_and_deliver(&b, &Arc::new(Inline(hub)).into());
        let replier = spawn(&b, |b| b.answer(ask));
        b.close(START);
        if replier.join().unwrap().is_ok() { "answered" } else { "left" }
    });
}
