//! The rules of `unwedge-v1`. The shape of its frames is in [`crate::golden`].

use rustix::process::Signal;
use serde_json::json;

use crate::client::{bulk, send};
use crate::common::eventually;
use crate::pattern::DeliveryStatus;
use crate::rig::{PI, Rig, sessions};

#[test]
fn a_stock_client_cannot_use_our_frames() {
    let rig = Rig::new();
    for kind in ["release_ask", "declare_wait", "end_wait", "mail_ack", "read", "graph", "status"] {
        let mut a = rig.join("a");
        a.put(json!({
            "type": kind, "requestId": "r", "messageId": "m", "waitId": "w", "to": "a",
            "mailId": 1, "bytes": 1,
        }));
        check!(a.closed(), []);
    }
}

#[test]
fn our_clients_get_no_news_and_one_shots_make_none() {
    let (rig, [mut pi_client]) = sessions();
    let mut ours = rig.ours("ours", json!({}));
    let mut passing = rig.ours("a", json!({"oneShot": true, "label": "label"}));
    passing.send("a", "m").delivered();
    check!(pi_client.gets("m"), {"from": {"name": "label"}, "oneShot": null});
    pi_client.send("label", "back").refused("E_TARGET_NOT_FOUND", "*");
    check!(pi_client.list(), [{"id": "a"}, {"id": "ours"}]);
    passing.vanish();
    check!(pi_client.news(), [{"session": {"id": "ours"}}]);
    pi_client.vanish();
    check!(ours.news(), []);
}

#[test]
fn a_one_shot_client_keeps_no_mailbox() {
    let (rig, [mut a]) = sessions();
    let mut passing = rig.ours("passing", json!({"oneShot": true}));
    passing.ask("a", "q").delivered();
    let asker = a.gets("q")["from"]["id"].take();
    passing.vanish();
    a.reply(asker.as_str().unwrap(), "r", "q").refused("E_TARGET_NOT_FOUND", "*");
}

#[test]
fn sends_in_flight_to_a_one_shot_client_that_closes_are_refused() {
    let rig = Rig::new();
    for round in 0..20 {
        // A new one each time, as it is also told of what was accepted and never acknowledged.
        let mut a = rig.join(&format!("a{round}"));
        let mut passing = rig.ours("passing", json!({"oneShot": true}));
        passing.send(&format!("a{round}"), "hello").delivered();
        let id = a.gets("hello")["from"]["id"].as_str().unwrap().to_owned();
        // So the broker finds out by a failed write, while the input has not ended.
        passing.socket().shutdown(std::net::Shutdown::Read).unwrap();
        let sends = (0..600).map(|n| send(&id, &format!("{round}/{n}"), json!({})));
        let answers: Vec<_> = a.send_all(sends).collect();
        assert!(answers.iter().all(|answer| answer["delivery"] != "queued"));
        a.send(&id, &format!("{round}/last")).refused("E_TARGET_NOT_FOUND", "*");
    }
    eventually("no mail is left", || rig.mail_files().is_empty().then_some(()));
}

#[test]
fn our_mail_stays_until_it_is_acknowledged() {
    let (mut rig, [mut a]) = sessions();
    rig.ours("b", json!({})).leave();
    for id in ["1", "2"] {
        a.send("b", id).queued();
    }
    rig.ours("b", json!({})).gets("1");
    rig.restart(Signal::TERM);
    let mut b = rig.ours("b", json!({}));
    let first = b.gets("1")["mailId"].take();
    let second = b.gets("2")["mailId"].take();
    rig.ours("stranger", json!({})).tell(json!({"type": "mail_ack", "mailId": second}));
    b.tell(json!({"type": "mail_ack", "mailId": first}));
    rig.restart(Signal::TERM);
    let mut b = rig.ours("b", json!({}));
    b.gets("2");
    b.quiet();
}

#[test]
fn messages_count_against_the_backlog_until_they_are_reported_read() {
    let (rig, [mut a]) = sessions();
    let mut b = rig.ours("b", json!({}));
    for id in (0..9).map(|n| n.to_string()) {
        a.send_with("b", &id, bulk(1_000_000)).delivered();
        b.gets(&id);
    }
    a.ask("b", "m").refused("E_TARGET_BUSY", "*");
    b.ask("a", "q").delivered();
    a.reply("b", "an awaited reply passes", "q").delivered();
    b.tell(json!({"type": "read", "bytes": 1_000_000}));
    a.ask("b", "m").delivered();
}

#[test]
fn a_broker_that_has_lost_its_folder_leaves_the_mail_that_it_still_takes_to_the_next() {
    let (mut rig, [mut a]) = sessions();
    rig.ours("w", json!({})).leave();
    rig.broker.signal(Signal::STOP);
    a.put(send("w", "m", json!({})));
    std::fs::remove_dir_all(rig.sandbox.dir()).unwrap();
    let mut old = std::mem::replace(&mut rig.broker, rig.sandbox.broker(&[]));
    let mut w = rig.ours("w", json!({}));
    old.signal(Signal::CONT);
    a.delivery_status().queued();
    assert!(old.finish().success());
    w.gets("m");
}

#[test]
fn our_clients_are_exempt_from_pis_rate_limit() {
    let rig = Rig::with(PI);
    let answers = rig.ours("a", json!({})).send_all((0..2000).map(|_| json!({"type": "send"})));
    answers.for_each(|answer| drop(answer.refused("E_INVALID_MESSAGE", "*")));
}
