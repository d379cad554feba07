//! The notice that a restart has lost the server's state, and how it gets to the model.
//!
//! It goes into the next result of a tool, as a text block. Some clients show `structuredContent` in
//! place of the blocks, so it goes there too, unless the client might then reject the result for not
//! fitting the tool's `outputSchema`.

use crate::client::ClientKind;
use crate::prelude::*;
use crate::rpc::{self, Message, ToolResult};

/// Clients cut a longer result, or put it into a file, so the model may not see the notice in it.
const SURELY_SHOWN: usize = 10_000;
/// Past so many, every tool counts as having a strict schema.
const MAX_STRICT: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Notice {
    text: Option<String>,
    /// The tools whose `outputSchema` may forbid a further member.
    strict: BTreeSet<String>,
}

impl Notice {
    pub(super) fn set(&mut self, text: String) {
        self.text = Some(text);
    }

    pub(super) fn clear(&mut self) {
        self.text = None;
    }

    /// Takes the result of `tools/list`.
    pub(super) fn listed(&mut self, result: Raw<'_>) {
        for tool in tools(result) {
            let Some(name) = tool.get("name").and_then(rpc::string) else { continue };
            if allows_more(tool.get("outputSchema")) {
                self.strict.remove(&*name);
            } else if self.strict.len() < MAX_STRICT {
                self.strict.insert(name.into());
            }
        }
    }

    /// The answer to a call of `tool` with the notice in it, if there is one to give.
    pub(super) fn add_to(
        &mut self,
        answer: &str,
        tool: Option<&str>,
        client: ClientKind,
    ) -> Option<String> {
        let notice = self.text.as_deref()?;
        let result = ToolResult::in_message(&Message::parse(answer)?)?;
        let mut blocks = Vec::from_iter(result.blocks().into_iter().map(Cow::from));
        blocks.push(rpc::text_block(notice).into());
        let is_strict = match tool {
            Some(name) => self.strict.contains(name) || self.strict.len() == MAX_STRICT,
            None => !self.strict.is_empty(),
        };
        let member = format!(r#""unwedge":{}"#, encode(notice));
        let structured = result.structured().map(|Raw(value)| match value.strip_prefix('{') {
            _ if is_strict && !client.shows_structured_content() => value.into(),
            Some(rest) if rest.trim_ascii() == "}" => format!("{{{member}}}"),
            Some(rest) => format!("{{{member},{rest}"),
            None if client.shows_structured_content() => {
                format!(r#"{{{member},"result":{value}}}"#)
            }
            None => String::from(value),
        });
        if answer.len() <= SURELY_SHOWN {
            self.clear();
        }
        Some(result.message_with(&blocks, structured.as_deref()))
    }
}

fn tools(result: Raw<'_>) -> Vec<Object<'_>> {
    let all = rpc::object(Some(result)).get("tools").and_then(|array| rpc::elements(array.0));
    all.unwrap_or_default().into_iter().map(|tool| rpc::object(Some(Raw(tool)))).collect()
}

/// Whether a schema has only keywords that say nothing of the members that it does not name.
fn allows_more(schema: Option<Raw<'_>>) -> bool {
    const HARMLESS: [&str; 8] = [
        "$defs",
        "$schema",
        "definitions",
        "description",
        "properties",
        "required",
        "title",
        "type",
    ];
    rpc::object(schema).fields().all(|(keyword, Raw(value))| {
        HARMLESS.iter().any(|harmless| harmless.as_bytes() == keyword)
            || (keyword == b"additionalProperties" && ["true", "{}"].contains(&value))
    })
}

/// An answer to `tools/list` without its output schemas, if it has any. A result that is cut to a budget
/// could not keep their promise.
pub(super) fn without_output_schemas(answer: &str) -> Option<String> {
    let mut edits = Vec::new();
    for tool in tools(Message::parse(answer)?.result()?) {
        if let (Some(_), Some(name)) = (tool.get("outputSchema"), tool.get("name")) {
            let kept = BTreeMap::from([("name", name)]);
            edits.push((tool.text(), tool.edit(&["name", "outputSchema"], &kept)));
        }
    }
    if edits.is_empty() { None } else { Some(rpc::splice(answer, edits)) }
}
