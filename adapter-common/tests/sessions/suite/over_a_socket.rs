//! What only a broker has: mail, reconnecting, one-shot clients and scopes.

#[cfg(unix)]
use std::{io::Read, io::Write, os::unix::net::UnixListener};

use super::*;

pub fn with_a_broker(case: impl AsyncFnOnce(&mut World)) {
    block_on(bounded(case(&mut World::socket(serve))));
}

#[test]
fn sessions_come_back_under_their_ids_and_declare_their_waits_again() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let _wait = a.wait_for("b").await.unwrap();
        let (ask, _unanswered) = pending(&a, &b).await;
        world.broker = None;
        assert_eq!(ask.await.unwrap_err(), AskError::BrokerLost);
        assert_eq!(a.send("b", "anyone?").await, Err(AskError::BrokerLost));

        world.broker = Some(serve(world.folder.path()));
        let [watcher] = world.join(["watcher"]).await;
        eventually(async || edges(&watcher).await == ["a~b"]).await;
        let graph = watcher.graph().await.unwrap();
        assert!(graph.sessions().contains(a.me()) && graph.sessions().contains(b.me()));
    });
}

#[test]
fn mail_is_kept_until_it_has_been_read() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        b.close().await;
        assert!(matches!(a.ask("b", "?").await, Err(AskError::NotConnected { .. })));
        for text in ["one", "two"] {
            assert_eq!(a.send("b", text).await, Ok(Delivery::Queued));
        }
        let [b] = world.join(["b"]).await;
        assert_eq!(b.recv().await.unwrap().text(), "one");
        b.close().await;
        assert_eq!(a.send("b", "three").await, Ok(Delivery::Queued), "two runs of b are one b");

        // Two and three reach this session, and are offered again after the restart.
        let [b] = world.join(["b"]).await;
        eventually(async || b.unread() == 2).await;
        world.broker = None;
        world.broker = Some(serve(world.folder.path()));
        eventually(async || b.sessions().await.is_ok() && a.sessions().await.is_ok()).await;
        a.send("b", "four").await.unwrap();
        for text in ["two", "three", "four"] {
            assert_eq!(b.recv().await.unwrap().text(), text);
        }
        b.close().await;
        world.broker = None;
        assert_eq!(std::fs::read_dir(world.folder.path().join("mail")).unwrap().count(), 0);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn mail_that_cannot_be_synced_is_refused() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        b.close().await;
        // The draft takes every write, and then its sync fails.
        let mail = world.folder.path().join("mail");
        std::fs::create_dir(&mail).unwrap();
        std::os::unix::fs::symlink("/dev/null", mail.join(".tmp")).unwrap();
        let sent = a.send("b", "unsafe").await;
        assert!(matches!(sent, Err(AskError::Limit { .. })), "{sent:?}");
        assert_eq!(a.send("b", "safe").await, Ok(Delivery::Queued));
    });
}

#[test]
fn an_answer_waits_for_an_asker_that_has_left() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let (ask, question) = pending(&a, &b).await;
        a.close().await;
        eventually(async || edges(&b).await.is_empty()).await;
        assert_eq!(b.reply(&question, "for later").await, Ok(Delivery::Queued));
        let [a] = world.join(["a"]).await;
        let answer = a.recv().await.unwrap();
        assert_eq!((answer.text(), answer.reply_to()), ("for later", Some(&ask.id())));
    });
}

#[test]
fn a_one_shot_client_is_unlisted_and_speaks_for_its_parent() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let tool = world.builder().one_shot().connect().await.unwrap();
        let _parent = tool.awaited_by("a").await.unwrap();
        let (ask, question) = pending(&tool, &b).await;
        assert_eq!((question.from().name(), question.from().is_one_shot()), (Some("a"), true));
        assert_eq!(b.sessions().await.unwrap().len(), 2);
        assert_eq!(cycle(b.ask("a", "?").await), "b → a → b");
        assert_eq!(cycle(tool.ask("a", "?").await), "a → a");

        tool.close().await;
        drop(ask);
        b.unwanted(&question).await;
        assert!(matches!(b.send(tool.me().id(), "?").await, Err(AskError::NotFound { .. })));
        assert!(edges(&a).await.is_empty());
    });
}

#[test]
fn a_session_whose_id_is_taken_closes_instead_of_fighting_back() {
    with_a_broker(async |world| {
        let old = world.builder().id("fixed").connect().await.unwrap();
        let new = world.builder().id("fixed").connect().await.unwrap();
        old.closed().await;
        assert_eq!(new.sessions().await.unwrap().len(), 1);
    });
}

#[test]
fn scopes_and_shared_names_limit_who_can_be_reached() {
    with_a_broker(async |world| {
        let [a, _one, _other] = world.join(["a", "twin", "Twin"]).await;
        assert!(matches!(a.ask("twin", "?").await, Err(AskError::Ambiguous { .. })));
        let settings = Settings::from(Place::in_folder(&world.folder)).with_scope("elsewhere");
        let stranger = Session::builder(settings).connect().await.unwrap();
        assert!(matches!(
            stranger.send("a", "?").await,
            Err(AskError::NotFound { suggestion: None, .. })
        ));
        assert_eq!(stranger.graph().await.unwrap().sessions().len(), 1);
    });
}

#[test]
fn a_message_that_outgrows_a_frame_is_refused_and_the_session_lives() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        for size in [2 << 20, (1 << 20) - 300] {
            assert!(matches!(a.send("b", "x".repeat(size)).await, Err(AskError::TooLarge { .. })));
        }
        let text = "é\"\n\0😀".repeat(50_000);
        a.send("b", &text).await.unwrap();
        assert!(b.recv().await.unwrap().text() == text);
    });
}

#[test]
fn the_library_starts_no_broker_unless_told_and_a_folder_has_only_one() {
    with_a_broker(async |world| {
        let place = Place::in_folder(&world.folder);
        assert!(matches!(Broker::bind(place.clone()).await, Err(BindError::AlreadyRunning { .. })));
        world.broker = None;
        assert!(matches!(world.builder().connect().await, Err(ConnectError::NoBroker { .. })));
        let missing =
            world.builder().broker_command("/no/such/program", ["broker"]).connect().await;
        let cause = if cfg!(windows) { "entity not found" } else { "No such file" };
        assert!(missing.unwrap_err().to_string().contains(&format!("/no/such/program: {cause}")));
        let idle = Broker::builder(place).exit_when_idle(Duration::from_millis(1));
        idle.bind().await.unwrap().run().await;
        assert!(!world.folder.path().join("broker.sock").exists());
    });
}

/// A stock broker that registers one client, says `then` once that has sent anything, and after
/// that is frozen. It returns all that it was sent.
#[cfg(unix)]
fn scripted_broker(
    world: &World,
    then: fn(&str) -> Vec<String>,
) -> std::thread::JoinHandle<Vec<String>> {
    let listener = UnixListener::bind(world.folder.path().join("broker.sock")).unwrap();
    std::thread::spawn(move || {
        let (mut client, mut heard, mut length) =
            (listener.accept().unwrap().0, Vec::new(), [0; 4]);
        while client.read_exact(&mut length).is_ok() {
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            client.read_exact(&mut frame).unwrap();
            let frame: serde_json::Value = serde_json::from_slice(&frame).unwrap();
            let answers = match heard.len() {
                0 => vec![r#"{"type":"registered","sessionId":"me"}"#.into()],
                1 => then(frame["message"]["id"].as_str().unwrap()),
                _ => vec![],
            };
            assert!(frame.get("timeoutMs").is_none());
            heard.push(frame["type"].as_str().unwrap().to_owned());
            for answer in answers {
                client
                    .write_all(&[&(answer.len() as u32).to_be_bytes(), answer.as_bytes()].concat())
                    .unwrap();
            }
        }
        heard
    })
}

#[test]
#[cfg(unix)]
fn the_deadline_is_our_own_and_pi_intercoms_broker_hears_only_its_own_frames() {
    let world = World::hub();
    let broker = scripted_broker(&world, |_| vec![]);
    block_on(bounded(async {
        let a = world.builder().connect().await.unwrap();
        let mut ask = a.ask("b", "?").timeout(Duration::from_millis(50));
        ask.release();
        assert!(matches!(ask.await, Err(AskError::TimedOut { .. })));
        assert_eq!(a.wait_for("b").await.unwrap_err(), AskError::Unsupported);
        assert_eq!(a.graph().await.unwrap_err(), AskError::Unsupported);
        assert_eq!(a.acquire(&Pool::lock("db")).await.unwrap_err(), AskError::Unsupported);
        a.close().await;
    }));
    assert_eq!(broker.join().unwrap(), ["register", "send", "cancel_ask", "unregister"]);
}

#[test]
#[cfg(unix)]
fn a_reply_that_overtakes_the_verdict_is_kept() {
    let world = World::hub();
    let broker = scripted_broker(&world, |id| {
        let content =
            r#"{"text":"cut \ud83d","attachments":[{"type":"file","name":"n","content":"c"}]}"#;
        let reply = format!(r#"{{"id":"r","timestamp":1.5,"replyTo":"{id}","content":{content}}}"#);
        vec![
            r#"{"type":"from_a_later_version"}"#.into(),
            format!(r#"{{"type":"message","from":{{"id":"b"}},"message":{reply}}}"#),
            format!(r#"{{"type":"delivered","messageId":"{id}"}}"#),
        ]
    });
    block_on(bounded(async {
        let a = world.builder().connect().await.unwrap();
        let reply = a.ask("b", "?").await.unwrap();
        assert_eq!((reply.text(), reply.attachments()[0].content()), ("cut \u{fffd}", "c"));
        a.close().await;
    }));
    broker.join().unwrap();
}

/// On macOS, a broker whose queue of connections is full refuses them, as a dead one does.
#[test]
#[cfg(unix)]
fn a_socket_that_refuses_while_the_lock_is_held_has_a_broker() {
    let folder = tempfile::tempdir().unwrap();
    let (place, path) = (Place::in_folder(folder.path()), |name| folder.path().join(name));
    drop(UnixListener::bind(place.socket()).unwrap());
    std::fs::write(path("broker.pid"), "4242").unwrap();
    let lock = std::fs::File::create(path("broker.lock")).unwrap();
    assert_eq!(place.broker_pid(), None);

    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).unwrap();
    assert_eq!(place.broker_pid(), Some(4242));
    block_on(bounded(async {
        let mut connect = Box::pin(Session::builder(place.clone()).connect());
        assert!(futures_lite::future::poll_once(&mut connect).await.is_none(), "it gave up");
        rustix::fs::flock(&lock, rustix::fs::FlockOperation::Unlock).unwrap();
        let _broker = serve(folder.path());
        connect.await.unwrap();
    }));
}
