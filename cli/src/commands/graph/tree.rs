//! Draws the graph as text: a tree of waiters under each session that is not waiting.

use std::collections::{HashMap, HashSet};

use unwedge_tokio::{Inert, Peer, SessionInfo};

use crate::shared::terminal::{BOLD, DIM, styled};
use crate::shared::view::View;

/// Deeper levels are not indented further, so that a long chain takes linear space.
const MAX_INDENT: usize = 24;

pub fn draw(view: &View<'_>, sessions: &[SessionInfo]) -> String {
    let sessions = sessions.iter().map(|info| (info.peer().id(), info)).collect();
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
        out.extend(about_holder(view, &sessions, root).map(|line| styled(DIM, line) + "\n"));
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

/// What a session says that it is doing. pi's subagents run in their parent's process, and nobody
/// declares its wait for them.
fn about_holder(
    view: &View<'_>,
    sessions: &HashMap<&str, &SessionInfo>,
    holder: &Peer,
) -> Option<String> {
    let pid_of = |peer: &Peer| sessions.get(peer.id())?.pid();
    let status = sessions.get(holder.id())?.status().filter(|status| !status.is_empty())?;
    let line = format!("{}'s status is {}.", view.label(holder), Inert(status));
    let mut waiters = view.waits_on(holder.id()).iter().map(|wait| wait.from);
    let shared =
        pid_of(holder).and_then(|pid| Some((pid, waiters.find(|it| pid_of(it) == Some(pid))?)));
    let Some((pid, waiter)) = shared else { return Some(line) };
    let waiter = view.label(waiter);
    Some(format!(
        "{line} It shares process {pid} with {waiter}, and may be waiting for it in turn."
    ))
}
