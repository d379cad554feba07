//! Diagnosis: what a tree of processes is waiting for, and what holds it all up.
//!
//! [`diagnose`] is a pure function of a [`Snapshot`]. A system supplies what it can of that, and whatever
//! it leaves out becomes [`WaitKind::Unknown`]. A wrong reason would send its reader the wrong way, so
//! evidence that fits two reasons gives neither.
//!
//! | Module | Decides |
//! | --- | --- |
//! | `snapshot` | Nothing: it is the input |
//! | `reason` | What one process is waiting for, from what its threads are doing |
//! | `graph` | Where those waits lead: to the *causes*, or into a deadlock |
//! | `wording` | How a wait, and a chain of them, is put into words |
//! | `prompt` | Which line of the output is a prompt |

mod graph;
mod prompt;
mod reason;
pub mod snapshot;
mod wording;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;

use self::graph::WaitGraph;
pub use self::prompt::find_prompt;
use self::snapshot::{Role, Snapshot};
use self::wording::Wording;
use super::ProcessInfo;
use super::tree::Pid;
use crate::{Inert, MAX_SHOWN, show_first_few};

const SHELLS: [&str; 7] = ["ash", "bash", "dash", "fish", "ksh", "sh", "zsh"];
const TIME_LIMITERS: [&str; 3] = ["gtimeout", "timelimit", "timeout"];

/// The kind of thing that a process is waiting for. The order is that in which causes are told: those
/// that are most likely to be the trouble come first. A server is often only a bystander.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum WaitKind {
    /// A file lock.
    Lock,
    /// Input from a terminal, or from a stdin that leads out of the tree.
    Input,
    /// Nothing: a signal or a debugger has stopped it.
    Stopped,
    /// A peer on a socket.
    Network,
    /// The process at the other end of a pipe or a FIFO.
    Pipe,
    /// A disk or another device.
    Disk,
    /// Nothing: it is working.
    Cpu,
    /// Connections. It is a server, and will not exit by itself.
    Listening,
    /// The passing of time.
    Sleep,
    /// The exit of a child process.
    Child,
    /// The evidence is missing, or fits several kinds.
    #[default]
    Unknown,
}

impl WaitKind {
    /// The kind's name in JSON, such as `lock`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Input => "input",
            Self::Stopped => "stopped",
            Self::Network => "network",
            Self::Listening => "listening",
            Self::Pipe => "pipe",
            Self::Disk => "disk",
            Self::Cpu => "cpu",
            Self::Sleep => "sleep",
            Self::Child => "child",
            Self::Unknown => "unknown",
        }
    }
}

/// What one process is waiting for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct WaitingFor {
    kind: WaitKind,
    detail: String,
}

impl WaitingFor {
    /// Describes a wait. It is for building a report in a test.
    pub fn new(kind: WaitKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }

    /// The kind of wait.
    pub fn kind(&self) -> WaitKind {
        self.kind
    }

    /// One line for a person or a model, such as `waiting for a lock on /tmp/db, held by 4242 (make)`.
    /// It is empty if the kind is unknown. Its wording may change in any release.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}

/// What a tree of processes is waiting for.
///
/// It displays as one line that leads with the cause, such as `cargo build was waiting for a lock on
/// /src/target/debug/.cargo-lock, held by 4242 (cargo test)`. With no process, that line is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    processes: Vec<ProcessInfo>,
    /// The processes that hold up the others, each with its rank. The most telling has 0.
    causes: BTreeMap<Pid, usize>,
    /// A clause for each cause of which there is more to say than that it sleeps.
    findings: Vec<String>,
    /// The processes that the findings name.
    explained: BTreeSet<Pid>,
    is_deadlock: bool,
    cannot_end_by_itself: bool,
    tense: Tense,
}

/// What the caller of [`diagnose`] knows besides the snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Circumstances {
    /// The unfinished last line of the tree's output, from [`find_prompt`].
    pub prompt: Option<String>,
    /// Whether the tree is a server that takes requests on its stdin. It then always waits for that,
    /// which says nothing about why a request is slow.
    pub serves_stdin: bool,
    /// How to word the diagnosis.
    pub tense: Tense,
}

/// Whether the processes will still be there when the diagnosis is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tense {
    /// They are about to be stopped.
    #[default]
    Past,
    /// They go on.
    Present,
}

impl Tense {
    fn verb(self) -> &'static str {
        match self {
            Self::Past => "was",
            Self::Present => "is",
        }
    }
}

/// Judges what the members of a snapshot are waiting for.
pub fn diagnose(snapshot: &Snapshot, circumstances: &Circumstances) -> Diagnosis {
    let graph = WaitGraph::new(snapshot, circumstances);
    let wording = Wording { graph: &graph, circumstances };
    let mut diagnosis = Diagnosis { tense: circumstances.tense, ..Diagnosis::default() };

    for (rank, cause) in graph.causes().into_iter().enumerate() {
        diagnosis.causes.insert(cause, rank);
        let is_worth_a_finding = !matches!(graph.kind(cause), WaitKind::Sleep | WaitKind::Unknown);
        if is_worth_a_finding && !diagnosis.explained.contains(&cause) {
            let chain = graph.chain_from(cause);
            let finding = wording.finding(&chain);
            diagnosis.is_deadlock |= graph.is_deadlocked(cause);
            diagnosis.explained.extend(chain);
            // Workers that run the same command often wait for the same thing.
            if !diagnosis.findings.contains(&finding) {
                diagnosis.findings.push(finding);
            }
        }
    }

    diagnosis.cannot_end_by_itself = cannot_end_by_itself(snapshot, &graph, &diagnosis.causes);

    let mut processes = Vec::new();
    for process in &snapshot.processes {
        if process.role == Role::Member {
            let pid = process.pid;
            let waiting_for = WaitingFor { kind: graph.kind(pid), detail: wording.detail(pid) };
            let info = ProcessInfo::new(pid.0, &process.command).with_waiting_for(waiting_for);
            processes.push(info.with_innermost(graph.children(pid).is_empty()));
        }
    }
    processes
        .sort_by_key(|process| diagnosis.sort_key(Pid(process.pid()), !process.is_innermost()));
    diagnosis.with_processes(processes)
}

/// Whether each cause only listens, waits for input or is deadlocked.
fn cannot_end_by_itself(
    snapshot: &Snapshot,
    graph: &WaitGraph<'_>,
    causes: &BTreeMap<Pid, usize>,
) -> bool {
    let is_endless = |&cause: &Pid| {
        graph.is_deadlocked(cause)
            || matches!(graph.kind(cause), WaitKind::Listening | WaitKind::Input)
    };
    // Such a program seems only to wait for its child, as its alarm does not show.
    let has_time_limit = snapshot.processes.iter().any(|process| {
        process.role == Role::Member && TIME_LIMITERS.contains(&program_name(&process.command))
    });
    !causes.is_empty() && causes.keys().all(is_endless) && !has_time_limit
}

impl Diagnosis {
    /// The processes, each with what it is [waiting for](ProcessInfo::waiting_for). Those that hold up
    /// the others come first.
    pub fn processes(&self) -> &[ProcessInfo] {
        &self.processes
    }

    /// Whether some of the processes wait on a cycle of locks, pipes and children, in which no process
    /// can go on before the next does.
    pub fn is_deadlock(&self) -> bool {
        self.is_deadlock
    }

    /// Whether anything is known of what holds the processes up.
    pub fn has_cause(&self) -> bool {
        !self.findings.is_empty() || self.processes.iter().any(is_sleeping)
    }

    /// Internal: whether all that holds the processes up is listening, a wait for input, or a deadlock.
    #[doc(hidden)]
    pub fn cannot_end_by_itself(&self) -> bool {
        self.cannot_end_by_itself
    }

    /// Internal: the same findings with another list of processes, such as one that was made later.
    #[doc(hidden)]
    #[must_use]
    pub fn with_processes(self, processes: Vec<ProcessInfo>) -> Self {
        Self { processes, ..self }
    }

    /// A key by which the causes sort first, in their order, and then the processes without children.
    pub(super) fn sort_key(&self, pid: Pid, has_children: bool) -> impl Ord + use<> {
        (self.causes.get(&pid).copied().unwrap_or(usize::MAX), has_children)
    }

    pub(super) fn waiting_for(&self, pid: Pid) -> WaitingFor {
        match self.processes.iter().find(|process| process.pid() == pid.0) {
            Some(process) => process.waiting_for().clone(),
            None => WaitingFor::default(),
        }
    }

    /// The first few distinct commands that may hold the tree up, besides those in the findings.
    fn other_commands(&self) -> Vec<String> {
        let mut commands = Vec::new();
        for process in &self.processes {
            // A process chooses its own name, which must not be able to control a terminal.
            let mut command = Inert(process.command()).to_string();
            if is_sleeping(process) {
                command += " (sleeping)";
            }
            if self.is_worth_naming(process) && !commands.contains(&command) {
                commands.push(command);
            }
            if commands.len() > MAX_SHOWN {
                break;
            }
        }
        commands
    }

    fn is_worth_naming(&self, process: &ProcessInfo) -> bool {
        // A shell with children is only waiting for them. Any other parent may be busy itself. In
        // `sleep 9 & tail -f log`, bash replaces itself with `tail`, which so becomes the parent of `sleep`.
        if SHELLS.contains(&program_name(process.command())) && !process.is_innermost() {
            return false;
        }
        // Beside a finding, the processes that merely wait for it would be noise.
        let pid = Pid(process.pid());
        self.findings.is_empty()
            || (self.causes.contains_key(&pid) && !self.explained.contains(&pid))
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut clauses: Vec<String> = self.findings.iter().take(MAX_SHOWN).cloned().collect();
        if self.findings.len() > MAX_SHOWN {
            clauses.push("and more".into());
        }

        let others = self.other_commands();
        if !others.is_empty() {
            let also = if self.findings.is_empty() { "" } else { " also" };
            let verb = self.tense.verb();
            clauses.push(format!("it {verb}{also} running {}", show_first_few(others)));
        }
        f.write_str(&clauses.join("; "))
    }
}

fn is_sleeping(process: &ProcessInfo) -> bool {
    process.waiting_for().kind == WaitKind::Sleep
}

/// The program that a command line runs: `sh` for `/bin/sh -c …`, and `bash` for the login shell `-bash`.
fn program_name(command: &str) -> &str {
    let program = match command.split_once(' ') {
        Some((program, _arguments)) => program,
        None => command,
    };
    match program.rsplit_once('/') {
        Some((_folder, name)) => name,
        None => program.trim_start_matches('-'),
    }
}
