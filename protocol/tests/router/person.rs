//! Activities, and the cancelling of waits.

use serde_json::{Value, json};
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_verification::broker::{Client, World, register};

use crate::{HOUR, Script, ask};

fn join_ours(world: &mut World, id: &str, scope: &str) -> Client {
    let client = world.connect(Dialect::Unwedge);
    let mut frame = register(id, Dialect::Unwedge);
    frame["scopeId"] = scope.into();
    world.write_frame(client, &frame);
    client
}

fn report(session: &str, kind: &str, age_ms: u64) -> Value {
    json!({"type": "set_activity", "requestId": "r", "session": session, "kind": kind, "text": "t", "ageMs": age_ms})
}

fn cancel(session: &str) -> Value {
    json!({"type": "cancel_waits", "requestId": "c", "session": session})
}

/// The kinds of activity that `client` sees.
fn kinds(world: &mut World, client: Client) -> Vec<String> {
    let graph = world.answer(client, &json!({"type": "graph", "requestId": "g"}));
    let activities = graph["activities"].as_array().into_iter().flatten();
    activities.map(|activity| activity["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn only_a_command_that_began_after_a_dialog_ends_it() {
    let mut world = World::new(Config::default());
    let [_agent, hook, shell] = ["agent", "hook", "shell"].map(|id| join_ours(&mut world, id, ""));
    assert_eq!(world.status(hook, &report("agent", "permission", 0)), "delivered");
    world.close(hook);
    world.pass(HOUR);

    world.write_frame(shell, &report("agent", "shell", 3_600_001));
    assert_eq!(kinds(&mut world, shell), ["permission", "shell"]);
    world.write_frame(shell, &report("agent", "shell", 1000));
    assert_eq!(kinds(&mut world, shell), ["shell"]);
    world.assert_nothing_remains();
}

#[test]
fn neither_frame_reaches_another_scope_or_a_session_by_the_start_of_its_id() {
    let mut world = World::new(Config::default());
    let agent = join_ours(&mut world, "agent", "team");
    let stranger = join_ours(&mut world, "stranger", "");
    for frame in [report("agent", "shell", 0), cancel("agent")] {
        assert_eq!(world.status(stranger, &frame), "E_TARGET_NOT_FOUND");
    }
    for frame in [report("agen", "shell", 0), cancel("agen")] {
        assert_eq!(world.status(agent, &frame), "E_TARGET_NOT_FOUND");
    }

    assert_eq!(world.status(agent, &report("agent", "shell", (1 << 53) - 1)), "delivered");
    world.pass(HOUR);
    let graph = world.answer(agent, &json!({"type": "graph", "requestId": "g"}));
    assert!(graph["activities"][0]["ageMs"].as_u64().unwrap() < 1 << 53);
    assert_eq!((kinds(&mut world, agent).len(), kinds(&mut world, stranger).len()), (1, 0));
    world.assert_nothing_remains();
}

#[test]
fn a_cancel_wakes_a_pi_asker_with_a_reply_and_frees_the_edge() {
    let mut world = World::new(Config::default());
    let [asker, target] = ["asker", "target"].map(|id| world.join(id));
    let person = join_ours(&mut world, "person", "");
    world.write_frame(asker, &ask("target", "q"));
    assert_ne!(world.status(target, &ask("asker", "crossing")), "socket_delivered");

    world.write_frame(person, &cancel("asker"));
    let (_, frame) = world.heard().into_iter().find(|&(client, _)| client == asker).unwrap();
    assert_eq!(
        (&frame["from"]["id"], &frame["message"]["replyTo"]),
        (&json!("target"), &json!("q"))
    );
    assert!(frame["message"]["content"]["text"].as_str().unwrap().contains("A person cancelled"));
    assert_eq!(world.status(target, &ask("asker", "back")), "socket_delivered");
    world.assert_nothing_remains();
}
