//! The handle on a running process.

use super::*;

async fn next_data(chunks: &mut Chunks) -> (Stream, String) {
    match chunks.next().await {
        Some(Chunk::Data { stream, bytes, .. }) => (stream, String::from_utf8(bytes).unwrap()),
        other => panic!("expected data, not {other:?}"),
    }
}

#[test]
fn chunks_come_live_and_split_no_character() {
    let site = Site::new();
    let script =
        r"printf 'a\342\202'; until [ -e go ]; do sleep 0.01; done; printf '\254'";
    block_on(async {
        let running = site.shell(script).spawn().unwrap();
        let mut chunks = running.chunks();
        assert_eq!(next_data(&mut chunks).await, (Stream::Stdout, "a".into()));
        assert_eq!((running.stdout().total(), running.is_finished()), (3, false));
        std::fs::write(site.path("go"), "").unwrap();
        check(&running.wait().await, Outcome::Exited, "a€");
        assert_eq!(next_data(&mut chunks).await, (Stream::Stdout, "€".into()));
        assert_eq!(chunks.next().await, None);
    });
}

#[test]
fn a_late_reader_gets_the_chunks_in_the_order_in_which_they_were_read() {
    block_on(async {
        let script = "for n in 1 2 3 4; do read; echo $n >&$((2 - n % 2)); done";
        let running = Command::shell(script).open_stdin().spawn().unwrap();
        let mut early = running.chunks();
        for _ in 0..4 {
            running.write("\n").unwrap();
            early.next().await.unwrap();
        }
        let late = futures_lite::StreamExt::map(running.chunks(), |chunk| match chunk {
            Chunk::Data { stream, bytes, .. } => format!("{stream:?} {}", bytes[0] as char),
            other => panic!("{other:?}"),
        });
        let late: Vec<_> = futures_lite::StreamExt::collect(late).await;
        assert_eq!(late, ["Stdout 1", "Stderr 2", "Stdout 3", "Stderr 4"]);
    });
}

#[test]
fn a_slow_reader_stalls_nothing_and_is_told_what_it_missed() {
    let site = Site::new();
    block_on(async {
        let running = site.shell("seq 999999").max_output(12).spawn().unwrap();
        let (mut chunks, mut heads) = (running.chunks(), running.chunks().head_only());
        assert!(running.wait().await.success());
        assert_eq!(next_data(&mut chunks).await.1, "1\n2\n3\n");
        assert!(matches!(chunks.next().await, Some(Chunk::Missed { count: 6_888_876, .. })));
        assert_eq!(next_data(&mut chunks).await.1, "99999\n");
        assert_eq!(next_data(&mut heads).await.1, "1\n2\n3\n");
        assert_eq!((chunks.next().await, heads.next().await), (None, None));
    });
}

#[test]
fn waiting_for_a_while_does_not_kill_and_a_cancel_still_reports() {
    let site = Site::new();
    block_on(async {
        let script = "trap 'echo bye; exit' TERM; sleep 60 & echo $$; wait";
        let running = when_ready(site.shell(script)).await;
        assert!(running.wait_for(Duration::from_millis(50)).await.is_none());
        assert_eq!(site.processes().len(), 2);
        let printed = format!("{}\nbye\n", running.id());
        check(&running.cancel().await, Outcome::Cancelled, &printed);
        check(&running.wait_for(AGES).await.unwrap(), Outcome::Cancelled, &printed);
        site.assert_empty();
    });
}

#[test]
fn a_cancel_after_the_end_changes_nothing() {
    let site = Site::new();
    block_on(async {
        let running = site.shell("echo done").spawn().unwrap();
        running.wait().await;
        check(&running.cancel().await, Outcome::Exited, "done\n");
    });
}

#[test]
fn it_drains_and_times_out_while_nobody_polls_it() {
    let site = Site::new();
    block_on(async {
        let script = "head -c 300000 /dev/zero >&2; echo drained; sleep 60";
        let running = site.shell(script).timeout(TIMEOUT).spawn().unwrap();
        while !running.is_finished() {
            pause(Duration::from_millis(10)).await;
        }
        check(&running.wait().await, Outcome::TimedOut, "drained\n");
    });
}

#[test]
fn dropping_it_kills_the_whole_tree_and_ends_its_chunks() {
    let site = Site::new();
    block_on(async {
        let script = "trap '' TERM; (setsid sleep 60 &); echo ready; sleep 60";
        let mut chunks = when_ready(site.shell(script).grace(AGES * 2)).await.chunks();
        eventually("all are dead, with no help from the runtime", || site.processes().is_empty());
        assert_eq!(next_data(&mut chunks).await.1, "ready\n");
        assert_eq!(chunks.next().await, None);
    });
}

#[test]
fn runs_can_move_between_threads() {
    fn sendable(_: impl Send) {}
    sendable(Command::new("true").run());
    sendable(async {
        let running = Command::new("true").spawn().unwrap();
        let _ = running.chunks().read_until("", AGES).await;
        sendable(Command::new("true").spawn_piped());
        sendable(running.shutdown());
        (running.chunks().next().await, running.wait_for(AGES).await, running.cancel().await)
    });
}
