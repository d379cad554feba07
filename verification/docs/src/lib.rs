//! Compiles every Rust block of the README and the docs. It runs the README's, and each that opens
//! its page.

/// The README's blocks are whole programs.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

/// A block of the docs is the body of an async function that returns a `Result`. What a page takes
/// for granted is imported here, or is among the variables in `build.rs`.
#[cfg(test)]
#[allow(unused, reason = "a fragment need not use what it makes or is given")]
mod pages {
    use std::error::Error;
    use std::process::Stdio;
    use std::time::Duration;

    use rmcp::ServiceExt;
    use unwedge_tokio::*;

    type Fallible = Result<(), Box<dyn Error>>;

    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}
