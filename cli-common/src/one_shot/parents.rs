//! Finds a command's parents, the sessions that are blocked until it ends, and declares their waits.
//!
//! Without those edges, a cycle that runs through a tool process would go unseen. A command can have
//! several parents, one from each [`ParentSource`]. There are two steps:
//!
//! 1. [`infer`] collects candidates from the label and the environment, and drops those of which the
//!    command is a background job.
//! 2. [`ParentWaits`] declares a wait for each candidate that the broker knows.
//!
//! With a wrong parent, the broker may refuse a harmless ask as a deadlock. With a missing parent, a
//! real deadlock still ends at its timeout. So in doubt nothing is declared, and a wait that cannot
//! be declared is an error only if `--parent` names its session. The rules for matching candidates
//! to sessions are pure, in `unwedge_core::session::parents`.

use std::time::Duration;

use unwedge_adapter::internal::parents::{self as rules, Starter};
use unwedge_tokio::{AskError, Peer, Session, SessionInfo, Settings, WaitGuard};
use uuid::Uuid;

use super::background::{Origin, is_in_background};
use crate::agent;

/// How often we look for an enclosing `unwedge lock` that has yet to reconnect. It is a guess, short
/// enough that the user notices no delay.
const RECONNECT_CHECK_INTERVAL: Duration = Duration::from_millis(25);

/// What a command's flags say about its parents.
#[derive(Clone, Debug)]
pub enum ParentChoice {
    /// No flag: the parents are inferred from the label and the environment.
    Infer,
    /// `--parent`: this session is a parent, and the environment is ignored. The label still counts.
    Named(String),
    /// `--no-parent`.
    None,
}

/// Why a session counts as a command's parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParentSource {
    /// `--parent` names it.
    Flag,
    /// `--as` gives the command that session's name.
    Label,
    /// A variable such as `UNWEDGE_SESSION` names it.
    StarterVariable,
    /// `UNWEDGE_SESSION` names it, and it is an `unwedge lock` that runs the command.
    EnclosingLock,
    /// This variable shows that the command runs in that agent's own shell.
    ShellVariable(&'static str),
}

/// The call that an agent's MCP server keeps open for the commands in the agent's shell.
#[derive(Debug)]
struct ShellCall {
    /// The variable from which `id` was made.
    variable: &'static str,
    id: String,
}

/// What a command's environment says about its parents.
#[derive(Debug, Default)]
pub(super) struct Inherited {
    /// The ids or names of possible starters. The first that is connected counts.
    pub(super) starters: Vec<String>,
    /// From `UNWEDGE_CALL`: the id of the `Call` in which the starter has started the command.
    call: Option<String>,
    shells: Vec<ShellCall>,
}

impl Inherited {
    pub(super) fn from_env(settings: &Settings) -> Self {
        let mut shells = Vec::new();
        for &variable in agent::SHELL_VARIABLES {
            if let Some(value) = agent::variable(variable) {
                shells.push(ShellCall { variable, id: agent::shell_call(variable, &value) });
            }
        }
        Self { starters: settings.parent_candidates(), call: settings.call(), shells }
    }
}

/// The candidates for a command's parents, without those of which it is a background job.
#[derive(Debug, Default)]
pub(super) struct Inferred {
    /// The session whose name is the command's label.
    labelled: Option<Peer>,
    inherited: Inherited,
    /// The broker's sessions. They are fetched only if there is a candidate to look up.
    listed: Vec<SessionInfo>,
    /// The starter's name, if the starter is no parent because the command is its background job.
    pub(super) starter_of_job: Option<String>,
}

/// Looks up the candidates that `label` and `inherited` give, and keeps those that wait for us.
pub(super) async fn infer(
    session: &Session,
    label: Option<&str>,
    mut inherited: Inherited,
) -> Result<Inferred, AskError> {
    if label.is_none() && inherited.starters.is_empty() && inherited.shells.is_empty() {
        return Ok(Inferred::default());
    }
    let listed = session.sessions().await?;

    let labelled = match label {
        Some(label) => labelled_parent(&listed, label).await,
        None => None,
    };

    let mut starter_of_job = None;
    if !inherited.starters.is_empty() {
        // Only a background job uses the result. But `find_first` also warns if several sessions
        // have the starter's name, and a foreground command needs that warning too.
        let starter = find_first(&listed, &inherited.starters);
        if is_in_background(Origin::Variable(agent::STARTER_VARIABLES), &listed).await {
            starter_of_job = starter.and_then(Peer::name).map(String::from);
            // An agent's shell variable is dropped too, as it may have come down through the
            // starter.
            inherited = Inherited::default();
        }
    }

    if !inherited.shells.is_empty()
        && is_in_background(Origin::Variable(agent::SHELL_VARIABLES), &listed).await
    {
        inherited.shells.clear();
    }

    Ok(Inferred { labelled, inherited, listed, starter_of_job })
}

/// The session whose name is `label`, unless we are its background job.
async fn labelled_parent(listed: &[SessionInfo], label: &str) -> Option<Peer> {
    let peer = find(listed, label)?;
    let info = listed.iter().find(|info| info.peer() == peer)?;
    if is_in_background(Origin::Session { pid: info.pid() }, listed).await {
        return None;
    }
    Some(peer.clone())
}

/// The name of the first of the `starters` that is connected, if that session has one.
pub(super) async fn starter_name(
    session: &Session,
    starters: &[String],
) -> Result<Option<String>, AskError> {
    let listed = session.sessions().await?;
    if let Some(peer) = find_first(&listed, starters) {
        return Ok(peer.name().map(String::from));
    }

    // An enclosing `unwedge lock` is in no list. The only way to learn its name is to declare its
    // wait for a moment. It sets `UNWEDGE_SESSION`, whose value is the first of the `starters`.
    if let Some(id) = starters.first()
        && let Some(wait) = declare_enclosing_lock(session, id).await
    {
        return Ok(wait.peer().name().map(String::from));
    }
    Ok(None)
}

/// The first of the `wanted` ids or names that is listed.
fn find_first<'a>(listed: &'a [SessionInfo], wanted: &[String]) -> Option<&'a Peer> {
    wanted.iter().find_map(|id_or_name| find(listed, id_or_name))
}

/// The session with this id or name. A name that several sessions share gives a warning, and `None`.
fn find<'a>(listed: &'a [SessionInfo], wanted: &str) -> Option<&'a Peer> {
    match rules::find(listed, wanted) {
        Ok(peer) => peer,
        Err(rules::Ambiguous) => {
            tracing::warn!(
                "several sessions are named {wanted:?}, so none counts as waiting for this \
                 command; pass --parent with an id, or --no-parent"
            );
            None
        }
    }
}

/// One parent's declared wait for the command.
#[derive(Debug)]
pub struct ParentWait {
    guard: WaitGuard,
    source: ParentSource,
}

impl ParentWait {
    /// The parent.
    pub fn peer(&self) -> &Peer {
        self.guard.peer()
    }

    /// Why it counts as a parent.
    pub fn source(&self) -> ParentSource {
        self.source
    }
}

/// The declared waits of a command's parents, at most one for each. Dropping this ends them.
#[derive(Debug, Default)]
pub struct ParentWaits {
    waits: Vec<ParentWait>,
}

impl ParentWaits {
    /// The wait of the session with this id, if that is a parent.
    pub fn get(&self, id: &str) -> Option<&ParentWait> {
        self.waits.iter().find(|wait| wait.peer().id() == id)
    }

    /// Declares the wait of the session that `--parent` names.
    pub(super) async fn declare_named(
        &mut self,
        session: &Session,
        parent: &str,
    ) -> Result<(), AskError> {
        match session.awaited_by(parent).await {
            Ok(guard) => self.add(ParentWait { guard, source: ParentSource::Flag }),
            Err(AskError::Unsupported) => {
                tracing::warn!("this broker keeps no declared waits, so --parent is ignored");
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Declares the waits of the `inferred` candidates. Those that the broker refuses are skipped.
    pub(super) async fn declare_inferred(&mut self, session: &Session, inferred: &Inferred) {
        if let Some(peer) = &inferred.labelled
            && let Some(guard) = if_declared(session.awaited_by(peer.id()).await)
        {
            self.add(ParentWait { guard, source: ParentSource::Label });
        }

        if let Some(wait) = declare_starter(session, inferred).await {
            self.add(wait);
        }

        // If we have both a starter and an agent's shell variable, there are two cases. The starter
        // has started the agent, which runs us in its shell: then the agent waits for us. Or the
        // agent has started the starter, such as an `unwedge serve` in the background, whose
        // handler we are: then we have merely inherited the variable, and the agent does not wait.
        if let Some(wait) = declare_shell_agent(session, &inferred.inherited.shells).await {
            let has_starter = !inferred.inherited.starters.is_empty();
            if !has_starter || self.any_has_started(session, wait.peer()).await {
                self.add(wait);
            }
        }
    }

    /// Keeps `wait`, unless its session is a parent already.
    fn add(&mut self, wait: ParentWait) {
        if self.get(wait.peer().id()).is_none() {
            self.waits.push(wait);
        }
    }

    /// Whether the wait graph shows that one of the parents so far has started `agent`.
    async fn any_has_started(&self, session: &Session, agent: &Peer) -> bool {
        let graph = match session.graph().await {
            Ok(graph) => graph,
            Err(error) => {
                tracing::debug!("cannot tell who has started {agent}, so it is no parent: {error}");
                return false;
            }
        };
        self.waits.iter().any(|wait| rules::has_started(&graph, wait.peer(), agent))
    }
}

/// The wait of an inferred candidate, if the broker has taken it. Otherwise the candidate is no
/// parent: it may have just left, its `Call` may have ended, or the broker may be pi-intercom's. If
/// the broker is lost, the command's own ask or claim reports that next.
fn if_declared(result: Result<WaitGuard, AskError>) -> Option<WaitGuard> {
    match result {
        Ok(guard) => Some(guard),
        Err(error) => {
            tracing::debug!("a candidate does not count as a parent: {error}");
            None
        }
    }
}

/// Declares the wait of a one-shot client. Its call comes first, since a task of that client may hold a slot
/// for it, as in a Python or TypeScript program.
async fn declare_unlisted(session: &Session, id: &str, call: Option<&str>) -> Option<WaitGuard> {
    if let Some(call) = call
        && let Some(guard) = if_declared(session.awaited_by_call(call).await)
    {
        return Some(guard);
    }
    declare_enclosing_lock(session, id).await
}

/// Declares the starter's wait, unless the call in which it has started us has ended.
async fn declare_starter(session: &Session, inferred: &Inferred) -> Option<ParentWait> {
    let Inherited { starters, call, .. } = &inferred.inherited;
    let guard = match rules::starter(&inferred.listed, starters, call.as_deref())? {
        Starter::Listed(peer) => if_declared(session.awaited_by(peer.id()).await)?,
        Starter::Call(call) => if_declared(session.awaited_by_call(call).await)?,
        Starter::Unlisted(id) => declare_unlisted(session, id, call.as_deref()).await?,
    };

    let source = if guard.peer().is_one_shot() {
        ParentSource::EnclosingLock
    } else {
        ParentSource::StarterVariable
    };
    Some(ParentWait { guard, source })
}

/// Declares the wait of the agent in whose shell we run. If we have the variables of two connected
/// agents, nothing tells which of them runs inside the other, so neither counts.
async fn declare_shell_agent(session: &Session, shells: &[ShellCall]) -> Option<ParentWait> {
    let mut waits = Vec::new();
    for shell in shells {
        if let Some(guard) = if_declared(session.awaited_by_call(&shell.id).await) {
            waits.push(ParentWait { guard, source: ParentSource::ShellVariable(shell.variable) });
        }
    }
    if waits.len() == 1 { waits.pop() } else { None }
}

/// Declares the wait of a starter that is not listed, in case it is an `unwedge lock` around us.
async fn declare_enclosing_lock(session: &Session, id: &str) -> Option<WaitGuard> {
    // A one-shot client's id is a UUID. Any other text could match the start of a stranger's id.
    if Uuid::try_parse(id).is_err() {
        return None;
    }

    // After a broker's crash, we may reach the new broker before the enclosing `unwedge lock` does.
    // So we keep trying while the broker waits for holders to reclaim their slots. We try once more
    // after that, as the lock may have come back between our two queries.
    loop {
        match session.awaited_by(id).await {
            Err(AskError::NotFound { .. } | AskError::NotConnected { .. }) => {}
            result => return if_declared(result),
        }

        if !broker_awaits_reclaims(session).await {
            return if_declared(session.awaited_by(id).await);
        }
        tokio::time::sleep(RECONNECT_CHECK_INTERVAL).await;
    }
}

/// Whether the broker is new, and still keeps slots for those who held them under the previous
/// broker.
async fn broker_awaits_reclaims(session: &Session) -> bool {
    match session.broker_status().await {
        // This counter is a flag, and so is 0 or 1.
        Ok(status) => status.counters().any(|counter| counter == ("awaiting_reclaims", 1)),
        Err(error) => {
            tracing::debug!("cannot tell whether the broker awaits reclaims: {error}");
            false
        }
    }
}
