//! Reads and edits the output schemas in a response to `tools/list`.
//!
//! A client may check a result's `structuredContent` against the tool's `outputSchema`, and reject a
//! result that does not fit. That matters wherever the guard edits a result.

use alloc::string::String;
use alloc::vec::Vec;

use unwedge_protocol::frame::{Object, Raw};

use crate::rpc::{self, Message};

const OUTPUT_SCHEMA: &str = "outputSchema";
/// The usual keywords of JSON Schema that put no condition on members that the schema does not name.
const PERMISSIVE_KEYWORDS: [&str; 8] =
    ["$defs", "$schema", "definitions", "description", "properties", "required", "title", "type"];

/// The definition of each tool in a result of `tools/list`. A malformed result has none, and is
/// forwarded as it is, for the client to reject.
pub(super) fn tools(result: Raw<'_>) -> Vec<Object<'_>> {
    let Some(Raw(array)) = rpc::object(result).get("tools") else { return Vec::new() };
    let definitions = rpc::elements(array).unwrap_or_default();
    definitions.into_iter().map(|definition| rpc::object(Raw(definition))).collect()
}

/// Whether a tool's output schema, if it has one, certainly allows members that it does not name.
/// The schema is not evaluated, so any other keyword, such as `allOf`, counts as forbidding them.
pub(super) fn allows_extra_members(tool: &Object<'_>) -> bool {
    let schema = rpc::object(tool.get(OUTPUT_SCHEMA));
    schema.fields().all(|(keyword, value)| is_permissive(keyword, value))
}

fn is_permissive(keyword: &[u8], Raw(value): Raw<'_>) -> bool {
    if keyword == b"additionalProperties" {
        // These are the usual spellings of the schema that every value fits.
        return matches!(value, "true" | "{}");
    }
    PERMISSIVE_KEYWORDS.iter().any(|permissive| permissive.as_bytes() == keyword)
}

/// Removes each output schema from a response to `tools/list`, since a result that is truncated to a
/// budget may not fit its schema. Returns `None` if there is none to remove.
pub(super) fn remove_output_schemas(response: &str) -> Option<String> {
    let result = Message::parse(response)?.result()?;

    let mut edits = Vec::new();
    for tool in tools(result) {
        if tool.get(OUTPUT_SCHEMA).is_some() {
            edits.push((tool.text(), tool.without(OUTPUT_SCHEMA)));
        }
    }
    if edits.is_empty() { None } else { Some(rpc::splice(response, edits)) }
}
