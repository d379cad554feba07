//! Cuts tools' results to a budget: their text, and their `structuredContent`, which some clients show
//! in its place.

use std::sync::Arc;

use crate::budget::{Budget, weight};
use crate::prelude::*;
use crate::rpc::{self, Batch, ToolResult};
use crate::spills::Spills;

/// More would each have too little room.
const MAX_COPIES: usize = 2;

#[derive(Clone, Debug)]
pub struct Fitter {
    pub budget: Budget,
    pub spills: Arc<Spills>,
}

impl Fitter {
    pub async fn fit_line(self, line: Vec<u8>) -> Vec<u8> {
        let text = String::from_utf8_lossy(&line);
        let mut edits = Vec::new();
        for message in Batch::parse(&text).map_or_else(Vec::new, |batch| batch.messages) {
            if let Some(result) = ToolResult::in_message(&message)
                && let Some(fitted) = self.fit(&result).await
            {
                edits.push((message.text, fitted));
            }
        }
        if edits.is_empty() { line } else { rpc::splice(&text, edits).into_bytes() }
    }

    /// The message with its texts joined into one and cut, or `None` if it fits.
    async fn fit(&self, result: &ToolResult<'_>) -> Option<String> {
        let room = self.budget.room();
        let blocks = result.blocks();
        let all_texts = blocks.iter().filter_map(|block| ToolResult::text_of(block));
        let mut texts = Vec::from_iter(all_texts.map(Text::decode));
        let mut structured = result.structured().map(|json| Cow::from(json.0));
        let oversized = result.structured().filter(|json| json.0.len() > room);
        if oversized.is_none() && texts.iter().map(|text| weight(text)).sum::<usize>() <= room {
            return None;
        }

        // A short last block stays, as it may be our notice.
        let last = texts.pop_if(|last| weight(last) <= room / 2);
        let joined_blocks = texts.len();
        let mut left = room - last.as_deref().map_or(0, weight);
        let mut copies = Vec::new();
        if let Some(json) = oversized {
            copies = copies_in(json, &texts);
            let rest = json.0.len() - copies.iter().map(|copy| copy.len()).sum::<usize>();
            if rest <= room / 2 && copies.len() <= MAX_COPIES {
                left = left.min((room - rest) / copies.len());
            } else {
                // No cut would leave its data true, so it goes on as text, with a line at the cut.
                copies.clear();
                structured = None;
                if !texts.iter().any(|text| is_same_but_for_spaces(text, json.0)) {
                    texts.push(json.0.into());
                }
            }
        }

        let joined = texts.join("\n");
        let cut = self.spills.fit(joined.clone(), left).await;
        if let Some(json) = oversized.filter(|_| !copies.is_empty()) {
            let mut edits = Vec::new();
            for copy in copies {
                let own = rpc::string(Raw(copy)).expect("a copy of a text is a string");
                let own = if own == joined {
                    cut.clone()
                } else {
                    self.spills.fit(own.into(), left).await
                };
                edits.push((copy, encode(&own)));
            }
            structured = Some(rpc::splice(json.0, edits).into());
        }
        let blocks = with_first_texts_replaced(blocks, joined_blocks, &cut);
        Some(result.message_with(&blocks, structured.as_deref()))
    }
}

/// The JSON of each member that repeats one of the texts.
fn copies_in<'a>(structured: Raw<'a>, texts: &[Cow<'_, str>]) -> Vec<&'a str> {
    let mut copies = Vec::new();
    for (_, value) in rpc::object(Some(structured)).fields() {
        // Only a long one matters, and there cannot be many of those.
        if value.0.len() > 100 && rpc::string(value).is_some_and(|copy| texts.contains(&copy)) {
            copies.push(value.0);
        }
    }
    copies
}

fn is_same_but_for_spaces(one: &str, other: &str) -> bool {
    let is_visible = |byte: &u8| !byte.is_ascii_whitespace();
    one.bytes().filter(is_visible).eq(other.bytes().filter(is_visible))
}

/// The blocks, with one text in place of the first `count` text blocks.
fn with_first_texts_replaced<'a>(
    blocks: Vec<&'a str>,
    count: usize,
    new: &str,
) -> Vec<Cow<'a, str>> {
    let mut kept = Vec::new();
    if count == 0 {
        kept.push(rpc::text_block(new).into());
    }
    let mut replaced = 0;
    for block in blocks {
        match ToolResult::text_of(block) {
            Some(Text(Raw(old))) if replaced < count => {
                if replaced == 0 {
                    kept.push(rpc::splice(block, [(old, encode(new))]).into());
                }
                replaced += 1;
            }
            _ => kept.push(block.into()),
        }
    }
    kept
}
