//! Schedules of asks against the oracle, through the ledger or through the broker's routing.

#![no_main]

use unwedge_verification::asks::{LedgerRig, RouterRig, Tally, play};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match bytes {
        [0..128, schedule @ ..] => play::<LedgerRig>(schedule, &mut Tally::default()),
        [_, schedule @ ..] => play::<RouterRig>(schedule, &mut Tally::default()),
        [] => {}
    }
});
