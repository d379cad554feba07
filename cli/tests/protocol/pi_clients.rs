//! What the real pi-intercom client needs, and what its later versions have added.

use std::io::Read;
use std::time::Duration;

use serde_json::json;

use crate::asks::pending_on;
use crate::client::{register, send};
use crate::common::Process;
use crate::control::receipt;
use crate::pattern::{DeliveryStatus, merged};
use crate::rig::{PI, Rig, sessions, sessions_on};

#[test]
fn a_takeover_is_registered_before_the_old_connection_ends() {
    let rig = Rig::with(PI);
    let mut old = rig.join("a");
    for _ in 0..100 {
        let new = rig.open(register("a", json!({})));
        old.closed();
        new.socket().set_nonblocking(true).unwrap();
        let mut header = [0; 4];
        new.socket().read_exact(&mut header).expect("`registered` has not been written");
        new.socket().set_nonblocking(false).unwrap();
        new.socket().read_exact(&mut vec![0; u32::from_be_bytes(header) as usize]).unwrap();
        old = new;
    }
}

#[test]
fn an_asker_is_told_when_its_target_reloads_and_so_forgets_the_ask() {
    let (rig, [mut a, mut b, _]) = pending_on(Rig::with(PI));
    b.leave();
    let _b = rig.join("b");
    a.expect(json!({"message": {"replyTo": "q", "content": {"text": "[broker notice]*"}}}));
}

#[test]
fn a_live_process_keeps_its_id_from_other_stock_clients_of_a_pi_broker() {
    let (rig, plain) = (Rig::with(PI), Rig::new());
    let mut process = Process::spawn(rig.sandbox.command("sleep").arg("600"));
    let (pid, own) = (process.id(), std::process::id());
    let with_pid = |pid: u32| json!({"session": {"pid": pid}});
    let mut holder = rig.join_with("a", with_pid(pid));
    check!(rig.open(register("a", with_pid(own))).closed(), [{
        "type": "error", "code": "E_SESSION_HELD",
        "error": format!("Intercom session ID is held by live process {pid} in /project"),
        "holder": {"pid": pid, "cwd": "/project", "name": "a"},
    }]);
    holder.quiet();

    // Each of these takes the id over.
    let _same_process = rig.join_with("a", with_pid(pid));
    let _others = [plain.join_with("a", with_pid(pid)), plain.join_with("a", with_pid(own))];
    let mut ours = rig.ours("a", with_pid(own));
    ours.list();
    let _stock_again = rig.join_with("a", with_pid(pid));
    process.kill().unwrap();
    process.finish();
    let _after_its_death = rig.join_with("a", with_pid(own));
}

#[test]
#[cfg(target_os = "linux")]
fn a_pid_that_is_not_the_connections_own_holds_nothing() {
    let rig = Rig::with(PI);
    let stranger = rustix::process::getppid().unwrap().as_raw_pid();
    let _tunnelled = rig.join_with("a", json!({"session": {"pid": stranger}}));
    rig.join_with("a", json!({"session": {"pid": 2}}));
}

#[test]
fn the_time_for_a_receipt_can_be_set() {
    let (rig, [mut a]) = sessions_on(Rig::after("export PI_INTERCOM_RECEIPT_TIMEOUT_MS=20", PI));
    let _b = rig.join_with("b", json!({"session": {"acknowledgesReceipts": true}}));
    check!(a.send("b", "m"), {"code": "E_RECEIPT_TIMEOUT", "reason": "*within 20ms"});
    let ran = rig.sandbox.unwedge(&["send", "--json", "b", "x"]).output().unwrap();
    assert!(
        ran.status.code() == Some(5)
            && String::from_utf8_lossy(&ran.stdout).contains("unconfirmed")
    );

    let (rig, [mut a]) = sessions_on(Rig::after("export PI_INTERCOM_RECEIPT_TIMEOUT_MS=0", PI));
    let mut b = rig.join_with("b", json!({"session": {"acknowledgesReceipts": true}}));
    a.put(send("b", "m", json!({})));
    b.gets("m");
    std::thread::sleep(Duration::from_millis(20));
    b.put(receipt("m", "injected"));
    a.delivery_status().delivered();
}

#[test]
fn a_late_reply_is_called_demoted() {
    let (_rig, [mut a, mut b, _]) = pending_on(Rig::new());
    check!(b.reply("a", "r", "q"), {"type": "delivered", "demoted": null});
    a.ask("b", "q2").delivered();
    a.tell(json!({"type": "cancel_ask", "messageId": "q2"}));
    check!(b.reply("a", "r2", "q2"), {"type": "delivered", "demoted": "late_reply"});
}

#[test]
fn only_herdrs_pane_is_echoed() {
    let session = json!({"herdrPaneId": "p1", "herdrSessionPath": "/x", "livenessIntervalMs": 5});
    let rig = Rig::new();
    let listed = rig.join_with("a", json!({"session": session})).list();
    check!(listed, [{"herdrPaneId": "p1", "herdrSessionPath": null, "livenessIntervalMs": null}]);
}

#[test]
fn a_messages_origin_has_one_shape_and_is_part_of_its_identity() {
    let (_rig, [mut a, mut b]) = sessions();
    let good = json!({
        "noWake": true,
        "provenance": {"type": "extension_outbox", "extensionId": "e", "extensionName": "n", "requestId": "r"},
        "crossMachine": {
            "type": "ssh-relay", "version": 1, "trust": "ssh-asserted",
            "origin": {"name": "n", "sessionId": "s", "machine": "m"},
        },
    });
    for bad in [
        json!({"noWake": "yes"}),
        json!({"provenance": "x"}),
        json!({"provenance": {"type": "other"}}),
        json!({"provenance": {"requestId": null}}),
        json!({"crossMachine": {"version": 2}}),
        json!({"crossMachine": {"trust": "none"}}),
        json!({"crossMachine": {"origin": {"machine": 1}}}),
    ] {
        a.submit(send("b", "bad", merged(good.clone(), bad))).refused("E_INVALID_MESSAGE", "*");
    }
    a.send_with("b", "m", good.clone()).delivered();
    check!(b.gets("m"), {"message": good});
    for other in [json!({"provenance": {"requestId": "2"}}), json!({"crossMachine": null})] {
        check!(a.send_with("b", "m", merged(good.clone(), other)), {"type": "delivery_failed"});
    }
    b.quiet();
}
