//! The graph for Graphviz and Mermaid. Nodes are numbered, so a name only ever stands in a label.

use std::collections::HashMap;

use unwedge_tokio::EdgeKind;

use crate::shared::view::View;

pub fn dot(view: &View<'_>) -> String {
    let node = |number, label: &str| {
        let label = label.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        format!("  n{number} [label=\"{label}\"];\n")
    };
    let edge = |from, to, kind, summary: &str| {
        let style = if kind == EdgeKind::Ask { "solid" } else { "dashed" };
        format!("  n{from} -> n{to} [label=\"{summary}\", style={style}];\n")
    };
    format!(
        "digraph waits {{\n  rankdir=LR;\n  node [shape=box, style=rounded];\n{}}}\n",
        body(view, node, edge)
    )
}

pub fn mermaid(view: &View<'_>) -> String {
    let node = |number, label: &str| {
        let escape = |c: char| match c.is_alphanumeric() || " -".contains(c) {
            true => c.to_string(),
            false => format!("#{};", u32::from(c)),
        };
        format!("  n{number}[\"{}\"]\n", label.chars().map(escape).collect::<String>())
    };
    let edge = |from, to, kind, summary: &str| {
        format!(
            "  n{from} {}|\"{summary}\"| n{to}\n",
            if kind == EdgeKind::Ask { "-->" } else { "-.->" }
        )
    };
    format!("flowchart LR\n{}", body(view, node, edge))
}

fn body(
    view: &View<'_>,
    node: impl Fn(usize, &str) -> String,
    edge: impl Fn(usize, usize, EdgeKind, &str) -> String,
) -> String {
    let numbers: HashMap<_, _> =
        view.sessions.iter().enumerate().map(|(number, peer)| (peer.id(), number)).collect();
    let nodes =
        view.sessions.iter().enumerate().map(|(number, peer)| node(number, &view.label(peer)));
    let edges = view.waits.iter().map(|wait| {
        edge(numbers[wait.from.id()], numbers[wait.to.id()], wait.edge.kind(), &wait.summary())
    });
    nodes.chain(edges).collect()
}
