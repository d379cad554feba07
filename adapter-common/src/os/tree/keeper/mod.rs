//! The keeper: one process for each host, which outlives it and ends its runs.
//!
//! The host tells it of each run before that starts, and again when it is over. When their socket
//! closes, the host is gone, however it died. The keeper then kills the runs that were still open,
//! just as the host would have. Until then it only takes notes: it starts no child and relays nothing.

mod host;
mod process;
mod record;
mod start;

pub(super) use host::{Registration, forget, prepare};
pub(super) use record::Record;
