//! Tells the model that a restart has lost the server's state.
//!
//! The note is added to the next tool result, as a last text block. Some clients show their model
//! `structuredContent` in place of the blocks. So the note also becomes the member `unwedge` of that,
//! unless the client might then reject the result for not fitting the tool's `outputSchema`.

use alloc::borrow::Cow;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use unwedge_protocol::frame::{Raw, encode};

use super::tool_list;
use crate::client::ClientKind;
use crate::rpc::{self, Message, ToolResult};

/// The name of the note in a `structuredContent`.
const NOTE_MEMBER: &str = "unwedge";
/// A client may truncate a result with more bytes than this, or move it to a file, so that the model
/// misses the note. The note is then added to the next result too. About 10 kB is the least that a
/// known client shows: see "The clients' own limits" in `docs/mcp.md`.
const MAX_SURELY_SHOWN: usize = 10_000;
/// The most names in [`RestartNote::strict_tools`]. Once that is full, every tool counts as strict.
/// The number is a generous guess, which only bounds memory.
const MAX_STRICT_TOOLS: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct RestartNote {
    /// The note that the model has yet to see.
    pending: Option<String>,
    /// The *strict* tools: those whose `outputSchema` may forbid an extra member.
    strict_tools: BTreeSet<String>,
}

impl RestartNote {
    pub(super) fn set(&mut self, note: String) {
        self.pending = Some(note);
    }

    pub(super) fn clear(&mut self) {
        self.pending = None;
    }

    /// Learns from a result of `tools/list` which tools are strict.
    pub(super) fn record_tool_list(&mut self, result: Raw<'_>) {
        for tool in tool_list::tools(result) {
            // A full set must stay full, as it also stands for the tools that it had no room for.
            if self.strict_tools.len() == MAX_STRICT_TOOLS {
                return;
            }
            // A tool with no name cannot be called.
            let Some(name) = tool.get("name").and_then(rpc::string) else { continue };
            if tool_list::allows_extra_members(&tool) {
                self.strict_tools.remove(&*name);
            } else {
                self.strict_tools.insert(name.into());
            }
        }
    }

    /// Returns `response` with the note added, or `None` if no note is pending or the response holds
    /// no tool result. `tool` is `None` if the result's tool is unknown, as for an MCP task.
    pub(super) fn add_to(
        &mut self,
        response: &str,
        tool: Option<&str>,
        client: ClientKind,
    ) -> Option<String> {
        let note = self.pending.as_deref()?;
        let result = ToolResult::in_message(&Message::parse(response)?)?;

        let mut blocks: Vec<Cow<'_, str>> = result.blocks().into_iter().map(Cow::from).collect();
        blocks.push(rpc::text_block(note).into());

        // The clients that show `structuredContent` are known not to check it against the tool's
        // `outputSchema`. Any other client may.
        let may_check_schema = !client.shows_structured_content();
        let may_reject_extra_member = may_check_schema && self.is_strict(tool);
        let structured = match result.structured() {
            Some(Raw(json)) if may_reject_extra_member => Some(json.into()),
            Some(Raw(json)) => Some(add_to_structured_content(json, note, client)),
            None => None,
        };

        // After a longer result the note stays pending, since the client may cut it off.
        let with_note = result.message_with(&blocks, structured.as_deref());
        if with_note.len() <= MAX_SURELY_SHOWN {
            self.clear();
        }
        Some(with_note)
    }

    /// Whether the tool's `outputSchema` may forbid an extra member. An unknown tool may be any of
    /// the server's tools, so it counts as strict if any of those does.
    fn is_strict(&self, tool: Option<&str>) -> bool {
        let Some(name) = tool else { return !self.strict_tools.is_empty() };
        self.strict_tools.contains(name) || self.strict_tools.len() == MAX_STRICT_TOOLS
    }
}

/// Returns the JSON of a `structuredContent` with the note as its first member, named `unwedge`.
///
/// If there is a member of that name already, the JSON is returned as it is. That member is either
/// the note of another guard behind this one, which also says that state was lost, or is the tool's
/// own data, which must not be overwritten.
fn add_to_structured_content(json: &str, note: &str, client: ClientKind) -> String {
    if rpc::object(Raw(json)).get(NOTE_MEMBER).is_some() {
        return json.into();
    }

    let member = format!(r#""{NOTE_MEMBER}":{}"#, encode(note));
    match json.strip_prefix('{') {
        Some(rest) if rest.trim_ascii() == "}" => format!("{{{member}}}"),
        Some(rest) => format!("{{{member},{rest}"),
        // A value that is no object has to be wrapped in one. That changes its type, so it is done
        // only for a client whose model would otherwise miss the note.
        None if client.shows_structured_content() => format!(r#"{{{member},"result":{json}}}"#),
        None => json.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_guard_does_not_repeat_the_member() {
        let inner = add_to_structured_content(r#"{"n":1}"#, "inner", ClientKind::Claude);
        assert_eq!(inner, r#"{"unwedge":"inner","n":1}"#);
        assert_eq!(add_to_structured_content(&inner, "outer", ClientKind::Claude), inner);
    }
}
