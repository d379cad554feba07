//! Corners of the router that were once wrong.

use serde_json::Value;
use unwedge_protocol::broker::Config;
use unwedge_protocol::store::Lane;
use unwedge_verification::broker::{Client, World, register, send};

fn join(world: &mut World, id: &str, name: &str, ours: bool) -> Client {
    let (client, mut frame) = (world.connect(ours), register(id, ours));
    frame["session"]["name"] = name.into();
    world.write_frame(client, &frame);
    world.finish_job(Lane::Lookup, false);
    client
}

/// The ids of the messages that have arrived.
fn arrivals(world: &mut World) -> Vec<Value> {
    world.heard().iter().filter_map(|(_, frame)| frame.pointer("/message/id").cloned()).collect()
}

#[test]
fn a_session_outlasts_the_leaving_of_its_namesake() {
    let mut world = World::new(Config::default());
    let other = join(&mut world, "other", "other", false);
    let [first, second] = ["first", "second"].map(|id| join(&mut world, id, "twin", true));
    world.write_frame(first, &send("other", "once", ""));
    world.hang_up(first, false);
    world.hang_up(second, false);

    world.write_frame(other, &send("first", "mail", ""));
    let first = join(&mut world, "first", "twin", true);
    world.write_frame(first, &send("other", "once", ""));
    assert_eq!(arrivals(&mut world), ["once", "mail"]);
}

#[test]
fn mail_goes_to_an_heir_once_its_rival_is_replaced_under_another_name() {
    let mut world = World::new(Config::default());
    let [sender, owner] = [("sender", "sender"), ("owner", "twin")]
        .map(|(id, name)| join(&mut world, id, name, false));
    let _twins = ["heir", "rival"].map(|id| join(&mut world, id, "twin", false));
    world.hang_up(owner, false);
    world.write_frame(sender, &send("owner", "mail", ""));
    assert!(arrivals(&mut world).is_empty());
    join(&mut world, "rival", "renamed", false);
    assert_eq!(arrivals(&mut world), ["mail"]);
}

#[test]
fn a_resend_that_reached_the_disk_before_a_crash_arrives_once() {
    let mut world = World::new(Config::default());
    let target = join(&mut world, "target", "target", false);
    world.hang_up(target, false);
    world.slow_disk = true;
    for _ in 0..2 {
        let sender = join(&mut world, "sender", "sender", false);
        world.write_frame(sender, &send("target", "once", ""));
    }
    (0..2).for_each(|_| world.finish_job(Lane::Durable, false));
    world.crash();

    world.slow_disk = false;
    join(&mut world, "target", "target", false);
    assert_eq!(arrivals(&mut world), ["once"]);
    world.assert_nothing_remains();
}

#[test]
fn a_session_that_cannot_be_written_to_counts_as_gone() {
    let mut world = World::new(Config::default());
    let [sender, dead, absent] =
        ["sender", "dead", "absent"].map(|id| join(&mut world, id, id, true));
    world.hang_up(absent, false);
    // While its own mail waits for the disk, the broker does not read the end of its input.
    world.slow_disk = true;
    world.write_frame(dead, &send("absent", "own", ""));
    world.hang_up(dead, true);
    let ask = |id| {
        let mut ask = send("dead", id, "");
        ask["message"]["expectsReply"] = true.into();
        ask
    };
    world.write_frame(sender, &ask("finds out"));
    world.heard();

    world.write_frame(sender, &ask("ask"));
    world.write_frame(sender, &send("dead", "mail", ""));
    world.calm();
    let mut verdicts = world.heard();
    verdicts.retain(|(_, frame)| frame["type"] != "ask_ended");
    assert_eq!(verdicts[0].1["code"], "E_TARGET_DISCONNECTED");
    assert_eq!(verdicts[1].1["delivery"], "queued");
    join(&mut world, "dead", "dead", true);
    world.calm();
    assert_eq!(arrivals(&mut world), ["mail"]);
}

#[test]
fn a_one_shot_client_that_cannot_be_written_to_is_queued_nothing() {
    let mut world = World::new(Config::default());
    let [sender, absent] = ["sender", "absent"].map(|id| join(&mut world, id, id, true));
    world.hang_up(absent, false);
    let (one_shot, mut frame) = (world.connect(true), register("ignored", true));
    frame["oneShot"] = true.into();
    world.write_frame(one_shot, &frame);
    let id = world.heard().pop().unwrap().1["sessionId"].as_str().unwrap().to_owned();
    // Its own mail holds it between the write error and the end of its input.
    world.slow_disk = true;
    world.write_frame(one_shot, &send("absent", "own", ""));
    world.hang_up(one_shot, true);
    world.write_frame(sender, &send(&id, "finds out", ""));
    world.heard();

    world.write_frame(sender, &send(&id, "too late", ""));
    world.calm();
    assert_eq!(world.heard()[0].1["code"], "E_TARGET_NOT_FOUND");
    world.assert_nothing_remains();
}
