//! The Session API on real sockets and in process. One suite, compiled once for each runtime.

#![allow(clippy::duplicate_mod)]

mod support;

#[path = "suite"]
mod on_smol {
    use smol::block_on;
    use unwedge_smol as unwedge;

    use crate::on_tokio::serve as serve_on_the_other_runtime;

    include!("suite/mod.rs");
}

#[path = "suite"]
mod on_tokio {
    use unwedge_tokio as unwedge;

    use crate::on_smol::serve as serve_on_the_other_runtime;

    fn block_on<F: Future>(test: F) -> F::Output {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test)
    }

    include!("suite/mod.rs");

    #[tokio::test(start_paused = true)]
    async fn the_time_left_follows_paused_time() {
        let [a, b] = World::hub().join(["a", "b"]).await;
        tokio::time::sleep(Duration::from_secs(600)).await;
        let _ask = begun(a.ask("b", "?").timeout(Duration::from_secs(5))).await;
        let job = b.recv().await.unwrap();
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(job.remaining(), Some(Duration::from_secs(3)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_hub_has_a_default_timeout_that_each_wait_can_lift() {
        let (hour, lock) = (Duration::from_secs(3600), Pool::lock("db"));
        let hub = Hub::new().ask_timeout(hour);
        let [a, b] = ["a", "b"].map(|name| hub.join(name).unwrap());
        assert!(
            matches!(a.ask("b", "?").await, Err(AskError::TimedOut { after, .. }) if after == hour)
        );
        let _held = b.acquire(&lock).await.unwrap();
        let waits = zip(a.ask("b", "?").no_timeout(), a.acquire(&lock).no_timeout());
        let mut waits = Box::pin(waits);
        assert!(tokio::time::timeout(10_000 * hour, &mut waits).await.is_err());
        assert_eq!((hub.graph().edges().len(), hub.graph().pools()[0].queue().len()), (1, 1));
    }

    #[test]
    fn a_runtime_that_shuts_down_closes_its_sessions() {
        let world = World::socket(serve);
        let [a, _b] = block_on(world.join(["a", "b"]));
        assert!(a.is_closed());
        assert_eq!(block_on(a.ask("b", "still there?")).unwrap_err(), AskError::Closed);
    }
}
