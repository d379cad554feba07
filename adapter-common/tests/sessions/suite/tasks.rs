//! Sessions that do several things at once.

use super::any_link::everywhere;
use super::over_a_socket::with_a_broker;
use super::pools::{pools, queued};
use super::*;

#[test]
fn parallel_tool_calls_take_turns_at_a_lock() {
    everywhere(async |world| {
        let ([a], git) = (world.join(["a"]).await, Pool::lock("git"));
        let mut permit = a.task().acquire(&git).await.unwrap();
        let mut queue = Vec::new();
        for _ in 0..3 {
            queue.push(queued(&a.task(), &git).await);
        }
        assert_eq!((pools(&a).await, edges(&a).await), (vec!["git: a|aaa".into()], vec![]));
        for next in queue {
            drop(permit);
            permit = next.await.unwrap();
        }
        assert_eq!(pools(&a).await, ["git: a|"]);
    });
}

#[test]
fn a_real_deadlock_through_tasks_is_refused_under_their_sessions_name() {
    everywhere(async |world| {
        let ([a, b], [left, right]) = (world.join(["a", "b"]).await, ["l", "r"].map(Pool::lock));
        let (_ask, _question) = pending(&a.task().task(), &b).await;
        assert_eq!(edges(&b).await, ["a>b"]);
        assert_eq!(cycle(b.task().ask("a", "and you?").await), "b → a → b");
        assert_eq!(cycle(b.task().ask("b", "anyone?").await), "b → b");

        let held = b.acquire(&left).await.unwrap();
        assert_eq!(cycle(b.task().acquire(&left).await), "b → b");
        drop(held);

        let (one, other) = (b.task(), b.task());
        let _held = (one.acquire(&left).await.unwrap(), other.acquire(&right).await.unwrap());
        let _waiting = queued(&one, &right).await;
        assert_eq!(cycle(other.acquire(&left).await), "b → b → b");
    });
}

#[test]
fn a_planner_answers_while_its_background_task_waits() {
    everywhere(async |world| {
        let ([planner, child], lock) = (world.join(["planner", "child"]).await, Pool::lock("db"));
        let waiting = planner.background_task();
        let _wait = waiting.wait_for("child").await.unwrap();
        let (ask, question) = pending(&child, &planner).await;
        assert_eq!(edges(&child).await, ["planner~child", "child>planner"]);
        planner.reply(&question, "yes").await.unwrap();
        assert_eq!(ask.await.unwrap().text(), "yes");

        // That task's own waits are still checked.
        let _permit = waiting.acquire(&lock).await.unwrap();
        assert_eq!(cycle(child.acquire(&lock).await), "child → planner → child");
    });
}

#[test]
fn a_task_speaks_as_its_session_and_its_asks_are_its_own() {
    everywhere(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        let mut ask = a.background_task().ask("b", "?").released();
        let question = b.recv().await.unwrap();
        assert_eq!(question.from(), a.me());
        ask.block().await.unwrap();
        let back = begun(b.task().reply_and_ask(&question, "why?")).await;
        let why = ask.await.unwrap();
        assert_eq!(edges(&a).await, ["b>a"]);
        a.task().reply(&why, "because").await.unwrap();
        assert_eq!(back.await.unwrap().text(), "because");
        assert_eq!(a.sessions().await.unwrap().len(), 2);
    });
}

#[test]
fn tasks_end_with_their_handles_and_one_too_many_says_so() {
    everywhere(async |world| {
        let ([a], lock) = (world.join(["a"]).await, Pool::lock("db"));
        let tasks = Vec::from_iter((0..4096).map(|_| a.background_task()));
        let error = a.task().acquire(&lock).await.unwrap_err();
        assert!(matches!(&error, AskError::Limit { reason, .. } if reason.contains("4096 tasks")), "{error}");
        drop(tasks);
        drop(a.task().acquire(&lock).await.unwrap());
    });
}

#[test]
fn a_task_begun_while_the_broker_is_lost_works_on_the_next() {
    with_a_broker(async |world| {
        let [a, b] = world.join(["a", "b"]).await;
        world.broker = None;
        eventually(async || a.sessions().await.is_err()).await;
        let outer = a.task();
        let task = outer.task();
        outer.detach();
        world.broker = Some(serve(world.folder.path()));
        eventually(async || a.sessions().await.is_ok() && b.sessions().await.is_ok()).await;
        let _wait = task.wait_for("b").await.unwrap();
        let _asked = pending(&b, &a).await;
    });
}

#[test]
fn a_detached_task_keeps_its_waits_and_blocks_its_session_no_more() {
    everywhere(async |world| {
        let ([planner, child], lock) = (world.join(["planner", "child"]).await, Pool::lock("db"));
        let task = planner.task();
        let _permit = task.acquire(&lock).await.unwrap();
        let _wait = task.wait_for("child").await.unwrap();
        planner.detach();
        planner.sessions().await.unwrap();
        assert_eq!(cycle(child.ask("planner", "?").await), "child → planner → child");

        task.detach();
        task.detach();
        planner.sessions().await.unwrap();
        assert_eq!(cycle(child.acquire(&lock).await), "child → planner → child");
        let _asked = pending(&child, &planner).await;
    });
}
