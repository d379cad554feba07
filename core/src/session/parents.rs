//! Choosing a command's *parent*: the session that is blocked until the command ends.
//!
//! An agent that runs `unwedge ask` in its shell tool waits for that command, so the command declares
//! this wait on the agent's behalf. It learns who the agent is from the environment variables that
//! it has inherited. But a command in the background inherits them too, and blocks nobody.
//!
//! With a wrong parent, the graph shows a free agent as blocked, and a harmless ask is refused as a
//! deadlock. With a missing parent, a real deadlock goes unseen, which costs only a timeout. So in
//! case of doubt, a command has no parent.

use alloc::string::String;

use crate::{EdgeKind, Graph, Peer, SessionInfo};

/// The pid of the system's first process, which adopts orphans.
const INIT_PID: u32 = 1;

/// The session that has started a command, and how the command declares that session's wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter<'a> {
    /// A listed session. The wait is declared by its id.
    Listed(&'a Peer),
    /// A listed session that started the command within the call with this id. The wait is
    /// declared through that call, which may have ended by now.
    Call(&'a str),
    /// The first inherited id or name, when none of them identifies a listed session. It may be the
    /// id of a one-shot client, such as an enclosing `unwedge lock`.
    Unlisted(&'a str),
}

/// Finds the session that has started a command.
///
/// `inherited` holds the ids and names from the command's environment, best first, and `call` is
/// its `UNWEDGE_CALL`. The first of `inherited` that matches exactly one `listed` session counts.
/// A name that several sessions have is skipped, as a wrong parent is worse than none.
///
/// A command has a `call` only if it was started within a call of the session that it inherits. That
/// call then stands for the session, because it knows more: an agent whose tool has moved to the
/// background is still listed, but its call has ended, and it waits no longer.
pub fn starter<'a>(
    listed: &'a [SessionInfo],
    inherited: &'a [String],
    call: Option<&'a str>,
) -> Option<Starter<'a>> {
    for id_or_name in inherited {
        if let Ok(Some(parent)) = find(listed, id_or_name) {
            return match call {
                Some(call) => Some(Starter::Call(call)),
                None => Some(Starter::Listed(parent)),
            };
        }
    }
    inherited.first().map(|id| Starter::Unlisted(id))
}

/// The error of [`find`] when several sessions have the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ambiguous;

/// Finds a session by its whole id, or else by its name in any letter case.
///
/// Unlike a broker, this does not accept the start of an id. An inherited name such as "db" may
/// belong to no listed session, and must not match a stranger whose id happens to start with "db".
pub fn find<'a>(
    listed: &'a [SessionInfo],
    id_or_name: &str,
) -> Result<Option<&'a Peer>, Ambiguous> {
    let peers = listed.iter().map(SessionInfo::peer);
    if let Some(peer) = peers.clone().find(|peer| peer.id() == id_or_name) {
        return Ok(Some(peer));
    }

    let wanted = id_or_name.to_lowercase();
    let mut matches =
        peers.filter(|peer| peer.name().is_some_and(|name| name.to_lowercase() == wanted));
    let first = matches.next();
    if matches.next().is_some() {
        return Err(Ambiguous);
    }
    Ok(first)
}

/// Whether `parent` has started `agent`, as shown by a declared wait of `parent` for `agent`.
///
/// A command can inherit the variables of two sessions: `parent`, which unwedge's own variables name,
/// and `agent`, which a variable of an agent's shell tool names. If `parent` has started `agent`, and
/// `agent` the command, then `agent` waits for the command. But it can be the other way round: `agent`
/// has left an `unwedge serve` in the background, whose handler runs the command. Then `agent`'s
/// variable has merely been passed down, and `agent` waits for nothing.
pub fn has_started(graph: &Graph, parent: &Peer, agent: &Peer) -> bool {
    graph.edges().iter().any(|edge| {
        edge.kind() == EdgeKind::Wait && edge.from() == parent.id() && edge.to() == agent.id()
    })
}

/// What is known of a command's process, or of one of its ancestors.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: u32,
    /// The id of its Unix session, as from `getsid`.
    pub sid: u32,
    /// The id of its process group.
    pub group: u32,
    /// Whether its process group is the foreground group of a terminal.
    pub is_in_foreground: bool,
    /// Whether it ignores both SIGINT and SIGQUIT. A shell without job control starts each `&` job
    /// that way.
    pub ignores_sigint_and_sigquit: bool,
    /// Whether it was forked and has not called `exec` since, like a subshell.
    pub is_forked_without_exec: bool,
}

impl Process {
    /// Whether it looks like the subshell of `(a; b) &`.
    ///
    /// bash makes that subshell ignore SIGINT and SIGQUIT, but not the commands inside it. A program
    /// also ignores the two while it waits in `system()`, but such a program has called `exec`.
    pub fn is_job_subshell(self) -> bool {
        self.is_forked_without_exec && self.ignores_sigint_and_sigquit
    }

    /// Whether `parent` seems to have adopted this process as an orphan.
    ///
    /// A real child process either shares its parent's Unix session and process group, or leads its own.
    fn looks_adopted_by(self, parent: Process) -> bool {
        let in_foreign_unix_session = self.sid != parent.sid && self.sid != self.pid;
        let in_foreign_group = self.group != parent.group && self.group != self.pid;
        // The exception is a pipeline, which a shell with job control puts in the group of its first
        // command. If the shell waits for that group, it has made it the foreground group.
        in_foreign_unix_session || (in_foreign_group && !self.is_in_foreground)
    }
}

/// Whether a command runs in the background, so that nobody waits for it.
///
/// That is the case if the command or one of its ancestors is a shell's `&` job, or an orphan.
/// `ancestors` go from the command's parent process up to the process that has set the inherited
/// variable. The list is empty on a system that does not tell them. `listed` are the broker's sessions.
pub fn is_in_background(command: Process, ancestors: &[Process], listed: &[SessionInfo]) -> bool {
    if ancestors.is_empty() {
        // With nothing to compare against, take the ignored signals for the sign of an `&` job.
        return command.ignores_sigint_and_sigquit;
    }

    // In a container, the first process can be the agent itself, and so a real parent.
    let init_is_an_agent = listed.iter().any(|session| session.pid() == Some(INIT_PID));
    let mut looks_like_a_job = command.ignores_sigint_and_sigquit;
    let mut child = command;
    for &parent in ancestors {
        // Ignored signals are inherited. They mark a job only if some ancestor does not ignore them,
        // since the agent itself may have been started as a job.
        if looks_like_a_job && !parent.ignores_sigint_and_sigquit {
            return true;
        }
        if parent.is_job_subshell() {
            looks_like_a_job = true;
        }

        // An orphan is adopted by the first process, or by a subreaper: a process that has asked
        // Linux for the orphans among its descendants. In a container, an orphan may well share the
        // Unix session and group of the first process. `looks_adopted_by` misses that, so the pid is
        // checked too.
        let adopted_by_init = parent.pid == INIT_PID && !init_is_an_agent;
        if adopted_by_init || child.looks_adopted_by(parent) {
            return true;
        }
        child = parent;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32, sid: u32, ignores_sigint_and_sigquit: bool) -> Process {
        Process {
            pid,
            sid,
            group: sid,
            is_in_foreground: false,
            ignores_sigint_and_sigquit,
            is_forked_without_exec: false,
        }
    }

    fn session(id: &str, name: &str, pid: u32) -> SessionInfo {
        let details = crate::SessionDetails { pid: Some(pid), ..Default::default() };
        SessionInfo::new(Peer::new(id, name), details)
    }

    #[test]
    fn a_job_and_an_orphan_are_in_the_background() {
        let init = process(1, 1, false);
        let agent = process(10, 5, false);
        let shell = process(20, 20, false);
        let tool = process(30, 20, false);
        let job = process(30, 20, true);
        assert!(!is_in_background(tool, &[shell, agent], &[]));
        assert!(is_in_background(job, &[shell, agent], &[]));
        let in_system = process(25, 20, true);
        assert!(!is_in_background(tool, &[in_system, shell, agent], &[]));
        let subshell = Process { is_forked_without_exec: true, ..in_system };
        assert!(is_in_background(tool, &[subshell, shell, agent], &[]));
        assert!(is_in_background(tool, &[init], &[]));
        assert!(is_in_background(tool, &[agent], &[]), "the agent has adopted it");
        assert!(is_in_background(tool, &[shell, init], &[]));
    }

    #[test]
    fn an_orphan_may_be_in_the_session_of_its_adopter() {
        let init = process(1, 1, false);
        let subreaper = process(10, 1, false);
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
        let agent = process(10, 5, true);
        let tool = process(30, 5, true);
        assert!(!is_in_background(tool, &[agent], &[]));
        let init = process(1, 1, false);
        let shell = process(20, 20, false);
        assert!(!is_in_background(shell, &[init], &[session("id", "agent", 1)]));
    }

    #[test]
    fn the_first_inherited_session_that_is_listed_and_unique_has_started_it() {
        let listed = [session("1", "twin", 7), session("2", "Twin", 8), session("3", "Lead", 9)];
        let inherited = ["gone", "twin", "lead"].map(String::from);
        let lead = listed[2].peer();
        assert_eq!(starter(&listed, &inherited, None), Some(Starter::Listed(lead)));
        assert_eq!(starter(&listed, &inherited, Some("c")), Some(Starter::Call("c")));
        assert_eq!(starter(&listed, &inherited[..2], None), Some(Starter::Unlisted("gone")));
        assert_eq!(starter(&listed, &[], Some("c")), None);
    }
}
