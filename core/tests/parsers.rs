//! Durations, sizes and names, as people type them.

mod seeded;

use std::time::Duration;

use proptest::prelude::*;
use unwedge_core::{
    Cycle, Inert, Peer, closest_name, parse_duration, parse_millis, parse_size, show_duration,
};

const TIME_UNITS: [(&str, u64); 7] = [
    ("d", 86_400_000_000_000),
    ("h", 3_600_000_000_000),
    ("min", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("µs", 1_000),
    ("ns", 1),
];

#[test]
fn durations() {
    let cases = [
        ("500ms", 500),
        ("1.5s", 1_500),
        ("0.1s", 100),
        (".5", 500),
        ("2 min", 120_000),
        ("1h30m", 5_400_000),
        (" 1 Hour 2 SECS\n", 3_602_000),
        ("1000us", 1),
        ("30", 30_000),
        ("0", 0),
    ];
    for (text, millis) in cases {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text:?}");
    }
    assert_eq!(parse_millis("30"), Ok(Duration::from_millis(30)));
    assert_eq!(parse_millis("30s"), Ok(Duration::from_secs(30)));
}

#[test]
fn sizes() {
    let cases = [
        ("4096", 4096),
        ("12 Bytes", 12),
        ("2.0", 2),
        ("64k", 64 << 10),
        ("1.5K", 1536),
        ("1 MB", 1_000_000),
        ("1mib", 1 << 20),
        ("2Gi", 2 << 30),
        ("1tb", 1_000_000_000_000),
        ("18446744073709551615", u64::MAX),
    ];
    for (text, bytes) in cases {
        assert_eq!(parse_size(text), Ok(bytes), "{text:?}");
    }
}

#[test]
fn an_error_names_the_cause_and_a_good_value() {
    let common = [
        ("", "expected a number"),
        (".", "expected a number"),
        ("-1", "negative"),
        ("1,5", "comma"),
        ("3 weeks", "unknown unit \"weeks\""),
        ("18446744073709551616", "too large"),
    ];
    let times = [("1m 30", "needs a unit"), ("1 30s", "needs a unit"), ("999999d", "too large")];
    for (text, cause) in common.iter().chain(&times) {
        let error = parse_duration(text).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("500ms"), "{text:?}: {error}");
    }
    let sizes = [("1.5", "whole number"), ("1k 2", "unknown unit"), ("99999999t", "too large")];
    for (text, cause) in common.iter().chain(&sizes) {
        let error = parse_size(text).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("64k"), "{text:?}: {error}");
    }
}

#[test]
fn durations_are_shown_briefly() {
    let shown = [0, 999, 1_099, 1_500, 60_000, 90_000, 3_600_000, 5_430_000]
        .map(|millis| show_duration(Duration::from_millis(millis)));
    assert_eq!(shown, ["0ms", "999ms", "1s", "1.5s", "1m", "1m30s", "1h", "1h30m"]);
}

#[test]
fn a_slip_suggests_the_nearest_name() {
    let suggest = |typed| closest_name(typed, ["planner", "worker", "Reviewer", "x"].into_iter());
    assert_eq!(suggest("wroker"), Some("worker"));
    assert_eq!(suggest("REVEIWER"), Some("Reviewer"));
    assert_eq!(suggest("pl"), Some("planner"));
    assert_eq!([suggest("database"), suggest("y"), suggest("")], [None; 3]);
}

#[test]
fn a_refusal_names_the_cycle_and_who_waits() {
    let peer = |id: &str, name: &str| Peer::new(id, name);
    let refusal =
        Cycle::new(vec![peer("1", "c"), peer("2", " "), peer("3", "b\n")], vec![]).refusal();
    assert!(refusal.starts_with("Mutual ask refused"), "{refusal}");
    assert!(refusal.contains(r"(c → 2 → b\n → c). b\n is already waiting for c"), "{refusal}");
    assert!(
        Cycle::new(vec![peer("1", "a")], vec![])
            .refusal()
            .contains("(a → a). A session cannot wait")
    );
}

/// Text that is often nearly a duration or a size.
fn near_miss() -> impl Strategy<Value = String> {
    let pieces = ["0", "7", "99999999999", ".", ",", "-", " ", "\u{a0}", "d", "t", "µs", "İ", "€"];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..8).prop_map(|all| all.concat())
}

proptest! {
    #![proptest_config(seeded::seeded(500))]

    #[test]
    fn terms_add_up(
        terms in prop::collection::vec((0..10_000_u64, 0..TIME_UNITS.len(), any::<bool>()), 1..5),
    ) {
        let (mut text, mut nanos) = (String::new(), 0);
        for (count, unit, spaced) in terms {
            let ((unit, scale), space) = (TIME_UNITS[unit], if spaced { " " } else { "" });
            text += &format!("{count}{space}{unit}{space}");
            nanos += count * scale;
        }
        prop_assert_eq!(parse_duration(&text), Ok(Duration::from_nanos(nanos)));
    }

    #[test]
    fn fractions_are_exact(millis in 0..1_000_000_000_u64) {
        let number = format!("{}.{:03}", millis / 1000, millis % 1000);
        prop_assert_eq!(parse_duration(&number), Ok(Duration::from_millis(millis)));
        prop_assert_eq!(parse_size(&format!("{number} kB")), Ok(millis));
    }

    #[test]
    fn what_is_shown_reads_back_within_a_tenth(millis in 0..1_u64 << 40, shift in 0..40) {
        let span = Duration::from_millis(millis >> shift);
        let read = parse_duration(&show_duration(span)).unwrap();
        prop_assert!(read <= span && span - read <= span / 10, "{span:?} became {read:?}");
    }

    #[test]
    fn case_and_padding_change_nothing(text in near_miss()) {
        let loud = format!(" {}\t", text.to_ascii_uppercase());
        prop_assert_eq!(parse_duration(&loud).ok(), parse_duration(&text).ok());
        prop_assert_eq!(parse_size(&loud).ok(), parse_size(&text).ok());
    }

    #[test]
    fn one_slip_in_a_name_is_found(name in "[a-m]{3,20}", at: prop::sample::Index, kind in 0..3) {
        let (at, mut typed) = (at.index(name.len()), name.clone());
        match kind {
            0 => typed.insert(at, 'Z'),
            1 => typed.replace_range(at..=at, "Z"),
            _ => typed.replace_range(at..=at, ""),
        }
        let farther = format!("{typed}yy");
        prop_assert_eq!(closest_name(&typed, [&*farther, &name].into_iter()), Some(&*name));
    }

    #[test]
    fn inert_text_has_no_control_characters(letters: Vec<char>) {
        let shown = Inert(&String::from_iter(letters)).to_string();
        prop_assert!(!shown.chars().any(|c| c.is_control() || c == '\u{202e}'), "{shown:?}");
    }
}
