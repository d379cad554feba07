//! The shipped `TreeTracker`, against a model of processes that fork, regroup and exit between any two
//! of its system calls.
//!
//! A [`Scenario`] fixes the kind of system, the processes at the start and the driver's commands. A
//! *schedule* says when the processes *move*, and how. `table` is the model, `kernel` shows it to the
//! tracker, `choices` enumerates the schedules, and `rig` plays one and checks the properties.
//!
//! # Properties
//!
//! Between any two system calls, a process may fork, exit, regroup, close its pipes or become a
//! broker, and a stranger may get a pid that has ended. The 432 scenarios combine nine trees, six
//! scripts of commands, two of which lose the host, runs that do and do not own their daemons, and
//! systems with and without lists of children, and signals and forks that take time.
//!
//! 1. All of the run's processes are stopped when SIGTERM or SIGKILL is first sent, and each gets
//!    SIGTERM once.
//! 2. No stranger is signalled, and no broker, inner keeper or daemon that is to be spared is
//!    ended.
//! 3. The run is taken for empty only when it is, and at the end it is, but for the survivors that
//!    it names.
//! 4. None is left stopped. No parent can find its child stopped, unless both are to be killed, or a
//!    search has passed over the parent's pid during a slow fork.
//! 5. Exactly those that live on are named as kept.

mod choices;
mod kernel;
mod rig;
mod table;

use self::choices::Choices;
pub use self::rig::{Scenario, Script};
pub use self::table::{System, Tree};

/// Plays every schedule with up to `max_moves` moves, and returns how many there are.
///
/// # Panics
/// When a property fails, with the system calls and moves so far.
pub fn explore(scenario: Scenario, max_moves: usize) -> usize {
    let mut next = Some(Choices::first(max_moves));
    let mut count = 0;
    while let Some(choices) = next {
        next = scenario.play(choices).following();
        count += 1;
    }
    count
}

/// Reads any bytes as a scenario and a schedule, and plays that.
///
/// # Panics
/// When a property fails, with the system calls and moves so far.
pub fn play(bytes: &[u8]) {
    let Some((&scenario_bytes, schedule)) = bytes.split_first_chunk() else { return };
    let scenarios = Scenario::all();
    let index = usize::from(u16::from_le_bytes(scenario_bytes)) % scenarios.len();
    scenarios[index].play(Choices::from_bytes(schedule));
}
