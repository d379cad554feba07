//! The keeper: one process for each host, which outlives the host and ends its runs.
//!
//! The host tells its keeper of each run before the run starts, and again when the run is over. When
//! their socket closes, the host is gone, however it died. The keeper then kills the runs that were
//! still open, with the same code that the host would have used. Until then it only reads messages.
//!
//! The host starts each child itself, and the keeper only watches. A subreaper would also find orphans
//! that have lost their mark, but it exists only on Linux, and must be the child's ancestor. One for
//! each run would cost a `fork` of the host. One that started children for the host would give them the
//! user, limits, sandbox and descriptors that the host had when that subreaper began.
//!
//! | Module | Runs in | Does |
//! | --- | --- | --- |
//! | [`host`] | The host | Registers runs, and replaces a keeper that has died |
//! | [`connection`] | The host | Starts one keeper process, writes to it and reaps it |
//! | `reexec` | Both | Starts a keeper by running the host's executable again, on Linux |
//! | [`message`] | Both | Encodes what the host tells the keeper |
//! | [`process`] | The keeper | Waits for the host's end, and then kills the open runs |

mod connection;
mod host;
mod message;
mod process;
#[cfg(target_os = "linux")]
mod reexec;

pub(crate) use host::{Registration, ensure_running, unregister};
