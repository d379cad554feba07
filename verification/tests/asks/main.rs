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

    #[test]
    fn a_runtime_that_shuts_down_closes_its_sessions() {
        let world = World::socket(serve);
        let [a, _b] = block_on(world.join(["a", "b"]));
        assert!(a.is_closed());
        assert_eq!(block_on(a.ask("b", "still there?")).unwrap_err(), AskError::Closed);
    }
}
