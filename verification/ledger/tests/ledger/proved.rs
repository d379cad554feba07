//! The ledger against the model of the proof. `verification/proof/check` builds that, and runs this.

use std::path::PathBuf;

use proptest::prelude::Rng;
use proptest::test_runner::TestRunner;
use unwedge_ledger_checks::proved::{Agreed, compare};
use unwedge_ledger_checks::{Mix, Verdict};

use crate::random::seeded;

const STEPS: usize = 1_000_000;

/// Each command that the rule judges, and that it can refuse.
const REFUSABLE: [&str; 9] = [
    "ask",
    "declare",
    "reply_and_ask",
    "block",
    "declare_any",
    "block_any",
    "acquire",
    "reclaim",
    "hand_over",
];

#[test]
#[ignore = "needs the model, which needs Coq"]
fn the_model_agrees() {
    let model = PathBuf::from(std::env::var_os("UNWEDGE_MODEL").expect("UNWEDGE_MODEL is set"));
    let mut runner = TestRunner::new(seeded(1));
    let mut agreed = Agreed::new();
    while agreed.values().sum::<usize>() < STEPS {
        for seats in 2..=50 {
            for mix in [Mix::Asks, Mix::Pools, Mix::Tasks] {
                let mut choices = [[0; 4]; 600];
                runner.rng().fill_bytes(choices.as_flattened_mut());
                compare(&model, seats, mix, &choices, &mut agreed);
            }
        }
    }

    let mut refusals = Vec::new();
    for verb in REFUSABLE {
        let count = agreed.get(&(verb, Verdict::Deadlock)).copied().unwrap_or(0);
        assert!(count >= 200, "{verb} was refused only {count} times");
        refusals.push(format!("{verb} {count}"));
    }
    let steps = agreed.values().sum::<usize>();
    println!("{steps} steps agree. Refused for deadlock: {}", refusals.join(", "));
}
