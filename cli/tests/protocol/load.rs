//! Careless clients: those that never read, never stop, or take every descriptor.

#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::json;

use crate::client::{Client, bulk, framed, register, send};
use crate::common::eventually;
use crate::extensions::owner;
use crate::pattern::DeliveryStatus;
use crate::rig::{Rig, raise_descriptor_limit, sessions, sessions_on};

fn proc_file(rig: &Rig, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", rig.broker.id())).unwrap()
}

#[track_caller]
fn assert_peak_under(mib: u64, rig: &Rig) {
    let status = proc_file(rig, "status");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    println!("the broker's peak was {kib} KiB");
    assert!(kib < mib << 10, "{kib} KiB");
}

/// The broker's time on a processor, in hundredths of a second.
fn cpu_ticks(rig: &Rig) -> u64 {
    let stat = proc_file(rig, "stat");
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn converse(asker: &mut Client, (name, target): (&str, &mut Client), round: usize) {
    let id = round.to_string();
    asker.ask(name, &id).delivered();
    let from = target.gets(&id)["from"]["id"].take();
    target.reply(from.as_str().unwrap(), &id, &id).delivered();
    asker.gets(&id);
}

/// Without optimisation a gigabyte takes minutes to parse, so there the offer only
/// exceeds the allowance. `cargo test --release` makes the whole one.
#[test]
fn a_gigabyte_offered_to_a_stalled_reader_stays_out_of_memory() {
    let megabytes = if cfg!(debug_assertions) { 80 } else { 1000 };
    let (rig, [mut a, _stalled, mut c, mut d]) = sessions();
    let frame = send("b", "%", bulk(1_000_000)).to_string();
    let mut refused = 0;
    for round in 0..megabytes {
        let answer = a.submit(frame.replacen('%', &round.to_string(), 1));
        refused += usize::from(answer["code"] == "E_TARGET_BUSY");
        converse(&mut c, ("d", &mut d), round);
    }
    assert!(refused > megabytes - 36, "{refused}");
    assert_peak_under(64, &rig);
    check!(a.list(), [{}, {"id": "b"}, {}, {}]);
}

/// As above, `cargo test --release` fills all the mailboxes.
#[test]
fn large_mail_stays_on_the_disk() {
    queue_restore_and_read(if cfg!(debug_assertions) { 2 } else { 16 }, 32, 1_046_000, 48);
}

#[test]
fn the_index_of_much_mail_is_small() {
    queue_restore_and_read(16, if cfg!(debug_assertions) { 64 } else { 4096 }, 7900, 64);
}

fn queue_restore_and_read(owners: usize, each: usize, bytes: usize, read_peak_mib: u64) {
    let (mut rig, [mut a]) = sessions();
    let id = |owner: usize, number: usize| format!("{owner:018}{number:018}");
    for owner in 0..owners {
        rig.join(&format!("w{owner}")).leave();
        for batch in (0..each).step_by(32) {
            let frame = |number| send(&format!("w{owner}"), &id(owner, number), bulk(bytes));
            a.send_all((batch..batch + 32).map(frame)).for_each(DeliveryStatus::queued);
        }
    }
    assert_peak_under(48, &rig);
    rig.restart(Signal::KILL);
    for owner in 0..owners {
        let mut reader = rig.join(&format!("w{owner}"));
        (0..each).for_each(|number| drop(reader.gets(&id(owner, number))));
    }
    assert_peak_under(read_peak_mib, &rig);
}

#[test]
fn news_for_any_number_of_stalled_readers_stays_near_the_total_backlog() {
    raise_descriptor_limit();
    // Fewer and larger pieces of news are as much, and quicker without optimisation.
    let (reconnects, status) = if cfg!(debug_assertions) { (200, 8000) } else { (4000, 0) };
    let rig = Rig::new();
    let _stalled = Vec::from_iter((0..300).map(|id| rig.join(&format!("stalled{id}"))));
    for _ in 0..reconnects {
        rig.join_with("restless", json!({"session": {"status": "x".repeat(status)}})).vanish();
    }
    assert_peak_under(80, &rig);
    let (mut a, mut b) = (rig.join("a"), rig.join("b"));
    converse(&mut a, ("b", &mut b), 0);
}

#[test]
fn a_reader_that_stalls_on_what_cannot_be_refused_is_closed() {
    let rig = Rig::new();
    let (mut stalled, _) = owner(&rig, "");
    let extensions = json!([{"namespace": "ns", "ownerEligible": false}]);
    let mut a = rig.join_with("a", json!({"session": {"extensions": extensions}}));
    let payload = "x".repeat(16_000);
    let frame = json!({"type": "extension_publish", "namespace": "ns", "audience": "owner", "payload": payload});
    a.write(&framed(frame.to_string()).repeat(900)).unwrap();
    check!(a.take(&["session_left"]), {"sessionId": "o"});
    assert_peak_under(64, &rig);
    stalled.closed();
}

#[test]
fn a_client_that_never_reads_its_answers_is_slowed() {
    let (rig, [mut a, mut b]) = sessions();
    let mut deaf = rig.join_with("deaf", json!({"session": {"status": "x".repeat(200_000)}}));
    // 200 MB of answers.
    deaf.write(&framed(r#"{"type":"list","requestId":"r"}"#).repeat(1000)).unwrap();
    (0..50).for_each(|round| converse(&mut a, ("b", &mut b), round));
    assert_peak_under(64, &rig);
    (0..100).for_each(|_| drop(deaf.take(&["sessions"])));
}

#[test]
fn a_noisy_client_cannot_starve_the_rest() {
    let (rig, [mut a, mut b]) = sessions();
    let done = AtomicBool::new(false);
    let floods = [json!({"type": "presence"}), json!({"type": "cancel_ask", "messageId": "m"})];
    thread::scope(|scope| {
        for (index, flood) in floods.iter().enumerate() {
            let (noisy, bytes) =
                (rig.join(&format!("noisy{index}")), framed(flood.to_string()).repeat(8000));
            noisy.write(&bytes).unwrap();
            let done = &done;
            scope.spawn(
                move || while !done.load(Ordering::SeqCst) && noisy.write(&bytes).is_ok() {},
            );
        }
        let served = scope.spawn(|| {
            (0..10).for_each(|round| converse(&mut a, ("b", &mut b), round));
            rig.join("newcomer").list()
        });
        let served = served.join();
        done.store(true, Ordering::SeqCst);
        check!(served.unwrap(), [{}, {}, {"id": "noisy0"}, {"id": "noisy1"}, {"id": "newcomer"}]);
    });
}

#[test]
fn without_descriptors_it_refuses_newcomers_rests_and_recovers() {
    let (rig, [mut a, mut b]) = sessions_on(Rig::after("ulimit -n 40", &[]));
    let try_to_join = |id: usize| {
        let mut client = rig.connect();
        // The refusal can come before this is written.
        let _ = client.write(&framed(register(&id.to_string(), json!({})).to_string()));
        (client.take(&["registered", "error"]), client)
    };
    let crowd: Vec<_> = (0..60).map(try_to_join).collect();
    check!(crowd[0].0.clone(), {"type": "registered"});
    check!(crowd[59].0.clone(), {"error": "*file descriptors*"});
    let before = cpu_ticks(&rig);
    thread::sleep(Duration::from_secs(1));
    assert!(cpu_ticks(&rig) - before < 10, "it spins");
    converse(&mut a, ("b", &mut b), 0);
    drop(crowd);
    eventually("there is room", || (try_to_join(0).0["type"] == "registered").then_some(()));
}
