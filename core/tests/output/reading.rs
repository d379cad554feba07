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
    transcript.assert_invariants();
    let excerpt = Cursor::default().read(&mut transcript, usize::MAX);
    let ends = "oe".repeat(6000);
    let text = excerpt.text();
    assert!(text.starts_with(&ends) && text.ends_with(&ends) && text.contains("oo"));
    assert_eq!((text.len(), text.matches('o').count()), (100_000, 50_000));
}

/// Writes as the driver does, which discards unread what the transcript lets it.
fn drain(transcript: &mut Transcript, stream: Stream, bytes: &[u8]) {
    let unwanted = transcript.skippable(stream, bytes.len());
    if unwanted > 0 {
        transcript.skip(stream, unwanted);
    }
    transcript.push(stream, &bytes[unwanted..]);
    transcript.assert_invariants();
}

#[test]
fn bytes_are_discarded_unread_only_while_no_search_waits() {
    let mut transcript = raw(8);
    transcript.push(Stream::Stdout, b"0123456789");
    let dropped = Cursor::default().search(&mut transcript, "never");
    Cursor::default().search(&mut transcript, "READY");
    Cursor::default().head_only().search(&mut transcript, "past the head");
    assert_eq!(transcript.skippable(Stream::Stdout, 100), 0);
    transcript.end_search(dropped);
    assert_eq!(transcript.skippable(Stream::Stdout, 100), 0);
    transcript.push(Stream::Stderr, b"READY");
    assert_eq!(transcript.skippable(Stream::Stdout, 100), 96);
}

#[test]
fn a_search_counts_what_it_missed_and_finds_nothing_across_a_gap() {
    let mut transcript = raw(4);
    transcript.push(Stream::Stdout, b"ab---cd");
    let mut cursor = Cursor::default();
    let before = cursor.search(&mut transcript, "bc");
    let during = cursor.search(&mut transcript, "de");
    // The driver had decided to discard these before the searches began.
    transcript.skip(Stream::Stdout, 10);
    transcript.push(Stream::Stdout, b"ef");
    for search in [before, during] {
        assert_eq!(cursor.read_until(&transcript, search), None);
        assert_eq!(transcript.missed_by(search), 13);
    }
}

#[test]
fn a_search_of_the_head_stays_in_it() {
    let mut transcript = raw(8);
    let mut cursor = Cursor::default().head_only();
    let inside = cursor.search(&mut transcript, "cd");
    let across = cursor.search(&mut transcript, "de");
    transcript.push(Stream::Stdout, b"abcdef");
    assert_eq!(cursor.read_until(&transcript, across), None);
    assert_eq!(transcript.missed_by(across), 2);
    assert_eq!(cursor.read_until(&transcript, inside).unwrap().text(), "abcd");
}

#[test]
fn an_awaited_prompt_past_the_head_counts_as_missed() {
    let mut transcript = Transcript::new(Capture::new(8, Keep::Ends), Form::Clean);
    let mut cursor = Cursor::default().head_only();
    let search = cursor.search(&mut transcript, "> ");
    transcript.push(Stream::Stdout, b"name> ");
    assert_eq!(cursor.read_until(&transcript, search), None);
    assert_eq!(transcript.missed_by(search), 2);
}

#[test]
fn a_search_may_begin_in_the_middle_of_a_character() {
    let mut transcript = raw(99);
    let (first, second) = "a€".as_bytes().split_at(2);
    transcript.push(Stream::Stdout, first);
    let mut cursor = Cursor::default();
    let search = cursor.search(&mut transcript, "a€");
    transcript.push(Stream::Stdout, second);
    assert_eq!(cursor.read_until(&transcript, search).unwrap().text(), "a€");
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
    fn a_search_sees_all_from_its_beginning_under_any_cap(
        writes in writes(),
        text in "[abé]{1,3}",
        cap in 0..30_usize,
        keep in prop::sample::select(&[Keep::Ends, Keep::Head, Keep::Tail]),
        form in prop::sample::select(&[Form::Raw, Form::Clean]),
        size in 1..12_usize,
        begins in prop_oneof![Just(0), 0..20_usize],
    ) {
        let mut transcript = Transcript::new(Capture::new(cap, keep), form);
        let mut cursor = Cursor::default();
        let (earlier, later) = writes.split_at(begins.min(writes.len()));
        for (stream, written) in earlier {
            drain(&mut transcript, *stream, written.as_bytes());
        }
        let search = cursor.search(&mut transcript, &text);
        for (stream, written) in later {
            for part in written.as_bytes().chunks(size) {
                drain(&mut transcript, *stream, part);
            }
        }
        transcript.close();

        // The reader wakes only now.
        let on_stdout = |all: &str| all.replace(['x', 'y', '€'], "");
        let all = joined(&writes);
        let Some(excerpt) = cursor.read_until(&transcript, search) else {
            prop_assert!(!on_stdout(&joined(later)).contains(&text));
            prop_assert!(transcript.missed_by(search) > 0 || !on_stdout(&all).contains(&text));
            prop_assert!(transcript.missed_by(search) <= joined(earlier).len() as u64);
            return Ok(());
        };
        prop_assert!(on_stdout(&all).contains(&text));
        let without_truncation_lines = |read: &str| read.replace("bytes", "").replace("truncated", "")
            .replace(|letter| !"abéxy€".contains(letter), "");
        let read = without_truncation_lines(excerpt.text());
        prop_assert!(on_stdout(&read).ends_with(&text), "{excerpt:?}");

        // Each byte is read once, or told as missed.
        let rest = cursor.read(&mut transcript, usize::MAX);
        let given = read.len() + without_truncation_lines(rest.text()).len();
        prop_assert_eq!(given as u64 + excerpt.missed() + rest.missed(), all.len() as u64);
    }

    #[test]
    fn a_search_reads_up_to_the_first_match_or_not_at_all(writes in writes(), text in "[ab]{1,3}") {
        let (mut transcript, mut cursor, all) = (raw(999), Cursor::default(), joined(&writes));
        let search = cursor.search(&mut transcript, &text);
        let mut found = None;
        for (stream, written) in &writes {
            transcript.push(*stream, written.as_bytes());
            found = found.or_else(|| cursor.read_until(&transcript, search));
        }
        let has_it = |end: &usize| all.get(..*end).is_some_and(|read| read.replace(['x', 'y', '€'], "").contains(&text));
        let end = (0..=all.len()).find(has_it);
        prop_assert_eq!(found.as_ref().map(|found| found.text()), end.map(|end| &all[..end]));
        let rest = cursor.read(&mut transcript, usize::MAX);
        prop_assert_eq!(rest.text(), &all[end.unwrap_or(0)..]);
    }
}
