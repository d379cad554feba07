//! The shape of the API: what crosses threads, what converts, and what a user's test can build.

use std::error::Error;
use std::future::pending;
use std::io::{self, ErrorKind};
use std::time::Instant;

use super::*;

fn is_send_and_sync<T: Send + Sync>(_: T) {}

/// This only has to compile.
#[expect(dead_code)]
fn futures_are_send_and_sync(
    command: fn() -> Command,
    adopted: fn() -> Adopted,
    running: &Running,
    report: &Report,
) {
    is_send_and_sync(command().run());
    is_send_and_sync(command().run_until(pending::<()>()));
    is_send_and_sync(adopted().into_future());
    is_send_and_sync(adopted().run_until(pending::<()>()));
    is_send_and_sync(running.wait());
    is_send_and_sync(running.wait_for(AGES));
    is_send_and_sync(running.cancel());
    is_send_and_sync(running.cancel_on(pending::<()>()));
    is_send_and_sync(running.shutdown());
    is_send_and_sync(running.pause());
    is_send_and_sync(running.chunks().next());
    is_send_and_sync(running.chunks().read(AGES, 1));
    is_send_and_sync(running.chunks().read_some(AGES, 1));
    is_send_and_sync(running.chunks().read_until("", AGES));
    is_send_and_sync(report.end_kept());
}

#[test]
fn handles_and_results_are_send_and_sync() {
    is_send_and_sync(None::<(Command, Adopted, Running, Chunks, PipedStdin, PipedStdout)>);
    is_send_and_sync(None::<(Report, Chunk, Excerpt, Output, Spill)>);
    is_send_and_sync(None::<(SpawnError, ReadError, WriteError)>);
}

#[test]
fn a_spawn_error_keeps_its_source_and_converts_with_its_kind() {
    let cases = [
        (Command::new("/"), ErrorKind::PermissionDenied),
        (Command::new("true").current_dir("/dev/null"), ErrorKind::NotADirectory),
        (Command::new("true").spill("/dev/null"), ErrorKind::InvalidInput),
        (Command::new("echo").arg("a\0b"), ErrorKind::InvalidInput),
    ];
    for (command, kind) in cases {
        let error = block_on(command.run()).unwrap_err();
        let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(source.kind(), kind, "{error}");

        let message = error.to_string();
        let converted = io::Error::from(error);
        assert_eq!(converted.kind(), kind);
        assert_eq!(converted.to_string(), message);
    }

    let missing = io::Error::from(block_on(Command::new("no-such-program").run()).unwrap_err());
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    assert!(matches!(missing.downcast(), Ok(SpawnError::NotFound { .. })));
}

#[test]
fn errors_that_are_built_match_real_ones() {
    let real = block_on(Command::new("no-such-program").run()).unwrap_err();
    assert_eq!(SpawnError::not_found("no-such-program").to_string(), real.to_string());

    let cause = || io::Error::from(ErrorKind::PermissionDenied);
    assert!(matches!(SpawnError::not_executable("a", cause()), SpawnError::NotExecutable { .. }));
    assert!(matches!(SpawnError::folder("a", cause()), SpawnError::Folder { .. }));
    assert!(matches!(SpawnError::spill("a", cause()), SpawnError::Spill { .. }));
    assert!(matches!(SpawnError::other("a", cause()), SpawnError::Other { .. }));

    block_on(async {
        let running = when_ready(Command::shell("echo broken; read").open_stdin()).await;
        let late = running.chunks().read_until("ready", Duration::ZERO).await;
        let built = ReadError::timed_out("ready", Duration::ZERO).with_latest_output("broken\n");
        assert_eq!(late, Err(built));

        running.close_stdin();
        let ended = running.chunks().read_until("ready", None).await;
        assert_eq!(ended, Err(ReadError::ended("ready").with_latest_output("broken\n")));
        assert_eq!(running.write("more"), Err(WriteError::Closed));
    });
    assert!(ReadError::ended("ready").with_missed(7).to_string().contains("7 bytes"));
}

#[test]
fn a_timeout_may_be_an_option() {
    let command = || Command::shell("sleep 0.1; echo done");
    assert_eq!(command().timeout(Some(AGES)).get_timeout(), AGES);
    assert_eq!(command().timeout(AGES).timeout(None).get_timeout(), Duration::MAX);
    assert!(command().timeout(None).deadline(Instant::now() + AGES).get_timeout() <= AGES);

    let instant = Duration::from_millis(1);
    check(&run(command().idle_timeout(instant).idle_timeout(None)), Outcome::Exited, "done\n");
    check(&run(Command::shell("sleep 60").idle_timeout(Some(instant))), Outcome::IdleTimedOut, "");

    block_on(async {
        let running = command().spawn().unwrap();
        assert_eq!(running.chunks().read(None, 99).await.text(), "done\n");
        assert!(running.wait_for(None).await.unwrap().success());

        let child = NativeCommand::new("true").spawn().unwrap();
        assert!(adopt(child).timeout(None).idle_timeout(Some(AGES)).await.unwrap().success());
    });
}
