//! Draws the graph for Graphviz and for Mermaid.
//!
//! A node's identifier is its number. So a name, which another session has chosen, appears only in a
//! quoted label, where it is escaped.

use std::collections::HashMap;

use unwedge_cli_common::view::View;
use unwedge_tokio::{EdgeKind, Peer};

/// The graph in a form that suits both languages.
struct Picture {
    /// The sessions, and then the pools. A node's number is its index here.
    nodes: Vec<Node>,
    arrows: Vec<Arrow>,
}

struct Node {
    kind: NodeKind,
    label: String,
}

enum NodeKind {
    Session,
    Pool,
}

/// Points from a node that waits to a node that holds it up.
struct Arrow {
    from: usize,
    to: usize,
    stroke: Stroke,
    /// Has only our own words and numbers, so it needs no escaping.
    label: String,
}

enum Stroke {
    /// For a blocking ask, and for the queue and the holders of a pool.
    Solid,
    /// For a declared wait, a wait for any, and a released ask.
    Dashed,
}

pub fn dot(view: &View<'_>) -> String {
    let picture = Picture::of(view);
    let mut out = "digraph waits {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n".to_owned();

    for (number, node) in picture.nodes.iter().enumerate() {
        // In a quoted label, Graphviz reads both backslash escapes and HTML entities such as
        // `&lt;`.
        let label = node.label.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let shape = match node.kind {
            NodeKind::Session => "",
            NodeKind::Pool => ", shape=hexagon",
        };
        out += &format!("  n{number} [label=\"{label}\"{shape}];\n");
    }

    for Arrow { from, to, stroke, label } in &picture.arrows {
        let style = match stroke {
            Stroke::Solid => "solid",
            Stroke::Dashed => "dashed",
        };
        out += &format!("  n{from} -> n{to} [label=\"{label}\", style={style}];\n");
    }
    out + "}\n"
}

pub fn mermaid(view: &View<'_>) -> String {
    let picture = Picture::of(view);
    let mut out = "flowchart LR\n".to_owned();

    for (number, node) in picture.nodes.iter().enumerate() {
        let label = escape_for_mermaid(&node.label);
        let shape = match node.kind {
            NodeKind::Session => ["[\"", &label, "\"]"].concat(),
            NodeKind::Pool => ["{{\"", &label, "\"}}"].concat(),
        };
        out += &format!("  n{number}{shape}\n");
    }

    for Arrow { from, to, stroke, label } in &picture.arrows {
        let arrow = match stroke {
            Stroke::Solid => "-->",
            Stroke::Dashed => "-.->",
        };
        out += &format!("  n{from} {arrow}|\"{label}\"| n{to}\n");
    }
    out
}

/// Writes all but letters, digits, spaces and dashes as Mermaid's entity codes, such as `#34;`.
fn escape_for_mermaid(label: &str) -> String {
    let mut escaped = String::new();
    for character in label.chars() {
        if character.is_alphanumeric() || character == ' ' || character == '-' {
            escaped.push(character);
        } else {
            escaped += &format!("#{};", u32::from(character));
        }
    }
    escaped
}

impl Picture {
    fn of(view: &View<'_>) -> Self {
        let mut picture = Self { nodes: Vec::new(), arrows: Vec::new() };

        let mut numbers_by_id = HashMap::new();
        for peer in view.sessions {
            numbers_by_id.insert(peer.id(), picture.add_node(NodeKind::Session, view.label(peer)));
        }
        // A view refers only to its own sessions, so the look-up cannot fail.
        let node = |peer: &Peer| numbers_by_id[peer.id()];

        for wait in &view.waits {
            let is_ask = wait.edge.kind() == EdgeKind::Ask;
            let stroke = if is_ask { Stroke::Solid } else { Stroke::Dashed };
            picture.add_arrow(node(wait.from), node(wait.to), stroke, wait.summary());
        }

        for ask in view.released_asks() {
            let label = format!("{}, not blocked", ask.summary());
            picture.add_arrow(node(ask.from), node(ask.to), Stroke::Dashed, label);
        }

        for wait in &view.any_waits {
            for member in &wait.to {
                picture.add_arrow(node(wait.from), node(member), Stroke::Dashed, wait.summary());
            }
        }

        for pool in &view.pools {
            let pool_node = picture.add_node(NodeKind::Pool, pool.label());
            for waiter in pool.waiters() {
                picture.add_arrow(node(waiter.from), pool_node, Stroke::Solid, waiter.summary);
            }
            for holder in &pool.holders {
                picture.add_arrow(pool_node, node(holder), Stroke::Solid, "held by".into());
            }
        }
        picture
    }

    /// Returns the new node's number.
    fn add_node(&mut self, kind: NodeKind, label: String) -> usize {
        self.nodes.push(Node { kind, label });
        self.nodes.len() - 1
    }

    fn add_arrow(&mut self, from: usize, to: usize, stroke: Stroke, label: String) {
        self.arrows.push(Arrow { from, to, stroke, label });
    }
}
