//! Runs and the commands on Windows, with `unruly.rs` as their badly behaved child. `.ci/windows` runs these
//! under wine.

#![cfg(windows)]
#![allow(clippy::duplicate_mod)]

mod asks;
mod mcp;
mod setup;
mod support;
mod trees;

#[path = "."]
mod on_smol {
    use smol::block_on;
    use smol::io::{AsyncReadExt, AsyncWriteExt};
    use unwedge_smol as unwedge;

    mod runs;
}

#[path = "."]
mod on_tokio {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use unwedge_tokio as unwedge;

    fn block_on<F: Future>(test: F) -> F::Output {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test)
    }

    mod runs;
}
