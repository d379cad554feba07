//! The core's run policy on fake time: every order of events, and any chunking of the output.

#[path = "../../../core/tests/seeded/mod.rs"]
mod seeded;
mod tree;

use proptest::collection::vec;
use proptest::prelude::*;
use seeded::seeded;
use unwedge_core::run::Keep;
use unwedge_verification::run::{CaptureRig, explore, play};

#[test]
fn search_the_supervisor() {
    println!("{:?}", explore(3, 1));
}

/// Text of characters of every width, or bytes that only look like parts of them.
fn streams() -> impl Strategy<Value = Vec<u8>> {
    let parts = prop::sample::select(&[0, b'\n', b'a', 0x80, 0xBF, 0xC3, 0xE2, 0xF0, 0x9F, 0xFF]);
    prop_oneof!["[a\n\0é€🦀]{0,60}".prop_map(String::into_bytes), vec(parts, 0..120)]
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn capture_agrees_with_the_reference_at_any_chunking(
        stream in streams(),
        cap in 0..48_usize,
        keep in prop::sample::select(&[Keep::Ends, Keep::Head, Keep::Tail]),
        chunks in vec((prop_oneof![0..4_usize, 0..40_usize], 0..8_usize, any::<bool>()), 0..40),
    ) {
        let (mut rig, mut rest) = (CaptureRig::new(cap, keep), &stream[..]);
        for (len, discard, follow) in chunks {
            rig.write(rest.split_off(..len.min(rest.len())).unwrap(), discard * discard);
            if follow {
                rig.follow();
            }
        }
        rig.write(rest, 0);
        rig.finish();
    }

    #[test]
    fn long_runs(script in vec(any::<u8>(), 0..600)) {
        play(&script);
    }
}
