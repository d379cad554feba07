//! Corners of the router that were once wrong.

use serde_json::Value;
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_protocol::store::JobQueue;
use unwedge_verification::broker::{Client, World, register, send};

fn join(world: &mut World, id: &str, name: &str, dialect: Dialect) -> Client {
    let client = world.connect(dialect);
    let mut frame = register(id, dialect);
    frame["session"]["name"] = name.into();
    world.write_frame(client, &frame);
    world.finish_job(JobQueue::Lookup);
    client
}

/// The ids of the messages that have arrived.
fn arrivals(world: &mut World) -> Vec<Value> {
    world.heard().iter().filter_map(|(_, frame)| frame.pointer("/message/id").cloned()).collect()
}

#[test]
fn a_session_outlasts_the_leaving_of_another_with_its_name() {
    let mut world = World::new(Config::default());
    let other = join(&mut world, "other", "other", Dialect::Pi);
    let [first, second] =
        ["first", "second"].map(|id| join(&mut world, id, "twin", Dialect::Unwedge));
    world.write_frame(first, &send("other", "once", ""));
    world.shut_down(first);
    world.shut_down(second);

    world.write_frame(other, &send("first", "mail", ""));
    let first = join(&mut world, "first", "twin", Dialect::Unwedge);
    world.write_frame(first, &send("other", "once", ""));
    assert_eq!(arrivals(&mut world), ["once", "mail"]);
}

#[test]
fn mail_is_forwarded_once_a_second_candidate_is_replaced_under_another_name() {
    let mut world = World::new(Config::default());
    let [sender, owner] = [("sender", "sender"), ("owner", "twin")]
        .map(|(id, name)| join(&mut world, id, name, Dialect::Pi));
    let _twins = ["heir", "rival"].map(|id| join(&mut world, id, "twin", Dialect::Pi));
    world.shut_down(owner);
    world.write_frame(sender, &send("owner", "mail", ""));
    assert!(arrivals(&mut world).is_empty());
    join(&mut world, "rival", "renamed", Dialect::Pi);
    assert_eq!(arrivals(&mut world), ["mail"]);
}

#[test]
fn a_resend_that_reached_the_disk_before_a_crash_arrives_once() {
    let mut world = World::new(Config::default());
    let target = join(&mut world, "target", "target", Dialect::Pi);
    world.shut_down(target);
    world.slow_disk = true;
    for _ in 0..2 {
        let sender = join(&mut world, "sender", "sender", Dialect::Pi);
        world.write_frame(sender, &send("target", "once", ""));
    }
    for _ in 0..2 {
        world.finish_job(JobQueue::Durable);
    }
    world.crash();

    world.slow_disk = false;
    join(&mut world, "target", "target", Dialect::Pi);
    assert_eq!(arrivals(&mut world), ["once"]);
    world.assert_nothing_remains();
}

#[test]
fn a_session_that_cannot_be_written_to_counts_as_gone() {
    let mut world = World::new(Config::default());
    let [sender, dead, absent] =
        ["sender", "dead", "absent"].map(|id| join(&mut world, id, id, Dialect::Unwedge));
    world.shut_down(absent);
    // While its own mail waits for the disk, the broker does not read the end of its input.
    world.slow_disk = true;
    world.write_frame(dead, &send("absent", "own", ""));
    world.close(dead);
    let ask = |id| {
        let mut ask = send("dead", id, "");
        ask["message"]["expectsReply"] = true.into();
        ask
    };
    world.write_frame(sender, &ask("finds out"));
    world.heard();

    world.write_frame(sender, &ask("ask"));
    world.write_frame(sender, &send("dead", "mail", ""));
    world.settle();
    let mut statuses = world.heard();
    statuses.retain(|(_, frame)| frame["type"] != "ask_ended");
    assert_eq!(statuses[0].1["code"], "E_TARGET_DISCONNECTED");
    assert_eq!(statuses[1].1["delivery"], "queued");
    join(&mut world, "dead", "dead", Dialect::Unwedge);
    world.settle();
    assert_eq!(arrivals(&mut world), ["mail"]);
}

#[test]
fn a_one_shot_client_that_cannot_be_written_to_is_queued_nothing() {
    let mut world = World::new(Config::default());
    let [sender, absent] =
        ["sender", "absent"].map(|id| join(&mut world, id, id, Dialect::Unwedge));
    world.shut_down(absent);
    let one_shot = world.connect(Dialect::Unwedge);
    let mut frame = register("ignored", Dialect::Unwedge);
    frame["oneShot"] = true.into();
    world.write_frame(one_shot, &frame);
    let id = world.heard().pop().unwrap().1["sessionId"].as_str().unwrap().to_owned();
    // Its own mail holds it between the write error and the end of its input.
    world.slow_disk = true;
    world.write_frame(one_shot, &send("absent", "own", ""));
    world.close(one_shot);
    world.write_frame(sender, &send(&id, "finds out", ""));
    world.heard();

    world.write_frame(sender, &send(&id, "too late", ""));
    world.settle();
    assert_eq!(world.heard()[0].1["code"], "E_TARGET_NOT_FOUND");
    world.assert_nothing_remains();
}
