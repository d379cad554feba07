//! Schedules of asks against the oracle.

#![no_main]

use unwedge_verification::asks::{LedgerRig, Tally, play};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    play::<LedgerRig>(bytes, &mut Tally::default());
});
