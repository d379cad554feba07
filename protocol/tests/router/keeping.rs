//! Messages that the broker keeps until they are acknowledged, and those that bounce.

use serde_json::json;
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_protocol::store::JobQueue;
use unwedge_verification::broker::{Client, World, register, send};

use crate::{HOUR, Script, counter};

fn acking(world: &mut World, id: &str) -> Client {
    let client = world.connect(Dialect::Unwedge);
    world.write_frame(client, &register(id, Dialect::Unwedge));
    client
}

fn acking_pair() -> (World, Client, Client) {
    let mut world = World::new(Config::default());
    let a = acking(&mut world, "a");
    let b = acking(&mut world, "b");
    world.heard();
    (world, a, b)
}

#[test]
fn a_sender_is_told_when_mail_expires_though_nothing_else_happens() {
    let (mut world, a, b) = acking_pair();
    let pi_client = world.join("stock");
    world.close(b);
    for sender in [a, pi_client] {
        world.write_frame(sender, &send("b", "m", ""));
    }
    world.heard();
    assert!(world.router.poll_timeout().is_some());
    world.pass(24 * HOUR);
    let [(first, ours), (second, system_message)] = &world.heard()[..] else { panic!() };
    assert_eq!((*first, &ours["messageId"], &ours["cause"]), (a, &json!("m"), &json!("expired")));
    let text = system_message["message"]["content"]["text"].as_str().unwrap();
    assert!(
        *second == pi_client && text.starts_with("[broker notice]") && text.ends_with("ids: m")
    );
    world.assert_nothing_remains();
}

#[test]
fn what_the_disk_will_not_take_is_refused_and_never_arrives() {
    let (mut world, a, _) = acking_pair();
    world.slow_disk = true;
    world.write_frame(a, &send("b", "m", ""));
    world.fail_job(JobQueue::Durable);
    world.settle();
    assert_eq!(world.gists(), ["E_MAILBOX_FULL"]);
    world.assert_nothing_remains();
}

#[test]
fn messages_wait_for_the_disk_together_and_survive_a_crash_in_their_order() {
    let (mut world, a, _) = acking_pair();
    world.slow_disk = true;
    for id in ["1", "2", "3"] {
        world.write_frame(a, &send("b", id, ""));
    }
    assert_eq!(world.gists(), [""; 0]);
    world.settle();
    let messages = |world: &mut World| {
        Vec::from_iter(world.gists().into_iter().filter(|gist| gist.len() == 1))
    };
    assert_eq!(messages(&mut world), ["1", "2", "3"]);
    world.slow_disk = false;
    world.crash();
    acking(&mut world, "b");
    assert_eq!(messages(&mut world), ["1", "2", "3"]);
}

#[test]
fn senders_wait_while_much_is_on_its_way_to_the_disk() {
    let (mut world, ..) = acking_pair();
    let senders = Vec::from_iter((0..24).map(|number| acking(&mut world, &format!("s{number}"))));
    world.slow_disk = true;
    for sender in senders {
        world.write_frame(sender, &send("b", "m", &"x".repeat(500_000)));
    }
    assert_eq!(counter(&world, "unsaved_messages"), 17);
    world.settle();
    assert_eq!((counter(&world, "unsaved_messages"), counter(&world, "queued_mail")), (0, 24));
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
    assert_eq!(counter(&world, "queued_mail"), 1);
    world.write_frame(b, &json!({"type": "mail_ack", "mailId": number}));
    assert_eq!(counter(&world, "queued_mail"), 0);
}
