//! [`TreeTracker`]: the state machine that signals all of a run's processes, tells when none is left,
//! and names those that stay.
//!
//! The processes that it signals and waits for are the run's *members*. The run's [`Reach`] says whether
//! its daemons, which have detached fully, are members too. If not, they are *spared*.
//!
//! The tracker works in *steps*, each of which takes one [`Scan`] and acts on it. Nothing announces
//! that a process has stopped or that a group has emptied, so steps come at growing intervals.
//!
//! A list of running processes is out of date at once, as any of them can fork. So a command to signal
//! the tree first *freezes* it:
//!
//! 1. Each step sends SIGSTOP to the members that it finds running.
//! 2. The tree is frozen once two scans in a row agree, and show every member stopped. If that takes
//!    longer than [`TreeTracker::FREEZE_TIMEOUT`], the command goes ahead anyway.
//! 3. The signal is sent to the members. SIGTERM is followed by SIGCONT, so that they can handle it.
//!
//! The tree is *empty* once two scans in a row agree, and show no live member.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use super::process_info::ProcessInfo;
use super::process_table::{Pid, Process, ProcessState, ProcessTable, Signal, Since};
use super::scan::{Roots, Scan, ScanOptions, StopPolicy};
use crate::Instant;
use crate::run::{Diagnosis, Reach};

/// The longest that [`TreeCommand::List`] waits for a new process to `exec`. Until then, the process
/// shows its parent's command line. It is a guess, and short because the run's report waits for it.
const EXEC_TIMEOUT: Duration = Duration::from_millis(100);

/// For how long after a pause SIGCONT is repeated. A parent that resumes still gets SIGCHLD for its
/// child's stop, and some programs, such as `script`, then stop themselves. A second is a generous
/// guess at how late they do so.
const CONTINUE_AFTER_PAUSE: Duration = Duration::from_secs(1);

/// The time between steps begins at the shortest interval, and doubles up to the longest. Both are
/// guesses: most processes obey a signal within the shortest, and the longest bounds how late a run
/// notices that its tree is empty.
const SHORTEST_INTERVAL: Duration = Duration::from_micros(250);
const LONGEST_INTERVAL: Duration = Duration::from_millis(50);

/// The most processes that [`TreeReport::running`] names, so that a fork bomb cannot flood a report.
const MAX_RUNNING: usize = 32;

/// What to do to all of a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TreeCommand {
    /// Freeze them, send SIGTERM, and let them run again.
    Terminate,
    /// Freeze them and send SIGKILL, also to any that are found later.
    Kill,
    /// Freeze them, and leave them stopped until [`TreeTracker::resume`].
    Pause,
    /// Name the processes that are left running on purpose, in [`TreeReport::kept`].
    List,
}

impl TreeCommand {
    /// Whether the command is meant to end the processes.
    pub fn ends_processes(self) -> bool {
        matches!(self, Self::Terminate | Self::Kill)
    }

    fn needs_freeze(self) -> bool {
        self != Self::List
    }
}

/// What a tracker has found and done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TreeReport {
    /// The members that were alive at the first SIGTERM or SIGKILL.
    pub running: Vec<ProcessInfo>,
    /// What the members were waiting for before that signal, if the tracker was told.
    pub diagnosis: Diagnosis,
    /// How many processes besides the child have ended since that signal.
    pub ended: usize,
    /// The members that are still alive, once a command to end them has begun.
    pub survivors: Vec<Pid>,
    /// Whether SIGKILL found anything to kill.
    pub escalated: bool,
    /// The processes that [`TreeCommand::List`] found.
    pub kept: Vec<ProcessInfo>,
    /// The same processes as in `kept`, as the [`Roots::known`] of a tracker that ends them later.
    pub known: Vec<Process>,
    /// Whether the run finished while a scan was stuck. Its driver sets this, as the tracker cannot.
    pub is_incomplete: bool,
}

/// A command that has begun, and waits until the tree is ready for it.
#[derive(Clone, Copy, Debug)]
struct PendingCommand {
    command: TreeCommand,
    /// When the command is carried out, even if the tree is not ready.
    deadline: Instant,
}

/// The schedule on which SIGCONT is sent again to processes that are found stopped.
#[derive(Clone, Copy, Debug)]
struct RepeatedContinue {
    next: Instant,
    until: Instant,
}

/// Signals all of a run's processes, and tells when none is left.
///
/// Give it a command with [`begin`](Self::begin), and call [`step`](Self::step) at each instant that
/// [`poll_timeout`](Self::poll_timeout) names, until it is no longer [busy](Self::is_busy).
///
/// # Invariants
///
/// - An empty tree has no pending command and no live member.
/// - SIGCONT is not repeated during a freeze or a pause, which it would undo.
/// - No process is counted or named as signalled before the first SIGTERM or SIGKILL.
/// - No SIGTERM, SIGKILL or pause comes before the first freeze has begun.
/// - A scan lists each pid once, either as a member or as spared.
#[derive(Clone, Debug)]
pub struct TreeTracker {
    roots: Roots,
    /// Whether daemons count as members.
    reach: Reach,
    /// The latest scan.
    scan: Scan,
    /// Whether no scan has been taken yet, or none since the latest freeze began.
    scan_is_stale: bool,
    /// Whether no member is left.
    is_empty: bool,

    pending: Option<PendingCommand>,
    /// The latest SIGTERM or SIGKILL that was sent to the tree.
    last_signal: Option<Signal>,
    is_paused: bool,
    repeated_continue: Option<RepeatedContinue>,
    /// The spared processes that were already stopped when the first freeze began, as far as any scan had
    /// shown. Someone else has stopped them, so they get no SIGCONT. It is `None` until that freeze.
    stopped_by_others: Option<BTreeSet<Pid>>,

    /// The members, other than the child and keepers, that were alive at or after the first signal.
    signalled: BTreeSet<Pid>,
    /// The report so far. Its `ended` and `survivors` are filled in only by [`Self::report`].
    report: TreeReport,

    next_step: Instant,
    /// The wait that follows the next step.
    interval: Duration,
}

impl TreeTracker {
    /// The longest that a command waits for the processes to stop. A process that is stuck in the
    /// kernel may never stop. The length is a guess: a freeze normally takes a few milliseconds.
    pub const FREEZE_TIMEOUT: Duration = Duration::from_millis(250);

    /// A tracker for a run that has started.
    pub fn new(roots: Roots, reach: Reach) -> Self {
        Self {
            roots,
            reach,
            scan: Scan::default(),
            scan_is_stale: true,
            is_empty: false,
            pending: None,
            last_signal: None,
            is_paused: false,
            repeated_continue: None,
            stopped_by_others: None,
            signalled: BTreeSet::new(),
            report: TreeReport::default(),
            next_step: Instant::ZERO,
            interval: SHORTEST_INTERVAL,
        }
    }

    /// Sets whether daemons count as members from now on.
    pub fn set_reach(&mut self, reach: Reach) {
        self.reach = reach;
    }

    /// Records what the members are waiting for. That must be found out before a freeze, which
    /// interrupts their waits.
    pub fn set_diagnosis(&mut self, diagnosis: Diagnosis) {
        self.report.diagnosis = diagnosis;
    }

    /// Begins a command, which later steps carry out. The tracker must not be busy.
    pub fn begin(&mut self, now: Instant, command: TreeCommand) {
        debug_assert!(!self.is_busy(), "another command is under way");

        if command.needs_freeze() {
            self.begin_freeze();
            self.pending = Some(PendingCommand { command, deadline: now + Self::FREEZE_TIMEOUT });
        } else if self.has_nothing_to_list() {
            return;
        } else {
            self.pending = Some(PendingCommand { command, deadline: now + EXEC_TIMEOUT });
        }
        // Even a tree that was empty needs steps again, to carry out the command.
        self.is_empty = false;
        self.schedule_step_now(now);
    }

    /// Ends a pause, if there is one. The tracker must not be busy.
    pub fn resume(&mut self, now: Instant, table: &mut impl ProcessTable) {
        debug_assert!(!self.is_busy(), "a command is under way");

        if self.is_paused {
            self.is_paused = false;
            // After SIGTERM, the repetition had no limit before the pause, and must have none now.
            let period =
                if self.last_signal.is_some() { Duration::MAX } else { CONTINUE_AFTER_PAUSE };
            self.continue_members(now, period, table);
        }
    }

    /// Makes the next step due at once, for when the tree is likely to have changed.
    pub fn schedule_step_now(&mut self, now: Instant) {
        self.next_step = now;
        self.interval = SHORTEST_INTERVAL;
    }

    /// Takes a scan, and acts on it.
    pub fn step(&mut self, now: Instant, table: &mut impl ProcessTable) {
        let is_freezing = self.is_freezing();
        let is_confirmed = self.rescan(now, table);
        let sees_no_member = self.live_members().next().is_none();
        let no_member_left = sees_no_member && !self.may_have_hidden_members(table);
        self.is_empty = is_confirmed && no_member_left && !self.is_busy();

        if self.last_signal == Some(Signal::Kill) {
            // The scan may have found processes that the earlier SIGKILL missed.
            self.signal_members(Signal::Kill, table);
        } else if !is_freezing {
            self.repeat_continue(now, table);
        }

        if let Some(PendingCommand { command, deadline }) = self.pending {
            let is_ready = is_confirmed && self.is_ready_for(command);
            if is_ready || now >= deadline {
                self.pending = None;
                self.carry_out(now, command, table);
                if command == TreeCommand::Kill && !no_member_left {
                    self.report.escalated = true;
                }
                // The command is likely to change the tree soon.
                self.interval = SHORTEST_INTERVAL;
            }
        }

        if self.last_signal.is_some() {
            self.record_signalled();
            self.continue_spared(table);
        }

        // A freeze, and a tree that looks empty, need only a second scan that agrees with this one.
        if !is_confirmed && (is_freezing || sees_no_member) {
            self.schedule_step_now(now);
        } else {
            self.schedule_step_later(now);
        }
    }

    /// When the next step is due, for a caller that waits for a command or for the tree to empty. It
    /// is `None` once the tree is empty.
    pub fn poll_timeout(&self) -> Option<Instant> {
        if self.is_empty { None } else { Some(self.next_step) }
    }

    /// Whether a command has begun, and is not yet carried out.
    pub fn is_busy(&self) -> bool {
        self.pending.is_some()
    }

    /// Whether the tracker needs steps even if nobody waits for the tree to empty.
    pub fn needs_steps(&self) -> bool {
        self.is_busy() || self.repeated_continue.is_some()
    }

    /// Whether none of the run's members is left.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// The members that were alive at the latest step.
    pub fn live_members(&self) -> impl Iterator<Item = &Process> {
        self.scan.live_members()
    }

    /// What the tracker has found and done so far.
    pub fn report(&self) -> TreeReport {
        // A run can finish while the freeze before its first signal is still under way. Its members must
        // not then be missing from the report.
        let is_about_to_signal =
            self.pending.is_some_and(|pending| pending.command.ends_processes());
        let survivors: BTreeSet<Pid> = if self.last_signal.is_some() || is_about_to_signal {
            self.live_members().map(|process| process.pid).collect()
        } else {
            BTreeSet::new()
        };

        TreeReport {
            ended: self.signalled.difference(&survivors).count(),
            survivors: survivors.into_iter().collect(),
            ..self.report.clone()
        }
    }

    /// Checks the invariants of the type. It walks the whole tree, so it is meant for tests.
    ///
    /// # Panics
    ///
    /// If an invariant is broken.
    pub fn assert_invariants(&self) {
        if self.is_empty {
            assert!(!self.is_busy(), "an empty tree has a pending command");
            assert!(self.live_members().next().is_none(), "an empty tree has a live member");
        }
        if self.is_freezing() || self.is_paused {
            assert!(self.repeated_continue.is_none(), "SIGCONT would undo a freeze");
        }
        if self.last_signal.is_none() {
            assert!(self.signalled.is_empty(), "a process is counted before any signal");
            assert!(self.report.running.is_empty(), "a process is named before any signal");
        }
        if self.last_signal.is_some() || self.is_paused {
            assert!(self.stopped_by_others.is_some(), "a signal came without a freeze");
        }

        let mut pids = BTreeSet::new();
        for process in self.scan.members.iter().chain(&self.scan.spared) {
            assert!(pids.insert(process.pid), "a scan lists {:?} twice", process.pid);
        }
    }

    fn begin_freeze(&mut self) {
        self.scan_is_stale = true;
        self.repeated_continue = None;
        if self.stopped_by_others.is_none() {
            let stopped = self.stopped_spared().map(|process| process.pid).collect();
            self.stopped_by_others = Some(stopped);
        }
    }

    fn is_freezing(&self) -> bool {
        self.pending.is_some_and(|pending| pending.command.needs_freeze())
    }

    /// Whether the latest scan is proof enough that the run has left nothing running.
    fn has_nothing_to_list(&self) -> bool {
        self.is_empty && self.scan.spared.is_empty() && !self.scan.spared_vanished
    }

    /// Replaces the latest scan with a new one, and returns whether the two agree.
    fn rescan(&mut self, now: Instant, table: &mut impl ProcessTable) -> bool {
        // A member that detaches, as with `setsid`, normally stops being a member. But once a freeze has
        // seen it, it may have been stopped or signalled, so the tracker must go on looking after it.
        let freeze_has_scanned = self.is_freezing() && !self.scan_is_stale;
        let options = ScanOptions {
            since: self.search_start(),
            reach: self.reach,
            keeps_members: freeze_has_scanned || self.is_paused || self.last_signal.is_some(),
            stop_policy: self.stop_policy(now),
        };
        let scan = Scan::take(&self.roots, options, &self.scan, table);

        let is_confirmed = !self.scan_is_stale && scan.confirms(&self.scan);
        self.scan = scan;
        self.scan_is_stale = false;
        is_confirmed
    }

    /// How far back the next scan searches.
    ///
    /// Searching only the new pids is cheap, but [can miss a process](Since::LastScan). So a scan that
    /// may confirm that the tree is empty, or ready for a command, goes back to the start of the run.
    fn search_start(&self) -> Since {
        let may_be_empty = self.live_members().next().is_none();
        let may_be_ready = self.is_busy() && self.scan.still_running.is_empty();
        if self.scan_is_stale || may_be_empty || may_be_ready {
            Since::RunStart
        } else {
            Since::LastScan
        }
    }

    /// Which members the next scan sends SIGSTOP to.
    fn stop_policy(&self, now: Instant) -> StopPolicy {
        match self.pending {
            Some(PendingCommand { command: TreeCommand::Kill, .. }) => StopPolicy::Everybody,
            Some(PendingCommand { command, deadline }) if command.needs_freeze() => {
                // After SIGTERM or a pause these processes run again, so it is best that no parent sees
                // its child stop. But only a signal to the whole group catches processes that fork and
                // exit over and over. So if half of the timeout has not been enough, that is tried.
                let is_in_second_half = now + Self::FREEZE_TIMEOUT / 2 >= deadline;
                if is_in_second_half { StopPolicy::Everybody } else { StopPolicy::ParentsFirst }
            }
            // A process that turns up during a pause, or after SIGKILL, must not go on running either.
            _ if self.is_paused || self.last_signal == Some(Signal::Kill) => StopPolicy::Everybody,
            _ => StopPolicy::Nobody,
        }
    }

    /// Whether the child's group may have a live member that scans cannot see.
    fn may_have_hidden_members(&self, table: &mut impl ProcessTable) -> bool {
        if !self.scan.group_exists {
            return false;
        }
        // The group exists, so something is in it. That may be just a zombie that the scan has found, but
        // only on a system that hides no process can we be sure that there is nothing else.
        let has_visible_member =
            self.scan.members.iter().any(|member| member.group == self.roots.group);
        !(has_visible_member && table.sees_all())
    }

    /// Whether the latest scan shows the tree in the state that a command waits for.
    fn is_ready_for(&self, command: TreeCommand) -> bool {
        if command.needs_freeze() {
            return self.scan.still_running.is_empty();
        }
        // A list waits for new processes to show their own command lines. It also waits for another scan
        // if a daemon has just ended, since that daemon may have left a child that is not yet found.
        let may_exec_soon = self.left_running().iter().any(|process| process.is_starting);
        !may_exec_soon && !self.scan.spared_vanished
    }

    /// The live processes that nobody has tried to end.
    fn left_running(&self) -> Vec<Process> {
        let mut processes = Vec::new();
        if self.last_signal.is_none() {
            processes.extend(self.live_members());
        }
        processes.extend(&self.scan.spared);
        processes
    }

    fn carry_out(&mut self, now: Instant, command: TreeCommand, table: &mut impl ProcessTable) {
        match command {
            TreeCommand::Terminate => {
                self.send_ending_signal(Signal::Terminate, table);
                // A stopped process cannot handle its SIGTERM, so SIGCONT is repeated with no time limit.
                self.continue_members(now, Duration::MAX, table);
            }
            TreeCommand::Kill => self.send_ending_signal(Signal::Kill, table),
            TreeCommand::Pause => {
                self.is_paused = true;
                // This stops the members of the child's group that the scans could not see.
                table.signal_group(Some(Signal::Stop));
            }
            TreeCommand::List => {
                let processes = self.left_running();
                self.report.kept =
                    ProcessInfo::describe_all(&processes, usize::MAX, &Diagnosis::default(), table);
                self.report.known = processes;
            }
        }
    }

    /// Sends SIGTERM or SIGKILL to every member. The first time, it names them in the report.
    fn send_ending_signal(&mut self, signal: Signal, table: &mut impl ProcessTable) {
        if self.last_signal.is_none() {
            self.report.running = ProcessInfo::describe_all(
                self.live_members(),
                MAX_RUNNING,
                &self.report.diagnosis,
                table,
            );
        }
        self.last_signal = Some(signal);
        self.is_paused = false;
        self.signal_members(signal, table);
    }

    /// Signals the live members, except that a keeper gets SIGCONT in place of `signal`. Children go
    /// first, so that no parent wakes to find them stopped.
    fn signal_members(&self, signal: Signal, table: &mut impl ProcessTable) {
        // Most signals go both to each member and to the child's group, which also reaches hidden
        // members. But some programs skip their clean-up at a second SIGTERM, so a member of that group
        // gets SIGTERM in only one way:
        //
        // - One by one, if the system hides no process. The table can then aim at a process's main
        //   thread, which is the only one on which Python runs its signal handlers.
        // - Otherwise through the group.
        let is_sigterm = signal == Signal::Terminate;
        let signals_group = !is_sigterm || !table.sees_all();
        let skips_group_members = is_sigterm && signals_group;

        for process in self.scan.live_members().rev() {
            let is_left_to_group_signal =
                skips_group_members && self.roots.is_in_child_group(process);
            if process.is_keeper {
                // A keeper must live on to end its host's runs, and exits by itself after that. A
                // freeze may have stopped it before it could be recognised as a keeper.
                table.signal(process, Signal::Continue);
            } else if !is_left_to_group_signal {
                table.signal(process, signal);
            }
        }
        if signals_group {
            table.signal_group(Some(signal));
        }
    }

    /// Notes the members that count for [`TreeReport::ended`] once they are gone. The report tells of the
    /// child's end separately, and a keeper is only a helper of another member.
    fn record_signalled(&mut self) {
        for process in self.scan.live_members() {
            if !self.roots.is_child(process) && !process.is_keeper {
                self.signalled.insert(process.pid);
            }
        }
    }

    /// Sends SIGCONT to every member, and for `period` sends it again to any that stops.
    fn continue_members(&mut self, now: Instant, period: Duration, table: &mut impl ProcessTable) {
        self.signal_members(Signal::Continue, table);
        self.repeated_continue =
            Some(RepeatedContinue { next: now + LONGEST_INTERVAL, until: now + period });
    }

    /// Sends SIGCONT again to the processes that are stopped, if that is due.
    fn repeat_continue(&mut self, now: Instant, table: &mut impl ProcessTable) {
        let Some(RepeatedContinue { next, until }) = self.repeated_continue else { return };
        debug_assert!(!self.is_paused, "SIGCONT would undo a pause");
        if now < next {
            return;
        }

        for process in self.scan.live_members().rev() {
            if process.state == ProcessState::Stopped {
                table.signal(process, Signal::Continue);
            }
        }
        self.continue_spared(table);

        self.repeated_continue = if now < until {
            Some(RepeatedContinue { next: now + LONGEST_INTERVAL, until })
        } else {
            None
        };
    }

    /// Sends SIGCONT to the spared processes that a freeze has stopped. A daemon that detached while
    /// its SIGSTOP was on the way would otherwise stay stopped for ever.
    fn continue_spared(&self, table: &mut impl ProcessTable) {
        // Before the first freeze, this tracker has stopped nobody.
        let Some(stopped_by_others) = &self.stopped_by_others else { return };
        for process in self.stopped_spared() {
            if !stopped_by_others.contains(&process.pid) {
                table.signal(process, Signal::Continue);
            }
        }
    }

    fn stopped_spared(&self) -> impl Iterator<Item = &Process> {
        self.scan.spared.iter().filter(|process| process.state == ProcessState::Stopped)
    }

    /// Schedules the next step after the current interval, and doubles the interval.
    fn schedule_step_later(&mut self, now: Instant) {
        self.next_step = now + self.interval;
        if let Some(pending) = self.pending {
            self.next_step = self.next_step.min(pending.deadline);
        }
        self.interval = LONGEST_INTERVAL.min(self.interval * 2);
    }
}
