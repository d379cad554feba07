//! Frames at any split, and JSON against `serde_json`'s reading of it.

#[path = "../../core/tests/seeded/mod.rs"]
mod seeded;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::{Value, json};
use unwedge_protocol::frame::{Decoder, Malformed, Object, Outbox, TooLong, encode, field};
use unwedge_protocol::limits::FRAME as MAX_FRAME;
use unwedge_verification::broker::framed;

const PIECES: [&str; 9] = ["{", "}", "\"a\"", "\"a\":1", ":", ",", "1", "[1]", " "];

fn json() -> impl Strategy<Value = Value> {
    let text = || r#"[a\[\]{}"\\\x00é😀]{0,6}"#;
    let leaf = prop_oneof![Just(Value::Null), any::<i32>().prop_map_into(), text().prop_map_into()];
    leaf.prop_recursive(5, 24, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map_into(),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// A factor that now and then makes a frame or a write span several of an outbox's chunks.
fn scale() -> impl Strategy<Value = usize> {
    prop_oneof![3 => Just(1), 1 => Just(3000)]
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

proptest! {
    #![proptest_config(seeded::seeded(300))]

    #[test]
    fn frames_survive_any_split(
        frames in vec(vec(any::<u8>(), 0..40), 0..12),
        // Each piece's length, and how many frames are taken after it.
        pieces in vec((0..60_usize, 0..3_usize), 0..30),
    ) {
        let stream: Vec<u8> = frames.iter().flat_map(|frame| framed(frame)).collect();
        let mut decoder = Decoder::default();
        let mut rest = &*stream;
        let mut found = Vec::new();
        for (length, wanted) in pieces.into_iter().chain([(usize::MAX, frames.len() + 1)]) {
            decoder.push(rest.split_off(..length.min(rest.len())).unwrap());
            for _ in 0..wanted {
                let ready = decoder.is_ready();
                let frame = decoder.next_frame().unwrap();
                prop_assert_eq!(frame.is_some(), ready);
                found.extend(frame.map(<[u8]>::to_vec));
            }
        }
        prop_assert_eq!(found, frames);
    }

    #[test]
    fn an_outbox_survives_any_partial_writes(
        // A frame's text and its scale, and then how many bytes are written and their scale.
        steps in vec((".{0,20}", scale(), 0..60_usize, scale()), 0..20),
    ) {
        let mut outbox = Outbox::default();
        let mut written = Vec::new();
        let mut expected = Vec::new();
        for (text, text_scale, room, room_scale) in steps {
            let frame = text.repeat(text_scale);
            outbox.push(&frame).unwrap();
            outbox.assert_invariants();
            expected.extend(framed(frame.as_bytes()));

            let count = (room * room_scale).min(outbox.pending().len());
            written.extend_from_slice(&outbox.pending()[..count]);
            outbox.advance(count);
            outbox.assert_invariants();
            prop_assert_eq!(outbox.written(), written.len() as u64);
            prop_assert_eq!(outbox.size(), expected.len() - written.len());
        }
        while !outbox.pending().is_empty() {
            written.extend_from_slice(outbox.pending());
            outbox.advance(outbox.pending().len());
        }
        prop_assert!(written == expected);
    }

    #[test]
    fn an_object_is_copied_and_measured_exactly(fields in btree_map("a|.{0,4}", json(), 0..5)) {
        let value = Value::from_iter(fields);
        for text in [format!("{value}"), format!("{value:#}")] {
            let object = Object::parse(&text).unwrap();
            let copy = object.edit(&["a"], &json!({"added": 1}));
            let mut expected = value.clone();
            expected.as_object_mut().unwrap().remove("a");
            expected["added"] = 1.into();
            prop_assert_eq!(serde_json::from_str::<Value>(&copy).unwrap(), expected);
            prop_assert!(object.nests_deeper_than(depth(&value) - 1));
            prop_assert!(!object.nests_deeper_than(depth(&value)));
        }
    }

    #[test]
    fn strings_read_as_javascript_writes_them(
        units in vec(prop_oneof![0..0x80_u16, 0xD7F0..0xE010_u16, any::<u16>()], 0..8),
    ) {
        let escapes: String = units.iter().map(|unit| format!("\\u{unit:04x}")).collect();
        let json = format!(r#"{{"text":"{escapes}"}}"#);
        let text = String::from_utf16_lossy(&units);
        let read = field::<String>(&Object::parse(&json).unwrap(), "text").ok();
        prop_assert_eq!(read.as_deref(), Some(&*text));
        let written = encode(&text);
        prop_assert_eq!(&serde_json::from_str::<Value>(&written).unwrap(), &text);
    }
}

#[test]
fn the_limit_is_known_from_the_header_alone() {
    for (length, expected) in [(MAX_FRAME, Ok(None)), (MAX_FRAME + 1, Err(TooLong(MAX_FRAME + 1)))]
    {
        let mut decoder = Decoder::default();
        decoder.push(&(length as u32).to_be_bytes());
        assert_eq!(decoder.next_frame(), expected);
        assert_eq!(Outbox::default().push(&"x".repeat(length)), expected.map(drop));
    }
}

/// Every text of up to six pieces.
#[test]
fn exactly_the_objects_parse() {
    let mut texts = vec![String::new()];
    for _ in 0..6 {
        texts =
            texts.iter().flat_map(|text| PIECES.map(|piece| format!("{text}{piece}"))).collect();
        for text in &texts {
            let is_object =
                serde_json::from_str::<Value>(text).is_ok_and(|value| value.is_object());
            assert_eq!(Object::parse(text).is_ok(), is_object, "{text}");
        }
    }
}

#[test]
fn fields_are_read_as_javascript_reads_them() {
    let object = Object::parse(r#"{"n":1,"n":2.0,"half":0.5,"no":null,"\u0061":"x"}"#).unwrap();
    assert_eq!(field(&object, "n"), Ok(2_u64));
    assert_eq!(field(&object, "a"), Ok("x"));
    assert_eq!(field::<u64>(&object, "half"), Err(Malformed("half")));
    assert_eq!(field::<Option<u64>>(&object, "no"), Err(Malformed("no")));
}
