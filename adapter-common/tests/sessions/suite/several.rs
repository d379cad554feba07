//! Waiting for any of several, and asks that block only for a while.

use super::any_link::everywhere;
use super::*;

/// Drives an `ask_any` until `step` is done.
async fn during<T>(ask: &mut AskAny, step: impl Future<Output = T>) -> T {
    or(step, async { panic!("it ended early: {:?}", ask.await) }).await
}

async fn members(seen_by: &Session) -> Vec<usize> {
    seen_by.graph().await.unwrap().any_waits().iter().map(|wait| wait.to().len()).collect()
}

#[test]
fn a_wait_for_any_is_stuck_only_if_all_are_and_ends_when_one_leaves() {
    everywhere(async |world| {
        let [planner, a, b] = world.join(["planner", "a", "b"]).await;
        let mut wait = planner.wait_for_any(["a", "b", "A"]).await.unwrap();
        assert_eq!(wait.peers(), [a.me().clone(), b.me().clone()]);
        let (_back, _unanswered) = pending(&a, &planner).await;
        let refusal = b.ask("planner", "?").await.unwrap_err().to_string();
        assert!(refusal.contains("(b → planner → b). b asks planner; planner waits for any of a, b."), "{refusal}");

        b.close().await;
        assert_eq!(who_left(wait.ended().await), "b");
        assert_eq!(cycle(planner.wait_for_any(["a"]).await), "planner → a → planner");
        let missing = planner.wait_for_any(["a", "nobody"]).await;
        assert!(matches!(missing, Err(AskError::NotFound { name, .. }) if name == "nobody"));
        assert!(matches!(planner.wait_for_any([""; 0]).await, Err(AskError::Limit { .. })));
    });
}

#[test]
fn a_worker_may_ask_back_while_another_can_answer() {
    everywhere(async |world| {
        let [planner, fast, slow] = world.join(["planner", "fast", "slow"]).await;
        let mut first = planner.ask_any(["fast", "slow"], "question");
        let (job, other) = during(&mut first, zip(fast.recv(), slow.recv())).await;
        let (_back, _unanswered) = pending(&slow, &planner).await;
        assert_eq!(cycle(fast.ask("planner", "?").await), "fast → planner → fast");

        // The planner has not been polled, so only the reply can have ended its wait.
        fast.reply(&job.unwrap(), "42").await.unwrap();
        let (_later, _unanswered) = pending(&fast, &planner).await;
        assert_eq!(first.await.unwrap().text(), "42");
        slow.unwanted(&other.unwrap()).await;
    });
}

#[test]
fn nothing_is_sent_if_all_would_be_stuck() {
    everywhere(async |world| {
        let [planner, a, b] = world.join(["planner", "a", "b"]).await;
        let _waits = (a.wait_for("planner").await.unwrap(), b.wait_for("a").await.unwrap());
        assert_eq!(cycle(planner.ask_any(["a", "b"], "?").await), "planner → a → planner");
        planner.send("a", "first").await.unwrap();
        assert_eq!(a.recv().await.unwrap().text(), "first");
    });
}

#[test]
fn it_waits_on_for_the_rest_which_is_a_new_admission() {
    everywhere(async |world| {
        let [planner, a, b, c] = world.join(["planner", "a", "b", "c"]).await;
        let mut first = planner.ask_any(["a", "b", "c"], "question");
        let job = during(&mut first, a.recv()).await.unwrap();
        a.fail(&job, "no idea").await.unwrap();
        during(&mut first, eventually(async || members(&a).await == [2])).await;
        let _stuck = c.wait_for("planner").await.unwrap();
        b.close().await;
        assert_eq!(cycle(first.await), "planner → c → planner");
        assert!(members(&planner).await.is_empty());
    });
}

#[test]
fn it_ends_with_the_last_failure_or_its_timeout() {
    everywhere(async |world| {
        let [planner, a, _b] = world.join(["planner", "a", "b"]).await;
        let silence = planner.ask_any(["a", "b"], "?").timeout(Duration::from_millis(50)).await;
        assert_eq!(silence.unwrap_err().to_string(), "timed out: no reply within 50ms");

        let [c, d] = world.join(["c", "d"]).await;
        let mut first = planner.ask_any(["c", "d"], "question");
        let job = during(&mut first, d.recv()).await.unwrap();
        c.close().await;
        during(&mut first, eventually(async || members(&a).await == [1])).await;
        d.fail(&job, "no idea").await.unwrap();
        assert_eq!(first.await.unwrap_err().to_string(), "d failed: no idea");
    });
}

#[test]
fn a_released_ask_can_block_again_unless_that_would_deadlock() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let wait = b.wait_for("a").await.unwrap();
        let mut ask = a.ask("b", "no hurry").released();
        assert_eq!(cycle(ask.block().await), "a → b → a");
        drop(wait);
        assert!(edges(&b).await.is_empty());
        ask.block().await.unwrap();
        assert_eq!(edges(&b).await, ["a>b"]);

        // An answer with a question that does not block either.
        let question = b.recv().await.unwrap();
        let _back = b.reply_and_ask(&question, "and you?").released();
        assert!(edges(&b).await.is_empty());
        ask.block().await.unwrap();
        assert!(ask.await.unwrap().expects_reply());
    });
}

#[test]
fn a_released_ask_is_never_an_edge_for_a_target_on_another_thread() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let target = std::thread::spawn(move || {
            block_on(async {
                while let Some(_unanswered) = b.recv().await.filter(Message::expects_reply) {
                    b.ask("a", "back").await.expect("a false refusal");
}
});
        });
        for _ in 0..500 {
            let _ask = a.ask("b", "no hurry").released();
            // The failure of the last ask may come late.
            let back = a.messages().find(Message::expects_reply).await.unwrap();
            a.reply(&back, "fine").await.unwrap();
        }
        a.send("b", "stop").await.unwrap();
        eventually(async || target.is_finished()).await;
        target.join().unwrap();
    });
}

#[test]
fn a_hop_that_keeps_a_margin_expires_first_and_still_answers() {
    everywhere(async |world| {
        let [a, b, _silent] = world.join(["a", "b", "silent"]).await;
        let ask = begun(a.ask("b", "question").timeout(Duration::from_secs(600))).await;
        let job = b.recv().await.unwrap();
        assert!(job.remaining().is_some_and(|left| (500..=600).contains(&left.as_secs())));
        assert_eq!(job.remaining_less(Duration::from_secs(601)), Duration::ZERO);
        let left = job.remaining_less(Duration::from_millis(599_900));
        let step = b.ask("silent", "?").timeout(left).await;
        assert!(matches!(step, Err(AskError::TimedOut { .. })));
        b.reply(&job, "half of it").await.unwrap();
        assert_eq!(ask.await.unwrap().remaining(), None);
    });
}
