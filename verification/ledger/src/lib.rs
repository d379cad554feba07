//! Schedules of asks, waits and claims, judged by an independent oracle.
//!
//! One [`Action`] type drives the exhaustive search, the property tests and the fuzzer. Each step
//! goes to the [`Oracle`] and to the shipped code, and [`assertions`] compares the two.
//!
//! It needs only the core, so that a fault or a mutant there is rebuilt in seconds.
//!
//! # Properties
//!
//! The oracle is lists of waits, and shares no logic with the core. It knows no rule for deadlock:
//! it plays the state out, letting every session that is not blocked finish, until none can.
//!
//! One action type drives the search, the property tests and the fuzzer: join, leave, reconnect,
//! begin a task; ask, reply, both in one, release, block again; declare a wait for one or for any,
//! attach an ask; acquire with or without waiting, pause, reclaim, hand a slot over; cancel; the
//! timer firing, and time passing without it. An action may name a session that has left, a wait
//! that has ended, or another session's wait.
//!
//! In every state:
//!
//! 1. Nobody is stuck.
//! 2. A wait is refused for deadlock if and only if it would leave someone stuck. The path that the
//!    refusal names is real, starts with that wait, and is stuck.
//! 3. The waits are exactly the live ones, and each queue is in the order of arrival. No slot is
//!    leaked, no pool has more holders than slots, and none has a free slot beside a waiter unless
//!    grants are paused.
//! 4. Each wait ends once and each slot is granted once, when and as the oracle says, and the next
//!    timer is the earliest deadline.
//! 5. Past all deadlines every ask and every queued claim has ended, and once everyone has left
//!    nothing remains, in private fields either.
//!
//! The search checks the fifth from every state; a random schedule checks it at its end.
//!
//! The searches are breadth first, and run until their frontier is empty. States are compared
//! whole, but for slab indices, with no hashing and no symmetry reduction. Replies, cancels,
//! reconnects, leaving and the timer are unbounded. Each search's other bounds are in its test.

mod action;
pub mod assertions;
mod oracle;
pub mod proved;
mod rig;
mod schedule;
mod search;
pub mod state;

pub use action::{Action, Mix, Seat, Ticks, WaitNo};
pub use oracle::{Oracle, Step, Verdict};
pub use rig::{LedgerRig, real_pool};
pub use schedule::{Checked, Rig, Tally, USUAL_CASES, play, with_counterexample};
pub use search::{Bounds, Explored, Kinds, explore};
pub use state::{AnyWait, Claim, POOLS, PoolNo, Seats, State, Wait};
