//! What holds on a hub, on this runtime's broker, and on the other runtime's.

use super::*;

pub fn everywhere(case: impl AsyncFn(&World)) {
    for world in [World::hub(), World::socket(serve), World::socket(serve_on_the_other_runtime)] {
        block_on(bounded(case(&world)));
    }
}

#[test]
fn the_ask_back_is_refused_while_sends_and_the_reply_work() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let (ask, question) = pending(&a, &b).await;
        assert!(question.expects_reply() && question.from() == a.me());
        let refusal = b.ask("a", "and you?").await;
        assert!(refusal.as_ref().unwrap_err().to_string().starts_with("Mutual ask refused"));
        assert_eq!(cycle(refusal), "b → a → b");

        assert_eq!(b.send("A", "working").await, Ok(Delivery::Delivered));
        let note = a.recv().await.unwrap();
        assert_eq!((note.text(), note.expects_reply()), ("working", false));
        assert_eq!(a.reply(&note, "not an ask").await, Err(AskError::NotAsked));
        assert_eq!(edges(&a).await, ["a>b"]);

        // The asker has not even been polled, so only the reply can have ended its edge.
        b.reply(&question, "done").await.unwrap();
        let (_back, _unanswered) = pending(&b, &a).await;
        assert_eq!(ask.await.unwrap().text(), "done");
        assert_eq!(edges(&a).await, ["b>a"]);
    });
}

#[test]
fn a_session_cannot_ask_itself() {
    everywhere(async |world| {
        let [a] = world.join(["a"]).await;
        assert_eq!(cycle(a.ask("a", "me?").await), "a → a");
        assert_eq!(cycle(a.wait_for("a").await), "a → a");
        assert_eq!(a.send("a", "note to self").await, Ok(Delivery::Delivered));
    });
}

#[test]
fn a_ring_that_closes_at_once_has_exactly_one_refusal() {
    everywhere(async |world| {
        let sessions = world.join(["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7"]).await;
        for size in 2..=8 {
            // Each answers its neighbour only after its own ask has ended, as a blocked agent would.
            let agent = async |me: usize| {
                let (session, next) = (&sessions[me], format!("s{}", (me + 1) % size));
                let outcome = session.ask(&next, "next?").await;
                if outcome.is_err() {
                    session.send(next, "never mind").await.unwrap();
                }
                let message = session.recv().await.unwrap();
                if message.expects_reply() {
                    session.reply(&message, "answer").await.unwrap();
                }
                outcome.err().map(|error| (me, cycle::<()>(Err(error))))
            };
            let agents = smol::LocalExecutor::new();
            let tasks: Vec<_> = (0..size).map(|me| agents.spawn(agent(me))).collect();
            let mut refusals = Vec::new();
            for task in tasks {
                refusals.extend(agents.run(task).await);
            }
            let [(refused, path)] = &refusals[..] else { panic!("{refusals:?}") };
            let expected: Vec<_> =
                (0..=size).map(|step| format!("s{}", (refused + step) % size)).collect();
            assert_eq!(*path, expected.join(" → "));
        }
    });
}

#[test]
fn a_child_cannot_ask_the_parent_that_waits_for_it() {
    everywhere(async |world| {
        let [parent, child] = world.join(["parent", "child"]).await;
        let wait = parent.wait_for("child").await.unwrap();
        assert_eq!(edges(&child).await, ["parent~child"]);
        assert_eq!(cycle(child.ask("parent", "may I?").await), "child → parent → child");
        drop(wait);
        assert!(edges(&parent).await.is_empty());

        // The other way round, the parent is told to answer first.
        let (ask, _unanswered) = pending(&child, &parent).await;
        assert_eq!(cycle(parent.wait_for("child").await), "parent → child → parent");
        drop(ask);

        let mut wait = child.awaited_by("parent").await.unwrap();
        assert_eq!((wait.peer(), edges(&child).await), (parent.me(), vec!["parent~child".into()]));
        drop(parent);
        assert_eq!(who_left(wait.ended().await), "parent");
        assert!(edges(&child).await.is_empty());
    });
}

#[test]
fn a_reply_can_ask_in_the_same_step_or_does_neither() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let (first, one) = pending(&a, &b).await;
        let (second, two) = pending(&a, &b).await;
        assert_eq!(cycle(b.reply_and_ask(&one, "which?").await), "b → a → b");
        assert_eq!(edges(&b).await, ["a>b", "a>b"]);

        b.reply(&two, "two").await.unwrap();
        let back = begun(b.reply_and_ask(&one, "which?")).await;
        let (counter, plain) = (first.await.unwrap(), second.await.unwrap());
        assert!(counter.expects_reply() && !plain.expects_reply());
        assert_eq!(edges(&a).await, ["b>a"]);
        a.reply(&counter, "that one").await.unwrap();
        assert_eq!(back.await.unwrap().text(), "that one");
    });
}

#[test]
fn only_the_ask_to_one_who_leaves_fails() {
    everywhere(async |world| {
        let [a, b, c] = world.join(["a", "b", "c"]).await;
        let (first, one) = pending(&a, &b).await;
        let (second, two) = pending(&a, &b).await;
        let (third, _unanswered) = pending(&a, &c).await;
        drop(c);
        assert_eq!(who_left(third.await.unwrap_err()), "c");
        assert_eq!(edges(&a).await, ["a>b", "a>b"]);
        b.reply(&two, "2").await.unwrap();
        b.fail(&one, "no idea").await.unwrap();
        assert_eq!(second.await.unwrap().text(), "2");
        assert!(
            matches!(first.await, Err(AskError::Failed { reason, peer, .. }) if reason == "no idea" && peer == *b.me())
        );
    });
}

#[test]
fn an_asker_that_leaves_takes_its_edge_along() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let (ask, _unanswered) = pending(&a, &b).await;
        a.close().await;
        assert_eq!(ask.await.unwrap_err(), AskError::Closed);
        assert!(a.recv().await.is_none() && a.is_closed());
        assert_eq!(a.send("b", "bye").await, Err(AskError::Closed));
        eventually(async || edges(&b).await.is_empty()).await;
    });
}

#[test]
fn a_third_session_cannot_answer() {
    everywhere(async |world| {
        let [a, b, c] = world.join(["a", "b", "c"]).await;
        let (ask, question) = pending(&a, &b).await;
        assert_eq!(c.reply(&question, "me!").await, Err(AskError::NotAsked));
        assert_eq!(edges(&c).await, ["a>b"]);
        b.reply(&question, "no, me").await.unwrap();
        assert_eq!(ask.await.unwrap().text(), "no, me");
    });
}

#[test]
fn a_timeout_leaves_no_edge_and_the_answer_comes_late() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let ask = a.ask("b", "quick!").timeout(Duration::from_millis(50));
        let id = ask.id();
        assert!(
            matches!(ask.await, Err(AskError::TimedOut { after, .. }) if after.as_millis() == 50)
        );
        assert!(edges(&a).await.is_empty());

        let question = b.recv().await.unwrap();
        b.unwanted(&question).await;
        b.reply(&question, "sorry").await.unwrap();
        let late = a.recv().await.unwrap();
        assert_eq!((late.text(), late.is_late(), late.reply_to()), ("sorry", true, Some(&id)));
    });
}

#[test]
fn an_edge_expires_even_if_its_future_is_never_polled_again() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let mut forgotten = a.ask("b", "hello?").timeout(Duration::from_millis(50));
        poll_once(&mut forgotten).await;
        let _unanswered = b.recv().await.unwrap();
        eventually(async || edges(&b).await.is_empty()).await;
        let _admitted = pending(&b, &a).await;
    });
}

#[test]
fn dropping_an_ask_withdraws_it_and_tells_its_target() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let (ask, question) = pending(&a, &b).await;
        let unwanted = begun(Box::pin(b.unwanted(&question))).await;
        drop(ask);
        unwanted.await;
        assert!(edges(&b).await.is_empty());
    });
}

#[test]
fn a_reply_survives_the_drop_of_the_ask_that_it_answered() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let (ask, question) = pending(&a, &b).await;
        b.reply(&question, "kept").await.unwrap();
        assert!(edges(&a).await.is_empty());
        drop(ask);
        assert_eq!(
            a.try_recv().map(|late| (late.is_late(), late.into_text())),
            Some((true, "kept".into()))
        );
    });
}

#[test]
fn a_released_ask_has_no_edge_and_still_gets_its_answer() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let mut ask = a.ask("b", "no hurry");
        ask.release();
        assert!(edges(&a).await.is_empty());
        let question = b.recv().await.unwrap();
        let (_back, _unanswered) = pending(&b, &a).await;
        b.reply(&question, "here").await.unwrap();
        let reply = ask.await.unwrap();
        assert_eq!((reply.text(), reply.is_late()), ("here", false));

        });
}

#[test]
fn a_typo_gets_the_closest_name() {
    everywhere(async |world| {
        let [planner, _reviewer] = world.join(["planner", "reviewer"]).await;
        let error = planner.ask("reviwer", "?").await.unwrap_err();
        assert_eq!(error.to_string(), r#"no session is named "reviwer"; did you mean "reviewer"?"#);
        assert!(matches!(
            planner.send("zzz", "?").await,
            Err(AskError::NotFound { suggestion: None, .. })
        ));
        let names: Vec<_> =
            planner.sessions().await.unwrap().iter().map(|info| info.peer().to_string()).collect();
        assert_eq!(names, ["planner", "reviewer"]);
    });
}

#[test]
fn a_session_may_have_thousands_of_asks_up_to_a_limit() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let mut asks = Vec::new();
        for number in 0..4096 {
            asks.push(begun(a.ask("b", number.to_string())).await);
        }
        assert!(
            matches!(a.ask("b", "one more").await, Err(AskError::Limit { reason, .. }) if reason.contains("4096"))
        );
        assert_eq!(b.graph().await.unwrap().edges().len(), 4096);
        for _ in 0..4096 {
            let question = b.recv().await.unwrap();
            b.reply(&question, question.text()).await.unwrap();
        }
        for (number, ask) in asks.into_iter().enumerate() {
            assert_eq!(ask.await.unwrap().text(), number.to_string());
        }
    });
}

#[test]
fn a_session_that_does_not_read_stops_its_senders_until_it_does() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let (ask, question) = pending(&b, &a).await;
        let (text, mut sent) = ("x".repeat(500_000), 0);
        let refusal = loop {
            match a.send("b", &text).await {
                Ok(_) => sent += 1,
                Err(refusal) => break refusal,
            }
            assert!(sent < 200, "nothing bounds the inbox");
        };
        assert!(
            matches!(&refusal, AskError::Limit { reason, .. } if reason.contains("b is not reading")),
            "{refusal}"
        );
        a.reply(&question, "replies still pass").await.unwrap();
        ask.await.unwrap();
        for _ in 0..sent {
            assert_eq!(b.recv().await.unwrap().text().len(), text.len());
        }
        eventually(async || a.send("b", &text).await.is_ok()).await;
    });
}

#[test]
fn a_hub_holds_each_name_once_and_closing_it_wakes_everyone() {
    let hub = Hub::new();
    let (a, b) = (hub.join("a").unwrap(), hub.join("b").unwrap());
    assert!(matches!(hub.join("A"), Err(JoinError::NameTaken { .. })));
    assert_eq!(hub.join(" ").unwrap_err(), JoinError::BlankName);
    drop(hub.join("c").unwrap());
    let _again = hub.join("c").unwrap();
    block_on(bounded(async {
        let (ask, _unanswered) = pending(&a, &b).await;
        assert_eq!(hub.graph().edges().len(), 1);
        let ((answer, message), ()) = zip(zip(ask, b.recv()), async { hub.close() }).await;
        assert!(answer.unwrap_err() == AskError::Closed && message.is_none());
    }));
    assert_eq!(hub.join("d").unwrap_err(), JoinError::Closed);
}

#[test]
fn refusals_and_expiries_are_traced() {
    let events = events_of(|| {
        block_on(async {
            let [a, _b] = World::hub().join(["a", "b"]).await;
            a.ask("a", "me?").await.unwrap_err();
            a.ask("b", "you?").timeout(Duration::from_millis(1)).await.unwrap_err();
        });
    });
    let [refusal, expiry] = &events[..] else { panic!("{events:?}") };
    assert!(
        refusal.contains("deadlock") && refusal.contains("a → a") && expiry.contains("expired")
    );
}

#[test]
fn sessions_and_their_futures_can_move_between_threads() {
    fn spawnable<T: Send + 'static>(_: &T) {}
    let a = Hub::new().join("a").unwrap();
    spawnable(&a.ask("b", "?"));
    spawnable(&async move {
        let (session, broker) = (
            Session::connect("a").await.unwrap(),
            Broker::bind(Settings::from_env()).await.unwrap(),
        );
        let message = a.recv().await.unwrap();
        _ = zip(session.reply(&message, "!"), a.unwanted(&message)).await;
        a.wait_for("b").await.unwrap().ended().await;
        zip(broker.run(), a.close()).await;
    });
}

#[test]
fn an_ask_fails_once_its_last_copy_is_dropped_unanswered() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let ask = begun(a.ask("b", "?")).await;
        // It is still in the inbox after each of these.
        drop(b.peek_waking().await);
        drop(b.take().await);
        let question = b.recv().await.unwrap();
        let copy = question.clone();
        drop(question);
        assert_eq!(edges(&b).await, ["a>b"]);
        drop(copy);
        assert_eq!(ask.await.unwrap_err().to_string(), "b failed: it dropped the ask unanswered");

        let (ask, question) = pending(&a, &b).await;
        let back = b.reply_and_ask(&question, "why?");
        drop(question);
        let _back = begun(back).await;
        assert_eq!((ask.await.unwrap().text(), a.unread()), ("why?", 0));
    });
}

#[test]
fn a_message_that_is_set_aside_is_given_up_at_once() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let sending = a.send("b", "poison");
        let id = sending.id();
        sending.await.unwrap();
        b.take().await.unwrap().set_aside();
        assert_eq!((a.undelivered().await.unwrap().id(), b.unread()), (&id, 0));
    });
}

#[test]
fn an_ask_to_one_who_has_finished_says_that_it_has_left() {
    everywhere(async |world| {
        let [planner, finished, _other] = world.join(["planner", "sub-0", "sub-3"]).await;
        finished.close().await;
        let error = planner.ask("sub-0", "?").await.unwrap_err().to_string();
        assert!(error.starts_with(r#""sub-0" has left"#), "{error}");
    });
}

#[test]
fn a_wait_may_have_no_timeout() {
    const DECADE: Duration = Duration::from_secs(10 * 365 * 86_400);
    everywhere(async |world| {
        let ([a, b], lock) = (world.join(["a", "b"]).await, Pool::lock("db"));
        let ask = begun(a.ask("b", "?").no_timeout()).await;
        let question = b.recv().await.unwrap();
        assert!(question.remaining() > Some(DECADE) && question.deadline().is_some());
        b.reply(&question, "!").await.unwrap();
        ask.await.unwrap();
        let held = a.acquire(&lock).await.unwrap();
        let next = begun(b.acquire(&lock).no_timeout()).await;
        drop(held);
        drop(next.await.unwrap());
    });
}
