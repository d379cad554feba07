//! The error type of tool files.

/// Why a tool or a file cannot be used, in words for whoever can mend it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub struct ToolError(pub String);

/// A [`ToolError`], with the arguments of `format!`.
macro_rules! tool_error {
    ($($words:tt)*) => { $crate::tools::error::ToolError(format!($($words)*)) };
}
pub(super) use tool_error;
