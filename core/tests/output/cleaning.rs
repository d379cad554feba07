//! Clean text: what a screen would show, at any chunking.

use proptest::collection::vec;
use proptest::prelude::*;
use unwedge_core::run::internal::{Cursor, Form, Transcript};
use unwedge_core::run::{Capture, Keep, Output, Piece, Stream};

use super::seeded;

fn transcript() -> Transcript {
    Transcript::new(Capture::new(usize::MAX, Keep::Head), Form::Clean)
}

fn output_of<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Output {
    let mut transcript = transcript();
    for chunk in chunks {
        transcript.push(Stream::Stdout, chunk);
    }
    transcript.close();
    transcript.output(Stream::Stdout)
}

/// The clean text, without the line that counts overwritten text.
fn clean<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> String {
    String::from_utf8(output_of(chunks).bytes().into()).unwrap()
}

/// The number in the line that counts overwritten text, or zero if there is none.
fn reported_lost(output: &Output) -> usize {
    let text = output.text();
    let Some((_, line)) = text.split_once("[overwritten: ") else { return 0 };
    line.strip_suffix(" bytes omitted]\n").unwrap().parse().unwrap()
}

#[test]
fn each_control_does_what_it_does_on_a_screen() {
    let cases: [(&[u8], &str); 20] = [
        (b"\x1b[1;31mred\x1b[0m\x0f\x07\x1b[?25l\x1b(B", "red"),
        (b"a\r\nb\r\r\n", "a\nb\n"),
        (b"100%\rab", "ab0%"),
        (b"loading\r       \rdone\n", "done\n"),
        (b"loading\rdone\x1b[K", "done"),
        (b"loading\x1b[2K\x1b[Gok", "ok"),
        (b"abcd\x1b[2G\x1b[1K", "  cd"),
        (b"-\x08\\\x08|\x08\x08\x08ok", "ok"),
        (b"a\x1b[3Cb\x1b[2Dc", "a  cb"),
        (b"abcd\x1b[2G\x1b[2P\x1b[@x\r\x1b[X", " xd"),
        (b"a 0%\nb 0%\n\x1b[2Aa 9%\nb 8%\n", "a 9%\nb 8%\n"),
        (b"keep\nx\ny\x1b[F\x1b[Jz\x1b[Ew\x1bM!", "keep\nz!\nw"),
        (b"error\x1b[2J\x1b[Hnext\x1b[5;3Hlast", "error\nnext\n  last"),
        (b"\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x07", "link"),
        (b"a\x1b]0;never ended\nerror\n", "a\nerror\n"),
        (b"a\tb  \n>>> ", "a\tb  \n>>> "),
        (b"\xff\x9b1\xe2\x82", "\u{fffd}\u{fffd}1\u{fffd}"),
        ("éa€".as_bytes(), "éa€"),
        (b"error\n\x1b[2J\x1b[999A\x1b[Jnew", "error\nnew"),
        (b"\x1b[9A\x1b[9Dtop", "top"),
    ];
    for (bytes, text) in cases {
        assert_eq!((clean([bytes]), clean(bytes.chunks(1))), (text.into(), text.into()));
    }
}

#[test]
fn separators_stay_visible() {
    let cases = [
        ("a\0b\0", "a␀b␀"),
        ("12\x1f34\x1e56\x1d7\x1c8", "12␟34␞56␝7␜8"),
        ("a\x0bb\x0cc\x7fd\u{85}e\u{9b}f", "a␋b␌c␡d␤e\u{fffd}f"),
        ("a\x18b\nc\x1ad", "a␘b\nc␚d"),
        ("1\x072\x07\x073", "1␇2␇␇3"),
        ("\x07done\x07\n\x1b[m\x0fnext", "done\nnext"),
        ("12\x1b34", "12␛34"),
        ("\x1b7\x1b=a\x1bEb\x1bDc\x1b8", "a\nb\n c"),
    ];
    for (written, text) in cases {
        assert_eq!(output_of([written.as_bytes()]).text(), text);
        assert_eq!(output_of(written.as_bytes().chunks(1)).text(), text);
    }
}

#[test]
fn no_control_character_joins_its_neighbours_unreported_lost() {
    for control in ('\0'..='\u{9f}').filter(|character| character.is_control()) {
        let output = output_of([format!("12{control}34").as_bytes()]);
        let text = output.text();
        let is_separated = text.starts_with("12") && text.ends_with("34") && text != "1234";
        assert!(is_separated || reported_lost(&output) > 0, "{control:?} gave {text:?}");
    }
}

#[test]
fn each_way_to_lose_text_is_counted() {
    let full_row = format!("{}\r\x1b[2@", "x".repeat(4096));
    let cases = [
        ("id,amount\r1,500\r2,250\r3,750\r", 10),
        ("a, 5\ra,15", 1),
        ("€\x08e", 3),
        ("loading\r         \rdone", 7),
        ("abcd\x1b[2D\x1b[K", 2),
        ("abcd\x1b[2G\x1b[1K", 2),
        ("abcd\x1b[2K", 4),
        ("abcd\r\x1b[3X", 3),
        ("abcd\r\x1b[3P", 3),
        ("ab\ncd\nef\x1b[2A\x1b[D\x1b[J", 5),
        ("ab\n\x1b[Ax", 1),
        (&full_row, 2),
        // These lose nothing.
        ("a\r\nb\r\r\n\x1b[31mc\x1b[m\x1b[K\r", 0),
        ("same\rsame\x08e", 0),
        ("a\x1b[3Cb\x1b[3Dc", 0),
        ("\r    \rdone", 0),
        ("error\x1b[2J\x1b[Hnext", 0),
    ];
    for (written, lost) in cases {
        assert_eq!(reported_lost(&output_of([written.as_bytes()])), lost, "{written:?}");
    }
}

#[test]
fn the_count_of_overwritten_text_comes_last() {
    let mut transcript = Transcript::new(Capture::new(4, Keep::Ends), Form::Clean);
    transcript.push(Stream::Stdout, b"x\rabcdefg\n");
    let output = transcript.output(Stream::Stdout);
    let text = "ab\n[truncated: 4 of 8 bytes omitted]\ng\n[overwritten: 1 bytes omitted]\n";
    assert_eq!(output.text(), text);
    assert_eq!(output.bytes(), b"ab\n[truncated: 4 of 8 bytes omitted]\ng\n");
    assert_eq!(transcript.output(Stream::Stderr).text(), "");
    assert_eq!(output_of([&b"gone\x1b[2K"[..]]).text(), "[overwritten: 4 bytes omitted]\n");
}

#[test]
fn a_line_without_end_is_held_only_in_part() {
    let (mut transcript, line) = (transcript(), "0123456789".repeat(100_000));
    transcript.push(Stream::Stdout, line.as_bytes());
    let Some((_, Piece::Bytes(settled))) = Cursor::default().next(&mut transcript) else {
        panic!()
    };
    assert!(line.len() - settled.len() <= 4096 && transcript.output(Stream::Stdout).text() == line);
}

#[test]
fn a_live_reader_sees_only_the_first_and_the_last_frame_of_a_display() {
    let (mut transcript, mut cursor) = (transcript(), Cursor::default());
    for frame in 0..100 {
        let up = if frame > 0 { "\x1b[2A" } else { "" };
        transcript.push(Stream::Stdout, format!("{up}a {frame}\nb {frame}\n").as_bytes());
        while cursor.next(&mut transcript).is_some() {}
    }
    assert_eq!(transcript.output(Stream::Stdout).bytes(), b"a 0\nb 0\na 99\nb 99\n");
    transcript.push(Stream::Stdout, b"ready\n");
    let (_, piece) = cursor.next(&mut transcript).unwrap();
    assert_eq!(piece, Piece::Bytes(b"a 99\nb 99\nready\n".into()), "the display is over");
}

#[test]
fn a_line_that_was_read_unfinished_goes_on_or_comes_again() {
    let (mut transcript, mut cursor) = (transcript(), Cursor::default());
    let steps = [
        (">>> ", ">>> "),
        ("\r>>> go\n1%", "go\n1%"),
        ("\r2%\r3%", "\n3%"),
        ("\r\x1b[K3", "\n3"),
        ("\r\x1b[K", ""),
        ("\n", "\n"),
    ];
    for (written, read) in steps {
        transcript.push(Stream::Stdout, written.as_bytes());
        assert_eq!(cursor.read(&mut transcript, 99).text(), read);
    }
}

#[test]
fn a_search_finds_a_prompt_and_keeps_no_state_of_a_progress_bar() {
    let (mut transcript, mut cursor) = (transcript(), Cursor::default());
    let search = cursor.search(&mut transcript, "done\n$ ");
    let found = ["1%", "\r2%", "\rdone\n$", "\x1b[0m rest"].map(|written| {
        transcript.push(Stream::Stdout, written.as_bytes());
        cursor.read_until(&transcript, search).map(|excerpt| excerpt.to_string())
    });
    assert_eq!(found, [None, None, None, Some("done\n$ ".into())]);
}

#[test]
fn a_search_finds_a_text_that_is_overwritten_in_the_same_write() {
    let cases = [
        "READY\rserving",
        "RE\x1b[1mADY\x08!",
        "READY\x1b[2K",
        "READY\x1b[2D\x1b[P",
        "READY\x1b[2D\x1b[@",
        "READY\nmore\x1b[F\x1b[J",
        "top\nREADY\nmore\x1b[2F\x1b[J",
    ];
    for written in cases {
        let mut transcript = transcript();
        let mut cursor = Cursor::default();
        let search = cursor.search(&mut transcript, "READY");
        transcript.push(Stream::Stdout, written.as_bytes());
        let excerpt = cursor.read_until(&transcript, search);
        assert!(excerpt.is_some_and(|excerpt| excerpt.text().ends_with("READY")), "{written:?}");
    }
}

#[test]
fn a_prompt_that_is_drawn_again_is_not_found_again() {
    let mut transcript = transcript();
    let mut cursor = Cursor::default();
    transcript.push(Stream::Stdout, b">>> ab");
    cursor.read(&mut transcript, 99);
    let search = cursor.search(&mut transcript, ">>> ");
    transcript.push(Stream::Stdout, b"\r\x1b[K");
    transcript.push(Stream::Stdout, b">>> a\r\x1b[K>>> abc\n");
    assert_eq!(cursor.read_until(&transcript, search), None);
}

#[test]
fn a_search_that_has_ended_keeps_no_text_from_being_overwritten() {
    let mut transcript = transcript();
    let search = Cursor::default().search(&mut transcript, "1%");
    transcript.push(Stream::Stdout, b"0%");
    transcript.end_search(search);
    transcript.push(Stream::Stdout, b"\r1%\r2%");
    assert_eq!(transcript.output(Stream::Stdout).bytes(), b"2%");
}

fn noise() -> impl Strategy<Value = Vec<u8>> {
    let parts = "\x1b\\[[0-9]{0,5}[A-KPXfm@]|\x1b[\\]PM\\[]|[ab é€\n\r\t\x08\0\x07\x1f]{1,9}"
        .prop_map(String::into_bytes);
    vec(prop_oneof![9 => parts, 1 => vec(any::<u8>(), 1)], 0..40).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn plain_text_is_unchanged(text in "[a é€🦀\t\n]{0,300}", size in 1..9_usize) {
        prop_assert_eq!(clean(text.as_bytes().chunks(size)), text);
    }

    #[test]
    fn chunking_changes_nothing_and_no_control_is_left(bytes in noise(), size in 1..9_usize) {
        let whole = output_of([&bytes[..]]);
        prop_assert!(!whole.text().contains(|c: char| c.is_control() && !"\n\t".contains(c)));
        prop_assert_eq!(output_of(bytes.chunks(size)), whole);
    }

    #[test]
    fn each_character_is_kept_or_counted(
        controls in vec("\x1b\\[[0-3]?[A-KPX@]|[\r\n\x08]|", 0..60),
        read_every in 1..70_usize,
        awaited in "[а-я]",
    ) {
        // No letter comes twice, so none is rewritten with itself.
        let letters = Vec::from_iter(('а'..).take(controls.len()));
        let mut transcript = transcript();
        let mut cursor = Cursor::default();
        Cursor::default().search(&mut transcript, &awaited);
        for (turn, (letter, control)) in letters.iter().zip(&controls).enumerate() {
            transcript.push(Stream::Stdout, format!("{letter}{control}").as_bytes());
            if (turn + 1) % read_every == 0 {
                cursor.read(&mut transcript, usize::MAX);
            }
        }
        transcript.close();
        let output = transcript.output(Stream::Stdout);
        let text = output.text();
        let lost = String::from_iter(letters.iter().filter(|letter| !text.contains(**letter)));
        prop_assert_eq!(reported_lost(&output), lost.len());
        prop_assert!(!lost.contains(&awaited));
    }

    #[test]
    fn a_search_amid_noise_finds_its_text(before in noise(), after in noise(), cap in 0..30_usize) {
        let mut transcript = Transcript::new(Capture::new(cap, Keep::Ends), Form::Clean);
        let mut cursor = Cursor::default();
        let search = cursor.search(&mut transcript, "READY");
        transcript.push(Stream::Stdout, &[&before[..], b"\nREADY", &after].concat());
        let excerpt = cursor.read_until(&transcript, search);
        prop_assert!(excerpt.is_some_and(|excerpt| excerpt.text().ends_with("READY")));
    }

    #[test]
    fn a_reader_gets_what_the_report_has(bytes in noise(), size in 1..30_usize) {
        let (mut transcript, mut cursor, mut read) = (transcript(), Cursor::default(), String::new());
        for chunk in bytes.chunks(size) {
            transcript.push(Stream::Stdout, chunk);
            transcript.assert_invariants();
            read += cursor.read(&mut transcript, size).text();
            transcript.assert_invariants();
        }
        transcript.close();
        read += cursor.read(&mut transcript, usize::MAX).text();
        let output = transcript.output(Stream::Stdout);
        prop_assert_eq!(read.as_bytes(), output.bytes());
        prop_assert!(output.text().starts_with(&read));
    }
}

#[test]
fn a_peek_shows_an_unfinished_line_and_leaves_it_open() {
    let mut transcript = transcript();
    transcript.push(Stream::Stdout, "done\n€ 1%".as_bytes());
    assert_eq!(Cursor::default().peek_latest(&transcript, 99), "done\n€ 1%");
    assert_eq!(Cursor::default().peek_latest(&transcript, 5), " 1%", "no character is split");
    transcript.push(Stream::Stdout, "\r€ 2%".as_bytes());
    assert_eq!(transcript.output(Stream::Stdout).bytes(), "done\n€ 2%".as_bytes());
}
