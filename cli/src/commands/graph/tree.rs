//! Draws the graph as text, with each waiter under what holds it up.
//!
//! ```text
//! tests is holding up:
//! └─ coder  ask, 41s, 9m18s left, unread
//!    ├─ planner  ask, 42s, 9m17s left, read
//!    └─ reviewer  ask, 5s, 9m54s left, unread
//! ```
//!
//! There is one tree for each session that holds up others and does not wait itself, and one for each
//! pool. The released asks follow, then what agents are doing in their shells or waiting to be allowed, and
//! last the sessions that take part in no wait.

use std::collections::{HashMap, HashSet};
use std::slice;

use unwedge_cli_common::agent;
use unwedge_cli_common::view::{NamedPool, View, Waiter, describe_activity};
use unwedge_tokio::{Inert, Peer, SessionInfo};

use crate::output::terminal::{BOLD, DIM, styled};

/// Deeper levels are not indented further, so that a long chain takes linear space. At three columns
/// each, this many levels nearly fill a terminal of 80 columns.
const MAX_INDENT_LEVELS: usize = 24;

/// `sessions` adds each session's status, and may be empty.
pub fn draw(view: &View<'_>, sessions: &[SessionInfo]) -> String {
    let mut drawing = Drawing {
        view,
        infos: sessions.iter().map(|info| (info.peer().id(), info)).collect(),
        expanded: HashSet::new(),
        text: String::new(),
    };

    for peer in view.sessions {
        if !view.is_waiting(peer.id()) && !view.waiters_on(peer.id()).is_empty() {
            drawing.add_session_tree(peer);
        }
    }
    for pool in &view.pools {
        drawing.add_pool_tree(pool);
    }
    drawing.add_released_asks();
    drawing.add_activities();
    drawing.add_listeners();
    drawing.add_idle_sessions();

    format!("{}\n", drawing.text.trim_end())
}

struct Drawing<'a> {
    view: &'a View<'a>,
    /// By session id.
    infos: HashMap<&'a str, &'a SessionInfo>,
    /// The ids of the sessions whose waiters have been drawn. A session that waits for several others
    /// appears under each of them, but its own waiters appear only the first time.
    expanded: HashSet<&'a str>,
    text: String,
}

impl<'a> Drawing<'a> {
    fn add_line(&mut self, line: &str) {
        self.text += line;
        self.text.push('\n');
    }

    fn add_session_tree(&mut self, root: &Peer) {
        let view = self.view;
        self.add_line(&format!("{} is holding up:", styled(BOLD, view.label(root))));
        self.add_branches(view.waiters_on(root.id()));
        if let Some(line) = self.status_line(root) {
            self.add_line(&styled(DIM, line));
        }
        self.add_line("");
    }

    fn add_pool_tree(&mut self, pool: &NamedPool<'a>) {
        // A pool has a queue and no holder only after a restart, while the new broker gives the
        // former holders time to reclaim their slots.
        let state = if pool.holders.is_empty() {
            "kept for the last broker's holders".into()
        } else {
            format!("held by {}", self.view.holders_of(pool))
        };
        let ending = if pool.queue.is_empty() { "." } else { ", and is holding up:" };

        self.add_line(&format!("{} is {state}{ending}", styled(BOLD, pool.label())));
        self.add_branches(&pool.waiters());
        self.add_line("");
    }

    /// Adds a line for each of `top_waiters`, with its own waiters under it, depth first.
    fn add_branches(&mut self, top_waiters: &[Waiter<'a>]) {
        let view = self.view;

        // For each level from the top to the current one, the waiters that are yet to be drawn.
        // Recursion would overflow the stack on a long chain.
        let mut levels = vec![top_waiters.iter()];
        while let Some(level) = levels.last_mut() {
            let Some(waiter) = level.next() else {
                levels.pop();
                continue;
            };
            let prefix = line_prefix(&levels);

            let mut details = waiter.summary.clone();
            let its_waiters = view.waiters_on(waiter.from.id());
            let is_first_appearance = self.expanded.insert(waiter.from.id());
            if is_first_appearance {
                levels.push(its_waiters.iter());
            } else if !its_waiters.is_empty() {
                details += "; its waiters are above";
            }

            let label = view.label(waiter.from);
            self.add_line(&format!("{prefix} {label}  {}", styled(DIM, details)));
        }
    }

    /// What the session at the top of a tree says that it is doing.
    fn status_line(&self, root: &Peer) -> Option<String> {
        let status = self.status(root)?;
        let mut line = format!("{}'s status: {}.", self.view.label(root), Inert(status));

        // A pi agent runs its subagents inside its own process and waits for them, but declares no
        // such wait. So if a waiter has the root's pid, it may be a subagent that has asked its
        // blocked parent: a deadlock that the graph cannot show.
        let waiters = self.view.waiters_on(root.id());
        if let Some(pid) = self.pid(root)
            && let Some(waiter) = waiters.iter().find(|waiter| self.pid(waiter.from) == Some(pid))
        {
            let label = self.view.label(waiter.from);
            line += &format!(
                " It shares process {pid} with {label}, and may be waiting for it in turn."
            );
        }
        Some(line)
    }

    fn add_released_asks(&mut self) {
        let view = self.view;
        if !self.has_released_asks() {
            return;
        }

        self.add_line("Open asks that block nobody:");
        for ask in view.released_asks() {
            let from = view.label(ask.from);
            let to = view.label(ask.to);
            self.add_line(&format!("   {from} → {to}  {}", styled(DIM, ask.summary())));
        }
        self.add_line("");
    }

    fn add_activities(&mut self) {
        let view = self.view;
        for peer in view.sessions {
            for activity in view.activities_of(peer.id()) {
                let label = styled(BOLD, view.label(peer));
                self.add_line(&format!("{label} is {}", describe_activity(activity)));
            }
        }
    }

    /// Names the agents that are blocked in the MCP tool `wait`. If there is none, and no other
    /// wait, activity or open ask either, it adds "Nobody is waiting."
    fn add_listeners(&mut self) {
        let view = self.view;
        let listeners: Vec<&Peer> =
            view.sessions.iter().filter(|peer| self.is_listening(peer)).collect();
        let anyone_waits = view.sessions.iter().any(|peer| self.is_occupied(peer));

        if !listeners.is_empty() {
            self.add_line(&format!("Listening for messages: {}", view.labels(&listeners)));
        } else if !anyone_waits && !self.has_released_asks() {
            self.add_line("Nobody is waiting.");
        }
    }

    /// Names the sessions that neither wait, nor are waited for, nor listen.
    fn add_idle_sessions(&mut self) {
        let view = self.view;
        let mut labels = Vec::new();
        for peer in view.sessions {
            let is_in_a_wait = self.is_occupied(peer) || !view.waiters_on(peer.id()).is_empty();
            if is_in_a_wait || self.is_listening(peer) {
                continue;
            }
            match self.status(peer) {
                Some(status) => labels.push(format!("{} ({})", view.label(peer), Inert(status))),
                None => labels.push(view.label(peer)),
            }
        }

        if !labels.is_empty() {
            self.add_line(&styled(DIM, format!("In no wait: {}", labels.join(", "))));
        }
    }

    fn is_occupied(&self, peer: &Peer) -> bool {
        self.view.is_waiting(peer.id()) || self.view.activities_of(peer.id()).next().is_some()
    }

    fn has_released_asks(&self) -> bool {
        self.view.released_asks().next().is_some()
    }

    fn is_listening(&self, peer: &Peer) -> bool {
        self.infos.get(peer.id()).is_some_and(|info| agent::is_listening(info))
    }

    fn pid(&self, peer: &Peer) -> Option<u32> {
        self.infos.get(peer.id())?.pid()
    }

    /// The session's status, unless that is empty.
    fn status(&self, peer: &Peer) -> Option<&'a str> {
        match self.infos.get(peer.id())?.status()? {
            "" => None,
            status => Some(status),
        }
    }
}

/// The start of a line, such as `│  └─`, given the waiters that are yet to be drawn at each level.
fn line_prefix(levels: &[slice::Iter<'_, Waiter<'_>>]) -> String {
    let mut prefix = String::new();
    let Some((current, above)) = levels.split_last() else { return prefix };

    for level in above.iter().take(MAX_INDENT_LEVELS) {
        prefix += if level.len() == 0 { "   " } else { "│  " };
    }
    prefix += if current.len() == 0 { "└─" } else { "├─" };
    prefix
}
