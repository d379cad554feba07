//! Macros for the documentation that both adapters share.

/// The first and the last lines of a doc example that is tested on both runtimes.
///
/// Write `#[doc = example!(start)]`, then the example's lines, then `#[doc = example!(end)]`. The
/// hidden lines make the example the body of a macro `on!`, which wraps it in an async block with one
/// adapter's names imported, and then run that block on tokio and on smol. The example can use `?`,
/// and can start an async task with `$spawn`.
macro_rules! example {
    (start) => {
        "\n```\n# macro_rules! on { ($adapter:ident, $spawn:expr) => { async { use {std::time::*, $adapter::*};"
    };
    (end) => {
        "# Ok::<_, Box<dyn std::error::Error>>(()) } } }
# tokio::runtime::Runtime::new().unwrap().block_on(on!(unwedge_tokio, tokio::spawn)).unwrap();
# smol::block_on(on!(unwedge_smol, |task| smol::spawn(task).detach())).unwrap();\n```"
    };
}

/// Internal: the part of an adapter's front page that does not depend on its runtime.
#[doc(hidden)]
#[macro_export]
macro_rules! overview {
    () => {
        "
| To | Start at | Needs |
| --- | --- | --- |
| Run a process that cannot hang | [`Command`], [`Running`] | |
| Keep a folder and variables between commands | [`Shell`] | Unix |
| Find out why a process is stuck | [`Report::diagnosis`], [`Running::why`], [`why`] | Linux; macOS tells less |
| Talk to a server, a REPL or a terminal | [`Command::spawn_piped`], [`Command::pty`], [`Running::write`], [`Chunks`] | Unix for a terminal |
| Bound a child process that you have spawned | [`adopt`] | Unix, and the default `adopt` feature |
| Ask in one process, with deadlocks refused | [`Hub`], [`Session`] | |
| Share locks and slots, in the same graph | [`Pool`], [`Session::acquire`] | |
| Run tool calls in parallel, or answer while waiting | [`Session::task`], [`Session::background_task`] | |
| Ask between processes | [`Session::connect`], [`Broker`] | The default `broker` feature |

These pages show a parameter `R`, the runtime. This crate fills it in: write `Session`, not
`Session<R>`. Their examples run in an async function, with this crate's names imported."
    };
}
