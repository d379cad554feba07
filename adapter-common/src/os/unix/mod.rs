//! What Linux, macOS and other Unix systems supply.

pub(super) mod ipc;
pub(super) mod stdio;
pub(crate) mod sys;
pub(super) mod tree;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Anything that is open, and can be handed to a child.
pub type Handle = OwnedFd;

/// Our end of a pipe, a terminal or a connection.
pub type OwnedEnd = OwnedFd;

/// A borrowed [`OwnedEnd`].
pub type End<'a> = BorrowedFd<'a>;

/// What has an [`End`].
pub trait AsEnd {
    /// Borrows it.
    fn as_end(&self) -> End<'_>;
}

impl<T: AsFd> AsEnd for T {
    fn as_end(&self) -> End<'_> {
        self.as_fd()
    }
}
