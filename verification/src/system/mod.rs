//! The whole system: the shipped sessions, clients and router, on fake sockets, disk and time.
//!
//! A schedule of [`Action`]s says what users do, which bytes move and what breaks. The `oracle` sees
//! only what the clients' users see. A quiet phase follows, in which everything must drain.
//!
//! # Properties
//!
//! A schedule has these actions:
//!
//! | Kind | Actions |
//! | --- | --- |
//! | Users | Ask, ask several, send, declare a wait by name, id or call, begin a call, begin a task, work in it and detach it, read, take and fail to acknowledge, reply, reply and ask, drop a request, release, ask without blocking, block again, wait for any, acquire |
//! | Bytes | Split, delayed, or still read after a write to their sender has failed |
//! | Clients | One-shot or lasting, with shared names and with ids that look like names; with a lease or remote; closed, killed, frozen, taken over, or cut off on one side or on both |
//! | Broker | Stopped, killed, or without power, which undoes what was not synced; disk jobs that end late or fail; late timers |
//!
//! The oracle sees no frame, only what the clients' users did and saw:
//!
//! 1. Each request has exactly one outcome, and each failure has a cause.
//! 2. A refusal for deadlock has a path of waits, among sessions and tasks, that could all have
//!    been in the graph.
//! 3. Whenever all is calm, the broker's graph is exactly the waits and slots that users hold, and
//!    those have no cycle.
//! 4. A message reaches only whom it was addressed to, in order, and never after it was refused. It
//!    may come again only to another process, and only until the broker has heard that it was
//!    handled.
//! 5. A sender is told of a bounce only if that has a cause.
//! 6. By their own account, no more users hold a pool than it has slots. The excuses are a remote
//!    holder that was frozen, and a power cut, which here takes no time and spares the holders.
//! 7. In a quiet phase after the schedule, every ask ends, also one that a connection has lost,
//!    each accepted message is accounted for as promised, and the broker is left with nothing.

mod action;
mod cycles;
mod network;
mod oracle;
mod search;
mod simulation;
mod slots;

pub use action::{Action, Crash, Role, Side};
pub use oracle::Reached;
pub use search::{Budget, explore};
pub use simulation::{Simulation, play};
