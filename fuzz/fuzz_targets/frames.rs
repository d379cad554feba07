//! Raw bytes from several connections into the broker. `seeds/frames` shows the form of an input.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| unwedge_verification::broker::play_raw(bytes));
