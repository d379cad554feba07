//! The clients and the router together, with delayed bytes, lost connections and crashes.

#![no_main]

use unwedge_verification::asks::Mix;
use unwedge_verification::system::{Reached, play};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mix = if bytes.first() < Some(&128) { Mix::Asks } else { Mix::Pools };
    play(mix, bytes, &mut Reached::new())
});
