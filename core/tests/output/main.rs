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
