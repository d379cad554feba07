//! The guard between a client and its servers.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    unwedge_verification::guard::play(bytes, &mut Default::default());
});
