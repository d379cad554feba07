//! The names of the MCP server's built-in tools. They never change, and no tool file may take one.

use strum::{Display, EnumIter, EnumMessage, EnumString};

/// A built-in tool.
///
/// Each variant's doc comment is also the tool's description, which the model reads.
#[derive(Clone, Copy, Debug, Display, EnumIter, EnumMessage, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Builtin {
    /// List the agent sessions that you can reach, and whom each waits for.
    Sessions,
    /// Ask another session, and block for its answer. If the answer is slow, this returns and it
    /// comes through `wait`: do not ask again. If the ask is refused as a deadlock, that session is
    /// waiting for you: call `wait`, `reply`, and only then ask again.
    Ask,
    /// Send another session a message that needs no answer. It never blocks or deadlocks. To answer
    /// an ask, use `reply`.
    Send,
    /// Answer an ask that `wait` gave you. Its sender is blocked until you do.
    Reply,
    /// Get your unread messages, asks and late answers. If there are none, block until one comes or
    /// the time is up; call it again to keep listening.
    Wait,
    /// Save a tool that lasts across restarts, replacing one with the same name. Its handler gets
    /// the arguments as JSON on stdin and in $TOOL_INPUT, and prints the result. If it does not
    /// appear among your tools, call it through `run_tool`.
    RegisterTool,
    /// Delete a saved tool.
    UnregisterTool,
    /// List the saved tools with their input schemas, and the broken ones with their reasons.
    ListDynamicTools,
    /// Run a saved tool by name, also one that is not among your tools yet.
    RunTool,
}

impl Builtin {
    /// Whether this is one of the tools for asks and messages. The others manage the user's tools,
    /// and are offered only with `--allow-register`.
    pub fn is_messaging(self) -> bool {
        matches!(self, Self::Sessions | Self::Ask | Self::Send | Self::Reply | Self::Wait)
    }

    /// The tools for asks and messages.
    pub fn messaging() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter().filter(|tool| tool.is_messaging())
    }
}
