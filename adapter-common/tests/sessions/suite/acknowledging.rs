//! Taking a message and acknowledging it later, and what its sender hears otherwise.

use super::any_link::everywhere;
use super::over_a_socket::with_a_broker;
use super::*;

async fn send_all(from: &Session, to: &str, texts: &[&str]) {
    for text in texts {
        assert_eq!(from.send(to, *text).await, Ok(Delivery::Delivered));
    }
}

async fn next(session: &Session, text: &str, attempt: u32) -> Taken {
    let taken = session.take().await.unwrap();
    assert_eq!((taken.text(), taken.attempt()), (text, attempt));
    taken
}

#[test]
fn what_is_not_acknowledged_returns_to_its_place() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        send_all(&a, "b", &["1", "2", "3", "4"]).await;
        let [one, two, three] = [next(&b, "1", 1).await, next(&b, "2", 1).await, next(&b, "3", 1).await];
        drop(one);
        two.ack();
        three.put_back();
        for (text, attempt) in [("1", 2), ("3", 1), ("4", 1)] {
            next(&b, text, attempt).await.ack();
        }
        assert!(b.try_take().is_none());
    });
}

#[test]
fn after_five_attempts_the_sender_is_told_and_the_next_message_comes() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let sending = a.send("b", "poison").no_wake();
        let id = sending.id();
        sending.await.unwrap();
        send_all(&a, "b", &["next"]).await;
        for attempt in 1..=5 {
            assert!(!next(&b, "poison", attempt).await.should_wake());
        }
        assert!(b.recv().await.unwrap().should_wake());
        let news = a.undelivered().await.unwrap();
        assert_eq!((news.id(), news.to()), (&id, b.me()));
        a.close().await;
        assert_eq!(a.undelivered().await, None);
    });
}

#[test]
fn after_five_attempts_an_ask_fails_unless_it_was_answered() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let answered = a.ask("b", "answered").released();
        let first = next(&b, "answered", 1).await;
        b.reply(&first, "yes").await.unwrap();
        assert_eq!(answered.await.unwrap().text(), "yes");
        drop(first);
        for attempt in 2..=5 {
            drop(next(&b, "answered", attempt).await);
        }
        let poison = a.ask("b", "poison").released();
        for attempt in 1..=5 {
            drop(next(&b, "poison", attempt).await);
        }
        let Err(AskError::Failed { reason, .. }) = poison.await else { panic!("it did not fail") };
        assert!(reason.contains("taken too often"), "{reason}");
        assert!(a.try_recv().is_none());
    });
}

#[test]
fn a_handle_does_not_print_what_is_unread() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        send_all(&a, "b", &["first", "secret"]).await;
        let taken = next(&b, "first", 1).await;
        b.peek_waking().await.unwrap();
        let printed = format!("{a:?} {b:?} {taken:?} {:?}", b.wait_for("a").await);
        assert!(printed.contains("first") && !printed.contains("secret"), "{printed}");
    });
}

#[test]
fn a_hub_keeps_nothing_and_says_so() {
    block_on(bounded(async {
        let [a, b] = World::hub().join(["a", "b"]).await;
        assert_eq!(a.send("b", "x").durable().await, Err(AskError::Unsupported));
        send_all(&a, "b", &["unread"]).await;
        drop(b);
        assert!(a.undelivered().await.unwrap().reason().contains("keeps no mail"));
    }));
}

#[test]
fn what_was_only_taken_becomes_mail_and_its_attempts_outlast_the_broker() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        send_all(&a, "b", &["done", "begun", "unread"]).await;
        next(&b, "done", 1).await.ack();
        let _begun = next(&b, "begun", 1).await;
        b.close().await;
        assert!(b.take().await.is_none(), "it would be handled twice");
        world.broker = None;
        world.broker = Some(serve(world.folder.path()));

        let [a, b] = world.join(["a2", "b"]).await;
        a.send("b", "last").await.unwrap();
        next(&b, "begun", 2).await.ack();
        next(&b, "unread", 1).await.ack();
        next(&b, "last", 1).await.ack();
    });
}

#[test]
fn a_message_that_is_held_across_a_restart_does_not_come_twice() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        send_all(&a, "b", &["held", "acknowledged meanwhile"]).await;
        let (held, other) = (next(&b, "held", 1).await, next(&b, "acknowledged meanwhile", 1).await);
        world.broker = None;
        other.ack();
        world.broker = Some(serve(world.folder.path()));
        eventually(async || b.sessions().await.is_ok() && a.sessions().await.is_ok()).await;
        held.ack();
        send_all(&a, "b", &["last"]).await;
        next(&b, "last", 1).await.ack();
        b.close().await;
        world.broker = None;
        assert_eq!(std::fs::read_dir(world.folder.path().join("mail")).unwrap().count(), 0);
    });
}

#[test]
fn sends_to_a_one_shot_client_that_closes_are_refused_or_reported() {
    with_a_broker(async |world| {
        let ([a], passing) = (world.join(["a"]).await, world.builder().one_shot().connect().await.unwrap());
        let send = || a.send(passing.me().id(), "x".repeat(2000));
        assert!(matches!(send().durable().await, Err(AskError::NotFound { .. })));
        let (mut accepted, mut in_flight) = (Vec::new(), Vec::new());
        for number in 0..600 {
            let mut sending = send();
            in_flight.push((sending.id(), poll_once(&mut sending).await, sending));
            if number == 300 {
                poll_once(std::pin::pin!(passing.close())).await;
            }
        }
        for (id, early, sending) in in_flight {
            match if let Some(verdict) = early { verdict } else { sending.await } {
                Ok(Delivery::Delivered) => accepted.push(id),
                verdict => assert!(matches!(verdict, Err(AskError::NotFound { .. })), "{verdict:?}"),
            }
        }
        for id in accepted {
            assert_eq!(a.undelivered().await.unwrap().id(), &id);
        }
        assert!(matches!(send().await, Err(AskError::NotFound { .. })));
    });
}
