//! A broker and its clients on Windows: named pipes, share modes and access lists. The functions are described
//! in their twins for Unix.

pub(crate) mod files;
pub(crate) mod listener;
pub(crate) mod lock;
pub(crate) mod process;
pub(crate) mod socket;
pub(crate) mod watch;
