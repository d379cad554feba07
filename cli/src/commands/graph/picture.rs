//! The graph for Graphviz and Mermaid. Nodes are numbered, so a name only ever stands in a label.

use std::collections::HashMap;

use unwedge_cli_common::view::View;
use unwedge_tokio::{EdgeKind, Peer};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Session,
    Pool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stroke {
    Solid,
    Dashed,
}

/// From a node that waits to the one that holds it up, each by its number.
struct Arrow(usize, usize, Stroke, String);

pub fn dot(view: &View<'_>) -> String {
    let mut out = "digraph waits {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n".to_owned();
    for (number, (shape, label)) in nodes(view).enumerate() {
        let label = label.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let shape = if shape == Shape::Pool { ", shape=hexagon" } else { "" };
        out += &format!("  n{number} [label=\"{label}\"{shape}];\n");
    }
    for Arrow(from, to, line, label) in arrows(view) {
        let style = if line == Stroke::Solid { "solid" } else { "dashed" };
        out += &format!("  n{from} -> n{to} [label=\"{label}\", style={style}];\n");
    }
    out + "}\n"
}

pub fn mermaid(view: &View<'_>) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " -".contains(c);
    let escape = |c| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) };
    let mut out = "flowchart LR\n".to_owned();
    for (number, (shape, label)) in nodes(view).enumerate() {
        let label: String = label.chars().map(escape).collect();
        let (open, close) = if shape == Shape::Pool { ("{{", "}}") } else { ("[", "]") };
        out += &format!("  n{number}{open}\"{label}\"{close}\n");
    }
    for Arrow(from, to, line, label) in arrows(view) {
        let arrow = if line == Stroke::Solid { "-->" } else { "-.->" };
        out += &format!("  n{from} {arrow}|\"{label}\"| n{to}\n");
    }
    out
}

/// The sessions, and then the pools.
fn nodes(view: &View<'_>) -> impl Iterator<Item = (Shape, String)> {
    let sessions = view.sessions.iter().map(|peer| (Shape::Session, view.label(peer)));
    sessions.chain(view.pools.iter().map(|pool| (Shape::Pool, pool.label())))
}

fn arrows(view: &View<'_>) -> Vec<Arrow> {
    let numbers: HashMap<_, _> = view.sessions.iter().map(Peer::id).zip(0..).collect();
    let (mut arrows, node) = (Vec::new(), |peer: &Peer| numbers[peer.id()]);
    for wait in &view.waits {
        let line = if wait.edge.kind() == EdgeKind::Ask { Stroke::Solid } else { Stroke::Dashed };
        arrows.push(Arrow(node(wait.from), node(wait.to), line, wait.summary()));
    }
    for ask in view.asks.iter().filter(|it| it.ask.is_released()) {
        let label = format!("{}, not blocked", ask.summary());
        arrows.push(Arrow(node(ask.from), node(ask.to), Stroke::Dashed, label));
    }
    for wait in &view.any_waits {
        let arrow = |to: &&Peer| Arrow(node(wait.from), node(to), Stroke::Dashed, wait.summary());
        arrows.extend(wait.to.iter().map(arrow));
    }
    for (pool, own) in view.pools.iter().zip(view.sessions.len()..) {
        arrows
            .extend(pool.in_line().map(|it| Arrow(node(it.from), own, Stroke::Solid, it.summary)));
        let held = |by: &&Peer| Arrow(own, node(by), Stroke::Solid, "held by".into());
        arrows.extend(pool.holders.iter().map(held));
    }
    arrows
}
