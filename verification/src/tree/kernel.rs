//! [`Kernel`]: the model as the tracker sees it. The processes may move before each system call, and
//! each signal is checked as it is delivered.

use std::collections::BTreeSet;

use unwedge_core::run::internal::{Pid, Process, ProcessState, ProcessTable, Signal, Since};

use super::choices::Choices;
use super::table::{CHILD, Entry, Kind, Life, Move, SERVER, Table, Tree};

/// A line of a counterexample.
#[derive(Debug)]
#[expect(dead_code, reason = "it is only printed")]
pub(super) enum Event {
    Step,
    HostDied,
    StartedSince(Since),
    LookUp(Pid),
    Children(Pid),
    Signal(Pid, Signal),
    SignalGroup(Signal),
    StopGroup(Option<Pid>),
    Moved(Move),
}

pub(super) struct Kernel<'a> {
    pub(super) table: Table,
    pub(super) choices: Choices,
    pub(super) events: &'a mut Vec<Event>,
    /// The indices of the run's members just before the first SIGTERM or SIGKILL of this step.
    pub(super) members_at_signal: Option<BTreeSet<usize>>,
    /// Whether the processes will run again, so that no parent may find its child stopped.
    pub(super) must_hide_stops: bool,
    /// How many of the table's entries `started_since` has covered.
    searched: usize,
    /// The indices of the entries whose pids it had covered before they showed.
    passed_over: BTreeSet<usize>,
    /// How many entries there were when it last began at the run's start. It has missed none of those.
    entries_at_restart: usize,
}

impl<'a> Kernel<'a> {
    pub(super) fn new(table: Table, choices: Choices, events: &'a mut Vec<Event>) -> Self {
        Self {
            table,
            choices,
            events,
            members_at_signal: None,
            must_hide_stops: false,
            searched: 0,
            passed_over: BTreeSet::new(),
            entries_at_restart: 0,
        }
    }

    /// Panics if any of the run's members that can be stopped could still fork.
    pub(super) fn assert_frozen(&self) {
        for index in self.table.members() {
            let entry = self.table.entries[index];
            let is_exempt = matches!(entry.kind, Kind::Hidden | Kind::Foreign | Kind::Keeper);
            let is_frozen = matches!(entry.life, Life::Stopped | Life::Dying);
            assert!(is_exempt || is_frozen, "{entry:?} was not stopped");
        }
    }

    /// Panics if a stopped process has a parent in the run that is still running.
    fn assert_no_parent_sees_a_stop(&self) {
        for entry in &self.table.entries {
            if entry.kind != Kind::Plain || !entry.is_stopped() {
                continue;
            }
            let Some(parent) = self.table.find(entry.parent) else { continue };
            if self.passed_over.contains(&parent) {
                continue;
            }
            let parent_runs =
                matches!(self.table.entries[parent].life, Life::Running | Life::Stopping);
            let parent_sees_it = parent_runs && self.table.members().contains(&parent);
            assert!(!parent_sees_it, "the parent of {entry:?} can see it stop");
        }
    }

    fn let_processes_move(&mut self) {
        while let Some(chosen) = self.choices.pick(|| self.table.possible_moves()) {
            self.events.push(Event::Moved(chosen));
            // A slow fork may have had its pid ever since a search came by the parent.
            let parent_was_searched = chosen.forker().is_some_and(|index| index < self.searched);
            if self.table.system.is_slow && parent_was_searched {
                self.passed_over.insert(self.table.entries.len());
            }
            self.table.make_move(chosen);
        }
    }

    fn begin_system_call(&mut self, event: Event) {
        self.let_processes_move();
        self.events.push(event);
    }

    /// An entry as the system shows it.
    fn snapshot(&self, index: usize) -> Process {
        let entry = self.table.entries[index];
        let state = match entry.life {
            Life::Zombie => ProcessState::Zombie,
            _ if entry.kind == Kind::Hidden => ProcessState::Unknown,
            Life::Stopped => ProcessState::Stopped,
            _ => ProcessState::Running,
        };
        let mut process = Process {
            group: Some(entry.group),
            session: Some(if entry.kind == Kind::Stranger { SERVER } else { CHILD }),
            state,
            is_marked: entry.is_marked(),
            is_keeper: entry.kind == Kind::Keeper,
            ..Process::unknown(entry.pid)
        };
        if entry.kind != Kind::Hidden {
            process.started = Some(index as u64);
            process.parent = Some(entry.parent);
            process.outputs = [entry.pipe, None];
        }
        process
    }

    /// Checks that a signal may be sent, and sends it. Returns whether the model let it through.
    fn deliver(&mut self, index: usize, signal: Signal) -> bool {
        let entry = self.table.entries[index];
        let is_continue = signal == Signal::Continue;
        let is_harmless = is_continue && (entry.kind == Kind::Broker || entry.is_stopped());
        let is_ours = entry.kind != Kind::Stranger && (!entry.has_detached || is_harmless);
        assert!(entry.kind != Kind::Keeper || is_continue, "a keeper was held up");
        assert!(is_ours, "{entry:?} is not ours to signal");

        if matches!(signal, Signal::Terminate | Signal::Kill) {
            assert!(entry.kind != Kind::Broker, "a shared broker was ended");
            if self.members_at_signal.is_none() {
                self.assert_frozen();
                self.members_at_signal = Some(self.table.members());
            }
        }

        let was_sent = self.table.signal(index, signal);
        if self.must_hide_stops {
            self.assert_no_parent_sees_a_stop();
        }
        was_sent
    }

    fn has_kind(&self, pid: Pid, kind: Kind) -> bool {
        self.table.find(pid).is_some_and(|index| self.table.entries[index].kind == kind)
    }
}

impl ProcessTable for Kernel<'_> {
    fn child(&mut self) -> Option<Pid> {
        self.let_processes_move();
        let child = &mut self.table.entries[0];
        if child.is_alive() {
            return Some(CHILD);
        }
        child.life = Life::Reaped;
        None
    }

    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        self.begin_system_call(Event::LookUp(pid));
        self.table.find(pid).map(|index| self.snapshot(index))
    }

    fn children(&mut self, pid: Pid) -> Vec<Pid> {
        self.begin_system_call(Event::Children(pid));
        if !self.table.system.lists_children || self.has_kind(pid, Kind::Hidden) {
            return Vec::new();
        }
        let is_child = |entry: &&Entry| entry.parent == pid && entry.exists();
        self.table.entries.iter().filter(is_child).map(|entry| entry.pid).collect()
    }

    fn started_since(&mut self, since: Since) -> Vec<Process> {
        self.begin_system_call(Event::StartedSince(since));
        if since == Since::RunStart || !self.table.system.lists_children {
            self.searched = 0;
            self.entries_at_restart = self.table.entries.len();
        }
        let mut found = Vec::new();
        while let Some(entry) = self.table.entries.get(self.searched) {
            let is_missed = self.searched >= self.entries_at_restart
                && self.passed_over.contains(&self.searched);
            if entry.exists() && !is_missed {
                found.push(self.snapshot(self.searched));
            }
            self.searched += 1;
            self.let_processes_move();
        }
        found
    }

    fn sees_all(&mut self) -> bool {
        self.table.tree != Tree::Hidden
    }

    fn belongs_to_a_server(&mut self, process: &Process) -> bool {
        process.parent == Some(SERVER)
    }

    fn is_shared_broker(&mut self, pid: Pid) -> bool {
        self.let_processes_move();
        self.has_kind(pid, Kind::Broker)
    }

    fn arguments(&mut self, _: Pid) -> Vec<String> {
        Vec::new()
    }

    fn signal(&mut self, process: &Process, signal: Signal) -> bool {
        self.begin_system_call(Event::Signal(process.pid, signal));
        match self.table.find(process.pid) {
            Some(index) if self.snapshot(index).is_same_as(process) => self.deliver(index, signal),
            _ => false,
        }
    }

    fn stop_group_of(&mut self, process: &Process) {
        self.begin_system_call(Event::StopGroup(process.group));
        for index in 0..self.table.entries.len() {
            let entry = self.table.entries[index];
            let is_in_group = Some(entry.group) == process.group && entry.is_alive();
            // The group's id is trusted only for a moment, and real pids take longer than that to be
            // reused. So a stranger that has got the id in the model is left out.
            if is_in_group && entry.kind != Kind::Stranger {
                self.deliver(index, Signal::Stop);
            }
        }
    }

    fn signal_group(&mut self, signal: Option<Signal>) -> bool {
        self.let_processes_move();
        let in_group = self.table.indices_where(|entry| entry.group == CHILD && entry.exists());
        if let Some(signal) = signal {
            self.events.push(Event::SignalGroup(signal));
            for &index in &in_group {
                self.deliver(index, signal);
            }
        }
        !in_group.is_empty()
    }
}
