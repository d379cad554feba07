//! The error type of tool files.

/// Why a tool or a file cannot be used, in words for whoever can mend it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub struct Flaw(pub String);

/// A [`Flaw`], with the arguments of `format!`.
macro_rules! flaw {
    ($($words:tt)*) => { $crate::tools::error::Flaw(format!($($words)*)) };
}
pub(super) use flaw;
