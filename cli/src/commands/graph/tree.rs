//! Draws the graph as text: a tree of waiters under each session that is not waiting, and each pool.

use std::collections::{HashMap, HashSet};

use unwedge_cli_common::view::{NamedPool, View, Waiter};
use unwedge_mcp::agent::is_listening;
use unwedge_tokio::{Inert, Peer, SessionInfo};

use crate::shared::terminal::{BOLD, DIM, styled};

/// Deeper levels are not indented further, so that a long chain takes linear space.
const MAX_INDENT: usize = 24;

pub fn draw(view: &View<'_>, sessions: &[SessionInfo]) -> String {
    let sessions: HashMap<_, _> = sessions.iter().map(|info| (info.peer().id(), info)).collect();
    let (mut out, mut expanded) = (String::new(), HashSet::new());
    let free = view.sessions.iter().filter(|peer| !view.is_waiting(peer.id()));
    let (roots, idle): (Vec<_>, Vec<_>) =
        free.partition(|peer| !view.waiters_on(peer.id()).is_empty());
    for root in roots {
        out += &format!("{} is holding up:\n", styled(BOLD, view.label(root)));
        out += &branches(view, view.waiters_on(root.id()), &mut expanded);
        out.extend(about_holder(view, &sessions, root).map(|line| styled(DIM, line) + "\n"));
        out.push('\n');
    }
    for pool in &view.pools {
        let queue = Vec::from_iter(pool.in_line());
        out += &(about_pool(view, pool) + &branches(view, &queue, &mut expanded) + "\n");
    }
    let released = Vec::from_iter(view.asks.iter().filter(|it| it.ask.is_released()));
    if !released.is_empty() {
        out += "Open asks that block nobody:\n";
        for ask in &released {
            let (from, to) = (view.label(ask.from), view.label(ask.to));
            out += &format!("   {from} → {to}  {}\n", styled(DIM, ask.summary()));
        }
        out.push('\n');
    }
    let listens = |peer: &&Peer| sessions.get(peer.id()).is_some_and(|info| is_listening(info));
    let listening = Vec::from_iter(view.sessions.iter().filter(listens));
    if !listening.is_empty() {
        out += &format!("Listening for messages: {}\n", view.labels(&listening));
    } else if released.is_empty() && !view.sessions.iter().any(|peer| view.is_waiting(peer.id())) {
        out += "Nobody is waiting.\n";
    }
    let with_status = |peer: &Peer| match status_of(&sessions, peer) {
        Some(status) => format!("{} ({})", view.label(peer), Inert(status)),
        None => view.label(peer),
    };
    let idle = Vec::from_iter(idle.into_iter().filter(|peer| !listens(peer)).map(with_status));
    if !idle.is_empty() {
        out += &styled(DIM, format!("In no wait: {}", idle.join(", ")));
    }
    format!("{}\n", out.trim_end())
}

/// A line for each of these waiters, and under it its own, unless it is among the `expanded`.
fn branches<'a>(view: &View<'a>, top: &[Waiter<'a>], expanded: &mut HashSet<&'a str>) -> String {
    let (mut out, mut path) = (String::new(), vec![top.iter()]);
    while let Some(level) = path.last_mut() {
        let Some(Waiter { from, summary }) = level.next() else {
            path.pop();
            continue;
        };
        let branch = if level.len() == 0 { "└─" } else { "├─" };
        let above = path[..path.len() - 1].iter().take(MAX_INDENT);
        let rails: String =
            above.map(|level| if level.len() == 0 { "   " } else { "│  " }).collect();
        let (waiters, mut details) = (view.waiters_on(from.id()), summary.clone());
        // A session that waits for several stands under each, but its own waiters only once.
        if expanded.insert(from.id()) {
            path.push(waiters.iter());
        } else if !waiters.is_empty() {
            details += "; its waiters are above";
        }
        out += &format!("{rails}{branch} {}  {}\n", view.label(from), styled(DIM, details));
    }
    out
}

fn about_pool(view: &View<'_>, pool: &NamedPool<'_>) -> String {
    let holders = match &pool.holders[..] {
        [] => "kept for the last broker's holders".into(),
        holders => format!("held by {}", view.labels(holders)),
    };
    let end = if pool.queue.is_empty() { "." } else { ", and is holding up:" };
    format!("{} is {holders}{end}\n", styled(BOLD, pool.label()))
}

/// What a session says that it is doing. pi's subagents run in their parent's process, and nobody
/// declares its wait for them.
fn about_holder(
    view: &View<'_>,
    sessions: &HashMap<&str, &SessionInfo>,
    holder: &Peer,
) -> Option<String> {
    let pid_of = |peer: &Peer| sessions.get(peer.id())?.pid();
    let status = status_of(sessions, holder)?;
    let line = format!("{}'s status is {}.", view.label(holder), Inert(status));
    let mut waiters = view.waiters_on(holder.id()).iter().map(|wait| wait.from);
    let shared =
        pid_of(holder).and_then(|pid| Some((pid, waiters.find(|it| pid_of(it) == Some(pid))?)));
    let Some((pid, waiter)) = shared else { return Some(line) };
    let waiter = view.label(waiter);
    Some(format!(
        "{line} It shares process {pid} with {waiter}, and may be waiting for it in turn."
    ))
}

fn status_of<'a>(sessions: &HashMap<&str, &'a SessionInfo>, peer: &Peer) -> Option<&'a str> {
    sessions.get(peer.id())?.status().filter(|status| !status.is_empty())
}
