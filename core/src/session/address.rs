//! `IntoAddress`, the ways to name another session.

use alloc::string::String;

use crate::Peer;

/// A way to name another session: a string with its name or its id, or a [`Peer`].
///
/// A name matches in any letter case. Through a broker, the start of an id will do as well. A `Peer`
/// stands for its id, so it reaches that very session even if others share its name.
///
/// ```
/// # use unwedge_core::session::IntoAddress;
/// fn address(to: impl IntoAddress) -> String {
///     to.into_address()
/// }
/// assert_eq!(address("worker"), "worker");
/// ```
pub trait IntoAddress {
    /// The name or id to look up.
    fn into_address(self) -> String;
}

impl<T: Into<String>> IntoAddress for T {
    #[inline]
    fn into_address(self) -> String {
        self.into()
    }
}

impl IntoAddress for Peer {
    fn into_address(self) -> String {
        self.id().into()
    }
}

impl IntoAddress for &Peer {
    fn into_address(self) -> String {
        self.id().into()
    }
}
