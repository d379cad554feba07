//! Seeded random scripts.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
pub fn seeded(cases: u32) -> Config {
    let mut config =
        Config { failure_persistence: None, max_shrink_iters: 2000, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    config
}

/// Gives `check` scripts of one byte and then up to `steps` steps of `N` bytes, as the fuzzer
/// would. Shrinking takes out whole steps.
pub fn scripts<const N: usize, T: Default>(
    cases: u32,
    steps: usize,
    check: fn(&[u8], &mut T),
) -> T {
    let reached = std::cell::RefCell::default();
    let script = (any::<u8>(), vec(any::<[u8; N]>().no_shrink(), 0..steps));
    let outcome = TestRunner::new(seeded(cases)).run(&script, |(first, steps)| {
        check(&[&[first], steps.as_flattened()].concat(), &mut reached.borrow_mut());
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    reached.into_inner()
}
