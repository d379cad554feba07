//! What Windows supplies.

pub(super) mod ipc;
pub(super) mod stdio;
pub(crate) mod sys;
pub(super) mod tree;

use std::os::windows::io::OwnedHandle;

use self::sys::Pipe;

/// Anything that is open, and can be handed to a child.
pub type Handle = OwnedHandle;

/// Our end of a pipe or a connection.
pub type OwnedEnd = Pipe;

/// A borrowed [`OwnedEnd`].
pub type End<'a> = &'a Pipe;

/// What has an [`End`].
pub trait AsEnd {
    /// Borrows it.
    fn as_end(&self) -> End<'_>;
}

impl AsEnd for Pipe {
    fn as_end(&self) -> End<'_> {
        self
    }
}
