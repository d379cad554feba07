//! Schedules of asks and claims against the oracle, through the ledger or the broker's routing.

#![no_main]

use unwedge_verification::asks::{LedgerRig, Mix, RouterRig, Tally, play};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&setup, schedule)) = bytes.split_first() else { return };
    let mix = if setup % 2 == 0 { Mix::Asks } else { Mix::Pools };
    match setup {
        0..48 => play::<LedgerRig>(Mix::Tasks, schedule, &mut Tally::default()),
        48..128 => play::<LedgerRig>(mix, schedule, &mut Tally::default()),
        _ => play::<RouterRig>(mix, schedule, &mut Tally::default()),
    }
});
