//! The wait graph, prepared for display in `unwedge list`, `unwedge graph` and the MCP tools.
//!
//! A [`Graph`] refers to sessions by id. A [`View`] resolves those ids to peers, indexes the waits by
//! session, and words them.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use unwedge_tokio::{
    Activity, ActivityKind, AnyEdge, Edge, EdgeKind, Graph, Inert, OpenAsk, Peer, Pool,
    show_duration,
};

/// The fewest characters of a long id that are shown: the first group of a UUID.
const MIN_ID_CHARS: usize = 8;

/// An ask with more time left than this is shown as having no timeout. The ledger gives every ask a
/// deadline, so an ask without a timeout has one at the end of the clock's range, some 584 years
/// away.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Shortens the ids of a set of sessions, so that they stay distinct.
///
/// A fixed length would not do, because the ids of pi's sessions begin with a timestamp.
#[derive(Debug, Default)]
pub struct ShortIds<'a> {
    sorted: BTreeSet<&'a str>,
}

impl<'a> ShortIds<'a> {
    /// For the ids of these peers.
    pub fn of(peers: impl IntoIterator<Item = &'a Peer>) -> Self {
        Self { sorted: peers.into_iter().map(Peer::id).collect() }
    }

    /// Enough of the start of `id` to tell it from the others, and so to address its session.
    pub fn get(&self, id: &str) -> String {
        // In sorted order, the id that shares the longest prefix with this one is next to it.
        let previous = self.sorted.range::<str, _>((Unbounded, Excluded(id))).next_back();
        let next = self.sorted.range::<str, _>((Excluded(id), Unbounded)).next();

        let mut length = MIN_ID_CHARS;
        if let Some(previous) = previous {
            length = length.max(common_prefix_chars(id, previous) + 1);
        }
        if let Some(next) = next {
            length = length.max(common_prefix_chars(id, next) + 1);
        }

        let prefix: String = id.chars().take(length).collect();
        Inert(&prefix).to_string()
    }
}

fn common_prefix_chars(left: &str, right: &str) -> usize {
    left.chars().zip(right.chars()).take_while(|(a, b)| a == b).count()
}

/// An edge of the graph: a blocking ask, or a declared wait.
#[derive(Clone, Copy, Debug)]
pub struct NamedEdge<'a> {
    /// The session that waits.
    pub from: &'a Peer,
    /// The session that it waits for.
    pub to: &'a Peer,
    /// The edge's kind and times.
    pub edge: &'a Edge,
    /// Whether the target has read the ask. `None` for a declared wait, or if the target does not say.
    is_read: Option<bool>,
}

impl NamedEdge<'_> {
    /// Such as `ask, 12s, 9m48s left, unread`, or `wait, 12s`.
    pub fn summary(&self) -> String {
        match self.edge.remaining() {
            Some(remaining) => ask_summary(self.edge.age(), remaining, self.is_read),
            None => format!("wait, {}", show_roughly(self.edge.age())),
        }
    }
}

/// An open ask. Unless it is released, it is also an edge.
#[derive(Clone, Copy, Debug)]
pub struct NamedAsk<'a> {
    /// The asker.
    pub from: &'a Peer,
    /// The session that is to answer.
    pub to: &'a Peer,
    /// The ask's state and times.
    pub ask: &'a OpenAsk,
}

impl NamedAsk<'_> {
    /// Such as `ask, 12s, 9m48s left, unread`.
    pub fn summary(&self) -> String {
        ask_summary(self.ask.age(), self.ask.remaining(), self.ask.is_read())
    }
}

fn ask_summary(age: Duration, remaining: Duration, is_read: Option<bool>) -> String {
    let time_left = if remaining > CENTURY {
        "no timeout".into()
    } else {
        format!("{} left", show_roughly(remaining))
    };
    format!("ask, {}, {time_left}{}", show_roughly(age), read_suffix(is_read))
}

/// The words to append to the description of an ask, given its [`OpenAsk::is_read`].
pub fn read_suffix(is_read: Option<bool>) -> &'static str {
    match is_read {
        Some(true) => ", read",
        Some(false) => ", unread",
        None => "",
    }
}

/// Shows a second or more in whole seconds, as fractions would only flicker under `graph --watch`.
pub fn show_roughly(duration: Duration) -> String {
    match duration.as_secs() {
        0 => show_duration(duration),
        seconds => show_duration(Duration::from_secs(seconds)),
    }
}

/// Such as `waiting for permission to use Bash (12s)`, or `in a shell command (5m): make is working`.
pub fn describe_activity(activity: &Activity) -> String {
    let age = show_roughly(activity.age());
    let text = Inert(activity.text());
    match activity.kind() {
        ActivityKind::Permission if activity.text().is_empty() => {
            format!("waiting for permission ({age})")
        }
        ActivityKind::Permission => format!("waiting for permission to use {text} ({age})"),
        _ if activity.text().is_empty() => format!("in a shell command ({age})"),
        _ => format!("in a shell command ({age}): {text}"),
    }
}

/// A wait for any of several sessions.
#[derive(Debug)]
pub struct NamedAny<'a> {
    /// The session that waits.
    pub from: &'a Peer,
    /// The sessions of which one is enough.
    pub to: Vec<&'a Peer>,
    wait: &'a AnyEdge,
}

impl NamedAny<'_> {
    /// Such as `any of 3, 12s`.
    pub fn summary(&self) -> String {
        format!("any of {}, {}", self.to.len(), show_roughly(self.wait.age()))
    }
}

/// A pool that is in use.
#[derive(Debug)]
pub struct NamedPool<'a> {
    pool: Pool,
    /// The holder of each slot that is taken.
    pub holders: Vec<&'a Peer>,
    /// The sessions that wait for a slot, in order.
    pub queue: Vec<&'a Peer>,
    /// The programs that run with its slots, as far as their holders have said.
    programs: Vec<&'a Activity>,
}

impl<'a> NamedPool<'a> {
    /// The sessions in the queue, each with its position as its summary.
    pub fn waiters(&self) -> Vec<Waiter<'a>> {
        let mut waiters = Vec::new();
        for (index, &from) in self.queue.iter().enumerate() {
            waiters.push(Waiter { from, summary: format!("number {} in line", index + 1) });
        }
        waiters
    }

    /// Such as `lock "db"`, or `pool "builds" (1 of 2 slots)`.
    pub fn label(&self) -> String {
        match self.pool.slots() {
            1 => self.pool.to_string(),
            slots => format!("{} ({} of {slots} slots)", self.pool, self.holders.len()),
        }
    }
}

/// A session that another session or a pool holds up.
#[derive(Debug)]
pub struct Waiter<'a> {
    /// The session that waits.
    pub from: &'a Peer,
    /// Its wait, in words.
    pub summary: String,
}

/// All that concerns one session.
#[derive(Debug, Default)]
struct SessionEntry<'a> {
    /// The edges that start at the session.
    waits: Vec<NamedEdge<'a>>,
    /// Its waits for any and for slots, in words.
    other_waits: Vec<String>,
    /// Those who wait for it, by an edge or in a wait for any.
    waiters: Vec<Waiter<'a>>,
    asks_sent: Vec<NamedAsk<'a>>,
    asks_received: Vec<NamedAsk<'a>>,
    /// Its shell commands, and its wait for permission.
    activities: Vec<&'a Activity>,
}

/// A wait graph with its ids resolved.
///
/// A graph should list each session that it refers to, but one that came from a broker has not been
/// checked. So a wait or a claim of an unlisted id is left out, and the rest is still shown.
#[derive(Debug, Default)]
pub struct View<'a> {
    /// Every session of the graph.
    pub sessions: &'a [Peer],
    /// The edges.
    pub waits: Vec<NamedEdge<'a>>,
    /// The open asks, the released ones included.
    pub asks: Vec<NamedAsk<'a>>,
    /// The waits for any of several.
    pub any_waits: Vec<NamedAny<'a>>,
    /// The pools that are in use.
    pub pools: Vec<NamedPool<'a>>,
    peers_by_id: HashMap<&'a str, &'a Peer>,
    /// By session id. A session that takes part in no wait, ask or activity has no entry.
    entries: HashMap<&'a str, SessionEntry<'a>>,
    /// How many sessions have each name.
    name_counts: HashMap<&'a str, usize>,
    short_ids: ShortIds<'a>,
}

impl<'a> View<'a> {
    /// The view of `graph`. To show a one-shot client's waits as its parent's, pass the result of
    /// [`Graph::merge_one_shots`].
    pub fn of(graph: &'a Graph) -> Self {
        let sessions = graph.sessions();
        let mut view = Self { sessions, short_ids: ShortIds::of(sessions), ..Self::default() };
        for peer in sessions {
            view.peers_by_id.insert(peer.id(), peer);
            if let Some(name) = peer.name() {
                *view.name_counts.entry(name).or_default() += 1;
            }
        }

        view.add_edges(graph);
        view.add_asks(graph);
        view.add_any_waits(graph);
        view.add_pools(graph);
        view.add_activities(graph);
        view
    }

    fn add_edges(&mut self, graph: &'a Graph) {
        // Only an `OpenAsk` says whether an ask has been read, and no id links it to its edge. They
        // are paired by position, as `Graph::open_asks` promises: the nth ask that is not released
        // is the nth edge of the kind `Ask`. So `next` is called even for an edge that is skipped.
        let mut blocking_asks = graph.open_asks().iter().filter(|ask| !ask.is_released());

        for edge in graph.edges() {
            let ask = if edge.kind() == EdgeKind::Ask { blocking_asks.next() } else { None };
            debug_assert!(
                ask.is_none_or(|ask| ask.from() == edge.from() && ask.to() == edge.to()),
                "the open asks are not in the order of their edges"
            );
            let Some(from) = self.peer(edge.from()) else { continue };
            let Some(to) = self.peer(edge.to()) else { continue };

            let wait = NamedEdge { from, to, edge, is_read: ask.and_then(OpenAsk::is_read) };
            self.waits.push(wait);
            self.entry(from).waits.push(wait);
            self.entry(to).waiters.push(Waiter { from, summary: wait.summary() });
        }
    }

    fn add_asks(&mut self, graph: &'a Graph) {
        for ask in graph.open_asks() {
            let Some(from) = self.peer(ask.from()) else { continue };
            let Some(to) = self.peer(ask.to()) else { continue };

            let ask = NamedAsk { from, to, ask };
            self.asks.push(ask);
            self.entry(from).asks_sent.push(ask);
            self.entry(to).asks_received.push(ask);
        }
    }

    fn add_any_waits(&mut self, graph: &'a Graph) {
        for wait in graph.any_waits() {
            let Some(from) = self.peer(wait.from()) else { continue };

            let wait = NamedAny { from, to: self.peers(wait.to()), wait };
            for member in &wait.to {
                self.entry(member).waiters.push(Waiter { from, summary: wait.summary() });
            }
            let description = format!("any of ({})", self.labels(&wait.to));
            self.entry(from).other_waits.push(description);
            self.any_waits.push(wait);
        }
    }

    fn add_activities(&mut self, graph: &'a Graph) {
        for activity in graph.activities() {
            if activity.kind() != ActivityKind::Slot
                && let Some(peer) = self.peer(activity.session())
            {
                self.entry(peer).activities.push(activity);
            }
        }
    }

    fn add_pools(&mut self, graph: &'a Graph) {
        let mut programs_by_pool: HashMap<&str, Vec<&Activity>> = HashMap::new();
        for activity in graph.activities() {
            if let Some(pool) = activity.pool() {
                programs_by_pool.entry(pool).or_default().push(activity);
            }
        }

        for state in graph.pools() {
            let pool = state.pool();
            let programs = programs_by_pool.remove(pool.name()).unwrap_or_default();
            let queue = self.peers(state.queue());
            for waiter in &queue {
                self.entry(waiter).other_waits.push(pool.to_string());
            }
            self.pools.push(NamedPool {
                pool,
                holders: self.peers(state.holders()),
                queue,
                programs,
            });
        }
    }

    /// The session with this id.
    pub fn peer(&self, id: &str) -> Option<&'a Peer> {
        self.peers_by_id.get(id).copied()
    }

    fn peers(&self, ids: &[String]) -> Vec<&'a Peer> {
        ids.iter().filter_map(|id| self.peer(id)).collect()
    }

    fn entry(&mut self, peer: &'a Peer) -> &mut SessionEntry<'a> {
        self.entries.entry(peer.id()).or_default()
    }

    /// The list that `pick` takes from the entry of a session, or an empty list if it has no entry.
    fn list<T>(&self, id: &str, pick: for<'e> fn(&'e SessionEntry<'a>) -> &'e [T]) -> &[T] {
        match self.entries.get(id) {
            Some(entry) => pick(entry),
            None => &[],
        }
    }

    /// The edges that start at the session with this id.
    pub fn waits_of(&self, id: &str) -> impl Iterator<Item = &NamedEdge<'a>> {
        self.list(id, |entry| &entry.waits).iter()
    }

    /// The waits for any and for slots of the session with this id, in words.
    pub fn other_waits_of(&self, id: &str) -> impl Iterator<Item = String> {
        self.list(id, |entry| &entry.other_waits).iter().cloned()
    }

    /// The open asks that the session with this id has sent.
    pub fn asks_of(&self, id: &str) -> impl Iterator<Item = &NamedAsk<'a>> {
        self.list(id, |entry| &entry.asks_sent).iter()
    }

    /// The open asks that the session with this id is to answer.
    pub fn asks_to(&self, id: &str) -> impl Iterator<Item = &NamedAsk<'a>> {
        self.list(id, |entry| &entry.asks_received).iter()
    }

    /// The shell commands of the session with this id, and its wait for permission.
    pub fn activities_of(&self, id: &str) -> impl Iterator<Item = &'a Activity> {
        self.list(id, |entry| &entry.activities).iter().copied()
    }

    /// The open asks that block nobody.
    pub fn released_asks(&self) -> impl Iterator<Item = &NamedAsk<'a>> {
        self.asks.iter().filter(|named| named.ask.is_released())
    }

    /// Those who wait for the session with this id, by an edge or in a wait for any.
    pub fn waiters_on(&self, id: &str) -> &[Waiter<'a>] {
        self.list(id, |entry| &entry.waiters)
    }

    /// Whether the session with this id is blocked in a wait of any kind.
    pub fn is_waiting(&self, id: &str) -> bool {
        let Some(entry) = self.entries.get(id) else { return false };
        !entry.waits.is_empty() || !entry.other_waits.is_empty()
    }

    /// A short name for `peer`, with no control characters. It includes the start of the id if the
    /// session has no name, or shares its name with another session of the graph.
    pub fn label(&self, peer: &Peer) -> String {
        let id = self.short_ids.get(peer.id());
        match peer.name() {
            Some(name) if self.is_shared_name(name) => format!("{peer} ({id})"),
            Some(_) => peer.to_string(),
            None if peer.is_one_shot() => format!("(one-shot {id})"),
            None => format!("({id})"),
        }
    }

    /// The [labels](Self::label) of `peers`, separated by commas.
    pub fn labels(&self, peers: &[&Peer]) -> String {
        let labels: Vec<String> = peers.iter().map(|peer| self.label(peer)).collect();
        labels.join(", ")
    }

    /// The labels of a pool's holders, each with its program if that is known, as in `coder (git push)`.
    pub fn holders_of(&self, pool: &NamedPool<'_>) -> String {
        let mut programs: HashMap<&str, Vec<&str>> = HashMap::new();
        for program in &pool.programs {
            programs.entry(program.session()).or_default().push(program.text());
        }

        let mut holders = Vec::new();
        for holder in &pool.holders {
            match programs.get_mut(holder.id()).and_then(Vec::pop) {
                Some(command) => {
                    holders.push(format!("{} ({})", self.label(holder), Inert(command)));
                }
                None => holders.push(self.label(holder)),
            }
        }
        holders.join(", ")
    }

    fn is_shared_name(&self, name: &str) -> bool {
        self.name_counts.get(name).is_some_and(|&count| count > 1)
    }
}
