//! Truncates tool results to `--result-budget`.
//!
//! The text blocks of a result that is over the budget are joined into the first. The joined text is
//! cut to its two ends, and a line between them names a private file with all of it. Other blocks,
//! such as images, are never cut, and do not count. A last text block that takes at most half of the
//! room is not joined or cut, since it may be the guard's restart note.
//!
//! Some clients show `structuredContent` in place of the blocks, so that has the same budget. If it is
//! over the budget, one of two things happens:
//!
//! - Often it is large only because a member repeats a text block, as in `{"content":"…"}`. Then that
//!   *copy* is truncated like the text.
//! - Otherwise it is removed, and its JSON joins the text. Cutting it in place would falsify its data:
//!   an array that has lost elements still looks complete.

use std::borrow::Cow;
use std::sync::Arc;

use unwedge_protocol::frame::{Raw, Text, encode};

use crate::budget::{Budget, weight};
use crate::rpc::{self, Batch, ToolResult};
use crate::spills::Spills;

/// With more copies than this in `structuredContent`, each would have too little room. With two,
/// each still gets at least a quarter.
const MAX_COPIES: usize = 2;
/// A member with at most this many bytes never counts as a copy. It is a rough guess at the size
/// of the truncation line, below which truncating would gain nothing.
const MAX_SHORT_MEMBER: usize = 100;

#[derive(Clone, Debug)]
pub struct Truncator {
    budget: Budget,
    /// Saves the whole of each text that is truncated.
    spills: Arc<Spills>,
}

/// What to do with the `structuredContent` of a result that is over the budget.
enum StructuredPlan<'a> {
    /// It is missing, or is within the budget.
    Keep,
    /// Truncate each of `copies`, which are slices of `json`, to `room_per_copy`.
    TruncateCopies { json: &'a str, copies: Vec<Text<'a>>, room_per_copy: usize },
    /// Remove it, and add its `json` to the text.
    MoveToText { json: &'a str },
}

impl<'a> StructuredPlan<'a> {
    /// `texts` are the texts of the blocks that will be joined.
    fn choose(result: &ToolResult<'a>, texts: &[Cow<'_, str>], room: usize) -> Self {
        let Some(Raw(json)) = result.structured() else { return Self::Keep };
        if json.len() <= room {
            return Self::Keep;
        }

        let copies = find_copies(json, texts);
        let size_of_copies: usize = copies.iter().map(|Text(Raw(copy))| copy.len()).sum();
        let size_of_rest = json.len() - size_of_copies;
        // The other members are not cut, and must leave the copies at least half of the room.
        if !(1..=MAX_COPIES).contains(&copies.len()) || size_of_rest > room / 2 {
            return Self::MoveToText { json };
        }
        let room_per_copy = (room - size_of_rest) / copies.len();
        Self::TruncateCopies { json, copies, room_per_copy }
    }
}

impl Truncator {
    pub fn new(budget: Budget, spills: Arc<Spills>) -> Self {
        Self { budget, spills }
    }

    /// Returns `line` with the text of each of its tool results within the budget.
    pub async fn truncate_line(self, line: Vec<u8>) -> Vec<u8> {
        let text = String::from_utf8_lossy(&line);
        let Some(batch) = Batch::parse(&text) else {
            debug_assert!(false, "only lines that parse are queued for the client");
            return line;
        };

        let mut edits = Vec::new();
        for message in &batch.messages {
            if let Some(result) = ToolResult::in_message(message)
                && let Some(truncated) = self.truncate_result(&result).await
            {
                edits.push((message.text, truncated));
            }
        }
        if edits.is_empty() { line } else { rpc::splice(&text, edits).into_bytes() }
    }

    /// The text of the result's message, truncated. `None` if the result is within the budget.
    async fn truncate_result(&self, result: &ToolResult<'_>) -> Option<String> {
        let room = self.budget.room();
        let blocks = result.blocks();
        let mut texts = decode_texts(&blocks);

        let text_weight: usize = texts.iter().map(|text| weight(text)).sum();
        let is_structured_too_long = result.structured().is_some_and(|Raw(json)| json.len() > room);
        if text_weight <= room && !is_structured_too_long {
            return None;
        }

        // A short last text may be the restart note, so it keeps its own block, and is not cut.
        let mut text_room = room;
        if let Some(short_last_text) = texts.pop_if(|last| weight(last) <= room / 2) {
            text_room -= weight(&short_last_text);
        }
        let joined_block_count = texts.len();

        let plan = StructuredPlan::choose(result, &texts, room);
        match plan {
            StructuredPlan::Keep => {}
            // With equal room, a copy and its text are cut alike, and can share one file.
            StructuredPlan::TruncateCopies { room_per_copy, .. } => {
                text_room = text_room.min(room_per_copy);
            }
            // Servers often send the same JSON as a text block too, only indented.
            StructuredPlan::MoveToText { json } => {
                if !texts.iter().any(|text| is_equal_ignoring_whitespace(text, json)) {
                    texts.push(json.into());
                }
            }
        }

        let whole = texts.join("\n");
        let truncated = self.spills.fit(whole.clone(), text_room).await;
        let text = JoinedText { whole, truncated, room: text_room };

        let structured: Option<Cow<'_, str>> = match plan {
            StructuredPlan::Keep => result.structured().map(|Raw(json)| json.into()),
            StructuredPlan::TruncateCopies { json, copies, .. } => {
                Some(self.truncate_copies(json, &copies, &text).await.into())
            }
            StructuredPlan::MoveToText { .. } => None,
        };
        let blocks = replace_first_texts(blocks, joined_block_count, &text.truncated);
        Some(result.message_with(&blocks, structured.as_deref()))
    }

    /// Returns the `json` of a `structuredContent`, with each of its `copies` truncated like `text`.
    async fn truncate_copies(&self, json: &str, copies: &[Text<'_>], text: &JoinedText) -> String {
        let mut edits = Vec::new();
        for &copy in copies {
            let content = copy.decode();
            let truncated = if content == text.whole {
                text.truncated.clone()
            } else {
                self.spills.fit(content.into_owned(), text.room).await
            };
            let Text(Raw(copy_json)) = copy;
            edits.push((copy_json, encode(&truncated)));
        }
        rpc::splice(json, edits)
    }
}

/// The joined texts of a result, before and after they were truncated to `room`.
struct JoinedText {
    whole: String,
    truncated: String,
    room: usize,
}

/// The text of each text block.
fn decode_texts<'a>(blocks: &[&'a str]) -> Vec<Cow<'a, str>> {
    blocks.iter().filter_map(|block| ToolResult::text_of(block)).map(Text::decode).collect()
}

/// Each long member of the object `json` that is a string equal to one of `texts`.
fn find_copies<'a>(json: &'a str, texts: &[Cow<'_, str>]) -> Vec<Text<'a>> {
    let mut copies = Vec::new();
    for (_name, value) in rpc::object(Raw(json)).fields() {
        if value.0.len() > MAX_SHORT_MEMBER
            && let Ok(string) = Text::try_from(value)
            && texts.contains(&string.decode())
        {
            copies.push(string);
        }
    }
    copies
}

fn is_equal_ignoring_whitespace(first: &str, second: &str) -> bool {
    let is_visible = |byte: &u8| !byte.is_ascii_whitespace();
    first.bytes().filter(is_visible).eq(second.bytes().filter(is_visible))
}

/// Replaces the first `count` text blocks by one with `new_text`. The new block takes over the first
/// block's position and other members, such as annotations. If `count` is zero, it is added at the front.
fn replace_first_texts<'a>(
    blocks: Vec<&'a str>,
    count: usize,
    new_text: &str,
) -> Vec<Cow<'a, str>> {
    let mut new_blocks = Vec::new();
    if count == 0 {
        new_blocks.push(rpc::text_block(new_text).into());
    }

    let mut replaced = 0;
    for block in blocks {
        match ToolResult::text_of(block) {
            Some(Text(Raw(old_text))) if replaced < count => {
                if replaced == 0 {
                    new_blocks.push(rpc::splice(block, [(old_text, encode(new_text))]).into());
                }
                replaced += 1;
            }
            _ => new_blocks.push(block.into()),
        }
    }
    new_blocks
}
