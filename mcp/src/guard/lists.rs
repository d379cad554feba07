//! The lists that a server offers: its tools, prompts and resources.
//!
//! After a restart these lists may differ, as when the server was updated meanwhile. So the guard
//! sends the client a `list_changed` notification for each list for which it expects those.

use alloc::format;

use unwedge_protocol::frame::{Object, Raw};

use crate::rpc;

const LIST_NAMES: [&str; 3] = ["tools", "prompts", "resources"];
/// Only this value promises notifications. MCP lets a server omit the flag to say no.
const JSON_TRUE: Raw<'static> = Raw("true");

/// A subset of a server's lists.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ListSet {
    /// One flag for each of [`LIST_NAMES`].
    contains: [bool; LIST_NAMES.len()],
}

impl ListSet {
    /// The lists that declare `listChanged` in the `capabilities` of a result of `initialize`.
    pub(super) fn from_capabilities(capabilities: &Object<'_>) -> Self {
        let is_declared =
            |list| rpc::object(capabilities.get(list)).get("listChanged") == Some(JSON_TRUE);
        Self { contains: LIST_NAMES.map(is_declared) }
    }

    /// The lists that a server agrees to report, given the `notifications` of its acknowledgement of
    /// a subscription, such as `{"toolsListChanged":true}`.
    pub(super) fn from_acknowledgement(notifications: &Object<'_>) -> Self {
        let is_agreed = |list| notifications.get(&format!("{list}ListChanged")) == Some(JSON_TRUE);
        Self { contains: LIST_NAMES.map(is_agreed) }
    }

    pub(super) fn add_all(&mut self, other: Self) {
        for (is_in_self, is_in_other) in self.contains.iter_mut().zip(other.contains) {
            *is_in_self |= is_in_other;
        }
    }

    /// The name of each list in the set.
    pub(super) fn names(self) -> impl Iterator<Item = &'static str> {
        let indexes = 0..LIST_NAMES.len();
        indexes.filter(move |&index| self.contains[index]).map(|index| LIST_NAMES[index])
    }
}
