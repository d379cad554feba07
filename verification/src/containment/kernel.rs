//! `Kernel`: the model as a containment sees it. The processes may move before each of its calls.

use std::collections::BTreeSet;

use unwedge_core::run::internal::{Pid, Process, Processes, Signal, Since, State};

use super::choices::Choices;
use super::table::{CHILD, Entry, Kind, Life, Move, SERVER, Table, Tree};

/// A line of a counterexample.
#[derive(Debug)]
#[expect(dead_code, reason = "it is only printed")]
pub(super) enum Event {
    Step,
    HostDied,
    Scan(Since),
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
    /// Those that were the run's just before the first SIGTERM or SIGKILL of this step.
    pub(super) doomed: Option<BTreeSet<usize>>,
    /// Whether the processes will run again, so that no parent may find its child stopped.
    pub(super) is_discreet: bool,
    scanned: usize,
}

impl<'a> Kernel<'a> {
    pub(super) fn new(table: Table, choices: Choices, events: &'a mut Vec<Event>) -> Self {
        Self { table, choices, events, doomed: None, is_discreet: false, scanned: 0 }
    }

    /// Panics if any of the run's processes could still fork.
    pub(super) fn assert_frozen(&self) {
        let entries = self.table.attached().into_iter().map(|at| self.table.entries[at]);
        for it in
            entries.filter(|it| !matches!(it.kind, Kind::Hidden | Kind::Foreign | Kind::Keeper))
        {
            assert!(matches!(it.life, Life::Stopped | Life::Dying), "{it:?} was not stopped");
        }
    }

    fn let_them_move(&mut self) {
        while let Some(made) = self.choices.pick(|| self.table.moves()) {
            self.events.push(Event::Moved(made));
            self.table.make(made);
        }
    }

    fn call(&mut self, event: Event) {
        self.let_them_move();
        self.events.push(event);
    }

    fn see(&self, at: usize) -> Process {
        let Entry { pid, parent, group, pipe, life, kind, .. } = self.table.entries[at];
        let state = match life {
            Life::Zombie => State::Zombie,
            _ if kind == Kind::Hidden => State::Unknown,
            Life::Stopped => State::Stopped,
            _ => State::Running,
        };
        let shown = kind != Kind::Hidden;
        let (started, parent) = (shown.then_some(at as u64), shown.then_some(parent));
        let outputs = [pipe.filter(|_| shown), None];
        let session = Some(if kind == Kind::Stranger { SERVER } else { CHILD });
        Process {
            pid,
            started,
            parent,
            group: Some(group),
            session,
            state,
            outputs,
            is_marked: self.table.entries[at].is_marked(),
            is_starting: false,
            is_keeper: kind == Kind::Keeper,
        }
    }

    fn deliver(&mut self, at: usize, signal: Signal) -> bool {
        let it = self.table.entries[at];
        let is_harmless =
            signal == Signal::Continue && (it.kind == Kind::Broker || it.is_stopped());
        assert!(it.kind != Kind::Keeper || signal == Signal::Continue, "a keeper was held up");
        assert!(
            it.kind != Kind::Stranger && (!it.is_free || is_harmless),
            "{it:?} is not ours to signal"
        );
        if matches!(signal, Signal::Terminate | Signal::Kill) {
            assert!(it.kind != Kind::Broker, "a shared broker was ended");
            if self.doomed.is_none() {
                self.assert_frozen();
                self.doomed = Some(self.table.attached());
            }
        }
        let sent = self.table.signal(at, signal);
        let is_plain = |it: &&Entry| it.kind == Kind::Plain && self.is_discreet;
        for it in self.table.entries.iter().filter(is_plain).filter(|it| it.is_stopped()) {
            let parent = self.table.find(it.parent);
            let runs =
                |at: &usize| matches!(self.table.entries[*at].life, Life::Running | Life::Stopping);
            let sees = parent.filter(runs).is_some_and(|at| self.table.attached().contains(&at));
            assert!(!sees, "the parent of {it:?} can see it stop");
        }
        sent
    }

    fn is(&self, pid: Pid, what: impl Fn(&Entry) -> bool) -> bool {
        self.table.find(pid).is_some_and(|at| what(&self.table.entries[at]))
    }
}

impl Processes for Kernel<'_> {
    fn child(&mut self) -> Option<Pid> {
        self.let_them_move();
        let child = &mut self.table.entries[0];
        if !child.is_alive() {
            child.life = Life::Reaped;
        }
        child.is_alive().then_some(CHILD)
    }

    fn look_up(&mut self, pid: Pid) -> Option<Process> {
        self.call(Event::LookUp(pid));
        self.table.find(pid).map(|at| self.see(at))
    }

    fn children(&mut self, pid: Pid) -> Vec<Pid> {
        self.call(Event::Children(pid));
        let listed =
            self.table.system.lists_children && !self.is(pid, |it| it.kind == Kind::Hidden);
        let is_listed = |it: &&Entry| listed && it.parent == pid && it.life != Life::Reaped;
        self.table.entries.iter().filter(is_listed).map(|it| it.pid).collect()
    }

    fn scan(&mut self, since: Since) -> Vec<Process> {
        self.call(Event::Scan(since));
        if since == Since::Start || !self.table.system.lists_children {
            self.scanned = 0;
        }
        let mut found = Vec::new();
        while let Some(entry) = self.table.entries.get(self.scanned) {
            found.extend((entry.life != Life::Reaped).then(|| self.see(self.scanned)));
            self.scanned += 1;
            self.let_them_move();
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
        self.let_them_move();
        self.is(pid, |it| it.kind == Kind::Broker)
    }

    fn arguments(&mut self, _: Pid) -> Vec<String> {
        Vec::new()
    }

    fn signal(&mut self, process: &Process, signal: Signal) -> bool {
        self.call(Event::Signal(process.pid, signal));
        let found = self.table.find(process.pid).filter(|&at| self.see(at).is(process));
        found.is_some_and(|at| self.deliver(at, signal))
    }

    fn stop_group_of(&mut self, process: &Process) {
        self.call(Event::StopGroup(process.group));
        for at in 0..self.table.entries.len() {
            let it = self.table.entries[at];
            // Pids take longer to come full circle than the moment for which this one is trusted.
            if Some(it.group) == process.group && it.is_alive() && it.kind != Kind::Stranger {
                self.deliver(at, Signal::Stop);
            }
        }
    }

    fn signal_group(&mut self, signal: Option<Signal>) -> bool {
        self.let_them_move();
        self.events.extend(signal.map(Event::SignalGroup));
        let is_member = |(_, it): &(_, &Entry)| it.group == CHILD && it.life != Life::Reaped;
        let members = self.table.entries.iter().enumerate().filter(is_member);
        let members = Vec::from_iter(members.map(|(at, _)| at));
        if let Some(signal) = signal {
            members.iter().for_each(|&at| _ = self.deliver(at, signal));
        }
        !members.is_empty()
    }
}
