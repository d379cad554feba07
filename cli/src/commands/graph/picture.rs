//! The graph for Graphviz and Mermaid. Nodes are numbered, so a name only ever stands in a label.

use std::collections::HashMap;

use unwedge_tokio::{EdgeKind, Peer};

use crate::shared::view::{NamedEdge, View};

pub fn dot(view: &View<'_>) -> String {
    let mut out = "digraph waits {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n".to_owned();
    for (number, peer) in view.sessions.iter().enumerate() {
        let label =
            view.label(peer).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        out += &format!("  n{number} [label=\"{label}\"];\n");
    }
    for (from, to, wait) in numbered_waits(view) {
        let style = if wait.edge.kind() == EdgeKind::Ask { "solid" } else { "dashed" };
        out += &format!("  n{from} -> n{to} [label=\"{}\", style={style}];\n", wait.summary());
    }
    out + "}\n"
}

pub fn mermaid(view: &View<'_>) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " -".contains(c);
    let escape = |c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) };
    let mut out = "flowchart LR\n".to_owned();
    for (number, peer) in view.sessions.iter().enumerate() {
        let label: String = view.label(peer).chars().map(escape).collect();
        out += &format!("  n{number}[\"{label}\"]\n");
    }
    for (from, to, wait) in numbered_waits(view) {
        let arrow = if wait.edge.kind() == EdgeKind::Ask { "-->" } else { "-.->" };
        out += &format!("  n{from} {arrow}|\"{}\"| n{to}\n", wait.summary());
    }
    out
}

/// Each wait, after the numbers of its two ends.
fn numbered_waits<'a>(view: &View<'a>) -> impl Iterator<Item = (usize, usize, NamedEdge<'a>)> {
    let numbers: HashMap<_, _> = view.sessions.iter().map(Peer::id).zip(0..).collect();
    view.waits.iter().map(move |wait| (numbers[wait.from.id()], numbers[wait.to.id()], *wait))
}
