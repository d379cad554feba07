//! Reading a transcript: the order of both streams, sizes and searches.

use proptest::collection::vec;
use proptest::prelude::*;
use unwedge_core::run::internal::{Cursor, Form, Transcript};
use unwedge_core::run::{Capture, Keep, Piece, Stream};

use super::seeded;

fn raw(cap: usize) -> Transcript {
    Transcript::new(Capture::new(cap, Keep::Ends), Form::Raw)
}

/// Each stream has letters of its own.
fn writes() -> impl Strategy<Value = Vec<(Stream, String)>> {
    let out = "[abé]{1,6}".prop_map(|text| (Stream::Stdout, text));
    vec(prop_oneof![out, "[xy€]{1,6}".prop_map(|text| (Stream::Stderr, text))], 0..20)
}

fn joined(writes: &[(Stream, String)]) -> String {
    writes.iter().map(|(_, text)| &**text).collect()
}

#[test]
fn a_character_that_the_other_stream_interrupts_comes_whole() {
    let mut transcript = raw(99);
    for byte in "🦀".bytes() {
        transcript.push(Stream::Stdout, &[byte]);
        transcript.push(Stream::Stderr, b"e");
    }
    assert_eq!(Cursor::default().read(&mut transcript, 99).text(), "eee🦀e");
}

#[test]
fn past_the_limit_on_switches_only_the_middle_loses_its_order() {
    let mut transcript = raw(1 << 20);
    for _ in 0..50_000 {
        transcript.push(Stream::Stdout, b"o");
        transcript.push(Stream::Stderr, b"e");
    }
    let (excerpt, ends) = (Cursor::default().read(&mut transcript, usize::MAX), "oe".repeat(6000));
    let text = excerpt.text();
    assert!(text.starts_with(&ends) && text.ends_with(&ends) && text.contains("oo"));
    assert_eq!((text.len(), text.matches('o').count()), (100_000, 50_000));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn reads_of_any_size_at_any_time_give_all_in_order(writes in writes(), sizes in vec(0..12_usize, 20)) {
        let (mut transcript, mut cursor, mut read) = (raw(999), Cursor::default(), String::new());
        for ((stream, text), size) in writes.iter().zip(sizes) {
            transcript.push(*stream, text.as_bytes());
            if size >= 4 {
                let excerpt = cursor.read(&mut transcript, size);
                prop_assert!((1..=size).contains(&excerpt.text().len()));
                read += excerpt.text();
            }
        }
        prop_assert_eq!(read + cursor.read(&mut transcript, usize::MAX).text(), joined(&writes));
    }

    #[test]
    fn under_a_cap_each_byte_is_given_in_order_or_told_as_missed(
        writes in writes(), cap in 0..30_usize, every in 1..9_usize,
    ) {
        let (mut transcript, mut cursor) = (raw(cap), Cursor::default());
        let all = writes.iter().flat_map(|(stream, text)| text.bytes().map(|byte| (*stream, byte)));
        let (all, mut offsets, mut last) = (Vec::from_iter(all), [0; 2], None);
        for turn in 0..=writes.len() {
            match writes.get(turn) {
                Some((stream, text)) => transcript.push(*stream, text.as_bytes()),
                None => transcript.close(),
            }
            while (turn % every == 0 || turn == writes.len())
                && let Some((stream, piece)) = cursor.next(&mut transcript)
            {
                let offset = &mut offsets[stream as usize];
                let places = (0..all.len()).filter(|at| all[*at].0 == stream).skip(*offset);
                match piece {
                    Piece::Missed(count) => *offset += count as usize,
                    Piece::Bytes(bytes) => for (place, byte) in places.zip(bytes) {
                        prop_assert!(all[place].1 == byte && last < Some(place));
                        (*offset, last) = (*offset + 1, Some(place));
                    },
                    _ => unreachable!(),
                }
            }
        }
        prop_assert_eq!(offsets[0] + offsets[1], all.len());
    }

    #[test]
    fn a_search_reads_up_to_the_first_match_or_not_at_all(writes in writes(), text in "[ab]{1,3}") {
        let (mut transcript, mut cursor, all) = (raw(999), Cursor::default(), joined(&writes));
        let (mut search, mut found) = (cursor.search(&text), None);
        for (stream, written) in &writes {
            transcript.push(*stream, written.as_bytes());
            found = found.or_else(|| cursor.read_until(&mut transcript, &mut search));
        }
        let has_it = |end: &usize| all.get(..*end).is_some_and(|it| it.replace(['x', 'y', '€'], "").contains(&text));
        let end = (0..=all.len()).find(has_it);
        prop_assert_eq!(found.as_ref().map(|found| found.text()), end.map(|end| &all[..end]));
        let rest = cursor.read(&mut transcript, usize::MAX);
        prop_assert_eq!(rest.text(), &all[end.unwrap_or(0)..]);
    }
}
