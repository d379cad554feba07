//! The shipped containment, against a model of processes that fork, regroup and exit between any two
//! of its calls.

mod choices;
mod kernel;
mod rig;
mod table;

use self::choices::Choices;
pub use self::rig::{Scenario, Script};
pub use self::table::{System, Tree};

/// Plays every way in which the processes can make up to `moves` moves, and tells how many there are.
///
/// # Panics
/// With the calls and moves so far, when a property fails.
pub fn explore(scenario: Scenario, moves: usize) -> usize {
    let (mut choices, mut count) = (Some(Choices::first(moves)), 0);
    while let Some(made) = choices {
        (choices, count) = (scenario.play(made).following(), count + 1);
    }
    count
}

/// Reads any bytes as a scenario and its processes' moves, and plays it.
///
/// # Panics
/// With the calls and moves so far, when a property fails.
pub fn play(bytes: &[u8]) {
    let Some((&first, rest)) = bytes.split_first_chunk() else { return };
    let all = Scenario::all();
    all[usize::from(u16::from_le_bytes(first)) % all.len()].play(Choices::from_bytes(rest));
}
