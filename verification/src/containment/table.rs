//! `Table`: the model's processes, what they can do, and what signals do to them.

use std::collections::BTreeSet;

use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Pid, Pipe, Signal};

pub(super) const INIT: Pid = Pid(1);
pub(super) const CHILD: Pid = Pid(10);
pub(super) const SERVER: Pid = Pid(4);
const HOST: Pid = Pid(2);

pub(super) const PIPE: Pipe = Pipe::Unnamed(1);

/// The kind of system that the run is on.
#[derive(Clone, Copy, Debug)]
pub struct System {
    /// Whether it lists each process's children.
    pub lists_children: bool,
    /// Whether SIGSTOP and SIGKILL take time. A process can then finish one move after SIGSTOP.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Running,
    Stopping,
    Stopped,
    Dying,
    Zombie,
    Reaped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    Hidden,
    Foreign,
    FutureBroker,
    Broker,
    /// It ends by itself, once its parent has.
    Keeper,
    /// It does not descend from the child.
    Stranger,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) pid: Pid,
    pub(super) parent: Pid,
    pub(super) group: Pid,
    pub(super) pipe: Option<Pipe>,
    pub(super) life: Life,
    pub(super) kind: Kind,
    pub(super) ignores_sigterm: bool,
    pub(super) sigterms: usize,
    /// Whether it had detached, or its parent had, before the run was stopped.
    pub(super) is_free: bool,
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
}

/// Something that a process does. It is named by its place in the table.
#[derive(Clone, Copy, Debug)]
pub(super) enum Move {
    Fork(usize),
    /// It forks and exits at once.
    Hop(usize),
    Regroup(usize),
    ClosePipe(usize),
    Exit(usize),
    BecomeBroker(usize),
    /// A stranger gets its pid.
    Reuse(usize),
}

/// Every process there has been, in the order of their starts.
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
            is_free: false,
        };
        let apart =
            |pid, parent| Entry { pid: Pid(pid), group: Pid(pid), parent, pipe: None, ..child };
        let (grandchild, orphan) = (apart(11, CHILD), apart(11, INIT));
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

    /// The place of the process that has this pid now.
    pub(super) fn find(&self, pid: Pid) -> Option<usize> {
        self.entries.iter().position(|it| it.pid == pid && it.life != Life::Reaped)
    }

    /// The live processes that count as the run's, by the rule in the manual.
    pub(super) fn attached(&self) -> BTreeSet<usize> {
        let mut found = self.reachable(Entry::is_alive);
        found.retain(|&at| self.entries[at].is_alive());
        found
    }

    /// Marks those as free that nothing leads to, not even a zombie.
    pub(super) fn free_the_detached(&mut self) {
        let reachable = self.reachable(|it| it.life != Life::Reaped);
        for (at, entry) in self.entries.iter_mut().enumerate() {
            entry.is_free = !reachable.contains(&at);
        }
    }

    fn reachable(&self, counts: fn(&Entry) -> bool) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        loop {
            let leads = |pid| self.find(pid).is_some_and(|at| found.contains(&at));
            let is_reached = |it: &Entry| match it.kind {
                Kind::Stranger | Kind::Broker => false,
                Kind::Hidden => it.group == CHILD,
                Kind::Keeper => true,
                _ if self.tree == Tree::Job => true,
                _ if self.system.reach == Reach::All && it.is_marked() => true,
                _ => {
                    it.group == CHILD
                        || it.pipe == Some(PIPE)
                        || leads(it.parent)
                        || leads(it.group)
                }
            };
            let more =
                self.entries.iter().enumerate().filter(|(_, it)| counts(it) && is_reached(it));
            let more = BTreeSet::from_iter(more.map(|(at, _)| at));
            if more == std::mem::replace(&mut found, more.clone()) {
                return found;
            }
        }
    }

    pub(super) fn moves(&self) -> Vec<Move> {
        let mut moves = Vec::new();
        for (at, it) in self.entries.iter().enumerate() {
            let in_use = |other: &Entry| {
                other.life != Life::Reaped && (other.pid == it.pid || other.group == it.pid)
            };
            match (it.life, it.kind) {
                // Pids take longer to come full circle than the moment for which these are trusted.
                (Life::Reaped, Kind::Hidden) => {}
                (Life::Reaped, _) if it.pid != CHILD && !self.entries.iter().any(in_use) => {
                    moves.push(Move::Reuse(at));
                }
                (_, Kind::Stranger | Kind::Broker | Kind::Foreign | Kind::Keeper) => {}
                (Life::Running | Life::Stopping, Kind::FutureBroker) => {
                    moves.push(Move::BecomeBroker(at));
                }
                (Life::Running | Life::Stopping, _) => {
                    moves.extend([Move::Fork(at), Move::Exit(at)]);
                    moves.extend((it.life == Life::Running).then_some(Move::Hop(at)));
                    let may_regroup = it.group != it.pid && it.kind != Kind::Hidden;
                    moves.extend(may_regroup.then_some(Move::Regroup(at)));
                    moves.extend(it.pipe.map(|_| Move::ClosePipe(at)));
                }
                _ => {}
            }
        }
        moves
    }

    pub(super) fn make(&mut self, made: Move) {
        use Move::{BecomeBroker, ClosePipe, Exit, Fork, Hop, Regroup, Reuse};
        let (Fork(at) | Hop(at) | Regroup(at) | ClosePipe(at) | Exit(at) | BecomeBroker(at)
        | Reuse(at)) = made;
        let (it, next) = (self.entries[at], Pid(CHILD.0 + self.entries.len() as u32));
        let born = Entry { pid: next, parent: it.pid, life: Life::Running, sigterms: 0, ..it };
        if it.life == Life::Stopping {
            self.entries[at].life = Life::Stopped;
        }
        match made {
            Fork(_) | Hop(_) => self.entries.push(born),
            Regroup(_) => self.entries[at].group = it.pid,
            ClosePipe(_) => self.entries[at].pipe = None,
            BecomeBroker(_) => self.entries[at].kind = Kind::Broker,
            Reuse(_) => {
                let stranger = Entry { kind: Kind::Stranger, pipe: None, parent: SERVER, ..born };
                self.entries.push(Entry { pid: it.pid, group: it.pid, ..stranger });
            }
            Exit(_) => {}
        }
        if let Hop(_) | Exit(_) = made {
            self.end(at);
        }
    }

    /// False if we may not signal it.
    pub(super) fn signal(&mut self, at: usize, signal: Signal) -> bool {
        let it = &mut self.entries[at];
        if it.kind == Kind::Foreign {
            return false;
        }
        it.sigterms += usize::from(signal == Signal::Terminate);
        it.life = match (signal, it.life) {
            (Signal::Stop, Life::Running) => Life::Stopping,
            (Signal::Continue, Life::Stopping | Life::Stopped) => Life::Running,
            (Signal::Kill, Life::Running | Life::Stopping | Life::Stopped) => Life::Dying,
            (_, life) => life,
        };
        if it.life == Life::Running && it.sigterms > 0 && !it.ignores_sigterm {
            it.life = Life::Dying;
        }
        if !self.system.is_slow {
            self.let_time_pass();
        }
        true
    }

    /// Lets the signals that were sent take effect.
    pub(super) fn let_time_pass(&mut self) {
        for at in 0..self.entries.len() {
            let it = self.entries[at];
            match it.life {
                Life::Stopping => self.entries[at].life = Life::Stopped,
                Life::Dying => self.end(at),
                Life::Running if it.kind == Kind::Keeper && it.parent == INIT => self.end(at),
                _ => {}
            }
        }
    }

    /// A zombie stays for as long as its parent lives, and the child's until the host asks.
    fn end(&mut self, at: usize) {
        let pid = self.entries[at].pid;
        (self.entries[at].life, self.entries[at].pipe) = (Life::Zombie, None);
        for it in &mut self.entries {
            if it.parent == pid {
                it.parent = INIT;
            }
            if it.life == Life::Zombie && it.parent == INIT {
                it.life = Life::Reaped;
            }
        }
    }
}
