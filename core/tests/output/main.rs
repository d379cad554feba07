//! What is kept of a run's output, and how it is read.

mod cleaning;
mod reading;
#[path = "../seeded/mod.rs"]
mod seeded;

use seeded::seeded;
use unwedge_core::run::{Capture, Keep};

#[test]
fn a_cap_beyond_memory_allocates_only_what_comes() {
    let mut capture = Capture::new(usize::MAX, Keep::Ends);
    capture.push(b"little");
    assert_eq!(capture.output().bytes(), b"little");
}

#[test]
fn bytes_and_text_show_the_cut_and_the_two_ends_are_exact() {
    let mut capture = Capture::new(4, Keep::Ends);
    capture.push(b"a\0cdefg\xFF");
    let output = capture.output();
    assert_eq!(output.head(), b"a\0");
    assert_eq!(output.tail(), b"g\xFF");
    assert_eq!(output.bytes(), b"a\0\n[truncated: 4 of 8 bytes omitted]\ng\xFF");
    assert_eq!(output.text(), "a\u{FFFD}\n[truncated: 4 of 8 bytes omitted]\ng\u{FFFD}");
    assert_eq!(output.to_string(), output.text());
}
