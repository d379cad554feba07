//! Scopes, presence, mail, resends and the extension bus, with a failing disk and crashes.

#![no_main]

use unwedge_verification::broker::traffic::{Reached, play};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| play(bytes, &mut Reached::new()));
