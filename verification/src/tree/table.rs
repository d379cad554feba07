//! [`Table`]: the model's processes, what they can do, and what signals do to them.

use std::collections::BTreeSet;

use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Pid, Pipe, Signal};

pub(super) const INIT: Pid = Pid(1);
pub(super) const CHILD: Pid = Pid(10);
/// A server that is older than the run, and the parent of every stranger.
pub(super) const SERVER: Pid = Pid(4);
const HOST: Pid = Pid(2);

/// The run's output.
pub(super) const PIPE: Pipe = Pipe::Unnamed(1);

/// The kind of system that the run is on.
#[derive(Clone, Copy, Debug)]
pub struct System {
    /// Whether it lists each process's children.
    pub lists_children: bool,
    /// Whether SIGSTOP, SIGKILL and forks take time. A process can then finish one move after SIGSTOP,
    /// and a search can pass over a pid that is handed out, but whose process does not show yet.
    pub is_slow: bool,
    /// Whether the run's daemons are its own.
    pub reach: Reach,
}

/// What a run has at first, besides its child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tree {
    /// Nothing.
    Alone,
    /// A grandchild in another group, without the pipes, which ignores SIGTERM.
    Regrouped,
    /// An orphan in another group that holds the pipes, and a server's worker that does too.
    Orphan,
    /// The keeper of a child that is itself a host.
    Nested,
    /// A daemon that has detached fully, and an orphan that is still in the group.
    Daemon,
    /// An orphan in the group that `/proc` hides, and that ignores SIGTERM.
    Hidden,
    /// An orphan in another group, without the pipes, in the session of the child's terminal.
    Job,
    /// A grandchild that we may not signal.
    Foreign,
    /// A grandchild that is about to become a shared broker.
    Broker,
}

/// A process's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Running,
    /// It has been sent SIGSTOP, and can still finish one move.
    Stopping,
    Stopped,
    /// It has been sent a signal that ends it.
    Dying,
    Zombie,
    Reaped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// `/proc` does not show it.
    Hidden,
    /// It belongs to another user, so it cannot be signalled.
    Foreign,
    /// Its only move is to become a shared broker.
    FutureBroker,
    Broker,
    /// It ends by itself, once its parent has.
    Keeper,
    /// It does not descend from the child.
    Stranger,
}

/// One process of the model.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) pid: Pid,
    pub(super) parent: Pid,
    pub(super) group: Pid,
    /// Its stdout.
    pub(super) pipe: Option<Pipe>,
    pub(super) life: Life,
    pub(super) kind: Kind,
    pub(super) ignores_sigterm: bool,
    /// How many times it has been sent SIGTERM.
    pub(super) sigterms: usize,
    /// Whether it had detached, or its parent had, before the run was stopped.
    pub(super) has_detached: bool,
}

impl Entry {
    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.life, Life::Stopping | Life::Stopped)
    }

    /// Whether we can read the run's mark in it.
    pub(super) fn is_marked(&self) -> bool {
        !matches!(self.kind, Kind::Stranger | Kind::Hidden | Kind::Foreign)
    }

    pub(super) fn is_alive(&self) -> bool {
        !matches!(self.life, Life::Zombie | Life::Reaped)
    }

    /// Whether it still has its pid, if only as a zombie.
    pub(super) fn exists(&self) -> bool {
        self.life != Life::Reaped
    }
}

/// Something that happens to one process.
#[derive(Clone, Copy, Debug)]
pub(super) struct Move {
    /// The process's index in the table.
    index: usize,
    action: Action,
}

impl Move {
    /// The index of the process that forks, if this is a fork.
    pub(super) fn forker(self) -> Option<usize> {
        matches!(self.action, Action::Fork | Action::ForkAndExit).then_some(self.index)
    }
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Fork,
    ForkAndExit,
    /// It founds a process group of its own.
    Regroup,
    ClosePipe,
    Exit,
    BecomeBroker,
    /// It is gone, and a stranger gets its pid.
    ReusePid,
}

/// Every process there has been, in the order of their starts. The first is the run's child.
pub(super) struct Table {
    pub(super) system: System,
    pub(super) tree: Tree,
    pub(super) entries: Vec<Entry>,
}

impl Table {
    pub(super) fn new(system: System, tree: Tree) -> Self {
        let child = Entry {
            pid: CHILD,
            parent: HOST,
            group: CHILD,
            pipe: Some(PIPE),
            life: Life::Running,
            kind: Kind::Plain,
            ignores_sigterm: false,
            sigterms: 0,
            has_detached: false,
        };
        // A process in a group of its own, without the run's pipe.
        let apart =
            |pid, parent| Entry { pid: Pid(pid), group: Pid(pid), parent, pipe: None, ..child };
        let grandchild = apart(11, CHILD);
        let orphan = apart(11, INIT);
        let others = match tree {
            Tree::Alone => vec![],
            Tree::Regrouped => vec![Entry { ignores_sigterm: true, ..grandchild }],
            Tree::Orphan => vec![
                Entry { pipe: Some(PIPE), ..orphan },
                Entry { pipe: Some(PIPE), kind: Kind::Stranger, ..apart(12, SERVER) },
            ],
            Tree::Nested => vec![Entry { kind: Kind::Keeper, ..grandchild }],
            Tree::Daemon => vec![orphan, Entry { group: CHILD, ..apart(12, INIT) }],
            Tree::Hidden => {
                vec![Entry { group: CHILD, kind: Kind::Hidden, ignores_sigterm: true, ..orphan }]
            }
            Tree::Job => vec![orphan],
            Tree::Foreign => vec![Entry { kind: Kind::Foreign, ..grandchild }],
            Tree::Broker => vec![Entry { kind: Kind::FutureBroker, ..grandchild }],
        };
        Self { system, tree, entries: [child].into_iter().chain(others).collect() }
    }

    /// The index of the process that has this pid now.
    pub(super) fn find(&self, pid: Pid) -> Option<usize> {
        self.entries.iter().position(|entry| entry.pid == pid && entry.exists())
    }

    pub(super) fn indices_where(&self, condition: impl Fn(&Entry) -> bool) -> BTreeSet<usize> {
        (0..self.entries.len()).filter(|&index| condition(&self.entries[index])).collect()
    }

    /// The indices of the live processes that count as the run's, by the rule in the manual.
    pub(super) fn members(&self) -> BTreeSet<usize> {
        self.reachable(Entry::is_alive)
    }

    /// Notes which processes nothing in the run leads to, not even a zombie.
    pub(super) fn note_the_detached(&mut self) {
        let reachable = self.reachable(Entry::exists);
        for (index, entry) in self.entries.iter_mut().enumerate() {
            entry.has_detached = !reachable.contains(&index);
        }
    }

    /// The indices of the processes that the run leads to, among those that `is_considered`.
    fn reachable(&self, is_considered: fn(&Entry) -> bool) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        loop {
            let next =
                self.indices_where(|entry| is_considered(entry) && self.is_reached(entry, &found));
            if next == found {
                return found;
            }
            found = next;
        }
    }

    /// Whether the run leads to a process, directly or through one of those already `found`.
    fn is_reached(&self, entry: &Entry, found: &BTreeSet<usize>) -> bool {
        let is_found = |pid| self.find(pid).is_some_and(|index| found.contains(&index));
        match entry.kind {
            Kind::Stranger | Kind::Broker => false,
            Kind::Hidden => entry.group == CHILD,
            Kind::Keeper => true,
            // All of the run's processes are in the session of its terminal.
            _ if self.tree == Tree::Job => true,
            _ if self.system.reach == Reach::All && entry.is_marked() => true,
            _ => {
                entry.group == CHILD
                    || entry.pipe == Some(PIPE)
                    || is_found(entry.parent)
                    || is_found(entry.group)
            }
        }
    }

    pub(super) fn possible_moves(&self) -> Vec<Move> {
        let mut moves = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            for action in self.possible_actions(entry) {
                moves.push(Move { index, action });
            }
        }
        moves
    }

    fn possible_actions(&self, entry: &Entry) -> Vec<Action> {
        if self.can_reuse_pid_of(entry) {
            return vec![Action::ReusePid];
        }
        if !matches!(entry.life, Life::Running | Life::Stopping) {
            return Vec::new();
        }
        match entry.kind {
            Kind::Stranger | Kind::Broker | Kind::Foreign | Kind::Keeper => Vec::new(),
            Kind::FutureBroker => vec![Action::BecomeBroker],
            Kind::Plain | Kind::Hidden => {
                let mut actions = vec![Action::Fork, Action::Exit];
                if entry.life == Life::Running {
                    actions.push(Action::ForkAndExit);
                }
                if entry.group != entry.pid && entry.kind != Kind::Hidden {
                    actions.push(Action::Regroup);
                }
                if entry.pipe.is_some() {
                    actions.push(Action::ClosePipe);
                }
                actions
            }
        }
    }

    fn can_reuse_pid_of(&self, entry: &Entry) -> bool {
        // A hidden process's pid is trusted for a moment, and real pids take longer to be reused.
        if entry.exists() || entry.kind == Kind::Hidden || entry.pid == CHILD {
            return false;
        }
        let uses_the_id =
            |other: &Entry| other.exists() && (other.pid == entry.pid || other.group == entry.pid);
        !self.entries.iter().any(uses_the_id)
    }

    pub(super) fn make_move(&mut self, Move { index, action }: Move) {
        let entry = self.entries[index];
        let next_pid = Pid(CHILD.0 + self.entries.len() as u32);
        let fork =
            Entry { pid: next_pid, parent: entry.pid, life: Life::Running, sigterms: 0, ..entry };
        if entry.life == Life::Stopping {
            self.entries[index].life = Life::Stopped;
        }

        match action {
            Action::Fork => self.entries.push(fork),
            Action::ForkAndExit => {
                self.entries.push(fork);
                self.end(index);
            }
            Action::Regroup => self.entries[index].group = entry.pid,
            Action::ClosePipe => self.entries[index].pipe = None,
            Action::Exit => self.end(index),
            Action::BecomeBroker => self.entries[index].kind = Kind::Broker,
            Action::ReusePid => self.entries.push(Entry {
                pid: entry.pid,
                parent: SERVER,
                group: entry.pid,
                pipe: None,
                kind: Kind::Stranger,
                ..fork
            }),
        }
    }

    /// Signals a process. Returns `false` if we may not.
    pub(super) fn signal(&mut self, index: usize, signal: Signal) -> bool {
        let entry = &mut self.entries[index];
        if entry.kind == Kind::Foreign {
            return false;
        }

        if signal == Signal::Terminate {
            entry.sigterms += 1;
        }
        entry.life = match (signal, entry.life) {
            (Signal::Stop, Life::Running) => Life::Stopping,
            (Signal::Continue, Life::Stopping | Life::Stopped) => Life::Running,
            (Signal::Kill, Life::Running | Life::Stopping | Life::Stopped) => Life::Dying,
            (_, life) => life,
        };
        // SIGTERM takes effect only once the process runs.
        if entry.life == Life::Running && entry.sigterms > 0 && !entry.ignores_sigterm {
            entry.life = Life::Dying;
        }

        if !self.system.is_slow {
            self.let_time_pass();
        }
        true
    }

    /// Lets the signals that were sent take effect.
    pub(super) fn let_time_pass(&mut self) {
        for index in 0..self.entries.len() {
            let entry = self.entries[index];
            let is_keeper_of_dead_host = entry.kind == Kind::Keeper && entry.parent == INIT;
            match entry.life {
                Life::Stopping => self.entries[index].life = Life::Stopped,
                Life::Dying => self.end(index),
                Life::Running if is_keeper_of_dead_host => self.end(index),
                _ => {}
            }
        }
    }

    /// Ends a process. It stays a zombie while its parent lives, or if it is the run's child, until the
    /// tracker asks for that.
    fn end(&mut self, index: usize) {
        let ended = &mut self.entries[index];
        ended.life = Life::Zombie;
        ended.pipe = None;

        let pid = ended.pid;
        for entry in &mut self.entries {
            if entry.parent == pid {
                entry.parent = INIT;
            }
            if entry.life == Life::Zombie && entry.parent == INIT {
                entry.life = Life::Reaped;
            }
        }
    }
}
