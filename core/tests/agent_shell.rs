//! The machines behind `unwedge shell`, in fake time.

use std::time::Duration;

use proptest::prelude::*;
use unwedge_core::Instant;
use unwedge_core::run::Diagnosis;
use unwedge_core::run::internal::snapshot::*;
use unwedge_core::run::internal::{Circumstances, Pid, StallAction, StallWatch, Thinner, diagnose};

const SECOND: Duration = Duration::from_secs(1);

/// Feeds each chunk after its pause, and returns all that is passed on.
fn thin(cap: u64, chunks: impl IntoIterator<Item = (Duration, Vec<u8>)>) -> Vec<u8> {
    let mut thinner = Thinner::new(cap);
    let mut now = Instant::ZERO;
    let mut passed = Vec::new();
    for (pause, chunk) in chunks {
        now = now + pause;
        if let Some(due) = thinner.poll_timeout().filter(|&due| due <= now) {
            passed.extend(thinner.take_excerpt(due));
        }
        passed.extend(thinner.push(now, &chunk));
    }
    passed.extend(thinner.take_last_excerpt());
    passed
}

#[test]
fn a_slow_stream_loses_nothing_past_the_cap() {
    let lines = Vec::from_iter((0..1000).map(|number| format!("line {number}\n")));
    assert_eq!(
        thin(100, lines.iter().map(|line| (SECOND / 4, line.clone().into()))),
        lines.concat().as_bytes()
    );
}

#[test]
fn a_days_flood_adds_under_25_mib() {
    let passed = thin(1 << 20, (0..24 * 3600).map(|_| (SECOND, b"y\n".repeat(5000))));
    assert!((20 << 20..25 << 20).contains(&passed.len()), "{}", passed.len());
}

proptest! {
    #[test]
    fn each_byte_is_passed_on_or_counted_and_no_character_is_split(
        cap in 0..2000_u64,
        sizes in prop::collection::vec((0..3_u32, 1..3000_usize), 1..30),
    ) {
        let total: usize = sizes.iter().map(|&(_, size)| size).sum();
        let text = "aé€😀".repeat(total / 10);
        let mut rest = text.as_bytes();
        let chunks = sizes.iter().map(|&(seconds, size)| {
            let (chunk, later) = rest.split_at(size.min(rest.len()));
            rest = later;
            (SECOND * seconds, chunk.to_vec())
        });
        let passed = String::from_utf8(thin(cap, chunks)).unwrap();

        let mut position = 0;
        for line in passed.lines() {
            match line.strip_prefix("[truncated: ") {
                Some(count) => position += count.split(' ').next().unwrap().parse::<usize>().unwrap(),
                None => {
                    prop_assert!(text[position..].starts_with(line));
                    position += line.len();
                }
            }
        }
        prop_assert_eq!(position, text.len());
    }
}

fn diagnosis(command: &str, activity: Activity) -> Diagnosis {
    let progress =
        Progress { interval: SECOND, cpu_time: Some(Duration::ZERO), is_still_at_it: true };
    let threads = vec![Thread { is_main: true, activity, timeout: Timeout::Never, progress }];
    let process = Observed {
        pid: Pid(7),
        parent: None,
        command: command.into(),
        role: Role::Member,
        cpu: None,
        threads,
    };
    diagnose(&Snapshot { processes: vec![process], is_partial: false }, &Circumstances::default())
}

fn waits_for_its_own_lock(command: &str) -> Diagnosis {
    diagnosis(command, Activity::Lock(Lock { path: Some("/lock".into()), holder: Some(Pid(7)) }))
}

/// Watches for ten minutes, or until the hand-back. `sample` gives the second of the last output, and the
/// milliseconds of work, at each second. Returns the actions, with their seconds.
fn watch(diagnosis: &Diagnosis, sample: impl Fn(u64) -> (u64, u64)) -> Vec<(u64, StallAction)> {
    let mut watch = StallWatch::new(Instant::ZERO, 30 * SECOND, 60 * SECOND);
    let mut actions = Vec::new();
    loop {
        let now = watch.poll_timeout();
        let second = now.duration_since(Instant::ZERO).as_secs();
        let (last_output, work) = sample(second);
        if watch.handle_sample(
            now,
            Instant::ZERO + Duration::from_secs(last_output),
            Duration::from_millis(work),
        ) {
            actions.extend(watch.handle_diagnosis(diagnosis).map(|action| (second, action)));
        }
        if second >= 600 || matches!(actions.last(), Some((_, StallAction::HandBack(_)))) {
            return actions;
        }
    }
}

#[test]
fn output_and_work_each_keep_a_command_from_counting_as_quiet() {
    let stuck = waits_for_its_own_lock("make");
    assert_eq!(watch(&stuck, |second| (second / 20 * 20, 0)), []);
    assert_eq!(watch(&stuck, |second| (0, second * 100)), []);

    let after_work = watch(&stuck, |second| (0, second.min(90) * 100 + second));
    assert_eq!(
        after_work,
        [(120, StallAction::Explain(30 * SECOND)), (150, StallAction::HandBack(60 * SECOND))]
    );
}

#[test]
fn a_command_that_may_end_is_explained_once_and_never_handed_back() {
    let explained = [(30, StallAction::Explain(30 * SECOND))];
    assert_eq!(
        watch(&diagnosis("make", Activity::Uninterruptible), |second| (second / 100 * 100, 0)),
        explained
    );
    assert_eq!(watch(&waits_for_its_own_lock("/bin/timeout 900 make"), |_| (0, 0)), explained);
}
