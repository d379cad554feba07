//! Which session waits for a command, by what the command has inherited.
//!
//! A wrong parent gets a wait refused that would have ended, and a missing one costs only a timeout.
//! So in doubt there is none.

use alloc::string::String;

use crate::{EdgeKind, Graph, Peer, SessionInfo};

/// How to declare the wait of the session that has started a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter<'a> {
    /// By its id.
    Listed(&'a Peer),
    /// By the call in which it did, which may have ended.
    Call(&'a str),
    /// By this id, which may be that of a one-shot client.
    Unlisted(&'a str),
}

/// Of the `inherited` ids and names, the first that is `listed` counts.
pub fn starter<'a>(
    listed: &'a [SessionInfo],
    inherited: &'a [String],
    call: Option<&'a str>,
) -> Option<Starter<'a>> {
    let parent = inherited.iter().find_map(|wanted| find(listed, wanted).ok()?);
    match (parent, call) {
        (Some(_), Some(call)) => Some(Starter::Call(call)),
        (Some(parent), None) => Some(Starter::Listed(parent)),
        (None, _) => inherited.first().map(|id| Starter::Unlisted(id)),
    }
}

/// Several sessions have the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ambiguous;

/// By id or name, but not by the start of an id, which a mere label could match by chance.
pub fn find<'a>(listed: &'a [SessionInfo], wanted: &str) -> Result<Option<&'a Peer>, Ambiguous> {
    let peers = || listed.iter().map(SessionInfo::peer);
    if let Some(peer) = peers().find(|peer| peer.id() == wanted) {
        return Ok(Some(peer));
    }
    let wanted = wanted.to_lowercase();
    let mut named =
        peers().filter(|peer| peer.name().is_some_and(|it| it.to_lowercase() == wanted));
    match (named.next(), named.next()) {
        (only, None) => Ok(only),
        _ => Err(Ambiguous),
    }
}

/// Whether `parent` has started `agent`. Otherwise the agent's variable may have come down to a
/// command through that parent, as through a `serve` that the agent left in the background.
pub fn has_started(graph: &Graph, parent: &Peer, agent: &Peer) -> bool {
    let mut waits = graph.edges().iter().filter(|edge| edge.kind() == EdgeKind::Wait);
    waits.any(|edge| edge.from() == parent.id() && edge.to() == agent.id())
}

/// A command, or one of its ancestors.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: u32,
    /// The id of its session, in the system's sense.
    pub sid: u32,
    /// The id of its process group.
    pub group: u32,
    /// Whether that is the foreground group of a terminal.
    pub is_in_foreground: bool,
    /// Whether it ignores both SIGINT and SIGQUIT.
    pub ignores_keys: bool,
    /// Whether it is a copy of its parent that has started no program, as a subshell is.
    pub is_a_fork: bool,
}

impl Process {
    /// Whether it looks like the subshell of `(a; b) &`. bash has that ignore the keys, and not the
    /// commands in it. A program that ignores them only while it waits in `system()` is no fork.
    pub fn is_a_jobs_subshell(self) -> bool {
        self.is_a_fork && self.ignores_keys
    }

    /// Whether it is in a session or a group that `parent` would not have put it in.
    fn is_a_stranger_to(self, parent: Process) -> bool {
        let in_foreign_session = self.sid != parent.sid && self.sid != self.pid;
        // A shell with job control puts a pipeline in the group of its first command. If the shell
        // waits for that group, it gives it the terminal.
        let in_foreign_group = self.group != parent.group && self.group != self.pid;
        in_foreign_session || (in_foreign_group && !self.is_in_foreground)
    }
}

/// Whether nobody waits for a command. Its `ancestors` go from its parent up to the process that has
/// set the variable in question, as far as they are known.
pub fn is_in_background(command: Process, ancestors: &[Process], listed: &[SessionInfo]) -> bool {
    // A shell without job control starts a `&` job so.
    let mut is_in_a_job = command.ignores_keys;
    if is_in_a_job && ancestors.is_empty() {
        return true;
    }
    let init_is_an_agent = listed.iter().any(|session| session.pid() == Some(1));
    let mut child = command;
    for &parent in ancestors {
        if is_in_a_job && !parent.ignores_keys {
            return true;
        }
        is_in_a_job |= parent.is_a_jobs_subshell();
        // Orphans go to the first process, or to a subreaper. In a container, either may well be
        // in their session.
        if (parent.pid == 1 && !init_is_an_agent) || child.is_a_stranger_to(parent) {
            return true;
        }
        child = parent;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32, sid: u32, ignores_keys: bool) -> Process {
        Process { pid, sid, group: sid, is_in_foreground: false, ignores_keys, is_a_fork: false }
    }

    fn session(id: &str, name: &str, pid: u32) -> SessionInfo {
        let peer = Peer::new(id.into(), Some(name.into()), false);
        SessionInfo::new(peer, [None, None, None], Some(pid))
    }

    #[test]
    fn a_job_and_an_orphan_are_in_the_background() {
        let (init, agent) = (process(1, 1, false), process(10, 5, false));
        let (shell, tool) = (process(20, 20, false), process(30, 20, false));
        let job = process(30, 20, true);
        assert!(!is_in_background(tool, &[shell, agent], &[]));
        assert!(is_in_background(job, &[shell, agent], &[]));
        let in_system = process(25, 20, true);
        assert!(!is_in_background(tool, &[in_system, shell, agent], &[]));
        let subshell = Process { is_a_fork: true, ..in_system };
        assert!(is_in_background(tool, &[subshell, shell, agent], &[]));
        assert!(is_in_background(tool, &[init], &[]));
        assert!(is_in_background(tool, &[agent], &[]), "the agent has adopted it");
        assert!(is_in_background(tool, &[shell, init], &[]));
    }

    #[test]
    fn an_orphan_may_be_in_the_session_of_its_adopter() {
        let (init, subreaper) = (process(1, 1, false), process(10, 1, false));
        let tool = process(30, 1, false);
        assert!(is_in_background(tool, &[init], &[]));
        assert!(!is_in_background(tool, &[subreaper], &[]));
        let in_other_group = Process { group: 20, ..tool };
        assert!(is_in_background(in_other_group, &[subreaper], &[]));
        let in_pipeline = Process { is_in_foreground: true, ..in_other_group };
        assert!(!is_in_background(in_pipeline, &[subreaper], &[]));
    }

    #[test]
    fn an_agent_may_be_a_job_itself_or_the_first_process() {
        let (agent, tool) = (process(10, 5, true), process(30, 5, true));
        assert!(!is_in_background(tool, &[agent], &[]));
        let (init, shell) = (process(1, 1, false), process(20, 20, false));
        assert!(!is_in_background(shell, &[init], &[session("id", "agent", 1)]));
    }

    #[test]
    fn the_first_inherited_session_that_is_listed_and_unique_has_started_it() {
        let listed = [session("1", "twin", 7), session("2", "Twin", 8), session("3", "Lead", 9)];
        let (inherited, lead) = (["gone", "twin", "lead"].map(String::from), listed[2].peer());
        assert_eq!(starter(&listed, &inherited, None), Some(Starter::Listed(lead)));
        assert_eq!(starter(&listed, &inherited, Some("c")), Some(Starter::Call("c")));
        assert_eq!(starter(&listed, &inherited[..2], None), Some(Starter::Unlisted("gone")));
        assert_eq!(starter(&listed, &[], Some("c")), None);
    }
}
