//! Locks and slots.

use super::any_link::everywhere;
use super::over_a_socket::with_a_broker;
use super::*;

/// Each pool as `name: holders | queue`.
pub async fn pools(seen_by: &Session) -> Vec<String> {
    let graph = seen_by.graph().await.unwrap();
    let name = |id: &String| graph.sessions().iter().find(|it| it.id() == id).unwrap().to_string();
    let names = |ids: &[String]| ids.iter().map(name).collect::<String>();
    let show = |it: &PoolState| format!("{}: {}|{}", it.pool().name(), names(it.holders()), names(it.queue()));
    graph.pools().iter().map(show).collect()
}

/// A claim that the hub or the broker has seen.
pub async fn queued(by: &Session, pool: &Pool) -> Acquire {
    let claim = begun(by.acquire(pool)).await;
    by.graph().await.unwrap();
    claim
}

#[test]
fn slots_go_to_those_who_came_first_and_come_back_on_drop() {
    everywhere(async |world| {
        let ([a, b, c, d], pool) = (world.join(["a", "b", "c", "d"]).await, Pool::new("p", 2));
        let first = a.acquire(&pool).await.unwrap();
        let second = a.try_acquire(&pool).await.unwrap().unwrap();
        let (from_b, from_c, from_d) = (queued(&b, &pool).await, queued(&c, &pool).await, queued(&d, &pool).await);
        assert!(b.try_acquire(&pool).await.unwrap().is_none());
        assert_eq!(pools(&a).await, ["p: aa|bcd"]);

        drop((from_c, first));
        let from_b = from_b.await.unwrap();
        assert_eq!(pools(&c).await, ["p: ab|d"]);
        // Its slot comes, and is never picked up.
        drop(second);
        assert_eq!(pools(&a).await, ["p: bd|"]);
        drop((from_d, from_b));
        eventually(async || pools(&a).await.is_empty()).await;
    });
}

#[test]
fn a_session_that_is_closed_gives_its_slots_back_and_its_permit_knows() {
    everywhere(async |world| {
        let ([a, b], lock) = (world.join(["a", "b"]).await, Pool::lock("db"));
        let (mut permit, next) = (a.acquire(&lock).await.unwrap(), queued(&b, &lock).await);
        assert!(!permit.is_lost());
        a.close().await;
        assert_eq!(next.await.unwrap().pool(), &lock);
        assert!(permit.is_lost());
        assert_eq!(permit.lost().await, AskError::Closed);
    });
}

#[test]
fn a_wait_for_a_slot_times_out_and_leaves_the_queue() {
    everywhere(async |world| {
        let ([a, b], lock) = (world.join(["a", "b"]).await, Pool::lock("db"));
        let _permit = a.acquire(&lock).await.unwrap();
        let error = b.acquire(&lock).timeout(Duration::from_millis(50)).await.unwrap_err();
        assert_eq!(error.to_string(), r#"timed out: no slot of lock "db" within 50ms"#);
        assert_eq!(pools(&b).await, ["db: a|"]);
    });
}

#[test]
fn a_permit_holds_its_slot_after_its_sessions_last_handle() {
    everywhere(async |world| {
        let ([a, b], lock) = (world.join(["a", "b"]).await, Pool::lock("db"));
        let mut permit = a.acquire(&lock).await.unwrap();
        drop(a);
        let next = queued(&b, &lock).await;
        assert!(pools(&b).await == ["db: a|b"] && !permit.is_lost());
        drop(permit);
        let _permit = next.await.unwrap();
        eventually(async || b.sessions().await.unwrap().len() == 1).await;
    });
}

#[test]
fn parents_that_hold_every_slot_cannot_starve_their_children() {
    everywhere(async |world| {
        let [p1, p2, c1, c2] = world.join(["p1", "p2", "c1", "c2"]).await;
        let pool = Pool::new("workers", 2);
        let (_first, second) = (p1.acquire(&pool).await.unwrap(), p2.acquire(&pool).await.unwrap());
        let (_first_ask, (ask, job)) = (pending(&p1, &c1).await, pending(&p2, &c2).await);
        let waiting = queued(&c1, &pool).await;
        assert_eq!(
            c2.acquire(&pool).await.unwrap_err().to_string(),
            "Slot refused: it would deadlock (c2 → p2 → c2). c2 waits for pool \"workers\", held by \
             p1, p2; p2 asks c2. Give the slot back while waiting, or take all slots in one order."
        );
        let children = async {
            drop(waiting.await.unwrap());
            let _permit = c2.acquire(&pool).await.unwrap();
            c2.reply(&job, "done").await.unwrap();
        };
        let ((reply, again), ()) = zip(second.release_during(ask), children).await;
        let _again = again.unwrap();
        assert_eq!((reply.unwrap().text(), pools(&p2).await), ("done", vec!["workers: p1p2|".into()]));
    });
}

#[test]
fn whichever_wait_completes_the_deadlock_is_refused() {
    everywhere(async |world| {
        let ([a, b, c], lock) = (world.join(["a", "b", "c"]).await, Pool::lock("db"));
        let _permit = a.acquire(&lock).await.unwrap();
        assert_eq!(cycle(a.acquire(&lock).await), "a → a");
        let _waiting = queued(&b, &lock).await;
        assert_eq!(cycle(a.wait_for("b").await), "a → b → a");
        assert_eq!(cycle(a.wait_for_any(["b"]).await), "a → b → a");
        let Err(AskError::Deadlock { cycle, .. }) = a.ask("b", "?").await else { panic!() };
        let [Dependency::Ask, Dependency::Slot { holders, .. }] = cycle.dependencies() else { panic!() };
        assert_eq!(holders, &[a.me().clone()]);

        // b would get the lock first, and still be waiting for c.
        let _wait = b.wait_for("c").await.unwrap();
        let refusal = c.acquire(&lock).await.unwrap_err().to_string();
        assert!(refusal.contains("held by a, behind b; b waits for c."), "{refusal}");
    });
}

#[test]
fn a_pool_has_one_size_while_it_is_in_use() {
    everywhere(async |world| {
        let [a] = world.join(["a"]).await;
        let permit = a.acquire(&Pool::new("p", 2)).await.unwrap();
        for (name, slots, words) in [("p", 3, "2, not 3"), ("q", 0, "from 1"), ("q", usize::MAX, "65536"), ("", 1, "blank")] {
            let error = a.acquire(&Pool::new(name, slots)).await.unwrap_err();
            assert!(matches!(&error, AskError::InvalidPool { reason, .. } if reason.contains(words)), "{error}");
        }
        drop(permit);
        drop(a.acquire(&Pool::new("p", 3)).await.unwrap());
    });
}

#[test]
fn a_graph_shows_every_holder_of_a_large_pool() {
    everywhere(async |world| {
        let ([a, b], pool) = (world.join(["a", "b"]).await, Pool::new("p", 40));
        let (mut permits, mut claims) = (Vec::new(), Vec::new());
        for _ in 0..40 {
            permits.push(a.acquire(&pool).await.unwrap());
        }
        for _ in 0..17 {
            claims.push(begun(b.acquire(&pool)).await);
        }
        assert_eq!(pools(&b).await, [format!("p: {}|{}", "a".repeat(40), "b".repeat(17))]);
    });
}

#[test]
fn each_scope_has_its_own_pools() {
    with_a_broker(async |world| {
        let ([a], place) = (world.join(["a"]).await, Place::in_folder(&world.folder));
        let apart = Session::builder(Settings::from(place).with_scope("apart")).name("b");
        let b = apart.connect().await.unwrap();
        let _held = (a.acquire(&Pool::lock("p")).await.unwrap(), b.acquire(&Pool::new("p", 2)).await.unwrap());
        assert_eq!([pools(&a).await, pools(&b).await], [["p: a|"], ["p: b|"]]);
    });
}

#[test]
fn a_holder_and_a_waiter_outlast_a_restart() {
    with_a_broker(async |world| {
        let ([b], lock) = (world.join(["b"]).await, Pool::lock("db"));
        let a = world.builder().name("a").one_shot().connect().await.unwrap();
        let (mut permit, next) = (a.task().acquire(&lock).await.unwrap(), queued(&b, &lock).await);
        world.broker = None;
        world.broker = Some(serve(world.folder.path()));

        let [c] = world.join(["c"]).await;
        eventually(async || pools(&c).await == ["db: a|b"] && a.sessions().await.is_ok()).await;
        assert!(c.graph().await.unwrap().sessions().contains(a.me()) && !permit.is_lost());
        drop(permit);
        drop(next.await.unwrap());
    });
}

#[test]
fn a_slot_that_was_given_back_while_no_broker_ran_is_free_and_the_other_is_not() {
    with_a_broker(async |world| {
        let ([a, b], [one, two]) = (world.join(["a", "b"]).await, ["1", "2"].map(Pool::lock));
        let (first, _second) = (a.acquire(&one).await.unwrap(), a.acquire(&two).await.unwrap());
        world.broker = None;
        drop(first);
        world.broker = Some(serve(world.folder.path()));
        eventually(async || b.graph().await.is_ok() && pools(&b).await == ["2: a|"]).await;
    });
}

#[test]
fn a_holder_without_a_lease_is_told_if_no_broker_comes_back() {
    with_a_broker(async |world| {
        // As at the far end of a tunnel, the socket is not in the broker's folder.
        let socket = Place::in_folder(&world.folder).socket().to_owned();
        #[cfg(unix)]
        let elsewhere = tempfile::tempdir().unwrap();
        #[cfg(unix)]
        let socket = {
            std::os::unix::fs::symlink(socket, elsewhere.path().join("broker.sock")).unwrap();
            elsewhere.path().join("broker.sock")
        };
        let a = Session::builder(Place::at_socket(socket)).connect().await.unwrap();
        let mut permit = a.acquire(&Pool::lock("db")).await.unwrap();
        world.broker = None;
        let why = permit.lost().await.to_string();
        assert!(why.starts_with(r#"the slot of lock "db" was lost: the broker"#), "{why}");
    });
}

#[test]
fn no_slot_is_granted_that_the_next_broker_would_not_know_of() {
    with_a_broker(async |world| {
        let ([a], marker) = (world.join(["a"]).await, world.folder.path().join("slots-held"));
        std::fs::create_dir(&marker).unwrap();
        let error = a.acquire(&Pool::lock("db")).await.unwrap_err();
        assert!(error.to_string().contains("cannot note on its disk"), "{error}");
        std::fs::remove_dir(&marker).unwrap();
        let permit = a.acquire(&Pool::lock("db")).await.unwrap();
        assert!(marker.exists());
        drop(permit);
        assert!(pools(&a).await.is_empty() && !marker.exists());
    });
}
