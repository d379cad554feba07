//! The router, behind a simulated driver.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;
use unwedge_verification::asks::{Mix, RouterRig, USUAL_CASES, play};
use unwedge_verification::broker::{World, play_raw, register, send, traffic};

const SCRIPTS: [&str; 5] = [
    include_str!("../../../fuzz/seeds/frames/asks"),
    include_str!("../../../fuzz/seeds/frames/extensions"),
    include_str!("../../../fuzz/seeds/frames/keeping"),
    include_str!("../../../fuzz/seeds/frames/mail"),
    include_str!("../../../fuzz/seeds/frames/pools"),
];

#[test]
fn long_schedules_of_asks() {
    crate::scripts::<4, _>(40, 500, |bytes, tally| play::<RouterRig>(Mix::Asks, bytes, tally))
        .assert_complete(8, &[]);
}

#[test]
fn long_schedules_with_pools() {
    let tally =
        crate::scripts::<4, _>(60, 300, |bytes, tally| play::<RouterRig>(Mix::Pools, bytes, tally));
    tally.assert_reached(&USUAL_CASES);
}

#[test]
fn traffic_of_every_kind() {
    let reached = crate::scripts::<3, _>(150, 200, traffic::play);
    let wanted = "queued socket_delivered cancel supersede message_receipt presence_update \
        session_left extension_message extension_state E_AMBIGUOUS_TARGET E_DELIVERY_CANCELLED \
        E_DELIVERY_SUPERSEDED E_MAILBOX_FULL E_MUTUAL_ASK E_SUPERSEDE_TARGET \
        E_TARGET_DISCONNECTED E_TARGET_NOT_FOUND E_TARGET_REBOUND quiet";
    for word in wanted.split(' ') {
        assert!(reached.contains(word), "no client heard {word}");
    }
}

/// A good script, with a few of its JSON values or punctuation marks swapped for others.
fn damaged_script() -> impl Strategy<Value = String> {
    let values =
        vec!["null", "7", "-1e400", "true", "\"\"", "\"a\"", "\"\\udead\"", "[]", "{}", ""];
    let swaps = prop::collection::vec((any::<Index>(), select(values)), 0..4);
    (select(&SCRIPTS[..]), swaps).prop_map(|(script, swaps)| {
        let mut script = script.to_owned();
        for (index, value) in swaps {
            let colons: Vec<_> = script.match_indices(':').map(|(at, _)| at + 1).collect();
            let start = *index.get(&colons);
            let length = script[start..].find([',', '}']).unwrap_or(0);
            script.replace_range(start..start + length, value);
        }
        script
    })
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn damaged_frames_hurt_nobody_else(script in damaged_script()) {
        play_raw(script.as_bytes());
    }
}

/// Finds the longest text that is accepted. It must arrive, in a frame within the limit.
#[test]
fn a_message_at_the_limit_is_delivered_or_refused() {
    for (dialect, is_queued) in [(Dialect::Pi, false), (Dialect::Unwedge, true)] {
        let accepts = |length: usize| {
            let mut world = World::new(Config::default());
            let [sender, mut target] = [(); 2].map(|()| world.connect(dialect));
            world.write_frame(sender, &register("sender", dialect));
            world.write_frame(target, &register("target", dialect));
            if is_queued {
                world.shut_down(target);
            }
            world.write_frame(sender, &send("target", "big", &"x".repeat(length)));
            if is_queued {
                target = world.connect(dialect);
                world.write_frame(target, &register("target", dialect));
            }
            let heard = world.heard();
            let count = |field, value| {
                heard.iter().filter(|(_, frame)| frame[field] == json!(value)).count()
            };
            let refused = count("code", "E_TOO_LARGE") == 1;
            assert_eq!(
                [count("type", "delivered"), count("type", "message")],
                [usize::from(!refused); 2]
            );
            !refused
        };
        let lengths: Vec<_> = ((1 << 20) - 512..(1 << 20) - 128).collect();
        let first_refused = lengths.partition_point(|&length| accepts(length));
        assert!((1..lengths.len()).contains(&first_refused), "the limit is not in this range");
    }
}
