//! Messages that the broker keeps until they are acknowledged, and those that it gives up on.

use serde_json::{Value, json};
use unwedge_protocol::broker::Config;
use unwedge_protocol::store::Lane;
use unwedge_verification::broker::{Client, World, register, send};

use crate::{HOUR, Script, alone};

fn acking(world: &mut World, id: &str) -> Client {
    let (client, mut frame) = (world.connect(true), register(id, true));
    frame["features"] = json!(["unwedge-v1", "unwedge-ack-v1"]);
    world.write_frame(client, &frame);
    client
}

fn acking_pair() -> (World, Client, Client) {
    let mut world = World::new(Config::default());
    let (a, b) = (acking(&mut world, "a"), acking(&mut world, "b"));
    world.heard();
    (world, a, b)
}

fn durable(to: &str, id: &str) -> Value {
    let mut frame = send(to, id, "");
    frame["durable"] = true.into();
    frame
}

fn counter(world: &World, name: &str) -> u64 {
    world.router.broker_status().counters().find(|it| it.0 == name).unwrap().1
}

#[test]
fn a_released_client_gets_a_live_message_once() {
    let (mut world, a) = alone();
    let join = |world: &mut World| {
        let client = world.connect(true);
        world.write_frame(client, &register("old", true));
        client
    };
    let old = join(&mut world);
    world.write_frame(a, &send("old", "m", ""));
    let message = world.heard().into_iter().find(|(_, frame)| frame["type"] == "message");
    assert_eq!(message.unwrap().1.get("mailId"), None);
    world.hang_up(old, true);
    join(&mut world);
    assert_eq!(world.gists(), ["registered"]);
}

#[test]
fn a_sender_is_told_when_mail_expires_though_nothing_else_happens() {
    let (mut world, a, b) = acking_pair();
    let stock = world.join("stock");
    world.hang_up(b, true);
    [a, stock].into_iter().for_each(|sender| world.write_frame(sender, &send("b", "m", "")));
    world.heard();
    assert!(world.router.poll_timeout().is_some());
    world.pass(24 * HOUR);
    let [(first, ours), (second, notice)] = &world.heard()[..] else { panic!() };
    assert_eq!((*first, &ours["messageId"], &ours["cause"]), (a, &json!("m"), &json!("expired")));
    let text = notice["message"]["content"]["text"].as_str().unwrap();
    assert!(*second == stock && text.starts_with("[broker notice]") && text.ends_with("ids: m"));
    world.assert_nothing_remains();
}

#[test]
fn a_sender_is_told_when_the_disk_will_not_take_what_was_delivered() {
    let (mut world, a, b) = acking_pair();
    world.write_frame(a, &send("b", "m", ""));
    world.heard();
    world.slow_disk = true;
    world.hang_up(b, true);
    world.finish_job(Lane::Durable, true);
    assert_eq!(world.heard()[0].1["cause"], "not_stored");
    assert_eq!(counter(&world, "messages_lost"), 1);
    world.assert_nothing_remains();
}

#[test]
fn durable_messages_wait_for_the_disk_together_and_keep_their_order() {
    let (mut world, a, _) = acking_pair();
    world.slow_disk = true;
    for frame in [durable("b", "1"), durable("b", "2"), send("b", "3", "")] {
        world.write_frame(a, &frame);
    }
    assert_eq!(world.gists(), [""; 0]);
    world.calm();
    let messages =
        |world: &mut World| Vec::from_iter(world.gists().into_iter().filter(|it| it.len() == 1));
    assert_eq!(messages(&mut world), ["1", "2", "3"]);
    world.slow_disk = false;
    world.crash();
    acking(&mut world, "b");
    assert_eq!(messages(&mut world), ["1", "2"]);
}

#[test]
fn what_many_readers_leave_unacknowledged_goes_to_the_disk() {
    let (mut world, a, _) = acking_pair();
    let text = "x".repeat(500_000);
    for reader in ["r1", "r2", "r3", "r4"] {
        acking(&mut world, reader);
        for number in 0..10 {
            let frame = send(reader, &format!("{reader}-{number}"), &text);
            assert_eq!(world.verdict(a, &frame), "socket_delivered");
            assert!(counter(&world, "unsaved_messages") <= 17);
        }
    }
    assert_eq!(counter(&world, "unsaved_messages") + counter(&world, "queued_mail"), 40);
    world.assert_nothing_remains();
}

#[test]
fn only_its_receiver_can_acknowledge_a_message() {
    let (mut world, a, b) = acking_pair();
    world.write_frame(a, &send("b", "m", ""));
    let number = world.heard().into_iter().find_map(|(_, frame)| frame.get("mailId").cloned());
    for kind in ["mail_ack", "mail_reject"] {
        world.write_frame(a, &json!({"type": kind, "mailId": number}));
    }
    assert_eq!(counter(&world, "unsaved_messages"), 1);
    world.write_frame(b, &json!({"type": "mail_ack", "mailId": number}));
    assert_eq!(counter(&world, "unsaved_messages"), 0);
}
