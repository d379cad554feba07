//! [`Activity`]: what a session is doing that is no wait in the ledger.

use alloc::string::String;
use core::time::Duration;

/// The kind of an [`Activity`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum ActivityKind {
    /// A command runs in the agent's shell. The text says what that command is waiting for.
    Shell,
    /// The agent waits for a person's permission. The text names the tool.
    Permission,
    /// A program runs while the session holds a slot. The text is its command.
    Slot,
}

/// What a session is doing, as reported by a process that sees it, such as the agent's shell.
///
/// It is only for showing. A report can be out of date, so no wait is ever refused because of one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "camelCase"))]
pub struct Activity {
    pub(super) session: String,
    kind: ActivityKind,
    text: String,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pool: Option<String>,
    age_ms: u64,
}

impl Activity {
    #[doc(hidden)]
    pub fn new(
        session: String,
        kind: ActivityKind,
        text: String,
        pool: Option<String>,
        age: Duration,
    ) -> Self {
        Self { session, kind, text, pool, age_ms: age.as_millis() as u64 }
    }

    /// The id of the session that it is about.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// Its kind, which tells what the text is.
    pub fn kind(&self) -> ActivityKind {
        self.kind
    }

    /// Another process's words. Show them through [`Inert`](crate::Inert).
    pub fn text(&self) -> &str {
        &self.text
    }

    /// For [`ActivityKind::Slot`], the name of the slot's pool.
    pub fn pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }

    /// How long it has gone on.
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.age_ms)
    }
}
