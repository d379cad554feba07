//! Seeded random scripts.

#[path = "../../../core/tests/seeded/mod.rs"]
mod seeded;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

pub use self::seeded::seeded;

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
