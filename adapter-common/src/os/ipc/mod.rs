//! Sockets and file locks.

#[cfg(feature = "broker")]
pub(crate) mod lease;
#[cfg(feature = "broker")]
pub(crate) mod lock;
#[cfg(feature = "broker")]
pub(crate) mod probe;
pub(crate) mod socket;
#[cfg(feature = "broker")]
pub(crate) mod watch;
