//! The core's run policy on fake time: every order of events, and any chunking of the output.

mod cleaning;
mod command_lines;
mod containment;
mod reading;

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unwedge_core::Instant;
use unwedge_core::run::{Action, Capture, Detached, Keep, Limits, Reach, Supervisor};
use unwedge_verification::run::{CaptureRig, explore, play};

/// `PROPTEST_CASES` can ask for more.
fn seeded(cases: u32) -> ProptestConfig {
    let default = ProptestConfig::default();
    let (rng_seed, cases) = (RngSeed::Fixed(1), default.cases.max(cases));
    ProptestConfig { rng_seed, cases, failure_persistence: None, ..default }
}

#[test]
fn search_the_supervisor() {
    println!("{:?}", explore(3, 1));
}

#[test]
fn by_default_daemons_are_the_runs_until_its_child_exits_by_itself() {
    use Reach::{All, Attached};
    for (detached, while_running, after_exit) in [
        (Detached::default(), All, Attached),
        (Detached::Keep, Attached, Attached),
        (Detached::Kill, All, All),
    ] {
        let running = Supervisor::new(Instant::ZERO, Limits::default().with_detached(detached));
        assert_eq!(running.reach(), while_running);

        let mut stopped = running.clone();
        stopped.handle_cancel(Instant::ZERO);
        stopped.handle_exit(Instant::ZERO);
        assert_eq!(stopped.reach(), while_running);

        let mut exited = running;
        exited.handle_exit(Instant::ZERO);
        exited.handle_cancel(Instant::ZERO);
        assert_eq!(exited.reach(), after_exit);
    }
}

#[test]
fn the_defaults_are_a_minute_two_seconds_half_a_second_and_a_mebibyte() {
    let mut run = Supervisor::new(Instant::ZERO, Limits::default());
    let steps = [(60_000, Action::Terminate), (62_000, Action::Kill), (62_500, Action::Finish)];
    for (millis, action) in steps {
        let due = Instant::ZERO + Duration::from_millis(millis);
        assert_eq!(run.poll_timeout(), Some(due));
        run.handle_timeout(due);
        assert_eq!(run.poll_action(), Some(action));
    }
    assert_eq!(Capture::DEFAULT_CAP, 1_048_576);
}

#[test]
fn limits_beyond_the_clock_saturate() {
    let never = Limits::default().with_timeout(Duration::MAX).with_idle_timeout(Duration::MAX);
    assert_eq!((never.timeout(), never.idle_timeout()), (Duration::MAX, Some(Duration::MAX)));
    let mut run = Supervisor::new(Instant::ZERO + Duration::from_secs(1), never);
    run.handle_timeout(Instant::ZERO + Duration::from_secs(100 * 365 * 86_400));
    assert_eq!(run.poll_action(), None);
}

#[test]
fn a_cap_beyond_memory_allocates_only_what_comes() {
    let mut capture = Capture::new(usize::MAX, Keep::Ends);
    capture.push(b"little");
    assert_eq!(capture.output().bytes(), b"little");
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
