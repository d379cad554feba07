//! A broker and its clients on Unix: Unix sockets, `flock` and file modes.

pub(crate) mod files;
pub(crate) mod listener;
pub(crate) mod lock;
pub(crate) mod process;
pub(crate) mod socket;
pub(crate) mod watch;
