//! Draws the graph as text: a tree of waiters under each session that is not waiting.

use std::collections::HashSet;

use crate::shared::terminal::{BOLD, DIM, styled};
use crate::shared::view::View;

/// Deeper levels are not indented further, so that a long chain takes linear space.
const MAX_INDENT: usize = 24;

pub fn draw(view: &View<'_>) -> String {
    let mut out = String::new();
    let mut expanded = HashSet::new();
    let free = view.sessions.iter().filter(|peer| view.waits_of(peer.id()).next().is_none());
    let (roots, idle): (Vec<_>, Vec<_>) =
        free.partition(|peer| !view.waits_on(peer.id()).is_empty());
    for root in roots {
        out += &format!("{} is holding up:\n", styled(BOLD, view.label(root)));
        let mut path = vec![view.waits_on(root.id()).iter()];
        while let Some(level) = path.last_mut() {
            let Some(wait) = level.next() else {
                path.pop();
                continue;
            };
            let branch = if level.len() == 0 { "└─" } else { "├─" };
            let above = path[..path.len() - 1].iter().take(MAX_INDENT);
            let rails: String =
                above.map(|level| if level.len() == 0 { "   " } else { "│  " }).collect();
            let (waiters, mut details) = (view.waits_on(wait.from.id()), wait.summary());
            // A session that waits for several stands under each, but its own waiters only once.
            if expanded.insert(wait.from.id()) {
                path.push(waiters.iter());
            } else if !waiters.is_empty() {
                details += "; its waiters are above";
            }
            out +=
                &format!("{rails}{branch} {}  {}\n", view.label(wait.from), styled(DIM, details));
        }
        out.push('\n');
    }
    if view.waits.is_empty() {
        out += "Nobody is waiting.\n";
    }
    if !idle.is_empty() {
        let names: Vec<_> = idle.into_iter().map(|peer: &_| view.label(peer)).collect();
        out += &styled(DIM, format!("In no wait: {}", names.join(", ")));
    }
    format!("{}\n", out.trim_end())
}
