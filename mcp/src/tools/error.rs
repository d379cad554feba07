//! The error type of tool files.

/// Why a tool or a file cannot be used, in words for the user or the model who can fix that.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}")]
pub struct ToolError {
    pub message: String,
    /// Whether the cause is outside the file, such as a lack of descriptors. The file is then read
    /// again at the next scan, even if it has not changed.
    pub is_transient: bool,
}

impl ToolError {
    /// Marks this error as [transient](Self::is_transient).
    pub(super) fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }
}

/// Makes a [`ToolError`] from the arguments of `format!`.
macro_rules! tool_error {
    ($($format:tt)*) => {
        $crate::tools::error::ToolError { message: format!($($format)*), is_transient: false }
    };
}
pub(super) use tool_error;
