//! The shape of the API: auto traits, argument types, and errors that tests can build.

use std::borrow::Cow;

use super::any_link::everywhere;
use super::*;

fn assert_type<T: Send + Sync + 'static>() {}

fn assert_value(_: impl Send + Sync) {}

#[test]
fn every_handle_is_send_and_sync() {
    assert_type::<(Hub, Session, SessionBuilder, Broker, BrokerBuilder)>();
    assert_type::<(Ask, Released, AskAny, Sending, Acquire, Messages)>();
    assert_type::<(WaitGuard, Permit, Call, Message, Taken, Undelivered)>();
    assert_type::<(AskError, JoinError, ConnectError, BindError)>();
}

/// It is enough that this compiles.
#[expect(dead_code)]
fn every_future_is_send_and_sync(
    session: Session,
    message: Message,
    mut ask: Ask,
    mut wait: WaitGuard,
    mut permit: Permit,
    broker: Broker,
    settings: Settings,
) {
    assert_value(Session::connect("name"));
    assert_value(Session::builder(settings.clone()).connect());
    assert_value(Broker::bind(settings.clone()));
    assert_value(Broker::builder(settings).bind());
    assert_value(broker.run());

    assert_value((session.recv(), session.take(), session.peek_waking(), session.undelivered()));
    assert_value((session.reply(&message, ""), session.fail(&message, "")));
    assert_value(session.unwanted(&message));
    assert_value((session.wait_for("a"), session.wait_for_any(["a", "b"])));
    assert_value((session.awaited_by("a"), session.awaited_by_call("id")));
    assert_value(session.try_acquire(permit.pool()));
    assert_value((session.sessions(), session.graph(), session.broker_status()));
    assert_value((session.close(), session.closed()));

    assert_value((ask.block(), wait.ended(), permit.lost()));
    assert_value(permit.release_during(ask));
}

#[test]
fn every_kind_of_string_and_a_peer_name_a_session() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let name = String::from("b");
        let sends = [
            a.send("b", ""),
            a.send(&name, ""),
            a.send(Cow::from("b"), ""),
            a.send(name, ""),
            a.send(b.me(), ""),
            a.send(b.me().clone(), ""),
        ];
        for sending in sends {
            assert_eq!(sending.await, Ok(Delivery::Delivered));
        }

        assert_eq!(a.wait_for(b.me()).await.unwrap().peer(), b.me());
        assert_eq!(a.awaited_by(b.me()).await.unwrap().peer(), b.me());
        assert_eq!(a.wait_for_any([b.me()]).await.unwrap().peer(), b.me());
        let _ask = begun(a.ask(b.me(), "?")).await;
        assert_eq!(edges(&a).await, ["a>b"]);
        assert_eq!(cycle(b.ask_any([a.me()], "?").await), "b → a → b");
    });
}

#[test]
fn a_peer_is_not_a_newcomer_with_its_name() {
    let world = World::hub();
    block_on(bounded(async {
        let [a, first] = world.join(["a", "b"]).await;
        let peer = first.me().clone();
        drop(first);
        let [second] = world.join(["b"]).await;

        let refused = a.send(&peer, "").await;
        assert_eq!(refused, Err(AskError::has_left(peer.id())));
        assert_eq!(second.unread(), 0);
    }));
}

#[test]
fn a_timeout_may_be_an_option() {
    const DECADE: Duration = Duration::from_secs(10 * 365 * 86_400);
    everywhere(async |world| {
        let [a, b, c] = world.join(["a", "b", "c"]).await;
        let _unlimited = begun(a.ask("b", "?").timeout(None)).await;
        assert!(b.recv().await.unwrap().remaining() > Some(DECADE));
        let _unlimited = begun(a.ask_any(["b"], "?").timeout(None)).await;

        let hour = Duration::from_secs(3600);
        let _limited = begun(a.ask("c", "?").timeout(Some(hour))).await;
        let job = c.recv().await.unwrap();
        let _passed_on = begun(c.ask("c", "?").timeout(job.remaining()).released()).await;
        let remaining = c.recv().await.unwrap().remaining().unwrap();
        assert!(remaining.abs_diff(hour) < Duration::from_secs(100), "{remaining:?}");

        let lock = Pool::lock("db");
        let _held = b.acquire(&lock).timeout(None).await.unwrap();
        let moment = Duration::from_millis(1);
        let error = c.acquire(&lock).timeout(Some(moment)).await.unwrap_err();
        assert_eq!(error, AskError::timed_out(moment, Some(lock)));
    });
}

#[test]
fn a_hubs_default_timeout_may_be_none() {
    let hub = Hub::new().ask_timeout(None);
    let [a, b] = ["a", "b"].map(|name| hub.join(name).unwrap());
    let _ask = a.ask("b", "?").released();
    assert!(b.try_recv().unwrap().remaining() > Some(1000 * DEFAULT_ASK_TIMEOUT));
}

#[test]
fn the_errors_that_a_test_builds_equal_the_real_ones() {
    let hub = Hub::new();
    let [a, b] = ["planner", "worker"].map(|name| hub.join(name).unwrap());
    assert_eq!(hub.join("worker").unwrap_err(), JoinError::name_taken("worker"));

    block_on(bounded(async {
        let misspelt = a.ask("workr", "?").await.unwrap_err();
        assert_eq!(misspelt, AskError::not_found("workr", Some("worker".into())));

        let (ask, question) = pending(&a, &b).await;
        let peers = [&b, &a].map(|it| Peer::new(it.me().id(), it.me().to_string()));
        let cycle = Cycle::new(peers.into(), vec![Dependency::Ask; 2]);
        assert_eq!(b.ask("planner", "?").await.unwrap_err(), AskError::deadlock(cycle));
        b.fail(&question, "no").await.unwrap();
        assert_eq!(ask.await.unwrap_err(), AskError::failed(b.me().clone(), "no"));

        let (ask, _question) = pending(&a, &b).await;
        b.close().await;
        assert_eq!(ask.await.unwrap_err(), AskError::peer_left(b.me().clone()));
    }));
}
