//! The supervisor and the capture, each against its reference.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| unwedge_verification::run::play(bytes));
