//! The clients and the router together, with delayed bytes, lost connections and crashes.

#![no_main]

use unwedge_verification::asks::Mix;
use unwedge_verification::system::{Reached, play};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mix =
        [Mix::Asks, Mix::Pools, Mix::Tasks][bytes.first().map_or(0, |&it| usize::from(it) / 86)];
    play(mix, bytes, &mut Reached::new())
});
