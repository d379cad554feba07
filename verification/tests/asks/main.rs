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

    #[test]
    fn a_runtime_that_shuts_down_closes_its_sessions() {
        let world = World::socket(serve);
        let [a, _b] = block_on(world.join(["a", "b"]));
        assert!(a.is_closed());
        assert_eq!(block_on(a.ask("b", "still there?")).unwrap_err(), AskError::Closed);
    }
}
