//! The error type of tool files.

/// Why a tool or a file cannot be used, in words for whoever can mend it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    pub message: String,
    /// Whether the system has failed, as for a lack of descriptors. The same file may load next time.
    pub is_transient: bool,
}

impl ToolError {
    pub(super) fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }
}

/// A [`ToolError`], with the arguments of `format!`.
macro_rules! tool_error {
    ($($words:tt)*) => {
        $crate::tools::error::ToolError { message: format!($($words)*), is_transient: false }
    };
}
pub(super) use tool_error;
