//! The clients and the router together, with delayed bytes, lost connections and crashes.

#![no_main]

use unwedge_verification::system::{Reached, play};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| play(bytes, &mut Reached::new()));
