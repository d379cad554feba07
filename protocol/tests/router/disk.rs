//! What happens while a job on disk is under way, and when it fails.

use serde_json::json;
use unwedge_protocol::broker::{Config, Event};
use unwedge_protocol::frame::Dialect;
use unwedge_protocol::store::{Job, JobQueue};
use unwedge_verification::broker::{World, lease, register, send};

use crate::{MILLISECOND, Script, alone, ask, counter, pair, send_with};

#[test]
fn only_the_sender_waits_for_its_mail_to_be_saved() {
    let (mut world, a) = alone();
    let c = world.join("c");
    world.slow_disk = true;
    world.write_frame(a, &send("b", "mail", ""));
    world.write_frame(a, &send("c", "behind it", ""));
    world.write_frame(c, &ask("a", "meanwhile"));
    assert_eq!(world.gists(), ["registered", "socket_delivered", "meanwhile"]);
    world.settle();
    assert_eq!(world.gists(), ["queued", "behind it", "socket_delivered"]);
}

#[test]
fn mail_finds_a_recipient_that_returned_while_it_was_being_saved() {
    let (mut world, a) = alone();
    world.slow_disk = true;
    world.write_frame(a, &send("b", "m", ""));
    world.join("b");
    world.finish_job(JobQueue::Lookup);
    assert_eq!(world.gists(), ["registered"]);
    world.finish_job(JobQueue::Durable);
    assert_eq!(world.gists(), ["m", "queued"]);
}

#[test]
fn a_failed_save_is_undone_before_it_is_refused() {
    let (mut world, a) = alone();
    world.slow_disk = true;
    world.write_frame(a, &send("b", "m", ""));
    world.fail_job(JobQueue::Durable);
    // The file may be in place, with only its last sync failed.
    assert_eq!(world.gists(), [""; 0]);
    world.finish_job(JobQueue::Durable);
    assert_eq!(world.gists(), ["E_MAILBOX_FULL"]);
    world.slow_disk = false;
    assert_eq!(world.status(a, &send("b", "m", "")), "queued");
    world.assert_nothing_remains();
}

#[test]
fn a_lookup_that_hangs_delays_a_registration_by_a_second() {
    let (mut world, _) = alone();
    world.slow_disk = true;
    world.join("c");
    world.pass(999 * MILLISECOND);
    assert_eq!(world.gists(), [""; 0]);
    world.pass(MILLISECOND);
    world.finish_job(JobQueue::Lookup);
    assert_eq!(world.gists(), ["registered"]);
}

#[test]
fn pis_files_change_before_the_caller_hears_more() {
    let (mut world, a, b) = pair(Config { pi: true, ..Config::default() });
    world.slow_disk = true;
    let cancel = json!({"type": "cancel_ask", "messageId": "q2"});
    let list = json!({"type": "list", "requestId": "r"});
    let steps = [
        (a, vec![ask("b", "q1")], vec!["q1"], "socket_delivered"),
        (b, vec![send_with("a", "r", "replyTo", "q1")], vec!["r"], "socket_delivered"),
        (a, vec![ask("b", "q2")], vec!["q2"], "socket_delivered"),
        (a, vec![cancel, list], vec![], "sessions"),
    ];
    for (caller, frames, before, after) in steps {
        for frame in &frames {
            world.write_frame(caller, frame);
        }
        assert_eq!(world.gists(), before);
        world.finish_job(JobQueue::Quick);
        assert_eq!(world.gists(), [after]);
    }
}

#[test]
fn the_held_slots_file_is_written_again_only_while_a_slot_is_held() {
    let mut world = World::new(Config::default());
    let holder = world.connect(Dialect::Unwedge);
    world.write_frame(holder, &register("holder", Dialect::Unwedge));
    let renew = |world: &mut World| {
        world.router.renew_held_slots_file();
        world.router.poll_event()
    };
    assert!(renew(&mut world).is_none());
    world.write_frame(holder, &json!({"type": "acquire", "waitId": "w", "pool": "db", "slots": 1}));
    let job = renew(&mut world);
    assert!(
        matches!(job, Some(Event::Disk(_, Job::Touch { .. }))),
        "the held-slots file is not renewed"
    );
}

/// With both on the disk, the next broker could take back the wrong one.
#[test]
fn a_slots_old_record_is_deleted_before_its_new_one_is_written() {
    let mut world = World::new(Config::default());
    let [first, _next] = ["first", "next"].map(|id| {
        let client = world.connect(Dialect::Unwedge);
        world.write_frame(client, &register(id, Dialect::Unwedge));
        world.lock_lease(lease(client));
        let mut claim = json!({"type": "acquire", "waitId": "w", "pool": "db", "slots": 1});
        claim["timeoutMs"] = 600_000.into();
        claim["lease"] = json!(lease(client));
        world.write_frame(client, &claim);
        client
    });
    world.slow_disk = true;
    world.write_frame(first, &json!({"type": "end_wait", "waitId": "w"}));
    world.finish_job(JobQueue::Quick);
    world.crash();
    assert_eq!(counter(&world, "kept_slots"), 0);
}
